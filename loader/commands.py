"""The subcommands. Each gives an exit status, or raises what cli.py explains."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from bootstrap.errors import REFUSED
from loader.options import Options, UsageError
from octoflow import __version__, run
from octoflow.compiler import Compiler, Request
from octoflow.kernels import KernelOptions
from octoflow.limits import TimeLimit
from octoflow.quota import Quota
from octoflow.services import Bridge

TYPE_CHECKING = False
if TYPE_CHECKING:
    from loader.recording import Recording
    from octoflow.placement.plan import Line


def _write(data: bytes, descriptor: int = 1) -> None:
    """Unbuffered, so that output keeps its order with errors, and nothing is left to fail at exit."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # whoever shares the pipe made it non-blocking
            import select

            select.select([], [descriptor], [])


def complain(message: str) -> None:
    try:
        _write(f"{message}\n".encode(errors="replace"), 2)
    except OSError:  # there is nowhere left to say so
        return


def _save(path: str, data: bytes) -> None:
    try:
        with open(path, "wb") as file:
            file.write(data)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


class _Job:
    """The compiler and the kernel options of one command. Leaving it reports their statistics, after errors too."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self._recording: Recording | None = None
        quota = Quota(options.gpu_memory)
        self.compiler = Compiler(options.compile_on, options.bootstrap, quota)
        self.kernels = KernelOptions(options.device, quota, complain if options.explain else None)
        self.kernels.costs, self.kernels.draw = options.costs, self._draw if options.draw_plan else None

    def request(self, path: str, aim: str = "run", emit: str = "wasm") -> Request:
        options = self.options
        include, optimise = tuple(options.include), not options.no_optimise
        return Request(path, include=include, aim=aim, emit=emit, optimise=optimise, verify=options.verify)

    def _draw(self, lines: list[Line]) -> None:
        from octoflow.placement.drawing import draw

        path = str(self.options.draw_plan)
        _save(path, draw(path, lines).encode())

    def __enter__(self) -> _Job:
        if self.options.draw_plan:
            self._draw([])
        if self.options.stats:
            _save(self.options.stats, b"")  # so that a bad path is refused before a long run
        if self.options.trace is not None or self.options.profile:
            from loader.recording import Recording

            self._recording = Recording(self.options)
        try:
            run.require_device(self.options.compile_on)
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise
        return self

    def __exit__(self, failure: type[BaseException] | None, *_exception: object) -> None:
        if self.options.time_passes:
            lines = [f"{name:<12}{seconds * 1000:10.2f} ms" for name, seconds in self.compiler.phases.items()]
            complain("\n".join(lines) or "no pass of the compiler ran")
        if self.options.stats:
            import json

            _save(self.options.stats, f"{json.dumps(run.statistics(self.compiler, self.kernels), indent=2)}\n".encode())
        if self._recording:
            self._recording.finish(complain, has_failed=failure is not None)


def _is_app(path: str) -> bool:
    """By the first byte of octoflow.app.MAGIC, so that running source imports nothing for it.

    A copy that failed at once leaves an empty file, which must not pass for a program that does nothing.
    """
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        first = file.read(1)
    return first == b"\xf8" or (not first and not path.lower().endswith(".flow"))


def _run(options: Options, made: Request | None = None) -> int:
    """Runs the file, or else a program that a command has `made`."""
    bridge = Bridge(options.permissions, options.args)
    with _Job(options) as job:
        request, unit = made or job.request(options.files[0]), None
        if _is_app(request.path):
            from loader.apps import request_for_app

            request = request_for_app(request, options)
        if not options.bootstrap:
            bypass_cache = options.time_passes or options.verify
            unit = job.compiler.compile(request).unit if bypass_cache else job.compiler.unit(request)
        run.require_device(options.device)
        with TimeLimit(options.timeout):
            if unit:
                run.run_unit(job.compiler, unit, bridge, _write, job.kernels, options.max_memory)
            else:
                run.interpret(job.compiler, request.path, options.include, bridge, _write)
    return 0


def _repl(options: Options) -> int:
    from octoflow.machine import Machine
    from octoflow.repl import Session, repl

    bridge = Bridge(options.permissions, options.args)
    with _Job(options) as job:
        run.require_device(options.device)
        machine = Machine(job.compiler.runtime(), bridge, _write, options.max_memory or 0, os.isatty(1))
        try:
            session = Session(machine, job.compiler, job.kernels, job.request(""), TimeLimit(options.timeout))
            return repl(session, complain)
        finally:
            machine.close()


def _check(options: Options) -> int:
    from loader.checking import Checker

    with _Job(options) as job:
        checker = Checker(options, job.compiler, complain)
        for path in options.files:
            checker.check(job.request(path, "check"))
    return REFUSED if checker.has_errors else 0


def _build(options: Options) -> int:
    (path,), output = options.files, options.output
    if output and os.path.exists(output) and os.path.exists(path) and os.path.samefile(output, path):
        raise UsageError(f"-o {output} would overwrite the source")
    with _Job(options) as job:
        if options.emit == "app":
            from loader.apps import write_app

            return write_app(job.compiler, job.request(path), str(output))
        reply = job.compiler.compile(job.request(path, emit=options.emit or "wasm"))
    if not output:
        _write(reply.output)
    elif options.emit == "spirv":
        _save_kernels(output, reply.spirv)
    else:
        _save(output, reply.output)
    return 0


def _save_kernels(folder: str, kernels: list[tuple[str, int, bytes]]) -> None:
    """As NAME.spv. Further kernels of one name, such as versions for other argument types, are NAME.2.spv and so on."""
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot make the folder {folder}: {error.strerror}") from None
    seen: dict[str, int] = {}
    for name, _, module in kernels:
        seen[name] = seen.get(name, 0) + 1
        _save(os.path.join(folder, f"{name}.spv" if seen[name] == 1 else f"{name}.{seen[name]}.spv"), module)


def _show(text: str) -> int:
    _write(f"{text}\n".encode(errors="replace"))
    return 0


def _help(options: Options) -> int:
    from loader.help import help_for

    return _show(help_for(options.topic))


def _test(options: Options) -> int:
    from loader.testing import report_tests

    with _Job(options) as job:
        return report_tests(options, job.compiler, job.kernels, job.request(""), _show)


def _fmt(options: Options) -> int:
    from loader.formatting import Formatting

    return Formatting(options, _write, complain).run()


def _lsp(options: Options) -> int:
    from loader import lsp

    return lsp.run(options)


def _intents(options: Options) -> int:
    from loader.intents import Intents

    intents = Intents(options, _show, complain, _run)
    return {"intent": intents.intent, "prompt": intents.prompt, "ask": intents.ask}[options.command]()


def _tune(options: Options) -> int:
    from loader.tuning import Tuning

    with _Job(options) as job:
        return Tuning(options, _write, complain).run(job.compiler, job.request(options.files[0]), job.kernels)


def _modules(options: Options) -> int:
    from loader.modules import Modules

    return Modules(options, _show, complain).run()


def _devices(options: Options) -> int:
    from loader import devices
    from octoflow.vulkan import NoDriver, find_devices

    if options.show_costs:
        return _show(devices.costs_as_json(options.costs))
    try:
        found = find_devices()
    except NoDriver as reason:
        advice = f"There is no Vulkan device, so kernels run on the CPU: {reason}."
        if options.json:
            complain(advice)
        return _show("[]" if options.json else advice)
    return _show(devices.as_json(found) if options.json else devices.as_text(found))


def _kernels_list(options: Options) -> int:
    from loader import kernels

    return _show(kernels.listed(options.json))


def _kernels_show(options: Options) -> int:
    from loader import kernels

    kernel = kernels.named(options.files[0])
    if not options.output:
        return _show(kernels.shown(kernel, options.json))
    if not (module := kernel.spirv()):
        raise UsageError(f"kernel {kernel.name} has no SPIR-V")
    _save(options.output, module)
    return 0


def _kernels_build(options: Options) -> int:
    from octoflow.store.building import Builder

    with _Job(options) as job:
        builder = Builder(job.compiler, options.device, _show, complain)
        for path in options.files:
            builder.build(job.request(path))
    return 0


def _kernels_clean(options: Options) -> int:
    from loader import kernels

    return _show(kernels.cleaned(options.all))


COMMANDS: dict[str, Callable[[Options], int]] = {
    "run": _run,
    "repl": _repl,
    "check": _check,
    "build": _build,
    "test": _test,
    "fmt": _fmt,
    "lsp": _lsp,
    "intent": _intents,
    "prompt": _intents,
    "ask": _intents,
    "tune": _tune,
    **dict.fromkeys(("publish", "add", "remove", "restore"), _modules),
    "devices": _devices,
    "kernels list": _kernels_list,
    "kernels show": _kernels_show,
    "kernels build": _kernels_build,
    "kernels clean": _kernels_clean,
    "help": _help,
    "version": lambda options: _show(f"octoflow {__version__}"),
}
