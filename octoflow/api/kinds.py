"""The language's number types, and what may be given for each."""

from __future__ import annotations

import reprlib

# The number of its Base in stdlib/abi.flow, and NumPy's name for it.
ELEMENTS = {
    "bool": (2, "bool"),
    "u8": (3, "uint8"),
    "i32": (4, "int32"),
    "u32": (5, "uint32"),
    "int": (6, "int64"),
    "u64": (7, "uint64"),
    "f32": (8, "float32"),
    "float": (9, "float64"),
}
FRACTIONAL = ("f32", "float")
RANGES = {
    "u8": range(1 << 8),
    "i32": range(-(1 << 31), 1 << 31),
    "u32": range(1 << 32),
    "int": range(-(1 << 63), 1 << 63),
    "u64": range(1 << 64),
}


class Mismatch(Exception):
    """`path` leads from the parameter to the value, as in `[2]['price']`."""

    def __init__(self, expected: str, got: str) -> None:
        self.expected = expected
        self.got = got
        self.path = ""


def accepts(wanted: str, given: str) -> bool:
    """Whether a number of one type may meet an annotation of another, if it is in range."""
    return wanted == given or wanted in FRACTIONAL or (wanted in RANGES and given not in FRACTIONAL)


def described(value: object) -> str:
    if value is None:
        return "None"
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an int of {value.bit_length()} bits"
    if type(value).__name__ == "ndarray":
        return f"an array of {value.dtype}"  # type: ignore[attr-defined]
    is_short = isinstance(value, int | float | str)
    return type(value).__name__ + (f" {reprlib.repr(value)}" if is_short else "")
