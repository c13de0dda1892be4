"""The status buffers of dispatches that have been recorded but not yet checked. Each has one to itself."""

from collections.abc import Callable

from octoflow.vulkan import status
from octoflow.vulkan.allocation import Allocator
from octoflow.vulkan.api import ffi, lib
from octoflow.vulkan.commands import Queue
from octoflow.vulkan.pool import Buffer
from octoflow.vulkan.status import Status
from octoflow.vulkan.transfers import Transfers

MOST_UNCHECKED = 512  # more than a compilation records between two reads

_HEADER = status.HEADER.size


class Reports:
    def __init__(self, allocator: Allocator, queue: Queue, transfers: Transfers) -> None:
        self._queue = queue
        self._transfers = transfers
        self._statuses = Buffer.covering(allocator.on_device(MOST_UNCHECKED * status.SIZE))
        self._headers = allocator.on_host(MOST_UNCHECKED * _HEADER)
        self._header_bytes = ffi.buffer(ffi.cast("char *", self._headers.address), self._headers.size)
        regions = [(slot * status.SIZE, slot * _HEADER, _HEADER) for slot in range(MOST_UNCHECKED)]
        self._regions = ffi.new("VkBufferCopy[]", regions)
        self._listeners: list[Callable[[Status], object]] = []
        self._requested = 0
        self._are_zero = False

    def reserve(self, on_trouble: Callable[[Status], object]) -> int:
        """The address of a clean status. `check` calls `on_trouble` unless it stays so."""
        if len(self._listeners) == MOST_UNCHECKED:
            self.check()
        if not self._are_zero:
            self._transfers.fill(self._statuses, 0, self._statuses.size, bytes(8))
            self._are_zero = True
        self._listeners.append(on_trouble)
        return self._statuses.address + (len(self._listeners) - 1) * status.SIZE

    def request(self) -> None:
        """Have the headers come back with the next submission, so that `check` needs none of its own."""
        if self._requested < len(self._listeners):
            self._requested = count = len(self._listeners)
            batch, _ = self._queue.start_transfer((self._statuses.address,))
            lib.vkCmdCopyBuffer(batch.commands, self._statuses.handle, self._headers.buffer, count, self._regions)

    def check(self) -> None:
        """Wait for the unchecked dispatches, and tell of those that went wrong, in their order."""
        if not self._listeners:
            return
        self.request()
        self._queue.finish()
        listeners, self._listeners, self._requested = self._listeners, [], 0
        headers = self._header_bytes[: len(listeners) * _HEADER]
        if headers.count(0) == len(headers):
            return
        self._are_zero = False
        for slot, (inverted_thread, written, cut, _) in enumerate(status.HEADER.iter_unpack(headers)):
            if inverted_thread or written:
                listeners[slot](Status(self._lowest_fault(slot), bool(cut)))
            elif cut:
                listeners[slot](Status(None, True))

    def _lowest_fault(self, slot: int) -> status.Fault:
        copy = ffi.new("char[]", status.SIZE)
        self._transfers.download_staged(self._statuses, slot * status.SIZE, copy, status.SIZE)
        return status.lowest_fault(bytes(ffi.buffer(copy)))
