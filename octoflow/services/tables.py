"""CSV files, as people and spreadsheets save them."""

import csv
import functools
import io
import itertools
import re
from collections.abc import Sequence

from octoflow.services import Bridge, type_name
from octoflow.services.files import read_file, write_file
from octoflow.services.text import float_text, int_or_float

_INTEGER = re.compile(r"[+-]?[0-9]+")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_NOT_FINITE = re.compile(r"NaN|nan|[+-]?inf")
_LEADING_ZERO = re.compile(r"\+?0[0-9]")
_COMMA_STYLE = re.compile(r"[+-]?(?:[0-9]+|[1-9][0-9]{0,2}(?:[. \xa0\u202f][0-9]{3})+)(?:,[0-9]+(?:[eE][+-]?[0-9]+)?)?")
_TO_POINT_STYLE = str.maketrans(",", ".", ". \xa0\u202f")
_THOUSANDS_COMMA = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
_SEPARATOR_LINE = re.compile(r"sep=(.)\r?\n")
_ROW = re.compile(r'(?:"[^"]*"|[^\r\n])+')
# Text that a spreadsheet would evaluate, after any apostrophes that guard it.
_FORMULA = re.compile(r"'*(?:\s*[=+\-@]|[\t\r])")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]|^ ')

csv.field_size_limit(2**31 - 1)


