"""Independent `for` loops as kernels, and the attributes on statements."""

import json
import re
from pathlib import Path

import pytest
from random_loops import random_program

ALWAYS = {"OCTOFLOW_LOOPS": "always"}
KERNELS = Path(__file__).with_name("loops") / "kernels.flow"
DEVICES = pytest.mark.parametrize("device", ["cpu", "gpu"])
DATA = "let n = 40 + argc()  let a = float(range(n))  let b = range(n)  let c = clone(a)  var s = 0  var x = 0.5\n"


def kernel_lines(errors):
    return {int(line) for line in re.findall(r":(\d+): the loop ran as a kernel", errors)}


def statistics(octoflow):
    return json.loads((octoflow.folder / "stats.json").read_text())


@DEVICES
def test_the_loops_that_people_write_run_as_kernels(octoflow, lavapipe, device):
    marked = {number for number, line in enumerate(KERNELS.read_text().splitlines(), 1) if line.endswith("// kernel")}
    options = ("--device", device, "--explain", "--verify", "--stats", "stats.json")
    status, output, errors = octoflow(KERNELS, *options, env=ALWAYS)
    assert (status, output) == octoflow(KERNELS, "--bootstrap")[:2]
    assert marked <= kernel_lines(errors) and "ran in order" not in errors
    assert statistics(octoflow)["fallbacks"] == 0
    assert (statistics(octoflow)["dispatches"] >= len(marked)) == (device == "gpu")


@pytest.mark.parametrize(("seed", "device"), [(1, "cpu"), (2, "cpu"), (3, "cpu"), (4, "gpu")])
def test_random_loops_agree_with_stage_0(octoflow, lavapipe, seed, device):
    expected = octoflow("main.flow", "--bootstrap", source=random_program(seed, 30))
    status, output, errors = octoflow("main.flow", "--device", device, "--explain", env=ALWAYS)
    assert (status, output) == (0, expected[1])
    assert len(kernel_lines(errors)) >= 10 and "one of its passes may fail" in errors


CLASSES = {
    "c[i] = a[i] * 2": "independent, and runs as a kernel",
    "s += b[i]": "a reduction, and runs as a kernel",
    "x += i / 2": "a reduction, and runs in order: adding to `x`",
    "x = x * 0.5 + a[i]": "temporal, and runs in order: a pass needs the value that an earlier one leaves in `x`",
    "c[i] = c[i - 1]": "temporal, and runs in order: a pass uses an element of `c`",
    "c[0] = a[i]": "sequential, and runs in order: several passes may write the same element of `c`",
    "c[b[i]] += 1": "sequential, and runs in order: it writes to `c`, and which elements",
    "c[i] = sum(c)": "sequential, and runs in order: it calls `sum`",
    "c[i] = head(c)": "sequential, and runs in order: it writes to `c`, and also uses that array as a whole",
    "c[i] = noisy(i)": "sequential, and runs in order: it calls `noisy`, which prints (line 2)",
    "c[i] = deep(i)": "sequential, and runs in order: it calls `deep`, which is recursive",
    "s += peek()": "sequential, and runs in order: it calls `peek`, which reads `s` while",
    "if a[i] > 3 break end": "sequential, and runs in order: it may stop early, at `break`",
    "push(c, 1.0) push(c, 2.0)": "sequential, and runs in order: it pushes to `c` more than once",
    'let t = "k" + i': "sequential, and runs in order: it uses text",
    "rows[i][0] = 1": "sequential, and runs in order: it uses `rows`, which holds arrays",
}


def test_explain_gives_each_class_and_reason(octoflow):
    source = DATA + "fn noisy(i) print(i) return 1.0 end\nfn deep(i) return if i < 1 then 1.0 else deep(i - 1)\nend\n"
    source += "fn head(v) return v[0] end fn peek() return s end let rows = array_new(n, [0])\n"
    source += "".join(f"for i in range(1, 3) {body} end\n" for body in CLASSES)
    errors = octoflow("main.flow", "--explain", source=source)[2]
    for line, words in enumerate(CLASSES.values(), 6):
        assert f"main.flow:{line}: the loop is {words}" in errors


def test_a_failing_pass_leaves_what_the_loop_in_order_would(octoflow):
    source = DATA + "fn go()\nfor i in range(n)\nb[i] = -1\ns += 1\nc[i] = div(1, 25 - i) * 1.0\nend\nend\n"
    source += "print(try(go()).error)\nprint([b, c, s])\ngo()\n"
    expected = octoflow("main.flow", "--bootstrap", source=source)
    status, output, errors = octoflow("main.flow", env=ALWAYS)
    assert (status, output) == expected[:2] and "26]" in output
    assert re.findall(r"main.flow:(\d+):", errors) == ["6", "11"]


def test_a_sum_that_overflows_on_the_way_fails(octoflow):
    source = "let big = 4611686018427387904\nvar s = big\nfor x in [0, big, -big, -big]\ns += x\nend\nprint(s)"
    status, _, errors = octoflow("main.flow", source=source, env=ALWAYS)
    assert status == 1 and "main.flow:4:" in errors and "integer overflow" in errors


def test_a_long_loop_becomes_a_kernel_and_a_short_one_compiles_nothing(octoflow):
    source = "let out = array_new(2000, 0.0)\nfor i in range(int(args(0)))\nvar x = 0.0\n"
    source += "for k in range(100 * i)\nx = x * 0.5 + k\nend\nout[i] = x\nend\nprint(out[9])\n"
    assert octoflow("main.flow", "--", 10, source=source)[:2] == (0, "1796\n")
    octoflow("main.flow", "--stats", "stats.json", "--", 10)
    assert statistics(octoflow)["phases"] == {}
    status, output, errors = octoflow("main.flow", "--explain", "--", 2000)
    assert (status, output, kernel_lines(errors)) == (0, "1796\n", {2})


