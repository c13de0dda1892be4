"""Makes the calls of one loaded module, one at a time, and looks after it at a fork and at the end."""

from __future__ import annotations

import _thread
import atexit
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from bootstrap.errors import FlowExit, FlowFault
from octoflow.api import mailbox as orders
from octoflow.api.arguments import Arguments
from octoflow.api.errors import FlowError, as_flow_error
from octoflow.api.results import Results
from octoflow.compiler import CompileError

if TYPE_CHECKING:
    from octoflow.api.arrays import Array, Header, Passed
    from octoflow.api.program import Program
    from octoflow.api.sharing import Mappings
    from octoflow.api.signatures import Signature

FAILURES = (FlowFault, FlowExit, CompileError)

Entry = tuple[orders.Packer, int]

_callers: weakref.WeakSet[Caller] = weakref.WeakSet()
_paused: list[Caller] = []  # for a fork


class Caller:
    """`on_close` is a list of what its context does when it closes. Hold `lock` around whatever gives an order."""

    def __init__(self, program: Program, on_close: list[Callable[[], object]]) -> None:
        self.program = program
        self.mailbox = program.mailbox
        self.lock = threading.RLock()
        self.refusal = ""  # why no call can be made
        self.chores: deque[tuple[int, int]] = deque()  # orders to free what Python has let go of
        self._entries: dict[tuple[str, ...], Entry] = {}
        self._mappings: Mappings | None = None
        self._closer = closer = _Closer(self.mailbox, self.lock, weakref.ref(self), on_close)
        # The collector may run on the module's own thread, which closing waits for.
        weakref.finalize(self, _thread.start_new_thread, closer, ()).atexit = False
        _callers.add(self)

    def close(self) -> None:
        self._closer()

    def explained(self, error: BaseException) -> BaseException:
        return as_flow_error(error, self.program.line_of)

    def call(
        self, signature: Signature, values: tuple[Any, ...], named: dict[str, Any], keeps: bool = False
    ) -> tuple[Any, Entry]:
        """Gives the result, and the entry that made the call."""
        parameters = signature.bind(len(values), list(named))
        with self.lock:
            self._begin()
            arguments = Arguments(self)
            try:
                try:
                    for parameter, value in zip(parameters, (*values, *named.values()), strict=True):
                        arguments.add(signature.name, parameter, value)
                    labels = [""] * len(values) + [f"{name}=" for name in named]
                    entry = self._entry(signature.name, labels, arguments)
                    arguments.send()
                except Exception:
                    self.mailbox.order(orders.SETTLE)  # which lets go of those that were made
                    raise
                return self._make(entry, arguments, keeps), entry
            except FAILURES as error:
                raise self.explained(error) from None

    def _begin(self) -> None:
        if self.refusal:
            raise FlowError(self.refusal)
        while self.chores:
            self.mailbox.order(*self.chores.popleft())

    def _entry(self, function: str, labels: list[str], arguments: Arguments) -> Entry:
        key = function, *map(str.__add__, labels, arguments.readers)
        if key not in self._entries:
            address = self.program.entry(f"{function}({', '.join(key[1:])})")
            self._entries[key] = orders.packer(arguments.letters), address
        return self._entries[key]

    def _make(self, entry: Entry, arguments: Arguments, keeps: bool) -> Any:
        mailbox, words = self.mailbox, self.mailbox.words
        words[orders.KEEPS_RESULT], words[orders.SPOILED_ARRAY] = keeps, 0
        try:
            kind = mailbox.exchange(*entry, tuple(arguments.operands), not (arguments.containers or keeps))
        except BaseException:
            self.recover(arguments)
            raise
        finally:
            words[orders.KEEPS_RESULT] = 0
        return self.result(kind, arguments)

    def recover(self, arguments: Arguments | None = None) -> None:
        """After a call that failed or was stopped: what it wrote until then reaches the arguments."""
        try:
            self.result(self.mailbox.exchange(orders.packer(""), orders.SETTLE, ()), arguments)
        except (FlowError, *FAILURES):  # the first error is the one to report
            pass

    def result(self, kind: int, arguments: Arguments | None = None) -> Any:
        """That of the call that was just answered, whose writes now go to the arguments."""
        mailbox, arguments = self.mailbox, arguments or Arguments(self)
        if arguments.arrays:
            self._write_back(arguments.arrays)
        if kind == orders.MESSAGE:
            message, mailbox.message = mailbox.message, None
            return Results(self, arguments).outcome(message)
        word = mailbox.words[orders.WORD]
        if kind == orders.ARRAY:
            return Results(self, arguments).array(word)
        return {orders.BOOL: word != 0, orders.INT: word, orders.FLOAT: mailbox.floats[orders.WORD]}.get(kind)

    # Arrays. NumPy is imported only once there is one.

    def _write_back(self, passed: list[Passed]) -> None:
        from octoflow.api.arrays import write_back

        for each in passed:
            if each.is_shared and self._mappings and each.has_moved():
                self._mappings.forget(each.original)
        for each in passed:
            if each.address == self.mailbox.words[orders.SPOILED_ARRAY]:
                raise FlowError(
                    f"`{each.name}` is an array of {each.original.dtype}, but was given another kind of value"
                )
        write_back(passed)

    def pass_array(self, name: str, values: Array, element: str) -> Passed:
        from octoflow.api import arrays

        address = 0
        if (
            values.base is not None
            and "octoflow.api.sharing" in sys.modules
            and element == arrays.element_of(values.dtype)
        ):
            from octoflow.api.sharing import Mappings

            self._mappings = self._mappings or Mappings(self.mailbox, self.chores.append)
            address = self._mappings.header_for(values)
        is_shared = address != 0
        address = address or arrays.new_array(self.mailbox, orders.NEW_ARRAY, element, values)
        return arrays.Passed(self.mailbox.view, name, values, address, is_shared)

    def copy_array(self, values: Array) -> int:
        from octoflow.api import arrays

        address = arrays.new_array(self.mailbox, orders.NEW_ARRAY, arrays.element_of(values.dtype), values)
        self.header(address).elements()[...] = values
        return address

    def header(self, address: int) -> Header:
        from octoflow.api.arrays import Header

        if self.refusal:
            raise FlowError(self.refusal)
        return Header(self.mailbox.view, address)

    def element_at(self, address: int) -> str:
        from octoflow.api.arrays import element_of

        return element_of(self.header(address).dtype)

    def fetch(self, address: int) -> Array:
        with self.lock:
            self._begin()
            try:
                return self.header(self.mailbox.order(orders.FETCH, address)).elements().copy()
            except FAILURES as error:
                raise self.explained(error) from None

    def drop_later(self, number: int) -> None:
        self.chores.append((orders.DROP, number))


