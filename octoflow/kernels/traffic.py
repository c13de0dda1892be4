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
    from octoflow.machine import Machine

_RECORD = 15  # Base.Record in stdlib/abi.flow


class Traffic:
    """`explain` hears once of each cause. With OCTOFLOW_TRANSFERS=1, stderr hears of all, the compiler's included."""

    def __init__(self, machine: Machine, words: Words, options: KernelOptions) -> None:
        self._machine = machine
        self._words = words
        self._counters = options.counters
        self._explain = options.explain
        self._tells_all = os.environ.get("OCTOFLOW_TRANSFERS") == "1"
        self._explained: set[str] = set()

    def uploaded(self, array: int, size: int, job: Job | None = None) -> None:
        self._counters.bytes_uploaded += size
        if self._tells_all or self._explain:
            self._tell("uploads", array, size, job)

    def downloaded(self, array: int, size: int) -> None:
        self._counters.bytes_downloaded += size
        if self._tells_all or self._explain:
            self._tell("downloads", array, size, None)

    def _tell(self, verb: str, array: int, size: int, job: Job | None) -> None:
        stack = self._machine.trace(self._words[layout.DEVICE_STACK])
        place = f"{stack[0][0]}:{stack[0][1]}" if stack else "the library"
        cause = f", for {self._argument(job, array)} of kernel {job.name}" if job else ""
        whole = f"the {self._words.size(array)} bytes of a {self._words.type_name(array)}"
        line = f"{place} {verb} {size} of {whole}{cause}"
        if self._tells_all:
            print(line + "".join(f" < {os.path.basename(path)}:{row}" for path, row, _ in stack[1:3]), file=sys.stderr)
        elif self._explain and (seen := f"{place} {verb}{cause}") not in self._explained:
            self._explained.add(seen)
            self._explain(line)

    def _argument(self, job: Job, array: int) -> str:
        wanted = job.offsets[job.arrays.index(array)]
        for item, code, offset in job.items():
            for name, size in self._parts(item, code):
                if offset == wanted:
                    return name
                offset += size
        return "the output"

    def _parts(self, name: str, code: int) -> Iterator[tuple[str, int]]:
        """The scalars and arrays that a value of this type passes, with their bytes in the argument block."""
        if code & 0xFFFF != _RECORD:
            yield name, layout.VIEW_SIZE if code & 0xFF00 else 8
            return
        descriptor = code >> 32 & 0xFFFFFFFF
        for field in range(self._words[descriptor + layout.DESCRIPTOR_COUNT]):
            label, field_code = self._words.run(descriptor + layout.DESCRIPTOR_MEMBERS + 16 * field, 2)
            yield from self._parts(f"{name}.{self._words.text(label)}", field_code)
