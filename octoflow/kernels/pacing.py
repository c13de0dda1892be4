"""Keeps each submission short, since a desktop resets a GPU that is busy for about two seconds.

Every launch is expected to take some time: from its measured runs, or else from its size. Quick ones share a
submission while their times fit in it. Any other runs in pieces, each a range of threads, which measures it. One like a
slow one takes pieces of the size that suited that. If nothing bounds its loops it is *cautious*: its pieces start small
and grow as their times allow, and selfhost/spirv/meter.flow limits each thread.
"""

from __future__ import annotations

import os
from math import inf, prod
from typing import TYPE_CHECKING

from bootstrap.errors import FlowFault
from octoflow.kernels import layout

if TYPE_CHECKING:
    from octoflow.kernels.job import Job, Words
    from octoflow.vulkan import Pipeline

_WATCHDOG_SECONDS = 2.0
_PIECES_IN_WATCHDOG = 16
_SUBMISSIONS_IN_WATCHDOG = 4
_FIRST_THREADS = {True: 4096, False: 128}  # on hardware or not: about as many as the smallest runs at once
_MOST_GROWTH = 16
_FEWEST_PIECES = 8  # of a cautious launch, as its later threads may have more to do
_FIRST_FUEL, _MOST_FUEL = 1 << 16, (1 << 32) - 1
# Guesses for a weak GPU, for each unit of a job's work. The library's loops take time in proportion to their arrays.
_LOOPING_SECONDS, _STRAIGHT_SECONDS = 7.5e-9, 1e-9
_USUAL_BYTES = 64 << 10  # of SPIR-V. Longer code takes longer.
_MOST_THREAD_WORK = 1 << 20  # one thread could not get through more in a piece's time
_MOST_MEASURED = 8  # sizes of one kernel
_INTEGERS = (4, 5, 6, 7)  # members of Base


def watchdog_seconds() -> float:
    try:
        if (seconds := float(os.environ.get("OCTOFLOW_WATCHDOG") or _WATCHDOG_SECONDS)) >= 0:
            return seconds or inf
    except ValueError:
        pass
    raise FlowFault("OCTOFLOW_WATCHDOG takes a number of seconds, or 0 for no limit")


