"""The services of stdlib/devices.flow."""

from octoflow import vulkan
from octoflow.vulkan import needs


def _listed() -> list[vulkan.DeviceInfo]:
    try:
        return vulkan.list_devices()
    except vulkan.VulkanError as error:
        raise ValueError(error) from None


def devices() -> list[dict[str, object]]:
    return [device.as_dict() for device in _listed()]


def best_device(wanted: dict[object, object]) -> dict[str, object] | None:
    checked = needs.read_needs(wanted)
    best = needs.best_device(_listed(), checked)
    return best.as_dict() if best else None


def use_device(number: int) -> bool:
    """The answer under stage 0. A host that can use a device replaces this service."""
    return False
