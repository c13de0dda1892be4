"""Cells of text to a column, under a reading."""

from __future__ import annotations

import math
import re
import unicodedata
from array import array
from collections.abc import Collection, Sequence

from octoflow.formats import cells as form
from octoflow.formats.chunks import MICROSECONDS_A_DAY, Column
from octoflow.formats.readings import Reading

# Cells that are the same number to Python, to pyarrow and to cells.py.
PLAIN_INT = r"(?:-?[1-9][0-9]{0,14}|0)"
PLAIN_FLOAT = r"-?(?:[1-9][0-9]{0,14}|0)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,2})?"
_ALL_PLAIN = {"int": re.compile(f"(?:{PLAIN_INT}\n)*+"), "float": re.compile(f"(?:{PLAIN_FLOAT}\n)*+")}


class Unfamiliar(Exception):
    """A cell has a form that its column has not had before, so the reading may have to change."""


class Unreadable(ValueError):
    """Its argument is a cell that does not suit the type or the style that was asked for."""


class Spelling:
    """How a format writes its cells."""

    def __init__(self, missing: Collection[str] | None) -> None:
        self.missing = frozenset(missing or ())

    def form(self, cell: str) -> int:
        return form.BLANK if cell in self.missing else form.form_of(cell)

    def content(self, cell: str) -> str:
        return cell

    def text(self, cell: str) -> str | None:
        if not cell or cell in self.missing:
            return None
        text = self.content(cell)
        return text if text.isascii() else unicodedata.normalize("NFC", text)


class Converter:
    """For one column, whose cells have had the forms `seen`."""

    def __init__(self, spelling: Spelling, reading: Reading, seen: int) -> None:
        self.spelling = spelling
        self.reading = reading
        self.seen = seen

    def column(self, cells: Sequence[str]) -> Column:
        kind = self.reading.kind
        if self._are_plain(cells):
            return Column(kind, array("d", map(float, cells)) if kind == "float" else array("q", map(int, cells)))
        distinct = list(dict.fromkeys(cells))
        if kind == "text":
            codes, dictionary = self.coded(distinct)
            code_of = dict(zip(distinct, codes, strict=True))
            return Column(kind, array("I", map(code_of.__getitem__, cells)), None, dictionary)
        value_of = {cell: self.value(cell) for cell in distinct}
        values = list(map(value_of.__getitem__, cells))
        present = _bools([value is not None for value in values]) if None in value_of.values() else None
        if kind == "float":
            return Column(kind, array("d", [math.nan if value is None else value for value in values]), present)
        whole = [int(value or 0) for value in values]
        return Column(kind, _bools(whole) if kind == "bool" else array("q", whole), present)

    def _are_plain(self, cells: Sequence[str]) -> bool:
        kind = self.reading.kind
        if kind not in _ALL_PLAIN or (kind == "float" and self.reading.style != "."):
            return False
        joined = "\n".join(cells) + "\n"
        is_match = joined.count("\n") == len(cells) and _ALL_PLAIN[kind].fullmatch(joined)
        return bool(is_match) and self.spelling.missing.isdisjoint(cells)

    def _form(self, cell: str) -> int:
        forms = self.spelling.form(cell)
        if forms & ~self.seen & ~form.BLANK:
            raise Unfamiliar
        return forms

    def coded(self, distinct: list[str]) -> tuple[list[int], list[str | None]]:
        """A code for each cell, and the dictionary."""
        if not self.reading.is_final:
            for cell in distinct:
                self._form(cell)
        numbers: dict[str | None, int] = {None: 0}
        return [numbers.setdefault(text, len(numbers)) for text in map(self.spelling.text, distinct)], list(numbers)

    def value(self, cell: str) -> float | None:
        forms, kind, style = self._form(cell), self.reading.kind, self.reading.style
        if forms & form.GAPS:
            return math.nan if forms == form.NAN and kind == "float" else None
        content = self.spelling.content(cell)
        try:
            if kind == "bool":
                return content.strip().lower() == "true"
            if kind in ("int", "float"):
                return (form.int_in if kind == "int" else form.float_in)(content, style)
            moment = form.moment_in(content, style)
        except ValueError:
            raise Unreadable(cell) from None
        if kind == "date" and moment % MICROSECONDS_A_DAY:
            raise Unreadable(cell)
        return moment


def _bools(values: Sequence[int]) -> memoryview[bool]:
    return memoryview(bytes(values)).cast("?")
