"""The compiler as its callers see it, with the cache in front."""

from __future__ import annotations

import os

from octoflow import cache, trace
from octoflow.compiler import stored
from octoflow.compiler.errors import InternalError
from octoflow.compiler.fingerprint import fingerprint, is_unedited
from octoflow.compiler.request import EMITS, Placement, Reply, Request
from octoflow.compiler.sources import RUNTIME, SELFHOST, STDLIB, read_source
from octoflow.compiler.unit import Unit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from octoflow.compiler.search import Reach
    from octoflow.quota import Quota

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
    A `quota` covers the compiler's own use of a device, which then ends with each compilation.
    """

    def __init__(self, compile_on: str = "auto", stage0: bool = False, quota: Quota | None = None) -> None:
        self.compile_on = compile_on
        self.stage0 = stage0 or os.environ.get("OCTOFLOW_STAGE0") == "1"
        self.quota = quota if quota and quota.limit is not None else None
        self.phases: dict[str, float] = {}
        self.statistics: dict[str, int] = {}
        self._runtime: Unit | None = None

    def runtime(self) -> Unit:
        """Unit 0, which every program is linked with."""
        if self._runtime is None:
            if data := cache.read_large(f"{fingerprint()}.runtime"):
                self._runtime = Unit.from_bytes(data, RUNTIME_REQUEST, self.make_spirv)
            else:
                from octoflow.compiler.toolchain import built_by_stage0, toolchain

                self._runtime = built_by_stage0(RUNTIME_REQUEST) if self.stage0 else toolchain().runtime
        return self._runtime

    def unit(self, request: Request) -> Unit:
        """The request's Wasm, from the cache unless one of its files has changed."""
        request = request.changed(emit="wasm")
        is_watched = self.compile_on not in ("auto", "cpu")  # a device is named to see it work
        unit = (self.compile(request) if is_watched or not request.lasting else self.compile_stored(request)).unit
        assert unit
        return unit

    def find_stored(self, request: Request, reach: Reach | None = None) -> Reply | None:
        request = self._completed(request)
        return stored.find_reply(stored.reply_name(request, self.stage0), request, reach, self.make_spirv)

    def compile_stored(self, request: Request, reach: Reach | None = None, keep: bool = True) -> Reply:
        """The reply from the store, unless one of its files has changed. With `keep`, a new one goes there."""
        request = self._completed(request)
        name = stored.reply_name(request, self.stage0)
        if reply := stored.find_reply(name, request, reach, self.make_spirv):
            return reply
        reply = self._compile(request, reach)
        if keep and (data := stored.pack_reply(request, reply)) and is_unedited():
            reply.is_stored = cache.write(name, data)
            if reply.spirv or (reply.unit and reply.unit.entries):
                listing = stored.Listing.of(reply.unit.request if reply.unit else request, self.stage0)
                listing.add(reply)
                listing.save()
        return reply

    def compile(self, request: Request, reach: Reach | None = None) -> Reply:
        """Runs the compiler, whatever the cache holds. `reach` limits the files that the source may import."""
        return self._compile(self._completed(request), reach)

    def start_ahead(self) -> None:
        """Returns at once, and gets the compiler for the CPU ready meanwhile."""
        from octoflow.compiler import ahead

        request = Request("<ahead>", text="kernel ready(a: [int]) -> int return a[0] end", aim="kernel", emit="wasm")
        if not self.stage0:
            ahead.start(lambda: Compiler("cpu").compile(request))

    def on_cpu(self) -> Compiler:
        """The same compiler, for work that a device may be waiting for."""
        return self if self.compile_on == "cpu" else Compiler("cpu", self.stage0)

    def make_spirv(self, request: Request) -> dict[int, bytes]:
        """The SPIR-V of a unit's kernels, by function. It is made on the CPU, as a device may be waiting for it."""
        listing = stored.Listing.of(request, self.stage0)
        if not listing.modules:
            maker = Compiler("cpu", self.stage0)
            listing.add(maker._compile(request.changed(emit="spirv")))
            self._count(maker.phases, {})
            if request.lasting and is_unedited():
                listing.save()
        return listing.modules

    def probe_spirv(self) -> bytes:
        """The kernel that tests a driver. It is compiled on the CPU, since no device may be used before it has run."""
        request = Request(os.path.join(STDLIB, "compiler", "probe.flow"), aim="kernel", emit="spirv")
        return self.on_cpu().compile(request).spirv[-1][2]

    def _completed(self, request: Request) -> Request:
        """The main file is read first, so that a bad one is refused before anything is built."""
        if request.path not in request.pinned:
            request = request.changed(pinned=request.pinned | {request.path: read_source(request.path)})
        if request.placement or EMITS.index(request.emit) <= EMITS.index("check"):
            return request
        placement = RUNTIME_REQUEST.placement if request.aim == "runtime" else self.runtime().following()
        return request.changed(placement=placement)

    def _compile(self, request: Request, reach: Reach | None = None) -> Reply:
        text = request.pinned.get(request.path) or b""
        if self.stage0 or len(text) < _SMALLEST_FOR_A_GPU:
            return self._compile_on("cpu" if self.compile_on == "auto" else self.compile_on, request, reach)
        from octoflow.compiler.choice import Choice

        return Choice(text, request.emit).run(self.compile_on, lambda device: self._compile_on(device, request, reach))

    def _compile_on(self, device: str, request: Request, reach: Reach | None) -> Reply:
        """The compiler's arrays are not made again after a device's loss, so the CPU starts afresh."""
        if self.compile_on in ("cpu", "auto"):  # a Choice does that itself, and learns from it
            return self._attempt(device, request, reach)
        from octoflow.vulkan.errors import losses

        before = len(losses)
        try:
            return self._attempt(device, request, reach)
        except InternalError:
            if len(losses) == before:
                raise
        self._count({}, {"fallbacks": 1})
        return self._attempt("cpu", request, reach)

    def _attempt(self, device: str, request: Request, reach: Reach | None) -> Reply:
        from octoflow.compiler import ahead, servers
        from octoflow.compiler.exchange import Exchange
        from octoflow.compiler.toolchain import toolchain

        ahead.wait()
        exchange = Exchange(request, reach=reach)
        with trace.span("compile", f"{request.path} to {request.emit}", device=device):
            if self.stage0:
                counts = servers.serve(exchange, "stage 0", servers.Interpreted)
            elif self.quota and device != "cpu":
                counts = servers.serve(exchange, None, lambda: toolchain().start(device, self.quota))
            else:
                counts = servers.serve(exchange, device, lambda: toolchain().start(device))
        if exchange.phases or counts:
            self._count(exchange.phases, counts)
        return exchange.reply(self.make_spirv)

    def _count(self, phases: dict[str, float], counts: dict[str, int]) -> None:
        self.phases.update({name: self.phases.get(name, 0.0) + seconds for name, seconds in phases.items()})
        self.statistics.update({name: self.statistics.get(name, 0) + count for name, count in counts.items()})
