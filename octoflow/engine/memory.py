"""The shared 64-bit memory that a program's modules and threads all import."""

from __future__ import annotations

from ctypes import byref, c_char, c_uint64

from octoflow.engine import capi
from octoflow.engine.capi import EngineError, lib
from octoflow.engine.config import HAS_FIXED_SIZE, MAX_PAGES, PAGE_SIZE, RESERVATION
from octoflow.engine.module import ENGINE


class _Reservation(c_char * RESERVATION):  # type: ignore[misc]
    """The bytes of a memory. Views refer to this object, which keeps the memory mapped for them."""

    owner: capi.Owned


class Memory:
    """Imported as `(import "host" "memory" (memory i64 1 4194304 shared))`. It never moves.

    `view` spans the whole reservation, so it stays valid as the memory grows. Touching it at or past `size()`
    crashes the process: check offsets that come from a program first.
    """

    def __init__(self, initial_pages: int, most_pages: int = MAX_PAGES) -> None:
        if not 0 <= initial_pages * PAGE_SIZE <= RESERVATION:
            raise EngineError(f"a memory cannot have {initial_pages} pages")
        page_bits = PAGE_SIZE.bit_length() - 1
        kind = capi.Owned(
            capi.create(lib.wasmtime_memorytype_new, initial_pages, True, most_pages, True, True, page_bits),
            lib.wasm_memorytype_delete,
        )
        handle = capi.Owned(capi.create(lib.wasmtime_sharedmemory_new, ENGINE, kind), lib.wasmtime_sharedmemory_delete)
        self._handle: capi.Owned | None = handle
        self.address: int = lib.wasmtime_sharedmemory_data(handle)
        reservation = _Reservation.from_address(self.address)
        reservation.owner = handle
        self.view = memoryview(reservation).cast("B")

    @classmethod
    def for_units(cls, least_pages: int) -> Memory:
        """One that the compiler's modules can import."""
        return cls(RESERVATION // PAGE_SIZE, RESERVATION // PAGE_SIZE) if HAS_FIXED_SIZE else cls(least_pages)

    @property
    def handle(self) -> capi.Owned:
        if self._handle is None:
            raise EngineError("the memory is closed")
        return self._handle

    def size(self) -> int:
        """The current size in bytes."""
        size: int = lib.wasmtime_sharedmemory_data_size(self.handle)
        return size

    def grow(self, pages: int) -> int:
        """Add zeroed pages, and give the number of pages there were before."""
        previous = c_uint64()
        capi.check(lib.wasmtime_sharedmemory_grow(self.handle, pages, byref(previous)))
        return previous.value

    def close(self) -> None:
        """Let go of the memory. It is unmapped once its linkers, and all views made from `view`, have gone too."""
        self._handle = None
        self.view = memoryview(b"")
