"""The .flow math functions against the C library's."""

import itertools
import math

import numpy as np
import pytest
from stdlib_harness import evaluate

COUNT = 1500
SPECIAL = [0.0, 0.5, 1.0, 2.0, 3.0, 1e-320, 1e-300, 1e300, 1.7976931348623157e308, 2.0**53, math.inf]
SPECIAL += [-x for x in SPECIAL] + [math.nan]
NUMPY_NAMES = {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "pow": "power"}


def ours(name, *columns):
    call = f"{name}({', '.join(f'row[{i}]' for i in range(len(columns)))})"
    expression, rows = f"map_each(rows, fn(row) {call} end)", np.transpose(columns).tolist()
    results = evaluate(expression, rows=rows, native=True)
    assert repr(results) == repr(evaluate(expression, rows=rows)), "stage 0 and native code must give the same bits"
    return np.array(results)


def libm(name, *columns):
    """Python's answers, and NumPy's where Python raises instead of giving NaN or infinity."""

    def one(*row):
        try:
            return getattr(math, name)(*row)
        except (ValueError, OverflowError):
            with np.errstate(all="ignore"):
                return getattr(np, NUMPY_NAMES.get(name, name))(*row)

    return np.array([one(*row) for row in np.transpose(columns).tolist()])


def ulps_apart(name, *columns):
    got, expected = ours(name, *columns), libm(name, *columns)
    assert (np.isnan(got) == np.isnan(expected)).all()
    numbers = ~np.isnan(got)
    assert (np.signbit(got) == np.signbit(expected))[numbers].all()
    return abs(got.view(np.int64) - expected.view(np.int64))[numbers]


def samples(count):
    rng = np.random.default_rng(1)

    def between(low, high):
        return rng.uniform(low, high, count)

    def magnitudes(low, high):
        return 2.0 ** between(low, high) * rng.choice([-1, 1], count)

    near_quarter_turns = rng.integers(1, 10**6, count) * (math.pi / 2) + magnitudes(-60, -10)
    for name in ("sin", "cos", "tan"):
        yield from (
            (name, [x]) for x in (between(-7, 7), magnitudes(-40, 25), magnitudes(20, 1023), near_quarter_turns)
        )
    for name in ("asin", "acos"):
        yield from ((name, [x]) for x in (between(-1, 1), magnitudes(-80, 0), 1 - abs(magnitudes(-53, -1))))
    yield from (("exp", [x]) for x in (between(-2, 2), between(-750, 712), magnitudes(-60, 0)))
    yield from (("log", [x]) for x in (between(0.5, 2), abs(magnitudes(-1074, 1023)), 1 + magnitudes(-52, -2)))
    yield from (("atan", [x]) for x in (between(-3, 3), magnitudes(-80, 80)))
    yield "atan2", [between(-1, 1), between(-1, 1)]
    yield "atan2", [magnitudes(-1074, 1023), magnitudes(-1074, 1023)]
    yield "pow", [between(0, 10), between(-10, 10)]
    yield "pow", [between(-30, 30), np.round(between(-80, 80))]
    yield "pow", [abs(magnitudes(-1074, 1023)), between(-1.1, 1.1)]
    yield "pow", [between(0.7, 1.42), between(-2000, 2000)]


@pytest.mark.parametrize(("name", "columns"), list(samples(COUNT)))
def test_within_one_ulp_and_nearly_always_equal(name, columns):
    apart = ulps_apart(name, *columns)
    assert apart.max() <= 1
    assert apart.mean() < 0.04


@pytest.mark.parametrize("name", ["exp", "log", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "pow"])
def test_special_values(name):
    rows = list(itertools.product(SPECIAL, repeat=2 if name in ("atan2", "pow") else 1))
    assert ulps_apart(name, *np.transpose(rows)).max() == 0


def test_values_that_programs_print():
    assert ulps_apart("pow", *np.transpose(list(itertools.product([-2.0, 2, 3, 10], range(-22, 23))))).max() == 0
    assert ulps_apart("pow", [2, 27, 8, 16, 100, 1.05], [0.5, 1 / 3, 1 / 3, 0.25, 1.5, 10]).max() == 0
    for name in ("exp", "log", "sin", "cos", "tan", "atan"):
        assert ulps_apart(name, [*range(11), 100, math.e, *(math.pi / n for n in (0.5, 1, 2, 3, 4, 6))]).max() == 0


def test_the_double_nearest_to_a_quarter_turn():
    assert ours("cos", [6381956970095103 * 2.0**797]) == pytest.approx(-4.687165924254628e-19, rel=1e-15, abs=0)


def test_rounding_takes_halves_away_from_zero():
    xs = [0.5, -0.5, 2.5, 0.49999999999999994, 2.0**52 + 1, -1.4, math.inf]
    assert ours("round", xs).tolist() == [1, -1, 3, 0, 2.0**52 + 1, -1, math.inf]


def test_kernels_can_call_the_math_builtins():
    kernel = """
    kernel mix(a: [f32]) -> float
      let x = a[thread_id()]
      return clamp(sin(x), 0, 1) + lerp(x, 2, 0.5) + fract(x) + sign(x)
        + not(is_nan(x) || is_inf(x)) + bit_and(thread_id(), 1)
    end"""
    expected = [math.sin(0.5) + 1.25 + 0.5 + 1 + 1, 0.375 + 0.75 - 1 + 1 + 1]
    assert evaluate("mix(f32([0.5, -1.25]))", setup=kernel) == pytest.approx(expected)
