"""A compiled unit: its Wasm, where it lives in memory, and the way back from a site to the source."""

from __future__ import annotations

import marshal
import os

from octoflow import cache
from octoflow.compiler.request import GUEST_UNITS, Placement, Request
from octoflow.compiler.sources import HOME, line_and_column, read_source

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from octoflow.engine import Module

    File = tuple[str, bool, int]
    SpirvMaker = Callable[[Request], dict[int, bytes]]

_STATIC_ALIGNMENT = 64
_WASM_START = 7
_MARSHAL_VERSION = 4  # which every supported Python reads


class Unit:
    """`request` makes this unit again, whatever has happened to its files since.

    `entries` holds (kernel, function number), and `files` (path, is_library, first site).
    """

    def __init__(
        self,
        request: Request,
        wasm: bytes | memoryview,
        layout: dict[str, int],
        entries: list[tuple[str, int]],
        files: list[File],
        make_spirv: SpirvMaker,
    ) -> None:
        assert request.placement
        self.request = request
        self.main_path = request.path
        self._wasm = wasm
        self.entries = entries
        self.number = request.placement.number
        self.table_base = request.placement.table_base
        self.slots = layout["slots"]
        self.static_base = layout["static_base"]
        self.static_stop = layout["static_stop"]
        self.globals_start = layout["globals_start"]
        self.globals_stop = layout["globals_stop"]
        self.descriptor = layout["descriptor"]
        self._layout = layout
        self._digest = ""
        self._places: dict[int, tuple[str, int, int, bool]] = {}
        self._files = files
        self._make_spirv = make_spirv
        self._module: Module | None = None
        self._spirv: dict[int, bytes] | None = None
        self._texts = {path: text for path, text in request.pinned.items() if text is not None}

    @property
    def wasm(self) -> bytes:
        """That of a stored unit is read only now, since its native code is usually stored too."""
        self._wasm = bytes(self._wasm)
        return self._wasm

    def digest(self) -> str:
        """Of its Wasm. It is stored with the unit, so that a warm start need not work it out."""
        self._digest = self._digest or cache.digest(self.wasm)
        return self._digest

    def module(self) -> Module:
        if self._module is None and self.request.lasting:
            self._module = cache.native_module(self.digest(), lambda: self.wasm)
        elif self._module is None:
            from octoflow.engine import compile_module

            self._module = compile_module(self.wasm)
        return self._module

    def spirv(self, function: int) -> bytes:
        """The module of one kernel entry. The first call makes them all."""
        if self._spirv is None:
            self._spirv = self._make_spirv(self.request)
        return self._spirv[function]

    def following(self) -> Placement:
        """The place straight after this unit."""
        static_base = -(-self.static_stop // _STATIC_ALIGNMENT) * _STATIC_ALIGNMENT
        number = self.number + 1 if (self.number + 1) % GUEST_UNITS else self.number + 2
        return Placement(number, static_base, 0, self.table_base + self.slots)

    def paths(self) -> list[str]:
        """The runtime's files, the main file, and then the others."""
        return [path for path, _, _ in self._files]

    def _file_at(self, site: int) -> tuple[str, bool, bytes, int]:
        path, is_library, start = next((file for file in reversed(self._files) if file[2] <= site), self._files[0])
        if path not in self._texts:
            self._texts[path] = read_source(path)
        return path, is_library, self._texts[path], min(max(site - start, 0), len(self._texts[path]))

    def locate(self, site: int) -> tuple[str, int, int, bool]:
        """The path, line and column of a site, and whether it lies in the library."""
        if site not in self._places:
            path, is_library, text, offset = self._file_at(site)
            self._places[site] = path, *line_and_column(text, offset), is_library
        return self._places[site]

    def offset_of(self, site: int) -> tuple[str, int]:
        """The path of a site's file, and the byte within it."""
        path, _, _, offset = self._file_at(site)
        return path, offset

    def source_line(self, site: int) -> str:
        _, _, text, offset = self._file_at(site)
        return text[text.rfind(b"\n", 0, offset) + 1 :].partition(b"\n")[0].decode().rstrip("\r")

    def to_bytes(self) -> bytes:
        """Paths within the toolchain are kept relative, so that any copy of it can use the unit."""
        pinned, home = self.request.pinned, os.path.join(HOME, "")
        files = [(path if path in pinned else path.removeprefix(home), *rest) for path, *rest in self._files]
        layout = self._layout | {"digest": self.digest()}
        return marshal.dumps((self.wasm, layout, self.entries, files, pinned), _MARSHAL_VERSION)

    @classmethod
    def from_bytes(cls, data: bytes | memoryview, request: Request, make_spirv: SpirvMaker) -> Unit:
        # The Wasm is cut out, so that marshal does not copy it. Before it stand three tag bytes and its length.
        stop = _WASM_START + int.from_bytes(data[3:_WASM_START], "little")
        wasm = data[_WASM_START:stop]
        _, layout, entries, stored, pinned = marshal.loads(b"".join((data[:3], bytes(4), data[stop:])))
        home = os.path.join(HOME, "")  # every file outside it is pinned
        # A None is for a file that was sought in vain, such as "stdlib/query.flow" beside the program.
        files = [(home + path if pinned.get(path) is None else path, library, at) for path, library, at in stored]
        unit = cls(request.changed(pinned=pinned), wasm, layout, entries, files, make_spirv)
        unit._digest = layout.get("digest")
        return unit

    def respelled(self, main_path: str) -> Unit | None:
        """The unit under another path to the same main file. None if an import lies outside that file's folder."""
        old, new = os.path.dirname(self.main_path), os.path.dirname(main_path)
        starts = [os.path.join(old, ""), "" if os.path.normpath(old) == os.curdir else os.path.normpath(old) + os.sep]
        names: dict[str, str] = {}
        pinned: dict[str, bytes | None] = {}
        for path, text in self.request.pinned.items():
            start = next((start for start in starts if path.startswith(start)), None)
            if path.startswith("<"):  # it is no file
                sought = path
            elif start is None:
                return None
            else:
                sought = os.path.join(new, path.removeprefix(start))
            names[path] = main_path if path == self.main_path else os.path.normpath(sought)
            pinned[names[path]] = pinned[sought] = text
        files = [(names.get(path, path), library, at) for path, library, at in self._files]
        request = self.request.changed(path=main_path, pinned=pinned)
        return Unit(request, self.wasm, self._layout, self.entries, files, self._make_spirv)