def test_a_timeout_stops_a_loop_that_is_a_kernel(octoflow):
    source = DATA + "@parallel\nfor i in range(n)\nvar y = 0.0\nwhile y >= 0\ny += 1\nend\nc[i] = y\nend\n"
    status, _, errors = octoflow("main.flow", "--timeout", 2, "--device", "cpu", source=source)
    assert status != 0 and "time" in errors


@DEVICES
def test_parallel_takes_the_users_word(octoflow, lavapipe, device):
    source = DATA + "let order = reverse(b)\nfn put(v, at) v[at] = 7 end\nlet m = array_new(n * n, 0)\n"
    source += "@parallel\nfor i in range(n) c[order[i]] = a[i] put(b, i) s += a[i] end\n"
    source += "@parallel(j)\nfor i in range(1, n)\nfor j in range(n) m[i * n + j] = m[(i - 1) * n + j] + j end\nend\n"
    source += "@parallel(1)\nfn rows()\nfor i in range(2)\nfor j in range(n) a[j] += i end\nend\nend\n"
    source += "rows()\nprint([c[0], sum(b), s, m[n * n - 1], sum(a)])\n"
    status, output, errors = octoflow("main.flow", "--device", device, "--explain", source=source)
    assert (status, output, kernel_lines(errors)) == (0, "[39, 280, 780, 1521, 820]\n", {6, 9, 14})


ARRAY_WORK = """\
let m = reshape(sin(range(3000)), [300, 10])
temporal stage peak start(x) = x step(s, x) = max(s, x) end
MARK(1) let a = m * 2 + 1
MARK(0) let b = rolling_std(m, 5) + running_max(m)
MARK(1) let c = rolling_std(m, 5) + running_max(m)
MARK(2) let d = ema(m, 0.5)
MARK(0) let e = peak(reshape(sin(range(40000)), [400, 100]))
MARK let total = sum(m * m)
let unmarked = m * 3
print(json_stringify([a, b, c, d, sum(e), total]))
"""


def test_parallel_shares_array_work_along_its_axis(octoflow):
    plain = octoflow("main.flow", source=re.sub(r"MARK\S* ", "", ARRAY_WORK))
    options = ("--device", "cpu", "--explain", "--verify")
    status, output, errors = octoflow("main.flow", *options, source=ARRAY_WORK.replace("MARK", "@parallel"))
    assert (status, output) == (0, plain[1])
    told = {int(part.split()[0]): part.partition("\n")[2] for part in errors.split("main.flow:")[1:]}
    assert "@parallel(1): every element is independent" in told[3]
    assert "@parallel(0): tiles of rows are shared" in told[4]
    assert "@parallel(1): whole series are shared" in told[5]
    assert "@parallel(2): the array has no such axis" in told[6]
    assert "since each row needs the one before" in told[7]
    assert "@parallel: shared among threads, however short" in told[8]
    assert "@parallel" not in told.get(9, "")


def test_a_parallel_float_sum_is_the_same_on_every_device(octoflow, lavapipe):
    source = "var total = 0.0\n@parallel\nfor i in range(1, 50000) total += 1 / i end\nprint(total)"
    outputs = {octoflow("main.flow", "--device", device, source=source)[1] for device in ("cpu", "gpu")}
    assert len(outputs) == 1 and float(*outputs) == pytest.approx(sum(1 / i for i in range(1, 50000)), rel=1e-13)


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("@parallel for i in b print(i) end", "error[not-parallel]: this loop cannot run in parallel: it prints"),
        ("@parallel for i in b x = x * i end", "an earlier one leaves in `x`"),
        ("@parallel(k) for i in b c[i] = 1.0 end", "error[unknown-axis]"),
        ("@parallel(3) let d = a * 2", "error[unknown-axis]"),
        ("@parallel(1) for i in b c[i] = 1.0 end", "error[unknown-axis]"),
    ],
)
def test_parallel_says_why_it_cannot_be_met(octoflow, statement, words):
    status, _, errors = octoflow("main.flow", source=DATA + statement)
    assert status == 2 and errors.startswith("main.flow:2:") and words in errors


def test_sequential_holds_in_calls_and_ends_with_its_statement(octoflow):
    source = DATA + "fn first()\nfor i in range(n) c[i] = a[i] end\nreturn c[n]\nend\n"
    source += "fn second()\nfor i in range(n) c[i] = a[i] end\nend\n"
    source += "@sequential\nfn guarded() return first() end\nprint(try(guarded()).ok)\nsecond()\n"
    source += "@sequential\nfor i in range(n) c[i] = a[i] end\n"
    status, output, errors = octoflow("main.flow", "--explain", source=source, env=ALWAYS)
    assert (status, output, kernel_lines(errors)) == (0, "false\n", {7})


def test_a_device_attribute_holds_for_its_statement_only(octoflow, lavapipe):
    work = "for i in range(n) c[i] = a[i] end\nlet y = twice(a) + 1\n"
    source = DATA + "kernel twice(v) return 2 * v[thread_id()] end\n"
    counts = []
    for text in (work, "@device(cpu)\nif n > 0\n" + work + "end\n", "@device(cpu)\nprint(twice(a)[1])\n" + work):
        options = ("--device", "gpu", "--stats", "stats.json")
        assert octoflow("main.flow", *options, source=source + text + "print(y[2])", env=ALWAYS)[1].endswith("5\n")
        counts.append(statistics(octoflow)["dispatches"])
    assert counts[0] >= 3 and counts[1:] == [0, counts[0]]
