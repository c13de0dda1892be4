"""The builtins that cannot be written in .flow.

Each declares its parameter types, and the translator converts the arguments, so a function here receives and returns
raw values. The builtins that become Python expressions instead of calls are in intrinsics.py.
"""

import math
import os
import struct
from collections.abc import Callable
from typing import NamedTuple, NoReturn, TypeVar

from bootstrap import arithmetic, elementwise
from bootstrap.access import checked, entry, map_key, set_field
from bootstrap.conversions import as_index, common_number_type, convert, mismatch, uniform_type
from bootstrap.errors import FlowExit, FlowFault
from bootstrap.printing import fixed, show
from bootstrap.syntax import MAX_AXES
from bootstrap.types import (
    ANY,
    ARRAY,
    BOOL,
    F32,
    FLOAT,
    FUNCTION,
    INT,
    MAP,
    MAX_LENGTH,
    NONE,
    STRING,
    U8,
    U32,
    U64,
    Packed,
    Record,
    Type,
    Value,
    extent_of,
    fields_of,
    is_collection,
    items_of,
    promote,
    shape_of,
    type_of,
    with_shape,
)


class Primitive(NamedTuple):
    symbol: str
    function: Callable[..., Value]
    parameters: tuple[Type, ...]
    result: Type


PRIMITIVES: dict[tuple[str, int], Primitive] = {}  # by name and argument count
_F = TypeVar("_F", bound=Callable[..., Value])


def primitive(names: str, *parameters: Type, result: Type = NONE) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        symbol = f"p_{names.split()[0]}_{len(parameters)}"
        for name in names.split():
            PRIMITIVES[name, len(parameters)] = Primitive(symbol, function, parameters, result)
        return function

    return register


# Types and failure

primitive("str to_str", ANY, result=STRING)(show)
primitive("fixed", FLOAT, INT, result=STRING)(fixed)
primitive("compare", ANY, ANY, result=INT)(arithmetic.compare)
primitive("type_of", ANY, result=STRING)(lambda value: type_of(value).shown_kind)
primitive("is_union_value", ANY, result=BOOL)(lambda value: bool(type_of(value).family))
primitive("maker_name", ANY, result=STRING)(lambda record: type_of(record).name)
primitive("is_none", ANY, result=BOOL)(lambda value: value is None)
primitive("is_float", ANY, result=BOOL)(lambda value: isinstance(value, float))
primitive("is_str", ANY, result=BOOL)(lambda value: isinstance(value, str))
primitive("is_array", ANY, result=BOOL)(lambda value: isinstance(value, list | Packed))
primitive("is_map", ANY, result=BOOL)(lambda value: isinstance(value, dict))
primitive("parameter_count", FUNCTION, result=INT)(lambda function: min(function.entries))


@primitive("len count str_len map_size", ANY, result=INT)
def length(value: Value) -> int:
    is_sized = isinstance(value, list | str | dict | Packed) or is_collection(value)
    return len(value) if is_sized else mismatch(value, "array")


@primitive("register_collection", ANY, FUNCTION)
def register_collection(example: Value, items: Value) -> None:
    type(example).contents = items.entries[1]
    type(example).__len__ = lambda self: len(extent) if isinstance(extent := extent_of(self), dict) else extent


primitive("is_collection", ANY, result=BOOL)(is_collection)
primitive("extent_of_collection", ANY, result=ANY)(extent_of)


@primitive("record_fields", ANY, result=MAP)
def record_fields(record: Value) -> dict[str, Value]:
    return fields_of(record) if isinstance(record, Record) else mismatch(record, "struct")


@primitive("panic", ANY)
def panic(message: Value) -> NoReturn:
    raise FlowFault(show(message))


@primitive("assert", ANY)
@primitive("assert", ANY, ANY)
def check(condition: Value, message: Value = "assertion failed") -> None:
    if not condition:
        panic(message)


@primitive("exit")
@primitive("exit", INT)
def leave(code: int = 0) -> NoReturn:
    raise FlowExit(code)


# Numbers

primitive("abs", ANY, result=ANY)(arithmetic.absolute)
primitive("sqrt", FLOAT, result=FLOAT)(lambda number: math.sqrt(number) if number >= 0 else math.nan)
primitive("floor", FLOAT, result=FLOAT)(arithmetic.float_floor)
primitive("ceil", FLOAT, result=FLOAT)(lambda number: -arithmetic.float_floor(-number))
_random_state = [int.from_bytes(os.urandom(8))]
primitive("restart_random", U64)(lambda state: _random_state.__setitem__(0, state))


@primitive("next_random_state", result=U64)
def next_random_state() -> int:
    _random_state[0] = U64.wrap(_random_state[0] + 0x9E3779B97F4A7C15)
    return _random_state[0]


