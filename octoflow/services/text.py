"""Case mapping, and numbers to and from text by stage 0's own rules, so that native code agrees with it."""

from bootstrap import printing
from bootstrap.types import F32, INT, NAMED_TYPES, Value, round32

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


def parse_number(text: str, type_name: str) -> Value:
    """What a call such as int(text) or f32(text) gives."""
    from bootstrap.conversions import cast_scalar  # it loads re, which a program that only prints can do without

    return cast_scalar(text, NAMED_TYPES[type_name])


def int_or_float(digits: str) -> int | float:
    """A whole number's digits as an int, or as a float if no int can hold it."""
    return int(digits) if len(digits) <= _MOST_DIGITS and INT.low <= int(digits) <= INT.high else float(digits)
