"""Lets a program get ahead of the device, so that the CPU works while a long launch or upload runs.

Outside any `try`, a kernel's fault ends the program. So such a launch need not be waited for, provided that nothing
which follows it is seen until it is known to have gone well. The program *catches up* before any output or service with
an effect, before it touches the device's arrays, and as it ends. If a launch has failed by then, the stack and the
output are put back as they were at its call, and its error is raised from there, past any `try` entered since.

A quick launch is only recorded. One that needs a pace runs *apart*, on a thread of its own, until the device is next
needed. If the device has to give that one up, the CPU runs it on copies of the device's buffers.
"""

from __future__ import annotations

import time
from _thread import start_new_thread
from contextlib import suppress
from functools import partial
from math import inf
from threading import Event
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from octoflow import trace
from octoflow.engine import Trap
from octoflow.kernels import layout
from octoflow.machine.layout import OUTPUT_USED, STACK_START
from octoflow.vulkan import OutOfDeviceMemory, VulkanError

if TYPE_CHECKING:
    from octoflow.kernels.careful import CarefulRun
    from octoflow.kernels.code import Code
    from octoflow.kernels.job import Job, Words
    from octoflow.kernels.lineage import Step
    from octoflow.kernels.modules import Guest
    from octoflow.kernels.offload import Offload
    from octoflow.vulkan import Buffer, Pipeline, Status
    from octoflow.vulkan.commands import Reach
    from octoflow.vulkan.reports import Listener

LONG_WORK, _MANY_LOOPS = 1 << 18, 1024  # a shorter launch is over before the CPU could get much done
LONG_SECONDS = 0.001
_MOST_UNHEARD = 256
_MOST_STACK_BYTES = 64 << 10
_GLANCE_SECONDS = 0.0002
_FAULT_WORDS = 6


class _Call(NamedTuple):
    """What it takes to raise a launch's error later."""

    number: int
    kernel: int
    guest: Guest | None
    stack: bytes
    output: int


class _Apart:
    """A careful run on its own thread. `views` has each array's offset in the arguments, its buffer and its size."""

    def __init__(self, offload: Offload, run: CarefulRun, call: _Call, words: Words) -> None:
        job, residence = run.job, offload.residence
        self.run, self.call = run, call
        self.views = [
            (at, residence.buffer_of(a), words.size(a)) for a, at in zip(job.arrays, job.offsets, strict=True)
        ]
        self.written = {residence.buffer_of(array): words.size(array) for array in job.written()}
        self.backups: dict[Buffer, Buffer] = {}
        self.action = list(offload.action_of(job, run.chosen, run.pace.piece if run.pace else job.threads))
        self.error: BaseException | None = None
        self.has_begun, self.has_ended = Event(), Event()
        self._offload = offload
        spans = trace.recorder.open_spans() if trace.recorder else []
        self.name, self._details = (spans[-1].name, dict(spans[-1].details)) if spans else ("", {})

    def back_up(self) -> None:
        """And take all else that the thread needs, since it cannot evict."""
        device, residence, arrays = self._offload.device, self._offload.residence, self.run.job.arrays
        if not self._offload.pool.statuses:
            self._offload.pool.statuses.append(device.reports.new_status(self._offload.pool))
        for array in self.run.job.written().difference(residence.uncleared) if self.run.may_be_cut else ():
            buffer = residence.buffer_of(array)
            self.backups[buffer] = residence.allocate(buffer.size, arrays)
            device.copy(buffer, self.backups[buffer], self.written[buffer])

    def _undo(self) -> None:
        for buffer, backup in self.backups.items():
            self._offload.device.copy(backup, buffer, self.written[buffer])

    def work(self) -> None:
        try:
            with self._offload.device.lock, trace.span("launch", self.name, **self._details):
                self._offload.device.queue.tally = self._offload.counters
                self._offload.residence.finish_sending()
                self.has_begun.set()
                self._offload.run_counted(self.run, self._undo)
        except BaseException as error:  # noqa: BLE001 - the program's thread deals with it
            self.error = error
        finally:
            self.has_begun.set()
            self.has_ended.set()


