"""How `use` finds a project's added modules, and refuses a copy that is not what the lock file pins.

Files are read through the compiler's search, which notes them. So stored code is used only while the lock file and
every file of its modules are unchanged, and a run from the store has nothing to hash.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from octoflow.compiler.errors import refusal
from octoflow.compiler.search import ADDED_FOLDER
from octoflow.compiler.sources import STDLIB, probe
from octoflow.registry.lock import LOCK_FILE, Lock
from octoflow.registry.release import RELEASE_FILE, Pin, RegistryError, Release

Reader = Callable[[str], bytes | None]


class Changed(RegistryError):
    def __init__(self, path: str, folder: str, deed: str) -> None:
        self.path, self.problem = path, f"{deed}, so the copy is not what {LOCK_FILE} pins"
        self.advice = f"move or delete {os.path.normpath(folder)}, and run `octoflow restore`"
        super().__init__(f"{os.path.normpath(path)}: {self.problem}; {self.advice}")


class Place(NamedTuple):
    """Of a file in a copy: the project's folder, the module's key, and the path within the module."""

    project: str
    key: str
    path: str


def folders_upward(folder: str) -> Iterator[str]:
    """It and those above it, spelled from it, so that relative paths stay relative."""
    yield folder
    real_path = os.path.realpath(folder or os.curdir)
    while real_path != (real_path := os.path.dirname(real_path)):
        tidy = os.path.normpath(folder := os.path.join(folder, os.pardir))
        yield (folder := tidy if os.path.realpath(tidy) == real_path else folder)


def verified_copy(folder: str, pin: Pin, read: Reader = probe) -> Release | None:
    """None if there is no copy. Raises Changed."""
    if (data := read(path := os.path.join(folder, RELEASE_FILE))) is None:
        return None
    try:
        release = Release.read(data, pin.key, path)
    except RegistryError:
        raise Changed(path, folder, "this file has been changed") from None
    if release.pin != pin:
        raise Changed(path, folder, "this is another module's hash")
    for name, text in release.files.items():
        if (found := read(path := os.path.join(folder, *name.split("/")))) != text.encode():
            raise Changed(path, folder, f"this file has been {'deleted' if found is None else 'changed'}")
    return release


class Added:
    """For one compilation. Every method may raise CompileError."""

    def __init__(self, read: Reader = probe) -> None:
        self._read = read
        self._locks: dict[str, Lock | None] = {}
        self._releases: dict[tuple[str, str], Release] = {}

    def find(self, importer: str, folder: str, name: str) -> str:
        """The path of the module of that name, or "". An added module sees its own dependencies, and no others."""
        if owner := self.place_of(importer):
            project, versions = owner.project, {pin.name: pin.version for pin in self.release(owner).dependencies}
        else:
            project, versions = self.nearest_project(folder)
        if name not in versions:
            return ""
        place = Place(project, f"{name}@{versions[name]}", f"{name}.flow")
        pin = self.release(place).pin
        if owner and pin not in self.release(owner).dependencies:
            raise self._bad_lock(project, f"it pins another {pin.key} than {owner.key} was published with")
        return os.path.join(project, ADDED_FOLDER, place.key, place.path)

    def nearest_project(self, folder: str) -> tuple[str, dict[str, str]]:
        """Its folder, and the versions that it uses."""
        return next(((each, lock.uses) for each in folders_upward(folder) if (lock := self._lock(each))), ("", {}))

    def places_for(self, importer: str, paths: list[str]) -> list[str]:
        """No -I folder changes what an added module means."""
        return paths[:1] if self.place_of(importer) else paths

    def approve(self, importer: str, path: str) -> None:
        """Of a file that `use` has found by its path."""
        owner, place = self.place_of(importer), self.place_of(path)
        is_library = os.path.realpath(path).startswith(os.path.join(STDLIB, ""))
        if owner and not is_library and (not place or place[:2] != owner[:2]):
            raise refusal(importer, 1, 1, "changed-module", f"{owner.key} uses {path}, which is outside it")
        if place and place.path not in self.release(place).files:
            folder = os.path.join(place.project, ADDED_FOLDER, place.key)
            raise _refusal(Changed(path, folder, "this file has been put into a module"))

    def place_of(self, path: str) -> Place | None:
        project, found, rest = (os.sep + path).rpartition(f"{os.sep}{ADDED_FOLDER}{os.sep}")
        key, _, within = os.path.normpath(rest).partition(os.sep)
        if found and within and key != os.pardir and self._lock(project[1:]):
            return Place(project[1:], key, within.replace(os.sep, "/"))
        return None

    def release(self, place: Place) -> Release:
        project, key, _ = place
        if (project, key) not in self._releases:
            lock = self._lock(project)
            if not lock or key not in lock.modules:
                raise self._bad_lock(project, f"it does not pin {key}")
            try:
                release = verified_copy(os.path.join(project, ADDED_FOLDER, key), lock.modules[key].pin, self._read)
            except Changed as change:
                raise _refusal(change) from None
            if not release:
                message = f"{key} is pinned, but is not in {ADDED_FOLDER}"
                raise refusal(_lock_path(project), 1, 1, "missing-module", message, "run `octoflow restore`")
            self._releases[project, key] = release
        return self._releases[project, key]

    def _lock(self, project: str) -> Lock | None:
        if project not in self._locks:
            data = self._read(os.path.join(project, LOCK_FILE))
            try:
                self._locks[project] = None if data is None else Lock.read(data, "the lock file")
            except RegistryError as error:
                raise refusal(_lock_path(project), 1, 1, "bad-lock", str(error)) from None
        return self._locks[project]

    def _bad_lock(self, project: str, problem: str) -> Exception:
        return refusal(_lock_path(project), 1, 1, "bad-lock", f"the lock file does not fit: {problem}")


def added_names(folder: str) -> list[str]:
    """Of the modules that a file in this folder can use. Raises CompileError."""
    return sorted(Added().nearest_project(folder)[1])


def _lock_path(project: str) -> str:
    return os.path.normpath(os.path.join(project, LOCK_FILE))


def _refusal(change: Changed) -> Exception:
    return refusal(os.path.normpath(change.path), 1, 1, "changed-module", change.problem, change.advice)
