"""Where emit writes. Chunks are encoded on several threads, and written in order by one, behind the program."""

from __future__ import annotations

import io
import os
import sys
from collections import deque

from bootstrap.errors import PIPE_CLOSED, FlowExit
from octoflow.formats.chunks import Chunk, has_pyarrow
from octoflow.formats.text_out import Dialect, csv_text
from octoflow.formats.workers import MOST_PENDING, pool
from octoflow.services import Bridge, Handle
from octoflow.services.drafts import Draft

TYPE_CHECKING = False  # importing typing costs start-up time
if TYPE_CHECKING:
    from collections.abc import Callable
    from concurrent.futures import Future, ThreadPoolExecutor
    from typing import Any, BinaryIO

PIECE_CELLS = 1 << 17
ARROW_CELLS = 2000  # in a chunk, once pyarrow is loaded
_IMPORT_CELLS = 100_000  # Python writes as many in the time that importing it takes


class Encoder:
    """A format. `encode` may run on any thread, while `write` gets its results in order.

    A chunk's buffers may be the program's own, so whatever `write` keeps must be a copy.
    """

    most_axes = 2

    def encode(self, chunk: Chunk) -> Any:
        raise NotImplementedError

    def write(self, file: BinaryIO, encoded: Any) -> None:
        raise NotImplementedError

    def finish(self, file: BinaryIO) -> None:
        """After the last chunk, of which there is at least one."""

    def close(self) -> None:
        """Before the file closes, whether or not it was finished."""


class TextEncoder(Encoder):
    """CSV, or JSON lines if there is no separator. `old_header` is the first line of a file that is being added to."""

    def __init__(self, separator: str | None, is_gzip: bool, old_header: bytes | None = None) -> None:
        self._separator = separator
        self._old_header = old_header
        self._is_started = False
        self._cells = 0
        self._zipper = None
        if is_gzip:
            import zlib

            self._zipper = zlib.compressobj(wbits=31)

    def encode(self, chunk: Chunk) -> tuple[list[str] | None, bytes | memoryview]:
        if not len(chunk):
            return chunk.names, b""
        dialect = Dialect(chunk, self._separator)
        cells = len(chunk) * len(dialect.columns)
        self._cells += cells
        if cells >= ARROW_CELLS and ("pyarrow" in sys.modules or self._cells > _IMPORT_CELLS) and has_pyarrow():
            from octoflow.formats import arrow_text

            return chunk.names, arrow_text.encode(dialect)
        try:
            return chunk.names, dialect.encode()
        except OverflowError:
            raise ValueError("a time is outside the years 1 to 9999") from None

    def write(self, file: BinaryIO, encoded: tuple[list[str] | None, bytes | memoryview]) -> None:
        names, rows = encoded
        if not self._is_started and names and self._separator:
            header = self._separator.join(map(csv_text, names)).encode() or b'""'
            if self._old_header is None:
                self._put(file, header + b"\n")
            elif self._old_header != header:
                raise ValueError(f"cannot append: the file's first line is not {header.decode()}")
        self._is_started = True
        self._put(file, rows)

    def _put(self, file: BinaryIO, data: bytes | memoryview) -> None:
        file.write(self._zipper.compress(data) if self._zipper else data)

    def finish(self, file: BinaryIO) -> None:
        if self._zipper:
            file.write(self._zipper.flush())


class Sink(Handle):
    """With a `draft`, nothing shows until `finish`. Otherwise each chunk is flushed as soon as it can be."""

    def __init__(self, name: str, encoder: Encoder, file: BinaryIO, draft: Draft | None = None) -> None:
        self.name = name
        self.is_undoable = draft is not None and not draft.is_direct
        self._encoder = encoder
        self._file = file
        self._draft = draft
        self._writer: ThreadPoolExecutor | None = None
        self._pending: deque[Future[None]] = deque()
        self._has_failed = False

    def write(self, chunk: Chunk) -> None:
        """The chunk's buffers are the program's own, and are not used after this returns."""
        shape = memoryview(chunk.columns[0].data).shape or () if chunk.columns else ()
        if len(shape) > self._encoder.most_axes:
            raise ValueError(f"an array of {len(shape)} axes has no rows and columns; reshape it, or write .npy")
        width = max(len(chunk.columns) * (shape[1] if len(shape) > 1 else 1), 1)
        if len(chunk) * width < ARROW_CELLS or (len(chunk) * width < _IMPORT_CELLS and not self._writer):
            self._wait(0)
            self._put(lambda: self._encoder.encode(chunk))
            return
        has_pyarrow()  # once, rather than on each thread
        if not self._writer:
            from concurrent.futures import ThreadPoolExecutor

            self._writer = ThreadPoolExecutor(1, "octoflow-emit")
        for piece in chunk.pieces(max(PIECE_CELLS // width, 1)):
            piece.columns = [column.copy() for column in piece.columns]
            self._wait(MOST_PENDING - 1)
            self._pending.append(self._writer.submit(self._put, pool().submit(self._encoder.encode, piece).result))

    def _put(self, encoded: Callable[[], object]) -> None:
        if self._has_failed:
            return
        try:
            self._encoder.write(self._file, encoded())
            if not self.is_undoable:
                self._file.flush()
        except BaseException:
            self._has_failed = True
            raise

    def _wait(self, most: int) -> None:
        while self._pending and (len(self._pending) > most or self._pending[0].done()):
            self._pending.popleft().result()

    def finish(self) -> None:
        self._wait(0)
        self._encoder.finish(self._file)
        self._file.flush()
        if self._draft:
            self._draft.commit()
        self.close()

    def close(self) -> None:
        self._has_failed = True
        if self._writer:
            self._writer.shutdown(wait=self.is_undoable, cancel_futures=True)
        try:
            self._encoder.close()
            if not self._draft and all(write.done() for write in self._pending):
                self._file.close()
        except (OSError, ValueError):
            pass
        if self._draft and (self.is_undoable or all(write.done() for write in self._pending)):
            self._draft.discard()


class Output(io.RawIOBase):
    """Where the program prints."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge

    def write(self, data: Any) -> int:
        try:
            self._bridge.call("write_output", [bytes(data)])
        except BrokenPipeError:
            raise FlowExit(PIPE_CLOSED) from None
        return len(data)


def open_to_append(bridge: Bridge, path: str) -> tuple[BinaryIO, bytes | None]:
    """The file, ready for a new line, and its first line if it has one."""
    bridge.permissions.require("write", path)
    if not os.path.isfile(path) or not os.path.getsize(path):
        return open(path, "ab"), None
    file = open(path, "a+b")  # noqa: SIM115
    file.seek(0)
    header = file.readline(1 << 24).removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n")
    file.seek(-1, os.SEEK_END)
    if file.read(1) != b"\n":
        file.write(b"\n")
    return file, header
