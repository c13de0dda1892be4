"""The %%flow cell magic, which `%load_ext octoflow` adds to IPython and Jupyter."""

from __future__ import annotations

import argparse
import shlex
from typing import Any, NoReturn

from octoflow.api.errors import FlowError
from octoflow.api.module import compile


class _Options(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(prog="%%flow", add_help=False)
        self.add_argument("name", nargs="?")
        self.add_argument("--device", default="auto", type=lambda word: int(word) if word.isdecimal() else word)
        self.add_argument("--allow", action="append", default=[], metavar="GRANT")
        self.add_argument("-I", action="append", default=[], dest="include", metavar="DIR")

    def error(self, message: str) -> NoReturn:
        from IPython.core.error import UsageError

        raise UsageError(f"{message}\n{self.format_usage()}")


def load_ipython_extension(shell: Any) -> None:
    def flow(line: str, cell: str) -> None:
        """%%flow [NAME] [--device DEVICE] [--allow GRANT] [-I DIR]

        Runs the cell as a .flow module. Its functions become variables of the notebook, or attributes of NAME.
        """
        parser = _Options()
        options = parser.parse_args(shlex.split(line))
        if options.name and not options.name.isidentifier():
            parser.error(f"{options.name!r} is not a name")
        try:
            # The magic's own line counts, so that errors have the line numbers that the notebook shows.
            module = compile(f"\n{cell}", device=options.device, allow=options.allow, include=options.include)
        except FlowError as error:
            raise error.with_traceback(None) from None
        shell.push({options.name: module} if options.name else {name: getattr(module, name) for name in dir(module)})

    shell.register_magic_function(flow, "cell")
