"""The types gate: preflight follows the program, given what is known of its inputs.

An input is sampled if it may be read. Otherwise its `type` stands in for it, or else each thing that a file of its name
could hold, and the gate fails only if all of those do.
"""

from __future__ import annotations

import math
import mimetypes
import os
from itertools import product
from typing import Any

from bootstrap.errors import FlowFault
from octoflow.compiler import Compiler, Request
from octoflow.formats.options import format_of
from octoflow.permissions import Permissions
from octoflow.preflight import Finding, Report, preflight
from octoflow.preflight.host import Input

_MOST_GUESSES = 8
_NEWER = {"webp": "image", "mkv": "video", "m4v": "video"}  # than the table of mimetypes
_ABOUT_TYPES = ("unknown-column", "column-type", "mismatched-pipe")


def follow_types(
    request: Request, inputs: list[dict[str, Any]], permissions: Permissions | None
) -> tuple[Report, list[Finding]]:
    """The report for the likeliest inputs, and what fails the gate. Raises CompileError."""
    unread = [own for own in inputs if not may_read(permissions, own["path"])]
    declared = {own["path"]: own["type"] for own in unread if "type" in own}
    guesses = {own["path"]: kinds for own in unread if "type" not in own and (kinds := _possible(own))}
    if math.prod(map(len, guesses.values())) > _MOST_GUESSES:
        guesses = {path: kinds for path, kinds in guesses.items() if len(kinds) == 1}
    outcomes = []
    for guess in product(*guesses.values()):
        described: dict[str, Input] = dict(zip(guesses, guess, strict=True))
        report = preflight(Compiler("cpu"), request, permissions, described | declared)
        # Permissions are the run's concern. A step that only may fail is as wrong, if its types are.
        failures = [own for own in report.errors if own.code != "permission"]
        failures += [own for own in report.warnings if own.code in _ABOUT_TYPES]
        if not failures:
            return report, []
        outcomes.append((report, failures))
    return max(outcomes, key=lambda outcome: outcome[1][0].line)


def may_read(permissions: Permissions | None, path: str) -> bool:
    try:
        (permissions or Permissions()).require("read", path)
    except (FlowFault, ValueError):
        return False
    return path != "-"


def data_format(path: str, named: str | None = None) -> str:
    """Empty unless `tap` reads it as data."""
    try:
        return format_of(path, named)
    except ValueError:
        return ""


def media_family(path: str) -> str:
    """Gives "image", "video" or nothing."""
    family = mimetypes.types_map.get(os.path.splitext(path)[1].lower(), _NEWER.get(path.rpartition(".")[2].lower(), ""))
    return family.partition("/")[0] if family.startswith(("image", "video")) else ""


def _possible(given: dict[str, Any]) -> list[str]:
    if kind := data_format(given["path"], given.get("args", {}).get("format")):
        return [] if kind == "npy" else ["table", "float"]  # a .npy file can hold any shape
    return {"image": ["image", "video"], "video": ["video"]}.get(media_family(given["path"]), [])
