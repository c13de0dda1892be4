"""Says whether a step, or a launch that is not part of one, runs on the CPU or on a device.

The rules are here. What they leave open goes to octoflow/placement/, which is imported only then.
"""

from __future__ import annotations

import time

from octoflow import cache
from octoflow.kernels import costs, layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from octoflow.kernels.job import Job, Words
    from octoflow.kernels.launcher import Launcher
    from octoflow.kernels.offload import Offload
    from octoflow.kernels.options import KernelOptions
    from octoflow.machine import Machine
    from octoflow.placement.plan import Plan
    from octoflow.placement.planner import Planner
    from octoflow.placement.steps import Step

_LAUNCH_SECONDS = 1e-4  # work that the cores finish in two of these is not weighed
_PROMPT_CORES = 4  # more are not awake in time to help with such work
_MOST_LEASES = 1024
TOO_SMALL = "it is too small to move"


class Decision:
    """A side is 0 for the CPU and 1 for the GPU. `cuts` are the parts to store first, by slot and side, and `lease`
    is how many more such steps may take this side without asking. One that was weighed has `estimates` for both."""

    def __init__(self, side: int, reason: str, estimates: tuple[float, float] | None = None) -> None:
        self.side, self.reason, self.estimates = side, reason, estimates
        self.cuts: list[tuple[int, int]] = []
        self.lease = 0


class Placement:
    def __init__(self, launcher: Launcher, machine: Machine, words: Words, options: KernelOptions, cores: int) -> None:
        self.has_hardware = True  # until a look shows otherwise
        self.plan: Plan | None = None
        if options.wants_plan:
            from octoflow.placement.plan import Plan

            self.plan = Plan(machine, words)
        self._launcher, self._machine, self._words, self._options = launcher, machine, words, options
        self._cores = cores
        self._planner: Planner | None = None
        self._offload: Offload | None = None
        self._step: _Run | None = None
        self._launch: _Run | None = None
        self._leases: dict[tuple[int, ...], Decision] = {}

    @property
    def may_move(self) -> bool:
        """Whether work could be better off on a device."""
        return self._options.device == "auto" and self.has_hardware

    @property
    def is_timing(self) -> bool:
        """Whether the device will be waited for, to time the present work."""
        run = self._launch or self._step
        return run is not None and run.wait is not None

    def configure(self) -> None:
        launch_seconds = (self._options.costs or {}).get("launch_seconds", _LAUNCH_SECONDS)
        floor = 2e9 * min(self._cores, _PROMPT_CORES) * launch_seconds
        self._words[layout.STEP_FLOOR] = min(int(floor) + 1, 1 << 62) if self.may_move else 0

    @property
    def planner(self) -> Planner:
        if self._planner is None:
            from octoflow.placement.model import Model
            from octoflow.placement.planner import Planner

            program, entry = self._machine.units[1], None
            if program.request.lasting and program.request.resume_at < 0:
                setting = ascii((program.digest(), self._cores, self._options.costs))
                entry = cache.digest(setting.encode()) + ".steps"
            model = Model(self._cores, self._options.costs)
            self._planner = Planner(self._words, model, self._cores, entry, self._launcher.code.identity)
            if self._offload:
                self._planner.opened(self._offload, 0)
        return self._planner

    def opened(self, offload: Offload | None, seconds: float = 0) -> None:
        """After a look for a device, or once it has been lost to a fork."""
        self._offload = offload
        if self.plan and offload:
            self.plan.device_name = offload.device.name
        if self._planner and self.may_move:
            self._planner.opened(offload, seconds)

    def _rule(self, flags: int, is_small: bool) -> Decision | None:
        options, marked = self._options, self._words[layout.MARKED_SIDE]
        if options.device == "cpu":
            return Decision(0, "the CPU was asked for")
        if flags & layout.KERNEL_ON_CPU or (marked not in (0, layout.SIDE_GPU) and not flags & layout.KERNEL_ON_GPU):
            if options.for_compiler and options.forces_device:  # a pass has given up on the device
                options.counters.fallbacks += 1
            return Decision(0, "it is marked for the CPU")
        if options.forces_device:
            return Decision(1, "a device was asked for")
        if not self.has_hardware:
            return Decision(0, "there is no GPU")
        if flags & layout.KERNEL_ON_GPU or marked == layout.SIDE_GPU:
            return Decision(1, "it is marked for the GPU")
        if flags & layout.KERNEL_PRINTS:
            return Decision(0, "it prints")
        return Decision(0, TOO_SMALL) if is_small else None

    def _leased(self, key: tuple[int, ...]) -> Decision | None:
        """The last decision for such work, if it still stands."""
        decision = self._leases.get(key)
        if decision is None or not decision.lease:
            return None
        decision.lease -= 1
        return decision

    def _weigh(self, key: tuple[int, ...], step: Step) -> tuple[Decision, _Run | None]:
        decision = self._granted(self.planner.decide(step))
        if len(self._leases) == _MOST_LEASES:
            self._leases.clear()
        self._leases[key] = decision
        if decision.estimates is None:
            return decision, None
        return decision, _Run(step, decision, self.planner, self._options, self._wait, self._offload)

    def _granted(self, decision: Decision) -> Decision:
        if (decision.side or decision.cuts) and self._launcher.open_device() is None:
            return Decision(0, "there is no GPU")
        return decision

    def _wait(self) -> None:
        self._launcher.with_device(lambda offload: offload.device.finish(offload.residence.is_interrupted))

    def begin_step(self, address: int, count: int, path: int) -> int:
        """Answers ASK_STEP."""
        from octoflow.placement.steps import read_step

        step = read_step(self._words, address, count, path)
        key = path, step.amount, *(part.place for part in step.parts)
        known = self._rule(0, path == 0) or self._leased(key)
        decision, self._step = (self._granted(known), None) if known else self._weigh(key, step)
        self._words.put(address, [len(decision.cuts)])
        for index, (slot, side) in enumerate(decision.cuts):
            self._words.put(address + 8 + 16 * index, (slot, layout.SIDE_CPU + side))
        lease = 0
        if self.plan:
            self.plan.begin_step(step, decision)
        else:  # the runtime can count it down
            lease, decision.lease = decision.lease, 0
        return layout.SIDE_CPU + decision.side + 4 * lease

    def end_step(self, result: int, is_part: int, _unused: int) -> int:
        """Answers ASK_STEP_END. What has been recorded is started, so that the CPU can go on meanwhile."""
        if self._step and (is_part or self._step.is_long_on_device):
            self._launcher.start_device()
        if self.plan and not is_part:
            self.plan.end_step(result)
        if self._step and not is_part:
            run, self._step = self._step, None
            run.end([result] if result else [])
        return 0

    def begin_launch(self, job: Job, path: int, slow_since: float) -> Decision:
        """`path` is 0 if the launch is too small to weigh. If it has been paused, the CPU began it at `slow_since`."""
        self._launch = None
        side = self._words[layout.STEP_SIDE]
        is_misjudged = job.first and (self._step is None or self._step.step.is_unsure)
        if side and not is_misjudged and not job.flags & layout.KERNEL_ON_CPU:
            return self._granted(Decision(side - layout.SIDE_CPU, ""))
        if rule := self._rule(job.flags, path == 0):
            return self._granted(rule)
        key = path, job.work, job.first, *map(self._words.place, job.arrays)
        if leased := self._leased(key):
            return self._granted(leased)
        from octoflow.placement.steps import launch_step

        step = launch_step(self._words, job, path)
        if job.first:
            self.planner.paused(step, time.perf_counter() - slow_since)
        decision, self._launch = self._weigh(key, step)
        return decision

    def end_launch(self) -> None:
        if (run := self._launch) and (job := run.step.job):
            self._launch = None
            if run.decision.side or job.serial + 1 == self._words[layout.JOB_SERIAL]:
                run.end(list(job.written()))

    def refused(self) -> None:
        """A launch has fallen back, so the time of what it is part of says nothing of the device."""
        self._launch = self._step = None

    def downloaded(self, array: int) -> None:
        if self._planner:
            self._planner.history.downloaded(array)

    def end_run(self) -> None:
        self._words[layout.STEP_SIDE] = self._words[layout.MARKED_SIDE] = 0
        self._launch = self._step = None
        if self.plan:
            self.plan.report(self._options.explain, self._options.draw)

    def close(self) -> None:
        if self._planner:
            self._planner.close()


