"""A machine that lives from one entry to the next. selfhost/check/session.flow is the compiler's side."""

from __future__ import annotations

import re
from contextlib import AbstractContextManager, nullcontext

from bootstrap.errors import FlowFault
from octoflow import failures
from octoflow.compiler import CompileError, Compiler, Request, Unit
from octoflow.compiler.sources import checked_source
from octoflow.kernels import KernelOptions, attach
from octoflow.machine import Machine
from octoflow.machine.layout import GUEST_SLOT
from octoflow.repl.script import Declarations, Entry, Script
from octoflow.repl.syntax import Form, Outline, Parser

# A diagnostic's heading, with the lines under it that have a margin.
_EXCERPT = re.compile(r"(<script \d+>):(\d+):(\d+):(.*)((?:\n[ \d]+ [|=].*)*)")
_MARGIN = re.compile(r"\n *(\d*) (?=[|=])")
_WAITING_SERVICES = {"read_line", "sleep", "execute", "http_request", "read_file", "read_lines", "read_bytes"}


class Session:
    """`template` gives the options of every compilation. Each entry runs within `limit`, such as one on its time."""

    def __init__(
        self,
        machine: Machine,
        compiler: Compiler,
        kernels: KernelOptions,
        template: Request,
        limit: AbstractContextManager[object] | None = None,
    ) -> None:
        self.machine = machine
        self.parser = Parser(compiler.on_cpu())
        self.declarations = Declarations()
        self.next_number = 1
        self.include = template.include
        self._compiler = compiler
        self._template = template
        self._limit = limit or nullcontext()
        self._scripts: dict[str, Script] = {}  # by path
        self._entries: dict[str, Entry] = {}  # by name
        self._addresses: dict[tuple[str, str], int] = {}
        self._modules: dict[str, bytes | None] = {}  # as they were when first used
        machine.interruptible |= _WAITING_SERVICES
        attach(machine, kernels, compiler)

    def run(self, text: str) -> None:
        """Run one entry. Raises CompileError, or what Machine.run does."""
        number, self.next_number = self.next_number, self.next_number + 1
        checked_source(f"<entry {number}>", text.encode(errors="surrogateescape"))
        entry = Entry(number, text, self.parser.outline(text))
        self._entries[entry.name] = entry
        form = self.parser.form_of(text)
        frame = ("repl_echo_value((", "))") if form is Form.EXPRESSION else ("", "")
        if form in (Form.UNFINISHED, Form.BROKEN) and self.parser.is_meant_as_expression(text):
            frame = ("let _ =", "")
        unit = self._load(entry, frame)
        self.declarations.add(entry)
        with self._limit:
            self.machine.run(unit)

    def fields_of(self, expression: str) -> list[str]:
        """The fields of a record, or the keys of a map. Nothing, if the expression fails."""
        found: list[str] = []
        self.machine.services["offer_fields"] = found.extend
        try:
            self.machine.run(self._load(Entry(self.next_number, expression, Outline()), ("repl_offer_fields(", ")")))
        except (CompileError, FlowFault):
            pass
        return found

    def _load(self, entry: Entry, frame: tuple[str, str]) -> Unit:
        try:
            unit = self._compile(Script(self.declarations.needed_by(entry), entry, frame))
        except CompileError as error:
            if not any(code.startswith("unknown") for *_, code, _ in error.diagnostics):
                raise
            # Again, so that a hint can suggest any of the session's names.
            unit = self._compile(Script(self.declarations.all_entries(), entry, frame))
        self.machine.load(unit)
        self._addresses |= unit.request.addresses
        self._modules |= {path: text for path, text in unit.request.pinned.items() if text and path != unit.main_path}
        return unit

    def _compile(self, script: Script) -> Unit:
        path = f"<script {len(self._scripts)}>"
        self._scripts[path] = script
        placement = self.machine.units[-1].following()
        placement.table_base = max(placement.table_base, GUEST_SLOT + 1)
        request = self._template.changed(
            path=path,
            pinned=self._modules | {path: checked_source(path, script.text.encode())},
            placement=placement,
            resume_at=script.resume_at,
            addresses=self._addresses,
            lasting=False,
        )
        unit = self._compiler.compile(request).unit
        assert unit
        return unit

    def describe(self, error: CompileError | FlowFault) -> str:
        """The report of an error, with its places given within entries."""
        if isinstance(error, FlowFault):
            fault = FlowFault(error.message, [self._place(*place) for place in error.stack])
            report = failures.describe_fault(fault, self._line_of)
            if _EXCERPT.match(error.message):  # a kernel that was compiled at its launch
                report = "\n".join([error.message, *failures.describe_callers(fault.stack)])
        else:
            report = str(error)
        return _EXCERPT.sub(self._moved_excerpt, report)

    def _place(self, path: str, line: int, column: int) -> failures.Place:
        if path not in self._scripts:
            return path, line, column
        entry, line, column = self._scripts[path].locate(line, column)
        return entry.name, line, column

    def _line_of(self, path: str, line: int) -> str:
        if path not in self._entries:
            return failures.source_line(path, line)
        return "".join(self._entries[path].text.split("\n")[line - 1 : line])

    def _moved_excerpt(self, excerpt: re.Match[str]) -> str:
        name, line, column = self._place(excerpt[1], int(excerpt[2]), int(excerpt[3]))
        width = len(str(line))
        body = _MARGIN.sub(lambda margin: f"\n{line if margin[1] else '':{width}} ", excerpt[5])
        return f"{name}:{line}:{column}:{excerpt[4]}{body}"
