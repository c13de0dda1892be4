"""What a running program needs from the compiler: SPIR-V, and kernels that are compiled late."""

from __future__ import annotations

import os

from bootstrap.errors import FlowFault
from octoflow.compiler import STDLIB, CompileError, Compiler, Placement, Request
from octoflow.kernels.modules import Modules, last_kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from octoflow.machine import Machine


class Code:
    """A machine's second unit is its program. Compile errors come out as errors that the program can catch."""

    def __init__(self, machine: Machine, compiler: Compiler | None) -> None:
        self._machine = machine
        self._compiler = compiler or Compiler("cpu")
        self._program = machine.units[1]
        self._pipelines: dict[bytes, int] = {}  # descriptors, by module
        self.modules = Modules(self._compiler, self._program.request.include)

    def spirv(self, kernel_number: int) -> bytes:
        unit = next(unit for unit in self._machine.units if unit.number == kernel_number >> 32)
        try:
            return unit.spirv(kernel_number & 0xFFFFFFFF)
        except CompileError as error:
            raise FlowFault(str(error)) from None

    def probe(self) -> bytes:
        """Compiled on the CPU, since no device may be used before it has run."""
        request = Request(os.path.join(STDLIB, "compiler", "probe.flow"))
        return last_kernel(Compiler("cpu", self._compiler.stage0), request)

    def specialise(self, node: int, missing: int, types: list[int]) -> int:
        """Compile a kernel of the program for these argument types, and give its descriptor."""
        free = self._machine.units[-1].following()
        placement = Placement(free.number, self._program.static_base, free.static_base, free.table_base)
        request = self._program.request.changed(aim="kernel", kernel=node, argument_types=types, missing=missing)
        return self._link(request.changed(placement=placement))

    def load_pipeline(self, module: bytes) -> int:
        """The descriptor of the module's kernel."""
        if module not in self._pipelines:
            request = self.modules.request(self.modules.source_of(module))
            self._pipelines[module] = self._link(request.changed(placement=self._machine.units[-1].following()))
        return self._pipelines[module]

    def _link(self, request: Request) -> int:
        try:
            unit = self._compiler.unit(request)
        except CompileError as error:
            raise FlowFault(str(error)) from None
        self._machine.load(unit)
        return unit.descriptor
