"""One request and its reply, as the services that the running compiler calls."""

from __future__ import annotations

import time

from octoflow.compiler.errors import CompileError
from octoflow.compiler.request import AIMS, EMITS, Placement, Reply, Request
from octoflow.compiler.search import Search
from octoflow.compiler.unit import Unit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from octoflow.compiler.unit import SpirvMaker


class Exchange:
    """`on_lap` is told the name of each pass as it ends."""

    def __init__(self, request: Request, on_lap: Callable[[str], None] | None = None) -> None:
        self.request = request
        self.phases: dict[str, float] = {}
        self._search = Search(request.path, request.include, request.pinned)
        self._answers: dict[str, list[Any]] = {"diagnostic": [], "start": [], "entry": [], "layout": [], "output": []}
        self._addresses = dict(request.addresses)
        self._on_lap = on_lap
        self._last_lap = 0.0
        self.services: dict[str, Callable[..., object]] = {
            "request": self._fields,
            "find_module": self._search.find_module,
            "open_source": self._search.open_source,
            "lap": self._lap,
            "keep_address": self._keep_address,
            "answer": lambda name, value: self._answers[name].append(value),
        }

    def _fields(self) -> dict[str, object]:
        request = self.request
        self._last_lap = time.perf_counter()
        return vars(request.placement or Placement(0, 0, 0, 0)) | {
            "path": request.path,
            "runtime": self._search.runtime,
            "aim": AIMS.index(request.aim),
            "emit": EMITS.index(request.emit),
            "kernel": request.kernel,
            "argument_types": list(request.argument_types),
            "missing": request.missing,
            "resume_at": request.resume_at,
            "optimise": request.optimise,
            "verify": request.verify,
            "carried": self._search.text_of(request.path).decode() if request.carry_source else "",
        }

    def _keep_address(self, module: int, declaration: str, address: int) -> int:
        return self._addresses.setdefault(f"{self._search.opened[module - 1][0]}: {declaration}", address)

    def _lap(self, name: str) -> None:
        now = time.perf_counter()
        self.phases[name] = self.phases.get(name, 0.0) + now - self._last_lap
        self._last_lap = now
        if self._on_lap:
            self._on_lap(name)

    def reply(self, make_spirv: SpirvMaker) -> Reply:
        """What the compiler has answered. Raises CompileError if it refused the program."""
        answers = self._answers
        if diagnostics := answers["diagnostic"]:
            places = [(d["path"], d["line"], d["column"], d["code"], d["message"]) for d in diagnostics]
            raise CompileError("\n\n".join(diagnostic["text"] for diagnostic in diagnostics), places)
        output = b"".join(answers["output"])
        spirv = [(entry["name"], entry["function"], entry["spirv"]) for entry in answers["entry"] if "spirv" in entry]
        unit = None
        if self.request.emit == "wasm":
            entries = [(entry["name"], entry["function"]) for entry in answers["entry"]]
            files = [(*file, start) for file, start in zip(self._search.opened, answers["start"], strict=True)]
            pinned = self.request.changed(pinned=self._search.seen, addresses=self._addresses)
            unit = Unit(pinned, output, answers["layout"][0], entries, files, make_spirv)
        return Reply(output, spirv, self.phases, unit)
