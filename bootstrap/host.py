"""A running program's way out: its output, and the host bridge."""

from collections.abc import Callable
from typing import Protocol

from bootstrap.conversions import as_index, mismatch
from bootstrap.printing import show
from bootstrap.types import U8, Member, Packed, Record, Value, fields_of, items_of


class Bridge(Protocol):
    def call(self, name: str, arguments: list[Value]) -> Value: ...


class Host:
    def __init__(self, bridge: Bridge, write: Callable[[bytes], object]) -> None:
        self.bridge = bridge
        self.write = write

    def print(self, value: Value) -> None:
        self.write(f"{show(value)}\n".encode())

    def print_raw(self, value: Value) -> None:
        self.write(show(value).encode())

    def print_bytes(self, values: Value) -> None:
        self.write(bytes(as_index(item) & 0xFF for item in items_of(values)))

    def host_call(self, name: str, arguments: Value) -> Value:
        return _from_host(self.bridge.call(name, [_to_host(item) for item in items_of(arguments)]))

    def call_extern(self, library: str, declaration: str, arguments: list[Value]) -> Value:
        """The arguments are not copied, since C may write to an array."""
        return self.bridge.call("call_extern", [library, declaration, arguments])


def _to_host(value: Value) -> Value:
    if isinstance(value, Packed):
        return bytes(value) if value.element is U8 else [_to_host(item) for item in items_of(value)]
    if isinstance(value, list):
        return [_to_host(item) for item in value]
    if isinstance(value, dict) or (isinstance(value, Record) and not value.flow_type.family and not value.contents):
        entries = value if isinstance(value, dict) else fields_of(value)
        return {_to_host(key): _to_host(item) for key, item in entries.items()}
    if isinstance(value, Member):
        return value.ordinal
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    mismatch(value, "data")


def _from_host(value: Value) -> Value:
    if isinstance(value, bytes | bytearray):
        return U8.pack(value)
    if isinstance(value, list | tuple):
        return [_from_host(item) for item in value]
    if isinstance(value, dict):
        return {key: _from_host(item) for key, item in value.items()}
    return value
