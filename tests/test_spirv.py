"""The SPIR-V emitter: its modules are valid, and give on Vulkan what the CPU and stage 0 give."""

import functools
import itertools
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT, SYSTEM_ICD
from random_kernels import COMPARISONS, bulk, random_program

from octoflow.compiler import Compiler, Request
from octoflow.vulkan.spirv import needs_of

HEADERS = Path("/usr/include/spirv/unified1")
DRIVERS = {"system": SYSTEM_ICD, "newer": os.environ.get("OCTOFLOW_TEST_NEW_ICD")}
DRIVERS = {name: manifest for name, manifest in DRIVERS.items() if manifest}
PROGRAMS = sorted((ROOT / "tests/kernels").glob("*.flow"))

SCALE = """
kernel scale(values: [float], factor: float) -> float
  return values[thread_id()] * factor + 0.0
end
scale([1.0], 2.0)
"""
ROTATE = """
kernel rotate(counts: [u32])
  let slots = shared_array(8, u32(0))
  if local_id() == 7
    return
  end
  slots[local_id()] = atomic_add(counts, 0, 1)
  barrier()
  counts[1] = slots[0]
end
rotate([u32(0), u32(0)], block=8)
"""


def modules(compiler, source, **options):
    reply = compiler.compile(Request("<source>", text=source, emit="spirv", **options))
    return {name: module for name, _, module in reply.spirv}


