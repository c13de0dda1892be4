"""`check`: compile errors, and then what preflight finds."""

from __future__ import annotations

from collections.abc import Callable

from loader.options import Options
from octoflow.compiler import CompileError, Compiler, Request


class Checker:
    """A module's diagnostics would come again for each file that imports it, so each is shown once."""

    def __init__(self, options: Options, compiler: Compiler, complain: Callable[[str], None]) -> None:
        self.has_errors = False
        self._options = options
        self._compiler = compiler
        self._complain = complain
        self._shown: set[str] = set()

    def check(self, request: Request) -> None:
        options = self._options
        try:
            if options.syntax_only or self._compiler.stage0:
                self._compiler.compile(request.changed(emit="syntax" if options.syntax_only else "check"))
            else:
                self._preflight(request)
        except CompileError as error:
            self.has_errors = True
            self._show(str(error).split("\n\n"))

    def _preflight(self, request: Request) -> None:
        from octoflow.preflight import PROCESS_BYTES, preflight
        from octoflow.sizes import show_size

        options = self._options
        permissions = options.permissions if options.has_grants else None
        report = preflight(self._compiler, request, permissions, args=options.args or None)
        self.has_errors |= bool(report.errors)
        findings = sorted(report.errors + report.warnings + report.holds, key=lambda own: (own.path, own.line))
        notes = [f"{request.path}: note: {note}" for note in report.notes]
        if options.max_memory and report.peak_bytes > options.max_memory + PROCESS_BYTES:
            notes.append(f"{request.path}: warning: that may be more than --max-memory {show_size(options.max_memory)}")
        self._show([finding.text for finding in findings] + ["\n".join(notes)] * bool(notes))

    def _show(self, reports: list[str]) -> None:
        if fresh := [report for report in reports if report not in self._shown]:
            self._complain("\n" * bool(self._shown) + "\n\n".join(fresh))
            self._shown.update(fresh)
