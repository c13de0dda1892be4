"""What goes to a device and back, and what happens when it cannot do the work."""

import json
import math
import random
import subprocess
import sys

import pytest
from conftest import ROOT, SYSTEM_ICD

STEP = "kernel step(a: [int]) a[thread_id()] += thread_id() end\n"
MILLION = 8_000_000  # the bytes of as many ints


@pytest.fixture
def run(octoflow, lavapipe):
    """Gives a program's lines, its statistics and its stderr."""

    def run(source, *options, device="gpu", **env):
        words = ("main.flow", "--device", device, "--stats", "stats.json", *options)
        status, output, errors = octoflow(*words, source=source, env=env)
        assert status == 0, errors
        return output.splitlines(), json.loads((octoflow.folder / "stats.json").read_text()), errors

    return run


def test_data_stays_on_the_device_until_it_is_touched(run):
    lines, counts, _ = run(f"""{STEP}
    let a = array_new(1000000, 0)
    for round in range(5)
      step(a)
      print(a[999999])
    end
    """)
    assert lines == [str(999999 * rounds) for rounds in range(1, 6)]
    assert (counts["dispatches"], counts["bytes_uploaded"], counts["bytes_downloaded"]) == (5, 0, 5 * 8)


def test_what_a_kernel_only_reads_moves_once(run):
    lines, counts, _ = run("""
    kernel pick(a: [int], at: int) -> int return a[at] end
    let a = range(1000000)
    print([pick(a, 5, grid=1)[0], a[6], pick(a, 7, grid=1)[0]])
    var total = 0
    for i in range(len(a)) total += a[i] end
    print(total)
    """)
    assert lines == ["[5, 6, 7]", str(sum(range(1000000)))]
    assert MILLION <= counts["bytes_uploaded"] < MILLION + 100
    assert counts["bytes_downloaded"] < 100


def test_the_host_s_changes_reach_the_next_kernel(run):
    lines, counts, _ = run(f"""{STEP}
    kernel copy(a: [int]) -> int return a[thread_id()] end
    @device(cpu)
    kernel copy_here(a: [int]) -> int return a[thread_id()] end
    let a = [10, 20]
    step(a)
    a[0] = 1
    print(copy(a))
    push(a, 30)
    step(a)
    print(copy_here(a))
    a[1] = 0
    step(a)
    print(a)
    """)
    assert lines == ["[1, 21]", "[1, 22, 32]", "[1, 1, 34]"]
    assert (counts["dispatches"], counts["fallbacks"]) == (4, 0)


def test_copies_and_small_writes_happen_on_the_device(run):
    lines, counts, errors = run(
        f"""{STEP}
    let a = array_new(1000000, -7)
    step(a)
    let b = slice(a, 10, 900000)
    for round in range(3) extend(b, clone(a)) end
    extend(b, array_new(100000, 1 << 40))
    array_copy(b, 1, b, 0, 2000000)
    b[5] = 55
    push(b, 66)
    step(b)
    print([b[0], b[1], b[5], b[899991], b[len(b) - 2], pop(b), len(b)])
    """,
        "--explain",
    )
    length = 899990 + 3100000
    assert lines == [str([3, 4, 60, 899991 - 7, 2**40 + length - 1, 66 + length, length])]
    assert (counts["bytes_uploaded"], counts["bytes_downloaded"]) == (2 * 8, 6 * 8)
    assert "moved 8 B to the GPU: part of a [int]" in errors.split("main.flow:9 ")[1].split("main.flow:")[0]
    assert "moved 48 B from the GPU in 6 copies: part of a [int]" in errors.split("main.flow:12 ")[1]


def test_reading_a_small_array_costs_one_wait_and_no_upload(run):
    source = f"""{STEP}
    struct Pair(left: [int], right: [int])
    kernel add(pair: Pair) pair.left[thread_id()] += pair.right[thread_id()] end
    let pair = Pair(array_new(1000, 0), range(1000))
    add(pair, grid=1000)
    var total = 0
    for i in range(1000) total += pair.left[i] end
    for value in pair.left total += value end
    step(pair.left)
    print([total, pair.left[999]])
    """
    run(source)  # the first run on a driver also probes it
    lines, counts, errors = run(source, "--explain")
    assert lines == [str([999000, 1998])]
    assert (counts["submissions"], counts["bytes_uploaded"], counts["bytes_downloaded"]) == (4, 16000, 16000)
    assert "moved 7.8 KiB to the GPU: pair.right" in errors.split("main.flow:6 ")[1]


