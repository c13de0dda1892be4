"""The text of `octoflow kernels list`, `show` and `clean`."""

import hashlib
import json
import shutil
import subprocess

from loader.options import UsageError
from octoflow import cache
from octoflow.sizes import show_size
from octoflow.store import catalogue
from octoflow.store.catalogue import Kernel
from octoflow.vulkan.spirv import needs_of

_OPTIONS = ("aim", "include", "optimise", "argument_types")
_MOST_NAMED = 20


def _printable(text: str) -> str:
    """Source and manifests may hold what a terminal would obey."""
    return "".join(each if each.isprintable() or each in "\n\t" else "" if each == "\r" else "?" for each in text)


def _row(kernel: Kernel) -> tuple[str, ...]:
    size, note = len(kernel.listing.modules.get(kernel.function, b"")), kernel.listing.notes.get(kernel.name)
    remarks = f" ({note['name']} {note['version']})".replace(" )", ")") if note else ""
    remarks += "" if kernel.is_current else " (another compiler's)"
    return kernel.id, kernel.name, kernel.origin, show_size(size) if size else "-", kernel.listing.path + remarks


def _table(rows: list[tuple[str, ...]]) -> str:
    rows = [("id", "name", "origin", "SPIR-V", "program"), *rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return _printable("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


def listed(as_json: bool) -> str:
    if as_json:
        return json.dumps([kernel.summary() for kernel in catalogue.kernels()], indent=2)
    rows = [_row(kernel) for kernel in catalogue.kernels()]
    own = [row for row in rows if row[2] != "toolchain"]
    lines = [_table(own) if own else "The store holds no kernel of a program."]
    if len(own) < len(rows):
        lines.append(f"It also holds {len(rows) - len(own)} of the runtime and the compiler, which --json lists.")
    used = sum(size for _, size, _ in cache.entries())
    lines.append(f"\n{show_size(used)} of {show_size(cache.size_limit())} used in {cache.cache_root()}")
    return "\n".join([*lines, cache.roots().problem]).rstrip()


def named(wanted: str) -> Kernel:
    found = catalogue.matching(wanted)
    if not found:
        raise UsageError(f"the store has no kernel with the name or id {wanted}; `kernels list` shows what it has")
    if len(found) > 1:
        raise UsageError(
            f"{len(found)} kernels match {wanted}; give an id:\n{_table([*map(_row, found[:_MOST_NAMED])])}"
        )
    return found[0]


def _disassembled(module: bytes) -> str:
    if not module:
        return "none: it is for the CPU only, or another compiler never made it"
    if program := shutil.which("spirv-dis"):
        done = subprocess.run([program, "--no-color", "-"], input=module, capture_output=True, check=False)
        if done.returncode == 0:
            return done.stdout.decode(errors="replace")
    words = [f"{word:08x}" for word in memoryview(module).cast("I")]
    lines = [" ".join(words[start : start + 8]) for start in range(0, len(words), 8)]
    return "\n".join(["; install spirv-tools to see these words as instructions", *lines])


def shown(kernel: Kernel, as_json: bool) -> str:
    module, request = kernel.spirv(), kernel.listing.request
    path, line, text = kernel.source()
    needs = needs_of(module) if module else None
    facts = kernel.summary() | {
        "declared": f"{path}:{line}",
        "files": {name: hashlib.sha256(data).hexdigest() for name, data in request.pinned.items() if data is not None},
        "options": {name: getattr(request, name) for name in _OPTIONS},
        "features": sorted(needs.features) if needs else [],
        "shared_memory": needs.shared_bytes if needs else 0,
    }
    if as_json:
        return json.dumps(facts | {"source": text, "spirv": module.hex()}, indent=2)
    lines = [
        f"{name:<15}{fact if isinstance(fact, str) else json.dumps(fact, ensure_ascii=False)}"
        for name, fact in facts.items()
        if fact is not None
    ]
    return _printable(
        "\n".join([*lines, f"\nSource ({path})", text.rstrip(), "\nSPIR-V", _disassembled(module).rstrip()])
    )


def cleaned(everything: bool) -> str:
    count, size = catalogue.clean(everything)
    return f"Removed {count} entries ({show_size(size)}) from {cache.cache_root()}\n{cache.roots().problem}".rstrip()
