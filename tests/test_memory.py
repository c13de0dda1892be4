"""The quota, work in pieces, and the buffers, chains and queues of stdlib/gpu.flow."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from conftest import DRIVERS, SYSTEM_ICD

MIB = 1 << 20
KERNELS = """use "stdlib/gpu"
kernel add(a: [int], by: int) a[thread_id()] += by end
kernel twice(a: [int]) -> int return a[thread_id()] * 2 end
kernel poke(a: [int], i: int)
  a[i] = 1
end
"""
PLACES = [("--device", "cpu"), ("--device", "gpu"), ("--device", "gpu", "--gpu-memory", "140K")]


@pytest.fixture
def run(octoflow, lavapipe):
    def run(source, *options, status=0, **env):
        ended, output, errors = octoflow("main.flow", "--stats", "stats.json", *options, source=source, env=env)
        assert ended == status, errors
        return output.splitlines(), json.loads((octoflow.folder / "stats.json").read_text()), errors

    return run


BIG_WORK = """
kernel ramp() -> float return (thread_id() * 7919 % 10007) / 16 end
let xs = ramp(grid=700001)
let ys = compute(sqrt(xs * 2 + 1))
let small = compute(xs < 300)
let table = [0.5, 1.5, 2.5]
print([sum(xs), sum(ys * xs), max_val(ys), dot(xs, ys), ys[700000], sum(where(small, 1, 0)), sum(u8(xs % 7))])
"""


def test_work_that_is_bigger_than_the_quota_runs_in_pieces_with_the_same_bits(run):
    expected, _, _ = run(BIG_WORK, "--device", "cpu")
    xs = np.arange(700001) * 7919 % 10007 / 16
    ys = np.sqrt(xs * 2 + 1)
    assert np.allclose(json.loads(expected[0])[:6], [xs.sum(), ys @ xs, ys.max(), xs @ ys, ys[-1], (xs < 300).sum()])
    lines, counts, errors = run(BIG_WORK, "--device", "gpu", "--gpu-memory", "2M", "--explain")
    assert lines == expected and "in pieces" in errors
    assert counts["fallbacks"] == 0 and counts["dispatches"] > 40 and MIB // 2 < counts["peak_gpu_memory"] <= 2 * MIB


@pytest.mark.parametrize("quota", [1, 150_000, 7 * MIB])
def test_no_quota_is_passed_or_changes_a_result(run, quota):
    expected, _, _ = run(BIG_WORK, "--device", "cpu")
    lines, counts, _ = run(BIG_WORK, "--device", "gpu", "--gpu-memory", quota)
    assert lines == expected and counts["peak_gpu_memory"] <= quota


def test_the_compiler_and_a_child_keep_to_the_quota_too(run):
    child = "kernel ones() -> int return 1 end print(sum(ones(grid=400000)))"
    source = f'use "stdlib/compiler/api"\nprint(trim(compile_and_run_gpu("{child}", []).output))'
    lines, counts, _ = run(source, "--device", "gpu", "--gpu-memory", "1M")
    assert lines == ["400000"] and counts["dispatches"] > 4 and 0 < counts["peak_gpu_memory"] <= MIB
    lines, counts, _ = run("print(6 * 7)", "--device", "cpu", "--compile-on", "gpu", "--gpu-memory", "1K")
    assert lines == ["42"] and counts["fallbacks"] > 0 and counts["compiler_dispatches"] == 0


def test_the_lowest_failing_thread_is_found_across_pieces(run):
    source = """kernel risky(table: [int]) -> int
  return table[if thread_id() % 250000 == 249999 then thread_id() else 0]
end
risky([1], grid=1000000)"""
    _, counts, errors = run(source, "--device", "gpu", "--gpu-memory", "2M", status=1)
    assert "main.flow:2:" in errors and "index 249999 " in errors
    assert counts["dispatches"] > 1 and counts["fallbacks"] == 0


def test_memory_levels_off_over_calls_on_fresh_arrays_and_then_goes_back(run):
    source = f"""{KERNELS}
fn churn(calls)
  for call in range(calls)
    twice(array_new(2000 + call % 5 * 500, call))
  end
  return device_memory()["peak"]
end
print([churn(1500), churn(1500)])
fn scratch()
  return twice(new_buffer(6000000, 1))[5]
end
scratch()
release_device_memory()
print(device_memory()["used"])
scratch()
let started = clock()
while device_memory()["used"] > {40 * MIB} && clock() < started + 20
  sleep(50)
