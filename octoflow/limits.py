"""A limit on time that also ends a wait in a service, as only a signal can."""

from __future__ import annotations

import sys


class TimedOut(KeyboardInterrupt):
    """Stops a program just as Ctrl-C does."""


class TimeLimit:
    """Raises TimedOut in the main thread if what it encloses takes longer, unless `seconds` is None. Not on Windows."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds

    def __enter__(self) -> None:
        self._set_alarm(self._seconds or 0)

    def __exit__(self, *_exception: object) -> None:
        self._set_alarm(0)

    def _set_alarm(self, seconds: float) -> None:
        if self._seconds and sys.platform != "win32":
            import signal

            signal.signal(signal.SIGALRM, self._expire)
            signal.setitimer(signal.ITIMER_REAL, seconds)

    def _expire(self, *_signal: object) -> None:
        raise TimedOut(f"timed out after {self._seconds:g} s (--timeout)")