class Overlap:
    """Its errors are traps, which no `try` catches."""

    def __init__(self, offload: Offload, words: Words, code: Code) -> None:
        self._offload, self._words, self._code = offload, words, code
        self.calls: list[_Call] = []  # that have not been heard from
        self.steps: list[Step | None] = []  # of those that can fail
        self._unsure: set[int] = set()  # the buffers that those write, and those that are made from them
        self.apart: _Apart | None = None
        self._failure: tuple[_Call, tuple[int, ...]] | None = None
        self._refused: set[int] = set()  # kernels that the CPU has had to take over
        self._is_feeding = False

    def may_leave(self, job: Job, pipeline: Pipeline, seconds: float) -> bool:
        """Whether the launch is worth not waiting for, and nothing needs its outcome at the call."""
        is_long = job.work >= LONG_WORK or (
            pipeline.loops and (job.threads >= _MANY_LOOPS or LONG_SECONDS < seconds < inf)
        )
        if not (is_long or self.calls) or job.flags & layout.KERNEL_PRINTS or job.first or not job.uses:
            return False
        if pipeline.may_part:
            # Unchecked kernels may trust what the library's own have made. A fused one makes only the program's values.
            is_trusted = job.flags & layout.KERNEL_IN_LIBRARY and not self._code.guest_numbered(job.number)
            if is_trusted or self._words[layout.TRY_DEPTH]:
                return False
        is_shallow = self._words[layout.DEVICE_STACK] - STACK_START <= _MOST_STACK_BYTES
        return is_shallow and len(self.calls) < _MOST_UNHEARD and job.number not in self._refused

    def is_unsure(self, reach: Reach, may_fail: bool) -> bool:
        """Whether a launch could meet what a failed one has left. Notes that of what it writes."""
        read, written = reach
        is_unsure = not (self._unsure.isdisjoint(read) and self._unsure.isdisjoint(written))
        if is_unsure or may_fail:
            self._unsure.update(written)
        return is_unsure

    def _forget_calls(self) -> None:
        self.calls.clear()
        self.steps.clear()
        self._unsure.clear()

    def _new_call(self, job: Job) -> _Call:
        stack = self._words.bytes[STACK_START : self._words[layout.DEVICE_STACK]].tobytes()
        return _Call(job.number, job.kernel, self._code.guest_numbered(job.number), stack, self._words[OUTPUT_USED])

    def listener(self, job: Job) -> tuple[_Call, Listener]:
        call = self._new_call(job)
        return call, partial(self._note_trouble, call)

    def _note_trouble(self, call: _Call, status: Status) -> None:
        """Only the first counts, as later kernels ran on what it left."""
        self._failure = self._failure or (call, status.as_words())

    def leave(self, call: _Call, step: Step | None, may_fail: bool) -> None:
        self.calls.append(call)
        if may_fail:
            self.steps.append(step)
        self._words[layout.IS_AHEAD] = 1

    def run_apart(self, run: CarefulRun) -> bool:
        """False if there is no room for that, or no thread. The job must be detached."""
        job, residence = run.job, self._offload.residence
        apart = _Apart(self._offload, run, self._new_call(job), self._words)
        try:
            apart.back_up()
            start_new_thread(apart.work, ())  # it begins once this request lets go of the device
        except (OutOfDeviceMemory, RuntimeError):
            for backup in apart.backups.values():
                backup.free()
            return False
        self.apart, residence.held = apart, list(apart.backups.values())
        self.leave(apart.call, residence.lineage.note(apart.action, job.arrays, job.uses[2::3]), run.pipeline.may_part)
        return True

    def start(self, may_share: bool = False) -> None:
        """Have the device begin what has been recorded: now if it is free, or else as soon as it is.

        What `may_share` the device waits a moment for company, since only one submission's kernels run together.
        """
        device = self._offload.device
        if self.apart:
            return
        with device.lock:
            if not device.usable or not device.queue.has_listed:
                return
            if not may_share and device.queue.is_idle():
                device.queue.submit()
            elif not self._is_feeding:
                with suppress(RuntimeError):  # it then starts with the next wait
                    start_new_thread(self._feed, ())
                    self._is_feeding = True

    def _feed(self) -> None:
        """A submission that had to wait for the device would hold up the program's next launch."""
        device = self._offload.device
        while True:
            time.sleep(_GLANCE_SECONDS)
            with device.lock, suppress(VulkanError):  # the program will hear of it
                if not device.usable or not device.queue.has_listed:
                    self._is_feeding = False
                    return
                device.start()

    def before_releasing(self, arrays: list[int]) -> None:
        if self.apart and not self._offload.residence.sending.isdisjoint(arrays):
            self.apart.has_begun.wait()

    def join(self) -> None:
        """Wait for the launch that runs apart."""
        apart, self.apart = self.apart, None
        if apart is None:
            return
        apart.has_ended.wait()
        offload, run = self._offload, apart.run
        held, offload.residence.held = offload.residence.held or [], None
        try:
            if apart.error:
                raise apart.error
            if run.refusal and not self._failure:
                self._run_on_cpu(apart)
            elif run.fault:
                self._note_trouble(apart.call, run.fault)
            elif run.pace and not run.refusal:
                offload.pacer.remember(run.job, run.pace)
                apart.action[:] = offload.action_of(run.job, run.pipeline, run.pace.safe_piece)
            self._forget_calls()
        except VulkanError as error:
            self._despite(error)
        finally:
            for buffer in held:
                buffer.free()
        self._raise_failure()

    def _run_on_cpu(self, apart: _Apart) -> None:
        """The program is in the middle of something else, so its job and its arrays' storage are left as they are."""
        words, job, device, counters = self._words, apart.run.job, self._offload.device, self._offload.counters
        self._refused.add(job.number)
        counters.fallbacks += 1
        top = words[layout.DEVICE_STACK] + _MOST_STACK_BYTES
        present = words.bytes[layout.JOB_MOVABLE : layout.JOB_FAULT + 8 * _FAULT_WORDS].tobytes()
        arguments = self._code.call_runtime("scratch_block", top, len(job.arguments))
        words.bytes[arguments : arguments + len(job.arguments)] = job.arguments
        copies: dict[Buffer, int] = {}
        for offset, buffer, size in apart.views:
            if buffer not in copies:
                copies[buffer] = self._code.call_runtime("scratch_block", top, size)
                device.download(buffer, words.base + copies[buffer], size, abandon=self._offload.is_interrupted)
                counters.bytes_downloaded += size
            words[arguments + offset] = copies[buffer]
        words.put(layout.JOB_MOVABLE, (0, job.kernel, arguments))
        words[layout.JOB_FAULT] = layout.NO_THREAD
        with trace.span("cpu", apart.name):
            self._code.run_on_cpu(apart.call.guest, top, job.first)
        if words[layout.JOB_FAULT] != layout.NO_THREAD:
            self._failure = apart.call, tuple(words.run(layout.JOB_FAULT, _FAULT_WORDS))
        words.bytes[layout.JOB_MOVABLE : layout.JOB_MOVABLE + len(present)] = present
        for buffer, size in apart.written.items():
            device.upload(buffer, words.base + copies[buffer], size)
            counters.bytes_uploaded += size
        self._offload.residence.spoil(apart.written)

    def catch_up(self) -> None:
        self.join()
        offload = self._offload
        if self.calls:
            started = time.perf_counter()
            try:
                offload.device.finish(offload.is_interrupted)
            except VulkanError as error:
                self._despite(error)
            if time.perf_counter() - started > 2 * offload.pacer.submission_seconds:
                for call in self.calls:
                    offload.pacer.forget(call.number)
            self._raise_failure()
            self._forget_calls()
        if offload.residence.sending:
            offload.residence.finish_sending()
        self._words[layout.IS_AHEAD] = 0

    def _despite(self, error: VulkanError) -> None:
        self._raise_failure()
        if self._offload.device.usable or self._offload.is_interrupted():
            self.stop(str(error))
        self._offload.recover()

    def after_loss(self, failure: str, are_sound: bool) -> None:
        """`are_sound` if the launches that could have failed have run again, and did not."""
        self._raise_failure()
        if not are_sound or None in self.steps:
            self.stop(f"{failure}, and a kernel that was still running cannot be run again")
        self._forget_calls()

    def stop(self, reason: str) -> NoReturn:
        if self.calls:
            self._words[OUTPUT_USED] = self.calls[0].output
        self.calls.clear()
        raise Trap(f"{self._offload.device.name} failed: {reason}")

    def _raise_failure(self) -> None:
        """The runtime words the error, and throws it from the stack of the call."""
        if self._failure:
            (call, fault), self._failure, words = self._failure, None, self._words
            self.calls.clear()
            words.bytes[STACK_START : STACK_START + len(call.stack)] = call.stack
            words[OUTPUT_USED] = call.output
            words.put(layout.JOB_FAULT, fault)
            if call.guest:
                self._code.move_in(call.guest)
            self._code.call_runtime("raise_fault", STACK_START + len(call.stack), call.kernel)
