"""From Python exceptions in generated code to .flow errors.

Generated code tracks no positions and leaves many checks to Python. Its text is kept with marks around the code of
each node, so the span of the failing instruction, taken from the traceback, leads back to the node.
"""

import ast
import itertools
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, TracebackType

from bootstrap.access import bounds_message
from bootstrap.errors import FlowFault
from bootstrap.modules import Module
from bootstrap.operators import PAST_ANY_END
from bootstrap.syntax import Node
from bootstrap.types import Value, record_type

CATCHABLE = (FlowFault, IndexError, NameError, ZeroDivisionError, RecursionError, MemoryError, OverflowError)
_OUTCOME = record_type("Result", "", ["ok", "value", "error"]).holder
_FIRST_OPENER = 0x10000  # the mark that opens the code of site N is this character plus N
_CLOSER = "\x80"


def unmarked(text: str) -> bytes:
    return text.encode("ascii", "ignore")


class Unit:
    """The generated text of one function."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.lines: list[str] = []
        self.sites: list[Node] = []

    def mark(self, text: str, node: Node) -> str:
        self.sites.append(node)
        return f"{chr(_FIRST_OPENER + len(self.sites) - 1)}{text}{_CLOSER}"

    def node_at(self, line: int, start: int, stop: int) -> Node | None:
        """The innermost node whose code covers these columns."""
        column = 0
        opened: list[tuple[int, int]] = []
        for character in self.lines[line - 1]:
            if character == _CLOSER:
                site, opened_at = opened.pop()
                if opened_at <= start and stop <= column:
                    return self.sites[site]
            elif ord(character) >= _FIRST_OPENER:
                opened.append((ord(character) - _FIRST_OPENER, column))
            else:
                column += character.isascii()
        return None


def _span(code: CodeType, instruction: int) -> tuple[int, int, int]:
    line, _, start, stop = next(itertools.islice(code.co_positions(), instruction // 2, None))
    return line or 1, start or 0, stop or 0


class Faults:
    def __init__(self) -> None:
        self.units: dict[str, Unit] = {}  # by the file name of their code objects

    def compile(self, unit: Unit) -> CodeType:
        name = f"<flow {len(self.units)}>"
        self.units[name] = unit
        return compile(unmarked("\n".join(unit.lines)), name, "exec")

    def attempt(self, evaluate: Callable[[], Value]) -> Value:
        """The builtin `try`."""
        try:
            return _OUTCOME(True, evaluate(), "")
        except CATCHABLE as error:
            return _OUTCOME(False, 0, self._message(error))

    def fault(self, error: Exception, main: Module) -> FlowFault:
        """The error with its message and its .flow stack."""
        places: dict[tuple[CodeType, int], tuple[str, int, int] | None] = {}  # a deep stack repeats a few places
        stack = []
        for unit, trace in self._frames(error):
            key = (trace.tb_frame.f_code, trace.tb_lasti)
            if key not in places:
                node = unit.node_at(*_span(*key)) if unit.module is main or not unit.module.is_library else None
                places[key] = unit.module.source.locate(node.start) if node else None
            if place := places[key]:
                stack.append(place)
        return FlowFault(self._message(error), stack[::-1])

    def _frames(self, error: Exception) -> Iterator[tuple[Unit, TracebackType]]:
        trace = error.__traceback__
        while trace:
            if unit := self.units.get(trace.tb_frame.f_code.co_filename):
                yield unit, trace
            trace = trace.tb_next

    def _message(self, error: Exception) -> str:
        if isinstance(error, FlowFault):
            return error.message
        if isinstance(error, RecursionError):
            return "stack overflow"
        if isinstance(error, ZeroDivisionError):
            return "division by zero"
        if isinstance(error, MemoryError | OverflowError):
            return "out of memory"
        *_, (unit, trace) = self._frames(error)
        line, start, stop = _span(trace.tb_frame.f_code, trace.tb_lasti)
        failed = ast.parse(unmarked(unit.lines[line - 1])[start:stop], mode="eval").body
        if isinstance(failed, ast.Name):
            return f"{failed.id.partition('_')[2]} is read before its let has run"
        if not isinstance(failed, ast.Subscript):
            raise error
        frame = trace.tb_frame
        return bounds_message(_last_value(failed.slice, frame), len(_last_value(failed.value, frame)))


def _last_value(expression: ast.expr, frame: FrameType) -> Value:
    """What a part of a subscript just gave. A part with effects left its value in a temporary."""
    if isinstance(expression, ast.NamedExpr):
        return frame.f_locals[expression.target.id]
    if isinstance(expression, ast.IfExp) and getattr(expression.orelse, "value", None) == PAST_ANY_END:
        expression = expression.body
    return eval(compile(ast.Expression(expression), "<index>", "eval"), frame.f_globals, dict(frame.f_locals))
