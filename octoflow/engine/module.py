"""Wasm modules as native code: compiled by Cranelift, or loaded as it left them."""

from __future__ import annotations

import os
from ctypes import byref, c_void_p

from octoflow import trace
from octoflow.engine import capi
from octoflow.engine.capi import lib
from octoflow.engine.config import HAS_FIXED_SIZE, MAX_PAGES, PAGE_SIZE, RESERVATION, new_engine

ENGINE = new_engine(parallel=True)
_ENGINE_PROCESS = os.getpid()
_serial_engines: dict[bool, int] = {}  # by whether it is hasty


class Module:
    """Native code, which any number of linkers and threads may share."""

    def __init__(self, pointer: c_void_p) -> None:
        self.handle = capi.Owned(pointer, lib.wasmtime_module_delete)

    def serialize(self) -> bytes:
        image = capi.Vector()
        capi.check(lib.wasmtime_module_serialize(self.handle, byref(image)))
        return capi.take_bytes(image)


def _memory_import(least_pages: int, most_pages: int) -> bytes:
    """As the compiler writes it, with four bytes for each limit."""
    limits = (pages >> 7 * byte & 127 | 128 * (byte < 3) for pages in (least_pages, most_pages) for byte in range(4))
    return b"\x04host\x06memory\x02\x07" + bytes(limits)


_ANY_SIZE = _memory_import(1, MAX_PAGES)
_FIXED_SIZE = _memory_import(RESERVATION // PAGE_SIZE, RESERVATION // PAGE_SIZE)


def compile_module(wasm: bytes, hasty: bool = False) -> Module:
    """Validate and compile a binary module. Haste is for a small one that will hardly run.

    A module from the compiler needs a `Memory.for_units`.
    """
    with trace.span("compile", "Cranelift", wasm_bytes=len(wasm)):
        return _compile(bytes(wasm).replace(_ANY_SIZE, _FIXED_SIZE, int(HAS_FIXED_SIZE)), hasty)


def _compile(wasm: bytes, hasty: bool) -> Module:
    if os.getpid() == _ENGINE_PROCESS and not hasty:
        return Module(capi.create(lib.wasmtime_module_new, ENGINE, wasm, len(wasm)))
    # A forked child would wait for ever on the compiler threads that stayed with its parent.
    engine = _serial_engines.get(hasty) or _serial_engines.setdefault(hasty, new_engine(parallel=False, hasty=hasty))
    image = Module(capi.create(lib.wasmtime_module_new, engine, wasm, len(wasm))).serialize()
    return Module(capi.create(lib.wasmtime_module_deserialize, ENGINE, image, len(image)))


def load_module(path: str | os.PathLike[str]) -> Module:
    """Map a file of `Module.serialize` output. It is trusted, and must not be rewritten in place while in use."""
    return Module(capi.create(lib.wasmtime_module_deserialize_file, ENGINE, os.fsencode(path)))
