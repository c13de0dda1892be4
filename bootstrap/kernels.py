"""Runs kernels: one thread after another, or, where there are barriers, a block's threads in turns as generators."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Generator, Iterable
from itertools import product, repeat
from typing import TYPE_CHECKING

from bootstrap.access import checked, get_item, set_item
from bootstrap.arithmetic import OPERATORS
from bootstrap.conversions import View, as_index, common_number_type, convert, literal, mismatch, number_as
from bootstrap.errors import FlowFault
from bootstrap.modules import Definition
from bootstrap.primitives import array_new, axes_of
from bootstrap.syntax import MAX_AXES
from bootstrap.types import ANY, ARRAY, NONE, Type, Value, items_of, shape_of, type_of, with_shape

if TYPE_CHECKING:
    from bootstrap.program import Program

DEFAULT_BLOCK = 128
MISSING = object()  # an argument left to its default
Axes = tuple[int, ...]
Thread = Generator[tuple[int, Value] | None, Value, Value]  # yields at a barrier; a pair asks for a shared array


def _coordinates(flat: int, axes: Axes) -> list[int]:
    return [flat // math.prod(axes[axis + 1 :]) % length for axis, length in enumerate(axes)]


def _flat(coordinates: Iterable[int], axes: Iterable[int]) -> int:
    flat = 0
    for coordinate, length in zip(coordinates, axes, strict=True):
        flat = flat * length + coordinate
    return flat


def _along(values: list[int] | Axes, axis: int, absent: int) -> int:
    return values[axis] if checked(axis, MAX_AXES) < len(values) else absent


class Grid:
    """The threads of a launch. The methods that take a thread are the builtins of the same name."""

    def __init__(self, axes: Axes, block: Axes) -> None:
        self.axes = axes
        self.block = block
        self.size = math.prod(axes)
        self.tiled = axes if len(block) > 1 else (self.size,)  # the axes that the blocks cut
        divides = len(block) == len(axes) and all(b and a % b == 0 for a, b in zip(axes, block, strict=True))
        if not all(block) or (len(block) > 1 and not divides):
            raise FlowFault(f"the block {list(block)} does not divide the grid {list(axes)}")
        self.counts = [-(-length // width) for length, width in zip(self.tiled, block, strict=True)]

    def thread_id(self, thread: int, axis: int) -> int:
        return _along(_coordinates(thread, self.axes), axis, 0)

    def grid_size(self, thread: int, axis: int | None = None) -> int:
        return self.size if axis is None else _along(self.axes, axis, 1)

    def block_dim(self, thread: int, axis: int | None = None) -> int:
        return math.prod(self.block) if axis is None else _along(self.block, axis, 1)

    def block_id(self, thread: int, axis: int | None = None) -> int:
        place = list(map(operator.floordiv, _coordinates(thread, self.tiled), self.block))
        return _flat(place, self.counts) if axis is None else _along(place, axis, 0)

    def local_id(self, thread: int, axis: int | None = None) -> int:
        place = list(map(operator.mod, _coordinates(thread, self.tiled), self.block))
        return _flat(place, self.block) if axis is None else _along(place, axis, 0)

    def blocks(self) -> Iterable[list[int]]:
        """The threads of each block."""
        cuts = [
            [range(start, min(start + width, length)) for start in range(0, length, width)]
            for length, width in zip(self.tiled, self.block, strict=True)
        ]
        return ([_flat(point, self.tiled) for point in product(*tile)] for tile in product(*cuts))


def _axes(option: Value) -> Axes:
    return axes_of([as_index(item) for item in (items_of(option) if type_of(option).is_array else [option])])


class Launcher:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.grid = Grid((0,), (DEFAULT_BLOCK,))

    def launch(self, kernel: Definition, grid: Value = None, block: Value = DEFAULT_BLOCK, **given: Value) -> Value:
        """Arguments are raw for their annotations. Those without one decide the types that the kernel is made for."""
        declared = self.program.parameter_types(kernel)
        pairs = [_specialised(given.get(f"v_{name}", MISSING), type) for name, type in declared.items()]
        arrays = [value for value, type in pairs if type.is_array and value is not MISSING]
        if grid is None and not arrays:
            raise FlowFault(f"{kernel.name} needs an array argument or a grid")
        self.grid = Grid(shape_of(arrays[0]) if grid is None else _axes(grid), _axes(block))
        instance = self.program.instance(kernel, tuple(type for _, type in pairs), in_kernel=True)
        result_type = self.program.result_type(instance)
        copies = _ConvertedCopies()
        arguments = [copies.of(value) if isinstance(value, View) else value for value, _ in pairs]
        run = self.program.namespace[instance.symbol]
        if instance.waits:
            results = self._run_blocks(run, arguments)
        else:
            results = list(map(run, range(self.grid.size), *map(repeat, arguments)))
        copies.write_back()
        return None if result_type is NONE else with_shape(_gather(results, result_type), self.grid.axes)

    def _run_blocks(self, run: Callable[..., Thread], arguments: list[Value]) -> list[Value]:
        host, namespace = self.program.host, self.program.namespace
        results: list[Value] = [None] * self.grid.size
        printed: list[tuple[int, bytes]] = []
        write, host.write = host.write, lambda data: printed.append((namespace["thread"], data))
        try:
            for threads in self.grid.blocks():
                waiting = {index: run(index, *arguments) for index in threads}
                shared = None
                while waiting:
                    request = None
                    for index, thread in list(waiting.items()):
                        namespace["thread"] = index
                        try:
                            request = thread.send(shared) or request
                        except StopIteration as finished:
                            results[index] = finished.value
                            del waiting[index]
                    shared = array_new(*request) if request else None
        finally:
            host.write = write
            for _, data in sorted(printed, key=operator.itemgetter(0)):
                write(data)
        return results


def _specialised(value: Value, declared: Type) -> tuple[Value, Type]:
    if value is MISSING or declared not in (ANY, ARRAY):
        return value, declared
    own = common_number_type(value).array if type_of(value).is_array else type_of(value)
    return convert(value, own), own


def _gather(results: list[Value], element: Type) -> Value:
    if None in results:  # threads that returned early
        zero = 0 if element.is_sized or element is ANY else element.holder(0) if element.is_number else None
        results = [zero if result is None else result for result in results]
    return literal(results) if element is ANY and results else element.pack(results)


class _ConvertedCopies:
    """Copies of the arrays whose storage does not match a kernel's parameter."""

    def __init__(self) -> None:
        self.copies: dict[tuple[int, Type], tuple[View, Value, Value]] = {}

    def of(self, view: View) -> Value:
        key = (id(view.underlying), view.element)
        if key not in self.copies:
            before = view.element.pack(view[index] for index in range(len(view)))
            self.copies[key] = view, before, with_shape(view.element.pack(before), shape_of(view))
        return self.copies[key][2]

    def write_back(self) -> None:
        for view, before, after in self.copies.values():
            if after != before:
                items = after if view.element.is_number else items_of(after)
                view.underlying[:] = view.stored.pack([convert(item, view.stored) for item in items])


