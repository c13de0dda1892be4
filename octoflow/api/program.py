"""A module's units: one runs its top level, and one more is compiled for each way in which a function is called.

They form a session, as the REPL's entries do, so all of them have the same globals.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

from octoflow.api.mailbox import WORD, Mailbox
from octoflow.api.signatures import Declarations
from octoflow.compiler import Request
from octoflow.context import Context
from octoflow.machine.layout import GUEST_SLOT


class Program:
    """`files` starts with the source at `path`, and gains its imports, which are read only once."""

    def __init__(self, context: Context, path: str, files: dict[str, bytes | None], include: tuple[str, ...]) -> None:
        self.files = files
        self._compiler = context.compiler
        self._include = include
        self._addresses: dict[tuple[str, str], int] = {}
        self._use = 'use "{}"\n'.format(path.replace("\\", "\\\\").replace('"', '\\"'))
        self._compiler.compile(Request(path, include=include, aim="check", emit="check", pinned=files, lasting=False))
        self.declarations = Declarations(self._compiler, path, files)
        self.mailbox = Mailbox(context, (os.path.dirname(path) or os.curdir, *include))

    def run_top_level(self) -> None:
        self._run("", self._use)

    def entry(self, function: str, arguments: Sequence[str]) -> int:
        """The address of a function that makes this call. stdlib/python/entry.flow has an example."""
        call = f"python_result({function}({', '.join(arguments)}))"
        script = f'use "stdlib/python/entry"\nfn python_entry() -> any return {call} end\npython_offer(python_entry)\n'
        self._run(self._use, script)
        return self.mailbox.words[WORD]

    def _run(self, past: str, script: str) -> None:
        units = self.mailbox.machine.units
        path, placement = f"<python {len(units)}>", units[-1].following()
        placement.table_base = max(placement.table_base, GUEST_SLOT + 1)
        request = Request(
            path,
            past + script,
            self._include,
            placement=placement,
            pinned=self.files,
            resume_at=len(past.encode()),
            addresses=self._addresses,
        )
        unit = self._compiler.compile(request).unit
        assert unit
        self._addresses |= unit.request.addresses
        self.files |= {name: text for name, text in unit.request.pinned.items() if name != path}
        self.mailbox.run(unit)

    def descriptor(self, name: str) -> int:
        """The address of a struct's or an enum's. A file's own declarations come before those of its imports."""
        return next(at for (_, spelling), at in self._addresses.items() if spelling.split()[1:3] == [name, "("])

    def line_of(self, path: str, line: int) -> str:
        return b"".join((self.files.get(path) or b"").split(b"\n")[line - 1 : line]).decode().rstrip("\r")
