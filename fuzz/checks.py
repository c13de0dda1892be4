"""What must hold of any input. Each check names the outcome, or raises Finding or the input's CompileError."""

import re
import shutil
import zlib
from functools import cache
from pathlib import Path

from format_harness import comments, pieces, tree

from bootstrap.errors import SourceError
from fuzz.mutants import MANIFEST
from fuzz.running import NATIVE, PATH, SERIAL, compare_ways, compiler, run
from fuzz.verdict import Finding
from octoflow import app
from octoflow.compiler import CompileError, InternalError, Request
from octoflow.formatter import format_source
from octoflow.intent import Document, translate
from octoflow.preflight import preflight
from octoflow.store.building import Builder
from parity.compare import compare
from parity.syntax import dumped_tree, reference_tree

_KERNEL = "kernel twice(x: [int]) -> int  return x[thread_id()] * 2  end"


def _request(case: bytes) -> Request:
    """Through a file, so that its bytes are checked as a user's are."""
    Path(PATH).write_bytes(case)
    return Request(PATH, lasting=False)


def _check_trees(case: bytes) -> None:
    try:
        expected = reference_tree(case)
    except SourceError as error:
        compiler().compile(_request(case).changed(emit="ast"))
        raise Finding("only stage 0 refuses it", error) from None
    try:
        found = dumped_tree(compiler().compile(_request(case).changed(emit="ast")).output)
    except InternalError:
        raise
    except CompileError as error:
        raise Finding("only the compiler refuses it", error) from None
    for mismatch in compare(PATH, "tree", "node", {"stage 0": expected, "native": found}):
        raise Finding("the trees differ", mismatch.detail)


def _check_formatting(text: str) -> None:
    tidy = format_source(text, PATH)
    if tree(tidy) != tree(text):
        raise Finding("fmt changes the tree", tidy)
    if comments(pieces(compiler(), tidy)) != comments(pieces(compiler(), text.replace("\r", "\n"))):
        raise Finding("fmt changes the comments", tidy)
    if format_source(tidy, PATH) != tidy:
        raise Finding("fmt changes its own output", tidy)


def syntax(case: bytes) -> str:
    _check_trees(case)
    _check_formatting(case.decode("utf-8-sig"))
    try:
        compiler().compile(_request(case).changed(aim="check", verify=True))
    except InternalError:
        raise
    except CompileError:
        return "parsed"
    return "compiled"


def source(case: bytes) -> str:
    _check_trees(case)
    ending = compare_ways(case, SERIAL)
    _check_formatting(case.decode())
    preflight(compiler(), _request(case))
    return ending


def intent(case: bytes) -> str:
    program = translate(Document(case, "intent.yaml"))
    try:
        compiler().compile(Request(program.path, text=program.source, emit="check", lasting=False))
    except CompileError as error:
        raise Finding("its program does not compile", error) from None
    return "translated"


def manifest(case: bytes) -> str:
    shutil.copy(MANIFEST.with_suffix(".flow"), ".")
    Path(MANIFEST.name).write_bytes(case)
    Builder(compiler(), "cpu", len, len).build(Request(MANIFEST.name))
    return "built"


def app_payload(case: bytes) -> str:
    Path("case.app").write_bytes(app.framed(zlib.compress(case)))
    compiler().compile(app.open_app(Request("case.app", lasting=False, verify=True)))
    return "compiled"


@cache
def _module() -> bytes:
    return bytes(run(Request(PATH, f'print_bytes(octo_compile("{_KERNEL}"))'), NATIVE).output)


def spirv_edits(case: bytes) -> str:
    module = _module()
    for place, length, put in re.findall(r"(0\.\d+) (\d+) x((?:\w\w)*)", case.decode()):
        at = int(float(place) * len(module))
        module = module[:at] + bytes.fromhex(put) + module[at + int(length) :]
    text = f"let pipeline = rt_load_pipeline_from_bytes({list(module)})\nprint(rt_dispatch(pipeline, [1, 2], 2))"
    outcome = run(Request(PATH, text, lasting=False), NATIVE)
    if outcome.line == 1:
        return "refused"
    if outcome.status != 0 or (outcome.output != b"[2, 4]\n" and _KERNEL.encode() in module):
        raise Finding("the module is taken, but does not work", outcome)
    return "ran"
