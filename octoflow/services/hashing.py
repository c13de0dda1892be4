"""Digests, message authentication and checksums. Data is a string, which stands for its UTF-8, or bytes."""

import hashlib
import zlib
from collections.abc import Callable, Iterator
from hmac import compare_digest
from hmac import digest as authenticate
from typing import Any

from octoflow.services import Bridge, type_name

_ALGORITHMS: dict[str, Callable[..., Any]] = {
    name: getattr(hashlib, name) for name in sorted(hashlib.algorithms_guaranteed) if not name.startswith("shake")
}
_PIECE_BYTES = 1 << 18


def _algorithm(name: str) -> Callable[..., Any]:
    if name not in _ALGORITHMS:
        raise ValueError(f'there is no algorithm "{name}"; there are {", ".join(_ALGORITHMS)}')
    return _ALGORITHMS[name]


def _bytes(data: object) -> bytes | memoryview:
    if isinstance(data, str):
        return data.encode()
    if isinstance(data, bytes | memoryview):
        return data
    raise ValueError(f"expected a string or bytes, got {type_name(type(data))}")


def _pieces(bridge: Bridge, path: str) -> Iterator[bytes]:
    bridge.permissions.require("read", path)
    with open(path, "rb", buffering=0) as file:
        while (piece := file.read(_PIECE_BYTES)) and not bridge.is_stopped():
            yield piece


def digest(data: object, algorithm: str) -> object:
    return _algorithm(algorithm)(_bytes(data)).hexdigest()


def digest_each(items: list[object], algorithm: str) -> list[str]:
    start = _algorithm(algorithm)
    return [start(item.encode() if type(item) is str else _bytes(item)).hexdigest() for item in items]


def digest_file(bridge: Bridge, path: str, algorithm: str) -> object:
    state = _algorithm(algorithm)()
    for piece in _pieces(bridge, path):
        state.update(piece)
    return state.hexdigest()


def hmac(key: object, data: object, algorithm: str) -> str:
    _algorithm(algorithm)
    return authenticate(bytes(_bytes(key)), _bytes(data), algorithm).hex()


def same_secret(one: object, other: object) -> bool:
    return compare_digest(_bytes(one), _bytes(other))


def crc32(data: object, start: int) -> int:
    return zlib.crc32(_bytes(data), start)


def crc32_file(bridge: Bridge, path: str) -> int:
    check = 0
    for piece in _pieces(bridge, path):
        check = zlib.crc32(piece, check)
    return check
