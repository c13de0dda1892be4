"""Runs the program once, keeps some of its launches, and then launches versions of a kernel in the same memory.

So a version meets the program's real records, functions and globals, and the program's effects happen only once. The
units form a session, as the REPL's do. Each has the file with more text at its end, so that no offset in it moves.
Once the program has run, the machine has no permission, little room to grow, and a time limit for each order.
"""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, field
from typing import Any, Self

from bootstrap.errors import FlowExit
from octoflow.compiler import Unit
from octoflow.intent.syntax import text_literal
from octoflow.kernels import KernelOptions, attach
from octoflow.limits import TimeLimit
from octoflow.machine import Machine, layout
from octoflow.permissions import Permissions
from octoflow.services import Bridge
from octoflow.tuning.inputs import Case
from octoflow.tuning.source import Kernel, Source
from octoflow.tuning.values import Axes, Outcome, label, leaves_of

_TRIALS_PATH = os.path.join(os.path.dirname(os.path.abspath(__file__)), "trials.flow")
_TRIALS = f"use {text_literal(_TRIALS_PATH)} as tune_trials\n"
_MOST_KEPT = 12  # launches of one kernel
_KEPT_ELEMENTS = 1 << 25  # beyond these, only a kernel's first launch and its largest so far are kept
_MOST_SHAPES = 256
_SPARE_MEMORY = 1 << 30
_MOST_PRINTED = 1 << 26


@dataclass
class Shape:
    """The launches of a kernel that have the same types, shapes, grid and block. `kept` numbers those in memory."""

    words: str
    grid: Axes
    block: Axes
    elements: int
    launches: int = 0
    seconds: float = 0.0
    kept: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Version:
    name: str
    unit: Unit


