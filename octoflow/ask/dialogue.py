"""Asking a model for an intent, and telling it why one was refused.

The gates run here on made-up rows of the inputs' types, and may open no file, so no error can quote a cell.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from octoflow.ask.files import Files
from octoflow.ask.narrowing import narrowed_schema
from octoflow.compiler import CompileError
from octoflow.intent import Document, IntentError, Problem, Program, translate
from octoflow.intent.graph import outputs_of
from octoflow.intent.operations import DOMAINS, Catalogue
from octoflow.intent.problems import shown
from octoflow.intent.prompt import examples, instructions, listed_operations, question
from octoflow.models import Message, Model, Reply

ANSWER = "answer.json"
DEFAULT_RETRIES = 2

_MOST_TOLD = 3


@dataclass(frozen=True)
class Attempt:
    """It has a `document` if it passed the schema gate, and a `program` if it has no `problems`."""

    reply: Reply
    problems: Sequence[Problem]
    document: Document | None = None
    program: Program | None = None


def attempts(
    model: Model,
    request: str,
    files: Files,
    catalogue: Catalogue,
    retries: int = DEFAULT_RETRIES,
    is_constrained: bool = True,
    is_long: bool = False,
    most_tokens: int = 2048,
) -> Iterator[Attempt]:
    """Up to the first that passes. Raises ModelError, or CompileError for a mistake in a module."""
    domains = _domains(files)
    operations = [own for listed in listed_operations(catalogue, domains).values() for own in listed]
    schema = narrowed_schema(request, files, operations) if is_constrained else None
    # What never changes comes first, so that a server can keep it in its prompt cache.
    opening: list[Message] = [{"role": "system", "content": instructions(catalogue, domains, is_long)}]
    for example in examples():
        if example.domain in domains and (files.has_data or example.domain == "images"):
            opening += [{"role": "user", "content": example.question}, {"role": "assistant", "content": example.answer}]
    opening.append({"role": "user", "content": question(request, files.inputs)})
    correction: list[Message] = []
    for seed in range(retries + 1):
        attempt = judged(model.reply([*opening, *correction], schema, most_tokens, seed), files, catalogue)
        yield attempt
        if attempt.program:
            return
        told = [f"{own.located()}\n{own.accepted}".strip() for own in attempt.problems[:_MOST_TOLD]]
        advice = "\n".join(["That was refused.", *told, f"Answer again with the whole intent for: {request}"])
        answer = attempt.reply.text[:200] if attempt.reply.is_cut_off else attempt.reply.text
        correction = [{"role": "assistant", "content": answer or "{}"}, {"role": "user", "content": advice}]


def _domains(files: Files) -> list[str]:
    wanted = {"images", "math", "arrays", "series"} if files.has_media else set()
    return [own for own in DOMAINS if own in wanted or (files.has_data and own != "images")]


def judged(reply: Reply, files: Files, catalogue: Catalogue) -> Attempt:
    if reply.is_cut_off:
        return Attempt(reply, [Problem("schema", (), "the answer was cut off", "give only the JSON, with fewer steps")])
    try:
        document = Document(_json_in(reply.text).encode(errors="replace"), ANSWER)
    except IntentError as error:
        return Attempt(reply, error.problems)
    except CompileError as error:
        return Attempt(reply, [Problem("schema", (), error.diagnostics[0][4], "answer with one JSON object")])
    try:
        document.refuse(_confine(document, files, catalogue))
        return Attempt(reply, [], document, translate(document, catalogue.include))
    except IntentError as error:
        return Attempt(reply, error.problems, document)


def _json_in(text: str) -> str:
    """A model that is not constrained may think aloud, or put its answer in a fence."""
    text = text.rpartition("</think>")[2]
    text = text[max(text.find("{"), 0) :]
    try:
        return text[: json.JSONDecoder().raw_decode(text)[1]]
    except (ValueError, RecursionError):
        return text


def _confine(document: Document, files: Files, catalogue: Catalogue) -> list[Problem]:
    """The user chooses the files and the modules. What the model says of them is checked, and then replaced."""
    data, problems = document.data, []
    known = {own["path"]: own for own in files.inputs.values()}
    for name, given in document.inputs.items():
        if (path := given["path"]) in known:
            data["inputs"][name] = known[path]
        else:
            accepted = f"the inputs are {', '.join(map(shown, known))}"
            problems.append(Problem("graph", ("inputs", name), f"{shown(path)} is not an input", accepted))
    for place, _, target in outputs_of(data, []):
        if os.path.normpath(path := target.get("plot") or target["path"]) not in map(os.path.normpath, files.outputs):
            accepted = f"use {' or '.join(map(shown, files.outputs))}"
            problems.append(Problem("graph", place, f"{shown(path)} is not an output of the request", accepted))
    data["modules"] = list(catalogue.modules)
    return problems
