"""CSV and its kin, as people and spreadsheets save them."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter

from octoflow.formats.cells import BLANK, MARKER, TEXT
from octoflow.formats.chunks import Column
from octoflow.formats.columns import Converter, Spelling
from octoflow.formats.inputs import Input
from octoflow.formats.layout import Layout
from octoflow.formats.options import Options
from octoflow.formats.readings import quoted
from octoflow.formats.text_out import unguarded
from octoflow.formats.text_source import BadLine, Cells, TextSource, count_lines, decoded, lines_end

TYPE_CHECKING = False  # importing typing costs start-up time
if TYPE_CHECKING:
    from octoflow.formats.arrow_csv import BlockReader

_QUOTED = r'"[^"]*+(?:""[^"]*+)*+"'
_TOTAL = re.compile(r"(?:grand |sub-?)?totals?:?|sum:?|summe:?|gesamt(?:summe)?:?", re.IGNORECASE)


class _CsvSpelling(Spelling):
    def content(self, cell: str) -> str:
        return unguarded(cell)


class _NumberSpelling(Spelling):
    """It has no way to say that a value is missing."""

    def form(self, cell: str) -> int:
        forms = super().form(cell)
        return TEXT if forms in (BLANK, MARKER) else forms


class Delimited(TextSource):
    def __init__(self, source: Input, options: Options, usual_separator: str = ",", purpose: str = "tap") -> None:
        self.spelling = (_NumberSpelling if purpose == "numbers" else _CsvSpelling)(options.missing)
        self._usual_separator = usual_separator
        self._arrow: BlockReader | None = None
        super().__init__(source, options, purpose)

    def lay_out(self, sample: bytes, is_all: bool) -> list[str]:
        text = decoded(sample[: self._footer_start(sample)] if is_all else sample[: lines_end(sample)])
        if "\0" in text[:2] or text.startswith(("PK\3\4", "PAR1")):
            raise BadLine(0, "this is not text; save it as CSV in UTF-8, or give its format= or encoding=")
        if text.startswith('{"') and not self.options.format:
            raise BadLine(0, 'this seems to be JSON; if it has an object a line, give tap format="jsonl"')
        layout = Layout(text, self.options, self._usual_separator, self.purpose)
        self.separator, self.first_line = layout.separator, layout.data_line + 1
        self._header_line = layout.header_line + 1
        self._names = [self.spelling.text(name.strip()) or name.strip() for name in layout.names]
        # Only the first may be nameless: that is how tools save an index column.
        self._nameless = [index for index, name in enumerate(self._names) if index and not name]
        for name, count in Counter(self._names).items():
            if name and count > 1:
                problem = f"two columns are named {quoted(name)}; rename one, or give names=[...]"
                raise BadLine(layout.header_line, problem)
        places = {name: index for index, name in enumerate(self._names) if index not in self._nameless}
        self.options.require_known(self.input.name, list(places))
        self._places = {name: places[name] for name in self.options.columns or places}
        self._compile(re.escape(self.separator))
        return list(self._places)

    def _compile(self, mark: str) -> None:
        edge = rf"{mark}\r\n"
        # Quotes that every reader takes alike: around a whole cell, or in the middle of a bare one.
        bare_quote = rf'(?<=[^{edge} ])"|(?<=[^{edge} ] )"'
        self._regular = re.compile(rf'(?:[^"]++|(?<![^{edge}]){_QUOTED}(?![^{edge}])|{bare_quote})*+'.encode())
        cell = rf' *+(?:{_QUOTED}|(?!"))[^{edge}]*+'
        self._rows = re.compile(rf"(?:{cell}(?:{mark}{cell})*+(?:\r\n|\n|\r(?!\Z)))*+".encode())
        self._padding = re.compile(rf"(?<![^{edge}]) *+({_QUOTED}) *+|(?<! ) ++(?![^{edge}])")

    def rows_end(self, data: bytes) -> int:
        end = lines_end(data)
        if b'"' not in data or self._is_regular(data, end):
            return end
        found = self._rows.match(data)
        return found.end() if found else 0

    def _is_regular(self, data: bytes, end: int) -> bool:
        if self.suits_arrow(end):
            from octoflow.formats.arrow_csv import has_paired_quotes

            if has_paired_quotes(data, end, self.separator):
                return True
        return self._regular.fullmatch(data, 0, end) is not None

    def _read(self, block: bytes) -> tuple[list[list[str]], list[int]]:
        """The rows that are not blank, and their lines."""
        text, width = decoded(block), len(self._names)
        if self.separator != " " and (text.endswith(" ") or any(" " + end in text for end in self.separator + "\r\n")):
            text = self._padding.sub(r"\1", text)
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=self.separator, skipinitialspace=True, strict=True)
        rows, lines, line = [], [], 0
        try:
            for row in reader:
                # A lone "" is how a missing value is told from a blank line.
                if any(row) if len(row) >= width > 1 else "".join(row).strip() or self._is_lone_cell(row):
                    rows.append(row)
                    lines.append(line)
                line = reader.line_num
        except csv.Error:
            advice = "inside quotes, write a quote twice"
            raise BadLine(line, f"a quoted cell is not closed where it should end; {advice}") from None
        return rows, lines

    def _is_lone_cell(self, row: list[str]) -> bool:
        return len(row) == len(self._names) == 1

    def split(self, block: bytes) -> Cells:
        rows, lines = self._read(block)
        width = len(self._names)
        if self._nameless or set(map(len, rows)) != {width}:
            for row, line in zip(rows, lines, strict=True):
                self._check_row(row, line)
        columns = list(zip(*rows, strict=False)) if rows else [()] * width
        return Cells({name: columns[index] for name, index in self._places.items()}, lines)

    def _check_row(self, row: list[str], line: int) -> None:
        width = len(self._names)
        if len(row) < width or "".join(row[width:]).strip():
            whose = "names= has" if self.options.names else f"line {self._header_line} has"
            raise BadLine(
                line,
                f"found {len(row)} cells in {quoted(self.separator.join(row))}, but {whose} {width}; quote cells that "
                f"hold {self.separator!r}, or leave out a title with skip= or a footer with footer=",
            )
        for index in self._nameless:
            if row[index]:
                problem = f"column {index + 1} has no name on line {self._header_line}, but holds {quoted(row[index])}"
                raise BadLine(line, f"{problem}; name it, or give names=[...], or skip= if that line is a title")

    def by_arrow(self, block: bytes, converters: dict[str, Converter]) -> list[Column]:
        from octoflow.formats.arrow_csv import BlockReader

        if (b'"' in block and not self._is_regular(block, len(block))) or self.separator == " ":
            raise ValueError
        self._arrow = self._arrow or BlockReader(self.separator, list(self._places.values()), self._nameless)
        first_row = self._read(block[: self.rows_end(block[:256]) or self.rows_end(block[:4096])])[0][:1]
        width = max([len(self._names), *map(len, first_row)])
        return self._arrow.read(block, width, len(self._names), list(converters.values()))

    def check_last(self, block: bytes) -> None:
        if self.options.footer is not None or len(self._names) < 2:
            return
        tail = block.rstrip(b' \t\r\n"' + self.separator.encode())
        start = lines_end(tail)
        label = tail[start:].lstrip(b' "' + self.separator.encode()).split(self.separator.encode())[0].strip(b'" ')
        if _TOTAL.fullmatch(label.decode(errors="replace")) and re.search(rb"[0-9]", tail[start:]):
            problem = f"{quoted(label.decode())} seems to start a row of totals"
            raise BadLine(count_lines(tail), f"{problem}; give footer=1 to leave it out, or footer=0 to keep it")
