"""The SPIR-V modules that programs make with `octo_compile`, and load again."""

from __future__ import annotations

from bootstrap.errors import FlowFault
from octoflow.compiler import CompileError, Request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from octoflow.compiler import Compiler

_SOURCE_NAME = "<source>"


def last_kernel(compiler: Compiler, request: Request) -> bytes:
    return compiler.compile(request.changed(aim="kernel", emit="spirv")).spirv[-1][2]


class Modules:
    """Each carries its source, so that it can run where there is no Vulkan."""

    def __init__(self, compiler: Compiler, include: Iterable[str]) -> None:
        self._compiler = compiler
        self._include = tuple(include)
        self._sources: dict[bytes, str] = {}

    def request(self, source: str) -> Request:
        return Request(_SOURCE_NAME, text=source, include=self._include, aim="kernel", carry_source=True)

    def octo_compile(self, source: str) -> bytes:
        try:
            module = last_kernel(self._compiler, self.request(source))
        except CompileError as error:
            raise FlowFault(str(error)) from None
        self._sources[module] = source
        return module

    def source_of(self, module: bytes) -> str:
        """The source of a module, which must be exactly what that source compiles to.

        A driver trusts its modules, so a program's bytes never reach one: it is the source that runs.
        """
        from octoflow.vulkan import VulkanError, spirv

        if module not in self._sources:
            try:
                self.octo_compile(spirv.source_of(module).decode())
            except VulkanError as error:
                raise FlowFault(str(error)) from None
            except (UnicodeDecodeError, FlowFault):
                pass
        if module not in self._sources:
            raise FlowFault("the SPIR-V module was not made by this version of octo_compile")
        return self._sources[module]
