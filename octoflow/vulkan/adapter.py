"""What a physical device offers, and opening it with just the features that kernels use."""

import os

from octoflow import cache
from octoflow.vulkan import api
from octoflow.vulkan.api import NULL, CData, ffi, lib, struct, text, vk
from octoflow.vulkan.description import (
    EXTENSIONS,
    FEATURES,
    FEATURES_1_0,
    FEATURES_1_2,
    FLOAT_FEATURES,
    VENDORS,
    DeviceInfo,
)
from octoflow.vulkan.errors import VulkanError
from octoflow.vulkan.instance import VULKAN_1_2

_REQUIRED = ("int64", "buffer_address")

_KINDS = {
    vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: "discrete",
    vk.VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: "integrated",
    vk.VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU: "virtual",
    vk.VK_PHYSICAL_DEVICE_TYPE_OTHER: "other",
    vk.VK_PHYSICAL_DEVICE_TYPE_CPU: "software",
}


def _masked_features() -> set[str]:
    masked = set(os.environ.get("OCTOFLOW_MASK_FEATURES", "").replace(",", " ").split())
    if unknown := masked - FEATURES:
        raise VulkanError(f"OCTOFLOW_MASK_FEATURES: {min(unknown)} is not one of {', '.join(sorted(FEATURES))}")
    return masked


def _offered(fields: dict[str, str], answers: CData) -> set[str]:
    return {name for name, field in fields.items() if getattr(answers, field)}


