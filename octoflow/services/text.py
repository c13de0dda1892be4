"""Case mapping, and numbers to and from text by stage 0's own rules, so that native code agrees with it."""

from bootstrap import printing
from bootstrap.types import F32, FLOAT, INT, Type, Value, round32

_MOST_DIGITS = 20  # of an int, with its sign


def to_upper(text: str) -> str:
    return text.upper()


def to_lower(text: str) -> str:
    return text.lower()


def float_text(number: float) -> str:
    return printing.show(float(number))


def f32_text(number: float) -> str:
    return printing.show(F32.box(round32(number)))


def fixed(number: float, digits: int) -> str:
    return printing.fixed(number, digits)


def parse_float(text: str) -> float:
    return float(_parse(text, FLOAT))


def parse_int(text: str) -> int:
    return int(_parse(text, INT))


def _parse(text: str, target: Type) -> Value:
    from bootstrap.conversions import cast_scalar  # it loads re, which a program that only prints can do without

    return cast_scalar(text, target)


def int_or_float(digits: str) -> int | float:
    """A whole number's digits as an int, or as a float if no int can hold it."""
    return int(digits) if len(digits) <= _MOST_DIGITS and INT.low <= int(digits) <= INT.high else float(digits)
