"""Functions in kernels, stages, accumulators and temporal stages."""

import json
import re
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

from octoflow.compiler import STDLIB, Request
from octoflow.kernels import KernelOptions, attach, code
from octoflow.machine import Machine
from octoflow.permissions import Permissions
from octoflow.services import Bridge

PROGRAMS = Path(__file__).with_name("stages")
DEVICES = pytest.mark.parametrize("device", ["cpu", "gpu"])
EACH = "kernel each(a, f) return f(a[thread_id()]) end\n"


def run_counted(octoflow, source, *options):
    """The lines printed, and the statistics."""
    status, output, errors = octoflow("main.flow", "--stats", "stats.json", *options, source=source)
    assert (status, errors) == (0, "")
    return output.splitlines(), json.loads((octoflow.folder / "stats.json").read_text())


def places_in(errors):
    return re.findall(r"(\w+)\.flow:(\d+):", errors)


@pytest.mark.parametrize("name", ["function_values", "stages"])
def test_every_way_of_running_agrees_with_stage_0(octoflow, lavapipe, name):
    path = PROGRAMS / f"{name}.flow"
    expected = octoflow(path, "--bootstrap")
    assert len(expected[1].splitlines()) > 20
    assert octoflow(path, "--device", "cpu", "--verify") == expected
    assert octoflow(path, "--device", "gpu", "--stats", "stats.json") == expected
    statistics = json.loads((octoflow.folder / "stats.json").read_text())
    assert statistics["dispatches"] >= 4 and statistics["fallbacks"] == 0


@DEVICES
def test_a_fault_names_the_private_function_of_a_module(octoflow, lavapipe, device):
    (octoflow.folder / "tools.flow").write_text(
        "@private\nfn share(total, x)\n  return div(total, x)\nend\n"
        "fn sharer(total) return fn(x) share(total, x) end end\n"
    )
    for launch in ("each([1, 0], sharer(6))", f"rt_dispatch(rt_pipeline({EACH.strip()!r}), [1, 0], sharer(6), 2)"):
        source = f"use tools\n{EACH}print(each([2, 3], sharer(6)))\n{launch}".replace("'", '"')
        status, output, errors = octoflow("main.flow", "--device", device, source=source)
        assert (status, output) == (1, "[3, 2]\n") and "division by zero" in errors
        assert places_in(errors)[0] == ("tools", "3") and places_in(errors)[-1] == ("main", "4")


def test_a_function_written_at_the_launch_needs_no_later_compilation(compiler):
    source = EACH + "fn half(x) return x / 2 end\nfn go(k) return each([1.0], fn(x) x * k end) end\n"
    unit = compiler.compile(Request("<test>", source + "print([each([1], half), go(2), go(0.5)])")).unit
    assert [name for name, _ in unit.entries].count("each") == 3


def test_a_second_run_compiles_nothing(octoflow):
    source = EACH + 'use "stages/facts"\nfor f in [sqrt, fn(x) x * 2 end, fn(x) str(x) end]\n'
    source += "  print(if function_facts(f, [1.0]).fits then each([4.0], f) else none)\nend\n"
    source += f"// {octoflow.folder}"
    (first, cold), (second, warm) = (run_counted(octoflow, source) for _ in range(2))
    assert first == second == ["[2]", "[8]", "none"]
    assert "check" in cold["phases"] and "check" not in warm["phases"]


