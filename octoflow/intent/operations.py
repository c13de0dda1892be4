"""What an intent may call: the builtins that preflight follows, and the public functions of the user's modules.

Preflight tries those builtins on samples, so they are known to have no effect, and their results' types are known.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from octoflow.compiler import STDLIB, CompileError, Compiler, Request
from octoflow.compiler.search import Search
from octoflow.editor import Declaration, Module, Parameter, list_builtins, list_module
from octoflow.intent.problems import Refusal, on_offer, shown
from octoflow.intent.syntax import text_literal
from octoflow.preflight import preflight

# By where the library declares them. An operation from any other file works, but no prompt lists it.
DOMAINS = {
    "tables": ("tables/",),
    "series": ("series/",),
    "arrays": ("streams/reductions", "builtins/arrays", "builtins/sorting", "builtins/statistics", "builtins/steps"),
    "math": ("math/", "runtime/intrinsics", "runtime/arithmetic", "runtime/compare", "runtime/convert"),
    "text": ("runtime/strings", "runtime/show", "runtime/access", "builtins/strings", "builtins/time"),
    "images": ("images/",),
}
_FUNCTIONS = ("fn", "stage", "accumulator", "temporal stage", "kernel")
_INPUT = Parameter("data", "", "", "data", "")


@dataclass(frozen=True)
class Operation:
    """`domain` is a module's name for its functions. One that `reads` a file can be a step, but is not pure."""

    declaration: Declaration
    domain: str
    is_builtin: bool = True
    reads: bool = False

    @property
    def name(self) -> str:
        return self.declaration.name

    @property
    def takes_rows(self) -> bool:
        """Whether its arguments are expressions over a table's columns."""
        return any(signature.is_step for signature in self.declaration.general)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """Of its last definition, from the piped one on."""
        signature = self.declaration.general[-1]
        return (_INPUT,) * signature.is_piped + signature.parameters

    @property
    def usage(self) -> str:
        signatures = (
            own.text.replace("(", "(data, " if own.parameters else "(data", own.is_piped)
            for own in self.declaration.general
        )
        return " or ".join(signatures)


@cache
def library_operations() -> dict[str, Operation]:
    followed = preflight(Compiler("cpu"), Request("<operations>", text="")).followed
    return {
        own.name: Operation(own, _domain_of(own.general[-1].path), reads=followed[own.name] == "read")
        for own in list_builtins()
        if followed.get(own.name) in ("", "read")
    }


def builtin_named(name: str) -> Operation:
    """Also one that is no operation, such as `tap`."""
    return next(Operation(own, "") for own in list_builtins() if own.name == name)


def _domain_of(path: str) -> str:
    file = os.path.relpath(path, STDLIB).replace(os.sep, "/")
    return next((domain for domain, starts in DOMAINS.items() if file.startswith(starts)), "")


class Catalogue:
    """The operations of a program at `path`, by name and by alias."""

    def __init__(self, path: str, include: Sequence[str] = ()) -> None:
        self.path = path
        self.include = tuple(include)
        self.modules: dict[str, Module] = {}
        self._impurities: dict[str, str] = {}
        library = library_operations()
        self.operations = {alias: own for own in library.values() for alias in own.declaration.aliases} | library

    def add_module(self, name: str) -> None:
        """Raises Refusal, or CompileError if the module does not parse."""
        text_literal(name)
        found = Search(self.path, self.include, {}).find_module(self.path, name)
        if not found:
            raise Refusal(f"there is no module {shown(name)}", "name a .flow file beside the intent, or in a -I folder")
        if os.path.realpath(found).startswith(os.path.join(STDLIB, "")):
            raise Refusal(f"{shown(name)} is part of the library", "name a module of your own, which may use it")
        self.modules[name] = module = list_module(found, include=self.include)
        for own in module.declarations:
            if own.kind in _FUNCTIONS:
                self.operations[own.name] = Operation(own, name, is_builtin=False)

    @property
    def uses(self) -> list[str]:
        return [f"use {text_literal(name)}" for name in self.modules]

    def request(self, lines: Iterable[str], emit: str = "check") -> Request:
        text = "".join(f"{line}\n" for line in lines)
        return Request(self.path, text=text, include=self.include, aim="check", emit=emit, lasting=False)

    def find(self, name: str) -> Operation:
        if name in self.operations:
            return self.operations[name]
        if any(name in (own.name, *own.aliases) for own in list_builtins()):
            advice = 'files go in "inputs" and "outputs"; `octoflow prompt` lists the operations'
            raise Refusal(f"an intent cannot call {name}, which is not among the pure operations", advice)
        listed = (own.name for own in self.operations.values() if own.domain)
        raise Refusal(
            f"there is no operation {shown(name)}", on_offer(name, sorted(set(listed), key=self._rank), "some are")
        )

    def _rank(self, name: str) -> tuple[bool, bool, str]:
        return self.operations[name].is_builtin, not self.operations[name].takes_rows, name

    def require_pure(self, name: str) -> None:
        """The compiler judges a module's function as it would a stage's."""
        operation = self.find(name)
        if operation.reads:
            raise Refusal(f"an expression cannot call {name}, which reads a file", "make it a step of its own")
        # A module's imports can take a builtin's name.
        is_doubtful = not operation.is_builtin or any(own.imports for own in self.modules.values())
        if is_doubtful and name not in self._impurities:
            self._impurities[name] = self._impurity(name, operation)
        if reason := self._impurities.get(name):
            raise Refusal(f"an expression cannot call {name}: {reason}", "make it a step of its own")

    def _impurity(self, name: str, operation: Operation) -> str:
        parameters = ", ".join(f"_{at}" for at, own in enumerate(operation.parameters) if not own.default)
        probe = f"stage _probe({parameters or '_0'}) return {name}({parameters}) end"
        try:
            Compiler("cpu").compile(self.request([*self.uses, probe]))
        except CompileError as error:
            path, line, _, code, message = error.diagnostics[0] if error.diagnostics else ("", 0, 0, "", "")
            if code == "impure-stage":
                return f"it would {message.partition('it cannot ')[2]} ({path}:{line})"
            if path != self.path:
                raise
            return message
        return ""

    def meanings(self, names: Iterable[str]) -> dict[str, str]:
        """What each is if no column has its name: "pure", "unsafe" if it could have an effect, or "" for nothing."""
        meanings = dict.fromkeys(names, "")
        probe = [*self.uses, *(f"let _ = select(0, {name})" for name in meanings)]
        dump = Compiler("cpu").compile(self.request(probe, "names")).output.decode() if meanings else ""
        for _, kind, name, meaning, *referent in (line.split(" ") for line in dump.splitlines()):
            if kind == "Name" and meaning in ("Constant", "NoneValue"):
                meanings[name] = "pure"
            elif kind == "Name" and referent:
                meanings[name] = "pure" if meaning == "Function" and self._is_pure(name) else "unsafe"
        return meanings

    def _is_pure(self, name: str) -> bool:
        try:
            self.require_pure(name)
        except Refusal:
            return False
        return True
