"""One request and its reply, as the services that the running compiler calls."""

from __future__ import annotations

import time

from octoflow import trace
from octoflow.compiler.errors import CompileError
from octoflow.compiler.request import AIMS, EMITS, Placement, Reply, Request
from octoflow.compiler.search import Search
from octoflow.compiler.unit import Unit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from octoflow.compiler.search import Reach
    from octoflow.compiler.unit import File, SpirvMaker


def _is_script(path: str) -> bool:
    """Whether it is an entry of a session, and nothing that could be imported."""
    return path.startswith("<") and not path.endswith(".flow")


class Exchange:
    """`on_lap` is told the name of each pass as it ends.

    `library` is the server's list of the files that it keeps resolved between requests. The first request fills it.
    """

    def __init__(
        self, request: Request, on_lap: Callable[[str], None] | None = None, reach: Reach | None = None
    ) -> None:
        self.request = request
        self.phases: dict[str, float] = {}
        self._search = Search(request.path, request.include, request.pinned, reach)
        self._given_links = request.links or (reach.app.links if reach and reach.app else {})
        self._links: dict[tuple[str, str], str] = {}
        self._answers: dict[str, Any] = {}
        self._addresses: dict[tuple[str, str], int] = {}
        self.library: list[File] = []
        self._known: list[File] = []  # the files that come before those opened for this request
        self._on_lap = on_lap
        self._last_lap = 0.0

    def services(self) -> dict[str, Callable[..., object]]:
        return {
            "request": self._fields,
            "find_module": self._find_module,
            "open_source": self._search.open_source,
            "long_text": self._search.text_of,
            "lap": self._lap,
            "keep_address": self._keep_address,
            "script_modules": self._script_modules,
            "held_type": lambda address: self.request.held_types.get(address, 0),
            "keep_library": self._keep_library,
            "long_output": lambda output: self._answers.update(output=bytes(output)),
            "answer": self._answers.update,
        }

    def _fields(self) -> dict[str, object]:
        request = self.request
        self._last_lap = time.perf_counter()
        shares_library = not self._search.replaces_library()
        self._known = self.library.copy() if shares_library else []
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
            "carried": request.carried,
            "blames": request.blames,
            "timed": request.lasting or trace.recorder is not None,
            "shares_library": shares_library,
            "hasty": request.hasty,
            "key": request.key,
            "places": [list(place) for place in request.places],
            "guest": request.guest,
            "surveys": request.surveys,
            "watches_asserts": request.watches_asserts,
        }

    def _find_module(self, importer: str, name: str) -> str:
        given = self._given_links.get(importer)
        found = self._search.find_module(importer, name) if given is None else self._search.linked(given.get(name, ""))
        self._links[importer, name] = found
        return found

    def _keep_address(self, module: int, spelling: str, address: int) -> int:
        """Module 0 is the main file, whose name may change. The scripts of earlier entries count as that too."""
        path = self._search.opened[module - 1 - len(self._known)][0] if module else ""
        key = "" if _is_script(path) else path, spelling
        return self._addresses.setdefault(key, self.request.addresses.get(key, address))

    def _script_modules(self) -> list[int]:
        modules = enumerate(self._search.opened, len(self._known) + 1)
        return [module for module, (path, _) in modules if _is_script(path)]

    def _opened(self, starts: list[int]) -> list[File]:
        return [(*file, start) for file, start in zip(self._search.opened, starts, strict=True)]

    def _keep_library(self, starts: list[int]) -> None:
        self.library[:] = self._known = self._opened(starts)
        self._search.opened.clear()

    def _lap(self, name: str) -> None:
        now = time.perf_counter()
        self.phases[name] = self.phases.get(name, 0.0) + now - self._last_lap
        if trace.recorder:
            trace.recorder.ended("pass", name, self._last_lap, now)
        self._last_lap = now
        if self._on_lap:
            self._on_lap(name)

    def reply(self, make_spirv: SpirvMaker) -> Reply:
        """What the compiler has answered. Raises CompileError if it refused the program."""
        answers = self._answers
        if diagnostics := answers["diagnostics"]:
            places = [(d["path"], d["line"], d["column"], d["code"], d["message"]) for d in diagnostics]
            raise CompileError("\n\n".join(diagnostic["text"] for diagnostic in diagnostics), places)
        entries = answers.get("entries", ())
        spirv = [(name, function, module) for name, function, module in entries if module]
        reply = Reply(answers.get("output", b""), spirv, self.phases)
        reply.links = self._links
        reply.statics = answers.get("statics", b"")
        reply.open_kernel = tuple(answers.get("open_kernel", ()))
        if "layout" in answers:
            files = self._known + self._opened(answers["starts"])
            pinned = self.request.changed(pinned=self._search.seen, addresses=self._addresses)
            kernels = [(name, function) for name, function, _ in entries]
            reply.unit = Unit(pinned, reply.output, answers["layout"], kernels, files, make_spirv)
        return reply
