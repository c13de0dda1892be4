"""A memory with the runtime in it, into which units are linked and run."""

from __future__ import annotations

import marshal

from bootstrap.errors import FlowExit, FlowFault
from octoflow import services
from octoflow.compiler.request import LIBRARY_GUEST_PATH
from octoflow.engine import PAGE_SIZE, EngineError, Linker, Memory, Trap
from octoflow.machine import layout
from octoflow.machine.runner import Interrupted, Runner
from octoflow.machine.sibling import Sibling

TYPE_CHECKING = False  # importing typing costs start-up time
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from bootstrap.host import Bridge
    from octoflow.compiler import Unit
    from octoflow.engine import Instance, Module
    from octoflow.machine.buffers import Buffers

_MARSHAL_VERSION = 2  # the last without back references
_LONG_TEXT = 2000
# They wait, or may write to the same place as print does.
_FLUSHING_SERVICES = {"read_line", "sleep", "execute", "http_request", "write_file", "append_file", "write_bytes"}
_FLUSHING_SERVICES |= {"write_error"}
_FLUSHING_SERVICES |= {"next_request", "log_failure"}
_SEARCHES = ("regex_", "capture_groups")
# Nothing outside the program shows that one of these was called.
_PURE_SERVICES = ("sort_numbers", "multiply_matrices", "regex_", "json_", "loop_", "function_facts", "start_compiler")
_LONG_SERVICES = ("tap_open", "tap_next", "emit_open", "emit_write", "emit_finish")


