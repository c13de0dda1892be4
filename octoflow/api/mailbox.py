"""A machine whose program waits for orders on a thread of its own. stdlib/python/orders.flow is that program.

That thread has a stack for any recursion, and the caller stays in Python, where Ctrl-C reaches it. Each side polls for
a moment before it sleeps, so a short call wakes no thread and makes no system call.
"""

from __future__ import annotations

import os
import platform
import struct
import sys
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from octoflow.api.errors import SERVER, FlowError
from octoflow.compiler import Request
from octoflow.engine import EngineError, Trap
from octoflow.kernels.workers import usable_cores
from octoflow.machine import Interrupted, Sibling, layout

if TYPE_CHECKING:
    from octoflow.compiler import Unit
    from octoflow.context import Context

# The words of stdlib/python/mailbox.flow, by index.
_POSTED, _KIND, WORD, _AWAITED, _POLL_TURNS, KEEPS_RESULT, SPOILED_ARRAY = (
    address >> 3 for address in (30976, 31040, 31048, 31104, 31112, 31120, 31128)
)
_ORDER = 31168
_STOP, NEW_ARRAY, SHARE, UNSHARE, DECODE, FETCH, DROP, SETTLE = range(8)
NONE, BOOL, INT, FLOAT, ARRAY, MESSAGE = range(1, 7)
_ASK_WAKE, _ASK_REST, ASK_UNMAP = range(200, 203)

_WORKER_POLLS = 20_000  # about 0.2 ms, in which a sleeping caller can wake and call again
_CALLER_POLLS = range(500)  # about 20 µs, for which it keeps the GIL
_SPARE_STACK = layout.STACK_START + 4096  # above the frames of a program that waits
_SIGNAL_SECONDS = 0.2  # a signal that another thread received does not end a wait
_REMINDER_SECONDS = 0.01

Packer = Callable[..., None]


def packer(letters: str) -> Packer:
    """For an order whose operands have these letters of `struct`."""
    return struct.Struct(f"q{letters}").pack_into


_PACK_INTS = [packer("q" * count) for count in range(8)]


def _may_poll() -> bool:
    """Python has no fences, so where stores may be seen out of order, only the GIL can pass an order on."""
    return usable_cores() > 1 and platform.machine().lower() in ("x86_64", "amd64")


