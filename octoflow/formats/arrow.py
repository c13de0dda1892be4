"""Between pyarrow's arrays and NumPy's, by their buffers.

pyarrow's own conversions import pandas wherever it is installed, which takes longer than reading 50 MB.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

Array = np.ndarray[Any, Any]


def numbers(values: pa.Array, dtype: type | str) -> Array:
    """A view, in which a null is any number."""
    size = np.dtype(dtype).itemsize
    return np.frombuffer(values.buffers()[1] or b"", dtype, len(values), size * values.offset)


def flags(values: pa.Array) -> Array:
    return _unpacked(values, 1)


def validity(values: pa.Array) -> Array | None:
    return _unpacked(values, 0) if values.null_count else None


def _unpacked(values: pa.Array, buffer: int) -> Array:
    bits = np.unpackbits(np.frombuffer(values.buffers()[buffer] or b"", np.uint8), bitorder="little")
    return bits[values.offset : values.offset + len(values)].view(bool)


def offsets(strings: pa.Array) -> Array:
    return np.frombuffer(strings.buffers()[1], np.int32, len(strings) + 1, 4 * strings.offset)


def from_numpy(data: Array, kind: pa.DataType | None = None, present: Array | None = None) -> pa.Array:
    stored = _packed(data) if data.dtype == bool else pa.py_buffer(np.ascontiguousarray(data))
    buffers = [None if present is None else _packed(present), stored]
    return pa.Array.from_buffers(kind or pa.from_numpy_dtype(data.dtype), len(data), buffers)


def _packed(bools: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(bools, bitorder="little"))


def strings(texts: Iterable[str]) -> pa.Array:
    encoded = list(map(str.encode, texts))
    ends = np.cumsum([0, *map(len, encoded)])
    if ends[-1] >= 2**31:
        raise ValueError("a column has over 2 GiB of text in one chunk")
    buffers = [None, pa.py_buffer(ends.astype(np.int32)), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def string(text: str) -> pa.Scalar:
    return strings([text])[0]


def joined(pieces: pa.ChunkedArray) -> pa.Array:
    return pieces.chunk(0) if pieces.num_chunks == 1 else pieces.combine_chunks()
