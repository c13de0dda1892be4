"""Runs a program: as native code, or under stage 0. Both raise FlowFault and FlowExit."""

from __future__ import annotations

import os

from octoflow.compiler import STDLIB
from octoflow.services import Bridge

TYPE_CHECKING = False  # importing typing costs start-up time
if TYPE_CHECKING:
    from collections.abc import Callable

    from octoflow.compiler import Compiler, Unit
    from octoflow.kernels import KernelOptions


def run_unit(
    compiler: Compiler,
    unit: Unit,
    bridge: Bridge,
    write: Callable[[bytes], object],
    kernels: KernelOptions,
    max_memory: int | None = None,
) -> None:
    """Link a compiled program to the runtime, in a memory of its own, and run it."""
    from octoflow.kernels import attach
    from octoflow.machine import Machine

    kernels = kernels.copy()
    kernels.overlaps = not kernels.for_compiler
    machine = Machine(compiler.runtime(), bridge, write, max_memory=max_memory or 0, by_line=os.isatty(1))
    try:
        attach(machine, kernels, compiler)
        machine.load(unit)
        if kernels.explain:
            machine.services["explain_loops"](unit)
        machine.run(unit)
    finally:
        machine.close()


def interpret(
    compiler: Compiler,
    path: str,
    include: list[str],
    bridge: Bridge,
    write: Callable[[bytes], object],
    text: bytes | None = None,
) -> None:
    """`text` stands in for the file. `compiler` is started only if the program compiles something."""
    from bootstrap.interpreter import Interpreter

    add_language_services(compiler, path, include, bridge)
    Interpreter(bridge, write, STDLIB, include).run(path, text)


def add_language_services(compiler: Compiler, path: str, include: list[str], bridge: Bridge) -> None:
    """What `attach` gives a machine, for a program under stage 0."""
    from octoflow.children import Children
    from octoflow.compiler.search import Reach
    from octoflow.kernels.modules import Modules

    reach = Reach.of_program(path, include, bridge)
    modules, children = Modules(compiler, reach), Children(compiler, reach)
    bridge.offer({"octo_compile": modules.octo_compile, "source_of": modules.source_of, "run_child": children.run})
    bridge.offer({"check_source": modules.check_source})


def require_device(choice: str | int) -> None:
    """Open a device that was asked for by name, so that its absence is an error even if no kernel runs."""
    if choice not in ("auto", "cpu"):
        from octoflow.kernels.offload import shared_device

        shared_device(choice)


def statistics(compiler: Compiler, kernels: KernelOptions) -> dict[str, object]:
    """The program's and the compiler's counts together, and the seconds of each pass."""
    counts = kernels.counters.as_dict()
    return {
        **{name: count + compiler.statistics.get(name, 0) for name, count in counts.items()},
        "peak_gpu_memory": kernels.quota.peak,
        "phases": compiler.phases,
    }