class Pace:
    """The pieces of one launch. `fuel` is 0 unless its threads are metered."""

    def __init__(
        self, threads: int, unit: int, least: int, watchdog: float, earlier: Pace | None = None, guess: float = inf
    ) -> None:
        """`guess` is the seconds of the whole launch."""
        self.is_new = earlier is None
        self.fuel = _FIRST_FUEL if self.is_new and guess == inf else 0
        self.watchdog = watchdog
        self.sizes: tuple[int, ...] = ()
        self._unit = unit
        self._least = self._whole(least)
        self._allowed: float = earlier._allowed if earlier else watchdog / _PIECES_IN_WATCHDOG
        self._first = self._whole(earlier.safe_piece if earlier else max(threads * self._allowed / guess, least))
        self._most = 2 * self._first if earlier else self._whole(threads // _FEWEST_PIECES if self.fuel else threads)
        self.start()

    def _whole(self, threads: float) -> int:
        return max(int(threads) // self._unit, 1) * self._unit

    def start(self) -> None:
        self.piece, self.seconds = self._first, 0.0
        self._largest, self._ceiling = self._first, 1 << 62

    @property
    def safe_piece(self) -> int:
        """A size that would have done throughout."""
        return min(self._largest, self._ceiling)

    def advance(self, threads: int, seconds: float) -> None:
        if self.is_new and not self.seconds:  # more threads may take no longer than these few did
            self._allowed = min(max(self.watchdog / _PIECES_IN_WATCHDOG, 2 * seconds), self.watchdog / 2)
        self.seconds += seconds
        fitting = max(self._whole(threads * self._allowed / max(seconds, 1e-6)), self._least)
        self._largest = max(self._largest, self._whole(threads))
        if seconds > 1.5 * self._allowed:
            self._ceiling = min(self._ceiling, fitting)
        self.piece = max(min(fitting, self.piece * _MOST_GROWTH, self._most), self._least)

    def retry(self, seconds: float) -> bool:
        """After a thread ran out of fuel in a piece that took so long. False if no piece could give it enough."""
        growth = min(self.watchdog / 2 / max(seconds, 1e-6), _MOST_GROWTH)
        if growth >= 2 and self.fuel < _MOST_FUEL:
            self.fuel = min(int(self.fuel * growth), _MOST_FUEL)
        elif self.piece > self._least:
            self._most = self._whole(self.piece // _MOST_GROWTH)
        else:
            return False
        self.start()
        return True


def may_loop_long(job: Job) -> bool:
    """Whether its loops may be the program's, or long. The library's checked guests may hold a program's text."""
    if job.flags & layout.KERNEL_PROGRAM_LOOPS or not job.flags & layout.KERNEL_IN_LIBRARY:
        return True
    unit = job.number >> 32
    is_checked_guest = not job.flags & layout.KERNEL_UNCHECKED and unit != 0 and unit & 255 == 0
    return is_checked_guest or job.work > job.threads * _MOST_THREAD_WORK


class Pacer:
    """What one machine has measured of its kernels. A launch that takes over `quick_seconds` needs a pace."""

    def __init__(self, words: Words, is_hardware: bool, for_compiler: bool) -> None:
        self._words = words
        self._for_compiler = for_compiler
        self._least = _FIRST_THREADS[is_hardware]
        self._watchdog = watchdog_seconds()
        self.quick_seconds = self._watchdog / _PIECES_IN_WATCHDOG
        self.submission_seconds = self._watchdog / _SUBMISSIONS_IN_WATCHDOG
        self.few_threads = self.quick_seconds / _STRAIGHT_SECONDS / 64  # without loops, are quick whatever their code
        self._integers: dict[int, list[int]] = {}  # by kernel, the words of its arguments that may bound its loops
        self._measured: dict[int, dict[tuple[int, ...], Pace]] = {}  # by kernel and sizes, the oldest first

    def _guess(self, job: Job, pipeline: Pipeline) -> float:
        if self._for_compiler:  # a pass is given every column, and visits few
            return job.work * _STRAIGHT_SECONDS
        length = 1 + len(pipeline.spirv) // _USUAL_BYTES
        if not pipeline.loops:
            return job.threads * length * _STRAIGHT_SECONDS
        return inf if may_loop_long(job) else job.work * length * _LOOPING_SECONDS

    def _sizes(self, job: Job, pipeline: Pipeline) -> tuple[int, ...]:
        if self._for_compiler or not pipeline.loops:
            return job.work, job.threads
        if (indices := self._integers.get(job.number)) is None:
            indices = self._integers[job.number] = [at >> 3 for _, type, at in job.items() if type in _INTEGERS]
        words, start = self._words.all, job.arguments_at >> 3
        return job.work, *[words[start + index] for index in indices]

    def _growth(self, sizes: tuple[int, ...], earlier: Pace, pipeline: Pipeline) -> float:
        """How many times longer it may take now."""
        ratios = [max((abs(now) + 1) / (abs(then) + 1), 1) for now, then in zip(sizes, earlier.sizes, strict=True)]
        if self._for_compiler or not pipeline.loops:
            return max(ratios)
        return min(prod(ratios), 1e9) ** 2  # squared, as loops nest

    def seconds_of(self, job: Job, pipeline: Pipeline) -> float:
        """The time that it is expected to take at most."""
        seconds = self._guess(job, pipeline)
        if measured := self._measured.get(job.number):
            if earlier := measured.get(sizes := self._sizes(job, pipeline)):
                return min(seconds, earlier.seconds)
            return min(seconds, *[each.seconds * self._growth(sizes, each, pipeline) for each in measured.values()])
        return seconds

    def pace_of(self, job: Job, pipeline: Pipeline, unit: int) -> Pace:
        """A piece is a multiple of `unit` threads."""
        sizes, measured = self._sizes(job, pipeline), self._measured.get(job.number, {})
        alike = next((each for each in reversed(measured.values()) if self._growth(sizes, each, pipeline) < 2), None)
        pace = Pace(job.threads - job.first, unit, self._least, self._watchdog, alike, self._guess(job, pipeline))
        pace.sizes = sizes
        return pace

    def remember(self, job: Job, pace: Pace) -> None:
        """A launch that the CPU began says too little about a whole one."""
        if not job.first:
            measured = self._measured.setdefault(job.number, {})
            measured.pop(pace.sizes, None)
            measured[pace.sizes] = pace
            if len(measured) > _MOST_MEASURED:
                del measured[next(iter(measured))]

    def forget(self, kernel_number: int) -> None:
        self._measured.pop(kernel_number, None)
        self._integers.pop(kernel_number, None)
