"""What columns.py does, for a large block and without holding the GIL. Only plain cells are converted here.

Every other cell goes to the column's Converter, once for each distinct value. A ValueError means that the whole block
should go to Python instead.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from octoflow.formats import arrow
from octoflow.formats.arrow import Array
from octoflow.formats.chunks import EXACT_IN_FLOAT, MICROSECONDS_A_DAY, Column
from octoflow.formats.columns import PLAIN_FLOAT, PLAIN_INT, Converter

_DAY = r"[1-9]\d{3}-\d\d-\d\d"
_PLAIN = {"int": PLAIN_INT, "float": PLAIN_FLOAT, "date": _DAY, "time": _DAY + r"([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?"}
_SWAPPED_MARKS = bytes.maketrans(b",.", b".,")
_FIRST_MOMENT = -30610224000 * 10**6  # of the year 1000


def count_lines(block: bytes) -> int:
    codes = np.frombuffer(block, np.uint8)
    ends = codes == ord("\n")
    count = np.count_nonzero(ends)
    if b"\r" in block:
        returns = codes == ord("\r")
        count += np.count_nonzero(returns) - np.count_nonzero(returns[:-1] & ends[1:])
    return int(count)


def lengths_and_starts(cells: pa.Array, count: int) -> tuple[Array, list[Array]]:
    """Each cell's length, and its first bytes. Past a cell's end they mean nothing, but an empty one has a space."""
    offsets = arrow.offsets(cells)
    lengths = offsets[1:] - offsets[:-1]
    data = np.frombuffer(cells.buffers()[2] or b" ", np.uint8)
    starts = [data[min(index, len(data) - 1) :].take(offsets[:-1], mode="clip") for index in range(count)]
    starts[0][lengths == 0] = ord(" ")
    return lengths, starts


def column(cells: pa.Array, converter: Converter, may_trim: bool) -> Column:
    """`may_trim` says that any spaces around a cell are padding, rather than perhaps inside its quotes."""
    kind = converter.reading.kind
    if kind == "text":
        return text_column(cells, converter, may_trim)
    if kind not in _PLAIN or any(any(map(str.isdigit, cell)) for cell in converter.spelling.missing):
        return _patched(kind, np.zeros(len(cells), bool if kind == "bool" else _dtype(kind)), None, cells, converter)
    plain = _with_points(cells) if converter.reading.style == "," else cells
    try:
        data, odd = _cast(plain, kind)
    except pa.ArrowInvalid:
        plain = pc.ascii_trim(plain, " ")
        if kind == "time" and (spelled := _days_and_clocks(plain, converter)):
            return spelled
        is_plain = pc.match_substring_regex(plain, f"^{_PLAIN[kind]}$")
        data, odd = _cast(pc.if_else(is_plain, plain, _filler(kind)), kind)
        odd |= ~arrow.flags(is_plain)
    return _patched(kind, data.copy(), np.flatnonzero(odd), cells, converter) if odd.any() else Column(kind, data)


def _days_and_clocks(cells: pa.Array, converter: Converter) -> Column | None:
    """Where every cell ends in a plain time of day, only the few distinct days are left to Python."""
    parts = pc.extract_regex(cells, r"^(?P<day>[^:]*\d) (?P<clock>(?:[01]\d|2[0-3]):[0-5]\d(?::[0-5]\d)?)$")
    if parts.null_count:
        return None
    days = parts.field("day").dictionary_encode()
    midnights = [converter.value(f"{day} 00:00") for day in days.dictionary.to_pylist()]
    if None in midnights:
        return None
    clocks = pc.binary_join_element_wise(_filler("time"), parts.field("clock"), arrow.string(" "))
    return Column(
        "time", np.array(midnights, np.int64)[arrow.numbers(days.indices, np.int32)] + _cast(clocks, "time")[0]
    )


def _filler(kind: str) -> pa.Scalar:
    return arrow.string("0" if kind in ("int", "float") else "1970-01-01")


def _dtype(kind: str) -> type:
    return np.float64 if kind == "float" else np.int64


def _with_points(cells: pa.Array) -> pa.Array:
    _, offsets, data = cells.buffers()
    swapped = pa.py_buffer(bytes(data or b"").translate(_SWAPPED_MARKS))
    return pa.Array.from_buffers(pa.string(), len(cells), [None, offsets, swapped], offset=cells.offset)


def _cast(cells: pa.Array, kind: str) -> tuple[Array, Array]:
    """The values, and where pyarrow may have been more lenient than cells.py is."""
    if kind == "date":
        data = arrow.numbers(cells.cast(pa.date32()), np.int32) * np.int64(MICROSECONDS_A_DAY)
        return data, data < _FIRST_MOMENT
    if kind == "time":
        has_zone = len(cells) and any(mark in cells[0].as_py()[10:] for mark in "Z+-")
        data = arrow.numbers(cells.cast(pa.timestamp("us", "UTC" if has_zone else None)), np.int64)
        return data, data < _FIRST_MOMENT
    data = arrow.numbers(cells.cast(pa.float64() if kind == "float" else pa.int64()), _dtype(kind))
    lengths, (first, second) = lengths_and_starts(cells, count=2)
    odd = (first == ord("+")) | ((first == ord("0")) & (lengths > 1) & (second != ord(".")))
    return data, odd | ~(np.abs(data) < EXACT_IN_FLOAT) if kind == "float" else odd


def _patched(kind: str, data: Array, rows: Array | None, cells: pa.Array, converter: Converter) -> Column:
    """With Python's values for these rows, or for all."""
    encoded = (cells if rows is None else cells.take(arrow.from_numpy(rows))).dictionary_encode()
    values = [converter.value(cell) for cell in _trimmed(encoded.dictionary.to_pylist())]
    codes, where = arrow.numbers(encoded.indices, np.int32), slice(None) if rows is None else rows
    gap = np.nan if kind == "float" else 0
    data[where] = np.array([gap if value is None else value for value in values], data.dtype)[codes]
    if None not in values:
        return Column(kind, data)
    present = np.ones(len(data), bool)
    present[where] = np.array([value is not None for value in values])[codes]
    return Column(kind, data, present)


