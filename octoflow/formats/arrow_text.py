"""The same bytes as Dialect.encode, for many rows and without holding the GIL."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from octoflow.formats import arrow
from octoflow.formats.arrow import Array, from_numpy, string, strings
from octoflow.formats.arrow_columns import to_arrow
from octoflow.formats.chunks import Column
from octoflow.formats.text_out import Dialect

# Between these pyarrow writes a float as OctoFlow prints it.
_LEAST_PLAIN, _MOST_PLAIN = 1.1e-6, 9.9e9
_MOST_WHOLE = 1e15
_YEARS = -62135596800 * 10**6, 253402300800 * 10**6  # from 1 to 9999


def encode(dialect: Dialect) -> memoryview:
    cells = [_cells(dialect, column) for column in dialect.columns]
    cells = [own.fill_null(string(dialect.gap)) if own.null_count else own for own in cells]
    if dialect.is_json:
        parts = [part for pair in zip(map(string, dialect.openings), cells, strict=True) for part in pair]
        rows = _joined(*parts, string(dialect.closing))
    else:
        # Each row gets a separator too many, which becomes its line feed.
        rows = _joined(*cells, string(""), between=dialect.openings[-1] or ",")
        np.frombuffer(rows.buffers()[2], np.uint8)[arrow.offsets(rows)[1:] - 1] = ord("\n")
        if (np.diff(arrow.offsets(rows)) == len(dialect.blank_row)).any():
            rows = pc.if_else(pc.equal(rows, string(dialect.blank_row)), string(dialect.instead_of_blank), rows)
    offsets = arrow.offsets(rows)
    return memoryview(rows.buffers()[2]).cast("B")[offsets[0] : offsets[-1]]


def _joined(*parts: pa.Array | pa.Scalar, between: str = "") -> pa.Array:
    return pc.binary_join_element_wise(*parts, string(between))


def _cells(dialect: Dialect, column: Column) -> pa.Array:
    data = np.asarray(column.data)
    if column.kind == "float":
        return _floats(dialect, data)
    if column.kind == "text":
        if len(column.dictionary) > len(data):
            used, data = np.unique(data, return_inverse=True)
            column = Column("text", data, None, [column.dictionary[code] for code in used.tolist()])
        return strings(map(dialect.text, column.dictionary)).take(from_numpy(data))
    if column.kind not in ("date", "time"):
        return to_arrow(column).cast(pa.string())
    if data.min() < _YEARS[0] or data.max() >= _YEARS[1]:
        return strings(dialect.cells(column))
    moments = to_arrow(column)
    if column.kind == "time" and (has_fraction := data % 10**6 != 0).any():
        seconds = moments.cast(pa.timestamp("s"), safe=False).cast(pa.string())
        texts = pc.if_else(from_numpy(has_fraction), moments.cast(pa.string()), seconds)
    else:
        texts = (moments.cast(pa.timestamp("s")) if column.kind == "time" else moments).cast(pa.string())
    return _joined(string('"'), texts, string('"')) if dialect.is_json else texts


def _floats(dialect: Dialect, data: Array) -> pa.Array:
    size = np.abs(data)
    is_f32 = data.itemsize == 4
    is_whole = (size < (2**24 if is_f32 else _MOST_WHOLE)) & (data == np.rint(data))
    if is_whole.all():
        return from_numpy(data.astype(np.int64)).cast(pa.string())
    texts = from_numpy(data + 0).cast(pa.string())  # which makes -0 into 0
    is_odd = ~((size < _MOST_PLAIN) & ((size > _LEAST_PLAIN) | (size < 9e-8)))
    if not is_odd.any():
        return texts
    odd, codes = np.unique(data[is_odd], return_inverse=True)
    others = strings(dialect.number(number, is_f32) for number in odd.tolist())
    return pc.replace_with_mask(texts, from_numpy(is_odd), others.take(from_numpy(codes)))
