"""From a document to a program, through the gates that follow the schema's."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from octoflow.compiler import CompileError, Compiler, Request
from octoflow.compiler.errors import InternalError
from octoflow.formatter import format_source
from octoflow.intent.document import Document
from octoflow.intent.graph import in_order, names_given, outputs_of, pipelines_of
from octoflow.intent.operations import Catalogue
from octoflow.intent.pipes import follow_types, may_read
from octoflow.intent.problems import Problem, printable
from octoflow.intent.statements import Statement, Writer
from octoflow.permissions import Permissions
from octoflow.preflight import Finding, preflight

Line = tuple[str, Statement | None]

_STAND_INS = ("[1.5, 2.5]", "image(reshape([0.5], [1, 1]))")


@dataclass(frozen=True)
class Program:
    """`path` is where its modules are sought from, `flags` what a run needs, and `notes` what its user should know."""

    source: str
    path: str
    flags: list[str]
    notes: list[str]


def program_path(intent_path: str) -> str:
    return os.path.join(os.path.dirname(intent_path), "<intent>")


def translate(document: Document, include: Sequence[str] = (), permissions: Permissions | None = None) -> Program:
    """Raises IntentError, or CompileError for a mistake in a module. `permissions` say which inputs may be sampled.

    The source depends on the intent and its modules alone.
    """
    catalogue = Catalogue(program_path(document.path), include)
    inputs = document.inputs
    lines = _lines(document, catalogue, inputs)
    request = catalogue.request(text for text, _ in lines)
    try:
        report, failures = follow_types(request, list(inputs.values()), permissions)
    except InternalError:
        raise
    except CompileError as error:
        hints = (_hint_in(report) for report in str(error).split("\n\n"))
        found = [Finding(*own, next(hints, "")) for own in error.diagnostics]
        document.refuse([_problem(own, own.text, lines) for own in found if own.path == request.path])
        raise
    document.refuse([_typing_problem(own, lines, request.path) for own in failures])
    document.refuse(_bad_literals(catalogue, lines))
    unread = [name for name, own in inputs.items() if not may_read(permissions, own["path"])]
    notes = [] if unread else [_typing_problem(own, lines, request.path).located() for own in report.warnings]
    if unknown := [name for name in unread if "type" not in inputs[name]]:
        notes.append(f'no column of {", ".join(unknown)} was checked; give --allow-read, or the input\'s "type"')
    return Program(format_source("".join(f"{text}\n" for text, _ in lines)), request.path, report.flags, notes)


def _lines(document: Document, catalogue: Catalogue, inputs: dict[str, dict[str, Any]]) -> list[Line]:
    """One for each statement, so that the compiler's findings lead back to the intent."""
    data, problems = document.data, list[Problem]()
    names = names_given(data, problems)
    document.refuse(problems)
    writer = Writer(catalogue, names, problems)
    for at, module in enumerate(data.get("modules", ())):
        with writer.at("modules", at):
            catalogue.add_module(module)
    document.refuse(problems)
    read = [writer.input(name, given) for name, given in inputs.items()]
    steps = [writer.step(at, given) for at, given in enumerate(data["steps"])]
    written = [writer.output(*own) for own in outputs_of(data, problems)]
    pipelines = pipelines_of(data, read, steps, problems)
    order = in_order(pipelines, written, problems)
    document.refuse(problems)

    about = textwrap.wrap(printable(" ".join(data.get("about", "").split())), 116)
    lines: list[Line] = []
    for paragraph in ([f"// {line}" for line in about], catalogue.uses):
        lines += [(line, None) for line in [*paragraph, ""] if paragraph]
    for name in order:
        lines += _pipeline_lines(name, pipelines[name])
    return lines + [(own.code, own) for own in written]


def _bad_literals(catalogue: Catalogue, lines: list[Line]) -> list[Problem]:
    """Tries each step that has only literals by itself, since preflight skips those whose operand it does not know."""
    trials: list[Line] = []
    for _, own in lines:
        operation = own.operation if own and own.place[0] == "steps" and own.has_only_literals else None
        if own and operation and operation.is_builtin and not operation.takes_rows:
            trials.append((f"let _ = {_STAND_INS[operation.domain == 'images']} |> {own.code}", own))
    request = Request("<trials>", text="\n".join(text for text, _ in trials), lasting=False)
    try:
        errors = preflight(Compiler("cpu"), request).errors if trials else []
    except CompileError:  # the stand-in does not suit a step, which says nothing of its arguments
        return []
    return [_typing_problem(own, trials, request.path) for own in errors if own.code == "bad-argument"]


def _pipeline_lines(name: str, pipeline: list[Statement]) -> list[Line]:
    first, *rest = pipeline
    if first.piped and rest:
        return [(f"let {name} = {first.piped}", first), *((f"  |> {_step(own)}", own) for own in pipeline)]
    start = f"{first.piped} |> {_step(first)}" if first.piped else first.code
    if rest and not first.operation:
        start = f"({start})"  # an if-expression would take the steps into its last branch
    return [(f"let {name} = {start}", first), *((f"  |> {_step(own)}", own) for own in rest)]


def _step(statement: Statement) -> str:
    name = statement.code.removesuffix("()")
    return name if name.isidentifier() else statement.code


def _hint_in(report: str) -> str:
    return next(
        (line.partition("= hint: ")[2] for line in report.split("\n") if line.lstrip().startswith("= hint")), ""
    )


def _typing_problem(finding: Finding, lines: list[Line], path: str) -> Problem:
    if finding.path == path:
        return _problem(finding, _hint_in(finding.text), lines, is_compiled=True)
    return Problem("types", ("modules",), f"{finding.path}:{finding.line}: {finding.message}", _hint_in(finding.text))


def _problem(finding: Finding, hint: str, lines: list[Line], is_compiled: bool = False) -> Problem:
    statement = lines[min(finding.line, len(lines)) - 1][1]
    if finding.code in ("unknown-name", "unknown-variable"):
        gate = "graph"
    elif is_compiled:
        gate = "operations" if finding.code == "bad-argument" else "types"
    else:
        gate = "types" if "type" in finding.code else "operations"
    advice = [hint] if hint and not hint.startswith("call it as") else []
    if statement and (operation := statement.operation) and finding.code not in ("unknown-column", "missing-input"):
        advice.append(f"{operation.usage}: {' '.join(operation.declaration.doc.split())}".removesuffix(": "))
    return Problem(gate, statement.place if statement else (), printable(finding.message), "  ".join(advice))
