"""The device and queue that are used while a trace is recorded: they time each command by the device's own clock."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from octoflow import trace
from octoflow.trace.events import Span
from octoflow.vulkan import api
from octoflow.vulkan.adapter import Adapter
from octoflow.vulkan.allocation import Allocator
from octoflow.vulkan.api import NULL, CData, ffi, lib, struct, vk
from octoflow.vulkan.commands import Batch, Grid, Queue, Reach
from octoflow.vulkan.device import Device
from octoflow.vulkan.pool import Buffer, Pool

_MOST_STAMPS = 256  # in one batch
_AFTER_ALL = vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT


def _cause() -> Span | None:
    spans = trace.recorder.open_spans() if trace.recorder else []
    return spans[-1] if spans else None


class _Stamps:
    """One batch's. Each starts the commands of a span on the host, or of none, and ends those before it."""

    def __init__(self, device: CData) -> None:
        info = struct("VkQueryPoolCreateInfo", queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=_MOST_STAMPS)
        self.pool = api.create("VkQueryPool", lib.vkCreateQueryPool, device, info)
        self.causes: list[tuple[str, Span] | None] = []  # with the kind of event
        self.submitted = 0.0


class TimedQueue(Queue):
    def __init__(self, device: CData, adapter: Adapter, allocator: Allocator) -> None:
        super().__init__(device, adapter, allocator)
        self._adapter = adapter
        self._stamps = {batch: _Stamps(device) for batch in (self._batch, self._other)}
        self._ticks = ffi.new("uint64_t[]", _MOST_STAMPS)
        self._offset = float("-inf")  # from the device's clock to the host's
        self._last_end = 0.0

    def _keep_room(self) -> None:
        if self._batch.is_running or len(self._stamps[self._batch].causes) > _MOST_STAMPS - 2:
            self._with_room()

    def _stamp(self, cause: tuple[str, Span] | None) -> None:
        steps, stamps = self._batch.steps, self._stamps[self._batch]
        if cause != (stamps.causes or [None])[-1]:
            if not stamps.causes:
                steps.append((lib.vkCmdResetQueryPool, stamps.pool, 0, _MOST_STAMPS))
            steps.append((lib.vkCmdWriteTimestamp, _AFTER_ALL, stamps.pool, len(stamps.causes)))
            stamps.causes.append(cause)

    def start_transfer(self, addresses: tuple[int, ...], staged: int = 0) -> tuple[Batch, int]:
        self._keep_room()
        started, span = super().start_transfer(addresses, staged), _cause()
        self._stamp(("gpu transfer", span) if span and span.kind == "transfer" else None)  # or it moves a status
        return started

    def add_kernel(self, grid: Grid, arguments: bytes | bytearray | memoryview, reach: Reach | None = None) -> None:
        self._keep_room()
        super().add_kernel(grid, arguments, reach)
        kernel, span = self._batch.steps.pop(), _cause()
        self._stamp(("gpu", span) if span else None)
        self._batch.steps.append(kernel)

    def submit(self) -> None:
        if self._batch.steps:
            self._stamp(None)
            self._stamps[self._batch].submitted = time.perf_counter()
        super().submit()

    def wait(self, batch: Batch) -> None:
        was_running = batch.is_running
        super().wait(batch)
        if was_running and self._stamps[batch].causes:
            self._report(self._stamps[batch], time.perf_counter())

    def _report(self, stamps: _Stamps, done: float) -> None:
        causes, stamps.causes = stamps.causes, []
        flags, ticks, count = vk.VK_QUERY_RESULT_64_BIT, self._ticks, len(causes)
        result = lib.vkGetQueryPoolResults(self._device, stamps.pool, 0, count, 8 * count, ticks, 8, flags)
        if result != vk.VK_SUCCESS or not trace.recorder:
            return
        tick, wrap = self._adapter.limits.timestampPeriod * 1e-9, 1 << self._adapter.timestamp_bits
        times = [0.0]
        for index in range(1, count):
            times.append(times[-1] + (ticks[index] - ticks[index - 1]) % wrap * tick)
        # A batch runs between its submission and the end of the wait. That bounds the clocks' offset, drift and all.
        start = max(min(ticks[0] * tick + self._offset, done - times[-1]), stamps.submitted, self._last_end)
        self._offset, self._last_end = start - ticks[0] * tick, start + times[-1]
        is_hardware = self._adapter.is_hardware
        for cause, first, last in zip(causes, times, times[1:], strict=False):
            if cause:
                kind, span = cause
                # The speed of a software device says nothing of a GPU's.
                details = {key: item for key, item in span.details.items() if key != "code" or is_hardware}
                trace.recorder.ended(kind, span.name, start + first, start + last, details, self._adapter.name)

    def close(self) -> None:
        for stamps in self._stamps.values():
            lib.vkDestroyQueryPool(self._device, stamps.pool, NULL)
        super().close()


def _transfer(name: str, size: int) -> AbstractContextManager[object]:
    return trace.span("transfer", name, bytes=size)


class TracedDevice(Device):
    """A dispatch takes its name from the span that it is recorded in."""

    def _new_queue(self, adapter: Adapter) -> Queue:
        return (TimedQueue if adapter.timestamp_bits else Queue)(self._handle, adapter, self._allocator)

    def allocate(self, size: int, pattern: bytes | None = None, pool: Pool | None = None) -> Buffer:
        if not pattern:
            return super().allocate(size, None, pool)
        with _transfer("fill", size):
            return super().allocate(size, pattern, pool)

    def upload(
        self, buffer: Buffer, host_address: int, size: int, offset: int = 0, *, lasting: bool = True, waits: bool = True
    ) -> bool:
        with _transfer("upload", size):
            return super().upload(buffer, host_address, size, offset, lasting=lasting, waits=waits)

    def download(
        self,
        buffer: Buffer,
        host_address: int,
        size: int,
        offset: int = 0,
        *,
        lasting: bool = True,
        abandon: Callable[[], bool] | None = None,
    ) -> None:
        with _transfer("download", size):
            super().download(buffer, host_address, size, offset, lasting=lasting, abandon=abandon)

    def fill(self, buffer: Buffer, size: int, offset: int = 0, pattern: bytes = bytes(8)) -> None:
        with _transfer("fill", size):
            super().fill(buffer, size, offset, pattern)

    def copy(self, source: Buffer, target: Buffer, size: int, source_offset: int = 0, target_offset: int = 0) -> None:
        with _transfer("copy", size):
            super().copy(source, target, size, source_offset, target_offset)

    def probe(self, spirv: bytes) -> bool:
        with trace.span("setup", "probe the driver"):
            return super().probe(spirv)
