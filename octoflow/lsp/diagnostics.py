"""What is wrong with a document: compile errors at once, and what preflight finds when there is time."""

from __future__ import annotations

import os
import re
from typing import Any

from lsprotocol import types

from octoflow.compiler import CompileError, Compiler
from octoflow.editor.asking import Question
from octoflow.lsp.documents import Document, Locator, Snapshot
from octoflow.preflight import preflight

_SOURCE = "octoflow"
_WORD = re.compile(rb"\w*")
_HINT = re.compile(r"^ *= (hint: .*)", re.MULTILINE)


def compile_errors(snapshot: Snapshot, document: Document) -> tuple[list[types.Diagnostic], set[str]]:
    """With the real paths of the files that they depend on."""
    sought = {document.real_path}
    locator = Locator(snapshot)
    try:
        question = Question(snapshot.request(document), "mistakes")
        try:
            return [_diagnostic(locator, mistake) for mistake in question.ask()], sought
        finally:
            sought |= question.files_sought()
    except CompileError as error:  # a file is not text, say
        severity = types.DiagnosticSeverity.Error
        return [_worded(locator, document, *refusal, severity) for refusal in error.diagnostics], sought


def foreseen(snapshot: Snapshot, document: Document) -> list[types.Diagnostic]:
    """For a document that compiles. Preflight is given no permission, so it opens none of the program's files."""
    try:
        report = preflight(Compiler("cpu"), snapshot.request(document))
    except CompileError:  # a file that is not open has changed meanwhile
        return []
    locator = Locator(snapshot)
    kinds = (report.errors, types.DiagnosticSeverity.Error), (report.warnings, types.DiagnosticSeverity.Warning)
    found = []
    for findings, severity in kinds:
        for each in findings:
            message = "\n".join([each.message, *_HINT.findall(each.text)])
            if each.path == document.path:
                found.append(
                    _worded(locator, document, each.path, each.line, each.column, each.code, message, severity)
                )
    return found


def _diagnostic(locator: Locator, mistake: dict[str, Any]) -> types.Diagnostic:
    notes = [types.DiagnosticRelatedInformation(locator.location(place), note) for place, note in mistake["notes"]]
    return types.Diagnostic(
        range=locator.location(mistake["place"]).range,
        message=mistake["message"] + (f"\nhint: {mistake['hint']}" if mistake["hint"] else ""),
        severity=types.DiagnosticSeverity.Error,
        code=mistake["code"],
        source=_SOURCE,
        related_information=notes or None,
    )


def _worded(
    locator: Locator,
    document: Document,
    path: str,
    line: int,
    column: int,
    code: str,
    message: str,
    severity: types.DiagnosticSeverity,
) -> types.Diagnostic:
    """Of a place that is known only by its line and column. One in another file goes at the top."""
    text, start, length = document.text, 0, 0
    if locator.file(path)[0] == document.uri:
        start = text.offset_of_column(line, column)
        word = _WORD.match(text.without_mark, start)
        length = len(word[0]) if word else 0
    else:
        message = f"in {os.path.basename(path)}, line {line}: {message}"
    return types.Diagnostic(text.range(start, start + length), message, severity, code, source=_SOURCE)
