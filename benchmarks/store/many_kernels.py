"""`python -m benchmarks.store.many_kernels DEVICE COUNT` prints the bytes in use after each tenth of the kernels.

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


def _device_bytes(choice: str) -> int:
    device = None if choice == "cpu" else shared_device(choice)
    if device is None:
        return 0
    used = device.adapter.memory_in_use() if device.is_hardware else None  # a software one counts the host's
    return device.pool.reserved if used is None else used


def main(choice: str, count: str) -> None:
    def measure() -> None:
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
        print(resident, _device_bytes(choice), flush=True)

    compiler, options = Compiler("cpu"), KernelOptions(choice)
    unit = compiler.unit(Request(str(Path(__file__).with_suffix(".flow"))))
    bridge = Bridge(Permissions(), [count, str(random.randrange(1 << 30))], {"measure": measure})
    run_unit(compiler, unit, bridge, sys.stderr.buffer.write, options)
    if choice != "cpu" and (options.counters.fallbacks or options.counters.dispatches < int(count)):
        sys.exit("some kernels did not run on the device")


if __name__ == "__main__":
    main(*sys.argv[1:])
