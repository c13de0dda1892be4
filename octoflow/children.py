"""Programs that another program compiles and runs, through stdlib/compiler/api.flow."""

from __future__ import annotations

from bootstrap.errors import FlowExit, FlowFault, SourceError
from octoflow import failures, run
from octoflow.compiler import CompileError, Request
from octoflow.compiler.search import Reach
from octoflow.permissions import Permissions
from octoflow.services import Bridge, strings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from octoflow.compiler import Compiler, Unit
    from octoflow.kernels import KernelOptions
    from octoflow.machine import Machine

_NAME = "<child>"
_DEEPEST = 4  # each has a memory, and address space for only a few is assured
_RECENT_UNITS = 8
_MOST_OUTPUT = 1 << 30


class _ChildBridge(Bridge):
    """A child has no arguments and no input."""

    def __init__(self, permissions: Permissions, depth: int) -> None:
        super().__init__(permissions, [], {"read_line": lambda: ""})
        self.depth = depth


class Children:
    """Those of one program. They run as it does: in a `machine`'s place, or else under stage 0."""

    def __init__(self, compiler: Compiler, reach: Reach, native: tuple[Machine, KernelOptions] | None = None) -> None:
        self._compiler = compiler
        self._reach = reach
        self._native = native
        self._units: dict[tuple[str, tuple[str, ...]], Unit] = {}  # the oldest first

    def run(self, source: str, grants: list[object]) -> tuple[bool, str, str]:
        """Whether it succeeded, what it printed, and its error."""
        caller = self._reach.bridge
        try:
            names = tuple(strings(grants))
            bridge = _ChildBridge(caller.permissions & Permissions.from_grants(names), getattr(caller, "depth", 0) + 1)
        except ValueError as error:
            raise FlowFault(f"compile_and_run_gpu: {error}") from None
        if bridge.depth > _DEEPEST:
            raise FlowFault(f"compile_and_run_gpu: programs are nested more than {_DEEPEST} deep")
        output = bytearray()
        problem = ""
        try:
            self._start(source, names, bridge, output)
        except FlowExit as ending:
            problem = f"the program exited with status {ending.code}" if ending.code else ""
        except MemoryError:
            problem = failures.describe_fault(FlowFault("out of memory"))
        except FlowFault as fault:
            problem = failures.describe_fault(fault)
        except SourceError as refusal:
            problem = failures.describe_refusal(refusal)
        except CompileError as refusal:
            problem = str(refusal)
        return not problem, output.decode(errors="replace"), problem

    def _start(self, source: str, grants: tuple[str, ...], bridge: Bridge, output: bytearray) -> None:
        spare = self._native[0].spare_memory() if self._native else _MOST_OUTPUT

        def write(data: bytes) -> None:
            # The caller needs room for the output twice: as a reply, and as a string.
            if len(output) + len(data) > min(spare // 4, _MOST_OUTPUT):
                raise MemoryError  # which, unlike a fault, the child cannot catch
            output.extend(data)

        reach = Reach(self._reach.include, bridge, self._reach.app)
        request = Request(_NAME, text=source, include=reach.include, lasting=False)
        if self._native is None:
            self._compiler.compile(request.changed(emit="names"), reach)  # which says what it may import
            run.interpret(self._compiler, _NAME, list(reach.include), bridge, write, request.pinned[_NAME])
            return
        unit = self._units.pop((source, grants), None) or self._compiler.compile(request, reach).unit
        assert unit
        self._units[source, grants] = unit
        if len(self._units) > _RECENT_UNITS:
            del self._units[next(iter(self._units))]
        run.run_unit(self._compiler, unit, bridge, write, self._native[1], spare)
