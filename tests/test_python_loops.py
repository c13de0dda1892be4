"""The loops of a module that Python has loaded become kernels, as a program's do."""

import numpy as np
import pytest

import octoflow
from octoflow.context import Context

SOURCE = """
let OFFSET = 3
var gain = 2
var weights = [1.0, 2.0]
fn set_gain(value) gain = value end
fn set_weights(values) weights = clone(values) end
fn scaled(x) return x * gain + OFFSET end
fn weighed(i) return weights[i % 2] end
fn scale(a)
  let out = array_new(len(a), 0)
  for i in range(len(a)) out[i] = scaled(a[i]) end
  return out
end
fn weigh(a: [float])
  for i in range(len(a)) a[i] *= weighed(i) end
end
fn count_above(a, least)
  var count = 0
  for x in a count += int(x > least) end
  return count
end
fn gather(out, a, places)
  for i in range(len(out)) out[i] = a[places[i]] end
end
"""


@pytest.fixture
def loaded(monkeypatch):
    """The module, and the lines of the loops that have run as kernels."""
    monkeypatch.setenv("OCTOFLOW_LOOPS", "always")
    said = []
    with Context("cpu") as context:
        context.options.explain = said.append
        with octoflow.compile(SOURCE, context=context) as module:
            yield module, lambda: {int(line.split(":")[-2]) for line in said if line.endswith("ran as a kernel")}


def test_a_loop_sees_the_globals_as_they_are_now(loaded):
    module, kernel_lines = loaded
    a = np.arange(100)
    for gain in 2, 0.5, 7:
        module.set_gain(gain)
        result = module.scale(a)
        assert result.dtype == (a * gain).dtype and np.array_equal(result, a * gain + 3)
    for weights in [1.0, 2.0], [3, 4], [0.5, 4]:
        module.set_weights(weights)
        module.weigh(values := np.ones(100))
        assert list(values) == weights * 50
    assert kernel_lines() == {11, 15}


def test_a_loop_of_an_earlier_call_still_finds_its_functions(loaded):
    module, kernel_lines = loaded
    a = np.arange(100)
    module.scale(a[:1])
    assert module.count_above(a, least=89.5) == 10
    assert np.array_equal(module.scale(a), a * 2 + 3)
    assert kernel_lines() == {11, 19}


def test_a_failing_pass_leaves_what_the_earlier_ones_wrote(loaded):
    module, kernel_lines = loaded
    out, a, places = octoflow.empty(100), np.arange(100.0), np.arange(100)[::-1].copy()
    module.gather(out, a, places)
    assert np.array_equal(out, a[::-1]) and kernel_lines() == {23}
    out[:], places[40] = 0, 100
    with pytest.raises(octoflow.FlowError, match="index 100 is out of bounds for length 100"):
        module.gather(out, a, places)
    assert np.array_equal(out[:40], a[:59:-1]) and not out[40:].any()
