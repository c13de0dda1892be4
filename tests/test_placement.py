"""The cost model and the cut. Given costs make lavapipe count as a fast card or a slow one."""

import itertools
import json
import random
from uuid import uuid4

import pytest

from benchmarks.measure import NotMeasured, Settings
from benchmarks.placement import report
from octoflow.compiler import Request
from octoflow.kernels import KernelOptions, offload
from octoflow.kernels.costs import Costs
from octoflow.kernels.launcher import Launcher
from octoflow.kernels.workers import usable_cores
from octoflow.permissions import Permissions
from octoflow.placement import model, planner
from octoflow.placement.cut import DEVICE, HOST, Problem
from octoflow.placement.steps import Load
from octoflow.run import run_unit
from octoflow.services import Bridge

FAST = {
    "open_seconds": 0,
    "compile_seconds": 0,
    "stored_compile_seconds": 0,
    "launch_seconds": 1e-6,
    "copy_bytes_per_second": 1e12,
    "prepare_bytes_per_second": 1e15,
    "cpu_bytes_per_second": 1e10,
    "gpu_bytes_per_second": 1e15,
}
SLOW = FAST | {"gpu_bytes_per_second": 1e6}
N = 40_000
NUMBERS = f"""
fn numbers(seed: int) -> [float]
  let a = array_new({N}, 0.0)
  for i in range({N}) a[i] = (i * 7919 + seed) % 1009 / 8 end
  return a
end
"""


@pytest.fixture
def run(compiler, system_lavapipe):
    """Gives a program's output, its counters and its plan. Unless it is `again`, no earlier run is remembered."""

    def run(source, costs=None, device="auto", again=False, explains=True):
        costs = costs if again or costs is None else costs | {"cpu_keys_per_second": 1.5e8 + uuid4().int % 10**9 / 1e6}
        output, plans = [], []
        options = KernelOptions(device, explain=plans.append if explains else None, threads=2, costs=costs)
        unit = compiler.unit(Request("main.flow", text=NUMBERS + source))
        run_unit(compiler, unit, Bridge(Permissions(), []), output.append, options, None)
        return b"".join(output).decode(), options.counters, "".join(plans)

    return run


def places(plan, text):
    """Where the groups of the line with this text ran, and why."""
    (block,) = (block for block in plan.split("main.flow:")[1:] if text in block.partition("\n")[0])
    rows = (row.strip().partition(" (about")[0] for row in block.splitlines() if row.startswith("    ran on"))
    return [("CPU" if row.startswith("ran on the CPU") else "GPU", row.rpartition(": ")[2]) for row in rows]


def test_the_cut_is_as_cheap_as_the_best_of_all():
    chance = random.Random(1)
    for _ in range(400):
        problem, count = Problem(), chance.randint(1, 7)
        for _ in range(count):
            problem.add_task(*(chance.choice((0, 1, chance.uniform(0, 5))) for _ in "cg"))
        for _ in range(chance.randint(0, 10)):
            sharers = chance.sample([HOST, DEVICE, *range(count)], chance.randint(2, min(count + 2, 4)))
            problem.add_copy(chance.choice((1, chance.uniform(0, 3))), set(sharers))
        best = min(problem.cost(list(sides)) for sides in itertools.product((False, True), repeat=count))
        assert problem.cost(problem.solve()) == pytest.approx(best, abs=1e-9)


def test_a_copy_that_two_readers_share_is_paid_for_once():
    problem = Problem()
    problem.add_copy(3, {HOST, problem.add_task(2, 0), problem.add_task(2, 0)})
    assert (problem.solve(), problem.cost([True, True]), problem.cost([True, False])) == ([True, True], 3, 5)


