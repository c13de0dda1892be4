"""Lines of input, and how they make up entries."""

from __future__ import annotations

import os
import re
import select
import sys
from collections import deque

from octoflow.repl.syntax import Form, Parser

CLOSER = re.compile(r"\s*(?:(?:end|else|elif|case)\b|[)\]}])")  # starts a line that ends a block's inner lines

_CHUNK = 1 << 16


class Lines:
    """Those of a text, and then those of a file descriptor. Bytes that are not UTF-8 become surrogates."""

    def __init__(self, text: str = "", descriptor: int | None = None) -> None:
        self._lines = deque(text.split("\n") if text else ())
        self._descriptor = descriptor
        self._partial = bytearray()

    def peek(self, index: int, wait: bool = False) -> str | None:
        """A line to come, or None at the end. Without `wait`, also None for one that has not been sent yet."""
        while index >= len(self._lines) and self._descriptor is not None and self._is_ready(self._descriptor, wait):
            data = os.read(self._descriptor, _CHUNK)
            self._partial += data
            if data and b"\n" not in data:
                continue
            *lines, self._partial = self._partial.split(b"\n")
            if not data:
                self._descriptor = None
                lines += self._partial.splitlines()  # which takes CR alone for a line's end too
            self._lines += (line.decode("utf-8-sig", "surrogateescape").removesuffix("\r") for line in lines)
        return self._lines[index] if index < len(self._lines) else None

    @staticmethod
    def _is_ready(descriptor: int, wait: bool) -> bool:
        if sys.platform == "win32":
            return wait
        return bool(select.select([descriptor], [], [], None if wait else 0)[0])

    def take(self) -> str | None:
        return None if self.peek(0, wait=True) is None else self._lines.popleft()

    def read_line(self) -> str:
        """The builtin of that name."""
        return (self.take() or "").encode(errors="surrogateescape").decode(errors="replace")


def next_entry(lines: Lines, parser: Parser) -> str | None:
    """The next lines that are complete or beyond repair, or None at the end of the input."""
    while (text := lines.take()) is not None and parser.form_of(text) is Form.BLANK:
        pass
    while text is not None:
        count = (_needed if parser.form_of(text) is Form.UNFINISHED else _sequel)(text, lines, parser)
        if not count:
            break
        text += "".join(f"\n{lines.take()}" for _ in range(count))
    return text


def _needed(text: str, lines: Lines, parser: Parser) -> int:
    """How many lines to add to an unfinished text. Asking the parser after each would be slow for a long block."""
    if lines.peek(0, wait=True) is None:
        return 0
    inner: list[str] = []
    while (line := lines.peek(len(inner))) is not None and (indentation(line) > indentation(text) or not line):
        inner.append(line)
    count = len(inner)
    while count > 1 and parser.form_of("\n".join([text, *inner[:count]])) is not Form.UNFINISHED:
        count //= 2
    return max(count, 1)


def _sequel(text: str, lines: Lines, parser: Parser) -> int:
    """How many more lines belong to a text that could end here. It never waits, so a complete entry runs at once.

    An expression may go on with an operator. What is left of a broken block must not run as if it stood alone.
    """
    blanks = 0
    while (line := lines.peek(blanks)) is not None and parser.form_of(line) is Form.BLANK:
        blanks += 1
    if line is None:
        return 0
    is_inner = indentation(line) > indentation(text)
    if parser.form_of(text) is Form.BROKEN:
        belongs = is_inner or bool(CLOSER.match(line))
    else:
        may_go_on = parser.form_of(line) is Form.BROKEN or (is_inner and line.lstrip().startswith("-"))
        belongs = may_go_on and parser.form_of(f"{text}\n{line}") is not Form.BROKEN
    return blanks + 1 if belongs else 0


def indentation(line: str) -> int:
    return next((column for column, character in enumerate(line) if character not in " \t"), len(line))
