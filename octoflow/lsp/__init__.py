"""The language server. It translates between the protocol and octoflow.editor, and needs the `lsp` extra."""
