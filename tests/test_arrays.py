"""Element-wise operations, pending arrays and fusion, against NumPy and stage 0."""

import math

import pytest
from random_arrays import Program

from octoflow.compiler import Request
from octoflow.kernels import KernelOptions
from octoflow.permissions import Permissions
from octoflow.run import interpret, run_unit
from octoflow.services import Bridge

MODES = ("never", "defer", "always")


@pytest.fixture
def run(compiler, monkeypatch):
    """A program's output. The mode is that of OCTOFLOW_FUSE, or stage 0. `kernels` gets the name of each one run."""

    def run(source, mode="auto", max_memory=None):
        output, bridge = [], Bridge(Permissions(), [])
        monkeypatch.setenv("OCTOFLOW_FUSE", mode)
        if mode == "stage 0":
            interpret(compiler, "main.flow", [], bridge, output.append, source.encode())
        else:
            unit = compiler.unit(Request("main.flow", text=source))
            run_unit(compiler, unit, bridge, output.append, KernelOptions("cpu"), max_memory)
        return b"".join(output).decode()

    return run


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
