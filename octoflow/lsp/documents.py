"""The texts that an editor has open, and positions in them."""

from __future__ import annotations

import os
from bisect import bisect_right
from codecs import BOM_UTF8
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

from lsprotocol import types
from pygls.uris import from_fs_path, to_fs_path

from octoflow.compiler import STDLIB, CompileError, Request
from octoflow.compiler.sources import checked_source, read_source

Place = Sequence[Any]  # a path, and the bytes at which something starts and stops there

_UNITS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}
_LIBRARY = os.path.join(STDLIB, "")


class Text:
    """The compiler counts bytes after any byte-order mark. An editor counts lines, and units of its `encoding`."""

    def __init__(self, data: bytes, encoding: str) -> None:
        self.data = data
        self.without_mark = data.removeprefix(BOM_UTF8)
        self._mark = len(data) - len(self.without_mark)
        self._codec, self._unit = _UNITS[encoding]

    @cached_property
    def _line_starts(self) -> list[int]:
        """Bytes split where the protocol says that lines do, at CR, LF and CRLF alone."""
        return [0, *accumulate(map(len, (self.data + b".").splitlines(keepends=True)))]

    def position(self, offset: int) -> types.Position:
        offset = min(offset + self._mark, len(self.data))
        line = bisect_right(self._line_starts, offset) - 1
        before = self.data[self._line_starts[line] : offset].decode(errors="surrogatepass")
        return types.Position(line, len(before.encode(self._codec, "surrogatepass")) // self._unit)

    def range(self, start: int, stop: int) -> types.Range:
        return types.Range(self.position(start), self.position(stop))

    def offset(self, position: types.Position) -> int:
        """A position past the end of its line, or inside a character, moves back."""
        starts = self._line_starts
        if position.line + 1 >= len(starts):
            return len(self.without_mark)
        line = self.data[starts[position.line] : starts[position.line + 1]].rstrip(b"\r\n")
        units = line.decode(errors="replace").encode(self._codec)[: position.character * self._unit]
        return max(starts[position.line] + len(units.decode(self._codec, "ignore").encode()) - self._mark, 0)

    def offset_of_column(self, line: int, column: int) -> int:
        """Of a place as the compiler words it: both count from 1, lines end at LF, and columns count code points."""
        *before, rest = self.without_mark.split(b"\n", line - 1)
        start = rest[: 4 * column].decode(errors="ignore")[: column - 1]
        return sum(len(each) + 1 for each in before) + len(start.encode())


class Document:
    """One version of an open file. One that has never been saved has a `path` like <untitled:1>."""

    def __init__(self, uri: str, version: int, source: str, encoding: str) -> None:
        self.uri, self.version, self.source = uri, version, source
        self.text = Text(source.encode(errors="surrogatepass"), encoding)
        path = path_of(uri)
        self.real_path = os.path.realpath(path) if path else f"<{uri.replace(os.sep, ' ')}>"
        self.is_library = self.real_path.startswith(_LIBRARY)
        self.path = path if path and not self.is_library else self.real_path

    @cached_property
    def pinned(self) -> bytes | None:
        """The text for the compiler, or None for a file of the library that is as it was: its names are known."""
        text = checked_source(self.path, self.text.data)
        is_unchanged = self.is_library and os.path.isfile(self.path) and text == read_source(self.path)
        return None if is_unchanged else text


def path_of(uri: str) -> str | None:
    return to_fs_path(uri) if uri.startswith("file:") else None


@dataclass(frozen=True)
class Snapshot:
    """All that is open at one moment, by URI. It never changes, so another thread can work from it."""

    encoding: str
    include: tuple[str, ...]
    documents: Mapping[str, Document] = field(default_factory=dict)

    def with_text(self, uri: str, version: int, source: str) -> Snapshot:
        return replace(self, documents={**self.documents, uri: Document(uri, version, source, self.encoding)})

    def without(self, uri: str) -> Snapshot:
        return replace(self, documents={key: each for key, each in self.documents.items() if key != uri})

    def request(self, main: Document) -> Request:
        """Raises CompileError if the main file is not text."""
        pinned: dict[str, bytes | None] = {}
        for document in self.documents.values():
            try:
                pinned[document.real_path] = document.pinned
            except CompileError:  # its own diagnostics say so
                continue
        pinned[main.path] = pinned[main.real_path] = main.pinned
        texts: dict[str, bytes | None] = {path: text for path, text in pinned.items() if text is not None}
        return Request(main.path, include=self.include, pinned=texts)


class Locator:
    """Turns the places of one answer into locations."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._encoding = snapshot.encoding
        self._open = {each.real_path: (each.uri, each.text) for each in snapshot.documents.values()}
        self._found: dict[str, tuple[str, Text]] = {}

    def file(self, path: str) -> tuple[str, Text]:
        """Its URI and text. Editors leave out the byte-order mark of a file that they open."""
        if path not in self._found:
            found = self._open.get(path) or self._open.get(os.path.realpath(path))
            self._found[path] = found or (from_fs_path(os.path.abspath(path)) or "", self._read(path))
        return self._found[path]

    def _read(self, path: str) -> Text:
        try:
            return Text(read_source(path), self._encoding)
        except CompileError:
            return Text(b"", self._encoding)

    def location(self, place: Place) -> types.Location:
        uri, text = self.file(place[0])
        return types.Location(uri, text.range(place[1], place[2]))
