"""The native compiler and its runtime.

They come from the cache, else from a wheel, else from the last good compiler, else from stage 0. Whichever made them,
they are what they compile their own source to, and so the same bytes.
"""

from __future__ import annotations

import marshal
import os
import sys
import time
from io import BytesIO

from octoflow import cache
from octoflow.compiler import servers
from octoflow.compiler.compiler import COMPILER_REQUEST, RUNTIME_REQUEST, Compiler
from octoflow.compiler.errors import CompileError
from octoflow.compiler.exchange import Exchange
from octoflow.compiler.fingerprint import FORMAT, fingerprint, store
from octoflow.compiler.sources import HOME
from octoflow.compiler.unit import Unit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import BinaryIO

    from octoflow.compiler.request import Request
    from octoflow.quota import Quota

PREBUILT = os.path.join(os.path.dirname(__file__), "prebuilt.bin")

_LAST_GOOD = f"last-good-toolchain-{FORMAT.decode()}"
# An edit to code generation takes two rebuilds to reach the compiler's own code, and a third to show that it has.
_MOST_REBUILDS = 3
_REBUILD_SECONDS = 60.0  # an old compiler that disagrees with the new runtime may never finish

_BUILD_RUNTIME = """
import sys
sys.path.insert(0, sys.argv[1])
from octoflow.compiler import toolchain
toolchain.built_by_stage0(toolchain.RUNTIME_REQUEST).module()
"""

_NATIVE = Compiler("cpu")
_loaded: list[Toolchain] = []


class Toolchain:
    def __init__(self, runtime: Unit, compiler: Unit) -> None:
        self.runtime = runtime
        self.compiler = compiler

    @classmethod
    def from_bytes(cls, runtime: bytes | memoryview, compiler: bytes | memoryview) -> Toolchain:
        return cls(
            Unit.from_bytes(runtime, RUNTIME_REQUEST, _NATIVE.make_spirv),
            Unit.from_bytes(compiler, COMPILER_REQUEST, _NATIVE.make_spirv),
        )

    def start(self, device: str, quota: Quota | None = None) -> servers.Server:
        """A server that knows the library already, from an image of one that has read it."""
        server = servers.Resident(self.runtime, self.compiler, device, quota=quota)
        found = cache.open_large(self.image_name())
        file, size = found or self._new_image()
        with file:
            server.adopt_image(file, size, is_on_disk=bool(found))
        return server

    def image_name(self) -> str:
        """An image holds addresses, and the paths of the library's files."""
        from octoflow.machine.layout import HEAP_START

        setting = fingerprint(), self.runtime.digest(), self.compiler.digest(), HOME, HEAP_START
        return f"{cache.digest(ascii(setting).encode())}.image"

    def _new_image(self) -> tuple[BinaryIO, int]:
        maker = servers.Resident(self.runtime, self.compiler, "cpu", threads=1)
        try:
            image = maker.make_image()
        finally:
            maker.close()
        store(self.image_name(), image)
        return BytesIO(image), len(image)

    def next_stage(self) -> Toolchain:
        """What this compiler makes of the present source."""
        server = servers.Resident(self.runtime, self.compiler, "cpu", _REBUILD_SECONDS)
        runtime, compiler = Exchange(RUNTIME_REQUEST), Exchange(COMPILER_REQUEST)
        try:
            server.serve(runtime)
            server.serve(compiler)
        finally:
            server.close()
        return Toolchain(_unit_of(runtime, _NATIVE), _unit_of(compiler, _NATIVE))

    def has_same_code(self, other: Toolchain) -> bool:
        return self.runtime.wasm == other.runtime.wasm and self.compiler.wasm == other.compiler.wasm


def toolchain() -> Toolchain:
    """The toolchain for the present source. Of several processes that lack it, one builds it and the rest wait."""
    if not _loaded:
        found = _cached(fingerprint())
        if not found:
            with cache.lock(f"{fingerprint()}.toolchain"):
                found = _cached(fingerprint()) or _keep(_prebuilt() or _rebuilt() or _bootstrapped())
        _loaded.append(found)
    return _loaded[0]


