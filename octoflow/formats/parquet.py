"""Parquet files."""

import functools
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from octoflow.formats.arrow_columns import TYPES, from_arrow, to_arrow
from octoflow.formats.chunks import EXACT_IN_FLOAT, Chunk, Column, Source
from octoflow.formats.inputs import Input
from octoflow.formats.options import Options
from octoflow.formats.progress import Progress
from octoflow.formats.sinks import Encoder
from octoflow.formats.workers import ahead

_BATCH_CELLS = 1 << 18
_GROUP_CELLS = 1 << 20
_READ_BYTES = 1 << 18


class Parquet(Source):
    counts_rows = True

    def __init__(self, source: Input, options: Options) -> None:
        options.allow_only("columns types", "Parquet")
        self._input = source
        self._types = options.types or {}
        try:
            self._bytes = pa.PythonFile(source.file, "r")
            file = pyarrow.parquet.ParquetFile(self._bytes)
        except (pa.ArrowException, OSError):
            raise ValueError(f"{source.name} is not a Parquet file, or is cut short") from None
        self._metadata, self._schema = file.metadata, file.schema_arrow
        options.require_known(source.name, self._schema.names)
        self._names = options.columns or self._schema.names
        self.size = 8 * self._metadata.num_rows * len(self._names)

    def estimate_rows(self) -> int:
        return int(self._metadata.num_rows)

    def chunks(self, progress: Progress | None = None) -> Iterator[Chunk]:
        rows = 0
        for chunk in ahead(functools.partial(self._chunk, batch) for batch in self._batches()):
            rows += len(chunk)
            if progress:
                progress.show(rows, rows / max(self._metadata.num_rows, 1))
            yield chunk
        if not rows:
            yield self._chunk(pa.RecordBatch.from_pylist([], self._schema))

    def _batches(self) -> Iterator[pa.RecordBatch]:
        file = pyarrow.parquet.ParquetFile(
            self._bytes, metadata=self._metadata, buffer_size=_READ_BYTES, pre_buffer=False
        )
        rows = max(_BATCH_CELLS // max(len(self._names), 1), 1024)
        try:
            for group in range(self._metadata.num_row_groups):
                for batch in file.iter_batches(rows, [group], self._names):
                    self._input.require_unchanged()
                    yield batch
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{self._input.name} is damaged: {str(error).splitlines()[0]}") from None

    def _chunk(self, batch: pa.RecordBatch) -> Chunk:
        columns = [self._column(name, batch.column(name)) for name in self._names]
        is_array = len(columns) == 1 and columns[0].kind == "float"
        return Chunk(None if is_array else self._names, columns)

    def _column(self, name: str, values: pa.Array) -> Column:
        declared = self._types.get(name)
        try:
            if declared:
                values = values.cast(TYPES[declared], safe=not pa.types.is_timestamp(values.type))
            elif len(self._names) == 1 and pa.types.is_integer(values.type) and self._fits_floats():
                values = values.cast(pa.float64())
            return from_arrow(values)
        except pa.ArrowException as error:
            advice = "leave it out with columns=[...]"
            if pa.types.is_timestamp(values.type):
                advice = f'types={{"{name}": "time"}} cuts it to microseconds, and "int" keeps it whole'
            raise ValueError(f'{self._input.name}, column "{name}": {error}; {advice}') from None

    def _fits_floats(self) -> bool:
        """Whether the file vouches that its one wanted column has no whole number that a float would round."""
        index = [column.path for column in self._metadata.schema].index(self._names[0])
        groups = (self._metadata.row_group(group) for group in range(self._metadata.num_row_groups))
        ranges = [group.column(index).statistics for group in groups]
        return all(own and own.has_min_max and max(-own.min, own.max) <= EXACT_IN_FLOAT for own in ranges)

    def close(self) -> None:
        self._input.close()


class ParquetEncoder(Encoder):
    """The row groups are the same however the rows arrive."""

    def __init__(self) -> None:
        self._waiting: list[pa.Table] = []
        self._rows = 0
        self._writer: pyarrow.parquet.ParquetWriter | None = None

    def encode(self, chunk: Chunk) -> pa.Table:
        if chunk.names is not None:
            return pa.table([to_arrow(column.copy()) for column in chunk.columns], chunk.names)
        kind, data = chunk.columns[0].kind, np.asarray(chunk.columns[0].data)
        if data.ndim == 1:
            return pa.table([to_arrow(chunk.columns[0].copy())], ["column_1"])
        columns = [to_arrow(Column(kind, own.copy())) for own in data.T]
        return pa.table(columns, [f"column_{number + 1}" for number in range(len(columns))])

    def write(self, file: BinaryIO, encoded: pa.Table) -> None:
        self._waiting.append(encoded)
        self._rows += encoded.num_rows
        group = max(_GROUP_CELLS // max(encoded.num_columns, 1), 1024)
        if self._rows >= group:
            self._write_rows(file, self._rows - self._rows % group, group)

    def finish(self, file: BinaryIO) -> None:
        if self._rows or not self._writer:
            self._write_rows(file, self._rows, max(self._rows, 1))
        self.close()

    def _write_rows(self, file: BinaryIO, count: int, group: int) -> None:
        try:
            filled = [table for table in self._waiting if table.num_rows] or self._waiting[:1]
            table = pa.concat_tables(filled, promote_options="permissive")
            self._writer = self._writer or pyarrow.parquet.ParquetWriter(file, table.schema)
            self._writer.write_table(table[:count].cast(self._writer.schema).combine_chunks(), group)
        except pa.ArrowException as error:
            raise ValueError(f"a column changes its type part of the way ({error}); fix it with cast_types") from None
        self._waiting, self._rows = [table[count:]], self._rows - count

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.close()
