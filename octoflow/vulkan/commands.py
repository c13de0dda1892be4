"""Records commands, puts barriers between those that depend on each other, submits them and waits.

Two batches take turns, each a command buffer with a fence and a staging area, so that the host can fill one while
the device works on the other. A batch starts by copying the arguments of all its kernels at once. The structs on this
path are made once and reused.
"""

import time
from collections.abc import Callable

from octoflow.vulkan import api
from octoflow.vulkan.adapter import Adapter
from octoflow.vulkan.allocation import Allocator
from octoflow.vulkan.api import NULL, CData, check, ffi, lib, struct, vk
from octoflow.vulkan.errors import VulkanError

STAGING_SIZE = 4 << 20
ARGUMENTS_SIZE = 1 << 20
DEFAULT_TIMEOUT_SECONDS = 600.0

_MOST_TRANSFERS = 1024  # in one batch
_WAIT_NANOSECONDS = 50_000_000  # Python handles Ctrl-C between waits
_POLLING_SECONDS = 0.002  # being woken by a hardware driver takes longer than a small kernel does
_DEVICE_STAGES = vk.VK_PIPELINE_STAGE_TRANSFER_BIT | vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
_DEVICE_WRITES = vk.VK_ACCESS_TRANSFER_WRITE_BIT | vk.VK_ACCESS_SHADER_WRITE_BIT
_DEVICE_READS = vk.VK_ACCESS_TRANSFER_READ_BIT | vk.VK_ACCESS_SHADER_READ_BIT


class Batch:
    def __init__(self, device: CData, command_pool: CData, allocator: Allocator) -> None:
        self._command_buffers = ffi.new("VkCommandBuffer[2]")
        info = struct("VkCommandBufferAllocateInfo", commandPool=command_pool, commandBufferCount=2)
        check(lib.vkAllocateCommandBuffers(device, info, self._command_buffers), "allocate a command buffer")
        self.prologue, self.commands = self._command_buffers
        self.with_prologue = struct("VkSubmitInfo", commandBufferCount=2, pCommandBuffers=self._command_buffers)
        self.without_prologue = struct("VkSubmitInfo", commandBufferCount=1, pCommandBuffers=self._command_buffers + 1)
        staging = allocator.on_host(STAGING_SIZE + ARGUMENTS_SIZE)
        self.arguments = allocator.on_device(ARGUMENTS_SIZE)
        self.argument_bytes = 0
        self.fence = api.create("VkFence", lib.vkCreateFence, device, struct("VkFenceCreateInfo"))
        self.fences = ffi.new("VkFence *", self.fence)
        self.staging = staging.buffer
        self.mapped = ffi.cast("char *", staging.address)
        self.staged = 0
        self.transfers = 0
        self.is_recording = False
        self.is_running = False


