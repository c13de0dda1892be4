"""The generated programs, and the sweep of compile time against size. Nothing here depends on a timing."""

import re
import subprocess
import sys

import pytest

from benchmarks.generate import SHAPES, generate
from benchmarks.measure import ROOT
from benchmarks.scaling.report import break_even, rows
from benchmarks.scaling.sweep import MILLION_LINES, Program, Sweep
from benchmarks.scaling.worker import ALL_CORES, GPU, ONE_CORE, Run


@pytest.mark.parametrize("shape", SHAPES)
def test_a_generated_program_prints_the_checksum_that_stage_0_does(octoflow, shape):
    size = 4000 if shape == "nesting" else 40_000  # Python, and so stage 0, nests no more than 20 loops
    status, checksum, errors = octoflow("main.flow", source=generate(size, shape))
    assert (status, errors) == (0, "")
    assert int(checksum) > 0
    assert octoflow("main.flow", "--bootstrap") == (0, checksum, "")


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("size", [1024, 100_000])
def test_a_generated_program_has_its_size_and_reaches_every_function(shape, size):
    source = generate(size, shape)
    assert len(source.encode()) == size
    assert len(source.rstrip()) > size - 1000
    assert source == generate(size, shape) != generate(size, shape, seed=1)
    declarations, top_level = source.split("var checksum")
    reached = set(re.findall(r"(\w+)\(", top_level))
    functions = re.split(r"\b(?:fn|kernel) (\w+)", declarations)[1:]
    for name, body in reversed(list(zip(functions[::2], functions[1::2], strict=True))):  # callers come later
        assert name in reached
        reached.update(re.findall(r"(\w+)\(", body))


def sweep_of(times):
    programs = [
        Program("varied", size, size // 38, {ONE_CORE: Run(one), ALL_CORES: Run(many), GPU: Run(gpu)})
        for size, (one, many, gpu) in times.items()
    ]
    return Sweep("a card", 16, programs)


def test_the_break_even_is_where_the_gpu_gets_ahead_for_good():
    sweep = sweep_of({100: (2, 2, 1), 1000: (1, 1, 2), 4000: (4, 1, 2), 16000: (16, 3, 4)})
    assert break_even(sweep, ONE_CORE) == pytest.approx(2000)
    assert break_even(sweep, ALL_CORES) is None


@pytest.mark.parametrize(("one_core", "gpu", "met"), [(2, 0.15, True), (1, 0.15, False), (9, 0.25, False)])
def test_the_gpu_must_meet_both_the_time_and_the_ratio(one_core, gpu, met):
    (row,) = (row for row in rows(sweep_of({MILLION_LINES: (one_core, 1, gpu)})) if "a card" in row.work)
    assert row.met is met


def test_a_sweep_is_saved_and_drawn_and_lavapipe_is_no_gpu(compiler, lavapipe, tmp_path):
    def scaling(*words):
        return subprocess.check_output([sys.executable, "-m", "benchmarks.scaling", *words], cwd=ROOT, text=True)

    tables = scaling("--scale", "0.0005", "--repeats", "0", "--save", tmp_path / "sweep.json")
    assert "no hardware GPU" in tables
    assert all(re.search(rf"\| {name} .* ms .* ms ", tables) for name in (*SHAPES, "selfhost/", "stdlib/"))
    assert scaling("--load", tmp_path / "sweep.json", "--chart", tmp_path / "chart.svg") == tables
    assert "Cranelift" in (tmp_path / "chart.svg").read_text()
