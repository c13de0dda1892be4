"""A double of the Vulkan calls, which passes them on to the driver unless it has been told to go wrong."""
# ruff: noqa: N802

import sys
from collections import Counter
from contextlib import contextmanager, suppress

from octoflow.kernels import offload
from octoflow.vulkan import device as _device  # noqa: F401 - loads every module that calls the driver
from octoflow.vulkan.api import ffi, lib, vk

ALLOCATING = {
    *("vkAllocateMemory", "vkCreateBuffer", "vkBindBufferMemory", "vkMapMemory", "vkAllocateCommandBuffers"),
    *("vkCreateFence", "vkCreateCommandPool", "vkCreatePipelineLayout", "vkCreatePipelineCache", "vkCreateDevice"),
    *("vkCreateShaderModule", "vkCreateComputePipelines"),
}
LOSING = {"vkQueueSubmit", "vkWaitForFences"}

PHONE = {
    "lacks": {"shaderFloat64", "shaderBufferInt64Atomics", "shaderSharedInt64Atomics", "storageBuffer8BitAccess"},
    "threads": 128,
    "shared": 16 << 10,
    "groups": 65535,
    "largest": 1 << 20,
    "allocations": 4096,
    "extension": None,
}
MAC = PHONE | {
    "lacks": {"shaderFloat64", "shaderBufferInt64Atomics", "shaderSharedInt64Atomics"},
    "threads": 1024,
    "shared": 32 << 10,
    "largest": 256 << 20,
    "extension": b"VK_KHR_portability_subset",
}
# Every type, so that each kernel meets these limits instead of falling back for want of float64.
CRAMPED = PHONE | {"lacks": set(), "groups": 7}
PROFILES = {"phone": PHONE, "mac": MAC, "cramped": CRAMPED}


def _chained(first, name):
    wanted = getattr(vk, "VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_" + name)
    link = first.pNext
    while link and ffi.cast("VkBaseOutStructure *", link).sType != wanted:
        link = ffi.cast("VkBaseOutStructure *", link).pNext
    return link


