"""The same bytes as Dialect.encode, for many rows and without holding the GIL."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from octoflow.formats.arrow_columns import to_arrow
from octoflow.formats.chunks import Column
from octoflow.formats.text_out import Dialect

Array = np.ndarray[Any, Any]

# Between these pyarrow writes a float as OctoFlow prints it.
_LEAST_PLAIN, _MOST_PLAIN = 1.1e-6, 9.9e9
_MOST_WHOLE = 1e15
_YEARS = -62135596800 * 10**6, 253402300800 * 10**6  # from 1 to 9999


def encode(dialect: Dialect) -> memoryview:
    cells = [_cells(dialect, column) for column in dialect.columns]
    cells = [own.fill_null(dialect.gap) if own.null_count else own for own in cells]
    if dialect.is_json:
        parts = [part for pair in zip(dialect.openings, cells, strict=True) for part in pair]
        rows = pc.binary_join_element_wise(*parts, dialect.closing, "")
    else:
        last = pc.binary_join_element_wise(cells[-1], dialect.closing, "")
        rows = pc.binary_join_element_wise(*cells[:-1], last, dialect.openings[-1]) if len(cells) > 1 else last
    offsets = np.frombuffer(rows.buffers()[1], np.int32, len(rows) + 1)
    if not dialect.is_json and (offsets[1:] - offsets[:-1] == len(dialect.blank_row)).any():
        rows = pc.if_else(pc.equal(rows, dialect.blank_row), dialect.instead_of_blank, rows)
        offsets = np.frombuffer(rows.buffers()[1], np.int32, len(rows) + 1)
    return memoryview(rows.buffers()[2]).cast("B")[offsets[0] : offsets[-1]]


def _cells(dialect: Dialect, column: Column) -> pa.Array:
    data = np.asarray(column.data)
    if column.kind == "float":
        return _floats(dialect, data)
    if column.kind == "text":
        if len(column.dictionary) > len(data):
            used, data = np.unique(data, return_inverse=True)
            column = Column("text", data, None, [column.dictionary[code] for code in used.tolist()])
        return pa.array(map(dialect.text, column.dictionary), pa.string()).take(data)
    if column.kind not in ("date", "time"):
        return to_arrow(column).cast(pa.string())
    if data.min() < _YEARS[0] or data.max() >= _YEARS[1]:
        return pa.array(dialect.cells(column), pa.string())
    moments = to_arrow(column)
    if column.kind == "time" and (has_fraction := data % 10**6 != 0).any():
        seconds = moments.cast(pa.timestamp("s"), safe=False).cast(pa.string())
        texts = pc.if_else(has_fraction, moments.cast(pa.string()), seconds)
    else:
        texts = (moments.cast(pa.timestamp("s")) if column.kind == "time" else moments).cast(pa.string())
    return pc.binary_join_element_wise('"', texts, '"', "") if dialect.is_json else texts


def _floats(dialect: Dialect, data: Array) -> pa.Array:
    size = np.abs(data)
    is_f32 = data.itemsize == 4
    is_whole = (size < (2**24 if is_f32 else _MOST_WHOLE)) & (data == np.rint(data))
    if is_whole.all():
        return pa.array(data.astype(np.int64)).cast(pa.string())
    texts = pa.array(data + 0).cast(pa.string())  # which makes -0 into 0
    is_odd = ~((size < _MOST_PLAIN) & ((size > _LEAST_PLAIN) | (size < 9e-8)))
    if not is_odd.any():
        return texts
    odd, codes = np.unique(data[is_odd], return_inverse=True)
    others = pa.array([dialect.number(number, is_f32) for number in odd.tolist()], pa.string())
    return pc.replace_with_mask(texts, pa.array(is_odd), others.take(codes))
