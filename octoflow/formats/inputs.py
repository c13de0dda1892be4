"""The bytes of a file, of a file that is still growing, or of a pipe; and those bytes as UTF-8."""

from __future__ import annotations

import _thread
import codecs
import io
import os
import stat
import sys
import time
from collections.abc import Iterator

from octoflow.formats.options import STANDARD_STREAM, Options
from octoflow.services import Bridge

BLOCK_BYTES = 1 << 21
KEPT_BYTES = 32 << 20  # of a pipe, so that it can be read again
_PROBE_BYTES = 4096
_GATHER_SECONDS = 0.005  # how long the start of a block waits for the rest
_POLL_SECONDS = 0.05
_MARKS = {b"\xff\xfe\0\0": "utf-32", b"\0\0\xfe\xff": "utf-32", b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16"}

Pieces = Iterator[bytes]  # an empty piece means that the input has paused


class Input:
    """A file as it was when it was opened, even if it is then replaced or added to."""

    def __init__(self, name: str, file: io.FileIO, start: int = 0) -> None:
        self.name = name
        self.file = file
        self._start = start
        self._lock = _thread.allocate_lock()
        self._opened = os.fstat(file.fileno())
        self.size: int | None = self._opened.st_size - start
        self.position = 0  # of the latest read
        self.dropped = 0  # bytes at the start that cannot be read again

    def read(self, offset: int, size: int) -> bytes | None:
        """Up to `size` bytes, after a short wait at most. Gives None at the end."""
        size = min(size, (self.size or 0) - offset)
        if size <= 0:
            return None
        data = self._read_at(offset, size)
        self.require_unchanged()
        return data

    def _read_at(self, offset: int, size: int) -> bytes:
        with self._lock:
            self.file.seek(self._start + offset)
            return self.file.read(size)

    def require_unchanged(self) -> None:
        now = os.fstat(self.file.fileno())
        if now.st_size <= self._opened.st_size and now.st_mtime_ns != self._opened.st_mtime_ns:
            raise ValueError(f"{self.name} was overwritten while it was being read")

    def pieces(self) -> Pieces:
        offset = 0
        while (data := self.read(offset, self._block_bytes(offset))) is not None:
            offset = self.position = offset + len(data)
            yield data
            if data and self.size is None and len(data) < BLOCK_BYTES:
                yield b""

    def _block_bytes(self, offset: int) -> int:
        """A piece that ends with a line need not be copied to cut off the rest."""
        if self.size is None or BLOCK_BYTES < _PROBE_BYTES:
            return BLOCK_BYTES
        return BLOCK_BYTES + self._read_at(offset + BLOCK_BYTES, _PROBE_BYTES).find(b"\n") + 1

    def close(self) -> None:
        self.file.close()


class _Growing(Input):
    """It ends once it has not grown for `patience` seconds."""

    def __init__(self, name: str, file: io.FileIO, patience: float) -> None:
        super().__init__(name, file)
        self.size = None
        self._patience = patience
        self._furthest = 0
        self._grown_at = time.monotonic()
        self._has_ended = False

    def read(self, offset: int, size: int) -> bytes | None:
        if self._has_ended:
            return self._read_at(offset, min(size, self._furthest - offset)) or None
        if data := self._read_at(offset, size):
            if offset + len(data) > self._furthest:
                self._furthest, self._grown_at = offset + len(data), time.monotonic()
            return data
        if os.fstat(self.file.fileno()).st_size < offset or self._is_replaced():
            raise ValueError(f"{self.name} was cut short or replaced while it was being followed")
        self._has_ended = time.monotonic() - self._grown_at > self._patience
        time.sleep(_POLL_SECONDS)
        return b""

    def _is_replaced(self) -> bool:
        return os.path.exists(self.name) and not os.path.samestat(os.stat(self.name), self._opened)


class _Pipe(Input):
    """It keeps the last KEPT_BYTES."""

    def __init__(self, name: str, file: io.FileIO, first: bytes = b"") -> None:
        super().__init__(name, file)
        self.size = None
        self._kept = bytearray(first)
        self._has_ended = False

    def read(self, offset: int, size: int) -> bytes | None:
        if offset < self.dropped:
            raise ValueError(
                f"{self.name} is needed a second time, but only its last {KEPT_BYTES >> 20} MiB are kept; "
                "save it to a file first, or hold it in memory with whole()"
            )
        at = offset - self.dropped
        if at == len(self._kept):
            self._gather(at + size)
        with memoryview(self._kept) as kept:
            data = bytes(kept[at : at + size])
        excess = max(len(self._kept) - KEPT_BYTES, 0)
        del self._kept[:excess]
        self.dropped += excess
        return None if self._has_ended and not data else data

    def _gather(self, wanted: int) -> None:
        if self._has_ended or not self._is_ready(_POLL_SECONDS):
            return
        deadline = time.monotonic() + _GATHER_SECONDS
        while True:
            data = os.read(self.file.fileno(), wanted - len(self._kept))
            self._kept += data
            self._has_ended = not data
            if not data or len(self._kept) >= wanted or sys.platform == "win32":
                return
            if not self._is_ready(max(deadline - time.monotonic(), 0)):
                return

    def _is_ready(self, seconds: float) -> bool:
        import select

        return sys.platform == "win32" or bool(select.select([self.file], [], [], seconds)[0])


def open_input(bridge: Bridge, path: str, follow: float | None = None) -> Input:
    if path == STANDARD_STREAM:
        return _standard_input()
    bridge.permissions.require("read", path)
    file = io.FileIO(path)
    if not _is_regular(file):
        return _Pipe(path, file)
    if follow:
        return _Growing(path, file, float("inf") if follow is True else follow)
    return Input(path, file)


def _standard_input() -> Input:
    if sys.stdin is None:
        raise ValueError("standard input is closed")
    file, name = io.FileIO(sys.stdin.fileno(), closefd=False), "standard input"
    if _is_regular(file):
        return Input(name, file, sys.stdin.buffer.tell())
    # read_line may have left some in Python's buffer.
    return _Pipe(name, file, sys.stdin.buffer.read1(BLOCK_BYTES))  # type: ignore[union-attr]


def _is_regular(file: io.FileIO) -> bool:
    return stat.S_ISREG(os.fstat(file.fileno()).st_mode)


def is_gzip(name: str) -> bool:
    return name.lower().endswith(".gz")


def text_pieces(source: Input, options: Options) -> Pieces:
    """As UTF-8 without a byte-order mark. Text that claims to be UTF-8 already is not checked here."""
    pieces = _unzipped(source) if is_gzip(source.name) else source.pieces()
    start = b""
    for piece in pieces:
        start += piece
        if len(start) >= 4 or start[:1] not in b"\0\xef\xfe\xff":
            break
        yield b""
    encoding = options.encoding or next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)
    if encoding is None:
        yield start.removeprefix(codecs.BOM_UTF8)
        yield from pieces
        return
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        yield decoder.decode(start).removeprefix("\ufeff").encode()
        for piece in pieces:
            yield decoder.decode(piece).encode()
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError:
        raise ValueError(f"{source.name} is not {encoding} text; save it as UTF-8, or give its encoding=") from None


def _unzipped(source: Input) -> Pieces:
    import zlib

    member = None
    try:
        for data in source.pieces():
            if not data:
                yield b""
            while data:
                member = member or zlib.decompressobj(wbits=31)
                yield member.decompress(data, BLOCK_BYTES)
                data, member = (member.unused_data, None) if member.eof else (member.unconsumed_tail, member)
    except zlib.error:
        raise ValueError(f"{source.name} is damaged, or is not a gzip file") from None
    if member:
        raise ValueError(f"{source.name} is cut short")
