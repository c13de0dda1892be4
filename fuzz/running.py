"""Runs a program every way, in this process and without permissions, and compares the outcomes."""

import os
import re
from dataclasses import dataclass, field
from functools import cache, lru_cache
from unittest.mock import patch

from bootstrap.errors import FAILED, FlowExit, FlowFault, SourceError
from bootstrap.lexer import Source
from bootstrap.parser import parse
from bootstrap.syntax import Node
from fuzz.verdict import Finding
from octoflow.compiler import CompileError, Compiler, InternalError, Request
from octoflow.kernels import KernelOptions
from octoflow.limits import TimedOut, TimeLimit
from octoflow.permissions import Permissions
from octoflow.run import interpret, run_unit
from octoflow.services import Bridge
from parity.compare import compare, lines

PATH = "case.flow"
_MOST_MEMORY = 256 << 20
_MOST_OUTPUT = 4 << 20
_AS_KERNELS = {"OCTOFLOW_FUSE": "always", "OCTOFLOW_LOOPS": "always"}
_AT_A_LIMIT = re.compile(rb"stack overflow|out of memory|nested too deep")  # where each way has its own

compiler = cache(lambda: Compiler("cpu"))


@lru_cache(400)
def _parsed(path: str, data: bytes) -> Node:
    return parse(Source(path, data))


# Stage 0 would spend most of each case on parsing the library again.
_keeping_trees = patch("bootstrap.modules.parse", lambda source: _parsed(source.path, source.data))


@dataclass(frozen=True)
class Way:
    name: str
    optimise: bool = True
    device: str = "cpu"
    environment: dict[str, str] = field(default_factory=dict)
    seconds: float = 10


STAGE_0, NATIVE = Way("stage 0"), Way("native")
SERIAL = (NATIVE, Way("unoptimised", optimise=False))
PENDING = (*SERIAL, Way("pending arrays", environment={"OCTOFLOW_FUSE": "defer"}))
PARALLEL = (*SERIAL, Way("kernels", environment=_AS_KERNELS, seconds=60), Way("Vulkan", True, "gpu", _AS_KERNELS, 100))


@dataclass
class Outcome:
    """`status` is None if the run took too long, or printed too much."""

    output: bytearray = field(default_factory=bytearray)
    status: int | None = 0
    line: int = 0
    message: str = ""
    dispatches: int = 0

    def write(self, data: bytes) -> None:
        self.output += data
        if len(self.output) > _MOST_OUTPUT:
            raise TimedOut

    @property
    def is_at_a_limit(self) -> bool:
        return bool(_AT_A_LIMIT.search(self.output + self.message.encode()))


def run(request: Request, way: Way) -> Outcome:
    """Raises CompileError."""
    outcome, bridge, kernels = Outcome(), Bridge(Permissions(), []), KernelOptions(way.device)
    unit = None if way is STAGE_0 else compiler().compile(request.changed(optimise=way.optimise, verify=True)).unit
    try:
        with patch.dict(os.environ, way.environment), TimeLimit(way.seconds):
            if unit:
                run_unit(compiler(), unit, bridge, outcome.write, kernels, _MOST_MEMORY)
            else:
                with _keeping_trees:
                    interpret(compiler(), request.path, [], bridge, outcome.write, request.pinned[request.path])
    except FlowFault as fault:
        outcome.status, outcome.message = FAILED, fault.message
        outcome.line = fault.stack[0][1] if fault.stack else 0
    except FlowExit as leaving:
        outcome.status = leaving.code
    except TimedOut:
        outcome.status = None
    except SourceError as error:
        raise Finding("only stage 0 refuses it", error) from None
    if "internal error" in outcome.message or b"internal error" in outcome.output:
        raise Finding(f"internal error ({way.name})", outcome.message or outcome.output[-300:])
    outcome.dispatches = kernels.counters.dispatches
    return outcome


def compare_ways(source: bytes, ways: tuple[Way, ...]) -> str:
    """Says how the program ended, if every way agrees with stage 0. Raises CompileError."""
    request = Request(PATH, pinned={PATH: source}, lasting=False)
    native = run(request, NATIVE)
    if native.is_at_a_limit:  # stage 0 has no cap on memory
        return "at a limit"
    reference = run(request, STAGE_0)
    if reference.status is None or reference.is_at_a_limit:
        return "at a limit"
    for way in ways:
        outcome = native if way is NATIVE else run(request, way)
        both = {STAGE_0.name: reference, way.name: outcome}
        for aspect, results in {
            "output": {name: lines(bytes(each.output)) for name, each in both.items()},
            "ending": {name: [f"status {each.status}, line {each.line}"] for name, each in both.items()},
        }.items():
            for mismatch in compare(PATH, aspect, "line", dict(results)):
                detail = "\n".join(filter(None, (mismatch.detail, reference.message, outcome.message)))
                raise Finding(f"the {aspect} differs ({way.name})", detail)
    return ("failed alike" if native.status else "ran") + ", with dispatches" * bool(outcome.dispatches)


def _stand_in(line: bytes) -> bytes:
    opener = re.match(rb"\s*(if|elif|for|while)\b(?!.*\bend\s*$)", line)
    return opener[1].replace(b"for", b"while") + b" false" if opener else b""


def compare_accepted_lines(source: bytes, ways: tuple[Way, ...]) -> str:
    """A generator may break a rule of types, so the lines that the compiler refuses are left out."""
    for _ in range(4):
        try:
            return compare_ways(source, ways)
        except InternalError:
            raise
        except CompileError as error:
            refused = {line for path, line, *_ in error.diagnostics if path == PATH}
            numbered = enumerate(source.split(b"\n"), 1)
            source = b"\n".join(_stand_in(line) if at in refused else line for at, line in numbered)
    return compare_ways(source, ways)
