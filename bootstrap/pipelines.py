"""Kernels that a program compiles while it runs. The host makes the SPIR-V, and stage 0 runs the source it carries."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bootstrap.conversions import convert, converted_items
from bootstrap.errors import FlowFault
from bootstrap.lexer import Source
from bootstrap.modules import Definition
from bootstrap.types import U8, Value

if TYPE_CHECKING:
    from bootstrap.program import Program


class Pipelines:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.numbers: dict[str, int] = {}  # by source, from 1
        self.kernels: list[Definition] = []

    def load(self, module: Value) -> int:
        text = self.program.host.host_call("source_of", [U8.pack(converted_items(module, U8))])
        if text not in self.numbers:
            loaded = self.program.loader.add(Source("<source>", text.encode()), f"<source {len(self.kernels)}>")
            kernels = [each for each, *_ in loaded.definitions.values() if each.node.kind == "kernel"]
            self.kernels.append(max(kernels, key=lambda kernel: kernel.node.start))
            self.numbers[text] = len(self.kernels)
        return self.numbers[text]

    def dispatch(self, number: int, *values: Value) -> Value:
        """The values are the kernel's arguments, and then its grid."""
        if not 1 <= number <= len(self.kernels):
            raise FlowFault(f"there is no pipeline {number}")
        kernel = self.kernels[number - 1]
        types = self.program.parameter_types(kernel)
        if len(values) != len(types) + 1:
            wanted = f"{len(types) + 1} values, its arguments and a thread count"
            raise FlowFault(f"{kernel.name} needs {wanted}, but got {len(values)}")
        given = {f"v_{name}": convert(value, type) for (name, type), value in zip(types.items(), values, strict=False)}
        return self.program.namespace["launcher"].launch(kernel, values[-1], **given)
