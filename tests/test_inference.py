"""Type inference never changes what a program does: stage 0, which infers nothing here, is the reference."""

import os

import pytest
from random_programs import random_program

from bootstrap.errors import FlowFault
from octoflow.compiler import Request
from octoflow.kernels import KernelOptions
from octoflow.permissions import Permissions
from octoflow.run import interpret, run_unit
from octoflow.services import Bridge

SEEDS = range(*map(int, os.environ.get("OCTOFLOW_TEST_SEEDS", "0:40").split(":")))


def outcome(run):
    """What was printed, and the message and line of the error if there was one."""
    printed = []
    try:
        run(Bridge(Permissions.from_grants([]), []), lambda data: printed.append(bytes(data)))
        failure = None
    except FlowFault as fault:
        failure = fault.message, fault.stack[0][1]
    return b"".join(printed).decode(), failure


def assert_runs_as_under_stage_0(compiler, path):
    unit = compiler.compile(Request(str(path), verify=True)).unit
    native = outcome(lambda bridge, write: run_unit(compiler, unit, bridge, write, KernelOptions()))
    assert native == outcome(lambda bridge, write: interpret(compiler, str(path), [], bridge, write))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(compiler, tmp_path, seed):
    path = tmp_path / "random.flow"
    path.write_text(random_program(seed))
    assert_runs_as_under_stage_0(compiler, path)