class Bench:
    """A context manager. `shapes` is the profile, by kernel. `bridge` is the program's."""

    def __init__(
        self, source: Source, watched: list[Kernel], bridge: Bridge, options: KernelOptions, max_memory: int | None
    ) -> None:
        self.counters = options.counters
        self.shapes: dict[str, dict[str, Shape]] = {kernel.name: {} for kernel in watched}
        self._source = source
        self._names = {kernel.name: [own.name for own in kernel.signature.parameters] for kernel in watched}
        self._text = _instrumented(source.text, watched)
        self._bridge = bridge
        self._addresses: dict[tuple[str, str], int] = {}
        self._files: dict[str, bytes | None] = {}
        self._fields: set[str] = set()
        self._kept = self._kept_elements = 0
        self._printed: bytearray | None = None
        self._order: dict[str, object] = {}
        self._answer: Any = None
        self._machine = Machine(source.compiler.runtime(), bridge, self._capture, max_memory or 0)
        attach(self._machine, options, source.compiler)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._machine.close()

    def run_program(self, timeout: float | None) -> None:
        """What it prints is dropped. Raises FlowFault, or FlowExit for a status other than 0."""
        machine = self._machine
        machine.services |= {"tune_launching": self._launching, "tune_launched": self._launched}
        unit = self._load("", is_first=True)
        try:
            with TimeLimit(timeout):
                machine.run(unit)
        except FlowExit as leaving:
            if leaving.code:
                raise
        self._bridge.permissions = Permissions()
        machine.services |= {"tune_order": lambda: self._order, "tune_answer": self._take}
        with machine.memory.view.cast("q") as words:
            room = min(machine.spare_memory(), _SPARE_MEMORY + 64 * self._kept_elements)
            words[layout.HEAP_STOP >> 3] = words[layout.HEAP_TOP >> 3] + room

    def version(self, kernel: Kernel) -> Version:
        """Raises CompileError."""
        arguments = "".join(f"given[{at}], " for at in range(len(kernel.signature.parameters)))
        stores = "".join(f'if name == "{name}"  record.{name} = value  end\n' for name in sorted(self._fields))
        name = f"tune_version_{len(self._machine.units)}"
        return Version(
            name,
            self._load(
                f"{kernel.device} {kernel.renamed(name)}\n"
                f"fn tune_launch(given: array, grid: any, block: any)\n"
                f"return {name}({arguments}grid=grid, block=block)\nend\n"
                f"fn tune_store(record: any, name: string, value: any)\n{stores}end\n"
            ),
        )

    def outcome(self, version: Version, case: Case, seconds: float, launches: bool = True) -> Outcome:
        """Raises Interrupted after that many seconds, and FlowFault for what `try` cannot catch."""
        changes = [[list(path), own.data.reshape(own.shape or 1), not own.shape] for path, own in case.changes.items()]
        order = {"deed": "launch" if launches else "show", "launch": case.launch, "grid": case.grid, "changes": changes}
        self._printed = printed = bytearray()
        error, result, arguments = self._carry_out(version, order, seconds)
        return Outcome(error.replace(version.name, "the kernel"), result, arguments, printed.decode(errors="replace"))

    def seconds(self, version: Version, launch: int, writes: bool, most_seconds: float) -> float:
        self._printed = None
        return float(self._carry_out(version, {"deed": "time", "launch": launch, "writes": writes}, most_seconds))

    def _carry_out(self, version: Version, order: dict[str, Any], seconds: float) -> Any:
        self._order = order
        self._machine.run(version.unit, seconds)
        return self._answer

    def _take(self, answer: Any) -> None:
        is_outcome = isinstance(answer, dict)
        self._answer = (
            (answer["error"], leaves_of([answer["result"]]), leaves_of(answer["arguments"])) if is_outcome else answer
        )

    def _capture(self, data: bytes) -> None:
        if self._printed is not None:
            if len(self._printed) + len(data) > _MOST_PRINTED:
                raise MemoryError
            self._printed += data

    def _load(self, ending: str, is_first: bool = False) -> Unit:
        request, units = self._source.request, self._machine.units
        uses = _TRIALS + "use subject\n"
        past, script = ("", uses) if is_first else (uses, "tune_trials.serve(tune_launch, tune_store)\n")
        path, placement = f"<tune {len(units)}>", units[-1].following()
        placement.table_base = max(placement.table_base, layout.GUEST_SLOT + 1)
        files = self._files | {path: (past + script).encode(), request.path: self._text + ending.encode()}
        request = request.changed(path=path, pinned=files, placement=placement, addresses=self._addresses)
        request = request.changed(resume_at=len(past.encode()))
        request.links = {path: {"subject": self._source.request.path, _TRIALS_PATH: _TRIALS_PATH}}
        unit = self._source.compiler.compile(request).unit
        assert unit
        self._addresses = self._addresses | unit.request.addresses
        self._files |= {name: text for name, text in unit.request.pinned.items() if name != path}
        self._machine.load(unit)
        return unit

    def _launching(self, name: str, arguments: list[dict[str, Any]], grid: Axes, block: Axes) -> bool:
        """Whether to keep it: the first of a shape, and later ones at growing gaps, for their other values."""
        leaves, shapes = leaves_of(arguments), self.shapes[name]
        parts = [f"{label(path, self._names[name])}: {own.form}" for path, own in leaves.items()]
        parts += [f"{option}={axes}" for option, axes in (("grid", grid), ("block", block)) if axes is not None]
        elements = sum(math.prod(own.shape) for own in leaves.values())
        is_largest = all(elements > 2 * own.elements for own in shapes.values() if own.kept)
        words = ", ".join(parts)
        words = words if words in shapes or len(shapes) < _MOST_SHAPES or is_largest else "other shapes"
        self._current = shape = shapes.setdefault(words, Shape(words, grid, block, elements))
        shape.launches += 1
        has_room = sum(len(own.kept) for own in shapes.values()) < _MOST_KEPT
        has_room = has_room and self._kept_elements + elements <= _KEPT_ELEMENTS and words != "other shapes"
        if not is_largest and not (has_room and shape.launches in (1, 2, 16, 256)):
            return False
        shape.kept.append(self._kept)
        self._kept, self._kept_elements = self._kept + 1, self._kept_elements + elements
        self._fields |= {str(path[-1]) for path in leaves if len(path) > 1}
        return True

    def _launched(self, seconds: float) -> None:
        """A shape's first launch may compile, so it counts as the second did."""
        shape = self._current
        shape.seconds = 2 * seconds if shape.launches == 2 else shape.seconds + seconds


def _instrumented(text: bytes, kernels: list[Kernel]) -> bytes:
    """Each kernel gets another name, and a function with its own stands in front of it. Lines keep their numbers."""
    ending = "\n" + _TRIALS
    for kernel in sorted(kernels, key=lambda own: -own.start):
        hidden, parameters = f"tuned_{kernel.name}", kernel.signature.parameters
        text = text[: kernel.start] + kernel.renamed(hidden).encode() + text[kernel.stop :]
        declared = "".join(f"{own.name}{f' = {own.default}' if own.default else ''}, " for own in parameters)
        names = "".join(f"{own.name}, " for own in parameters)
        ending += (
            f"fn {kernel.name}({declared}grid = none, block = none)\n"
            f"let tune_given: array = [{names}]\n"
            f"let tune_call = fn() {hidden}({names}grid=grid, block=block) end\n"
            f'return tune_trials.watched("{kernel.name}", tune_given, grid, block, tune_call)\nend\n'
        )
    return text + ending.encode()
