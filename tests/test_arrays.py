"""Element-wise operations, pending arrays and fusion, against NumPy and stage 0."""

import json
import math
import re

import pytest
from random_arrays import Program

from bootstrap.errors import FlowFault
from octoflow.compiler import Request
from octoflow.kernels import KernelOptions
from octoflow.kernels.launcher import Launcher
from octoflow.permissions import Permissions
from octoflow.run import interpret, run_unit
from octoflow.services import Bridge

MODES = ("never", "defer", "always")


@pytest.fixture
def run(compiler, monkeypatch):
    """A program's output. The mode is that of OCTOFLOW_FUSE, or stage 0."""

    def run(source, mode="auto", max_memory=None, explain=None):
        output, bridge = [], Bridge(Permissions(), [])
        monkeypatch.setenv("OCTOFLOW_FUSE", mode)
        if mode == "stage 0":
            interpret(compiler, "main.flow", [], bridge, output.append, source.encode())
        else:
            unit = compiler.unit(Request("main.flow", text=source))
            run_unit(compiler, unit, bridge, output.append, KernelOptions("cpu", explain=explain), max_memory)
        return b"".join(output).decode()

    return run


@pytest.fixture
def kernels_run(run, monkeypatch):
    """The name of each kernel that a program launches when everything is fused."""
    names = []
    monkeypatch.setattr(Launcher, "_explain", lambda self, job, *_: names.append(job.name))

    def kernels_run(source):
        names.clear()
        run(source, "always", explain=print)
        return list(names)

    return kernels_run


def agrees(word, expected):
    if isinstance(expected, str):
        return word == expected
    return math.isclose(float(word), expected, rel_tol=1e-11, abs_tol=1e-20) or (word == "NaN" and math.isnan(expected))


def check_against_numpy(program, output):
    prints = [line for line in program.source.split("\n") if line.startswith("print(")]
    for statement, line, expected in zip(prints, output.splitlines(), program.expected, strict=True):
        assert all(map(agrees, line.split(), expected)) and len(line.split()) == len(expected), (
            statement,
            line,
            expected,
        )


@pytest.mark.parametrize(("seed", "length"), list(enumerate([2, 9, 33, 257, 300, 700, 4200])))
def test_random_programs_agree_with_numpy_and_stage_0(run, seed, length):
    program = Program(seed, length, 60)
    reference = run(program.source, "never" if length > 1000 else "stage 0")
    check_against_numpy(program, reference)
    for mode in MODES:
        assert run(program.source, mode) == reference, mode


def test_random_programs_on_a_device(octoflow, lavapipe):
    program = Program(11, 300, 40)
    status, output, errors = octoflow("main.flow", "--device", "gpu", "--stats", "stats.json", source=program.source)
    statistics = json.loads((octoflow.folder / "stats.json").read_text())
    assert (status, errors, statistics["fallbacks"]) == (0, "", 0) and statistics["dispatches"] > 20
    assert output == octoflow("main.flow", "--bootstrap")[1]


RECURRENCES = """
for n in [5, 600]
  let x = sin(range(n) * 0.37) * 3
  for v in [x, f32(x), reshape(x, [div(n, 5), 5])]
    let y = v |> scale(2) |> ema(0.25) |> subtract(1) |> abs
    let z = v - prefix_sum(v * v) / 7 + ema(ema(v, 0.5), 0.1)
    print("{y[n - 1]} {sum(y)} {z[n - 1]} {sum(filter(ema(v, 0.2) * 2, v > 0))} {element_type(y)} {shape(z)}")
  end
end
"""


def test_fused_recurrences_give_the_same_bits(run, octoflow, lavapipe):
    reference = run(RECURRENCES, "stage 0")
    assert [run(RECURRENCES, mode) for mode in MODES] == [reference] * len(MODES)
    fewer = RECURRENCES.replace("[5, 600]", "[600]").replace("f32(x), ", "").replace(" + ema(ema(v, 0.5), 0.1)", "")
    assert octoflow("main.flow", "--device", "gpu", source=fewer) == (0, run(fewer, "never"), "")


