"""One question for the resident program in selfhost/editor/."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any

from octoflow.compiler import SELFHOST, Compiler, Request, servers
from octoflow.compiler.exchange import Exchange

_PROGRAM = Request(os.path.join(SELFHOST, "editor", "main.flow"))
_LONGEST_SECONDS = 60.0  # an editor waits for each answer before its next question


class Question(Exchange):
    """`paths` are files to load beside the request's, and `offset` is a byte of that one."""

    def __init__(self, request: Request, about: str, paths: Iterable[str] = (), offset: int = 0) -> None:
        super().__init__(request.changed(aim="check", emit="check", lasting=False))
        self._question = {"about": about, "paths": list(paths), "offset": offset}

    def services(self) -> dict[str, Callable[..., object]]:
        return super().services() | {"question": lambda: self._question}

    def ask(self) -> Any:
        """Raises CompileError if the source cannot be read, or the question needs what does not parse."""
        servers.serve(self, "editor", _start)
        self.reply(Compiler().make_spirv)  # which raises what stood in the way
        return self._answers["found"]

    def files_sought(self) -> set[str]:
        """The real paths of the files that were read or looked for, but for the runtime's."""
        search = self._search
        return {os.path.realpath(path) for path in (*search.seen, *(path for path, _ in search.opened))}


def _start() -> servers.Server:
    """On one thread: for a file that a person edits, helpers would spend longer waiting than working."""
    compiler = Compiler("cpu")
    return servers.Resident(compiler.runtime(), compiler.unit(_PROGRAM), "cpu", _LONGEST_SECONDS, threads=1)
