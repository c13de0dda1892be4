"""The arguments and results of launches, as trials.flow describes them, and how two outcomes differ."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

DTYPES = {"bool": "?", "u8": "u1", "i32": "i4", "u32": "u4", "int": "i8", "u64": "u8", "f32": "f4", "float": "f8"}

Path = tuple[int | str, ...]  # an argument's position, and then the names of fields
Axes = int | list[int] | None  # a grid or a block


@dataclass(frozen=True)
class Leaf:
    """An array, or a scalar, whose `shape` is empty. `data` is flat, and is text unless `element` is in DTYPES."""

    element: str
    shape: tuple[int, ...]
    data: NDArray[Any]

    @property
    def form(self) -> str:
        return f"[{self.element}] of {' x '.join(map(str, self.shape))}" if self.shape else self.element


def leaves_of(described: list[dict[str, Any]]) -> dict[Path, Leaf]:
    """It copies their data out of the program's memory."""
    return dict(leaf for at, own in enumerate(described) for leaf in _leaves((at,), own))


def _leaves(path: Path, described: dict[str, Any]) -> Iterator[tuple[Path, Leaf]]:
    if "fields" in described:
        for name, own in described["fields"].items():
            yield from _leaves((*path, name), own)
    else:
        data = () if described["data"] is None else described["data"]
        flat = np.array(data, DTYPES.get(described["element"], str)).reshape(-1)
        yield path, Leaf(described["element"], tuple(described["shape"]), flat)


@dataclass(frozen=True)
class Outcome:
    """After an error the rest is not defined."""

    error: str
    result: dict[Path, Leaf]
    arguments: dict[Path, Leaf]
    printed: str


def label(path: Path, names: list[str]) -> str:
    return ".".join([names[int(path[0])], *map(str, path[1:])])


def difference(found: Outcome, expected: Outcome, names: list[str]) -> tuple[str, str] | None:
    """What differs, and then the values. Floats must have the same bits, but any NaN is as good as another."""
    if found.error != expected.error:
        what = "another error" if found.error and expected.error else "an error" if found.error else "no error"
        return f"it gives {what}", f"{found.error or 'none'}, where the original gives {expected.error or 'none'}"
    if expected.error:
        return None
    if found.printed != expected.printed:
        return "it prints something else", ""
    if detail := leaf_difference(found.result[0,], expected.result[0,]):
        return "its result differs", detail
    for path, leaf in expected.arguments.items():
        if detail := leaf_difference(found.arguments[path], leaf):
            return f"it leaves other values in {label(path, names)}", detail
    return None


def leaf_difference(found: Leaf, expected: Leaf) -> str:
    if found.form != expected.form:
        return f"{found.form}, not {expected.form}"
    differs = found.data != expected.data
    if expected.data.dtype.kind == "f":
        differs |= np.signbit(found.data) != np.signbit(expected.data)
        differs &= ~(np.isnan(found.data) & np.isnan(expected.data))
    if not differs.any():
        return ""
    at = int(differs.argmax())
    return f"element {at} is {found.data[at]}, not {expected.data[at]}"
