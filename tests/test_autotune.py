"""stdlib/autotune.flow, and stdlib/variants.flow under it."""

import math
import uuid

import pytest
from generated_kernels import answers, on_both_devices
from stdlib_harness import evaluate

from octoflow import cache
from octoflow.services import choices

pytestmark = pytest.mark.usefixtures("lavapipe")

SQUARES = """use "autotune"
let template = "kernel square(a: [int], seen: [int]) -> int  let i = thread_id()  seen[i] += 1  $body  end"
fn reference(arguments)
  for i in range(len(arguments[1]))  arguments[1][i] += 1  end
  return map_each(arguments[0], fn(x) x * x end)
end
let a = range(-20, 20)
let seen = array_new(40, 0)
fn tune(bodies) return autotune(template, {"body": bodies}, [a, seen], 40, reference, rounds=2, remember=false) end
"""


@on_both_devices
def test_bad_variants_are_reported_and_touch_nothing(octoflow, device):
    source = """
    let tuned = tune([
      "return a[i] * 2", "a[i] = a[i] * a[i]  return a[i]", "seen[i] = 7  return a[i] * a[i]", "return a[i + 1]",
      "return nonesuch", "return a[i] * a[i]", "return div(1, a[i])", "return (",
    ])
    answer(map_each(tuned.trials, fn(trial) trial.problem end))
    answer([a, seen, tuned.setting])
    answer([run_tuned(tuned, [a, seen]), seen])
    answer(try(tune(["return 0", "return 1"])).error)
    """
    problems, untouched, result, error = answers(octoflow, SQUARES + source, device)
    assert problems[:3] == [
        "element 0 of the result is -40, not 400",
        "element 0 of argument 0 is 400, not -20",
        "element 0 of argument 1 is 7, not 1",
    ]
    assert "index 40" in problems[3]
    assert "nonesuch" in problems[4]
    assert problems[5] == ""
    assert "zero" in problems[6]
    assert "syntax" in problems[7]
    assert untouched == [list(range(-20, 20)), [0] * 40, {"body": "return a[i] * a[i]"}]
    assert result == [[x * x for x in range(-20, 20)], [1] * 40]
    assert error.startswith("no variant is correct:\n{body: return 0} rejected: element 0")


@on_both_devices
def test_a_variant_with_thousands_of_times_the_work_loses(octoflow, device):
    source = """use "autotune"
    let template = "kernel k(a: [u32]) -> u32  var x = a[thread_id()]  for i in range($waste)  x = x * x + 1  end" +
      "  return if x == 4 then 0 else a[thread_id()] end  end"
    let a = array_new(1024, u32(1))
    let space = {"waste": [30000, 3, 20000]}
    let tuned = autotune(template, space, [a], 1024, fn(copies) copies[0] end, rounds=3, remember=false)
    answer([tuned.setting.waste, min(map_each(tuned.trials, fn(trial) trial.seconds end)) == tuned.trials[1].seconds])
    """
    assert answers(octoflow, source, device) == [[3, True]]


def test_a_kernel_that_changes_its_argument_is_timed_on_fresh_data(octoflow):
    source = """use "autotune"
    fn double(arguments) arguments[0][0] *= 2 end
    let template = "kernel k(a: [int]) a[0] $change end"
    let tuned = autotune(template, {"change": ["*= 2", "+= a[0]"]}, [[1 << 61]], 1, double, remember=false)
    answer(map_each(tuned.trials, fn(trial) trial.problem end))
    """
    assert answers(octoflow, source) == [["", ""]]  # a second doubling would overflow


def test_tolerance_and_shapes(octoflow):
    source = """use "autotune"
    fn problems(space, tolerance, grid = 1)
      let template = "kernel k(a: [float]) -> float return $value end"
      let tuned = autotune(template, space, [[1.0]], grid, fn(a) [100.0] end, tolerance, 1, false)
      answer(map_each(tuned.trials, fn(trial) trial.problem == "" end))
    end
    problems({"value": [100.0, 100.5, 102.0, 0 / 0, 1 / 0]}, Tolerance(0.01, 0))
    problems({"value": [100.0, 100.5, 102.0]}, Tolerance(0, 0.1))
    problems({"value": [100.0], "grid": [1, 2, [1, 1]]}, Tolerance(0, 0), fn(setting, arguments) setting.grid end)
    """
    assert answers(octoflow, source) == [[True, True, False, False, False], [True, False, False], [True, False, False]]


