"""Measures each program on each side, the most telling ones first, until that side's share of the time is spent."""

import os
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.generate import SHAPES, SMALLEST, generate
from benchmarks.measure import ROOT, NotMeasured
from benchmarks.scaling.worker import ALL_CORES, CRANELIFT, GPU, ONE_CORE, SELFHOST, STDLIB, Run, Worker

VARIED = "varied"
MILLION_LINES = 37 << 20  # bytes of a varied program
_SKEWED = 1 << 20
_WARM = 256 << 10
_SHARES = {ALL_CORES: 0.2, ONE_CORE: 0.3, GPU: 0.25, CRANELIFT: 0.1}  # the rest is for generating
_START_SECONDS = 300  # a side's first warming up is not part of its share
_ROOM_FOR_LIBRARY = 1 << 20
_REAL_PROGRAMS = (SELFHOST, STDLIB)


@dataclass
class Program:
    name: str  # a shape, or a folder of real code
    size: int
    lines: int = 0
    runs: dict[str, Run] = field(default_factory=dict)  # the best on each side
    missing: dict[str, str] = field(default_factory=dict)  # why a side has none


@dataclass
class Sweep:
    device: str  # empty without a hardware GPU
    cores: int
    programs: list[Program]
    first_seconds: dict[str, float] = field(default_factory=dict)  # a new process's first, small compilation

    def varied(self, *sides: str) -> list[Program]:
        """By size, those that were measured on all these sides."""
        chosen = [each for each in self.programs if each.name == VARIED and all(side in each.runs for side in sides)]
        return sorted(chosen, key=lambda program: program.size)


def hardware_device() -> str:
    """If there is one, `--compile-on gpu` prefers it to any software device."""
    from octoflow.vulkan import list_devices

    return next((device.name for device in list_devices() if device.kind != "software" and not device.problem), "")


def _real_program(name: str) -> Program:
    from octoflow.compiler import Compiler

    paths = ROOT.glob("selfhost/**/*.flow") if name == SELFHOST else map(Path, Compiler("cpu").runtime().paths())
    text = b"".join(path.read_bytes() for path in paths)
    return Program(name, len(text), text.count(b"\n"))


def _programs(scale: float, skewed: bool) -> list[Program]:
    from octoflow.compiler.sources import MAX_SOURCE_BYTES

    def scaled(size: int) -> int:
        return min(max(round(size * scale), SMALLEST), MAX_SOURCE_BYTES - _ROOM_FOR_LIBRARY)

    small = [SMALLEST * 4**power for power in range(7) if SMALLEST * 4**power < scaled(MILLION_LINES)]
    programs = [Program(VARIED, size) for size in (*small, scaled(MILLION_LINES))]
    programs[1:1] = map(_real_program, _REAL_PROGRAMS)
    programs += [Program(shape, scaled(_SKEWED)) for shape in SHAPES if shape != VARIED and skewed]
    large = {scaled(size << 20) for size in (16, 100, 256)} - {program.size for program in programs}
    return programs + [Program(VARIED, size) for size in sorted(large)]


class _Side:
    def __init__(self, side: str, sweep: Sweep, folder: Path, seconds: float) -> None:
        self._side = side
        self._sweep = sweep
        self._folder = folder
        self._budget = self._left = seconds
        self._worker: Worker | None = None

    def _path(self, program: Program) -> Path:
        path = self._folder / f"{program.name.strip('/')}-{program.size}.flow"
        if not program.lines:
            text = generate(program.size, program.name)
            program.lines = text.count("\n") + 1
            path.write_text(text)
        return path

    def _check_that_it_fits(self, program: Program) -> None:
        """Going by the largest varied program so far."""
        if self._side == CRANELIFT and (not program.runs or program.name not in (VARIED, *_REAL_PROGRAMS)):
            raise NotMeasured("")
        seconds, memory = 0.0, 0.0
        for known in self._sweep.varied(self._side)[-1:]:
            if known.size >= _SKEWED:
                run, growth = known.runs[self._side], program.size / known.size
                seconds, memory = run.seconds * growth, run.peak_bytes * growth
        if seconds >= self._left:
            raise NotMeasured("no time left")
        if memory > 0.8 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
            raise NotMeasured("too little memory")

    def _start(self) -> Worker:
        """A driver compiles each of the compiler's kernels at its first use, and a small program uses only some."""
        self._worker, programs = Worker(self._side), self._sweep.programs
        is_restart, started = self._side in self._sweep.first_seconds, time.perf_counter()
        warming = [
            each for each in programs if each.name in _REAL_PROGRAMS or (each.name == VARIED and each.size <= _WARM)
        ]
        try:
            for program in warming if self._side == GPU else programs[:1]:
                run = self._worker.run(self._path(program), program.name, self._left if is_restart else _START_SECONDS)
                self._sweep.first_seconds.setdefault(self._side, run.seconds)
        finally:
            self._left -= is_restart * (time.perf_counter() - started)
        return self._worker

    def _run(self, program: Program) -> Run:
        worker, path = self._worker or self._start(), self._path(program)
        limit = self._left if program.name == VARIED else min(self._left, self._budget / 4)
        started = time.perf_counter()
        try:
            return worker.run(path, program.name, max(limit, 0))
        finally:
            self._left -= time.perf_counter() - started

    def measure(self, program: Program, repeats: int) -> None:
        """The best run counts. The first has to grow the heap, so there are more while the time allows."""
        try:
            self._check_that_it_fits(program)
        except NotMeasured as reason:
            program.missing[self._side] = str(reason)
            return
        try:
            program.runs[self._side] = best = self._run(program)
            for done in range(1, repeats + 1):
                if best.seconds > (self._left / 2 if done == 1 else self._budget / 20):
                    break
                program.runs[self._side] = best = min(best, self._run(program), key=lambda run: run.seconds)
        except NotMeasured as reason:
            program.missing[self._side] = str(reason)
            self.close()
            if self._side not in self._sweep.first_seconds:  # it cannot even start
                self._left = 0

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None


def measure(seconds: float, repeats: int, scale: float = 1, skewed: bool = True) -> Sweep:
    from octoflow.compiler import Compiler, Request

    Compiler("cpu").compile(Request("<empty>", text=""))  # so that no side has to build the compiler
    sweep = Sweep(hardware_device(), len(os.sched_getaffinity(0)), _programs(scale, skewed))
    with tempfile.TemporaryDirectory() as folder:
        for name, share in _SHARES.items():
            if name == GPU and not sweep.device:
                continue
            side = _Side(name, sweep, Path(folder), seconds * share)
            try:
                for program in sweep.programs:
                    side.measure(program, repeats)
                    if sys.stderr.isatty():
                        print(f"\r{name}: {program.name}, {program.size:,} bytes\x1b[K\r", end="", file=sys.stderr)
            finally:
                side.close()
    for program in sweep.programs:
        if len({run.digest for side, run in program.runs.items() if side != CRANELIFT}) > 1:
            raise NotMeasured(f"the sides disagree on the Wasm of {program.name}, {program.size} bytes")
    return sweep
