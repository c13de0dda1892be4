"""Columns to and from pyarrow's typed arrays."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from octoflow.formats import arrow_cells
from octoflow.formats.chunks import EXACT_IN_FLOAT, MICROSECONDS_A_DAY, Column
from octoflow.formats.columns import Converter

TYPES = {
    "null": pa.null(),
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "text": pa.string(),
    "date": pa.date32(),
    "time": pa.timestamp("us"),
}


def to_arrow(column: Column) -> pa.Array:
    """NaN becomes null, which is how other tools know a missing value."""
    data = np.asarray(column.data)
    gaps = None if column.present is None else ~np.asarray(column.present)
    if column.kind == "null":
        return pa.nulls(len(data))
    if column.kind == "text":
        return pa.array(column.dictionary, pa.string()).take(data)
    if column.kind == "date":
        return pa.array((data // MICROSECONDS_A_DAY).astype(np.int32), pa.date32(), mask=gaps)
    if column.kind == "float":
        return pa.array(data, mask=np.isnan(data))
    return pa.array(data, TYPES["time"] if column.kind == "time" else None, mask=gaps)


def from_arrow(values: pa.Array) -> Column:
    """Raises a ValueError rather than lose anything."""
    kind, types = values.type, pa.types
    if types.is_dictionary(kind):
        return from_arrow(values.dictionary_decode())
    if types.is_null(kind):
        return Column("null", np.zeros(len(values), np.int64), np.zeros(len(values), bool))
    if types.is_floating(kind):
        return Column("float", values.cast(kind if kind.bit_width > 16 else pa.float32()).to_numpy(False))
    if types.is_boolean(kind):
        return _with_gaps("bool", values, False)
    if types.is_integer(kind):
        return _with_gaps("int", values if kind == pa.uint64() else values.cast(pa.int64()), 0)
    if types.is_timestamp(kind) or types.is_date(kind):
        moments = values.cast(pa.timestamp("us", getattr(kind, "tz", None))).view(pa.int64())
        return _with_gaps("date" if types.is_date(kind) else "time", moments, 0)
    if types.is_duration(kind):
        ticks = from_arrow(values.view(pa.int64()).cast(pa.float64(), safe=False))
        return Column("float", ticks.data / {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit])
    if types.is_decimal(kind) and (kind.scale > 0 or kind.precision <= 18):
        # By way of its digits, since pyarrow's own cast does not round to the nearest.
        return from_arrow(values.cast(pa.string()).cast(pa.float64() if kind.scale > 0 else pa.int64()))
    if types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        values = pa.array([_json_text(value) for value in values.to_pylist()], pa.string())
    encoded = values.cast(pa.string()).dictionary_encode()
    codes = (encoded.indices.fill_null(-1).to_numpy() + 1).astype(np.uint32)
    return Column("text", codes, None, [None, *encoded.dictionary.to_pylist()])


def _json_text(value: object) -> str | None:
    if value is None or not isinstance(value, list | dict):
        return None if value is None else str(value)
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def _with_gaps(kind: str, values: pa.Array, filler: object) -> Column:
    present = values.is_valid().to_numpy(False) if values.null_count else None
    return Column(kind, values.fill_null(filler).to_numpy(False), present)


def read_json(block: bytes, converters: dict[str, Converter], has_all: bool) -> list[Column]:
    """As arrow_cells does for CSV. `has_all` says that any other key is news."""
    if not block.isascii():
        block.decode()
    kinds = {name: converter.reading.kind for name, converter in converters.items()}
    schema = pa.schema({name: TYPES["text" if kind in ("date", "time") else kind] for name, kind in kinds.items()})
    table = pyarrow.json.read_json(
        pa.BufferReader(block),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
        pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error" if has_all else "ignore"),
    )
    if table.num_rows != arrow_cells.count_lines(block):
        raise ValueError
    return [_json_column(arrow_cells.whole_array(table[name]), converter) for name, converter in converters.items()]


def _json_column(values: pa.Array, converter: Converter) -> Column:
    kind = converter.reading.kind
    if converter.spelling.missing:
        raise ValueError
    if kind in ("date", "time"):
        return arrow_cells.plain_column(values, kind)
    column = from_arrow(values)
    if kind == "text":
        codes, column.dictionary = converter.coded(["", *('"' + text for text in column.dictionary[1:])])
        column.data = np.array(codes, np.uint32).take(column.data)
    elif kind == "float" and pc.any(pc.greater_equal(pc.abs(values), float(EXACT_IN_FLOAT))).as_py():
        raise ValueError
    return column
