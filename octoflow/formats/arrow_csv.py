"""A large block of CSV, by pyarrow. A ValueError means that Python should read the block instead."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from octoflow.formats import arrow, arrow_cells
from octoflow.formats.arrow_columns import TYPES
from octoflow.formats.chunks import Column
from octoflow.formats.columns import Converter

_SPARE_TRIES = 2


def has_paired_quotes(data: bytes, end: int, separator: str) -> bool:
    """Whether each quote before `end` opens a cell, closes one, or is doubled inside one."""
    codes = np.frombuffer(data, np.uint8, end)
    quotes = np.flatnonzero(codes == ord('"'))
    may_adjoin = np.zeros(256, bool)
    may_adjoin[list(f'{separator}\r\n"'.encode())] = True
    before, after = codes.take(quotes[::2] - 1, mode="clip"), codes.take(quotes[1::2] + 1, mode="clip")
    return bool(len(before) == len(after) and may_adjoin.take(before).all() and may_adjoin.take(after).all())


class BlockReader:
    """For one file. `wanted` are the places of its columns, and those that are `nameless` must be empty."""

    def __init__(self, separator: str, wanted: list[int], nameless: list[int]) -> None:
        self._separator = separator
        self._wanted = wanted
        self._nameless = nameless
        self._tries = _SPARE_TRIES  # of converting while parsing, which is quicker unless it fails

    def read(self, block: bytes, width: int, named: int, converters: list[Converter]) -> list[Column]:
        """Its rows have `width` cells, of which the header has `named`."""
        if not block.isascii():
            block.decode()
        if block.startswith(b"\xef\xbb\xbf"):
            raise ValueError
        empty = [*self._nameless, *range(named, width)]
        if self._tries > 0:
            try:
                columns = self._read(block, width, empty, converters, self._safe_types(block, converters))
                self._tries = min(self._tries + 1, 8 * _SPARE_TRIES)
                return columns
            except ValueError:
                self._tries -= 2
        return self._read(block, width, empty, converters, {})

    def _safe_types(self, block: bytes, converters: list[Converter]) -> dict[int, pa.DataType]:
        kinds = ["date", "time"] if self._may_have_odd_number(block) else ["date", "time", "int", "float"]
        if len({converter.reading.style for converter in converters if converter.reading.kind == "float"}) > 1:
            kinds = kinds[:3]
        return {
            place: TYPES[converter.reading.kind]
            for place, converter in zip(self._wanted, converters, strict=True)
            if converter.reading.kind in kinds and not converter.spelling.missing
        }

    def _may_have_odd_number(self, block: bytes) -> bool:
        """Whether some cell may start with a plus, with padding, or with a zero that pyarrow would drop."""
        separator = self._separator.encode()
        if b"+" in block or (b"\t" in block and separator != b"\t") or block[:1] == b" ":
            return True
        codes = np.frombuffer(block, np.uint8)
        is_edge = codes == ord("\n")
        for edge in separator + b'"\r':
            if edge in block:
                is_edge |= codes == edge
        is_odd = codes[1:-1] == ord("0")
        is_odd &= codes[2:] >= ord("0")
        if separator >= b"0":
            is_odd &= ~is_edge[2:]
        if b" " in block:
            is_odd |= codes[1:-1] == ord(" ")
        is_odd &= is_edge[:-2]
        return bool(is_odd.any() or (block[:1] == b"0" and block[1:2].isalnum()))

    def _read(
        self, block: bytes, width: int, empty: list[int], converters: list[Converter], types: dict[int, pa.DataType]
    ) -> list[Column]:
        has_quotes, names = b'"' in block, [str(place) for place in range(width)]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator, quote_char='"' if has_quotes else False, newlines_in_values=has_quotes
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types={name: types.get(place, pa.string()) for place, name in enumerate(names)},
                null_values=[""],
                decimal_point=next((own.reading.style for own in converters if own.reading.kind == "float"), "."),
                include_columns=[names[place] for place in self._wanted + empty],
            ),
        )
        found = [arrow.joined(cells) for cells in table.columns]
        if any(np.diff(arrow.offsets(cells)).any() for cells in found[len(converters) :]) or _may_have_blank_row(found):
            raise ValueError
        return [
            arrow_cells.typed_column(cells, converter.reading.kind)
            if place in types
            else arrow_cells.column(cells, converter, may_trim=not has_quotes)
            for place, cells, converter in zip(self._wanted, found, converters, strict=False)
        ]


def _may_have_blank_row(columns: list[pa.Array]) -> bool:
    blank: Any = True
    for cells in columns:
        if cells.type == pa.string():
            blank = blank & (arrow_cells.lengths_and_starts(cells, count=1)[1][0] == ord(" "))
        else:
            present = arrow.validity(cells)
            blank = False if present is None else blank & ~present
        if not np.any(blank):
            return False
    return True
