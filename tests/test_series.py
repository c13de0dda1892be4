"""The temporal steps against pandas and exact arithmetic."""

import math
import statistics
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from stdlib_harness import evaluate

from bootstrap.errors import FlowFault


def ema(frame, **weight):
    return frame.ewm(**weight, adjust=False, ignore_na=True).mean()


def macd(frame, fast, slow):
    return ema(frame, span=fast) - ema(frame, span=slow)


def wilder(prices, period):
    """As the book has it, a number at a time."""
    changes, rise, fall, before, index, result = 0, 0, 0, None, math.nan, []
    for price in prices:
        if not math.isnan(price):
            if before is not None:
                changes += 1
                kept = 1 if changes <= period else 1 - 1 / period
                rise = rise * kept + max(price - before, 0) / period
                fall = fall * kept + max(before - price, 0) / period
                if changes >= period:
                    index = 100 - 100 / (1 + rise / fall) if fall else 100 if rise else 50
            before = price
        result.append(index)
    return result


def crossover(frame, fast, slow):
    lead = macd(frame, fast, slow)
    return (np.sign(lead.where(lead.abs() > 1e-11)).ffill().diff() / 2).fillna(0)


STEPS = {
    "ema(0.3)": lambda f: ema(f, alpha=0.3),
    "ema(span=12)": lambda f: ema(f, span=12),
    "decay(0.94)": lambda f: ema(f, alpha=0.06),
    "prefix_sum": lambda f: f.cumsum(),
    "running_max": lambda f: f.cummax(),
    "running_min": lambda f: f.cummin(),
    "fill_forward": lambda f: f.ffill(),
    "lag": lambda f: f.shift(),
    "lag(70)": lambda f: f.shift(70),
    "diff(3)": lambda f: f.diff(3),
    "returns": lambda f: f / f.shift() - 1,
    "log_returns(2)": lambda f: np.log(f / f.shift(2)),
    "drawdown": lambda f: f / f.cummax() - 1,
    "macd": lambda f: macd(f, 12, 26),
    "macd_signal(3, 8, signal=4)": lambda f: ema(macd(f, 3, 8), span=4),
    "macd_histogram": lambda f: macd(f, 12, 26) - ema(macd(f, 12, 26), span=9),
    "rsi": lambda f: f.apply(wilder, period=14),
    "rsi(2)": lambda f: f.apply(wilder, period=2),
    "crossover(fast=3, slow=9)": lambda f: crossover(f, 3, 9),
    "crossover |> position_size(risk=0.02, stop=4, capital=1000)": lambda f: (
        5 * crossover(f, 12, 26).replace(0, np.nan).ffill().fillna(0)
    ),
} | {
    f"rolling_{name}({window}, min_periods={least})": lambda f, name=name, window=window, least=least: getattr(
        f.rolling(window, least), name
    )()
    for name in ("sum", "mean", "std", "min", "max")
    for window, least in [(1, 1), (5, 5), (7, 2), (64, 1), (10**6, 3)]
}