class Machine:
    """For one run at a time. Globals keep their values from one run to the next.

    `services` answer host_call before the bridge does, and `requests` answer call_host. A FlowFault from either is
    an error in the program; any other exception ends the run. `by_line` makes each print reach `write` at once.
    """

    def __init__(
        self,
        runtime: Unit,
        bridge: Bridge,
        write: Callable[[bytes], object],
        max_memory: int = 0,
        by_line: bool = False,
    ) -> None:
        self.bridge = bridge
        self.write = write
        self.memory = Memory.for_units(layout.HEAP_START // PAGE_SIZE)
        self.units: list[Unit] = []
        self.modules: list[Module] = []
        self.guest_module: Module | None = None  # the code that siblings have in the guest's slot
        self.services: dict[str, Callable[..., object]] = {"bind_extern": self._bind_extern}
        self.requests: dict[int, Callable[[int, int, int], int]] = {
            layout.WRITE: self._write,
            layout.EXIT: _exit,
            layout.SERVICE: self._serve,
            layout.REPLY: self._deliver_reply,
            layout.EXHAUSTED: _exhausted,
            layout.EXCHANGE: self._exchange,
            layout.DROP: self._drop,
        }
        self.interruptible: set[str] = set(_LONG_SERVICES)  # a signal can end these: the main thread calls them
        self.before_effect: Callable[[], object] = lambda: None  # and as a run ends, on the run's thread
        self.after_run: list[Callable[[], object]] = []
        self.on_close: list[Callable[[], object]] = []
        self._words = self.memory.view.cast("q")
        self._linker = Linker(self.memory, self._answer)
        self._instances: dict[Unit, Instance] = {}
        self._mains: dict[Unit, Callable[..., int]] = {}
        self._guest: Unit | None = None
        self._runner: Runner | None = None
        self._reply = b""
        self._buffers: Buffers | None = None
        self._known_size = 0

        if isinstance(bridge, services.Bridge):
            bridge.is_stopped = self._is_interrupted
        layout.prefer_huge_pages(self.memory)
        self._words[layout.OUTPUT_BY_LINE >> 3] = by_line
        instance = self._link(runtime)
        places = layout.STACK_START, layout.PAGE_TABLE, layout.HEAP_START, layout.heap_stop(max_memory)
        instance.function("start_runtime")(layout.STACK_START, *places)
        self._words[layout.MEMORY_STOP >> 3] = self.memory.size()
        self._add_roots = instance.function("add_roots")
        self._register_globals(runtime)
        instance.function("main")(layout.STACK_START)

    def load(self, unit: Unit) -> None:
        """Link a unit. A service or request may do so while a program runs."""
        self._link(unit)
        self._register_globals(unit)

    def _link(self, unit: Unit) -> Instance:
        if unit.static_stop > layout.GUEST_START:
            raise FlowFault("out of memory for static data")
        module = unit.module()
        self._linker.reserve(unit.table_base + unit.slots)
        instance = self._instances[unit] = self._linker.instantiate(module)
        instance.function("load")()
        self.units.append(unit)
        self.modules.append(module)
        return instance

    def admit(self, guest: Unit, statics: bytes) -> None:
        """Put a guest's static data in place of the last one's."""
        if guest.static_stop > layout.STACK_START:
            raise FlowFault("out of memory for static data")
        self.memory.view[guest.static_base : guest.static_stop] = statics
        self._guest = guest

    def sibling(self) -> Sibling:
        """One for the running program's own thread, whose requests are answered as the program's are."""
        return Sibling(self, self._answer)

    def held_types(self, unit: Unit) -> dict[int, int]:
        """For a unit of a session: the type of each global's present value, by address."""
        globals_ = (address for (_, spelling), address in unit.request.addresses.items() if spelling.startswith("let "))
        held_type = self._instances[self.units[0]].function("held_type")
        return {address: held_type(layout.STACK_START, address) for address in globals_}

    def spare_memory(self) -> int:
        """The bytes by which the heap may still grow, and at least one."""
        return max(self._words[layout.HEAP_STOP >> 3] - self._words[layout.HEAP_TOP >> 3], 1)

    def _register_globals(self, unit: Unit) -> None:
        # A kernel that is compiled late names its program's globals, which lie outside its own static data.
        if unit.static_base <= unit.globals_start < unit.globals_stop:
            self._add_roots(layout.STACK_START, unit.globals_start, unit.globals_stop)

    def run(self, unit: Unit, timeout: float | None = None, is_shallow: bool = False) -> None:
        """Run a loaded unit's top level. Raises FlowFault, FlowExit, Interrupted, or whatever a signal raises.

        A unit that `is_shallow` needs little stack, so if another machine's program asks for it, that thread will do.
        """
        if self._is_running():
            raise EngineError("the machine is still busy with an earlier run")
        main = self._mains.get(unit) or self._mains.setdefault(unit, self._instances[unit].function("main"))
        self._words[layout.INTERRUPT >> 3] = self._words[layout.STACK_LIMIT >> 3] = 0
        self._words[layout.COLLECTOR_PAUSED >> 3] = 0  # as a run that was stopped may have left it
        runner = self._runner = Runner(lambda: self._run_to_end(main), self.interrupt)
        try:
            runner.run(timeout, self._is_interrupted, is_shallow)
            if runner.error:
                raise self._explain(runner.error) from None
        finally:
            runner.error = None
            try:
                for action in () if runner.is_running else self.after_run:
                    action()
            finally:
                self.flush()

    def _run_to_end(self, main: Callable[..., int]) -> None:
        try:
            main(layout.STACK_START)
        finally:
            self.before_effect()

    def interrupt(self) -> None:
        """Make the run end at its next poll. Any thread may call this."""
        self._words[layout.INTERRUPT >> 3] = 1
        self._words[layout.STACK_LIMIT >> 3] = 0

    def _is_interrupted(self) -> bool:
        return self._words[layout.INTERRUPT >> 3] & 1 != 0

    def _is_running(self) -> bool:
        return self._runner is not None and self._runner.is_running

    def flush(self) -> None:
        if used := self._words[layout.OUTPUT_USED >> 3]:
            self._words[layout.OUTPUT_USED >> 3] = 0
            self.write(bytes(self._bytes_at(layout.OUTPUT, used)))

    def close(self) -> None:
        """Free the memory. A run that was left blocked in a service keeps it."""
        if self._is_running():
            return
        while self.on_close:
            self.on_close.pop()()
        self._linker.close()
        self.memory.close()
        self._words = memoryview(bytearray(layout.OUTPUT)).cast("q")  # so that a late interrupt is harmless

    # Requests

    def _answer(self, request: int, a: int, b: int, c: int) -> int:
        try:
            return self.requests[request](a, b, c)
        except FlowFault as fault:
            self._reply = marshal.dumps(fault.message, _MARSHAL_VERSION)
            return layout.HOST_FAILED + len(self._reply)

    def _bytes_at(self, address: int, size: int) -> memoryview:
        if address + size > self._known_size:
            self._known_size = self.memory.size()
        if address < 0 or size < 0 or address + size > self._known_size:
            raise Trap("out of bounds memory access")
        return self.memory.view[address : address + size]

    def _string_at(self, address: int) -> str:
        header = self._bytes_at(address, layout.STRING_BYTES + 8).cast("q")
        text = self._bytes_at(address + header[layout.STRING_OFFSET >> 3], header[layout.STRING_BYTES >> 3])
        return bytes(text).decode(errors="replace")

    def _drop(self, address: int, _b: int, _c: int) -> int:
        self.bridge.call("close_handle", [self._string_at(address)])
        return 0

    def _bind_extern(self, *declared: object) -> list[object]:
        from octoflow.machine.foreign import bind_extern

        if len(declared) != 2:
            raise FlowFault("bind_extern: expected a library and a declaration")
        return bind_extern(self, *declared)

    def _write(self, address: int, size: int, _: int) -> int:
        self.before_effect()
        self.flush()
        self.write(bytes(self._bytes_at(address, size)))
        return 0

    def _exchange(self, address: int, size: int, room: int) -> int:
        if self._buffers is None:
            from octoflow.machine.buffers import Buffers

            self._buffers = Buffers(self._bytes_at)
            self.requests[layout.FILL] = self._buffers.fill
            if isinstance(self.bridge, services.Bridge):
                self.bridge.offer({"write_output": self.write})
                self.on_close.append(lambda: self.bridge.call("close_handles", []))
        return self._serve(address, size, room, self._buffers)

    def _serve(self, address: int, size: int, room: int, buffers: Buffers | None = None) -> int:
        name: str
        arguments: list[Any]
        name, arguments = marshal.loads(self._bytes_at(address, size))
        if buffers:
            arguments = buffers.receive(arguments)
        if not name.startswith(_PURE_SERVICES):
            self.before_effect()
            if buffers or name in _FLUSHING_SERVICES:
                self.flush()
        service = self.services.get(name)
        result: Any
        if name in self.interruptible or (name.startswith(_SEARCHES) and _may_backtrack(arguments)):
            result = self._delegate(name, arguments)
        else:
            result = service(*arguments) if service else self.bridge.call(name, arguments)
        if self._words[layout.INTERRUPT >> 3] & 1:
            raise Trap("interrupted")
        if buffers:
            result = buffers.send(result)
        if type(result) is bytes and len(result) > room:
            self._reply = result
            return layout.BARE_BYTES + len(result)
        try:
            reply = marshal.dumps(result, _MARSHAL_VERSION)
        except ValueError:
            raise FlowFault(f"{name}: the result is too large, or is not plain data") from None
        reply_size = len(reply)
        if reply_size <= room:
            self._bytes_at(address, reply_size)[:] = reply
        else:
            self._reply = reply
        return reply_size

    def _delegate(self, name: str, arguments: list[Any]) -> object:
        def errand() -> object:
            return self.services[name](*arguments) if name in self.services else self.bridge.call(name, arguments)

        return self._runner.delegate(errand) if self._runner else errand()

    def _deliver_reply(self, address: int, _b: int, _c: int) -> int:
        self._bytes_at(address, len(self._reply))[:] = self._reply
        self._reply = b""
        return 0

    # Errors

    def _explain(self, error: BaseException) -> BaseException:
        if isinstance(error, MemoryError):
            return FlowFault("out of memory")
        if not isinstance(error, Trap):
            return error
        if self._is_interrupted():
            return Interrupted("the run was interrupted")
        if error.stack_overflow:
            return FlowFault("stack overflow")
        if not error.thrown:
            return FlowFault(f"the program was stopped: {error.message}")
        message = self._string_at(self._words[layout.ERROR_MESSAGE >> 3])
        return FlowFault(message, self.trace(self._words[layout.ERROR_TOP >> 3]))

    def frames(self, top: int) -> Iterator[int]:
        """The last word of each frame under this top of the shadow stack, innermost first.

        It holds the frame's site, its size in words shifted up by 32, and abi.flow's frame_mark.
        """
        top = min(top, layout.PAGE_TABLE)
        while top > layout.STACK_START:
            yield (word := self._words[(top >> 3) - 1])
            top -= 8 * max(word >> 32 & 0xFFFFFF, 1)

    def trace(self, top: int, most: int | None = None) -> list[tuple[str, int, int]]:
        """The places of those frames, without the library's."""
        units = self._units_by_mark()
        places: dict[int, tuple[str, int, int] | None] = {}  # a deep stack repeats a few
        stack: list[tuple[str, int, int]] = []
        for word in self.frames(top):
            if word not in places:
                places[word] = _place(*self._origin(word, units))
            if place := places[word]:
                stack.append(place)
            if len(stack) == most:
                break
        return stack

    def users_place(self, word: int) -> tuple[str, int, int, str] | None:
        """A frame's path, line and column, and the text of that line; or None if it is the library's."""
        unit, site = self._origin(word, self._units_by_mark())
        place = _place(unit, site)
        return (*place, unit.source_line(site)) if unit and place else None

    def _units_by_mark(self) -> dict[int, Unit]:
        return {unit.number & 0x1FFF: unit for unit in self.units[1:]}

    def is_in_library(self, top: int) -> bool:
        """Whether the frame under this top of the shadow stack is the library's."""
        units = {unit.number & 0x1FFF: unit for unit in self.units[1:]}
        return _place(*self._origin(self._words[(top >> 3) - 1], units)) is None

    def _origin(self, word: int, units: dict[int, Unit]) -> tuple[Unit | None, int]:
        low = word >> 56 & 0xFF
        if (number := (word >> 27 & 0x1F) << 8 | low) in units:
            return units[number], word & 0x7FFFFFF
        if low:  # those five bits are the site's own, in a huge source
            return units.get(low), word & 0xFFFFFFFF
        return self._guest, word & 0x7FFFFFF  # it shares 0 with the runtime, whose files it knows too


def _may_backtrack(arguments: list[Any]) -> bool:
    """Whether a search can take very long: one with a repeated group, or in a long text.

    A search holds the GIL, and takes signals only on the main thread. Going there is too slow for every search.
    """
    text, pattern = map(str, [*arguments, "", ""][:2])
    return len(text) > _LONG_TEXT or ")*" in pattern or ")+" in pattern or "){" in pattern


def _place(unit: Unit | None, site: int) -> tuple[str, int, int] | None:
    if unit is None:
        return None
    path, line, column, is_library = unit.locate(site)
    return None if is_library and (path != unit.main_path or path == LIBRARY_GUEST_PATH) else (path, line, column)


def _exit(status: int, _b: int, _c: int) -> int:
    raise FlowExit(status)


def _exhausted(_a: int, _b: int, _c: int) -> int:
    raise MemoryError
