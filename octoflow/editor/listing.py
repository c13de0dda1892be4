"""The public declarations of a file, of the library's modules, and the builtins."""

from __future__ import annotations

import os
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from glob import glob
from itertools import accumulate
from typing import Any

from octoflow.compiler import STDLIB, Request
from octoflow.compiler.search import is_hidden
from octoflow.compiler.sources import read_source
from octoflow.editor.asking import Question

_NO_FILE = Request("<listing>", text="")
# Programs can see these only because the compiler, or source that it writes, must.
_TOOLCHAIN_PARTS = {"abi", "builtins/layouts", "dataflow/operations", "query/scalar", "tables/forms"}
_TOOLCHAIN_PARTS |= {"compiler/repl_support", "compiler/runner_support"}


@dataclass(frozen=True)
class Parameter:
    """Or a struct's field, or an enum's member. `type` and `default` are source text, or empty."""

    name: str
    type: str
    default: str
    text: str
    doc: str


@dataclass(frozen=True)
class Signature:
    """One definition. `text` is like `blend(a: float, t = 0.5) -> float`, and `result` is a global's own type.

    A builtin has a general definition for each number of arguments; its others are shortcuts for known types. The last
    parameter of a variadic function takes any number of arguments, and that of a step takes expressions over a table's
    columns. A piped function has a first parameter that is not listed. `line` and `column` count from 1.
    """

    text: str
    parameters: tuple[Parameter, ...]
    result: str
    doc: str
    aliases: tuple[str, ...]
    is_general: bool
    is_variadic: bool
    is_step: bool
    is_piped: bool
    path: str
    line: int
    column: int


@dataclass(frozen=True)
class Declaration:
    """`kind` is fn, kernel, stage, accumulator, temporal stage, extern fn, struct, enum, let, var or stream."""

    name: str
    kind: str
    signatures: tuple[Signature, ...]

    @property
    def general(self) -> tuple[Signature, ...]:
        """The signatures that a reader needs, the shortest first."""
        general = (signature for signature in self.signatures if signature.is_general)
        return tuple(sorted(general, key=lambda signature: len(signature.parameters)))

    @property
    def doc(self) -> str:
        return "\n".join(dict.fromkeys(signature.doc for signature in self.general if signature.doc))

    @property
    def aliases(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(alias for signature in self.signatures for alias in signature.aliases))


@dataclass(frozen=True)
class Module:
    """`name` is what follows `use`. Whoever uses it also sees the declarations of its `imports`, which are paths."""

    name: str
    path: str
    doc: str
    imports: tuple[str, ...]
    declarations: tuple[Declaration, ...]


class _Reader:
    """Makes records of the answers to one request."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._files: dict[str, tuple[bytes, list[int]]] = {}  # the text, and where its lines start

    def module(self, found: dict[str, Any], name: str) -> Module:
        declarations = tuple(map(self.declaration, found["declarations"]))
        return Module(name, found["path"], found["doc"], tuple(found["imports"]), declarations)

    def declaration(self, found: dict[str, Any]) -> Declaration:
        return Declaration(found["name"], found["kind"], tuple(map(self._signature, found["signatures"])))

    def _signature(self, found: dict[str, Any]) -> Signature:
        path, start, _ = found.pop("place")
        if path not in self._files:
            text = self._request.pinned.get(path) or read_source(path)
            self._files[path] = text, [0, *accumulate(len(line) + 1 for line in text.split(b"\n"))]
        text, starts = self._files[path]
        line = bisect_right(starts, start)
        found |= {"path": path, "line": line, "column": len(text[starts[line - 1] : start].decode()) + 1}
        found["parameters"] = tuple(
            Parameter(each["name"], each["type"], each["default"], each["text"], each["doc"])
            for each in found["parameters"]
        )
        found["aliases"] = tuple(found["aliases"])
        return Signature(**found)


def list_module(path: str | os.PathLike[str], text: str | None = None, include: Iterable[str] = ()) -> Module:
    """Of a file, or of `text` under that name. Raises CompileError unless it and its imports parse."""
    request = Request(os.fspath(path), text, include)
    (found,) = Question(request, "modules", [request.path]).ask()
    return _Reader(request).module(found, found["name"])


@cache
def list_words() -> dict[str, list[str]]:
    """The language's keywords, reserved (keywords), operators, types and attributes."""
    words: dict[str, list[str]] = Question(_NO_FILE, "words").ask()
    return words


@cache
def list_builtins() -> tuple[Declaration, ...]:
    """All that a program has without a `use`, in the order of the library's source."""
    return tuple(map(_Reader(_NO_FILE).declaration, Question(_NO_FILE, "builtins").ask()))


@cache
def list_library() -> tuple[Module, ...]:
    """The modules of the standard library that give a program something when it uses them, by name."""
    files = glob("**/*.flow", root_dir=STDLIB, recursive=True)
    paths = {file.removesuffix(".flow").replace(os.sep, "/"): os.path.join(STDLIB, file) for file in files}
    names = sorted(name for name, path in paths.items() if not is_hidden(path) and name not in _TOOLCHAIN_PARTS)
    found = Question(_NO_FILE, "modules", [paths[name] for name in names]).ask()
    modules = list(map(_Reader(_NO_FILE).module, found, names))
    declaring = {module.path for module in modules if module.declarations}
    return tuple(module for module in modules if module.declarations or declaring.intersection(module.imports))
