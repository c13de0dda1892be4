"""The .flow files that paths on a command line stand for."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator

from octoflow.compiler.search import ADDED_FOLDER


def flow_files(paths: Iterable[str], is_wanted: Callable[[str], bool] = bool) -> list[str]:
    """Each file that is named, and those under each folder whose names are wanted, once each.

    Raises OSError for a path that is absent, or a folder that cannot be listed.
    """
    found: dict[str, str] = {}
    for path in paths:
        os.stat(path)
        for file in _walk(path, is_wanted) if os.path.isdir(path) else [path]:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def _walk(folder: str, is_wanted: Callable[[str], bool]) -> Iterator[str]:
    """Passes over hidden entries, links to folders, added modules, and Python environments, which hold OctoFlow's."""
    for name in sorted(os.listdir(folder)):
        path = name if folder == os.curdir else os.path.join(folder, name)
        if name.startswith(".") or name in ("site-packages", ADDED_FOLDER):
            continue
        if os.path.isdir(path) and not os.path.islink(path):
            yield from _walk(path, is_wanted)
        elif name.lower().endswith(".flow") and os.path.isfile(path) and is_wanted(name):
            yield path
