"""`kernels build`: makes ahead of time what a run would make, by the same calls, so that the run finds it."""

from __future__ import annotations

import errno
from collections.abc import Callable
from typing import TYPE_CHECKING

from bootstrap.errors import FlowFault
from octoflow import cache
from octoflow.compiler import Compiler, Request
from octoflow.compiler.search import Reach
from octoflow.compiler.stored import BUILT_GUESTS, Listing
from octoflow.kernels.modules import Modules
from octoflow.kernels.offload import WORKGROUP, shared_device
from octoflow.permissions import Permissions
from octoflow.services import Bridge
from octoflow.sizes import show_size
from octoflow.store.catalogue import Kernel, declared_kernels
from octoflow.store.document import quoted, suggestion
from octoflow.store.manifest import Entry, Manifest
from octoflow.vulkan import NoDriver, Unsupported, find_devices, needs
from octoflow.vulkan.spirv import needs_of

if TYPE_CHECKING:
    from octoflow.vulkan import Device

_UNTYPED = "is compiled when it is first called, since its parameters lack types"


class Builder:
    """`device` is as for `--device`. `tell` takes a line for each kernel, and `warn` one for each warning."""

    def __init__(
        self, compiler: Compiler, device: str | int, tell: Callable[[str], object], warn: Callable[[str], object]
    ) -> None:
        self._compiler = compiler
        self._choice = device
        self._tell = tell
        self._warn = warn
        if problem := cache.roots().problem:
            warn(f"octoflow: warning: {problem}, so this goes to {cache.cache_root()}")

    def build(self, request: Request) -> None:
        if request.path.lower().endswith((".gcuda", ".yaml", ".yml")):
            self._build_manifest(Manifest(request.path, request.include), request)
            return
        kernels, declared = self._compile(request)
        device = self._open(self._choice)
        for kernel in kernels:
            self._tell(self._finish(kernel, device))
        for name in sorted(declared - {kernel.name for kernel in kernels}):
            self._tell(f"{name} {_UNTYPED}")
        if not kernels and not declared:
            self._tell(f"{request.path} is built; it has no kernel")

    def _compile(self, request: Request) -> tuple[list[Kernel], set[str]]:
        """A file's kernels with all their code but the driver's, and the names of those that it declares."""
        reply = self._compiler.compile_stored(request)
        if not reply.is_stored:
            raise OSError(errno.ENOSPC, f"{cache.cache_root()} has no room for {request.path}, or cannot be written")
        unit, runtime = reply.unit, self._compiler.runtime()
        assert unit
        for each in (runtime, unit):
            each.module()
            if each.entries:
                self._compiler.make_spirv(each.request)
        listings = [Listing.of(unit.request)]
        text = (unit.request.pinned[request.path] or b"").decode()
        declared = declared_kernels(text)
        uncalled = set(declared) - {name for name, _ in unit.entries}
        if uncalled and max(declared, key=declared.__getitem__) in uncalled:
            listings += self._compile_as_guest(request, text)
        if uncalled := uncalled - {name for listing in listings for name in listing.names.values()}:
            listings.append(self._compile_uncalled(request, uncalled))
        return [Kernel(listing, function) for listing in listings for function in listing.names], set(declared)

    def _compile_as_guest(self, request: Request, text: str) -> list[Listing]:
        """What a program gets that hands this text to `octo_compile` or `rt_pipeline`."""
        modules = Modules(self._compiler, Reach.of_program(request.path, request.include, Bridge(Permissions(), [])))
        source = modules.source(text)
        source.is_kept = True
        try:
            modules.octo_compile(text)
        except FlowFault:  # a guest can do less than a program's own kernel
            return []
        cache.write(BUILT_GUESTS, b"")
        for guest in source.guests.values():
            guest.module(0, is_straight=False)
        return [Listing.of(guest.unit.request) for guest in source.guests.values()]

    def _compile_uncalled(self, request: Request, names: set[str]) -> Listing:
        reply = self._compiler.compile(request.changed(aim="check", emit="spirv"))
        assert reply.unit
        listing = Listing.of(reply.unit.request)
        listing.add(reply)
        listing.names = {function: name for function, name in listing.names.items() if name in names}
        listing.save()
        return listing

    def _open(self, choice: str | int) -> Device | None:
        device = None if choice == "cpu" else shared_device(choice)
        if device and device.cuts_loops is None:
            device.probe(self._compiler.probe_spirv())
        return device

    def _finish(self, kernel: Kernel, device: Device | None) -> str:
        """Has the driver compile it, and says what it is ready for."""
        heading = f"{kernel.id}  {kernel.name}: built for the CPU"
        if not (module := kernel.spirv()):
            return heading
        if device is None:
            return f"{heading} and as SPIR-V"
        try:
            pipeline = device.pipeline(module)
        except Unsupported as reason:
            return f"{heading} and as SPIR-V; {reason}"
        device.compile(pipeline, WORKGROUP)
        device.release(pipeline)
        return f"{heading} and {device.name}"

    # Manifests

    def _build_manifest(self, manifest: Manifest, request: Request) -> None:
        for warning in manifest.warnings:
            self._warn(warning)
        device = self._open(self._meet_needs(manifest))
        request = request.changed(include=manifest.include, optimise=request.optimise and manifest.optimise)
        paths = dict.fromkeys(entry.path for entry in manifest.entries)
        built = {path: self._compile(request.changed(path=path)) for path in paths}
        for entry in manifest.entries:
            kernels, declared = built[entry.path]
            named = [kernel for kernel in kernels if kernel.name == entry.kernel]
            if not named and entry.kernel not in declared:
                hint = suggestion(entry.kernel, declared) or f"it has {', '.join(sorted(declared)) or 'none'}"
                raise entry.item.error(f"{entry.path} has no kernel named {quoted(entry.kernel)}", hint)
            if not named:
                self._warn(entry.item.warning(f"{entry.kernel} {_UNTYPED}"))
            for kernel in named:
                _check_kernel(manifest, entry, kernel.spirv(), device)
                note = {"name": manifest.name, "version": manifest.version, "kernel": entry.name}
                kernel.listing.notes[kernel.name] = note | {"metadata": manifest.metadata}
                kernel.listing.save()
                self._tell(self._finish(kernel, device))

    def _meet_needs(self, manifest: Manifest) -> str | int:
        """The device to build for."""
        if self._choice == "cpu":
            return "cpu"
        hint = "--device cpu builds without checking the needs"
        try:
            devices = [each for each in find_devices() if self._choice in ("auto", "gpu", each.id)]
        except NoDriver as reason:
            raise manifest.document.error(f"there is no device to check: {reason}", hint, "unmet-need") from None
        if best := needs.best_device(devices, manifest.needs):
            return best.id
        nearest = needs.best_device(devices, {})
        if nearest is None:
            return "gpu" if self._choice == "auto" else self._choice  # opening it will say what is wrong
        unmet = needs.unmet(nearest, manifest.needs)
        item = manifest.need_items[next(iter(unmet))]
        message = f"no device meets {item.name}: {nearest.name} {', and '.join(unmet.values())}"
        raise item.error(message, hint, "unmet-need")


def _check_kernel(manifest: Manifest, entry: Entry, module: bytes, device: Device | None) -> None:
    if not module:
        return
    shared = needs_of(module).shared_bytes
    if shared > manifest.needs.get("shared_memory", shared):
        message = f"{entry.kernel} uses {show_size(shared)} of shared memory, which is more than this"
        raise manifest.need_items["shared_memory"].error(message)
    if device and (missing := device.lacks(module)):
        raise entry.item.error(
            f"{entry.kernel} needs {', '.join(missing)}, which {device.name} lacks", code="unmet-need"
        )
