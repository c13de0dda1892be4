"""The CPU threads that help with a launch.

The thread that launches always works on the job itself. Helpers join through the gate of stdlib/runtime/workers.flow:
at once for a big launch, and for one that only turns out to be slow when the watcher finds it still running.
The compiler makes many launches of middling size, so once a run of it is found busy, every launch calls them.
"""

from __future__ import annotations

import os
import time
from _thread import allocate_lock, start_new_thread

from octoflow.engine import Trap
from octoflow.kernels import layout
from octoflow.machine import Sibling

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from octoflow.kernels.job import Words
    from octoflow.machine import Machine

_GLANCE_SECONDS = 0.001
_IDLE_GLANCES = 100  # then the watcher sleeps until a launch wakes it
_BUSY_GLANCES = 2
_SLOW_GLANCE_SECONDS = 0.005
_PAUSE_AFTER_SECONDS = 0.05  # a launch that has run this long is offered to a device again


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Sleeper:
    """A thread that calls `work` each time it is woken. Wakings that come while it is busy count as one."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work = work
        self._stopped = False
        self._alarm = allocate_lock()
        self._alarm.acquire()
        self._alive = allocate_lock()
        self._alive.acquire()
        start_new_thread(self._serve, ())

    def _serve(self) -> None:
        try:
            while self._alarm.acquire() and not self._stopped:
                self._work()
        finally:
            self._alive.release()

    def wake(self) -> None:
        try:
            self._alarm.release()
        except RuntimeError:  # it has yet to answer the last call
            pass

    def stop(self) -> None:
        self._stopped = True
        self.wake()
        with self._alive:
            del self._work


def _no_host(request: int, *_numbers: int) -> int:
    raise RuntimeError(f"a kernel made request {request} of the host")


class _Helper:
    """A thread with instances of its own of the machine's modules."""

    def __init__(self, number: int, machine: Machine, words: Words, on_waking: Callable[[int], None]) -> None:
        self.busy = allocate_lock()
        self.failure: Exception | None = None
        self._number = number
        self._on_waking = on_waking
        self._words = words
        self._sibling = Sibling(machine, _no_host)
        self.thread = _Sleeper(self._help)

    def _help(self) -> None:
        self._on_waking(self._number)
        serial = self._words[layout.JOB_SERIAL]  # read first: a later job may need a module that is not listed yet
        enter = self._sibling.function("help_with_job")
        with self.busy:
            try:
                enter(0, self._number, serial)
            except Trap as trap:
                self.failure = trap

    def close(self) -> None:
        self.thread.stop()
        self._sibling.close()


class Workers:
    """`count` includes the thread that launches. No thread starts before it is needed."""

    def __init__(
        self, count: int, machine: Machine, words: Words, may_pause: Callable[[], bool], turns_eager: bool
    ) -> None:
        self.count = count
        self.slow_since = 0.0  # about when the last job that the watcher caught began
        self._machine = machine
        self._may_pause = may_pause
        self._turns_eager = turns_eager
        self._wanted = 0
        self._busy_glances = 0  # in this run
        self._words = words
        self.forget_threads()

    def forget_threads(self) -> None:
        """Also for a forked child, to which no thread came along."""
        self._helpers: list[_Helper] = []
        self._watcher: _Sleeper | None = None
        self._hiring = allocate_lock()
        self._closing = False
        self._words[layout.JOB_WATCHED] = self._words[layout.JOB_LINGERING] = 0

    def rally(self, wanted: int) -> None:
        """Call helpers to the open job, which has work for `wanted` threads."""
        self._wanted = min(self.count, wanted)
        self._wake_next(0)

    def _wake_next(self, worker: int) -> None:
        """Each worker wakes two more, so that the launching thread gets to work soon."""
        for number in range(max(2 * worker, 1), min(2 * worker + 2, self._wanted)):
            with self._hiring:
                if self._closing:
                    return
                while len(self._helpers) < number:
                    self._helpers.append(_Helper(len(self._helpers) + 1, self._machine, self._words, self._wake_next))
                self._helpers[number - 1].thread.wake()

    def join(self) -> Exception | None:
        """Once the gate is shut, wait for the helpers that came through it. Gives the trap that stopped one."""
        failure = None
        self._words[layout.JOB_DISMISSED] = 1
        for helper in self._helpers:
            with helper.busy:
                failure, helper.failure = failure or helper.failure, None
        self._words[layout.JOB_DISMISSED] = 0
        return failure

    def end_run(self) -> None:
        self._wanted = self._busy_glances = self._words[layout.JOB_EAGER] = 0
        self.join()

    def watch(self) -> None:
        self._words[layout.JOB_WATCHED] = 1
        self._watcher = self._watcher or _Sleeper(self._watch)
        self._watcher.wake()

    def _open_job(self) -> int:
        return self._words[layout.JOB_SERIAL] if self._words[layout.JOB_GATE] >= layout.GATE_OPEN else 0

    def _watch(self) -> None:
        idle = 0
        while idle <= _IDLE_GLANCES and not self._closing:
            # The last glance comes after this word is cleared, for a launch that read it just before.
            self._words[layout.JOB_WATCHED] = idle < _IDLE_GLANCES
            serial, running = self._words[layout.JOB_SERIAL], self._open_job()
            time.sleep(_GLANCE_SECONDS)
            if self._turns_eager and self._open_job():
                self._busy_glances += 1
                self._words[layout.JOB_EAGER] = self._busy_glances >= _BUSY_GLANCES
            if running and running == self._open_job():
                self._follow(running)
            idle = idle + 1 if serial == self._words[layout.JOB_SERIAL] and not self._open_job() else 0

    def _follow(self, serial: int) -> None:
        self.slow_since = time.perf_counter() - _GLANCE_SECONDS
        self._words[layout.JOB_EAGER] = self._turns_eager
        self.rally(self._words[layout.JOB_AREA_COUNT])
        while self._open_job() == serial and not self._closing:
            slow = time.perf_counter() - self.slow_since > _PAUSE_AFTER_SECONDS
            if slow and self._words[layout.JOB_MOVABLE] and self._may_pause():
                self._words[layout.JOB_PAUSE] = serial
            time.sleep(_SLOW_GLANCE_SECONDS if slow else _GLANCE_SECONDS)

    def close(self) -> None:
        with self._hiring:
            self._closing = True
        if self._watcher:
            self._watcher.stop()
        for helper in self._helpers:
            helper.close()
        self.forget_threads()
