"""One question for the resident program in selfhost/editor/."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from octoflow.compiler import SELFHOST, Compiler, Request, servers
from octoflow.compiler.exchange import Exchange

_PROGRAM = Request(os.path.join(SELFHOST, "editor", "main.flow"))


class _Question(Exchange):
    def __init__(self, request: Request, question: dict[str, object]) -> None:
        super().__init__(request)
        self._question = question

    def services(self) -> dict[str, Callable[..., object]]:
        return super().services() | {"question": lambda: self._question}

    def found(self) -> Any:
        self.reply(Compiler().make_spirv)  # which raises what stood in the way
        return self._answers["found"]


def _start() -> servers.Server:
    compiler = Compiler("cpu")
    return servers.Resident(compiler.runtime(), compiler.unit(_PROGRAM), "cpu")


def ask(request: Request, about: str, **details: object) -> Any:
    """Raises CompileError if the source cannot be read, or the question needs what does not parse."""
    question = _Question(request.changed(aim="check", emit="check", lasting=False), {"about": about, **details})
    servers.serve(question, "editor", _start)
    return question.found()