def prices(rows, series, seed):
    """Random walks with gaps, late starts and flat stretches."""
    random = np.random.default_rng(seed)
    moves = random.normal(0, 0.01, (rows, series)) * (random.random((rows, series)) < 0.7)
    values = np.round(100 * np.exp(moves.cumsum(0)), 2)
    values[random.random((rows, series)) < 0.04] = np.nan
    for column in range(series):
        values[: random.integers(0, rows // 8 + 1), column] = np.nan
        gap = random.integers(0, rows)
        values[gap : gap + rows // 30, column] = np.nan
    return values


def run(expression, setup="", device="cpu", **variables):
    return evaluate(expression, setup=setup, grants=["read"], native=True, device=device, **variables)


def every_step(arrays, device="cpu", kind="float"):
    """For each array, the result of each step."""
    results = ", ".join(f"x |> {step}" for step in STEPS)
    cases = [[values.ravel().tolist(), list(values.shape)] for values in arrays]
    setup = f"fn results(x) return [{results}] end"
    found = run(f"map_each(cases, fn(c) results(reshape({kind}(c[0]), c[1])) end)", setup, device, cases=cases)
    return [
        {step: np.reshape(result, values.shape) for step, result in zip(STEPS, case, strict=True)}
        for values, case in zip(arrays, found, strict=True)
    ]


def assert_same_bits(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        for step in STEPS:
            np.testing.assert_array_equal(ours[step], theirs[step], err_msg=step)


SAMPLES = [prices(1, 1, 1)[:, 0], prices(2, 3, 2), prices(700, 1, 3)[:, 0], prices(300, 5, 4), prices(20, 70, 5)]
LARGE = [prices(40_000, 1, 6)[:, 0], prices(450, 90, 7), prices(40, 600, 8)]


def test_every_step_agrees_with_pandas():
    for values, found in zip(SAMPLES + LARGE, every_step(SAMPLES + LARGE), strict=True):
        frame = pd.DataFrame(values)
        for step, reference in STEPS.items():
            expected = reference(frame).to_numpy().reshape(values.shape)
            slack = 1e-4 if "std" in step else 1e-9  # pandas' own deviations drift
            np.testing.assert_allclose(found[step], expected, rtol=1e-10, atol=slack, err_msg=f"{step} {values.shape}")


def test_a_device_gives_the_same_bits(system_lavapipe):
    assert_same_bits(every_step(SAMPLES, "gpu"), every_step(SAMPLES))


@pytest.mark.parametrize(("device", "chunks"), [("cpu", [1, 3, 64, 257]), ("gpu", [100])])
def test_any_chunks_give_the_same_bits(system_lavapipe, tmp_path, device, chunks):
    arrays, paths = SAMPLES[2:4], [str(tmp_path / "flat.npy"), str(tmp_path / "wide.npy")]
    for values, path in zip(arrays, paths, strict=True):
        np.save(path, values)
    setup = f"""fn results(x)
      assert(is_stream(x))
      return [{", ".join(f"whole(x |> {step})" for step in STEPS)}]
    end"""
    cases = [[path, chunk] for chunk in chunks for path in paths]
    found = run("map_each(cases, fn(c) results(tap(c[0], chunk=c[1])) end)", setup, device, cases=cases)
    expected = [{step: values.ravel() for step, values in case.items()} for case in every_step(arrays)]
    assert_same_bits([dict(zip(STEPS, case, strict=True)) for case in found], expected * len(chunks))


def test_f32_stays_f32():
    values = prices(300, 4, 8).astype(np.float32)
    kinds = run(f"[{', '.join(f'element_type(x |> {step})' for step in STEPS)}]", "let x = f32([1, 3, 2])")
    assert set(kinds) == {"f32"}
    (narrow,), (wide,) = every_step([values], kind="f32"), every_step([values])
    for step in STEPS:
        np.testing.assert_allclose(narrow[step], wide[step], rtol=1e-6, atol=3e-5, err_msg=step)


def test_windows_are_exact_beside_huge_values():
    values = 1e9 + np.random.default_rng(0).integers(0, 100, 400) / 8
    values[[50, 131, 207, 300]] = 1e300, np.nan, np.inf, -1e20
    found = run("[rolling_sum(x, 10), rolling_mean(x, 10), rolling_std(x, 10)]", x=values.tolist())
    windows = {stop - 1: values[stop - 10 : stop] for stop in range(10, 401)}
    ordinary = {row: window for row, window in windows.items() if (abs(window) < 2e9).all()}
    assert len(ordinary) == 351
    for row, window in ordinary.items():
        assert [found[0][row], found[1][row]] == [math.fsum(window), math.fsum(window) / 10]
        assert found[2][row] == pytest.approx(statistics.stdev(window), rel=1e-14)
    assert found[0][207:217] == [math.inf] * 10


def test_small_changes_keep_their_digits():
    ratio, logarithm = run("[returns(x)[1], log_returns(x)[1]]", x=[1e9, 1e9 + 0.125])
    assert ratio == float(Fraction(1, 8 * 10**9))
    assert logarithm == pytest.approx(math.log1p(ratio), rel=1e-15, abs=0)


def test_a_flat_price_is_its_own_average_and_crosses_nothing():
    setup = "let x = array_new(3000, 0.1)\nx[0] = 0.3"
    means, deviations, signals = run("[rolling_mean(x, 3), rolling_std(x, 3), crossover(x)]", setup)
    assert (set(means[3:]), set(deviations[3:]), set(signals)) == ({0.1}, {0}, {0})


def test_ints_stay_exact():
    big = 1_700_000_000_000_000_001
    found = run("[prefix_sum(x), prefix_sum(reshape(x, [2, 2])), slice(diff(x), 1, 4)]", x=[big, big + 1, big + 3, 0])
    assert found[:2] == [[big, 2 * big + 1, 3 * big + 4, 3 * big + 4], [big, big + 1, 2 * big + 3, big + 1]]
    assert found[2][:2] == [1, 2]


def test_empty_and_mixed_arrays():
    assert run(f"[{', '.join(f'[] |> {step}' for step in STEPS)}]") == [[]] * len(STEPS)
    assert run("rolling_sum([1, none, 2.5, true], 2, min_periods=1)") == [1, 1, 2.5, 3.5]


def test_stage_0_runs_the_same_steps():
    expression = (
        "[x |> rolling_std(3, 1) |> fill_forward |> ema(0.5), x |> crossover(2, 3) |> position_size, rsi(x, 2)]"
    )
    x = [3.0, 1.0, 4.0, 1.0, 5.0, 9.0, 2.0, 1.0]
    np.testing.assert_array_equal(evaluate(expression, x=x), run(expression, x=x))


def test_a_stop_may_be_a_series():
    found = run("position_size([0, 1, 0, -1, 0], 0.5, stop=[1, 2, 4, 0, 8], capital=16)")
    np.testing.assert_array_equal(found, [0, 4, 2, np.nan, -1])


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_cross_rank(system_lavapipe, device):
    arrays = [
        np.round(prices(series, rows, series).T) for rows, series in [(3, 1), (40, 2), (9, 13), (5, 64), (3, 300)]
    ]
    cases = [[values.ravel().tolist(), list(values.shape)] for values in arrays]
    setup = "fn ranks(x) return [cross_rank(x), cross_rank(x, percent=true)] end"
    found = run("map_each(cases, fn(c) ranks(reshape(c[0], c[1])) end)", setup, device, cases=cases)
    for values, results in zip(arrays, found, strict=True):
        for result, percent in zip(results, (False, True), strict=True):
            np.testing.assert_array_equal(result, pd.DataFrame(values).rank(axis=1, pct=percent).to_numpy().ravel())


REFUSALS = {
    "rolling_mean(x, 0)": "rolling_mean: the window must be at least 1, not 0",
    "rolling_max(x, 2, 3)": "min_periods must be from 1 to the window",
    "ema(x, 12)": "write ema(span=...)",
    "ema(x)": "either alpha or span",
    "decay(x, 0 / 0)": "from 0 to 1, not NaN",
    "lag(x, -1)": "periods must be at least 1",
    "crossover(x, 26, 12)": "fast must be a shorter span than slow",
    "position_size(x, 2)": "risk is a fraction",
    "position_size(x, stop=0)": "stop must be above 0",
    "returns(3)": "returns: expected an array, a table or a stream, got int",
    'returns([1, "2"])': "element 1 is a string",
    "returns([[1, 2], [3, 4]])": "makes a matrix",
    "cross_rank(x)": "cross_rank: expected a matrix or a table",
}


def test_mistakes_are_named():
    errors = run(f"[{', '.join(f'try({call}).error' for call in REFUSALS)}]", x=[1.0, 2.0])
    for error, expected in zip(errors, REFUSALS.values(), strict=True):
        assert expected in error
    with pytest.raises(FlowFault, match="overflow"):
        run("prefix_sum(reshape(array_new(4, 1 << 62), [2, 2]))")


def test_a_table_carries_its_other_columns_along():
    setup = """let t = table({"who": ["a", "b", "a", "b"], "price": [1.0, 8, 3, none], "lots": [4, 2, 3, 6]})
    fn columns(t) return [t.who, t.price, t.lots] end"""
    calls = ["prefix_sum(t)", 't |> group_by("who") |> ema(0.5)', "cross_rank(t)"]
    totals, grouped, ranks = run(f"map_each([{', '.join(calls)}], columns)", setup)
    who = ["a", "b", "a", "b"]
    np.testing.assert_equal(totals, [who, [1, 9, 12, np.nan], [4, 6, 9, 15]])
    np.testing.assert_equal(grouped, [who, [1, 8, 2, 8], [4, 2, 3.5, 4]])
    np.testing.assert_equal(ranks, [who, [1, 2, 1.5, np.nan], [2, 1, 1.5, 1]])


def test_the_example(octoflow):
    day = np.arange(250)
    frame = pd.DataFrame(
        {
            "rising": 100 + day * 0.1 + 6 * np.sin(day / 9),
            "falling": 80 - day * 0.1 + 4 * np.sin(day / 14),
            "choppy": 50 + 2 * np.sin(day / 3) + np.sin(day / 17),
        }
    )
    units = crossover(frame, 12, 26).replace(0, np.nan).ffill().fillna(0) * 200 / (2 * frame.rolling(20).std())
    equity = 10000 + (units.shift() * frame.diff()).cumsum()
    lines = octoflow(Path(__file__).parent.parent / "examples/series/signals.flow")[1].split("\n")
    assert [float(cell) for cell in lines[3].split()] == equity.iloc[-1].round().tolist()
    assert [float(cell) for cell in lines[7].split()] == (100 * (equity / equity.cummax() - 1).min()).round().tolist()


def test_an_error_in_a_library_file_that_a_cached_program_names(octoflow):
    source = 'use "stdlib/series"\nprint(rolling_mean([1], 0))'
    for _ in range(2):
        assert octoflow("main.flow", source=source)[2].startswith("main.flow:2:7: error[runtime]: rolling_mean")
