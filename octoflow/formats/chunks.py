"""What readers give and writers take."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator

from octoflow.services import Handle

TYPE_CHECKING = False  # importing typing costs start-up time
if TYPE_CHECKING:
    from typing import Any

    from octoflow.formats.progress import Progress

EXACT_IN_FLOAT = 2**53
MICROSECONDS_A_DAY = 86_400_000_000


class Column:
    """`kind` is null, bool, int, float, text, date or time, and `data` is a buffer with an element for each row.

    Text is codes into `dictionary`, which starts with None. Dates and times are microseconds since 1970. A missing
    value is NaN in floats, code 0 in text, and otherwise false in `present`, which is None if there are no gaps.
    """

    __slots__ = ("data", "dictionary", "kind", "present")

    def __init__(self, kind: str, data: Any, present: Any = None, dictionary: Any = None) -> None:
        self.kind = kind
        self.data = data
        self.present = present
        self.dictionary = dictionary

    def rows(self, start: int, stop: int) -> Column:
        present = None if self.present is None else self.present[start:stop]
        return Column(self.kind, self.data[start:stop], present, self.dictionary)

    def copy(self) -> Column:
        import numpy

        present = None if self.present is None else numpy.array(self.present)
        return Column(self.kind, numpy.array(self.data), present, self.dictionary)

    def values(self) -> list[Any]:
        values: list[Any] = self.data.tolist()
        if self.kind == "text":
            return [self.dictionary[code] for code in values]
        if self.present is not None:
            return [value if is_there else None for value, is_there in zip(values, self.present.tolist(), strict=True)]
        return values


class Chunk:
    """Some rows of a table; or, if `names` is None, of an array, which is the one column and may have more axes."""

    __slots__ = ("columns", "names")

    def __init__(self, names: list[str] | None, columns: list[Column]) -> None:
        self.names = names
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns[0].data) if self.columns else 0

    def pieces(self, most_rows: int) -> Iterator[Chunk]:
        """At least one."""
        for start in range(0, len(self) or 1, most_rows):
            yield Chunk(self.names, [column.rows(start, start + most_rows) for column in self.columns])


class Retyped(Exception):
    """A late cell has changed a column's type, so the chunks given so far were wrong. The message says which."""


class Source(Handle):
    """A file or a pipe that is open for reading."""

    size: int | None = None  # about how many bytes it holds, unless it is still being written
    is_settled = True  # whether its columns' types are final
    counts_rows = False  # whether `estimate_rows` is exact

    def estimate_rows(self) -> int:
        """Of a file, from its start alone."""
        raise NotImplementedError

    def can_rewind(self) -> bool:
        return True

    def chunks(self, progress: Progress | None = None) -> Iterator[Chunk]:
        """From the first row on, and at least one. It may raise Retyped, unless the source is settled."""
        raise NotImplementedError


def require_pyarrow(purpose: str) -> None:
    if not has_pyarrow():
        raise ValueError(f"{purpose} needs pyarrow; install OctoFlow's `data` extra, or pip install pyarrow")


def has_pyarrow() -> bool:
    if "pyarrow" in sys.modules:
        return sys.modules["pyarrow"] is not None
    # Its default allocator keeps far more than is in use, for each thread.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    try:
        import pyarrow  # noqa: F401
    except ImportError:
        return False
    return True
