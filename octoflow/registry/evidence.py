"""A module's tests and benchmarks, on the CPU and on a Vulkan device, as its release records them."""

from __future__ import annotations

import os
import platform
from collections.abc import Callable
from dataclasses import replace
from statistics import median

from octoflow.compiler import Request
from octoflow.folders import flow_files
from octoflow.kernels import KernelOptions
from octoflow.kernels.offload import shared_device
from octoflow.registry.release import RegistryError
from octoflow.testing import NoTests, Outcome, Suite, is_test_file
from octoflow.vulkan import list_devices

Record = dict[str, object]


class TestsFailed(Exception):
    """The message has each failure's report."""


def tests_of(suite: Suite, path: str, named: list[str]) -> list[str]:
    """The test files that are named, or else those under the module's folder that import it."""

    def uses_module(file: str) -> bool:
        found = suite.compiler.compile(Request(file, aim="check", emit="names")).links.values()
        return os.path.realpath(path) in map(os.path.realpath, found)

    files = flow_files(named or [os.path.dirname(path) or os.curdir], is_test_file)
    if using := list(filter(uses_module, files)):
        return files if named else using
    name = os.path.basename(path).removesuffix(".flow")
    raise RegistryError(f"no test uses {path}: write functions named test_* in {name}_test.flow, after `use {name}`")


def gather(suite: Suite, files: list[str], say: Callable[[str], object]) -> Record:
    """`suite.kernels` names the device, if any. Raises TestsFailed."""
    cpu = _Side(suite, files, "cpu", "the CPU")
    on_cpu: Record = {"machine": platform.machine(), "cores": os.cpu_count(), "passed": len(cpu.tests())}
    say(f"tests on the CPU: {on_cpu['passed']} passed")
    sides = {"cpu": cpu}
    choice = "gpu" if suite.kernels.device == "auto" else suite.kernels.device
    if suite.kernels.device == "auto" and not list_devices():
        say("tests on a device: NOT RUN, since this machine has no Vulkan device")
        on_device: Record = {"name": None, "passed": 0, "ran_on_device": 0, "fell_back": 0}
    else:
        device = shared_device(choice)
        assert device
        name = device.name + ("" if device.is_hardware else ", a software device")
        sides["device"] = _Side(suite, files, choice, name)
        places = [place for _, place in sides["device"].tests()]
        ran, fell_back = places.count("device"), places.count("fallback")
        on_device = {"name": device.name, "is_hardware": device.is_hardware, "passed": len(places)}
        on_device |= {"ran_on_device": ran, "fell_back": fell_back}
        counts = f"{ran} ran on it, {fell_back} fell back to the CPU, {len(places) - ran - fell_back} sent it no work"
        say(f"tests on {name}: {len(places)} passed; {counts}")
    return {"tests": {"cpu": on_cpu, "device": on_device}, "benchmarks": _benchmarks(sides, say)}


def _benchmarks(sides: dict[str, _Side], say: Callable[[str], object]) -> Record:
    """A device has a figure only for what ran on it with no fallback."""
    figures: dict[tuple[str, str], Record] = {}
    for kind, side in sides.items():
        for outcome, place in side.timings():
            if kind == "cpu" or place == "device":
                seconds, runs = median(outcome.timings), len(outcome.timings)
                figures.setdefault((outcome.path, outcome.name), {})[kind] = {"median_seconds": seconds, "runs": runs}
                say(f"{outcome.name} on {side.name}: {seconds * 1000:.3f} ms, the median of {runs}")
    home = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path, _ in figures])
    return {f"{os.path.relpath(path, home).replace(os.sep, '/')} {name}": own for (path, name), own in figures.items()}


class _Side:
    """Each outcome comes with where its work ran: "device", "fallback" or "cpu"."""

    def __init__(self, suite: Suite, files: list[str], device: str | int, name: str) -> None:
        self.name = name
        self._suite = replace(suite, kernels=KernelOptions(device, suite.kernels.quota))
        self._files = files

    def tests(self) -> list[tuple[Outcome, str]]:
        return self._run(self._suite)

    def timings(self) -> list[tuple[Outcome, str]]:
        """Of the functions named bench_*, or else of the tests."""
        try:
            return self._run(replace(self._suite, prefix="bench_", is_timed=True))
        except NoTests:
            return self._run(replace(self._suite, is_timed=True))

    def _run(self, suite: Suite) -> list[tuple[Outcome, str]]:
        counters, found = suite.kernels.counters, []
        counters.dispatches = counters.fallbacks = 0
        for outcome in suite.run(self._files):
            found.append((outcome, "fallback" if counters.fallbacks else "device" if counters.dispatches else "cpu"))
            counters.dispatches = counters.fallbacks = 0
        if failed := [f"FAIL on {self.name}: {own.path} {own.name}\n{own.failure}" for own, _ in found if own.failure]:
            raise TestsFailed("\n\n".join(failed))
        return found