HEAVY = f"""
temporal stage peak
  start(x) = x
  step(s, x) = max(s, x)
end
print(gpu_sort(f32(numbers(1)))[777])
print(sum(prefix_sum(numbers(2))))
print(last(ema(numbers(3), 0.25)))
print(rolling_max(numbers(4), 5)[999])
print(sum(sqrt(numbers(5) * 2 + 1)))
print(peak(reshape(numbers(6), [10, {N // 10}]))[{N - 1}])
print(gpu_matmul(f32(numbers(7)), array_new({N}, f32(1)), 200, 200, 200)[5])
print(table({{"key": range({N}) % 3, "x": numbers(8)}}) |> group_by(key) |> agg(max(x)))
"""


def test_heavy_steps_start_on_a_fast_card_and_never_on_a_slow_one(run, monkeypatch):
    expected, _, _ = run(HEAVY, device="cpu")
    output, counters, plan = run(HEAVY, FAST)
    assert (output, counters.fallbacks) == (expected, 0)
    for name in ("gpu_sort", "prefix_sum", "ema", "rolling_max", "sqrt", "peak(", "gpu_matmul"):
        assert {side for side, _ in places(plan, name)} == {"GPU"}, plan
    assert "agg (reduction)" in plan

    monkeypatch.setattr(offload, "shared_device", pytest.fail)
    assert run(HEAVY, SLOW)[0] == expected
    output, _, plan = run(HEAVY, FAST | {"open_seconds": 100})
    assert (output, places(plan, "ema")[0]) == (expected, ("CPU", "starting a GPU would take longer than it saves"))
    assert run(HEAVY, FAST | {"compile_seconds": 100})[0] == expected


def test_one_long_series_stays_on_the_cpu(run):
    source = "temporal stage peak start(x) = x step(s, x) = max(s, x) end\nprint(last(peak(numbers(1))))"
    _, counters, plan = run(source, FAST | {"gpu_bytes_per_second": 3e12})
    assert counters.dispatches == 0 and "peak (sequential)" in plan


# For each element a copy takes 8 ns, the CPU about 12 over a heavy line, and its sort 9.
CHAIN = """
let a = numbers(1)
for round in range(6)
  let before = compute(sin(a) * cos(a) + sin(a + 1) * cos(a + round))
  let sorted = sort(before)
  print(sum(sin(sorted) * cos(sorted) + sin(sorted + 1) * cos(sorted + 2)))
end
"""
LINKED = FAST | {"copy_bytes_per_second": 1e9, "core_operations_per_second": 3e9}


def test_a_poor_stage_stays_on_the_gpu_if_that_saves_two_copies(run):
    expected, _, _ = run(CHAIN, device="cpu")
    # The GPU's sort takes 21 ns: more than the CPU's and one copy, but less than with two.
    output, counters, plan = run(CHAIN, LINKED | {"gpu_keys_per_second": 6.4e7})
    assert output == expected
    assert places(plan, "sort(before)")[-1] == ("GPU", "it is slower there, but that saves copying its data"), plan
    assert counters.bytes_downloaded < 3 * 8 * N  # only while it has not seen what follows

    output, counters, plan = run(CHAIN, LINKED | {"gpu_keys_per_second": 4e7})
    assert (output, places(plan, "sort(before)")) == (expected, [("CPU", "a GPU would be no quicker")])
    assert places(plan, "print(sum")[-1][0] == "GPU" and counters.bytes_downloaded >= 6 * 8 * N


def test_a_fused_group_is_cut_where_least_is_copied(run):
    source = """
    let total = numbers(1) + numbers(2) + numbers(3) + numbers(4)
    print(sum(sin(total) * cos(total) + sin(total + 1) * cos(total + 2)))
    """
    output, counters, plan = run(source, LINKED)
    assert output == run(source, device="cpu")[0]
    assert 8 * N <= counters.bytes_uploaded < 9 * N and "but the CPU went as far as arithmetic" in plan


