"""The variables of the function being translated, and the inference of their types.

A variable takes the type of its first value. When a later assignment widens it, the translation so far is stale and
the function is translated again, so the usual function, whose variables keep one type, is translated once.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import TYPE_CHECKING

from bootstrap.code import Code, convert, widen
from bootstrap.faults import Unit
from bootstrap.modules import Module
from bootstrap.syntax import Node, statements_in
from bootstrap.types import ANY, ARRAY, Type, promote

if TYPE_CHECKING:
    from bootstrap.program import Program


class Block:
    def __init__(self, is_loop: bool) -> None:
        self.is_loop = is_loop
        self.is_open = True
        self.carried: set[str] = set()  # of a loop: names it uses that were declared before it


class Variable:
    """A local, from one `let` of its name to the next."""

    def __init__(self, value: Code, declared: Type | None, key: Hashable, blocks: list[Block]) -> None:
        self.value = value  # reads it
        self.declared = declared
        self.key = key  # its entry in Scope.types
        self.block = blocks[-1]
        self.depth = len(blocks)


class Scope:
    def __init__(self, program: Program, module: Module, body: Node | None = None, in_kernel: bool = False) -> None:
        self.program = program
        self.module = module
        self.is_top_level = body is None
        self.in_kernel = in_kernel
        self.promotes = in_kernel  # whether a variable that is given several integer types takes their promoted type
        self.is_typed = in_kernel  # whether calls specialise unannotated functions to their arguments
        statements = list(statements_in(body)) if body else []
        self.assigned = {n.children[0].text for n in statements if n.kind == "assign" and n.children[0].kind == "name"}
        self.declarations = Counter(node.text for node in statements if node.kind in ("let", "var", "for"))
        self.types: dict[Hashable, Type] = {}
        self.merged: set[str] = set()  # names with a use that more than one of their lets can reach
        self.start_pass()

    def start_pass(self) -> None:
        self.unit = Unit(self.module)
        self.variables: dict[str, Variable] = {}
        self.blocks = [Block(is_loop=False)]
        self.captures: list[set[Variable]] = []  # for each lambda being translated, the locals it mentions
        self.bound: dict[int, Code] = {}  # what each blank of a pattern has matched, by its place
        self.is_stale = False
        self.waits = False  # whether it reaches a barrier, which makes it a generator

    def annotated_type(self, annotation: Node | None) -> Type:
        return self.program.loader.annotated_type(self.module, annotation)

    def join(self, first: Type, second: Type) -> Type:
        """The type of something that holds values of both types."""
        if first is second:
            return first
        if self.promotes and first.is_integer and second.is_integer:
            return promote(first, second)
        if self.in_kernel and first.is_number and second.is_number:
            return promote(first, second)
        return ARRAY if first.is_array and second.is_array else ANY

    def inferred(self, type: Type) -> Type:
        """The type that an unannotated variable takes. `[int]` binds a name, not the plain array behind it."""
        return ARRAY if type.is_array and not type.element.is_sized and not self.is_typed else type

    def hold(self, key: Hashable, value: Code) -> Code:
        """Widen the type at `key` to take `value` too, and give the value as that type."""
        known = self.types.setdefault(key, value.type)
        self.types[key] = self.join(known, value.type)
        self.is_stale |= self.types[key] is not known
        return widen(value, self.types[key])

    def declare(self, node: Node, value: Code, declared: Type | None) -> Code:
        """Start a local named as in `node`, and give what to store in it."""
        name = node.text
        if any(name in block.carried for block in self.blocks):
            self._merge(name)
        value = convert(value, declared) if declared else widen(value, self.inferred(value.type))
        if name in self.merged:
            key: Hashable = name
        else:
            key = (name, "numbers") if self.promotes and value.type.is_number and not declared else node
        value = self.hold(key, value)
        keeps_bounds = name not in self.assigned and name not in self.merged
        read = value.named(f"v_{name}") if keeps_bounds else Code(f"v_{name}", value.type)
        self.variables[name] = Variable(read, declared, key, self.blocks)
        return value

    def local(self, name: str) -> Variable | None:
        variable = self.variables.get(name)
        if variable:
            if self.declarations[name] > 1:
                if not variable.block.is_open:
                    self._merge(name)
                for block in self.blocks[variable.depth :]:
                    if block.is_loop:
                        block.carried.add(name)
            for captured in self.captures:
                captured.add(variable)
        return variable

    def _merge(self, name: str) -> None:
        self.is_stale |= name not in self.merged
        self.merged.add(name)
