"""A seeded run of `python -m fuzz`, the fuzzer's own parts, and what it has found."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from conftest import ROOT

from fuzz import running
from fuzz.kinds import KINDS
from fuzz.shrink import shrink
from fuzz.worker import Worker, judge
from octoflow.compiler import Request

# The kinds, their cases, and an outcome which shows that those get far enough.
QUICK_RUNS = [
    ("language typed tight builtins", 2, "ran"),
    ("arrays stages loops kernels", 1, "with dispatches"),
    ("sources intents spirv", 20, "ran|alike|translated"),
    ("syntax manifests apps", 100, "compiled|built"),
]


@pytest.fixture(autouse=True)
def _in_a_folder(compiler, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("kinds", "cases", "outcome"), QUICK_RUNS, ids=["serial", "parallel", "slow", "quick"])
def test_a_quick_run_finds_nothing(lavapipe, tmp_path, kinds, cases, outcome):
    words = [*kinds.split(), "--seed", "1", "--cases", str(cases), "--shrink", "0", "--out", tmp_path]
    done = subprocess.run([sys.executable, "-m", "fuzz", *words], cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall(rf"(?m)^(\w+): {cases} cases .*(?:{outcome})", done.stdout) == kinds.split()


def test_the_quick_run_has_every_kind():
    assert {kind for kinds, _, _ in QUICK_RUNS for kind in kinds.split()} == set(KINDS)


def test_a_difference_is_found_and_shrunk():
    """Only native code leaves an array pending."""
    case = b"let n = 40000\nif n > 1\nprint(abs(n))\nprint([1, is_pending(range(40000) * 0.5)])\nend\nprint(2)\n"

    def differs(case):
        return judge("language", case).label == "the output differs (native)"

    assert differs(case)
    assert shrink(case, differs, 600).strip() == b"print(is_pending(range(40000) ))"


def test_a_crash_and_a_hang_are_findings():
    endless = b"while true end"
    with closing(Worker(seconds=3)) as worker:
        threading.Timer(0.2, os.kill, (worker._process.pid, signal.SIGKILL)).start()
        assert worker.judge("language", endless).label == "a crash"
        assert worker.judge("language", endless).label == "a hang"


# What it has found

TOO_LARGE = "cannot convert 18446744073709551615 to int"
ERRORS = {
    "slice([1, 2], 0, boxed(u64(-1)))": TOO_LARGE,
    'substr("ab", 0, boxed(u64(-1)))': TOO_LARGE,
    "range(boxed(u64(-1)), 2)": TOO_LARGE,
    "reshape([1], u64([-1]))": TOO_LARGE,
    "[1][u64(-1)]": TOO_LARGE,
    "[1][boxed(u64(-1))]": TOO_LARGE,
    "1 << u64(-1)": TOO_LARGE,
    "1 << boxed(u64(-1))": TOO_LARGE,
    "f32_from_bits(boxed(0.5))": "expected u32, got float",
    "boxed(Ring(2)) - 1": "cannot apply - to enum and int",
    "boxed(Ring(2)) < 1": "cannot apply < to enum and int",
    "fixed(7, 1 << 62)": f"cannot show {1 << 62} decimals: the most is 1000000",
}


@pytest.mark.parametrize("way", [running.STAGE_0, *running.SERIAL], ids=lambda way: way.name)
def test_errors_are_the_same_every_way(way):
    source = 'enum Shape(Ring(r))\nfn boxed(v) return {"v": v}.v end\n'
    source += "".join(f"print(try({expression}).error)\n" for expression in ERRORS)
    printed = running.run(Request(running.PATH, source), way).output.decode().splitlines()
    assert dict(zip(ERRORS, printed, strict=True)) == ERRORS


def test_capturing_an_unset_variable_fails_where_the_lambda_starts():
    source = "fn f(c)\n  if c  let a = 1 end\n  return fn(v)\n    return a\n  end\nend\nf(false)"
    for way in (running.STAGE_0, *running.SERIAL):
        assert running.run(Request(running.PATH, pinned={running.PATH: source.encode()}), way).line == 3, way.name


def test_values_are_the_same_every_way():
    source = """fn last_of(a: [float]) for _, x in enumerate(a) end return x end
    print([type_of(last_of([1, true])), u64(-1) ^ 0.5, {"v": u64(-1)}.v | f32(1)])"""
    for way in (running.STAGE_0, *running.SERIAL):
        assert running.run(Request(running.PATH, source), way).output == b"[float, -1, -1]\n", way.name


@pytest.mark.xfail(reason="inference keeps the annotation on an array that is put in a plain one, unless that escapes")
def test_an_annotation_stays_with_its_name():
    source = b"fn f(a: [int]) let rows = [a]  push(rows[0], 0.5) end\nlet plain = [1]\nf(plain)\nprint(plain)"
    assert judge("typed", source).label == "ran"


SURROGATE_APP = json.dumps({"words": [], "modules": [{"name": "\ud800", "links": {}, "tokens": []}]})
LAST_PASS_FAILS = """var seen = -1
fn shift(a, b) for i in range(len(a)) b[i] = a[i + 1]  seen = i end end
print([try(shift(range(40), range(40))).ok, seen])
shift([1], [1])"""


@pytest.mark.parametrize(
    ("kind", "case", "label"),
    [
        ("syntax", "accumulator a\nf(1)\nstart() = 0\nend", "parsed"),
        ("syntax", "temporal stage a\nif a\nstep() = x\nend\nend", "parsed"),
        ("loops", LAST_PASS_FAILS, "failed alike, with dispatches"),
        ("apps", SURROGATE_APP, "refused"),
    ],
)
def test_a_former_finding(system_lavapipe, kind, case, label):
    verdict = judge(kind, case.encode())
    assert verdict.label == label, verdict.detail
