"""Operators on boxed values, for code whose types are known only when it runs."""

import math
import operator
from collections.abc import Callable
from typing import NoReturn

from bootstrap.conversions import as_index, mismatch, number_as, whole
from bootstrap.errors import FlowFault
from bootstrap.printing import show
from bootstrap.types import (
    BOOL,
    F32,
    FLOAT,
    INT,
    STRING,
    Type,
    Value,
    extent_of,
    fields_of,
    is_collection,
    items_of,
    operand_type,
    promote,
    shape_of,
    type_of,
)

LEFT_LITERAL, RIGHT_LITERAL = 1, 2  # which operand is written as a literal, and so may take the other's sized type
Operator = Callable[..., Value]  # (left, right, literals=0)


def overflow() -> NoReturn:
    raise FlowFault("integer overflow")


def bad_shift(count: int) -> NoReturn:
    raise FlowFault(f"shift count {count} is out of range")


def _inapplicable(symbol: str, left: Value, right: Value) -> NoReturn:
    raise FlowFault(f"cannot apply {symbol} to {type_of(left).shown_kind} and {type_of(right).shown_kind}")


def float_divide(left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def float_modulo(left: float, right: float) -> float:
    return left % right if right else math.nan


def float_floor(number: float) -> float:
    return math.copysign(math.floor(number), number) if math.isfinite(number) else number


def float_div(left: float, right: float) -> float:
    return float_floor(float_divide(left, right))


def _promoted(symbol: str, left: Value, right: Value, literals: int) -> tuple[Type, Value, Value]:
    """The type in which two numbers combine, and their raw forms in it."""
    left_type, right_type = type_of(left), type_of(right)
    if not (left_type.is_number and right_type.is_number):
        _inapplicable(symbol, left, right)
    common = promote(
        operand_type(left_type, left if literals & LEFT_LITERAL else None, right_type),
        operand_type(right_type, right if literals & RIGHT_LITERAL else None, left_type),
    )
    return common, number_as(left, common), number_as(right, common)


def _result(number: Value, target: Type) -> Value:
    if target is INT:
        return number if INT.low <= number <= INT.high else overflow()
    return target.box(number_as(number, target))


def _arithmetic(symbol: str, on_integers: Operator, on_floats: Operator) -> Operator:
    low, high = INT.low, INT.high

    def apply(left: Value, right: Value, literals: int = 0) -> Value:
        left_class, right_class = type(left), type(right)
        if left_class is int and right_class is int:
            result = on_integers(left, right)
            return result if low <= result <= high else overflow()
        if left_class is float and right_class is float:
            return on_floats(left, right)
        if symbol == "+" and (left_class is str or right_class is str):
            if isinstance(left, str | int | float) and isinstance(right, str | int | float):
                return show(left) + show(right)
            _inapplicable(symbol, left, right)
        common, left, right = _promoted(symbol, left, right, literals)
        return _result((on_integers if common.is_integer else on_floats)(left, right), common)

    return apply


def _divide(left: Value, right: Value, literals: int = 0) -> Value:
    if type(left) is float and type(right) is float:
        return float_divide(left, right)
    common, left, right = _promoted("/", left, right, literals)
    return _result(float_divide(float(left), float(right)), F32 if common is F32 else FLOAT)


def _bitwise(symbol: str, function: Operator) -> Operator:
    def apply(left: Value, right: Value, literals: int = 0) -> Value:
        if type(left) is int and type(right) is int:
            return function(left, right)
        common = _promoted(symbol, left, right, literals)[0]
        bits = function(whole(left), whole(right))
        return _result(bits if common.is_integer else INT.wrap(bits), common)

    return apply


def _shift(symbol: str, function: Operator) -> Operator:
    def apply(left: Value, right: Value, literals: int = 0) -> Value:
        own, common = type_of(left), _promoted(symbol, left, right, 0)[0]
        width = own if own.is_integer else INT
        count = as_index(right)
        bits = width.wrap(function(whole(left), count)) if 0 <= count < width.bits else bad_shift(count)
        return _result(bits, width if width.is_sized or common.is_integer else FLOAT)

    return apply


def _ordering(symbol: str, function: Operator) -> Operator:
    def apply(left: Value, right: Value, literals: int = 0) -> Value:
        if type(left) is type(right):
            if isinstance(left, int | float | str):
                return function(left, right)
            if type_of(left).kind == "enum":
                return function(left.ordinal, right.ordinal)
        _, left, right = _promoted(symbol, left, right, literals)
        return function(left, right)

    return apply


def _extreme(name: str, left_wins: Operator) -> Operator:
    def apply(left: Value, right: Value, literals: int = 0) -> Value:
        common, raw_left, raw_right = _promoted(name, left, right, literals)
        wins = left_wins(raw_left, raw_right) or math.isnan(raw_left)
        if common.is_sized or (common.is_integer and type(left) is not type(right)):
            return common.box(raw_left if wins else raw_right)
        return left if wins else right

    return apply


def equal(left: Value, right: Value, literals: int = 0) -> bool:
    if type(left) is type(right) and isinstance(left, int | float | str):
        return bool(left == right)
    return _equal(left, right, literals, set())


def _equal(left: Value, right: Value, literals: int, assumed: set[tuple[int, int]]) -> bool:
    """`assumed` holds the pairs already being compared, which is how a cycle ends."""
    own, other = type_of(left), type_of(right)
    if own.is_number and other.is_number:
        _, left, right = _promoted("==", left, right, literals)
        return bool(left == right)
    if own is not other and not (own.is_array and other.is_array):
        return False
    if own.kind not in ("array", "map", "struct"):
        return bool(left == right or (own.kind == "function" and left.identity and left.identity == right.identity))
    if (id(left), id(right)) in assumed:
        return True
    assumed.add((id(left), id(right)))
    if is_collection(left) and not isinstance(extent_of(left), dict):
        items = items_of(left.contents()), items_of(right.contents())
        return len(left) == len(right) and all(_equal(*pair, 0, assumed) for pair in zip(*items, strict=True))
    if own.is_array:
        if shape_of(left) != shape_of(right):
            return False
        if own is other and own.element.is_sized:
            return bool(left == right)
        pairs = list(zip(items_of(left), items_of(right), strict=True))
    else:
        left, right = (left, right) if own.kind == "map" else (fields_of(left), fields_of(right))
        if left.keys() != right.keys():
            return False
        pairs = [(item, right[key]) for key, item in left.items()]
    for first, second in pairs:  # noqa: SIM110 - `all` would recurse on the C stack, which deep values overflow
        if not _equal(first, second, 0, assumed):
            return False
    return True


def compare(left: Value, right: Value) -> int:
    """The sort order: -1, 0 or 1."""
    own, other = type_of(left), type_of(right)
    if own.is_array and other.is_array:
        for first, second in zip(items_of(left), items_of(right), strict=False):
            if first is not second and (order := compare(first, second)):
                return order
        return compare(len(left), len(right))
    if own.is_number and other.is_number:
        if math.isnan(left) or math.isnan(right):
            return math.isnan(left) - math.isnan(right)
    elif own is not other or not (own is STRING or own.kind == "enum"):
        raise FlowFault(f"cannot compare {own.shown_kind} and {other.shown_kind}")
    return int(_less(right, left) - _less(left, right))


def _number_type(value: Value) -> Type:
    own = type_of(value)
    return INT if own is BOOL else own if own.is_number else mismatch(value, "number")


def negate(value: Value) -> Value:
    own = _number_type(value)
    return _result(-value, own)


def absolute(value: Value) -> Value:
    own = _number_type(value)
    return _result(abs(value), own)


_less = _ordering("<", operator.lt)

# For each operator: its name in generated code, and the function.
OPERATORS: dict[str, tuple[str, Operator]] = {
    "+": ("op_add", _arithmetic("+", operator.add, operator.add)),
    "-": ("op_subtract", _arithmetic("-", operator.sub, operator.sub)),
    "*": ("op_multiply", _arithmetic("*", operator.mul, operator.mul)),
    "%": ("op_modulo", _arithmetic("%", operator.mod, float_modulo)),
    "div": ("op_div", _arithmetic("div", operator.floordiv, float_div)),
    "/": ("op_divide", _divide),
    "&": ("op_and", _bitwise("&", operator.and_)),
    "|": ("op_or", _bitwise("|", operator.or_)),
    "^": ("op_xor", _bitwise("^", operator.xor)),
    "<<": ("op_shift_left", _shift("<<", operator.lshift)),
    ">>": ("op_shift_right", _shift(">>", operator.rshift)),
    "<": ("op_less", _less),
    ">": ("op_greater", _ordering(">", operator.gt)),
    "<=": ("op_at_most", _ordering("<=", operator.le)),
    ">=": ("op_at_least", _ordering(">=", operator.ge)),
    "==": ("op_equal", equal),
    "min": ("op_min", _extreme("min", operator.le)),
    "max": ("op_max", _extreme("max", operator.ge)),
}
