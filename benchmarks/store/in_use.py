"""`python -m benchmarks.store.in_use PROGRAM DEVICE COUNT` prints the bytes in use whenever a program here asks.

Each line has the process's resident memory, and the device's: as its driver counts it, or else as our pool does.
"""

import mmap
import random
import sys
from pathlib import Path

from octoflow.compiler import Compiler, Request
from octoflow.kernels import KernelOptions
from octoflow.kernels.offload import shared_device
from octoflow.permissions import Permissions
from octoflow.run import run_unit
from octoflow.services import Bridge


def _device_bytes(choice: str, options: KernelOptions) -> int:
    device = None if choice == "cpu" else shared_device(choice)
    if device is None:
        return 0
    used = device.adapter.memory_in_use() if device.is_hardware else None  # a software one counts the host's
    return options.quota.used if used is None else used


def main(program: str, choice: str, count: str) -> None:
    def measure() -> None:
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
        print(resident, _device_bytes(choice, options), flush=True)

    compiler, options = Compiler("cpu"), KernelOptions(choice)
    unit = compiler.unit(Request(str(Path(__file__).with_name(f"{program}.flow"))))
    bridge = Bridge(Permissions(), [count, str(random.randrange(1 << 30))], {"measure": measure})
    run_unit(compiler, unit, bridge, sys.stderr.buffer.write, options)
    if choice != "cpu" and (options.counters.fallbacks or not options.counters.dispatches):
        sys.exit("some kernels did not run on the device")


if __name__ == "__main__":
    main(*sys.argv[1:])
