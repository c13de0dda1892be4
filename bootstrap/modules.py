"""Finding and loading modules, and resolving the names that they define."""

from __future__ import annotations

import os
from functools import cached_property

from bootstrap.errors import SourceError
from bootstrap.lexer import Source
from bootstrap.parser import parse
from bootstrap.syntax import Node, statements_in
from bootstrap.types import ANY, NAMED_TYPES, Type, enum_type, record_type

MAX_SOURCE_BYTES = 16 << 20


class Definition:
    """A function, struct, enum or global variable of a module."""

    def __init__(self, module: Module, node: Node, attributes: dict[str, Node]) -> None:
        self.module = module
        self.node = node
        self.name = node.text
        self.attributes = attributes
        self.symbol = f"m{module.index}at{node.start}_{node.text}"  # its name in generated code
        self.declarations = [node]  # of a variable: every let and for that sets it
        self.type: Type | None = None  # of a struct or enum, once `Loader.defined_type` has made it
        self.family: Definition | None = None  # of a variant: its enum
        self.variants: dict[str, Definition] = {}  # of an enum with values

    @property
    def parameters(self) -> list[Node]:
        return [child for child in self.node.children if child.kind == "parameter"]


class Module:
    def __init__(self, source: Source, index: int, is_library: bool) -> None:
        self.source = source
        self.index = index
        self.is_library = is_library
        self.stem = os.path.basename(source.path).removesuffix(".flow")
        self.tree = parse(source)
        self.imports: dict[Node, Module] = {}  # by `use` statement
        self.builtins: list[Definition] = []
        # By namespace (function, type, variable, member or variant) and name. Only the last two can have several.
        self.definitions: dict[tuple[str, str], list[Definition]] = {}
        self._found: dict[tuple[str, str], list[Definition]] = {}
        self._collect(self.tree, top_level=True)

    def _collect(self, block: Node, top_level: bool) -> None:
        attributes: dict[str, Node] = {}
        shared: dict[Node, dict[str, Node]] = {}  # by the lets of one statement
        for node in statements_in(block):
            attributes = shared.get(node, attributes)
            if (node.kind, node.text) == ("block", "targets"):
                shared = {each: dict(attributes) for each in node.children}
            if node.kind == "attribute":
                attributes[node.text] = node
                continue
            if node.kind in ("let", "var", "for") and top_level:
                if known := self.definitions.get(("variable", node.text)):
                    known[0].declarations.append(node)
                    known[0].attributes |= attributes
                else:
                    self.definitions["variable", node.text] = [Definition(self, node, attributes)]
            elif node.kind in ("fn", "kernel", "struct", "enum"):
                self._define(Definition(self, node, attributes))
            elif node.kind == "extern":
                for function in node.children:
                    self._define(Definition(self, function, attributes | {"extern": node}))
            attributes = {}

    def _define(self, definition: Definition) -> None:
        node = definition.node
        if "builtin" in definition.attributes:
            self.builtins.append(definition)
        else:
            self.definitions["function", node.text] = [definition]
        if node.kind in ("struct", "enum"):
            self.definitions["type", node.text] = [definition]
        if node.kind == "enum":
            for member in node.children:
                self.definitions.setdefault(("member", member.text), []).append(definition)
                if member.kind == "struct":
                    variant = definition.variants[member.text] = Definition(self, member, definition.attributes)
                    variant.family = definition
                    self.definitions.setdefault(("variant", member.text), []).append(variant)
        elif node.kind in ("fn", "kernel"):
            self._collect(node.children[-1], top_level=False)

    @cached_property
    def levels(self) -> list[list[Module]]:
        """This module, the ones it imports, the ones they import, and so on."""
        levels, seen = [[self]], {self}
        while level := [m for old in levels[-1] for u, m in old.imports.items() if not (u.annotation or m in seen)]:
            levels.append(list(dict.fromkeys(level)))
            seen.update(level)
        return levels

    def modules_named(self, stem: str) -> list[Module]:
        renamed = [module for use, module in self.imports.items() if use.annotation and use.annotation.text == stem]
        return renamed[-1:] or next((named for ms in self.levels if (named := [m for m in ms if m.stem == stem])), [])

    def _visible(self, modules: list[Module], key: tuple[str, str]) -> list[Definition]:
        found = [
            definition for module in modules if key in module.definitions for definition in module.definitions[key]
        ]
        return [each for each in found if each.module is self or "private" not in each.attributes]

    def _nearest(self, levels: list[list[Module]], key: tuple[str, str]) -> list[Definition]:
        return next(filter(None, (self._visible(level, key) for level in levels)), [])

    def find(self, namespace: str, node: Node, qualifier: Node | None = None) -> Definition | None:
        """What the name in `node` means here, or in the module that `qualifier` names."""
        key = (namespace, node.text)
        if qualifier:
            if not (modules := self.modules_named(qualifier.text)):
                raise self.error(qualifier, f"unknown module {qualifier.text}")
            found = self._visible(modules, key) or self._nearest(modules[0].levels, key)
        elif key in self._found:
            found = self._found[key]
        else:
            found = self._found[key] = self._nearest(self.levels, key)
        if len(found) > 1:
            raise self.error(node, f"{node.text} is ambiguous")
        return found[0] if found else None

    def find_callee(self, node: Node) -> Definition | None:
        """The function, type or variant that a call or an unpack names: whichever is nearest."""
        qualifier = node.annotation
        if qualifier and (enum := self.find("type", qualifier)) and node.text in enum.variants:
            return enum.variants[node.text]
        function = self.find("function", node, qualifier)
        if function and function.module is self:
            return function
        levels = self.modules_named(qualifier.text)[0].levels if qualifier else self.levels
        found = [each for each in (function, self.find("variant", node, qualifier)) if each]
        return next((each for level in levels for each in found if each.module in level), function)

    def error(self, node: Node, message: str) -> SourceError:
        return self.source.error(node.start, message)


