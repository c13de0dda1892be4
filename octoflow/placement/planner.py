"""Weighs steps, and learns from how they turn out.

Opening a device and compiling for it are paid once, so they are put off until staying on the CPU has cost as much,
unless the program's last run showed that they pay. A short program never loads Vulkan.
"""

from __future__ import annotations

from octoflow.kernels.costs import KernelRates
from octoflow.kernels.placement import Decision
from octoflow.placement.history import SETTLED, History, Stage
from octoflow.placement.model import SIDES, Model
from octoflow.placement.problem import Choice
from octoflow.placement.steps import LAUNCH, MAP, PRODUCT, REDUCE, REPLAY_ON_CPU, REPLAY_ON_GPU, SORT, STORED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from octoflow.kernels.job import Words
    from octoflow.kernels.offload import Offload
    from octoflow.placement.steps import Step

_LEASE_SECONDS = 0.05  # of a stage's work, for each time that it is weighed
_LONGEST_LEASE = 512
_TIMED_RUNS = (2, 3, 4, 32, 256)  # on a GPU, where a timing needs two waits
_SURE_SECONDS = 1.0  # a first run may include compiling, but not this much
_WORTH_SAVING = 0.01


class Planner:
    def __init__(self, words: Words, model: Model, cores: int, entry: str | None, identity: Callable[[int], str]):
        self.model = model
        self.history = History(words, entry)
        self.is_open = False
        self.room = float("inf")  # bytes on the device
        self._profiled = KernelRates(cores)
        self._identity = identity
        self._forgone = 0.0
        self._promised = sum(
            max(stage.earlier_saving - self._compiling(stage), 0) for stage in self.history.stages.values()
        )

    def opened(self, offload: Offload | None, seconds: float) -> None:
        """`seconds` is 0 if the device was open already."""
        self.is_open = offload is not None
        self.model.learn("open_seconds", seconds)
        if offload:
            self.room = offload.pool.capacity
        if offload and not self.model.knows("gpu_bytes_per_second"):
            from octoflow.placement.measure import measure_device

            for name, figure in measure_device(offload.device, offload.pool).items():
                self.model.set(name, figure)

    def _compiling(self, stage: Stage) -> float:
        path, history = stage.key[0], self.history
        name = "stored_compile_seconds" if path in history.stored else "compile_seconds"
        return 0 if path in history.compiled else self.model.figures[name]

    def decide(self, step: Step) -> Decision:
        stage = self.history.stage_of(step)
        if not stage.runs and step.job and not self.model.is_given and self._profiled.figures:
            identity = self._identity(step.job.number)
            stage.rates = [self._profiled.rate(on, identity) or stage.rates[side] for side, on in enumerate(SIDES)]
        self.history.begin(stage, step)
        choice = Choice(self.model, step, stage, self._estimate(step, stage))
        on_gpu = choice.problem.solve()
        own = [on_gpu[task] for task in (0, *choice.task_of.values())]
        lease = 0
        if stage.runs > SETTLED and len(set(own)) == 1:
            lease = int(min(stage.runs // 4, _LONGEST_LEASE, _LEASE_SECONDS / (stage.seconds[stage.side] + 1e-9)))
        is_quicker = stage.seconds[1] < stage.seconds[0]
        if not any(own) and any(part.role == REPLAY_ON_CPU for part in step.parts) and is_quicker:
            hindrance = "its temporal step began there"
        elif not any(own):
            hindrance = "copying would cost more than a GPU saves" if is_quicker else "a GPU would be no quicker"
        else:
            hindrance = self._hindrance(step, stage, choice.saving(on_gpu) * (1 + lease))
        if hindrance:
            decision = Decision(0, hindrance, stage.seconds)
        else:
            decision = Decision(int(on_gpu[0]), _reason(on_gpu[0], is_quicker), stage.seconds)
            decision.cuts = choice.cuts(on_gpu)
        stage.side = decision.side
        stage.runs_on[stage.side] += 1
        if stage.runs_on[stage.side] > _TIMED_RUNS[2]:
            decision.lease = lease
            stage.runs += lease
        return decision

    def _estimate(self, step: Step, stage: Stage) -> tuple[float, float]:
        """Sets the stage's seconds, and gives the model's own for the computing alone."""
        model, loads = self.model, step.loads
        cpu, gpu = (sum(model.computing(side, load) for load in loads) for side in (0, 1))
        on_cpu = stage.rates[0] * step.amount if stage.rates[0] else cpu
        if stage.rates[1]:
            on_gpu = stage.rates[1] * step.amount
        else:  # code that is longer than it looked on one side will be on the other
            longer = max(on_cpu / (cpu or 1), 1) if step.is_unsure else 1
            on_gpu = gpu * longer + step.launches * model.figures["launch_seconds"]
        stage.seconds = on_cpu, on_gpu
        return cpu, gpu

    def _hindrance(self, step: Step, stage: Stage, saving: float) -> str:
        """Why work that would be quicker on a GPU should not go there yet, if there is a reason."""
        can_be_cut = step.work in (MAP, REDUCE, LAUNCH)
        if not can_be_cut and 2 * step.result_size + sum(p.size for p in step.parts if p.role == STORED) > self.room:
            return "its arrays do not fit in the GPU's memory"
        stage.saving += saving
        self._forgone += saving
        if any(part.role == REPLAY_ON_GPU for part in step.parts):
            return ""
        compiling, opening = self._compiling(stage), self.model.figures["open_seconds"]
        # The last run counts once a stage that mattered in it comes again, at the same size.
        is_promised = self._promised > opening and stage.earlier_saving > min(opening, self._promised) / 20
        if not self.is_open and not is_promised and self._forgone < opening + compiling:
            return "starting a GPU would take longer than it saves"
        if max(stage.saving, stage.earlier_saving) < compiling:
            return "compiling it for a GPU would take longer than it saves"
        return ""

    def wants_timing(self, stage: Stage) -> bool:
        """Whether the host should wait for the device, before the step and after it. A launch that is only recorded
        says nothing of how long it takes."""
        return not self.model.is_given and stage.runs_on[1] in _TIMED_RUNS

    def compiled(self, stage: Stage, seconds: float) -> None:
        """The stage has run on the GPU, after so long a preparation."""
        path, history = stage.key[0], self.history
        if path not in history.compiled and seconds:
            self.model.learn("stored_compile_seconds" if path in history.stored else "compile_seconds", seconds)
        history.compiled.add(path)

    def timed(self, step: Step, stage: Stage, seconds: float) -> None:
        """`seconds` leaves out copies."""
        side, estimate = stage.side, stage.seconds[stage.side]
        if self.model.is_given and not step.is_unsure:
            return
        # Early runs also compile and allocate, and disturbances only ever add time.
        is_warm = stage.runs_on[side] > 2 or (step.work == LAUNCH and not side)
        is_telling = is_warm or seconds > _SURE_SECONDS / stage.runs_on[side] ** 2
        if seconds < estimate or is_telling:
            known = stage.rates[side]
            stage.rates[side] = min(seconds / step.amount, 1.5 * known) if known else seconds / step.amount
        is_plain = step.work in (MAP, REDUCE, SORT, PRODUCT) and not step.is_unsure
        if is_plain and stage.runs_on[side] == _TIMED_RUNS[2]:
            self.model.learn_speed(side, step.loads, (stage.rates[side] or 0) * step.amount or seconds)

    def paused(self, step: Step, seconds: float) -> None:
        """The CPU has taken so long over the threads before those of this step, which is what is left of a launch."""
        assert step.job
        self.history.stage_of(step).rates[0] = seconds * step.job.threads / step.job.first / step.job.work

    def close(self) -> None:
        self.model.save()
        if max(self._forgone, self._promised) > _WORTH_SAVING:
            self.history.save()


def _reason(is_on_gpu: bool, is_quicker_there: bool) -> str:
    if is_on_gpu:
        return "it is quicker there" if is_quicker_there else "it is slower there, but that saves copying its data"
    return "that saves copying its data" if is_quicker_there else "a GPU would be no quicker"
