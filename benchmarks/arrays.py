"""Array expressions on the CPU, beside NumPy and numexpr. Every side times the same text, on the same numbers."""

import importlib.util
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.measure import NotMeasured, Row, Settings, python

_LONG = 10_000_000
_CHAINS = (
    "a * 2 + b * 3 - c",
    "((a * 0.5 + 1.5) * a - 2) * a + b",
    "sqrt(a * a + b * b) / (c + 1)",
    "where(a > b, a - b, c * 0.5)",
    "exp(-a * a) * b + c",
    "sum(sqrt(a * 2 + 1))",
    "sum((a > 0.5) & (b < c))",
    "sum(m * 3 + m * m)",
)
_SINGLES = ("a + b", "a * 2", "sqrt(a)", "a < b", "m + m", "exp(a)")
_SHORT = ("a + b", "a * 2 + b * 3 - c", "sum(sqrt(a * 2 + 1))")
_SHORT_LENGTHS = (10, 1000, 10_000)
_BATCH_ELEMENTS = 2_000_000  # short arrays are timed in batches of about so many

_INPUTS = """
let m = compute(range({length}) * 7919 % 1000)
let a = compute(m / 1000)
let b = compute((m * 31 % 997) / 997)
let c = compute((m * 17 % 991) / 991)
"""
_TIMING = """
var best = 1 / 0
for round in range({rounds})
  let started = clock()
  for call in range({calls})
    let result = compute({expression})
  end
  best = min(best, (clock() - started) / {calls})
end
print("{{best}} {{if is_array(result) then sum(result) else result}}")
"""


@dataclass(frozen=True)
class _Timed:
    seconds: float
    total: float


def _calls(length: int) -> int:
    return max(_BATCH_ELEMENTS // (length + 1000), 1)


def _ours(expressions: tuple[str, ...], length: int, rounds: int) -> list[_Timed]:
    timings = [_TIMING.format(expression=text, rounds=rounds, calls=_calls(length)) for text in expressions]
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "arrays.flow")
        program.write_text(_INPUTS.format(length=length) + "".join(timings))
        return [_Timed(*map(float, line.split())) for line in python("-m", "loader", program, "--device", "cpu").lines]


def _timed(evaluate: Callable[[], Any], length: int, rounds: int) -> _Timed:
    best, calls = math.inf, _calls(length)
    for _ in range(rounds):
        started = time.perf_counter()
        for _ in range(calls):
            result = evaluate()
        best = min(best, (time.perf_counter() - started) / calls)
    return _Timed(best, float(result.sum()))


def _inputs(length: int) -> dict[str, Any]:
    import numpy as np

    m = np.arange(length) * 7919 % 1000
    return {"m": m, "a": m / 1000, "b": m * 31 % 997 / 997, "c": m * 17 % 991 / 991}


def _with_numpy(text: str, inputs: dict[str, Any]) -> Callable[[], Any]:
    import numpy as np

    functions = {"sqrt": np.sqrt, "exp": np.exp, "log": np.log, "sin": np.sin, "where": np.where, "sum": np.ndarray.sum}
    evaluate: Callable[[], Any] = eval(f"lambda: {text}", functions | inputs)
    return evaluate


def _with_numexpr(text: str, inputs: dict[str, Any]) -> Callable[[], Any]:
    """Its own `sum` uses one thread and refuses bools, so NumPy adds up its result."""
    import numexpr

    if text.startswith("sum("):
        return lambda: numexpr.evaluate(text.removeprefix("sum"), inputs).sum()
    return lambda: numexpr.evaluate(text, inputs)


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.2f} µs"


def _rows(expressions: tuple[str, ...], length: int, settings: Settings, targets: dict[str, float]) -> Iterator[Row]:
    rounds, inputs = settings.repeats + 3, _inputs(length)
    for text, ours in zip(expressions, _ours(expressions, length, rounds), strict=True):
        for peer, target in targets.items():
            theirs = _timed((_with_numpy if peer == "NumPy" else _with_numexpr)(text, inputs), length, rounds)
            if not math.isclose(ours.total, theirs.total, rel_tol=1e-9):
                raise NotMeasured(f"{text} adds up to {ours.total}, but with {peer} to {theirs.total}")
            ratio = theirs.seconds / ours.seconds
            yield Row(
                f"`{text}`, {length:,}",
                _duration(ours.seconds),
                f"{peer} {_duration(theirs.seconds)}",
                f"{ratio:.1f}x",
                f"{target:g}x",
                ratio >= target,
            )


def fused(settings: Settings) -> Iterator[Row]:
    if importlib.util.find_spec("numexpr") is None:
        raise NotMeasured("numexpr is missing; install the `benchmarks` extra")
    yield from _rows(_CHAINS, max(round(_LONG * settings.scale), 1), settings, {"NumPy": 3, "numexpr": 1})


def single(settings: Settings) -> Iterator[Row]:
    yield from _rows(_SINGLES, max(round(_LONG * settings.scale), 1), settings, {"NumPy": 0.7})


def short(settings: Settings) -> Iterator[Row]:
    for length in _SHORT_LENGTHS:
        yield from _rows(_SHORT, length, settings, {"NumPy": 1})
