"""Code for operators, indexing and fields: inline where the types are known, else a call on boxed values.

An operation that must fail takes the boxed path too, so that each run-time message is made in one place.
"""

from bootstrap.arithmetic import LEFT_LITERAL, OPERATORS, RIGHT_LITERAL
from bootstrap.code import (
    EFFECT,
    Code,
    as_argument,
    as_number,
    box,
    constant,
    convert,
    guard,
    loaded,
    once,
    shown,
    stored,
    truth,
    wrap,
)
from bootstrap.types import ANY, ARRAY, BOOL, F32, FLOAT, INT, MAX_LENGTH, NONE, STRING, Type, operand_type, promote

_COMPARISONS = frozenset(("==", "!=", "<", ">", "<=", ">="))
PAST_ANY_END = 2**62  # stands in for a negative index, which Python would count from the end


def common_type(left: Code, right: Code) -> Type:
    return promote(
        operand_type(left.type, left.literal, right.type), operand_type(right.type, right.literal, left.type)
    )


def binary(symbol: str, left: Code, right: Code) -> Code:
    """`symbol` is an operator, or one of div, min and max."""
    if symbol in ("&&", "||"):
        return Code(f"({truth(left).text} {'and' if symbol == '&&' else 'or'} {truth(right).text})", BOOL)
    if left.type.is_number and right.type.is_number:
        if result := _on_numbers(symbol, left, right):
            return result
    elif symbol in _COMPARISONS:
        ordered = left.type is right.type and left.type.kind in ("string", "enum")
        has_native_equality = {left.type, right.type} & {STRING, NONE} and symbol in ("==", "!=")
        if ordered or has_native_equality:
            return Code(f"({left.text} {symbol} {right.text})", BOOL)
    elif symbol == "+" and all(side.type is STRING or side.type.is_number for side in (left, right)):
        return Code(f"({shown(left)} + {shown(right)})", STRING)
    literals = LEFT_LITERAL * (left.literal is not None) + RIGHT_LITERAL * (right.literal is not None)
    if symbol in ("==", "!="):
        return Code(f"({'not ' * (symbol == '!=')}op_equal({box(left)}, {box(right)}, {literals}))", BOOL)
    text = f"{OPERATORS[symbol][0]}({box_elements(left)}, {box_elements(right)}, {literals})"
    return Code(text, STRING if symbol == "+" and STRING in (left.type, right.type) else ANY)


def box_elements(operand: Code) -> str:
    """As `box`, but an array has the elements that its annotation promises."""
    element = operand.type.element
    is_declared = operand.type.is_array and element.is_number
    return f"elementwise.declared({operand.text}, {element.symbol})" if is_declared else box(operand)


def _on_numbers(symbol: str, left: Code, right: Code) -> Code | None:
    common = common_type(left, right)
    if symbol in ("<<", ">>"):
        return _shift(symbol, left, right) if common.is_integer else None
    if symbol in ("min", "max") and (
        BOOL in (left.type, right.type) or (common is FLOAT and left.type is not right.type)
    ):
        return None  # the winner keeps its own type
    if symbol in ("&", "|", "^") and not common.is_integer:
        return None
    nonzero_divisor = (bool(right.literal) and common is not F32) or right.low > 0
    left, right = as_number(left, common), as_number(right, common)
    if symbol in _COMPARISONS:
        return Code(f"({left.text} {symbol} {right.text})", BOOL)
    if symbol in ("min", "max"):
        return _extreme(symbol, left, right)
    if common.is_integer and symbol != "/":
        return _on_integers(symbol, left, right)
    if common.is_integer:
        left, right = as_number(left, FLOAT), as_number(right, FLOAT)
    if symbol in ("+", "-", "*") or (nonzero_divisor and symbol != "div"):
        text = f"({left.text} {symbol} {right.text})"
    else:
        helper = {"/": "float_divide", "%": "float_modulo", "div": "float_div"}[symbol]
        text = f"arithmetic.{helper}({left.text}, {right.text})"
    return as_number(Code(text, FLOAT), left.type)


def _on_integers(symbol: str, left: Code, right: Code) -> Code:
    type = left.type
    low, high = type.low, type.high
    if symbol in ("+", "-"):  # one mask serves a whole sum
        left, right = left.unwrapped or left, right.unwrapped or right
    if symbol == "+":
        low, high = left.low + right.low, left.high + right.high
    elif symbol == "-":
        low, high = left.low - right.high, left.high - right.low
    elif symbol == "*":
        corners = [a * b for a in (left.low, left.high) for b in (right.low, right.high)]
        low, high = min(corners), max(corners)
    elif symbol == "div":
        low, high = (min(left.low, 0), max(left.high, 0)) if right.low >= 0 else (low, high + 1)
    elif symbol == "%":
        low, high = (0, max(right.high - 1, 0)) if right.low >= 0 else (low, high)
    elif symbol == "&":
        if limits := [side.high for side in (left, right) if side.low >= 0]:
            low, high = 0, min(limits)
    elif left.low >= 0 and right.low >= 0:
        low, high = 0, (1 << max(left.high, right.high).bit_length()) - 1
    return _fit(Code(f"({left.text} {'//' if symbol == 'div' else symbol} {right.text})", type, low, high))


