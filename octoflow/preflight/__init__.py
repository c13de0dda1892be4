"""What a run would meet, found without running the program. selfhost/preflight/ does the work."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from octoflow.compiler import Compiler, Request
from octoflow.compiler.exchange import Exchange
from octoflow.compiler.sources import SELFHOST, read_source
from octoflow.kernels import KernelOptions
from octoflow.permissions import Permissions
from octoflow.preflight.host import Host, Input
from octoflow.run import run_unit
from octoflow.sizes import show_size

_PROGRAM = Request(os.path.join(SELFHOST, "preflight", "main.flow"))
PROCESS_BYTES = 45 << 20  # Python, the engine and the runtime
_SAMPLE_MEMORY = 1 << 30  # a step that wants more of this gives an unknown value
_MEMORY_FOR_A_SOURCE_BYTE = 200


@dataclass(frozen=True)
class Finding:
    """`text` is the whole diagnostic, with its source line."""

    path: str
    line: int
    column: int
    code: str
    message: str
    text: str


@dataclass(frozen=True)
class Variable:
    """`kind` is table, array, image, video, function, unknown, or what `type_of` gives.

    A table has `columns`, and may have more unless it `is_complete`. An array has an `element` type. `shape` is None
    unless it is certain.
    """

    kind: str
    columns: dict[str, str] = field(default_factory=dict)
    element: str | None = None
    shape: list[int] | None = None
    is_stream: bool = False
    is_complete: bool = True


@dataclass(frozen=True)
class Report:
    """`holds` are the steps that make a stream whole, and `flags` the permissions that the run may need.

    `followed` has the builtins that preflight can try on samples, each with the kind of permission it needs, or "".
    """

    errors: list[Finding]
    warnings: list[Finding]
    holds: list[Finding]
    variables: dict[str, Variable]
    flags: list[str]
    peak_bytes: int
    notes: list[str]
    followed: dict[str, str]


def preflight(
    compiler: Compiler,
    request: Request,
    permissions: Permissions | None = None,
    inputs: Mapping[str, Input] | None = None,
    args: list[str] | None = None,
    for_any_call: bool = False,
) -> Report:
    """Raises CompileError if the program does not compile.

    `permissions` and `args` are the run's, or None if they are not known; no file is opened without permission.
    `inputs` describes files by path, as a map of column types, an array's element type, "image" or "video", or as
    "table" if its columns are not known. With `for_any_call`, the flags cover every function, called or not.
    """
    pinned = request.pinned.get(request.path)
    text = read_source(request.path) if pinned is None else pinned
    request = request.changed(aim="check", emit="check", pinned=request.pinned | {request.path: text})
    compiler.compile(request)
    host = Host(permissions, inputs or {}, args)
    found: dict[str, Any] = {}
    host.bridge.offer(Exchange(request).services() | {"findings": found.update})
    host.bridge.offer({"is_for_any_call": lambda: for_any_call})
    on_cpu = Compiler("cpu")  # one of its own, whose passes are not counted as the program's
    memory = _SAMPLE_MEMORY + _MEMORY_FOR_A_SOURCE_BYTE * len(text)
    run_unit(on_cpu, on_cpu.unit(_PROGRAM), host.bridge, len, KernelOptions("cpu", for_compiler=True), memory)

    errors, warnings, holds = ([Finding(**own) for own in found[kind]] for kind in ("errors", "warnings", "holds"))
    variables = {name: Variable(**own) for name, own in found["variables"].items()}
    peak = PROCESS_BYTES + int(found["peak"])
    notes = [f"not checked: {what}" for what in found["unchecked"]]
    if permissions is None and host.flags:
        notes.insert(0, f"the run needs {' '.join(host.flags)}")
    if host.has_sampled or peak > 2 * PROCESS_BYTES:
        rest = ", and whatever depends on sizes that are not known yet" if found["is_partial"] else ""
        notes.append(f"peak memory: about {show_size(peak)}{rest}")
    return Report(errors, warnings, holds, variables, list(host.flags), peak, notes, found["followed"])