INPUTS = "let a = compute(range(5000) / 7)  let b = compute(a * a)  let n = compute(range(5000))\n"


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("let c = a * 2\nlet d = sqrt(c + b)\nfn half(x) return x / 2 end\nprint(half(d)[9])", ["fused"]),
        ("print(sum(sqrt(a * 2 + 1)))", ["fused"]),
        ("print(sum((a > 3) & (b < 900)))", ["fused"]),
        ("print(max(f32(a) * 2) + dot(a + 1, b))", ["fused", "fused"]),
        ("print(variance(a * 3))", ["fused", "fused"]),
        ("print(gpu_sum(gpu_scale(gpu_add(a, gpu_sqrt(b)), 2)))", ["fused"]),
        ("stage squash(x) return x / (1 + abs(x)) end\nprint((a |> scale(3) |> squash |> add(1))[9])", ["fused"]),
        ("print((n * 3 + n * n)[9])", ["lane_magnitudes", "fused"]),
        ("let unread = exp(a) + b\na[0] = 1", []),
        # A cheap intermediate is computed again, and a dear one is stored first.
        ("let t = a + 1\nprint(sum(t) + max(t))\nassert(is_pending(t))", ["fused", "fused"]),
        ("let t = exp(sin(a))\nlet u = t + 1\nlet v = t * b\nprint(u[1])\nassert(!is_pending(t))", ["fused", "fused"]),
    ],
)
def test_what_is_fused(kernels_run, statements, expected):
    assert kernels_run(INPUTS + statements) == ["fused"] * 2 + expected


def test_a_recurrence_fuses_on_both_sides(kernels_run):
    alone = kernels_run(INPUTS + "print(ema(a, 0.5)[9])")
    chain = kernels_run(INPUTS + "print((a |> add(b) |> ema(0.5) |> subtract(a) |> abs)[9])")
    assert len(chain) == len(alone) and chain.count("fused") == alone.count("fused") + 2


def test_a_long_loop_takes_few_kernels_and_little_memory(run, kernels_run):
    loop = "var x = range(64) / 64\nfor i in range({}) x = x * 0.999 + 0.001 end\nprint(x[5])"
    assert len(kernels_run(loop.format(1000))) < 100
    assert run(loop.format(50_000), "defer", max_memory=8 << 20) == run(loop.format(50_000), "never")


def test_deep_and_wide_expressions(run):
    source = """
    let parts = map_each(range(200), fn(k) compute(range(40) * k / 3) end)
    var doubled = parts[1]
    for i in range(200) doubled = (doubled + doubled) / 2 end
    print("{sum(reduce(parts, 0, add))} {doubled[39]}")
    """
    assert run(source, "always") == f"{sum(range(200)) * sum(range(40)) // 3} 13\n"


def test_pending_arrays_keep_no_more_alive_than_computed_ones_would(run):
    source = """
    fn fresh(k) return compute(range(250000) / k) end
    let sums = []
    var total = fresh(1)
    for k in range(1, 11)
      push(sums, fresh(k) + fresh(k) + fresh(k) + fresh(k) + fresh(k) + fresh(k))
      for again in range(4) total = total + fresh(1) end
    end
    print("{sums[1][2]} {total[2]}")
    """
    assert run(source, max_memory=64 << 20) == "6 82\n"


def test_very_long_reductions_keep_the_order_of_short_ones(run):
    source = """
    for n in [4096000, 4000123, 4096007]
      let x = compute(1 / (range(n) % 1009 - 3.3))
      print("{sum(x * 3 + 1)} {min(x - 1)} {max(f32(x))} {sum(x > 0.01)}")
    end
    """
    assert run(source, "always") == run(source, "never")


def test_a_chain_makes_no_temporaries(run):
    source = "let x = range(50000000) / 4\nprint(sum(sqrt(x * x) * 4 - x * 4 + 1))"
    assert run(source, max_memory=32 << 20) == "50000000\n"


def test_an_array_is_still_pending_after_memory_ran_out(run):
    source = "let x = range(50000000) * 2\nprint(try(x[1]).error)\nprint(max(x))"
    assert run(source, max_memory=32 << 20) == "out of memory\n99999998\n"


