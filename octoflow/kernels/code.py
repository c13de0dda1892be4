"""What a running program needs from the compiler: SPIR-V, and kernels that are compiled late."""

from __future__ import annotations

import os

from bootstrap.errors import FlowFault
from octoflow.compiler import STDLIB, CompileError, Compiler, Placement, Request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from octoflow.compiler import Unit
    from octoflow.machine import Machine

_SOURCE_NAME = "<source>"


def _last_kernel(compiler: Compiler, request: Request) -> bytes:
    try:
        return compiler.compile(request.changed(aim="kernel", emit="spirv")).spirv[-1][2]
    except CompileError as error:
        raise FlowFault(str(error)) from None


class Code:
    """Compile errors come out as errors that the program can catch."""

    def __init__(self, machine: Machine, compiler: Compiler | None) -> None:
        self._machine = machine
        self._compiler = compiler or Compiler("cpu")
        self._modules: dict[str, bytes] = {}  # by source
        self._pipelines: dict[bytes, int] = {}  # descriptors, by module

    def spirv(self, kernel_number: int) -> bytes:
        unit = next(unit for unit in self._machine.units if unit.number == kernel_number >> 32)
        try:
            return unit.spirv(kernel_number & 0xFFFFFFFF)
        except CompileError as error:
            raise FlowFault(str(error)) from None

    def probe(self) -> bytes:
        """Compiled on the CPU, since no device may be used before it has run."""
        request = Request(os.path.join(STDLIB, "compiler", "probe.flow"))
        return _last_kernel(Compiler("cpu", self._compiler.stage0), request)

    def specialise(self, node: int, missing: int, types: list[int]) -> int:
        """Compile a kernel of the program for these argument types, and give its descriptor."""
        program, free = self._program(), self._machine.units[-1].following()
        placement = Placement(free.number, program.static_base, free.static_base, free.table_base)
        return self._link(
            program.request.changed(
                aim="kernel", kernel=node, argument_types=types, missing=missing, placement=placement
            )
        )

    def module_for(self, source: str) -> bytes:
        """SPIR-V for the last kernel in the source, which it carries."""
        if source not in self._modules:
            self._modules[source] = _last_kernel(self._compiler, self._request(source).changed(carry_source=True))
        return self._modules[source]

    def load_pipeline(self, module: bytes) -> int:
        """The descriptor of the module's kernel, which can run on any device.

        A kernel is not confined by its device, so the bytes themselves never reach one. They must be what their
        source compiles to, and it is the source that runs.
        """
        if module not in self._pipelines:
            source = self._source_of(module)
            self._pipelines[module] = self._link(
                self._request(source).changed(aim="kernel", placement=self._machine.units[-1].following())
            )
        return self._pipelines[module]

    def _source_of(self, module: bytes) -> str:
        from octoflow.vulkan import VulkanError, spirv

        try:
            source = spirv.source_of(module).decode()
            if source and self.module_for(source) == module:
                return source
        except VulkanError as error:
            raise FlowFault(str(error)) from None
        except (UnicodeDecodeError, FlowFault):
            pass
        raise FlowFault("the SPIR-V module was not made by this version of octo_compile")

    def _program(self) -> Unit:
        return self._machine.units[1]

    def _request(self, source: str) -> Request:
        return Request(_SOURCE_NAME, text=source, include=self._program().request.include)

    def _link(self, request: Request) -> int:
        try:
            unit = self._compiler.unit(request)
        except CompileError as error:
            raise FlowFault(str(error)) from None
        self._machine.load(unit)
        return unit.descriptor
