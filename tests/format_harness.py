"""What `fmt` must keep: the tree and the comments."""

import re

from bootstrap.lexer import Source
from bootstrap.parser import parse
from octoflow.compiler import Request


def pieces(compiler, text):
    """The text cut at its tokens: a gap, a token, a gap and so on."""
    data, cuts = text.encode(), [0]
    for row in compiler.compile(Request("p.flow", text=text, emit="tokens")).output.split(b"\n")[:-1]:
        start, stop = map(int, row.split(b" ")[:2])
        cuts += [start, stop] * (start >= cuts[-1])
    return [data[start:stop].decode() for start, stop in zip(cuts, [*cuts[1:], None], strict=True)]


def comments(parts):
    return [comment.rstrip() for gap in parts[::2] for comment in re.findall("//.*", gap)]


def tree(text):
    """Stage 0's, which has a parser of its own, without positions. It names hidden variables by those."""

    def plain(node):
        text = node.text if node.kind in ("int", "string") else re.sub(r"^0\d+$", "0", node.text)
        return node.kind, text, [plain(child) for child in node.children]

    return plain(parse(Source("p.flow", text.encode())))
