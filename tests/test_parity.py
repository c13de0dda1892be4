"""A quick part of `python -m parity`, and proof that it notices a difference."""

import subprocess
import sys
from pathlib import Path

import pytest
from conftest import DRIVERS

from bootstrap import expression_parser
from octoflow.compiler import Request
from parity import syntax
from parity.passes import Compilers
from parity.programs import ROOT, compare_runs

FOLDERS = ("selfhost", "stdlib", "examples", "tests/programs")
SAMPLE = """\
use "shapes"
struct Pt(x: int, y)
@inline
fn scale(p: Pt, by = 2.5) -> float
  p.y += 0xF
  return if p.x > 0 and !p.y then -p.x * by else 1e3
end
for n in [1, 2] |> map_each(fn(v) v << 1 end)
  match n
  case 2 print("é {n:.2} {{}}")
  else break
  end
end
"""


@pytest.fixture
def program(tmp_path):
    path = tmp_path / "main.flow"
    path.write_text("kernel cube() -> int\n  return thread_id() * (2 + 1) + 4 * 5\nend\nprint(cube(grid=3))\n")
    return path


@pytest.mark.parametrize("emit", ["tokens", "ast"])
def test_dump(compiler, snapshot, emit):
    assert compiler.compile(Request("<sample>", text=SAMPLE, emit=emit)).output.decode() == snapshot


@pytest.mark.parametrize("folder", FOLDERS)
def test_both_parsers_agree_on_every_file(compiler, folder):
    paths = sorted(Path(ROOT, folder).rglob("*.flow"))
    assert paths
    for path in paths:
        tokens, tree = (compiler.compile(Request(str(path), emit=emit)).output for emit in ("tokens", "ast"))
        assert syntax.dumped_tokens(tokens) == syntax.reference_tokens(path.read_bytes()), path
        assert syntax.dumped_tree(tree) == syntax.reference_tree(path.read_bytes()), path


def test_the_command_passes_on_a_program_with_kernels(compiler, lavapipe):
    # Debian's lavapipe takes minutes to compile the optimiser.
    checks = ["syntax", "code", "run"] if "new" in DRIVERS else ["syntax", "run"]
    options = ["--jobs=1", *(f"--only={check}" for check in checks)]
    command = [sys.executable, "-m", "parity", *options, "examples/tiled_matmul.flow"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("ok ") == len(checks)
    assert ("\n0 modules passed" not in done.stdout) == ("code" in checks)


def test_a_difference_planted_in_the_python_parser_is_named(compiler, lavapipe, program, monkeypatch):
    compilers = Compilers()
    assert compilers.compare_syntax(program) == []
    monkeypatch.setitem(expression_parser._PRECEDENCE, "+", expression_parser._PRECEDENCE["*"])
    (mismatch,) = compilers.compare_syntax(program)
    assert mismatch.stage == "ast"
    assert mismatch.detail.splitlines() == [
        "node 9 differs",
        "  Python parser: 'Binary 52 0 0'",
        "  compiler: 'Int 58 0 0'",
    ]


def test_a_difference_planted_in_one_compiler_is_named(compiler, program, monkeypatch):
    compilers = Compilers()
    del compilers.ways["stage 0"], compilers.ways["Vulkan"]  # they are slow, and the test above has them
    compilers.ways["unoptimised"] = planted = type(compiler)("cpu")
    monkeypatch.setattr(planted, "compile", lambda request: compiler.compile(request.changed(optimise=False)))
    mismatches = compilers.compare_code(program)
    assert [mismatch.stage for mismatch in mismatches] == ["ir", "wasm", "spirv"]
    assert [mismatch.detail.split()[0] for mismatch in mismatches] == ["line", "byte", "word"]


def test_a_program_that_differs_between_runs_is_named(compiler, lavapipe, program):
    program.write_text('print("same")\nprint(random())')
    assert [(each.stage, each.detail.splitlines()[0]) for each in compare_runs(program)] == [
        ("output", "line 2 differs")
    ] * 2
