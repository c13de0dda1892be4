"""Runs a piece of .flow under stage 0 on Python values, for the tests of the standard library."""

import tempfile
from pathlib import Path

from bootstrap.interpreter import Interpreter
from octoflow.permissions import Permissions
from octoflow.services import Bridge

STDLIB = Path(__file__).parent.parent / "stdlib"


def evaluate(expression, *, setup="", grants=(), args=(), **variables):
    """The value of `expression` after `setup` has run, with each keyword argument as a variable."""
    results = []
    bridge = Bridge(Permissions.from_grants(grants), list(args), {"input": variables.get, "result": results.append})
    lines = [f'let {name} = host_call("input", ["{name}"])' for name in variables]
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "program.flow")
        program.write_text("\n".join([*lines, setup, f'host_call("result", [{expression}])']))
        Interpreter(bridge, lambda output: None, str(STDLIB), []).run(str(program))
    return results[0]
