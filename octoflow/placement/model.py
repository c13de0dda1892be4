"""What work costs on this computer: figures that were measured here, or given in a file, and guesses for the rest."""

from __future__ import annotations

from octoflow.kernels.costs import Costs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from octoflow.placement.steps import Load

SIDES = ("cpu", "gpu")
_DEVICE_THREADS = 65536  # it takes about so many to keep a GPU busy
_TELLING_SECONDS = 0.004  # shorter work says little of the computer's speeds
_LARGEST_FILE = 1 << 16


def guesses(cores: int, gpu_bytes: float = 1e12) -> dict[str, float]:
    """For a discrete card, whose other speeds go roughly with that of its memory."""
    return {
        "open_seconds": 0.45,
        "compile_seconds": 0.06,
        "stored_compile_seconds": 0.003,
        "launch_seconds": 1e-4,
        "copy_bytes_per_second": 2.5e10,
        "prepare_bytes_per_second": 1.4e10,
        "cpu_bytes_per_second": min(7e9 * cores, 6e10),
        "core_operations_per_second": 6.7e9,
        "cpu_keys_per_second": 1.5e8,
        "cpu_products_per_second": 3e10 * cores,
        "gpu_bytes_per_second": gpu_bytes,
        "gpu_operations_per_second": 5 * gpu_bytes,
        "gpu_keys_per_second": gpu_bytes / 200,
        "gpu_products_per_second": 6 * gpu_bytes,
    }


def read_costs(path: str) -> dict[str, float]:
    """The figures in a file. A ValueError says what is wrong with it."""
    import json

    try:
        with open(path, "rb") as file:
            data = file.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise ValueError("it is longer than 64 KiB")
        pairs = json.loads(data, object_pairs_hook=tuple)
    except OSError as error:
        raise ValueError(error.strerror) from None
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"it is not JSON: {error}") from None
    if not isinstance(pairs, tuple):
        raise ValueError("it must hold one JSON object")
    figures: dict[str, float] = {}
    for name, figure in pairs:
        if name not in guesses(1):
            raise ValueError(f"there is no figure named {name!r}; `octoflow devices --show-costs` lists them")
        if name in figures:
            raise ValueError(f"{name} is given twice")
        least = 1 if name.endswith("_per_second") else 0
        if type(figure) not in (int, float) or not least <= figure <= 1e30:
            raise ValueError(f"{name} must be a number from {least} to 1e30, not {json.dumps(figure)}")
        figures[name] = float(figure)
    return figures


class Model:
    """A side is 0 for the CPU and 1 for the GPU. If figures are `given`, no measurement changes or joins them."""

    def __init__(self, cores: int, given: dict[str, float] | None) -> None:
        self.is_given = given is not None
        self._cores = cores
        self._measured = Costs("model", cores)
        self._known = self._measured.figures if given is None else given
        self._fill_in()

    def _fill_in(self) -> None:
        memory = self._known.get("gpu_bytes_per_second")
        self.figures = (guesses(self._cores, memory) if memory else guesses(self._cores)) | self._known

    def knows(self, name: str) -> bool:
        return self.is_given or name in self._known

    def set(self, name: str, figure: float) -> None:
        if not self.is_given:
            self._measured.set(name, figure)
            self._fill_in()

    def learn(self, name: str, measured: float) -> None:
        """One measurement may be disturbed, so it moves a figure halfway, and at most doubles or halves it."""
        known = self.figures[name]
        if known and measured > 0:
            self.set(name, known * min(max(measured / known, 1 / 4), 4) ** 0.5)

    def _terms(self, side: int, load: Load) -> dict[str, float]:
        """Seconds, by the figure that each depends on."""
        on = SIDES[side]
        idle = max(_DEVICE_THREADS / load.width, 1) if side else 1
        operations = load.operations * idle if side else load.operations / min(self._cores, load.width)
        amounts = {
            f"{on}_bytes_per_second": load.bytes * (1 if load.keys or load.products else idle),
            f"{'gpu' if side else 'core'}_operations_per_second": operations,
            f"{on}_keys_per_second": load.keys,
            f"{on}_products_per_second": load.products,
        }
        return {name: amount / self.figures[name] for name, amount in amounts.items()}

    def computing(self, side: int, load: Load) -> float:
        return sum(self._terms(side, load).values())

    def learn_speed(self, side: int, loads: list[Load], seconds: float) -> None:
        """Corrects the figure that accounts for most of the estimate of this work, if there is one."""
        totals: dict[str, float] = {}
        for load in loads:
            for name, term in self._terms(side, load).items():
                totals[name] = totals.get(name, 0.0) + term
        name, estimate = max(totals, key=totals.__getitem__), sum(totals.values())
        if totals[name] > 0.75 * estimate and estimate > _TELLING_SECONDS:
            self.learn(name, self.figures[name] * estimate / seconds)

    def copying(self, size: float, times: int) -> float:
        """For each of so many copies. Memory is made ready, on both sides, only for the first."""
        return size / self.figures["copy_bytes_per_second"] + size / self.figures["prepare_bytes_per_second"] / times

    def save(self) -> None:
        self._measured.save()