@DEVICES
def test_a_state_s_fields_need_no_annotations(octoflow, lavapipe, device):
    source = """\
    struct Sums(count, squares, best)
    accumulator summary
      start() = Sums(0, 0, 0)
      step(s, x) = Sums(s.count + 1, s.squares + x * x, if x > 9 then x else s.best)
      merge(a, b) = Sums(a.count + b.count, a.squares + b.squares, max(a.best, b.best))
    end
    struct Trend(level, slope)
    fn followed(t, level) return Trend(level, lerp(t.slope, level - t.level, 0.5)) end
    temporal stage holt
      start(x) = Trend(x, 0)
      step(t, x) = followed(t, lerp(t.level + t.slope, x, 0.5))
      finish(t) = t.level
    end
    let xs = compute(range(40000) / 7)
    let s = summary(xs)
    let smooth = holt(reshape(xs, [400, 100]))
    print([s, type_of(s.count), summary(range(40000)), smooth[399, 99]])
    """
    status, output, errors = octoflow("main.flow", "--device", device, "--explain", source=source)
    assert (status, output) == octoflow("main.flow", "--bootstrap")[:2]
    assert "summary (reduction)" in errors and "holt (temporal)" in errors


def test_late_kernels_become_guests_when_enough_are_linked(compiler, monkeypatch):
    monkeypatch.setattr(code, "MOST_LATE_UNITS", 2)
    source = f"""{EACH}
    fn deeper(f, k) return fn(x) f(x) + k end end
    for turn in range(2)
      var f = fn(x) x end
      for k in range(5)
        f = deeper(f, k)
        print_raw(each([100], f))
      end
    end"""
    output = bytearray()
    machine = Machine(compiler.runtime(), Bridge(Permissions(), []), output.extend)
    try:
        attach(machine, KernelOptions(device="cpu"), compiler)
        machine.load(unit := compiler.compile(Request("<test>", source, lasting=False)).unit)
        machine.run(unit)
        assert len(machine.units) == 4
    finally:
        machine.close()
    assert output.decode() == "[100][101][103][106][110]" * 2


def test_a_session_gives_kernels_functions_from_earlier_entries(octoflow):
    entries = [
        EACH,
        "let k = 2",
        "fn shifted(x) return x + k end",
        "fn scaler(j) return fn(x) shifted(x) * j end end",
        "let old = scaler(3)",
        "each([1, 2], old)",
        "let k = 0.5",
        "fn shifted(x) return x - k end",
        "[each([1, 2], old), map_each([1, 2], old), each([1, 2], scaler(3))]",
        "accumulator total\nstart() = 0\nstep(s, x) = s + x * k\nmerge(a, b) = a + b\nend",
        "total(range(100000))",
        "stage negated(x) return (if x > 0 then -x else x) end",
        "negated([1, -2])",
    ]
    expected = ["[9, 12]", "[[4.5, 7.5], [4.5, 7.5], [1.5, 4.5]]", "2499975000", "[-1, -2]"]
    status, output, errors = octoflow("repl", input="\n".join(entries) + "\n")
    assert (status, output.splitlines(), errors) == (0, expected, "")


def test_facts(octoflow):
    source = """
    use "stages/facts"
    let fixed = [2.0][0]
    var moving = 2.0
    fn shown(x) print(x) return x end
    fn reader(table) return fn(x) table[0] + x end end
    for f in [sin, fn(x) x * fixed end, fn(x) x * moving end, reader([1.0]), fn(x) int(x) > 0 end, fn(x) max(x, 0) end]
      let facts = function_facts(f, [1.0])
      print([facts.fits, type_of(facts.result), facts.may_fail, facts.may_change, facts.exact])
    end
    print(map_each([shown, fn(x) "a" end, fn(x, y) x end], fn(f) function_facts(f, [1.0]).fits end))
    print(map_each([fn(x) x * x end, fn(x) x * x * x + sin(x) end], fn(f) function_facts(f, [1.0]).operations end))
    """
    assert run_counted(octoflow, source)[0] == [
        "[true, float, false, false, true]",
        "[true, float, false, false, true]",
        "[true, float, false, true, true]",
        "[true, float, true, true, true]",
        "[true, bool, true, false, true]",
        "[true, float, false, false, false]",
        "[false, false, false]",
        "[1, 43]",
    ]