ATOMIC_UPDATES: dict[str, Callable[..., Value]] = {
    "atomic_add": operator.add,
    "atomic_min": lambda old, value: OPERATORS["min"][1](old, value) if isinstance(old, float) else min(old, value),
    "atomic_max": lambda old, value: OPERATORS["max"][1](old, value) if isinstance(old, float) else max(old, value),
    "atomic_and": operator.and_,
    "atomic_or": operator.or_,
    "atomic_xor": operator.xor,
    "atomic_exchange": lambda old, value: value,
    "atomic_cas": lambda old, expected, value: value if old == expected else old,
}


def atomic(update: Callable[..., Value], element: Type, values: Value, index: int, *operands: Value) -> Value:
    old = values[checked(index, len(values))]
    try:
        new = update(old, *operands)
    except TypeError:  # a bit operation on floats
        mismatch(old, "int")
    values[index] = new if element.low <= new <= element.high and element.is_integer else number_as(new, element)
    return old


def boxed_atomic(update: Callable[..., Value], values: Value, index: int, *operands: Value) -> Value:
    old = get_item(values, index)
    element = type_of(old)
    if not element.is_number:
        mismatch(old, "number")
    cell = [convert(old, element)]
    atomic(update, element, cell, 0, *[convert(operand, element) for operand in operands])
    set_item(element.box(cell[0]), values, index)
    return old
