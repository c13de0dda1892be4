"""Finds the devices and opens the one asked for. Vulkan is not loaded until one of these functions is called."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from octoflow.vulkan.errors import NoDriver, OutOfDeviceMemory, Refused, VulkanError

if TYPE_CHECKING:
    from octoflow.vulkan.adapter import Adapter
    from octoflow.vulkan.device import Device
    from octoflow.vulkan.instance import Instance

_ADVICE = (
    "Install your GPU's Vulkan driver, or a software one (Debian and Ubuntu: apt install libvulkan1 "
    "mesa-vulkan-drivers; macOS: brew install vulkan-loader molten-vk), or run with --device cpu"
)


class DeviceInfo(NamedTuple):
    name: str
    kind: str  # discrete, integrated, virtual, other or software
    driver: str
    features: frozenset[str]
    problem: str | None  # why it cannot be used


def _connect() -> tuple[Instance, list[Adapter]]:
    from octoflow.vulkan.adapter import Adapter
    from octoflow.vulkan.instance import Instance

    instance = Instance()
    try:
        return instance, [Adapter(handle) for handle in instance.physical_devices()]
    except VulkanError:
        instance.close()
        raise


def list_devices() -> list[DeviceInfo]:
    """Every Vulkan device, in the order that `open_device` numbers them."""
    try:
        instance, adapters = _connect()
    except NoDriver:
        return []
    instance.close()
    return [DeviceInfo(each.name, each.kind, each.driver, each.features, each.problem) for each in adapters]


def _choose(adapters: list[Adapter], choice: str | int) -> Adapter:
    if isinstance(choice, int):
        if not 0 <= choice < len(adapters):
            raise NoDriver(f"there is no Vulkan device {choice}: {len(adapters)} found, numbered from 0")
        adapters = [adapters[choice]]
    usable = [each for each in adapters if not each.problem and (each.is_hardware or choice != "auto")]
    if not usable:
        reasons = [f"{each.name} cannot be used: {each.problem}" for each in adapters if each.problem]
        raise NoDriver("; ".join(reasons) or "no Vulkan device was found")
    return min(usable, key=lambda adapter: adapter.rank)


def _open(choice: str | int) -> Device:
    from octoflow.vulkan.device import Device

    instance, adapters = _connect()
    try:
        adapter = _choose(adapters, choice)
    except NoDriver:
        instance.close()
        raise
    return Device(instance, adapter)


def open_device(choice: str | int) -> Device | None:
    """A newly opened device, for the caller to keep.

    "auto" gives the best hardware device, or None. "gpu" gives the best device, software ones included, and a number
    gives that one; both raise `VulkanError` if they cannot.
    """
    if isinstance(choice, str) and choice not in ("auto", "gpu"):
        raise ValueError(f"a device is auto, gpu or a number, not {choice!r}")
    try:
        return _open(choice)
    except (NoDriver, OutOfDeviceMemory, Refused) as error:
        if choice == "auto":
            return None
        raise VulkanError(f"{error}. {_ADVICE}") from None
