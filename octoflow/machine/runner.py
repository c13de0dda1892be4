"""Runs native code on a thread with a large stack, while the calling thread stays free to take signals."""

from __future__ import annotations

import _thread
import time

from octoflow.engine import THREAD_STACK_SIZE

TYPE_CHECKING = False  # importing typing costs start-up time
if TYPE_CHECKING:
    from collections.abc import Callable

_GRACE_SECONDS = 0.25  # for code that was told to stop; longer means that it is blocked in a service
_REMINDER_SECONDS = 0.01
_SIGNAL_SECONDS = 0.2  # a signal that another thread received does not end a wait
_STACK_SIZE_LOCK = _thread.allocate_lock()


class Interrupted(Exception):
    """The run passed its timeout, or another thread stopped it."""


class Runner:
    """One call of `work`. `stop` must make it end soon."""

    def __init__(self, work: Callable[[], object], stop: Callable[[], None]) -> None:
        self._work = work
        self._stop = stop
        self._finished = _thread.allocate_lock()
        self.error: BaseException | None = None
        self.is_running = False

    def _main(self) -> None:
        try:
            self._work()
        except BaseException as error:  # noqa: BLE001 - the waiting thread raises it
            self.error = error
        self.is_running = False
        self._finished.release()

    def _start(self) -> None:
        self._finished.acquire()
        with _STACK_SIZE_LOCK:
            usual = _thread.stack_size(THREAD_STACK_SIZE)
            try:
                self.is_running = True
                _thread.start_new_thread(self._main, ())
            except RuntimeError:
                self.is_running = False
                raise
            finally:
                _thread.stack_size(usual)

    def run(self, timeout: float | None, is_stopped: Callable[[], bool]) -> None:
        """Wait for the work. If this raises, `is_running` says whether the thread had to be left behind."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        try:
            self._start()
            while not self._finished.acquire(timeout=min(max(deadline - time.monotonic(), 0), _SIGNAL_SECONDS)):
                if is_stopped():
                    raise Interrupted("the run was interrupted")
                if time.monotonic() >= deadline:
                    raise Interrupted(f"the run took longer than {timeout:g} s")
        finally:
            deadline = time.monotonic() + _GRACE_SECONDS
            while self.is_running and time.monotonic() < deadline:
                self._stop()
                self._finished.acquire(timeout=_REMINDER_SECONDS)
