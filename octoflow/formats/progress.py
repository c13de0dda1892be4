"""A line on the terminal that shows how a long read is going."""

import os
import time

QUIET_SECONDS = 1.0
_REFRESH_SECONDS = 0.2
_ERASE = "\r\x1b[K"


class Progress:
    """It writes to standard error, if that is a terminal."""

    def __init__(self, name: str) -> None:
        self._name = "".join(filter(str.isprintable, os.path.basename(name)))[-28:]
        self._is_wanted = os.isatty(2) and os.environ.get("TERM") != "dumb"
        self._started = time.monotonic()
        self._due = self._started + QUIET_SECONDS
        self._is_shown = False

    def show(self, count: int, fraction: float | None, unit: str = "rows") -> None:
        now = time.monotonic()
        if not self._is_wanted or now < self._due:
            return
        self._due, self._is_shown = now + _REFRESH_SECONDS, True
        line = f"{self._name}: {count:,} {unit}"
        if fraction:
            line += f", {fraction:.0%}, {(now - self._started) * (1 - fraction) / fraction:.0f} s left"
        self._write(_ERASE + line)

    def make_way(self) -> None:
        """For what the program may print meanwhile, if that goes to the terminal too."""
        self.close()
        self._is_wanted = self._is_wanted and not os.isatty(1)
        self._started = time.monotonic()

    def close(self) -> None:
        if self._is_shown:
            self._is_shown = False
            self._write(_ERASE)

    def _write(self, text: str) -> None:
        try:
            os.write(2, text.encode(errors="replace"))
        except OSError:  # the terminal has gone
            self._is_wanted = False
