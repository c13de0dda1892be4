"""Functions of C libraries, through ctypes. Native code calls them through octoflow/machine/foreign.py."""

import ctypes
import re
from array import array
from functools import cache
from typing import Any

from bootstrap.errors import FlowFault
from octoflow.services import Bridge, type_name

# In the order of CType in stdlib/runtime/foreign.flow.
TYPES: dict[str, Any] = {
    "void": None,
    "i32": ctypes.c_int32,
    "u32": ctypes.c_uint32,
    "i64": ctypes.c_int64,
    "u64": ctypes.c_uint64,
    "f32": ctypes.c_float,
    "f64": ctypes.c_double,
    "handle": ctypes.c_void_p,
    "ptr": ctypes.c_void_p,
}
_WANTED = {
    "f32": "a number",
    "f64": "a number",
    "handle": "a handle or none",
    "ptr": "a string without NUL, an array of numbers of one type, a handle or none",
}
_ARRAY_CODES = {bool: "B", int: "q", float: "d"}


class Function:
    """One that has been found. `declaration` is as the program has it, from the name on."""

    def __init__(self, library: str, declaration: str) -> None:
        self.name, *words = re.findall(r"\w+", re.sub("//.*", "", declaration))
        self.result = words.pop() if len(words) % 2 else "void"
        self.types = words[1::2]
        for kind in (*self.types, self.result):
            if kind not in TYPES or "void" in self.types:
                raise FlowFault(f"{self.name}: {kind} is not an extern type; they are {', '.join(list(TYPES)[1:])}")
        self.complaints = [
            f"{self.name}: {name} must be {_WANTED.get(kind, f'a whole number that fits {kind}')}"
            for name, kind in zip(words[::2], self.types, strict=True)
        ]
        try:
            self.call: Any = _load(library)[self.name]
        except AttributeError:
            raise FlowFault(f"the library {library} has no function named {self.name}") from None
        self.call.argtypes = [TYPES[kind] for kind in self.types]
        self.call.restype = ctypes.c_ssize_t if self.result in ("ptr", "handle") else TYPES[self.result]


@cache
def _load(library: str) -> ctypes.CDLL:
    """A path or a file's name is taken as it is, and "libm" or "m" is whatever this system calls that library."""
    file: str | None = library
    if not re.search(r"[/\\]|\.(so|dylib|dll)\b", library):
        from ctypes.util import find_library

        file = find_library(library.removeprefix("lib")) if re.fullmatch(r"\w[\w.+-]*", library) else None
    if not file:
        raise FlowFault(f'there is no library named "{library}"; install it, or give its path')
    try:
        return ctypes.CDLL(file)
    except (OSError, ValueError) as error:
        raise FlowFault(f"cannot load the library {library}: {error}") from None


_found = cache(Function)


def find_function(bridge: Bridge, library: str, declaration: str) -> Function:
    bridge.permissions.require("ffi", library)
    return _found(library, declaration)


def call_extern(bridge: Bridge, library: str, declaration: str, arguments: list[Any]) -> object:
    """For stage 0, whose values come as they are. Its plain arrays are lists, and so are copied there and back."""
    function = find_function(bridge, library, declaration)
    copies = {id(value): _packed(value) for value in arguments if isinstance(value, list)}
    given = zip(arguments, function.types, function.complaints, strict=True)
    result = function.call(*(_c_value(copies.get(id(value), value), kind, text) for value, kind, text in given))
    for value in arguments:
        if isinstance(value, list) and value:
            value[:] = map(type(value[0]), copies[id(value)])
    if function.result == "u64" and result >> 63:
        from bootstrap.types import U64

        return U64.box(result)
    return result


def _packed(values: list[Any]) -> Any:
    kinds = set(map(type, values)) or {int}
    code = _ARRAY_CODES.get(kinds.pop())
    return array(code, values) if code and not kinds else values


def _c_value(value: Any, kind: str, complaint: str) -> object:
    is_number = isinstance(value, int | float)
    if kind in ("f32", "f64"):
        if is_number:
            return float(value)
    elif kind not in ("ptr", "handle"):
        if is_number and value % 1 == 0 and TYPES[kind](int(value)).value == value:
            return int(value)
    elif value is None or isinstance(value, int):
        return value
    elif kind == "ptr" and isinstance(value, str) and "\0" not in value:
        return ctypes.create_string_buffer(value.encode())
    elif kind == "ptr" and isinstance(value, array):
        return value.buffer_info()[0] if value else ctypes.create_string_buffer(8)
    got = value if is_number else type_name(list if isinstance(value, list | array) else type(value)).lower()
    raise FlowFault(f"{complaint}, but got {got}")


def c_bytes(bridge: Bridge, address: int, count: int) -> bytes:
    """Up to the first NUL, if `count` is -1."""
    if not bridge.permissions.mentions("ffi"):
        raise FlowFault("permission denied: reading a C library's memory needs --allow-ffi")
    if address == 0:
        raise ValueError("the pointer is null")
    if not -1 <= count < 2**31:
        raise ValueError(f"cannot read {count} bytes")
    return ctypes.string_at(address, count)
