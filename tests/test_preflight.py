"""Preflight against the real run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from random_pipelines import random_pipeline, write_inputs

from bootstrap.errors import FlowExit, FlowFault
from octoflow.compiler import CompileError, Request
from octoflow.kernels import KernelOptions
from octoflow.permissions import Permissions
from octoflow.preflight import Variable, preflight
from octoflow.run import run_unit
from octoflow.services import Bridge

ROOT = Path(__file__).parent.parent
FILES = Permissions.from_grants(["read", "write"])
SEEDS = int(os.environ.get("OCTOFLOW_TEST_PIPELINES", "24"))


@pytest.fixture
def check(compiler, tmp_path, monkeypatch):
    write_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)

    def checked(source, permissions=FILES, **options):
        before = sorted(os.listdir())
        report = preflight(compiler, Request("main.flow", text=source), permissions, **options)
        assert sorted(os.listdir()) == before
        assert not [note for note in report.notes if "the rest of the program" in note]
        return report

    return checked


@pytest.fixture
def failure(compiler):
    """The run's error, or None."""

    def ran(source, permissions=FILES):
        unit = compiler.compile(Request("main.flow", text=source)).unit
        try:
            run_unit(compiler, unit, Bridge(permissions, []), len, KernelOptions("cpu"))
        except FlowFault as fault:
            return fault.message
        except FlowExit as ending:
            assert ending.args == (0,)
        return None

    return ran


LONG = 'let t = tap("long.csv")\n'
MISTAKES = [
    (LONG + "print(sum(t))", "mismatched-pipe", "got a table"),
    (LONG + "print(mean(t.price) |> select(price))", "mismatched-pipe", "select needs a table, but got float"),
    ('print(tap("photo.png") |> group_by(a))', "mismatched-pipe", "but got an image"),
    (LONG + "fn f(xs: [float]) return xs end print(f(t))", "mismatched-pipe", "got a table"),
    ("let a = range(100000)\nprint(sum(a + range(99999)))", "mismatched-shapes", "[100000] and [99999]"),
    ('let m = tap("matrix.npy")\nlet n = m * reshape(m, [2, 3000])', "mismatched-shapes", "[3000, 2] and [2, 3000]"),
    ('let m = reshape(tap("matrix.npy"), [7, 7])', "mismatched-shapes", "6000"),
    ('let p = tap("photo.png") + tap("logo.png")', "mismatched-shapes", "12 x 8 and 6 x 8"),
    (LONG + "print(t.prise)", "unknown-column", 'did you mean "price"?'),
    (LONG + "t.cost = t.price * 2\nprint(t |> select(cots))", "unknown-column", 'did you mean "cost"?'),
    (LONG + "fn f(k): rename(cost = price) |> filter(price > k)\nprint(t |> f(1))", "unknown-column", '"price"'),
    (LONG + "print(t |> filter(price > random()) |> select(cty))", "unknown-column", 'did you mean "city"?'),
    (LONG + 'print(t |> head(json_parse("3")) |> select(cty))', "unknown-column", '"cty"'),
    (LONG + 'for name in ["qty", "qyt"] print(t[name]) end', "unknown-column", '"qyt"'),
    (LONG + "var u = t\nif random() > 0.5 u = u |> head end\nprint(u.nope)", "unknown-column", '"nope"'),
    (LONG + "print(t |> group_by(city) |> agg(mean) |> sort(price))", "unknown-column", '"price_mean"'),
    ('print(tap("short.csv") |> pivot(id, city, price) |> select(Olso))', "unknown-column", 'did you mean "Oslo"?'),
    ('emit(tap("long.csv", chunk=9) |> select(a) |> head, "out.csv")', "unknown-column", '"a"'),
    (LONG + "print(t |> filter(city > 3))", "column-type", "which is text"),
    (LONG + "print(t |> agg(sum(city)))", "column-type", "needs numbers"),
    ('let t = tap("lnog.csv")', "missing-input", "did you mean long.csv?"),
    ('let name = "a"\nprint(read_file(f"{name}.txt"))', "missing-input", "no file a.txt"),
    ('let t = tap("long.csv", columns=["prise"])', "bad-input", "prise"),
    (LONG + 'emit(t, "results/out.csv")', "missing-folder", "no folder results"),
    ('print(env("HOME"))', "permission", "add --allow-env=HOME"),
    ('fn names() return ["a", "b", "c"] end\nlet a, b = names()', "wrong-parts", "expected 2 values"),
    (LONG + 'for label, name in {"a": "qty", "b": "qyt"} print(t[name]) end', "unknown-column", '"qyt"'),
    (LONG + "let u, n = t, 1\nlet {price, qyt} = u", "unknown-column", '"qyt"'),
    (LONG + "fn f() return fn(u) let v = u |> head  return v.cty end end\nf()(t)", "unknown-column", '"cty"'),
]