class _Closer:
    """Frees a caller's machine. It does not keep the caller alive, and a call in another thread fails."""

    def __init__(
        self,
        mailbox: orders.Mailbox,
        lock: threading.RLock,
        caller: weakref.ref[Caller],
        on_close: list[Callable[[], object]],
    ) -> None:
        self._mailbox: orders.Mailbox | None = mailbox
        self._lock = lock
        self._caller = caller
        self._on_close = on_close
        on_close.append(self)
        _open.add(self)

    def abandon(self) -> None:
        self._mailbox = None

    def __call__(self) -> None:
        if (mailbox := self._mailbox) is None:
            return
        if caller := self._caller():
            caller.refusal = "the module is closed"
        while not self._lock.acquire(timeout=0.01):
            mailbox.machine.interrupt()
        try:
            if self._mailbox is not None:
                self._mailbox = None
                mailbox.close()
                _open.discard(self)
                if self in self._on_close:
                    self._on_close.remove(self)
        finally:
            self._lock.release()


_open: set[_Closer] = set()


@atexit.register
def _close_all() -> None:
    for closer in list(_open):
        closer()


def _before_fork() -> None:
    """A child has no other threads, so it can use only a module whose own have ended."""
    for caller in list(_callers):
        if not caller.refusal and caller.lock.acquire(blocking=False):
            _paused.append(caller)
            caller.mailbox.stop()


def _after_fork_in_parent() -> None:
    while _paused:
        _paused.pop().lock.release()


def _after_fork_in_child() -> None:
    usable = {caller._closer for caller in _paused}
    for closer in _open - usable:
        closer.abandon()
    for caller in list(_callers):
        caller.lock = caller._closer._lock = threading.RLock()
        if caller._closer not in usable:
            caller.refusal = caller.refusal or "another thread was calling the module when this process was forked"
    _paused.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
