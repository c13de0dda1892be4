"""Run-time errors and stage 0's refusals as text, laid out like the compiler's diagnostics."""

import os
import unicodedata
from collections.abc import Callable

from bootstrap.errors import FlowFault, SourceError

Place = tuple[str, int, int]

_CONTEXT = 60  # characters shown on either side of the caret, where a line is longer than that
_LONGEST_CYCLE = 8  # of calls that repeat
_MOST_CALLERS = 24


def describe_fault(fault: FlowFault, line_of: Callable[[str, int], str] | None = None) -> str:
    """`line_of` finds a line of source by its path and number, where that is not in a file."""
    if not fault.stack:
        return f"octoflow: error[runtime]: {fault.message}"
    text = (line_of or source_line)(*fault.stack[0][:2])
    return "\n".join([*_diagnostic(fault.stack[0], text, "runtime", fault.message), *describe_callers(fault.stack[1:])])


def describe_refusal(error: SourceError) -> str:
    text = source_line(error.path, error.line)
    return "\n".join(_diagnostic((error.path, error.line, error.column), text, "stage0", error.message))


def _diagnostic(place: Place, text: str, code: str, message: str) -> list[str]:
    path, line, column = place
    heading = f"{path}:{line}:{column}: error[{code}]: {message}"
    if not text:
        return [heading]
    before, after = text[: column - 1], text[column - 1 :]
    before = _printable(before if len(before) <= 2 * _CONTEXT else f"...{before[-_CONTEXT:]}")
    after = _printable(after if len(after) <= 2 * _CONTEXT else f"{after[:_CONTEXT]}...")
    margin = " " * len(str(line))
    return [heading, f"{margin} |", f"{line} | {before}{after}", f"{margin} | {' ' * _width(before)}^"]


def source_line(path: str, line: int) -> str:
    if not os.path.isfile(path):  # a pipe cannot be read twice
        return ""
    try:
        with open(path, encoding="utf-8-sig", errors="replace", newline="\n") as file:
            return next((text for number, text in enumerate(file, 1) if number == line), "").rstrip("\r\n")
    except OSError:
        return ""


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _width(text: str) -> int:
    """In a terminal's cells."""
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def describe_callers(stack: list[Place]) -> list[str]:
    """A line for each call, but only one round of a recursion, and only the two ends of what is still too long."""
    lines, at = [], 0
    while at < len(stack):
        length, rounds = _cycle(stack, at)
        lines += ["  called from {}:{}:{}".format(*place) for place in stack[at : at + length]]
        if rounds > 1:
            lines.append(f"  ... {'that call' if length == 1 else f'those {length} calls'} {rounds - 1} more times")
        at += length * rounds
    if len(lines) > _MOST_CALLERS:
        lines[_MOST_CALLERS // 2 : -_MOST_CALLERS // 2] = ["  ... more calls"]
    return lines


def _cycle(stack: list[Place], at: int) -> tuple[int, int]:
    """The length and the rounds of the calls that repeat from `at`, if they do so at least three times."""
    for length in range(1, _LONGEST_CYCLE + 1):
        stop = at + length
        while stop < len(stack) and stack[stop] == stack[stop - length]:
            stop += 1
        if (rounds := (stop - at) // length) >= 3:
            return length, rounds
    return 1, 1
