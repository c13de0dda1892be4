"""How much device memory a context may hold, and how much it does."""

from __future__ import annotations

from _thread import allocate_lock


class Quota:
    """Counts bytes as the driver hands them out, so rounding, idle buffers and the runtime's own are included."""

    def __init__(self, limit: int | None = None) -> None:
        self.limit = limit
        self.used = 0
        self.peak = 0
        self._lock = allocate_lock()  # a program and its compiler may be on two devices

    def take(self, size: int) -> bool:
        with self._lock:
            if self.limit is not None and self.used + size > self.limit:
                return False
            self.used += size
            self.peak = max(self.peak, self.used)
            return True

    def give_back(self, size: int) -> None:
        with self._lock:
            self.used -= size
