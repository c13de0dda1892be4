"""Which calls may run on the caller's own thread: those that end at once, need little stack, and change nothing."""

import re

_MOST_INSTRUCTIONS = 2000
_CALL = re.compile(r"\bCall (?:\w+ )?([\w.]+)(?:  @|$)")
_UNFIT = re.compile(r" *(?:%\d+ = )?(?:Loop|Store|Call|Atomic|\w+Memory)")
_HARMLESS = ("box_big", "box_int")


def is_brief(ir: str, function: str) -> bool:
    """Whether a function of this dump has no loop, store or recursion, however far its calls are followed."""
    bodies = {lines[0].split()[2]: lines[1:] for text in ir.split("\n\n") if (lines := text.splitlines())}
    pending = [name for name in bodies if name.partition(".")[0] == function]
    size = 0
    while pending and size <= _MOST_INSTRUCTIONS:
        if not (body := bodies.get(pending.pop())):
            return False
        size += len(body)
        for line in filter(_UNFIT.match, body):
            if not (call := _CALL.search(line)):
                return False
            if call[1] not in _HARMLESS:
                pending.append(call[1])
    return 0 < size <= _MOST_INSTRUCTIONS
