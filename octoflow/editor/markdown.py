"""Doc comments as Markdown. A comment's `code` spans and indented lines are code, and all the rest is plain text."""

import re
from itertools import groupby

_CODE_SPAN = re.compile(r"(`[^`]+`)")
_SPECIAL = re.compile(r"[\\`*<\[\]&~|]|(?<![^\W_])_|_(?![^\W_])|^[#>+=-]|(?<=^\d)[.)]")


def fenced(code: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}flow\n{code}\n{fence}"


def inline(text: str) -> str:
    """On one line."""
    pieces = _CODE_SPAN.split(" ".join(text.split()))
    return "".join(piece if index % 2 else _SPECIAL.sub(r"\\\g<0>", piece) for index, piece in enumerate(pieces))


def paragraphs(doc: str) -> str:
    blocks = []
    for (is_blank, is_code), run in groupby(doc.split("\n"), lambda line: (not line.strip(), line[:2] == "  ")):
        text = "\n".join(line.removeprefix("  ") for line in run)
        if not is_blank:
            blocks.append(fenced(text) if is_code else inline(text))
    return "\n\n".join(blocks)
