"""Finds and runs the tests that are written in .flow. stdlib/compiler/runner_support.flow is the program's side.

A file's tests are compiled once, under a script that uses the file and calls one of them. Each then runs in a machine
of its own, so it has fresh globals, and nothing that it does to its memory can reach another.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from bootstrap.errors import FlowExit, FlowFault
from octoflow import failures
from octoflow.api.signatures import Declarations
from octoflow.compiler import STDLIB, CompileError, Compiler, Request, Unit
from octoflow.compiler.sources import read_source
from octoflow.folders import flow_files
from octoflow.kernels import KernelOptions, attach
from octoflow.limits import TimedOut, TimeLimit
from octoflow.machine import Interrupted, Machine
from octoflow.permissions import Permissions
from octoflow.run import require_device
from octoflow.services import Bridge

_PREFIX = "test_"
_TIMING = os.path.join(os.path.dirname(__file__), "timing.flow")
_SUPPORT = os.path.join(STDLIB, "compiler", "runner_support.flow")
_KEPT_OUTPUT = 1 << 16  # bytes, from the end
_WAITING_SERVICES = {"sleep", "execute", "http_request"}


class NoTests(LookupError):
    """There was nothing to run, which is not success."""


@dataclass(frozen=True)
class Outcome:
    """`failure` is the report, or is empty. A file that does not compile has one outcome, with no `name`."""

    path: str
    name: str
    failure: str
    output: str = ""
    seconds: float = 0.0
    timings: tuple[float, ...] = ()

    @property
    def passed(self) -> bool:
        return not self.failure


def run_tests(
    paths: Iterable[str | os.PathLike[str]],
    device: str | int = "auto",
    permissions: Permissions | None = None,
    include: Iterable[str] = (),
    name_filter: str = "",
    timeout: float | None = None,
) -> list[Outcome]:
    """Of the files that are named, and the test files under the folders. `timeout` is for each test, in seconds.

    Raises NoTests, OSError for a path that is absent, or VulkanError for a device that is.
    """
    template = Request("", include=include)
    suite = Suite(Compiler(), KernelOptions(device), template, permissions or Permissions(), name_filter, timeout)
    return list(suite.run(os.fspath(path) for path in paths))


def is_test_file(name: str) -> bool:
    return name.startswith(_PREFIX) or name.lower().endswith("_test.flow")


@dataclass
class Suite:
    """`template` gives the options of every compilation. A test runs if its name holds `name_filter`.

    If it `is_timed`, each function is called repeatedly, and its outcome has the `timings` of the calls.
    """

    compiler: Compiler
    kernels: KernelOptions
    template: Request
    permissions: Permissions
    name_filter: str = ""
    timeout: float | None = None
    max_memory: int | None = None
    args: list[str] = field(default_factory=list)
    prefix: str = _PREFIX
    is_timed: bool = False

    def run(self, paths: Iterable[str]) -> Iterator[Outcome]:
        files = flow_files(paths, is_test_file)
        require_device(self.kernels.device)
        is_empty = True
        for path in files:
            for outcome in self._run_file(path):
                is_empty = False
                yield outcome
        if is_empty and not files:
            raise NoTests("no tests found: there is no file named *_test.flow or test_*.flow")
        if is_empty:
            holding = f" whose name holds {self.name_filter!r}" if self.name_filter else ""
            raise NoTests(f"no tests found: there is no function named {self.prefix}*{holding}")

    def _run_file(self, path: str) -> Iterator[Outcome]:
        try:
            text = read_source(path)
            tests = self._find(path, text)
            runnable = [name for name, obstacle in tests.items() if not obstacle]
            unit = self._compile(path, text, runnable) if runnable else None
        except CompileError as error:
            yield Outcome(path, "", str(error))
            return
        for name, obstacle in tests.items():
            if obstacle or not unit:
                yield Outcome(path, name, f"{path}: error[test]: {name} cannot run, since {obstacle}")
            else:
                yield _Trial(self, unit, runnable.index(name)).run(path, name)

    def _find(self, path: str, text: bytes) -> dict[str, str]:
        """The names in order, each with what keeps it from running, if anything. None is passed over in silence."""
        declared = Declarations(self.compiler.on_cpu(), path, {path: text})
        tests: dict[str, str] = {}
        for name in declared.function_names:
            if not name.startswith(self.prefix) or self.name_filter not in name:
                continue
            if name in tests:
                tests[name] = "it is defined twice, and the second hides the first"
            elif name not in declared.functions:
                tests[name] = "it is private"
            elif not all(parameter.is_optional for parameter in declared.functions[name].positional):
                tests[name] = "it has parameters"
            else:
                tests[name] = ""
        return tests

    def _compile(self, path: str, text: bytes, names: list[str]) -> Unit:
        call = "runner_time(fn() runner_judge({}()) end)" if self.is_timed else "runner_judge({}())"
        arms = "".join(f"case {number}  {call.format(name)}\n" for number, name in enumerate(names))
        modules = {"support": _SUPPORT, "subject": path} | ({"timing": _TIMING} if self.is_timed else {})
        script = "".join(f"use {name}\n" for name in modules) + f"match runner_chosen_test()\n{arms}end\n"
        # It lies beside the file, so that source which a test compiles finds the same modules as in a run.
        main = os.path.join(os.path.dirname(path) or os.curdir, "<tests>")
        pinned, links = {main: script.encode(), path: text}, {main: modules}
        return self.compiler.unit(self.template.changed(path=main, pinned=pinned, links=links, watches_asserts=True))


class _Trial:
    """One run of one test. It has no standard input."""

    def __init__(self, suite: Suite, unit: Unit, number: int) -> None:
        self._suite = suite
        self._unit = unit
        self._number = number
        self._output = bytearray()
        self._dropped = 0
        self._timings: list[float] = []
        self._comparison: tuple[failures.Place, list[str]] | None = None

    def run(self, path: str, name: str) -> Outcome:
        started = time.perf_counter()
        failure = ""
        try:
            self._start()
        except FlowFault as fault:
            failure = self._describe(fault)
        except FlowExit as leaving:
            failure = f"{path}: error[test]: exit({leaving.code}) was called before {name} had finished"
        except (TimedOut, Interrupted):
            failure = f"{path}: error[test]: {name} timed out after {self._suite.timeout:g} s"
        except CompileError as error:
            failure = str(error)
        output = f"[{self._dropped} earlier bytes]\n" * bool(self._dropped) + self._output.decode(errors="replace")
        return Outcome(path, name, failure, output, time.perf_counter() - started, tuple(self._timings))

    def _start(self) -> None:
        suite = self._suite
        bridge = Bridge(suite.permissions, suite.args)
        bridge.offer({"chosen_test": lambda: self._number, "failed_comparison": self._note, "read_line": lambda: ""})
        bridge.offer({"write_error": lambda text: self._capture(text.encode()), "timings": self._timings.extend})
        has_signals = threading.current_thread() is threading.main_thread() and sys.platform != "win32"
        machine = Machine(suite.compiler.runtime(), bridge, self._capture, suite.max_memory or 0)
        try:
            attach(machine, suite.kernels, suite.compiler)
            machine.load(self._unit)
            machine.interruptible |= _WAITING_SERVICES if has_signals else set()
            with TimeLimit(suite.timeout if has_signals else None):
                machine.run(self._unit, None if has_signals else suite.timeout)
        finally:
            machine.close()

    def _capture(self, data: bytes) -> None:
        self._output += data
        if (excess := len(self._output) - _KEPT_OUTPUT) > 0:
            del self._output[:excess]
            self._dropped += excess

    def _note(self, site: int, lines: list[str]) -> None:
        self._comparison = self._unit.locate(site)[:3], lines

    def _describe(self, fault: FlowFault) -> str:
        """A comparison belongs to the fault only if that is where it stands: `try` may have caught its own."""
        stack = [place for place in fault.stack if place[0] != self._unit.main_path]
        notes = self._comparison[1] if self._comparison and stack[:1] == [self._comparison[0]] else []
        margin = " " * len(str(stack[0][1])) if stack else ""
        lines = [f"{margin} = {note}".replace("\n", f"\n{margin}          ") for note in notes]
        excerpt = failures.describe_fault(FlowFault(fault.message, stack[:1]))
        return "\n".join([excerpt, *lines, *failures.describe_callers(stack[1:])])
