"""NumPy's .npy files: arrays of up to three axes, and tables as structured arrays. Pickled objects are never loaded."""

import functools
import math
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from octoflow.formats.chunks import Chunk, Column, Source
from octoflow.formats.inputs import Input
from octoflow.formats.options import Options
from octoflow.formats.progress import Progress
from octoflow.formats.sinks import Encoder
from octoflow.formats.workers import ahead

Array = np.ndarray[Any, Any]

CHUNK_BYTES = 4 << 20
_MOST_AXES = 3


class Npy(Source):
    counts_rows = True

    def __init__(self, source: Input, options: Options) -> None:
        options.allow_only("columns", ".npy files")
        self._input = source
        try:
            self._start = source.file.tell()
            is_first_version = npy.read_magic(source.file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            shape, self._is_fortran, self._dtype = read_header(source.file)
        except (ValueError, EOFError, SyntaxError):
            raise ValueError(f"{source.name} is not a .npy file") from None
        self._start = source.file.tell() - self._start
        self._shape = shape or (1,)
        self._row_bytes = math.prod(self._shape[1:]) * self._dtype.itemsize
        self.size = self._shape[0] * self._row_bytes
        fields = list(self._dtype.names or ())
        options.require_known(source.name, fields)
        self._names = options.columns or fields
        kinds = {self._dtype[name].kind for name in self._names} or {self._dtype.kind}
        if not kinds <= set("biufUSM") or len(self._shape) > (_MOST_AXES if kinds <= set("biuf") and not fields else 1):
            raise ValueError(f"{source.name} holds {self._dtype} in the shape {shape}, which no array or table can")
        if self._start + self.size > (source.size or 0):
            raise ValueError(f"{source.name} is cut short")

    def estimate_rows(self) -> int:
        return int(self._shape[0])

    def chunks(self, progress: Progress | None = None) -> Iterator[Chunk]:
        rows, step = self._shape[0], max(CHUNK_BYTES // max(self._row_bytes, 1), 1)
        jobs = (functools.partial(self._chunk, start, min(step, rows - start)) for start in range(0, rows or 1, step))
        for number, chunk in enumerate(ahead(jobs, rows > step)):
            if progress:
                progress.show(number * step, number * step / max(rows, 1))
            yield chunk

    def _chunk(self, start: int, rows: int) -> Chunk:
        if self._is_fortran and len(self._shape) > 1:
            size, count = self._dtype.itemsize, math.prod(self._shape[1:])
            runs = b"".join(self._read((run * self._shape[0] + start) * size, rows * size) for run in range(count))
            data = np.frombuffer(runs, self._dtype).reshape((rows, *self._shape[1:]), order="F")
        else:
            data = np.frombuffer(self._read(start * self._row_bytes, rows * self._row_bytes), self._dtype)
            data = data.reshape((rows, *self._shape[1:]))
        if self._names:
            return Chunk(self._names, [_column(data[name]) for name in self._names])
        return Chunk(None if data.dtype.kind in "biuf" else ["column_1"], [_column(data)])

    def _read(self, offset: int, size: int) -> bytes:
        return self._input.read(self._start + offset, size) or b""

    def close(self) -> None:
        self._input.close()


def _column(data: Array) -> Column:
    kind, size = data.dtype.kind, data.dtype.itemsize
    if kind in "US":
        texts, codes = np.unique(np.char.decode(data) if kind == "S" else data, return_inverse=True)
        return Column("text", (codes + 1).astype(np.uint32), None, [None, *texts.tolist()])
    if kind == "M":
        moments, present = data.astype("M8[us]"), ~np.isnat(data)
        if (moments != data)[present].any():
            raise ValueError("a time is finer than a microsecond; save it as int64")
        is_date = np.datetime_data(data.dtype)[0] in "YMWD"
        return Column("date" if is_date else "time", moments.view(np.int64), None if present.all() else present)
    if kind == "f":
        return Column("float", np.ascontiguousarray(data, np.float32 if size <= 4 else np.float64))
    if kind == "b":
        return Column("bool", data.view(np.uint8) != 0)
    is_native = size >= 4 or (kind, size) == ("u", 1)
    return Column("int", np.ascontiguousarray(data, f"{kind}{size}" if is_native else np.int64))


class NpyEncoder(Encoder):
    """The header is written last, when the rows have been counted."""

    most_axes = _MOST_AXES

    def __init__(self) -> None:
        self._first: Array | None = None  # none of its rows, for their type and shape
        self._rows = 0

    def encode(self, chunk: Chunk) -> Array:
        fields = [_field(name, column) for name, column in zip(chunk.names or [""], chunk.columns, strict=True)]
        if chunk.names is None:
            return fields[0]
        rows = np.empty(len(chunk), [(name, field.dtype) for name, field in zip(chunk.names, fields, strict=True)])
        for name, field in zip(rows.dtype.names or (), fields, strict=True):
            rows[name] = field
        return rows

    def write(self, file: BinaryIO, encoded: Array) -> None:
        if self._first is None or not self._rows:
            self._first = encoded[:0].copy()
            file.seek(0)
            file.write(self._header(self._first))
            file.truncate()
        if len(encoded):
            if not np.can_cast(encoded.dtype, self._first.dtype) or encoded.shape[1:] != self._first.shape[1:]:
                raise ValueError(f"the rows change from {self._first.dtype} to {encoded.dtype} part of the way")
            file.write(np.ascontiguousarray(encoded, self._first.dtype).reshape(-1).view(np.uint8).data)
            self._rows += len(encoded)

    def finish(self, file: BinaryIO) -> None:
        if self._first is not None:
            file.seek(0)
            file.write(self._header(self._first))

    def _header(self, first: Array) -> bytes:
        """Its length does not depend on the number of rows."""
        shape = (self._rows, *first.shape[1:])
        text = ascii({"descr": npy.dtype_to_descr(first.dtype), "fortran_order": False, "shape": shape})
        longest = len(text) - len(str(self._rows)) + 20
        version, length_bytes = (1, 2) if longest < 65000 else (2, 4)
        size = longest + -(npy.MAGIC_LEN + length_bytes + longest) % npy.ARRAY_ALIGN
        return npy.magic(version, 0) + size.to_bytes(length_bytes, "little") + f"{text:{size - 1}}\n".encode()


def _field(name: str, column: Column) -> Array:
    data = np.asarray(column.data)
    gaps = np.zeros(len(data), bool) if column.present is None else ~np.asarray(column.present)
    subject = f'column "{name}"' if name else "the array"
    if column.kind == "text":
        raise ValueError(f"{subject} is text, which .npy cannot hold; drop it, or write Parquet")
    if column.kind in ("date", "time"):
        moments = np.where(gaps, np.datetime64("NaT", "us"), data.view("M8[us]"))
        return moments.astype("M8[D]") if column.kind == "date" else moments
    if column.kind == "null":
        return np.full(len(data), np.nan)
    if column.kind != "float" and gaps.any():
        raise ValueError(f"{subject} has gaps, which in .npy only floats can; use fill_null or cast_types")
    return data
