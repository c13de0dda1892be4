"""A context's resident program, stdlib/gpu/orders.flow, and the way to it from any thread."""

from __future__ import annotations

import itertools
import os
import threading
import weakref
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from bootstrap.errors import FlowFault
from octoflow.compiler import STDLIB, Request

if TYPE_CHECKING:
    from collections.abc import Callable

    from octoflow.compiler import Compiler
    from octoflow.machine import Machine

    Order = tuple[list[object], Callable[[Any], object] | None, Future[Any]]

_END: list[object] = ["end", 0]
_END_RECORDING = _END.copy()


class Held:
    """Something that the program keeps under a number, until this object dies."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._number = next(server.numbers)
        weakref.finalize(self, server.post, ["drop", self._number]).atexit = False

    def number_in(self, server: Server) -> int:
        if server is not self._server:
            raise ValueError(f"the {type(self).__name__.lower()} belongs to another context")
        return self._number


class Server:
    def __init__(self, machine: Machine, compiler: Compiler) -> None:
        self.machine = machine
        self.numbers = itertools.count(1)
        self.turn = threading.RLock()  # held while a chain is recorded, so that other threads' launches stay out
        self.recording: Future[Any] | None = None  # the order that began it
        self._unit = compiler.unit(Request(os.path.join(STDLIB, "gpu", "main.flow")))
        self._orders: SimpleQueue[Order] = SimpleQueue()
        self._begun: list[Order] = []  # more than one while a chain is recorded
        self._process = os.getpid()
        self._has_recorded = False  # whether the last order ended a recording
        self._is_closed = False
        machine.services["next_order"] = self._next_order
        machine.load(self._unit)
        self._thread = threading.Thread(target=self._serve, name="octoflow context", daemon=True)
        self._thread.start()

    def require_open(self) -> None:
        if self._is_closed:
            raise FlowFault("the context is closed")
        if os.getpid() != self._process:
            raise FlowFault("the context belongs to the process that this one was forked from")

    def post(self, order: list[object], then: Callable[[Any], object] | None = None) -> Future[Any]:
        """`then` is given the reply while the program stands still, and its result takes the reply's place."""
        future: Future[Any] = Future()
        self._orders.put((order, then, future))
        return future

    def ask(self, order: list[object], then: Callable[[Any], object] | None = None) -> Any:
        self.require_open()
        with self.turn:
            self.require_open()
            if self.recording and self.recording.done():
                raise FlowFault("the chain was lost with an earlier error")
            future = self.post(order, then)
        return future.result()

    def _serve(self) -> None:
        while True:
            try:
                self.machine.run(self._unit)
                return
            except Exception as error:  # noqa: BLE001 - those who asked raise it
                if not self._begun:  # it was stopped between orders, or at its very end
                    self._is_closed = True
                    return
                while self._begun:
                    self._begun.pop(0)[2].set_exception(error)

    def _next_order(self, reply: object) -> list[object]:
        if self._begun and (self._has_recorded or self._begun[-1][0][0] != "record"):
            _, then, future = self._begun[-1]
            result = then(reply) if then else reply
            self._begun.pop()
            future.set_result(result)
        order = self._orders.get()
        while order[0] is _END_RECORDING and not self._begun:  # an error has ended it already
            order = self._orders.get()
        self._has_recorded = order[0] == _END
        if not self._has_recorded:
            self._begun.append(order)
        return order[0]

    def end_recording(self) -> None:
        self.recording = None
        self.post(_END_RECORDING)

    def close(self) -> None:
        if os.getpid() == self._process:
            with self.turn:
                self._is_closed = True
                for _ in range(2):  # the first may only end a recording
                    self.post(_END)
            self._thread.join()
