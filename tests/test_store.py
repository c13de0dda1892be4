"""The `kernels` commands, and whole runs against a store that has something wrong with it."""

import ctypes
import json
import os
import random
import resource
import shutil
import subprocess
from pathlib import Path

import pytest

from octoflow import cache
from octoflow.compiler.toolchain import entry_names

LIBRARY = "kernel triple(a: [int]) -> int\n  return a[thread_id()] * 3\nend\n"
PROGRAM = 'use "parts/library"\nprint(triple([1, 2]))\n'
RIGHT = (0, "[3, 6]\n", "")


@pytest.fixture
def store(octoflow, tmp_path, monkeypatch):
    """A folder of entries that holds the toolchain alone."""
    entries = tmp_path / "store" / "octoflow-entries"
    entries.mkdir(0o700, parents=True)
    entries.parent.chmod(0o700)
    for name in entry_names():
        if (path := Path(cache.cache_root(), entries.name, name)).exists():
            shutil.copy(path, entries)
    monkeypatch.setenv("OCTOFLOW_CACHE", str(entries.parent))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (tmp_path / "app/parts").mkdir(parents=True)
    (tmp_path / "app/parts/library.flow").write_text(LIBRARY)
    (tmp_path / "app/main.flow").write_text(PROGRAM)
    return entries


def compiled(octoflow, *words, expected=RIGHT, **options):
    """The names of what a run had to compile, but for the driver's part."""
    assert octoflow(*words, "--trace", "trace.json", **options) == expected
    events = json.loads((octoflow.folder / "trace.json").read_text())
    return [event["name"] for event in events if event.get("cat") == "compile" and event["name"] != "driver"]


def listed(octoflow):
    return [each for each in json.loads(octoflow("kernels", "list", "--json")[1]) if each["origin"] != "toolchain"]


def test_a_run_finds_what_was_built_however_its_path_is_spelled(octoflow, store, lavapipe, tmp_path):
    assert (
        "triple: built for the CPU and llvmpipe" in octoflow("kernels", "build", "app/main.flow", "--device", "gpu")[1]
    )
    for path, device in (("app/main.flow", "cpu"), ("./app/main.flow", "gpu"), (tmp_path / "app/main.flow", "cpu")):
        assert compiled(octoflow, path, "--device", device) == []
    octoflow.folder /= "app"
    assert compiled(octoflow, "main.flow", "--device", "gpu") == []
    (tmp_path / "app/parts/library.flow").write_text(LIBRARY.replace("* 3", "* 4"))
    assert compiled(octoflow, "main.flow", expected=(0, "[4, 8]\n", ""))
    assert len({kernel["address"] for kernel in listed(octoflow)}) == 2, "an import is part of the address"


def test_an_error_names_files_as_this_run_spells_them(octoflow, store, tmp_path):
    (tmp_path / "app/parts/library.flow").write_text(LIBRARY.replace("thread_id()", "9"))
    assert octoflow("app/main.flow")[2].startswith("app/parts/library.flow:2:")
    octoflow.folder /= "app"
    errors = octoflow("main.flow")[2]
    assert errors.startswith("parts/library.flow:2:")
    assert "called from main.flow:2:" in errors


@pytest.mark.parametrize("load", ["rt_pipeline(text)", "rt_load_pipeline_from_bytes(octo_compile(text))"])
def test_a_built_kernel_is_found_by_a_program_that_compiles_its_text(octoflow, store, load):
    source = f'let text = read_file("app/parts/library.flow")\nprint(rt_dispatch({load}, [1, 2], 2))'
    octoflow("main.flow", source=source)
    assert compiled(octoflow, "main.flow", "--allow-read")
    assert octoflow("kernels", "build", "app/parts/library.flow")[0] == 0
    assert compiled(octoflow, "main.flow", "--allow-read") == []


