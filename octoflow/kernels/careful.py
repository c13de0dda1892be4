"""Runs a launch that cannot just be handed to the device: one that needs a pace, or whose loops may be cut short."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from octoflow.vulkan import VulkanError

if TYPE_CHECKING:
    from collections.abc import Callable

    from octoflow.kernels.job import Job
    from octoflow.kernels.offload import Offload
    from octoflow.kernels.pacing import Pace
    from octoflow.vulkan import Pipeline, Status

_CUT_SHORT = "the driver cut a long loop short"
_LONG_THREAD = "one of its threads runs for so long that a watchdog could reset the GPU"
_FUEL = slice(60, 64)  # the upper half of ARGUMENT_CANARY


class CarefulRun:
    """It touches only the device and the job's arguments, so another thread may run it.

    Afterwards there may be a `fault`, or a `refusal`, in which case its writes have been undone.
    """

    def __init__(self, offload: Offload, job: Job, pipeline: Pipeline, pace: Pace | None) -> None:
        self.job, self.pace, self.pipeline = job, pace, pipeline
        self.fault: Status | None = None
        self.refusal: str | None = None
        self._offload = offload
        self._is_metered = bool(pace and pace.fuel and not offload.device.cuts_loops)
        self.may_be_cut = self._is_metered or bool(pipeline.loops and offload.device.cuts_loops)
        self.chosen = offload.with_meter(job, pipeline) if self._is_metered else pipeline
        if pace:
            offload.compile_grid(job, self.chosen)  # so that no piece's time includes it, and no later one is refused
            job.arguments[_FUEL] = pace.fuel.to_bytes(4, "little")

    def run(self, undo: Callable[[], object], redo: Callable[[], object] | None = None) -> None:
        """`redo` gets ready for another attempt, after `undo`."""
        while (cut_after := self._attempt()) is not None:
            undo()
            if not (self.pace and self._is_metered and self.pace.retry(cut_after)):
                self.refusal = _LONG_THREAD if self._is_metered else _CUT_SHORT
                return
            self.job.arguments[_FUEL] = self.pace.fuel.to_bytes(4, "little")
            if redo:
                redo()

    def _attempt(self) -> float | None:
        """Gives how long the piece took in which a loop was cut short, if one was."""
        job, pace, offload = self.job, self.pace, self._offload
        first, threads, started = job.first, job.threads, 0.0

        def is_stuck() -> bool:
            return offload.is_interrupted() and (not pace or time.perf_counter() > started + pace.watchdog)

        if pace:
            offload.device.finish(offload.is_interrupted)  # what came before is no part of its time
        try:
            while job.first < threads and not self.fault:
                if offload.is_interrupted():
                    raise VulkanError("the launch was interrupted")
                job.threads, started = min(job.first + pace.piece, threads) if pace else threads, time.perf_counter()
                status = offload.run_now(job, self.chosen, is_stuck, self._is_metered)
                if status and status.cut:
                    return time.perf_counter() - started
                if pace:
                    pace.advance(job.threads - job.first, time.perf_counter() - started)
                self.fault, job.first = status, job.threads
        finally:
            job.first, job.threads = first, threads
        return None
