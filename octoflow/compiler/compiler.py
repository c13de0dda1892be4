"""The compiler as its callers see it, with the cache in front."""

from __future__ import annotations

import marshal
import os

from octoflow import cache
from octoflow.compiler.fingerprint import fingerprint, store
from octoflow.compiler.request import EMITS, Placement, Reply, Request
from octoflow.compiler.sources import HOME, RUNTIME, SELFHOST, probe, read_source
from octoflow.compiler.unit import Unit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from octoflow.compiler.search import Reach

RUNTIME_REQUEST = Request(RUNTIME, aim="runtime", placement=Placement(0, 1 << 16, 0, 1))
# Well clear of the runtime, so that the two can be built at once.
COMPILER_REQUEST = Request(
    os.path.join(SELFHOST, "main.flow"), placement=Placement(1, 1 << 24, 0, 1 << 13), blames=False
)
_SMALLEST_FOR_A_GPU = 1 << 20  # of the main file; below this the cost of choosing would be felt


class Compiler:
    """A light handle, which any number of threads may share. Every method may raise CompileError.

    `compile_on` is the device for the compiler's own passes. With `stage0`, or OCTOFLOW_STAGE0=1, stage 0 interprets
    the compiler instead. `phases` (seconds by pass) and `statistics` (of its kernels) add up over compilations.
    """

    def __init__(self, compile_on: str = "auto", stage0: bool = False) -> None:
        self.compile_on = compile_on
        self.stage0 = stage0 or os.environ.get("OCTOFLOW_STAGE0") == "1"
        self.phases: dict[str, float] = {}
        self.statistics: dict[str, int] = {}
        self._runtime: Unit | None = None

    def runtime(self) -> Unit:
        """Unit 0, which every program is linked with."""
        if self._runtime is None:
            if data := cache.read(f"{fingerprint()}.runtime"):
                self._runtime = Unit.from_bytes(data, RUNTIME_REQUEST, self.make_spirv)
            else:
                from octoflow.compiler.toolchain import built_by_stage0, toolchain

                self._runtime = built_by_stage0(RUNTIME_REQUEST) if self.stage0 else toolchain().runtime
        return self._runtime

    def unit(self, request: Request) -> Unit:
        """The request's Wasm, from the cache unless one of its files has changed."""
        request = self._completed(request.changed(emit="wasm"))
        if self.compile_on not in ("auto", "cpu") or not request.lasting:  # a device is named to see it work
            return self._new_unit(request)
        name = self._entry_name(request, "unit")
        if data := cache.read(name):
            unit = Unit.from_bytes(data, request, self.make_spirv)
            if all(path in request.pinned or probe(path) == text for path, text in unit.request.pinned.items()):
                return unit
        unit = self._new_unit(request)
        store(name, unit.to_bytes())
        return unit

    def compile(self, request: Request, reach: Reach | None = None) -> Reply:
        """Runs the compiler, whatever the cache holds. `reach` limits the files that the source may import."""
        return self._compile(self._completed(request), reach)

    def on_cpu(self) -> Compiler:
        """The same compiler, for work that a device may be waiting for."""
        return self if self.compile_on == "cpu" else Compiler("cpu", self.stage0)

    def make_spirv(self, request: Request) -> dict[int, bytes]:
        """The SPIR-V of a unit's kernels, by function. It is made on the CPU, as a device may be waiting for it."""
        name = self._entry_name(request, "spirv")
        if request.lasting and (data := cache.read(name)):
            known: dict[int, bytes] = marshal.loads(data)
            return known
        maker = Compiler("cpu", self.stage0)
        modules = {function: module for _, function, module in maker._compile(request.changed(emit="spirv")).spirv}
        self._count(maker.phases, {})
        if request.lasting:
            store(name, marshal.dumps(modules))
        return modules

    def _completed(self, request: Request) -> Request:
        """The main file is read first, so that a bad one is refused before anything is built."""
        if request.path not in request.pinned:
            request = request.changed(pinned=request.pinned | {request.path: read_source(request.path)})
        if request.placement or EMITS.index(request.emit) <= EMITS.index("check"):
            return request
        placement = RUNTIME_REQUEST.placement if request.aim == "runtime" else self.runtime().following()
        return request.changed(placement=placement)

    def _entry_name(self, request: Request, kind: str) -> str:
        places = [os.path.abspath(path) for path in (request.path, *request.include)]
        setting = ascii((fingerprint(), HOME, places, self.stage0))
        return f"{cache.digest(setting.encode(), *request.identity())}.{kind}"

    def _new_unit(self, request: Request) -> Unit:
        unit = self._compile(request).unit
        assert unit
        return unit

    def _compile(self, request: Request, reach: Reach | None = None) -> Reply:
        text = request.pinned.get(request.path) or b""
        if self.stage0 or len(text) < _SMALLEST_FOR_A_GPU:
            return self._compile_on("cpu" if self.compile_on == "auto" else self.compile_on, request, reach)
        from octoflow.compiler.choice import Choice

        return Choice(text, request.emit).run(self.compile_on, lambda device: self._compile_on(device, request, reach))

    def _compile_on(self, device: str, request: Request, reach: Reach | None) -> Reply:
        from octoflow.compiler import servers
        from octoflow.compiler.exchange import Exchange
        from octoflow.compiler.toolchain import toolchain

        exchange = Exchange(request, reach=reach)
        if self.stage0:
            counts = servers.serve(exchange, "stage 0", servers.Interpreted)
        else:
            counts = servers.serve(exchange, device, lambda: toolchain().start(device))
        if exchange.phases or counts:
            self._count(exchange.phases, counts)
        return exchange.reply(self.make_spirv)

    def _count(self, phases: dict[str, float], counts: dict[str, int]) -> None:
        self.phases.update({name: self.phases.get(name, 0.0) + seconds for name, seconds in phases.items()})
        self.statistics.update({name: self.statistics.get(name, 0) + count for name, count in counts.items()})
