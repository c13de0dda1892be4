"""The syntax tree. A node's `start` is the byte offset of its main token.

kind             main token     text            children                        annotation
program, block   the first      -               statements
let, var         the name       name            value                           type   (`let mut` is var)
assign           the operator   = += ...        target, value
if               if             -               condition, block, ... [block]
while            while          -               condition, block
for              the name       name            iterable, block
match            match          -               subject, case... [block]
case             case           -               pattern..., block
break, continue  the keyword
return           return         -               [value]
fn, kernel       the name       name            parameter..., block             result type
struct           the name       name            parameter...
enum             the name       name            name..., or struct... if any member has fields
parameter        the name       name            [default]                       type
use              the path       path                                            the name after `as`
extern           the string     library         foreign...
foreign          the name       name            parameter...                    result type
attribute        the name       name            argument...
int, float       the literal    as written
string           the literal    its value
true, false      the literal
name             the name       name
interpolation    the literal    -               string and hole nodes
hole             {              see below       value
part             = or in        position, total whole
entries          the iterable   -               iterable                        (a map gives its keys with their values)
array            [              -               item...
map              {              -               key, value, ...
unary, binary    the operator   its symbol      operand...                      (`and` is &&, `or` is ||)
conditional      if             -               condition, value, ..., value
lambda           fn             -               parameter..., value or block
index            [              -               base, index...
field            the name       name            base
call, unpack     the name       name            argument...                     module name
blank, bound     the name       name            (a pattern's name, and its value in the let that starts the block)
named            the name       name            value
type             the name       name            -                               module name
array_type       [              -               element type

A hole's text is "", the N of `:.N`, or a layout with its colon. A call without a name has the function for its
annotation. targets.py says what a statement that sets several things becomes.
`x |> f(a)` is the call `f(x, a)`, `stream` is let, and `fn f: g` is a function whose first parameter is named PIPED.
A stage is a fn whose block has the text `stage`. The clause `step(s, x) = v` is a let of a lambda. An accumulator or a
temporal stage is a fn with a PIPED parameter, which ends by returning a `library_call`: one that no function can hide.
"""

from __future__ import annotations

from collections.abc import Iterator

MAX_AXES = 3
PIPED = "0"  # no program can spell this name
_COMPOUND = frozenset(("block", "if", "while", "for", "match", "case"))


class Node:
    __slots__ = ("annotation", "children", "kind", "start", "text")

    def __init__(
        self, kind: str, start: int, text: str = "", children: list[Node] | None = None, annotation: Node | None = None
    ) -> None:
        self.kind = kind
        self.start = start
        self.text = text
        self.children = children or []
        self.annotation = annotation


def statements_in(block: Node) -> Iterator[Node]:
    """The children of a block and of its nested statements, in order, without entering functions or expressions."""
    pending = block.children[::-1]
    while pending:
        node = pending.pop()
        yield node
        if node.kind in _COMPOUND:
            pending += node.children[::-1]
