"""Times a device's memory and its link with the host. That takes some tens of milliseconds, once for a computer."""

import ctypes
import mmap
import time
from collections.abc import Callable
from contextlib import ExitStack

from octoflow.vulkan import VulkanError
from octoflow.vulkan.device import Device
from octoflow.vulkan.pool import Pool

_SIZE = 64 << 20
_COPIES = 8


def measure_device(device: Device, pool: Pool) -> dict[str, float]:
    """Some of the model's figures, or none if the pool has no room for this."""
    try:
        return _measure(device, pool)
    except VulkanError:
        return {}


def _measure(device: Device, pool: Pool) -> dict[str, float]:
    def seconds(work: Callable[[], object], tries: int, calls: int = 1) -> float:
        times = []
        for _ in range(tries):
            started = time.perf_counter()
            for _ in range(calls):
                work()
            device.finish()
            times.append(time.perf_counter() - started)
        return min(times)

    with mmap.mmap(-1, _SIZE) as memory, device.lock, ExitStack() as held:
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        ctypes.memset(address, 1, _SIZE)
        held.callback(device.forget_host, address, _SIZE)
        source = device.allocate(_SIZE, None, pool)
        held.callback(source.free)
        target = device.allocate(_SIZE, None, pool)
        held.callback(target.free)
        uploading = seconds(lambda: device.upload(source, address, _SIZE), 2)
        waiting = seconds(lambda: device.copy(source, target, 4), 5)
        copying = seconds(lambda: device.copy(source, target, _SIZE), 2, _COPIES)
    return {
        "copy_bytes_per_second": _SIZE / uploading,
        "launch_seconds": waiting,
        "gpu_bytes_per_second": 2 * _COPIES * _SIZE / max(copying - waiting, copying / 2),
    }
