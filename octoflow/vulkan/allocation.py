"""Memory from the driver: on the device, on the host for staging, or imported from the program."""

from collections.abc import Callable
from contextlib import suppress

from octoflow.vulkan import api
from octoflow.vulkan.adapter import Adapter
from octoflow.vulkan.api import NULL, CData, ffi, lib, struct, vk
from octoflow.vulkan.errors import OutOfDeviceMemory, Unsupported
from octoflow.vulkan.instance import Instance

_LOCAL = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
_VISIBLE = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT
_COHERENT = vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
_CACHED = vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
_ORDINARY = _LOCAL | _VISIBLE | _COHERENT | _CACHED  # types with other properties need features of their own

_TRANSFER = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
_SHADER = vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | lib.VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT
_HOST_POINTER = vk.VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT
_ANY_TYPE = -1


def choose_memory_type(types: list[int], allowed: int, on_host: bool, is_window: bool = False) -> int:
    """The best index into `types` (property flags) among the bits of `allowed`.

    Host memory must be coherent, which every device offers and which needs no flushing. It should be cached, or
    reading it is slow. Both sides avoid the types they share, which on a discrete card are a small, slow window.
    That suits only what the host writes and kernels read many times.
    """
    required, preferred, avoided = (_VISIBLE | _COHERENT, _CACHED, _LOCAL) if on_host else (_LOCAL, 0, _VISIBLE)
    if is_window:
        required, preferred, avoided = _LOCAL | _VISIBLE | _COHERENT, 0, 0
    candidates = [
        (not flags & preferred, bool(flags & avoided), index)
        for index, flags in enumerate(types)
        if allowed >> index & 1 and flags & required == required and not flags & ~_ORDINARY
    ]
    if not candidates:
        raise Unsupported("the device has no suitable type of memory")
    return min(candidates)[2]


class Allocation:
    """A VkDeviceMemory and the one VkBuffer that covers it. `address` is the device's, unless it was imported."""

    def __init__(self, size: int, buffer: CData) -> None:
        self.size = size
        self.buffer = buffer
        self.memory = NULL
        self.address = 0
        self.view = memoryview(b"")  # if the host can reach it


class Allocator:
    """Makes and releases allocations, within the device's limits on their size and number."""

    def __init__(self, instance: Instance, adapter: Adapter, device: CData) -> None:
        self._instance = instance
        self._device = device
        self._most_allocations = adapter.limits.maxMemoryAllocationCount
        self.when_full: Callable[[], object] | None = None  # may free some
        self._live: set[Allocation] = set()
        memory = adapter.memory
        self._types = [memory.memoryTypes[index].propertyFlags for index in range(memory.memoryTypeCount)]
        local_type = memory.memoryTypes[choose_memory_type(self._types, _ANY_TYPE, on_host=False)]
        self.heap_size: int = memory.memoryHeaps[local_type.heapIndex].size
        self.largest: int = min(adapter.largest_allocation, self.heap_size)

    def on_device(self, size: int) -> Allocation:
        try:
            return self._addressed(size, on_host=False)
        except OutOfDeviceMemory:
            if self.when_full is None:
                raise
            self.when_full()
            return self._addressed(size, on_host=False)

    def on_host(self, size: int) -> Allocation:
        return self._mapped(self._allocate(size, on_host=True))

    def shared(self, size: int, near_device: bool) -> Allocation:
        """Memory that both kernels and the host use directly."""
        if near_device:
            with suppress(Unsupported, OutOfDeviceMemory):
                return self._mapped(self._addressed(size, on_host=False, is_window=True))
        return self._mapped(self._addressed(size, on_host=True))

    def _addressed(self, size: int, on_host: bool, is_window: bool = False) -> Allocation:
        flags = struct("VkMemoryAllocateFlagsInfo", flags=lib.VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT)
        allocation = self._allocate(size, on_host, memory_next=flags, usage=_TRANSFER | _SHADER, is_window=is_window)
        info = struct("VkBufferDeviceAddressInfo", buffer=allocation.buffer)
        allocation.address = lib.vkGetBufferDeviceAddress(self._device, info)
        return allocation

    def _mapped(self, allocation: Allocation) -> Allocation:
        mapped = ffi.new("void **")
        api.check(lib.vkMapMemory(self._device, allocation.memory, 0, allocation.size, 0, mapped), "map memory")
        allocation.view = memoryview(ffi.buffer(mapped[0], allocation.size))
        return allocation

    @property
    def allocations(self) -> int:
        return len(self._live)

    def imported(self, address: int, size: int) -> Allocation:
        """Pin a range of this process's memory. Both ends must be aligned to the adapter's `import_alignment`."""
        pointer, properties = ffi.cast("void *", address), struct("VkMemoryHostPointerPropertiesEXT")
        describe = self._instance.function("vkGetMemoryHostPointerPropertiesEXT")
        api.check(describe(self._device, _HOST_POINTER, pointer, properties), "import host memory")
        allocation = self._allocate(
            size,
            on_host=True,
            buffer_next=struct("VkExternalMemoryBufferCreateInfo", handleTypes=_HOST_POINTER),
            memory_next=struct("VkImportMemoryHostPointerInfoEXT", handleType=_HOST_POINTER, pHostPointer=pointer),
            allowed=properties.memoryTypeBits,
        )
        allocation.address = address
        return allocation

    def _allocate(
        self,
        size: int,
        on_host: bool,
        buffer_next: CData = NULL,
        memory_next: CData = NULL,
        allowed: int = _ANY_TYPE,
        usage: int = _TRANSFER,
        is_window: bool = False,
    ) -> Allocation:
        if len(self._live) >= self._most_allocations:
            raise OutOfDeviceMemory("the device allows no more allocations")
        device = self._device
        info = struct("VkBufferCreateInfo", pNext=buffer_next, size=size, usage=usage)
        allocation = Allocation(size, api.create("VkBuffer", lib.vkCreateBuffer, device, info))
        self._live.add(allocation)
        try:
            needed = struct("VkMemoryRequirements")
            lib.vkGetBufferMemoryRequirements(device, allocation.buffer, needed)
            if buffer_next and needed.size > size:
                raise Unsupported("the driver would import more memory than it was offered")
            index = choose_memory_type(self._types, allowed & needed.memoryTypeBits, on_host, is_window)
            info = struct("VkMemoryAllocateInfo", pNext=memory_next, allocationSize=needed.size, memoryTypeIndex=index)
            allocation.memory = api.create("VkDeviceMemory", lib.vkAllocateMemory, device, info)
            api.check(lib.vkBindBufferMemory(device, allocation.buffer, allocation.memory, 0), "bind memory")
        except BaseException:
            self.release(allocation)
            raise
        return allocation

    def release(self, allocation: Allocation) -> None:
        """No recorded or running command may use the allocation."""
        self._live.remove(allocation)
        lib.vkDestroyBuffer(self._device, allocation.buffer, NULL)
        lib.vkFreeMemory(self._device, allocation.memory, NULL)

    def close(self) -> None:
        for allocation in list(self._live):
            self.release(allocation)
