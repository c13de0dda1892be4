"""Typed fragments of generated Python, and the conversions between their types.

Generated code is ASCII, so other characters can serve as marks that are dropped before it is compiled: EFFECT says
that a fragment must not be evaluated twice, and faults.py brackets fragments with their place in the source.
"""

from __future__ import annotations

import itertools
import math

from bootstrap.conversions import number_as
from bootstrap.types import ANY, ARRAY, BOOL, F32, FLOAT, INT, NONE, STRING, Type

EFFECT = "\x81"
_temporaries = itertools.count()


class Code:
    """A Python expression, safe to use as an operand, that gives a raw value of `type`."""

    __slots__ = ("counter", "high", "items", "literal", "low", "text", "type", "unwrapped")

    def __init__(self, text: str, type: Type, low: int | None = None, high: int | None = None) -> None:
        self.text = text
        self.type = type
        # Bounds of an integer or an ordinal. They are what lets most masks and checks be left out.
        self.low = type.low if low is None else low
        self.high = type.high if high is None else high
        self.literal: float | None = None  # its value, if it is a number written as a literal
        self.items: list[Code] | None = None  # of an array literal, which takes the type that it meets
        self.counter: Code | None = None  # of `range(...)`: a Python range, with the bounds of its items
        self.unwrapped: Code | None = None  # of a wrapped integer: the same before its mask

    def named(self, text: str) -> Code:
        """The same value, reached through another expression."""
        return Code(text, self.type, self.low, self.high)

    def is_simple(self) -> bool:
        return self.text.isidentifier() or self.text.isdigit()


NOTHING = Code("None", NONE)


def temporary() -> str:
    return f"t{next(_temporaries)}"


def once(code: Code) -> tuple[str, str]:
    """Text for the first use of a value, and for later ones."""
    if code.is_simple():
        return code.text, code.text
    name = temporary()
    return f"({name} := {code.text})", name


def constant(number: float, type: Type) -> Code:
    text = repr(number) if math.isfinite(number) else "1e999" if number > 0 else "-1e999"
    text = f"({text})" if text[0] == "-" else text
    return Code(text, type, number, number) if isinstance(number, int) else Code(text, type)


def call(function: str, *arguments: str, result: Type) -> Code:
    return Code(f"{EFFECT}{function}({', '.join(arguments)})", result)


def guard(code: Code, low: int, high: int, failure: str, type: Type) -> Code:
    """`code`, but `failure` where it is out of bounds. `{}` in `failure` stands for the value."""
    text = code.text
    if code.low < low or code.high > high:
        # Nothing is evaluated between setting `t` and using it, so every guard can share that name.
        first, later = (text, text) if code.is_simple() else (f"(t := {text})", "t")
        test = f"{f'{low} <= ' if code.low < low else ''}{first}{f' <= {high}' if code.high > high else ''}"
        text = f"({later} if {test} else {failure.format(later)})"
    return Code(text, type, min(max(code.low, low), high), max(min(code.high, high), low))


def wrap(code: Code, type: Type) -> Code:
    """The low bits of an integer, as `type`."""
    if type.low <= code.low and code.high <= type.high:
        return Code(code.text, type, code.low, code.high)
    if code.literal is not None:
        return constant(type.wrap(code.low), type)
    mask = (1 << type.bits) - 1
    if type.low < 0:
        signed = f"({{}} + {-type.low} & {mask}) - {-type.low}"
        return Code(guard(code, type.low, type.high, signed, type).text, type)
    result = Code(f"({code.text} & {mask})", type)
    result.unwrapped = code
    return result


def as_number(code: Code, type: Type) -> Code:
    """A number or an ordinal, promoted to `type`. Integers wrap."""
    if code.type is type:
        return code
    if code.type is BOOL:
        code = Code(f"(+{code.text})", INT, code.low, code.high)
    if type.is_integer:
        return wrap(code, type)
    if code.literal is not None:
        return constant(number_as(code.literal, type), type)
    if type is F32:
        return Code(f"round32({code.text})", F32)
    return Code(code.text if code.type is F32 else f"float({code.text})", FLOAT)


def box(code: Code) -> str:
    own = code.type
    if own.is_sized:
        return f"{own.symbol}.box({code.text})"
    if own.is_array and own is not ARRAY:
        return f"getattr((t := {code.text}), 'underlying', t)"
    return code.text


def widen(code: Code, type: Type) -> Code:
    """A value as the type of a variable that holds it and others."""
    if code.type is type:
        return code
    return as_number(code, type) if type.is_number else Code(box(code), type)


def convertible(source: Type, target: Type) -> bool:
    """Whether some value of `source` meets the annotation `target`."""
    if source is target or source is ANY or target is ANY or source.family is target:
        return True
    if source.is_array and target.is_array:
        both_sized = source.element.is_sized and target.element.is_sized
        return not both_sized and convertible(source.element, target.element)
    return source.is_number and (target.kind == "float" or (target.is_integer and source.kind != "float"))


def convert(code: Code, target: Type) -> Code:
    """A value that meets an annotation."""
    source = code.type
    if source is target:
        return code
    if target is ANY or (target is ARRAY and source.is_array):
        return Code(box(code), target)
    if code.items is not None and target.is_array and (convertible(source, target) or not code.items):
        return array_of(code.items, target.element)
    if source.is_number and convertible(source, target):
        if not target.is_integer:
            return as_number(code, target)
        integer = as_number(code, INT) if source is BOOL else code
        return guard(integer, target.low, target.high, f"conversions.unconvertible({{}}, {target.symbol})", target)
    return Code(f"conversions.convert({box(code)}, {target.symbol})", target)


def as_argument(code: Code, target: Type) -> Code:
    """Like `convert`, for indices and the parameters of builtins, which truncate a float that must be an int."""
    if target is INT and not (code.type.is_integer or code.type is BOOL):
        code = Code(f"conversions.as_index({box(code)})", INT, INT.low, INT.high)
    return convert(code, target)


def stored(code: Code, element: Type) -> str:
    """A value as an array of `element` holds it: raw, except that arrays never hold views."""
    code = convert(code, element)
    return box(code) if element.is_array else code.text


def loaded(text: str, element: Type) -> Code:
    """The inverse of `stored`."""
    return Code(f"conversions.view({text}, {element.element.symbol})" if element.is_array else text, element)


def array_of(items: list[Code], element: Type) -> Code:
    text = f"[{', '.join(stored(item, element) for item in items)}]"
    return Code(f"{element.symbol}.pack({text})" if element.is_sized else text, element.array)


def truth(code: Code) -> Code:
    if code.type is BOOL:
        return code
    return Code(f"({code.text} >= 0)" if code.type.kind == "enum" else f"(not not {code.text})", BOOL)


def shown(code: Code) -> str:
    if code.type is STRING:
        return code.text
    return f"str({code.text})" if code.type.is_integer else f"show({box(code)})"