class Mailbox:
    """For one caller at a time. What the program prints is written by the caller's thread."""

    def __init__(self, context: Context, include: tuple[str, ...]) -> None:
        self._events: SimpleQueue[bytes | None] = SimpleQueue()  # output, or a reason to look again
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._sibling: Sibling | None = None
        self._error: BaseException | None = None
        self._has_ended = self._is_resting = False
        self._stopping = threading.Event()
        self.message: Any = None  # the values to decode, or the outcome of a call
        self.machine = machine = context.machine(self._events.put)
        self.view = machine.memory.view
        self.words, self.floats = self.view.cast("q"), self.view.cast("d")
        self._polls = _CALLER_POLLS if _may_poll() else range(0)
        self._turns = _WORKER_POLLS if self._polls else 0
        self.words[layout.OUTPUT_BY_LINE >> 3] = "IPython" in sys.modules or os.isatty(1)
        machine.requests |= {_ASK_WAKE: self._wake, _ASK_REST: self._rest}
        machine.services |= {
            "python_arguments": lambda: self.message,
            "python_outcome": lambda outcome: setattr(self, "message", outcome),
            "python_finish": self._finish,
            "sleep": self._sleep,
        }
        self._server = context.compiler.unit(Request(SERVER))
        # The first unit says where source that the program writes may import from.
        self._server.request = self._server.request.changed(include=include)
        machine.load(self._server)

    def order(self, order: int, *operands: int) -> int:
        """Gives the answer's word."""
        self.exchange(_PACK_INTS[len(operands)], order, operands)
        return self.words[WORD]

    def exchange(self, pack: Packer, order: int, operands: tuple[Any, ...], polls: bool = True) -> int:
        """Gives the kind of the answer, or raises what ended the program's run."""
        words = self.words
        pack(self.view, _ORDER, order, *operands)
        try:
            words[_KIND] = 0
            words[_POLL_TURNS] = self._turns
            words[_POSTED] = 1
            if self._thread is None:
                self._start(self._server)
            elif self._is_resting:
                self._bell.put(None)
            elif polls:
                for _ in self._polls:
                    if words[_KIND]:
                        if self._events.empty():
                            return words[_KIND]
                        break
            words[_AWAITED] = 1
            self._wait(lambda: words[_KIND])
            words[_AWAITED] = 0
            return words[_KIND]
        except BaseException:
            self.abort()
            raise

    def exchange_here(self, main: Callable[[int], int], pack: Packer, order: int, operands: tuple[Any, ...]) -> int:
        """As `exchange`, for a brief call that `main` makes too. While the program sleeps, this thread does it."""
        words = self.words
        if self._is_resting:
            pack(self.view, _ORDER, order, *operands)
            words[_KIND] = 0
            try:
                main(_SPARE_STACK)
            except (Trap, EngineError):  # it has changed nothing, and will fail again with its trace
                pass
            return words[_KIND] or self.exchange(pack, order, operands)
        turns, self._turns = self._turns, 0
        try:
            return self.exchange(pack, order, operands, polls=False)
        finally:
            self._turns = turns

    def linked_here(self, unit: Unit) -> Callable[[int], int]:
        """Load a unit, and give its top level for `exchange_here`."""
        self.stop()
        self.machine.load(unit)
        if self._sibling is None:
            self._sibling = self.machine.sibling()
            self.machine.on_close.append(self._sibling.close)
        return self._sibling.main_of(unit.module())

    def run(self, unit: Unit) -> None:
        """Load another unit, and run its top level."""
        self.stop()
        self.machine.load(unit)
        try:
            self._start(unit)
            self._wait(lambda: False)
        finally:
            self.abort()

    def stop(self) -> None:
        """End the threads of a program that is between orders. The next order starts it again."""
        if self._thread is not None and not self._has_ended:
            self.order(_STOP)
        self.abort()

    def close(self) -> None:
        try:
            self.stop()
        except FlowError:  # it was interrupted for a caller that has since left
            pass
        self.machine.close()
        self.view = memoryview(bytearray(layout.OUTPUT))  # so that the memory is unmapped
        self.words, self.floats = self.view.cast("q"), self.view.cast("d")

    def abort(self) -> None:
        self._stopping.set()
        while self._thread is not None and self._thread.is_alive():
            self.machine.interrupt()
            self._bell.put(None)
            self._thread.join(_REMINDER_SECONDS)
        self._thread = None
        self.words[_POSTED] = self.words[_AWAITED] = 0
        self._write_output()

    def _start(self, unit: Unit) -> None:
        self._has_ended, self._error = False, None
        self._stopping.clear()
        self._thread = threading.Thread(target=self._serve, args=(unit,), name="octoflow module", daemon=True)
        self._thread.start()

    def _wait(self, is_answered: Callable[[], object]) -> None:
        while not is_answered() and not self._has_ended:
            try:
                if output := self._events.get(timeout=_SIGNAL_SECONDS):
                    sys.stdout.write(output.decode(errors="replace"))
            except Empty:
                pass
        self._write_output()
        error, self._error = self._error, None
        if isinstance(error, Interrupted | EngineError):
            raise FlowError(str(error))
        if error:
            raise error

    def _write_output(self) -> None:
        while not self._events.empty():
            if output := self._events.get():
                sys.stdout.write(output.decode(errors="replace"))

    # On the program's threads

    def _serve(self, unit: Unit) -> None:
        try:
            self.machine.run(unit)
        except BaseException as error:  # noqa: BLE001 - the caller raises it
            self._error = error
        self._has_ended = True
        self._events.put(None)

    def _wake(self, *_unused: int) -> int:
        self._events.put(None)
        return 0

    def _rest(self, *_unused: int) -> int:
        if self.words[_AWAITED]:  # the program may have looked just before this was set
            self._wake()
        self._is_resting = True
        while not self.words[_POSTED] and not self._stopping.is_set():
            self._bell.get()
        self._is_resting = False
        return 0

    def _finish(self) -> None:
        """So that a kernel that was not waited for fails in its own call."""
        for action in self.machine.after_run:
            action()

    def _sleep(self, milliseconds: float) -> None:
        self._stopping.wait(min(max(milliseconds, 0) / 1000, threading.TIMEOUT_MAX))
