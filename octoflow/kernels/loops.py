"""What the library asks about a program's loops and its functions' effects, and what `--explain` says of the loops."""

from __future__ import annotations

import json

from octoflow.compiler import Compiler
from octoflow.compiler.request import LIBRARY_GUEST_PATH
from octoflow.kernels.context import Context, home_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from octoflow.compiler import Request, Unit
    from octoflow.machine import Machine

_MOST_FACTS = 1024
_NOT_COMPILED = {"reason": "compiling it would take longer than it saves"}


class Loops:
    """The compiler's answers are kept in the store. A loop that has not earned a compilation gets only those."""

    def __init__(self, machine: Machine, compiler: Compiler | None, explain: Callable[[str], object] | None) -> None:
        self._context = Context(machine)
        self._compiler = compiler.on_cpu() if compiler else Compiler("cpu")
        self._explain = explain
        self._outlines: dict[int, dict[tuple[int, int], dict[str, Any]]] = {}  # by unit, then by node and function
        self._facts: dict[tuple[object, ...], object] = {}
        self._effects: dict[int, dict[int, int]] = {}  # by unit, then by site
        self._said: set[str] = set()

    def _survey(self, request: Request, may_compile: bool, emit: str = "layout") -> Any:
        request = request.changed(emit=emit, surveys=True)
        compiler = self._compiler
        reply = compiler.compile_stored(request, keep=request.lasting) if may_compile else compiler.find_stored(request)
        return json.loads(reply.output) if reply else None

    def _outlines_of(self, unit: Unit, may_compile: bool) -> dict[tuple[int, int], dict[str, Any]]:
        if unit.number not in self._outlines and (outlines := self._survey(unit.request, may_compile)) is not None:
            self._outlines[unit.number] = {(outline["node"], outline["function"]): outline for outline in outlines}
        return self._outlines.get(unit.number, {})

    def outline(self, origin: list[int], may_compile: bool) -> dict[str, Any] | None:
        """`origin` is a unit above a node, and a function. selfhost/loops/outline.flow describes the answer."""
        unit = self._context.unit(origin[0] >> 32)
        outline = self._outlines_of(unit, may_compile).get((origin[0] & 0xFFFFFFFF, origin[1]))
        if outline is None:
            return None
        name = f"loop_on_line_{unit.locate(outline['site'])[1]}"
        return outline | {"name": name, "prelude": home_line(unit) + outline.get("prelude", "")}

    def facts(self, source: str, types: list[int], may_compile: bool) -> object:
        key = source, *self._context.guest_key(source, types, LIBRARY_GUEST_PATH)
        if key not in self._facts:
            facts = self._survey(self._context.guest_request(source, types, LIBRARY_GUEST_PATH), may_compile)
            if facts is None:
                return _NOT_COMPILED
            if len(self._facts) == _MOST_FACTS:
                self._facts.clear()
            self._facts[key] = facts
        return self._facts[key]

    def effects(self, origins: list[int]) -> int:
        """Those of all the closures with these origins. selfhost/check/effects.flow describes the answer."""
        bits = 0
        for origin in origins:
            if (number := origin >> 8 & 0xFFFFFF) not in self._effects:
                self._effects[number] = dict(self._survey(self._context.unit(number).request, True, "check"))
            bits |= self._effects[number].get(origin >> 32, 0)
        return bits

    def explain_classes(self, unit: Unit) -> None:
        for outline in self._outlines_of(unit, True).values():
            kind, reason = outline["class"], outline["reason"]
            line = unit.locate(outline["culprit"])[1]
            where = "" if line == unit.locate(outline["site"])[1] else f" (line {line})"
            kind = "a reduction" if kind == "reduction" else kind
            if not outline["kernels"]:
                self._say(unit, outline, f"is {kind}, and runs in order: {reason}{where}")
            elif reason:
                self._say(unit, outline, f"is {kind} on the word of @parallel")
            else:
                self._say(unit, outline, f"is {kind}, and runs as a kernel when that pays")

    def explain_run(self, origin: list[int], reason: str) -> None:
        """`reason` is why the loop did not become a kernel, or is empty."""
        if outline := self.outline(origin, True):
            words = f"ran in order this time: {reason}" if reason else "ran as a kernel"
            self._say(self._context.unit(origin[0] >> 32), outline, words)

    def _say(self, unit: Unit, outline: dict[str, Any], words: str) -> None:
        path, line, _, _ = unit.locate(outline["site"])
        if self._explain and (message := f"{path}:{line}: the loop {words}") not in self._said:
            self._said.add(message)
            self._explain(message)
