"""The plan that `--explain` prints: what ran for each line of the program, where, why, and what moved.

Repeats are folded as they come, so a long run takes no more memory than a short one.
"""

from __future__ import annotations

import math
import re
import struct
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from octoflow.kernels import layout
from octoflow.kernels.traffic import OUTPUT, argument_name
from octoflow.machine.layout import MARKED_AXIS
from octoflow.placement import steps, wording
from octoflow.placement.wording import Span

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from octoflow.kernels.job import Job, Words
    from octoflow.kernels.placement import Decision
    from octoflow.machine import Machine

_CLASSES = {
    steps.REDUCE: "reduction",
    steps.SCAN: "temporal",
    steps.WINDOW: "temporal",
    steps.SEQUENCE: "temporal",
    steps.SORT: "sequential",
    steps.PRODUCT: "independent",
    steps.GROUP: "reduction",
}
# These are made of pieces of several classes, so the pieces do not show their own.
_CLASSES_BY_NAME = {
    **dict.fromkeys(("lag", "diff", "returns", "log_returns", "drawdown", "rsi", "crossover"), "temporal"),
    **dict.fromkeys(("macd", "macd_signal", "macd_histogram", "position_size"), "temporal"),
    **dict.fromkeys(("agg", "describe", "group_by", "pivot"), "reduction"),
    **dict.fromkeys(("sort", "gpu_sort", "rank", "cross_rank", "join"), "sequential"),
    **dict.fromkeys(("filter", "drop_null", "table"), "independent"),
}
_NAME = re.compile(r"[^\W\d][\w.]*|\|>|[-+*/%<>=!&|^]+")
_DECLARATION = re.compile(r"(?:@\S+\s+)*(?:temporal\s+stage|accumulator)\s+$")
_MOST_GROUPS = 32  # of one line
_MOST_MAKERS = 4096
_MINOR_LENGTH = 32768


@dataclass(frozen=True)
class Spot:
    """A place in the user's own code, and the name or operator that is there."""

    path: str
    row: int
    text: str
    name: str


_NOWHERE = Spot("the library", 0, "", "")


@dataclass(eq=False)
class Group:
    """Stages that ran together. Each is a spot and a class, and `elsewhere` are those that the other side stored."""

    line: Line
    stages: tuple[tuple[Spot, str], ...]
    elsewhere: tuple[str, ...]
    where: str
    reason: str
    is_minor: bool  # it is the library's, and small
    is_on_device: bool
    count: int = 0
    elements: Span = field(default_factory=Span)
    dimensions: str = ""
    intensity: float | None = None  # operations for each byte
    effects: str = ""
    is_fused: bool = False
    estimates: tuple[float, float] | None = None
    fallback: str = ""
    sharing: str = ""  # what `@parallel` made of it
    feeders: dict[Group, None] = field(default_factory=dict)


@dataclass(eq=False)
class Line:
    """`moves` has the count and bytes of transfers, by direction and array."""

    spot: Spot
    groups: dict[object, Group] = field(default_factory=dict)
    moves: dict[tuple[bool, str], list[int]] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    unlisted: int = 0