def test_data_that_stays_put_is_worth_a_copy_that_new_data_is_not(run):
    costs = FAST | {"copy_bytes_per_second": 2e9}
    _, kept, _ = run("let a = numbers(1)\nfor i in range(30) print(sum(a * i)) end", costs, explains=False)
    _, fresh, _ = run("for i in range(30) print(sum(numbers(i) * i)) end", costs, explains=False)
    assert 8 * N <= kept.bytes_uploaded < 9 * N and fresh.dispatches == 0


def test_an_array_that_the_host_keeps_changing_is_soon_left_there(run):
    source = """
    let a = numbers(1)
    for i in range(100)
      for at in range(1, len(a), 100) a[at] = i end
      print(sum(a * i))
    end
    """
    output, counters, _ = run(source, FAST | {"copy_bytes_per_second": 2e9}, explains=False)
    assert output == run(source, device="cpu")[0] and counters.bytes_uploaded < 5 * 8 * N


def test_the_next_run_knows_that_the_device_pays_and_that_its_kernels_are_stored(run):
    source = "let a = numbers(1)\nfor i in range(40) print(sum(sin(a * i))) end"
    costs = FAST | {"open_seconds": 0.1, "compile_seconds": 0.1 + uuid4().int % 10**9 / 1e12}
    costs["core_operations_per_second"] = 1e8
    first, second = (run(source, costs, again=True) for _ in range(2))
    assert [side for side, _ in places(first[2], "sin")] == ["CPU", "GPU"]
    assert (second[0], places(second[2], "sin")) == (first[0], [("GPU", "it is quicker there")])


def test_work_that_no_longer_comes_stops_counting(run, monkeypatch):
    source = """
    let extra = host_call("gpu_info", [])
    for round in range(1 + 2 * extra)
      let a = compute(numbers(1) * 2)
      for i in range(8) print(sum(a * i)) end
      for i in range(extra) print(gpu_sort(a)[0]) end
    end
    """
    costs = FAST | {"open_seconds": 0.05 + uuid4().int % 10**9 / 1e12, "cpu_keys_per_second": 1e5}
    opened = []
    for is_long in (1, 0, 0):
        monkeypatch.setattr(Launcher, "gpu_info", lambda self, answer=is_long: answer)
        opened.append(run(source, costs, again=True)[1].dispatches > 0)
    assert (opened[0], opened[2]) == (True, False)


def test_results_do_not_depend_on_the_sides(run, monkeypatch):
    source = """
    var state = numbers(1)
    for round in range(5)
      let shared = state * 0.5 + numbers(round)
      let smooth = ema(shared - 1, 0.25) + shared
      state = rolling_mean(smooth, 1) - running_max(shared)
      print([sum(smooth * shared), state[round * 7001]])
    end
    """
    expected, chance = run(source, device="cpu")[0], random.Random(2)
    monkeypatch.setattr(Problem, "solve", lambda self: [chance.random() < 0.5 for _ in self.tasks])
    output, counters, plan = run(source, FAST)
    assert (output, counters.fallbacks) == (expected, 0) and "went as far as" in plan


def test_an_error_ends_its_step(run):
    source = """
    print(try(int(numbers(1)) * 9223372036854775807).error)
    print(sum([1, 2] * 2))
    """
    output, _, plan = run(source, FAST)
    assert output == "integer overflow\n6\n" and "done at once on the CPU" in plan


