"""Tokens to a syntax tree, by recursive descent. The self-hosted parser is compared with this one."""

from collections.abc import Callable

from bootstrap.expression_parser import LAMBDA_STATEMENTS, PLACES, ExpressionParser
from bootstrap.lexer import Source, tokenize
from bootstrap.syntax import PIPED, Node
from bootstrap.targets import MAX_TARGETS, Targets, hidden

_DECLARING_WORDS = frozenset(("stream", "kernel", "stage", "var", "enum", "accumulator"))
_CONTEXTUAL_WORDS = _DECLARING_WORDS | {"match", "case", "temporal"}
_CLAUSES = ("start", "step", "merge", "finish")
_ASSIGNMENTS = frozenset(("=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="))
_PATTERN_STARTS = frozenset(("name", "int", "float", "string", "fstring", "true", "false", "-"))
_EXPRESSION_STARTS = _PATTERN_STARTS | {"!", "(", "[", "{", "if", "fn"}
_BLOCK_ENDS = frozenset(("end", "elif", "else", "eof"))


def parse(source: Source) -> Node:
    parser = Parser(source, tokenize(source))
    try:
        statements = parser.block().children
    except RecursionError:
        raise source.error(parser.token.start, "the source is nested too deeply") from None
    parser.expect("eof", "a statement")
    return Node("program", 0, "", statements)


