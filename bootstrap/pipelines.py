"""Kernels that a program compiles while it runs. The host makes the SPIR-V, and stage 0 runs the source it carries."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bootstrap.access import get_field
from bootstrap.conversions import convert, mismatch
from bootstrap.errors import FlowFault, SourceError
from bootstrap.lexer import Source
from bootstrap.modules import Definition
from bootstrap.primitives import primitive
from bootstrap.types import ANY, ARRAY, STRING, Record, Value, type_of

if TYPE_CHECKING:
    from bootstrap.program import Program

primitive("kernel_types", ARRAY, result=ARRAY)(lambda _arguments: [])
primitive("mapped_by_kernel", ANY, ANY, result=ANY)(lambda *_: None)
primitive("reduced_by_kernel", ANY, ANY, ANY, result=ANY)(lambda *_: None)


class Pipelines:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.kernels: dict[str, Definition] = {}  # by source

    def _kernel_of(self, text: str) -> Definition:
        if text not in self.kernels:
            self.program.host.host_call("check_source", [text])
            loaded = self.program.loader.add(Source("<source>", text.encode()), f"<source {len(self.kernels)}>")
            kernels = [each for each, *_ in loaded.definitions.values() if each.node.kind == "kernel"]
            self.kernels[text] = max(kernels, key=lambda kernel: kernel.node.start)
        return self.kernels[text]

    def apply(self, pipeline: Value, arguments: Value, grid: Value) -> Value:
        return self.dispatch(pipeline, *arguments, grid)

    def dispatch(self, pipeline: Value, *values: Value) -> Value:
        """The values are the kernel's arguments, and then its grid."""
        if not isinstance(pipeline, Record):
            mismatch(pipeline, "a pipeline")
        kernel = self._kernel_of(convert(get_field(pipeline, "source"), STRING))
        types = self.program.parameter_types(kernel)
        if len(values) != len(types) + 1:
            wanted = f"{len(types) + 1} values, its arguments and a thread count"
            raise FlowFault(f"{kernel.name} needs {wanted}, but got {len(values)}")
        given = {f"v_{name}": convert(value, type) for (name, type), value in zip(types.items(), values, strict=False)}
        try:
            result = self.program.namespace["launcher"].launch(kernel, values[-1], **given)
        except SourceError as error:
            raise FlowFault(f"{error.path}:{error.line}:{error.column}: {error.message}") from None
        if result is not None and type_of(result).element.kind == "enum":
            raise FlowFault(f"{kernel.name} is compiled at run time, so it cannot give an enum")
        return result
