"""Calls from Python: their fixed cost, copying, a cold start, and loops beside Numba with bounds checks."""

import random
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from types import ModuleType
from typing import Any

import numpy as np

import octoflow
from benchmarks.measure import NotMeasured, Row, Settings, milliseconds, python

# The number makes each program one that no cache has seen.
_COLD_OURS = """import octoflow
m = octoflow.compile("fn f(n) var s = {} for i in range(n) s += i * i end return s end")
print(m.f(1000))"""
_COLD_PEER = """import numba
@numba.njit
def f(n):
    s = {}
    for i in range(n): s += i * i
    return s
print(f(1000))"""
_WARM_UP_SECONDS = 0.4


def _best(call: Callable[[], object], repeats: int, calls: int = 1) -> float:
    call()
    return min(timeit.repeat(call, number=calls, repeat=repeats)) / calls


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:.2f} µs"


def _shared(values: Any) -> Any:
    shared = octoflow.empty(values.shape, values.dtype)
    shared[...] = values
    return shared


def from_python(settings: Settings) -> Iterator[Row]:
    try:
        from benchmarks.python import loops as peer
    except ImportError as error:
        raise NotMeasured(str(error)) from None
    with octoflow.load(Path(__file__).with_name("loops.flow"), device="cpu") as ours:
        yield from _calls(ours, peer, settings)
        yield _cold_start(settings)
        yield from _loops(ours, peer, settings)


def _calls(ours: octoflow.Module, peer: ModuleType, settings: Settings) -> Iterator[Row]:
    repeats = 5 * settings.repeats
    scalar_calls: list[tuple[str, str, tuple[float, ...]]] = [
        ("A scalar call from Python", "add", (1.5, 2.0)),
        ("  of a function that may run long", "fibonacci", (1,)),
    ]
    for work, name, arguments in scalar_calls:
        sides = [partial(getattr(side, name), *arguments) for side in (ours, peer)]
        if sides[0]() != sides[1]():
            raise NotMeasured(f"{name} disagrees with Numba")
        own, other = (_best(call, repeats, 2000) for call in sides)
        yield Row(work, _microseconds(own), f"Numba {_microseconds(other)}", "", "3 µs", own <= 3e-6)
    for length in (1000, max(round(10_000_000 * settings.scale), 1)):
        plain, shared = np.zeros(length), octoflow.empty(length)
        calls = max(200_000 // length, 1)
        copied, in_place = (_best(partial(ours.set_first, each), repeats, calls) for each in (plain, shared))
        if not plain[0] == shared[0] == 1 + repeats * calls:
            raise NotMeasured("a write did not reach the array")
        numba = f"Numba {_microseconds(_best(partial(peer.set_first, plain), repeats, calls))}"
        yield Row(f"A call with {length:,} floats from empty", _microseconds(in_place), numba)
        yield Row("  more to copy a plain array in and out", _microseconds(copied - in_place))


def _cold_start(settings: Settings) -> Row:
    starts = [random.getrandbits(40) for _ in range(settings.repeats + 1)]
    with tempfile.TemporaryDirectory() as folder:  # the first pair leaves bytecode there, as installing a package does
        run = partial(python, "-c", PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=folder)
        runs = [[run(script.format(start)) for script in (_COLD_OURS, _COLD_PEER)] for start in starts]
    if any(own.lines != other.lines for own, other in runs):
        raise NotMeasured("the first call disagrees with Numba")
    own, other = (median(each.seconds for each in side[1:]) for side in zip(*runs, strict=True))
    work = "Import, compile and call, whole process"
    return Row(work, milliseconds(own), f"Numba {milliseconds(other)}", f"{other / own:.1f}x", "5x", other >= 5 * own)


def _loops(ours: octoflow.Module, peer: ModuleType, settings: Settings) -> Iterator[Row]:
    generator, length = np.random.default_rng(1), max(round(10_000_000 * settings.scale), 100)
    side = round(length**0.5)
    cases: dict[str, tuple[Any, ...]] = {
        "fibonacci": (length.bit_length() + 9,),
        "sieve": (length,),
        "mandelbrot": (side // 5,),
        "edit_distance": tuple(_shared(generator.integers(0, 4, side)) for _ in range(2)),
        "drawdown": (_shared(np.exp(generator.normal(0, 1e-3, length).cumsum())),),
        "fullest_bin": (_shared(generator.random(length)), 1000),
    }
    ratios = []
    for name, arguments in cases.items():
        calls = [partial(getattr(each, name), *arguments) for each in (ours, peer)]
        if calls[0]() != calls[1]():
            raise NotMeasured(f"{name} disagrees with Numba")
        # A loop becomes a kernel only once it has taken as long as compiling one does.
        for call in calls:
            stop = timeit.default_timer() + _WARM_UP_SECONDS * settings.scale
            while timeit.default_timer() < stop:
                call()
        own, other = (_best(call, settings.repeats) for call in calls)
        ratios.append(own / other)
        peer_text = f"Numba {milliseconds(other)}"
        yield Row(f"  {name}", milliseconds(own), peer_text, f"{ratios[-1]:.2f}x", "within 2.5x", ratios[-1] <= 2.5)
    mean = geometric_mean(ratios)
    yield Row("Loops' time over Numba's, geometric mean", result=f"{mean:.2f}x", target="within 1.5x", met=mean <= 1.5)