@pytest.mark.parametrize(("source", "code", "words"), MISTAKES)
def test_a_mistake_is_found_before_the_run(check, failure, source, code, words):
    (error,) = check(source).errors
    assert error.code == code
    assert words in error.text
    assert failure(source)


def test_braces_that_look_meant_for_fmt_get_a_warning(check):
    source = 'let x = 1\nprint("{x:8.2} {x:.2} {\\"k\\":1}")\nprint(f"{abs(x)(2)}")\nprint(fmt"{x:8.2}")'
    assert [(each.line, each.code) for each in check(source).warnings] == [(2, "not-a-hole"), (3, "not-a-hole")]


SOUND = [
    'emit([1, 2], "made.csv")\nprint(tap("./made.csv"))',
    'emit(table({"a": ["x"]}), "long.csv")\nprint(tap("long.csv").a)',
    'for i in range(50) write_file(f"{i}.txt", "") end\nprint(read_file("49.txt"))',
    'fn save(n) if n > 0 save(n - 1) else write_file("a.txt", "") end end\nsave(2)\nprint(read_file("a.txt"))',
    'if file_exists("absent.csv") print(tap("absent.csv")) end',
    'print(try(tap("absent.csv")).ok)',
    LONG + "let a, b = head(t, 2).price",
    LONG + 'var name = "nope"\nlet o = {"f": fn() name = "qty" end}\no.f()\nprint(t[name])',
    LONG + 'var name = "nope"\nfn make() name = "qty" return sqrt end\nmake()(1)\nprint(t[name])',
    'if random() < 2 exit(0) end\nprint(tap("absent.csv"))',
    'fn f() if random() < 2 return 1 end return tap("absent.csv") end\nprint(f())',
    'fn unused() return tap("absent.csv") end',
    LONG + "if random() > 2 print(t.nope) end",
    LONG + "print(random() > 2 && t.nope)",
    LONG + "while random() > 2 print(t.nope) end",
    LONG + "for row in t |> filter(price < 0) print(t.nope) end",
    LONG + 'if contains(column_names(t), "nope") print(t.nope) end',
    LONG + "let alias = t\nalias.extra = 1\nprint(t.extra)",
    LONG + "let both = [t, 1]\nboth[0].extra = 1\nprint(t.extra)",
    LONG + "let all = []\npush(all, t)\nall[0].extra = 1\nprint(t.extra)",
    LONG + 'for i in range(50) t[f"c{i}"] = i end\nprint(t.c49)',
    LONG + "fn widen() t.extra = 1 end\nmap_each([1], fn(x) widen() end)\nprint(t.extra)",
    LONG + 'var name = "nope"\nfn choose() name = "qty" return 1 / panic("") end\ntry(choose())\nprint(t[name])',
    LONG + 'var name = "nope"\nfor i in range(99) if i == 98 name = "qty" end end\nprint(t[name])',
    LONG + 'let names = ["nope"]\nnames[0] = "qty"\nprint(t |> select(names))',
    LONG + 'print(t |> pivot(city, id, price) |> select(col("2500")))',
    LONG + "print(mean((t |> filter(id > 2000)).price))",
    LONG + 'print(t |> derive(n = if id > 2000 then city else none) |> filter(n == "Oslo"))',
    LONG + "print(t |> derive(n = str(random())) |> agg(min) |> select(n_min))",
    LONG + "let xs = t.price + range(2500)\nprint(t |> derive(x = xs) |> select(x))",
    'let parts = map_each(["long.csv"], fn(path) tap(path + substr(str(random()), 0, 0)) end)\nprint(parts[0].qty)',
    LONG + "struct P(x)\nfn wrap(n) return P(n) end\nprint(t |> derive(y = wrap(qty).x) |> select(y))",
    LONG + 'let wanted = json_parse("[1, 2]")\nprint(t |> filter(contains(wanted, qty) && sum(wanted) > 0))',
    LONG + 'let n = json_parse("3")\nprint(t |> derive(m = rolling_mean(price, n)) |> head(n) |> select(m))',
    LONG + "accumulator top start(x) = x step(s, x) = max(s, x) merge(a, b) = max(a, b) end\n"
    "print(t |> group_by(city) |> agg(top, n = top(qty)) |> select(price_top))",
    'let s = tap("long.csv", chunk=900)\ns.cost = s.price * 2\nprint(sum(s.cost))',
    'let unused = tap("long.csv", chunk=9) |> select(nope)',
    "let a = range(5000)\npush(a, 1)\nprint(sum(a + range(5001)))",
    "let a = [1, 2]\nfn grow(xs) push(xs, 3) end\ngrow(a)\nprint(a + [1, 2, 3])",
    "fn half(n: u8) return n + 200 end\nprint(range(half(100)) + range(44))",
]


