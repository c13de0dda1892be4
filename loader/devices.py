"""`octoflow devices`."""

import json
import textwrap

from octoflow.kernels.workers import usable_cores
from octoflow.placement.model import Model
from octoflow.sizes import show_size
from octoflow.vulkan import DeviceInfo

_SIZES = ("shared_memory", "largest_allocation")


def as_json(devices: list[DeviceInfo]) -> str:
    return json.dumps([device.as_dict() for device in devices], indent=2)


def costs_as_json(given: dict[str, float] | None) -> str:
    figures = Model(usable_cores(), given).figures
    return json.dumps({name: float(f"{figure:.3g}") for name, figure in figures.items()}, indent=2)


def as_text(devices: list[DeviceInfo]) -> str:
    return "\n\n".join(map(_describe, devices))


def _describe(device: DeviceInfo) -> str:
    free = "the driver does not say how much is" if device.free_memory is None else show_size(device.free_memory)
    limits = (f"{name}={show_size(n).replace(' ', '') if name in _SIZES else n}" for name, n in device.limits.items())
    rows = {
        "unusable": device.problem or "",
        "vendor": device.vendor,
        "driver": f"{device.driver}, Vulkan {device.vulkan}".lstrip(", "),
        "memory": f"{show_size(device.memory)}; {free} free",
        "features": " ".join(sorted(device.features)),
        "limits": " ".join(limits),
    }
    lines = [
        textwrap.fill(text, 100, initial_indent=f"   {label:<10}", subsequent_indent=" " * 13)
        for label, text in rows.items()
        if text
    ]
    return "\n".join([f"{device.id}  {device.name} ({device.kind})", *lines])
