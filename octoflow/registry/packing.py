"""What goes into a release: a module's files, the added modules that they use, and the permissions that they need."""

from __future__ import annotations

import os

from octoflow.compiler import STDLIB, CompileError, Compiler, Request
from octoflow.compiler.sources import read_source
from octoflow.preflight import preflight
from octoflow.registry.added import Added
from octoflow.registry.project import refuse_library_name
from octoflow.registry.release import Pin, RegistryError, Release, checked_name, checked_version


def pack(compiler: Compiler, path: str, version: str) -> Release:
    """Raises CompileError for what `check` would report."""
    name = checked_name(os.path.basename(path).removesuffix(".flow"))
    refuse_library_name(name)
    checked_version(version)
    files, dependencies = contents(compiler, path)
    report = preflight(compiler, Request(path), for_any_call=True)
    if report.errors:
        raise CompileError("\n\n".join(own.text for own in report.errors))
    needs = sorted(flag for flag in report.flags if "=" not in flag or flag.partition("=")[0] not in report.flags)
    release = Release(name, version, files, dependencies, tuple(needs))
    release.validate()
    return release


def contents(compiler: Compiler, path: str) -> tuple[dict[str, str], tuple[Pin, ...]]:
    """Only the files that the module imports, so that nothing else in its folder is ever published."""
    links = compiler.compile(Request(path, aim="check", emit="check")).links
    home, added = os.path.realpath(os.path.dirname(path) or os.curdir), Added()
    names, dependencies = {path: os.path.basename(path)}, set[Pin]()
    importers = [path]
    for importer in importers:
        for used, target in ((used, to) for (by, used), to in links.items() if by == importer and to):
            if os.path.realpath(target).startswith(os.path.join(STDLIB, "")):
                continue
            if (place := added.place_of(target)) and place.key.startswith(f"{used.removesuffix('.flow')}@"):
                dependencies.add(added.release(place).pin)
                continue
            name = os.path.normpath(
                os.path.join(os.path.dirname(names[importer]), used.removesuffix(".flow") + ".flow")
            )
            is_inside = not os.path.isabs(name) and name.split(os.sep)[0] != os.pardir
            if not is_inside or os.path.realpath(target) != os.path.join(home, name):
                advice = "move it there, or publish it and add it"
                raise RegistryError(f"{importer} uses {used}, which is a link or is outside {home}; {advice}")
            if target not in names:
                names[target] = name
                importers.append(target)
    if len({own.name for own in dependencies}) < len(dependencies):
        raise RegistryError(f"the files of {path} use two versions of one module")
    files = {name.replace(os.sep, "/"): read_source(own).decode() for own, name in names.items()}
    return dict(sorted(files.items())), tuple(sorted(dependencies))
