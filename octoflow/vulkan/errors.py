"""What can go wrong on a device."""

losses: list[str] = []  # why each device that this process has lost went


class VulkanError(Exception):
    """There is no device, the driver failed, or the validation layer objected."""


class OutOfDeviceMemory(VulkanError):
    """An allocation did not fit. The device is still usable."""


class Unsupported(VulkanError):
    """The work needs more than this device offers. The device is still usable."""


class NoDriver(VulkanError):
    """There is no Vulkan loader, or it found no driver that it could start."""


class Refused(VulkanError):
    """The driver turned one call down."""
