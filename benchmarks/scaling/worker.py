"""Compiles in a process of its own, which can be pinned to a core and stopped when it takes too long."""

import hashlib
import multiprocessing
import os
import resource
import sys
import time
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.measure import NotMeasured

ONE_CORE, ALL_CORES, GPU, CRANELIFT = SIDES = ("one core", "all cores", "GPU", "Cranelift")
SELFHOST, STDLIB = "selfhost/", "stdlib/"


@dataclass(frozen=True)
class Run:
    seconds: float
    digest: str = ""  # of the Wasm
    peak_bytes: int = 0
    phases: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)


def _compile(side: str, path: Path, name: str) -> Run:
    """Leaves the Wasm beside the source, for Cranelift."""
    from octoflow.compiler import Compiler, Request
    from octoflow.compiler.compiler import COMPILER_REQUEST, RUNTIME_REQUEST

    real = {SELFHOST: COMPILER_REQUEST, STDLIB: RUNTIME_REQUEST}
    request = real.get(name) or Request(str(path), pinned={str(path): path.read_bytes()})
    compiler = Compiler("gpu" if side == GPU else "cpu")
    compiler.runtime()
    started = time.perf_counter()
    reply = compiler.compile(request)
    seconds = time.perf_counter() - started
    if side == GPU and (compiler.statistics["fallbacks"] or not compiler.statistics["compiler_dispatches"]):
        raise NotMeasured("a pass fell back to the CPU")
    path.with_suffix(".wasm").write_bytes(reply.output)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Run(seconds, hashlib.sha256(reply.output).hexdigest(), peak, reply.phases, compiler.statistics)


def _make_native(path: Path) -> Run:
    from octoflow import engine

    wasm, started = path.with_suffix(".wasm").read_bytes(), time.perf_counter()
    engine.compile_module(wasm)
    return Run(time.perf_counter() - started)


def _serve(side: str, connection: Connection) -> None:
    if side == ONE_CORE:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    while job := connection.recv():
        path, name = job
        try:
            connection.send(_make_native(path) if side == CRANELIFT else _compile(side, path, name))
        except Exception as error:  # noqa: BLE001 - the sweep reports it, and goes on with the next program
            connection.send(str(error).partition("\n")[0] or repr(error))


class Worker:
    def __init__(self, side: str) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(side, theirs), daemon=True)
        self._process.start()
        theirs.close()

    def run(self, path: Path, name: str, seconds: float) -> Run:
        """After NotMeasured the worker is of no more use."""
        self._connection.send((path, name))
        try:
            answer = self._connection.recv() if self._connection.poll(seconds) else f"over {seconds:.3g} s"
        except EOFError:
            answer = "its process died"
        if isinstance(answer, Run):
            return answer
        raise NotMeasured(answer)

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._connection.close()
