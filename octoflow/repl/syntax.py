"""What the compiler's parser says of a text: whether it is finished, and what it declares."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from functools import lru_cache

from octoflow.compiler import CompileError, Compiler, Request

_AT_THE_END = "found the end of the file"
_HIDDEN = ("=", ",", "in")  # the names of the variables that the parser makes up
_NO_STATEMENT = "expected an assignment"  # an `=` could still follow, but no one breaks a line there


class Form(enum.Enum):
    BLANK = enum.auto()
    EXPRESSION = enum.auto()
    STATEMENTS = enum.auto()
    UNFINISHED = enum.auto()  # more lines could put it right
    BROKEN = enum.auto()


@dataclass
class Outline:
    """The names that a text declares outside its functions. `callables` include structs and enums."""

    variables: list[str] = field(default_factory=list)
    callables: list[str] = field(default_factory=list)
    enums: dict[str, list[str]] = field(default_factory=dict)
    types: list[str] = field(default_factory=list)
    uses: list[str] = field(default_factory=list)
    builtins: list[str] = field(default_factory=list)
    private: list[str] = field(default_factory=list)


@dataclass
class _Node:
    """A line of `--emit ast`. Nodes count from 1."""

    kind: str
    count: int
    link: int
    text: str


class Parser:
    def __init__(self, compiler: Compiler) -> None:
        self._compiler = compiler
        self._parse = lru_cache(16)(self._ask)

    def _dump(self, text: str) -> bytes:
        return self._compiler.compile(Request("<entry>", text=f"{text}\n", emit="ast", lasting=False)).output

    def _ask(self, text: str) -> list[_Node] | Form:
        try:
            dump = self._dump(text)
        except CompileError as error:
            *_, code, message = error.diagnostics[0]
            stops_short = message.endswith(_AT_THE_END) and not message.startswith(_NO_STATEMENT)
            return Form.UNFINISHED if stops_short or code == "unclosed-block" else Form.BROKEN
        rows = (line.split(" ", 5) for line in dump.decode().split("\n")[:-1])
        return [_Node(kind, int(count), int(link), text) for _, kind, _, count, link, text in rows]

    def form_of(self, text: str) -> Form:
        statements = self._parse(text)
        if statements == []:
            return Form.BLANK
        is_call = isinstance(statements, list) and statements[-1].kind == "Discard"
        if isinstance(statements, list) and not is_call:
            return Form.UNFINISHED if _awaits_subject(statements) else Form.STATEMENTS
        # Both kinds of bracket, since `1) + (2` would fit the one and `1, 2` the other.
        if all(isinstance(self._parse(f"let _ = {pair[0]}\n{text}\n{pair[1]}"), list) for pair in ("()", "[]")):
            return Form.EXPRESSION
        if is_call:
            return Form.STATEMENTS
        opened = (self._parse(f"let _ = {opener}\n{text}") for opener in "([")
        is_open = statements is Form.UNFINISHED or all(form is Form.UNFINISHED for form in opened)
        return Form.UNFINISHED if is_open else Form.BROKEN

    def _reach(self, text: str) -> tuple[int, int]:
        """The line and column of the first mistake."""
        try:
            self._dump(text)
        except CompileError as error:
            return error.diagnostics[0][1:3]
        return 0, 0

    def is_meant_as_expression(self, text: str) -> bool:
        """Whether a broken text reads further as an expression than as statements."""
        line, column = self._reach(f"let _ =\n{text}")
        return (line - 1, column) > self._reach(text)

    def outline(self, text: str) -> Outline:
        nodes, outline, at = self._parse(text), Outline(), 0
        attributes: list[str] = []
        while isinstance(nodes, list) and at < len(nodes):
            node, at = nodes[at], at + 1
            following = [each.text for each in nodes[at : at + node.count]]
            match node.kind:
                case "Attribute":
                    attributes.append(node.text)
                    outline.builtins += following if node.text == "builtin" else []
                    at += node.count
                    continue
                case "Lambda":
                    at += node.count
                    continue
                case "Let" | "For" if node.text in _HIDDEN:
                    continue
                case "Let" | "For":
                    outline.variables.append(node.text)
                case "Function":
                    outline.callables.append(node.text)
                    at = node.link
                case "Struct" | "Enum":
                    outline.callables.append(node.text)
                    outline.types.append(node.text)
                    outline.enums |= {node.text: following} if node.kind == "Enum" else {}
                case "Variant":
                    outline.enums[outline.types[-1]].append(node.text)
                    continue
                case "Use":
                    outline.uses.append(node.text)
                case _:
                    continue
            outline.builtins += [node.text] if "builtin" in attributes and "private" not in attributes else []
            outline.private += [node.text] if "private" in attributes else []
            attributes.clear()
        return outline


def _awaits_subject(nodes: list[_Node]) -> bool:
    """Whether the last statement is an attribute."""
    return any(node.kind == "Attribute" and number + node.count == len(nodes) for number, node in enumerate(nodes, 1))
