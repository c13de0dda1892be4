"""Finding the files that a program imports, and noting what the search depended on."""

from __future__ import annotations

import os

from bootstrap.errors import FlowFault
from octoflow.compiler.errors import refusal
from octoflow.compiler.request import GUEST_PATH, LIBRARY_GUEST_PATH
from octoflow.compiler.sources import MAX_SOURCE_BYTES, RUNTIME, SELFHOST, STDLIB, TOO_LARGE, probe, read_source

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from octoflow.compiler.request import Request
    from octoflow.machine import Machine
    from octoflow.registry.added import Added
    from octoflow.services import Bridge

MAX_FILES = 4000  # the compiler has a table with an entry for each pair
ADDED_FOLDER = "flow_modules"  # beside a project's lock file

_LONG_TEXT = 1 << 20  # is sent apart, as a reply of its own
_LIBRARY = os.path.join(STDLIB, "")
_RAW = os.path.join(STDLIB, "runtime", "")
_PREFLIGHT = os.path.join(SELFHOST, "preflight", "")  # it tries the library's steps on samples, as one of its parts
_PYTHON_ENTRY = os.path.join(STDLIB, "python", "entry.flow")  # for the scripts of octoflow/api/program.py
_TOOLCHAIN = (_LIBRARY, os.path.join(SELFHOST, ""))
# What programs may use from the library's folders. Whatever these do not mark @private must be safe with any arguments.
_PUBLIC = {
    "builtins": ("layouts",),
    "compiler": ("api", "repl_support", "runner_support"),
    "dataflow": ("operations",),
    "adapt": ("assumptions",),
    "parallel": ("reduce", "scan", "select", "sort", "tiles"),
    "query": ("scalar",),
    "stages": ("facts",),
    "tables": ("forms",),
}


def is_hidden(real_path: str) -> bool:
    """Whether it is a part of the library that trusts its callers, and so is for the library alone."""
    if real_path.startswith(_PREFLIGHT):
        return True
    if not real_path.startswith(_LIBRARY):
        return False
    folder, name = os.path.split(real_path.removeprefix(_LIBRARY).removesuffix(".flow"))
    return folder != "" and name not in _PUBLIC.get(folder, ())


class Reach:
    """What source that a program makes may import: the library, what lies under the folders in `include`, and
    whatever else that program may read. `app` is the request of a program whose files are on no disk."""

    def __init__(self, include: tuple[str, ...], bridge: Bridge, app: Request | None = None) -> None:
        self.include = include
        self.bridge = bridge
        self.app = app

    @classmethod
    def of_program(cls, path: str, include: Iterable[str], bridge: Bridge) -> Reach:
        """A program with a name like <child> has no folder of its own."""
        own_folder = () if path.startswith("<") else (os.path.dirname(path) or os.curdir,)
        return cls((*own_folder, *include), bridge)

    @classmethod
    def of_machine(cls, machine: Machine) -> Reach:
        request = machine.units[1].request
        reach = cls.of_program(request.path, request.include, machine.bridge)  # type: ignore[arg-type]
        reach.app = request if request.links else None
        return reach

    def allows(self, real_path: str) -> bool:
        folders = (os.path.join(os.path.realpath(each), "") for each in self.include)
        if real_path.startswith(_LIBRARY) or any(real_path.startswith(folder) for folder in folders):
            return True
        try:
            self.bridge.permissions.require("read", real_path)
        except (FlowFault, ValueError):
            return False
        return True


