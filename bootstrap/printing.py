"""Values as text."""

import math

from bootstrap.errors import FlowFault
from bootstrap.types import F32, Value, fields_of, items_of, round32, shape_of, type_of

_MOST_DIGITS = 1_000_000


def show(value: Value) -> str:
    return value if type(value) is str else _show(value, set())


def fixed(number: float, digits: int) -> str:
    if digits > _MOST_DIGITS:
        raise FlowFault(f"cannot show {digits} decimals: the most is {_MOST_DIGITS}")
    return f"{number:.{max(digits, 0)}f}" if math.isfinite(number) else _show_float(number)


def _show(value: Value, enclosing: set[int]) -> str:
    own = type_of(value)
    match own.kind:
        case "int" | "string":
            return str(value)
        case "float":
            return _show_float(_shortest_f32(value) if own is F32 else value)
        case "bool" | "none":
            return str(value).lower()
        case "enum":
            return str(value.name)
        case "function":
            return "<function>"
    if own.family and not own.fields:
        return own.name
    opener, closer = ("[", "]") if own.is_array else ("{", "}") if own.kind == "map" else (f"{own.name}(", ")")
    if id(value) in enclosing:
        return f"{opener}...{closer}"
    enclosing.add(id(value))
    if own.is_array:
        parts = _group_rows([_show(item, enclosing) for item in items_of(value)], shape_of(value))
    elif own.kind == "map":
        parts = [f"{show(key)}: {_show(item, enclosing)}" for key, item in value.items()]
    else:
        inside = items_of(value.contents()) if value.contents else fields_of(value).values()
        parts = [_show(item, enclosing) for item in inside]
    enclosing.remove(id(value))
    return opener + ", ".join(parts) + closer


def _group_rows(parts: list[str], shape: tuple[int, ...]) -> list[str]:
    for axis in range(len(shape) - 1, 0, -1):
        width, rows = shape[axis], math.prod(shape[:axis])
        parts = [f"[{', '.join(parts[row * width : (row + 1) * width])}]" for row in range(rows)]
    return parts


def _shortest_f32(number: float) -> float:
    """The float with the fewest decimal digits that rounds to this f32."""
    candidates = (float(f"{number:.{digits}e}") for digits in range(9))
    return next((candidate for candidate in candidates if round32(candidate) == number), float(number))


def _show_float(number: float) -> str:
    if math.isnan(number):
        return "NaN"
    mantissa, _, exponent_text = repr(number + 0.0).partition("e")  # adding zero drops the sign of -0.0
    if not exponent_text:
        return mantissa.removesuffix(".0")
    exponent = int(exponent_text)
    if not -7 <= exponent < 21:
        return f"{mantissa}e{exponent}"
    sign, digits = "-" * (number < 0), mantissa.lstrip("-").replace(".", "")
    return sign + (digits.ljust(exponent + 1, "0") if exponent > 0 else "0." + "0" * (-exponent - 1) + digits)