class Faulty:
    """Fails the `at`th call, from 1, among those named in `failing`; or that one and all later ones if it `persists`.

    `breaches` lists what a device with the profile would not have allowed.
    """

    def __init__(self, failing=(), at=0, persists=False, profile=None, is_incoherent=False):
        self.failing, self.at, self.persists = failing, at, persists
        self.profile, self.is_incoherent = profile, is_incoherent
        self.count = 0
        self.calls = Counter()
        self.breaches = []
        self.groups = []  # of each dispatch that was recorded
        self.commands = []  # the dispatches, and the barriers that order the device's own work
        self.submitted = []  # the groups of each dispatch in each submission
        self.real = lib
        self._recorded = {}
        self._types = {}
        self._shadows = []

    def __getattr__(self, name):
        real = getattr(lib, name)
        if not callable(real):
            return real
        own = getattr(type(self), "_" + name, None)

        def call(*arguments):
            self.calls[name] += 1
            if name in self.failing:
                self.count += 1
                if self.count == self.at or (self.persists and self.count > self.at):
                    return self._fail(name, arguments)
            return own(self, *arguments) if own else real(*arguments)

        return call

    def _fail(self, name, arguments):
        if name == "vkWaitForFences":  # so that the driver is idle when the test ends
            lib.vkDeviceWaitIdle(arguments[0])
        return vk.VK_ERROR_DEVICE_LOST if name in LOSING else vk.VK_ERROR_OUT_OF_DEVICE_MEMORY

    def _require(self, condition, what):
        if not condition:
            self.breaches.append(what)

    # Features and limits

    def _vkGetPhysicalDeviceProperties(self, handle, properties):
        lib.vkGetPhysicalDeviceProperties(handle, properties)
        if profile := self.profile:
            limits = properties.limits
            limits.maxComputeWorkGroupInvocations = limits.maxComputeWorkGroupSize[0] = profile["threads"]
            limits.maxComputeSharedMemorySize = profile["shared"]
            limits.maxComputeWorkGroupCount = [profile["groups"]] * 3
            limits.maxMemoryAllocationCount = profile["allocations"]

    def _vkGetPhysicalDeviceProperties2(self, handle, properties):
        lib.vkGetPhysicalDeviceProperties2(handle, properties)
        if self.profile and (link := _chained(properties, "1_1_PROPERTIES")):
            ffi.cast("VkPhysicalDeviceVulkan11Properties *", link).maxMemoryAllocationSize = self.profile["largest"]

    def _vkGetPhysicalDeviceFeatures2(self, handle, features):
        lib.vkGetPhysicalDeviceFeatures2(handle, features)
        later = ffi.cast("VkPhysicalDeviceVulkan12Features *", _chained(features, "1_2_FEATURES"))
        for name in self.profile["lacks"] if self.profile else ():
            setattr(features.features if hasattr(features.features, name) else later, name, False)

    def _vkEnumerateDeviceExtensionProperties(self, handle, layer, count, items):
        if not self.profile:
            return lib.vkEnumerateDeviceExtensionProperties(handle, layer, count, items)
        count[0] = int(self.profile["extension"] is not None)
        if items and count[0]:
            items[0].extensionName = self.profile["extension"]
        return 0

    def _vkCreateDevice(self, handle, info, *rest):
        if self.profile:
            names = [ffi.string(info.ppEnabledExtensionNames[at]) for at in range(info.enabledExtensionCount)]
            self._require(names == [*filter(None, [self.profile["extension"]])], f"the extensions {names}")
            info.enabledExtensionCount = 0
        return lib.vkCreateDevice(handle, info, *rest)

    def _vkCreateShaderModule(self, device, info, *rest):
        needing = {10: "shaderFloat64", 12: "shaderBufferInt64Atomics", 4448: "storageBuffer8BitAccess"}
        at = 5
        while self.profile and info.pCode[at] == 2 << 16 | 17:  # OpCapability
            self._require(needing.get(info.pCode[at + 1]) not in self.profile["lacks"], "a capability")
            at += 2
        return lib.vkCreateShaderModule(device, info, *rest)

    def _vkCreateComputePipelines(self, device, cache, count, info, *rest):
        block = ffi.cast("uint32_t *", info.stage.pSpecializationInfo.pData)[0]
        self._require(not self.profile or block <= self.profile["threads"], f"a block of {block}")
        return lib.vkCreateComputePipelines(device, cache, count, info, *rest)

    def _vkCmdDispatch(self, commands, *groups):
        self._require(not self.profile or max(groups) <= self.profile["groups"], f"the groups {groups}")
        self.groups.append(groups[0] * groups[1])
        self.commands.append("dispatch")
        self._recorded[commands].append(self.groups[-1])
        lib.vkCmdDispatch(commands, *groups)

    # What is submitted

    def _vkBeginCommandBuffer(self, commands, info):
        self._recorded[commands] = []
        return lib.vkBeginCommandBuffer(commands, info)

    def _vkCmdPipelineBarrier(self, commands, before, after, *rest):
        self.commands += ["barrier"] * (after != vk.VK_PIPELINE_STAGE_HOST_BIT)
        lib.vkCmdPipelineBarrier(commands, before, after, *rest)

    def _vkQueueSubmit(self, queue, count, info, fence):
        self.submitted.append(self._recorded[info.pCommandBuffers[0]])
        return lib.vkQueueSubmit(queue, count, info, fence)

    # Memory. An incoherent type comes first, and in every other way is the best for the host.

    def _vkGetPhysicalDeviceMemoryProperties(self, handle, memory):
        lib.vkGetPhysicalDeviceMemoryProperties(handle, memory)
        if self.is_incoherent:
            visible, local = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT, vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
            flags = (visible | vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT, local | visible)
            flags += (local | visible | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,)
            memory.memoryTypeCount = len(flags)
            for index, each in enumerate(flags):
                memory.memoryTypes[index] = (each, 0)

    def _vkGetBufferMemoryRequirements(self, device, buffer, needed):
        lib.vkGetBufferMemoryRequirements(device, buffer, needed)
        if self.is_incoherent:
            needed.memoryTypeBits = 0b111

    def _vkAllocateMemory(self, device, info, allocator, handle):
        is_staging = not info.pNext  # which every device allows: Vulkan's least limit is 1 GiB
        self._require(not self.profile or is_staging or info.allocationSize <= self.profile["largest"], "a size")
        index = info.memoryTypeIndex
        if self.is_incoherent:
            info.memoryTypeIndex = 0
        result = lib.vkAllocateMemory(device, info, allocator, handle)
        self._types[handle[0]] = index
        return result

    def _vkMapMemory(self, device, memory, offset, size, flags, mapped):
        """The host gets a cache of its own for incoherent memory. Nothing flushes it, so the device sees no write."""
        result = lib.vkMapMemory(device, memory, offset, size, flags, mapped)
        if self.is_incoherent and self._types[memory] < 2:
            self._shadows.append(ffi.new("char[]", size))
            mapped[0] = self._shadows[-1]
        return result


@contextmanager
def installed(double):
    """Devices that are opened meanwhile go through the double, and no other is used."""
    users = [each for name, each in sys.modules.items() if name.startswith("octoflow.") and hasattr(each, "lib")]
    users = [each for each in users if each.lib is lib]
    others, offload._devices = offload._devices, {}
    for module in users:
        module.lib = double
    try:
        yield double
    finally:
        for module in users:
            module.lib = lib
        opened, offload._devices = offload._devices, others
        for device in filter(None, opened.values()):
            with suppress(offload.VulkanError):
                device.close()
