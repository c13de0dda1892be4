"""Columns to and from pyarrow's typed arrays."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.json

from octoflow.formats import arrow, arrow_cells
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
    present = None if column.present is None else np.asarray(column.present)
    if column.kind == "null":
        return pa.nulls(len(data))
    if column.kind == "text":
        return arrow.strings(["", *column.dictionary[1:]]).take(arrow.from_numpy(data, present=data != 0))
    if column.kind == "date":
        return arrow.from_numpy((data // MICROSECONDS_A_DAY).astype(np.int32), pa.date32(), present)
    if column.kind == "float":
        return arrow.from_numpy(data, present=~np.isnan(data))
    return arrow.from_numpy(data, TYPES["time"] if column.kind == "time" else None, present)


def from_arrow(values: pa.Array) -> Column:
    """Raises a ValueError rather than lose anything."""
    kind, types = values.type, pa.types
    if types.is_dictionary(kind):
        return from_arrow(values.dictionary_decode())
    if types.is_null(kind):
        return Column("null", np.zeros(len(values), np.int64), np.zeros(len(values), bool))
    if types.is_floating(kind):
        floats = values.cast(kind if kind.bit_width > 16 else pa.float32())
        return Column("float", _filled(floats, f"f{floats.type.byte_width}", np.nan))
    if types.is_boolean(kind):
        return Column("bool", arrow.flags(values), arrow.validity(values))
    if types.is_integer(kind):
        return Column("int", _filled(values.cast(pa.int64()), "i8", 0), arrow.validity(values))
    if types.is_timestamp(kind) or types.is_date(kind):
        moments = _filled(values.cast(pa.timestamp("us", getattr(kind, "tz", None))), "i8", 0)
        return Column("date" if types.is_date(kind) else "time", moments, arrow.validity(values))
    if types.is_duration(kind):
        ticks = from_arrow(values.view(pa.int64()).cast(pa.float64(), safe=False))
        return Column("float", ticks.data / {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit])
    if types.is_decimal(kind) and (kind.scale > 0 or kind.precision <= 18):
        # By way of its digits, since pyarrow's own cast does not round to the nearest.
        return from_arrow(values.cast(pa.string()).cast(pa.float64() if kind.scale > 0 else pa.int64()))
    if types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        values = pa.array([_json_text(value) for value in values.to_pylist()], pa.string())
    encoded = values.cast(pa.string()).dictionary_encode()
    codes = (_filled(encoded.indices, "i4", -1) + 1).astype(np.uint32)
    return Column("text", codes, None, [None, *encoded.dictionary.to_pylist()])


def _json_text(value: object) -> str | None:
    if value is None or not isinstance(value, list | dict):
        return None if value is None else str(value)
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def _filled(values: pa.Array, dtype: str, gap: float) -> arrow.Array:
    data, present = arrow.numbers(values, dtype), arrow.validity(values)
    return data if present is None else np.where(present, data, data.dtype.type(gap))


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
    return [_json_column(arrow.joined(table[name]), converter) for name, converter in converters.items()]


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
    elif kind == "float" and (np.abs(column.data) >= EXACT_IN_FLOAT).any():
        raise ValueError
    return column
