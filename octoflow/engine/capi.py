"""The few calls of wasmtime's C API that OctoFlow needs, bound with ctypes.

Importing the `wasmtime` package binds a thousand functions and takes ten times as long as loading its shared
library, so only the library is used. Signatures and layouts here are those of `VERSION`, which is pinned.
"""

from __future__ import annotations

import ctypes
import os
import sys
from ctypes import POINTER, c_bool, c_char_p, c_int64, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from importlib.machinery import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

VERSION = "51.0.0"

TYPE_I64 = 1
TYPE_FUNCREF = 129
VALUE_FUNCREF = 5
EXTERN_FUNCTION = 0
EXTERN_TABLE = 2
EXTERN_SHARED_MEMORY = 4
TRAP_STACK_OVERFLOW = 0
OPTIMISE_FOR_SPEED = 1


class EngineError(Exception):
    """wasmtime refused a module, a link or a request for memory."""


class Vector(ctypes.Structure):
    """Every `wasm_*_vec_t`."""

    _fields_ = (("size", c_size_t), ("data", c_void_p))


class Tagged(ctypes.Structure):
    """`wasmtime_extern_t` and `wasmtime_val_t`: a kind, then a union of at most three words."""

    _fields_ = (("kind", c_uint8), ("of", c_uint64 * 3))


# Unchecked calls pass each value in a 16-byte slot, so argument i is word 2 * i.
HostCallback = ctypes.CFUNCTYPE(c_size_t, c_void_p, c_void_p, POINTER(c_int64), c_size_t)

_P = c_void_p
_SIGNATURES: dict[str, tuple[Any, ...]] = {  # result, then parameters
    "wasm_byte_vec_delete": (None, _P),
    "wasm_config_new": (_P,),
    "wasm_engine_new_with_config": (_P, _P),
    "wasm_functype_delete": (None, _P),
    "wasm_functype_new": (_P, _P, _P),
    "wasm_functype_params": (POINTER(Vector), _P),
    "wasm_functype_results": (POINTER(Vector), _P),
    "wasm_memorytype_delete": (None, _P),
    "wasm_tabletype_delete": (None, _P),
    "wasm_tabletype_new": (_P, _P, POINTER(c_uint32)),
    "wasm_trap_delete": (None, _P),
    "wasm_trap_message": (None, _P, _P),
    "wasm_valtype_kind": (c_uint8, _P),
    "wasm_valtype_new": (_P, c_uint8),
    "wasm_valtype_vec_new": (None, _P, c_size_t, _P),
    "wasmtime_context_take_exception": (c_bool, _P, _P),
    "wasmtime_error_delete": (None, _P),
    "wasmtime_error_message": (None, _P, _P),
    "wasmtime_exnref_unroot": (None, _P),
    "wasmtime_func_call_unchecked": (_P,),  # unconverted: the caller passes ready-made ctypes values
    "wasmtime_func_new_unchecked": (None, _P, _P, HostCallback, _P, _P, _P),
    "wasmtime_func_type": (_P, _P, _P),
    "wasmtime_instance_export_get": (c_bool, _P, _P, c_char_p, c_size_t, _P),
    "wasmtime_linker_define": (_P, _P, _P, c_char_p, c_size_t, c_char_p, c_size_t, _P),
    "wasmtime_linker_define_instance": (_P, _P, _P, c_char_p, c_size_t, _P),
    "wasmtime_linker_delete": (None, _P),
    "wasmtime_linker_instantiate": (_P, _P, _P, _P, _P, _P),
    "wasmtime_linker_new": (_P, _P),
    "wasmtime_memorytype_new": (_P, c_uint64, c_bool, c_uint64, c_bool, c_bool, c_uint8, _P),
    "wasmtime_module_delete": (None, _P),
    "wasmtime_module_deserialize": (_P, _P, c_char_p, c_size_t, _P),
    "wasmtime_module_deserialize_file": (_P, _P, c_char_p, _P),
    "wasmtime_module_new": (_P, _P, c_char_p, c_size_t, _P),
    "wasmtime_module_serialize": (_P, _P, _P),
    "wasmtime_sharedmemory_data": (_P, _P),
    "wasmtime_sharedmemory_data_size": (c_size_t, _P),
    "wasmtime_sharedmemory_delete": (None, _P),
    "wasmtime_sharedmemory_grow": (_P, _P, c_uint64, _P),
    "wasmtime_sharedmemory_new": (_P, _P, _P, _P),
    "wasmtime_store_context": (_P, _P),
    "wasmtime_store_delete": (None, _P),
    "wasmtime_store_limiter": (None, _P, c_int64, c_int64, c_int64, c_int64, c_int64),
    "wasmtime_store_new": (_P, _P, _P, _P),
    "wasmtime_table_get": (c_bool, _P, _P, c_uint64, _P),
    "wasmtime_table_grow": (_P, _P, _P, c_uint64, _P, _P),
    "wasmtime_table_new": (_P, _P, _P, _P, _P),
    "wasmtime_table_set": (_P, _P, _P, c_uint64, _P),
    "wasmtime_trap_code": (c_bool, _P, _P),
    "wasmtime_trap_new": (_P, c_char_p, c_size_t),
}