def test_list_show_and_clean(octoflow, store, tmp_path):
    late = 'kernel loose(a) return a[thread_id()] end\nlet x: any = json_parse("[1]")\nloose(x)'
    (tmp_path / "late.flow").write_text(late)
    assert octoflow("late.flow")[0] == 0
    assert octoflow("app/main.flow") == RIGHT
    kernels = {kernel["name"]: kernel for kernel in listed(octoflow)}
    assert {name: kernel["origin"] for name, kernel in kernels.items()} == {"loose": "late", "triple": "program"}
    assert kernels["triple"]["id"] in octoflow("kernels", "list")[1]

    shutil.rmtree(tmp_path / "app")  # the store has its own copy of the source
    shown = octoflow("kernels", "show", "triple")[1]
    assert all(part in shown for part in (LIBRARY, "app/parts/library.flow:1", "OpEntryPoint", "int64"))
    assert "07230203" in octoflow("kernels", "show", kernels["loose"]["id"], env={"PATH": ""})[1]
    octoflow("kernels", "show", kernels["triple"]["address"], "-o", "triple.spv")
    subprocess.run(
        ["spirv-val", "--target-env", "vulkan1.2", "--scalar-block-layout", tmp_path / "triple.spv"], check=True
    )
    assert octoflow("kernels", "show", "../absent")[0] == 2

    assert octoflow("kernels", "clean")[1].startswith("Removed")
    assert listed(octoflow) == []
    assert octoflow("late.flow") == (0, "", ""), "the compiler is not built again"
    octoflow("kernels", "clean", "--all")
    assert list(store.iterdir()) == []


def test_every_damaged_entry_is_made_again(octoflow, store, lavapipe):
    toolchain, rng = set(store.iterdir()), random.Random(3)
    assert octoflow("app/main.flow", "--device", "gpu") == RIGHT
    damages = [lambda data: data[: len(data) // 2], lambda data: data[:9] + bytes([data[9] ^ 4]) + data[10:]]
    for damage in (*damages, lambda data: rng.randbytes(len(data))):
        for path in {*store.iterdir(), store.parent / "octoflow-tally"} - toolchain:
            path.write_bytes(damage(path.read_bytes()))
        assert listed(octoflow) == []
        assert compiled(octoflow, "app/main.flow", "--device", "gpu")
    assert compiled(octoflow, "app/main.flow", "--device", "gpu") == []


def test_a_full_disk_costs_only_time(octoflow, store):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    full = {"preexec_fn": fill_disk, "env": {"PYTHONDONTWRITEBYTECODE": "1"}}
    assert octoflow("app/main.flow", **full) == RIGHT
    status, _, errors = octoflow("kernels", "build", "app/main.flow", **full)
    assert (status, "has no room" in errors) == (1, True)
    assert not list(store.glob("*.part"))


def obey_permissions():
    """So that root does too: drops CAP_DAC_OVERRIDE from the process that is about to start."""
    ctypes.CDLL(None).prctl(24, 1, 0, 0, 0)


def test_a_read_only_store_is_still_read(octoflow, store, tmp_path):
    octoflow("kernels", "build", "app/main.flow")
    before = set(store.iterdir())
    for folder in (store, store.parent):
        folder.chmod(0o500)
    assert compiled(octoflow, "app/main.flow", preexec_fn=obey_permissions) == []
    (tmp_path / "other.flow").write_text("print([3, 6])")
    assert compiled(octoflow, "other.flow", preexec_fn=obey_permissions)
    assert compiled(octoflow, "other.flow", preexec_fn=obey_permissions) == []
    assert "read-only" in octoflow("kernels", "list", preexec_fn=obey_permissions)[1]
    assert set(store.iterdir()) == before


@pytest.mark.parametrize("shared", ["", ".."])
def test_a_store_that_others_can_write_is_not_read(octoflow, store, tmp_path, shared):
    shutil.copytree(store.parent, tmp_path / f"octoflow-cache-{os.geteuid()}")  # to spare the test a bootstrap
    octoflow("kernels", "build", "app/main.flow")
    (store / shared).chmod(0o777)
    assert "Cranelift" in compiled(octoflow, "app/main.flow")
    assert "other users can write" in octoflow("kernels", "list")[1]


def test_eight_cold_starts_at_once(octoflow, store):
    starts = [octoflow.start("app/main.flow", "--trace", f"{number}.json") for number in range(8)]
    assert [start.communicate(timeout=120) for start in starts] == [RIGHT[1:]] * 8
    assert sum(path.read_text().count("Cranelift") for path in octoflow.folder.glob("*.json")) == 1
    assert len(listed(octoflow)) == 1


def test_the_cap_is_a_setting(octoflow, store):
    assert "of 64 MiB used" in octoflow("kernels", "list", env={"OCTOFLOW_CACHE_SIZE": "64M"})[1]
    status, _, errors = octoflow("app/main.flow", env={"OCTOFLOW_CACHE_SIZE": "lots"})
    assert (status, errors) == (2, "octoflow: error: OCTOFLOW_CACHE_SIZE takes a size such as 512M or 2G, not 'lots'\n")