class Parser(ExpressionParser):
    def keyword(self) -> str:
        """What a statement that starts here starts with: a contextual keyword, or else the token's kind."""
        token = self.token
        if token.text in _CONTEXTUAL_WORDS and not (following := self.peek()).starts_line:
            if (token.text in _DECLARING_WORDS and following.kind == "name") or token.text + following.kind == "var{":
                return token.text
            if token.text in ("match", "case") and following.kind in _PATTERN_STARTS:
                return token.text
            if (token.text, following.text, self.peek(2).kind) == ("temporal", "stage", "name"):
                return token.kind if self.peek(2).starts_line else token.text
        return token.kind

    def block(self) -> Node:
        block = Node("block", self.token.start)
        enclosing = self.statement_start
        while (keyword := self.keyword()) not in _BLOCK_ENDS and keyword != "case":
            self.statement_start = self.token.start
            block.children.append(self.statement(keyword))
        self.statement_start = enclosing
        return block

    def body(self, in_loop: bool) -> Node:
        outer, self.in_loop = self.in_loop, in_loop
        block = self.block()
        self.in_loop = outer
        self.expect("end")
        return block

    def statement(self, keyword: str) -> Node:
        if keyword == "name":
            return self.clause() if self.starts_clause() else self.call_or_assignment()
        start = self.token.start
        if keyword not in _STATEMENTS or (self.in_lambda and keyword not in {*LAMBDA_STATEMENTS, "if"}):
            raise self.unexpected("a statement")
        self.advance()
        return _STATEMENTS[keyword](self, keyword, start)

    def function_body(self, has_clauses: bool) -> Node:
        outer, self.has_clauses = self.has_clauses, has_clauses
        block = self.body(in_loop=False)
        self.has_clauses = outer
        return block

    def starts_clause(self) -> bool:
        at = 2
        while self.peek(at).kind == "name" and self.peek(at + 1).kind == ",":
            at += 2
        at += self.peek(at).kind == "name"
        kinds = self.peek().kind, self.peek(at).kind, self.peek(at + 1).kind
        return kinds == ("(", ")", "=") and not self.peek().starts_line

    def clause(self) -> Node:
        if not self.has_clauses:
            raise self.source.error(self.token.start, "a call cannot be assigned to")
        node = self.name("let")
        self.advance()
        parameters = self.listed(lambda: self.name("parameter"), ")")
        self.advance()
        node.children = [Node("lambda", node.start, "", [*parameters, self.expression()])]
        return node

    def with_clauses(self, keyword: str, start: int) -> Node:
        if keyword == "temporal":
            self.advance()
        node = self.name("fn")
        parameters = self.listed(self.parameter, ")") if self.accept_on_line("(") else []
        node.annotation = self.type() if self.accept("->") else None
        block = self.function_body(has_clauses=True)
        written = {each.text for each in block.children if each.kind == "let"}
        clauses = [Node("name", node.start, name if name in written else "none") for name in _CLAUSES]
        arguments = [Node("string", node.start, node.text), Node("name", node.start, PIPED)]
        arguments.append(Node("array", node.start, "", clauses))
        call = Node("library_call", node.start, "run_temporal" if keyword == "temporal" else "accumulate", arguments)
        block.children.append(Node("return", node.start, "", [call]))
        node.children = [Node("parameter", node.start, PIPED), *parameters, block]
        return node

    def call_or_assignment(self) -> Node:
        target = self.postfix()
        if target.kind == "call":
            return target
        if self.token.kind == ",":
            return self.values(self.targets(lambda: self.place(self.postfix()), "=", self.place(target)))
        if self.token.kind not in _ASSIGNMENTS or target.kind not in PLACES:
            raise self.unexpected("an assignment or a call")
        operator = self.advance()
        return Node("assign", operator.start, operator.text, [target, self.expression()])

    def variable(self, keyword: str, start: int) -> Node:
        mutable = keyword == "var" or (keyword == "let" and self.accept("mut"))
        return self.values(self.targets(lambda: self.annotated_name("var" if mutable else "let"), "="))

    def place(self, target: Node) -> Node:
        if target.kind not in PLACES:
            raise self.unexpected("something to assign to")
        return Node("assign", target.start, "=", [target])

    def targets(self, target: Callable[[], Node], separator: str, first: Node | None = None) -> Targets:
        are_fields = not first and self.accept("{")
        statements, commas = [first or target()], []
        while self.token.kind == "," and self.peek().kind == "name" and len(statements) < MAX_TARGETS:
            commas.append(self.advance().start)
            statements.append(target())
        if are_fields:
            self.expect("}")
        return Targets(statements, [self.expect(separator).start, *commas], are_fields)

    def values(self, targets: Targets) -> Node:
        values = [self.expression()]
        if targets.is_plain():
            targets.statements[0].children = values
            return targets.statements[0]
        while self.accept(","):
            values.append(self.expression())
        if len(values) > 1 and (targets.are_fields or len(values) != len(targets.statements)):
            raise self.source.error(targets.places[0], "the two sides of this `=` do not list as many things")
        return targets.given(values)

    def if_statement(self, keyword: str, start: int) -> Node:
        children = [self.expression(), self.block()]
        while self.accept("elif"):
            children += [self.expression(), self.block()]
        return self.close_branches(Node("if", start, "", children))

    def match_statement(self, keyword: str, start: int) -> Node:
        children = [self.expression()]
        while self.keyword() == "case":
            case = Node("case", self.advance().start, "", [self.expression()])
            while self.accept(","):
                case.children.append(self.expression())
            bindings = [let for pattern in case.children for let in _reread_as_pattern(pattern)]
            case.children.append(self.block())
            case.children[-1].children[:0] = bindings
            children.append(case)
        return self.close_branches(Node("match", start, "", children))

    def close_branches(self, node: Node) -> Node:
        if self.accept("else"):
            node.children.append(self.block())
        self.expect("end")
        return node

    def while_loop(self, keyword: str, start: int) -> Node:
        return Node("while", start, "", [self.expression(), self.body(in_loop=True)])

    def for_loop(self, keyword: str, start: int) -> Node:
        targets = self.targets(lambda: self.annotated_name("var"), "in")
        name, source, body = targets.statements[0], self.expression(), self.body(in_loop=True)
        if not targets.is_plain():
            body.children[:0] = targets.completed(is_listed=False)
            source = source if targets.are_fields else Node("entries", source.start, "", [source])
            return hidden("for", targets.places[0], source, body)
        if name.annotation:
            raise self.source.error(name.start, "a loop's one variable takes no annotation")
        return Node("for", name.start, name.text, [source, body])

    def jump(self, keyword: str, start: int) -> Node:
        if not self.in_loop:
            raise self.source.error(start, f"`{keyword}` is outside a loop")
        return Node(keyword, start)

    def return_statement(self, keyword: str, start: int) -> Node:
        has_value = not self.token.starts_line and self.token.kind in _EXPRESSION_STARTS
        return Node("return", start, "", [self.expression()] if has_value else [])

    def function(self, keyword: str, start: int) -> Node:
        node = self.name("kernel" if keyword == "kernel" else "fn")
        if self.token.kind != ":":
            self.expect("(")
            node.children = self.listed(self.parameter, ")")
            node.annotation = self.type() if self.accept("->") else None
        if keyword == "fn" and self.accept(":"):
            result = Node("return", start, "", [self.pipeline(self.step(Node("name", node.start, PIPED)))])
            node.children.insert(0, Node("parameter", node.start, PIPED))
            node.children.append(Node("block", node.start, "", [result]))
        else:
            node.children.append(self.function_body(has_clauses=False))
            node.children[-1].text = keyword if keyword == "stage" else ""
        return node

    def annotated_name(self, kind: str = "parameter") -> Node:
        node = self.name(kind)
        node.annotation = self.type() if self.accept(":") else None
        return node

    def parameter(self) -> Node:
        node = self.annotated_name()
        node.children = [self.expression()] if self.accept("=") else []
        return node

    def type(self) -> Node:
        start = self.token.start
        if self.accept("["):
            node = Node("array_type", start, "", [self.type()])
            self.expect("]")
            return node
        return self.qualified_name("type")

    def type_declaration(self, keyword: str, start: int) -> Node:
        node = self.name(keyword)
        self.expect("(")
        node.children = self.listed(self.annotated_name if keyword == "struct" else self.member, ")")
        if any(member.kind == "struct" for member in node.children):
            node.children = [Node("struct", each.start, each.text, each.children) for each in node.children]
        return node

    def member(self) -> Node:
        has_fields = self.peek().kind == "(" and not self.peek().starts_line
        return self.type_declaration("struct", self.token.start) if has_fields else self.name()

    def use(self, keyword: str, start: int) -> Node:
        node = self.string("use") if self.token.kind == "string" else self.name("use")
        word, name = self.token, self.peek()
        if (word.text, name.kind, word.starts_line, name.starts_line) == ("as", "name", False, False):
            self.advance()
            node.annotation = self.name()
        return node

    def extern(self, keyword: str, start: int) -> Node:
        node = self.string("extern")
        self.expect("{")
        while self.accept("fn"):
            function = self.name("foreign")
            self.expect("(")
            while not self.accept(")"):
                if function.children:
                    self.expect(",")
                parameter = self.name("parameter")
                self.expect(":")
                parameter.annotation = self.name("type")
                function.children.append(parameter)
            function.annotation = self.name("type") if self.accept("->") else None
            node.children.append(function)
        self.expect("}")
        return node

    def attribute(self, keyword: str, start: int) -> Node:
        node = self.name("attribute")
        node.children = self.arguments() if self.accept_on_line("(") else []
        return node


