"""How the compiler comes to exist: from stage 0, from the last good compiler, or from a wheel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from octoflow import cache
from octoflow.compiler import toolchain
from octoflow.compiler.toolchain import Toolchain

ROOT = Path(__file__).parent.parent


@pytest.fixture
def checkout(compiler, tmp_path):
    """A copy of the project with a prebuilt compiler, and no cache yet."""
    for folder in ("loader", "bootstrap", "octoflow", "stdlib", "selfhost"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    toolchain.write_prebuilt(tmp_path / "octoflow" / "compiler" / "prebuilt.bin")
    return tmp_path


def start(checkout, source):
    (checkout / f"{hash(source)}.flow").write_text(source)
    environment = os.environ | {"OCTOFLOW_CACHE": str(checkout / "cache")}
    command = [sys.executable, "-m", "loader", f"./{hash(source)}.flow"]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, cwd=checkout, env=environment, stdout=pipe, stderr=pipe, text=True)


def test_stage_1_and_stage_2_are_the_same_bytes(compiler):
    first = Toolchain(*toolchain.bootstrap())
    second = first.next_stage()
    assert second.runtime.wasm == first.runtime.wasm
    assert second.compiler.wasm == first.compiler.wasm
    assert toolchain.toolchain().has_same_code(first)


def test_cold_starts_at_once_then_an_edit_to_the_compiler(checkout):
    processes = [start(checkout, f"print({number} * 2)") for number in range(8)]
    assert [process.communicate(timeout=300) for process in processes] == [(f"{n * 2}\n", "") for n in range(8)]

    messages = checkout / "stdlib" / "suggest.flow"
    messages.write_text(messages.read_text().replace("did you mean", "could it be"))
    _, errors = start(checkout, "prnt(1)").communicate(timeout=300)
    assert errors.startswith("octoflow: the compiler's source has changed; rebuilding it\n./")
    assert "hint: could it be `print`?" in errors
    assert start(checkout, "print(1)").communicate(timeout=300) == ("1\n", "")


def test_stage_0_steps_in_for_a_last_good_compiler_that_fails(compiler, monkeypatch, tmp_path, capsys):
    good = toolchain.toolchain()
    monkeypatch.setenv("OCTOFLOW_CACHE", str(tmp_path))
    monkeypatch.setattr(toolchain, "_loaded", [])
    monkeypatch.setattr(toolchain, "bootstrap", lambda on_lap: (good.runtime, good.compiler))
    cache.write(toolchain._LAST_GOOD, b"old")
    cache.write("old.runtime", good.runtime.to_bytes().replace(b"\0asm", b"\0bad"))
    cache.write("old.compiler", good.compiler.to_bytes())
    assert toolchain.toolchain().has_same_code(good)
    progress = capsys.readouterr().err
    assert "the last good compiler cannot rebuild it" in progress
    assert progress.endswith("done: the compiler reproduces itself\n")
