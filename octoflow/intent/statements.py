"""The operations gate, as far as names go: each input, step and output becomes one line of source.

The compiler then judges the calls' arity and arguments, in translation.py.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from octoflow.formats.options import Options
from octoflow.intent.operations import Catalogue, Operation, builtin_named
from octoflow.intent.problems import Place, Problem, Refusal, on_offer, shown
from octoflow.intent.syntax import is_name, literal, parse_expression, text_literal

_LABELLED = re.compile(r"\s*(?:([A-Za-z_][A-Za-z0-9_]*)|`([^`]*)`)\s*=(?!=)(.*)", re.DOTALL)


@dataclass
class Statement:
    """`code` is a call without its piped operand, or else a whole expression.

    It `needs` some names, each at a place. Others it only `may_need`, since a column of that name comes first.
    """

    place: Place
    name: str = ""
    operation: Operation | None = None
    piped: str = ""
    code: str = ""
    needs: dict[str, Place] = field(default_factory=dict)
    may_need: dict[str, None] = field(default_factory=dict)
    has_only_literals: bool = True


class Writer:
    """`names` are those that the intent gives. Whatever is wrong goes to `problems`."""

    def __init__(self, catalogue: Catalogue, names: set[str], problems: list[Problem]) -> None:
        self._catalogue = catalogue
        self._names = names
        self._problems = problems

    @contextmanager
    def at(self, *place: str | int) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self._problems.append(Problem("operations", place, refusal.message, refusal.accepted))

    def input(self, name: str, given: dict[str, Any]) -> Statement:
        statement = Statement(("inputs", name), name, builtin_named("tap"))
        options = given.get("args", {})
        known = [own.name for own in builtin_named("tap").parameters[1:]]
        for key, value in options.items():
            with self.at(*statement.place, "args", key):
                if key not in known:
                    raise Refusal(f"tap has no option {shown(key)}", on_offer(key, known, "the options are"))
                try:
                    Options({key: value})
                except (ValueError, TypeError) as error:
                    raise Refusal(f"{shown(value)} does not fit", str(error)) from None
        with self.at(*statement.place):
            statement.code = self._call(statement, "tap", [text_literal(given["path"])], options)
        return statement

    def step(self, index: int, given: dict[str, Any]) -> Statement:
        statement = Statement(("steps", index), given.get("name", ""))
        if "expr" in given:
            with self.at(*statement.place, "expr"):
                statement.code = self._expression(statement, given["expr"], (*statement.place, "expr"), False)
            return statement
        sources = given.get("from", [])
        operands = []
        for position, source in enumerate([sources] if isinstance(sources, str) else sources):
            with self.at(*statement.place, "from", position):
                name, dot, column = source.partition(".")
                statement.needs.setdefault(name, (*statement.place, "from", position))
                operands.append(name if not dot else source if is_name(column) else f"{name}[{text_literal(column)}]")
        statement.piped = operands[0] if operands else ""
        statement.has_only_literals = len(operands) < 2
        with self.at(*statement.place, "op"):
            statement.operation = self._catalogue.find(given["op"])
            statement.code = self._call(statement, given["op"], operands[1:], given.get("args", []))
        return statement

    def output(self, place: Place, name: str, given: dict[str, Any]) -> Statement:
        verb = "plot" if "plot" in given else "emit"
        statement = Statement(place, operation=builtin_named(verb), needs={name: place})
        with self.at(*place):
            path = text_literal(given.get("plot") or given["path"])
            statement.code = self._call(statement, verb, [name, path], given.get("args", []))
        return statement

    def _call(self, statement: Statement, callee: str, operands: list[str], args: dict[str, Any] | list[Any]) -> str:
        assert statement.operation
        takes_rows = statement.operation.takes_rows
        positional, named = list(operands), dict[str, str]()
        for key, value in args.items() if isinstance(args, dict) else enumerate(args):
            place = (*statement.place, "args", key)
            label = key if isinstance(key, str) else None
            if label is None and takes_rows and isinstance(value, str) and (match := _LABELLED.fullmatch(value)):
                label, value = match[1] or match[2], match[3].strip()
            with self.at(*place):
                # The names of types are words, though `time` and `int` are functions too.
                is_word = callee == "cast_types" and isinstance(value, str) and value.isidentifier()
                code = self._value(statement, value, place, takes_rows and not is_word)
                if label is None:
                    positional.append(code)
                elif label in named:
                    raise Refusal(f"{shown(label)} is given twice", "keep one, or use a second step")
                elif not takes_rows and not is_name(label):
                    raise Refusal(f"{callee} has no argument {shown(label)}", f"it is {statement.operation.usage}")
                elif takes_rows and not statement.operation.declaration.general[-1].is_variadic:
                    raise Refusal(
                        f"{callee} takes no named argument", 'give a list, and compare with ==, as in ["a == 1"]'
                    )
                else:
                    text_literal(label)
                    named[label] = code
        if all(map(is_name, named)):
            return f"{callee}({', '.join([*positional, *(f'{label} = {code}' for label, code in named.items())])})"
        return f"{callee}({', '.join([*positional, _map_literal(named)])})"

    def _value(self, statement: Statement, value: Any, place: Place, in_row: bool) -> str:
        if isinstance(value, list):
            return f"[{', '.join(self._value(statement, own, place, in_row) for own in value)}]"
        if isinstance(value, dict) and "expr" in value:
            return self._expression(statement, value["expr"], place, in_row)
        if isinstance(value, dict):
            return _map_literal({key: self._value(statement, own, place, in_row) for key, own in value.items()})
        return self._expression(statement, value, place, True) if in_row and isinstance(value, str) else literal(value)

    def _expression(self, statement: Statement, written: str, place: Place, in_row: bool) -> str:
        expression = parse_expression(written)
        for callee in dict.fromkeys(expression.calls):
            self._catalogue.require_pure(callee)
        in_row = in_row or any(self._catalogue.find(callee).takes_rows for callee in expression.calls)
        mentioned = dict.fromkeys(own.name for own in expression.mentions)
        statement.has_only_literals &= not mentioned
        meanings = self._catalogue.meanings(name for name in mentioned if name not in self._names)
        for name in mentioned:
            if in_row:
                statement.may_need[name] = None
            elif meanings.get(name) != "pure":
                statement.needs.setdefault(name, place)
        # A column may be called `time` or `env`, but the function of that name must not be handed on as a value.
        unsafe = {name for name, meaning in meanings.items() if meaning == "unsafe"}
        if not unsafe:
            return expression.text
        guarded = parse_expression(expression.with_columns(unsafe))
        if left := unsafe & {own.name for own in guarded.mentions}:
            raise Refusal(f"{min(left)} cannot stand here", "make it a column first, with derive")
        return guarded.text


def _map_literal(entries: dict[str, str]) -> str:
    return "{" + ", ".join(f"{text_literal(key)}: {code}" for key, code in entries.items()) + "}"
