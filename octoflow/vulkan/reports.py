"""The status buffers of dispatches that have been listed but not yet checked. Each has one to itself.

A kernel that writes to its status also rings a bell in the host's memory. While that is silent, nothing is fetched.
"""

from collections.abc import Callable

from octoflow.vulkan import status
from octoflow.vulkan.allocation import Allocator
from octoflow.vulkan.api import ffi
from octoflow.vulkan.commands import Queue
from octoflow.vulkan.errors import OutOfDeviceMemory
from octoflow.vulkan.pool import Buffer, Pool
from octoflow.vulkan.status import Status
from octoflow.vulkan.transfers import Transfers

MOST_UNCHECKED = 512  # more than a compilation records between two reads

Listener = Callable[[Status], object]


class Reports:
    def __init__(self, allocator: Allocator, queue: Queue, transfers: Transfers) -> None:
        self._queue = queue
        self._transfers = transfers
        bell = allocator.shared(4, near_device=False)
        self._bell = bell.view.cast("I")
        self._bell[0] = 0
        self._clean = bytes(status.HEADER.size), bell.address.to_bytes(8, "little")
        self._lent: list[tuple[Buffer, Pool]] = []
        self._unchecked: list[tuple[Buffer, Listener]] = []

    def new_status(self, pool: Pool) -> Buffer:
        buffer = pool.allocate(status.SIZE, is_exact=True)
        for offset, data in zip((0, status.BELL), self._clean, strict=True):
            self._transfers.upload_staged(buffer, offset, ffi.from_buffer(data), len(data))
        return buffer

    def reserve(self, pool: Pool, on_trouble: Listener) -> int:
        """The address of a clean status. `check` calls `on_trouble` unless it stays so."""
        buffer = pool.statuses.pop() if pool.statuses else self._another(pool)
        self._lent.append((buffer, pool))
        self._unchecked.append((buffer, on_trouble))
        return buffer.address

    def _another(self, pool: Pool) -> Buffer:
        if len(self._unchecked) >= MOST_UNCHECKED:
            self.check()
        try:
            return pool.statuses.pop() if pool.statuses else self.new_status(pool)
        except OutOfDeviceMemory:
            self.check()
            return pool.statuses.pop() if pool.statuses else self.new_status(pool)

    def watch(self, statuses: list[tuple[Buffer, Listener]]) -> None:
        """For those that belong to a chain."""
        if len(self._unchecked) >= max(MOST_UNCHECKED, 64 * len(statuses)):
            self.check()
        self._unchecked += statuses

    def check(self) -> None:
        """Wait for the device, and tell of the dispatches that went wrong, in their order."""
        self._queue.finish()
        if self._bell[0]:
            self._bell[0] = 0
            for buffer, listener in dict.fromkeys(self._unchecked):
                self._tell(buffer, listener)
        for buffer, pool in self._lent:
            pool.statuses.append(buffer)
        self._lent.clear()
        self._unchecked.clear()

    def _tell(self, buffer: Buffer, listener: Listener) -> None:
        copy = bytearray(status.SIZE)
        self._transfers.download_staged(buffer, 0, ffi.from_buffer(copy), status.SIZE)
        inverted_thread, written, cut, spare = status.HEADER.unpack_from(copy)
        if inverted_thread or written or cut or spare:
            self._transfers.fill(buffer, 0, status.HEADER.size, bytes(8))
        if inverted_thread or written:
            listener(Status(status.lowest_fault(bytes(copy)), bool(cut)))
        elif cut:
            listener(Status(None, True))