@pytest.mark.parametrize("options", [(), ("--gpu-memory", "400K")])
def test_random_array_operations_agree_with_lists(run, options):
    rng, lists = random.Random(1), [[1], [2], [3]]
    source = ["use parallel", "kernel mix(a: [u8]) a[thread_id()] += u8(thread_id() % 7) end"]
    source += [f"var a{number}: [u8] = [{number + 1}]" for number in range(3)]
    expected = []
    for _ in range(250):
        i, j, value = rng.randrange(3), rng.randrange(3), rng.randrange(256)
        a, b = lists[i], lists[j]
        at, start = rng.randrange(len(a)), rng.randrange(len(b))
        match rng.randrange(9):
            case 0 | 1:
                source.append(f"mix(a{i})")
                lists[i] = [(item + index % 7) % 256 for index, item in enumerate(a)]
            case 2:
                size = rng.choice([1, 5000, 70001])
                source.append(f"a{i} = array_new({size}, u8({value}))")
                lists[i] = [value] * size
            case 3 if len(a) + len(b) < 150000:
                source.append(f"extend(a{i}, a{j})")
                a += b
            case 4:
                source.append(f"a{i} = slice(a{j}, {start}, len(a{j}))")
                lists[i] = b[start:]
            case 5:
                size = min(len(a) - at, len(b) - start)
                source.append(f"array_copy(a{i}, {at}, a{j}, {start}, {size})")
                a[at : at + size] = b[start : start + size]
            case 6:
                count = rng.choice([1, 30])
                source.append(f"for k in range({count}) push(a{i}, {value}) a{i}[{at}] = {value} end")
                a += [value] * count
                a[at] = value
            case _:
                source.append(f"print([a{i}[{at}], float_sum(a{j})])")
                expected.append(str([a[at], sum(b)]))
    assert run("\n".join(source), *options)[0] == expected


def test_arrays_are_sent_home_to_make_room(run):
    source = f"""{STEP}
    let a = range(1000000)
    let b = range(1000000)
    for round in range(2)
      step(a)
      step(b)
    end
    print([a[10], b[999999]])
    """
    expected = [str([30, 3 * 999999])]
    lines, counts, _ = run(source, "--gpu-memory", "10M")
    assert (lines, counts["fallbacks"], counts["bytes_uploaded"]) == (expected, 0, 4 * MILLION)
    lines, counts, errors = run(source, "--gpu-memory", "1M", "--explain")
    assert (lines, counts["fallbacks"], counts["dispatches"]) == (expected, 4, 0)
    assert "--gpu-memory" in errors


def test_dead_arrays_leave_the_device(run):
    lines, counts, _ = run(
        """
        kernel fresh(k: int) -> int return thread_id() + k end
        var total = 0
        for k in range(300) total += fresh(k, grid=250000)[1] end
        print(total)
        """,
        "--gpu-memory",
        "300M",
    )
    assert lines == [str(sum(range(1, 301)))]
    assert counts["bytes_downloaded"] == 300 * 8  # nothing had to be sent home


def test_cut_loops_are_undone_and_run_on_the_cpu(run):
    source = f"""{STEP}
    kernel spin(on_device: [int], on_host: [int], steps: int) -> u32
      var state = u32(thread_id())
      for i in range(steps)
        state = (state ^ state >> 3) * 5 + 1
      end
      on_device[thread_id()] += 100
      on_host[thread_id()] += 100
      return state
    end
    let on_device = [1, 1]
    let on_host = [1, 1]
    step(on_device)
    print([spin(on_device, on_host, 100000), on_device, on_host])
    """
    states = [0, 1]
    for _ in range(100000):
        states = [((state ^ state >> 3) * 5 + 1) % 2**32 for state in states]
    expected = [str([states, [101, 102], [101, 101]])]
    assert run(source)[0] == expected
    lines, counts, errors = run(source, "--explain", VK_ICD_FILENAMES=SYSTEM_ICD)
    assert lines == expected
    assert counts["fallbacks"] == errors.count("cut a long loop short")


def test_a_device_does_not_get_work_in_a_type_that_it_lacks(run):
    source = f"""{STEP}
    kernel half(a: [int]) -> float return a[thread_id()] / 2 end
    let a = [1, 2]
    step(a)
    print(half(a))
    """
    lines, counts, errors = run(source, "--explain", OCTOFLOW_MASK_FEATURES="float64")
    assert (lines, counts["dispatches"], counts["fallbacks"]) == (["[0.5, 1.5]"], 1, 1)
    assert "kernel half (independent)\n    2 threads; pure\n    ran on the CPU" in errors and "lacks float64" in errors


def test_every_device_gives_the_same_answers(run):
    source = """
    use parallel
    kernel is_prime() -> u32
      let n = thread_id()
      var divisor = 2
      while divisor * divisor <= n && n % divisor != 0 divisor += 1 end
      return u32(n > 1 && divisor * divisor > n)
    end
    kernel corners(x: [float], n: [int]) -> float
      let i = thread_id()
      return if i < 2 then min(x[i], x[1 - i]) elif i == 2 then n[0] % n[1] else sin(x[2])
    end
    print(reduce_sum(is_prime(grid=100000)))
    print(corners([1, 0 / 0, 1e10], [-7, 3], grid=4))
    print(gpu_mean(gpu_fill(100, 1000000)))
    """
    lines = run(source)[0]
    assert lines == run(source, device="cpu")[0]
    assert (lines[0], lines[2]) == ("9592", "100")
    *exact, sine = lines[1].strip("[]").split(", ")
    assert exact == ["NaN", "NaN", "2"] and math.isclose(float(sine), math.sin(1e10), rel_tol=1e-14)


