"""The row `launch`: what a call, a chained dispatch and a transfer cost. Run by itself, this times CuPy's."""

import importlib
import sys
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from benchmarks.gpu.report import figures, figures_on_gpu
from benchmarks.measure import Row, Settings, has_hardware_gpu

_PROGRAM = Path(__file__).with_suffix(".flow")
_BUMP = 'extern "C" __global__ void bump(long *a) { a[blockIdx.x * blockDim.x + threadIdx.x] += 1; }'
_CHAINED = 100
_SHARE_OF_PINNED = 0.8


def launches(settings: Settings) -> Iterator[Row]:
    if not has_hardware_gpu():
        yield Row("Launches and transfers", "no hardware GPU")
        return
    floats = max(round((1 << 27) * settings.scale), 1)
    words = 100 * settings.repeats, floats
    call, dispatch, up, down, first_up = figures_on_gpu(_PROGRAM, *words)
    peers = figures("benchmarks.gpu.calls", *words) if find_spec("cupy") else [0.0] * 4
    for work, ours, theirs, most in (
        ("Call a kernel and wait", call, peers[0], 80),
        ("Each further dispatch in a chain", dispatch, peers[1], 8),
    ):
        peer = (f"CuPy {theirs * 1e6:.1f} µs", f"{theirs / ours:.2f}x") if theirs else ("CuPy not measured", "")
        yield Row(work, f"{ours * 1e6:.1f} µs", *peer, f"{most} µs", ours * 1e6 <= most)
    size = 8 * floats
    for work, ours, theirs in (
        ("Upload", up, peers[2]),
        ("Download", down, peers[3]),
        ("First upload", first_up, peers[2]),
    ):
        title, rate = f"{work}, {size / 2**30:.3g} GiB", f"{size / ours / 1e9:.1f} GB/s"
        if theirs:
            peer = f"CuPy pinned {size / theirs / 1e9:.1f} GB/s", f"{theirs / ours:.0%}"
            yield Row(title, rate, *peer, f"{_SHARE_OF_PINNED:.0%}", theirs / ours >= _SHARE_OF_PINNED)
        else:
            yield Row(title, rate, "CuPy not measured")


def _time_cupy(rounds: int, floats: int) -> None:
    cupy, cupyx = importlib.import_module("cupy"), importlib.import_module("cupyx")
    stream, kernel = cupy.cuda.Stream(non_blocking=True), cupy.RawKernel(_BUMP, "bump")

    def seconds(work: Callable[[], object], rounds: int) -> float:
        times = []
        for _ in range(rounds):
            started = time.perf_counter()
            work()
            stream.synchronize()
            times.append(time.perf_counter() - started)
        return median(times)

    def graph_seconds(launches: int) -> float:
        stream.begin_capture()
        for _ in range(launches):
            kernel((8,), (128,), (counts,))
        return seconds(stream.end_capture().launch, rounds)

    with stream:
        counts, buffer, pinned = cupy.zeros(1024, "i8"), cupy.zeros(floats), cupyx.zeros_pinned(floats)
        call = seconds(lambda: kernel((8,), (128,), (counts,)), rounds)
        dispatch = (graph_seconds(_CHAINED + 1) - graph_seconds(1)) / _CHAINED
        assert int(counts[1023]) == rounds * (_CHAINED + 3)
        print(call, dispatch, seconds(lambda: buffer.set(pinned), 5), seconds(lambda: buffer.get(out=pinned), 5))


if __name__ == "__main__":
    _time_cupy(*map(int, sys.argv[1:]))
