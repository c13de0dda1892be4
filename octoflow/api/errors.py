"""What the Python API raises."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable

from bootstrap.errors import FlowExit, FlowFault
from octoflow.compiler import STDLIB, CompileError

SERVER = os.path.join(STDLIB, "python", "main.flow")

Place = tuple[str, int, int]


class FlowError(Exception):
    """Source was refused, or a call failed. `str()` gives the whole report, and `message` its first cause.

    `stack` has (path, line, column): of each call, innermost first, or of each mistake in the source.
    """

    def __init__(self, report: str, message: str = "", stack: Iterable[Place] = ()) -> None:
        super().__init__(report)
        self.message = message or report
        self.stack = list(stack)


class ArgumentError(FlowError, TypeError):
    """An argument does not suit its parameter."""


def as_flow_error(error: BaseException, line_of: Callable[[str, int], str] | None = None) -> BaseException:
    """Gives any other exception back. `line_of` finds a line of source by its path and number."""
    if isinstance(error, CompileError):
        mistakes = [mistake for mistake in error.diagnostics if not is_generated(mistake[0])]
        message = error.diagnostics[0][4] if error.diagnostics else ""
        return FlowError(str(error) if mistakes else message or str(error), message, [each[:3] for each in mistakes])
    if isinstance(error, FlowFault):
        from octoflow.failures import describe_fault

        stack = [place for place in error.stack if not is_generated(place[0])]
        report = describe_fault(FlowFault(error.message, stack), line_of) if stack else error.message
        return FlowError(report, error.message, stack)
    if isinstance(error, FlowExit):
        return FlowError(f"the program called exit({error.code})")
    return error


def is_generated(path: str) -> bool:
    return path.startswith(("<python", SERVER))