end
print(device_memory()["used"])
"""
    (peaks, released, trimmed), counts, _ = run(source, "--device", "gpu", OCTOFLOW_VALIDATE="")
    early, late = json.loads(peaks)
    assert early == late < 40 * MIB and counts["peak_gpu_memory"] > 96_000_000
    assert int(released) < 8 * MIB and int(trimmed) <= 40 * MIB


@pytest.mark.parametrize("place", PLACES)
def test_random_copies_launches_and_replays_agree_with_a_model(run, place):
    rng, size = random.Random(5), 600
    model = {name: np.arange(size) * (n + 1) for n, name in enumerate("abh")}
    lines = [
        f"let a = to_device(range({size}))\nlet b = to_device(compute(range({size}) * 2))",
        f"let h = compute(range({size}) * 3)\nlet queue = new_queue()",
        "fn steps()\n  add(a, 3)\n  copy_buffer(b, twice(a), 10, 0, 50)\n  add(b, 1)\nend",
        "let chain = record_chain(steps)",
    ]
    expected = []
    for _ in range(60):
        verb = rng.choice(["upload", "download", "copy_buffer", "replay", "enqueue", "write", "pending", "read"])
        count, to_at, from_at = (rng.randrange(size // 2) for _ in range(3))
        one, other = rng.choice("ab"), rng.choice("ab")
        if verb in ("upload", "download", "copy_buffer"):
            to, source = {"upload": (one, "h"), "download": ("h", one), "copy_buffer": (one, other)}[verb]
            lines.append(f"{verb}({to}, {source}, {to_at}, {from_at}, {count})")
            model[to][to_at : to_at + count] = model[source][from_at : from_at + count].copy()
        elif verb in ("replay", "enqueue", "pending"):
            if verb == "pending":
                expected.append(int((model["a"] + 1).sum()))
            forms = {"replay": "replay(chain)", "enqueue": "enqueue(queue, chain)"}
            lines.append(forms.get(verb) or f"let p{len(lines)} = a + 1\nreplay(chain)\nprint(sum(p{len(lines)}))")
            model["a"] += 3
            model["b"][10:60] = model["a"][:50] * 2
            model["b"] += 1
        elif verb == "write":
            lines.append(f"for i in range({count}) {one}[i] = i end")
            model[one][:count] = np.arange(count)
        else:
            lines.append(f"print({one}[{to_at}])")
            expected.append(int(model[one][to_at]))
    lines.append("wait_for(queue)\nprint(is_finished(queue))\nprint([a, b, h])")
    printed, _, _ = run(KERNELS + "\n".join(lines), *place)
    assert [json.loads(line) for line in printed] == [*expected, True, [model[name].tolist() for name in "abh"]]


@pytest.mark.skipif("new" not in DRIVERS, reason="the old driver must be waited for after every loop")
def test_a_float_sum_of_any_length_waits_once(run):
    source = "kernel ones() -> float return 1.0 end\nlet a = ones(grid=int(args(0)))  clock()  print(sum(a))"
    (few, short, _), (many, long, _) = (run(source, "--device", "gpu", "--", n) for n in (1000, 5_000_000))
    assert few + many == ["1000", "5000000"] and long["dispatches"] == short["dispatches"] + 2
    assert long["submissions"] == short["submissions"]


def test_a_buffer_keeps_its_type_and_its_place(run):
    source = """use "stdlib/gpu"
for buffer in [new_buffer(3, 0.5), new_buffer(3, f32(0.5))]
  upload(buffer, [1, 2.5])
  copy_buffer(buffer, [7], to_at=2)
  print([is_on_device(buffer), element_type(buffer), buffer])
end"""
    assert run(source, "--device", "gpu")[0] == [f"[true, {type}, [1, 2.5, 7]]" for type in ("float", "f32")]


def test_a_chain_is_one_submission_and_moves_nothing(run):
    source = f"""{KERNELS}
let a = new_buffer(100, 0)
let pipeline = rt_pipeline("kernel negate(a: [int]) a[thread_id()] = -a[thread_id()] end")
fn steps()
  for step in range(48) add(a, step) end
  rt_dispatch(pipeline, a, 100)
  rt_dispatch(rt_pipeline("kernel one(a: [int]) a[thread_id()] += 1 end"), a, 100)
