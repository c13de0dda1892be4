"""The services behind tap and emit. A chunk crosses as its names, and for each column the four parts of a Column."""

import math
import os
from array import array
from collections.abc import Iterator
from typing import Any

from bootstrap.errors import FlowFault
from octoflow.formats.chunks import Chunk, Column, Retyped, Source
from octoflow.formats.opening import open_sink, open_source
from octoflow.formats.options import STANDARD_STREAM, Options
from octoflow.formats.progress import Progress
from octoflow.formats.sinks import Sink
from octoflow.services import Bridge, Handle

SMALL_BYTES = 32 << 20  # up to this, tap gives the array or the table itself


class Tap(Handle):
    def __init__(self, bridge: Bridge, name: str, source: Source, chunk_rows: int | None) -> None:
        self.bridge = bridge
        self.name = name
        self.source = source
        self.chunk_rows = chunk_rows

    def close(self) -> None:
        self.source.close()


class Pass(Handle):
    """One reading of a tap, from its first row. Unless it `may_restart`, a file's types are settled beforehand."""

    def __init__(self, tap: Tap, may_restart: bool) -> None:
        self.tap = tap
        self._may_restart = may_restart
        self._progress = Progress(tap.name)
        self.chunks = self._read()

    def _read(self) -> Iterator[Chunk]:
        source, rows, has_given = self.tap.source, self.tap.chunk_rows, False
        while True:
            try:
                if not self._may_restart:
                    if source.size is not None and not source.is_settled:
                        for _ in source.chunks(self._progress):
                            pass
                    self._progress.make_way()
                for chunk in source.chunks(self._progress):
                    has_given = True
                    yield from chunk.pieces(rows) if rows else [chunk]
                return
            except Retyped as change:
                if has_given:
                    raise change if self._may_restart and source.can_rewind() else ValueError(str(change)) from None
            finally:
                self._progress.close()

    def close(self) -> None:
        self._progress.close()


class Explained:
    """Turns what can go wrong with a file into the program's error."""

    def __init__(self, builtin: str, path: str) -> None:
        self._builtin = builtin
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if isinstance(error, OSError):
            raise FlowFault(f"{self._builtin} {self._path}: {os.strerror(error.errno) if error.errno else error}")
        if isinstance(error, ValueError):
            raise FlowFault(f"{self._builtin}: {error}")


def tap_open(bridge: Bridge, path: str, given: dict[str, object]) -> dict[str, object]:
    with Explained("tap", path):
        options = Options(given)
        source = open_source(bridge, path, options)
    name = "standard input" if path == STANDARD_STREAM else path
    return {
        "handle": bridge.hold(Tap(bridge, name, source, options.chunk)),
        "is_small": options.chunk is None and (math.inf if source.size is None else source.size) <= SMALL_BYTES,
        "is_file": source.size is not None,
        "is_endless": options.follow is True and source.size is None,
    }


def tap_pass(tap: Tap, may_restart: bool) -> str:
    return tap.bridge.hold(Pass(tap, may_restart))


def tap_next(reading: Pass) -> object:
    """Gives none at the end, and "restart" if the chunks so far are void."""
    with Explained("tap", reading.tap.name):
        try:
            chunk = next(reading.chunks, None)
        except Retyped:
            return "restart"
    return None if chunk is None else chunk_for_program(chunk)


def chunk_for_program(chunk: Chunk) -> list[object]:
    return [chunk.names, [[own.kind, own.data, own.present, own.dictionary] for own in chunk.columns]]


def emit_open(bridge: Bridge, path: str, given: dict[str, object], append: bool) -> dict[str, object]:
    with Explained("emit", path):
        sink = open_sink(bridge, path, Options(given), append)
    return {"handle": bridge.hold(sink), "is_undoable": sink.is_undoable}


def emit_write(sink: Sink, names: object, parts: list[list[Any]]) -> None:
    columns = [
        Column(kind, array("d") if isinstance(data, list) and not data else data, present or None, dictionary)
        for kind, data, present, dictionary in parts
    ]
    with Explained("emit", sink.name):
        sink.write(Chunk(names if isinstance(names, list) else None, columns))


def emit_finish(sink: Sink) -> None:
    with Explained("emit", sink.name):
        sink.finish()
