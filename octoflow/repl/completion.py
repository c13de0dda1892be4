"""The words that could go on from what has been typed."""

from __future__ import annotations

import os
import re

from bootstrap.lexer import RESERVED
from octoflow.compiler import CompileError
from octoflow.compiler.search import Search, is_hidden
from octoflow.compiler.sources import probe
from octoflow.repl.session import Session
from octoflow.repl.syntax import Outline

_DECLARING = {"var", "enum", "kernel", "stage", "accumulator", "stream", "temporal"}
_KEYWORDS = RESERVED | _DECLARING | {"match", "case", "and", "or", "none"}
# Only names and fields, whose values can be found without any effect.
_TYPED = re.compile(r"(?<![\w.])((?:[A-Za-z_]\w*\.)*)(\w*)$", re.ASCII)


class Vocabulary:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._outlines: dict[str, Outline] = {}  # by path

    def complete(self, typed: str) -> tuple[str, list[str]]:
        """The unfinished word that the text ends with, and what it may become."""
        if not (found := _TYPED.search(typed)):
            return "", []
        owner, word = found[1].removesuffix("."), found[2]
        candidates = self._members(owner) if owner else self._names()
        return word, sorted({name for name in candidates if name.startswith(word) and name.isidentifier()})

    def _outline(self, path: str) -> Outline:
        if path not in self._outlines:
            try:
                self._outlines[path] = self._session.parser.outline((probe(path) or b"").decode())
            except CompileError:  # the file has changed since it was used
                return Outline()
        return self._outlines[path]

    def _names(self) -> set[str]:
        session = self._session
        names = {*_KEYWORDS, *session.declarations.names()}
        names.update(*session.declarations.enums().values())
        names.update(*(self._outline(path).builtins for path in session.machine.units[0].paths()))
        for stem, outline in self._modules().items():
            names.update([stem], _exports(outline))
        return names

    def _modules(self) -> dict[str, Outline]:
        """By stem: those that the session uses, and those that they use."""
        search, paths = Search("", self._session.include, {}), [""]
        for importer in paths:
            names = self._outline(importer).uses if importer else self._session.declarations.imports()
            found = {search.find_module(importer, name.strip('"')) for name in names}
            paths += sorted(path for path in found.difference(paths) if not is_hidden(path))
        return {os.path.basename(path).removesuffix(".flow"): self._outline(path) for path in paths[1:]}

    def _members(self, owner: str) -> list[str]:
        modules = self._modules()
        enums = {name: members for outline in modules.values() for name, members in outline.enums.items()}
        enums |= self._session.declarations.enums()
        if fields := self._session.fields_of(owner):
            return fields
        return _exports(modules[owner]) if owner in modules else enums.get(owner.rpartition(".")[2], [])


def _exports(outline: Outline) -> list[str]:
    return [name for name in (*outline.variables, *outline.callables) if name not in outline.private]
