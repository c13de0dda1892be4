"""Indexing, fields, iteration and calls on boxed values, for code whose types are known only when it runs."""

from collections.abc import Callable
from typing import NoReturn

from bootstrap.conversions import as_index, convert, mismatch
from bootstrap.errors import FlowFault
from bootstrap.printing import show
from bootstrap.types import Function, Member, Packed, Record, Type, Value, is_collection, items_of, shape_of, type_of


def bounds_message(index: int, length: int) -> str:
    return f"index {index} is out of bounds for length {length}"


def checked(index: int, length: int) -> int:
    if 0 <= index < length:
        return index
    raise FlowFault(bounds_message(index, length))


def map_key(key: Value) -> Value:
    if type(key) is bool:
        return int(key)
    return key if isinstance(key, str | int | float | Member) else mismatch(key, "string or number")


def get_item(base: Value, index: Value) -> Value:
    if type(base) is list and type(index) is int and 0 <= index < len(base):
        return base[index]
    if type(base) is dict:
        return base.get(map_key(index))
    if not isinstance(base, list | str | Packed):
        mismatch(base, "array")
    item = base[checked(as_index(index), len(base))]
    return base.element.box(item) if isinstance(base, Packed) else item


def set_item(value: Value, base: Value, index: Value) -> None:
    if type(base) is list and type(index) is int and 0 <= index < len(base):
        base[index] = value
    elif type(base) is dict:
        base[map_key(index)] = value
    elif isinstance(base, list | Packed):
        base[checked(as_index(index), len(base))] = convert(value, type_of(base).element)
    else:
        mismatch(base, "array")


def flat_index(values: Value, *indices: int) -> int:
    shape = shape_of(values)
    if len(shape) != len(indices):
        raise FlowFault(f"{len(indices)} indices do not fit an array of shape {list(shape)}")
    flat = 0
    for index, length in zip(indices, shape, strict=True):
        flat = flat * length + checked(index, length)
    return flat


def _field_type(base: Value, name: str) -> Type:
    own = type_of(base)
    if name not in own.fields:
        raise FlowFault(f"{own.name if isinstance(base, Record) else own.kind} has no field {name}")
    return own.fields[name]


def get_field(base: Value, name: str) -> Value:
    return base.get(name) if type(base) is dict else _field_type(base, name).box(getattr(base, "v_" + name))


def set_field(value: Value, base: Value, name: str) -> None:
    if type(base) is dict:
        base[name] = value
    else:
        setattr(base, "v_" + name, convert(value, _field_type(base, name)))


def elements(iterable: Value) -> list[Value]:
    """What a `for` loop visits: a copy, so that the loop may change the original."""
    iterable = iterable.contents() if is_collection(iterable) else iterable
    return list(items_of(iterable)) if isinstance(iterable, list | Packed | dict | str) else mismatch(iterable, "array")


def entries(iterable: Value) -> Value:
    return [list(pair) for pair in iterable.items()] if type(iterable) is dict else iterable


def parts(whole: Value, total: int) -> Value:
    """An array or a record that is being taken apart, as something to index."""
    if isinstance(whole, Record):
        whole = [get_field(whole, name) for name in type_of(whole).fields]
    if not isinstance(whole, list | Packed):
        mismatch(whole, "an array or a record to take apart")
    if len(whole) != total:
        raise FlowFault(f"expected {total} values to take apart, got {len(whole)}")
    return whole


def entry(function: Value, count: int) -> Callable[..., Value]:
    """What to call in order to give a function value `count` arguments."""
    if type(function) is not Function:
        mismatch(function, "function")
    if count not in function.entries:
        raise FlowFault(f"expected {min(function.entries)} arguments, got {count}")
    return function.entries[count]


def no_match(subject: Value) -> NoReturn:
    raise FlowFault(f"no case matches {show(subject)}")
