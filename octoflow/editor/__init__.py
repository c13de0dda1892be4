"""What tools can ask about source. selfhost/editor/ answers, with the compiler's own front end."""

from octoflow.editor.listing import (
    Declaration,
    Module,
    Parameter,
    Signature,
    list_builtins,
    list_library,
    list_module,
    list_words,
)

__all__ = [
    "Declaration",
    "Module",
    "Parameter",
    "Signature",
    "list_builtins",
    "list_library",
    "list_module",
    "list_words",
]
