"""The compiler's tokens and trees against those of stage 0's Python parser.

The two are shaped differently, so both are brought to the compiler's dump format, less what only one of them keeps.
A token is `START STOP Kind`. A node is `Kind START COUNT LINK`, in the post-order of selfhost/parse/node.flow.
"""

from dataclasses import dataclass

from bootstrap.lexer import BYTE_ORDER_MARK, Source, tokenize
from bootstrap.parser import parse
from bootstrap.syntax import PIPED, Node

_ARITHMETIC = {"+": "Plus", "-": "Minus", "*": "Star", "/": "Slash", "%": "Percent", "&": "Ampersand", "|": "Bar"}
_ARITHMETIC |= {"^": "Caret", "<<": "ShiftLeft", ">>": "ShiftRight"}
_TOKEN_KINDS = {
    **_ARITHMETIC,
    **{f"{symbol}=": f"{name}Is" for symbol, name in _ARITHMETIC.items()},
    "<": "Less",
    "<=": "LessEqual",
    ">": "Greater",
    ">=": "GreaterEqual",
    "==": "Equal",
    "!=": "NotEqual",
    "&&": "AndAnd",
    "||": "OrOr",
    "=": "Is",
    "!": "Bang",
    "|>": "Pipe",
    "->": "Arrow",
    ".": "Dot",
    ",": "Comma",
    ":": "Colon",
    "@": "At",
    "(": "OpenParen",
    ")": "CloseParen",
    "[": "OpenBracket",
    "]": "CloseBracket",
    "{": "OpenBrace",
    "}": "CloseBrace",
    "fstring": "FormatString",
}
_SPECIAL_NAMES = {"stream", "kernel", "stage", "accumulator", "var", "enum", "match", "case", "temporal"}
_SPECIAL_NAMES |= {"print", "try", "as", "fmt", "and", "or"}

# Stage 0's tree has no place for these: they stand for words that it drops.
_PLACELESS = {"End", "Elif", "ElifTest", "Else", "Then", "Otherwise", "Body", "LambdaEnd", "Input"}
_PLACELESS |= {"Text", "Template", "FixedHole", "Block"}
_PART_BITS = 12
_CLAUSE = 2  # the count of a Let that is one
_FLAVOURS = {"fn": 0, "kernel": 1, "pipeline": 2, "foreign": 3}


def _source(data: bytes) -> Source:
    return Source("", data.removeprefix(BYTE_ORDER_MARK))


def reference_tokens(data: bytes) -> list[str]:
    lines = []
    for token in tokenize(_source(data))[:-1]:
        kind = token.text if token.text in _SPECIAL_NAMES else token.kind
        lines.append(f"{token.start} {token.end} {_TOKEN_KINDS.get(kind, kind.title())}")
    return lines


def dumped_tokens(dump: bytes) -> list[str]:
    """Stage 0 lexes a string's holes only when it parses them, so those are compared as part of the tree."""
    lines, in_hole = [], False
    for start, stop, kind in _fields(dump, 3):
        if not in_hole and kind not in ("HoleOpen", "Boundary"):
            lines.append(f"{start} {stop} {kind}")
        in_hole = kind == "HoleOpen" or (in_hole and kind != "HoleClose")
    return lines


def reference_tree(data: bytes) -> list[str]:
    flat = _FlatTree()
    flat.visit(parse(_source(data)))
    return [str(node) for node in flat.nodes]


def dumped_tree(dump: bytes) -> list[str]:
    nodes = [_FlatNode(kind, int(start), int(count), int(link)) for _, kind, start, count, link in _fields(dump, 5)]
    return [str(node) for node in nodes if node.kind != "Module"]


def _fields(dump: bytes, count: int) -> list[list[str]]:
    return [line.decode().split(" ")[:count] for line in dump.split(b"\n") if line]


@dataclass
class _FlatNode:
    kind: str
    start: int
    count: int
    link: int = 0

    def __str__(self) -> str:
        count = "-" if self.kind in ("Text", "Use") else self.count  # which count tokens inside a string
        return f"{self.kind} {'-' if self.kind in _PLACELESS else self.start} {count} {self.link}"


