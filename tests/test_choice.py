"""Where `--compile-on auto` compiles, on computers whose devices take made-up times."""

from types import SimpleNamespace
from uuid import uuid4

import pytest

from octoflow.compiler import InternalError, Request, choice
from octoflow.kernels import costs

MIB = 1 << 20
FUNCTIONS = b"\nfn f() return 1 end".ljust(1024)


class Computer:
    """Its CPU takes a second for each MiB. Its GPU takes `gpu_rate`, after five seconds to start."""

    def __init__(self, monkeypatch):
        self.gpu_rate, self.has_gpu, self.looks, self.now = 0.1, True, 0, 0.0
        clock, version = SimpleNamespace(perf_counter=lambda: self.now), uuid4().hex
        for module in (choice, costs):
            monkeypatch.setattr(module, "time", clock)
        monkeypatch.setattr(choice, "fingerprint", lambda: version)
        monkeypatch.setattr(choice, "_hardware_is_there", self._look)
        self._monkeypatch = monkeypatch

    def _look(self):
        self.looks += 1
        return self.has_gpu

    def process(self, *sizes, compile_on="auto", piece=FUNCTIONS):
        """Compiles sources of so many MiB in a new process, and gives the first letters of the devices tried."""
        self._monkeypatch.setattr(choice, "_forgone", [0.0])
        self._monkeypatch.setattr(choice, "_is_started", [False])
        tried = []

        def attempt(device):
            started = self.now
            if device == "gpu" and "g" not in tried:
                with costs.preparing:
                    self.now += 5
            tried.append(device[0])
            if device == "gpu" and self.gpu_rate is None:
                raise InternalError("the device was lost", [])
            self.now += size * (self.gpu_rate if device == "gpu" else 1)
            return SimpleNamespace(phases={"all": self.now - started})

        for size in sizes:
            choice.Choice(piece * (size * MIB // len(piece)), "wasm").run(compile_on, attempt)
        return "".join(tried)


@pytest.fixture
def computer(monkeypatch):
    return Computer(monkeypatch)


def test_a_gpu_is_tried_once_the_cpu_has_worked_long_and_kept_if_it_pays(computer):
    assert [computer.process(16) for _ in range(6)] == [*"cccggg"]


def test_a_slow_gpu_is_tried_only_once(computer):
    computer.gpu_rate = 3
    assert computer.process(*[16] * 9) == "cccgccccc"


def test_starting_must_be_earned_in_each_process(computer):
    computer.process(1, compile_on="cpu")
    for _ in range(12):
        computer.process(1, compile_on="gpu")
    assert computer.process(*[1] * 8) == "cccccggg"


def test_without_a_gpu_it_seldom_looks(computer):
    computer.has_gpu = False
    assert (computer.process(*[16] * 8), computer.looks) == ("c" * 8, 2)


def test_a_giant_function_stays_on_the_cpu(computer):
    assert computer.process(*[16] * 5).endswith("g")
    assert computer.process(16, piece=b"f(1)\n") == "c"


def test_the_cpu_takes_over_from_a_gpu_that_fails(computer):
    computer.gpu_rate = None
    assert computer.process(*[16] * 8) == "cccgccccc"


def test_a_large_source_is_timed_for_later_processes(compiler):
    text = FUNCTIONS * 1024
    compiler.compile(Request("main.flow", text.decode(), emit="syntax"))
    assert choice.Choice(text, "syntax")._estimate("cpu") > 0
