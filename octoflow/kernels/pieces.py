"""Runs a launch whose arrays do not fit on the device, a range of its threads at a time.

A kernel of the library says by the names of its parameters which elements a thread touches. One that ends in
`_by_thread` is touched only at the thread's own number, as every result is. One that ends in `_by_lane` is touched only
in the block that stdlib/parallel/reduce.flow gives the thread. Each piece sends just those elements, to a buffer whose
address is then shifted so that the kernel's indices still hold. Other arrays must fit whole.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from octoflow.kernels import layout
from octoflow.kernels.layout import FOLD_BLOCK, LANES
from octoflow.vulkan import OutOfDeviceMemory

if TYPE_CHECKING:
    from collections.abc import Iterator

    from octoflow.kernels.job import Job, Words
    from octoflow.kernels.residence import Residence
    from octoflow.vulkan import Buffer

_ELEMENTS_PER_THREAD = {"thread": 1, "lane": FOLD_BLOCK // LANES}
_MOST_BYTES = 64 << 20  # of one piece: its transfers then take far longer than its waits


class Window(NamedTuple):
    """An array that is cut, with its place in the argument block and the bytes that it has for each thread."""

    array: int
    offset: int
    is_written: int
    step: int


def windows_of(job: Job, words: Words, capacity: int) -> list[Window]:
    """There are none unless cutting the job can help."""
    if job.first or job.flags & (layout.KERNEL_WAITS | layout.KERNEL_PRINTS):
        return []
    ways = {layout.ARGUMENT_RESULT: "thread"}
    if job.flags & layout.KERNEL_IN_LIBRARY:
        ways |= {offset: name.rpartition("_by_")[2] for name, _, offset in job.items() if "_by_" in name}
    windows, whole = [], set()
    for array, offset, is_written in zip(job.arrays, job.offsets, job.uses[2::3], strict=True):
        if elements := _ELEMENTS_PER_THREAD.get(ways.get(offset, "")):
            size = words.size(array) // words[array + layout.ARRAY_LENGTH]
            windows.append(Window(array, offset, is_written, elements * size))
        elif is_written:
            return []
        else:
            whole.add(array)
    least = sum(map(words.size, whole)) + LANES * sum(window.step for window in windows)
    return windows if least <= capacity else []


class Pieces:
    """Iterating gives the job for each piece, with its inputs sent, and afterwards fetches its outputs."""

    def __init__(self, job: Job, words: Words, residence: Residence) -> None:
        self._job = job
        self._words = words
        self._residence = residence
        self._windows = windows_of(job, words, residence.capacity)
        self._buffers: list[Buffer] = []

    def _allocate(self, whole: list[int]) -> int:
        """Gives the threads in a piece: a power of two, so that no block of lanes is split."""
        step = sum(window.step for window in self._windows)
        # Half is left for whatever else a launch needs.
        room = min(_MOST_BYTES, self._residence.capacity // 2)
        threads = 1 << max(min(room // step, 2 * self._job.threads), LANES).bit_length() - 1
        while True:
            try:
                for window in self._windows:
                    self._buffers.append(self._residence.allocate(threads * window.step, whole))
                return threads
            except OutOfDeviceMemory:
                self.free()
                if (threads := threads // 2) < LANES:
                    raise

    def __iter__(self) -> Iterator[Job]:
        job, words, cut = self._job, self._words, {window.offset for window in self._windows}
        uses = zip(job.arrays, job.offsets, job.uses[2::3], strict=True)
        job.uses = [word for use in uses if use[1] not in cut for word in use]
        self._residence.point_views(job)
        threads, size = job.threads, self._allocate(job.arrays)
        for job.first in range(0, threads, size):
            job.threads = min(job.first + size, threads)
            for window, buffer in zip(self._windows, self._buffers, strict=True):
                address = (buffer.address - job.first * window.step) % (1 << 64)
                words.unsigned[job.arguments_at + window.offset >> 3] = address
                if not window.is_written:
                    self._residence.send_part(window.array, *self._range(window), buffer)
            yield job
            for window, buffer in zip(self._windows, self._buffers, strict=True):
                if window.is_written:
                    self._residence.fetch_part(window.array, *self._range(window), buffer)

    def _range(self, window: Window) -> tuple[int, int]:
        start = self._job.first * window.step
        return start, min(self._job.threads * window.step, self._words.size(window.array)) - start

    def free(self) -> None:
        while self._buffers:
            self._buffers.pop().free()
