"""Instances of modules, and the calls into and out of them."""

from __future__ import annotations

from ctypes import byref, c_int64, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p, cast

from octoflow.engine import capi
from octoflow.engine.capi import EngineError, lib
from octoflow.engine.module import ENGINE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from ctypes import Array, _Pointer

    from octoflow.engine.memory import Memory
    from octoflow.engine.module import Module

    Host = Callable[[int, int, int, int], int]

TABLE_SLOTS = 1 << 16
_NO_MAXIMUM = 0xFFFFFFFF
_HOST_FAILED = b"the host raised an exception"


class Trap(Exception):
    """Wasm code stopped on a trap, or threw an exception that it did not catch."""

    def __init__(self, message: str, stack_overflow: bool = False) -> None:
        super().__init__(message)
        self.message = message
        self.stack_overflow = stack_overflow
        self.thrown = False  # whether it was an exception


class _Store:
    """A wasmtime store with the host function in it. A running call holds a reference, so it outlives `close`."""

    def __init__(self, host: Host) -> None:
        self.handle = capi.Owned(lib.wasmtime_store_new(ENGINE, None, None), lib.wasmtime_store_delete)
        self.context = c_void_p(lib.wasmtime_store_context(self.handle))
        lib.wasmtime_store_limiter(self.handle, -1, -1, _NO_MAXIMUM, -1, -1)  # the default is 10,000 instances
        raised: list[BaseException] = []

        def call_host(_data: int, _caller: int, slots: _Pointer[c_int64], _count: int) -> int:
            try:
                slots[0] = host(slots[0], slots[2], slots[4], slots[6])
            except BaseException as error:  # noqa: BLE001 - ctypes would print and drop it; `failure` hands it on
                raised.append(error)
                trap: int = lib.wasmtime_trap_new(_HOST_FAILED, len(_HOST_FAILED))
                return trap
            return 0

        self._raised = raised
        self.callback = capi.HostCallback(call_host)

    def failure(self, error: int | None, trap: c_void_p, kind: type[Trap | EngineError]) -> BaseException:
        """Free what a failed call left behind, and give the exception to raise. `kind` wraps a plain error."""
        thrown = (c_uint64 * 3)()
        if was_thrown := lib.wasmtime_context_take_exception(self.context, thrown):
            lib.wasmtime_exnref_unroot(thrown)
        if trap.value:
            pointer, trap.value = trap.value, None
            code = c_uint8()
            overflow = lib.wasmtime_trap_code(pointer, byref(code)) and code.value == capi.TRAP_STACK_OVERFLOW
            failure: Exception = Trap(capi.take_trap(pointer), overflow)
        else:
            assert error is not None
            failure = kind(capi.take_error(error))
        if isinstance(failure, Trap):
            failure.thrown = was_thrown
        return self._raised.pop() if self._raised else failure


def _i64_types(count: int) -> capi.Vector:
    types = capi.Vector()
    items = (c_void_p * count)(*(lib.wasm_valtype_new(capi.TYPE_I64) for _ in range(count)))
    lib.wasm_valtype_vec_new(byref(types), count, items)
    return types


def _host_function(store: _Store) -> capi.Tagged:
    kind = capi.Owned(lib.wasm_functype_new(byref(_i64_types(4)), byref(_i64_types(1))), lib.wasm_functype_delete)
    function = capi.Tagged(capi.EXTERN_FUNCTION)
    lib.wasmtime_func_new_unchecked(store.context, kind, store.callback, None, None, function.of)
    return function


def _function_table(store: _Store) -> capi.Tagged:
    limits = (c_uint32 * 2)(TABLE_SLOTS, _NO_MAXIMUM)
    kind = capi.Owned(
        lib.wasm_tabletype_new(lib.wasm_valtype_new(capi.TYPE_FUNCREF), limits), lib.wasm_tabletype_delete
    )
    table = capi.Tagged(capi.EXTERN_TABLE)
    capi.check(lib.wasmtime_table_new(store.context, kind, byref(capi.Tagged(capi.VALUE_FUNCREF)), table.of))
    return table


def _shared_memory(memory: Memory) -> capi.Tagged:
    extern = capi.Tagged(capi.EXTERN_SHARED_MEMORY)
    extern.of[0] = cast(memory.handle, c_void_p).value  # type: ignore[arg-type]
    return extern


