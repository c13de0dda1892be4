"""What a running program needs from the compiler: SPIR-V, and kernels that are compiled late."""

from __future__ import annotations

from bootstrap.errors import FlowFault
from octoflow.compiler import CompileError, Compiler
from octoflow.compiler.request import GUEST_PATH, LIBRARY_GUEST_PATH
from octoflow.compiler.search import Reach
from octoflow.compiler.stored import kernels_address
from octoflow.engine import Trap
from octoflow.kernels import layout
from octoflow.kernels.context import Context
from octoflow.kernels.job import Words
from octoflow.kernels.modules import Modules

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from octoflow.compiler import Unit
    from octoflow.kernels.modules import Guest, Source
    from octoflow.machine import Machine, Sibling

# A linked unit costs the host nothing at a launch, but it can never be freed. Further late kernels are guests.
MOST_LATE_UNITS = 200
_MOST_FACTS = 4096


class Code:
    """Compile errors come out as errors that the program can catch."""

    def __init__(self, machine: Machine, compiler: Compiler | None) -> None:
        self._machine = machine
        self._compiler = compiler or Compiler("cpu")
        self._words = Words(machine.memory)
        self._held: dict[int, Source] = {}  # by the address of the program's string
        self._guest: Guest | None = None
        self._sibling: Sibling | None = None
        self._context = Context(machine)
        self._late: dict[tuple[int, ...], int] = {}  # descriptors
        self._facts: dict[tuple[int, ...], object] = {}
        self.modules = Modules(self._compiler, Reach.of_machine(machine), self._context)

    def requests(self) -> dict[int, Callable[[int, int, int], int]]:
        return {
            layout.ASK_GUEST: self._admit,
            layout.ASK_LIBRARY: lambda string, types, count: self._admit(string, types, count, LIBRARY_GUEST_PATH),
            layout.ASK_AS_GUEST: self._run_as_guest,
            layout.ASK_FORGET: self._forget,
        }

    def spirv(self, kernel_number: int) -> bytes:
        if self._guest and self._guest.number == kernel_number:
            return self._guest.spirv()
        try:
            return self._unit_of(kernel_number).spirv(kernel_number & 0xFFFFFFFF)
        except CompileError as error:
            raise FlowFault(str(error)) from None

    def program_kernels(self) -> list[int]:
        program = self._machine.units[1]
        return [program.number << 32 | function for _, function in program.entries]

    def is_lasting(self, kernel_number: int) -> bool:
        """Whether what is made of a kernel is worth keeping on disk."""
        if self._guest and self._guest.number == kernel_number:
            return self._guest.is_stored
        return self._unit_of(kernel_number).request.lasting

    def identity(self, kernel_number: int) -> str:
        """A name for a kernel's code that holds from one process to the next."""
        if self._guest and self._guest.number == kernel_number:
            return kernels_address(self._guest.unit.request)
        return f"{self._unit_of(kernel_number).digest()}.{kernel_number & 0xFFFFFFFF}"

    def _unit_of(self, kernel_number: int) -> Unit:
        return self._context.unit(kernel_number >> 32)

    def probe(self) -> bytes:
        return self._compiler.probe_spirv()

    def specialise(self, kernel: int, missing: int, types: list[int]) -> int:
        """Answers ASK_SPECIALISE. `kernel` is a unit above a node."""
        program = self._context.latest()
        key = program.number, kernel, missing, *types
        if key not in self._late:
            if len(self._late) == MOST_LATE_UNITS:
                return self.move_in(self.modules.late_guest(self._context, kernel, missing, tuple(types))) + 1
            try:
                unit = self._compiler.unit(self._context.late_request(kernel, missing, types))
            except CompileError as error:
                raise FlowFault(str(error)) from None
            self._machine.load(unit)
            self._late[key] = unit.descriptor
        # A session's next entry may give a global another type.
        return self._late[key] + (program.request.resume_at >= 0 and kernel >> 32 != program.number)

    def function_facts(self, count: int, types: list[int]) -> object:
        """Those of a kernel that calls the function with this many arguments. The types start with the function's."""
        key = self._context.latest().number, *types
        if key not in self._facts:
            import json

            names = ", ".join(f"a{position}" for position in range(count))
            request = self._context.guest_request(f"kernel survey(f, {names}) return f({names}) end", types)
            reply = self._compiler.compile_stored(request.changed(surveys=True), keep=request.lasting)
            if len(self._facts) == _MOST_FACTS:
                self._facts.clear()
            self._facts[key] = json.loads(reply.output)
        return self._facts[key]

    # Guests. stdlib/runtime/job.flow describes the requests.

    def _admit(self, string: int, types: int, count: int, path: str = GUEST_PATH) -> int:
        source = self._held.get(string) or self.modules.source(self._words.text(string), path)
        descriptor = self.move_in(self.modules.guest(source, tuple(self._words.run(types, count))))
        if string in self._held:
            return descriptor
        self._held[string] = source
        source.holders += 1
        return descriptor + 1

    def place_of(self, kernel_number: int, site: int) -> tuple[str, int, int]:
        guest = self.guest_numbered(kernel_number)
        return (guest.unit if guest else self._unit_of(kernel_number)).locate(site)[:3]

    def guest_numbered(self, kernel_number: int) -> Guest | None:
        return self._guest if self._guest and self._guest.number == kernel_number else None

    def move_in(self, guest: Guest) -> int:
        if guest is not self._guest:
            self._machine.admit(guest.unit, guest.statics)
            self._words[guest.unit.descriptor + layout.KERNEL_NUMBER] = guest.number
            self._guest = guest
        return guest.unit.descriptor

    def _run_as_guest(self, stack_top: int, first: int, is_big: int) -> int:
        assert self._guest
        words = self._words
        threads = words[words[layout.JOB_ARGUMENTS] + layout.ARGUMENT_THREADS]
        flags = words[self._guest.unit.descriptor + layout.KERNEL_FLAGS]
        is_straight = not flags & (layout.KERNEL_LOOPS | layout.KERNEL_WAITS)
        self._machine.guest_module = self._guest.module(threads, is_straight)
        try:
            return self.call_runtime("run_as_guest", stack_top, first, is_big)
        except Trap as trap:
            if trap.thrown:
                return -1
            raise

    def call_runtime(self, name: str, stack_top: int, *arguments: int) -> int:
        """One of its exports, on the program's own thread."""
        if self._sibling is None:
            self._sibling = self._machine.sibling()
            self._machine.on_close.append(self._sibling.close)
        return self._sibling.function(name)(stack_top, *arguments)

    def run_on_cpu(self, guest: Guest | None, stack_top: int, first: int) -> None:
        """The job at JOB_KERNEL, in the middle of a request about something else."""
        present = self._guest
        if guest:
            self.move_in(guest)
            self._machine.guest_module = guest.module(0, is_straight=False)
        self.call_runtime("run_as_guest", stack_top, first, 1)
        if present:
            self.move_in(present)

    def _forget(self, string: int, *_unused: int) -> int:
        self.modules.release(self._held.pop(string))
        return 0
