"""The kernels that a program compiles while it runs, kept by their source, and the SPIR-V modules that name them."""

from __future__ import annotations

from bootstrap.errors import FlowFault
from octoflow import cache
from octoflow.compiler import CompileError, Placement, Request
from octoflow.compiler.request import GUEST_PATH, GUEST_UNITS, new_key
from octoflow.compiler.stored import BUILT_GUESTS, kernels_address
from octoflow.kernels.context import Context, has_functions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from octoflow.compiler import Compiler, Reply
    from octoflow.compiler.search import Reach
    from octoflow.engine import Module

_ANY = 11  # Base.Any
_HASTY_THREADS = 200_000
_RECENT_SOURCES = 64  # are kept though nothing holds them
# The entry of a module whose real kernel cannot be compiled until the types of its arguments are known.
_CARRIER = "kernel specialised_at_dispatch() end"


def _compile(compiler: Compiler, request: Request, reach: Reach | None = None, keep: bool | None = None) -> Reply:
    """The store is searched unless `keep` is None."""
    try:
        return compiler.compile(request, reach) if keep is None else compiler.compile_stored(request, reach, keep)
    except CompileError as error:
        raise FlowFault(str(error)) from None


class Guest:
    """One kernel for one set of argument types. Its SPIR-V and its native code are each made when first needed, from
    the IR that the compiler has kept. That happens on the CPU, since a device may be waiting. If the guest
    `is_stored`, they are too."""

    def __init__(self, compiler: Compiler, reply: Reply) -> None:
        assert reply.unit
        self.unit = reply.unit
        self.statics = reply.statics
        self.is_stored = reply.is_stored
        self.number = GUEST_UNITS * self.unit.request.key << 32 | self.unit.entries[-1][1]
        self._compiler = compiler
        self._spirv = reply.spirv[-1][2] if reply.spirv else None
        self._module: Module | None = None
        self._is_hasty = False
        self._threads = 0

    def _emit(self, emit: str, hasty: bool = False) -> Reply:
        request = self.unit.request.changed(emit=emit, hasty=hasty)
        return _compile(self._compiler.on_cpu(), request, keep=self.is_stored or None)

    def spirv(self) -> bytes:
        if self._spirv is None:
            self._spirv = self._emit("spirv").spirv[-1][2]
        return self._spirv

    def module(self, threads: int, is_straight: bool) -> Module:
        """The code for a launch. While a kernel without loops has run few threads, compiling it is the greater cost."""
        from octoflow.engine import compile_module

        if self.is_stored:
            if self._module is None:
                key = kernels_address(self.unit.request, self._compiler.stage0)
                self._module = cache.native_module(key, lambda: self._emit("wasm").output)
            return self._module
        self._threads += threads
        hasty = is_straight and self._threads < _HASTY_THREADS
        if self._module is None or (self._is_hasty and not hasty):
            self._module, self._is_hasty = compile_module(self._emit("wasm", hasty).output, hasty), hasty
        return self._module


class Source:
    """`guests` is by argument types, or has the one key () if every parameter has an annotation. The key of one
    that is compiled with the program starts with the number of that unit.

    The code of a source that `is_kept` goes to the store on disk. That of any other is only looked for there.
    """

    def __init__(self, text: str, path: str) -> None:
        self.text = text
        self.path = path
        self.guests: dict[tuple[int, ...], Guest] = {}
        self.module: bytes | None = None
        self.holders = 0
        self.is_kept = path != GUEST_PATH


