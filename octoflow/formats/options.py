"""The named arguments of tap and read_csv, checked."""

from __future__ import annotations

import codecs
import os

TYPE_CHECKING = False  # importing typing costs start-up time
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

STANDARD_STREAM = "-"
TYPES = ("bool", "int", "float", "text", "date", "time")
_FORMATS = {"csv": "csv", "txt": "csv", "dat": "csv", "log": "csv", "": "csv", "tsv": "tsv", "tab": "tsv"}
_FORMATS |= {"jsonl": "jsonl", "ndjson": "jsonl", "parquet": "parquet", "pq": "parquet", "npy": "npy"}


def format_of(path: str, named: str | None) -> str:
    extension = named or os.path.splitext(path.lower().removesuffix(".gz"))[1][1:]
    if extension not in _FORMATS:
        formats = ", ".join(dict.fromkeys(_FORMATS.values()))
        advice = "" if named else '; save it as one of those, or name its format, as in format="csv"'
        raise ValueError(f'{path}: "{extension}" is not among the data formats ({formats}){advice}')
    return _FORMATS[extension]


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 0


def _are_strings(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _is_encoding(value: object) -> bool:
    try:
        return isinstance(value, str) and codecs.lookup(value)._is_text_encoding
    except LookupError:
        return False


_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "format": (lambda value: isinstance(value, str), "a string"),
    "columns": (lambda value: _are_strings(value) and 0 < len(value) == len(set(value)), "an array of distinct names"),
    "types": (
        lambda value: isinstance(value, dict) and all(kind in TYPES for kind in value.values()),
        f"a map from column names to {', '.join(TYPES)}",
    ),
    "header": (lambda value: isinstance(value, bool), "true or false"),
    "names": (_are_strings, "an array of strings"),
    "skip": (_is_count, "a number of lines"),
    "footer": (_is_count, "a number of lines"),
    "separator": (
        lambda value: isinstance(value, str) and len(value.encode()) == 1 and value not in '"\r\n',
        "one ASCII character",
    ),
    "decimal": (lambda value: value in (".", ","), '"." or ","'),
    "dates": (lambda value: value in ("dmy", "mdy"), '"dmy" or "mdy"'),
    "missing": (_are_strings, "an array of strings"),
    "encoding": (_is_encoding, 'the name of an encoding, such as "windows-1252"'),
    "follow": (lambda value: isinstance(value, int | float) and value >= 0, "true, or a number of seconds"),
    "chunk": (lambda value: _is_count(value) and value > 0, "a number of rows"),
}


class Options:
    """An option that was not given is None."""

    format: str | None = None
    columns: list[str] | None = None
    types: dict[str, str] | None = None
    header: bool | None = None
    names: list[str] | None = None
    skip: int | None = None
    footer: int | None = None
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: list[str] | None = None
    encoding: str | None = None
    follow: float | None = None
    chunk: int | None = None

    def __init__(self, given: dict[str, Any]) -> None:
        self._given = {name: value for name, value in given.items() if value is not None}
        for name, value in self._given.items():
            is_valid, wanted = _RULES[name]
            if not is_valid(value):
                raise ValueError(f"{name}= must be {wanted}")
            setattr(self, name, value)

    def allow_only(self, names: str, format_name: str) -> None:
        for name in self._given:
            if name not in ("format", "chunk", *names.split()):
                raise ValueError(f"{name}= does not apply to {format_name}")

    def require_known(self, path: str, names: list[str]) -> None:
        for name in [*(self.columns or ()), *(self.types or ())]:
            if name not in names:
                raise ValueError(f'{path} has no column "{name}"; its columns are {", ".join(names)}')
