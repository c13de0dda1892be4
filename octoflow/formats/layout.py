"""Where the table lies in a CSV file, from its first rows: the separator, any title, the header, the width."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter

from octoflow.formats import cells as form
from octoflow.formats.options import Options
from octoflow.formats.readings import family_of, quoted
from octoflow.formats.text_source import BadLine

_SEPARATORS = "\t;,|"  # in the order that settles a tie
_SEPARATOR_LINE = re.compile(r'"?sep=([\t -~])"?(?:\r\n?|\n)')
_SPOILT_NUMBER = re.compile(r"^#[A-Z0/]+[!?]$|(?<![A-Za-z0-9])[0-9]+[.,][0-9]")
_ROWS = 60
_WIDE = 200
_MOST_TITLE_ROWS = 30
_FRACTIONS = form.FRACTION | form.POINT | form.COMMA | form.POINT_OR_GROUP

csv.field_size_limit(2**31 - 1)


class _Row:
    """`line` counts from 0, and `stop` is the line after the row."""

    def __init__(self, cells: list[str], line: int, stop: int, follows_blank: bool) -> None:
        self.cells = cells
        self.line = line
        self.stop = stop
        self.follows_blank = follows_blank
        self.filled = max(index for index, cell in enumerate(cells) if cell.strip()) + 1

    def form(self, column: int) -> int:
        return form.form_of(self.cells[column]) if column < len(self.cells) else form.BLANK


class Layout:
    """`names` has one for each column, and `data_line` counts from 0. Raises BadLine where the file is unclear."""

    def __init__(self, text: str, options: Options, usual_separator: str, purpose: str) -> None:
        self._options = options
        lines = io.StringIO(text, newline="").readlines()
        self.data_line = options.skip or 0
        declared = _SEPARATOR_LINE.fullmatch(lines[0]) if lines else None
        self.data_line = max(self.data_line, bool(declared))
        self._lines = lines[self.data_line :]
        self.separator = options.separator or (declared[1] if declared else self._find_separator(usual_separator))
        self.names: list[str] = options.names or []
        self.header_line = self.data_line
        if rows := self._rows(self.separator):
            self._find_header(rows, purpose)

    def _rows(self, separator: str) -> list[_Row]:
        reader = csv.reader(self._lines, delimiter=separator, skipinitialspace=True)
        rows: list[_Row] = []
        line = self.data_line
        for cells in reader:
            stop = self.data_line + reader.line_num
            if "".join(cells).strip():
                rows.append(_Row(cells, line, stop, follows_blank=bool(rows) and rows[-1].stop < line))
            if len(rows) >= (_ROWS if len(cells) < _WIDE else _ROWS // 5):
                break
            line = stop
        return rows

    def _find_separator(self, usual: str) -> str:
        """The one that cuts the most rows into the same number of cells."""
        tables = {separator: self._rows(separator) for separator in (usual if usual != "," else "") + _SEPARATORS}
        scores = {}
        for separator, rows in tables.items():
            widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
            scores[separator] = max(widths.values(), default=0)
        best = max(scores, key=scores.__getitem__)
        rows = tables[best]
        if not scores[best]:
            return usual
        words = len(list(itertools.takewhile(lambda row: len(row.cells) == 1, rows)))
        if best == "," and words and self._are_numbers(tables[";"][words:]):
            return ";"  # one column, with decimal commas
        if best == "," and self._options.decimal == "," and self._are_numbers(tables[";"]):
            return ";"
        return best if len(rows[0].cells) > 1 or 2 * scores[best] >= len(rows) else usual

    def _are_numbers(self, rows: list[_Row]) -> bool:
        return all(len(row.cells) == 1 and row.form(0) & (form.NUMBERS | form.GAPS) for row in rows)

    def _find_header(self, rows: list[_Row], purpose: str) -> None:
        options = self._options
        self._families = _families(rows)
        is_chosen = options.skip is not None or options.header is not None
        titles = 0 if is_chosen else self._count_title_rows(rows)
        rows = rows[titles:]
        first = rows[0]
        self.header_line = first.line
        has_header = options.header
        if purpose == "numbers":
            has_header = not any(first.form(column) & (form.NUMBERS | form.NAN) for column in range(first.filled))
        elif has_header is None:
            has_header = (purpose == "rows" and not options.names) or self._is_header(first)
        self.data_line = first.stop if has_header else first.line if titles else self.data_line
        if options.names:
            return
        width = max(row.filled for row in rows if len(row.cells) <= len(first.cells) or row is first)
        if has_header:
            self.names = first.cells[:width]
            if options.header is None and len(rows) > 2 and width > 1:
                self._refuse_second_header(rows[1])
        else:
            self.names = [f"column_{number + 1}" for number in range(width)]

    def _count_title_rows(self, rows: list[_Row]) -> int:
        """The header is the first full row of words, if no data is above it and something shows that it is one."""
        width = Counter(len(row.cells) for row in rows[len(rows) // 2 :]).most_common(1)[0][0]
        width = min(width, max(row.filled for row in rows))
        if width == 1 and self._families:
            words = list(itertools.takewhile(lambda row: row.form(0) & form.TEXT, rows[:_MOST_TITLE_ROWS]))
            after_title = [
                row.follows_blank or above.cells[0].startswith(("# ", "```"))
                for above, row in itertools.pairwise(words)
            ]
            return max((index for index, is_after in enumerate(after_title, 1) if is_after), default=0)
        for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
            if any(self._fits(row, column) for column in self._families) and row.filled >= width:
                break
            is_full = row.filled >= width and all(cell.strip() for cell in row.cells[1:width])
            if is_full and all(row.form(column) & (form.WORDS | form.GAPS) for column in range(width)):
                return index if row.follows_blank or self._families else 0
        return 0

    def _fits(self, row: _Row, column: int) -> bool:
        return family_of(row.form(column)) == self._families[column]

    def _is_header(self, row: _Row) -> bool:
        forms = [row.form(column) for column in range(row.filled)]
        typed = [column for column in self._families if not row.form(column) & form.GAPS]
        has_words = any(own & (form.TEXT | form.CODE) for own in forms)
        is_spoilt = len(row.cells) == 1 and typed and _SPOILT_NUMBER.search(row.cells[0])
        if has_words and not is_spoilt and not (typed and all(self._fits(row, column) for column in typed)):
            return True
        numbers = [row.cells[column].strip() for column in range(row.filled) if forms[column] & form.NUMBERS]
        if not has_words and not (len(numbers) > 1 and _are_labels(numbers) and numbers[0] != "1"):
            return any(not self._fits(row, column) and forms[column] != form.IDENTIFIER for column in typed)
        if has_words and len(numbers) > 1 and _are_labels(numbers) and len(numbers[0]) == 4:
            return True  # years
        if has_words and (self._options.names or any(own & (_FRACTIONS | form.DATES) for own in forms)):
            return False
        raise BadLine(row.line, "the first row may be a header or data; give header=true or header=false")

    def _refuse_second_header(self, row: _Row) -> None:
        own = [(column, row.form(column)) for column in self._families]
        words = [column for column, forms in own if forms & form.TEXT and row.cells[column] not in self._missing()]
        if words and len(own) > 1 and all(forms & (form.WORDS | form.GAPS) for _, forms in own):
            advice = f"remove it, or give skip={row.stop} and names=[...]"
            problem = f"{quoted(row.cells[words[0]])} seems to be in a second header row, or a row of units"
            raise BadLine(row.line, f"{problem}; {advice}")

    def _missing(self) -> list[str]:
        return self._options.missing or []


def _families(rows: list[_Row]) -> dict[int, str]:
    """The columns that hold only numbers, dates or bools in the later rows, and which."""
    later = rows[max(len(rows) // 2, 1) :]
    families = {}
    for column in range(max((row.filled for row in later), default=0)):
        counts = Counter(family_of(forms) for row in later if not (forms := row.form(column)) & form.GAPS)
        for family, count in counts.most_common(1):
            if family and 4 * count > 3 * counts.total():
                families[column] = family
    return families


def _are_labels(numbers: list[str]) -> bool:
    """Years in even steps, or the 0, 1, 2 with which pandas heads columns that have no names."""
    if not all(number.isdecimal() for number in numbers):
        return False
    values = [int(number) for number in numbers]
    steps = {after - before for before, after in itertools.pairwise(values)}
    are_years = all(1800 <= value <= 2200 for value in values) and len(steps) == 1 and steps != {0}
    return are_years or values == list(range(len(values)))
