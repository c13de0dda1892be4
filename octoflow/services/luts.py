"""Colour look-up tables in the .cube format, as Adobe specifies it and as DaVinci Resolve extends it."""

import math
from array import array

from octoflow.services import Bridge
from octoflow.services.files import read_bytes

_LARGEST = {"1D": 65536, "3D": 256}


def read_cube(bridge: Bridge, path: str) -> list[dict[str, object]]:
    """The tables to apply in turn: curves, a cube, or curves and then a cube."""
    settings: dict[str, list[float]] = {}
    entries = array("f")
    # Only a title or a comment can hold more than ASCII, and neither is used.
    for number, line in enumerate(read_bytes(bridge, path).decode("utf-8-sig", "replace").splitlines(), 1):
        words = line.partition("#")[0].split()
        try:
            if words and words[0].upper().startswith(("LUT_1D_", "LUT_3D_", "DOMAIN_")):
                name = words[0].upper()
                settings[name] = _numbers(words[1:], 1 if "SIZE" in name else 2 if "RANGE" in name else 3)
            elif words and words[0].upper() not in ("TITLE", "LUT_IN_VIDEO_RANGE", "LUT_OUT_VIDEO_RANGE"):
                entries.extend(_numbers(words, 3))
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}, got {line.strip()[:60]!r}") from None
    try:
        return _tables(settings, entries)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _numbers(words: list[str], count: int) -> list[float]:
    try:
        numbers = [float(word) for word in words]
    except ValueError:
        numbers = []
    if len(numbers) != count or not all(abs(number) < 3e38 for number in numbers):
        wanted = "a number" if count == 1 else f"{count} numbers with spaces between them and points for decimals"
        raise ValueError(f"expected {wanted}")
    return numbers


def _tables(settings: dict[str, list[float]], entries: "array[float]") -> list[dict[str, object]]:
    tables: list[dict[str, object]] = []
    used = 0
    for kind, largest in _LARGEST.items():
        for size in settings.get(f"LUT_{kind}_SIZE", []):
            if not 2 <= size <= largest or size != math.floor(size):
                raise ValueError(f"LUT_{kind}_SIZE must be a whole number from 2 to {largest}, not {size:g}")
            low, high = settings.get(f"LUT_{kind}_INPUT_RANGE", [0.0, 1.0])
            lows, highs = settings.get("DOMAIN_MIN", [low] * 3), settings.get("DOMAIN_MAX", [high] * 3)
            if any(bottom >= top for bottom, top in zip(lows, highs, strict=True)):
                raise ValueError("the domain's minimum must be below its maximum")
            stop = used + 3 * int(size) ** int(kind[0])
            table = {"is_cube": kind == "3D", "size": int(size), "low": lows, "high": highs}
            tables.append(table | {"entries": entries[used:stop]})
            used = stop
    if not tables:
        raise ValueError("there is no LUT_3D_SIZE or LUT_1D_SIZE line")
    if used != len(entries):
        raise ValueError(f"its size calls for {used // 3} rows of numbers, but it has {len(entries) // 3}")
    return tables
