"""How wasmtime is set up: the Wasm features, the code generator and the layout of memory."""

from __future__ import annotations

import mmap
import os
import sys
from ctypes import c_bool, c_uint8, c_uint64, c_void_p

from octoflow.engine import capi
from octoflow.engine.capi import EngineError, lib

PAGE_SIZE = 1 << 16
MAX_PAGES = 1 << 22
WASM_STACK_SIZE = 480 << 20
THREAD_STACK_SIZE = 512 << 20  # what a thread needs to reach the Wasm limit and still call the host

# A process holds several reservations: the compiler's memory, a program's, and each store's exception heap.
_RESERVATIONS_EXPECTED = 8
_SMALLEST_RESERVATION = 64 << 20
_MAP_NORESERVE = 0x4000


def _affordable_reservation() -> int:
    """The whole 256 GiB, or less where address space is short (`ulimit -v`, 39-bit kernels)."""
    size = MAX_PAGES * PAGE_SIZE
    while sys.platform != "win32" and size > _SMALLEST_RESERVATION:
        try:
            mmap.mmap(-1, size * _RESERVATIONS_EXPECTED, flags=mmap.MAP_PRIVATE, prot=0).close()
            break
        except OSError:
            size //= 2
    return size


def _is_untouched_memory_free() -> bool:
    """Whether all of a reservation can be made writable at no cost: on Linux, unless it is told to count every page."""
    if sys.platform != "linux":
        return False
    try:
        mmap.mmap(-1, RESERVATION * _RESERVATIONS_EXPECTED, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE).close()
    except OSError:
        return False
    return True


RESERVATION = _affordable_reservation()
# A program's memory then has its full size from the start. Cranelift checks each access against that constant, where
# it would otherwise load the present size again after every store.
HAS_FIXED_SIZE = _is_untouched_memory_free()

_SINGLE_PASS = 1
_PERF_MAP = 3  # tells Linux's perf the names of compiled functions

_SWITCHES = {
    "wasm_memory64": True,
    "wasm_threads": True,
    "shared_memory": True,
    "wasm_simd": True,
    "wasm_bulk_memory": True,
    "wasm_exceptions": True,
    "wasm_wide_arithmetic": True,
    "wasm_branch_hinting": True,
    "wasm_tail_call": False,
    # A memory that never moves has a constant base, and NumPy and Vulkan can keep its address.
    "memory_may_move": False,
    # Only Windows needs the tables, and registering them slows every load.
    "native_unwind_info": sys.platform == "win32",
    # Mach ports do not survive a fork; signals do.
    "macos_use_mach_ports": False,
}
_SIZES = {
    "memory_reservation": RESERVATION,
    "max_wasm_stack": WASM_STACK_SIZE,
    "async_stack_size": THREAD_STACK_SIZE,  # unused, but must exceed the Wasm stack
}
# The process holds no secret that its own program may not read, and the conditional moves cost time in every loop.
_CRANELIFT_FLAGS_OFF = (b"enable_heap_access_spectre_mitigation", b"enable_table_access_spectre_mitigation")


def new_engine(parallel: bool, hasty: bool = False) -> int:
    """An engine that lives until the process ends. A hasty one compiles in half the time, to slower code."""
    config = c_void_p(lib.wasm_config_new())
    for name, enabled in (_SWITCHES | {"parallel_compilation": parallel}).items():
        getattr(lib, f"wasmtime_config_{name}_set")(config, c_bool(enabled))
    for name, size in _SIZES.items():
        getattr(lib, f"wasmtime_config_{name}_set")(config, c_uint64(size))
    for flag in _CRANELIFT_FLAGS_OFF:
        lib.wasmtime_config_cranelift_flag_set(config, flag, b"false")
    lib.wasmtime_config_cranelift_opt_level_set(config, c_uint8(0 if hasty else capi.OPTIMISE_FOR_SPEED))
    if hasty:
        lib.wasmtime_config_cranelift_regalloc_algorithm_set(config, c_uint8(_SINGLE_PASS))
    if os.environ.get("OCTOFLOW_PERF_MAP"):
        lib.wasmtime_config_profiler_set(config, c_uint8(_PERF_MAP))
    engine: int | None = lib.wasm_engine_new_with_config(config)
    if not engine:
        raise EngineError("wasmtime does not support this machine")
    return engine


def _processor() -> bytes:
    """The CPU's features where the system lists them. Elsewhere wasmtime's own check on loading has to do."""
    try:
        with open("/proc/cpuinfo", "rb") as lines:
            return next((line for line in lines if line.startswith((b"flags", b"Features"))), b"")
    except OSError:
        return os.environ.get("PROCESSOR_IDENTIFIER", "").encode()


def fingerprint() -> bytes:
    """Everything but the Wasm itself that native code depends on."""
    settings = capi.VERSION, sys.platform, _SWITCHES, _SIZES, _CRANELIFT_FLAGS_OFF, HAS_FIXED_SIZE
    return repr(settings).encode() + _processor()
