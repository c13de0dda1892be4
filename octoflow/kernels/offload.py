"""Runs launches on a Vulkan device.

A program's launch is waited for, so that its fault is raised at the call, where `try` expects it. The compiler's are
only recorded until the host reads a result: a fault in one is an internal error, which nothing catches. So are those of
the library that cannot fail. A driver that cuts loops short must be checked after every launch that has one.
"""

from __future__ import annotations

import atexit
import threading
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from bootstrap.errors import FlowFault
from octoflow.kernels import costs, layout
from octoflow.kernels.lineage import launch_again
from octoflow.kernels.pacing import Pace, Pacer, runs_program_code
from octoflow.kernels.pieces import Pieces, windows_of
from octoflow.kernels.residence import Residence
from octoflow.kernels.workers import usable_cores
from octoflow.vulkan import OutOfDeviceMemory, Unsupported, VulkanError, open_device
from octoflow.vulkan.spirv import metered

if TYPE_CHECKING:
    from collections.abc import Callable

    from octoflow.kernels.code import Code
    from octoflow.kernels.job import Job, Words
    from octoflow.kernels.lineage import Action
    from octoflow.kernels.options import KernelOptions
    from octoflow.kernels.traffic import Traffic
    from octoflow.vulkan import Buffer, Device, Pipeline, Status
    from octoflow.vulkan.reports import Listener

WORKGROUP = 128  # where the kernel has no barrier, so that its blocks need not be workgroups
_LONG_WORK = 1 << 25  # a launch of so much does not leave an idle device waiting while the next is prepared
_COMPILER_ARGUMENTS = 1 << 20  # for all that it lists between two reads
_FRONT_END_KERNELS = 16  # a compilation that needs more than these will need most of the rest
# The threads of a pass with this much SPIR-V are hardly ever at the same place, so each does best in a warp of its own.
_SPRAWLING_BYTES, _SPRAWLING_LANES = 600_000, 1 << 21
_CUT_SHORT = "the driver cut a long loop short"
_LONG_THREAD = "one of its threads runs for so long that a watchdog could reset the GPU"
_OBJECTION = "the validation layer"  # a fault of ours, which must not be hidden
_MOST_LOSSES = 3  # then the device is left alone
_FUEL = slice(60, 64)  # the upper half of ARGUMENT_CANARY

_devices: dict[str | int, Device | None] = {}
_opening = threading.Lock()


def shared_device(choice: str | int) -> Device | None:
    """The compiler and every program in a process use one device, since opening it is slow."""
    with _opening:
        best = _devices.get("gpu" if choice == "auto" else "auto")
        if isinstance(choice, str) and best is not None and best.is_hardware and best.usable:
            return best
        known = _devices.get(choice)
        if choice not in _devices or (known is not None and not known.usable):
            try:
                with costs.preparing:
                    known = _devices[choice] = open_device(choice)
            except VulkanError as error:
                raise FlowFault(str(error)) from None
            if known is not None:
                atexit.register(known.close)
        return known


class NoRoom(str):
    """A refusal for want of memory."""


