"""The buffer in which kernels report faults.

It starts with four u32: 0xFFFFFFFF minus the lowest failing thread (so that an atomic maximum finds it, and 0 means
none), the number of fault records written, whether a loop was cut short, and a spare. A ring of records follows,
and then the address of a u32 that is set to 1 by whoever writes here.
"""

from struct import Struct
from typing import NamedTuple

HEADER = Struct("<4I")
RECORD = Struct("<4I2q")  # thread, site, code, via, x, y
RING_RECORDS = 1024
BELL = HEADER.size + RING_RECORDS * RECORD.size
SIZE = BELL + 8


class Fault(NamedTuple):
    thread: int
    site: int
    code: int
    via: int
    x: int
    y: int


class Status(NamedTuple):
    """How a dispatch went. After `cut`, nothing that the kernel wrote can be trusted, `fault` included."""

    fault: Fault | None
    cut: bool

    def as_words(self) -> tuple[int, ...]:
        """As the runtime keeps a fault."""
        fault = self.fault
        return (fault.thread, fault.code, fault.x, fault.y, fault.site, fault.via) if fault else (0,) * 6


def lowest_fault(status: bytes) -> Fault:
    """The lowest failing thread's first record. If the ring has overwritten it, all but `thread` are 0."""
    inverted_thread, written, _, _ = HEADER.unpack_from(status)
    thread = 0xFFFFFFFF - inverted_thread
    for number in range(max(written - RING_RECORDS, 0), written):
        record = Fault(*RECORD.unpack_from(status, HEADER.size + number % RING_RECORDS * RECORD.size))
        if record.thread == thread:
            return record
    return Fault(thread, 0, 0, 0, 0, 0)
