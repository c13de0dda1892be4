"""Answers the requests of stdlib/runtime/job.flow for one machine."""

from __future__ import annotations

import os
from _thread import RLock
from contextlib import suppress

from bootstrap.errors import FlowFault
from octoflow import trace
from octoflow.kernels import costs, layout
from octoflow.kernels.code import Code
from octoflow.kernels.job import Job, Words
from octoflow.kernels.placement import Decision, Placement
from octoflow.kernels.workers import Workers, usable_cores

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    from octoflow.compiler import Compiler
    from octoflow.kernels.manual import Manual
    from octoflow.kernels.offload import Offload
    from octoflow.kernels.options import KernelOptions
    from octoflow.machine import Machine

    Handler = Callable[[int, int, int], int]
    Result = TypeVar("Result")

_launchers: set[Launcher] = set()


class Launcher:
    def __init__(self, machine: Machine, options: KernelOptions, compiler: Compiler | None) -> None:
        cores = options.threads or usable_cores()
        self.code = Code(machine, compiler)
        self._machine = machine
        self._options = options = options.copy()  # which the program may change
        self._asked_for = options.device
        self._words = Words(machine.memory)
        self._placement = placement = Placement(self, machine, self._words, options, cores)
        self._workers = Workers(cores, machine, self._words, lambda: placement.may_move, options.for_compiler)
        self._offload: Offload | None = None
        self._manual: Manual | None = None
        self._device_lock = RLock()  # keeps a fork from coming in the middle of a request
        self._is_decided = options.forces_device and not options.wants_plan  # so there is nothing to weigh or say
        self.code.modules.on_forget.append(self._forget)
        machine.after_run.append(self._settle)
        machine.on_close.append(self._close)
        _launchers.add(self)
        self.requests = self._handlers()
        if trace.recorder:
            from octoflow.kernels.tracing import Tracer

            self.requests = Tracer(trace.recorder, machine, self.code, options.for_compiler).around(self.requests)

    def _handlers(self) -> dict[int, Handler]:
        return {
            layout.ASK_CONFIGURE: self._configure,
            layout.ASK_PLACE: self._place,
            layout.ASK_STEP: self._placement.begin_step,
            layout.ASK_STEP_END: self._placement.end_step,
            layout.ASK_PIECES: self._place_in_pieces,
            layout.ASK_RECORD: lambda *name: self.manual.record(*name),
            layout.ASK_DROP_CHAIN: lambda *name: self.manual.drop(*name),
            layout.ASK_IN_LIBRARY: lambda top, *_: int(self._machine.is_in_library(top)),
            layout.ASK_WATCH: self._watch,
            layout.ASK_RALLY: self._rally,
            layout.ASK_JOIN: self._join,
            layout.ASK_TIMING: self._time,
            layout.ASK_DOWNLOAD: lambda array, *_: self._read(lambda it: it.residence.download(array)),
            layout.ASK_ELEMENT: self._fetch,
            layout.ASK_PATCH: self._with_device(lambda offload, *piece: offload.residence.patch(*piece)),
            layout.ASK_COPY: self._with_device(self._copy),
            layout.ASK_RENAME: self._rename,
            layout.ASK_RELEASE: self._release,
            layout.ASK_CATCH_UP: self._with_device(lambda *_: None),
            layout.ASK_SPECIALISE: self._specialise,
            **self.code.requests(),
            **(self._placement.plan.requests() if self._placement.plan else {}),
        }

    def gpu_info(self) -> dict[str, object]:
        offload = self.open_device()
        return {"name": offload.device.name if offload else "cpu", "available": offload is not None}

    def use_device(self, number: int) -> bool:
        """From now on, as with `--device` and that number. False if the command line has named another."""
        if self._asked_for not in ("auto", "gpu", number):
            return False
        if self._offload is not None and self._offload.device.adapter.number != number:
            raise FlowFault(f"use_device: this program is using {self._offload.device.name} already")
        self._options.device, self._placement.has_hardware = number, True
        self._configure()
        return True

    # The CPU

    def _configure(self, *_unused: int) -> int:
        self._words[layout.JOB_WORKERS] = self._workers.count
        self._words[layout.JOB_FORCED] = self._options.forces_device
        self._words[layout.JOB_ASKS] = self._options.forces_device or self._options.wants_plan
        self._placement.configure()
        return 0

    def _watch(self, *_unused: int) -> int:
        self._workers.watch()
        return 0

    def _rally(self, wanted: int, *_unused: int) -> int:
        self._workers.rally(wanted)
        return 0

    def _join(self, *_unused: int) -> int:
        if failure := self._workers.join():
            raise failure
        return 0

    def _time(self, *_unused: int) -> int:
        self._placement.end_launch()
        return 0

    def _settle(self) -> None:
        """A run that was stopped may have left its job open, with helpers at work."""
        self._words[layout.JOB_GATE] = 0
        self._words[layout.JOB_PAUSE] = self._words[layout.JOB_SERIAL]
        self._words[layout.RECORDED_USES] = self._words[layout.RECORDS_LIBRARY] = 0
        self._workers.end_run()
        self._placement.end_run()
        if self._offload is not None:
            self._use_device(type(self._offload).finish)
        if self._manual is not None and not self._words[layout.INTERRUPT]:
            self._manual.check_unheard()

    # The device

    def _place(self, first: int, path: int, _unused: int) -> int:
        job = Job(self._words, first)
        is_marked = job.flags & layout.KERNEL_ON_CPU or self._words[layout.MARKED_SIDE]
        if self._is_decided and not is_marked and self._offload:
            with self._device_lock:
                refusal = self._offload.run(job, False, self._options.overlaps)
            return 1 if refusal is None else self._fall_back(self._offload, job, refusal)
        decision = self._placement.begin_launch(job, path, self._workers.slow_since)
        if decision.side and self._offload:
            with self._device_lock:
                refusal = self._offload.run(job, overlaps=self._options.overlaps and not self._placement.is_timing)
            if refusal is not None:
                return self._fall_back(self._offload, job, refusal)
            self._placement.end_launch()
        self._explain(job, decision)
        return decision.side if self._offload else 0

    def _leave_on_cpu(self, job: Job, refusal: str) -> int:
        self._options.counters.fallbacks += 1
        self._explain(job, Decision(0, refusal), is_fallback=True)
        return 0

    def _fall_back(self, offload: Offload, job: Job, refusal: str) -> int:
        self._placement.refused()
        if not offload.can_cut(job, refusal):
            return self._leave_on_cpu(job, refusal)
        self._explain(job, Decision(1, f"in pieces, since {refusal}"), is_fallback=True)
        return layout.IN_PIECES

    def _place_in_pieces(self, *_unused: int) -> int:
        assert self._offload
        with self._device_lock:
            refusal = self._offload.run(Job(self._words, 0), in_pieces=True)
        return 1 if refusal is None else self._leave_on_cpu(Job(self._words, 0), refusal)

    def open_device(self) -> Offload | None:
        """None under `--device cpu`, or if there is no GPU."""
        return None if self._options.device == "cpu" else self._open()

    def with_device(self, action: Callable[..., Result], *arguments: object) -> Result | None:
        """Calls the action with the offload, if there is one."""
        if self._offload is None:
            return None
        from octoflow.vulkan import VulkanError

        try:
            return self._use_device(action, *arguments)
        except VulkanError as failure:
            raise FlowFault(f"{self._offload.device.name} failed: {failure}") from None

    def start_device(self) -> None:
        """What has been recorded begins, so that the CPU can go on meanwhile."""
        if self._offload and self._options.overlaps:
            from octoflow.vulkan import VulkanError

            with self._device_lock, suppress(VulkanError):  # the next use of the device gives it again
                self._offload.overlap.start()
        else:
            self.with_device(lambda offload: offload.device.start())

    def in_collector(self, action: Callable[[], object]) -> None:
        """The collector can take no error, which the next use of the device gives again, and cannot catch up."""
        if self._offload:
            from octoflow.vulkan import VulkanError

            with self._device_lock, self._offload.device.lock, suppress(VulkanError):
                action()

    def _catch_up(self) -> None:
        if self._words[layout.IS_AHEAD] and self._offload:
            with self._device_lock:
                self._offload.overlap.catch_up()

    @property
    def manual(self) -> Manual:
        if self._manual is None:
            from octoflow.kernels.manual import Manual

            self._manual = Manual(self, self._words, self.code, self._options)
        return self._manual

    def explain_once(self, line: str) -> None:
        """Adds to what the plan says of the line that last asked something of a device."""
        if self._placement.plan:
            self._placement.plan.note(line)

    def _open(self) -> Offload | None:
        if self._offload is None and self._placement.has_hardware:
            from octoflow.kernels.offload import Offload, shared_device
            from octoflow.kernels.traffic import Traffic
            from octoflow.vulkan import list_devices

            prepared = costs.preparing.seconds
            device = shared_device(self._options.device)
            if device is None and self._options.costs is not None:  # those speak for a software device too
                device = shared_device("gpu") if list_devices() else None
            self._placement.has_hardware = device is not None
            if device is not None:
                traffic = Traffic(self._machine, self._words, self._options, self._placement)
                self._offload = Offload(device, self._words, self._options, self.code, traffic)
                self._machine.before_effect = self._catch_up
                self._words[layout.DEVICE_IS_WANTED] = self._options.forces_device and self._options.for_compiler
                self._placement.opened(self._offload, costs.preparing.seconds - prepared)
            self._configure()
        return self._offload

    def _explain(self, job: Job, decision: Decision, is_fallback: bool = False) -> None:
        if self._placement.plan:
            self._placement.plan.launched(job, decision, is_fallback)

    def _with_device(self, action: Callable[..., object]) -> Handler:
        return lambda a, b, c: 1 if self._use_device(action, a, b, c) else 0

    def _use_device(self, action: Callable[..., Result], *arguments: object) -> Result:
        offload = self._offload
        assert offload is not None
        self._catch_up()
        with self._device_lock, offload.device.lock:
            offload.device.queue.tally = offload.counters
            return action(offload, *arguments)

    def _release(self, address: int, count: int, _unused: int) -> int:
        """This and the next need no device, and so do not wait for it."""
        assert self._offload
        with self._device_lock:
            self._offload.overlap.before_releasing(arrays := self._words.run(address, count))
            for array in arrays:
                self._offload.residence.release(array)
        return 0

    def _rename(self, array: int, heir: int, _unused: int) -> int:
        assert self._offload
        with self._device_lock:
            self._offload.residence.rename(array, heir)
        return 0

    def _fetch(self, array: int, offset: int, size: int) -> int:
        """With no bytes, a current array is about to come home."""
        assert self._offload
        if size:
            return self._read(lambda offload: offload.residence.fetch(array, offset, size))
        self._offload.residence.lineage.seal(array)
        return 0

    def _read(self, download: Callable[[Offload], object]) -> int:
        """It waits for what was recorded anyway, so catching up afterwards saves a wait."""
        assert self._offload
        with self._device_lock:
            self._offload.overlap.join()
            try:
                with self._offload.device.lock:
                    self._offload.device.queue.tally = self._offload.counters
                    download(self._offload)
            finally:
                self._catch_up()
        return 0

    def _copy(self, offload: Offload, target: int, source: int, size: int) -> bool:
        target_offset, source_offset = self._words.run(layout.COPY_RANGE, 2)
        return offload.residence.copy(target, target_offset, source, source_offset, size)

    # The compiler

    def _specialise(self, address: int, count: int, _unused: int) -> int:
        node, missing, *types = self._words.run(address, count)
        return self.code.specialise(node, missing, types)

    def _forget(self, kernel_number: int) -> None:
        if self._offload is not None:
            with self._device_lock:
                self._offload.forget(kernel_number)

    # The process

    def before_fork(self) -> None:
        """The child cannot use the parent's device, so it must find every array on the host."""
        with self._device_lock:
            if self._offload is not None:
                try:
                    if self._offload.overlap.apart:
                        self._offload.overlap.apart.has_ended.wait()
                    self._offload.residence.download_all()
                except FlowFault:  # the device is lost, as the parent will find out
                    pass

    def after_fork_in_child(self) -> None:
        self._device_lock = RLock()
        self._workers.forget_threads()
        if self._offload is not None and self._offload.residence.abandon():
            self._offload = None
            self._words[layout.DEVICE_IS_WANTED] = 0
            self._placement.opened(None)

    def _close(self) -> None:
        _launchers.discard(self)
        self._workers.close()
        self._placement.close()
        if self._manual is not None:
            self._manual.close()
        if self._offload is not None:
            self._offload.close()


def _on_each(action: Callable[[Launcher], None]) -> Callable[[], None]:
    def apply() -> None:
        for launcher in list(_launchers):
            action(launcher)

    return apply


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_on_each(Launcher.before_fork), after_in_child=_on_each(Launcher.after_fork_in_child))
