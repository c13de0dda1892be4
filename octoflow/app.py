"""Apps: a program and its modules in one file, which runs under this release and every later one.

Wasm, IR and SPIR-V all depend on the layout of one release's runtime, and a kernel may have to be compiled while the
program runs. What releases do share is the language. So an app holds tokens, and the runner's own compiler makes the
code, once for its store. It is checked as any source is, so nothing in an app is trusted.

    MAGIC | format: u32 | length: u64 | SHA-256 of all else | payload        little-endian

That frame never changes, and a reader stays for every format that was released. In format 1 the payload is
JSON in zlib: {"words": [spelling], "modules": [{"name", "links", "tokens"}]}, the main module first.

    name     a relative path, with `/`
    links    for each name after `use`: the position of a module, or a path within the standard library
    tokens   three numbers for each: lines down from the token before, characters across, and its word
"""

from __future__ import annotations

import hashlib
import json
import os
import struct
import zlib
from itertools import count
from typing import Any

from octoflow.compiler import STDLIB, Compiler, Request
from octoflow.compiler.errors import refusal
from octoflow.compiler.search import MAX_FILES
from octoflow.compiler.sources import MAX_SOURCE_BYTES, checked_source, read_source

FORMAT = 1
MAGIC = b"\xf8OctoFlow app\r\n\x1a\n"  # no UTF-8 starts so, and a transfer as text spoils it

_FIELDS = struct.Struct("<IQ")
_DIGEST_START = len(MAGIC) + _FIELDS.size
_PAYLOAD_START = _DIGEST_START + hashlib.sha256().digest_size
_MOST_BYTES = MAX_SOURCE_BYTES  # of the payload, packed or not
_LIBRARY = os.path.join(STDLIB, "")


def build_app(compiler: Compiler, request: Request) -> tuple[bytes, list[str]]:
    """The app, and the paths of the files that went into it. Raises CompileError if the program does not compile."""
    reply = compiler.compile(request.changed(emit="wasm"))
    assert reply.unit
    pinned = reply.unit.request.pinned
    paths, links = [request.path], {}
    for path in paths:
        found = {name: target for (importer, name), target in reply.links.items() if importer == path and target}
        paths += [each for each in dict.fromkeys(found.values()) if each not in paths and not _in_library(each)]
        links[path] = {name: paths.index(to) if to in paths else _in_library(to) for name, to in found.items()}
    words: dict[str, int] = {}
    modules = [
        {"name": name, "links": links[path], "tokens": _token_table(compiler, path, pinned, words)}
        for path, name in zip(paths, _packed_names(paths), strict=True)
    ]
    payload = json.dumps({"words": list(words), "modules": modules}, separators=(",", ":")).encode()
    if len(payload) > _MOST_BYTES:
        raise refusal(request.path, 1, 1, "too-large", f"an app may hold at most {_MOST_BYTES >> 20} MiB of tokens")
    return framed(zlib.compress(payload)), paths


def framed(payload: bytes, version: int = FORMAT) -> bytes:
    head = MAGIC + _FIELDS.pack(version, len(payload))
    return head + hashlib.sha256(head + payload).digest() + payload


def _in_library(path: str) -> str:
    """Its path within the standard library, or an empty string."""
    real_path = os.path.realpath(path)
    return real_path.removeprefix(_LIBRARY).replace(os.sep, "/") if real_path.startswith(_LIBRARY) else ""


def _packed_names(paths: list[str]) -> list[str]:
    """From the main file's folder. A file elsewhere keeps only its own name, so no path of the builder's gets out."""
    home = os.path.join(os.path.abspath(os.path.dirname(paths[0])), "")
    names: list[str] = []
    for path in map(os.path.abspath, paths):
        name = path.removeprefix(home).replace(os.sep, "/") if path.startswith(home) else os.path.basename(path)
        choices = (f"{number}/{name}" if number > 1 else name for number in count(1))
        names.append(next(choice for choice in choices if choice not in names))
    return names