class Search:
    """The files of one compilation.

    `seen` is all that the outcome depends on outside stdlib/ and selfhost/: each file that was read, and None for each
    place where one was sought in vain. `opened` lists (path, is_library) in the compiler's order.
    """

    def __init__(
        self, main: str, include: tuple[str, ...], pinned: dict[str, bytes | None], reach: Reach | None = None
    ) -> None:
        self._reach = reach
        self._is_for_python = main.startswith("<python ")
        self.seen = dict(pinned)
        self.opened: list[tuple[str, bool]] = []
        self._include = include
        self._size = 0
        self._added: Added | None = None
        self._found: dict[tuple[str, str], str] = {}
        self._real_paths = {RUNTIME: RUNTIME} | ({main: main} if main.startswith("<") else {})
        self._names = {self._real_path(main): main}  # a file keeps the path by which it was first found
        self.runtime = self._names.setdefault(RUNTIME, RUNTIME)

    def replaces_library(self) -> bool:
        """Whether the request has its own text or name for a file of the library."""
        return any(text is not None and self._real_path(path).startswith(_LIBRARY) for path, text in self.seen.items())

    def _real_path(self, path: str) -> str:
        if path not in self._real_paths:
            # The library is read for every compilation, and has no links to follow.
            tidy = os.path.normpath(path)
            is_own = path.startswith(_TOOLCHAIN) and tidy.startswith(_TOOLCHAIN)
            self._real_paths[path] = tidy if is_own else os.path.realpath(path)
        return self._real_paths[path]

    def _exists(self, path: str) -> bool:
        if path not in self.seen:
            if self._reach and self._reach.app and (packed := self._reach.app.pinned.get(os.path.normpath(path))):
                self.seen[path] = packed
                return True
            if self._reach and not self._reach.allows(self._real_path(path)):
                self.seen[path] = None
                return False
            real_path = self._real_path(path)
            if real_path.startswith(_TOOLCHAIN):
                return os.path.isfile(path)
            self.seen[path] = self.seen[real_path] if real_path in self.seen else probe(path)
        return self.seen[path] is not None

    def find_module(self, importer: str, name: str) -> str:
        """The path of the file that `use name` means, or an empty string."""
        # Most of a folder's files import the same few.
        asked = importer.rpartition(os.sep)[0] or importer, name
        if self._found.get(asked, importer) == importer:
            found = self._look_for(importer, name)
            if name.removesuffix(".flow").endswith(os.path.basename(importer).removesuffix(".flow")):
                return found  # it may have passed over itself
            self._found[asked] = found
        return self._found[asked]

    def linked(self, path: str) -> str:
        """The same, where the file is given: a pinned one, an app's, or one of the library's that programs may use."""
        if path.startswith(_LIBRARY) and path not in self.seen:
            return path if not is_hidden(path) and os.path.isfile(path) else ""
        return self._names.setdefault(self._real_path(path), path) if path and self._exists(path) else ""

    def _look_for(self, importer: str, name: str) -> str:
        if "\0" in name:
            return ""
        name = name if name.endswith(".flow") else name + ".flow"
        own_path = self._real_path(importer)
        include = () if own_path.startswith(_LIBRARY) else self._include  # the runtime is the same for every program
        if self._reach and importer == GUEST_PATH:
            include = self._reach.include
        paths = [os.path.join(folder, name) for folder in (os.path.dirname(importer), *include)]
        paths = [] if importer == LIBRARY_GUEST_PATH else paths
        if ADDED_FOLDER in importer:
            paths = self._added_modules().places_for(importer, paths)
        for path in (*paths, os.path.join(STDLIB, name.removeprefix("stdlib/"))):
            is_allowed = self._is_library(importer) or not self._is_hidden(self._real_path(path))
            if is_allowed and self._exists(path) and (real_path := self._real_path(path)) != own_path:
                if ADDED_FOLDER in path or ADDED_FOLDER in importer:
                    self._added_modules().approve(importer, path)
                return self._names.get(real_path) or self._name(path, real_path)
        if self._is_library(importer):
            return ""
        # Last, so that a program which uses no added module never looks for a lock file.
        folder = include[0] if self._reach and importer == GUEST_PATH and include else os.path.dirname(importer)
        path = self._added_modules().find(importer, folder, name.removesuffix(".flow"))
        return path and (self._names.get(self._real_path(path)) or self._name(path, self._real_path(path)))

    def _added_modules(self) -> Added:
        if self._added is None:
            from octoflow.registry.added import Added

            self._added = Added(lambda path: self.text_of(path) if self._exists(path) else None)
        return self._added

    def _is_hidden(self, real_path: str) -> bool:
        return is_hidden(real_path) and not (self._is_for_python and real_path == _PYTHON_ENTRY)

    def _is_library(self, path: str) -> bool:
        return path == LIBRARY_GUEST_PATH or self._real_path(path).startswith((_LIBRARY, _PREFLIGHT))

    def _name(self, path: str, real_path: str) -> str:
        tidy = os.path.normpath(path)
        name = real_path if path not in self.seen else tidy if self._real_path(tidy) == real_path else path
        if path in self.seen:
            self.seen[name] = self.seen[path]
        self._names[real_path] = name
        return name

    def text_of(self, path: str) -> bytes:
        text = self.seen.get(path)
        return read_source(path) if text is None else text

    def open_source(self, path: str) -> dict[str, object]:
        text, real_path = self.text_of(path), self._real_path(path)
        self._size += len(text)
        if self._size > MAX_SOURCE_BYTES:
            raise refusal(path, 1, 1, "too-large", TOO_LARGE + ", imports included")
        if len(self.opened) == MAX_FILES:
            raise refusal(path, 1, 1, "too-large", f"the program has too many files: the limit is {MAX_FILES}")
        is_library = self._is_library(path)
        self.opened.append((path, is_library))
        stem = os.path.basename(path).removesuffix(".flow")
        short_text = text if len(text) < _LONG_TEXT else None
        standing = {"library": is_library, "raw": real_path.startswith(_RAW), "hidden": self._is_hidden(real_path)}
        return {"text": short_text, "stem": stem, **standing}
