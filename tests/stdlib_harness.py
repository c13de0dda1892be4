"""Runs pieces of .flow in this process, as native code or under stage 0."""

import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from bootstrap.interpreter import Interpreter
from octoflow.compiler import Compiler, Request
from octoflow.kernels import KernelOptions, attach
from octoflow.machine import Machine
from octoflow.permissions import Permissions
from octoflow.services import Bridge

STDLIB = Path(__file__).parent.parent / "stdlib"


@cache
def native_compiler():
    return Compiler("cpu")


@contextmanager
def loaded(source, bridge, write, device="cpu", in_library=False, **options):
    """A machine, and the program that is loaded into it. One `in_library` may use the internal modules."""
    compiler = native_compiler()
    unit = compiler.unit(Request(str(STDLIB.resolve() / "program.flow") if in_library else "program.flow", text=source))
    machine = Machine(compiler.runtime(), bridge, write, **options)
    try:
        attach(machine, KernelOptions(device), compiler)
        machine.load(unit)
        yield machine, unit
    finally:
        machine.close()


def run(source, bridge, write, native, device="cpu", in_library=False):
    if native:
        with loaded(source, bridge, write, device, in_library) as (machine, unit):
            machine.run(unit, timeout=120)
        return
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "program.flow")
        program.write_text(source)
        Interpreter(bridge, write, str(STDLIB), []).run(str(program))


def evaluate(expression, *, setup="", grants=(), args=(), native=False, device="cpu", in_library=False, **variables):
    """The value of `expression` after `setup` has run, with each other keyword argument as a variable."""
    results = []
    bridge = Bridge(Permissions.from_grants(grants), list(args), {"input": variables.get, "result": results.append})
    lines = [f'let {name} = host_call("input", ["{name}"])' for name in variables]
    source = "\n".join([*lines, setup, f'host_call("result", [{expression}])'])
    run(source, bridge, lambda output: None, native, device, in_library)
    return results[0]
