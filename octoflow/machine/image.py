"""An image is a machine's memory between two runs, from which another machine with the same units can go on.

It holds the pages of the heap that are in use and not blank, and after them an index with everything else. The pages
are mapped where that is possible, so only those that a later run touches cost anything.
"""

from __future__ import annotations

import ctypes
import marshal
import sys

from octoflow.engine import PAGE_SIZE
from octoflow.machine import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any, BinaryIO

    from octoflow.machine import Machine

_FOOTER = 8  # the length of the index
_READ_AND_WRITE = 3
_PRIVATE_AND_FIXED = 0x12


def capture(machine: Machine, note: Any) -> bytes:
    """The machine must have used neither a device nor a second thread. `note` is plain data, for `restore` to give."""
    memory, words = machine.memory.view, machine.memory.view.cast("q")
    top = words[layout.HEAP_TOP >> 3]
    places = [(0, layout.HEAP_STOP), (layout.FREE_PAGES, layout.JOB_START), (layout.JOB_STOP, layout.OUTPUT)]
    places += [(unit.static_base, unit.static_stop) for unit in machine.units]
    places += [(layout.page_entry(layout.HEAP_START), layout.page_entry(top))]
    free, blank = set(_free_pages(machine)), bytes(PAGE_SIZE)
    runs: list[list[int]] = []
    for page in range(layout.HEAP_START, top, PAGE_SIZE):
        if page in free or bytes(memory[page : page + PAGE_SIZE]) == blank:
            continue
        if runs and runs[-1][1] == page:
            runs[-1][1] += PAGE_SIZE
        else:
            runs.append([page, page + PAGE_SIZE])
    state = [(start, bytes(memory[start:stop])) for start, stop in places]
    index = marshal.dumps((top + PAGE_SIZE, state, runs, note))
    return b"".join([*(memory[start:stop] for start, stop in runs), index, len(index).to_bytes(_FOOTER, "little")])


def _free_pages(machine: Machine) -> Iterator[int]:
    halves = machine.memory.view.cast("I")
    entry = halves[layout.FREE_PAGES >> 2]
    while entry:
        first = layout.page_of(entry)
        yield from range(first, first + halves[entry + layout.PAGE_SPAN >> 2] * PAGE_SIZE, PAGE_SIZE)
        entry = halves[entry + layout.PAGE_NEXT >> 2]


def restore(machine: Machine, file: BinaryIO, size: int, maps: bool) -> Any:
    """For a machine that has loaded its units and run none. The image is the file's first `size` bytes.

    It is trusted, and if it `maps` it must not be rewritten in place.
    """
    file.seek(size - _FOOTER)
    length = int.from_bytes(file.read(_FOOTER), "little")
    file.seek(size - _FOOTER - length)
    memory_size, state, runs, note = marshal.loads(file.read(length))

    memory, words = machine.memory, machine.memory.view.cast("q")
    memory.grow(max(memory_size - memory.size(), 0) // PAGE_SIZE)
    words[layout.MEMORY_STOP >> 3] = memory.size()
    started = words[layout.HEAP_TOP >> 3]
    memory.view[layout.HEAP_START : started] = bytes(started - layout.HEAP_START)
    for start, data in state:
        memory.view[start : start + len(data)] = data
    offset = 0
    for start, stop in runs:
        if not (maps and _map(memory.address + start, stop - start, file.fileno(), offset)):
            file.seek(offset)
            memory.view[start:stop] = file.read(stop - start)
        offset += stop - start
    return note


if sys.platform == "win32":

    def _map(address: int, size: int, descriptor: int, offset: int) -> bool:
        return False

else:
    _mmap = ctypes.CDLL(None).mmap
    _mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64)
    _mmap.restype = ctypes.c_void_p

    def _map(address: int, size: int, descriptor: int, offset: int) -> bool:
        """A copy of the file, made page by page as it is written to, takes the place of this memory."""
        return bool(_mmap(address, size, _READ_AND_WRITE, _PRIVATE_AND_FIXED, descriptor, offset) == address)