def _library_path() -> str:
    spec = PathFinder.find_spec("wasmtime")
    if spec is None or spec.origin is None:
        raise EngineError(f"wasmtime is not installed: run `pip install wasmtime=={VERSION}`")
    package = os.path.dirname(spec.origin)
    if not os.path.isdir(f"{package}-{VERSION}.dist-info"):
        from importlib.metadata import version  # slow, so only when the quick look fails

        if (found := version("wasmtime")) != VERSION:
            raise EngineError(f"wasmtime {found} is installed: run `pip install wasmtime=={VERSION}`")
    if sys.platform == "win32":
        name, is_arm = "_wasmtime.dll", "ARM64" in sys.version
    else:
        name = "_libwasmtime.dylib" if sys.platform == "darwin" else "_libwasmtime.so"
        is_arm = os.uname().machine in ("arm64", "aarch64")
    return os.path.join(package, f"{sys.platform}-{'aarch64' if is_arm else 'x86_64'}", name)


def _load() -> ctypes.CDLL:
    library = ctypes.CDLL(_library_path())
    for name, (result, *parameters) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype = result
        if parameters:
            function.argtypes = parameters
    return library


lib = _load()


class Owned:
    """A pointer that is deleted when the last Python reference to it goes."""

    def __init__(self, pointer: int | c_void_p, delete: Callable[[int | c_void_p], None]) -> None:
        self._as_parameter_ = pointer
        self._delete = delete

    def __del__(self) -> None:
        self._delete(self._as_parameter_)


def take_bytes(vector: Vector) -> bytes:
    """Copy a byte vector that wasmtime filled, and free it."""
    data = ctypes.string_at(vector.data, vector.size)
    lib.wasm_byte_vec_delete(ctypes.byref(vector))
    return data


def _take_message(pointer: int, describe: Callable[..., None], delete: Callable[[int], None]) -> str:
    text = Vector()
    describe(pointer, ctypes.byref(text))
    delete(pointer)
    return take_bytes(text).rstrip(b"\0").decode(errors="replace")


def take_error(error: int) -> str:
    return _take_message(error, lib.wasmtime_error_message, lib.wasmtime_error_delete)


def take_trap(trap: int) -> str:
    return _take_message(trap, lib.wasm_trap_message, lib.wasm_trap_delete)


def check(error: int | None) -> None:
    if error:
        raise EngineError(take_error(error))


def create(function: Callable[..., int | None], *arguments: object) -> c_void_p:
    """Call a constructor that returns an error and writes its result through its last parameter."""
    result = c_void_p()
    check(function(*arguments, ctypes.byref(result)))
    return result