def test_a_choice_is_remembered_for_its_device_and_size_and_checked_again(octoflow):
    program = f"""use "autotune"
    let template = "kernel k(a: [int]) -> int  return $value  end // {uuid.uuid4()}"
    fn tune(a)
      let tuned = autotune(template, {{"value": [7, "a[0]", 8]}}, [a], 1, fn(copies) [copies[0][0]] end, rounds=1)
      answer([tuned.remembered, len(tuned.trials), run_tuned(tuned, [a])[0]])
    end
    """
    assert answers(octoflow, program + "tune([5])") == [[False, 3, 5]]
    again = answers(octoflow, program + "tune([6])  tune(array_new(100, 6))")
    assert again == [[True, 1, 6], [False, 3, 6]]
    assert answers(octoflow, program + "tune([6])", "gpu") == [[False, 3, 6]]


@pytest.mark.parametrize("record", [0, 3, 60000])
def test_a_record_that_names_a_wrong_or_absent_variant_is_replaced(monkeypatch, record):
    stored = []

    def recall(key: str) -> int:
        return record

    def remember(key: str, choice: int) -> None:
        stored.append(choice)

    monkeypatch.setattr(choices, "recall_choice", recall)
    monkeypatch.setattr(choices, "remember_choice", remember)
    call = 'autotune("kernel k() -> int return $x end", {"x": [1, 2, 3]}, [], 1, fn(a) [2] end, rounds=1)'
    assert evaluate(f"{call}.setting.x", setup='use "autotune"', native=True) == 2
    assert stored == [1]


def test_the_records_are_bounded_and_damage_only_loses_them(monkeypatch, tmp_path):
    monkeypatch.setenv("OCTOFLOW_CACHE", str(tmp_path))
    monkeypatch.setattr(choices, "MOST_RECORDS", 3)
    for choice, key in enumerate("abcad"):
        choices.remember_choice(key, choice)
    assert [choices.recall_choice(key) for key in "abcd"] == [3, -1, 2, 4]
    with monkeypatch.context() as newer:
        newer.setattr(choices, "fingerprint", lambda: "another compiler")
        assert choices.recall_choice("a") == -1
    (entry,) = tmp_path.glob(f"*/{choices.ENTRY}")
    entry.write_bytes(entry.read_bytes()[1:])
    assert choices.recall_choice("a") == -1
    cache.write(choices.ENTRY, b"of another format")
    choices.remember_choice("a", 1)
    assert choices.recall_choice("a") == 1
    with pytest.raises(ValueError, match="not the number of a variant"):
        choices.remember_choice("a", -1)


def test_literals_read_back_exactly(compiler):
    floats = [0.0, -0.0, 3.0, -0.1, 1e21, 1e300, 5e-324, -1e-7, math.inf, -math.inf, math.nan, 2.0**63]
    ints = [0, -1, 2**63 - 1, -(2**63)]
    setup = """use "variants"
    fn read_back(x)
      return rt_dispatch(rt_pipeline(fill("kernel k() -> $type return $x end", {"x": x, "type": type_of(x)})), 1)[0]
    end"""
    found = evaluate("map_each(values, read_back)", setup=setup, native=True, values=floats + ints)
    assert list(map(repr, found)) == list(map(repr, floats + ints))


@pytest.mark.parametrize(
    ("template", "space", "message"),
    [
        ('"$x $y"', '{"x": [1]}', "hole $y, but no value"),
        ('"$x"', '{"x": []}', "one or more values for x"),
        ('"$x"', '{"x": [[1]]}', "not array"),
        ('"$x"', '{"x": range(100), "y": range(100)}', "more than 4096 settings"),
    ],
)
def test_mistakes_in_the_space(compiler, template, space, message):
    call = f"try(autotune({template}, {space}, [], 1, fn(a) 0 end, remember=false)).error"
    assert message in evaluate(call, setup='use "autotune"', native=True)
