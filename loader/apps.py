"""`build --emit app`, and running what it writes."""

from __future__ import annotations

import os

from loader.options import Options, UsageError
from octoflow.app import build_app, open_app
from octoflow.compiler import Compiler, Request


def write_app(compiler: Compiler, request: Request, output: str) -> int:
    from octoflow.services.drafts import replace_file

    app, sources = build_app(compiler, request)
    if output.lower().endswith(".flow") or os.path.realpath(output) in map(os.path.realpath, sources):
        raise UsageError(f"-o {output} names a source file; give the app another name, such as NAME.app")
    try:
        replace_file(output, app)
    except OSError as error:
        raise UsageError(f"cannot write {output}: {os.strerror(error.errno or 0)}") from None
    return 0


def request_for_app(template: Request, options: Options) -> Request:
    if options.bootstrap:
        raise UsageError("--bootstrap interprets source, and cannot run an app")
    return open_app(template)
