"""JSON lines: an object a line, or a number, or an array of scalars.

A value becomes a cell of text, so that it is typed as in CSV: a number is its digits, null is empty, and a string is a
quote and its contents, which may be a date, but is a number only on request. A nested value stays JSON text.
"""

from __future__ import annotations

import json

from octoflow.formats import cells as form
from octoflow.formats.chunks import Column
from octoflow.formats.columns import Converter, Spelling
from octoflow.formats.inputs import Input
from octoflow.formats.options import Options
from octoflow.formats.readings import quoted
from octoflow.formats.text_source import BadLine, Cells, TextSource, decoded

TYPE_CHECKING = False  # importing typing costs start-up time
if TYPE_CHECKING:
    from typing import Any


class _JsonSpelling(Spelling):
    def form(self, cell: str) -> int:
        content = self.content(cell)
        if content in self.missing:
            return form.BLANK
        if not cell.startswith('"'):
            return form.form_of(cell)
        forms = form.form_of(content)
        if forms & (form.NUMBERS | form.IDENTIFIER):
            return forms | form.WORDED
        return form.MARKER if forms & form.GAPS else forms if forms & form.DATES else form.TEXT

    def content(self, cell: str) -> str:
        return cell.removeprefix('"')


class JsonLines(TextSource):
    def __init__(self, source: Input, options: Options) -> None:
        options.allow_only("columns types skip footer dates missing encoding follow", "JSON lines")
        options.decimal = "."
        self.spelling = _JsonSpelling(options.missing)
        super().__init__(source, options)

    def lay_out(self, sample: bytes, is_all: bool) -> list[str]:
        self.first_line = 1 + (self.options.skip or 0)
        if sample.lstrip().startswith(b"[") and sample.lstrip()[1:].lstrip().startswith(b"{"):
            advice = "save one object a line, or read it with table(json_parse(read_file(path)))"
            raise BadLine(0, f"this is one JSON array; {advice}")
        return self.options.columns or []

    def split(self, block: bytes) -> Cells:
        rows, lines = [], []
        for line, text in enumerate(decoded(block).replace("\r\n", "\n").replace("\r", "\n").split("\n")):
            if text.strip():
                rows.append(_row(text, line))
                lines.append(line)
        names = dict.fromkeys(name for row in rows for name in row)
        wanted = [name for name in self.options.columns or names if name in names]
        return Cells({name: [_cell(row.get(name)) for row in rows] for name in wanted}, lines)

    def by_arrow(self, block: bytes, converters: dict[str, Converter]) -> list[Column]:
        from octoflow.formats import arrow_columns

        return arrow_columns.read_json(block, converters, has_all=self.options.columns is None)


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row = dict(pairs)
    if len(row) < len(pairs):
        raise ValueError("a key is there twice")
    return row


_DECODER = json.JSONDecoder(object_pairs_hook=_distinct)


def _row(text: str, line: int) -> dict[str, Any]:
    try:
        value = _DECODER.decode(text)
        if "\\ud" in text.lower():
            json.dumps(value, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        why = error.msg.lower() if isinstance(error, json.JSONDecodeError) else "it has half of a character"
        why = why if isinstance(error, json.JSONDecodeError | UnicodeError) else str(error)
        raise BadLine(line, f"{quoted(text)} is not one JSON value ({why}); correct or remove the line") from None
    if isinstance(value, dict):
        return value
    return {f"column_{number}": item for number, item in enumerate(value if isinstance(value, list) else [value], 1)}


def _cell(value: object) -> str:
    if isinstance(value, str):
        return '"' + value
    if type(value) in (int, float):
        return repr(value)
    if value is None or isinstance(value, bool):
        return "" if value is None else str(value).lower()
    return '"' + json.dumps(value, ensure_ascii=False, separators=(",", ":"))
