"""A device as users see it. Importing this loads nothing native."""

from typing import NamedTuple

from octoflow.vulkan.spirv import FLOAT_CONTROLS

# Our name for each feature, and its field in VkPhysicalDeviceFeatures or VkPhysicalDeviceVulkan12Features.
FEATURES_1_0 = {"int64": "shaderInt64", "float64": "shaderFloat64"}
FEATURES_1_2 = {
    "buffer_address": "bufferDeviceAddress",
    "int8": "shaderInt8",
    "storage8": "storageBuffer8BitAccess",
    "atomics64": "shaderBufferInt64Atomics",
    "shared_atomics64": "shaderSharedInt64Atomics",
    "scalar_layout": "scalarBlockLayout",
}
FLOAT_FEATURES = {
    f"{name}{bits}": f"shader{field}Float{bits}" for name, field in FLOAT_CONTROLS.values() for bits in (32, 64)
}
EXTENSIONS = {"host_import": "VK_EXT_external_memory_host", "portability": "VK_KHR_portability_subset"}
FEATURES = {*FEATURES_1_0, *FEATURES_1_2, *FLOAT_FEATURES, *EXTENSIONS}

# By PCI or Khronos number.
VENDORS = {0x1002: "amd", 0x1010: "imagination", 0x106B: "apple", 0x10DE: "nvidia", 0x13B5: "arm", 0x1414: "microsoft"}
VENDORS |= {0x14E4: "broadcom", 0x144D: "samsung", 0x5143: "qualcomm", 0x8086: "intel", 0x10005: "mesa"}

_KINDS = ("discrete", "integrated", "virtual", "other", "software")  # best first


class DeviceInfo(NamedTuple):
    id: int
    name: str
    kind: str
    vendor: str
    driver: str
    vulkan: str
    memory: int
    free_memory: int | None  # unless the driver does not say
    features: frozenset[str]
    limits: dict[str, int]
    problem: str | None  # why it cannot be used

    def as_dict(self) -> dict[str, object]:
        return self._asdict() | {"features": sorted(self.features)}


def preference(device: DeviceInfo) -> tuple[int, int]:
    """The lowest is the best: by kind, and then by memory."""
    return _KINDS.index(device.kind), -device.memory
