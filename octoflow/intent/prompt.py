"""The pre-prompt: how to write an intent, the operations from their declarations, and examples."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from octoflow.intent.operations import DOMAINS, Catalogue, Operation

_RULES = """\
You turn a request into an OctoFlow intent. Answer with one JSON object and nothing else:
{"inputs": {NAME: PATH}, "steps": [{"op": OPERATION, "args": ARGUMENTS}], "outputs": {"result": PATH}}
Each step works on the result of the one before. "result" is the last step, and the path "-" prints it.
To branch or combine, give steps a "name", and list a step's operands in "from". "sales.price" there is one column.
"args" holds the arguments after the operands, by name. Use only the steps that the request needs."""
_ROW_RULES = """\
The steps marked * take a list of expressions over columns instead, such as "price > 3" or "total = price * qty".
Expressions have + - * / % == != < <= > >= && || !, if a then b else c, 'text', `a column with spaces`, and calls."""
_FURTHER_RULES = """\
A step may be an expression of earlier names: {"name": "gap", "expr": "high - low"}.
So may an argument: {"expr": "2 * risk"}.
An output may be a chart: {"plot": "chart.png", "args": ["kind = 'bar'", "y = total"]}. Several names may be outputs.
A series step takes an array, or each column of numbers of a table, or one column inside derive: "s = ema(price, 0.1)".
After group_by, steps work on each group. A date compares with text: "opened >= '2024-03-01'"."""
_SENTENCE = re.compile(r"(?<=[a-z`)\]0-9]\.) (?=[A-Z`])")


@dataclass(frozen=True)
class Example:
    """`inputs` are in an intent's long form, with their types."""

    domain: str
    request: str
    inputs: dict[str, dict[str, Any]]
    intent: dict[str, Any]

    @property
    def question(self) -> str:
        return question(self.request, self.inputs)

    @property
    def answer(self) -> str:
        return json.dumps(self.intent)


@cache
def examples() -> tuple[Example, ...]:
    written = yaml.safe_load(Path(__file__).with_name("examples.yaml").read_bytes())
    found = []
    for own in written["examples"]:
        inputs = {name: written["inputs"][name] for name in own["inputs"]}
        paths = {name: given["path"] for name, given in inputs.items()}
        intent = {"inputs": paths, "steps": own["steps"], "outputs": {"result": own.get("output", "-")}}
        found.append(Example(own["domain"], own["request"], inputs, intent))
    return tuple(found)


def question(request: str, inputs: Mapping[str, Mapping[str, Any]]) -> str:
    """All that a model is told of the user's files."""
    lines = [f"Input {name} ({own['path']}): {_described(own.get('type'))}" for name, own in inputs.items()]
    return "\n".join([*lines, f"Request: {request}"])


def _described(kind: Mapping[str, str] | str | None) -> str:
    if isinstance(kind, Mapping):
        columns = (f"{name if name.isidentifier() else f'`{name}`'} ({own})" for name, own in kind.items())
        return f"a table of {', '.join(columns)}"
    return {"image": "an image", "video": "a video", None: "a matrix"}.get(kind, f"an array of {kind}")


def listed_operations(catalogue: Catalogue, domains: Collection[str]) -> dict[str, list[Operation]]:
    """By domain, and then by module."""
    listed: dict[str, list[Operation]] = {domain: [] for domain in DOMAINS if domain in domains}
    for name, operation in catalogue.operations.items():
        if name == operation.name and (operation.domain in listed or not operation.is_builtin):
            listed.setdefault(operation.domain if operation.is_builtin else f"module {operation.domain}", []).append(
                operation
            )
    return listed


def instructions(catalogue: Catalogue, domains: Collection[str], is_long: bool) -> str:
    rules = [_RULES, *[_ROW_RULES] * ("tables" in domains), *[_FURTHER_RULES] * is_long]
    if catalogue.modules:
        rules.append(f'To use the functions of a module below, add "modules": {json.dumps(list(catalogue.modules))}.')
    sections = ["\n".join(rules)]
    for domain, operations in listed_operations(catalogue, domains).items():
        explained = [own for own in operations if is_long or own.takes_rows or not own.is_builtin]
        lines = [_explained(own, is_long) for own in explained]
        brief = ", ".join(_brief(own) for own in operations if own not in explained)
        sections.append("\n".join([f"Operations for {domain}:", *lines, *[brief] * bool(brief)]))
    return "\n\n".join(sections)


def _explained(operation: Operation, is_long: bool) -> str:
    doc = " ".join(operation.declaration.general[-1].doc.split())
    if is_long:
        return f"{operation.usage}{'*' * operation.takes_rows}: {' '.join(operation.declaration.doc.split())}".rstrip(
            ": "
        )
    return f"{f'{operation.name}*' if operation.takes_rows else _brief(operation)}: {_SENTENCE.split(doc)[0]}".rstrip(
        ": "
    )


def _brief(operation: Operation) -> str:
    """Without the operand."""
    arguments = ", ".join(own.name for own in operation.parameters[1:])
    return f"{operation.name}({arguments})" if arguments else operation.name


def pre_prompt(catalogue: Catalogue, domains: Collection[str] = tuple(DOMAINS), is_long: bool = False) -> str:
    shown = [f"{own.question}\n{own.answer}" for own in examples() if own.domain in domains]
    return "\n\n".join([instructions(catalogue, domains, is_long), *["Examples:"] * bool(shown), *shown])