def test_a_stage_on_an_array_has_a_static_type(compiler):
    source = "stage half(x) return x / 2 end\nstage big(x) return x > 1 end\n"
    source += "let a = half([1, 2])[0]\nlet b = big(f32([1]))[0]\nlet c = half(f32([1]))[0]\nprint([a, b, c])"
    dump = compiler.compile(Request("<test>", source, emit="types")).output.decode()
    assert re.findall(r"Index \[ (\w+)", dump) == ["float", "bool", "f32"]


def test_the_builtins_that_purity_lists_exist():
    text = Path(STDLIB).with_name("selfhost").joinpath("check", "purity.flow").read_text()
    listed = " ".join(re.findall(r'"([\w ]+)"', text[text.index("let ACTING") : text.index("// By instance")])).split()
    library = "".join(path.read_text() for path in Path(STDLIB).rglob("*.flow"))
    assert len(listed) > 50 and [name for name in listed if f"fn {name}(" not in library] == []


# The state is an affine map, whose composition does not commute, so any other order shows.
AFFINE = """
struct Affine(gain: float, shift: float, count: int)
accumulator composed(damping)
  start(x) = Affine(damping, x, 1)
  step(s, x) = Affine(s.gain * damping, s.shift * damping + x, s.count + 1)
  merge(a, b) = Affine(a.gain * b.gain, a.shift * b.gain + b.shift, a.count + b.count)
  finish(s) = [s.shift, s.count]
end
accumulator total
  start() = 0
  step(s, x) = s + x
  merge(a, b) = a + b
end
"""


