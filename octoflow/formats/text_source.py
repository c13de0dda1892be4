"""What CSV and JSON lines share: blocks of whole rows, converted in parallel, under types that are learnt on the way.

The first rows give each column a reading. A block with a cell of an unfamiliar form is studied, in order, and if that
changes a reading then the rows given so far are void. So the last pass is what reading the whole file at once gives.
"""

from __future__ import annotations

import functools
import sys
import time
from array import array
from collections.abc import Iterator, Sequence

from octoflow.formats import cells as form
from octoflow.formats import inputs
from octoflow.formats.chunks import Chunk, Column, Retyped, Source, has_pyarrow
from octoflow.formats.columns import Converter, Spelling, Unfamiliar, Unreadable
from octoflow.formats.inputs import Input, is_gzip, text_pieces
from octoflow.formats.options import Options
from octoflow.formats.progress import Progress
from octoflow.formats.readings import Evidence, Judge, Reading, quoted
from octoflow.formats.workers import ahead

SAMPLE_ROWS = 1000
_SAMPLE_CELLS = 50_000  # so a wide file has fewer
LONGEST_ROW = 64 << 20
ARROW_FILE_BYTES = 1 << 20  # Python reads less than this in the time that importing pyarrow takes
ARROW_BLOCK_BYTES = 16 << 10
_SAMPLE_BYTES = 4 << 20
_PATIENCE_SECONDS = (0.1, 2.0)  # for the first rows of a pipe: usually, and if those make no sense alone
_GZIP_RATIO = 4


class BadLine(ValueError):
    """Its arguments are a line, counted from 0 in its block, and what is wrong there."""


class Cells:
    """The rows of a block: each wanted column's cells by its name, and the line in the block where each row starts."""

    def __init__(self, columns: dict[str, Sequence[str]], lines: Sequence[int]) -> None:
        self.columns = columns
        self.lines = lines