class Queue:
    """The device's one queue. Once a submission or a wait has failed, `failure` says why and nothing more can run."""

    def __init__(self, device: CData, adapter: Adapter, allocator: Allocator) -> None:
        family = adapter.queue_family
        self.timeout = DEFAULT_TIMEOUT_SECONDS
        self.failure: str | None = None
        self.abandon: Callable[[], bool] | None = None  # asked during long waits
        self.submissions = 0
        self._device = device
        self._polls = adapter.is_hardware
        handle = ffi.new("VkQueue *")
        lib.vkGetDeviceQueue(device, family, 0, handle)
        self._handle = handle[0]
        flags = vk.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT | vk.VK_COMMAND_POOL_CREATE_TRANSIENT_BIT
        info = struct("VkCommandPoolCreateInfo", flags=flags, queueFamilyIndex=family)
        self._command_pool = api.create("VkCommandPool", lib.vkCreateCommandPool, device, info)
        self._batch, self._other = (Batch(device, self._command_pool, allocator) for _ in range(2))
        self._begin_info = struct("VkCommandBufferBeginInfo", flags=vk.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)
        self._region = struct("VkBufferCopy")
        self._to_device = struct(
            "VkMemoryBarrier", srcAccessMask=_DEVICE_WRITES, dstAccessMask=_DEVICE_WRITES | _DEVICE_READS
        )
        self._to_host = struct(
            "VkMemoryBarrier", srcAccessMask=_DEVICE_WRITES, dstAccessMask=vk.VK_ACCESS_HOST_READ_BIT
        )
        # The addresses of the buffers used since the last barrier; None after a kernel, which may have used any.
        self._touched: set[int] | None = None

    def _recording(self) -> Batch:
        batch = self._batch
        if not batch.is_recording:
            self.wait(batch)
            check(lib.vkBeginCommandBuffer(batch.commands, self._begin_info), "record commands")
            batch.is_recording = True
            batch.staged = batch.transfers = batch.argument_bytes = 0
        return batch

    def _barrier(self, batch: Batch, stages: int, barrier: CData) -> None:
        lib.vkCmdPipelineBarrier(batch.commands, _DEVICE_STAGES, stages, 0, 1, barrier, 0, NULL, 0, NULL)

    def start_transfer(self, addresses: tuple[int, ...], staged: int = 0) -> tuple[Batch, int]:
        """Get ready to record a transfer on these device buffers. Gives the offset of `staged` bytes of staging."""
        batch = self._batch if self._batch.is_recording else self._recording()
        if batch.staged + staged > STAGING_SIZE or batch.transfers >= _MOST_TRANSFERS:
            self.submit()
            batch = self._recording()
        if self._touched is None or not self._touched.isdisjoint(addresses):
            self._barrier(batch, _DEVICE_STAGES, self._to_device)
            self._touched = set()
        self._touched.update(addresses)
        offset = batch.staged
        batch.staged += staged + -staged % 64
        batch.transfers += 1
        return batch, offset

    def copy(self, source: CData, source_offset: int, target: CData, target_offset: int, size: int) -> None:
        """Record the transfer that was just started."""
        region = self._region
        region.srcOffset, region.dstOffset, region.size = source_offset, target_offset, size
        lib.vkCmdCopyBuffer(self._batch.commands, source, target, 1, region)

    def start_kernel(self, arguments: bytearray) -> tuple[CData, int]:
        """The command buffer, ready for dispatches that follow all recorded so far, and their arguments' address."""
        batch, size = self._recording(), len(arguments)
        if batch.argument_bytes + size > ARGUMENTS_SIZE:
            self.submit()
            batch = self._recording()
        offset = batch.argument_bytes
        batch.argument_bytes += size + -size % 256
        ffi.memmove(batch.mapped + (STAGING_SIZE + offset), arguments, size)
        self._barrier(batch, _DEVICE_STAGES, self._to_device)
        self._touched = None
        return batch.commands, batch.arguments.address + offset

    def _record_prologue(self, batch: Batch) -> None:
        region = self._region
        region.srcOffset, region.dstOffset, region.size = STAGING_SIZE, 0, batch.argument_bytes
        check(lib.vkBeginCommandBuffer(batch.prologue, self._begin_info), "record commands")
        lib.vkCmdCopyBuffer(batch.prologue, batch.staging, batch.arguments.buffer, 1, region)
        check(lib.vkEndCommandBuffer(batch.prologue), "record commands")

    def submit(self) -> None:
        """Start what has been recorded, without waiting for it."""
        batch = self._batch
        if not batch.is_recording:
            return
        self._barrier(batch, vk.VK_PIPELINE_STAGE_HOST_BIT, self._to_host)  # a fence alone shows the host no writes
        try:
            check(lib.vkEndCommandBuffer(batch.commands), "record commands")
            if batch.argument_bytes:
                self._record_prologue(batch)
            info = batch.with_prologue if batch.argument_bytes else batch.without_prologue
            check(lib.vkResetFences(self._device, 1, batch.fences), "reset a fence")
            check(lib.vkQueueSubmit(self._handle, 1, info, batch.fence), "submit commands")
            batch.is_recording, batch.is_running = False, True
            self._batch, self._other = self._other, batch
        except VulkanError as error:
            raise self._fail(str(error)) from None
        except BaseException:
            self._fail("a submission to the device was interrupted")
            raise
        self.submissions += 1

    def is_idle(self) -> bool:
        return not self._other.is_running or lib.vkGetFenceStatus(self._device, self._other.fence) != vk.VK_NOT_READY

    def wait(self, batch: Batch) -> None:
        if not batch.is_running:
            return
        started = time.monotonic()
        while self._polls and lib.vkGetFenceStatus(self._device, batch.fence) == vk.VK_NOT_READY:
            if time.monotonic() > started + _POLLING_SECONDS:
                break
        while (result := lib.vkWaitForFences(self._device, 1, batch.fences, True, _WAIT_NANOSECONDS)) == vk.VK_TIMEOUT:
            if self.abandon and self.abandon():
                raise self._fail("a kernel on the device was interrupted")
            if time.monotonic() > started + self.timeout:
                raise self._fail(f"the device did not finish within {self.timeout:g} seconds")
        try:
            check(result, "wait for the device")
        except VulkanError as error:
            raise self._fail(str(error)) from None
        batch.is_running = False

    def finish(self) -> None:
        """Run everything that has been recorded, and wait for it."""
        self.submit()
        self.wait(self._batch)
        self.wait(self._other)

    def _fail(self, reason: str) -> VulkanError:
        self.failure = reason
        return VulkanError(reason)

    def close(self) -> None:
        for batch in (self._batch, self._other):
            lib.vkDestroyFence(self._device, batch.fence, NULL)
        lib.vkDestroyCommandPool(self._device, self._command_pool, NULL)