def built_by_stage0(request: Request, on_lap: Callable[[str], None] | None = None) -> Unit:
    """The runtime or the compiler, as stage 0 compiles it."""
    name = f"{fingerprint()}.stage1-{request.aim}"
    with cache.lock(name):
        if data := cache.read(name):
            return Unit.from_bytes(data, request, Compiler(stage0=True).make_spirv)
        exchange = Exchange(request, on_lap)
        servers.serve(exchange, "stage 0", servers.Interpreted)
        unit = _unit_of(exchange, Compiler(stage0=True))
        store(name, unit.to_bytes())
        return unit


def bootstrap(on_lap: Callable[[str], None] | None = None) -> tuple[Unit, Unit]:
    """Stage 1: the runtime and the compiler. A second process takes the runtime, as far as its native code."""
    import subprocess

    packages = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    command = [sys.executable, "-c", _BUILD_RUNTIME, packages]
    quiet = subprocess.DEVNULL  # if it fails, the work is done again here and the failure reported
    with subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet) as helper:
        try:
            compiler = built_by_stage0(COMPILER_REQUEST, on_lap)
        except BaseException:
            helper.kill()
            raise
    return built_by_stage0(RUNTIME_REQUEST), compiler


def write_prebuilt(path: str | os.PathLike[str]) -> None:
    """Writes the file that a wheel carries as `PREBUILT`."""
    built = toolchain()
    with open(path, "wb") as file:
        marshal.dump((fingerprint(), built.runtime.to_bytes(), built.compiler.to_bytes()), file, 4)


def entry_names() -> set[str]:
    """The store's entries for the present toolchain and the last good one."""
    names = {_LAST_GOOD}
    for made_from in {fingerprint(), (cache.read(_LAST_GOOD) or b"").decode()}:
        names |= {f"{made_from}.runtime", f"{made_from}.compiler"}
        if built := _cached(made_from):
            names |= {cache.native_name(unit.digest()) for unit in (built.runtime, built.compiler)}
    return names


def _unit_of(exchange: Exchange, spirv_maker: Compiler) -> Unit:
    unit = exchange.reply(spirv_maker.make_spirv).unit
    assert unit
    return unit


def _tell(message: str) -> None:
    print(f"octoflow: {message}", file=sys.stderr, flush=True)


def _cached(name: str) -> Toolchain | None:
    runtime, compiler = cache.read_large(f"{name}.runtime"), cache.read_large(f"{name}.compiler")
    return Toolchain.from_bytes(runtime, compiler) if runtime and compiler else None


def _keep(built: Toolchain) -> Toolchain:
    store(f"{fingerprint()}.compiler", built.compiler.to_bytes())
    store(f"{fingerprint()}.runtime", built.runtime.to_bytes())
    return built


def _proven(built: Toolchain) -> Toolchain:
    store(_LAST_GOOD, fingerprint().encode())
    return built


def _prebuilt() -> Toolchain | None:
    try:
        with open(PREBUILT, "rb") as file:
            made_from, runtime, compiler = marshal.load(file)
    except FileNotFoundError:
        return None
    return _proven(Toolchain.from_bytes(runtime, compiler)) if made_from == fingerprint() else None


def _rebuilt() -> Toolchain | None:
    last_good = cache.read(_LAST_GOOD)
    try:
        stage = _cached(last_good.decode()) if last_good else None
        if not stage:
            return None
        _tell("the compiler's source has changed; rebuilding it")
        for _ in range(_MOST_REBUILDS):
            previous, stage = stage, stage.next_stage()
            if stage.has_same_code(previous):
                return _proven(stage)
        _tell("the rebuilt compiler does not reproduce itself")
    except Exception as error:  # noqa: BLE001 - it may be from another version, and fail against this host in any way
        _tell(f"the last good compiler cannot rebuild it:\n{error}")
    return None


def _bootstrapped() -> Toolchain:
    started = time.perf_counter()

    def show_progress(step: str) -> None:
        if step not in ("read", "lex"):  # which end once for each wave of imports
            _tell(f"{time.perf_counter() - started:5.1f} s  {step}")

    _tell("building the compiler from source; this happens once, and takes under a minute")
    first = Toolchain(*bootstrap(show_progress))
    try:
        second = first.next_stage()
    except CompileError as error:
        _tell(f"warning: the compiler cannot compile itself:\n{error}")
        return first
    if not second.has_same_code(first):
        _tell("warning: stage 1 and stage 2 of the compiler differ")
        return first
    show_progress("done: the compiler reproduces itself")
    return _proven(second)
