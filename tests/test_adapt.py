"""stdlib/adapt.flow: whatever the data does, a step gives what its general kernel means."""

import json
import math
import random

import pytest
from generated_kernels import answers, on_both_devices
from stdlib_harness import evaluate

pytestmark = pytest.mark.usefixtures("lavapipe")

# Each special kernel leans on all that it has assumed, and is wrong without it.
CHAIN = """use "adapt"
fn by_table(seen)
  let bounds = assume_bounds(seen, 0)
  let k = assume_constant(seen, 1)
  if is_none(bounds) || !bounds.whole || is_none(k) || bounds.greatest - bounds.least > 100  return none  end
  let source = "kernel f(x: [float], k: float, t: [float]) -> float  return t[int(x[thread_id()] - $least)]  end"
  let table = map_each(range(bounds.least, bounds.greatest + 1), fn(x) x * k end)
  return Special(fill(source, {"least": bounds.least}), [float(table)])
end
let START = "kernel f(x: [float], c: [float]) -> float  let v = x[thread_id()]  var total = 0.0  "
fn without_zeros(seen)
  let terms = assume_sparse(seen, 1)
  if is_none(terms) || is_none(assume_bounds(seen, 0))  return none  end
  return START + join(map_each(terms, fn(i) f"total += c[{i}] * (v + {i})  " end), "") + "return total  end"
end
let scale = adaptive("kernel f(x: [float], k: float) -> float  return x[thread_id()] * k  end", [2.0], by_table)
let MIX = START + "for i in range(len(c))  total += c[i] * (v + i)  end  return total  end"
let mix = adaptive(MIX, [[]], without_zeros)
"""


def drifting_calls(count):
    """Calm stretches, between which one thing changes."""
    chooser, calls = random.Random(1), []
    k, c, span = 2.0, [1.0, 0.0, 0.0, 0.5], 3
    for call in range(count):
        x = [float(chooser.randint(-span, span)) for _ in range(chooser.choice([6, 9]))]
        match call // 70 if call % 70 == 69 else None:
            case 0:
                span = 30
            case 1:
                k, c = 3.0, [1.0, 0.0, 2.0, 0.5]
            case 2:
                x[2], c = 0.5, [*c, 4.0]
            case 3:
                x[0] = math.inf
            case 4:
                x[1] = math.nan
        calls.append([x, k, c])
    return calls


@on_both_devices
def test_a_chain_stays_right_as_its_data_drifts(octoflow, device):
    calls = drifting_calls(355)
    text = json.dumps(calls).replace("Infinity", "1 / 0").replace("NaN", "0 / 0")
    source = f"""for call in {text}
      scale.parameters[0] = call[1]
      mix.parameters[0] = call[2]
      answer(map_each(run_chain([scale, mix], call[0]), str))
    end
    answer([scale.events, mix.events, scale.specialised_calls, mix.specialised_calls])"""
    *results, (scale, mix, *specialised) = answers(octoflow, CHAIN + source, device)
    for result, (x, k, c) in zip(results, calls, strict=True):
        expected = [sum(weight * (v * k + i) for i, weight in enumerate(c)) for v in x]
        assert list(map(float, result)) == pytest.approx(expected, rel=0, abs=0, nan_ok=True)
    back = "back to the general kernel: argument"
    bounds = f"{back} 0 is out of its bounds"
    assert {f"call {n}: {bounds}" for n in (71, 210, 280, 350)} | {f"call 140: {back} 1 has changed"} <= set(scale)
    assert {f"call 140: {back} 1 has lost a zero", f"call 210: {back} 1 has changed its shape"} <= set(mix)
    assert {f"call 280: {bounds}", f"call 350: {bounds}"} <= set(mix)
    assert min(specialised) > 300


def run(expression, setup):
    return evaluate(expression, setup='use "adapt"\n' + setup, native=True)


DIVIDE = "kernel f(x: [float], c: [float]) -> float  return x[thread_id()] / c[0]  end"
BAKED = DIVIDE.replace("c[0]", "$c")


def test_a_constant_changed_in_place_is_noticed_even_from_zero_to_minus_zero(compiler):
    setup = f"""let c = [0.0]
    let step = adaptive("{DIVIDE}", [c], fn(seen) fill("{BAKED}", {{"c": assume_constant(seen, 1)[0]}}) end)
    let results = map_each(range(3), fn(i) run_step(step, [1.0])[0] end)
    let was_specialised = is_specialised(step)
    c[0] = -0.0"""
    assert run("[results, was_specialised, run_step(step, [1.0])[0]]", setup) == [[math.inf] * 3, True, -math.inf]


@pytest.mark.parametrize(
    ("specialiser", "reason"),
    [
        ("none", "the specialiser passed"),
        ('panic("no idea")', "no idea"),
        ('"kernel f("', "syntax"),
        ('"kernel f(x: [float], c: [float]) -> float  return 9.0  end"', "element 0 of the result is 9, not 0.5"),
        ('"kernel f(x: [float], c: [float]) -> float  c[0] = 4  return 0.5  end"', "argument 1 is 4, not 2"),
        ('"kernel f(x: [float], c: [float]) -> float  return c[5]  end"', "index 5"),
    ],
)
def test_a_bad_specialiser_changes_nothing_and_is_asked_ever_less_often(compiler, specialiser, reason):
    setup = f"""let step = adaptive("{DIVIDE}", [[2.0]], fn(seen) {specialiser} end)
    let results = map_each(range(100), fn(i) run_step(step, [1.0])[0] end)"""
    results, events = run("[results, step.events]", setup)
    assert results == [0.5] * 100
    assert [event.partition(":")[0] for event in events] == [f"call {n}" for n in (2, 6, 14, 30, 62)]
    assert all(reason in event for event in events)


@pytest.mark.parametrize(
    ("earlier", "latest", "bounds"),
    [
        ("u8([3, 200])", "u8([255])", "Bounds(0, 255, true)"),
        ("[-3, 256]", "[]", "Bounds(-4, 511, true)"),
        ("[0.25]", "[-1.5]", "Bounds(-2, 1, false)"),
        ("[-0.0]", "[1.0]", "Bounds(0, 1, false)"),
        ("5", "6", "Bounds(0, 7, true)"),
        ("[1.0]", "[0 / 0]", "none"),
        ("[1 << 60]", "[1]", "none"),
    ],
)
def test_bounds(compiler, earlier, latest, bounds):
    assert run(f"str(assume_bounds(Evidence([{earlier}], [{latest}], []), 0))", "") == bounds
