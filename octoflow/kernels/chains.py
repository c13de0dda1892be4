"""Launches that stdlib/gpu.flow has recorded, and their replay on a device."""

from __future__ import annotations

from functools import partial
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from octoflow.kernels import layout
from octoflow.kernels.job import Job
from octoflow.kernels.lineage import run_again

if TYPE_CHECKING:
    from collections.abc import Callable

    from octoflow.kernels.code import Code
    from octoflow.kernels.job import Words
    from octoflow.kernels.lineage import Action
    from octoflow.kernels.modules import Guest
    from octoflow.kernels.offload import Offload
    from octoflow.vulkan import Status
    from octoflow.vulkan.sequence import Sequence


UNPACED = "its launches are long, or have yet to be timed"


class _Launch(NamedTuple):
    kernel: int
    guest: Guest | None
    flags: int
    arguments: bytes
    uses: bytes
    work: int


class _Part:
    """Launches that fit in one submission."""

    def __init__(self, sequence: Sequence) -> None:
        self.sequence = sequence
        self.seconds = 0.0
        self.views: list[tuple[int, int]] = []  # a word of the sequence's arguments, and its array

    def point_views(self, addresses: dict[int, int]) -> None:
        with memoryview(self.sequence.arguments).cast("Q") as words:
            for word, array in self.views:
                words[word] = addresses[array]
        self.sequence.send()


class Chain:
    """The program keeps its arrays alive, and has checked before a replay that they still have their form."""

    def __init__(self, words: Words, code: Code, on_trouble: Callable[[Chain, int, Status], object]) -> None:
        self.launches: list[_Launch] = []
        self.arrays: dict[int, bool] = {}  # with whether it is written
        self._actions: list[tuple[Action, list[int]]] = []
        self.flags = 0  # of all its kernels
        self.queue = 0  # that it was last given to
        self._words = words
        self._code = code
        self._on_trouble = on_trouble
        self._seconds: dict[int, float] = {}  # by launch, what was expected of it just after it last ran alone
        self._parts: list[_Part] = []
        self._addresses: list[int] | None = None  # of the arrays, as the device last heard them
        self._refusal: str | None = None  # that will not change

    def add(self, job: Job) -> None:
        uses = self._words[layout.JOB_USES]
        listed = self._words.bytes[uses : uses + 8 * len(job.uses)]
        guest = self._code.guest_numbered(job.number)
        visited = job.arrays if job.flags & layout.KERNEL_LOOPS else ()
        work = job.threads + sum(self._words[array + layout.ARRAY_LENGTH] for array in visited)  # as a run sets it
        self.launches.append(_Launch(job.kernel, guest, job.flags, bytes(job.arguments), bytes(listed), work))
        for array, is_written in zip(job.arrays, job.uses[2::3], strict=True):
            self.arrays[array] = self.arrays.get(array, False) or is_written != 0
        self.flags |= job.flags

    def restore(self, index: int) -> int:
        """Make a launch the current job again. Gives its kernel. The room for a job's arguments never shrinks."""
        launch, words = self.launches[index], self._words
        if launch.guest:
            self._code.move_in(launch.guest)
        start = words[layout.JOB_ARGUMENTS]
        words.bytes[start : start + len(launch.arguments) + len(launch.uses)] = launch.arguments + launch.uses
        words[layout.JOB_KERNEL], words[layout.JOB_ARGUMENT_BYTES] = launch.kernel, len(launch.arguments)
        words[layout.JOB_USES] = start + len(launch.arguments)
        words[layout.JOB_USE_COUNT] = len(launch.uses) // layout.USE_SIZE
        words[layout.JOB_WORK] = launch.work
        return launch.kernel

    def note_run(self, offload: Offload, index: int) -> None:
        """The launch has just run alone. The pacer remembers only a few of a kernel's, and a chain may have more."""
        self.restore(index)
        job = Job(self._words, 0)
        if pipeline := offload.known_pipeline(job):
            self._seconds[index] = offload.pacer.seconds_of(job, pipeline)

    def run(self, offload: Offload) -> str | None:
        """Submit every launch, or none and say why."""
        if self._parts and self._parts[0].sequence.device is not offload.device:  # after a fork or a loss
            self.close()
        if not self._parts and (refusal := self._refusal or self._prepare(offload)):
            return refusal
        addresses, queue = offload.residence.gather(self.arrays), offload.device.queue
        if addresses != self._addresses:
            for part in self._parts:
                part.point_views(dict(zip(self.arrays, addresses, strict=True)))
            self._addresses = addresses
        for part in self._parts:
            if queue.listed_seconds + part.seconds > offload.pacer.submission_seconds:
                queue.submit()
            part.sequence.run()
            queue.submit()
        offload.residence.lineage.note((run_again, self._actions), list(self.arrays), self.arrays.values())
        return None

    def _prepare(self, offload: Offload) -> str | None:
        from octoflow.vulkan.sequence import Sequence

        self._addresses, self._actions, is_ready = None, [], False
        positions, parts = {array: position for position, array in enumerate(self.arrays)}, self._parts
        try:
            for index in range(len(self.launches)):
                self.restore(index)
                job = Job(self._words, 0)
                pipeline = offload.pipeline_of(job)
                if pipeline.loops and offload.device.cuts_loops:
                    self._refusal = "the driver may cut its loops short"
                    return self._refusal
                seconds = min(offload.pacer.seconds_of(job, pipeline), self._seconds.get(index, inf))
                if seconds > offload.pacer.quick_seconds:
                    return UNPACED
                if not parts or parts[-1].seconds + seconds > offload.pacer.submission_seconds:
                    parts.append(_Part(Sequence(offload.device, offload.pool, partial(self._note_trouble, index))))
                part = parts[-1]
                at = part.sequence.add(pipeline, bytes(job.arguments), job.threads, *offload.blocks_of(job))
                part.seconds += seconds
                part.views += [(at + offset >> 3, array) for array, offset in zip(job.arrays, job.offsets, strict=True)]
                action = offload.action_of(job, pipeline, job.threads)
                self._actions.append((action, [positions[array] for array in job.arrays]))
            is_ready = True
            return None
        finally:
            if not is_ready:
                self.close()

    def _note_trouble(self, first: int, index: int, status: Status) -> None:
        self._on_trouble(self, first + index, status)

    def close(self) -> None:
        while self._parts:
            self._parts.pop().sequence.close()
