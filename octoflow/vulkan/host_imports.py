"""Ranges of the program's own memory that the device reads and writes directly, at several times the staged rate.

Importing pins pages and costs about half of one staged copy, so imports are kept for reuse. They never overlap,
since drivers may refuse to import a page twice: a transfer uses the imports it meets and adds ones for the gaps.
"""

import os
import sys

from octoflow.vulkan.allocation import Allocation, Allocator
from octoflow.vulkan.commands import Queue
from octoflow.vulkan.errors import OutOfDeviceMemory, Refused, Unsupported

_LARGEST_IMPORT = 128 << 20  # the device copies one while the next is made
_MOST_IMPORTS = 256


def _most_pinned_bytes() -> int:
    if sys.platform == "win32":
        return 4 << 30
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


class HostImports:
    def __init__(self, allocator: Allocator, queue: Queue, alignment: int) -> None:
        """`alignment` is 0 for a device that cannot import."""
        self.made = 0
        self._allocator = allocator
        self._queue = queue
        self._alignment = alignment
        self._most_bytes = _most_pinned_bytes()
        self._imports: list[Allocation] = []  # the one used longest ago comes first

    def starting_at(self, address: int, size: int) -> Allocation | None:
        """An import that holds the start of this range and as much of the rest as it can; None if there is none."""
        if not self._alignment:
            return None
        for known in self._imports:
            if known.address <= address < known.address + known.size:
                self._imports.remove(known)
                self._imports.append(known)
                return known
        start, end = address - address % self._alignment, address + size + -(address + size) % self._alignment
        end = min(end, start + _LARGEST_IMPORT, *(known.address for known in self._imports if known.address > start))
        self._make_room(end - start)
        try:
            self._imports.append(self._allocator.imported(start, end - start))
        except (OutOfDeviceMemory, Refused, Unsupported):
            return None
        self.made += 1
        return self._imports[-1]

    def _make_room(self, size: int) -> None:
        while self._imports and (
            len(self._imports) >= _MOST_IMPORTS or sum(known.size for known in self._imports) + size > self._most_bytes
        ):
            self._release(self._imports[0])

    def forget(self, address: int, size: int) -> None:
        for known in list(self._imports):
            if known.address < address + size and address < known.address + known.size:
                self._release(known)

    def _release(self, known: Allocation) -> None:
        self._queue.finish()
        self._imports.remove(known)
        self._allocator.release(known)
