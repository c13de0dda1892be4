"""What a physical device offers, and opening it with just the features that kernels use."""

import os

from octoflow import cache
from octoflow.vulkan import api
from octoflow.vulkan.api import NULL, CData, ffi, lib, struct, text, vk
from octoflow.vulkan.errors import VulkanError
from octoflow.vulkan.instance import VULKAN_1_2
from octoflow.vulkan.spirv import FLOAT_CONTROLS

# Our name for each feature, and its field in VkPhysicalDeviceFeatures or VkPhysicalDeviceVulkan12Features.
_FEATURES_1_0 = {"int64": "shaderInt64", "float64": "shaderFloat64"}
_FEATURES_1_2 = {
    "buffer_address": "bufferDeviceAddress",
    "int8": "shaderInt8",
    "storage8": "storageBuffer8BitAccess",
    "atomics64": "shaderBufferInt64Atomics",
    "shared_atomics64": "shaderSharedInt64Atomics",
    "scalar_layout": "scalarBlockLayout",
}
_FLOAT_CONTROLS = {
    f"{name}{bits}": f"shader{field}Float{bits}" for name, field in FLOAT_CONTROLS.values() for bits in (32, 64)
}
_EXTENSIONS = {"host_import": "VK_EXT_external_memory_host", "portability": "VK_KHR_portability_subset"}
_REQUIRED = ("int64", "buffer_address")

_KINDS = {  # best first
    vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: "discrete",
    vk.VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: "integrated",
    vk.VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU: "virtual",
    vk.VK_PHYSICAL_DEVICE_TYPE_OTHER: "other",
    vk.VK_PHYSICAL_DEVICE_TYPE_CPU: "software",
}


def _masked_features() -> set[str]:
    masked = set(os.environ.get("OCTOFLOW_MASK_FEATURES", "").replace(",", " ").split())
    known = {*_FEATURES_1_0, *_FEATURES_1_2, *_FLOAT_CONTROLS, *_EXTENSIONS}
    if unknown := masked - known:
        raise VulkanError(f"OCTOFLOW_MASK_FEATURES: {min(unknown)} is not one of {', '.join(sorted(known))}")
    return masked


def _offered(fields: dict[str, str], answers: CData) -> set[str]:
    return {name for name, field in fields.items() if getattr(answers, field)}


class Adapter:
    """A physical device. `problem` says why OctoFlow cannot use it, if it cannot."""

    def __init__(self, handle: CData) -> None:
        self.handle = handle
        self._properties = struct("VkPhysicalDeviceProperties")
        lib.vkGetPhysicalDeviceProperties(handle, self._properties)
        self.limits = self._properties.limits
        self.name = text(self._properties.deviceName)
        self.kind = _KINDS[self._properties.deviceType]
        self.is_hardware = self.kind != "software"
        self.rank = list(_KINDS.values()).index(self.kind)
        self.driver = ""
        self.features: frozenset[str] = frozenset()
        self.problem: str | None = None
        if self._properties.apiVersion < VULKAN_1_2:
            self.problem = "it does not support Vulkan 1.2"
            return
        self._query_details()
        if missing := [(_FEATURES_1_0 | _FEATURES_1_2)[name] for name in _REQUIRED if name not in self.features]:
            self.problem = f"it lacks {' and '.join(missing)}"
        elif self.queue_family is None:
            self.problem = "it has no compute queue"

    def _query_details(self) -> None:
        extensions = api.extension_names(lib.vkEnumerateDeviceExtensionProperties, self.handle)
        offered = {name for name, extension in _EXTENSIONS.items() if extension in extensions}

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
        offered |= _offered(_FEATURES_1_0, features.features) | _offered(_FEATURES_1_2, features_1_2)
        self.features = frozenset((offered | _offered(_FLOAT_CONTROLS, since_1_2)) - _masked_features())

        self.memory = struct("VkPhysicalDeviceMemoryProperties")
        lib.vkGetPhysicalDeviceMemoryProperties(self.handle, self.memory)
        families = api.enumerate_all(
            "VkQueueFamilyProperties", lib.vkGetPhysicalDeviceQueueFamilyProperties, self.handle
        )
        computing = (index for index, family in enumerate(families) if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT)
        self.queue_family = next(computing, None)

    def identity(self) -> bytes:
        """Changes with the device or its driver. The UUID alone will not do: some drivers give a placeholder."""
        properties = self._properties
        numbers = (properties.vendorID, properties.deviceID, properties.driverVersion, *properties.pipelineCacheUUID)
        return cache.digest(repr((self.name, self.driver, numbers)).encode()).encode()

    def create_device(self) -> CData:
        def enabled(fields: dict[str, str]) -> dict[str, bool]:
            return {field: name in self.features for name, field in fields.items()}

        extensions = [extension for name, extension in _EXTENSIONS.items() if name in self.features]
        priority = ffi.new("float *", 1.0)
        queue = struct(
            "VkDeviceQueueCreateInfo", queueFamilyIndex=self.queue_family, queueCount=1, pQueuePriorities=priority
        )
        info = struct(
            "VkDeviceCreateInfo",
            pNext=struct("VkPhysicalDeviceVulkan12Features", **enabled(_FEATURES_1_2)),
            queueCreateInfoCount=1,
            pQueueCreateInfos=queue,
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=api.strings(extensions),
            pEnabledFeatures=struct("VkPhysicalDeviceFeatures", **enabled(_FEATURES_1_0)),
        )
        return api.create("VkDevice", lib.vkCreateDevice, self.handle, info)
