"""Reads the manual's examples, and runs them as a reader would: a page's blocks in order, in one folder.

    After a line that ends in `name.ext`:   The block is saved as that file. A `diff` is applied to it, as are the next.
    flow, python    It runs. The comments after its prints, if it has any, are its whole output.
    sh              Each line runs, and must succeed.
    `$ command`     Each runs, and the lines below it are its output and errors. Seconds and MiB may differ.
    `flow 1> entry` The same, for the REPL.
"""

import io
import os
import re
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import stdlib_harness
from media_samples import scene, write_video
from PIL import Image

from octoflow.permissions import Permissions
from octoflow.services import Bridge

ROOT = Path(__file__).parent.parent
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.S | re.M)

_NUMBERS = "".join(f"{100 + (n * 7) % 23}\n" for n in range(60))
# The files that examples speak of without showing them.
SAMPLES = {
    "sales.csv": "city,price,qty,unit price\nOslo,3.5,4,1\nRome,12,1,2\nLima,11.5,2,3\nRome,14,3,4\n",
    "cities.csv": "city,country\nOslo,Norway\nRome,Italy\n",
    "trades.csv": "symbol,price,qty\nA,2.5,100\nB,4,0\nA,3,200\n",
    "prices.csv": _NUMBERS,
    "p.csv": _NUMBERS,
    "sensor.csv": "at,value\n1,2.5\n2,3.5\n",
    "data/2024.csv": _NUMBERS,
    "film.cube": "LUT_1D_SIZE 2\n0 0 0\n1 0.9 0.8\n",
    "smooth.json": '{"inputs": {"p": "p.csv"}, "steps": [{"op": "abs"}], "outputs": {"result": "out.csv"}}',
    **dict.fromkeys(("report.flow", "main.flow", "draft.flow", "src/part.flow"), "print(sum(range(10) * 2))\n"),
}


@dataclass
class Block:
    kind: str
    text: str
    file: str  # that it is saved as, or applied to
    heading: str
    line: int


def blocks_of(page):
    text, blocks = PAGES[page].read_text(), []
    for found in FENCE.finditer(text):
        kind, before = found[1], text[: found.start()]
        named = re.search(r"`([\w/.-]+\.\w+)`:\s+\Z", before[-200:])
        file = named[1] if named else blocks[-1].file if blocks and kind == blocks[-1].kind == "diff" else ""
        kind = "console" if found[2].startswith("$ ") else "repl" if found[2].startswith("flow 1> ") else kind
        heading = re.findall(r"^#+ (.*)", FENCE.sub("", before), re.M)[-1]
        blocks.append(Block(kind, found[2], file, heading, before.count("\n") + 1))
    return blocks


def commands_of(block):
    """Each with its output, if the block shows that."""
    if block.kind == "sh":
        return [(line, None) for line in block.text.replace("\\\n", "").splitlines() if line]
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.text, re.M)


def _lines(text):
    return [line.rstrip() for line in re.sub(r"\b[\d.]+ (s|MiB)$", "some", text, flags=re.M).rstrip().splitlines()]


def _assert_stated(output, source, comment):
    if stated := re.findall(rf"^\s*print\w*\(.*\) +{comment} (.*)", source, re.M):
        assert _lines(output) == stated


class Reader:
    """Works in the current folder."""

    def __init__(self, programs):
        """`programs` is an empty folder, for the commands `octoflow` and `python`."""
        for name, words in {"octoflow": "-m loader", "python": ""}.items():
            (programs / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" {words} "$@"\n')
            (programs / name).chmod(0o755)
        self.environment = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
        self.environment["OCTOFLOW_ENDPOINT"] = ""
        self.variables = {}
        shutil.copytree(ROOT / "examples", "examples")
        for name, text in SAMPLES.items():
            self.save(name, text)
        Image.fromarray(scene(16, 16, 4)).save("logo.png")
        write_video("in.mp4", times=range(2))

    def save(self, name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)

    def patch(self, name, diff):
        lines, text = diff.splitlines(keepends=True), Path(name).read_text()
        old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        assert text.count(old) == 1, f"{name} should have this once:\n{old}"
        self.save(name, text.replace(old, new))

    def flow(self, source, in_library=False):
        output = bytearray()
        bridge = Bridge(Permissions.from_grants(["read=.", "write=.", "ffi"]), [])
        stdlib_harness.run(source, bridge, output.extend, native=True, in_library=in_library)
        _assert_stated(output.decode(), source, "//")

    def endless_flow(self, source):
        """Gives the first line that it prints."""
        self.save("endless.flow", source)
        with self._start("exec octoflow endless.flow --allow-read=. --allow-net=127.0.0.1 --timeout 120") as process:
            try:
                return process.stdout.readline()
            finally:
                process.kill()

    def python(self, source):
        with redirect_stdout(io.StringIO()) as output:
            exec(source, self.variables)
        _assert_stated(output.getvalue(), source, "#")

    def repl(self, transcript):
        prompt = re.compile(r"^(?:flow \d+>| +\.\.\.) (.*\n)", re.M)
        _, output = self.shell("octoflow repl", "".join(prompt.findall(transcript)))
        assert _lines(output) == _lines(prompt.sub("", transcript))

    def command(self, command, shown):
        assert not re.search("://|--local|--allow-net", command), f"this may use the network: {command}"
        status, output = self.shell(command)
        if shown is None:
            assert status == 0, f"{command}\n{output}"
        else:
            assert _lines(output) == _lines(shown), command

    def shell(self, command, typed=""):
        with self._start(command) as process:
            try:
                output = process.communicate(typed, timeout=600)[0]
            finally:
                process.kill()
        return process.returncode, output

    def _start(self, command):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        words = ["bash", "-o", "pipefail", "-c", command]
        return subprocess.Popen(words, env=os.environ | self.environment, text=True, **streams)
