"""The rows `store`, `levels`, `fresh`, `idle` and `choice`."""

import json
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from benchmarks.measure import NotMeasured, Row, Settings, has_hardware_gpu, milliseconds, python

_PROGRAM = Path(__file__).with_name("first_result.flow")
_CUPY = "import cupy; print(float((cupy.asarray(range(1000), float) * 2.5 + 1.0)[999]))"
_KERNELS = 10_000
_CALLS = 100_000
_MOST_IDLE_BYTES = 160e6
_LEVEL = 1.02  # the most that the second half of a run may add
_CLOSE = 1.2
_SMALL, _LARGE = 2 << 20, 100 << 20  # the first is just big enough to be weighed


def _counted(folder: str, *words: object) -> tuple[dict[str, int], float]:
    """A command's statistics and its seconds."""
    stats = Path(folder, "stats.json")
    seconds = python("-m", "loader", *words, "--stats", stats).seconds
    counts = json.loads(stats.read_text())
    if counts["fallbacks"]:
        raise NotMeasured("a kernel fell back to the CPU")
    return counts, seconds


def first_result(settings: Settings) -> Iterator[Row]:
    """Both sides are whole processes, and have their kernels on disk from an earlier one."""
    work = "New process to first result, GPU"
    if not has_hardware_gpu() or not find_spec("cupy"):
        yield Row(work, "no hardware GPU" if not has_hardware_gpu() else "", "CuPy not measured", target="2x")
        return
    with tempfile.TemporaryDirectory() as folder:
        if not _counted(folder, _PROGRAM, "--device", "gpu")[0]["dispatches"]:
            raise NotMeasured("the kernel did not run on the GPU")
    python("-c", _CUPY)
    pairs = [
        (python("-m", "loader", _PROGRAM, "--device", "gpu"), python("-c", _CUPY)) for _ in range(settings.repeats)
    ]
    if any(float(mine.lines[0]) != float(theirs.lines[0]) for mine, theirs in pairs):
        raise NotMeasured("the answers differ")
    ours, peer = (median(run.seconds for run in side) for side in zip(*pairs, strict=True))
    yield Row(work, milliseconds(ours), f"CuPy {milliseconds(peer)}", f"{peer / ours:.1f}x", "2x", peer >= 2 * ours)


def memory_levels(settings: Settings) -> Iterator[Row]:
    return _levels("many_kernels", "kernels", _KERNELS * settings.scale)


def fresh_arrays(settings: Settings) -> Iterator[Row]:
    return _levels("fresh_arrays", "calls", _CALLS * settings.scale)


def idle_memory(settings: Settings) -> Iterator[Row]:
    """As the driver counts it, with its own."""
    work, mebibytes = "GPU memory beyond the data, idle", max(round(256 * settings.scale), 1)
    if not has_hardware_gpu():
        yield Row(work, "no hardware GPU")
        return
    used = int(python("-m", "benchmarks.store.in_use", "idle_memory", "gpu", mebibytes).lines[0].split()[1])
    extra = used - (mebibytes << 20)
    yield Row(work, f"{extra / 1e6:.0f} MB", target=f"{_MOST_IDLE_BYTES / 1e6:.0f} MB", met=extra <= _MOST_IDLE_BYTES)


def _levels(program: str, things: str, wanted: float) -> Iterator[Row]:
    count = max(round(wanted / 10), 1) * 10
    for device in ("cpu", "gpu") if has_hardware_gpu() else ("cpu",):
        lines = python("-m", "benchmarks.store.in_use", program, device, count).lines
        half, whole = (map(int, lines[tenth].split()) for tenth in (4, 9))
        for side, before, after in zip(("host", "device"), half, whole, strict=True):
            if after:
                work, ratio = f"{count:,} {things}, {device.upper()}: {side} memory", after / max(before, 1)
                sizes = f"{after / 2**20:.1f} MiB", f"{before / 2**20:.1f} MiB halfway"
                yield Row(work, *sizes, f"{ratio:.3f}x", f"{_LEVEL}x", ratio <= _LEVEL)


def compiler_choice(settings: Settings) -> Iterator[Row]:
    """Each compilation is a new process, so `auto` knows only what the store has remembered."""
    if not has_hardware_gpu():
        yield Row("--compile-on auto", "no hardware GPU")
        return
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        small, large = Path(folder, "small.flow"), Path(folder, "large.flow")

        def build(path: Path, device: str) -> tuple[str, float, bytes]:
            out = path.with_suffix(".wasm")
            counts, seconds = _counted(folder, "build", path, "--emit", "wasm", "-o", out, "--compile-on", device)
            return "GPU" if counts["compiler_dispatches"] else "CPU", seconds, out.read_bytes()

        writing = pool.submit(python, "-m", "benchmarks.generate", round(_LARGE * settings.scale), large)
        python("-m", "benchmarks.generate", _SMALL, small)
        build(small, "gpu")  # the driver compiles the passes
        writing.result()
        for path in (large, small):
            forced = {device.upper(): build(path, device) for device in ("cpu", "gpu")}
            chosen, seconds, wasm = build(path, "auto")
            if any(wasm != run[2] for run in forced.values()):
                raise NotMeasured("the devices give different bytes")
            work, ours = f"--compile-on auto, {path.stat().st_size >> 20} MiB", f"{chosen} {seconds:.2f} s"
            peers = ", ".join(f"{device} {run[1]:.2f} s" for device, run in forced.items())
            ratio = seconds / min(run[1] for run in forced.values())
            yield Row(work, ours, peers, f"{ratio:.2f}x", f"at most {_CLOSE}x", ratio <= _CLOSE)
