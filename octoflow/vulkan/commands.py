"""Lists commands, puts barriers between those that depend on each other, submits them and waits.

Two batches take turns, each with a fence, a staging area and room for arguments, so that the host can fill one while
the device works on the other. The driver hears of a batch's steps only when it is submitted, and only if the batch has
not run the same steps lately: a kernel's arguments lie in memory, so a loop's command buffers are recorded once.
"""

from collections.abc import Callable, Collection
from time import monotonic
from typing import Any, Protocol

from octoflow.vulkan import api
from octoflow.vulkan.adapter import Adapter
from octoflow.vulkan.allocation import Allocation, Allocator
from octoflow.vulkan.api import NULL, CData, check, ffi, lib, struct, vk
from octoflow.vulkan.errors import VulkanError, losses

STAGING_SIZE = 4 << 20
ARGUMENTS_SIZE = 64 << 10
ARGUMENTS_ALIGNMENT = 64
OWN_BYTES = 2 * ARGUMENTS_SIZE  # of the device's memory
DEFAULT_TIMEOUT_SECONDS = 600.0

_MOST_STEPS = 2048  # in one batch
_MOST_KEPT_STEPS = 64  # a longer list is unlikely to come again
_MOST_RECORDINGS = 16
_WAIT_NANOSECONDS = 50_000_000  # Python handles Ctrl-C between waits
_POLLING_SECONDS = 0.01  # being woken by a hardware driver can take some tenths of a millisecond
_NOT_READY = vk.VK_NOT_READY
_DEVICE_STAGES = vk.VK_PIPELINE_STAGE_TRANSFER_BIT | vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
_DEVICE_WRITES = vk.VK_ACCESS_TRANSFER_WRITE_BIT | vk.VK_ACCESS_SHADER_WRITE_BIT
_DEVICE_READS = vk.VK_ACCESS_TRANSFER_READ_BIT | vk.VK_ACCESS_SHADER_READ_BIT
_TO_DEVICE = struct("VkMemoryBarrier", srcAccessMask=_DEVICE_WRITES, dstAccessMask=_DEVICE_WRITES | _DEVICE_READS)
_TO_HOST = struct("VkMemoryBarrier", srcAccessMask=_DEVICE_WRITES, dstAccessMask=vk.VK_ACCESS_HOST_READ_BIT)

# A function that records, and what it takes after the command buffer. Equal steps record the same commands, so they
# name our own objects and never the driver's handles, which it may use again.
Step = tuple[Any, ...]
# Records a kernel's dispatches, given a command buffer, the address of the arguments, and whether a barrier goes first.
Grid = Callable[[CData, int, bool], None]
# The addresses of the buffers that a kernel only reads, and of those that it may write.
Reach = tuple[list[int], list[int]]


class Tally(Protocol):
    submissions: int


def record_barrier(commands: CData) -> None:
    lib.vkCmdPipelineBarrier(commands, _DEVICE_STAGES, _DEVICE_STAGES, 0, 1, _TO_DEVICE, 0, NULL, 0, NULL)


def _record_fill(commands: CData, target: Allocation, offset: int, size: int, word: int) -> None:
    lib.vkCmdFillBuffer(commands, target.buffer, offset, size, word)


def _record_copy(commands: CData, source: Allocation, target: Allocation, region: tuple[int, int, int]) -> None:
    lib.vkCmdCopyBuffer(commands, source.buffer, target.buffer, 1, (region,))


class _Recording:
    def __init__(self, device: CData, command_pool: CData) -> None:
        handle = ffi.new("VkCommandBuffer *")
        info = struct("VkCommandBufferAllocateInfo", commandPool=command_pool, commandBufferCount=1)
        check(lib.vkAllocateCommandBuffers(device, info, handle), "allocate a command buffer")
        self.commands = handle[0]
        self.submission = struct("VkSubmitInfo", commandBufferCount=1, pCommandBuffers=handle)


class Batch:
    def __init__(self, device: CData, allocator: Allocator) -> None:
        self.steps: list[Step] = []
        self.recordings: dict[tuple[Step, ...] | None, _Recording] = {}  # the one used longest ago comes first
        self.staging = allocator.on_host(STAGING_SIZE)
        self.mapped = ffi.from_buffer(self.staging.view)
        self.staged = 0
        self.arguments = allocator.shared(ARGUMENTS_SIZE, near_device=True)
        self.argument_bytes = 0
        self.fence = api.create("VkFence", lib.vkCreateFence, device, struct("VkFenceCreateInfo"))
        self.fences = ffi.new("VkFence *", self.fence)
        self.is_signalled = False
        self.is_running = False