class TextSource(Source):
    """The `purpose` is "tap", or "rows" for read_csv, which leaves text alone where it can, or only "numbers"."""

    spelling: Spelling
    separator = ","
    first_line = 1  # of the data

    def __init__(self, source: Input, options: Options, purpose: str = "tap") -> None:
        self.input = source
        self.options = options
        self.purpose = purpose
        self.size = source.size and source.size * (_GZIP_RATIO if is_gzip(source.name) else 1)
        self.is_settled = False
        self._is_piped = self.size is None
        self._version = 0
        self._last_change = self._failure = ""
        self._evidence: dict[str, Evidence] = {}
        self._converters: dict[str, Converter] = {}
        for patience in _PATIENCE_SECONDS:
            try:
                sample, is_all = self._sample(patience)
                self.size = len(sample) if is_all else self.size
                self._begin(sample, is_all)
                break
            except ValueError:
                if self.size is not None or patience == _PATIENCE_SECONDS[-1]:
                    raise

    # What each format supplies

    def lay_out(self, sample: bytes, is_all: bool) -> list[str]:
        """Finds where the data starts, and gives the names of the wanted columns, if it can tell."""
        raise NotImplementedError

    def rows_end(self, data: bytes) -> int:
        """Where the last whole row ends."""
        return lines_end(data)

    def split(self, block: bytes) -> Cells:
        raise NotImplementedError

    def by_arrow(self, block: bytes, converters: dict[str, Converter]) -> list[Column]:
        """Raises a ValueError if it is not sure to agree with `split`."""
        raise NotImplementedError

    def check_last(self, block: bytes) -> None:
        """Called with the last block that is not blank."""

    # Blocks

    def _sample(self, patience: float) -> tuple[bytes, bool]:
        data, deadline = bytearray(), None
        lines = -(self.options.skip or 0)
        for piece in text_pieces(self.input, self.options):
            data += piece
            lines += count_lines(piece)
            if lines > 2 * SAMPLE_ROWS or (len(data) > _SAMPLE_BYTES and lines > 20) or len(data) > LONGEST_ROW:
                return bytes(data), False
            if self.size is None and deadline is None and self._has_data(data):
                deadline = time.monotonic() + patience
            if deadline and time.monotonic() > deadline:
                return bytes(data), False
        return bytes(data), True

    def _has_data(self, start: bytearray) -> bool:
        lines = [line for line in start[: lines_end(bytes(start))].splitlines()[self.options.skip :] if line.strip()]
        is_data = lines and (self.options.header is False or lines[0].lstrip()[:1] in b"0123456789-{[")
        return len(lines) >= (1 if is_data else 2)

    def _blocks(self) -> Iterator[bytes]:
        """Of the data alone. An empty one means that the input has paused."""
        rest, to_skip, enough = b"", self.first_line - 1, 0
        for piece in text_pieces(self.input, self.options):
            rest += piece
            if to_skip and piece:
                skipped = rest[: lines_end(rest)].splitlines(keepends=True)[:to_skip]
                rest, to_skip = rest[sum(map(len, skipped)) :], to_skip - len(skipped)
            if to_skip or not piece or len(rest) < enough:
                yield b""
                continue
            end = self.rows_end(rest[: self._footer_start(rest)])
            if not end and len(rest) > LONGEST_ROW:
                raise BadLine(0, f"the row is over {LONGEST_ROW >> 20} MiB long; is a quote not closed?")
            block, rest = rest[:end], rest[end:]
            enough = 2 * len(rest) if len(rest) > inputs.BLOCK_BYTES else 0
            yield block
        if not to_skip:
            yield rest[: self._footer_start(rest)]

    def _footer_start(self, data: bytes) -> int:
        end = len(data)
        for _ in range(min(self.options.footer or 0, len(data))):
            end = lines_end(data[:end].rstrip())
        return end

    # Learning

    def _begin(self, sample: bytes, is_all: bool) -> None:
        self._evidence, self._failure = {}, ""
        try:
            names = self.lay_out(sample, is_all)
        except BadLine as bad:
            raise self._fault(bad, 1) from None
        rows = min(SAMPLE_ROWS, max(_SAMPLE_CELLS // max(len(names), 1), 10))
        rest = b"".join(sample.splitlines(keepends=True)[self.first_line - 1 :][: 2 * rows])
        rest = rest[: self._footer_start(rest)]
        is_all = is_all and count_lines(rest) < 2 * rows - 1
        try:
            if is_all and count_lines(rest) > 1:
                self.check_last(rest)
            cells = self.split(rest if is_all else rest[: self.rows_end(rest)])
        except BadLine as bad:
            raise self._fault(bad, self.first_line) from None
        for name in names or cells.columns:
            forms = self._note(name, cells.columns.get(name, ())[:rows], cells.lines, self.first_line)
            self._evidence[name].expect(forms, is_alone=len(cells.columns) == 1 and self.purpose == "tap")
        self._decide()
        if self.size is None and self._doubt():
            self._learn(cells, self.first_line)
            self._require_no_doubt()

    def _note(self, name: str, cells: Sequence[str], lines: Sequence[int], first_line: int) -> list[int]:
        declared = "float" if self.purpose == "numbers" else (self.options.types or {}).get(name)
        evidence = self._evidence.setdefault(name, Evidence(name, declared))
        forms: dict[str, int] = {}
        for cell, line in zip(cells, lines, strict=False):
            if cell not in forms:
                forms[cell] = self.spelling.form(cell)
                if forms[cell] & ~evidence.seen:
                    evidence.add(forms[cell], first_line + line, self.spelling.content(cell))
        return [forms[cell] for cell in cells]

    def _learn(self, cells: Cells, first_line: int) -> None:
        before = self._converters
        for name, column in cells.columns.items():
            try:
                before[name].column(column)
            except (KeyError, Unfamiliar, Unreadable):
                self._note(name, column, cells.lines, first_line)
        self._decide()
        for name, converter in self._converters.items():
            old = before[name] if name in before else Converter(self.spelling, Reading("absent"), 0)
            if not converter.reading.agrees_with(old.reading):
                self._version += 1
                news = converter.seen & ~old.seen
                where = self._evidence[name].cite(news & ~form.GAPS or news) if news else f"column {quoted(name)}"
                self._last_change = (
                    f"{self.input.name}, {where} does not fit the rows before it, which have already been passed on; "
                    f'give types={{{quoted(name)}: "{converter.reading.kind}"}}'
                )

    def _decide(self) -> None:
        prefers_floats = self.purpose == "tap" and (self._is_piped or len(self._evidence) == 1)
        judge = Judge(self.options, self.separator, prefers_floats, keeps_text=self.purpose == "rows")
        try:
            readings = judge.decide(list(self._evidence.values()))
        except ValueError as error:
            self._failure = f"{self.input.name}, {error}"
            raise ValueError(self._failure) from None
        self._converters = {
            name: Converter(self.spelling, reading, evidence.seen)
            for (name, evidence), reading in zip(self._evidence.items(), readings, strict=True)
        }

    def _doubt(self) -> str:
        return next(filter(None, (converter.reading.doubt for converter in self._converters.values())), "")

    def _require_no_doubt(self) -> None:
        if doubt := self._doubt():
            raise ValueError(f"{self.input.name}, {doubt}")

    def _fault(self, bad: BadLine, first_line: int) -> ValueError:
        return ValueError(f"{self.input.name}, line {first_line + bad.args[0]}: {bad.args[1]}")

    # Converting

    def chunks(self, progress: Progress | None = None) -> Iterator[Chunk]:
        if self._failure:
            raise ValueError(self._failure)
        version, rows, enough = self._version, 0, 0
        for columns in self._converted():
            rows += len(columns[0].data) if columns else 0
            if progress:
                progress.show(rows, self.input.position / self.input.size if self.input.size else None)
            if self.size is None:
                self._require_no_doubt()
            if self._version == version and not self._doubt():
                yield self._chunk(columns)
                continue
            # Reading on as far again keeps the total work linear, however many columns change.
            enough = enough or 2 * rows
            if (rows >= enough or self.size is None) and not self._doubt():
                raise Retyped(self._last_change)
        self._require_no_doubt()
        if self._version != version:
            raise Retyped(self._last_change)
        self.options.require_known(self.input.name, list(self._converters))
        self.is_settled = True
        if not rows:
            yield self._chunk([converter.column(()) for converter in self._converters.values()])

    def _converted(self) -> Iterator[list[Column]]:
        line, last, last_line = self.first_line, b"", 0
        jobs = (functools.partial(self._attempt, block) if block else None for block in self._blocks())
        try:
            for block, lines, columns in ahead(jobs, self.size is None or self.size > ARROW_FILE_BYTES):
                if columns is None:
                    cells = self.split(block)
                    self._learn(cells, line)
                    columns = self._by_python(cells, self._converters)
                if columns and len(columns[0].data):
                    last, last_line = block, line
                    yield columns
                line += lines
            line = last_line
            self.check_last(last)
        except BadLine as bad:
            raise self._fault(bad, line) from None

    def _attempt(self, block: bytes) -> tuple[bytes, int, list[Column] | None]:
        """On any thread. Gives no columns if the block has to be studied."""
        converters = self._converters
        try:
            if converters and self.suits_arrow(len(block)):
                from octoflow.formats import arrow_cells

                try:
                    return block, arrow_cells.count_lines(block), self.by_arrow(block, converters)
                except ValueError:
                    pass
            return block, count_lines(block), self._by_python(self.split(block), converters)
        except (Unfamiliar, BadLine):
            return block, count_lines(block), None

    def suits_arrow(self, block_bytes: int) -> bool:
        pays = "pyarrow" in sys.modules or (self.size or self.input.position) > ARROW_FILE_BYTES
        return block_bytes >= ARROW_BLOCK_BYTES and pays and has_pyarrow()

    def _by_python(self, cells: Cells, converters: dict[str, Converter]) -> list[Column]:
        if not cells.columns.keys() <= converters.keys():
            raise Unfamiliar
        columns = []
        for name, converter in converters.items():
            own = cells.columns.get(name, [""] * len(cells.lines))
            try:
                columns.append(converter.column(own))
            except Unreadable as error:
                cell, reading = error.args[0], converter.reading
                style = f' with dates="{reading.style}"' if reading.style.isalpha() else ""
                problem = (
                    f"{quoted(self.spelling.content(cell))} in column {quoted(name)} is not a valid {reading.kind}"
                )
                raise BadLine(cells.lines[own.index(cell)], f"{problem}{style}; correct it, or the option") from None
        return columns

    def _chunk(self, columns: list[Column]) -> Chunk:
        is_array = self.purpose == "tap" and [column.kind for column in columns] in ([], ["float"])
        return (
            Chunk(None, columns or [Column("float", array("d"))]) if is_array else Chunk([*self._converters], columns)
        )

    def estimate_rows(self) -> int:
        sample, _ = self._sample(0)
        return (self.size or 0) * count_lines(sample) // max(len(sample), 1)

    def can_rewind(self) -> bool:
        return not self.input.dropped

    def close(self) -> None:
        self.input.close()


def lines_end(data: bytes) -> int:
    """Where the last whole line ends. A return at the very end may yet be followed by its line feed."""
    feed = data.rfind(b"\n")
    return max(feed, data.rfind(b"\r", feed + 1, len(data) - 1)) + 1


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)


def decoded(block: bytes) -> str:
    try:
        return block.decode()
    except UnicodeDecodeError as error:
        advice = 'save it as UTF-8, or give its encoding, such as encoding="windows-1252"'
        raise BadLine(count_lines(block[: error.start]), f"the file is not UTF-8 text; {advice}") from None
