"""Inputs on which a rewrite must agree with its kernel, made from the program's real launches.

Lengths, int arguments and grid axes that are equal in a launch stay equal when it is resized, and a product of two
stays their product. Otherwise nearly every input would fail at once, and say little. The same inputs come each time.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octoflow.tuning.values import DTYPES, Axes, Leaf, Path, label

_SIZES = (0, 1, 2, 3, 4, 7, 33, 129, 1000)
_EDGE_SIZE = 6  # so that one edge value's error hides little else
_MOST_ELEMENTS = 1 << 22  # of an input that is larger than the real one
_MOST_LITERALS = 24
_FLAVOURS = {"like": "values like the program's", "small": "small values", "wide": "values of every magnitude"}


@dataclass(frozen=True)
class Case:
    """A kept launch with `changes` to its arguments. `words` say what it is, and hold none of the program's data."""

    launch: int
    words: str
    grid: Axes
    changes: dict[Path, Leaf] = field(default_factory=dict)


class Inputs:
    """For one launch. `types` are the parameters' annotations, which are wider than what was passed, or as wide."""

    def __init__(self, real: Case, block: Axes, leaves: dict[Path, Leaf], names: list[str], types: list[str]) -> None:
        self._real = real
        self._names = names
        self._tile = math.lcm(*block) if isinstance(block, list) and len(block) > 1 else 1
        self._leaves = {path: _declared(own, path, types) for path, own in leaves.items() if own.element in DTYPES}
        lengths = {length for own in self._leaves.values() for length in own.shape} | set(_listed(real.grid))
        counts = {int(own.data[0]) for own in self._leaves.values() if _is_count(own)}
        self._products: dict[int, tuple[int, int]] = {}
        for low, high in combinations_with_replacement(sorted(own for own in lengths | counts if own > 1), 2):
            if low * high in lengths and (low in counts or high in lengths):
                self._products[low * high] = low, high
        factors = {factor for pair in self._products.values() for factor in pair}
        self._bases = sorted((lengths | factors) - self._products.keys())
        self._random = np.random.default_rng(real.launch)

    def at_real_size(self) -> Iterator[Case]:
        yield self._real
        for flavour, words in _FLAVOURS.items():
            yield self._case(None, flavour, f"the program's shapes and {words}")

    def others(self, literals: set[float]) -> Iterator[Case]:
        """With every length changed, and again with only the longest, since the others may be of tables or bins."""
        yield from self._resized_cases(literals)
        if len(self._bases) > 1:
            longest = copy(self)
            longest._bases = self._bases[-1:]
            yield from longest._resized_cases(literals)

    def _resized_cases(self, literals: set[float]) -> Iterator[Case]:
        chosen = sorted(literals, key=abs)[-_MOST_LITERALS:]
        beyond = {int(own) + step for own in chosen if 8 <= own < _MOST_ELEMENTS for step in (0, 1)}
        for size in sorted({*_SIZES, *beyond, 2 * max(self._bases, default=0) + 1}):
            if self._elements(size) <= _MOST_ELEMENTS:
                for flavour, words in _FLAVOURS.items() if size in _SIZES else [("like", _FLAVOURS["like"])]:
                    yield self._case(size, flavour, f"size {size} and {words}")
        for path, leaf in self._leaves.items():
            name = label(path, self._names)
            for edge in _edges(leaf.data.dtype, chosen):
                yield self._with_edge(path, edge, f"{edge} in {name}")
            for step, words in ((-1, "shorter"), (1, "longer")) if leaf.shape else ():
                case = self._case(_EDGE_SIZE, "small", f"{name} {words} than usual")
                rows, *rest = case.changes[path].shape
                case.changes[path] = self._made(leaf, (max(rows + step, 0), *rest), "small", _EDGE_SIZE)
                yield case
        for _ in range(8):
            yield self._case(_EDGE_SIZE, "edges", "edge values throughout")

    def _with_edge(self, path: Path, edge: Any, words: str) -> Case:
        case = self._case(_EDGE_SIZE, "like", words)
        case.changes[path].data[:: 2 if case.changes[path].shape else 1] = edge
        return case

    def _resized(self, length: int, size: int | None) -> int:
        if size is not None and length in self._products:
            return math.prod(self._resized(factor, size) for factor in self._products[length])
        if size is None or length not in self._bases:
            return length
        apart = self._bases.index(length) if size <= _EDGE_SIZE or size in _SIZES else 0  # so that mixed axes show
        return math.ceil((size + apart) / self._tile) * self._tile

    def _elements(self, size: int) -> int:
        shapes = [*(own.shape for own in self._leaves.values()), _listed(self._real.grid)]
        return sum(math.prod(self._resized(length, size) for length in shape) for shape in shapes)

    def _case(self, size: int | None, flavour: str, words: str) -> Case:
        changes = {}
        for path, leaf in self._leaves.items():
            if _is_count(leaf) and int(leaf.data[0]) in (*self._bases, *self._products):
                changes[path] = Leaf(leaf.element, (), _cast([self._resized(int(leaf.data[0]), size)], leaf.data.dtype))
            else:
                changes[path] = self._made(leaf, tuple(self._resized(own, size) for own in leaf.shape), flavour, size)
        grid = [self._resized(length, size) for length in _listed(self._real.grid)]
        return Case(self._real.launch, words, grid or None, changes)

    def _made(self, real: Leaf, shape: tuple[int, ...], flavour: str, size: int | None) -> Leaf:
        random, count, dtype = self._random, math.prod(shape), real.data.dtype
        values: NDArray[Any]
        if flavour == "like" and real.data.size:
            values = random.choice(real.data, count)
            if size and shape and dtype.kind in "iu" and 0 <= real.data.min() <= real.data.max() < max(self._bases):
                values = _cast(values.astype("i8") % size, dtype)  # they may be indices
        elif flavour == "edges" or dtype.kind == "b":
            values = random.choice(_edges(dtype, []), count)
        elif dtype.kind == "f":
            values = random.normal(size=count) * (10.0 ** random.uniform(-12, 12, count) if flavour == "wide" else 3)
        elif flavour == "wide":
            values = random.integers(-(1 << 30), 1 << 30, count) >> random.integers(0, 30, count)
        else:
            values = random.integers(0, min(size or 20, 20), count)
        return Leaf(real.element, shape, _cast(values, dtype))


