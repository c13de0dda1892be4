"""`lsp`: the language server."""

from importlib.util import find_spec

from loader.options import Options, UsageError


def run(options: Options) -> int:
    if not find_spec("pygls"):
        raise UsageError("lsp needs pygls; install OctoFlow's `lsp` extra, or pip install pygls")
    from octoflow.lsp.server import serve

    return serve(options.include)
