"""Dispatches that are recorded once, and then run any number of times as one step of a batch."""

from collections.abc import Callable
from functools import partial

from octoflow.vulkan.api import CData, ffi
from octoflow.vulkan.commands import ARGUMENTS_ALIGNMENT, Grid
from octoflow.vulkan.device import Device
from octoflow.vulkan.pipeline import Pipeline
from octoflow.vulkan.pool import Buffer, Pool
from octoflow.vulkan.reports import Listener
from octoflow.vulkan.status import Status


class Sequence:
    """Add every dispatch, then `send` and `run`. `on_trouble` hears the number of a dispatch, and how it went.

    Callers hold the device's lock.
    """

    def __init__(self, device: Device, pool: Pool, on_trouble: Callable[[int, Status], object]) -> None:
        self.arguments = bytearray()  # of all the dispatches. After a change, `send` them.
        self.device = device
        self._pool = pool
        self._on_trouble = on_trouble
        self._dispatches: list[tuple[Grid, int]] = []
        self._pipelines: list[Pipeline] = []
        self._statuses: list[tuple[Buffer, Listener]] = []
        self._buffer: Buffer | None = None

    def add(self, pipeline: Pipeline, arguments: bytes, threads: int, block: int, exact_blocks: bool) -> int:
        """As `Device.record`. Gives the offset of this dispatch's arguments."""
        self._pipelines.append(self.device.pipeline(pipeline.spirv, pipeline.lasting))
        grid, offset = self.device.grid(pipeline, 0, threads, block, exact_blocks), len(self.arguments)
        self.arguments += arguments + bytes(-len(arguments) % ARGUMENTS_ALIGNMENT)
        if pipeline.reports:
            status = self.device.reports.new_status(self._pool)
            self._statuses.append((status, partial(self._on_trouble, len(self._dispatches))))
            self.arguments[offset : offset + 8] = status.address.to_bytes(8, "little")
        self._dispatches.append((grid, offset))
        return offset

    def send(self) -> None:
        self._buffer = self._buffer or self.device.allocate(len(self.arguments), None, self._pool)
        address = int(ffi.cast("uintptr_t", ffi.from_buffer(self.arguments)))
        self.device.upload(self._buffer, address, len(self.arguments), lasting=False)

    def run(self) -> None:
        """With the next submission."""
        self.device.reports.watch(self._statuses)
        self.device.queue.add_kernel(self._record, b"")
        self.device.dispatches += len(self._dispatches)

    def _record(self, commands: CData, _arguments: int, _after_barrier: bool) -> None:
        assert self._buffer
        for grid, offset in self._dispatches:
            grid(commands, self._buffer.address + offset, True)

    def close(self) -> None:
        try:
            if self.device.usable:
                self.device.finish()
        finally:
            while self._statuses:
                self._statuses.pop()[0].free()
            if self._buffer:
                self._buffer.free()
            while self._pipelines:
                self.device.release(self._pipelines.pop())
            self._dispatches.clear()
