"""Publishing: check, test, benchmark, and only then write, in one step."""

from __future__ import annotations

from collections.abc import Callable

from octoflow import __version__
from octoflow.registry.evidence import gather, tests_of
from octoflow.registry.packing import contents, pack
from octoflow.registry.release import MOST_BYTES, RegistryError, Release
from octoflow.registry.store import Registry
from octoflow.testing import Suite


def publish(
    suite: Suite, path: str, version: str, tests: list[str], registry: Registry, say: Callable[[str], object]
) -> tuple[Release, bool]:
    """The release, and whether it is new. Raises RegistryError, CompileError, NoTests or TestsFailed."""
    release = pack(suite.compiler, path, version)
    if known := _published_already(registry, release):
        return known, False
    _require_room(release.document())
    for pin in release.dependencies:
        if not (found := registry.find(pin.key)) or found.pin != pin:
            raise RegistryError(f"{release.name} uses {pin.key}; publish that same module to {registry.location} first")
    say(f"checked {', '.join(release.files)}")
    evidence = gather(suite, tests_of(suite, path, tests), say)
    if contents(suite.compiler, path) != (release.files, release.dependencies):
        raise RegistryError(f"{release.name} changed while it was being tested")
    if registry.create(release.key, _require_room(release.document({"octoflow": __version__} | evidence))):
        return release, True
    return _published_already(registry, release) or release, False


def _published_already(registry: Registry, release: Release) -> Release | None:
    known = registry.find(release.key)
    if known and (known.files, known.dependencies) != (release.files, release.dependencies):
        raise RegistryError(f"{release.key} is published with other contents, and never changes; choose a new version")
    return known


def _require_room(document: bytes) -> bytes:
    if len(document) > MOST_BYTES:
        raise RegistryError(f"a module may take at most {MOST_BYTES >> 20} MiB")
    return document
