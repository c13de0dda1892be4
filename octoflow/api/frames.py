"""Arrow's and pandas's columns and tables, to and from the language's."""

from __future__ import annotations

from typing import Any

import numpy as np

from octoflow.api.kinds import Mismatch
from octoflow.formats.chunks import Column, require_pyarrow


def is_table(value: Any) -> bool:
    return hasattr(value, "columns")


def column_values(column: Any) -> Any:
    """An array, or a list if the column has text, or gaps that NaN cannot stand for."""
    if isinstance(getattr(column, "dtype", None), np.dtype) and column.dtype.kind in "biuf":
        return column.to_numpy()
    own = _column(column)
    if own.kind == "text" or own.present is not None:
        return own.values()
    values = own.data.view()
    values.flags.writeable = False
    return values


def table_columns(table: Any) -> tuple[list[str], list[Column]]:
    """A frame's index counts as columns if it has a name."""
    if hasattr(table, "column_names"):
        return list(table.column_names), [_column(column) for column in table.columns]
    frame = table.reset_index() if any(name is not None for name in table.index.names) else table
    return [str(name) for name in frame.columns], [_column(column) for _, column in frame.items()]


def _column(values: Any) -> Column:
    require_pyarrow("A table or a column")
    import pyarrow as pa

    from octoflow.formats import arrow
    from octoflow.formats.arrow_columns import from_arrow

    try:
        array = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
        return from_arrow(arrow.joined(array) if isinstance(array, pa.ChunkedArray) else array)
    except (ValueError, pa.ArrowException) as error:
        raise Mismatch("numbers, text or times in microseconds", f"a column that fails with: {error}") from None


def table_from(names: list[str], columns: list[Column], as_pandas: bool) -> Any:
    require_pyarrow("A table")
    import pyarrow as pa

    from octoflow.formats.arrow_columns import to_arrow

    table = pa.table([to_arrow(column) for column in columns], names=names)
    if not as_pandas:
        return table
    import pandas as pd

    frame = table.to_pandas()
    for name, column in zip(names, table.columns, strict=True):
        if column.null_count and pa.types.is_integer(column.type):  # floats would round them
            frame[name] = column.cast(pa.int64()).to_pandas(types_mapper=lambda _: pd.Int64Dtype())
    return frame
