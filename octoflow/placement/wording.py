"""Puts a plan into words."""

from __future__ import annotations

import math
import re
from itertools import groupby
from typing import TYPE_CHECKING

from octoflow.placement import steps
from octoflow.sizes import show_size

if TYPE_CHECKING:
    from collections.abc import Iterable

    from octoflow.placement.plan import Group, Line, Spot

_LONGEST_SOURCE = 100
_ANY_AXIS = 4  # as in stdlib/abi.flow
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Span:
    """The least and the greatest of some numbers."""

    def __init__(self) -> None:
        self.least, self.most = math.inf, 0

    def add(self, number: int) -> None:
        self.least, self.most = min(self.least, number), max(self.most, number)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def dimensions(shape: list[int], element: str) -> str:
    return f"{' x '.join(f'{axis:,}' for axis in shape)} {element}"


def printable(text: str) -> str:
    """A terminal would act on the control characters in a user's text."""
    return _UNPRINTABLE.sub(" ", text)


def source_of(spot: Spot) -> str:
    return printable(spot.text if len(spot.text) <= _LONGEST_SOURCE else spot.text[: _LONGEST_SOURCE - 3] + "...")


def _seconds(seconds: float) -> str:
    number, unit = (seconds, "s") if seconds >= 1 else (seconds * 1000, "ms")
    return f"{_two_digits(max(number, 0.01))} {unit}"


def _two_digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.2f}" if number < 0.1 else f"{number:.2g}"


def plain_name(written: str) -> str:
    if written[:1].isalpha() or written[:1] == "_":
        return written
    return "comparison" if written in _COMPARISONS else "arithmetic" if written not in ("", "|>") else "array work"


def _listed(stages: Iterable[tuple[str, str]], separator: str) -> str:
    runs = groupby(dict.fromkeys(stages), key=lambda stage: stage[1])
    return separator.join(f"{', '.join(name for name, _ in run)} ({kind})" for kind, run in runs)


def stages_of(group: Group) -> str:
    return _listed(((spot.name, kind) for spot, kind in group.stages), ", then ")


def _small_work(groups: list[Group]) -> list[str]:
    """A step of the user's takes the class of its largest piece. One that has a larger group is not repeated."""
    told = {spot.name for group in groups if not group.is_minor for spot, _ in group.stages}
    pieces: dict[str, list[tuple[int, bool, str]]] = {}
    for group in groups:
        for spot, kind in group.stages:
            if spot.name not in told:
                pieces.setdefault(spot.name, []).append((group.elements.most, kind != "independent", kind))
    if not pieces:
        return []
    stages = _listed(((name, max(sizes)[2]) for name, sizes in pieces.items()), ", ")
    most = max(max(sizes)[0] for sizes in pieces.values())
    return [f"{stages}: done at once on the CPU, for up to {counted(most, 'element')}"]


def size_of(group: Group) -> str:
    varies = group.elements.least < group.elements.most and "thread" not in group.dimensions
    extent = f" (from {group.elements.least:,} to {group.elements.most:,} elements)" if varies else ""
    return (group.dimensions or counted(group.elements.most, "element")) + extent


def sharing(marked: int, work: int, axes: int) -> str:
    """What `@parallel` did to a step on an array of so many axes. `marked` is 1 more than its axis."""
    axis, shared = marked - 1, "shared among threads"
    if marked == _ANY_AXIS:
        return f"@parallel: {shared}, however short"
    if axis >= axes:
        how = f"the array has no such axis, so it is {shared} as usual"
    elif work == steps.WINDOW:
        how = f"whole series are {shared}" if axis else f"tiles of rows are {shared}"
    elif work == steps.SEQUENCE:
        how = f"whole series are {shared}" + ("" if axis else ", since each row needs the one before")
    elif work == steps.MAP:
        how = f"every element is independent, so that axis and all others are {shared}"
    else:
        how = f"it is {shared} in its one fixed order, which keeps the result the same"
    return f"@parallel({axis}): {how}"


def fused_lines(group: Group) -> list[str]:
    """The other lines whose work is in the group."""
    here = group.line.spot
    others = {(spot.path, spot.row): spot for spot, _ in group.stages}
    others.pop((here.path, here.row), None)
    rows = []
    for _, spot in sorted(others.items()):
        place = f"line {spot.row}" if spot.path == here.path else f"{printable(spot.path)}:{spot.row}"
        rows.append(f"with {place}: {source_of(spot)}")
    return rows


def _describe(group: Group) -> list[str]:
    times = f", {group.count:,} times" if group.count > 1 else ""
    facts = [size_of(group), group.effects or "pure"]
    if group.intensity is not None:
        facts.append(f"{_two_digits(group.intensity)} operations a byte")
    if len(group.stages) > 1:
        facts.append("fused" if group.is_fused else "not fused, since compiling would not yet pay")
    rows = [stages_of(group) + times, *(f"  {row}" for row in fused_lines(group))]
    rows.append(f"  {'; '.join(facts)}")
    cpu, gpu = map(_seconds, group.estimates or (0, 0))
    estimates = f" (about {cpu} on the CPU, {gpu} on a GPU)" if group.estimates else ""
    rows.append(f"  ran on {group.where}: {group.reason}{estimates}")
    if group.sharing:
        rows.append(f"  {group.sharing}")
    if group.elsewhere:
        other = "the CPU" if group.is_on_device else "the GPU"
        last = ", ".join(name for name in group.elsewhere if name != group.stages[-1][0].name)
        share = f"went as far as {last}" if last else "made its input"
        rows.append(f"  but {other} {share}, so that less was copied")
    if group.fallback:
        rows.append(f"  but part of it ran {group.fallback}")
    return rows


def moves_of(line: Line) -> list[str]:
    return [
        f"moved {show_size(size)} {'to' if is_upload else 'from'} the GPU"
        + (f" in {count:,} copies" if count > 1 else "")
        + (f": {what}" if what else "")
        for (is_upload, what), (count, size) in line.moves.items()
    ]


def as_text(lines: list[Line]) -> str:
    rows = []
    for line in lines:
        spot, groups = line.spot, list(line.groups.values())
        rows.append(f"{printable(spot.path)}:{spot.row}  {source_of(spot)}" if spot.row else spot.path)
        details = [row for group in groups if not group.is_minor for row in _describe(group)]
        details += _small_work(groups)
        if line.unlisted:
            details.append(f"and {counted(line.unlisted, 'other step')}")
        rows += [f"  {detail}" for detail in (*details, *map(printable, line.notes), *moves_of(line))]
    moved = [sum(size for line in lines for (up, _), (_, size) in line.moves.items() if up == way) for way in (1, 0)]
    total = (
        f"{show_size(moved[0])} went to the GPU and {show_size(moved[1])} came back" if any(moved) else "nothing moved"
    )
    return "\n".join([*rows, f"In all, {total}."])
