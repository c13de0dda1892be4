"""Finds the devices and opens the one asked for. Vulkan is not loaded until one of these functions is called."""

from __future__ import annotations

from typing import TYPE_CHECKING

from octoflow import trace
from octoflow.vulkan.description import DeviceInfo, preference
from octoflow.vulkan.errors import NoDriver, OutOfDeviceMemory, Refused, VulkanError

if TYPE_CHECKING:
    from octoflow.vulkan.adapter import Adapter
    from octoflow.vulkan.device import Device
    from octoflow.vulkan.instance import Instance

_ADVICE = (
    "Install your GPU's Vulkan driver, or a software one (Debian and Ubuntu: apt install libvulkan1 "
    "mesa-vulkan-drivers; macOS: brew install vulkan-loader molten-vk). --device cpu needs no driver"
)


def _connect() -> tuple[Instance, list[Adapter]]:
    from octoflow.vulkan.adapter import Adapter
    from octoflow.vulkan.instance import Instance

    instance = Instance()
    try:
        return instance, [Adapter(*numbered) for numbered in enumerate(instance.physical_devices())]
    except VulkanError:
        instance.close()
        raise


def find_devices() -> list[DeviceInfo]:
    """Every Vulkan device, in the order that `open_device` numbers them. If there is none, NoDriver says what to do."""
    try:
        instance, adapters = _connect()
        devices = [adapter.describe() for adapter in adapters]
        instance.close()
        if not devices:
            raise NoDriver("no installed driver has a device to drive")
    except NoDriver as error:
        raise NoDriver(f"{error}. {_ADVICE}") from None
    return devices


def list_devices() -> list[DeviceInfo]:
    try:
        return find_devices()
    except NoDriver:
        return []


def _choose(adapters: list[Adapter], choice: str | int) -> Adapter:
    if isinstance(choice, int):
        if not 0 <= choice < len(adapters):
            raise NoDriver(f"there is no Vulkan device {choice}: {len(adapters)} found, numbered from 0")
        adapters = [adapters[choice]]
    usable = [each for each in adapters if not each.problem and (each.is_hardware or choice != "auto")]
    if not usable:
        reasons = [f"{each.name} cannot be used: {each.problem}" for each in adapters if each.problem]
        raise NoDriver("; ".join(reasons) or "no Vulkan device was found")
    return min(usable, key=lambda adapter: preference(adapter.describe())) if len(usable) > 1 else usable[0]


def _open(choice: str | int) -> Device:
    from octoflow.vulkan.device import Device

    instance, adapters = _connect()
    try:
        adapter = _choose(adapters, choice)
    except NoDriver:
        instance.close()
        raise
    if trace.recorder:
        from octoflow.vulkan.timing import TracedDevice

        return TracedDevice(instance, adapter)
    return Device(instance, adapter)


def open_device(choice: str | int) -> Device | None:
    """A newly opened device, for the caller to keep.

    "auto" gives the best hardware device, or None. "gpu" gives the best device, software ones included, and a number
    gives that one; both raise `VulkanError` if they cannot.
    """
    if isinstance(choice, str) and choice not in ("auto", "gpu"):
        raise ValueError(f"a device is auto, gpu or a number, not {choice!r}")
    try:
        with trace.span("setup", "open the device"):
            return _open(choice)
    except (NoDriver, OutOfDeviceMemory, Refused) as error:
        if choice == "auto":
            return None
        raise VulkanError(f"{error}. {_ADVICE}") from None
