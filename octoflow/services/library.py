"""A search of the library's files, for the compiler's hint that a `use` is missing."""

import re
from functools import cache
from pathlib import Path

from octoflow.compiler.sources import STDLIB

_FOR_THE_COMPILER = ("abi", "runtime", "suggest")
# Only what is public has a comment straight above it. An enum's members are names too.
_DOCUMENTED = re.compile(r"^//.*\n(?:(?:fn|struct) (\w+)|enum (.*))", re.MULTILINE)


@cache
def _declared() -> dict[str, set[str]]:
    return {
        path.stem: {
            name
            for function, enum in _DOCUMENTED.findall(path.read_text("utf-8"))
            for name in (function, *re.findall(r"\b[A-Z]\w*", enum))
        }
        for path in sorted(Path(STDLIB).glob("*.flow"))
        if path.stem not in _FOR_THE_COMPILER
    }


def modules_declaring(name: str) -> list[str]:
    return [module for module, names in _declared().items() if name in names]
