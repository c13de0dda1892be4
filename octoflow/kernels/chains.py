"""Launches that stdlib/gpu.flow has recorded, and their replay on a device."""

from __future__ import annotations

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


class _Launch(NamedTuple):
    kernel: int
    guest: Guest | None
    flags: int
    arguments: bytes
    uses: bytes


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
        self._sequence: Sequence | None = None
        self._views: list[tuple[int, int]] = []  # a word of the sequence's arguments, and its array
        self._addresses: list[int] | None = None  # of the arrays, as the device last heard them
        self._refusal: str | None = None  # that will not change

    def add(self, job: Job) -> None:
        uses = self._words[layout.JOB_USES]
        listed = self._words.bytes[uses : uses + 8 * len(job.uses)]
        guest = self._code.guest_numbered(job.number)
        self.launches.append(_Launch(job.kernel, guest, job.flags, bytes(job.arguments), bytes(listed)))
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
        return launch.kernel

    def run(self, offload: Offload) -> str | None:
        """Submit every launch, or none and say why."""
        if self._sequence and self._sequence.device is not offload.device:  # after a fork or a loss
            self.close()
        if self._sequence is None and self._refusal is None:
            self._refusal = self._prepare(offload)
        if self._sequence is None:
            return self._refusal
        addresses = offload.residence.gather(self.arrays)
        if addresses != self._addresses:
            by_array = dict(zip(self.arrays, addresses, strict=True))
            with memoryview(self._sequence.arguments).cast("Q") as words:
                for word, array in self._views:
                    words[word] = by_array[array]
            self._sequence.send()
            self._addresses = addresses
        self._sequence.run()
        offload.device.queue.submit()
        offload.residence.lineage.note((run_again, self._actions), list(self.arrays), self.arrays.values())
        return None

    def _prepare(self, offload: Offload) -> str | None:
        from octoflow.vulkan.sequence import Sequence

        sequence = Sequence(offload.device, offload.pool, lambda index, status: self._on_trouble(self, index, status))
        self._views, self._addresses, self._actions = [], None, []
        positions = {array: position for position, array in enumerate(self.arrays)}
        try:
            for index in range(len(self.launches)):
                self.restore(index)
                job = Job(self._words, 0)
                pipeline = offload.pipeline_of(job)
                if pipeline.loops and offload.device.cuts_loops:
                    return "the driver may cut its loops short"
                at = sequence.add(pipeline, bytes(job.arguments), job.threads, *offload.blocks_of(job))
                action = offload.action_of(job, pipeline, job.threads)
                self._actions.append((action, [positions[array] for array in job.arrays]))
                self._views += [
                    (at + offset >> 3, array) for array, offset in zip(job.arrays, job.offsets, strict=True)
                ]
            self._sequence = sequence
            return None
        finally:
            if self._sequence is None:
                sequence.close()

    def close(self) -> None:
        sequence, self._sequence = self._sequence, None
        if sequence:
            sequence.close()