@primitive("map_columns", FUNCTION, ARRAY, result=ANY)
def map_columns(function: Value, inputs: Value) -> Value:
    return elementwise.map_columns(entry(function, len(inputs)), *items_of(inputs))


primitive("call_with", FUNCTION, ARRAY, result=ANY)(lambda f, values: entry(f, len(values))(*items_of(values)))
primitive("take", ARRAY, ARRAY, result=ARRAY)(elementwise.take)
primitive("keep", ARRAY, ARRAY, result=ARRAY)(elementwise.keep)

# Nothing is ever pending here, nor a stream.
primitive("whole", ANY, result=ANY)(lambda value: value)
primitive("compute", ANY, result=ANY)(lambda value: value)
primitive("compute_together", ARRAY)(lambda _: None)
primitive("is_pending", ANY, result=BOOL)(lambda _: False)
primitive("begin_step", ANY, ARRAY, INT, INT, result=BOOL)(lambda *_: False)
primitive("credited_to_caller", FUNCTION, result=FUNCTION)(lambda on_chunk: on_chunk)
primitive("marked_axis", result=INT)(lambda: -1)
primitive("end_step", ANY, ANY)(lambda *_: None)
primitive("fused_lane_folds", ARRAY, ARRAY, ANY, result=ARRAY)(lambda *_: [])
primitive("fused_summary", ARRAY, ANY, result=BOOL)(lambda *_: False)
primitive("pending_replay", ARRAY, ANY, result=ANY)(lambda *_: None)

# Only compiled code looks inside tables and streams.
primitive("register_parts", ANY, INT, FUNCTION)(lambda *_: None)
primitive("has_parts", ANY, result=BOOL)(lambda _: False)
primitive("each_part", FUNCTION, ARRAY, result=ANY)(lambda function, operands: entry(function, 1)(operands))


def _reinterpret(source: str, target: str) -> Callable[[Value], Value]:
    pack, unpack = struct.Struct(source).pack, struct.Struct(target).unpack
    return lambda number: unpack(pack(number))[0]


primitive("float_bits", FLOAT, result=U64)(_reinterpret("d", "Q"))
primitive("float_from_bits", U64, result=FLOAT)(_reinterpret("Q", "d"))
primitive("f32_bits", F32, result=U32)(_reinterpret("f", "I"))
primitive("f32_from_bits", U32, result=F32)(_reinterpret("I", "f"))


def counter(start: int, stop: int, step: int) -> range:
    return range(start, stop, step) if step else panic("the step of a range cannot be zero")


# Arrays


def _size(count: int) -> int:
    return count if 0 <= count <= MAX_LENGTH else panic(f"size {count} is out of range")


def _storable(source: Value, destination: Value) -> Value:
    """The items of one array, in the form in which another stores them."""
    element = type_of(destination).element
    if element is type_of(source).element:
        return source
    return element.pack([convert(item, element) for item in items_of(source)])


@primitive("push", ARRAY, ANY)
def push(values: Value, item: Value) -> None:
    values.append(item if isinstance(values, list) else convert(item, type_of(values).element))


@primitive("pop", ARRAY, result=ANY)
def pop(values: Value) -> Value:
    return type_of(values).element.box(values.pop()) if len(values) else panic("cannot pop from an empty array")


@primitive("truncate", ARRAY, INT)
def truncate(values: Value, length: int) -> None:
    del values[_size(length) :]


@primitive("extend", ARRAY, ARRAY)
def extend(values: Value, more: Value) -> None:
    values.extend(_storable(more, values))


@primitive("slice", ARRAY, INT, INT, result=ARRAY)
def copy_range(values: Value, start: int, stop: int) -> Value:
    return type_of(values).element.pack(values[max(start, 0) : max(stop, 0)])


@primitive("array_copy", ARRAY, INT, ARRAY, INT, INT)
def array_copy(destination: Value, destination_at: int, source: Value, source_at: int, count: int) -> None:
    if _size(count):
        for values, at in ((source, source_at), (destination, destination_at)):
            checked(at, len(values))
            checked(at + count - 1, len(values))
        items = copy_range(source, source_at, source_at + count)
        destination[destination_at : destination_at + count] = _storable(items, destination)


@primitive("array_new", INT, ANY, result=ARRAY)
def array_new(count: int, item: Value) -> Value:
    element = type_of(item)
    if element.kind in ("array", "map", "struct"):
        return [clone(item) for _ in range(_size(count))]
    values = element.pack([convert(item, element)])
    values *= _size(count)
    return values


@primitive("array_like", ARRAY, INT, result=ARRAY)
def array_like(values: Value, count: int) -> Value:
    element = common_number_type(values)
    if isinstance(values, Packed):
        return array_new(count, element.box(0))
    return [promote(element, element).holder(0) if element.is_number else None] * _size(count)


@primitive("element_type", ARRAY, result=STRING)
def element_type(values: Value) -> str:
    element = uniform_type(values)
    return element.name if element.is_number else "enum" if element.kind == "enum" else "any"