class _Sheet:
    """The rows of a file that are not blank, all as wide as the first, with the line on which each starts."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.rows: list[list[str]] = []
        self.lines: list[int] = []
        declared = _SEPARATOR_LINE.match(text)
        self.separator = declared[1] if declared else _guess_separator(text)
        self._read("\n" + text[declared.end() :] if declared else text)
        self._check_widths()

    def fault(self, row: int, problem: str) -> ValueError:
        return ValueError(f"{self.path}, line {self.lines[row]}: {problem}")

    def _read(self, text: str) -> None:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=self.separator, skipinitialspace=True, strict=True)
        line = 1
        try:
            for row in reader:
                if "".join(row).strip():
                    self.rows.append(row)
                    self.lines.append(line)
                line = reader.line_num + 1
        except csv.Error:
            raise ValueError(f"{self.path}, line {line}: a quoted cell is not closed where it should end") from None

    def _check_widths(self) -> None:
        if not self.rows:
            return
        width = len(self.rows[0])
        while width and not any("".join(row[width - 1 : width]).strip() for row in self.rows):
            width -= 1  # spreadsheets save empty columns after the last real one
        for index, row in enumerate(self.rows):
            if len(row) < width or "".join(row[width:]).strip():
                raise self.fault(
                    index,
                    f"found {len(row)} cells, but line {self.lines[0]} has {width}; remove any title or footer, "
                    f"and quote cells that hold {self.separator!r}",
                )
            del row[width:]

    def numbers(self, column: int, first_row: int) -> Sequence[float | None] | None:
        """A column as numbers, with None for its blanks; or None if the column is text."""
        cells = [row[column].strip().replace("\N{MINUS SIGN}", "-") for row in self.rows[first_row:]]
        if self.separator != ",":
            cells = self._with_decimal_points(cells, first_row)
        filled = [cell for cell in cells if cell and not _NOT_FINITE.fullmatch(cell)]
        if not filled or not all(map(_NUMBER.fullmatch, filled)) or any(map(_LEADING_ZERO.match, filled)):
            return None
        if not all(_INTEGER.fullmatch(cell) for cell in cells if cell):
            return [float(cell) if cell else None for cell in cells]
        values = [int_or_float(cell) if cell else None for cell in cells]
        # Digits that overflow an int are an identifier, which rounding would ruin.
        return None if any(isinstance(value, float) for value in values) else values

    def _with_decimal_points(self, cells: list[str], first_row: int) -> list[str]:
        """Where commas do not separate cells, numbers may be written as 1,5 or 1.234,5."""
        marked = [index for index, cell in enumerate(cells) if "," in cell or "." in cell]
        if not marked or not all(_COMMA_STYLE.fullmatch(cell) for cell in cells if cell):
            return cells
        has_commas = any("," in cell for cell in cells)
        if has_commas != self._has_decimal_commas:
            problem = f"the mark in {cells[marked[0]]} may be for decimals or for thousands; save as comma-separated"
            raise self.fault(first_row + marked[0], problem + " values with decimal points and no thousands marks")
        return [cell.translate(_TO_POINT_STYLE) for cell in cells] if has_commas else cells

    @functools.cached_property
    def _has_decimal_commas(self) -> bool:
        """Whether some number in the file has a comma that cannot be a thousands mark."""
        cells = (cell.strip() for row in self.rows for cell in row if "," in cell)
        return any(_COMMA_STYLE.fullmatch(cell) and not _THOUSANDS_COMMA.fullmatch(cell) for cell in cells)


def _guess_separator(text: str) -> str:
    """The commonest of the usual separators, outside quotes, in the first row.

    If that has none, but the next rows agree on semicolons or tabs, it is a title rather than a lone column's name.
    """
    rows = ["".join(row[0].split('"')[::2]) for row in itertools.islice(_ROW.finditer(text.lstrip()), 20)] or [""]
    separator = max(",;\t", key=rows[0].count)
    if separator in rows[0] or len(rows) < 3:
        return separator
    return next((other for other in ";\t" if all(other in row for row in rows[-2:])), ",")


def read_csv(bridge: Bridge, path: str) -> list[dict[str, object]]:
    sheet = _Sheet(path, read_file(bridge, path))
    if not sheet.rows:
        return []
    names = [_unguarded(name).strip() for name in sheet.rows[0]]
    # Only the first may be nameless: that is how tools save an index column.
    if "" in names[1:]:
        raise sheet.fault(0, f"column {names.index('', 1) + 1} has no name; the first row must be the header")
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise sheet.fault(0, f'two columns are named "{repeated}"; the first row must be a header of distinct names')
    columns: list[Sequence[object]] = [
        sheet.numbers(column, 1) or [_unguarded(row[column]) for row in sheet.rows[1:]] for column in range(len(names))
    ]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def read_numbers(bridge: Bridge, path: str) -> list[float]:
    """Every cell of a file of numbers, row by row. A first row without any number is a header."""
    sheet = _Sheet(path, read_file(bridge, path))
    if not sheet.rows:
        return []
    first_row = 0 if any(_is_number(cell.replace(",", ".")) for cell in sheet.rows[0]) else 1
    columns = [sheet.numbers(column, first_row) for column in range(len(sheet.rows[0]))]
    values = []
    for index in range(first_row, len(sheet.rows)):
        for cell, column in zip(sheet.rows[index], columns, strict=True):
            value = column[index - first_row] if column else None
            if value is None and not _is_number(cell):
                raise sheet.fault(index, f'expected a number, got "{cell}"')
            values.append(float(cell if value is None else value))
    return values


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()) or _NOT_FINITE.fullmatch(cell.strip()))


def write_csv(bridge: Bridge, path: str, rows: list[object]) -> None:
    """Writes maps or records under a header of all their keys, or arrays as they are."""
    maps = [row for row in rows if isinstance(row, dict)]
    table = [list(row) for row in rows if isinstance(row, list | bytes)]
    if len(rows) not in (len(maps), len(table)):
        raise ValueError("the rows must be all maps or all arrays")
    if maps:
        names = list(dict.fromkeys(name for row in maps for name in row))
        table = [names, *([row.get(name) for name in names] for row in maps)]
    write_file(bridge, path, "".join(",".join(map(_cell, row)) + "\n" for row in table))


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, int):
        return str(value).lower()
    if isinstance(value, float):
        return float_text(value)
    if not isinstance(value, str):
        raise ValueError(f"a cell must be a string, number, bool or none, got {type_name(type(value))}")
    if _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        value = "'" + value
    return '"' + value.replace('"', '""') + '"' if _NEEDS_QUOTES.search(value) else value


def _unguarded(cell: str) -> str:
    """Drops the apostrophe with which write_csv keeps text from becoming a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
