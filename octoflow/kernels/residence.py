"""The device's copies of one machine's arrays. stdlib/runtime/residence.flow describes the PLACE_ bits."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bootstrap.errors import FlowFault
from octoflow.kernels import layout
from octoflow.kernels.layout import PLACE_COPIED, PLACE_STALE, UNFILLED
from octoflow.vulkan import OutOfDeviceMemory, VulkanError

if TYPE_CHECKING:
    from collections.abc import Container

    from octoflow.kernels.job import Job, Words
    from octoflow.kernels.options import KernelOptions
    from octoflow.vulkan import Buffer, Device

_BYTES_PER_TRIP = 256 << 10  # about what can be downloaded in the time that asking for one element takes
_FREE_READS = 16


class Residence:
    """Arrays are known by the address of their header."""

    def __init__(self, device: Device, words: Words, options: KernelOptions) -> None:
        self._device = device
        self._words = words
        self._counters = options.counters
        self._limit = options.gpu_memory
        self._held = 0
        self._buffers: dict[int, Buffer] = {}  # the one used longest ago comes first
        self._reads: dict[int, int] = {}  # of single elements, since the array's last kernel

    def _host_address(self, array: int) -> int:
        return self._words.base + self._words[array + layout.ARRAY_DATA]

    def _change_place(self, array: int, add: int = 0, remove: int = 0) -> None:
        self._words.set_place(array, self._words.place(array) & ~remove | add)

    def buffer_of(self, array: int, size: int, needed: Container[int]) -> Buffer:
        """The array's copy, made if there is none. To find room, arrays that are not `needed` may be sent home."""
        buffer = self._buffers.pop(array, None)
        if buffer is not None:
            self._buffers[array] = buffer
            self._reads.pop(array, None)
            return buffer
        buffer = self._buffers[array] = self._allocate(size, needed)
        self._held += size
        self._change_place(array, add=PLACE_COPIED)
        if self._words.place(array) & UNFILLED:
            self._device.zero(buffer, size)
        else:
            self._device.upload(buffer, self._host_address(array), size)
            self._counters.bytes_uploaded += size
        return buffer

    def _allocate(self, size: int, needed: Container[int]) -> Buffer:
        while True:
            try:
                if self._limit is not None and self._held + size > self._limit:
                    raise OutOfDeviceMemory(f"its arrays need more than the {self._limit} bytes of --gpu-memory")
                return self._device.allocate(size)
            except OutOfDeviceMemory:
                spare = next((array for array in self._buffers if array not in needed), None)
                if spare is None:
                    raise
                self.evict(spare)

    def keep_results(self, job: Job) -> None:
        """After a kernel has run, only the device has what it wrote, and the zeros that were made there."""
        for array in job.sizes:
            if array in job.written or self._words.place(array) & UNFILLED:
                self._change_place(array, add=PLACE_STALE, remove=UNFILLED)

    def forget_zeros(self, job: Job) -> None:
        """After a kernel could not run, arrays that had no storage go back to having none."""
        for array in job.sizes:
            if array in self._buffers and self._words.place(array) & UNFILLED:
                self.release(array)

    def download(self, array: int) -> None:
        """Make the host's copy current too."""
        if self._words.place(array) & PLACE_STALE:
            self._download(array, 0, self._buffers[array].size)
            self._change_place(array, remove=PLACE_STALE)

    def _download(self, array: int, offset: int, size: int) -> None:
        try:
            self._device.download(self._buffers[array], self._host_address(array) + offset, size, offset)
        except VulkanError as error:
            raise FlowFault(f"an array was lost with the GPU: {error}") from None
        self._counters.bytes_downloaded += size

    def fetch_element(self, array: int, offset: int, size: int) -> bool:
        """Make one element current on the host. False if so many have been read that the array should go home."""
        whole = self._buffers[array].size
        reads = self._reads[array] = self._reads.get(array, 0) + 1
        if reads > _FREE_READS + whole // _BYTES_PER_TRIP:
            return False
        if reads > 1 and whole <= _BYTES_PER_TRIP:
            self.download(array)
        elif self._words.place(array) & PLACE_STALE:
            self._download(array, offset, size)
        return True

    def release(self, array: int) -> None:
        """Drop the device's copy, whatever it holds."""
        buffer = self._buffers.pop(array)
        self._reads.pop(array, None)
        self._held -= buffer.size
        buffer.free()
        self._change_place(array, remove=PLACE_COPIED | PLACE_STALE)

    def evict(self, array: int) -> None:
        self.download(array)
        self.release(array)

    def download_all(self) -> None:
        for array in self._buffers:
            self.download(array)

    def abandon(self) -> bool:
        """For a device that no longer works. False if it alone had some arrays: touching one of those will fail."""
        for array in list(self._buffers):
            if not self._words.place(array) & PLACE_STALE:
                self.release(array)
        return not self._buffers

    def back_up(self, arrays: set[int], needed: Container[int]) -> dict[int, Buffer]:
        """Second copies of those arrays that only the device has. The host's copy will do for the others."""
        backups: dict[int, Buffer] = {}
        try:
            for array in arrays:
                if self._words.place(array) & PLACE_STALE:
                    buffer = self._buffers[array]
                    backups[array] = self._allocate(buffer.size, needed)
                    self._device.copy(buffer, backups[array], buffer.size)
        except OutOfDeviceMemory:
            for array in arrays:
                self.download(array)
        return backups

    def restore(self, arrays: set[int], backups: dict[int, Buffer]) -> None:
        """Undo a kernel's writes. `backups` is left holding the spoilt buffers."""
        for array in arrays:
            if array in backups:
                self._buffers[array], backups[array] = backups[array], self._buffers[array]
            else:
                self.release(array)

    def close(self) -> None:
        for buffer in self._buffers.values():
            buffer.free()
        self._buffers.clear()
        self._device.forget_host(self._words.base, len(self._words.bytes))