class Linker:
    """One store over a memory, for one thread at a time. Give each thread a linker of its own.

    Modules may import `host.memory`, `host.table` (funcref) and `host.call` (four i64 to one). Whatever the first
    module exports, later ones may import from `runtime`. An exception in `host` unwinds the Wasm frames as a trap,
    which no Wasm handler catches, and comes out of the call that entered them.
    """

    def __init__(self, memory: Memory, host: Host) -> None:
        store = _Store(host)
        self._store: _Store | None = store
        self._names = capi.Owned(lib.wasmtime_linker_new(ENGINE), lib.wasmtime_linker_delete)
        self._has_runtime = False
        self._table = _function_table(store)
        self._slots = TABLE_SLOTS
        provided = {b"memory": _shared_memory(memory), b"table": self._table, b"call": _host_function(store)}
        for name, item in provided.items():
            capi.check(lib.wasmtime_linker_define(self._names, store.context, b"host", 4, name, len(name), byref(item)))

    def _open_store(self) -> _Store:
        if self._store is None:
            raise EngineError("the linker is closed")
        return self._store

    def instantiate(self, module: Module) -> Instance:
        """Link a module and run its start function."""
        store = self._open_store()
        instance, trap = (c_uint64 * 2)(), c_void_p()
        error = lib.wasmtime_linker_instantiate(self._names, store.context, module.handle, instance, byref(trap))
        if error or trap:
            raise store.failure(error, trap, EngineError)
        if not self._has_runtime:
            capi.check(lib.wasmtime_linker_define_instance(self._names, store.context, b"runtime", 7, instance))
            self._has_runtime = True
        return Instance(self, instance)

    def reserve(self, slots: int) -> None:
        """Make the table at least this long."""
        if slots > self._slots:
            more, nothing = max(slots - self._slots, self._slots >> 2), byref(capi.Tagged(capi.VALUE_FUNCREF))
            context = self._open_store().context
            capi.check(lib.wasmtime_table_grow(context, self._table.of, more, nothing, byref(c_uint64())))
            self._slots += more

    def slot(self, index: int) -> object:
        """What a slot of the table holds, for this linker's `set_slot`."""
        value = capi.Tagged()
        if not lib.wasmtime_table_get(self._open_store().context, self._table.of, index, byref(value)):
            raise EngineError(f"the table has no slot {index}")
        return byref(value)

    def set_slot(self, index: int, value: object) -> None:
        capi.check(lib.wasmtime_table_set(self._open_store().context, self._table.of, index, value))

    def close(self) -> None:
        """Free the instances, as soon as no call is running in them."""
        if self._store is not None:
            self._store = None
            del self._names


def _kinds(types: _Pointer[capi.Vector]) -> list[int]:
    vector = types[0]
    return [lib.wasm_valtype_kind(item) for item in (c_void_p * vector.size).from_address(vector.data or 0)]


class Instance:
    """A linked module. It lives as long as its linker."""

    def __init__(self, linker: Linker, handle: Array[c_uint64]) -> None:
        self._linker = linker
        self._handle = handle

    def _export(self, name: str) -> tuple[Array[c_uint64], int]:
        """An exported function and its number of parameters. Its type is checked here, since calls are unchecked."""
        store = self._linker._open_store()
        export, encoded = capi.Tagged(), name.encode()
        found = lib.wasmtime_instance_export_get(store.context, self._handle, encoded, len(encoded), byref(export))
        if not found or export.kind != capi.EXTERN_FUNCTION:
            raise EngineError(f"the module exports no function {name}")
        kind = capi.Owned(lib.wasmtime_func_type(store.context, export.of), lib.wasm_functype_delete)
        parameters, results = _kinds(lib.wasm_functype_params(kind)), _kinds(lib.wasm_functype_results(kind))
        if len(results) != 1 or set(parameters + results) != {capi.TYPE_I64}:
            raise EngineError(f"{name} is not of type (i64...) -> i64")
        return export.of, len(parameters)

    def function(self, name: str) -> Callable[..., int]:
        """An export of type (i64...) -> i64. Arguments wrap to 64 bits; the result is signed; the GIL is released."""
        function, count = self._export(name)
        # Nested calls can share these: arguments are read on entry, and the result is written on the way out.
        slots, slot_count = (c_int64 * (2 * max(count, 1)))(), c_size_t(max(count, 1))
        trap = c_void_p()
        trap_pointer, argument_words = byref(trap), slice(0, 2 * count, 2)
        open_store, call_unchecked = self._linker._open_store, lib.wasmtime_func_call_unchecked

        def call(*arguments: int) -> int:
            store = open_store()
            slots[argument_words] = arguments  # type: ignore[call-overload]
            error = call_unchecked(store.context, function, slots, slot_count, trap_pointer)
            if error or trap:
                raise store.failure(error, trap, Trap)
            result: int = slots[0]
            return result

        return call
