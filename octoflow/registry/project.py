"""Adding modules to a project, removing them and restoring them. Nothing here compiles or runs a module."""

from __future__ import annotations

import os
import shutil
from contextlib import ExitStack
from glob import glob
from typing import Self

from octoflow.compiler import STDLIB, CompileError
from octoflow.compiler.search import ADDED_FOLDER
from octoflow.registry.added import Changed, folders_upward, verified_copy
from octoflow.registry.git import is_url, open_registry
from octoflow.registry.lock import LOCK_FILE, Lock, Locked
from octoflow.registry.release import (
    RELEASE_FILE,
    Pin,
    RegistryError,
    Release,
    checked_name,
    checked_version,
    read_file,
)
from octoflow.registry.store import Registry, place_folder, turn_at
from octoflow.services.drafts import replace_file

_MOST_MODULES = 1000


def refuse_library_name(name: str) -> None:
    if os.path.exists(os.path.join(STDLIB, f"{name}.flow")):
        raise RegistryError(f"the standard library has a module {name}, which `use {name}` would find first")


class Project:
    """A context manager, for the nearest lock file from `folder` up, or else a new one there.

    All is fetched and verified before anything is written, and the lock file changes last.
    """

    def __init__(self, folder: str = "") -> None:
        has_lock = (each for each in folders_upward(folder) if os.path.isfile(os.path.join(each, LOCK_FILE)))
        self.folder = next(has_lock, folder)
        self.lock_path = os.path.join(self.folder, LOCK_FILE)
        self.lock = Lock()
        self.notes: list[str] = []
        self._copies = os.path.join(self.folder, ADDED_FOLDER)
        self._registries: dict[str, Registry] = {}
        self._held = ExitStack()

    def __enter__(self) -> Self:
        if os.path.islink(self._copies):
            raise RegistryError(f"{self._copies} is a link, through which modules would be written elsewhere")
        with ExitStack() as held:
            held.enter_context(turn_at(self.folder or os.curdir))
            if os.path.isfile(self.lock_path):
                self.lock = Lock.read(read_file(self.lock_path), self.lock_path)
            self._before = self.lock.needed()
            self._held = held.pop_all()
        return self

    def __exit__(self, *_exception: object) -> None:
        self._held.close()

    def add(self, wanted: list[str], location: str = "") -> list[Release]:
        """Each is NAME or NAME@VERSION. A module that the project has comes from its registry, unless one is given."""
        chosen, fetched = [], dict[str, Release]()
        for name, is_exact, version in (own.partition("@") for own in wanted):
            refuse_library_name(checked_name(name))
            source = self._spelled_for_lock(location) if location else self._registry_for(name)
            chosen.append(release := self._registry(source).choose(name, checked_version(version) if is_exact else ""))
            self._pin(release, source, fetched)
            self.lock.uses[name] = release.version
            if os.path.exists(own_file := os.path.join(self.folder, f"{name}.flow")):
                self.notes.append(f"in the files beside {own_file}, `use {name}` still means that file")
        self._settle(fetched)
        return chosen

    def remove(self, names: list[str]) -> None:
        for name in dict.fromkeys(names):
            if not self.lock.uses.pop(name, None):
                raise RegistryError(f"the project does not use a module named {name!r}")
        self._save()

    def restore(self) -> list[Release]:
        """Gives those that were missing."""
        if not os.path.isfile(self.lock_path):
            raise RegistryError(f"there is no {LOCK_FILE} here, or in a folder above")
        missing = self._missing({})
        self._install(missing)
        return missing

    def _pin(self, first: Release, source: str, fetched: dict[str, Release]) -> None:
        """Dependencies come from the same registry, so a module cannot send a project to any other place."""
        pending, fetched[first.key] = [first], first
        while pending:
            release = pending.pop()
            self._require_same(release.pin, source)
            keys = tuple(own.key for own in release.dependencies)
            self.lock.modules[release.key] = Locked(release.pin, source, keys)
            for pin in release.dependencies:
                if pin.key not in fetched or fetched[pin.key].pin != pin:
                    pending.append(found := self._fetch(pin, source))
                    fetched[pin.key] = found
            if len(fetched) > _MOST_MODULES:
                raise RegistryError(f"{first.key} depends on more than {_MOST_MODULES} modules")

    def _require_same(self, pin: Pin, source: str) -> None:
        if (known := self.lock.modules.get(pin.key)) and known.pin != pin:
            raise RegistryError(f"{pin.key} in {source} is not the one that {self.lock_path} pins: its hash differs")

    def _fetch(self, pin: Pin, source: str) -> Release:
        release = self._registry(source).choose(pin.name, pin.version)
        if release.pin != pin:
            raise RegistryError(f"{pin.key} in {source} is not the one that was pinned: its hash differs")
        return release

    def _settle(self, fetched: dict[str, Release]) -> None:
        self._install(self._missing(fetched))
        self._save()

    def _missing(self, fetched: dict[str, Release]) -> list[Release]:
        absent = [own for own in self.lock.needed().values() if not self._has_copy(own.pin)]
        return [fetched.get(own.pin.key) or self._fetch(own.pin, own.registry) for own in absent]

    def _has_copy(self, pin: Pin) -> bool:
        """Raises Changed, since a copy with changes may hold someone's work."""
        if not os.path.lexists(folder := os.path.join(self._copies, pin.key)):
            return False
        if not (release := verified_copy(folder, pin)):
            raise Changed(os.path.join(folder, RELEASE_FILE), folder, "this file has been deleted")
        for name in glob("**/*.flow", root_dir=folder, recursive=True):
            if name.replace(os.sep, "/") not in release.files and os.path.isfile(os.path.join(folder, name)):
                raise Changed(os.path.join(folder, name), folder, "this file has been put into a module")
        return True

    def _install(self, releases: list[Release]) -> None:
        if releases and not os.path.lexists(self._copies):
            place_folder(self._copies, {".gitignore": b"*\n"})
        for release in releases:
            files = {name: text.encode() for name, text in release.files.items()}
            place_folder(os.path.join(self._copies, release.key), files | {RELEASE_FILE: release.document()})

    def _save(self) -> None:
        if os.path.islink(self.lock_path) and not os.path.isfile(self.lock_path):
            raise RegistryError(f"{self.lock_path} is a link to no lock file")
        try:
            replace_file(self.lock_path, self.lock.document())
        except OSError as error:
            raise RegistryError(f"cannot write {self.lock_path}: {os.strerror(error.errno or 0)}") from None
        for key in self._before.keys() - self.lock.needed().keys():
            folder = os.path.join(self._copies, key)
            try:
                if self._has_copy(self._before[key].pin):
                    shutil.rmtree(folder)
            except (Changed, CompileError, OSError):
                self.notes.append(f"{folder} is no longer used, and was kept since it has been changed")

    def _registry(self, source: str) -> Registry:
        if source not in self._registries:
            location = source if is_url(source) else os.path.join(self.folder, source)
            self._registries[source] = self._held.enter_context(open_registry(location))
        return self._registries[source]

    def _registry_for(self, name: str) -> str:
        if name in self.lock.uses:
            return self.lock.modules[f"{name}@{self.lock.uses[name]}"].registry
        if len(sources := {own.registry for own in self._before.values()}) != 1:
            raise RegistryError(f"say where {name} comes from, with --registry FOLDER or --registry URL")
        return sources.pop()

    def _spelled_for_lock(self, location: str) -> str:
        """A relative path stays relative, so that it holds for a checkout elsewhere."""
        if is_url(location) or os.path.isabs(location):
            return location
        path = os.path.relpath(os.path.realpath(location), os.path.realpath(self.folder or os.curdir))
        return path.replace(os.sep, "/") if not is_url(path) else f"./{path}"
