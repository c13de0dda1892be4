"""The Vulkan binding: raw calls through `lib`, structs that keep their pointers alive, and one check of results.

The `vulkan` package's own wrappers cost ten times a raw call, so only its constants and declarations are used.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from octoflow.vulkan.errors import NoDriver, OutOfDeviceMemory, Refused, VulkanError

try:
    import vulkan as vk
except OSError:
    raise NoDriver("the Vulkan loader is not installed") from None

__all__ = ["NULL", "CData", "check", "ffi", "lib", "struct", "text", "vk"]

CData: TypeAlias = Any  # cffi's values have no static types

ffi, lib, NULL = vk.ffi, vk.lib, vk.ffi.NULL

# What the validation layer has said since the last `check`.
complaints: list[str] = []

_OUT_OF_MEMORY = (vk.VK_ERROR_OUT_OF_DEVICE_MEMORY, vk.VK_ERROR_OUT_OF_HOST_MEMORY, vk.VK_ERROR_TOO_MANY_OBJECTS)
_pointees: WeakKeyDictionary[CData, object] = WeakKeyDictionary()


@cache
def _structure_type(name: str) -> int | None:
    """VkPhysicalDeviceVulkan12Features gives VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES."""
    if ffi.typeof(name).fields[0][0] != "sType":
        return None
    words = re.findall(r"[A-Z][a-z]+|[A-Z]+$|\d", name.removeprefix("Vk"))
    return int(getattr(vk, "VK_STRUCTURE_TYPE_" + "_".join(words).upper()))


def struct(name: str, **fields: object) -> CData:
    """A pointer to a new struct, with its `sType` set. Whatever its fields point to lives as long as it does."""
    if (structure_type := _structure_type(name)) is not None:
        fields["sType"] = structure_type
    pointer = ffi.new(f"{name} *", fields)
    _pointees[pointer] = fields
    return pointer


def text(characters: CData) -> str:
    return str(ffi.string(characters), errors="replace")


def check(result: int, action: str) -> None:
    """Raise if a call failed, or if the validation layer has complained."""
    if complaints:
        report = "\n".join(complaints)
        complaints.clear()
        raise VulkanError(f"the validation layer objected: {report}")
    if result >= 0:
        return
    if result in _OUT_OF_MEMORY:
        raise OutOfDeviceMemory(f"cannot {action}: out of memory")
    if result == vk.VK_ERROR_DEVICE_LOST:
        raise VulkanError("the device was lost: its driver was reset, perhaps because a kernel ran for too long")
    raise Refused(f"cannot {action}: {ffi.string(ffi.cast('VkResult', result))}")


def create(kind: str, function: Callable[..., int], *arguments: object) -> CData:
    """Call a `vkCreate...` or `vkAllocateMemory`, whose last parameters are an allocator and the result."""
    handle = ffi.new(f"{kind} *")
    check(function(*arguments, NULL, handle), f"create a {kind}")
    return handle[0]


def enumerate_all(kind: str, function: Callable[..., int | None], *arguments: object) -> CData:
    """The array from a function that is called once for the count and again for the items."""
    count = ffi.new("uint32_t *")
    check(function(*arguments, count, NULL) or 0, f"list each {kind}")
    items = ffi.new(f"{kind}[]", count[0])
    check(function(*arguments, count, items) or 0, f"list each {kind}")
    return items


def extension_names(function: Callable[..., int], *arguments: object) -> set[str]:
    extensions = enumerate_all("VkExtensionProperties", function, *arguments, NULL)
    return {text(extension.extensionName) for extension in extensions}


def strings(names: list[str]) -> CData:
    """A C array of C strings."""
    items = [ffi.new("char[]", name.encode()) for name in names]
    array = ffi.new("char *[]", items)
    _pointees[array] = items
    return array