class Queue:
    """The device's one queue. Once a submission or a wait has failed, `failure` says why and nothing more can run."""

    def __init__(self, device: CData, adapter: Adapter, allocator: Allocator) -> None:
        family = adapter.queue_family
        self.timeout = DEFAULT_TIMEOUT_SECONDS
        self.failure: str | None = None
        self.abandon: Callable[[], bool] | None = None  # asked during long waits
        self.submissions = 0
        self.tally: Tally | None = None  # of whoever used the device last
        self.listed_seconds = 0.0  # for callers to add to: how long the next submission is expected to take
        self._device = device
        self._allocator = allocator
        self._polls = adapter.is_hardware
        handle = ffi.new("VkQueue *")
        lib.vkGetDeviceQueue(device, family, 0, handle)
        self._handle = handle[0]
        flags = vk.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT
        info = struct("VkCommandPoolCreateInfo", flags=flags, queueFamilyIndex=family)
        self._command_pool = api.create("VkCommandPool", lib.vkCreateCommandPool, device, info)
        self._batch, self._other = (Batch(device, allocator) for _ in range(2))
        self._begin_info = struct("VkCommandBufferBeginInfo")
        # The addresses of the buffers used since the last barrier. A kernel without a reach may have used any.
        self._read: set[int] = set()
        self._written: set[int] = set()
        self._used_any = True

    def widen(self, argument_bytes: int) -> None:
        """Let a batch list more kernels. The old room stays, as steps may still name it."""
        for batch in (self._batch, self._other):
            if batch.arguments.size < argument_bytes:
                batch.arguments = self._allocator.shared(argument_bytes, near_device=True)

    def _with_room(self) -> Batch:
        self.submit()
        self.wait(self._batch)
        return self._batch

    def _needs_barrier(self, read: Collection[int], written: Collection[int]) -> bool:
        """Notes the buffers of the next step. Steps with no barrier between them may run at the same time."""
        before = self._written
        if self._used_any or not (before.isdisjoint(written) and before.isdisjoint(read)):
            clashes = True
        else:
            clashes = not self._read.isdisjoint(written)
        if clashes:
            self._read, self._written, self._used_any = set(read), set(written), False
        else:
            self._read.update(read)
            before.update(written)
        return clashes

    def start_transfer(self, addresses: tuple[int, ...], staged: int = 0) -> tuple[Batch, int]:
        """Get ready to list a transfer on these device buffers. Gives the offset of `staged` bytes of staging."""
        batch = self._batch
        if batch.is_running or batch.staged + staged > STAGING_SIZE or len(batch.steps) >= _MOST_STEPS:
            batch = self._with_room()
        if self._needs_barrier((), addresses):
            batch.steps.append((record_barrier,))
        offset = batch.staged
        batch.staged += staged + -staged % 64
        return batch, offset

    def copy(self, source: Allocation, source_offset: int, target: Allocation, target_offset: int, size: int) -> None:
        """This and `fill` list the transfer that was just started."""
        self._batch.steps.append((_record_copy, source, target, (source_offset, target_offset, size)))

    def fill(self, target: Allocation, offset: int, size: int, word: int) -> None:
        self._batch.steps.append((_record_fill, target, offset, size, word))

    def add_kernel(self, grid: Grid, arguments: bytes | bytearray | memoryview, reach: Reach | None = None) -> None:
        batch, size = self._batch, len(arguments)
        if batch.is_running or batch.argument_bytes + size > batch.arguments.size or len(batch.steps) >= _MOST_STEPS:
            batch = self._with_room()
        offset, room = batch.argument_bytes, batch.arguments
        batch.argument_bytes = offset + size + -size % ARGUMENTS_ALIGNMENT
        room.view[offset : offset + size] = arguments
        self._used_any |= reach is None
        batch.steps.append((grid, room.address + offset, reach is None or self._needs_barrier(*reach)))

    def _record(self, batch: Batch) -> _Recording:
        if len(batch.recordings) < _MOST_RECORDINGS:
            recording = _Recording(self._device, self._command_pool)
        else:
            recording = batch.recordings.pop(next(iter(batch.recordings)))
        self._record_into(recording, batch.steps)
        return recording

    def _record_into(self, recording: _Recording, steps: list[Step]) -> None:
        commands = recording.commands
        check(lib.vkBeginCommandBuffer(commands, self._begin_info), "record commands")
        for function, *operands in steps:
            function(commands, *operands)
        # A fence alone shows the host no writes.
        lib.vkCmdPipelineBarrier(
            commands, _DEVICE_STAGES, vk.VK_PIPELINE_STAGE_HOST_BIT, 0, 1, _TO_HOST, 0, NULL, 0, NULL
        )
        check(lib.vkEndCommandBuffer(commands), "record commands")

    def submit(self) -> None:
        """Start what has been listed, without waiting for it."""
        batch = self._batch
        steps = batch.steps
        if not steps:
            return
        try:
            key = tuple(steps) if len(steps) <= _MOST_KEPT_STEPS else None
            recording = batch.recordings.pop(key, None)
            if recording is None:
                recording = self._record(batch)
            elif key is None:
                self._record_into(recording, steps)
            batch.recordings[key] = recording
            if batch.is_signalled:
                self._reset(batch)
            if (result := lib.vkQueueSubmit(self._handle, 1, recording.submission, batch.fence)) or api.complaints:
                check(result, "submit commands")
            steps.clear()
            batch.staged = batch.argument_bytes = 0
            self.listed_seconds = 0.0
            batch.is_running = True
            self._batch, self._other = self._other, batch
        except VulkanError as error:
            raise self._fail(str(error)) from None
        except BaseException:
            self._fail("a submission to the device was interrupted")
            raise
        self.submissions += 1
        if self.tally:
            self.tally.submissions += 1

    def _reset(self, batch: Batch) -> None:
        batch.is_signalled = False
        check(lib.vkResetFences(self._device, 1, batch.fences), "reset a fence")

    @property
    def has_listed(self) -> bool:
        return bool(self._batch.steps)

    def is_idle(self) -> bool:
        """Whether all that was submitted has ended."""
        return self.has_ended(self.submissions)

    def has_ended(self, submission: int) -> bool:
        """They are numbered from 1."""
        age = self.submissions - submission
        batch = self._batch if age else self._other
        return age > 1 or not batch.is_running or lib.vkGetFenceStatus(self._device, batch.fence) != _NOT_READY

    def wait_for(self, submission: int) -> None:
        if submission > self.submissions:
            self.submit()
        if (age := self.submissions - submission) < 2:
            self.wait(self._batch if age else self._other)

    def wait(self, batch: Batch) -> None:
        if not batch.is_running:
            return
        result, started = _NOT_READY, monotonic()
        if self._polls:
            poll, device, fence, deadline = lib.vkGetFenceStatus, self._device, batch.fence, started + _POLLING_SECONDS
            while (result := poll(device, fence)) == _NOT_READY and monotonic() < deadline:
                pass
        if result == _NOT_READY:
            result = self._sleep(batch, started)
        if result or api.complaints:
            try:
                check(result, "wait for the device")
            except VulkanError as error:
                raise self._fail(str(error)) from None
        batch.is_running, batch.is_signalled = False, True

    def _sleep(self, batch: Batch, started: float) -> int:
        while (result := lib.vkWaitForFences(self._device, 1, batch.fences, True, _WAIT_NANOSECONDS)) == vk.VK_TIMEOUT:
            if self.abandon and self.abandon():
                raise self._fail("a kernel on the device was interrupted")
            if monotonic() > started + self.timeout:
                raise self._fail(f"the device did not finish within {self.timeout:g} seconds")
        return int(result)

    def finish(self) -> None:
        """Run everything that has been listed, and wait for it."""
        self.submit()
        following = self._batch
        if following.is_running:
            self.wait(following)
        if following.is_signalled:  # while the device is busy anyway
            self._reset(following)
        self.wait(self._other)

    def _fail(self, reason: str) -> VulkanError:
        self.failure = reason
        losses.append(reason)
        return VulkanError(reason)

    def close(self) -> None:
        for batch in (self._batch, self._other):
            lib.vkDestroyFence(self._device, batch.fence, NULL)
        lib.vkDestroyCommandPool(self._device, self._command_pool, NULL)
