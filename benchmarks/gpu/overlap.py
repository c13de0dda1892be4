"""The row `overlap`: two independent branches together, beside the same two in turn."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.gpu.report import figures_on_gpu
from benchmarks.measure import Row, Settings, has_hardware_gpu

_PAIRS = ("A kernel beside a CPU loop", "An upload beside a CPU loop", "Two kernels of 256 threads")


def overlap(settings: Settings) -> Iterator[Row]:
    if not has_hardware_gpu():
        yield Row("Independent branches", "no hardware GPU")
        return
    passes = max(round(60_000 * settings.scale), 1)
    seconds = figures_on_gpu(Path(__file__).with_suffix(".flow"), 3 * settings.repeats, passes)
    for work, in_turn, together in zip(_PAIRS, seconds[0::2], seconds[1::2], strict=True):
        yield Row(work, f"{together * 1000:.2f} ms", f"in turn {in_turn * 1000:.2f} ms", f"{in_turn / together:.2f}x")
