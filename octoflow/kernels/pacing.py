"""Cuts long launches into ranges of threads, since a desktop resets a GPU that is busy for about two seconds.

A launch like one that was quick runs whole. One like a slow one runs in pieces of the size that suited that. Any other
is *cautious*: its pieces start small and grow as their times allow, and selfhost/spirv/meter.flow limits each thread.
"""

from __future__ import annotations

import os
from math import inf
from typing import TYPE_CHECKING

from bootstrap.errors import FlowFault
from octoflow.kernels import layout

if TYPE_CHECKING:
    from octoflow.kernels.job import Job, Words

_WATCHDOG_SECONDS = 2.0
_PIECES_IN_WATCHDOG = 16
_FIRST_THREADS = {True: 4096, False: 128}  # on hardware or not: about as many as the smallest runs at once
_MOST_GROWTH = 16
_FEWEST_PIECES = 8  # of a cautious launch, as its later threads may have more to do
_FIRST_FUEL, _MOST_FUEL = 1 << 16, (1 << 32) - 1
_LONG_WORK = 1 << 24  # the library's own loops take time in proportion to their arrays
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

    def __init__(self, threads: int, unit: int, least: int, watchdog: float, earlier: Pace | None = None) -> None:
        self.is_cautious = earlier is None
        self.fuel = _FIRST_FUEL if self.is_cautious else 0
        self.watchdog = watchdog
        self._unit = unit
        self._least = self._whole(least)
        self._first = self._whole(earlier.safe_piece) if earlier else self._least
        self._most = 2 * self._first if earlier else self._whole(threads // _FEWEST_PIECES)
        self._allowed: float = earlier._allowed if earlier else watchdog / _PIECES_IN_WATCHDOG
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
        if self.is_cautious and not self.seconds:  # more threads may take no longer than these few did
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


def runs_program_code(job: Job) -> bool:
    """Whether its loops may be the program's. A guest of the library calls the program's functions."""
    if not job.flags & layout.KERNEL_IN_LIBRARY:
        return True
    unit = job.number >> 32
    return not job.flags & layout.KERNEL_UNCHECKED and unit != 0 and unit & 255 == 0


class Pacer:
    """What one machine has measured of its kernels that loop."""

    def __init__(self, words: Words, is_hardware: bool) -> None:
        self._words = words
        self._least = _FIRST_THREADS[is_hardware]
        self._watchdog = watchdog_seconds()
        self.quick_seconds = self._watchdog / _PIECES_IN_WATCHDOG
        self._integers: dict[int, list[int]] = {}  # by kernel, the words of its arguments that may bound its loops
        self._measured: dict[int, tuple[list[int], Pace]] = {}  # by kernel, its sizes then

    def _sizes(self, job: Job) -> list[int]:
        if (indices := self._integers.get(job.number)) is None:
            indices = self._integers[job.number] = [at >> 3 for _, type, at in job.items() if type in _INTEGERS]
        words, start = self._words.all, job.arguments_at >> 3
        return [job.work, *[words[start + index] for index in indices]]

    def pace_of(self, job: Job, unit: int) -> Pace | None:
        """None if the job can run whole. A piece is a multiple of `unit` threads."""
        if self._watchdog == inf or (job.work < _LONG_WORK and not runs_program_code(job)):
            return None
        alike = None
        if measured := self._measured.get(job.number):
            (earlier_sizes, earlier), growth = measured, 1.0
            if (sizes := self._sizes(job)) != earlier_sizes:
                for now, then in zip(sizes, earlier_sizes, strict=True):
                    growth = min(growth * max((abs(now) + 1) / (abs(then) + 1), 1), 1e9)
            if earlier.seconds * growth**2 <= self.quick_seconds:  # squared, as loops nest
                return None
            alike = earlier if growth < 1.5 else None
        return Pace(job.threads - job.first, unit, self._least, self._watchdog, alike)

    def remember(self, job: Job, pace: Pace) -> None:
        """A launch that the CPU began says too little about a whole one."""
        if not job.first:
            self._measured[job.number] = self._sizes(job), pace

    def forget(self, kernel_number: int) -> None:
        self._measured.pop(kernel_number, None)
        self._integers.pop(kernel_number, None)
