"""Values as CSV and JSON lines. Text is written so that a spreadsheet never takes it for a formula."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

from octoflow.formats.cells import moment_text
from octoflow.formats.chunks import EXACT_IN_FLOAT, Chunk, Column
from octoflow.services.text import f32_text, float_text

# Text that a spreadsheet would evaluate, after any apostrophes that guard it.
_FORMULA = re.compile(r"'*(?:\s*[=+\-@＝＋－＠]|[\t\r])")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]|^[ \ufeff]| \Z')


def csv_text(text: str) -> str:
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def unguarded(cell: str) -> str:
    """Drops the apostrophe that csv_text adds."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def number_text(number: float, is_f32: bool = False) -> str:
    """As it prints, except that a huge one has an exponent, so as not to read back as an identifier."""
    text = f32_text(number) if is_f32 else float_text(number)
    return repr(float(text)) if abs(number) >= EXACT_IN_FLOAT else text


class Dialect:
    """How the rows of one chunk are written: each cell after its column's `opening`, and then `closing`."""

    def __init__(self, chunk: Chunk, separator: str | None) -> None:
        """Without a separator it is JSON."""
        self.is_json = separator is None
        self.columns = chunk.columns if chunk.names is not None else _columns_of(chunk.columns[0])
        self.gap = "null" if self.is_json else ""
        self.nan = "NaN" if chunk.names is None and not self.is_json else self.gap
        count, self.closing = len(self.columns), "\n"
        self.openings = ["", *[separator or ","] * (count - 1)]
        if self.is_json and chunk.names is not None:
            self.openings = [f"{',' if index else '{'}{self.text(name)}:" for index, name in enumerate(chunk.names)]
            self.closing = "}\n"
        elif self.is_json and memoryview(chunk.columns[0].data).ndim > 1:
            self.openings[0], self.closing = "[", "]\n"
        # A row of nothing but gaps would be taken for a blank one.
        self.blank_row = "".join(self.openings) + self.closing
        typed = next((index for index, column in enumerate(self.columns) if column.kind != "text"), None)
        cells = ["NA" if index == typed else "" for index in range(count)]
        self.instead_of_blank = '""\n' if count == 1 else self.row(cells)

    def row(self, cells: Iterable[str]) -> str:
        return "".join(map(str.__add__, self.openings, cells)) + self.closing

    def text(self, text: str | None) -> str:
        if text is None or not self.is_json:
            return self.gap if text is None else csv_text(text)
        import json

        return json.dumps(text, ensure_ascii=False)

    def number(self, number: float, is_f32: bool) -> str:
        if math.isnan(number):
            return self.nan
        text = number_text(number, is_f32)
        return text.replace("inf", "1e999") if self.is_json else text

    def cells(self, column: Column) -> list[str]:
        values = column.values()
        if column.kind == "float":
            is_f32 = column.data.itemsize == 4
            return [self.gap if value is None else self.number(value, is_f32) for value in values]
        if column.kind in ("text", "null"):
            texts = {value: self.text(value if column.kind == "text" else None) for value in set(values)}
            return [texts[value] for value in values]
        if column.kind in ("date", "time"):
            return [self.text(None if value is None else moment_text(value, column.kind)) for value in values]
        return [self.gap if value is None else str(value).lower() for value in values]

    def encode(self) -> bytes:
        rows = map(self.row, zip(*map(self.cells, self.columns), strict=True))
        return "".join(self.instead_of_blank if row == self.blank_row else row for row in rows).encode()


def _columns_of(array: Column) -> list[Column]:
    if memoryview(array.data).ndim == 1:
        return [array]
    import numpy

    return [Column(array.kind, own) for own in numpy.ascontiguousarray(numpy.asarray(array.data).T)]