class _Run:
    """Times a step that has been weighed."""

    def __init__(
        self,
        step: Step,
        decision: Decision,
        planner: Planner,
        options: KernelOptions,
        wait: Callable[[], None],
        offload: Offload | None,
    ) -> None:
        self.step, self.decision = step, decision
        self._planner, self._counters, self._offload = planner, options.counters, offload
        self._stage = planner.history.stage_of(step)
        self.is_long_on_device = bool(decision.side) and self._stage.seconds[1] > 2 * _LAUNCH_SECONDS
        self.wait = wait if decision.side and planner.wants_timing(self._stage) else None
        if self.wait:
            self.wait()
        self._prepared, self._downloaded = costs.preparing.seconds, self._counters.bytes_downloaded
        self._started = self._clock()

    def _clock(self) -> float:
        uploading = self._offload.residence.uploading if self._offload else 0
        return time.perf_counter() - costs.preparing.seconds - uploading

    def end(self, results: list[int]) -> None:
        if self.wait:
            self.wait()
        if self.decision.side:
            self._planner.compiled(self._stage, costs.preparing.seconds - self._prepared)
        is_timed = self.wait if self.decision.side else self._counters.bytes_downloaded == self._downloaded
        if is_timed and not self.decision.cuts:
            self._planner.timed(self.step, self._stage, self._clock() - self._started)
        self._planner.history.end(self._stage, results)
