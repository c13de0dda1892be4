"""The files of a request, and what a model may know of them: paths, and the names and types of columns."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from octoflow.compiler import Compiler, Request
from octoflow.formats import cells
from octoflow.intent.graph import RESULT
from octoflow.intent.pipes import data_format, may_read, media_family
from octoflow.intent.problems import Refusal, printable
from octoflow.intent.syntax import is_name, literal, text_literal
from octoflow.permissions import Permissions
from octoflow.preflight import preflight

_PATH = re.compile(r"""(?<!\w)(["'`])([^"'`\n]+\.\w+)\1|([\w./~\\-]+\.[A-Za-z]\w+)""")
_MOST_COLUMNS = 1000
_MEDIA = ("image", "video")


class Unclear(Exception):
    """The user has to say more before a model can be asked."""


@dataclass(frozen=True)
class Files:
    """`inputs` are in an intent's long form, and `outputs` are the only paths that a program may write."""

    inputs: dict[str, dict[str, Any]]
    outputs: list[str]

    @property
    def has_media(self) -> bool:
        return any(own.get("type") in _MEDIA for own in self.inputs.values())

    @property
    def has_data(self) -> bool:
        return any(own.get("type") not in _MEDIA for own in self.inputs.values())

    @property
    def tables(self) -> dict[str, dict[str, str]]:
        return {name: own["type"] for name, own in self.inputs.items() if isinstance(own.get("type"), dict)}

    @property
    def permissions(self) -> Permissions:
        return Permissions.from_grants(f"read={own['path']}" for own in self.inputs.values())


def files_for(
    request: str,
    paths: Sequence[str],
    permissions: Permissions | None = None,
    header: bool | None = None,
    targets: Sequence[str] = (),
) -> Files:
    """The inputs are `paths`, or else those files in the request that exist.

    The outputs are `targets`, and the request's other files. Those must not exist, or they might be meant as inputs.
    """
    mentioned = _other_than(targets, _paths_in(request))
    paths = paths or [path for path in mentioned if may_read(permissions, path) and os.path.isfile(path)]
    if not paths:
        raise Unclear("name the input files after the request, or name them in it and give --allow-read")
    inputs: dict[str, dict[str, Any]] = {}
    for path in dict.fromkeys(paths):
        inputs[_name_for(path, inputs)] = _described(path, request, header)
    others = _other_than(paths, mentioned)
    for path in filter(os.path.lexists, others):
        raise Unclear(f"{path} exists: name it after the request if it is an input, or give --to {path} to replace it")
    media = [own["path"] for own in inputs.values() if own.get("type") in _MEDIA]
    return Files(inputs, [*targets, *others] or [*map(_unused_path, media[:1]), "-"])


def _paths_in(request: str) -> list[str]:
    found = dict.fromkeys(os.path.expanduser(quoted or bare) for _, quoted, bare in _PATH.findall(request))
    return [path for path in found if data_format(path) or media_family(path) or path.endswith(".pdf")]


def _other_than(known: Sequence[str], mentioned: list[str]) -> list[str]:
    """A request may call a file by the last part of its path."""
    real, short = ({shorten(path) for path in known} for shorten in (os.path.realpath, os.path.basename))
    return [path for path in mentioned if os.path.realpath(path) not in real and path not in short]


def _name_for(path: str, taken: dict[str, Any]) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", os.path.basename(path).partition(".")[0].lower()).strip("_")[:40]
    while not is_name(name) or name in taken or name == RESULT or re.fullmatch(r"part\d", name):
        name = f"data_{name}".rstrip("_")
    return name


def _unused_path(source: str) -> str:
    stem, extension = os.path.splitext(os.path.basename(source))
    while os.path.lexists(f"{stem}_out{extension}"):
        stem += "_out"
    return f"{stem}_out{extension}"


def _described(path: str, request: str, header: bool | None) -> dict[str, Any]:
    is_text = data_format(path) in ("csv", "tsv")
    args = {"header": header} if is_text and header is not None else {}
    try:
        source = f"let data = tap({text_literal(path)}{f', header = {literal(header)}' * bool(args)})"
        granted = Permissions.from_grants([f"read={path}"])
    except (Refusal, ValueError) as error:
        raise Unclear(f"cannot use the path {printable(path)}: {error}") from None
    report = preflight(Compiler("cpu"), Request("<input>", text=source, lasting=False), granted)
    if report.errors:
        raise Unclear(re.sub(r"header=true or header=false", "--header or --no-header", report.errors[0].message))
    data = report.variables["data"]
    if data.kind == "unknown":
        raise Unclear(f"cannot tell what {path} holds; {report.notes[0]}")
    described: dict[str, Any] = {"path": path} | ({"args": args} if args else {})
    if data.kind in _MEDIA:
        described["type"] = data.kind
    elif data.kind == "table":
        described["type"] = {name: "text" if kind == "unknown" else kind for name, kind in data.columns.items()}
        if len(data.columns) > _MOST_COLUMNS:
            raise Unclear(f"{path} has {len(data.columns):,} columns, and a model is told of {_MOST_COLUMNS:,} at most")
        if is_text and header is None and _may_be_data(described["type"], request):
            problem = f"the first row of {path} may be data, which is never sent to a model"
            raise Unclear(f"{problem}; give --header if it names the columns, or else --no-header")
    elif len(data.shape or ()) < 2:
        described["type"] = data.element if data.element in ("int", "bool") else "float"
    return described


def _may_be_data(columns: dict[str, str], request: str) -> bool:
    """A row is taken for a header only if it is all words, and some stand over numbers or dates."""
    names = [name for at, name in enumerate(columns, 1) if name != f"column_{at}"]
    if all(name.lower() in request.lower() for name in names):
        return False  # there is nothing that the user has not said
    are_words = all(cells.form_of(name) & (cells.TEXT | cells.CODE) for name in names)
    return not are_words or set(columns.values()) == {"text"}
