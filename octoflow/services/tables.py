"""CSV files as arrays of rows. They are read and written as tap and emit do."""

from typing import Any

from octoflow.formats.cells import moment_text
from octoflow.formats.chunks import Chunk, Column, Retyped
from octoflow.formats.delimited import Delimited
from octoflow.formats.inputs import open_input
from octoflow.formats.options import Options
from octoflow.formats.text_out import csv_text, number_text
from octoflow.services import Bridge, type_name
from octoflow.services.files import write_file


def _read(bridge: Bridge, path: str, options: Options, purpose: str) -> list[Chunk]:
    source = open_input(bridge, path)
    try:
        reader = Delimited(source, options, "\t" if path.lower().endswith(".tsv") else ",", purpose)
        while True:
            try:
                return list(reader.chunks())
            except Retyped:
                continue
    finally:
        source.close()


def read_csv(bridge: Bridge, path: str, given: dict[str, Any]) -> list[dict[str, object]]:
    return [
        dict(zip(chunk.names or (), row, strict=True))
        for chunk in _read(bridge, path, Options(given), "rows")
        for row in zip(*map(_cells, chunk.columns), strict=True)
    ]


def _cells(column: Column) -> list[Any]:
    """Only numbers are more than text here. Dates and bools are spelt in one way."""
    values = column.values()
    if column.kind in ("int", "float"):
        return values
    if column.kind in ("date", "time"):
        return ["" if value is None else moment_text(value, column.kind) for value in values]
    return ["" if value is None else value if column.kind == "text" else str(value).lower() for value in values]


def read_numbers(bridge: Bridge, path: str) -> list[float]:
    """Every cell of a file of numbers, row by row. A first row of words is a header."""
    values: list[float] = []
    for chunk in _read(bridge, path, Options({}), "numbers"):
        for row in zip(*(column.values() for column in chunk.columns), strict=True):
            values.extend(row)
    return values


def write_csv(bridge: Bridge, path: str, rows: list[object]) -> None:
    """Writes maps or records under a header of all their keys, or arrays as they are."""
    maps = [row for row in rows if isinstance(row, dict)]
    table = [list(row) for row in rows if isinstance(row, list | bytes)]
    if len(rows) not in (len(maps), len(table)):
        raise ValueError("the rows must be all maps or all arrays")
    if maps:
        names = list(dict.fromkeys(name for row in maps for name in row))
        table = [names, *([row.get(name) for name in names] for row in maps)]
    write_file(bridge, path, "".join((",".join(map(_cell, row)) or '""' * len(row)) + "\n" for row in table))


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, int):
        return str(value).lower()
    if isinstance(value, float):
        return number_text(value)
    if not isinstance(value, str):
        raise ValueError(f"a cell must be a string, number, bool or none, got {type_name(type(value))}")
    return csv_text(value)
