"""The program that the compiler sees for one entry: the earlier entries that declare what it needs, and then itself.

Leaving the others out keeps the cost of an entry independent of the session's length.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from octoflow.repl.syntax import Outline

_WORD = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_PROLOGUE = 'use "stdlib/compiler/repl_support"\n'

Key = tuple[str, str]  # "variable", "callable" or "use", and a name


@dataclass(eq=False)
class Entry:
    number: int
    text: str
    outline: Outline

    @property
    def name(self) -> str:
        return f"<entry {self.number}>"

    def declares(self) -> dict[Key, Entry]:
        outline = self.outline
        kinds = {"variable": outline.variables, "callable": outline.callables, "use": outline.uses}
        return {(kind, name): self for kind, names in kinds.items() for name in names}


class Script:
    """`resume_at` is the byte at which the last entry starts. `frame` is a line before it, and what follows it."""

    def __init__(self, earlier: Iterable[Entry], last: Entry, frame: tuple[str, str] = ("", "")) -> None:
        self._entries = [*earlier, last]
        texts = [f"{entry.text}\n" for entry in self._entries]
        self._first_lines = [2]
        for text in texts[:-1]:
            self._first_lines.append(self._first_lines[-1] + text.count("\n"))
        past = "".join([_PROLOGUE, *texts[:-1]])
        self.resume_at = len(past.encode())
        self._first_lines[-1] += 1
        self.text = f"{past}{frame[0]}\n{texts[-1]}{frame[1]}"

    def locate(self, line: int, column: int) -> tuple[Entry, int, int]:
        """The entry at a place in the script, and the place within it."""
        if line == self._first_lines[-1] - 1:
            return self._entries[-1], 1, 1
        index = max(bisect_right(self._first_lines, line) - 1, 0)
        return self._entries[index], max(line - self._first_lines[index] + 1, 1), column


class Declarations:
    """The latest entry to declare each name."""

    def __init__(self) -> None:
        self._latest: dict[Key, Entry] = {}
        self._importers: dict[str, Entry] = {}
        self._enums_with: dict[str, set[str]] = {}  # by member

    def add(self, entry: Entry) -> None:
        self._latest |= entry.declares()
        self._importers |= dict.fromkeys(entry.outline.uses, entry)
        for name, members in entry.outline.enums.items():
            for member in members:
                self._enums_with.setdefault(member, set()).add(name)

    def names(self) -> set[str]:
        return {name for kind, name in self._latest if kind != "use"}

    def imports(self) -> list[str]:
        return list(self._importers)

    def enums(self) -> dict[str, list[str]]:
        declared = ((name, entry.outline.enums) for (kind, name), entry in self._latest.items() if kind == "callable")
        return {name: enums[name] for name, enums in declared if name in enums}

    def all_entries(self) -> list[Entry]:
        return _in_order(set(self._latest.values()))

    def needed_by(self, entry: Entry) -> list[Entry]:
        """Any word may be a name. Statements that have run need nothing more but the types in their annotations."""
        latest = ChainMap(entry.declares(), self._latest)
        pending = [entry, *self._importers.values()]
        needed = set(pending)
        while pending:
            user = pending.pop()
            for word in set(_WORD.findall(user.text)):
                for found in self._declaring(word, latest):
                    is_needed = user is entry or user.outline.callables or word in found.outline.types
                    if is_needed and found not in needed:
                        needed.add(found)
                        pending.append(found)
        return _in_order(needed - {entry})

    def _declaring(self, word: str, latest: Mapping[Key, Entry]) -> list[Entry]:
        keys = [("variable", word), *(("callable", name) for name in (word, *self._enums_with.get(word, ())))]
        return [latest[key] for key in keys if key in latest]


def _in_order(entries: set[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: entry.number)
