"""Running sums and moving averages against pandas, with the same bits for any chunks and on any device."""

import numpy as np
import pandas as pd
import pytest
from stdlib_harness import evaluate

SETUP = """use parallel
fn in_chunks(state, a: array, series: int, cuts: [int]) -> array
  let result = array_like(a, 0)
  for i in range(len(cuts) - 1)
    let part = slice(a, cuts[i] * series, cuts[i + 1] * series)
    extend(result, advance_recurrence(state, reshape(part, [cuts[i + 1] - cuts[i], series])))
  end
  return result
end
fn results(a: array, series: int, cuts: [int], goes_on: bool)
  let states = [new_average(0.01, Gaps.Hold, goes_on), new_running_sum(Gaps.Show, goes_on)]
  return map_each(states, fn(state) in_chunks(state, a, series, cuts) end)
end
"""


@pytest.mark.parametrize(("rows", "series"), [(1, 1), (256, 1), (17000, 1), (8500, 3), (70, 4100)])
@pytest.mark.parametrize("kind", ["float", "f32"])
def test_any_chunks_on_any_device(system_lavapipe, kind, rows, series):
    rng = np.random.default_rng(rows)
    a = rng.normal(5, size=(rows, series)).astype(np.float32).astype(float)
    a[rng.random(a.shape) < 0.05] = np.nan
    a[: rows // 20, 0] = np.nan
    cuts = sorted({0, rows, *rng.integers(0, rows, 5).tolist(), *(n for n in (1, 256, 512, 8192) if n < rows)})
    both = f"[results({kind}(a), series, [0, rows], false), results({kind}(a), series, cuts, true)]"
    given = {"a": a.ravel().tolist(), "series": series, "rows": rows, "cuts": cuts}
    runs = [
        run
        for device in ("cpu", "gpu")
        for run in evaluate(both, setup=SETUP, in_library=True, native=True, device=device, **given)
    ]
    frame = pd.DataFrame(a)
    expected = [frame.ewm(alpha=0.01, adjust=False, ignore_na=True).mean(), frame.cumsum()]
    np.testing.assert_allclose(runs[0], np.reshape(expected, (2, -1)), rtol=1e-12 if kind == "float" else 1e-7)
    for run in runs[1:]:
        np.testing.assert_array_equal(run, runs[0])


@pytest.mark.parametrize("spoiler", [np.nan, np.inf])
def test_what_is_not_finite_stays_so(spoiler):
    a = np.ones(20000)
    a[300] = spoiler
    expected = np.where(np.arange(20000) < 300, 1, spoiler)
    np.testing.assert_array_equal(evaluate("gpu_ema(a, 0.5)", native=True, a=a.tolist()), expected)
    np.testing.assert_array_equal(evaluate("gpu_cumsum(a)", native=True, a=a.tolist()), np.cumsum(a))


def test_a_recurrence_goes_on_after_a_chunk_that_was_fused_or_never_read(monkeypatch):
    monkeypatch.setenv("OCTOFLOW_FUSE", "always")
    setup = """use parallel
    let x = sin(range(900))
    let state = new_average(0.1, Gaps.Hold)
    let fused = compute(advance_recurrence(state, slice(x, 0, 300)) * 2)
    let unread = advance_recurrence(state, slice(x, 300, 700))
    let rest = advance_recurrence(state, slice(x, 700, 900))
    """
    same = "[rest == slice(ema(x, 0.1), 700, 900), unread == slice(ema(x, 0.1), 300, 700)]"
    assert evaluate(same, setup=setup, native=True, in_library=True) == [True, True]