end
let chain = record_chain(steps)
print(a[0])
for round in range(int(args(0))) replay(chain) end
print(a[99])
free_buffer(a)
print([a, try(replay(chain)).error])
"""
    (once, few, _), (thrice, many, _) = (run(source, "--device", "gpu", "--", rounds) for rounds in (1, 3))
    assert once[:2] == thrice[:2] == ["0", str(1 - sum(range(48)))] and "changed its length" in once[2]
    assert [many[name] - few[name] for name in ("submissions", "dispatches", "bytes_uploaded")] == [2, 100, 0]
    assert run(source, "--device", "cpu", "--", 3)[0] == once


@pytest.mark.parametrize("place", PLACES)
def test_a_fault_in_a_queue_comes_with_its_wait_and_its_line(run, place):
    source = f"""{KERNELS}let a = new_buffer(10, 0)
let good = new_queue()
let bad = new_queue()
enqueue(bad, fn() [add(a, 1), poke(a, 77), poke(a, 88)] end)
enqueue(good, fn() add(a, 1) end)
wait_for(good)
print(try(wait_for(bad)).error)
wait_for(bad)
let chain = record_chain(fn() poke(a, 99) end)
print(try(replay(chain)).error)
replay(chain)
"""
    lines, _, errors = run(source, *place, status=1)
    assert lines == [f"index {index} is out of bounds for length 10" for index in (77, 99)]
    assert "main.flow:5:" in errors and "index 99" in errors and "main.flow:17:" in errors
    lines, _, errors = run(f"{KERNELS}enqueue(new_queue(), fn() poke([1], 5) end)\nprint(1)", *place, status=1)
    assert lines == ["1"] and "main.flow:5:" in errors and "never waited for" in errors


def test_the_library_s_launches_run_while_recording_and_are_not_replayed(run):
    source = f"""{KERNELS}let a = new_buffer(1000, 1)
fn steps()
  add(a, sum(gpu_map(a, "x * 2")) + sum(a + 2))
end
let chain = record_chain(steps)
replay(chain)
replay(chain)
print([chain.launches, a[0]])
"""
    assert run(source, "--device", "gpu")[0] == ["[1, 10001]"]
    assert "does not run under --bootstrap" in run(source, "--bootstrap", status=1)[2]


def test_what_a_chain_cannot_hold_is_refused_and_recording_ends(run):
    attempts = {
        "record_chain(fn() shout(grid=1) end)": "prints",
        "record_chain(fn() halve(a) end)": "types of its parameters",
        "record_chain(fn() sum(twice(a)) end)": "a kernel's result",
        "record_chain(fn() upload(a, [1]) end)": "an upload",
        "record_chain(fn() copy_buffer(a, a, 1, 0, 3) end)": "overlap",
        "record_chain(fn() record_chain(fn() 1 end) end)": "recorded already",
        "upload(a, [1, 2], 3)": "cannot copy 2 elements",
        "download([0], a, count=-1)": "cannot copy -1 elements",
        "upload(a, [0.5])": "cannot take elements of float",
        'to_device(["text"])': "numbers",
    }
    source = f"""{KERNELS}kernel shout() print(1) end
kernel halve(a: [float]) a[thread_id()] /= 2 end
let a = new_buffer(4, 1)
"""
    source += "".join(f"print(try({attempt}).error)\n" for attempt in attempts) + "add(a, 1)\nprint(a)"
    *errors, last = run(source, "--device", "gpu")[0]
    assert [wanted in error for error, wanted in zip(errors, attempts.values(), strict=True)] == [True] * len(errors)
    assert last == "[2, 2, 2, 2]"


@pytest.mark.parametrize(("device", "driver"), [("cpu", {}), ("gpu", {}), ("gpu", {"VK_ICD_FILENAMES": SYSTEM_ICD})])
def test_a_failed_launch_leaves_no_old_data_in_its_result(run, device, driver):
    source = f"""{KERNELS}
kernel failing(a: [int]) -> int
  var total = 0
  for i in range(a[0]) total += a[i + 1] end
  return total
end
fn litter()
  for round in range(40) assert(twice(array_new(20000, 21))[0] == 42) end
end
litter()
var result = none
fn steps()
  result = failing([5], grid=20000)
end
print([try(replay(record_chain(steps))).ok, unique(result)])
"""
    assert run(source, "--device", device, **driver)[0] == ["[false, [0]]"]


def test_the_example(octoflow, lavapipe):
    heat = np.zeros(256)
    heat[128] = 1000
    for _ in range(1000):
        heat[1:-1] += 0.25 * (heat[:-2] - 2 * heat[1:-1] + heat[2:])
    for device in ("cpu", "gpu"):
        status, output, _ = octoflow(Path(__file__).parent.parent / "examples/gpu/heat.flow", "--device", device)
        assert (status, output) == (0, f"after 1000 steps the middle is at {heat[128]:.3f}\n")
