"""A device, a quota, permissions and counters, for everything that is run through them. See docs/memory.md."""

from __future__ import annotations

import sys
import threading
from typing import TYPE_CHECKING, Self

from bootstrap.errors import FlowFault
from octoflow import run
from octoflow.compiler import Compiler, Request
from octoflow.kernels import KernelOptions, attach
from octoflow.permissions import Permissions
from octoflow.quota import Quota
from octoflow.services import Bridge
from octoflow.sizes import parse_size

if TYPE_CHECKING:
    import os
    from collections.abc import Callable, Iterable
    from contextlib import AbstractContextManager

    from numpy.typing import ArrayLike, DTypeLike

    from octoflow.explicit.buffers import Buffer
    from octoflow.explicit.queues import Queue
    from octoflow.explicit.server import Server
    from octoflow.explicit.work import Chain, Kernel
    from octoflow.machine import Machine


def _print(data: bytes) -> None:
    sys.stdout.write(data.decode(errors="replace"))


class Context:
    """`device`, `gpu_memory` and `allow` are as on the command line: "gpu", "512M" or bytes, and ["read=data"].

    Contexts share a device's queue and its compiled kernels, but no memory. Failures raise FlowFault.
    """

    def __init__(
        self, device: str | int = "auto", gpu_memory: int | str | None = None, allow: Iterable[str] = ()
    ) -> None:
        if device not in ("auto", "cpu", "gpu") and (type(device) is not int or device < 0):
            raise ValueError(f"a device is auto, cpu, gpu or a number, not {device!r}")
        self.quota = Quota(None if gpu_memory is None else parse_size(str(gpu_memory)))
        self.permissions = Permissions.from_grants([allow] if isinstance(allow, str) else allow)
        self.options = KernelOptions(device, self.quota)
        self.counters = self.options.counters
        self.compiler = Compiler(quota=self.quota)
        self.on_close: list[Callable[[], object]] = []  # the last runs first
        self.is_closed = False
        self._server: Server | None = None
        self._lock = threading.RLock()
        run.require_device(device)

    def machine(self, write: Callable[[bytes], object] = _print, arguments: Iterable[str] = ()) -> Machine:
        """A new memory for programs, which is closed with the context unless it has been before."""
        from octoflow.machine import Machine

        with self._lock:
            self._require_open()
            machine = Machine(self.compiler.runtime(), Bridge(self.permissions, list(arguments)), write)
            attach(machine, self.options, self.compiler)
            self.on_close.append(stop := lambda: _stop(machine))
            machine.on_close.append(lambda: self.on_close.remove(stop) if stop in self.on_close else None)
            return machine

    def run(
        self, path: str | os.PathLike[str], arguments: Iterable[str] = (), write: Callable[[bytes], object] = _print
    ) -> None:
        """Run a program to its end. It may also raise CompileError, or FlowExit if it calls `exit`."""
        unit = self.compiler.unit(Request(str(path)))
        machine = self.machine(write, arguments)
        try:
            machine.load(unit)
            machine.run(unit)
        finally:
            machine.close()

    def buffer(self, length: int, dtype: DTypeLike = "float64") -> Buffer:
        """Zeros, on the device."""
        from octoflow.explicit.buffers import Buffer

        return Buffer.zeros(self._explicit(), length, dtype)

    def to_device(self, values: ArrayLike) -> Buffer:
        """A new buffer with these elements, in row-major order."""
        import numpy as np

        array = np.asarray(values)
        buffer = self.buffer(array.size, array.dtype)
        buffer.upload(array)
        return buffer

    def kernel(self, source: str) -> Kernel:
        """The last kernel in the source."""
        from octoflow.explicit.work import Kernel

        return Kernel(self._explicit(), source)

    def record(self) -> AbstractContextManager[Chain]:
        """In this `with`, launches and copies between buffers are added to a chain instead of being run."""
        from octoflow.explicit.work import recording

        return recording(self._explicit())

    def queue(self) -> Queue:
        from octoflow.explicit.queues import Queue

        with self._lock:
            self._explicit()
            return Queue(self.on_close)

    def _explicit(self) -> Server:
        from octoflow.explicit.server import Server

        with self._lock:
            if self._server is None:
                self._server = Server(self.machine(), self.compiler)
                self.on_close.append(self._server.close)
            self._server.require_open()
            return self._server

    def _require_open(self) -> None:
        if self.is_closed:
            raise FlowFault("the context is closed")

    def close(self) -> None:
        """Finish its queues, stop its programs, and free all that it holds, on the device and on the host."""
        with self._lock:
            self.is_closed = True
        while self.on_close:
            self.on_close.pop()()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()


def _stop(machine: Machine) -> None:
    """One that another thread is running ignores the first call, and is closed by that thread."""
    machine.close()
    machine.interrupt()
