"""Runs SPIR-V kernels on a Vulkan device. This is the only package that touches Vulkan.

Importing it loads nothing native; `open_device` does. For annotations, `Device`, `Buffer` and `Pipeline` can be
imported from here under `TYPE_CHECKING`.
"""

from typing import TYPE_CHECKING

from octoflow.vulkan.description import DeviceInfo
from octoflow.vulkan.errors import NoDriver, OutOfDeviceMemory, Unsupported, VulkanError
from octoflow.vulkan.selection import find_devices, list_devices, open_device
from octoflow.vulkan.status import Fault, Status

if TYPE_CHECKING:
    from octoflow.vulkan.device import Device as Device
    from octoflow.vulkan.pipeline import Pipeline as Pipeline
    from octoflow.vulkan.pool import Buffer as Buffer
    from octoflow.vulkan.pool import Pool as Pool

__all__ = [
    "DeviceInfo",
    "Fault",
    "NoDriver",
    "OutOfDeviceMemory",
    "Status",
    "Unsupported",
    "VulkanError",
    "find_devices",
    "list_devices",
    "open_device",
]