def _declared(leaf: Leaf, path: Path, types: list[str]) -> Leaf:
    element = types[int(path[0])].strip("[] ") if len(path) == 1 else ""
    return Leaf(element, leaf.shape, _cast(leaf.data, np.dtype(DTYPES[element]))) if element in DTYPES else leaf


def _cast(values: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(dtype)


def _listed(axes: Axes) -> list[int]:
    return [] if axes is None else [*map(int, axes)] if isinstance(axes, list) else [int(axes)]


def _is_count(leaf: Leaf) -> bool:
    return not leaf.shape and leaf.data.dtype.kind in "iu"


def _edges(dtype: np.dtype[Any], literals: list[float]) -> NDArray[Any]:
    near = [sign * own + step for own in literals for sign, step in ((1, 0), (1, 1), (1, -1), (-1, 0))]
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        limits = [float(own) for own in (info.max, info.min, info.tiny, info.smallest_subnormal, 1 + info.eps)]
        plain = dict.fromkeys([1.0, -1.0, 0.5, -2.5, *limits, *map(float, filter(None, near))])
        return _cast([0.0, -0.0, math.inf, -math.inf, math.nan, *plain], dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    whole = [0, 1, 2, -1, -2, -7, 255, 256, 1 << 31, (1 << 32) + 1, (1 << 53) + 1, low, low + 1, high - 1, high]
    return np.array([*dict.fromkeys(int(own) for own in [*whole, *near] if low <= own <= high)], dtype)
