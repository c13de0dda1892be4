"""Runs launches on a Vulkan device.

A program's launch is waited for, so that its fault is raised at the call, where `try` expects it, unless overlap.py can
raise it later. The compiler's are only recorded until the host reads a result: a fault in one is an internal error,
which nothing catches. So are those of the library that cannot fail. A driver that cuts loops short must be checked
after every launch that has one.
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
from octoflow.kernels.careful import CarefulRun
from octoflow.kernels.lineage import launch_again
from octoflow.kernels.overlap import LONG_SECONDS, LONG_WORK, Overlap
from octoflow.kernels.pacing import Pacer, may_loop_long
from octoflow.kernels.pieces import Pieces, windows_of
from octoflow.kernels.residence import Residence
from octoflow.kernels.workers import usable_cores
from octoflow.vulkan import OutOfDeviceMemory, Unsupported, VulkanError, open_device
from octoflow.vulkan.spirv import metered

if TYPE_CHECKING:
    from collections.abc import Callable

    from octoflow.kernels.code import Code
    from octoflow.kernels.job import Job, Words
    from octoflow.kernels.lineage import Action, Step
    from octoflow.kernels.options import KernelOptions
    from octoflow.kernels.traffic import Traffic
    from octoflow.vulkan import Buffer, Device, Pipeline, Status
    from octoflow.vulkan.commands import Reach
    from octoflow.vulkan.reports import Listener

WORKGROUP = 128  # where the kernel has no barrier, so that its blocks need not be workgroups
_STARTED_WORK = 1 << 25  # a launch of so much does not leave an idle device waiting while the next is prepared
_COMPILER_ARGUMENTS = 1 << 20  # for all that it lists between two reads
_FRONT_END_KERNELS = 16  # a compilation that needs more than these will need most of the rest
# The threads of a pass with this much SPIR-V are hardly ever at the same place, so each does best in a warp of its own.
_SPRAWLING_BYTES, _SPRAWLING_LANES = 600_000, 1 << 21
# A launch of fewer threads leaves room for another. If it is long, it is worth a moment's wait for one.
_FILLING_THREADS = 1 << 16
_LOST = "the device was lost"
_OBJECTION = "the validation layer"  # a fault of ours, which must not be hidden
_MOST_LOSSES = 3  # then the device is left alone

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
        self.counters = options.counters
        self.pacer = Pacer(words, device.is_hardware, options.for_compiler)
        self.overlap = Overlap(self, words, code)
        # Below this, a launch without loops needs neither a pace nor a thought of overlap.
        self._slight_work = 0 if options.for_compiler else min(self.pacer.few_threads, LONG_WORK)
        self._join(device)
        self.residence = Residence(device, words, self.pool, traffic, self.recover, not options.for_compiler)
        self.is_interrupted = self.residence.is_interrupted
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
            unheard = [step for step in self.overlap.steps if step]
            self.overlap.after_loss(failure, self.residence.move_to(self.device, self.pool, failure, unheard))

    def run(self, job: Job, in_pieces: bool = False, overlaps: bool = False) -> str | None:
        """Run the job and note its fault, if any. Or leave its arrays as they were, and say why."""
        if self.overlap.apart:
            self.overlap.join()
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
                device.queue.tally = self.counters
                return self._run_in_pieces(job, pipeline) if in_pieces else self._run(job, pipeline, overlaps)
        except VulkanError as failure:
            return self._refusal(job, failure)

    def _refusal(self, job: Job, failure: VulkanError) -> str:
        if self.device.usable and isinstance(failure, OutOfDeviceMemory | Unsupported):
            self.residence.forget_unfilled(job.arrays)
            return (NoRoom if isinstance(failure, OutOfDeviceMemory) else str)(failure)
        if self.device.usable or self.is_interrupted():
            self.residence.drop_copies(job.arrays)
            if self._options.forces_device or self.is_interrupted():
                raise FlowFault(f"{self.device.name} failed: {failure}") from None
        else:
            self.recover()
        return str(failure)

    def _run(self, job: Job, pipeline: Pipeline, overlaps: bool) -> str | None:
        overlap = self.overlap
        if job.work < self._slight_work and not (
            pipeline.loops or overlap.calls or job.flags & layout.KERNEL_UNCHECKED
        ):
            self.residence.point_views(job)
            if status := self.run_now(job, pipeline, self.is_interrupted):
                self._note_fault(status)
            self._trace(job, pipeline, job.threads)
            return None
        seconds = self.pacer.seconds_of(job, pipeline)
        is_slow, may_cut = seconds > self.pacer.quick_seconds, pipeline.loops and self.device.cuts_loops
        is_sure = not (pipeline.may_part or is_slow or may_cut) and job.flags & layout.KERNEL_UNCHECKED
        if overlaps and not is_sure:
            has_plan = is_slow and self._options.wants_plan  # which has to hear at once of a fallback
            overlaps = (is_slow or not may_cut) and not has_plan and overlap.may_leave(job, pipeline, seconds)
        if overlap.calls and not overlaps and not self._has_caught_up():
            return _LOST
        reach = self.residence.point_views(job, waits=not overlaps)
        if overlaps and overlap.is_unsure(reach, pipeline.may_part) and pipeline.loops and may_loop_long(job):
            if not self._has_caught_up():  # on such values it might never end
                return _LOST
            overlap.is_unsure(reach, pipeline.may_part)
        if is_slow or may_cut:
            pace = self.pacer.pace_of(job, pipeline, self.blocks_of(job)[0]) if is_slow else None
            if overlaps and overlap.run_apart(CarefulRun(self, job.detached(), pipeline, pace)):
                return None
            return self._run_with_care(CarefulRun(self, job, pipeline, pace)) if self._has_caught_up() else _LOST
        if self._options.for_compiler:
            self._record(job, pipeline, partial(self._note_late, job.kernel), seconds)
        elif is_sure:
            self._record(job, pipeline, partial(self._note_late, job.kernel), seconds, reach)
            if overlaps and (job.work >= _STARTED_WORK or self._words[layout.IS_AHEAD]):
                overlap.start()
            elif job.work >= _STARTED_WORK:
                self.device.start()
            self._trace(job, pipeline, job.threads)
        elif overlaps:
            call, listener = overlap.listener(job)
            self._record(job, pipeline, listener, seconds, reach)
            overlap.start(may_share=job.threads < _FILLING_THREADS and seconds > LONG_SECONDS)
            overlap.leave(call, self._trace(job, pipeline, job.threads), pipeline.may_part)
        else:
            self._run_known(job, pipeline, seconds)
        return None

    def _has_caught_up(self) -> bool:
        """False if the device was lost meanwhile."""
        losses = self._losses
        self.overlap.catch_up()
        return self._losses == losses

    def _run_known(self, job: Job, pipeline: Pipeline, seconds: float) -> None:
        """The lineage is noted only once it has run, so a launch that stops a device is never repeated."""
        started = time.perf_counter()
        if status := self.run_now(job, pipeline, self.is_interrupted, seconds=seconds):
            self._note_fault(status)
        if time.perf_counter() - started > 2 * self.pacer.quick_seconds:
            self.pacer.forget(job.number)
        self._trace(job, pipeline, job.threads)

    def _note_fault(self, status: Status) -> None:
        self._words.put(layout.JOB_FAULT, status.as_words())
        self.residence.clear_outputs()

    def action_of(self, job: Job, pipeline: Pipeline, piece: int) -> Action:
        threads = range(job.first, job.threads, piece or 1)
        return launch_again, pipeline.spirv, bytes(job.arguments), job.uses[1::3], threads, *self.blocks_of(job)

    def _trace(self, job: Job, pipeline: Pipeline, piece: int) -> Step | None:
        if self._words[layout.JOB_FAULT] != layout.NO_THREAD:
            self.residence.lineage.spoil(job.written())
        elif not self._options.for_compiler:
            return self.residence.lineage.note(self.action_of(job, pipeline, piece), job.uses[0::3], job.uses[2::3])
        return None

    def _run_in_pieces(self, job: Job, pipeline: Pipeline) -> str | None:
        """The host's copies must be current. A piece that failed is not fetched."""
        if not self._has_caught_up():
            return _LOST
        pieces, threads = Pieces(job, self._words, self.residence), job.threads
        seconds = self.pacer.seconds_of(job, pipeline)
        try:
            for piece in pieces:
                is_slow = seconds * (piece.threads - piece.first) / threads > self.pacer.quick_seconds
                run = CarefulRun(
                    self, piece, pipeline, self.pacer.pace_of(piece, pipeline, WORKGROUP) if is_slow else None
                )
                self.run_counted(run, undo=lambda: None)  # what a piece writes, it writes whole
                if run.refusal:
                    return run.refusal
                if run.fault:
                    self._note_fault(run.fault)
                    break
            return None
        finally:
            pieces.free()

    def can_cut(self, job: Job, refusal: str) -> bool:
        return isinstance(refusal, NoRoom) and bool(windows_of(job, self._words, self.pool.capacity))

    def wait(self) -> None:
        try:
            self.device.finish(self.is_interrupted)
        except VulkanError:
            if self.device.usable or self.is_interrupted():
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

    def known_pipeline(self, job: Job) -> Pipeline | None:
        return self._pipelines.get(job.number)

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
        self.pacer.forget(kernel_number)
        for pipelines in (self._pipelines, self._metered):
            if pipeline := pipelines.pop(kernel_number, None):
                with suppress(VulkanError):  # the collector cannot take an error; the next use of the device gives it
                    self.device.release(pipeline)

    def _record(
        self, job: Job, pipeline: Pipeline, on_trouble: Listener, seconds: float, reach: Reach | None = None
    ) -> None:
        """It is expected to take so many seconds."""
        (block, waits), device = self.blocks_of(job), self.device
        if device.queue.listed_seconds + seconds > self.pacer.submission_seconds:
            device.queue.submit()
        while True:
            try:
                device.record(
                    pipeline, job.arguments, job.threads, block, waits, job.first, on_trouble, self.pool, reach
                )
                break
            except OutOfDeviceMemory:  # for its status
                if not self.residence.evict_one(job.arrays):
                    raise
        device.queue.listed_seconds += seconds
        if self._options.for_compiler:
            self.counters.compiler_dispatches += 1
        else:
            self.counters.dispatches += 1

    def run_now(
        self, job: Job, pipeline: Pipeline, abandon: Callable[[], bool], is_metered: bool = False, seconds: float = 0.0
    ) -> Status | None:
        """Gives what went wrong, if anything."""
        self._record(job, pipeline, self._troubles.append, seconds)
        self.device.finish(abandon)
        status = self._troubles.pop() if self._troubles else None
        if status and status.cut and not (is_metered or self.device.cuts_loops):
            raise VulkanError("the driver cut a loop short, though it had run a longer one")
        return status

    def run_counted(
        self, run: CarefulRun, undo: Callable[[], object], redo: Callable[[], object] | None = None
    ) -> None:
        """Its pieces count as one launch."""
        counters = self.counters
        program, compiler = counters.dispatches, counters.compiler_dispatches
        try:
            run.run(undo, redo)
        finally:
            counters.dispatches = min(counters.dispatches, program + 1)
            counters.compiler_dispatches = min(counters.compiler_dispatches, compiler + 1)

    def _run_with_care(self, run: CarefulRun) -> str | None:
        """If a loop is cut short, by the driver or by its meter, the writes are undone."""
        job, written, residence = run.job, run.job.written(), self.residence
        backups = residence.back_up(written, job.arrays) if run.may_be_cut else None

        def free_backups() -> None:
            while backups:
                backups.popitem()[1].free()

        def undo() -> None:
            self._undo(written, backups)
            residence.forget_unfilled(job.arrays)
            free_backups()

        def redo() -> None:
            assert backups is not None
            residence.point_views(job)
            backups.update(residence.back_up(written, job.arrays))

        try:
            self.run_counted(run, undo, redo)
        except VulkanError:
            if self.device.usable:  # so earlier pieces have left their writes
                self._undo(written, backups)
            raise
        finally:
            free_backups()
        if run.fault:
            self._note_fault(run.fault)
        elif run.pace and not run.refusal:
            self.pacer.remember(job, run.pace)
        if not run.refusal:
            self._trace(job, run.pipeline, run.pace.safe_piece if run.pace else job.threads)
        return run.refusal

    def _undo(self, written: set[int], backups: dict[int, Buffer] | None) -> None:
        if backups is not None:
            self.residence.restore(written, backups)
        else:
            self.residence.lineage.spoil(written)
            self.residence.drop_copies(written)

    def with_meter(self, job: Job, pipeline: Pipeline) -> Pipeline:
        if job.number not in self._metered:
            with costs.preparing:
                self._metered[job.number] = self.device.pipeline(metered(pipeline.spirv), pipeline.lasting)
        return self._metered[job.number]

    def compile_grid(self, job: Job, pipeline: Pipeline) -> None:
        with costs.preparing:
            self.device.grid(pipeline, job.first, job.threads, *self.blocks_of(job))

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
                    self.device.finish(self.is_interrupted)
                self.residence.close()
                for number in list(self._pipelines):
                    self.forget(number)
            finally:
                self._leave()
