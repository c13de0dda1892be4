"""The graph gate: every name is given once and leads somewhere, and there is no cycle.

A step without `from` takes the one before it. If that has no name the two are one pipeline, and so one node.
"""

from __future__ import annotations

import os
from graphlib import CycleError, TopologicalSorter
from typing import Any

from octoflow.intent.problems import Place, Problem, on_offer, shown
from octoflow.intent.statements import Statement
from octoflow.intent.syntax import is_name

RESULT = "result"

Pipelines = dict[str, list[Statement]]


def names_given(data: dict[str, Any], problems: list[Problem]) -> set[str]:
    places: list[tuple[str, Place]] = [(name, ("inputs", name)) for name in data["inputs"]]
    places += [(step["name"], ("steps", at, "name")) for at, step in enumerate(data["steps"]) if "name" in step]
    names: set[str] = set()
    for name, place in places:
        if not is_name(name):
            problems.append(Problem("graph", place, f"{shown(name)} cannot be a name", "choose one that is no keyword"))
        elif name in names:
            problems.append(Problem("graph", place, f"{name} is the name of two things", "give each its own"))
        names.add(name)
    return names


def outputs_of(data: dict[str, Any], problems: list[Problem]) -> list[tuple[Place, str, dict[str, Any]]]:
    """Each in its long form, with its place and what it writes."""
    steps = data["steps"]
    is_taken = RESULT in data["inputs"] or any(step.get("name") == RESULT for step in steps)
    last = RESULT if is_taken or not steps else steps[-1].get("name", RESULT)
    outputs, paths = [], set()
    for name, targets in data["outputs"].items():
        for at, target in enumerate(targets if isinstance(targets, list) else [targets]):
            place: Place = ("outputs", name, at) if isinstance(targets, list) else ("outputs", name)
            target = {"path": target} if isinstance(target, str) else target
            path = os.path.normpath(target.get("plot") or target["path"])
            if path in paths and path != "-":
                problems.append(Problem("graph", place, f"{shown(path)} is written twice", "give each output its own"))
            paths.add(path)
            outputs.append((place, last if name == RESULT else name, target))
    return outputs


def pipelines_of(
    data: dict[str, Any], inputs: list[Statement], steps: list[Statement], problems: list[Problem]
) -> Pipelines:
    pipelines = {own.name: [own] for own in inputs}
    previous, pending = inputs[0].name if inputs else "", list[Statement]()
    for given, step in zip(data["steps"], steps, strict=True):
        follows = "op" in given and "from" not in given
        if pending and not follows:
            advice = f'give it a "name" and use that, or leave "from" out of steps[{step.place[1]}]'
            problems.append(Problem("graph", pending[-1].place, "nothing uses this step", advice))
            pending = []
        if follows and not pending:
            if not previous:
                problems.append(Problem("graph", step.place, "nothing comes before this step", "add an input"))
            step.piped = previous
            step.needs |= {previous: step.place} if previous else {}
        pending.append(step)
        if step.name:
            previous, pipelines[step.name], pending = step.name, pending, []
    if pending and RESULT in pipelines:
        advice = f'give it a "name", since {RESULT} is taken'
        problems.append(Problem("graph", pending[-1].place, "nothing uses this step", advice))
    elif pending:
        pipelines[RESULT] = pending
    return pipelines


def in_order(pipelines: Pipelines, outputs: list[Statement], problems: list[Problem]) -> list[str]:
    """As they were given, but each after what it needs."""
    for statement in [*(own for pipeline in pipelines.values() for own in pipeline), *outputs]:
        for name, place in statement.needs.items():
            if name not in pipelines:
                offer = on_offer(name, pipelines, "the names are")
                offer += "; outside a table's step, such as derive, a column is NAME.column" * (place[-1] == "expr")
                problems.append(Problem("graph", place, f"there is no input or step {shown(name)}", offer))
    needs = {
        name: {need: place for own in pipeline for need, place in own.needs.items() if need in pipelines}
        for name, pipeline in pipelines.items()
    }
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        advice = "a step cannot depend on itself; `lag` gives earlier rows"
        problems.append(Problem("graph", needs[cycle[0]][cycle[1]], f"a cycle: {' needs '.join(cycle)}", advice))
        return []
    before = {name: list(needed) for name, needed in needs.items()}
    for name, pipeline in pipelines.items():
        for other in dict.fromkeys(other for own in pipeline for other in own.may_need if other in pipelines):
            if name not in _reached(before, [other]):  # or else it can only be a column
                before[name].append(other)
    return list(_reached(before, list(pipelines)))


def _reached(before: dict[str, list[str]], starts: list[str]) -> dict[str, None]:
    """In post-order."""
    done: dict[str, None] = {}
    stack = [(name, False) for name in reversed(starts)]
    while stack:
        name, is_ready = stack.pop()
        if is_ready:
            done[name] = None
        elif name not in done:
            stack += [(name, True), *((other, False) for other in reversed(before[name]))]
    return done
