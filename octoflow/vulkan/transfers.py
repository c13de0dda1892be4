"""Moves bytes to, from and within the device. Callers have checked the ranges."""

from octoflow.vulkan.api import CData, ffi
from octoflow.vulkan.commands import STAGING_SIZE, Batch, Queue
from octoflow.vulkan.host_imports import HostImports
from octoflow.vulkan.pool import Buffer

SMALLEST_IMPORTED = 1 << 20  # below this, a wait of its own costs more than a copy through staging
_SMALLEST_OVERLAPPED = 64 << 20  # such a piece is copied while the next is imported
_SEED_SIZE = 16 << 10


class Transfers:
    def __init__(self, queue: Queue, imports: HostImports) -> None:
        self._queue = queue
        self._imports = imports

    def upload_staged(self, buffer: Buffer, offset: int, source: CData, size: int) -> None:
        """`source` is a `char *`, and is not needed after the call. The last chunk is only recorded."""
        queue = self._queue
        for done in range(0, size, STAGING_SIZE):
            chunk = min(size - done, STAGING_SIZE)
            batch, staged = queue.start_transfer((buffer.address,), chunk)
            ffi.memmove(batch.mapped + staged, source + done, chunk)
            queue.copy(batch.staging, staged, buffer.allocation, buffer.offset + offset + done, chunk)
            if chunk == STAGING_SIZE:
                queue.submit()

    def download_staged(self, buffer: Buffer, offset: int, target: CData, size: int) -> None:
        """The device fills one batch's staging area while the host empties the other's."""
        queue = self._queue
        previous = None
        for done in range(0, size, STAGING_SIZE):
            chunk = min(size - done, STAGING_SIZE)
            batch, staged = queue.start_transfer((buffer.address,), chunk)
            queue.copy(buffer.allocation, buffer.offset + offset + done, batch.staging, staged, chunk)
            queue.submit()
            if previous:
                self._collect(*previous)
            previous = (batch, staged, target + done, chunk)
        if previous:
            self._collect(*previous)

    def _collect(self, batch: Batch, staged: int, target: CData, size: int) -> None:
        self._queue.wait(batch)
        ffi.memmove(target, batch.mapped + staged, size)

    def move_imported(self, buffer: Buffer, offset: int, address: int, size: int, to_device: bool) -> int:
        """Copy straight between the buffer and host memory for as long as that can be imported. Gives the count.

        The last of the copying is only listed.
        """
        done, imports = 0, self._imports.made
        while done < size and (imported := self._imports.starting_at(address + done, size - done)):
            has_grown, imports = self._imports.made > imports, self._imports.made
            skipped = address + done - imported.address
            piece = min(size - done, imported.size - skipped)
            host, device = (imported, skipped), (buffer.allocation, buffer.offset + offset + done)
            source, target = (host, device) if to_device else (device, host)
            self._queue.start_transfer((buffer.address,))
            self._queue.copy(*source, *target, piece)
            done += piece
            if piece >= _SMALLEST_OVERLAPPED and has_grown and done < size:
                self._queue.submit()
        return done

    def fill(self, buffer: Buffer, offset: int, size: int, pattern: bytes) -> None:
        """Repeat eight bytes. The device fills whole words with four; other patterns are doubled by copies."""
        if pattern[:4] != pattern[4:]:
            done = min(size, _SEED_SIZE)
            self.upload_staged(buffer, offset, ffi.from_buffer(pattern * (done // 8 + 1)), done)
            while done < size:
                piece = min(done, size - done)
                self.copy(buffer, offset, buffer, offset + done, piece)
                done += piece
            return
        head = min(-offset % 4, size)
        tail = (size - head) % 4
        if head:
            self.upload_staged(buffer, offset, ffi.from_buffer(pattern), head)
        if size > head + tail:
            self._queue.start_transfer((buffer.address,))
            word = int.from_bytes(pattern[head : head + 4], "little")
            self._queue.fill(buffer.allocation, buffer.offset + offset + head, size - head - tail, word)
        if tail:
            self.upload_staged(buffer, offset + size - tail, ffi.from_buffer(pattern[head:]), tail)

    def copy(self, source: Buffer, source_offset: int, target: Buffer, target_offset: int, size: int) -> None:
        """The two ranges must not overlap."""
        if size:
            self._queue.start_transfer((source.address, target.address))
            self._queue.copy(
                source.allocation, source.offset + source_offset, target.allocation, target.offset + target_offset, size
            )