class Plan:
    def __init__(self, machine: Machine, words: Words) -> None:
        self.device_name = "the GPU"
        self.lines: dict[tuple[str, int], Line] = {}
        self._machine, self._words = machine, words
        self._spots: dict[int, Spot | None] = {}  # by frame word
        self._makers: dict[int, Group] = {}  # by the address of the array that it made
        self._open: Group | None = None
        self._credits: list[tuple[int, int]] = []  # frames that stand in for those beneath a depth of the stack

    def _spot_of(self, frame: int) -> Spot | None:
        if frame not in self._spots:
            place = self._machine.users_place(frame) if frame else None
            self._spots[frame] = None
            # The code that runs a temporal stage or an accumulator counts as part of its declaration.
            if place and not _DECLARATION.search(place[3][: place[2] - 1]):
                path, row, column, text = place
                name = _NAME.match(text, column - 1)
                self._spots[frame] = Spot(path, row, text.strip(), wording.plain_name(name[0] if name else ""))
        return self._spots[frame]

    def requests(self) -> dict[int, Callable[[int, int, int], int]]:
        return {layout.ASK_SITE: lambda *_: self._users_frame(), layout.ASK_CREDIT: self._credit}

    def _credit(self, frame: int, is_end: int, _unused: int) -> int:
        if is_end:
            self._credits.pop()
        else:
            self._credits.append((frame, sum(1 for _ in self._machine.frames(self._words[layout.DEVICE_STACK]))))
        return 0

    def _users_frame(self) -> int:
        frames: Iterable[int] = self._machine.frames(self._words[layout.DEVICE_STACK])
        if self._credits:
            (credited, depth), stack = self._credits[-1], list(frames)
            frames = [*stack[: len(stack) - depth], credited, *stack[len(stack) - depth :]]
        return next(filter(self._spot_of, frames), 0)

    def _here(self) -> Spot:
        return self._spot_of(self._users_frame()) or _NOWHERE

    def _line(self, spot: Spot) -> Line:
        return self.lines.setdefault((spot.path, spot.row), Line(spot))

    def _where(self, decision: Decision) -> str:
        return self.device_name if decision.side else "the CPU"

    def _group(self, stages: list[tuple[Spot, str]], stored: list[str], decision: Decision, is_minor: bool) -> Group:
        line = self._line(self._here())
        stages = [(spot, _CLASSES_BY_NAME.get(spot.name, kind)) for spot, kind in stages]
        key = (
            tuple(dict.fromkeys(stages)),
            tuple(dict.fromkeys(stored)),
            self._where(decision),
            decision.reason,
            is_minor,
        )
        group = line.groups.get(key) or Group(line, *key, bool(decision.side))
        if key in line.groups or len(line.groups) < _MOST_GROUPS:
            line.groups[key] = group
        else:
            line.unlisted += 1
        group.count += 1
        group.estimates = decision.estimates
        return group

    def _measure(self, group: Group, step: steps.Step, array: int) -> None:
        words = self._words
        group.elements.add(words[array + layout.ARRAY_LENGTH] if array else step.amount)
        if step.work == steps.GROUP:
            group.dimensions = wording.counted(step.amount, "row")
        elif array:
            group.dimensions = wording.dimensions(self._shape(array), words.type_name(array)[1:-1])
        if not step.is_unsure or step.work == steps.MAP or step.work == steps.REDUCE:
            work = sum(load.operations + 2 * load.products + 24 * load.keys for load in step.loads)
            moved = sum(load.bytes for load in step.loads)
            group.intensity = work / moved if moved else None
        makers = (
            self._makers.get(part.array) for part in step.parts if part.role not in (steps.ELEMENTWISE, steps.CALL)
        )
        group.feeders |= dict.fromkeys(maker for maker in makers if maker and maker is not group)

    def _shape(self, array: int) -> list[int]:
        """The header holds each later axis plus one, or 0."""
        stored = struct.unpack_from("<2I", self._words.bytes, array + layout.ARRAY_COLUMNS)
        later = [axis - 1 for axis in stored if axis] if stored[0] else []
        return [self._words[array + layout.ARRAY_LENGTH] // max(math.prod(later), 1), *later]

    def _made(self, group: Group, array: int) -> None:
        if len(self._makers) == _MOST_MAKERS:
            self._makers.clear()
        self._makers[array] = group

    def begin_step(self, step: steps.Step, decision: Decision) -> None:
        here, stages, spots = self._here(), [], {}
        for slot, part in enumerate(step.parts):
            if part.role != steps.STORED:
                spots[slot] = self._spot_of(part.site) or here
                stages.append((spots[slot], "temporal" if part.role >= steps.REPLAY_ON_CPU else "independent"))
        if step.work != steps.MAP:
            is_lone = step.work == steps.SEQUENCE and step.load.width == 1
            stages.append((here, "sequential" if is_lone else _CLASSES[step.work]))
        # What the library does on the way to a stage of the user's is part of that stage.
        weightier = {spot for spot, kind in stages if kind != "independent"}
        stages = [(spot, kind) for spot, kind in stages if kind != "independent" or spot not in weightier]
        elsewhere = [spots[slot].name for slot, side in decision.cuts if side != decision.side]
        marked = self._words[MARKED_AXIS]
        is_minor = not spots and not marked and _is_minor(step, decision)
        self._open = self._group(stages, elsewhere, decision, is_minor)
        array = step.parts[step.roots[0]].array if step.roots else 0
        self._measure(self._open, step, array)
        if marked and array:
            self._open.sharing = wording.sharing(marked, step.work, len(self._shape(array)))

    def end_step(self, result: int) -> None:
        if self._open and result:
            self._made(self._open, result)
        self._open = None

    def launched(self, job: Job, decision: Decision, is_fallback: bool) -> None:
        if self._open and self._words[layout.STEP_SIDE]:
            self._open.is_fused |= job.name == "fused"
            if is_fallback or (job.first and decision.side):
                self._open.fallback = f"on {self._where(decision)}: {decision.reason}"
            return
        if job.first and not decision.side:  # it was paused, and goes on where it was
            return
        here, is_librarys = self._here(), job.flags & layout.KERNEL_IN_LIBRARY
        is_loop = is_librarys and job.name.startswith("loop_on_line_")
        name = "the loop's passes" if is_loop else here.name if is_librarys else f"kernel {job.name}"
        spot = Spot(here.path, here.row, here.text, name)
        step = steps.launch_step(self._words, job, 0)
        is_minor = bool(is_librarys) and not is_fallback and _is_minor(step, decision)
        group = self._group([(spot, "independent")], [], decision, is_minor)
        self._measure(group, step, max(job.arrays, key=self._words.size) if is_librarys and job.arrays else 0)
        if is_loop:
            group.effects = "changes variables or arrays"
        elif not is_librarys:
            names = sorted({argument_name(self._words, job, array) for array in job.written()} - {OUTPUT})
            effects = [f"writes {', '.join(names)}"] * bool(names) + ["prints"] * bool(job.flags & layout.KERNEL_PRINTS)
            group.effects = " and ".join(effects)
            rest = f" (the rest of {job.threads:,})" if job.first else ""
            group.dimensions = wording.counted(job.threads - job.first, "thread") + rest
        for array in job.written():
            self._made(group, array)

    def moved(self, is_upload: bool, array: int, size: int, job: Job | None) -> None:
        words = self._words
        is_named = job and not job.flags & layout.KERNEL_IN_LIBRARY and job.name != "fused"
        what = argument_name(words, job, array) if job and is_named else ""
        what = what or ("" if size == words.size(array) else f"part of a {words.type_name(array)}")
        totals = self._line(self._here()).moves.setdefault((is_upload, what), [0, 0])
        totals[0] += 1
        totals[1] += size

    def note(self, text: str) -> None:
        if len(notes := self._line(self._here()).notes) < _MOST_GROUPS:
            notes[text] = None

    def report(self, explain: Callable[[str], object] | None, draw: Callable[[list[Line]], object] | None) -> None:
        """Tells of what has happened since the last report."""
        if explain and self.lines:
            explain(wording.as_text(list(self.lines.values())))
        if draw:
            draw(list(self.lines.values()))
        self.lines = {}
        self._spots.clear()
        self._credits.clear()


def _is_minor(step: steps.Step, decision: Decision) -> bool:
    longest = max([step.load.width, *(part.load.width for part in step.parts)])
    return not decision.side and decision.estimates is None and longest < _MINOR_LENGTH