@primitive("parallelism", ARRAY, result=INT)
def parallelism(_values: Value) -> int:
    return 1


@primitive("shape", ARRAY, result=ARRAY)
def shape(values: Value) -> list[int]:
    return list(shape_of(values))


def axes_of(lengths: list[int]) -> tuple[int, ...]:
    if not 1 <= len(lengths) <= MAX_AXES:
        panic(f"a shape has 1 to {MAX_AXES} axes, not {len(lengths)}")
    _size(math.prod(map(_size, lengths)))
    return tuple(lengths)


@primitive("reshape", ARRAY, ARRAY, result=ARRAY)
def reshape(values: Value, lengths: Value) -> Value:
    axes = axes_of([as_index(item) for item in items_of(lengths)])
    if math.prod(axes) != len(values):
        panic(f"cannot reshape {len(values)} elements to {list(axes)}")
    return with_shape(copy_range(values, 0, len(values)), axes)


@primitive("positions", ARRAY, result=ARRAY)
def positions(axes: Value) -> Value:
    return reshape(list(range(math.prod(map(as_index, axes)))), axes)


@primitive("clone", ANY, result=ANY)
def clone(value: Value) -> Value:
    return _clone(value, {})


def _clone(value: Value, copies: dict[int, Value]) -> Value:
    if not isinstance(value, list | dict | Packed | Record):
        return value
    if id(value) in copies:
        return copies[id(value)]
    if isinstance(value, Record):
        copy = copies[id(value)] = object.__new__(type(value))
        for name, field in fields_of(value).items():
            set_field(_clone(field, copies), copy, name)
        return copy
    if isinstance(value, dict):
        entries = copies[id(value)] = {}
        entries.update({key: _clone(item, copies) for key, item in value.items()})
        return entries
    items = copies[id(value)] = with_shape(copy_range(value, 0, len(value)), shape_of(value))
    if isinstance(value, list):
        items[:] = [_clone(item, copies) for item in value]
    return items


# Maps

primitive("map", result=MAP)(dict)
primitive("map_set", MAP, ANY, ANY)(lambda entries, key, item: entries.__setitem__(map_key(key), item))
primitive("map_remove", MAP, ANY, result=ANY)(lambda entries, key: entries.pop(map_key(key), None))
primitive("map_get", MAP, ANY, result=ANY)(lambda entries, key: entries.get(map_key(key)))
primitive("map_get", MAP, ANY, ANY, result=ANY)(lambda entries, key, default: entries.get(map_key(key), default))
primitive("map_has", MAP, ANY, result=BOOL)(lambda entries, key: map_key(key) in entries)
primitive("map_keys keys", MAP, result=ARRAY)(list)
primitive("map_values", MAP, result=ARRAY)(lambda entries: list(entries.values()))


@primitive("sift_entries", MAP, MAP, MAP, BOOL, result=MAP)
def sift_entries(target: Value, source: Value, other: Value, shared: bool) -> Value:
    target.update({key: item for key, item in source.items() if (key in other) == shared})
    return target


# Strings

primitive("ord", STRING, result=INT)(lambda text: ord(text[checked(0, len(text))]))
primitive("char_at", STRING, INT, result=STRING)(lambda text, index: text[checked(index, len(text))])
primitive("join", ARRAY, STRING, result=STRING)(lambda values, between: between.join(map(show, items_of(values))))
primitive("split", STRING, STRING, result=ARRAY)(lambda text, between: text.split(between) if between else list(text))
primitive("replace str_replace", STRING, STRING, STRING, result=STRING)(str.replace)
primitive("repeat", STRING, INT, result=STRING)(str.__mul__)
primitive("starts_with", STRING, STRING, result=BOOL)(str.startswith)
primitive("ends_with", STRING, STRING, result=BOOL)(str.endswith)
primitive("text_find", STRING, STRING, INT, result=INT)(lambda text, part, start: text.find(part, max(start, 0)))
primitive("host_handle", STRING, result=STRING)(str)  # what it names stays open until the program ends
primitive("utf8_bytes", STRING, result=U8.array)(lambda text: U8.pack(text.encode()))


@primitive("substr substring", STRING, INT, INT, result=STRING)
def substring(text: str, start: int, count: int) -> str:
    start = max(start, 0)
    return text[start : start + max(count, 0)]


@primitive("chr from_char_code", INT, result=STRING)
def character(code: int) -> str:
    return chr(code) if 0 <= code < 0xD800 or 0xE000 <= code < 0x110000 else panic(f"{code} is not a code point")


@primitive("utf8_text", U8.array, result=STRING)
def utf8_text(values: Value) -> str:
    try:
        return bytes(values).decode()
    except UnicodeDecodeError:
        panic("the bytes are not valid UTF-8")