def tool(*command, module):
    done = subprocess.run([*command, "-"], input=module, capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return done.stdout.decode()


def validate(module):
    tool("spirv-val", "--target-env", "vulkan1.2", module=module)


def run_on_vulkan(octoflow, source, driver):
    """The output and the statistics."""
    environment = {"VK_ICD_FILENAMES": DRIVERS[driver], "OCTOFLOW_VALIDATE": "1"}
    words = ("main.flow", "--device", "gpu", "--compile-on", "cpu", "--stats", "stats.json")
    status, output, errors = octoflow(*words, source=source, env=environment)
    assert (status, errors) == (0, "")
    return output, json.loads((octoflow.folder / "stats.json").read_text())


def check_everywhere(octoflow, source):
    status, expected, errors = octoflow("main.flow", "--bootstrap", source=source)
    assert (status, errors) == (0, "")
    assert octoflow("main.flow", "--device", "cpu") == (0, expected, "")
    for driver in DRIVERS:
        output, statistics = run_on_vulkan(octoflow, source, driver)
        assert output.splitlines() == expected.splitlines(), driver
        assert statistics["dispatches"] > 0
        assert statistics["fallbacks"] == 0


def test_the_numbers_are_those_of_the_specification():
    headers = (HEADERS / "spirv.h").read_text() + (HEADERS / "GLSL.std.450.h").read_text()
    official = {name.lower(): int(value, 0) for name, value in re.findall(r"(?:Spv)?(\w+) = (\d\w*),", headers)}
    ours = re.findall(r"let (\w+): u32 = (\w+)", (ROOT / "selfhost/spirv/numbers.flow").read_text())
    assert len(ours) > 100
    assert {name: int(value, 0) for name, value in ours} == {
        name: official[name.replace("_", "").lower()] for name, _ in ours
    }


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_every_device_agrees_with_stage_0(octoflow, path):
    check_everywhere(octoflow, path.read_text())


@pytest.mark.parametrize("seed", [1, 2])
def test_random_kernels_agree_with_stage_0(octoflow, seed):
    check_everywhere(octoflow, random_program(seed, kernels=5))


def test_widened_numbers_compare_rightly_with_constants(octoflow):
    """Drivers try to make such comparisons in the narrow type."""
    source = "let values = [0, 4, 5, 255, -1, -2, -3, 1 << 31, (1 << 31) - 1, 1 << 32, -1 << 40]\n"
    limits = [0, 5, -2, 2**31, -(2**31), 2**32]
    for narrow, wide in itertools.product(["u8", "i32", "u32"], ["int", "u64"]):
        # Each test widens a number of its own, since drivers narrow only a value that is used once.
        tests = [
            f"u64({wide}({narrow}(values[at] + {index} * zero)) {operator} {wide}({limit})) << {index}"
            for index, (operator, limit) in enumerate(itertools.product(COMPARISONS, limits))
        ]
        source += f"""
kernel {narrow}_as_{wide}(values: [int], zero: int) -> u64
  let at = thread_id()
  return {" | ".join(tests)}
end
print({narrow}_as_{wide}(values, 0))
"""
    check_everywhere(octoflow, source)


def inlined_words(module):
    """The size of the module's code once every call is inlined."""
    words, own, callees, at = memoryview(module).cast("I"), {}, {}, 5
    while at < len(words):
        opcode, length = words[at] & 0xFFFF, words[at] >> 16
        if opcode == 54:  # OpFunction
            function = words[at + 2]
            own[function], callees[function] = 0, []
        elif opcode == 57:  # OpFunctionCall
            callees[function].append(words[at + 3])
        if own:
            own[function] += length
        at += length
    size = functools.cache(lambda function: own[function] + sum(map(size, callees[function])))
    return max(map(size, own))


@pytest.mark.parametrize("optimise", [True, False])
def test_a_driver_is_not_given_exponential_work(compiler, optimise):
    source = bulk(30) + "kernel k() -> u64  return stir30(u64(thread_id()))  end\nk(grid=1)"
    module = modules(compiler, source, optimise=optimise)["k"]
    validate(module)
    assert inlined_words(module) < 2 * len(module) // 4 < 100_000


def test_random_kernels_with_calls_out_of_line(octoflow, compiler):
    source = random_program(4, kernels=3, bulky=True)
    assert all(inlined_words(module) < len(module) for module in modules(compiler, source).values())
    check_everywhere(octoflow, source)


def test_calls_out_of_line_that_end_their_functions(octoflow):
    source = """
fn pick(x: u64) -> u64
  if x & 1 == 0  return stir4(x)  end
  return stir3(stir2(x))
end
fn mark(marks: [u64], i: int) -> none  marks[i] += pick(marks[i] + 1)  end
fn mark_some(marks: [u64], i: int) -> none
  for turn in range(3)
    if (i + turn) % 5 == 0  break  end
    mark(marks, i)
  end
  if i % 3 == 0  mark(marks, i)  elif i % 3 == 1  pick(marks[i])  end
end
kernel k(marks: [u64]) -> u64
  mark_some(marks, thread_id())
  mark(marks, thread_id())
  mark_some(marks, thread_id())
  return pick(marks[thread_id()])
end
print(k(u64(range(12))))
"""
    check_everywhere(octoflow, bulk(4) + source)


def test_barriers_and_faults_among_calls_out_of_line(octoflow):
    source = """
kernel relay(marks: [u64], failing: int) -> u64
  let slots = shared_array(8, u64(1))
  var mine = u64(thread_id())
  for round in range(2 + local_id() % 3)
    slots[local_id()] = stir4(mine)
    barrier()
    mine += slots[(local_id() + round + 1) % 8]
    if mine & 1 == 0
      mine = stir4(mine) + marks[int(thread_id() == failing) * 99]
    end
    barrier()
  end
  return mine
end
print(relay([u64(5)], -1, grid=20, block=8))
print(try(relay([u64(5)], 11, grid=20, block=8)).error)
"""
    check_everywhere(octoflow, bulk(4) + source)


def test_nests_deeper_than_a_driver_allows(octoflow):
    """Neither the match nor the run of early returns in the function that its last arm calls is too deep alone."""
    returns = "".join(f"if n == {n}  marks[n] += {n} return {3 * n} end\n" for n in range(50, 105))
    arms = "".join(f"case {n}  marks[n] += 1 total += {n}\n" for n in range(50))
    source = f"""
fn late(marks: [int], n: int) -> int
  {returns}
  return -1
end
kernel choose(marks: [int]) -> int
  var total = 0
  for n in range(thread_id(), thread_id() + 2)
    match n
    {arms}
    else  total += late(marks, n)
    end
    if total > 20  break end
    total += late(marks, 200)
  end
  return total
end
print(choose(array_new(110, 0)))
"""
    check_everywhere(octoflow, source)


@pytest.mark.parametrize("optimise", [True, False])
def test_modules_are_valid(compiler, optimise):
    for source in [*(path.read_text() for path in PROGRAMS), random_program(3, kernels=10)]:
        made = modules(compiler, source, optimise=optimise)
        assert set(made) >= set(re.findall(r"^kernel (\w+)", source, re.MULTILINE))
        for module in made.values():
            validate(module)


def test_a_long_loop_is_right_even_where_the_driver_cuts_it(octoflow):
    source = """
kernel churn(passes: int) -> u32
  var state = u32(thread_id())
  for i in range(passes)
    state = state * 1664525 + 1013904223
    if i == passes - 1
      return state
    end
  end
  return 0
end
print(churn(100000, grid=2))
"""
    states = [0, 1]
    for _ in range(100_000):
        states = [(state * 1664525 + 1013904223) % 2**32 for state in states]
    for driver in DRIVERS:
        assert run_on_vulkan(octoflow, source, driver)[0] == f"{states}\n"


@pytest.mark.parametrize(
    ("element", "statement", "features"),
    [
        ("int", "a[0] += 1", set()),
        ("u32", "atomic_add(a, 0, 1)", set()),
        ("int", "atomic_add(a, 0, 1)", {"atomics64"}),
        ("u8", "a[0] += 1", {"storage8"}),
        ("f32", "a[0] *= a[1]", {"nan_preserve32"}),
        ("float", "a[0] *= a[1]", {"float64", "nan_preserve64"}),
    ],
)
def test_a_module_asks_only_for_what_it_uses(compiler, element, statement, features):
    source = f"kernel k(a: [{element}]) {statement} end\nk([{element}(1), {element}(2)])"
    assert needs_of(modules(compiler, source)["k"]) == ({"int64", "buffer_address"} | features, 0)


def test_a_module_that_does_not_blame_is_the_same_wherever_its_source_lies(compiler):
    plain = modules(compiler, SCALE, blames=False)["scale"]
    validate(plain)
    assert modules(compiler, "// moved" + SCALE, blames=False)["scale"] == plain
    assert modules(compiler, "// moved" + SCALE)["scale"] != modules(compiler, SCALE)["scale"]


def test_a_module_carries_its_source(compiler):
    source = SCALE + "// " + "é€" * 120_000 + "\n"
    module = modules(compiler, source, carried=source)["scale"]
    validate(module)
    pieces = re.findall(r'OpSource(?:Continued| Unknown 0 %\w+) "([^"]*)"', tool("spirv-dis", module=module))
    assert len(pieces) == 3
    assert "".join(pieces) == source


def test_stage_0_emits_the_same_bytes(compiler):
    assert modules(Compiler(stage0=True), ROTATE) == modules(compiler, ROTATE)


@pytest.mark.parametrize(("name", "source"), [("scale", SCALE), ("rotate", ROTATE)], ids=["scale", "rotate"])
def test_disassembly(compiler, snapshot, name, source):
    text = tool("spirv-dis", "--no-indent", "--no-header", module=modules(compiler, source)[name])
    # A blame holds a place in the source, which moves with every edit to the library.
    assert re.sub(r"(?<=ulong[_ ])\d{5,}", "BIG", text) == snapshot
