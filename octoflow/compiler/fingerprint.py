"""A name for the present contents of selfhost/ and stdlib/, on which all compiled code depends."""

from __future__ import annotations

import os
import time

from octoflow import cache
from octoflow.compiler.sources import HOME, SELFHOST, STDLIB

FORMAT = b"5"  # of what this package stores, and of its exchanges with the compiler
_SETTLING_NANOSECONDS = 2_000_000_000  # a file this new could change again without its times changing

_first: list[str] = []


def _list_files(folder: str, found: list[tuple[str, int, int, int]]) -> None:
    with os.scandir(folder) as listing:
        for entry in listing:
            if entry.name.endswith(".flow") and entry.is_file():
                status = entry.stat()
                found.append((entry.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
            elif entry.is_dir():
                _list_files(entry.path, found)


def _measure() -> str:
    """Reads the files only if their sizes or times are new to the cache."""
    files: list[tuple[str, int, int, int]] = []
    _list_files(SELFHOST, files)
    _list_files(STDLIB, files)
    files.sort()
    name = cache.digest(FORMAT, ascii(files).encode()) + ".fingerprint"
    if known := cache.read(name):
        return known.decode()
    parts = [FORMAT]
    for path, *_ in files:
        with open(path, "rb") as file:
            parts += [os.fsencode(path.removeprefix(HOME).replace(os.sep, "/")), file.read()]
    digest = cache.digest(*parts)
    if time.time_ns() - max(max(file[2:]) for file in files) > _SETTLING_NANOSECONDS:
        cache.write(name, digest.encode())
    return digest


def fingerprint() -> str:
    """As it was when this process first asked."""
    if not _first:
        _first.append(_measure())
    return _first[0]


def is_unedited() -> bool:
    """If the toolchain was edited meanwhile, compiled code may not match its name, and must not be stored."""
    return _measure() == fingerprint()


def store(name: str, data: bytes) -> None:
    if is_unedited():
        cache.write(name, data)
