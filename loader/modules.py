"""`publish`, `add`, `remove` and `restore`."""

from __future__ import annotations

import os
from collections.abc import Callable

from bootstrap.errors import FAILED, REFUSED
from loader.options import Options, UsageError
from octoflow.registry.project import Project
from octoflow.registry.release import RegistryError, Release


class Modules:
    """`show` and `complain` write a line to stdout and to stderr."""

    def __init__(self, options: Options, show: Callable[[str], object], complain: Callable[[str], None]) -> None:
        self._options = options
        self._show: Callable[[str], object] = lambda text: show(_printable(text))
        self._complain: Callable[[str], None] = lambda text: complain(_printable(text))

    def run(self) -> int:
        try:
            return self._publish() if self._options.command == "publish" else self._change_project()
        except RegistryError as error:
            self._complain(f"octoflow: error: {error}")
        except OSError as error:
            if not error.filename:
                raise
            self._complain(f"octoflow: error: cannot read {error.filename}: {error.strerror}")
        return REFUSED

    def _publish(self) -> int:
        from octoflow.compiler import Compiler, Request
        from octoflow.kernels import KernelOptions
        from octoflow.quota import Quota
        from octoflow.registry.evidence import TestsFailed
        from octoflow.registry.git import open_registry
        from octoflow.registry.publishing import publish
        from octoflow.testing import NoTests, Suite

        options = self._options
        if len(options.files) < 2 or not options.registry:
            raise UsageError("publish needs a file, a version and a registry: publish stats.flow 1.0.0 --registry DIR")
        if options.device == "cpu":
            raise UsageError("a module is tested on both devices, so there is no --device cpu")
        path, version, *tests = options.files
        kernels = KernelOptions(options.device, Quota(options.gpu_memory))
        suite = Suite(Compiler(), kernels, Request(""), options.permissions, timeout=options.timeout)
        suite.max_memory = options.max_memory
        try:
            with open_registry(options.registry) as registry:
                release, is_new = publish(suite, path, version, tests, registry, self._show)
        except NoTests as reason:
            raise RegistryError(str(reason)) from None
        except TestsFailed as failures:
            self._complain(f"{failures}\n\noctoflow: error: nothing was published")
            return FAILED
        self._show(_described("published" if is_new else "already published:", release))
        return 0

    def _change_project(self) -> int:
        options = self._options
        with Project() as project:
            if options.command == "add":
                lines = [_described("added", own) for own in project.add(options.files, options.registry)]
            elif options.command == "remove":
                project.remove(options.files)
                lines = [f"removed {name}" for name in options.files]
            else:
                lines = [_described("restored", own) for own in project.restore()]
        self._show("\n".join(lines) or f"every module matches {os.path.normpath(project.lock_path)}")
        for note in project.notes:
            self._complain(f"octoflow: note: {note}")
        return 0


def _described(deed: str, release: Release) -> str:
    return f"{deed} {release.key} ({release.pin.sha256[:12]}), which needs {' '.join(release.needs) or 'no permission'}"


def _printable(text: str) -> str:
    """A registry's text must not drive the terminal."""
    return "".join(own if own.isprintable() or own == "\n" else ascii(own)[1:-1] for own in text)
