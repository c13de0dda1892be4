"""Runs launches on a Vulkan device."""

from __future__ import annotations

import atexit
import threading
from typing import TYPE_CHECKING

from bootstrap.errors import FlowFault
from octoflow.kernels import layout
from octoflow.kernels.residence import Residence
from octoflow.vulkan import OutOfDeviceMemory, Unsupported, VulkanError, open_device

if TYPE_CHECKING:
    from octoflow.kernels.code import Code
    from octoflow.kernels.job import Job, Words
    from octoflow.kernels.options import KernelOptions
    from octoflow.vulkan import Device, Pipeline, Status

_WORKGROUP = 128  # where the kernel has no barrier, so that its blocks need not be workgroups

_devices: dict[str | int, Device | None] = {}
_opening = threading.Lock()


def shared_device(choice: str | int) -> Device | None:
    """The compiler and every program in a process use one device, since opening it is slow."""
    with _opening:
        known = _devices.get(choice)
        if choice not in _devices or (known is not None and not known.usable):
            try:
                known = _devices[choice] = open_device(choice)
            except VulkanError as error:
                raise FlowFault(str(error)) from None
            if known is not None:
                atexit.register(known.close)
        return known


class Offload:
    """One machine's use of a device."""

    def __init__(self, device: Device, words: Words, options: KernelOptions, code: Code) -> None:
        self.device = device
        self.residence = Residence(device, words, options)
        self._words = words
        self._options = options
        self._code = code
        self._pipelines: dict[int, Pipeline] = {}

    def run(self, job: Job) -> str | None:
        """Run the job and note its fault, if any. Or leave its arrays as they were, and say why."""
        try:
            status = self._dispatch(job, self._pipeline(job))
        except (OutOfDeviceMemory, Unsupported) as refusal:
            self.residence.forget_zeros(job)
            return str(refusal)
        except VulkanError as failure:
            self.residence.abandon()
            if self._options.forces_device or self._is_interrupted():
                raise FlowFault(f"{self.device.name} failed: {failure}") from None
            return str(failure)
        if status.cut:
            self.residence.forget_zeros(job)
            return "the driver cut a long loop short"
        self.residence.keep_results(job)
        if fault := status.fault:
            for index, word in enumerate((fault.thread, fault.code, fault.x, fault.y, fault.site, fault.via)):
                self._words[layout.JOB_FAULT + 8 * index] = word
        return None

    def _pipeline(self, job: Job) -> Pipeline:
        if job.number not in self._pipelines:
            if self.device.cuts_loops is None:
                self.device.probe(self._code.probe())
            self._pipelines[job.number] = self.device.pipeline(self._code.spirv(job.number))
        return self._pipelines[job.number]

    def _dispatch(self, job: Job, pipeline: Pipeline) -> Status:
        arguments = job.argument_block()
        with memoryview(arguments).cast("Q") as words:
            for offset, array in job.views:
                words[offset >> 3] = self.residence.buffer_of(array, job.sizes[array], job.sizes).address
        backups = self.residence.back_up(job.written, job.sizes) if self.device.cuts_loops else {}
        try:
            waits = bool(job.flags & layout.KERNEL_WAITS)
            block = job.block if waits else _WORKGROUP
            status = self.device.dispatch(
                pipeline, arguments, job.threads, block, waits, first=job.first, abandon=self._is_interrupted
            )
            if self._options.for_compiler:
                self._options.counters.compiler_dispatches += 1
            else:
                self._options.counters.dispatches += 1
            if status.cut and not self.device.cuts_loops:
                raise VulkanError("the driver cut a loop short, though it had run a longer one")
            if status.cut:
                self.residence.restore(job.written, backups)
            return status
        finally:
            for backup in backups.values():
                backup.free()

    def _is_interrupted(self) -> bool:
        return self._words[layout.INTERRUPT] != 0