def test_without_a_driver(octoflow):
    source = """
    let spv = octo_compile("kernel twice(a: [int]) -> int return a[thread_id()] * 2 end")
    @device(gpu)
    kernel same(a: [int]) -> int return a[thread_id()] end
    print([same(rt_dispatch(rt_load_pipeline_from_bytes(spv), [1, 2, 3], 3)), gpu_info()])
    """
    env = {"VK_ICD_FILENAMES": str(octoflow.folder / "no-driver.json")}
    status, output, errors = octoflow("main.flow", "--explain", source=source, env=env)
    assert (status, output) == (0, "[[2, 4, 6], {name: cpu, available: false}]\n")
    assert "ran on the CPU: there is no GPU" in errors
    status, output, errors = octoflow("main.flow", "--device", "gpu", env=env)
    assert (status, output) == (1, "") and "--device cpu" in errors


def test_auto_leaves_a_software_device_alone(run):
    source = "@device(gpu) kernel one() -> int return 1 end print([one(grid=1), gpu_info().available])"
    lines, counts, _ = run(source, device="auto")
    assert (lines, counts["dispatches"]) == (["[[1], false]"], 0)
    assert run(source)[0] == ["[[1], true]"]


def test_a_small_program_loads_neither_vulkan_nor_numpy(octoflow):
    source = f"{STEP}let a = range(1000) step(a) print(a[999])"
    status, output, imports = octoflow("main.flow", source=source, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert (status, output) == (0, "1998\n")
    assert "octoflow.kernels.launcher" in imports and "vulkan" not in imports and "numpy" not in imports


EMBEDDED = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
from octoflow.compiler import Compiler, Request
from octoflow.kernels import KernelOptions, attach
from octoflow.machine import Machine
from octoflow.permissions import Permissions
from octoflow.services import Bridge

parent, compiler = os.getpid(), Compiler("cpu")
unit = compiler.unit(Request("main.flow", text='''
kernel step(a: [int]) a[thread_id()] += thread_id() end
let a = array_new(500000, 0)
step(a)
let who = host_call("who", [])
step(a)
print("{who} {a[499999]}")
'''))

def start(who):
    bridge = Bridge(Permissions(), [], {"who": lambda: who if os.getpid() == parent else "child"})
    machine = Machine(compiler.runtime(), bridge, lambda data: os.write(1, data))
    attach(machine, KernelOptions(sys.argv[1], threads=2), compiler)
    machine.load(unit)
    machine.run(unit)
    return machine

with ThreadPoolExecutor(2) as pool:
    first, second = pool.map(start, ["thread"] * 2)
second.close()
if os.fork() == 0:
    first.run(unit)
    first.close()
    os._exit(0)
os.wait()
first.run(unit)
first.close()
"""


DEFERRED = """
import json
from bootstrap.errors import FlowFault
from octoflow.compiler import Compiler, Request
from octoflow.kernels import KernelOptions, attach
from octoflow.kernels.offload import shared_device
from octoflow.machine import Machine
from octoflow.permissions import Permissions
from octoflow.services import Bridge

compiler, shared_device("gpu").cuts_loops = Compiler("cpu"), False
for reach, ending in [(0, "print(a[3])"), (1, "print(a[3])"), (1, "")]:
    unit = compiler.unit(Request("main.flow", text=f'''
    kernel step(a: [int], by: int) a[thread_id() + by] += 1 end
    let a = range(4)
    for round in range(20) step(a, if round == 7 then {reach} else 0) end
    {ending}'''))
    output, options = [], KernelOptions("gpu", for_compiler=True)
    machine = Machine(compiler.runtime(), Bridge(Permissions(), []), output.append)
    attach(machine, options, compiler)
    machine.load(unit)
    try:
        machine.run(unit)
        print(json.dumps([b"".join(output).decode(), options.counters.submissions]))
    except FlowFault as fault:
        print(json.dumps([fault.message, [line for _, line, _ in fault.stack]]))
    machine.close()
"""


def test_the_compiler_s_launches_share_a_submission_and_their_faults_are_not_lost(compiler, lavapipe):
    done = subprocess.run([sys.executable, "-c", DEFERRED], cwd=ROOT, capture_output=True, text=True, timeout=120)
    expected = [["23\n", 1], ["index 4 is out of bounds for length 4", [2, 5]], ["kernel step failed", []]]
    assert [json.loads(line) for line in done.stdout.splitlines()] == expected, done.stderr


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_threads_and_forks(compiler, lavapipe, device):
    command = [sys.executable, "-W", "ignore", "-c", EMBEDDED, device]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert done.stdout.splitlines() == [f"{who} 999998" for who in ("thread", "thread", "child", "thread")], done.stderr
