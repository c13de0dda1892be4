"""A program's output and exit status: under stage 0, natively, and with its kernels on Vulkan.

Each run is a process of its own in an empty folder. A line `// options: ...` in the program adds to its command line,
and `// native only` leaves out stage 0, which has no tables or streams.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from parity.compare import Mismatch, compare, lines

ROOT = Path(__file__).resolve().parent.parent
WAYS = {"stage 0": ["--bootstrap"], "native": ["--device", "cpu"], "Vulkan": ["--device", "gpu"]}


@dataclass(frozen=True)
class Outcome:
    output: bytes
    status: int
    errors: str
    statistics: dict[str, int]

    @property
    def failing_line(self) -> str:
        """`file:line` of a diagnostic. Anything else on stderr, such as the validation layer's words, stays whole."""
        place = re.match(r"(.*?:\d+):\d+: error", self.errors)
        return place[1] if place else self.errors


def run(path: Path, way: str) -> Outcome:
    options = " ".join(re.findall(r"^// options:(.*)", path.read_text(errors="replace"), re.MULTILINE)).split()
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OCTOFLOW_VALIDATE": "1"}
    with tempfile.TemporaryDirectory() as folder:
        home, stats = Path(folder, "home"), Path(folder, "stats.json")
        home.mkdir()
        command = [sys.executable, "-m", "loader", str(path.resolve()), *WAYS[way], "--stats", str(stats), *options]
        done = subprocess.run(command, cwd=home, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
        statistics = json.loads((stats.exists() and stats.read_text()) or "{}")
    return Outcome(done.stdout, done.returncode, done.stderr.decode(errors="replace"), statistics)


def is_native_only(path: Path) -> bool:
    return "// native only" in path.read_text(errors="replace").splitlines()


def compare_runs(path: Path) -> list[Mismatch]:
    ways = [way for way in WAYS if way != "stage 0" or not is_native_only(path)]
    name, outcomes = os.path.relpath(path), {way: run(path, way) for way in ways}
    if all(outcome.status == 2 and outcome.errors for outcome in outcomes.values()):
        return []  # refused; the wording is the compiler's own
    return [
        *compare(name, "output", "line", {way: lines(each.output) for way, each in outcomes.items()}),
        *compare(name, "exit status", "value", {way: [str(each.status)] for way, each in outcomes.items()}),
        *compare(name, "failing line", "place", {way: [each.failing_line] for way, each in outcomes.items()}),
    ]
