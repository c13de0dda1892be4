"""How a machine's memory is divided, and the part of stdlib/runtime/layout.flow that the host has to know.

In order: the runtime's state, the units' static data, that of a guest, the shadow stack, the page table, the heap.
"""

import ctypes
import os
import sys

from octoflow.engine import PAGE_SIZE, RESERVATION, TABLE_SLOTS, Memory

STACK_LIMIT = 64
INTERRUPT = 72
ERROR_MESSAGE = 128
ERROR_TOP = 136
OUTPUT_USED = 144
OUTPUT_BY_LINE = 152
HEAP_TOP = 200
HEAP_STOP = 216
MEMORY_STOP = 232
FREE_PAGES = 240
BUDGET = 248
JOB_START, JOB_STOP = 512, 1280
COLLECTOR_PAUSED = 296
DEFERRED_LENGTH = 304
FUSION_PATIENCE = 312
MARKED_SIDE = 904
MARKED_AXIS = 936
LOOP_MODE = 928
OUTPUT = 32768
STRING_OFFSET = 8
STRING_BYTES = 16
PAGE_SPAN = 4
PAGE_NEXT = 12

# The members of Request in stdlib/runtime/host.flow.
WRITE, EXIT, SERVICE, REPLY, EXHAUSTED, EXCHANGE, FILL, DROP = range(8)
HOST_FAILED = -(1 << 63)
BARE_BYTES = 1 << 48

_HUGE_PAGE = 2 << 20
_PAGE_ENTRY = 16
_MADV_HUGEPAGE = 14

STACK_START = min(256 << 20, RESERVATION // 8)
# A guest is a kernel that the program has compiled from a string. One at a time has this place and this table slot.
GUEST_START = STACK_START - STACK_START // 16
GUEST_SLOT = TABLE_SLOTS - 1
PAGE_TABLE = STACK_START + min(64 << 20, RESERVATION // 8)
HEAP_START = PAGE_TABLE + max(RESERVATION // PAGE_SIZE * _PAGE_ENTRY, _HUGE_PAGE)


def page_entry(address: int) -> int:
    return PAGE_TABLE + address // PAGE_SIZE * _PAGE_ENTRY


def page_of(entry: int) -> int:
    return (entry - PAGE_TABLE) // _PAGE_ENTRY * PAGE_SIZE


def heap_stop(max_memory: int) -> int:
    """Without a limit the heap stops at the size of the computer's memory, so that running out is an error."""
    if not max_memory and hasattr(os, "sysconf"):
        max_memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(HEAP_START + (max_memory or RESERVATION), RESERVATION)


def prefer_huge_pages(memory: Memory) -> None:
    """They make the first touch of a large array several times cheaper. A small program stays below them."""
    if sys.platform == "linux":
        start = HEAP_START + _HUGE_PAGE
        advise = ctypes.CDLL(None).madvise
        advise(ctypes.c_void_p(memory.address + start), ctypes.c_size_t(RESERVATION - start), _MADV_HUGEPAGE)
