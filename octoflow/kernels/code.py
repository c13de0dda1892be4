"""What a running program needs from the compiler: SPIR-V, and kernels that are compiled late."""

from __future__ import annotations

import os

from bootstrap.errors import FlowFault
from octoflow.compiler import STDLIB, CompileError, Compiler, Placement, Request
from octoflow.compiler.search import Reach
from octoflow.compiler.stored import kernels_address
from octoflow.engine import Trap
from octoflow.kernels import layout
from octoflow.kernels.job import Words
from octoflow.kernels.modules import Modules

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from octoflow.compiler import Unit
    from octoflow.kernels.modules import Guest, Source
    from octoflow.machine import Machine, Sibling


class Code:
    """Compile errors come out as errors that the program can catch."""

    def __init__(self, machine: Machine, compiler: Compiler | None) -> None:
        self._machine = machine
        self._compiler = compiler or Compiler("cpu")
        self._words = Words(machine.memory)
        self._held: dict[int, Source] = {}  # by the address of the program's string
        self._guest: Guest | None = None
        self._sibling: Sibling | None = None
        self.modules = Modules(self._compiler, Reach.of_machine(machine))

    def requests(self) -> dict[int, Callable[[int, int, int], int]]:
        return {
            layout.ASK_GUEST: self._admit,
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
        return next(unit for unit in self._machine.units if unit.number == kernel_number >> 32)

    def probe(self) -> bytes:
        """Compiled on the CPU, since no device may be used before it has run."""
        request = Request(os.path.join(STDLIB, "compiler", "probe.flow"), aim="kernel", emit="spirv")
        return self._compiler.on_cpu().compile(request).spirv[-1][2]

    def specialise(self, kernel: int, missing: int, types: list[int]) -> int:
        """Compile a kernel for these argument types, and give its descriptor. `kernel` is a unit above a node."""
        program, free = self._unit_of(kernel), self._machine.units[-1].following()
        placement = Placement(free.number, program.static_base, free.static_base, free.table_base)
        request = program.request.changed(aim="kernel", kernel=kernel & 0xFFFFFFFF, argument_types=types)
        request = request.changed(missing=missing, held_types=self._machine.held_types(program))
        try:
            unit = self._compiler.unit(request.changed(placement=placement))
        except CompileError as error:
            raise FlowFault(str(error)) from None
        self._machine.load(unit)
        return unit.descriptor

    # Guests. stdlib/runtime/job.flow describes the requests.

    def _admit(self, string: int, types: int, count: int) -> int:
        source = self._held.get(string) or self.modules.source(self._words.text(string))
        guest = self.modules.guest(source, tuple(self._words.run(types, count)))
        if guest is not self._guest:
            self._machine.admit(guest.unit, guest.statics)
            self._words[guest.unit.descriptor + layout.KERNEL_NUMBER] = guest.number
            self._guest = guest
        if string in self._held:
            return guest.unit.descriptor
        self._held[string] = source
        source.holders += 1
        return guest.unit.descriptor + 1

    def _run_as_guest(self, stack_top: int, first: int, is_big: int) -> int:
        assert self._guest
        words = self._words
        threads = words[words[layout.JOB_ARGUMENTS] + layout.ARGUMENT_THREADS]
        flags = words[self._guest.unit.descriptor + layout.KERNEL_FLAGS]
        is_straight = not flags & (layout.KERNEL_LOOPS | layout.KERNEL_WAITS)
        self._machine.guest_module = self._guest.module(threads, is_straight)
        if self._sibling is None:
            self._sibling = self._machine.sibling()
            self._machine.on_close.append(self._sibling.close)
        try:
            return self._sibling.function("run_as_guest")(stack_top, first, is_big)
        except Trap as trap:
            if trap.thrown:
                return -1
            raise

    def _forget(self, string: int, *_unused: int) -> int:
        self.modules.release(self._held.pop(string))
        return 0
