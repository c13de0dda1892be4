"""What a program or a manifest can ask of a device, and which device serves it best."""

from collections.abc import Callable, Iterable
from typing import Any

from octoflow.sizes import parse_size, show_size
from octoflow.vulkan.description import FEATURES, VENDORS, DeviceInfo, preference


def _count(value: object) -> int:
    if type(value) is not int or value < 0:
        raise ValueError("a whole number")
    return value


def _size(value: object) -> int:
    return 0 if value in (0, "0") else parse_size(str(value))


def _vendor(value: object) -> str:
    if (name := str(value).lower()) not in ("any", *VENDORS.values()):
        raise ValueError(f"one of any, {', '.join(sorted(VENDORS.values()))}")
    return name


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def _features(value: object) -> set[str]:
    if not isinstance(value, list) or not all(isinstance(name, str) and name in FEATURES for name in value):
        raise ValueError(f"a list of any of {', '.join(sorted(FEATURES))}")
    return set(value)


# For each need, what reads its value. A ValueError says what was wanted.
READERS: dict[str, Callable[[object], object]] = {
    "hardware": _switch,
    "vendor": _vendor,
    "memory": _size,
    "free_memory": _size,
    "features": _features,
    "block_threads": _count,
    "shared_memory": _size,
}


def read_needs(given: dict[Any, object]) -> dict[str, Any]:
    needs = {}
    for name, value in given.items():
        if name not in READERS:
            raise ValueError(f"{name} is not one of {', '.join(READERS)}")
        try:
            needs[name] = READERS[name](value)
        except ValueError as wanted:
            raise ValueError(f"{name} takes {wanted}, not {value!r}") from None
    return needs


def unmet(device: DeviceInfo, needs: dict[str, Any]) -> dict[str, str]:
    """For each need that the device does not meet, what it has instead. Unknown free memory counts as all of it."""
    sizes = {
        "memory": (device.memory, "memory"),
        "free_memory": (device.memory if device.free_memory is None else device.free_memory, "free memory"),
        "shared_memory": (device.limits["shared_memory"], "shared memory for a block"),
    }
    found = {name: f"has {show_size(n)} of {what}" for name, (n, what) in sizes.items() if n < needs.get(name, 0)}
    if needs.get("hardware") and device.kind == "software":
        found["hardware"] = "is a software device"
    if needs.get("vendor", "any") not in ("any", device.vendor):
        found["vendor"] = f"is from {device.vendor}"
    if missing := needs.get("features", set()) - device.features:
        found["features"] = f"lacks {', '.join(sorted(missing))}"
    if device.limits["block_threads"] < needs.get("block_threads", 0):
        found["block_threads"] = f"allows {device.limits['block_threads']} threads in a block"
    return found


def best_device(devices: Iterable[DeviceInfo], needs: dict[str, Any]) -> DeviceInfo | None:
    return min((each for each in devices if not each.problem and not unmet(each, needs)), key=preference, default=None)
