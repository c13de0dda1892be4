"""Runs WebAssembly as native code. This is the only package that touches wasmtime.

Call into Wasm from a thread whose stack is `THREAD_STACK_SIZE`. On a smaller one deep recursion ends the process
instead of raising `Trap`.
"""

from octoflow.engine.capi import EngineError
from octoflow.engine.config import PAGE_SIZE, RESERVATION, THREAD_STACK_SIZE, fingerprint
from octoflow.engine.linker import TABLE_SLOTS, Instance, Linker, Trap
from octoflow.engine.memory import Memory
from octoflow.engine.module import Module, compile_module, load_module

__all__ = [
    "PAGE_SIZE",
    "RESERVATION",
    "TABLE_SLOTS",
    "THREAD_STACK_SIZE",
    "EngineError",
    "Instance",
    "Linker",
    "Memory",
    "Module",
    "Trap",
    "compile_module",
    "fingerprint",
    "load_module",
]
