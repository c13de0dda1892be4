"""A running compiler: interpreted by stage 0, or native and resident in a memory of its own.

A server answers one request at a time. Whoever needs another meanwhile, be it a second thread or the first server's
own kernels, gets a second server.
"""

from __future__ import annotations

import atexit
import os
import sys

from bootstrap.errors import FlowFault, SourceError
from octoflow.compiler.errors import InternalError
from octoflow.compiler.exchange import Exchange
from octoflow.compiler.request import Request
from octoflow.compiler.sources import SELFHOST, STDLIB
from octoflow.permissions import Permissions
from octoflow.services import Bridge

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import BinaryIO

    from octoflow.compiler.unit import File, Unit
    from octoflow.quota import Quota

MAIN = os.path.join(SELFHOST, "main.flow")
_FRAMES_SHOWN = 12
_FIRST_BUDGET = 8 << 20  # a small compilation then needs no collection, which would touch all of an image


def _write(data: bytes) -> None:
    """The compiler prints nothing, but for whoever is debugging it."""
    sys.stderr.write(data.decode(errors="replace"))


def _failure(exchange: Exchange, message: str, stack: list[tuple[str, int, int]]) -> InternalError:
    after = f" after its {next(reversed(exchange.phases))} pass" if exchange.phases else ""
    lines = [f"{exchange.request.path}:1:1: error[internal]: the compiler failed{after}: {message}"]
    lines += [f"  at {path}:{line}:{column}" for path, line, column in stack[:_FRAMES_SHOWN]]
    return InternalError("\n".join(lines), [(exchange.request.path, 1, 1, "internal", message)])


class Server:
    """It is its own program's bridge, which adds the services of the current exchange and grants no permission."""

    def __init__(self) -> None:
        self._bridge = Bridge(Permissions(), [])
        self._services: dict[str, Callable[..., object]] = {}
        self._library: list[File] = []

    def call(self, name: str, arguments: list[object]) -> object:
        service = self._services.get(name)
        return service(*arguments) if service else self._bridge.call(name, arguments)

    def serve(self, exchange: Exchange) -> dict[str, int]:
        """Runs the compiler once, and gives the counts of its kernels' work. After an exception, close the server."""
        self._services = exchange.services()
        exchange.library = self._library
        try:
            return self._run()
        except FlowFault as fault:
            raise _failure(exchange, fault.message, fault.stack) from None
        finally:
            self._services = {}

    def _run(self) -> dict[str, int]:
        raise NotImplementedError

    def close(self) -> None:
        """Frees what the garbage collector would not."""


class Interpreted(Server):
    def __init__(self) -> None:
        from bootstrap.interpreter import Interpreter

        super().__init__()
        self._interpreter = Interpreter(self, _write, STDLIB, [])

    def _run(self) -> dict[str, int]:
        try:
            self._interpreter.run(MAIN)
        except SourceError as error:
            raise FlowFault(error.message, [(error.path, error.line, error.column)]) from None
        return {}


class Resident(Server):
    """`device` is where its passes run."""

    def __init__(
        self,
        runtime: Unit,
        compiler: Unit,
        device: str,
        timeout: float | None = None,
        threads: int | None = None,
        quota: Quota | None = None,
    ) -> None:
        from octoflow.kernels import KernelOptions, attach
        from octoflow.machine import Machine

        super().__init__()
        self._compiler = compiler
        self._timeout = timeout
        self._options = KernelOptions(device, quota, threads=threads, for_compiler=True)
        self._machine = Machine(runtime, self, _write)
        attach(self._machine, self._options, None)
        self._machine.load(compiler)

    def make_image(self) -> bytes:
        """Of a server that has read the library. The second request finds its columns with room, and no garbage."""
        from octoflow.machine import image, layout

        words = self._machine.memory.view.cast("q")
        for _ in range(2):
            words[layout.BUDGET >> 3] = -1
            self.serve(Exchange(Request("<nothing>", text="let nothing = 0", emit="check")))
        words[layout.BUDGET >> 3] = _FIRST_BUDGET
        return image.capture(self._machine, self._library)

    def adopt_image(self, file: BinaryIO, size: int, is_on_disk: bool) -> None:
        """A driver may not be able to copy straight from a mapped file, so a server for a device reads it."""
        from octoflow.machine import image

        self._library = image.restore(self._machine, file, size, is_on_disk and self._options.device == "cpu")

    def _run(self) -> dict[str, int]:
        from octoflow.engine import Trap
        from octoflow.machine import Interrupted

        before = {} if self._options.device == "cpu" else self._options.counters.as_dict()
        try:
            self._machine.run(self._compiler, self._timeout, is_shallow=True)
        except (Trap, Interrupted) as error:
            raise FlowFault(str(error)) from None
        return {name: getattr(self._options.counters, name) - count for name, count in before.items()}

    def close(self) -> None:
        self._machine.close()


# By kind. Taking and returning a server are single operations on a list, so they need no lock.
_idle: dict[str, list[Server]] = {}


def serve(exchange: Exchange, kind: str | None, start: Callable[[], Server]) -> dict[str, int]:
    """Answers a request on an idle server of this kind, or on a new one. A server of no kind is not kept."""
    idle = _idle.setdefault(kind, []) if kind else []
    try:
        server = idle.pop()
    except IndexError:
        server = start()
    try:
        counts = server.serve(exchange)
    except BaseException:
        server.close()
        raise
    if kind:
        idle.append(server)
    else:
        server.close()
    return counts


@atexit.register
def close_idle_servers() -> None:
    while _idle:
        for server in _idle.popitem()[1]:
            server.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_idle.clear)  # their threads stay with the parent