class _FlatTree:
    """Has a method for each kind of node in bootstrap/syntax.py that is more than its children and then itself."""

    def __init__(self) -> None:
        self.nodes: list[_FlatNode] = []
        self.blanks: dict[int, int] = {}  # the node of each, by its place in the source

    def visit(self, *nodes: Node) -> None:
        for node in nodes:
            getattr(self, f"_{node.kind}", self._operation)(node)

    def add(self, kind: str, node: Node, count: int = 0, after: _FlatNode | None = None) -> _FlatNode:
        """`after` is the previous arm of the same block, which links to this one."""
        self.nodes.append(_FlatNode(kind, node.start, count))
        if after:
            after.link = len(self.nodes)
        return self.nodes[-1]

    def _operation(self, node: Node) -> None:
        self.visit(*node.children)
        counted = node.kind in ("array", "map", "index", "return", "unpack")
        self.add(node.kind.title(), node, len(node.children) * counted)

    def _followed_by_children(self, kind: str, node: Node, closer: str = "") -> None:
        first, before = self.add(kind, node), len(self.nodes)
        self.visit(*node.children)
        if closer and node.children:
            self.add(closer, node)
        first.count = len(self.nodes) - before

    # Expressions

    def _name(self, node: Node) -> None:
        self.add("Input" if node.text == PIPED else "Name", node)

    def _blank(self, node: Node) -> None:
        self.add("Blank", node, int(node.text != "_"))
        self.blanks[node.start] = len(self.nodes)

    def _bound(self, node: Node) -> None:
        self.add("Bound", node, len(self.nodes) + 1 - self.blanks[node.start])

    def _unary(self, node: Node) -> None:
        self.visit(*node.children)
        self.add("Negate" if node.text == "-" else "Not", node)

    def _binary(self, node: Node) -> None:
        kind = {"&&": "And", "||": "Or"}.get(node.text, "Binary")
        self.visit(node.children[0])
        if kind != "Binary":
            self.add(f"{kind}Left", node)
        self.visit(node.children[1])
        self.add(kind, node)

    def _conditional(self, node: Node) -> None:
        for position, child in enumerate(node.children[:-1]):
            self.visit(child)
            self.add("Otherwise" if position % 2 else "Then", node)
        self.visit(node.children[-1])
        for _ in range(len(node.children) // 2):
            self.add("Choice", node)

    def _part(self, node: Node) -> None:
        position, total = map(int, node.text.split())
        self.visit(*node.children)
        self.add("Part", node, total << _PART_BITS | position)

    def _entries(self, node: Node) -> None:
        self.visit(*node.children)

    def _call(self, node: Node) -> None:
        if node.annotation and not node.text:
            self.visit(node.annotation)
            self.add("Callee", node)
            self.visit(*node.children)
            self.add("Call", node, len(node.children))
            return
        first = node.children[0] if node.children else node
        is_step = first.start < node.start or (first.kind, first.text) == ("name", PIPED)
        is_try = node.text == "try" and not node.annotation and not is_step
        if is_try:
            self.add("TryStart", node)
        self.visit(*node.children)
        self.add("ModuleCall" if node.annotation else "Call", node, len(node.children) + is_try)

    def _lambda(self, node: Node) -> None:
        opener, before = self.add("Lambda", node), len(self.nodes)
        *parameters, body = node.children
        self.visit(*parameters)
        block = self.add("Block", node) if body.kind == "block" else None
        self.visit(body)
        if block:
            self.add("End", node, after=block)
        opener.count = len(self.nodes) + 1 - before
        self.add("LambdaEnd", node, opener.count)

    def _interpolation(self, node: Node) -> None:
        holes = [child for child in node.children if child.kind == "hole"]
        for hole in holes:
            self.add("Text", node)
            self.visit(*hole.children)
            self.add("FixedHole" if hole.text else "Hole", hole)
        self.add("Text", node)
        self.add("Template", node, 2 * len(holes) + 1)

    # Statements

    def _block(self, node: Node) -> None:
        for statement in node.children:
            self.visit(statement)
            if statement.kind == "call":
                self.add("Discard", statement)

    _program = _extern = _block

    def _let(self, node: Node) -> None:
        self.visit(*node.children)
        is_clause = (node.children[0].kind, node.children[0].start) == ("lambda", node.start)
        self.add("Let", node, _CLAUSE if is_clause else int(node.kind == "var"))

    _var = _let

    def _assign(self, node: Node) -> None:
        target, value = node.children
        kind, count = target.kind.title(), len(target.children) * (target.kind == "index")
        if node.text == "=":
            self.visit(value, *target.children)
        else:
            self.visit(*target.children)
            self.add(kind if kind == "Name" else f"{kind}Kept", target, count)
            self.visit(value)
            self.add("Binary", node)
        self.add("Assign" if kind == "Name" else f"{'Store' if node.text == '=' else 'Update'}{kind}", target, count)

    def _if(self, node: Node) -> None:
        condition, block, *others = node.children
        self.visit(condition)
        arm = self.add("If", node)
        self.visit(block)
        for child in others:
            if child.kind != "block":
                arm = self.add("Elif", node, after=arm)
                self.visit(child)
                self.add("ElifTest", node)
            else:
                arm = self.add("Else", node, after=arm) if child is others[-1] and len(others) % 2 else arm
                self.visit(child)
        self.add("End", node, after=arm)

    def _while(self, node: Node) -> None:
        loop = self.add("While", node)
        self.visit(node.children[0])
        self.add("WhileTest", node)
        self.visit(node.children[1])
        self.add("End", node, after=loop)

    def _for(self, node: Node) -> None:
        source, body = node.children
        self.visit(source)
        names = int(body.children[0].children[0].text.split()[1]) if source.kind == "entries" else 0
        loop = self.add("For", node, names)
        self.visit(node.children[1])
        self.add("End", node, after=loop)

    def _match(self, node: Node) -> None:
        self.visit(node.children[0])
        arm = self.add("Match", node)
        for child in node.children[1:]:
            arm = self.add("Case" if child.kind == "case" else "Else", child, after=arm)
            self.visit(child)
        self.add("End", node, after=arm)

    def _case(self, node: Node) -> None:
        for pattern in node.children[:-1]:
            self.visit(pattern)
            self.add("Pattern", node)
        self.add("CaseBody", node)
        self.visit(node.children[-1])

    # Declarations

    def _fn(self, node: Node) -> None:
        parameters = [child for child in node.children if child.kind == "parameter"]
        is_pipeline = bool(parameters) and parameters[0].text == PIPED
        function = self.add("Function", node, _FLAVOURS["pipeline" if is_pipeline else node.kind])
        self.visit(*parameters[is_pipeline:])
        self.add("Body", node)
        body = node.children[len(parameters) :]
        ending = body[0].children[-1].children if body and body[0].children else []
        if ending and ending[0].kind == "library_call":
            self.visit(Node("block", node.start, "", body[0].children[:-1]))  # less the `return` that stage 0 adds
        else:
            self.visit(*body)
        self.add("End", node, after=function)

    _kernel = _foreign = _fn

    def _use(self, node: Node) -> None:
        self.add("Use", node.annotation or node)

    def _parameter(self, node: Node) -> None:
        self._followed_by_children("Param", node, closer="DefaultEnd")

    def _attribute(self, node: Node) -> None:
        self._followed_by_children("Attribute", node)

    def _struct(self, node: Node) -> None:
        self.add(node.kind.title(), node, len(node.children))
        for member in node.children:
            self.add("Member", member)

    def _enum(self, node: Node) -> None:
        if not any(member.kind == "struct" for member in node.children):
            return self._struct(node)
        self.add("Enum", node)
        for member in node.children:
            self._struct(Node("variant", member.start, member.text, member.children))
