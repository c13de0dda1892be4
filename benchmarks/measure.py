"""What every benchmark uses: running a process, and the row of the table that it gives."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "benchmarks" / "programs"


class NotMeasured(Exception):
    """There is no honest figure to give."""


@dataclass(frozen=True)
class Settings:
    repeats: int
    scale: float  # of every problem's size


@dataclass(frozen=True)
class Row:
    work: str
    ours: str = ""
    peer: str = ""
    result: str = ""
    target: str = ""
    met: bool | None = None


@dataclass(frozen=True)
class Finished:
    lines: list[str]
    seconds: float
    peak_bytes: int


def python(*words: object, folder: Path = ROOT, **environment: str) -> Finished:
    """Run this Python to its end."""
    command, started = [sys.executable, *map(str, words)], time.perf_counter()
    with subprocess.Popen(
        command, cwd=folder, env=os.environ | environment, stdout=subprocess.PIPE, text=True
    ) as child:
        lines = list(child.stdout or ())
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise NotMeasured(f"{' '.join(command)} ended with status {child.returncode}")
    return Finished(lines, time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def has_hardware_gpu() -> bool:
    from octoflow.kernels.offload import shared_device

    return shared_device("auto") is not None


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms"
