"""Translates expressions."""

from collections.abc import Callable
from functools import reduce
from itertools import pairwise

from bootstrap import calls, operators
from bootstrap.code import (
    EFFECT,
    NOTHING,
    Code,
    array_of,
    as_argument,
    box,
    constant,
    convert,
    once,
    shown,
    truth,
    widen,
)
from bootstrap.modules import Definition
from bootstrap.scope import Scope, Variable
from bootstrap.syntax import Node
from bootstrap.types import ANY, ARRAY, BOOL, FLOAT, FUNCTION, INT, MAP, STRING, U64

_LONGEST_NESTED_CHAIN = 16


def expression(scope: Scope, node: Node) -> Code:
    if node.kind in _SELF_MARKING:
        return _SELF_MARKING[node.kind](scope, node)
    code = _COMPOUNDS[node.kind](scope, node)
    return code if code.is_simple() else _marked(scope, code, node)


def _marked(scope: Scope, code: Code, node: Node) -> Code:
    result = code.named(scope.unit.mark(code.text, node))
    result.literal, result.items = code.literal, code.items
    result.counter, result.unwrapped = code.counter, code.unwrapped
    return result


def _number(scope: Scope, node: Node) -> Code:
    if node.kind == "float":
        value, type = float(node.text), FLOAT
    else:
        digits = node.text.lower()
        value = int(digits, 16) if "x" in digits else int(digits.lstrip("0")[:30] or "0")  # 30 digits are too many
        type = INT if value <= INT.high else U64
    code = constant(value, type)
    code.literal = value
    return code


def _name(scope: Scope, node: Node, qualifier: Node | None = None) -> Code:
    if not qualifier and (variable := scope.local(node.text)):
        return variable.value if variable.block.is_open else _marked(scope, variable.value, node)
    if definition := scope.module.find("variable", node, qualifier):
        value = scope.program.global_value(definition)
        # The top levels of the builtins' modules never run, so their constants must not be read from the namespace.
        if value.text != definition.symbol and (scope.in_kernel or definition.module.is_library):
            return value
        return _marked(scope, value.named(definition.symbol), node)
    if node.text == "none" and not qualifier:
        return NOTHING
    if definition := scope.module.find("member", node, qualifier):
        return _member(scope, definition, node)
    return _marked(scope, calls.function_value(scope, node, qualifier), node)


def _member(scope: Scope, enum: Definition, node: Node) -> Code:
    if variant := enum.variants.get(node.text):
        return Code(f"{scope.program.loader.defined_type(variant).symbol}.holder()", ANY)
    type = scope.program.loader.defined_type(enum)
    for member in type.members:
        if member.name == node.text:
            return constant(member.ordinal, type)
    raise scope.module.error(node, f"{type.name} has no member {node.text}")


def _is_free_name(scope: Scope, node: Node) -> bool:
    return node.kind == "name" and node.text not in scope.variables and not scope.module.find("variable", node)


def names_module(scope: Scope, node: Node) -> bool:
    return _is_free_name(scope, node) and bool(scope.module.modules_named(node.text))


def _named_type(scope: Scope, node: Node) -> Definition | None:
    if node.kind == "field" and names_module(scope, module := node.children[0]):
        return None if scope.module.find("variable", node, module) else scope.module.find("type", node, module)
    return scope.module.find("type", node) if _is_free_name(scope, node) else None


def _field(scope: Scope, node: Node) -> Code:
    base = node.children[0]
    if (definition := _named_type(scope, base)) and definition.node.kind == "enum":
        return _member(scope, definition, node)
    if names_module(scope, base):
        return _name(scope, node, base)
    return operators.get_field(expression(scope, base), node.text)


def index_parts(scope: Scope, index: Node) -> tuple[Code, Code]:
    base, *indices = [expression(scope, child) for child in index.children]
    return operators.flatten_indices(base, indices)


def _unary(scope: Scope, node: Node) -> Code:
    operand = expression(scope, node.children[0])
    return operators.negate(operand) if node.text == "-" else Code(f"(not {truth(operand).text})", BOOL)


def _binary(scope: Scope, node: Node) -> Code:
    """A long chain such as `a + b + ...` goes through temporaries, since Python limits how deep brackets nest."""
    chain = []
    while node.kind == "binary":
        chain.append(node)
        node = node.children[0]
    value, steps = expression(scope, node), []
    for count, link in enumerate(reversed(chain), 1):
        if count % _LONGEST_NESTED_CHAIN == 0:
            first, later = once(value)
            steps.append(first)
            value = value.named(later)
        value = _marked(scope, operators.binary(link.text, value, expression(scope, link.children[1])), link)
    return value.named(f"({', '.join(steps)}, {value.text})[-1]") if steps else value


def _conditional(scope: Scope, node: Node) -> Code:
    parts = [expression(scope, child) for child in node.children]
    values = [*parts[1::2], parts[-1]]
    type = reduce(scope.join, [value.type for value in values])
    values = [widen(value, type) for value in values]
    tests = [f"{value.text} if {truth(test).text} else " for test, value in zip(parts[:-1:2], values, strict=False)]
    bounds = min(value.low for value in values), max(value.high for value in values)
    return Code(f"({''.join(tests)}{values[-1].text})", type, *bounds)


def _array(scope: Scope, node: Node) -> Code:
    items = [expression(scope, child) for child in node.children]
    types = {item.type for item in items}
    if scope.in_kernel and items:
        element = reduce(scope.join, [item.type for item in items])
        code = array_of([widen(item, element) for item in items], element)
    elif len(types) == 1 and items[0].type.is_sized:
        code = array_of(items, items[0].type)
    else:
        code = array_of(items, ANY)
        if items and all(type is ANY or type.is_sized for type in types):
            code = Code(f"conversions.literal({code.text})", ARRAY)
    code.items = items
    return code


