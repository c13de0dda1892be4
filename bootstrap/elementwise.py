"""Operations on whole arrays, one element at a time and at once. Compiled code, which fuses them, must agree."""

import math
from collections.abc import Callable
from functools import reduce
from typing import NoReturn

from bootstrap.access import checked
from bootstrap.arithmetic import OPERATORS, Operator
from bootstrap.conversions import View, as_index, common_number_type, convert, converted_items, literal, number_as
from bootstrap.errors import FlowFault
from bootstrap.types import (
    BOOL,
    F32,
    FLOAT,
    Packed,
    Type,
    Value,
    as_mask,
    items_of,
    promote,
    shape_of,
    type_of,
    with_shape,
)

ORDERINGS = ("<", "<=", ">", ">=")
MATH = {"sqrt", "floor", "ceil", "exp", "log", "ln", "sin", "cos", "tan", "asin", "acos", "atan", "round", "fract"}
MATH |= {"sign", "is_nan", "is_inf", "atan2", "pow", "clamp", "lerp"}
BUILTINS = MATH | {"abs", "where", "equal", "not_equal"}
_COMPARISONS = {*ORDERINGS, "equal", "not_equal"}
_BITWISE = {"&", "|", "^", "<<", ">>"}


def _is_array(value: Value) -> bool:
    return isinstance(value, list | Packed)


def _base(value: Value) -> Type:
    return common_number_type(value) if _is_array(value) else type_of(value)


def _joined(types: list[Type]) -> Type:
    return reduce(lambda left, right: left if left is right else promote(left, right), types)


def _working_type(name: str, operands: tuple[Value, ...]) -> Type:
    kinds = ("bool", "int", "float")
    arrays = [_base(value) for value in operands if _is_array(value)]
    scalars = [value for value in operands if not _is_array(value)]
    common = _joined(arrays or [_base(scalars[0])])
    adopts = arrays and all(kinds.index(_base(value).kind) <= kinds.index(common.kind) for value in scalars)
    if not adopts:
        common = _joined([common, _joined(list(map(_base, scalars)))])
    if name in MATH or name == "/":
        return F32 if common is F32 else FLOAT
    return common if name in ("&", "|", "^", "where") else promote(common, common)


def _in_type(value: Value, working: Type) -> Value:
    if working is BOOL:
        return value
    if _is_array(value):
        return with_shape([working.box(number_as(item, working)) for item in value], shape_of(value))
    return working.box(convert(value, working))


def _shape(operands: tuple[Value, ...]) -> tuple[int, ...]:
    first, *others = [shape_of(value) for value in operands if _is_array(value)]
    for other in others:
        if other != first and len(first) == len(other) == 1:
            raise FlowFault(f"the arrays differ in length: {first[0]} and {other[0]}")
        if other != first:
            raise FlowFault(f"the arrays differ in shape: {list(first)} and {list(other)}")
    return first


def _each(function: Callable[..., Value], operands: tuple[Value, ...]) -> list[Value]:
    length = next(len(value) for value in operands if _is_array(value))
    return list(map(function, *(items_of(value) if _is_array(value) else [value] * length for value in operands)))


def _refuse(name: str, operands: tuple[Value, ...]) -> NoReturn:
    kinds = [type_of(item) for value in operands if _is_array(value) for item in items_of(value)]
    if odd := [kind for kind in kinds if not kind.is_number]:
        raise FlowFault(f"cannot apply {name} to an element of type {odd[0].shown_kind}")
    raise FlowFault(f"cannot apply {name} to " + " and ".join(type_of(value).shown_kind for value in operands))


def map_columns(function: Callable[..., Value], *operands: Value, masks: bool = True) -> Value:
    if not any(map(_is_array, operands)):
        return function(*operands)
    shape, items = _shape(operands), _each(function, operands)
    result = with_shape(literal(items) if items else items, shape)
    return as_mask(result) if masks and common_number_type(result) is BOOL else result


def apply(name: str, on_numbers: Callable[..., Value], *operands: Value) -> Value:
    """`on_numbers` is the operation on boxed values that are not arrays."""
    if not any(map(_is_array, operands)):
        return on_numbers(*operands)
    shape = _shape(operands)
    if not all(_base(value).is_number for value in operands):
        if name in ("where", "equal", "not_equal"):
            return map_columns(on_numbers, *operands, masks=name != "where")
        _refuse(name, operands)
    condition, numbers = operands[: name == "where"], operands[name == "where" :]
    working = _working_type(name, numbers)
    if name in _BITWISE and working.kind == "float":
        raise FlowFault(f"cannot apply {name} to an array and floats; convert them with int() first")
    if name in _COMPARISONS and working.is_integer and any(not _is_array(n) and working.wrap(n) != n for n in numbers):
        return apply(name, on_numbers, *(n if _is_array(n) else n * math.inf for n in numbers))
    function = (lambda a, b, t: _add(a, _multiply(_subtract(b, a), t))) if name == "lerp" else on_numbers
    items = _each(function, (*condition, *(_in_type(value, working) for value in numbers)))
    if working is BOOL or name in _COMPARISONS or name in ("is_nan", "is_inf"):
        result = with_shape(list(map(bool, items)), shape)
        return result if name == "where" else as_mask(result)
    return with_shape(working.pack(number_as(item, working) for item in items), shape)


def take(values: Value, indices: Value) -> Value:
    taken = [values[checked(as_index(index), len(values))] for index in indices]
    return with_shape(type_of(values).element.pack(taken), shape_of(indices))


def keep(values: Value, mask: Value) -> Value:
    _shape((values, mask))
    return take(values, [index for index, flag in enumerate(mask) if flag])


def declared(raw: Value, element: Type) -> Value:
    """An array with the elements that its annotation promises."""
    return with_shape(converted_items(raw.underlying, element), shape_of(raw)) if isinstance(raw, View) else raw


def _lifted(symbol: str, on_numbers: Operator) -> Operator:
    def operate(left: Value, right: Value, literals: int = 0) -> Value:
        if _is_array(left) or _is_array(right):
            return apply(symbol, on_numbers, left, right)
        return on_numbers(left, right, literals)

    return on_numbers if symbol == "==" else operate


_add, _subtract, _multiply = (OPERATORS[symbol][1] for symbol in "+-*")
LIFTED_OPERATORS = {name: _lifted(symbol, function) for symbol, (name, function) in OPERATORS.items()}
