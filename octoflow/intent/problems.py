"""Why an intent is refused: which gate, where, and what would be accepted."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from octoflow.compiler import CompileError

Place = tuple[str | int, ...]  # the keys and positions that lead to a value

_MOST_SHOWN = 20
_MOST_LISTED = 30
_LONGEST_SHOWN = 80


@dataclass(frozen=True)
class Problem:
    """`gate` is schema, graph, operations or types."""

    gate: str
    place: Place
    message: str
    accepted: str = ""

    def located(self) -> str:
        """As in `steps[0].args.alpha: ...`."""
        parts = (
            f".{part}" if isinstance(part, str) and part.isidentifier() else f"[{shown(part)}]" for part in self.place
        )
        return f"{''.join(parts).removeprefix('.') or 'the intent'}: {self.message}"


class Refusal(Exception):
    """One value is wrong. Whoever catches this knows the gate and the place."""

    def __init__(self, message: str, accepted: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.accepted = accepted


class IntentError(CompileError):
    """`locate` gives a place's line and column."""

    def __init__(self, problems: list[Problem], path: str, locate: Callable[[Place], tuple[int, int]]) -> None:
        self.problems = list(dict.fromkeys(problems))[:_MOST_SHOWN]
        diagnostics = [(path, *locate(own.place), own.gate, own.located()) for own in self.problems]
        reports = [
            "{}:{}:{}: error[{}]: {}".format(*diagnostic) + f"\n  = hint: {own.accepted}" * bool(own.accepted)
            for own, diagnostic in zip(self.problems, diagnostics, strict=True)
        ]
        super().__init__("\n".join(reports), diagnostics)


def shown(value: object) -> str:
    """As JSON, short, and with nothing that a terminal would act on."""
    text = printable(json.dumps(value, ensure_ascii=False))
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."


def printable(text: str) -> str:
    return "".join(own if own.isprintable() else ascii(own)[1:-1] for own in text)


def on_offer(word: str, known: Iterable[str], what: str) -> str:
    """The nearest of the known names, and all of them if they are few."""
    names = list(known)
    nearest = get_close_matches(word[:_LONGEST_SHOWN].lower(), names, 3, 0.6)
    guess = f"did you mean {' or '.join(nearest)}? " if nearest else ""
    rest = ", ..." if len(names) > _MOST_LISTED else ""
    return f"{guess}{what} {', '.join(names[:_MOST_LISTED]) or 'none'}{rest}"
