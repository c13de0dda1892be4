"""The answers to an editor's requests about one document. Each may raise CompileError."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from lsprotocol import types
from lsprotocol.types import CompletionItemKind as Item
from lsprotocol.types import SymbolKind as Symbol

from octoflow.compiler import CompileError
from octoflow.compiler.sources import read_source
from octoflow.editor import list_builtins, list_library, list_words, markdown
from octoflow.editor.asking import Question
from octoflow.formatter import format_source
from octoflow.lsp.documents import Document, Locator, Snapshot
from octoflow.registry.added import added_names

# Put at the cursor, these make a name there, and one that is no keyword.
_STAND_IN = b"__cursor"
_NAME_CHARACTERS = re.compile(rb"\w*")
_MOST_FILES_SEARCHED = 1000

# Whatever is not here is called like a function.
_KINDS = {
    "struct": (Item.Struct, Symbol.Struct),
    "enum": (Item.Enum, Symbol.Enum),
    "let": (Item.Constant, Symbol.Constant),
    "var": (Item.Variable, Symbol.Variable),
    "stream": (Item.Variable, Symbol.Variable),
    "local": (Item.Variable, Symbol.Variable),
    "argument": (Item.Property, Symbol.Property),
    "field": (Item.Field, Symbol.Field),
    "member": (Item.EnumMember, Symbol.EnumMember),
    "module": (Item.Module, Symbol.Module),
    "keywords": (Item.Keyword, Symbol.Key),
    "attributes": (Item.Keyword, Symbol.Key),
    "types": (Item.TypeParameter, Symbol.TypeParameter),
}
_CALLED = Item.Function, Symbol.Function


def _item(name: str, kind: str, detail: str = "", doc: str = "", rank: int = 2) -> types.CompletionItem:
    return types.CompletionItem(
        label=name,
        kind=_KINDS.get(kind, _CALLED)[0],
        detail=detail or None,
        documentation=doc or None,
        sort_text=f"{rank}{name}",
    )


@cache
def standard_items(which: str) -> list[types.CompletionItem]:
    """The completions that no program changes."""
    if which == "modules":
        return [_item(each.name, "module", doc=each.doc) for each in list_library() if each.name.isidentifier()]
    if which == "builtins":
        return [
            _item(name, each.kind, " | ".join(signature.text for signature in each.general), each.doc)
            for each in list_builtins()
            for name in (each.name, *each.aliases)
        ]
    return [_item(word, which) for word in list_words()[which]]


class Answers:
    def __init__(self, snapshot: Snapshot, document: Document) -> None:
        self._snapshot = snapshot
        self._document = document
        self._locator = Locator(snapshot)

    def _ask(self, about: str, position: types.Position, paths: Iterable[str] = ()) -> Any:
        request = self._snapshot.request(self._document)
        return Question(request, about, paths, self._document.text.offset(position)).ask()

    def hover(self, position: types.Position, takes_markdown: bool) -> types.Hover | None:
        if not (found := self._ask("hover", position)):
            return None
        kind, code, doc = types.MarkupKind.PlainText, "\n".join(found["lines"]), found["doc"]
        if takes_markdown:
            kind, code, doc = types.MarkupKind.Markdown, markdown.fenced(code), markdown.paragraphs(doc)
        contents = types.MarkupContent(kind, f"{code}\n\n{doc}" if doc else code)
        return types.Hover(contents, self._locator.location(found["place"]).range)

    def definition(self, position: types.Position) -> types.Location | None:
        place = self._ask("definition", position)
        return self._locator.location(place) if place else None

    def references(
        self, position: types.Position, folders: list[str], with_declaration: bool
    ) -> list[types.Location] | None:
        """Among the open files, and those in the folders that have the name in them."""
        text = self._document.text
        offset = text.offset(position)
        name = _word_from(text.without_mark[:offset][::-1], 0)[::-1] + _word_from(text.without_mark, offset)
        paths = [each.real_path for each in self._snapshot.documents.values() if name in each.text.data]
        paths = [
            path for path in dict.fromkeys([*paths, *_files_with(name, folders)]) if path != self._document.real_path
        ]
        if not (found := self._ask("references", position, paths[:_MOST_FILES_SEARCHED])):
            return None
        places = found["declarations"] * with_declaration + found["uses"]
        return [self._locator.location(place) for place in places]

    def signature_help(self, position: types.Position) -> types.SignatureHelp | None:
        if not (call := self._ask("call", position)):
            return None
        signatures = [_signature(each, call["position"], call["name"]) for each in call["signatures"]]
        fits = [(each.active_parameter or 0) < len(each.parameters or ()) for each in signatures]
        active = fits.index(True) if any(fits) else 0
        return types.SignatureHelp(signatures, active, signatures[active].active_parameter)

    def completions(self, position: types.Position) -> list[types.CompletionItem]:
        document = self._document
        offset, text = document.text.offset(position), document.text.without_mark
        source = (text[:offset] + _STAND_IN + text[offset:]).decode(errors="replace")
        snapshot = self._snapshot.with_text(document.uri, document.version, source)
        found = Question(snapshot.request(snapshot.documents[document.uri]), "completion", offset=offset).ask()
        if not found:
            return []
        items = [_item(**each, rank=0 if each["kind"] in ("local", "argument") else 1) for each in found["items"]]
        if "modules" in found["also"]:
            items += [_item(name, "module", rank=1) for name in self._modules_nearby()]
        items += [item for which in found["also"] for item in standard_items(which)]
        nearest = {(item.label, item.kind == Item.Function): item for item in reversed(items)}
        return [item for item in nearest.values() if _STAND_IN.decode() not in item.label]

    def _modules_nearby(self) -> set[str]:
        own = self._document.path
        folders = filter(os.path.isdir, (os.path.dirname(own), *self._snapshot.include))
        paths = {os.path.join(folder, name) for folder in folders for name in os.listdir(folder)} - {own}
        stems = (os.path.basename(path).removesuffix(".flow") for path in paths if path.endswith(".flow"))
        try:
            added = added_names(os.path.dirname(own))
        except CompileError:  # a damaged lock file shows among the diagnostics
            added = []
        return {*filter(str.isidentifier, stems), *added}

    def symbols(self) -> list[types.DocumentSymbol]:
        return [self._symbol(entry) for entry in self._ask("outline", types.Position(0, 0)) or ()]

    def _symbol(self, entry: dict[str, Any]) -> types.DocumentSymbol:
        span = self._document.text.range
        member_kind = Symbol.Field if entry["kind"] == "struct" else Symbol.EnumMember
        members = [
            types.DocumentSymbol(name, member_kind, span(*place[1:]), span(*place[1:]))
            for name, place in entry["members"]
            if name
        ]
        kind = _KINDS.get(entry["kind"], _CALLED)[1]
        whole, name = span(*entry["whole"]), span(*entry["place"][1:])
        return types.DocumentSymbol(entry["name"], kind, whole, name, entry["detail"], children=members)

    def formatting(self) -> list[types.TextEdit]:
        """One edit, of the lines from the first that changes to the last."""
        text = self._document.text
        formatted = format_source(self._document.source, self._document.path).removeprefix("\ufeff").encode()
        old, new = text.without_mark.splitlines(keepends=True), formatted.splitlines(keepends=True)
        if old == new:
            return []
        first = _count_equal(old, new)
        last = _count_equal(old[first:][::-1], new[first:][::-1])
        start, stop = len(b"".join(old[:first])), len(b"".join(old[: len(old) - last]))
        return [types.TextEdit(text.range(start, stop), b"".join(new[first : len(new) - last]).decode())]


def _count_equal(ones: list[bytes], others: list[bytes]) -> int:
    pairs = enumerate(zip(ones, others, strict=False))
    return next((index for index, (one, other) in pairs if one != other), min(len(ones), len(others)))


def _word_from(text: bytes, offset: int) -> bytes:
    found = _NAME_CHARACTERS.match(text, offset)
    return found[0] if found else b""


def _files_with(name: bytes, folders: list[str]) -> Iterator[str]:
    for top in folders if name else ():
        for folder, inner, files in os.walk(top):
            inner[:] = sorted(each for each in inner if not each.startswith("."))
            for path in sorted(
                os.path.realpath(os.path.join(folder, file)) for file in files if file.endswith(".flow")
            ):
                try:
                    if os.path.isfile(path) and name in read_source(path):
                        yield path
                except CompileError:
                    continue


def _signature(found: dict[str, Any], position: int, name: str) -> types.SignatureInformation:
    names = [each["name"] for each in found["parameters"]]
    if found["is_variadic"]:
        position = min(position, len(names) - 1)
    elif name or position < 0:
        position = names.index(name) if name in names else len(names)
    parameters, start = [], found["text"].index("(")
    for each in found["parameters"]:
        start = found["text"].index(each["text"], start)
        span = (len(found["text"][:stop].encode("utf-16-le")) // 2 for stop in (start, start + len(each["text"])))
        parameters.append(types.ParameterInformation((next(span), next(span))))
        start += len(each["text"])
    return types.SignatureInformation(found["text"], found["doc"] or None, parameters, position)
