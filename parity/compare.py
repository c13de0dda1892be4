"""Finds the first item in which two results differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest


@dataclass(frozen=True)
class Mismatch:
    path: str
    stage: str  # the pass, or the part of a program's behaviour
    detail: str

    def __str__(self) -> str:
        return f"{self.path}: {self.stage}: {self.detail}"


def compare(path: str, stage: str, item: str, results: dict[str, Sequence[str]]) -> list[Mismatch]:
    """Each result against the first. They are sequences of `item`s, by the name of the way that gave them."""
    (reference, expected), *others = results.items()
    mismatches = []
    for way, found in others:
        for number, (wanted, given) in enumerate(zip_longest(expected, found), 1):
            if wanted != given:
                sides = "".join(f"\n  {name}: {_shown(text)}" for name, text in ((reference, wanted), (way, given)))
                mismatches.append(Mismatch(path, stage, f"{item} {number} differs{sides}"))
                break
    return mismatches


def _shown(item: str | None) -> str:
    return "(nothing more)" if item is None else repr(item[:200])


def lines(text: bytes) -> list[str]:
    return [line.decode(errors="backslashreplace") for line in text.split(b"\n")]


def words(binary: bytes, size: int) -> list[str]:
    """Little-endian words of `size` bytes, in hexadecimal."""
    return [binary[at : at + size][::-1].hex() for at in range(0, len(binary), size)]