def _trimmed(cells: Sequence[str]) -> list[str]:
    return [cell.strip(" ") for cell in cells]


def text_column(cells: pa.Array, converter: Converter, may_trim: bool) -> Column:
    encoded = cells.dictionary_encode()
    distinct = encoded.dictionary.to_pylist()
    trimmed = _trimmed(distinct)
    if trimmed != distinct and not may_trim:
        raise ValueError
    codes, dictionary = converter.coded(trimmed)
    return Column("text", np.array(codes, np.uint32).take(arrow.numbers(encoded.indices, np.int32)), None, dictionary)


def plain_column(cells: pa.Array, kind: str) -> Column:
    """Of cells that are all plain or null."""
    data, odd = _cast(cells.fill_null(_filler(kind)) if cells.null_count else cells, kind)
    if odd.any():
        raise ValueError
    return Column(kind, data, arrow.validity(cells))


def typed_column(values: pa.Array, kind: str) -> Column:
    """Of cells that pyarrow has converted, none of which has a plus or a leading zero."""
    present = arrow.validity(values)
    data = arrow.numbers(values, np.int32 if kind == "date" else _dtype(kind))
    data = data if present is None else np.where(present, data, 0)
    data = data * np.int64(MICROSECONDS_A_DAY) if kind == "date" else data
    if kind == "float" and not -EXACT_IN_FLOAT < data.min() <= data.max() < EXACT_IN_FLOAT:
        raise ValueError
    if kind in ("date", "time") and data.min() < _FIRST_MOMENT:
        raise ValueError
    return Column(kind, np.where(present, data, np.nan) if kind == "float" and present is not None else data, present)
