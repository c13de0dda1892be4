"""The rows for f32 arrays that are already on the GPU. Our times include reading one element back."""

import json
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import NotMeasured, Row, Settings, has_hardware_gpu, python

_PROGRAM = Path(__file__).with_name("work.flow")


class _Case(NamedTuple):
    title: str
    work: str
    rows: int
    columns: int
    targets: dict[str, float]  # how many times the peer's speed


_CASES = (
    _Case("Map and sum", "map_sum", 1 << 28, 1, {"torch.compile": 1 / 1.1, "PyTorch": 5}),
    _Case("EMA", "ema", 10_000, 10_000, {"JAX": 2, "CUDA": 2}),
    _Case("Prefix sum", "scan", 1 << 28, 1, {"CuPy": 1.7}),
    _Case("Sort", "sort", 1 << 26, 1, {"CuPy": 0.8}),
    _Case("Matrix product", "product", 4096, 4096, {"cuBLAS": 0.8}),
)


def figures(*words: object) -> list[float]:
    """The last line that a module prints."""
    return [float(word) for word in python("-m", *words, XLA_PYTHON_CLIENT_PREALLOCATE="false").lines[-1].split()]


def figures_on_gpu(program: Path, *words: object) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        stats = Path(folder, "stats.json")
        printed = figures("loader", program, "--device", "gpu", "--stats", stats, "--", *words)
        if json.loads(stats.read_text())["fallbacks"]:
            raise NotMeasured(f"{program.name} {words[0]} fell back to the CPU")
    return printed


def whole_arrays(settings: Settings) -> Iterator[Row]:
    if not has_hardware_gpu():
        yield Row("Whole arrays on a GPU", "no hardware GPU")
        return
    for case in _CASES:
        rows, columns = (size if size == 1 else round(size * settings.scale) for size in (case.rows, case.columns))
        words = (case.work, rows, columns, 10 * settings.repeats)
        seconds, element = figures_on_gpu(_PROGRAM, *words)
        for peer, target in case.targets.items():
            their_seconds, their_element = figures("benchmarks.gpu.peers", peer, *words)
            if not math.isclose(element, their_element, rel_tol=1e-3):
                raise NotMeasured(f"{case.title} gives {element}, but {peer} gives {their_element}")
            ratio = their_seconds / seconds
            size = f"{rows:,}" if columns == 1 else f"{rows:,} by {columns:,}"
            times = f"{seconds * 1000:.3f} ms", f"{peer} {their_seconds * 1000:.3f} ms"
            yield Row(f"{case.title}, {size}", *times, f"{ratio:.2f}x", f"{target:.2g}x", ratio >= target)
