"""The choice that a step faces, as tasks and copies: its own work, each operation that is pending beneath it, and the
stages that are expected to feed it or to read from it."""

from __future__ import annotations

from octoflow.placement.cut import HOST, Problem
from octoflow.placement.history import BOTH
from octoflow.placement.steps import MAP, REPLAY_ON_CPU, REPLAY_ON_GPU, STORED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from octoflow.placement.history import Stage
    from octoflow.placement.model import Model
    from octoflow.placement.steps import Step

_MOST_NEIGHBOURS = 24
_OUT_OF_SHAPE = 1e4  # seconds, for a recurrence on the side that it was not shaped for


class Choice:
    """Task 0 is the step's own work, and `task_of` has that of each pending part, by its slot."""

    def __init__(self, model: Model, step: Step, stage: Stage, estimates: tuple[float, float]) -> None:
        """The tasks' own `estimates` add up to these. They are scaled to the stage's, which may have been measured."""
        self.problem = Problem()
        self.task_of: dict[int, int] = {}
        self._model, self._step, self._stage = model, step, stage
        self._add_parts(estimates)
        self._stages = {stage: 0}
        self._add_neighbours()
        self._add_copies()

    def saving(self, on_gpu: list[bool]) -> float:
        """This step's share of what the sides save over the CPU alone. It goes by time, as others may not come."""
        penalty = _OUT_OF_SHAPE * sum(part.role == REPLAY_ON_GPU for part in self._step.parts)
        on_cpu = self.problem.cost([False] * len(on_gpu)) - penalty
        share = self._stage.seconds[0] / (sum(stage.seconds[0] for stage in self._stages) or 1)
        return max(on_cpu - self.problem.cost(on_gpu), 0) * share

    def _add_parts(self, estimates: tuple[float, float]) -> None:
        model, step, stage = self._model, self._step, self._stage
        launching = min(step.launches * model.figures["launch_seconds"], stage.seconds[1])
        scales = [(stage.seconds[side] - side * launching) / (estimates[side] or 1) for side in (0, 1)]
        tasks = [[model.computing(side, step.load) * scales[side] + side * launching for side in (0, 1)]]
        self._readers: list[set[int]] = [set() for _ in step.parts]
        for slot, part in enumerate(step.parts):
            if part.role != STORED:
                task = self.task_of[slot] = 0 if step.work == MAP and slot in step.roots else len(tasks)
                tasks += [[0.0, 0.0]] * (task > 0)
                for side, wrong_role in enumerate((REPLAY_ON_GPU, REPLAY_ON_CPU)):
                    tasks[task][side] += model.computing(side, part.load) * scales[side]
                    tasks[task][side] += _OUT_OF_SHAPE * (part.role == wrong_role)
                for operand in part.operands:
                    self._readers[operand].add(task)
        for root in step.roots:
            self._readers[root].add(0)
        for on_cpu, on_gpu in tasks:
            self.problem.add_task(on_cpu, on_gpu)
        # To cut a kernel in two, a part has to be stored and read again, and there is another launch.
        for slot, task in self.task_of.items():
            size = step.parts[slot].size
            storing = 2 * size / model.figures["cpu_bytes_per_second"] + model.figures["launch_seconds"]
            self.problem.add_copy(model.copying(size, stage.runs_ahead) + storing, {task, *self._readers[slot]})

    def _add_neighbours(self) -> None:
        reached = [self._stage]
        for stage in reached:
            for other in (*(link.producer for link in stage.links), *stage.readers):
                is_new = other is not None and other not in self._stages and len(reached) <= _MOST_NEIGHBOURS
                if other and is_new and self._stage.goes_with(other):
                    self._stages[other] = self.problem.add_task(*other.seconds)
                    reached.append(other)

    def _add_copies(self) -> None:
        copying, times = self._model.copying, self._stage.runs_ahead
        sharers: dict[Stage, set[int]] = {stage: set() for stage in self._stages}
        for stage, task in self._stages.items():
            for link in stage.links:
                readers = self._readers[link.slot] if task == 0 else {task}
                is_fed = link.producer in sharers and (link.producer is not self._stage or times > 1 or task > 0)
                if link.producer and is_fed:
                    sharers[link.producer] |= readers
                # An array that stays put, or whose producer would move too, is moved once for all the runs.
                if link.home != BOTH and (task == 0 or not is_fed):
                    is_once = is_fed or link.is_kept
                    seconds = copying(link.size, 1) / times if is_once else copying(link.size, times) / link.uses
                    self.problem.add_copy(seconds, {link.home, *readers})
        for stage, task in self._stages.items():
            seconds = copying(stage.result_size, times)
            self.problem.add_copy(seconds, {task, *sharers[stage], *([HOST] if stage.is_fetched else [])})
            if stage.is_fetched is None and not sharers[stage]:  # the host is as likely as not to want it
                self.problem.add_copy(seconds / 2, {task, HOST})

    def cuts(self, on_gpu: list[bool]) -> list[tuple[int, int]]:
        """The slots and sides of the parts to store first. Those of the GPU go as early as they can, so that it works
        while the CPU does."""
        parts = self._step.parts
        waits: dict[int, bool] = {}
        for slot, task in self.task_of.items():
            waits[slot] = not on_gpu[task] or any(waits.get(operand) for operand in parts[slot].operands)
        return [
            (slot, int(on_gpu[task]))
            for slot, task in sorted(self.task_of.items(), key=lambda item: waits[item[0]])
            if any(on_gpu[reader] != on_gpu[task] for reader in self._readers[slot])
        ]
