"""Where the toolchain lies, reading source files, and refusing those that the compiler should never see."""

from __future__ import annotations

import os

from octoflow.compiler.errors import refusal

MAX_SOURCE_BYTES = 256 << 20  # of a whole program; a failed check in Wasm has 29 bits for its site

_PACKAGE = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
# A wheel has the .flow folders inside the package, and a checkout has them beside it.
HOME = _PACKAGE if os.path.isdir(os.path.join(_PACKAGE, "selfhost")) else os.path.dirname(_PACKAGE)
STDLIB = os.path.join(HOME, "stdlib")
SELFHOST = os.path.join(HOME, "selfhost")
RUNTIME = os.path.join(STDLIB, "runtime.flow")

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_BINARY = "this is a binary file, not .flow source"
TOO_LARGE = f"the source is too large: the limit is {MAX_SOURCE_BYTES >> 20} MiB"


def line_and_column(text: bytes, offset: int) -> tuple[int, int]:
    """Both count from 1, and columns count code points."""
    before = text[text.rfind(b"\n", 0, offset) + 1 : offset]
    return text.count(b"\n", 0, offset) + 1, len(before.decode(errors="replace")) + 1


def checked_source(path: str, data: bytes) -> bytes:
    """The data without a byte-order mark, once it is sure to be UTF-8 and within the limit."""
    if len(data) > MAX_SOURCE_BYTES:
        raise refusal(path, 1, 1, "too-large", TOO_LARGE)
    text = data.removeprefix(_BYTE_ORDER_MARK)
    if b"\0\0\0\0" in text[:1024]:
        raise refusal(path, 1, 1, "not-text", _BINARY)
    try:
        if not text.isascii():
            text.decode()
    except UnicodeDecodeError as error:
        if b"\0" in text and not text.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise refusal(path, 1, 1, "not-text", _BINARY) from None
        place = line_and_column(text, error.start)
        raise refusal(path, *place, "not-text", "the source is not UTF-8", "save it with that encoding") from None
    # With CR alone for line ends, a first comment would silently swallow the whole file.
    return text if b"\n" in text else text.replace(b"\r", b"\n")


def read_source(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe
            if size > MAX_SOURCE_BYTES:
                raise refusal(path, 1, 1, "too-large", TOO_LARGE)
            return checked_source(path, file.read(size or MAX_SOURCE_BYTES + 1))
    except OSError as error:
        raise refusal(path, 1, 1, "unreadable", f"cannot read the file: {error.strerror}") from None


def probe(path: str) -> bytes | None:
    return read_source(path) if os.path.isfile(path) else None
