"""The half of the parser that moves over tokens and reads expressions. parser.py adds the statements."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable

from bootstrap.errors import SourceError
from bootstrap.lexer import Source, Token, decode, scan, unescape
from bootstrap.syntax import MAX_AXES, Node

_LEVELS = ("||", "&&", "== != < > <= >=", "|", "^", "&", "<< >>", "+ -", "* / %")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS, 1) for symbol in symbols.split()}
_WORD_OPERATORS = {"and": "&&", "or": "||"}
LAMBDA_STATEMENTS = frozenset(("let", "var", "stream", "match", "while", "for", "return", "break", "continue"))
PLACES = ("name", "field", "index")
_PRECISION = re.compile(r":\.([0-9]+)\Z")
_LAYOUT = re.compile(r'(:[^"{]*)\Z')


class ExpressionParser(ABC):
    def __init__(self, source: Source, tokens: list[Token], hole_of: str = "") -> None:
        """`hole_of` is `f` or `fmt` for the tokens of a hole."""
        self.hole_of = hole_of
        self.source = source
        self.tokens = tokens
        self.position = 0
        self.token = tokens[0]
        self.statement_start = 0
        self.in_loop = self.has_clauses = False
        self.in_lambda = False

    def peek(self, distance: int = 1) -> Token:
        return self.tokens[min(self.position + distance, len(self.tokens) - 1)]

    def advance(self) -> Token:
        token = self.token
        if token.kind != "eof":
            self.position += 1
            self.token = self.tokens[self.position]
        return token

    def go_back(self, position: int) -> None:
        self.position, self.token = position, self.tokens[position]

    def accept(self, kind: str) -> bool:
        return self.token.kind == kind and bool(self.advance())

    def accept_on_line(self, kind: str) -> bool:
        return not self.token.starts_line and self.accept(kind)

    def expect(self, kind: str, wanted: str = "") -> Token:
        if self.token.kind != kind:
            raise self.unexpected(wanted or (f"a {kind}" if kind in ("name", "string") else f"`{kind}`"))
        return self.advance()

    def unexpected(self, wanted: str) -> SourceError:
        if self.token.kind == "eof":
            return self.source.error(self.statement_start, f"expected {wanted} before the end of the file")
        return self.source.error(self.token.start, f"expected {wanted}, found `{decode(self.token.text)}`")

    def listed(self, item: Callable[[], Node], closer: str) -> list[Node]:
        items = []
        while self.token.kind != closer:
            items.append(item())
            if not self.accept(","):
                break
        self.expect(closer)
        return items

    def name(self, kind: str = "name") -> Node:
        token = self.expect("name")
        return Node(kind, token.start, token.text)

    def string(self, kind: str = "string") -> Node:
        token = self.expect("string")
        return Node(kind, token.start, decode(unescape(token)[0]))

    def qualified_name(self, kind: str) -> Node:
        node = self.name(kind)
        if self.accept_on_line("."):
            module, node = Node("name", node.start, node.text), self.name(kind)
            node.annotation = module
        return node

    @abstractmethod
    def keyword(self) -> str: ...

    @abstractmethod
    def function_body(self, has_clauses: bool) -> Node: ...

    # Expressions

    def expression(self) -> Node:
        return self.pipeline(self.binary(1))

    def pipeline(self, value: Node) -> Node:
        while self.accept("|>"):
            value = self.step(value)
        return value

    def step(self, value: Node) -> Node:
        if self.token.text == "temporal" and self.peek().kind == "name" and not self.peek().starts_line:
            self.advance()
        call = self.qualified_name("call")
        call.children = [value, *self.arguments()] if self.accept_on_line("(") else [value]
        if self.operator():
            raise self.source.error(self.token.start, "an operator cannot follow a pipeline step")
        return call

    def operator(self) -> str:
        """The binary operator that stands here, just after an operand, or an empty string."""
        token = self.token
        if token.text in _WORD_OPERATORS and not token.starts_line:
            return _WORD_OPERATORS[token.text]
        return token.kind if token.kind in _PRECEDENCE else ""

    def binary(self, loosest: int) -> Node:
        left = self.unary()
        while (symbol := self.operator()) and _PRECEDENCE[symbol] >= loosest:
            left = Node("binary", self.advance().start, symbol, [left, self.binary(_PRECEDENCE[symbol] + 1)])
        return left

    def unary(self) -> Node:
        if self.token.kind in ("-", "!"):
            operator = self.advance()
            return Node("unary", operator.start, operator.text, [self.unary()])
        return self.postfix()

    def postfix(self) -> Node:
        node = self.atom()
        while (self.token.kind in ("[", ".") or self.calls_expression()) and not self.token.starts_line:
            opener = self.advance()
            if opener.kind == "(":
                node = Node("call", opener.start, "", self.arguments(), node)
                continue
            if opener.kind == ".":
                base, node = node, self.name("field")
                node.children = [base]
                continue
            node = Node("index", opener.start, "", [node, self.expression()])
            while len(node.children) <= MAX_AXES and self.accept(","):
                node.children.append(self.expression())
            self.expect("]")
        return node

    def calls_expression(self) -> bool:
        return self.token.kind == "(" and self.hole_of != "f" and self.peek(-1).kind in ("name", ")", "]", "end")

    def atom(self) -> Node:
        kind, start = self.token.kind, self.token.start
        if self.token.text == "fmt" and self.peek().kind == "string" and not (self.peek().starts_line or self.hole_of):
            return self.interpolation(self.advance().text)
        if kind == "name":
            return self.name_or_call()
        if kind in ("int", "float", "true", "false"):
            return Node(kind, start, self.advance().text)
        if kind == "string":
            return self.string()
        if kind == "fstring":
            return self.interpolation()
        if self.accept("("):
            node = self.expression()
            self.expect(")")
            return node
        if self.accept("["):
            return Node("array", start, "", self.listed(self.expression, "]"))
        if self.accept("{"):
            return Node("map", start, "", [part for entry in self.listed(self.entry, "}") for part in entry.children])
        if self.accept("if"):
            return self.conditional(start)
        if self.accept("fn"):
            return self.lambda_expression(start)
        raise self.unexpected("an expression")

    def name_or_call(self) -> Node:
        qualified = self.peek().kind == "." and not self.peek().starts_line and self.peek(2).kind == "name"
        opener = self.peek(3 if qualified else 1)
        if opener.kind != "(" or opener.starts_line:
            return self.name()
        call = self.qualified_name("call")
        self.advance()
        sole = self.peek().kind == ")" or (self.peek().kind == "," and self.peek(2).kind == ")")
        if call.text == "print" and not qualified and self.token.kind == "string" and sole:
            call.children = self.listed(self.interpolation, ")")
        else:
            call.children = self.arguments()
        return call

    def arguments(self) -> list[Node]:
        return self.listed(self.argument, ")")

    def argument(self) -> Node:
        if self.token.kind != "name" or self.peek().kind != "=":
            return self.expression()
        node = self.name("named")
        self.advance()
        node.children = [self.expression()]
        return node

    def entry(self) -> Node:
        key = self.string()
        self.expect(":")
        return Node("entry", key.start, "", [key, self.expression()])

    def conditional(self, start: int) -> Node:
        children: list[Node] = []
        while not children or self.accept("elif"):
            children.append(self.expression())
            self.expect("then")
            children.append(self.expression())
        self.expect("else")
        children.append(self.expression())
        if not self.in_lambda:
            self.accept_on_line("end")
        return Node("conditional", start, "", children)

    def lambda_expression(self, start: int) -> Node:
        self.expect("(")
        children = self.listed(lambda: self.name("parameter"), ")")
        outer, self.in_lambda = self.in_lambda, True
        first = self.position
        body = None if not self.hole_of and self.starts_statements() else self.expression()
        if not body or (self.token.kind != "end" and body.kind in ("call", *PLACES) and not self.hole_of):
            self.go_back(first)
            body = self.function_body(has_clauses=False)
        else:
            self.expect("end")
        self.in_lambda = outer
        return Node("lambda", start, "", [*children, body])

    def starts_statements(self) -> bool:
        """Whether a lambda's body cannot be an expression. `match - 1` and `var and x` can."""
        first = self.position
        if self.accept("if"):
            self.expression()
            lacks_then = self.token.kind != "then"
            self.go_back(first)
            return lacks_then
        is_operand = self.token.kind == "name" and self.peek().text in ("-", "and", "or")
        return self.token.kind == "end" or (self.keyword() in LAMBDA_STATEMENTS and not is_operand)

    def interpolation(self, prefix: str = "f") -> Node:
        token = self.advance()
        content, offsets = unescape(token)
        parts: list[Node] = []
        text, text_start, at = "", 0, 0
        while at < len(content):
            doubled = content[at : at + 2] in ("{{", "}}")
            close = content.find("}", at) if content[at] == "{" and not doubled else -1
            if close > 0 and (hole := self.hole(content[at + 1 : close], offsets[at : close + 1], prefix)):
                parts += [Node("string", offsets[text_start], decode(text)), hole]
                text, text_start, at = "", close + 1, close + 1
            else:
                text += content[at]
                at += 2 if doubled else 1
        parts.append(Node("string", offsets[text_start], decode(text)))
        return Node("interpolation", token.start, "", [part for part in parts if part.kind == "hole" or part.text])

    def hole(self, content: str, offsets: list[int], prefix: str) -> Node | None:
        """The hole with this content, if it is a whole expression. `offsets` run from its `{` to its `}`."""
        precision = (_LAYOUT if prefix == "fmt" else _PRECISION).search(content)
        tokens = scan(content[: precision.start()] if precision else content)
        gaps = zip([0] + [token.end for token in tokens], [token.start for token in tokens], strict=False)
        written = b"".join(self.source.data[offsets[start + 1] : offsets[stop + 1]] for start, stop in gaps)
        if tokens[-1].kind != "eof" or written.strip():  # an escape such as \n is no space, and a comment is text
            return None
        for token in tokens:
            token.start, token.end = offsets[token.start + 1], offsets[token.end + 1]
        parser = type(self)(self.source, tokens, prefix)
        try:
            value = parser.expression()
            parser.expect("eof")
        except SourceError:
            return None
        return Node("hole", offsets[0], precision[1] if precision else "", [value])