def _map(scope: Scope, node: Node) -> Code:
    parts = [box(expression(scope, child)) for child in node.children]
    entries = [f"{key}: {value}" for key, value in zip(parts[::2], parts[1::2], strict=True)]
    return Code(f"{{{', '.join(entries)}}}", MAP)


def _interpolation(scope: Scope, node: Node) -> Code:
    return Code(f"''.join([{', '.join(expression(scope, child).text for child in node.children)}])", STRING)


def _hole(scope: Scope, node: Node) -> Code:
    value = expression(scope, node.children[0])
    if node.text.startswith(":"):
        spelling = Code(ascii(node.text[1:]), STRING)
        layout = calls.library_call(scope, Node("call", node.start, "spelt_layout"), [spelling])
        return calls.library_call(scope, Node("call", node.start, "laid_out"), [value, layout])
    return Code(f"fixed({as_argument(value, FLOAT).text}, {int(node.text)})" if node.text else shown(value), STRING)


def _part(scope: Scope, node: Node) -> Code:
    whole, (position, total) = expression(scope, node.children[0]), map(int, node.text.split())
    if len(whole.type.fields) == total:
        return operators.get_field(whole, list(whole.type.fields)[position])
    checked = Code(f"{EFFECT}access.parts({box(whole)}, {total})", ANY)
    return operators.get_item(convert(checked, whole.type) if whole.type.is_array else checked, constant(position, INT))


def _entries(scope: Scope, node: Node) -> Code:
    source = expression(scope, node.children[0])
    return Code(f"{EFFECT}access.entries({source.text})", ANY) if source.type in (ANY, MAP) else source


def _lambda(scope: Scope, node: Node) -> Code:
    *parameters, body = node.children
    names = [parameter.text for parameter in parameters]
    outer = scope.variables, scope.promotes
    own = {name: Variable(Code(f"v_{name}", ANY), None, None, scope.blocks) for name in names}
    scope.variables, scope.promotes = scope.variables | own, False
    scope.captures.append(set())
    result = scope.program.lambda_body(scope, body, names) if body.kind == "block" else box(expression(scope, body))
    mentioned = scope.captures.pop()
    scope.variables, scope.promotes = outer
    # A default argument is evaluated where the lambda is made, which is capture by value.
    captured = [variable.value.text for variable in scope.variables.values() if variable in mentioned]
    header = ", ".join([f"v_{name}" for name in names] + [f"{name}={name}" for name in captured])
    return Code(f"{EFFECT}Function({{{len(names)}: lambda {header}: {result}}})", FUNCTION)


def pattern_test(scope: Scope, subject: Code, pattern: Node) -> str:
    """Python for whether the subject, which may be read many times, matches."""
    if pattern.kind == "blank":
        scope.bound[pattern.start] = subject
        return "True"
    if pattern.kind != "unpack":
        return operators.binary("==", subject, expression(scope, pattern)).text
    maker = scope.module.find_callee(pattern)
    if not maker or maker.node.kind != "struct" or len(maker.parameters) != len(pattern.children):
        raise scope.module.error(pattern, f"there is no struct or member {pattern.text} with these fields")
    type = scope.program.loader.defined_type(maker)
    parts = [operators.get_field(Code(subject.text, type), field) for field in type.fields]
    tests = [pattern_test(scope, part, each) for part, each in zip(parts, pattern.children, strict=True)]
    return f"({' and '.join([f'type({subject.text}) is {type.symbol}.holder', *tests])})"


def _call(scope: Scope, node: Node) -> Code:
    for before, after in pairwise(node.children):
        if before.kind == "named" and after.kind != "named":
            raise scope.module.error(after, "a positional argument cannot follow a named one")
    positional = [expression(scope, child) for child in node.children if child.kind != "named"]
    named = [(child, expression(scope, child.children[0])) for child in node.children if child.kind == "named"]
    if (callee := _called_value(scope, node)) and not named:
        return calls.indirect_call(callee, positional)
    return calls.call(scope, node, positional, named)


def _called_value(scope: Scope, call: Node) -> Code | None:
    """Of `e(x)`, or of `v.f(x)` unless a module named `v` has an `f`."""
    module, holder = scope.module, call.annotation
    if not holder or not call.text:
        return expression(scope, holder) if holder else None
    has_it = module.modules_named(holder.text) and (module.find_callee(call) or module.find("variable", call, holder))
    return None if has_it or _is_free_name(scope, holder) else operators.get_field(expression(scope, holder), call.text)


# These mark their own code with its place, where it can fail.
_SELF_MARKING: dict[str, Callable[[Scope, Node], Code]] = {
    "binary": _binary,
    "name": _name,
    "bound": lambda scope, node: scope.bound[node.start],
    "int": _number,
    "float": _number,
    "string": lambda scope, node: Code(ascii(node.text), STRING),
    "true": lambda scope, node: constant(True, BOOL),
    "false": lambda scope, node: constant(False, BOOL),
}
_COMPOUNDS: dict[str, Callable[[Scope, Node], Code]] = {
    "field": _field,
    "index": lambda scope, node: operators.get_item(*index_parts(scope, node)),
    "unary": _unary,
    "conditional": _conditional,
    "array": _array,
    "map": _map,
    "interpolation": _interpolation,
    "hole": _hole,
    "part": _part,
    "entries": _entries,
    "lambda": _lambda,
    "call": _call,
    "library_call": lambda scope, node: calls.library_call(scope, node, [expression(scope, c) for c in node.children]),
}