def _reread_as_pattern(node: Node, is_root: bool = True) -> list[Node]:
    """Makes unpacks of calls with a capital, and blanks of their other names. Gives the lets that bind those."""
    if node.kind == "call" and node.text[:1].isupper():
        node.kind = "unpack"
        return [let for part in node.children for let in _reread_as_pattern(part, is_root=False)]
    if is_root or node.kind != "name" or node.text[0].isupper() or node.text == "none":
        return []
    node.kind = "blank"
    return [] if node.text == "_" else [Node("let", node.start, node.text, [Node("bound", node.start, node.text)])]


_STATEMENTS: dict[str, Callable[[Parser, str, int], Node]] = {
    **dict.fromkeys(("let", "var", "stream"), Parser.variable),
    **dict.fromkeys(("fn", "kernel", "stage"), Parser.function),
    **dict.fromkeys(("accumulator", "temporal"), Parser.with_clauses),
    **dict.fromkeys(("struct", "enum"), Parser.type_declaration),
    **dict.fromkeys(("break", "continue"), Parser.jump),
    "if": Parser.if_statement,
    "match": Parser.match_statement,
    "while": Parser.while_loop,
    "for": Parser.for_loop,
    "return": Parser.return_statement,
    "use": Parser.use,
    "extern": Parser.extern,
    "@": Parser.attribute,
}
