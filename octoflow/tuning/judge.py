"""Whether a rewrite does what its kernel does, and is faster beyond doubt."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from bootstrap.errors import FlowFault
from octoflow.compiler import CompileError
from octoflow.machine import Interrupted
from octoflow.tuning.bench import Bench, Version
from octoflow.tuning.inputs import Case, Inputs
from octoflow.tuning.source import Kernel, Refused
from octoflow.tuning.values import Outcome, difference, leaf_difference

MARGIN = 1.05
ROUNDS = 21
# Were it no faster than by the margin, all but three rounds would say so by chance once in 1,300 times (a sign test).
_ROUNDS_EXCUSED = 3
_DEFAULT_PATIENCE = 10.0  # seconds; a first launch compiles
_SLOWEST = 10  # times the original
_BRIEF = 0.25  # seconds
_LONGEST_FIRST_LAUNCH = 3600.0


class CannotTune(Exception):
    """No rewrite could be judged. The message is for the user."""


@dataclass(frozen=True)
class Verdict:
    """The seconds are medians, for a mean launch. `at_least` is the lower end of the ratio's confidence interval."""

    compared: int
    failing: int  # of those, on which both end in an error
    too_slow: int
    before: float
    after: float
    at_least: float


class Judge:
    """A rewrite's launch may take `patience` seconds, and ten times as long as the original's."""

    def __init__(self, bench: Bench, kernel: Kernel, patience: float | None) -> None:
        self._bench = bench
        self._patience = patience or _DEFAULT_PATIENCE
        self._names = [own.name for own in kernel.signature.parameters]
        self._types = [own.type for own in kernel.signature.parameters]
        self._original = bench.version(kernel)
        self.shapes = [own for own in bench.shapes[kernel.name].values() if own.kept]
        self._writes = False
        self._longest = 0.0
        has_effect = False
        for case in (Case(launch, "", shape.grid) for shape in self.shapes for launch in shape.kept):
            given = bench.outcome(self._original, case, _LONGEST_FIRST_LAUNCH, launches=False).arguments
            first = bench.outcome(self._original, case, _LONGEST_FIRST_LAUNCH)
            second, seconds, _ = self._observed(self._original, case, _LONGEST_FIRST_LAUNCH)
            if difference(second, first, self._names):
                raise CannotTune(f"{kernel.name} gives other results from run to run, so nothing can be compared")
            self._longest = max(self._longest, seconds)
            self._writes |= any(leaf_difference(first.arguments[path], own) for path, own in given.items())
            has_effect |= not first.error and bool(self._writes or first.printed or first.result[0,].shape)
        if not has_effect:
            raise CannotTune(f"{kernel.name} neither gave a result nor changed an argument, so nothing can be compared")

    def seconds_by_shape(self) -> list[float]:
        """Of the original, for one launch."""
        return [median(self._timed(self._original, own.kept[0]) for _ in range(3)) for own in self.shapes]

    def verdict(self, rewrite: Kernel, literals: set[float]) -> Verdict:
        """Raises Refused."""
        try:
            version = self._bench.version(rewrite)
            counts = self._compare(version, literals)
            rounds = [self._round(version, is_swapped=bool(at % 2)) for at in range(ROUNDS)]
        except Interrupted:
            raise Refused("it ran past its time limit") from None
        except FlowFault as fault:
            raise Refused("it was stopped", fault.message) from None
        except CompileError as error:
            raise Refused("it does not compile", str(error)) from None
        ratios = sorted(before / after for before, after in rounds)
        if ratios[_ROUNDS_EXCUSED] < MARGIN:
            spread = f"{ratios[_ROUNDS_EXCUSED]:.2f} to {ratios[-1 - _ROUNDS_EXCUSED]:.2f}"
            raise Refused(f"it agrees, but is not measurably faster: {median(ratios):.2f} times as fast ({spread})")
        before, after = (median(own) for own in zip(*rounds, strict=True))
        return Verdict(*counts, before, after, ratios[_ROUNDS_EXCUSED])

    def _cases(self, literals: set[float]) -> Iterator[Case]:
        """Only the first launch with each set of types is resized."""
        resized: set[tuple[str, ...]] = set()
        later: list[Inputs] = []
        for shape in self.shapes:
            first, *rest = (Case(launch, "the program's own arguments", shape.grid) for launch in shape.kept)
            leaves = self._bench.outcome(self._original, first, _LONGEST_FIRST_LAUNCH, launches=False).arguments
            inputs = Inputs(first, shape.block, leaves, self._names, self._types)
            yield from inputs.at_real_size()
            yield from rest
            if (types := tuple(f"{own.element}{len(own.shape)}" for own in leaves.values())) not in resized:
                resized.add(types)
                later.append(inputs)
        for inputs in later:
            yield from inputs.others(literals)

    def _compare(self, version: Version, literals: set[float]) -> tuple[int, int, int]:
        """An input on which the original itself seems never to end is counted and passed over."""
        compared = failing = too_slow = 0
        for case in self._cases(literals):
            limit = _BRIEF + 4 * self._longest if case.changes else _LONGEST_FIRST_LAUNCH
            try:
                expected, seconds, fallbacks = self._observed(self._original, case, limit)
            except (Interrupted, FlowFault):
                too_slow += 1
                continue
            found, _, own_fallbacks = self._observed(version, case, self._patience + _SLOWEST * seconds)
            if differs := difference(found, expected, self._names):
                raise Refused(f"{differs[0]}, with {case.words}", differs[1])
            if own_fallbacks > fallbacks and not case.changes:
                raise Refused("it cannot run on the device")
            compared += 1
            failing += bool(expected.error)
        return compared, failing, too_slow

    def _observed(self, version: Version, case: Case, limit: float) -> tuple[Outcome, float, int]:
        """With its seconds and its fallbacks."""
        started, fallbacks = time.perf_counter(), self._bench.counters.fallbacks
        outcome = self._bench.outcome(version, case, limit)
        return outcome, time.perf_counter() - started, self._bench.counters.fallbacks - fallbacks

    def _round(self, version: Version, is_swapped: bool) -> tuple[float, float]:
        """The two take turns at going first, and each shape weighs as often as the program launched it."""
        totals, launches = [0.0, 0.0], sum(own.launches for own in self.shapes)
        for shape in self.shapes:
            for launch in shape.kept:
                for side in (1, 0) if is_swapped else (0, 1):
                    weight = shape.launches / len(shape.kept) / launches
                    totals[side] += weight * self._timed((self._original, version)[side], launch)
        return totals[0], totals[1]

    def _timed(self, version: Version, launch: int) -> float:
        return self._bench.seconds(version, launch, self._writes, self._patience + _SLOWEST * self._longest)