def in_blocked_order(values, damping):
    """As docs/stages.md gives it. The runs of one length are folded side by side."""
    rows = [values[: len(values) // 256 * 256].reshape(-1, 256), values[len(values) // 256 * 256 :].reshape(1, -1)]
    states = []
    for runs in (each for each in rows if each.size):
        gain, shift = reduce(lambda s, x: (s[0] * damping, s[1] * damping + x), runs.T[1:], (damping, runs[:, 0]))
        states += [(gain, each) for each in shift]
    while len(states) > 1:
        runs = [states[at : at + 256] for at in range(0, len(states), 256)]
        states = [reduce(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), run) for run in runs]
    return states[0][1]


@DEVICES
def test_accumulators_keep_their_order_for_any_length_and_chunks(octoflow, lavapipe, device):
    values = np.random.default_rng(1).normal(size=1_200_003)
    np.save(octoflow.folder / "values.npy", values)
    lengths = [1, 256, 257, 40_000, 65_536, 65_537, len(values)]
    source = f"""{AFFINE}
    let values = tap("values.npy")
    for length in {lengths}
      print(composed(slice(values, 0, length), 0.999999))
    end
    for rows in [50001, 1100000]
      print(composed(tap("values.npy", chunk=rows), 0.999999))
    end
    print(total(values * 2) == 2 * total(tap("values.npy", chunk=33333)))
    """
    lines, statistics = run_counted(octoflow, source, "--device", device, "--allow-read")
    expected = [[in_blocked_order(values[:length], 0.999999), length] for length in lengths]
    assert [json.loads(line) for line in lines] == [*expected, expected[-1], expected[-1], True]
    assert device == "cpu" or (statistics["dispatches"] > 30 and statistics["fallbacks"] == 0)


HOLT = """
struct Trend(level: float, slope: float)
fn followed(t, level) return Trend(level, t.slope + 0.25 * (level - t.level - t.slope)) end
temporal stage holt(alpha)
  start(x) = Trend(x, 0)
  step(t, x) = followed(t, alpha * x + (1 - alpha) * (t.level + t.slope))
  finish(t) = t.level
end
"""


@DEVICES
@pytest.mark.parametrize("shape", [(40_000,), (1201, 37)])
def test_a_temporal_stage_carries_its_state_across_chunks(octoflow, lavapipe, device, shape):
    values = np.random.default_rng(2).normal(size=shape)
    np.save(octoflow.folder / "values.npy", values)
    level, slope, expected = values[0], 0.0, [values[0]]
    for row in values[1:]:
        following = 0.3 * row + (1 - 0.3) * (level + slope)
        level, slope = following, slope + 0.25 * (following - level - slope)
        expected.append(level)
    source = HOLT + 'emit(holt(tap("values.npy"), 0.3), "whole.npy")\n'
    source += f'emit(tap("values.npy", chunk={shape[0] // 12}) |> temporal holt(0.3), "chunks.npy")'
    _, statistics = run_counted(octoflow, source, "--device", device, "--allow-read", "--allow-write")
    for name in ("whole", "chunks"):
        assert np.array_equal(np.load(octoflow.folder / f"{name}.npy"), expected)
    assert device == "cpu" or (statistics["dispatches"] >= 3 and statistics["fallbacks"] == 0)


def test_steps_of_ones_own_take_tables(octoflow):
    source = f"""{AFFINE}{HOLT}
    stage capped(x, most) return (if x > most then most else x) end
    let t = table({{"key": ["a", "b", "a"], "x": [1.0, 5.0, 3.0]}})
    print(capped(t, 2).x)
    print(holt(t, 1).x)
    print((t |> derive(y = capped(x, 4))).y)
    print((t |> group_by(key) |> agg(s = total(x))).s)
    print(try(total(t)).error)
    """
    hint = "total: expected an array, got a table; give it one column, or use it in agg()"
    assert run_counted(octoflow, source)[0] == ["[1, 2, 2]", "[1, 5, 3]", "[1, 4, 3]", "[4, 5]", hint]


@DEVICES
def test_long_arrays_give_what_short_ones_do(octoflow, lavapipe, device):
    """Whether or not a kernel takes them."""
    source = """
    stage ramp(x) return (if x > 2 then x else 0.5) end
    fn kinds(a) return map_each([a[0], a[3]], type_of) end
    for length in [4, 3000000]
      let a = range(length)
      let doubled = map_each(a, fn(x) x * 2 end)
      let mixed = map_each(a, fn(x) if x > 2 then x else 0.5 end)
      let odd = filter(a, fn(x) x % 2 == 1 end)
      push(doubled, "more")
      print([kinds(doubled), kinds(mixed), kinds(ramp(a)), slice(odd, 0, 2), len(odd) * 2 == length])
      print([sort_by(a, fn(x) -x end)[0] == length - 1, !map_each(a, fn(x) x < 0 end)])
      print(try(map_each(a, fn(x) div(1, x - 3) end)).error)
      print(reduce(a, 0.5, fn(total, x) x - total end) == length / 2 + 0.5)
    end
    """
    lines, statistics = run_counted(octoflow, source, "--device", device)
    expected = ["[[int, int], [float, int], [float, float], [1, 3], true]", "[true, false]", "division by zero"]
    assert lines == [*expected, "true"] * 2
    assert device == "cpu" or statistics["dispatches"] >= 5


def test_a_guest_with_a_function_may_import_but_cannot_move_the_programs_variables(octoflow):
    (octoflow.folder / "own.flow").write_text("fn tripled(x) return 3 * x end")
    (octoflow.folder / "shared.flow").write_text("var total = len([1, 2])\nprint(total)")
    source = f"""use shared
    {EACH}
    fn run(head, value)
      let text = head + " kernel k(a, f) return f(" + value + ") end"
      return try(rt_dispatch(rt_pipeline(text), [1], fn(x) x + 1 end, 1))
    end
    print(run("use own", "tripled(a[0])").value)
    print(run("use shared", "total").error)
    fn doubled(f) return fn(x) f(f(x)) end end
    var f = fn(x) x end
    for turn in range(40) f = doubled(f) end
    print(try(each([1], f)).error)
    """
    assert run_counted(octoflow, source)[0] == [
        "2",
        "[4]",
        "a kernel that is given a function cannot name the program's variables: capture them",
        "the functions given to a kernel have captured more than 1000 values",
    ]