def test_a_new_device_is_measured_once_and_recorded_launches_are_waited_for(run, monkeypatch):
    device, subject = offload.shared_device("gpu"), uuid4().hex
    monkeypatch.setattr(offload, "shared_device", lambda choice: device)
    monkeypatch.setattr(model, "Costs", lambda *_: Costs(subject))
    monkeypatch.setattr(Problem, "solve", lambda self: [True] * len(self.tasks))
    monkeypatch.setattr(planner.Planner, "_hindrance", lambda *_: "")
    monkeypatch.setattr(planner.History, "save", lambda self: None)
    timed, unfinished = planner.Planner.timed, []

    def note(self, step, stage, seconds):
        unfinished.extend([device.queue.submissions - finished[0]] * stage.side)
        timed(self, step, stage, seconds)

    def finish(*arguments):
        type(device).finish(device, *arguments)
        finished[0] = device.queue.submissions

    finished = [0]
    monkeypatch.setattr(planner.Planner, "timed", note)
    monkeypatch.setattr(device, "finish", finish, raising=False)
    run("let a = compute(range(1000000) * 0.5)\nfor i in range(4) compute(sin(a + i)) end")
    assert unfinished and not any(unfinished)
    assert {"launch_seconds", "copy_bytes_per_second", "gpu_bytes_per_second"} <= Costs(subject).figures.keys()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is not JSON"),
        ("[1]", "one JSON object"),
        ('{"open": 1}', "there is no figure named 'open'"),
        ('{"open_seconds": 1, "open_seconds": 2}', "open_seconds is given twice"),
        ('{"open_seconds": "1"}', 'open_seconds must be a number from 0 to 1e30, not "1"'),
        ('{"open_seconds": NaN}', "must be a number"),
        ('{"open_seconds": true}', "must be a number"),
        ('{"cpu_bytes_per_second": 0}', "from 1 to 1e30"),
        ("[" * 50_000, "it is not JSON"),
        (" " * 70_000, "longer than 64 KiB"),
    ],
    ids=range(10),
)
def test_bad_costs_are_refused(tmp_path, text, message):
    (tmp_path / "costs.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        model.read_costs(tmp_path / "costs.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_shown_costs_can_be_given_back(octoflow, encoding):
    (octoflow.folder / "some.json").write_text('{"open_seconds": 7}\r\n', encoding=encoding)
    status, shown, _ = octoflow("devices", "--show-costs", "--costs", "some.json")
    assert status == 0 and json.loads(shown) == pytest.approx(model.guesses(usable_cores()) | {"open_seconds": 7}, 0.01)
    (octoflow.folder / "all.json").write_text(shown)
    assert octoflow("devices", "--show-costs", "--costs", "all.json")[1] == shown


def test_a_slow_function_gets_a_kernel_for_short_arrays_too(run):
    source = """
    stage halve(x)
      var y = x
      for i in range(5000) y = y * 0.5 + 1 end
      return y
    end
    for round in range(100) print(sum(halve(range(300) * 1.0))) end
    """
    output, _, plan = run(source, device="cpu")
    assert output == "600\n" * 100 and "halve (independent), then sum (reduction)" in plan


def test_one_disturbed_timing_does_not_upset_the_model(monkeypatch):
    monkeypatch.setattr(model, "Costs", lambda *_: Costs(uuid4().hex))
    learner, sort = model.Model(1, None), Load(0, 1)
    sort.keys = 1.5e8  # a second's worth, by the guess
    learner.learn_speed(0, [sort], 1000)
    assert learner.computing(0, sort) == pytest.approx(2)
    for _ in range(20):
        learner.learn_speed(0, [sort], 0.25)
    assert learner.computing(0, sort) == pytest.approx(0.25, rel=0.01)


def test_the_benchmark_compares_answers_and_takes_the_better_device(compiler, lavapipe, monkeypatch):
    monkeypatch.setattr(report, "has_hardware_gpu", lambda: True)
    monkeypatch.setattr(report, "_KINDS", {kind: (kind, (1000,)) for kind in ("sum", "trip")})
    monkeypatch.setattr(report, "_WHOLE", (("sum", 10, 1),))
    rows = list(report.placement(Settings(1, 0.1)))
    assert [row.work.split(":")[0] for row in rows] == ["auto", "auto", "auto, first run", "auto, next run"]
    assert report._row("", {"cpu": 4, "gpu": 2, "auto": 3}, [1, 1, 1]).result == "1.50x"
    with pytest.raises(NotMeasured):
        report._row("", {"cpu": 4, "gpu": 2, "auto": 3}, [1, 1, 2])
