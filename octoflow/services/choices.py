"""Remembers across runs which variant stdlib/autotune.flow chose.

This needs no permission, just as caching compiled code needs none. A program names no file, can store only a small
number, and gets one back only by giving the same key. All records share one cache entry of bounded size.
"""

import platform
import struct

from octoflow import cache, engine
from octoflow.compiler.fingerprint import fingerprint

MOST_RECORDS = 4096
ENTRY = "tuning.choices"
_RECORD = struct.Struct("<32sH")


def _name(key: str) -> bytes:
    """A choice is stale once the compiler or the processor changes."""
    parts = fingerprint().encode(), engine.fingerprint(), platform.machine().encode(), key.encode()
    return bytes.fromhex(cache.digest(*parts))


def _records() -> dict[bytes, int]:
    """The oldest first."""
    data = cache.read(ENTRY) or b""
    return {} if len(data) % _RECORD.size else dict(_RECORD.iter_unpack(data))


def recall_choice(key: str) -> int:
    return _records().get(_name(key), -1)


def remember_choice(key: str, choice: int) -> None:
    if not 0 <= choice < 1 << 16:
        raise ValueError(f"{choice} is not the number of a variant")
    name = _name(key)
    with cache.lock(ENTRY):
        kept = [*(record for record in _records().items() if record[0] != name), (name, choice)][-MOST_RECORDS:]
        cache.write(ENTRY, b"".join(_RECORD.pack(*record) for record in kept))