class Modules:
    """A source's code is kept while it is held or recent. Each of `on_forget` hears of a guest that has gone."""

    def __init__(self, compiler: Compiler, reach: Reach, context: Context | None = None) -> None:
        from octoflow.machine.layout import GUEST_SLOT, GUEST_START

        self.on_forget: list[Callable[[int], object]] = []
        self._compiler = compiler
        self._reach = reach
        self._has_built: bool | None = None
        self._context = context
        self._placement = Placement(GUEST_UNITS, GUEST_START, 0, GUEST_SLOT)
        self._sources: dict[tuple[str, str], Source] = {}
        self._by_module: dict[bytes, Source] = {}
        self._recent: dict[Source, None] = {}  # the oldest first

    def source(self, text: str, path: str = GUEST_PATH) -> Source:
        source = self._sources.get((text, path)) or self._sources.setdefault((text, path), Source(text, path))
        if self._recent.pop(source, True):
            source.holders += 1
        self._recent[source] = None
        if len(self._recent) > _RECENT_SOURCES:
            del self._recent[oldest := next(iter(self._recent))]
            self.release(oldest)
        return source

    def release(self, source: Source) -> None:
        source.holders -= 1
        if source.holders == 0:
            del self._sources[source.text, source.path]
            self._by_module.pop(source.module or b"", None)
            for guest in source.guests.values():
                for action in self.on_forget:
                    action(guest.number)

    def _may_find_built(self) -> bool:
        """A look in the store would add a third to the time of a small compilation, so most programs never take one."""
        if self._has_built is None:
            self._has_built = cache.read(BUILT_GUESTS) is not None
        return self._has_built

    def _first_pass(
        self, text: str, emit: str, types: tuple[int, ...], carried: str, keep: bool = False, path: str = GUEST_PATH
    ) -> Reply:
        try:
            request = Request(
                path,
                text=text,
                include=self._reach.include,
                aim="kernel",
                emit=emit,
                placement=self._placement,
                argument_types=types,
                carried=carried,
                lasting=False,
                key=new_key(),
            )
        except CompileError as error:
            raise FlowFault(str(error)) from None
        if not keep and not self._may_find_built():
            return _compile(self._compiler, request, self._reach)
        if emit != "layout" or keep:
            return _compile(self._compiler, request, self._reach, keep)
        # `kernels build` knows no types, and so leaves what `octo_compile` would ask for.
        built = self._compiler.find_stored(request.changed(emit="spirv", argument_types=()), self._reach)
        return built if built and built.unit else _compile(self._compiler, request, self._reach)

    def guest(self, source: Source, types: tuple[int, ...]) -> Guest:
        """A guest knows the program's structs and enums only if it is given one of its functions."""
        context = self._context if has_functions(types) else None
        key = context.guest_key(source.text, types, source.path) if context else types
        if guest := source.guests.get(()) or source.guests.get(key):
            return guest
        if context:
            reply = self._with_program(context, source, types)
        else:
            types = tuple(_ANY if type >> 32 else type for type in types)
            reply = self._first_pass(source.text, "layout", types, source.text, source.is_kept, source.path)
        if reply.unit is None:
            name, count, given = reply.open_kernel
            raise FlowFault(f"{name} needs {count + 1} values, its arguments and a thread count, but got {given + 1}")
        guest = source.guests[key if reply.open_kernel or context else ()] = Guest(self._compiler, reply)
        return guest

    def _with_program(self, context: Context, source: Source, types: tuple[int, ...]) -> Reply:
        program = context.latest()
        try:
            request = context.guest_request(source.text, types, source.path)
        except CompileError as error:
            raise FlowFault(str(error)) from None
        reply = _compile(self._compiler, request, self._reach, (source.is_kept and request.lasting) or None)
        if reply.unit and request.resume_at < 0 and reply.unit.globals_stop != program.globals_stop:
            raise FlowFault("a kernel that is given a function cannot name the program's variables: capture them")
        return reply

    def late_guest(self, context: Context, kernel: int, missing: int, types: tuple[int, ...]) -> Guest:
        """One of the program's own kernels, for when it has too many late units to link another."""
        source = self.source(f"// {(context.latest().number, kernel, missing, types)}")
        if types not in source.guests:
            request = context.as_guest(context.late_request(kernel, missing, types))
            source.guests[types] = Guest(self._compiler, _compile(self._compiler, request, None, request.lasting))
        return source.guests[types]

    def octo_compile(self, text: str) -> bytes:
        source = self.source(text)
        if source.module is None:
            if not source.guests:
                reply = self._first_pass(text, "spirv", (), text, source.is_kept)
                if reply.unit:
                    source.guests[()] = Guest(self._compiler, reply)
            guest = source.guests.get(()) or Guest(self._compiler, self._first_pass(_CARRIER, "spirv", (), text))
            source.module = guest.spirv()
            self._by_module[source.module] = source
        return source.module

    def check_source(self, text: str) -> None:
        """For stage 0, which runs the source itself: fails if the compiler would not let it get as far as types."""
        if not self.source(text).module:
            self._first_pass(text, "names", (), "")

    def source_of(self, module: bytes) -> str:
        """The source of a module, which must be exactly what that source compiles to.

        A driver trusts its modules, so a program's bytes never reach one: it is the source that runs.
        """
        module = module or b""  # stage 0 cannot tell the type of an empty array
        if module not in self._by_module:
            from octoflow.vulkan import VulkanError, spirv

            try:
                self.octo_compile(spirv.source_of(module).decode())
            except VulkanError as error:
                raise FlowFault(str(error)) from None
            except (UnicodeDecodeError, FlowFault):
                pass
        if module not in self._by_module:
            raise FlowFault("the SPIR-V module was not made by this version of octo_compile")
        return self.source(self._by_module[module].text).text
