"""Makes a case smaller while it goes wrong in the same way: by lines, by blocks, by brackets and then by words."""

import re
import time
from collections.abc import Callable, Iterator

_WORD = re.compile(rb'"(?:[^"\\\n]|\\.)*"\s*|\w+\s*|.\s*', re.DOTALL)
_OPENER = re.compile(rb"\s*(if|for|while|match|fn|kernel|stage|accumulator|temporal)\b(?!.*\bend\s*$)|.*fn\([^)]*\)$")


def _without_runs(parts: list[bytes], holds: Callable[[bytes], bool], longest: int) -> bytes:
    length = longest
    while length:
        for stop in range(len(parts), 0, -length if length > 3 else -1):
            fewer = parts[: max(stop - length, 0)] + parts[stop:]
            if stop <= len(parts) and holds(b"".join(fewer)):
                parts = fewer
        length = length // 2 if length > 4 else length - 1
    return b"".join(parts)


def _without_a_block(case: bytes) -> Iterator[bytes]:
    lines, opened, blocks = case.splitlines(keepends=True), list[int](), []
    for at, line in enumerate(lines):
        if line.strip().startswith(b"end") and opened:
            blocks.append((opened.pop(), at))
        elif _OPENER.match(line):
            opened.append(at)
    for start, stop in sorted(blocks, key=lambda block: block[0] - block[1]):
        yield b"".join(lines[:start] + lines[stop + 1 :])
        yield b"".join(lines[:start] + lines[start + 1 : stop] + lines[stop + 1 :])


def _without_a_group(case: bytes) -> Iterator[bytes]:
    """A call or a bracket gives way to a number, or to what it holds."""
    opened, groups = [], []
    for mark in re.finditer(rb"\w*[(\[]|[)\]]", case):
        if mark[0] not in b")]":
            opened.append(mark)
        elif opened:
            groups.append((opened.pop(), mark))
    for opener, closer in sorted(groups, key=lambda group: group[0].start() - group[1].end()):
        for stand_in in (b"1", case[opener.end() : closer.start()]):
            yield case[: opener.start()] + stand_in + case[closer.end() :]


def shrink(case: bytes, goes_wrong: Callable[[bytes], bool], seconds: float) -> bytes:
    deadline, tried = time.monotonic() + seconds, {case}

    def holds(candidate: bytes) -> bool:
        is_new = candidate not in tried and time.monotonic() < deadline
        if is_new:
            tried.add(candidate)
        return is_new and goes_wrong(candidate)

    def simplest(case: bytes, simpler: Callable[[bytes], Iterator[bytes]]) -> bytes:
        while found := next(filter(holds, simpler(case)), None):
            case = found
        return case

    while True:
        size, lines = len(case), simplest(case, _without_a_block).splitlines(keepends=True)
        case = simplest(_without_runs(lines, holds, len(lines) // 2), _without_a_group)
        if len(case) == size:
            case = _without_runs(_WORD.findall(case), holds, 3)
        if len(case) == size:
            return case
