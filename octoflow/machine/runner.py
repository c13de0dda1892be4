"""Runs native code on a thread with a large stack, while the calling thread stays free to take signals."""

from __future__ import annotations

import _thread
import time
from _queue import Empty, SimpleQueue  # the queue module imports threading

from bootstrap.errors import FlowFault
from octoflow.engine import THREAD_STACK_SIZE

TYPE_CHECKING = False  # importing typing costs start-up time
if TYPE_CHECKING:
    from collections.abc import Callable

_GRACE_SECONDS = 0.25  # for code that was told to stop; longer means that it is blocked in a service
_REMINDER_SECONDS = 0.01
_SIGNAL_SECONDS = 0.2  # a signal that another thread received does not end a wait
_STACK_SIZE_LOCK = _thread.allocate_lock()

_runners: dict[int, Runner] = {}  # by the thread that does their work


class Interrupted(Exception):
    """The run passed its timeout, or another thread stopped it."""


class Runner:
    """One call of `work`. `stop` must make it end soon. A runner that the work starts is stopped with it."""

    def __init__(self, work: Callable[[], object], stop: Callable[[], None]) -> None:
        self._work = work
        self._stop = stop
        self._errands: SimpleQueue[Callable[[], object] | None] = SimpleQueue()  # None once the work has ended
        self._outcomes: SimpleQueue[tuple[object, Exception | None]] = SimpleQueue()
        self.error: BaseException | None = None
        self.is_running = False
        self._inner: Runner | None = None

    def delegate(self, errand: Callable[[], object]) -> object:
        """For the work: have the waiting thread make a call, so that a signal can end it."""
        self._errands.put(errand)
        result, error = self._outcomes.get()
        if error:
            raise error
        return result

    def _attempt(self) -> None:
        try:
            self._work()
        except BaseException as error:  # noqa: BLE001 - the waiting thread raises it
            self.error = error

    def _main(self) -> None:
        _runners[_thread.get_ident()] = self
        self._attempt()
        del _runners[_thread.get_ident()]
        self.is_running = False
        self._errands.put(None)

    def _start(self) -> None:
        with _STACK_SIZE_LOCK:
            usual = _thread.stack_size(THREAD_STACK_SIZE)
            try:
                self.is_running = True
                _thread.start_new_thread(self._main, ())
            except RuntimeError:
                self.is_running = False
                raise FlowFault("out of memory for the call stack") from None
            finally:
                _thread.stack_size(usual)

    def _wait(self, seconds: float) -> Callable[[], object] | None:
        try:
            return self._errands.get(timeout=seconds)
        except Empty:
            return None

    def _stop_all(self) -> None:
        self._stop()
        if inner := self._inner:
            inner._stop_all()

    def run(self, timeout: float | None, is_stopped: Callable[[], bool], may_share_thread: bool = False) -> None:
        """Wait for the work. If this raises, `is_running` says whether the thread had to be left behind."""
        outer = _runners.get(_thread.get_ident())
        if outer is None:
            self._supervise(timeout, is_stopped, lambda errand: errand())
            return
        earlier, outer._inner = outer._inner, self
        try:
            if may_share_thread and timeout is None:
                self._attempt()
            else:
                self._supervise(timeout, is_stopped, outer.delegate)
        finally:
            outer._inner = earlier

    def _supervise(
        self, timeout: float | None, is_stopped: Callable[[], bool], do: Callable[[Callable[[], object]], object]
    ) -> None:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        try:
            self._start()
            while self.is_running:
                if is_stopped():
                    raise Interrupted("the run was interrupted")
                if (left := deadline - time.monotonic()) <= 0:
                    raise Interrupted(f"the run took longer than {timeout:g} s")
                if errand := self._wait(min(left, _SIGNAL_SECONDS)):
                    try:
                        self._outcomes.put((do(errand), None))
                    except FlowFault as fault:
                        self._outcomes.put((None, fault))
        finally:
            self._outcomes.put((None, Interrupted()))
            deadline = time.monotonic() + _GRACE_SECONDS
            while self.is_running and time.monotonic() < deadline:
                self._stop_all()
                self._wait(_REMINDER_SECONDS)
