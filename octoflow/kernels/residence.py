"""The device's copies of one machine's arrays. stdlib/runtime/residence.flow describes the PLACE_ bits."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import TYPE_CHECKING

from bootstrap.errors import FlowFault
from octoflow.kernels import layout
from octoflow.kernels.layout import PLACE_COPIED, PLACE_STALE, UNFILLED
from octoflow.kernels.lineage import Lineage, copy_again
from octoflow.vulkan import OutOfDeviceMemory, Unsupported, VulkanError

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Container

    from octoflow.kernels.job import Job, Words
    from octoflow.kernels.lineage import Step
    from octoflow.kernels.traffic import Traffic
    from octoflow.vulkan import Buffer, Device, Pool
    from octoflow.vulkan.commands import Reach

_BYTES_PER_TRIP = 256 << 10  # about what can be downloaded in the time that asking for one element takes
_SMALL_BYTES = 64 << 10  # such an array is fetched whole for one element
_FREE_TOUCHES = 16
_WHOLE_OR_NOTHING = 1 << 20  # a download of less leaves the host's storage alone if it fails


class Residence:
    """Arrays are known by the address of their header. A buffer may have room for more elements than its array has.

    Callers hold the device's lock, but to rename or release an array.
    """

    def __init__(
        self, device: Device, words: Words, pool: Pool, traffic: Traffic, recover: Callable[[], object], traces: bool
    ) -> None:
        """`recover` is called when the device has failed. Only if it `traces` can arrays then be made again."""
        self.lineage = Lineage(words)
        self.lost: dict[int, str] = {}  # arrays that went with a device, and what happened to it
        self._recover = recover
        self._traces = traces
        self._device = device
        self._words = words
        self._traffic = traffic
        self._pool = pool
        self.uploading = 0.0  # seconds spent sending whole arrays
        self._buffers: dict[int, Buffer] = {}  # the one used longest ago comes first
        self.uncleared: list[int] = []  # arrays that the latest job was trusted to overwrite
        self._touches: dict[int, int] = {}  # the host's small reads and writes since the last kernel
        self.sending: set[int] = set()  # arrays whose storage the device may still be reading
        self._sent_with = 0  # the submission that ends that
        self.held: list[Buffer] | None = None  # while another thread runs a launch, the buffers to free after it

    def _host_address(self, array: int) -> int:
        return self._words.base + self._words[array + layout.ARRAY_DATA]

    def _change_place(self, array: int, add: int = 0, remove: int = 0) -> None:
        self._words.set_place(array, self._words.place(array) & ~remove | add)

    def is_interrupted(self) -> bool:
        return self._words[layout.INTERRUPT] != 0

    def point_views(self, job: Job, waits: bool = True) -> Reach:
        """Put the job's arrays on the device, and their addresses in its arguments. Others may be sent home.

        Unless it `waits`, big uploads are only started.
        """
        self._touches.clear()
        self.uncleared.clear()
        buffers, words, at, uses = self._buffers, self._words.unsigned, job.arguments_at, iter(job.uses)
        reach: Reach = [], []
        for array, offset, is_written in zip(uses, uses, uses, strict=False):
            if buffer := buffers.pop(array, None):
                buffers[array] = buffer
            else:
                buffer = self._send(array, 0, job, job.uses, is_written != 0 and job.overwrites(offset), waits)
            words[at + offset >> 3] = buffer.address
            reach[is_written != 0].append(buffer.address)
        if self.sending and self._sent_with > self._device.queue.submissions:
            self._device.queue.submit()  # so that the host can wait for them without waiting for the kernel
        return reach

    def finish_sending(self) -> None:
        with self._device.lock, suppress(VulkanError):  # the next use of the device gives it again
            if self._device.usable:
                self._device.queue.wait_for(self._sent_with)
        self.sending.clear()

    def gather(self, arrays: Collection[int]) -> list[int]:
        """Put the arrays on the device, and give their addresses."""
        self._touches.clear()
        buffers = self._buffers
        for array in arrays:
            buffers[array] = buffers.pop(array) if array in buffers else self._send(array, 0, None, arrays)
        return [buffers[array].address for array in arrays]

    def send(self, array: int) -> bool:
        """False if the device cannot take it."""
        try:
            self.gather((array,))
        except VulkanError:
            self.drop_copies([array])
            return False
        if self._words.place(array) & UNFILLED:
            self.lineage.start(array)
        return True

    @property
    def capacity(self) -> int:
        return self._pool.capacity

    def _send(
        self,
        array: int,
        room: int,
        job: Job | None,
        needed: Container[int],
        is_output: bool = False,
        waits: bool = True,
    ) -> Buffer:
        if array in self.lost:
            raise Unsupported("one of its arrays was lost with the GPU")
        memory = self._words.bytes
        size, place, pattern = self._words.size(array), memory[array + layout.ARRAY_PLACE], None
        is_made_there = size and place & UNFILLED
        if is_made_there and not is_output:
            pattern = self._pattern(array)
        room = max(size + -size % 4, room)  # the device fills whole words more cheaply
        buffer = self._buffers[array] = self.allocate(room, needed, pattern)
        memory[array + layout.ARRAY_PLACE] = place | PLACE_COPIED
        if is_made_there and is_output:
            self.uncleared.append(array)
        elif size and not is_made_there:
            started = time.perf_counter()
            try:
                if self._device.upload(buffer, self._host_address(array), size, waits=waits):
                    self.sending.add(array)
                    self._sent_with = self._device.queue.submissions + self._device.queue.has_listed
                    self._words[layout.IS_AHEAD] = 1
            except BaseException:
                self.release(array)
                raise
            self.uploading += time.perf_counter() - started
            self._traffic.uploaded(array, size, job)
        return buffer

    def clear_outputs(self) -> None:
        """After a launch has failed, what its threads did not write must not show what the memory held before."""
        for array in self.uncleared:
            self._device.fill(self._buffers[array], self._buffers[array].size, 0, self._pattern(array))

    def _pattern(self, array: int) -> bytes:
        return self._words.bytes[array + layout.ARRAY_PATTERN : array + layout.ARRAY_PATTERN + 8].tobytes()

    def allocate(self, size: int, needed: Container[int], pattern: bytes | None = None) -> Buffer:
        while True:
            try:
                return self._device.allocate(size, pattern, self._pool) if pattern else self._pool.allocate(size)
            except OutOfDeviceMemory:
                if size > self._pool.capacity or not self.evict_one(needed):
                    raise

    def evict_one(self, needed: Container[int]) -> bool:
        spare = next((array for array in self._buffers if array not in needed), None)
        if spare is not None:
            self.evict(spare)
        return spare is not None

    def _with_room(self, array: int, room: int, needed: Container[int]) -> Buffer:
        """The array's copy, which doubles when it is outgrown."""
        old = self._buffers.get(array)
        if old is None:
            return self._send(array, room, None, needed)
        if old.size < room:
            size = self._words.size(array)
            new = self.allocate(max(room, 2 * size), needed)
            self._device.copy(old, new, size)
            self._buffers[array] = new
            old.free()
        return self._buffers[array]

    def forget_unfilled(self, arrays: list[int]) -> None:
        """After work on them could not be done, arrays that had no storage go back to having none."""
        for array in arrays:
            if array in self._buffers and self._words.place(array) & UNFILLED:
                self.release(array)

    def download(self, array: int) -> None:
        """Make the host's copy current too."""
        self._despite_loss(array, self._download)

    def _despite_loss(self, array: int, transfer: Callable[..., None], *part: int) -> None:
        """If the device fails, the whole array is made again or found to be lost."""
        try:
            if array not in self.lost:
                transfer(array, *part)
        except VulkanError as error:
            if self._device.usable or self.is_interrupted():
                raise FlowFault(f"{self._device.name} failed: {error}") from None
            self._recover()
        if array in self.lost:
            raise FlowFault(f"an array was lost with the GPU, and cannot be computed again: {self.lost[array]}")

    def _download(self, array: int) -> None:
        if self._words.place(array) & PLACE_STALE:
            size = self._words.size(array)
            if size >= _WHOLE_OR_NOTHING and self.lineage.borrows(array):
                self._device.finish(self.is_interrupted)
                self.lineage.give_back(array)
            self.move(array, 0, self._host_address(array), size, to_device=False)
            self._change_place(array, remove=PLACE_STALE)
            self.lineage.forget(array)

    def _download_part(self, array: int, offset: int, size: int) -> None:
        self.lineage.before_fetching(array, offset, size)
        self.move(array, offset, self._host_address(array) + offset, size, to_device=False)

    def move(self, array: int, offset: int, address: int, size: int, to_device: bool) -> None:
        """Copy between the device's copy and any memory of the process."""
        if array in self.lost:
            raise VulkanError(self.lost[array])
        if to_device:
            self._device.upload(self._buffers[array], address, size, offset)
            self.lineage.forget(array)
            self._traffic.uploaded(array, size)
        else:
            self._device.download(self._buffers[array], address, size, offset, abandon=self.is_interrupted)
            self._traffic.downloaded(array, size)

    def send_part(self, array: int, offset: int, size: int, buffer: Buffer) -> None:
        self._device.upload(buffer, self._host_address(array) + offset, size)
        self._traffic.uploaded(array, size)

    def fetch_part(self, array: int, offset: int, size: int, buffer: Buffer) -> None:
        self._device.download(buffer, self._host_address(array) + offset, size, abandon=self.is_interrupted)
        self._traffic.downloaded(array, size)

    def _is_touched_often(self, array: int) -> bool:
        """Whether moving the whole array would by now have been cheaper than moving its pieces."""
        touches = self._touches[array] = self._touches.get(array, 0) + 1
        return touches > _FREE_TOUCHES + self._words.size(array) // _BYTES_PER_TRIP

    def fetch(self, array: int, offset: int, size: int) -> None:
        """Make these bytes of a stale array current on the host."""
        if array not in self._buffers or self._words.size(array) <= _SMALL_BYTES or self._is_touched_often(array):
            self.download(array)
        else:
            self._despite_loss(array, self._download_part, offset, size)

    def patch(self, array: int, offset: int, size: int) -> bool:
        """Give the device these bytes of the host's storage. False if the array should go home instead."""
        self.lineage.give_back(array)
        if size < _SMALL_BYTES and self._is_touched_often(array):
            return False
        try:
            buffer = self._with_room(array, offset + size, (array,))
            self._device.upload(buffer, self._host_address(array) + offset, size, offset)
        except VulkanError:
            return False
        self.lineage.forget(array)
        self._traffic.uploaded(array, size)
        return True

    def copy(self, target: int, target_offset: int, source: int, source_offset: int, size: int) -> bool:
        """Copy from an array that is on the device or unfilled. False if that has to happen on the host."""
        if source in self.lost:
            return False
        try:
            buffer = self._with_room(target, target_offset + size, (source, target))
            if source in self._buffers:
                self._device.copy(self._buffers[source], buffer, size, source_offset, target_offset)
            else:
                self._device.fill(buffer, size, target_offset, self._pattern(source))
        except VulkanError:
            self.forget_unfilled([target])
            return False
        if self._traces:
            action = copy_again, size, source_offset, target_offset
            self.lineage.note(action, [source, target], (False, True), target_offset + size)
            self.lineage.keep(target)
            if source not in self._buffers:
                self.lineage.forget(source)
        return True

    def release(self, array: int) -> None:
        """Drop the device's copy, whatever it holds."""
        if array in self.sending:
            self.finish_sending()
        if (buffer := self._buffers.pop(array, None)) is None:
            self.lost.pop(array, None)
        elif self.held is None:
            buffer.free()
        else:
            self.held.append(buffer)
        self.lineage.forget(array)
        self._words.bytes[array + layout.ARRAY_PLACE] &= ~(PLACE_COPIED | PLACE_STALE)

    def rename(self, array: int, heir: int) -> None:
        self.lineage.rename(array, heir)
        if array in self.lost:
            self.lost[heir] = self.lost.pop(array)
        else:
            self._buffers[heir] = self._buffers.pop(array)

    def evict(self, array: int) -> None:
        self._download(array)
        self.release(array)

    def download_all(self) -> None:
        for array in list(self._buffers):
            self.download(array)

    def drop_copies(self, arrays: Collection[int]) -> None:
        """Of those that the host has too."""
        for array in arrays:
            if array in self._buffers and not self._words.place(array) & PLACE_STALE:
                self.release(array)

    def abandon(self) -> bool:
        """For a device that can no longer be used. False if it alone had some arrays."""
        if any(self._words.place(array) & PLACE_STALE for array in self._buffers) or self.lost:
            return False
        self.drop_copies(list(self._buffers))
        return True

    def move_to(self, device: Device, pool: Pool, failure: str, unheard: list[Step]) -> bool:
        """After a failure. Every array comes home, computed again on this device if need be, or else is `lost`.

        Gives whether the `unheard` steps have all run there without a fault.
        """
        self._device, self._pool, are_sound = device, pool, not unheard
        self.sending.clear()

        def take(array: int, buffer: Buffer) -> None:
            self.lineage.give_back(array)
            device.download(buffer, self._host_address(array), self._words.size(array), lasting=False)
            self._traffic.downloaded(array, self._words.size(array))
            self._change_place(array, remove=PLACE_STALE)

        stale = [array for array in self._buffers if self._words.place(array) & PLACE_STALE]
        with suppress(VulkanError):
            are_sound = self.lineage.remake(stale, unheard, device, pool, take)
        self.drop_copies(list(self._buffers))
        for array in self._buffers:
            self.lineage.forget(array)
            self.lost[array] = failure
        self._buffers.clear()
        return are_sound

    def buffer_of(self, array: int) -> Buffer:
        return self._buffers[array]

    def spoil(self, buffers: Container[Buffer]) -> None:
        """The host has written to them, whichever arrays they now belong to."""
        self.lineage.spoil([array for array, buffer in self._buffers.items() if buffer in buffers])

    def back_up(self, arrays: set[int], needed: Container[int]) -> dict[int, Buffer]:
        """Second copies of those arrays that only the device has. The host's copy will do for the others."""
        backups: dict[int, Buffer] = {}
        try:
            for array in arrays:
                if self._words.place(array) & PLACE_STALE:
                    buffer = self._buffers[array]
                    backups[array] = self.allocate(buffer.size, needed)
                    self._device.copy(buffer, backups[array], self._words.size(array))
        except OutOfDeviceMemory:
            for array in arrays:
                self._download(array)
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
