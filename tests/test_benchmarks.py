"""The benchmarks run and their twins agree. Nothing here depends on a timing."""

import subprocess
import sys

from benchmarks import arrays, editing, loops
from benchmarks.gpu import calls
from benchmarks.latency import report as latency
from benchmarks.measure import PROGRAMS, ROOT, Settings
from benchmarks.sources import varied_source
from benchmarks.store import report as store
from octoflow.compiler import Request
from parity import syntax


def test_the_generated_source_is_varied_and_both_parsers_read_it_alike(compiler):
    source = varied_source(100_000)
    lines = [line for line in source.split(b"\n") if len(line) > 30]
    assert len(source) == 100_000
    assert len(set(lines)) > 0.99 * len(lines)
    dump = compiler.compile(Request("<varied>", text=source.decode(), emit="ast")).output
    assert syntax.dumped_tree(dump) == syntax.reference_tree(source)


def test_new_kernels_are_measured(compiler, monkeypatch):
    monkeypatch.setattr(latency, "find_spec", lambda _: None)
    monkeypatch.setattr(latency, "has_hardware_gpu", lambda: False)
    rows = list(latency.new_kernels(Settings(1, 0.1)))
    assert [row.ours.endswith(" ms") for row in rows] == [True, True, True, False]
    assert [row.peer for row in rows[1:3]] == ["Numba not measured", "Taichi not measured"]


def test_launches_and_memory_are_measured(compiler, lavapipe, monkeypatch):
    for module in (calls, store):
        monkeypatch.setattr(module, "has_hardware_gpu", lambda: True)
    settings = Settings(1, 0.002)
    assert [row.ours.split()[1] for row in calls.launches(settings)] == ["µs"] * 2 + ["GB/s"] * 3
    assert [row.ours.split()[1] for row in store.fresh_arrays(settings)] == ["MiB"] * 3


def test_every_program_is_measured_and_lavapipe_is_no_gpu(compiler, lavapipe):
    rows = ["numeric", "objects", "collections", "memory", "parse", "queries", "--scale", "0.005", "--repeats", "1"]
    table = subprocess.check_output([sys.executable, "-m", "benchmarks", *rows], cwd=ROOT, text=True)
    assert all(f" {path.stem} " in table for path in PROGRAMS.glob("*.flow") if path.stem != "garbage")
    assert "Memory while making garbage" in table
    assert "no hardware GPU" in table
    assert table.count("DuckDB") == 2


def test_array_expressions_agree_with_their_peers(compiler):
    rows = [*arrays.fused(Settings(1, 0.01)), *arrays.single(Settings(1, 0.1))]
    assert {row.peer.split()[0] for row in rows} == {"NumPy", "numexpr"}


def test_loops_agree_with_numba(compiler):
    assert [row.peer.split()[0] for row in loops.loops(Settings(1, 0.001))] == ["Numba"] * 6 + ["prange"] * 6


def test_diagnostics_are_timed_on_source_with_and_without_annotations(compiler):
    assert "-> " in editing.source_of(200, True)
    assert "-> " not in editing.source_of(200, False)
    assert [row.ours.split()[1] for row in editing.editing(Settings(1, 0.04))] == ["ms"] * 2
