"""Decides whether a launch runs on the CPU or on a device.

Under `auto` it compares estimates, which measured times replace as they come in. Those of the device itself are
remembered for later programs, and those of each kernel if `--profile` took them.

Opening a device and compiling for it are paid once, so they are put off until staying
on the CPU has cost as much: a short program never loads Vulkan, and a long one loses at most that much again.
"""

from __future__ import annotations

from octoflow.kernels import layout
from octoflow.kernels.costs import Costs, KernelRates

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from octoflow.kernels.job import Job
    from octoflow.kernels.options import KernelOptions

# In seconds, until they have been measured on this computer. They are rough guesses for a discrete card.
_GUESSES = {"open": 0.4, "compile": 0.2, "dispatch": 0.0002, "byte": 1 / 8e9}
_FEWEST_TIMED_BYTES = 4 << 20  # a smaller upload is only recorded, and happens later
_TINY_WORK = 1 << 20  # a launch of less takes about as long as one of nothing
_CORE_SECONDS_PER_WORK = 1e-9
_DEVICE_THREADS_PER_CORE = 40  # together they do the work of one CPU core
_DEVICE_THREADS = 20_000  # that run at once


class _History:
    """What is known of one kernel. Rates are seconds for each unit of a job's work."""

    def __init__(self) -> None:
        self.launches = 0
        self.forgone = 0.0
        self.cpu_rate: float | None = None
        self.device_rate: float | None = None
        self.is_compiled = False


class Placement:
    def __init__(self, options: KernelOptions, cores: int, identity: Callable[[int], str]) -> None:
        self.is_open = False
        self.has_hardware = True  # until a look shows otherwise
        self._options = options
        self._cores = cores
        self._histories: dict[int, _History] = {}
        self._forgone = 0.0
        self._costs = Costs("kernels")
        self._profiled = KernelRates(cores)
        self._identity = identity

    def _cost(self, name: str) -> float:
        return self._costs.figures.get(name, _GUESSES[name])

    @property
    def may_move(self) -> bool:
        """Whether a launch that turns out to be slow could be better off on a device."""
        return self._options.device == "auto" and self.has_hardware

    def _history(self, job: Job) -> _History:
        if job.number not in self._histories:
            history = self._histories[job.number] = _History()
            if self.may_move and self._profiled.figures:
                identity = self._identity(job.number)
                history.cpu_rate, history.device_rate = (self._profiled.rate(on, identity) for on in ("cpu", "gpu"))
        return self._histories[job.number]

    def forget(self, kernel_number: int) -> None:
        self._histories.pop(kernel_number, None)

    def decide(self, job: Job) -> tuple[bool, str]:
        """Whether the job should go to a device, and why."""
        if self._options.device == "cpu":
            return False, "the CPU was asked for"
        if job.flags & layout.KERNEL_ON_CPU:
            if self._options.for_compiler and self._options.forces_device:  # a pass has given up on the device
                self._options.counters.fallbacks += 1
            return False, "it is marked for the CPU"
        if self._options.forces_device:
            return True, "a device was asked for"
        if not self.has_hardware:
            return False, "there is no GPU"
        if job.flags & layout.KERNEL_ON_GPU:
            return True, "it is marked for the GPU"
        if job.flags & layout.KERNEL_PRINTS:
            return False, "it prints"
        return self._weigh(job, self._history(job))

    def _weigh(self, job: Job, history: _History) -> tuple[bool, str]:
        history.launches += 1
        saving = self._cpu_seconds(job, history) - self._device_seconds(job, history)
        if saving <= 0:
            return False, "a GPU would be no quicker"
        history.forgone += saving
        self._forgone += saving
        compiling = self._cost("compile")
        if not history.is_compiled and history.forgone < compiling:
            return False, "compiling it for a GPU would take longer than it saves"
        if not self.is_open and self._forgone < self._cost("open") + compiling:
            return False, "starting a GPU would take longer than it saves"
        return True, "it should be quicker there"

    def _computing_seconds(self, job: Job, history: _History) -> float:
        rate = _CORE_SECONDS_PER_WORK / self._cores if history.cpu_rate is None else history.cpu_rate
        return rate * _work_of(job, job.first, job.threads)

    def _cpu_seconds(self, job: Job, history: _History) -> float:
        downloads = job.bytes_placed(layout.PLACE_STALE, True)
        return self._computing_seconds(job, history) + downloads * self._cost("byte")

    def _device_seconds(self, job: Job, history: _History) -> float:
        if history.device_rate is None:
            threads = job.threads - job.first
            core_seconds = self._computing_seconds(job, history) * min(self._cores, threads)
            computing = core_seconds * _DEVICE_THREADS_PER_CORE / min(threads, _DEVICE_THREADS)
        else:
            computing = history.device_rate * _work_of(job, job.first, job.threads)
            if history.is_compiled:  # it has run there, so its arrays have moved
                return self._cost("dispatch") + computing
        moved = job.bytes_placed(layout.PLACE_COPIED | layout.UNFILLED, False)
        moved += job.bytes_written()
        # Arrays stay on the device, so a kernel that is called again and again may move them only once.
        return self._cost("dispatch") + computing + moved * self._cost("byte") / history.launches

    def ran_on_cpu(self, job: Job, first: int, stop: int, seconds: float) -> None:
        self._history(job).cpu_rate = seconds / _work_of(job, first, stop)

    def opened(self, seconds: float) -> None:
        if seconds:  # otherwise it was open already
            self._costs.learn("open", seconds)

    def uploaded(self, size: int, seconds: float) -> None:
        if size >= _FEWEST_TIMED_BYTES:
            self._costs.learn("byte", seconds / size)

    def ran_on_device(self, job: Job, seconds: float, compiling: float) -> None:
        """`seconds` leaves out compiling and uploading."""
        history, work = self._history(job), _work_of(job, job.first, job.threads)
        if not history.is_compiled:
            # Kernels differ, and the driver's cache makes some nearly free, so the cheapest is no guide.
            self._costs.set("compile", (self._cost("compile") + compiling) / 2)
        else:
            if seconds < self._cost("dispatch") or (work < _TINY_WORK and not job.flags & layout.KERNEL_LOOPS):
                self._costs.learn("dispatch", seconds)
            history.device_rate = max(seconds - self._cost("dispatch"), 0) / work
        history.is_compiled = True

    def close(self) -> None:
        self._costs.save()


def _work_of(job: Job, first: int, stop: int) -> float:
    return job.work * (stop - first) / job.threads
