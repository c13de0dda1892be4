"""`--compile-on auto`: whether a compilation runs on the CPU or on a hardware GPU, by what each has cost here.

Each large compilation is timed, and its seconds for a byte are remembered by device and size. A process must open the
GPU and load its pipelines before it gains anything, so it stays on the CPU until that has cost as much. The first use
ever also has the driver compile the passes, and nothing is known of what it will gain; that is risked once large
compilations have spent as long on the CPU. A small source never gets as far as this file.
"""

from __future__ import annotations

import time

from octoflow.compiler.errors import InternalError
from octoflow.compiler.fingerprint import fingerprint
from octoflow.kernels import costs
from octoflow.kernels.workers import usable_cores

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from octoflow.compiler.request import Reply

_FIRST_START_SECONDS = 60.0  # a guess, as it happens only once
_LATER_START_SECONDS = 2.0  # a guess, until there has been a second
_LONGEST_ROUTINE = 64 << 10  # most passes give a function to one thread, and a GPU's are slow

_forgone = [0.0]  # by this process
_is_started = [False]


def has_long_routine(text: bytes) -> bool:
    """A guess from the look of the text: a long stretch in which no line starts a function."""
    return any(
        all(text.find(word, start, start + _LONGEST_ROUTINE) < 0 for word in (b"\nfn ", b"\nkernel "))
        for start in range(0, len(text) - _LONGEST_ROUTINE, _LONGEST_ROUTINE)
    )


def _hardware_is_there() -> bool:
    from octoflow.kernels.offload import shared_device

    return shared_device("auto") is not None


class Choice:
    """For one compilation of this text, up to the pass `emit`."""

    def __init__(self, text: bytes, emit: str) -> None:
        self._size = len(text)
        self._emit = emit
        self._is_skewed = has_long_routine(text)
        self._costs = costs.Costs("compiler", fingerprint(), usable_cores())

    def run(self, compile_on: str, attempt: Callable[[str], Reply]) -> Reply:
        """Has `attempt` compile on a device. A run on a device that was named is timed too."""
        prepared = costs.preparing.seconds
        try:
            if compile_on == "auto" and self._prefers_gpu():
                try:
                    return self._timed("gpu", attempt, prepared)
                except InternalError:  # the device has failed, or else the CPU will fail likewise
                    self._costs.set(self._name("gpu", self._size.bit_length()), float("inf"))
            return self._timed("cpu" if compile_on == "auto" else compile_on, attempt, costs.preparing.seconds)
        finally:
            self._costs.save()

    def _prefers_gpu(self) -> bool:
        on_cpu, on_gpu = self._estimate("cpu"), self._estimate("gpu")
        if self._is_skewed or on_cpu is None:
            return False
        figures = self._costs.figures
        if on_gpu is None:
            if figures.get("spent", 0.0) + on_cpu < _FIRST_START_SECONDS:
                return False
            self._costs.set("spent", 0.0)
        else:
            _forgone[0] += max(on_cpu - on_gpu, 0)
            if on_gpu >= on_cpu or (not _is_started[0] and _forgone[0] < figures.get("start", _LATER_START_SECONDS)):
                return False
        return _hardware_is_there()

    def _name(self, device: str, bits: int) -> str:
        return f"{device} {self._emit} {bits}"

    def _estimate(self, device: str) -> float | None:
        """From the nearest size that has been measured. A GPU gains with size, so its figures do not go far."""
        own = self._size.bit_length()
        for distance in range(32 if device == "cpu" else 3):
            for bits in (own + distance, own - distance):
                if rate := self._costs.figures.get(self._name(device, bits)):
                    return rate * max(self._size, 1 << bits - 1 if device == "gpu" else 0)
        return None

    def _timed(self, device: str, attempt: Callable[[str], Reply], prepared_before: float) -> Reply:
        prepared, started = costs.preparing.seconds, time.perf_counter()
        reply = attempt(device)
        seconds = max(sum(reply.phases.values()) - (costs.preparing.seconds - prepared), 1e-6)
        if self._is_skewed or (device != "cpu" and not _hardware_is_there()):
            return reply
        self._costs.learn(self._name(device, self._size.bit_length()), seconds / self._size)
        if device == "cpu":
            self._costs.set("spent", self._costs.figures.get("spent", 0.0) + seconds)
        elif not _is_started[0]:
            _is_started[0] = True
            self._learn_start(time.perf_counter() - started - seconds + prepared - prepared_before)
        return reply

    def _learn_start(self, seconds: float) -> None:
        """The first start says nothing of later ones, which find the pipelines in the cache."""
        is_first = "start" not in self._costs.figures
        self._costs.learn("start", min(seconds, _LATER_START_SECONDS) if is_first else seconds)