def _token_table(compiler: Compiler, path: str, pinned: dict[str, bytes | None], words: dict[str, int]) -> list[int]:
    text = pinned.get(path) or read_source(path)
    dump = compiler.compile(Request(path, emit="tokens", pinned={path: text}, lasting=False)).output
    table: list[int] = []
    reached = 0
    for row in dump.split(b"\n")[:-1]:
        start, stop = map(int, row.split(b" ", 2)[:2])
        if start >= reached:  # or else it is in a string's hole
            gap = text[reached:start]
            across = len(gap) - gap.rfind(b"\n") - 1
            table += gap.count(b"\n"), across, words.setdefault(text[start:stop].decode(), len(words))
            reached = stop
    return table


def open_app(template: Request) -> Request:
    """The request for the program in the app at `template.path`. Raises CompileError if that is no whole app.

    The app stands as the folder of its modules, so no file on disk can be taken for one of them.
    """
    path = template.path
    try:
        with open(path, "rb") as file:
            payload = _unframed(path, file.read(_PAYLOAD_START + _MOST_BYTES + 1))
    except OSError as error:
        raise refusal(path, 1, 1, "unreadable", f"cannot read the file: {error.strerror}") from None
    try:
        return _read_format_1(template, payload)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, zlib.error):
        raise _bad_app(path, "the app is damaged: its contents make no sense") from None


def _bad_app(path: str, message: str, hint: str = "copy it again, or build it again") -> Exception:
    return refusal(path, 1, 1, "bad-app", message, hint)


def _unframed(path: str, data: bytes) -> bytes:
    if not MAGIC.startswith(data[: len(MAGIC)]):
        raise _bad_app(path, "this is not an app, or it is damaged")
    if len(data) < _PAYLOAD_START:
        raise _bad_app(path, "the app is truncated")
    version, length = _FIELDS.unpack_from(data, len(MAGIC))
    payload = data[_PAYLOAD_START:]
    if version > FORMAT:
        message = f"the app has format {version}, and this OctoFlow reads formats up to {FORMAT}"
        raise _bad_app(path, message, "it needs a newer OctoFlow, unless it is damaged")
    if len(payload) < length:
        raise _bad_app(path, f"the app is truncated: it has {len(data)} of {_PAYLOAD_START + length} bytes")
    if data != framed(payload, version):
        raise _bad_app(path, "the app is damaged: its checksum does not match")
    return payload


def _read_format_1(template: Request, payload: bytes) -> Request:
    contents = json.loads(zlib.decompressobj().decompress(payload, _MOST_BYTES))
    modules: list[dict[str, Any]] = contents["modules"]
    if len(modules) > MAX_FILES:
        raise ValueError("too many modules")
    words = [word.encode() for word in contents["words"]]
    paths = [os.path.normpath(os.path.join(template.path, _local_path(module["name"]))) for module in modules]
    pinned: dict[str, bytes | None] = {}
    links: dict[str, dict[str, str]] = {}
    room = MAX_SOURCE_BYTES
    for path, module in zip(paths, modules, strict=True):
        pinned[path] = text = checked_source(path, _spelled_out(module["tokens"], words, room))
        room -= len(text)
        links[path] = {
            name: paths[to] if isinstance(to, int) else os.path.join(STDLIB, _local_path(to))
            for name, to in module["links"].items()
        }
    return template.changed(path=paths[0], pinned=pinned, links=links)


def _local_path(name: str) -> str:
    """A module that could be placed in the library would have the library's rights."""
    path = os.path.normpath(name)
    if b"\0" in os.fsencode(name) or os.path.splitdrive(path)[0] or path.split(os.sep)[0] in ("", os.curdir, os.pardir):
        raise ValueError("a path leads outside")
    return path


def _spelled_out(table: list[int], words: list[bytes], room: int) -> bytes:
    text = bytearray()
    for down, across, word in zip(table[::3], table[1::3], table[2::3], strict=True):
        if min(down, across) < 0 or len(text) + down + across + len(words[word]) > room:
            raise ValueError("too much text")
        text += b"\n" * down + b" " * across + words[word]
    return bytes(text) + b"\n"