class Offload:
    """One machine's use of a device."""

    def __init__(self, device: Device, words: Words, options: KernelOptions, code: Code, traffic: Traffic) -> None:
        self._words = words
        self._options = options
        self._code = code
        self._pacer = Pacer(words, device.is_hardware)
        self._join(device)
        self.residence = Residence(device, words, self.pool, traffic, self.recover, not options.for_compiler)
        self._is_interrupted = self.residence.is_interrupted
        self._troubles: list[Status] = []
        self._losses = 0
        self._is_closed = False

    def _join(self, device: Device) -> None:
        self.device = device
        self.pool = device.pools.join(self._options.quota)
        self.pool.on_quiet.append(self._ask_for_collection)
        self._pipelines: dict[int, Pipeline] = {}
        self._metered: dict[int, Pipeline] = {}
        if self._options.for_compiler and self._options.quota.limit is None:
            with device.lock, suppress(VulkanError):
                device.queue.widen(_COMPILER_ARGUMENTS)

    def _leave(self) -> None:
        self.pool.on_quiet.remove(self._ask_for_collection)
        self.device.pools.leave(self.pool)

    def recover(self) -> None:
        """After the device has failed, open it afresh and bring every array home."""
        failure = self.device.queue.failure
        assert failure
        if failure.startswith(_OBJECTION):
            raise FlowFault(f"{self.device.name} failed: {failure}")
        self._losses += 1
        self._troubles.clear()
        fresh = None
        with suppress(FlowFault):
            fresh = shared_device(self._options.device)
        if fresh:
            self._leave()
            self._join(fresh)
        with self.device.lock:
            self.residence.move_to(self.device, self.pool, failure)

    def run(self, job: Job, in_pieces: bool = False) -> str | None:
        """Run the job and note its fault, if any. Or leave its arrays as they were, and say why."""
        if self._losses >= _MOST_LOSSES:
            return f"{self.device.name} has failed {self._losses} times"
        if self.device.queue.failure:
            self.recover()
        device = self.device
        try:
            if (pipeline := self._pipelines.get(job.number)) is None:
                if not in_pieces:  # before compiling is paid for
                    self.pool.require_capacity(sum(map(self._words.size, set(job.arrays))))
                pipeline = self._prepare(job)
            with device.lock:
                before = device.queue.submissions
                try:
                    return self._run_in_pieces(job, pipeline) if in_pieces else self._run(job, pipeline)
                finally:
                    self._options.counters.submissions += device.queue.submissions - before
        except VulkanError as failure:
            return self._refusal(job, failure)

    def _refusal(self, job: Job, failure: VulkanError) -> str:
        if self.device.usable and isinstance(failure, OutOfDeviceMemory | Unsupported):
            self.residence.forget_unfilled(job.arrays)
            return (NoRoom if isinstance(failure, OutOfDeviceMemory) else str)(failure)
        if self.device.usable or self._is_interrupted():
            self.residence.drop_copies(job.arrays)
            if self._options.forces_device or self._is_interrupted():
                raise FlowFault(f"{self.device.name} failed: {failure}") from None
        else:
            self.recover()
        return str(failure)

    def _run(self, job: Job, pipeline: Pipeline) -> str | None:
        self.residence.point_views(job)
        for_compiler, may_cut, pace = self._options.for_compiler, False, None
        if pipeline.loops:
            may_cut = bool(self.device.cuts_loops)
            pace = None if for_compiler else self._pacer.pace_of(job, self.blocks_of(job)[0])
        if pace or may_cut:
            if refusal := self._run_with_care(job, pipeline, pace):
                return refusal
        elif for_compiler:
            self._record(job, pipeline, partial(self._note_late, job.kernel))
        elif pipeline.may_part or not job.flags & layout.KERNEL_UNCHECKED:
            self._run_known(job, pipeline)
        else:
            self._record(job, pipeline, partial(self._note_late, job.kernel))
            if job.work >= _LONG_WORK:
                self.device.start()
            self._trace(job, pipeline, job.threads)
        return None

    def _run_known(self, job: Job, pipeline: Pipeline) -> None:
        """The lineage is noted only once it has run, so a launch that stops a device is never repeated."""
        started = time.perf_counter()
        self._run_now(job, pipeline, self._is_interrupted)
        if time.perf_counter() - started > 2 * self._pacer.quick_seconds:
            self._pacer.forget(job.number)
        self._trace(job, pipeline, job.threads)

    def action_of(self, job: Job, pipeline: Pipeline, piece: int) -> Action:
        threads = range(job.first, job.threads, piece or 1)
        return launch_again, pipeline.spirv, bytes(job.arguments), job.uses[1::3], threads, *self.blocks_of(job)

    def _trace(self, job: Job, pipeline: Pipeline, piece: int) -> None:
        if self._words[layout.JOB_FAULT] != layout.NO_THREAD:
            self.residence.lineage.spoil(job.written())
        elif not self._options.for_compiler:
            self.residence.lineage.note(self.action_of(job, pipeline, piece), job.uses[0::3], job.uses[2::3])

    def _run_in_pieces(self, job: Job, pipeline: Pipeline) -> str | None:
        """The host's copies must be current. A piece that failed is not fetched."""
        pieces = Pieces(job, self._words, self.residence)
        try:
            for piece in pieces:
                if not self._run_now(piece, pipeline, self._is_interrupted):
                    return _CUT_SHORT
                if self._words[layout.JOB_FAULT] != layout.NO_THREAD:
                    break
            return None
        finally:
            pieces.free()

    def can_cut(self, job: Job, refusal: str) -> bool:
        return isinstance(refusal, NoRoom) and bool(windows_of(job, self._words, self.pool.capacity))

    def wait(self) -> None:
        try:
            self.device.finish(self._is_interrupted)
        except VulkanError:
            if self.device.usable or self._is_interrupted():
                raise
            self.recover()
            if self.residence.lost:  # and a fault may have gone unheard
                raise

    def finish(self) -> None:
        """At the end of a run, check the launches whose results were never read."""
        if self._options.for_compiler and self.device.usable:
            try:
                self.device.finish(self.residence.is_interrupted)
            except VulkanError as failure:
                raise FlowFault(f"{self.device.name} failed: {failure}") from None
        if kernel := self._words[layout.LATE_KERNEL]:
            self._words[layout.LATE_KERNEL] = 0
            raise FlowFault(f"kernel {self._words.text(self._words[kernel + layout.KERNEL_NAME])} failed")

    def pipeline_of(self, job: Job) -> Pipeline:
        return self._pipelines.get(job.number) or self._prepare(job)

    @staticmethod
    def blocks_of(job: Job) -> tuple[int, bool]:
        """The size of its workgroups, and whether those must be its blocks."""
        return (job.block, True) if job.flags & layout.KERNEL_WAITS else (WORKGROUP, False)

    def _prepare(self, job: Job) -> Pipeline:
        with costs.preparing:
            if self.device.cuts_loops is None:
                self.device.probe(self._code.probe())
            spirv, lasting = self._code.spirv(job.number), self._code.is_lasting(job.number)
            pipeline = self._pipelines[job.number] = self.device.pipeline(spirv, lasting)
            if self._options.for_compiler and len(spirv) > _SPRAWLING_BYTES:
                pipeline.lanes = _SPRAWLING_LANES
            if self._options.for_compiler and self.device.is_hardware and len(self._pipelines) == _FRONT_END_KERNELS:
                self._prepare_the_rest()
            if not job.flags & layout.KERNEL_WAITS:
                self.device.compile(pipeline, WORKGROUP)
            return pipeline

    def _prepare_the_rest(self) -> None:
        """A driver takes many seconds over each of the compiler's big kernels, but can work on them all at once."""
        pipelines = []
        for number in self._code.program_kernels():
            with suppress(KeyError, Unsupported):  # it is for the CPU, or will have to be
                pipelines.append(self.device.pipeline(self._code.spirv(number)))
        self.device.compile_in_background(pipelines, WORKGROUP, usable_cores())

    def forget(self, kernel_number: int) -> None:
        self._pacer.forget(kernel_number)
        for pipelines in (self._pipelines, self._metered):
            if pipeline := pipelines.pop(kernel_number, None):
                with suppress(VulkanError):  # the collector cannot take an error; the next use of the device gives it
                    self.device.release(pipeline)

    def _record(self, job: Job, pipeline: Pipeline, on_trouble: Listener) -> None:
        block, waits = self.blocks_of(job)
        while True:
            try:
                self.device.record(pipeline, job.arguments, job.threads, block, waits, job.first, on_trouble, self.pool)
                break
            except OutOfDeviceMemory:  # for its status
                if not self.residence.evict_one(job.arrays):
                    raise
        if self._options.for_compiler:
            self._options.counters.compiler_dispatches += 1
        else:
            self._options.counters.dispatches += 1

    def _run_now(self, job: Job, pipeline: Pipeline, abandon: Callable[[], bool], is_metered: bool = False) -> bool:
        """False if a loop was cut short."""
        self._record(job, pipeline, self._troubles.append)
        self.device.finish(abandon)
        if not self._troubles:
            return True
        status = self._troubles.pop()
        cut = status.cut
        if cut and not (is_metered or self.device.cuts_loops):
            raise VulkanError("the driver cut a loop short, though it had run a longer one")
        if not cut:
            self._words.put(layout.JOB_FAULT, status.as_words())
            self.residence.clear_outputs()
        return not cut

    def _run_with_care(self, job: Job, pipeline: Pipeline, pace: Pace | None) -> str | None:
        """If a loop is cut short, by the driver or by its meter, the writes are undone."""
        is_metered = bool(pace and pace.fuel and not self.device.cuts_loops and runs_program_code(job))
        chosen = self._with_meter(job, pipeline) if is_metered else pipeline
        written, residence = job.written(), self.residence
        while True:
            backups = residence.back_up(written, job.arrays) if is_metered or self.device.cuts_loops else None
            try:
                if pace is None:
                    cut_after = None if self._run_now(job, chosen, self._is_interrupted) else 0.0
                else:
                    cut_after = self._run_paced(job, chosen, pace, is_metered)
                if cut_after is None:
                    self._trace(job, pipeline, pace.safe_piece if pace else job.threads)
                    return None
                assert backups is not None
                residence.restore(written, backups)
                residence.forget_unfilled(job.arrays)
            except VulkanError:
                if self.device.usable:  # so earlier pieces have left their writes
                    self._undo(written, backups)
                raise
            finally:
                for backup in (backups or {}).values():
                    backup.free()
            if not (pace and is_metered and pace.retry(cut_after)):
                return _LONG_THREAD if is_metered else _CUT_SHORT
            residence.point_views(job)

    def _undo(self, written: set[int], backups: dict[int, Buffer] | None) -> None:
        if backups is not None:
            self.residence.restore(written, backups)
        else:
            self.residence.lineage.spoil(written)
            self.residence.drop_copies(written)

    def _with_meter(self, job: Job, pipeline: Pipeline) -> Pipeline:
        if job.number not in self._metered:
            with costs.preparing:
                self._metered[job.number] = self.device.pipeline(metered(pipeline.spirv), pipeline.lasting)
        return self._metered[job.number]

    def _run_paced(self, job: Job, pipeline: Pipeline, pace: Pace, is_metered: bool) -> float | None:
        """Gives how long the piece took in which a loop was cut short, if one was."""

        def is_stuck() -> bool:
            return self._is_interrupted() and time.perf_counter() > started + pace.watchdog

        first, threads, counters = job.first, job.threads, self._options.counters
        with costs.preparing:  # so that no piece's time includes it, and none can be refused once others have run
            self.device.grid(pipeline, first, threads, *self.blocks_of(job))
        job.arguments[_FUEL] = pace.fuel.to_bytes(4, "little")
        dispatches = counters.dispatches
        try:
            while job.first < threads and self._words[layout.JOB_FAULT] == layout.NO_THREAD:
                if self._is_interrupted():
                    raise VulkanError("the launch was interrupted")
                job.threads, started = min(job.first + pace.piece, threads), time.perf_counter()
                if not self._run_now(job, pipeline, is_stuck, is_metered):
                    return time.perf_counter() - started
                pace.advance(job.threads - job.first, time.perf_counter() - started)
                job.first = job.threads
        finally:
            job.first, job.threads = first, threads
            counters.dispatches = min(counters.dispatches, dispatches + 1)  # they are one launch
        if self._words[layout.JOB_FAULT] == layout.NO_THREAD:
            self._pacer.remember(job, pace)
        return None

    def _ask_for_collection(self) -> None:
        """A program that has stopped allocating would otherwise keep its last dead arrays."""
        self._words[layout.BUDGET], self._words[layout.STACK_LIMIT] = -1, 0

    def _note_late(self, kernel: int, status: Status) -> None:
        """Only the first counts, as later kernels ran on what it left."""
        if not self._is_closed and not self._words[layout.LATE_KERNEL]:
            self._words[layout.LATE_KERNEL] = kernel
            self._words.put(layout.LATE_FAULT, status.as_words())

    def close(self) -> None:
        self._is_closed = True
        with self.device.lock, suppress(VulkanError):
            try:
                if self.device.usable:
                    self.device.finish(self._is_interrupted)
                self.residence.close()
                for number in list(self._pipelines):
                    self.forget(number)
            finally:
                self._leave()
