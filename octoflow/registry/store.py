"""What every registry does, and the one that is a plain folder.

octoflow-registry.json       {"format": 1}
NAME@VERSION/module.json     a release, with what its publisher measured
"""

from __future__ import annotations

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Self

from octoflow import cache
from octoflow.registry.release import (
    FORMAT,
    RELEASE_FILE,
    RegistryError,
    Release,
    from_document,
    is_key,
    read_file,
    to_document,
)

MARKER = "octoflow-registry.json"
MARKER_TEXT = to_document({"format": FORMAT})


class Registry(ABC):
    """A context manager. `location` is for messages."""

    def __init__(self, location: str) -> None:
        self.location = location

    @abstractmethod
    def entries(self) -> list[str]:
        """The names at its top."""

    @abstractmethod
    def read(self, path: str) -> bytes:
        """Raises RegistryError unless it is a file."""

    @abstractmethod
    def create(self, key: str, document: bytes) -> bool:
        """All of it or nothing. False if the key is taken."""

    def close(self) -> None:  # noqa: B027 - a folder holds nothing
        pass

    def __enter__(self) -> Self:
        try:
            if MARKER in self.entries():
                from_document(self.read(MARKER), f"the registry {self.location}")
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def find(self, key: str) -> Release | None:
        if key not in self.entries():
            return None
        return Release.read(self.read(f"{key}/{RELEASE_FILE}"), key, f"{key} in {self.location}")

    def choose(self, name: str, version: str = "") -> Release:
        """The highest version, unless one is given."""
        known = [key.split("@") for key in self.entries() if is_key(key)]
        versions = sorted((own for each, own in known if each == name), key=lambda own: [*map(int, own.split("."))])
        if versions and (release := self.find(f"{name}@{version or versions[-1]}")):
            return release
        if versions:
            raise RegistryError(f"{self.location} has no {name}@{version}; it has {', '.join(versions[-10:])}")
        guesses = "".join(f" (did you mean {own}?)" for own in get_close_matches(name, [own for own, _ in known], 1))
        raise RegistryError(f"{self.location} has no module {name}{guesses}")


class FolderRegistry(Registry):
    def entries(self) -> list[str]:
        return os.listdir(self.location)

    def read(self, path: str) -> bytes:
        if not os.path.isfile(file := os.path.join(self.location, path)):
            raise RegistryError(f"the registry {self.location} is damaged: it has no file {path}")
        return read_file(file)

    def create(self, key: str, document: bytes) -> bool:
        if not place_folder(os.path.join(self.location, key), {RELEASE_FILE: document}):
            return False
        if MARKER not in self.entries():
            from octoflow.services.drafts import replace_file

            try:
                replace_file(os.path.join(self.location, MARKER), MARKER_TEXT)
            except OSError:  # the release is there, and a registry without the marker has the first format
                pass
        return True


def place_folder(target: str, files: Mapping[str, bytes]) -> bool:
    """Makes it appear whole. False if it is there: no system renames a folder over one that has files."""
    draft = os.path.join(os.path.dirname(target), f".{os.urandom(8).hex()}.tmp")
    try:
        for name, data in files.items():
            os.makedirs(os.path.dirname(path := os.path.join(draft, *name.split("/"))), exist_ok=True)
            with open(path, "xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        os.rename(draft, target)
    except OSError as error:
        if not os.path.lexists(target):
            raise RegistryError(f"cannot write {os.path.normpath(target)}: {error.strerror}") from None
        return False
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return True


def turn_at(folder: str) -> cache.lock:
    """One of this user's commands at a time. It leaves no file in the folder."""
    return cache.lock(cache.digest(os.fsencode(os.path.realpath(folder))))