def _fit(exact: Code) -> Code:
    """Bring an exact result back into its type: int fails, and the sized types wrap."""
    if exact.type is INT:
        return guard(exact, INT.low, INT.high, "arithmetic.overflow()", INT)
    return wrap(exact, exact.type)


def _shift(symbol: str, left: Code, right: Code) -> Code:
    left = as_number(left, INT) if left.type is BOOL else left
    count = guard(as_argument(right, INT), 0, left.type.bits - 1, "arithmetic.bad_shift({})", INT)
    corners = [a << b if symbol == "<<" else a >> b for a in (left.low, left.high) for b in (count.low, count.high)]
    return wrap(Code(f"({left.text} {symbol} {count.text})", left.type, min(corners), max(corners)), left.type)


def _extreme(name: str, left: Code, right: Code) -> Code:
    (first_left, later_left), (first_right, later_right) = once(left), once(right)
    test = f"{first_left} {'<=' if name == 'min' else '>='} {first_right}"
    if not left.type.is_integer:
        test += f" or {later_left} != {later_left}"
    pick = min if name == "min" else max
    bounds = pick(left.low, right.low), pick(left.high, right.high)
    return Code(f"({later_left} if {test} else {later_right})", left.type, *bounds)


def negate(operand: Code) -> Code:
    if operand.literal is not None and -operand.literal >= INT.low:
        result = constant(-operand.literal, INT if operand.type.is_integer else FLOAT)
        result.literal = -operand.literal
        return result if result.high <= INT.high else _fit(result)
    if not operand.type.is_number:
        return Code(f"elementwise.apply('-', arithmetic.negate, {box_elements(operand)})", ANY)
    exact = Code(f"(-{operand.text})", promote(operand.type, operand.type), -operand.high, -operand.low)
    return _fit(exact) if exact.type.is_integer else exact


def absolute(operand: Code) -> Code:
    exact = Code(f"abs({operand.text})", promote(operand.type, operand.type), 0, max(-operand.low, operand.high))
    return _fit(exact) if exact.type.is_integer else exact


def has_typed_items(code: Code) -> bool:
    return code.type.is_array and code.type is not ARRAY


def flatten_indices(base: Code, indices: list[Code]) -> tuple[Code, Code]:
    """`base[i, j]` as a base and one index."""
    if len(indices) == 1:
        return base, indices[0]
    base = base if base.type.is_array else convert(base, ARRAY)
    first, later = once(base)
    positions = ", ".join(as_argument(index, INT).text for index in indices)
    return base.named(first), Code(f"access.flat_index({later}, {positions})", INT, 0, MAX_LENGTH)


def _subscript(base: Code, index: Code) -> str:
    """Python's own bounds check does the work. faults.py evaluates both parts again to word the message."""
    index = index if index.type.is_integer and index.high <= INT.high else as_argument(index, INT)
    if index.low < 0:
        position = guard(index, 0, max(index.high, 0), str(PAST_ANY_END), INT).text
    else:
        position = f"(t := {index.text})" if EFFECT in index.text else index.text
    return f"{once(base)[0] if EFFECT in base.text else base.text}[{position}]"


def get_item(base: Code, index: Code) -> Code:
    if has_typed_items(base) or base.type is STRING:
        return loaded(_subscript(base, index), base.type.element)
    return Code(f"access.get_item({box(base)}, {box(index)})", ANY)


def set_item(base: Code, index: Code, value: Code) -> str:
    if has_typed_items(base):
        return f"{_subscript(base, index)} = {stored(value, base.type.element)}"
    return f"access.set_item({box(value)}, {box(base)}, {box(index)})"


def get_field(base: Code, name: str) -> Code:
    if name in base.type.fields:
        return Code(f"{base.text}.v_{name}", base.type.fields[name])
    return Code(f"access.get_field({box(base)}, {name!r})", ANY)


def set_field(base: Code, name: str, value: Code) -> str:
    if name in base.type.fields:
        return f"{base.text}.v_{name} = {convert(value, base.type.fields[name]).text}"
    return f"access.set_field({box(value)}, {box(base)}, {name!r})"
