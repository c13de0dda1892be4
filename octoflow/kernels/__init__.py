"""The host's part in running kernels: helper threads, placement, and arrays on a Vulkan device.

Nothing but this file and the options is loaded until a program launches a kernel, and Vulkan only once a launch
goes to a device.
"""

from __future__ import annotations

import time

from octoflow.kernels.options import Counters, KernelOptions
from octoflow.machine.layout import DEFERRED_LENGTH, FUSION_PATIENCE, LOOP_MODE, MARKED_AXIS, MARKED_SIDE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from octoflow.compiler import Compiler
    from octoflow.kernels.launcher import Launcher
    from octoflow.kernels.loops import Loops
    from octoflow.machine import Machine

__all__ = ["Counters", "KernelOptions", "attach"]

_REQUESTS = range(100, 128)  # the ASK_ numbers of layout.py
_ASK_CLOCK = 130  # of stdlib/runtime/loops.flow


def attach(machine: Machine, options: KernelOptions, compiler: Compiler | None = None) -> None:
    """Let a machine's programs launch kernels and compile new ones."""
    made: list[Launcher] = []
    with machine.memory.view.cast("q") as words:
        words[DEFERRED_LENGTH >> 3], words[FUSION_PATIENCE >> 3] = options.fusion()
        words[LOOP_MODE >> 3] = options.loop_mode()
        if options.wants_plan:
            from octoflow.kernels.layout import PLAN_IS_WANTED

            words[PLAN_IS_WANTED >> 3] = 1

    def launcher() -> Launcher:
        if not made:
            from octoflow.kernels.launcher import Launcher

            made.append(Launcher(machine, options, compiler))
            machine.requests.update(made[0].requests)
        return made[0]

    def on_first_use(request: int) -> Callable[[int, int, int], int]:
        return lambda a, b, c: launcher().requests[request](a, b, c)

    machine.requests.update({request: on_first_use(request) for request in _REQUESTS})
    machine.services["gpu_info"] = lambda: launcher().gpu_info()
    machine.services["use_device"] = lambda number: launcher().use_device(number)
    machine.services["gpu"] = lambda *order: launcher().manual.serve(*order)
    machine.services["octo_compile"] = lambda source: launcher().code.modules.octo_compile(source)
    machine.services["function_facts"] = lambda count, types: launcher().code.function_facts(count, types)
    machine.services["start_compiler"] = lambda: compiler.start_ahead() if compiler else None
    machine.services["source_of"] = lambda module: launcher().code.modules.source_of(module)

    made_loops: list[Loops] = []

    def loops() -> Loops:
        if not made_loops:
            from octoflow.kernels.loops import Loops

            made_loops.append(Loops(machine, compiler, options.explain))
        return made_loops[0]

    def program_effects(origins: list[int]) -> int:
        """Those of the closures that are not the library's. Only they need the compiler's survey."""
        from octoflow.kernels.context import Context

        units = ((origin, Context(machine).unit(origin >> 8 & 0xFFFFFF)) for origin in origins if origin & 0xFFFFFF00)
        own = [] if options.for_compiler else [origin for origin, unit in units if not unit.locate(origin >> 32)[3]]
        return loops().effects(own) if own else 0

    def unmark() -> None:
        """An error may have left an attribute in force."""
        machine.memory.view[MARKED_SIDE] = machine.memory.view[MARKED_AXIS] = 0

    machine.after_run.append(unmark)
    machine.requests[_ASK_CLOCK] = lambda _a, _b, _c: time.perf_counter_ns()
    machine.services["loop_outline"] = lambda origin, may_compile: loops().outline(origin, may_compile)
    machine.services["loop_facts"] = lambda source, types, may_compile: loops().facts(source, types, may_compile)
    machine.services["function_effects"] = lambda origins: 0 if options.for_compiler else loops().effects(origins)
    machine.services["program_effects"] = program_effects
    machine.services["explain_loop"] = lambda origin, reason: loops().explain_run(origin, reason)
    machine.services["explain_loops"] = lambda unit: loops().explain_classes(unit)

    def run_first_child(source: str, grants: list[object]) -> object:
        from octoflow.children import Children
        from octoflow.compiler import Compiler
        from octoflow.compiler.search import Reach

        children = Children(compiler or Compiler(), Reach.of_machine(machine), (machine, options))
        machine.services["run_child"] = children.run
        return children.run(source, grants)

    machine.services["run_child"] = run_first_child
