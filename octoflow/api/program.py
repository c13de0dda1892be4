"""A module's units: one runs its top level, and one more is compiled for each way in which a function is called.

They form a session, as the REPL's entries do, so all of them have the same globals.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable

from octoflow.api.mailbox import WORD, Mailbox
from octoflow.api.signatures import Declarations, Parameter
from octoflow.compiler import Request, Unit
from octoflow.context import Context
from octoflow.machine.layout import GUEST_SLOT

_USE_ENTRY = 'use "stdlib/python/entry"\n'


class Program:
    """`files` starts with the source at `path`, and gains its imports, which are read only once."""

    def __init__(self, context: Context, path: str, files: dict[str, bytes | None], include: tuple[str, ...]) -> None:
        self.files = files
        self._compiler = context.compiler
        self._include = include
        self._addresses: dict[tuple[str, str], int] = {}
        self._entries: dict[int, tuple[str, Unit]] = {}  # by address
        self._use = 'use "{}"\n'.format(path.replace("\\", "\\\\").replace('"', '\\"'))
        self._compiler.compile(Request(path, include=include, aim="check", emit="check", pinned=files, lasting=False))
        self.declarations = Declarations(self._compiler, path, files)
        self.mailbox = Mailbox(context, (os.path.dirname(path) or os.curdir, *include))

    def run_top_level(self) -> None:
        self.mailbox.run(self._compile("", self._use))

    def entry(self, call: str) -> int:
        """The address of a function that makes this call. stdlib/python/entry.flow has an example."""
        script = f"fn python_entry() -> any return python_result({call}) end\npython_offer(python_entry)\n"
        self.mailbox.run(unit := self._compile(self._use, _USE_ENTRY + script))
        self._entries[address := self.mailbox.words[WORD]] = call, unit
        return address

    def brief_form(self, entry: int) -> Callable[[int], int] | None:
        """The same call for Mailbox.exchange_here, if it is brief."""
        from octoflow.api.brief import is_brief

        call, unit = self._entries[entry]
        if not is_brief(self._compiler.compile(unit.request.changed(emit="ir")).output.decode(), "python_entry"):
            return None
        return self.mailbox.linked_here(self._compile(self._use + _USE_ENTRY, f"python_answer({call})\n"))

    def _compile(self, past: str, script: str) -> Unit:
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
        return unit

    def descriptor(self, name: str) -> int:
        """The address of a struct's or an enum's. A file's own declarations come before those of its imports."""
        return next(at for (_, spelling), at in self._addresses.items() if spelling.split()[1:3] == [name, "("])

    def variant(self, qualified: str) -> tuple[int, list[Parameter]] | None:
        """The descriptor and the fields of a member such as `Shape.Circle`, in the file or its imports."""
        family, _, member = qualified.partition(".")
        for (_, spelling), at in self._addresses.items():
            if spelling.startswith(f"{member} in enum {family} ( "):
                written = re.sub(r"\w+\.", "", spelling.partition("(")[2].replace(" ", ""))
                fields = dict(re.findall(r"(\w+)(?:\((.*?)\))?", written)[::-1])[member].split(",")
                return at, [Parameter(name, type) for name, _, type in (each.partition(":") for each in fields if each)]
        return None

    def line_of(self, path: str, line: int) -> str:
        return b"".join((self.files.get(path) or b"").split(b"\n")[line - 1 : line]).decode().rstrip("\r")
