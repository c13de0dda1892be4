"""Text from an intent as source code: values become literals, and the compiler's parser vouches for the rest."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from functools import lru_cache

from octoflow.compiler import CompileError, Compiler, Request
from octoflow.intent.problems import Refusal, shown

_LONGEST_EXPRESSION = 4000
_HEAD = "let _ = "
# A string such as "\" ends where it does only if no quote follows on its line. This one would be taken in.
_TAIL = ' // "\n'
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t", "\0": "\\0"})
_QUOTED = re.compile(r"""("(?:[^"\\]|\\.)*")|'((?:[^'\\]|\\.)*)'|`([^`]*)`|\s+""", re.DOTALL)
# Controls, and the marks that reorder a line: the program that is shown must be the one that runs.
_UNSEEN = re.compile("[\x01-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# The nodes of selfhost/parse/node.flow that only compute. Any other, such as a lambda or `try`, is refused.
_PLAIN_NODES = frozenset(
    "Int Float String True False Name Text Negate Not Field Named Hole FixedHole AndLeft OrLeft Then Otherwise "  # noqa: SIM905
    "Binary And Or Choice Array Map Template Call Index".split()
)
_ONE_EXPRESSION = (
    "give one expression, such as price * qty > 10 && city == 'Oslo'; a column like `unit price` has backticks"
)


@dataclass(frozen=True)
class Mention:
    """A name that an expression reads. `start` is a byte of its text."""

    name: str
    start: int
    is_in_hole: bool


@dataclass(frozen=True)
class Expression:
    """Exactly one expression, on one line, which lexes the same whatever follows it."""

    text: str
    calls: tuple[str, ...]
    mentions: tuple[Mention, ...]

    def with_columns(self, names: set[str]) -> str:
        """The text in which these names can be nothing but columns."""
        text = self.text.encode()
        for own in sorted(self.mentions, key=lambda own: -own.start):
            if own.name in names:
                column = f'col(\\"{own.name}\\")' if own.is_in_hole else f'col("{own.name}")'
                text = text[: own.start] + column.encode() + text[own.start + len(own.name) :]
        return text.decode()


def text_literal(text: str) -> str:
    _require_visible(text)
    return f'"{text.translate(_ESCAPES)}"'


def literal(value: str | float | None) -> str:
    if isinstance(value, str):
        return text_literal(value)
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if abs(value) >= 1 << 63 if isinstance(value, int) else not math.isfinite(value):
        raise Refusal(f"the number {shown(value)} is out of range", "an int has 64 bits, and a float must be finite")
    return repr(value)


def _require_visible(text: str) -> None:
    if unseen := _UNSEEN.search(text):
        raise Refusal(f"it holds the control character U+{ord(unseen[0]):04X}", "remove it")


def _respelt(match: re.Match[str]) -> str:
    double, single, column = match.groups()
    if double is not None:
        return double.replace("\n", "\\n").replace("\r", "\\r")
    if single is not None:
        return text_literal(re.sub(r"\\(['\\])", r"\1", single))
    return " " if column is None else f"col({text_literal(column)})"


@lru_cache(1024)
def parse_expression(written: str) -> Expression:
    """Raises Refusal. As JSON makes double quotes awkward, 'text' is a string too; `a name` is col("a name")."""
    if len(written) > _LONGEST_EXPRESSION:
        raise Refusal("the expression is too long", f"the limit is {_LONGEST_EXPRESSION:,} characters")
    _require_visible(written)
    text = _QUOTED.sub(_respelt, written).strip()
    try:
        tokens, nodes = (_dump(f"{_HEAD}{text}{_TAIL}", emit) for emit in ("tokens", "ast"))
    except CompileError as error:
        reason = error.diagnostics[0][4] if error.diagnostics else str(error)
        raise Refusal(f"{shown(written)} is not an expression: {reason}", _ONE_EXPRESSION) from None
    if max(int(token[1]) for token in tokens) != len(f"{_HEAD}{text}".encode()):
        advice = 'div(a, b) floors a quotient, and a backslash is "\\\\"'
        raise Refusal(f"{shown(written)} has a comment or an unfinished string", advice)
    if nodes[-1][1:3] != ["Let", "4"] or any(node[1] not in _PLAIN_NODES for node in nodes[:-1]):
        raise Refusal(f"{shown(written)} is not one plain expression", f"{_ONE_EXPRESSION}; there are no lambdas")
    templates = [range(int(token[0]), int(token[1])) for token in tokens if token[3].endswith('"')]
    mentions = tuple(
        Mention(spelling, int(start) - len(_HEAD), any(int(start) in span for span in templates))
        for _, kind, start, _, _, spelling in nodes
        if kind == "Name"
    )
    return Expression(text, tuple(node[5] for node in nodes if node[1] == "Call"), mentions)


def _dump(source: str, emit: str) -> list[list[str]]:
    output = Compiler("cpu").compile(Request("<expression>", text=source, emit=emit, lasting=False)).output
    return [line.split(" ", 3 if emit == "tokens" else 5) for line in output.decode().split("\n")[:-1]]


def is_name(word: str) -> bool:
    """Whether it can name a variable or an argument."""
    if not (word.isascii() and word.isidentifier()) or word == "none":
        return False
    try:
        return [own.name for own in parse_expression(word).mentions] == [word]
    except Refusal:
        return False
