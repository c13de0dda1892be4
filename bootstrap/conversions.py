"""Conversions at run time: `convert` at an annotation, `cast` for calls such as `u32(x)`."""

import math
import re
from functools import reduce
from typing import NoReturn

from bootstrap.errors import FlowFault
from bootstrap.printing import show
from bootstrap.types import (
    ANY,
    F32,
    FLOAT,
    INT,
    STRING,
    Packed,
    Type,
    Value,
    is_collection,
    items_of,
    promote,
    round32,
    shape_of,
    type_of,
    with_shape,
)

_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")
_DECIMAL = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity|nan)", re.IGNORECASE)


class View:
    """An array seen through an annotation that its storage does not match: reads and writes convert.

    A view is a raw value. Boxing gives the underlying array back.
    """

    __slots__ = ("element", "stored", "underlying")

    def __init__(self, underlying: Value, element: Type) -> None:
        self.underlying = underlying
        self.element = element
        self.stored = type_of(underlying).element

    def __len__(self) -> int:
        return len(self.underlying)

    def __getitem__(self, index: int) -> Value:
        return convert(self.stored.box(self.underlying[index]), self.element)

    def __setitem__(self, index: int, raw: Value) -> None:
        self.underlying[index] = convert(self.element.box(raw), self.stored)

    def append(self, raw: Value) -> None:
        self.underlying.append(convert(self.element.box(raw), self.stored))


def mismatch(value: Value, wanted: str) -> NoReturn:
    own = type_of(value)
    if is_collection(value):
        raise FlowFault(f"expected {wanted}, got a {own.name}; to_array(x) gives its items")
    raise FlowFault(f"expected {wanted}, got {f'{own.family.name}.{own.name}' if own.family else own.kind}")


def unconvertible(value: Value, target: Type) -> NoReturn:
    raise FlowFault(f"cannot convert {show(value)} to {target.name}")


def convert(value: Value, target: Type) -> Value:
    """The raw form of a boxed value that meets an annotation."""
    if target is ANY or (type(value) is target.holder and not target.is_sized) or type_of(value).family is target:
        return value
    if target.is_integer:
        if isinstance(value, int):
            return int(value) if target.low <= value <= target.high else unconvertible(value, target)
    elif target.kind == "float":
        if isinstance(value, int | float):
            return number_as(value, target)
    elif target.is_array:
        if isinstance(value, list | Packed):
            return _convert_array(value, target.element)
    elif type(value) is target.holder:
        return value.ordinal
    mismatch(value, target.name)


def _convert_array(values: Value, element: Type) -> Value:
    if element is ANY:
        return values
    if isinstance(values, Packed):
        if values.element is element:
            return values
        if element.is_sized or not (element.is_number and values.element.is_number):
            raise FlowFault(f"expected [{element.name}], got [{values.element.name}]")
    elif not element.is_sized and set(map(type, values)) <= {element.holder}:
        return values
    for item in items_of(values):
        convert(item, element)
    return view(values, element)


def view(values: Value, element: Type) -> Value:
    """The raw form of an array whose elements have been checked."""
    if element.is_sized:
        return values if isinstance(values, element.packed) else View(values, element)
    return View(values, element) if element in (INT, FLOAT) else values


def whole(value: Value) -> int:
    """A number as an integer of any size: a float is truncated."""
    if isinstance(value, int):
        return int(value)
    return truncate(value) if isinstance(value, float) else mismatch(value, "int")


def as_index(value: Value) -> int:
    """An index, count or size, which is an int."""
    number = whole(value)
    return number if number <= INT.high else unconvertible(value, INT)


def truncate(number: float) -> int:
    return int(number) if math.isfinite(number) and INT.low <= number <= INT.high else unconvertible(number, INT)


def number_as(number: Value, target: Type) -> Value:
    """The raw form of a number in another number type; integers wrap."""
    if target.is_integer:
        return target.wrap(whole(number))
    return round32(number) if target is F32 else float(number)


def cast(value: Value, target: Type) -> Value:
    """The boxed result of calling a number type or an enum."""
    if isinstance(value, list | Packed):
        return with_shape(target.pack([cast_scalar(item, target) for item in value]), shape_of(value))
    return target.box(cast_scalar(value, target))


def cast_scalar(value: Value, target: Type) -> Value:
    """The raw result of calling a number type or an enum on something that is not an array."""
    own = type_of(value)
    number = value.ordinal if own.kind == "enum" else _parse(value, target) if own is STRING else value
    if not isinstance(number, int | float):
        unconvertible(value, target)
    if target is INT or target.kind == "enum":
        number = whole(number)
        return number if target.low <= number <= target.high else unconvertible(value, target)
    return number_as(number, target)


def _parse(text: str, target: Type) -> float:
    trimmed = text.strip()
    if target.is_integer and _INTEGER.fullmatch(trimmed):
        return int(trimmed)
    return float(trimmed) if _DECIMAL.fullmatch(trimmed) else unconvertible(text, target)


def uniform_type(values: Value) -> Type:
    """The one type that all of an array's elements have, else `any`."""
    if isinstance(values, Packed):
        return values.element
    return type_of(values[0]) if len(set(map(type, values))) == 1 else ANY


def common_number_type(values: Value) -> Type:
    """The element type that a kernel gives an array, or `any` if it holds more than numbers or one enum."""
    uniform = uniform_type(values)
    if uniform.is_number or uniform.is_sized:
        return uniform
    types = [type_of(sample) for sample in {type(item): item for item in values}.values()]
    return reduce(promote, types or [INT]) if all(each.is_number for each in types) else ANY


def literal(items: list[Value]) -> Value:
    """The array that a literal of these boxed items gives."""
    element = type_of(items[0])
    if element.is_sized and uniform_type(items) is element:
        return element.pack([convert(item, element) for item in items])
    return items


def converted_items(values: Value, element: Type) -> list[Value]:
    """A new plain array of the items, each as it is after meeting an annotation."""
    return [element.box(convert(item, element)) for item in items_of(values)]
