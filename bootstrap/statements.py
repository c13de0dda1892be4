"""Translates the statements of one function, kernel or module into the text of a Python function."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bootstrap import calls, operators
from bootstrap.code import EFFECT, NOTHING, Code, box, convert, loaded, temporary, truth
from bootstrap.expressions import expression, index_parts, names_module, pattern_test
from bootstrap.modules import Definition
from bootstrap.scope import Block, Scope
from bootstrap.syntax import Node, statements_in
from bootstrap.types import ANY, FLOAT, INT, STRING, Type

RESULT = "return"  # the key of a function's inferred result in Scope.types
_LONGEST_CHAIN = 3  # a match with more arms than this picks one by binary search


class Body:
    """One pass over a body. `result` is its annotated result type, if it has one."""

    def __init__(self, scope: Scope, result: Type | None, is_kernel: bool = False) -> None:
        self.scope = scope
        self.result = result
        self.is_kernel = is_kernel
        self.lines = scope.unit.lines
        self.indent = " "
        self.globals_set = {"thread"}

    def translate(self, symbol: str, parameters: list[tuple[Node, Type]], block: Node, end: Node) -> None:
        """`end` is blamed if the body ends without returning what it must."""
        header, optional = ["index"] if self.is_kernel else [], False
        if self.is_kernel:
            self.emit(end, "thread = index")
        for node, type in parameters:
            optional |= bool(node.children)
            header.append(f"v_{node.text}=MISSING" if optional else f"v_{node.text}")
            self.parameter(node, type)
        self.statements(block)
        if not _always_leaves(block):
            self.return_statement(Node("return", end.start))
        self.lines[:0] = [f"def {symbol}({', '.join(header)}):", f" global {', '.join(self.globals_set)}"]

    def parameter(self, node: Node, type: Type) -> None:
        given = Code(f"v_{node.text}", type)
        if node.children:
            default = convert(expression(self.scope, node.children[0]), type)
            self.emit(node, f"if {given.text} is MISSING: {given.text} = {default.text}")
        declared = self.scope.annotated_type(node.annotation) if node.annotation else None
        # A parameter that was specialised to its argument is inferred like a local.
        value = self.scope.declare(node, given, declared if declared is type else None)
        if value.text != given.text:
            self.emit(node, f"{given.text} = {value.text}")

    def emit(self, node: Node, text: str) -> None:
        self.lines.append(self.indent + self.scope.unit.mark(text, node))

    def save(self, node: Node, code: Code, always: bool = False) -> Code:
        """Evaluate `code` now, and give a name for its value."""
        if code.is_simple() and not always:
            return code
        name = temporary()
        self.emit(node, f"{name} = {code.text}")
        return code.named(name)

    @contextmanager
    def nested(self, is_loop: bool = False) -> Iterator[None]:
        block = Block(is_loop)
        self.scope.blocks.append(block)
        outer, self.indent = self.indent, self.indent + " "
        length = len(self.lines)
        yield
        if len(self.lines) == length:
            self.lines.append(self.indent + "pass")
        self.indent = outer
        self.scope.blocks.pop()
        block.is_open = False

    def statements(self, block: Node) -> None:
        for node in block.children:
            if translate := _STATEMENTS.get(node.kind):
                translate(self, node)

    def branch(self, node: Node, header: str, block: Node) -> None:
        self.emit(node, header)
        with self.nested():
            self.statements(block)

    # Variables

    def let(self, node: Node) -> None:
        self.bind(node, expression(self.scope, node.children[0]))

    def bind(self, node: Node, value: Code) -> None:
        scope = self.scope
        declared = scope.annotated_type(node.annotation) if node.annotation else None
        if scope.is_top_level:
            self.set_global(node, scope.module.definitions["variable", node.text][0], value, declared)
        else:
            self.emit(node, f"v_{node.text} = {scope.declare(node, value, declared).text}")

    def set_global(self, node: Node, variable: Definition, value: Code, declared: Type | None) -> None:
        value = convert(value, declared) if declared else value
        self.globals_set.add(variable.symbol)
        self.emit(node, f"{variable.symbol} = {convert(value, self.scope.program.global_value(variable).type).text}")

    def assign(self, node: Node) -> None:
        scope, (target, source) = self.scope, node.children

        def new_value(read: Callable[[], Code]) -> Code:
            if node.text == "=":
                return expression(scope, source)
            return operators.binary(node.text[:-1], read(), expression(scope, source))

        if target.kind == "name" or (target.kind == "field" and names_module(scope, target.children[0])):
            self.assign_variable(node, target, new_value(lambda: expression(scope, target)))
        elif target.kind == "field":
            owner = expression(scope, target.children[0])
            owner = owner if node.text == "=" else self.save(node, owner)
            value = new_value(lambda: operators.get_field(owner, target.text))
            self.emit(node, operators.set_field(owner, target.text, value))
        else:
            base, index = index_parts(scope, target)
            if node.text != "=":
                base, index = self.save(node, base), self.save(node, index)
            value = new_value(lambda: operators.get_item(base, index))
            self.emit(node, operators.set_item(base, index, value))

    def assign_variable(self, node: Node, target: Node, value: Code) -> None:
        scope, name = self.scope, target.text
        qualifier = target.children[0] if target.children else None
        if not qualifier and (local := scope.local(name)):
            value = convert(value, local.declared) if local.declared else value
            return self.emit(node, f"v_{name} = {scope.hold(local.key, value).text}")
        if not (variable := scope.module.find("variable", target, qualifier)):
            raise scope.module.error(target, f"unknown name {name}")
        in_order = scope.is_top_level and variable.module is scope.module
        earlier = [each for each in variable.declarations if not in_order or each.start < node.start]
        declared = scope.program.loader.annotated_type(variable.module, earlier[-1].annotation if earlier else None)
        self.set_global(node, variable, value, declared)

    # Control flow

    def call(self, node: Node) -> None:
        self.emit(node, expression(self.scope, node).text)

    def jump(self, node: Node) -> None:
        self.emit(node, node.kind)

    def use(self, node: Node) -> None:
        if self.scope.is_top_level:
            self.emit(node, f"program.start({self.scope.program.top_level(self.scope.module.imports[node])!r})")

    def return_statement(self, node: Node) -> None:
        scope = self.scope
        value = expression(scope, node.children[0]) if node.children else NOTHING
        if scope.in_kernel and not node.children and (self.is_kernel or not self.result):
            pass  # it says nothing of the result's type
        elif not self.result:
            value = scope.hold(RESULT, value)
        else:
            value = convert(value, self.result)
        self.emit(node, f"return {value.text}")

    def if_statement(self, node: Node) -> None:
        children = node.children
        for at in range(0, len(children) - 1, 2):
            test = truth(expression(self.scope, children[at]))
            self.branch(children[at], f"{'elif' if at else 'if'} {test.text}:", children[at + 1])
        if len(children) % 2:
            self.branch(node, "else:", children[-1])

    def while_loop(self, node: Node) -> None:
        header = len(self.lines)
        with self.nested(is_loop=True):  # the condition runs on every pass, so it belongs to the loop
            test = truth(expression(self.scope, node.children[0]))
            self.statements(node.children[1])
        self.lines.insert(header, self.indent + self.scope.unit.mark(f"while {test.text}:", node))

    def walked(self, node: Node) -> Code:
        """What a `for` goes over. `for i, x in enumerate(a)` reads through an annotation, as `for x in a` does."""
        call = node.children[0] if node.kind == "entries" else node
        is_enumerate = call is not node and (call.kind, call.text, len(call.children)) == ("call", "enumerate", 1)
        if is_enumerate and call.children[0].kind != "named" and not self.scope.module.find_callee(call):
            values = expression(self.scope, call.children[0])
            if values.type.is_array and values.type.element in (INT, FLOAT):
                return calls.call(self.scope, call, [Code(f"list({values.text})", values.type)], [])
        return expression(self.scope, node)

    def for_loop(self, node: Node) -> None:
        source = self.walked(node.children[0])
        name = "item" if self.scope.is_top_level else f"v_{node.text}"
        if source.counter:
            iterable, item = source.counter.text, source.counter.named(name)
        elif operators.has_typed_items(source) or source.type is STRING:
            iterable, item = f"list({source.text})", loaded(name, source.type.element)
        else:
            iterable, item = f"access.elements({box(source)})", Code(name, ANY)
        self.emit(node, f"for {name} in {iterable}:")
        with self.nested(is_loop=True):
            if self.scope.is_top_level:
                self.bind(node, item)
            elif (value := self.scope.declare(node, item, None)).text != name:
                self.emit(node, f"{name} = {value.text}")
            self.statements(node.children[1])

    def match_statement(self, node: Node) -> None:
        cases, fallback = _arms(node)
        unpacks = any(pattern.kind == "unpack" for case in cases for pattern in case.children)
        subject = self.save(node, expression(self.scope, node.children[0]), always=unpacks)
        patterns = [[expression(self.scope, each) for each in case.children[:-1]] for case in cases if not unpacks]
        table = None if unpacks else _arm_table(subject, patterns)
        blocks = [case.children[-1] for case in cases]

        def arm(number: int) -> None:
            if block := blocks[number] if number < len(blocks) else fallback:
                self.statements(block)
            else:
                self.emit(node, f"access.no_match({box(subject)})")

        if table is not None and len(cases) > _LONGEST_CHAIN:
            if subject.type.kind == "enum":
                lookup = f"{tuple(table.get(m.ordinal, len(cases)) for m in subject.type.members)}[{subject.text}]"
            else:
                lookup = f"{self.scope.program.constant(table)}.get({subject.text}, {len(cases)})"
            return self.search(node, self.save(node, Code(lookup, INT)).text, 0, len(cases) + 1, arm)
        tests = [" or ".join(pattern_test(self.scope, subject, each) for each in case.children[:-1]) for case in cases]
        for number, (case, test) in enumerate(zip(cases, tests, strict=True)):
            self.branch(case, f"{'elif' if number else 'if'} {test}:", blocks[number])
        self.emit(node, "else:" if cases else "if True:")
        with self.nested():
            arm(len(cases))

    def search(self, node: Node, selector: str, first: int, stop: int, arm: Callable[[int], None]) -> None:
        if stop - first == 1:
            return arm(first)
        middle = (first + stop) // 2
        for header, bounds in ((f"if {selector} < {middle}:", (first, middle)), ("else:", (middle, stop))):
            self.emit(node, header)
            with self.nested():
                self.search(node, selector, *bounds, arm)


def _arms(match: Node) -> tuple[list[Node], Node | None]:
    """The cases of a match, and the block that runs when none applies."""
    arms = match.children[1:]
    for at, arm in enumerate(arms):
        if arm.kind == "block":
            return arms[:at], arm
        if any(pattern.kind == "name" and pattern.text == "_" for pattern in arm.children):
            return arms[:at], arm.children[-1]
    return arms, None


def _arm_table(subject: Code, patterns: list[list[Code]]) -> dict[int, int] | None:
    """Which arm each value picks, if the subject is an enum or an integer and all patterns are its constants."""
    if subject.type.kind not in ("int", "enum"):
        return None
    table: dict[int, int] = {}
    for number, values in enumerate(patterns):
        for value in values:
            alike = value.type.is_integer if subject.type.is_integer else value.type is subject.type
            is_constant = value.low == value.high and EFFECT not in value.text
            if not (alike and is_constant and subject.type.low <= value.low <= subject.type.high):
                return None
            table.setdefault(value.low, number)
    return table


def _always_leaves(block: Node) -> bool:
    """Whether running the block certainly ends in a return."""
    last = block.children[-1] if block.children else block
    if last.kind == "if":
        return len(last.children) % 2 == 1 and all(_always_leaves(b) for b in last.children if b.kind == "block")
    if last.kind == "match":
        return all(_always_leaves(arm if arm.kind == "block" else arm.children[-1]) for arm in last.children[1:])
    if last.kind == "while":
        return last.children[0].kind == "true" and all(node.kind != "break" for node in statements_in(last))
    return last.kind == "return"


_STATEMENTS: dict[str, Callable[[Body, Node], None]] = {
    "block": Body.statements,
    "let": Body.let,
    "var": Body.let,
    "assign": Body.assign,
    "call": Body.call,
    "if": Body.if_statement,
    "while": Body.while_loop,
    "for": Body.for_loop,
    "match": Body.match_statement,
    "break": Body.jump,
    "continue": Body.jump,
    "return": Body.return_statement,
    "use": Body.use,
}
