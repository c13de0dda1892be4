"""Draws a plan for Graphviz or Mermaid: a box for each group of stages, and arrows to those that read it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from octoflow.placement import wording

if TYPE_CHECKING:
    from octoflow.placement.plan import Group, Line

_COLOURS = ("#e3e8ef", "#c9efd0")  # of the CPU and of the GPU
# Even as entities, these start a formula, an icon, a line break or Mermaid's own form of an entity. A sign without
# width after them prevents that.
_MERMAID_STARTS = "$:\\\ufb02\u00b6"
_WORD_JOINER = "#8288;"


def draw(path: str, lines: list[Line]) -> str:
    """The text of a file, in the language that its name implies."""
    groups = [group for line in lines for group in line.groups.values() if not group.is_minor]
    numbers = {group: number for number, group in enumerate(groups)}
    arrows = [(numbers[feeder], numbers[group]) for group in groups for feeder in group.feeders if feeder in numbers]
    boxes = [(_label(group), _COLOURS[group.is_on_device]) for group in groups]
    write = _mermaid if os.path.splitext(path)[1].lower() == ".mmd" else _dot
    return "\n".join(write(boxes, arrows)) + "\n"


def _label(group: Group) -> list[str]:
    spot = group.line.spot
    times = f", {group.count:,} times" if group.count > 1 else ""
    is_first = next(other for other in group.line.groups.values() if not other.is_minor) is group
    rows = [f"{os.path.basename(spot.path)}:{spot.row}  {wording.source_of(spot)}", *wording.fused_lines(group)]
    rows += [wording.stages_of(group), f"{wording.size_of(group)} on {group.where}{times}", group.reason]
    return [wording.printable(row) for row in rows + wording.moves_of(group.line) * is_first]


def _dot(boxes: list[tuple[list[str], str]], arrows: list[tuple[int, int]]) -> list[str]:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    rows = ["digraph plan {", '  node [shape=box, style="filled,rounded", fontname="sans-serif", margin="0.2,0.1"]']
    for number, (label, colour) in enumerate(boxes):
        text = "".join(row.translate(escapes) + "\\l" for row in label)
        rows.append(f'  step{number} [label="{text}", fillcolor="{colour}"]')
    return [*rows, *(f"  step{start} -> step{end}" for start, end in arrows), "}"]


def _for_mermaid(character: str) -> str:
    written = character if character.isalnum() or character in " ," else f"#{ord(character)};"
    return written + _WORD_JOINER * (character in _MERMAID_STARTS)


def _mermaid(boxes: list[tuple[list[str], str]], arrows: list[tuple[int, int]]) -> list[str]:
    """Mermaid reads HTML, Markdown and directives of its own in a label, so nearly all signs go as entities."""
    rows = ["---", "config:", "  flowchart:", "    wrappingWidth: 1000", "---", "flowchart TD"]
    for number, (label, colour) in enumerate(boxes):
        text = "<br>".join("".join(map(_for_mermaid, row)) for row in label)
        rows += [f'  step{number}["{text}"]', f"  style step{number} fill:{colour},color:#000,text-align:left"]
    return [*rows, *(f"  step{start} --> step{end}" for start, end in arrows)]