@pytest.mark.parametrize("source", SOUND)
def test_a_sound_program_has_no_error(check, failure, source):
    assert check(source).errors == []
    assert failure(source) is None


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_generated_pipeline_errs_just_if_its_run_does(check, failure, seed):
    source = random_pipeline(seed)
    try:
        report = check(source)
    except CompileError:
        with pytest.raises(CompileError):
            failure(source)
        return
    message = failure(source)
    assert bool(report.errors) == bool(message), (source, message)


WARNINGS = {
    "let bytes = u8(range(100000))": "overflow",
    "let sums = u8(range(200)) + u8(range(200))": "overflow",
    "let squares = i32(range(100000)) * i32(range(100000))": "overflow",
    "let total = sum(range(100000000) * 1000000)": "overflow",
    "var product = 1\nfor i in range(1, 100) product *= i end": "overflow",
    "var total = u8(0)\nfor i in range(1000) total += 1 end": "overflow",
    'let product = gpu_product(tap("long.csv").qty)': "overflow",
    LONG + "let u = t |> derive(small = u8(qty * 100))": "overflow",
    "let moments = f32(range(100000) + 1700000000.5)": "lost-precision",
    LONG + 'let u = t |> derive(id = id + 123456789) |> cast_types(id = "f32")': "lost-precision",
    "let ids = (range(10) + 9007199254740993) * 1.0": "lost-precision",
    LONG + "let u = t |> filter(false && qyt > 1)": "unknown-column",
    LONG + "if random() > 0.5 print(t.nope) end": "unknown-column",
    "let fine = u8(range(256)) * 0.5 + f32(range(256) / 3)": None,
    LONG + "let fine = t |> derive(x = f32(price) * qty) |> agg(sum(id))": None,
}


@pytest.mark.parametrize(("source", "code"), WARNINGS.items())
def test_warnings(check, source, code):
    report = check(source)
    assert report.errors == []
    assert [warning.code for warning in report.warnings] == [code] * bool(code)