FAILURES = [
    ("n * n * 4611686018427387904", "integer overflow"),
    ("100 % (n - 7)", "division by zero"),
    ("int(1 / (n - 7))", "cannot convert inf to int"),
    ("take(n, n + 1)", "index 300 is out of bounds for length 300"),
    ("n + reshape(n, [3, 100])", "the arrays differ in shape: [300] and [3, 100]"),
    ("if identity(n > 5) then 1 else 2", "a comparison of arrays is not a condition; use any(), all() or where()"),
]


@pytest.mark.parametrize("mode", MODES)
def test_an_error_comes_from_its_own_line_in_its_turn(run, mode):
    start = "fn identity(x) return x end\nlet n = range(300) + 0\n"
    caught_all = start + "".join(f"print(try({failing}).error)\n" for failing, _ in FAILURES) + "print(n[9])"
    assert run(caught_all, mode).splitlines() == [message for _, message in FAILURES] + ["9"]
    for failing, message in FAILURES:
        with pytest.raises(FlowFault) as caught:
            run(start + f"let unread = {failing}\npanic(0)", mode)
        assert (caught.value.message, [line for _, line, _ in caught.value.stack]) == (message, [3])


EXAMPLES = [
    ("[1, 2.5, true] * 2", "[2, 5, 2]"),
    ("[[] * 2, [] > 1, sqrt([])]", "[[], [], []]"),
    ("reshape(range(4), [2, 2]) << 1", "[[0, 2], [4, 6]]"),
    ("[u8([200]) + 100, u8([200]) < 300, u64([1]) > -1]", "[[44], [true], [true]]"),
    ("element_type(f32([1]) * float(2)) + element_type(u8([1]) / 2)", "f32float"),
    ("as_floats([1, 2]) * 4611686018427387904 * 2", "[9223372036854776000, 18446744073709552000]"),
    ("[1, 4] |> subtract(1) |> scale(10) |> clamp(5, 50) |> pow(2) |> mod(7) |> negate", "[-4, -4]"),
    ("[lerp([0, 4], 8, 0.25), fract([1.25]), is_inf(1 / [0, 1])]", "[[2, 5], [0.25], [true, false]]"),
    ('where(equal(["a", "b"], "b"), "yes", [1, 2])', "[1, yes]"),
    ("[any([1, 2] > 1), all([1, 2] > 1), [1, 2] == [1, 2], !![false]]", "[true, false, true, true]"),
    ("map_each([[4, 9], 16], sqrt)", "[[2, 3], 4]"),
    ("map_each([[1, 4], 3], fn(v) min(v, 2) * 1.5 < 2 end)", "[[true, false], false]"),
    ("array_new(9000, 2.0) * positions([9000]) |> sum", "80991000"),
    ('try(["a"] * 2).error', "cannot apply * to an element of type string"),
]


@pytest.mark.parametrize("mode", ["stage 0", *MODES])
def test_examples(run, mode):
    source = "fn as_floats(a: [float]) -> [float] return a end\n" + "".join(f"print({text})\n" for text, _ in EXAMPLES)
    assert run(source, mode).splitlines() == [printed for _, printed in EXAMPLES]


def test_results_keep_their_static_types(compiler):
    expressions = ["xs * 2", "sqrt(xs)", "-f32(xs) * 0.5", "xs > 1", "where(xs > 1, u8(xs), 0)"]
    source = "let xs = [1, 2]\n" + "".join(f"print(({text})[0])\n" for text in expressions)
    dump = compiler.compile(Request("main.flow", text=source, emit="types")).output.decode()
    top_level = re.split(r"\n(?! )", dump)[0]
    assert re.findall(r"Index \[ (\w+)", top_level) == ["int", "float", "f32", "bool", "u8"]


def test_a_programs_own_source_is_not_trusted_as_a_fused_kernels_is(run):
    source = 'print(try(rt_dispatch(rt_pipeline("@unchecked kernel k(a: [int]) -> int return a[9] end"), [1], 1)).ok)'
    assert run(source) == "false\n"


def test_a_warm_run_loads_no_compiler(octoflow):
    source = "let x = range(3000000) / 3\nprint(sum(sqrt(x * x) - x + 1))"
    for _ in range(2):
        assert octoflow("main.flow", "--device", "cpu", "--stats", "stats.json", source=source) == (0, "3000000\n", "")
    assert json.loads((octoflow.folder / "stats.json").read_text())["phases"] == {}
