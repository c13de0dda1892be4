"""The kernels in the store."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from octoflow import cache
from octoflow.compiler import Compiler
from octoflow.compiler.compiler import COMPILER_REQUEST, RUNTIME_REQUEST
from octoflow.compiler.fingerprint import fingerprint
from octoflow.compiler.sources import SELFHOST, STDLIB
from octoflow.compiler.stored import LISTING, Listing
from octoflow.compiler.toolchain import entry_names

_SHORT_ID = 12
_DECLARATION = re.compile(r"^[ \t]*(?:@\w+(?:\([^)\n]*\))?[ \t]+)*kernel[ \t]+(\w+)", re.MULTILINE)
_MEASUREMENTS = (".costs", ".choices", ".loops", ".fingerprint")


def declared_kernels(text: str) -> dict[str, int]:
    """Where the kernels that start a line are, by the look of the text. It only points users to them."""
    return {found[1]: found.start(1) for found in _DECLARATION.finditer(text)}


@dataclass(frozen=True)
class Kernel:
    listing: Listing
    function: int

    @property
    def id(self) -> str:
        return f"{self.listing.address[:_SHORT_ID]}.{self.function}"

    @property
    def name(self) -> str:
        return self.listing.names[self.function]

    @property
    def is_current(self) -> bool:
        return self.listing.compiler == fingerprint()

    @property
    def origin(self) -> str:
        request = self.listing.request
        if request.path in (RUNTIME_REQUEST.path, COMPILER_REQUEST.path):
            return "toolchain"
        return "program" if request.aim != "kernel" else "late" if request.kernel else "run-time"

    def spirv(self) -> bytes:
        """It is made now if no device has wanted it yet. Empty for a kernel that is only for the CPU."""
        if not self.listing.modules and self.is_current:
            self.listing.add(Compiler("cpu").compile(self.listing.request.changed(emit="spirv")))
            self.listing.save()
        return self.listing.modules.get(self.function, b"")

    def _texts(self) -> Iterator[tuple[str, str]]:
        yield from ((path, text.decode()) for path, text in self.listing.request.pinned.items() if text is not None)
        if self.is_current:
            for path in (*sorted(Path(STDLIB).rglob("*.flow")), *sorted(Path(SELFHOST).rglob("*.flow"))):
                yield str(path), path.read_text("utf-8")

    def source(self) -> tuple[str, int, str]:
        """The path, the kernel's line and the text of the file that declares it, as that was compiled."""
        for path, text in self._texts():
            if found := re.search(rf"\bkernel\s+{re.escape(self.name)}\s*\(", text):
                return path, text.count("\n", 0, found.start()) + 1, text
        request = self.listing.request
        return request.path, 1, (request.pinned.get(request.path) or b"").decode()

    def summary(self) -> dict[str, object]:
        return {
            "id": self.id,
            "name": self.name,
            "origin": self.origin,
            "program": self.listing.path,
            "spirv_bytes": len(self.listing.modules.get(self.function, b"")),
            "current": self.is_current,
            "address": self.listing.address,
            "compiler": self.listing.compiler,
            "manifest": self.listing.notes.get(self.name),
        }


def _kernels_of(address: str) -> list[Kernel]:
    listing = Listing.find(address)
    return [Kernel(listing, function) for function in listing.names] if listing else []


def kernels(prefix: str = "") -> Iterator[Kernel]:
    """Those whose address starts so, the last used first. A whole address is found without listing the store."""
    if re.fullmatch("[0-9a-f]{64}", prefix):
        addresses = [prefix]
    else:
        entries = [entry for root in cache.roots().read for entry in cache.entries(root)]
        names = dict.fromkeys(name for name, _, _ in sorted(entries, key=lambda entry: -entry[2]))
        addresses = [name.removesuffix(LISTING) for name in names if name.endswith(LISTING) and name.startswith(prefix)]
    for address in addresses:
        yield from _kernels_of(address)


def matching(wanted: str) -> list[Kernel]:
    """By name, or else by the start of an id. Those of older compilers count only if there is no other."""
    prefix, _, function = wanted.partition(".")
    found = [] if function or len(prefix) == 64 else [kernel for kernel in kernels() if kernel.name == wanted]
    if prefix and not found:
        found = [kernel for kernel in kernels(prefix) if function in ("", str(kernel.function))]
    return [kernel for kernel in found if kernel.is_current] or found


def clean(everything: bool) -> tuple[int, int]:
    """Gives the entries and the bytes removed. Unless it is `everything`, the toolchain and measurements stay."""
    if everything:
        return cache.clean(lambda name: False)
    toolchain = entry_names()
    return cache.clean(lambda name: name in toolchain or name.endswith(_MEASUREMENTS))
