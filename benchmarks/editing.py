"""Diagnostics after an edit, from the client's sending it to its having read them, through `octoflow lsp`."""

import re
import statistics
import time
from collections.abc import Iterator
from importlib.util import find_spec

from benchmarks.generate import SMALLEST, generate
from benchmarks.measure import NotMeasured, Row, Settings, milliseconds

_LINES = 5000
_EDITS = 15  # for each repeat
_TARGET = 0.030
_ANNOTATION = re.compile(r"(?:(?<=\w): | -> )\[?(?:int|float|string|u32|[A-Z]\w*)\]?(?=[,)\n]| =)")
# Each is put in the middle of the file in turn. Both go through every pass, as a syntax error would not.
_EDITED = [
    ("fn edited{0}(n) return n + {0} end\n", []),
    ('fn edited{0}(n: int) -> int return "{0}" end\n', ["type-mismatch"]),
]


def source_of(lines: int, is_annotated: bool) -> str:
    size = max(28 * lines, SMALLEST)
    while (source := generate(size).rstrip()).count("\n") < lines:
        size += size // 50
    return source if is_annotated else _ANNOTATION.sub("", source)


def editing(settings: Settings) -> Iterator[Row]:
    if not find_spec("pygls"):
        raise NotMeasured("it needs the `lsp` extra")
    from benchmarks.editor_client import Editor

    editor = Editor()
    for kind in "annotated", "unannotated":
        source, uri = source_of(round(_LINES * settings.scale), kind == "annotated"), f"untitled:{kind}"
        middle = source.rfind("\nend\n", 0, len(source) // 2) + len("\nend\n")
        times = []
        for edit in range(-len(_EDITED), _EDITS * settings.repeats):
            line, codes = _EDITED[edit % len(_EDITED)]
            text = source[:middle] + line.format(abs(edit)) + source[middle:]
            started = time.perf_counter()
            found = editor.diagnose(uri, text)
            seconds = time.perf_counter() - started
            if [each.code for each in found] != codes:
                raise NotMeasured(f"the diagnostics are wrong: {found}")
            times += [seconds] * (edit >= 0)
        editor.close(uri)
        work, median = f"Diagnostics, {source.count(chr(10)) + 1:,} {kind} lines", statistics.median(times)
        ours, slowest = milliseconds(median), f"slowest {milliseconds(max(times))}"
        yield Row(work, ours, slowest, "", f"{_TARGET * 1000:g} ms", median <= _TARGET)
    editor.leave()
