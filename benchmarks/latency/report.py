"""The rows for kernels that are compiled at run time. Each figure is a median, without the first few of a process."""

import random
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from benchmarks.measure import Row, Settings, has_hardware_gpu, python

_PROGRAM = Path(__file__).with_name("new_kernels.flow")
_WARM_UPS = 2
_COMPILE_TARGET = 0.0003


def _shown(seconds: float) -> str:
    return f"{seconds * 1000:.2f} ms"


def _unseen_factor() -> int:
    """Drivers keep what they compile on disk."""
    return random.randrange(1 << 30)


def _ours(device: str, rounds: int) -> tuple[float, float]:
    """The seconds to compile, and to the first result."""
    lines = python("-m", "loader", _PROGRAM, "--device", device, "--", _WARM_UPS + rounds, _unseen_factor()).lines
    seconds = list(map(float, lines))
    return median(seconds[_WARM_UPS : _WARM_UPS + rounds]), median(seconds[-rounds:])


def _beside(work: str, ours: float, peer: str, target: int, rounds: int) -> Row:
    if not find_spec(peer.lower()):
        return Row(work, _shown(ours), f"{peer} not measured", target=f"{target}x")
    lines = python("-m", "benchmarks.latency.peers", peer.lower(), _WARM_UPS + rounds, _unseen_factor()).lines
    theirs = median([float(line.split()[1]) for line in lines if line.startswith("seconds ")][_WARM_UPS:])
    ratio = theirs / ours
    return Row(work, _shown(ours), f"{peer} {_shown(theirs)}", f"{ratio:.1f}x", f"{target}x", ratio >= target)


def new_kernels(settings: Settings) -> Iterator[Row]:
    rounds = max(round(7 * settings.repeats * settings.scale), 1)
    compiling, whole = _ours("cpu", 10 * rounds)
    target = _shown(_COMPILE_TARGET)
    yield Row("octo_compile of a new kernel", _shown(compiling), target=target, met=compiling <= _COMPILE_TARGET)
    for peer in ("Numba", "Taichi"):
        yield _beside("New kernel to first result, CPU", whole, peer, 20, rounds)
    work = "New kernel to first result, GPU"
    if has_hardware_gpu():
        yield _beside(work, _ours("gpu", rounds)[1], "CuPy", 4, rounds)
    else:
        yield Row(work, "no hardware GPU", target="4x")
