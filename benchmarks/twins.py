"""Programs without annotations beside their twins in Python. Each prints its answer, then its own milliseconds."""

import json
import math
from collections.abc import Iterator
from statistics import geometric_mean

from benchmarks.measure import PROGRAMS, Finished, NotMeasured, Row, Settings, milliseconds, python

_NUMERIC = ("nbody", "spectral_norm", "sieve", "fannkuch", "lcs")
_OBJECTS = ("word_count", "string_build", "map_churn", "binary_trees", "records")
_COLLECTIONS = ("set_churn", "set_algebra", "queue_churn", "heap_numbers", "heap_jobs", "expression_trees")
_EXPONENTIAL = ("fannkuch", "binary_trees")  # each step of their size at least doubles the work
_GARBAGE_ROUNDS = (1_000_000, 8_000_000)
_LEVEL = 1.25  # the growth that still counts as level


def _run_both(name: str, size: int) -> tuple[Finished, Finished]:
    ours = python("-m", "loader", PROGRAMS / f"{name}.flow", "--device", "cpu", "--", size)
    peer = python(PROGRAMS / f"{name}.py", size)
    if ours.lines[:-1] != peer.lines[:-1]:
        raise NotMeasured(f"{name} gives {ours.lines[:-1]}, but its twin gives {peer.lines[:-1]}")
    return ours, peer


def _speedups(title: str, names: tuple[str, ...], target: int, settings: Settings) -> Iterator[Row]:
    sizes, ratios = json.loads((PROGRAMS / "sizes.json").read_text()), []
    for name in names:
        size = sizes[name] + math.log2(settings.scale) / 2 if name in _EXPONENTIAL else sizes[name] * settings.scale
        runs = [_run_both(name, max(round(size), 4)) for _ in range(settings.repeats)]
        ours, peer = (min(float(run.lines[-1]) for run in side) / 1000 for side in zip(*runs, strict=True))
        ratios.append(peer / ours)
        yield Row(f"  {name}", milliseconds(ours), f"CPython {milliseconds(peer)}", f"{ratios[-1]:.1f}x")
    mean = geometric_mean(ratios)
    yield Row(f"{title}, geometric mean", result=f"{mean:.1f}x", target=f"{target}x", met=mean >= target)


def numeric(settings: Settings) -> Iterator[Row]:
    return _speedups("Numeric loops", _NUMERIC, 15, settings)


def objects(settings: Settings) -> Iterator[Row]:
    return _speedups("Strings, maps, objects", _OBJECTS, 2, settings)


def collections(settings: Settings) -> Iterator[Row]:
    return _speedups("Collections and enums", _COLLECTIONS, 2, settings)


def memory(settings: Settings) -> Iterator[Row]:
    _run_both("garbage", 1)  # so that the compiler's memory is not counted
    peaks = []
    for rounds in (max(round(full * settings.scale), 1) for full in _GARBAGE_ROUNDS):
        ours, peer = (run.peak_bytes / 2**20 for run in _run_both("garbage", rounds))
        peaks.append(ours)
        yield Row(f"  peak after {rounds:,} rounds", f"{ours:.0f} MiB", f"CPython {peer:.0f} MiB")
    growth = peaks[-1] / peaks[0]
    yield Row("Memory while making garbage", result=f"{growth:.2f}x", target="levels off", met=growth <= _LEVEL)
