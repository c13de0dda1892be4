"""Counts the bytes that cross to and from a device, and says on request which line moved which array."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from octoflow.kernels import layout

if TYPE_CHECKING:
    from collections.abc import Iterator

    from octoflow.kernels.job import Job, Words
    from octoflow.kernels.options import KernelOptions
    from octoflow.kernels.placement import Placement
    from octoflow.machine import Machine

OUTPUT = "the output"
_RECORD = 15  # Base.Record in stdlib/abi.flow


class Traffic:
    """A plan hears of each transfer. With OCTOFLOW_TRANSFERS=1, stderr hears of all, the compiler's included."""

    def __init__(self, machine: Machine, words: Words, options: KernelOptions, placement: Placement) -> None:
        self._machine = machine
        self._words = words
        self._counters = options.counters
        self._placement = placement
        self._tells_all = os.environ.get("OCTOFLOW_TRANSFERS") == "1"

    def uploaded(self, array: int, size: int, job: Job | None = None) -> None:
        self._counters.bytes_uploaded += size
        if self._placement.plan:
            self._placement.plan.moved(True, array, size, job)
        if self._tells_all:
            self._tell("uploads", array, size, job)

    def downloaded(self, array: int, size: int) -> None:
        self._counters.bytes_downloaded += size
        if size == self._words.size(array):
            self._placement.downloaded(array)
        if self._placement.plan:
            self._placement.plan.moved(False, array, size, None)
        if self._tells_all:
            self._tell("downloads", array, size, None)

    def _tell(self, verb: str, array: int, size: int, job: Job | None) -> None:
        stack = self._machine.trace(self._words[layout.DEVICE_STACK])
        place = f"{stack[0][0]}:{stack[0][1]}" if stack else "the library"
        cause = f", for {argument_name(self._words, job, array)} of kernel {job.name}" if job else ""
        whole = f"the {self._words.size(array)} bytes of a {self._words.type_name(array)}"
        line = f"{place} {verb} {size} of {whole}{cause}"
        print(line + "".join(f" < {os.path.basename(path)}:{row}" for path, row, _ in stack[1:3]), file=sys.stderr)


def argument_name(words: Words, job: Job, array: int) -> str:
    wanted = job.offsets[job.arrays.index(array)]
    for item, code, offset in job.items():
        for name, size in _parts(words, item, code):
            if offset == wanted:
                return name
            offset += size
    return OUTPUT


def _parts(words: Words, name: str, code: int) -> Iterator[tuple[str, int]]:
    """The scalars and arrays that a value of this type passes, with their bytes in the argument block."""
    if code & 0xFFFF != _RECORD:
        yield name, layout.VIEW_SIZE if code & 0xFF00 else 8
        return
    descriptor = code >> 32 & 0xFFFFFFFF
    for field in range(words[descriptor + layout.DESCRIPTOR_COUNT]):
        label, field_code = words.run(descriptor + layout.DESCRIPTOR_MEMBERS + 16 * field, 2)
        yield from _parts(words, f"{name}.{words.text(label)}", field_code)
