"""Apps. tests/apps/format-1.base64 was built from tests/apps/shop when that format was made, and is never rebuilt."""

import base64
import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest

from octoflow import app
from octoflow.compiler import CompileError, Compiler, Placement, Request
from octoflow.compiler.compiler import RUNTIME_REQUEST
from octoflow.kernels import KernelOptions
from octoflow.permissions import Permissions
from octoflow.run import run_unit
from octoflow.services import Bridge

APPS = Path(__file__).parent / "apps"
STORED = base64.b64decode((APPS / "format-1.base64").read_text())
XS = np.arange(100000) / 1000
OUTPUT = f"{round((2 * XS / (1 + XS)).sum())}\n[2, 4]\n[1, 3]\n{99999**2} kg // 1\\2\n1\n"


def run(compiler, path, data):
    path.write_bytes(data)
    output = bytearray()
    unit = compiler.unit(app.open_app(Request(str(path))))
    run_unit(compiler, unit, Bridge(Permissions(), []), output.extend, KernelOptions("cpu"))
    return output.decode()


def contents(data):
    return json.loads(zlib.decompress(data[len(app.framed(b"")) :]))


def test_an_app_runs_without_its_sources(octoflow, lavapipe, tmp_path):
    shutil.copytree(APPS, tmp_path / "private")
    assert octoflow("build", tmp_path / "private/shop/main.flow", "--emit", "app", "-o", "shop") == (0, "", "")
    shutil.rmtree(tmp_path / "private")
    held = json.dumps(contents((tmp_path / "shop").read_bytes()))
    assert not any(secret in held for secret in ("CONFIDENTIAL", "private", "x * RATE"))
    for decoy in ("main", "testing", "units"):
        (tmp_path / f"{decoy}.flow").write_text("not the program\n" * 50)

    assert octoflow("shop", "-I", ".", "--", "fail") == (
        1,
        OUTPUT,
        "shop/lib/prices.flow:8:22: error[runtime]: index 3 is out of bounds for length 2\n"
        "  called from shop/main.flow:35:3\n",
    )
    status, output, errors = octoflow("./shop", "--device", "gpu", "--explain", "--", "read")
    assert (status, output) == (1, OUTPUT)
    assert "needs --allow-read" in errors
    assert "shop/main.flow:25: the loop ran as a kernel" in errors
    assert "ran on the CPU" not in errors
    assert errors.count("ran on llvmpipe") >= 4
    assert octoflow("shop", "--bootstrap")[0] == 2
    (tmp_path / "shop").write_bytes(b"")
    assert "the app is truncated" in octoflow("shop")[2]


def test_a_stored_app_runs_on_this_runtime_and_on_one_laid_out_otherwise(compiler, tmp_path):
    assert run(compiler, tmp_path / "old.app", STORED) == OUTPUT

    class Upgraded(Compiler):
        """Each of the runtime's globals, literals and table slots is elsewhere."""

        def runtime(self):
            self._runtime = self._runtime or self.unit(RUNTIME_REQUEST.changed(placement=Placement(0, 3 << 16, 0, 9)))
            return self._runtime

    assert Upgraded("cpu").runtime().static_stop != compiler.runtime().static_stop
    assert run(Upgraded("cpu"), tmp_path / "old.app", STORED) == OUTPUT


def test_modules_of_one_name_stay_apart(compiler, tmp_path):
    files = {"own/main": "use part\nuse other", "own/part": "print(1)", "far/other": "use part", "far/part": "print(2)"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.flow").write_bytes(f"\ufeff\t{text}".replace("\n", "\r\n").encode())
    data, _ = app.build_app(compiler, Request(str(tmp_path / "own/main.flow"), include=[str(tmp_path / "far")]))
    assert run(compiler, tmp_path / "a.app", data) == "1\n2\n"


def test_source_made_at_run_time_finds_the_packed_modules(compiler, tmp_path):
    shutil.copytree(APPS, tmp_path / "private")
    source = r"""
        use "lib/prices"
        use "stdlib/compiler/api"
        let text = "use \"lib/prices\" kernel k(a: [int]) -> int return with_tax(a[thread_id()]) end"
        print(rt_dispatch(rt_load_pipeline_from_bytes(octo_compile(text)), [4], 1))
        print_raw(compile_and_run_gpu("use \"lib/prices\" print(with_tax(5))", []).output)"""
    data, _ = app.build_app(compiler, Request(str(tmp_path / "private/shop/other.flow"), text=source))
    shutil.rmtree(tmp_path / "private")
    assert run(compiler, tmp_path / "a.app", data) == "[8]\n10\n"


def test_any_damage_is_refused(tmp_path):
    def complaint(data):
        (tmp_path / "a.app").write_bytes(data)
        with pytest.raises(CompileError, match=r"a\.app:1:1: error\[bad-app]") as refusal:
            app.open_app(Request(str(tmp_path / "a.app")))
        return str(refusal.value)

    for at in range(1, len(STORED), 7):
        assert "truncated" in complaint(STORED[:at])
        complaint(STORED[:at] + bytes([STORED[at] ^ 4]) + STORED[at + 1 :])
    assert "damaged" in complaint(STORED + b"\n")
    assert "newer OctoFlow" in complaint(app.framed(b"anything", app.FORMAT + 1))

    module = {"name": "a.flow", "links": {}, "tokens": []}
    faults = [{"name": "../a.flow"}, {"name": "/a.flow"}, {"name": 1}, {"links": {"b": "../b"}}, {"links": {"b": 9}}]
    faults += [{"tokens": [1 << 40, 0, 0]}, {"tokens": [0, 0]}, {"tokens": [0, 0.5, 0]}, {"tokens": [0, 0, 1]}]
    for payload in [[], {"words": [], "modules": []}, *({"words": ["x"], "modules": [module | f]} for f in faults)]:
        assert "make no sense" in complaint(app.framed(zlib.compress(json.dumps(payload).encode())))


def test_an_app_cannot_link_to_the_library_s_hidden_modules(compiler, tmp_path):
    changed = contents(STORED)
    changed["modules"][0]["links"]["testing"] = "runtime/intrinsics.flow"
    with pytest.raises(CompileError, match=r"main\.flow:4:5: error"):
        run(compiler, tmp_path / "a.app", app.framed(zlib.compress(json.dumps(changed).encode())))


def test_a_failed_build_destroys_nothing(octoflow, tmp_path):
    (tmp_path / "part.flow").write_text("let n = 1")
    (tmp_path / "old.app").write_bytes(STORED)
    assert octoflow("build", "main.flow", "--emit", "app", "-o", "part.flow", source="use part")[0] == 2
    assert octoflow("build", "main.flow", "--emit", "app", "-o", "old.app", source="print(nothing)")[0] == 2
    assert (tmp_path / "part.flow").read_text() == "let n = 1"
    assert (tmp_path / "old.app").read_bytes() == STORED