class Loader:
    """Loads each file once, and makes the types that annotations name."""

    def __init__(self, stdlib: str, include: list[str], namespace: dict[str, object]) -> None:
        self.stdlib = stdlib
        self.include = include
        self.namespace = namespace  # of generated code, which must be able to reach every type
        self.modules: dict[str, Module] = {}

    def load(self, path: str) -> Module:
        real_path = os.path.realpath(path)
        if real_path in self.modules:
            return self.modules[real_path]
        try:
            with open(path, "rb") as file:
                source = Source(path, file.read(MAX_SOURCE_BYTES + 1))
        except OSError as error:
            raise SourceError(path, 1, 1, f"cannot read the file: {error.strerror}") from None
        if len(source.data) > MAX_SOURCE_BYTES:
            raise source.error(0, f"the source is too large: stage 0's limit is {MAX_SOURCE_BYTES >> 20} MiB")
        return self.add(source, real_path)

    def add(self, source: Source, real_path: str) -> Module:
        is_library = real_path.startswith(os.path.join(os.path.realpath(self.stdlib), ""))
        module = self.modules[real_path] = Module(source, len(self.modules), is_library)
        for node in statements_in(module.tree):
            if node.kind == "use":
                module.imports[node] = self.load(self._search(module, node))
        return module

    def _search(self, importer: Module, use: Node) -> str:
        name = use.text if use.text.endswith(".flow") else use.text + ".flow"
        paths = [os.path.join(folder, name) for folder in (os.path.dirname(importer.source.path), *self.include)]
        for path in (*paths, os.path.join(self.stdlib, name.removeprefix("stdlib/"))):
            if os.path.isfile(path) and self.modules.get(os.path.realpath(path)) is not importer:
                tidy = os.path.normpath(path)
                return tidy if os.path.realpath(tidy) == os.path.realpath(path) else path
        raise importer.error(use, f"cannot find the module {use.text}")

    @cached_property
    def builtins(self) -> dict[str, list[Definition]]:
        """The builtins written in .flow, by name or alias. Programs that need only primitives never load them."""
        table: dict[str, list[Definition]] = {}
        path = os.path.join(self.stdlib, "builtins.flow")
        for level in self.load(path).levels if os.path.exists(path) else []:
            for definition in [definition for module in level for definition in module.builtins]:
                for name in (definition.node, *definition.attributes["builtin"].children):
                    table.setdefault(name.text, []).append(definition)
        return table

    def annotated_type(self, module: Module, annotation: Node | None) -> Type:
        if annotation is None:
            return ANY
        if annotation.kind == "array_type":
            return self.annotated_type(module, annotation.children[0]).array
        if annotation.text in NAMED_TYPES and not annotation.annotation:
            return NAMED_TYPES[annotation.text]
        if definition := module.find("type", annotation, annotation.annotation):
            return self.defined_type(definition)
        if annotation.text == "T" and module.is_library:
            return ANY
        raise module.error(annotation, f"unknown type {annotation.text}")

    def defined_type(self, definition: Definition) -> Type:
        if definition.type:
            return definition.type
        node, module = definition.node, definition.module
        names = [child.text for child in node.children if child.kind != "struct"]
        make = enum_type if node.kind == "enum" and not definition.variants else record_type
        result = definition.type = self.namespace[definition.symbol] = make(node.text, definition.symbol, names)
        result.family = self.defined_type(definition.family) if definition.family else None
        for field in definition.parameters:  # only now, since a field may mention its own struct
            result.fields[field.text] = self.annotated_type(module, field.annotation)
        return result
