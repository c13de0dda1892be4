"""Whole programs, run from the command line, against the output recorded beside them.

A program may have the comments `// options: ...`, `// status: N` and, on the line that must fail, `// fails here`.
In tests/rejected, `// error` marks each line that must get a compile error.
"""

import re
from pathlib import Path

import pytest
from conftest import DRIVERS

from octoflow.compiler import CompileError, Request
from parity.programs import is_native_only, run

TESTS = Path(__file__).parent
RECORDED = {path: path.with_suffix(".out") for path in sorted(TESTS.glob("programs/*.flow"))}
EXAMPLES = sorted(TESTS.parent.glob("examples/*.flow"))
RECORDED |= {path: TESTS / f"programs/examples/{path.stem}.out" for path in EXAMPLES}


def name_of(path):
    return f"{path.parent.name}/{path.stem}"


def marked_lines(path, mark):
    return [number for number, line in enumerate(path.read_text().split("\n"), 1) if mark in line]


def check_run(path, way):
    outcome = run(path, way)
    (status,) = re.findall(r"^// status: (\d+)", path.read_text(), re.MULTILINE) or ["0"]
    failing = [f"{path.resolve()}:{line}" for line in marked_lines(path, "// fails here")] if status == "1" else [""]
    assert outcome.failing_line in failing, outcome.errors
    assert outcome.output.decode(errors="replace") == RECORDED[path].read_bytes().decode(errors="replace")
    assert outcome.status == int(status)
    return outcome.statistics


@pytest.mark.parametrize("path", RECORDED, ids=name_of)
def test_native(compiler, path):
    assert check_run(path, "native")["dispatches"] == 0


@pytest.mark.parametrize(
    "path", [path for path in RECORDED if re.search(r"kernel \w+\(|gpu_|parallel", path.read_text())], ids=name_of
)
@pytest.mark.parametrize("driver", DRIVERS)
def test_vulkan(compiler, path, driver, monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", DRIVERS[driver])
    statistics = check_run(path, "Vulkan")
    may_be_cut = driver == "system" and path.stem == "kernel_control_flow"  # it has a loop of 70,000 rounds
    assert statistics["dispatches"] > 0
    assert statistics["fallbacks"] <= may_be_cut


@pytest.mark.parametrize("path", [path for path in EXAMPLES if not is_native_only(path)], ids=name_of)
def test_example_under_stage_0(path):
    check_run(path, "stage 0")


@pytest.mark.parametrize("path", sorted(TESTS.glob("rejected/*.flow")), ids=name_of)
def test_rejected(compiler, path):
    emit = "syntax" if path.stem.startswith("syntax_") else "check"
    with pytest.raises(CompileError) as caught:
        compiler.compile(Request(str(path), aim="check", emit=emit))
    places = {(Path(file).resolve(), line) for file, line, *_ in caught.value.diagnostics}
    assert places == {(path.resolve(), line) for line in marked_lines(path, "// error")}, str(caught.value)
