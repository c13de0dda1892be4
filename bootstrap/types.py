"""Types, and the Python objects that hold their values.

A value has two forms. *Boxed*, it carries its type: int, float, bool, str, None, dict and list stand for themselves
and the classes here stand for the rest. *Raw*, its type is known from the program's text, so a sized number is a plain
int or float and an enum member is its ordinal. Packed arrays and annotated fields hold raw values.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NoReturn

from bootstrap.errors import FlowFault

Value = Any
MAX_LENGTH = 2**31 - 1  # of an array or a grid; with it, arithmetic on positions needs no overflow checks


class Type:
    def __init__(self, kind: str, name: str = "", symbol: str = "", element: Type | None = None) -> None:
        self.kind = kind
        self.name = name or kind
        self.symbol = symbol or f"T_{self.name}"  # how generated code reaches this object
        self.element: Type = element or self
        self.is_number = kind in ("int", "float", "bool")
        self.is_integer = kind == "int"
        self.is_array = kind == "array"
        self.is_sized = False  # whether arrays of it are packed
        self.bits = self.low = self.high = 0
        self.holder: Any = None  # the class of boxed values
        self.packed: Any = None  # the classes of flat and of shaped arrays of a sized type
        self.shaped: Any = Shaped
        self.fields: dict[str, Type] = {}
        self.members: list[Member] = []
        self.family: Type | None = None  # of a variant: its enum
        self.box: Callable[[Value], Value] = _unview if self.is_array else _itself

    @property
    def shown_kind(self) -> str:
        """What `type_of` and errors say of its values. A variant is kept as a struct, but is of an enum."""
        return "enum" if self.family else self.kind

    @cached_property
    def array(self) -> Type:
        return Type("array", "array" if self is ANY else f"[{self.name}]", f"{self.symbol}.array", self)

    def pack(self, raw_items: Iterable[Value]) -> Value:
        """A new array of these raw items."""
        return self.packed(self.packed.code, raw_items) if self.is_sized else list(raw_items)

    def make_sized(self, code: str) -> None:
        self.is_sized = True
        self.packed = type("Packed", (Packed,), {"element": self, "code": code, "__slots__": ()})
        self.shaped = type("ShapedPacked", (_FixedShape, self.packed), {})

    def wrap(self, number: int) -> int:
        return (number - self.low) % (1 << self.bits) + self.low


def _itself(raw: Value) -> Value:
    return raw


def _unview(raw: Value) -> Value:
    return getattr(raw, "underlying", raw)


class Packed(array):  # type: ignore[type-arg]  # array takes no type argument at run time before Python 3.12
    __slots__ = ()
    element: Type
    code: str


class _FixedShape:
    __slots__ = ()
    shape: tuple[int, ...]

    def refuse(self, *arguments: Value) -> NoReturn:
        raise FlowFault("cannot change the length of a shaped array")

    append = extend = pop = __delitem__ = refuse


class Shaped(_FixedShape, list[Value]):
    """A plain array with several axes."""


class Mask(list[Value]):
    """An array that a comparison gave."""

    def __bool__(self) -> NoReturn:
        raise FlowFault("a comparison of arrays is not a condition; use any(), all() or where()")


class ShapedMask(Mask, Shaped):
    pass


class Member:
    __slots__ = ("name", "ordinal")
    flow_type: Type

    def __init__(self, name: str, ordinal: int) -> None:
        self.name = name
        self.ordinal = ordinal


class Record:
    """Each struct has a subclass, with a slot `v_NAME` for each field."""

    __slots__ = ()
    flow_type: Type
    contents: Callable[[], Value] | None = None  # of a collection: gives its items


class Function:
    """A function value: for each argument count it accepts, a Python function over boxed values."""

    __slots__ = ("entries", "identity")

    def __init__(self, entries: dict[int, Callable[..., Value]], identity: str = "") -> None:
        self.entries = entries
        self.identity = identity  # equal for two mentions of one named function


def _basic(kind: str, holder: type) -> Type:
    result = Type(kind)
    result.holder = holder
    return result


def _bounded(result: Type, bits: int, signed: bool) -> Type:
    result.bits = bits
    result.low = -(1 << bits - 1) if signed else 0
    result.high = result.low + (1 << bits) - 1
    return result


def _sized(name: str, base: type, code: str) -> Type:
    result = Type(base.__name__, name)
    result.holder = result.box = type(name, (base,), {"flow_type": result, "__slots__": ()})
    result.make_sized(code)
    return result


ANY = Type("any")
ARRAY = ANY.array
INT = _bounded(_basic("int", int), 64, signed=True)
BOOL = _bounded(_basic("bool", bool), 1, signed=False)
FLOAT, STRING, MAP = _basic("float", float), _basic("string", str), _basic("map", dict)
NONE, FUNCTION = _basic("none", type(None)), _basic("function", Function)
U8 = _bounded(_sized("u8", int, "B"), 8, signed=False)
U32 = _bounded(_sized("u32", int, "I"), 32, signed=False)
I32 = _bounded(_sized("i32", int, "i"), 32, signed=True)
U64 = _bounded(_sized("u64", int, "Q"), 64, signed=False)
F32 = _sized("f32", float, "f")
NAMED_TYPES = {t.name: t for t in (ANY, ARRAY, INT, BOOL, FLOAT, STRING, MAP, NONE, FUNCTION, U8, U32, I32, U64, F32)}
_BY_HOLDER = {t.holder: t for t in NAMED_TYPES.values()} | dict.fromkeys((list, Shaped, Mask, ShapedMask), ARRAY)


def enum_type(name: str, symbol: str, members: list[str]) -> Type:
    result = Type("enum", name, symbol)
    result.holder = type(name, (Member,), {"flow_type": result, "__slots__": ()})
    result.members = [result.holder(member, ordinal) for ordinal, member in enumerate(members)]
    result.high = len(members) - 1
    result.box = result.members.__getitem__
    result.make_sized("B")
    return result


def record_type(name: str, symbol: str, fields: list[str]) -> Type:
    """A record type whose fields are all `any`, until the caller says otherwise."""
    result = Type("struct", name, symbol)
    result.fields = dict.fromkeys(fields, ANY)
    slots = [f"v_{field}" for field in result.fields]
    attributes: dict[str, Value] = {"flow_type": result, "__slots__": slots}
    stores = "".join(f"self.{slot} = {slot}; " for slot in slots)
    exec(f"def __init__(self, {', '.join(slots)}): {stores}pass", {}, attributes)
    result.holder = type(name, (Record,), attributes)
    return result


def type_of(value: Value) -> Type:
    """The type of a boxed value. Every plain array is `array`."""
    found = _BY_HOLDER.get(type(value))
    return found or (value.element.array if isinstance(value, Packed) else value.flow_type)


def promote(left: Type, right: Type) -> Type:
    """The type in which two numbers are combined."""
    if left is right:
        return INT if left is BOOL else left
    pair = (left, right)
    for widest in (FLOAT, F32, U64):
        if widest in pair:
            return widest
    if U8 in pair and left.is_sized and right.is_sized:
        return right if left is U8 else left
    return INT


def operand_type(own: Type, literal: float | None, other: Type) -> Type:
    """The type of an operand beside a number of type `other`; `literal` is its value if it is written as one."""
    if literal is None or not other.is_sized:
        return own
    return other if other is F32 or (own.is_integer and other.low <= literal <= other.high) else own


_F32_CELL = array("f", [0.0])


def round32(number: float) -> float:
    _F32_CELL[0] = number
    return _F32_CELL[0]


def items_of(values: Value) -> list[Value]:
    """The boxed items of a boxed array. For a plain array this is the array itself."""
    return list(map(values.element.box, values)) if isinstance(values, Packed) else values


def fields_of(record: Record) -> dict[str, Value]:
    return {name: field.box(getattr(record, f"v_{name}")) for name, field in record.flow_type.fields.items()}


def extent_of(collection: Record) -> Value:
    """Its length, or a map whose keys are its items."""
    return next(iter(fields_of(collection).values()))


def is_collection(value: Value) -> bool:
    return isinstance(value, Record) and value.contents is not None


def shape_of(values: Value) -> tuple[int, ...]:
    return getattr(_unview(values), "shape", None) or (len(values),)


def with_shape(flat: Value, shape: tuple[int, ...]) -> Value:
    """Give a shape to a new flat array, which must not be used afterwards."""
    if len(shape) == 1:
        return flat
    result = flat.element.shaped(flat.code, flat) if isinstance(flat, Packed) else Shaped(flat)
    result.shape = shape
    return result


def as_mask(bools: Value) -> Value:
    mask = ShapedMask(bools) if isinstance(bools, Shaped) else Mask(bools)
    vars(mask).update(getattr(bools, "__dict__", {}))
    return mask