def test_nothing_is_read_without_permission(check):
    source = LONG + 'emit(t |> select(nope), "out.csv")'
    report = check(source, None)
    assert report.errors == []
    assert report.flags == ["--allow-read=long.csv", "--allow-write=out.csv"]
    assert "not checked: what comes from long.csv, without --allow-read to sample it" in report.notes
    denied = check(source, Permissions.from_grants(["read=short.csv"])).errors
    assert [(error.line, error.code) for error in denied] == [(1, "permission"), (2, "permission")]


def test_a_pipe_is_not_opened(check):
    os.mkfifo("pipe.csv")
    assert "not checked: what comes from pipe.csv, which is a pipe or a device" in check('tap("pipe.csv")').notes


def test_described_inputs_give_the_variables(check):
    report = check(
        'let sales = tap("sales.csv") |> derive(total = price * qty)\n'
        "let by_city = sales |> group_by(city) |> agg(count, takings = sum(total))\n"
        'let best = max(by_city.takings)\nlet xs = tap("xs.npy") > 0\nlet film = tap("a.mp4") |> blur',
        None,
        inputs={"sales.csv": {"city": "text", "price": "float", "qty": "int"}, "xs.npy": "float", "a.mp4": "video"},
    )
    assert report.variables["by_city"] == Variable("table", {"city": "text", "count": "int", "takings": "float"})
    assert report.variables["best"] == Variable("float")
    assert report.variables["xs"] == Variable("array", element="bool")
    assert report.variables["film"] == Variable("video", is_stream=True)


def test_only_the_start_of_a_huge_file_is_read(check):
    with open("huge.csv", "w") as file:
        file.write("name,value\n" + "abcdefgh,1234.5\n" * 2_000_000)
        file.truncate(100 << 30)  # the rest is a hole, which is not text
    bounded = check('emit(tap("huge.csv") |> group_by(name) |> agg(count, sum(value)), "out.csv")')
    assert (bounded.errors, bounded.holds) == ([], [])
    assert bounded.peak_bytes < 300 << 20
    held = check('let s = tap("huge.csv")\nprint(s |> sort(value))')
    assert [(step.line, step.message.split(":")[0]) for step in held.holds] == [(2, "`sort` holds all of huge.csv")]
    assert held.peak_bytes > 75 << 30


def test_the_command(octoflow, tmp_path):
    write_inputs(tmp_path)
    source = LONG + 'print("ran")\nprint(t[args(0)])'
    assert octoflow("check", "main.flow", source=source)[:2] == (0, "")
    assert octoflow("check", "main.flow", "--allow-read", "--", "qty")[:2] == (0, "")
    status, output, errors = octoflow("check", "main.flow", "--allow-read", "--", "qyt")
    assert (status, output) == (2, "")
    assert errors.startswith('main.flow:3:8: error[unknown-column]: there is no column "qyt" (did you mean "qty"?)')


def test_the_examples_pass(compiler, monkeypatch):
    monkeypatch.chdir(ROOT)
    for path in ROOT.glob("examples/**/*.flow"):
        assert preflight(compiler, Request(str(path))).errors == [], path


PEAKS = [
    "let xs = compute(range(30000000) / 2)\nprint(sum(xs * xs + 1))",
    "print(sum(sqrt(range(100000000))))",
    'print(sum(tap("big.npy") * 2))',
    'print(whole(tap("big.npy"))[5])',
]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("source", PEAKS)
def test_the_estimate_is_near_the_measured_peak(check, source):
    if "big.npy" in source:
        np.save("big.npy", np.ones(20_000_000))
    Path("main.flow").write_text(source + '\nprint(read_file("/proc/self/status"))')
    command = [sys.executable, "-m", "loader", "main.flow", "--allow-read", "--device", "cpu"]
    for _ in range(2):  # the second finds its code compiled
        output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, text=True)
    measured = int(re.search(r"VmHWM:\s*(\d+)", output)[1]) << 10
    assert 0.5 < check(source).peak_bytes / measured < 2
