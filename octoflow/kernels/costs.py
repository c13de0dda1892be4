"""What work has been measured to cost on this computer, kept in the cache from one process to the next."""

from __future__ import annotations

import marshal
import os
import time

from octoflow import cache

_DRIVER_SETTINGS = ("VK_ICD_FILENAMES", "VK_DRIVER_FILES")
_MOST_RATES = 4096


class _Stopwatch:
    """Adds up the time spent in its `with` blocks. Blocks that nest or overlap count once."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._starts: list[float] = []

    def __enter__(self) -> None:
        self._starts.append(time.perf_counter())

    def __exit__(self, *_exception: object) -> None:
        started = self._starts.pop()
        if not self._starts:
            self.seconds += time.perf_counter() - started


# Opening devices and compiling for them, which a process pays for once.
preparing = _Stopwatch()


class Costs:
    """Figures by name, read at the first use. Of two processes that save at once, one's measurements are lost."""

    def __init__(self, *subject: object) -> None:
        self._subject = subject
        self._figures: dict[str, float] | None = None
        self._has_changed = False

    def _entry_name(self) -> str:
        computer = os.uname().nodename if hasattr(os, "uname") else ""  # a cache may be shared
        setting = (self._subject, computer, [os.environ.get(name) for name in _DRIVER_SETTINGS])
        return cache.digest(ascii(setting).encode()) + ".costs"

    @property
    def figures(self) -> dict[str, float]:
        if self._figures is None:
            data = cache.read(self._entry_name())
            self._figures = marshal.loads(data) if data else {}
        return self._figures

    def set(self, name: str, figure: float) -> None:
        self.figures[name] = figure
        self._has_changed = True

    def learn(self, name: str, measured: float) -> None:
        """Disturbances only ever add time, so a lower figure is believed at once and a higher one by degrees."""
        known = self.figures.get(name, measured)
        self.set(name, min(measured, (3 * known + measured) / 4))

    def save(self) -> None:
        if self._has_changed:
            self._has_changed = False
            cache.write(self._entry_name(), marshal.dumps(self.figures))


class KernelRates(Costs):
    """What `--profile` has measured: a kernel's seconds for each unit of a job's work, on "cpu" or on "gpu".

    A kernel is known by `Code.identity`, so an edited one starts afresh.
    """

    def __init__(self, cores: int) -> None:
        super().__init__("profile", cores)

    def rate(self, device: str, identity: str) -> float | None:
        return self.figures.get(f"{device} {identity}")

    def remember(self, device: str, identity: str, rate: float) -> None:
        self.figures.pop(f"{device} {identity}", None)  # so that the oldest comes first
        self.set(f"{device} {identity}", rate)
        if len(self.figures) > _MOST_RATES:
            del self.figures[next(iter(self.figures))]