class Adapter:
    """A physical device. `problem` says why OctoFlow cannot use it, if it cannot."""

    def __init__(self, number: int, handle: CData) -> None:
        self.number = number
        self.handle = handle
        self._properties = struct("VkPhysicalDeviceProperties")
        lib.vkGetPhysicalDeviceProperties(handle, self._properties)
        self.limits = self._properties.limits
        self.name = text(self._properties.deviceName)
        self.kind = _KINDS[self._properties.deviceType]
        self.is_hardware = self.kind != "software"
        self.memory = struct("VkPhysicalDeviceMemoryProperties")
        lib.vkGetPhysicalDeviceMemoryProperties(handle, self.memory)
        self._has_budget = False
        self._later_limits: dict[str, int] = {}
        self.driver = ""
        self.features: frozenset[str] = frozenset()
        self.problem: str | None = None
        if self._properties.apiVersion < VULKAN_1_2:
            self.problem = "it does not support Vulkan 1.2"
            return
        self._query_details()
        if missing := [(FEATURES_1_0 | FEATURES_1_2)[name] for name in _REQUIRED if name not in self.features]:
            self.problem = f"it lacks {' and '.join(missing)}"
        elif self.queue_family is None:
            self.problem = "it has no compute queue"

    def _query_details(self) -> None:
        extensions = api.extension_names(lib.vkEnumerateDeviceExtensionProperties, self.handle)
        offered = {name for name, extension in EXTENSIONS.items() if extension in extensions}

        host_import = struct("VkPhysicalDeviceExternalMemoryHostPropertiesEXT")
        since_1_1 = struct(
            "VkPhysicalDeviceVulkan11Properties", pNext=host_import if "host_import" in offered else NULL
        )
        since_1_2 = struct("VkPhysicalDeviceVulkan12Properties", pNext=since_1_1)
        lib.vkGetPhysicalDeviceProperties2(self.handle, struct("VkPhysicalDeviceProperties2", pNext=since_1_2))
        self.import_alignment: int = host_import.minImportedHostPointerAlignment
        self.largest_allocation: int = since_1_1.maxMemoryAllocationSize
        self.driver = f"{text(since_1_2.driverName)} {text(since_1_2.driverInfo)}"

        features_1_2 = struct("VkPhysicalDeviceVulkan12Features")
        features = struct("VkPhysicalDeviceFeatures2", pNext=features_1_2)
        lib.vkGetPhysicalDeviceFeatures2(self.handle, features)
        offered |= _offered(FEATURES_1_0, features.features) | _offered(FEATURES_1_2, features_1_2)
        self.features = frozenset((offered | _offered(FLOAT_FEATURES, since_1_2)) - _masked_features())

        self._has_budget = "VK_EXT_memory_budget" in extensions
        self._later_limits = {"subgroup": since_1_1.subgroupSize, "largest_allocation": self.largest_allocation}
        families = api.enumerate_all(
            "VkQueueFamilyProperties", lib.vkGetPhysicalDeviceQueueFamilyProperties, self.handle
        )
        computing = [index for index, family in enumerate(families) if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT]
        # One that cannot draw starts a kernel sooner, and does not hold up a desktop.
        can_draw = [family.queueFlags & vk.VK_QUEUE_GRAPHICS_BIT for family in families]
        self.queue_family = min(computing, key=can_draw.__getitem__, default=None)
        self.timestamp_bits: int = families[self.queue_family or 0].timestampValidBits

    @property
    def max_block(self) -> int:
        return int(min(self.limits.maxComputeWorkGroupSize[0], self.limits.maxComputeWorkGroupInvocations))

    def describe(self) -> DeviceInfo:
        limits, version, budget = self.limits, self._properties.apiVersion, self._budget()
        return DeviceInfo(
            id=self.number,
            name=self.name,
            kind=self.kind,
            vendor=VENDORS.get(self._properties.vendorID, f"{self._properties.vendorID:#06x}"),
            driver=self.driver,
            vulkan=f"{version >> 22 & 0x7F}.{version >> 12 & 0x3FF}.{version & 0xFFF}",
            memory=self.memory.memoryHeaps[self._heap()].size,
            free_memory=max(budget[0] - budget[1], 0) if budget else None,
            features=self.features,
            limits={
                "block_threads": self.max_block,
                "shared_memory": limits.maxComputeSharedMemorySize,
                "blocks_in_a_dispatch": limits.maxComputeWorkGroupCount[0],
                "allocations": limits.maxMemoryAllocationCount,
                **self._later_limits,
            },
            problem=self.problem,
        )

    def _heap(self) -> int:
        """The largest of the device's own."""
        heaps = self.memory.memoryHeaps
        own = (at for at in range(self.memory.memoryHeapCount) if heaps[at].flags & vk.VK_MEMORY_HEAP_DEVICE_LOCAL_BIT)
        return max(own, key=lambda at: heaps[at].size)

    def _budget(self) -> tuple[int, int] | None:
        """The bytes that this process may use and those that it does, if the driver tells."""
        if not self._has_budget:
            return None
        budget = struct("VkPhysicalDeviceMemoryBudgetPropertiesEXT")
        lib.vkGetPhysicalDeviceMemoryProperties2(self.handle, struct("VkPhysicalDeviceMemoryProperties2", pNext=budget))
        return budget.heapBudget[self._heap()], budget.heapUsage[self._heap()]

    def memory_in_use(self) -> int | None:
        return budget[1] if (budget := self._budget()) else None

    def identity(self) -> bytes:
        """Changes with the device or its driver. The UUID alone will not do: some drivers give a placeholder."""
        properties = self._properties
        numbers = (properties.vendorID, properties.deviceID, properties.driverVersion, *properties.pipelineCacheUUID)
        return cache.digest(repr((self.name, self.driver, numbers)).encode()).encode()

    def create_device(self) -> CData:
        def enabled(fields: dict[str, str]) -> dict[str, bool]:
            return {field: name in self.features for name, field in fields.items()}

        extensions = [extension for name, extension in EXTENSIONS.items() if name in self.features]
        priority = ffi.new("float *", 1.0)
        queue = struct(
            "VkDeviceQueueCreateInfo", queueFamilyIndex=self.queue_family, queueCount=1, pQueuePriorities=priority
        )
        info = struct(
            "VkDeviceCreateInfo",
            pNext=struct("VkPhysicalDeviceVulkan12Features", **enabled(FEATURES_1_2)),
            queueCreateInfoCount=1,
            pQueueCreateInfos=queue,
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=api.strings(extensions),
            pEnabledFeatures=struct("VkPhysicalDeviceFeatures", **enabled(FEATURES_1_0)),
        )
        return api.create("VkDevice", lib.vkCreateDevice, self.handle, info)
