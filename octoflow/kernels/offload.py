"""Runs launches on a Vulkan device.

A program's launch is waited for, so that its fault is raised at the call, where `try` expects it. The compiler's are
only recorded until the host reads a result: a fault in one is an internal error, which nothing catches. So are those of
the library that cannot fail. A driver that cuts loops short must be checked after every launch that has one.
"""

from __future__ import annotations

import atexit
import threading
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from bootstrap.errors import FlowFault
from octoflow.kernels import costs, layout
from octoflow.kernels.pieces import Pieces, windows_of
from octoflow.kernels.residence import Residence
from octoflow.kernels.workers import usable_cores
from octoflow.vulkan import OutOfDeviceMemory, Unsupported, VulkanError, open_device

if TYPE_CHECKING:
    from octoflow.kernels.code import Code
    from octoflow.kernels.job import Job, Words
    from octoflow.kernels.options import KernelOptions
    from octoflow.kernels.traffic import Traffic
    from octoflow.vulkan import Device, Pipeline, Status
    from octoflow.vulkan.reports import Listener

WORKGROUP = 128  # where the kernel has no barrier, so that its blocks need not be workgroups
_LONG_WORK = 1 << 25  # a launch of so much does not leave an idle device waiting while the next is prepared
_COMPILER_ARGUMENTS = 1 << 20  # for all that it lists between two reads
_FRONT_END_KERNELS = 16  # a compilation that needs more than these will need most of the rest
_CUT_SHORT = "the driver cut a long loop short"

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
        self.device = device
        self.pool = device.pools.join(options.quota)
        self.pool.on_quiet.append(self._ask_for_collection)
        self.residence = Residence(device, words, self.pool, traffic)
        self._is_interrupted = self.residence.is_interrupted
        self._troubles: list[Status] = []
        self._words = words
        self._options = options
        self._code = code
        self._pipelines: dict[int, Pipeline] = {}
        self._is_closed = False
        if options.for_compiler and options.quota.limit is None:
            with device.lock, suppress(VulkanError):
                device.queue.widen(_COMPILER_ARGUMENTS)

    def run(self, job: Job, in_pieces: bool = False) -> str | None:
        """Run the job and note its fault, if any. Or leave its arrays as they were, and say why."""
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
        except (OutOfDeviceMemory, Unsupported) as refusal:
            self.residence.forget_unfilled(job.arrays)
            return (NoRoom if isinstance(refusal, OutOfDeviceMemory) else str)(refusal)
        except VulkanError as failure:
            self.residence.abandon()
            if self._options.forces_device or self.residence.is_interrupted():
                raise FlowFault(f"{device.name} failed: {failure}") from None
            return str(failure)

    def _run(self, job: Job, pipeline: Pipeline) -> str | None:
        self.residence.point_views(job)
        if pipeline.loops and self.device.cuts_loops:
            return self._run_with_backups(job, pipeline)
        if self._options.for_compiler:
            self._record(job, pipeline, partial(self._note_late, job.kernel))
        elif pipeline.may_part or not job.flags & layout.KERNEL_UNCHECKED:
            self._run_now(job, pipeline)
        else:
            self._record(job, pipeline, partial(self._note_late, job.kernel))
            if job.work >= _LONG_WORK:
                self.device.start()
        return None

    def _run_in_pieces(self, job: Job, pipeline: Pipeline) -> str | None:
        """The host's copies must be current. A piece that failed is not fetched."""
        pieces = Pieces(job, self._words, self.residence)
        try:
            for piece in pieces:
                if not self._run_now(piece, pipeline):
                    return _CUT_SHORT
                if self._words[layout.JOB_FAULT] != layout.NO_THREAD:
                    break
            return None
        finally:
            pieces.free()

    def can_cut(self, job: Job, refusal: str) -> bool:
        return isinstance(refusal, NoRoom) and bool(windows_of(job, self._words, self.pool.capacity))

    def wait(self) -> None:
        self.device.finish(self._is_interrupted)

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
        if pipeline := self._pipelines.pop(kernel_number, None):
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

    def _run_now(self, job: Job, pipeline: Pipeline) -> bool:
        """False if a loop was cut short."""
        self._record(job, pipeline, self._troubles.append)
        self.device.finish(self._is_interrupted)
        if not self._troubles:
            return True
        status = self._troubles.pop()
        cut = status.cut
        if cut and not self.device.cuts_loops:
            raise VulkanError("the driver cut a loop short, though it had run a longer one")
        if not cut:
            self._words.put(layout.JOB_FAULT, status.as_words())
            self.residence.clear_outputs()
        return not cut

    def _run_with_backups(self, job: Job, pipeline: Pipeline) -> str | None:
        backups = self.residence.back_up(job.written(), job.arrays)
        try:
            if self._run_now(job, pipeline):
                return None
            self.residence.restore(job.written(), backups)
            self.residence.forget_unfilled(job.arrays)
            return _CUT_SHORT
        finally:
            for backup in backups.values():
                backup.free()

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
            self.pool.on_quiet.remove(self._ask_for_collection)
            try:
                if self.device.usable:
                    self.device.finish(self._is_interrupted)
                self.residence.close()
                for number in list(self._pipelines):
                    self.forget(number)
            finally:
                self.device.pools.leave(self.pool)
