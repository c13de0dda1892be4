"""Resolves and translates calls."""

from bootstrap import elementwise
from bootstrap.code import Code, array_of, as_argument, box, constant, convert
from bootstrap.code import call as call_code
from bootstrap.intrinsics import INTRINSICS, cast, primitive_call
from bootstrap.modules import Definition
from bootstrap.operators import box_elements
from bootstrap.primitives import PRIMITIVES
from bootstrap.scope import Scope
from bootstrap.syntax import Node
from bootstrap.types import ANY, ARRAY, FUNCTION, INT, NONE, Type

Named = list[tuple[Node, Code]]
_MOST_BUILTIN_ARGUMENTS = 6
_LAUNCH_OPTIONS = ("grid", "block")


def call(scope: Scope, node: Node, positional: list[Code], named: Named) -> Code:
    """A user function comes first, then a variable if it holds a function, then a builtin."""
    if definition := scope.module.find_callee(node):
        if _is_stage(definition) and not scope.in_kernel and node.kind != "entry":
            return _apply_stage(scope, node, definition, positional, named)
        return _call_definition(scope, node, definition, positional, named)
    variable, peek = _variable(scope, node)
    builtin = _call_builtin(scope, node, positional, named)
    if builtin and (variable is None or variable.type not in (ANY, FUNCTION) or named):
        return builtin
    if variable is None or named:
        raise scope.module.error(node, f"there is no function {node.text} for these arguments")
    indirect = indirect_call(variable, positional)
    return Code(f"({indirect.text} if type({peek}) is Function else {box(builtin)})", ANY) if builtin else indirect


def indirect_call(function: Code, arguments: list[Code]) -> Code:
    return call_code(f"access.entry({box(function)}, {len(arguments)})", *map(box, arguments), result=ANY)


def library_call(scope: Scope, node: Node, arguments: list[Code]) -> Code:
    return _call_definition(scope, node, scope.program.loader.builtins[node.text][-1], arguments, [])


def _is_stage(definition: Definition) -> bool:
    return definition.node.kind == "fn" and definition.node.children[-1].text == "stage"


def _apply_stage(scope: Scope, node: Node, stage: Definition, positional: list[Code], named: Named) -> Code:
    bound, types = _bind(scope, node, stage, positional, named), scope.program.parameter_types(stage)
    given = stage.parameters[: len(bound)]
    if all(value.type.is_number for value in bound.values()) or any(each.text not in bound for each in given):
        return _call_definition(scope, node, stage, positional, named)
    roles = [2 if types[each.text].is_array else int(bool(each.annotation)) for each in given]
    packed = constant(sum(role << 2 * position for position, role in enumerate(roles[:31])), INT)
    arguments = [function_value(scope, node, node.annotation), array_of([bound[p.text] for p in given], ANY), packed]
    return library_call(scope, Node("call", node.start, "apply_stage"), arguments)


def _variable(scope: Scope, node: Node) -> tuple[Code | None, str]:
    """The variable with the called name, and text that reads it without failing if its let has not run."""
    if not node.annotation and (local := scope.local(node.text)):
        return local.value, local.value.text if local.block.is_open else f"locals().get({local.value.text!r})"
    if definition := scope.module.find("variable", node, node.annotation):
        return scope.program.global_value(definition), f"globals().get({definition.symbol!r})"
    return None, ""


def _call_builtin(scope: Scope, node: Node, positional: list[Code], named: Named) -> Code | None:
    arguments = [*positional, *(value for _, value in named)]
    may_have_elements = any(value.type is ANY or value.type.is_array for value in arguments)
    if node.text not in elementwise.BUILTINS or not may_have_elements or scope.in_kernel:
        return _call_on_values(scope, node, positional, named)
    stand_ins = [Code(f"a{position}", ANY) for position in range(len(arguments))]
    renamed = [(name, value) for (name, _), value in zip(named, stand_ins[len(positional) :], strict=True)]
    if not (body := _call_on_values(scope, node, stand_ins[: len(positional)], renamed)):
        return None
    on_numbers = f"lambda {', '.join(value.text for value in stand_ins)}: {box(body)}"
    return call_code("elementwise.apply", repr(node.text), on_numbers, *map(box_elements, arguments), result=ANY)


def _call_on_values(scope: Scope, node: Node, positional: list[Code], named: Named) -> Code | None:
    key = (node.text, len(positional) + len(named))
    if not named and (key in INTRINSICS or key in PRIMITIVES):
        inline = INTRINSICS[key](scope, node, *positional) if key in INTRINSICS else None
        return inline or primitive_call(node.text, *positional)
    definition = _portable_builtin(scope, *key)
    return _call_definition(scope, node, definition, positional, named) if definition else None


def _portable_builtin(scope: Scope, name: str, count: int) -> Definition | None:
    for definition in reversed(scope.program.loader.builtins.get(name, [])):
        wanted = len(definition.parameters)
        required = sum(not parameter.children for parameter in definition.parameters)
        if required <= count <= wanted or ("variadic" in definition.attributes and count >= wanted - 1):
            return definition
    return None


def _builtin_counts(scope: Scope, name: str) -> list[int]:
    return [
        count
        for count in range(_MOST_BUILTIN_ARGUMENTS + 1)
        if (name, count) in INTRINSICS or (name, count) in PRIMITIVES or _portable_builtin(scope, name, count)
    ]


def function_value(scope: Scope, node: Node, qualifier: Node | None) -> Code:
    """A named function as a value: a lambda that calls it, for each argument count."""
    definition = scope.module.find("function", node, qualifier)
    counts = [] if definition else _builtin_counts(scope, node.text)
    if definition and definition.node.kind in ("fn", "foreign"):
        parameters = definition.parameters
        required = max((at + 1 for at, parameter in enumerate(parameters) if not parameter.children), default=0)
        counts = list(range(required, len(parameters) + 1))
    elif not counts:
        raise scope.module.error(node, f"there is no value named {node.text}")
    entries = []
    for count in counts:
        names = [f"a{position}" for position in range(count)]
        body = call(scope, Node("entry", node.start, node.text, [], qualifier), [Code(n, ANY) for n in names], [])
        entries.append(f"{count}: lambda {', '.join(names)}: {box(body)}")
    return Code(f"Function({{{', '.join(entries)}}}, {definition.symbol if definition else node.text!r})", FUNCTION)


def _bind(scope: Scope, node: Node, callee: Definition, positional: list[Code], named: Named) -> dict[str, Code]:
    """The arguments by parameter name, in the order in which they are written."""
    parameters = callee.parameters
    names = [parameter.text for parameter in parameters]
    if "variadic" in callee.attributes:
        positional = [*positional[: len(names) - 1], array_of(positional[len(names) - 1 :], ANY)]
    bound = dict(zip(names, positional, strict=False)) | {name.text: value for name, value in named}
    allowed = {*names, *(_LAUNCH_OPTIONS if callee.node.kind == "kernel" else ())}
    required = {parameter.text for parameter in parameters if not parameter.children}
    if len(bound) < len(positional) + len(named) or not required <= bound.keys() <= allowed:
        raise scope.module.error(node, f"there is no function {node.text} for these arguments")
    return bound


def _call_definition(scope: Scope, node: Node, callee: Definition, positional: list[Code], named: Named) -> Code:
    program, kind = scope.program, callee.node.kind
    if kind == "enum" and len(positional) == 1:
        return cast(positional[0], program.loader.defined_type(callee))
    bound = _bind(scope, node, callee, positional, named)
    if kind == "foreign":
        library = ascii(callee.attributes["extern"].text)
        listed = ", ".join(f"{each.text}: {each.annotation and each.annotation.text}" for each in callee.parameters)
        result = callee.node.annotation.text if callee.node.annotation else "void"
        named_values = (f"v_{name}={box(value)}" for name, value in bound.items())
        in_order = ", ".join(f"v_{each.text}" for each in callee.parameters)
        values = call_code(f"(lambda {in_order}: [{in_order}])", *named_values, result=ANY).text
        return call_code("host.call_extern", library, repr(f"{callee.name}({listed}) -> {result}"), values, result=ANY)
    types = dict(program.parameter_types(callee))
    for name, value in bound.items():
        if name not in types:
            continue
        if kind == "fn" and _specialises(scope, callee, name, types[name], value.type):
            types[name] = value.type
        elif "builtin" in callee.attributes:
            bound[name] = as_argument(value, types[name])
        else:
            bound[name] = convert(value, types[name])
    if kind == "kernel":
        return _launch(scope, callee, bound, types)
    by_position = len(bound) - len(named)
    arguments = [v.text if at < by_position else f"v_{name}={v.text}" for at, (name, v) in enumerate(bound.items())]
    if kind == "struct":
        record = program.loader.defined_type(callee)
        return call_code(f"{record.symbol}.holder", *arguments, result=record)
    instance = program.instance(callee, tuple(types.values()), scope.in_kernel)
    code = call_code(instance.symbol, *arguments, result=program.result_type(instance))
    scope.waits |= instance.waits
    return code.named(f"(yield from {code.text})") if instance.waits else code


def _specialises(scope: Scope, callee: Definition, name: str, declared: Type, given: Type) -> bool:
    """Whether the callee gets a version of its own for this argument's type. Outside kernels that is only for speed."""
    if not scope.is_typed or not (declared is ANY or (declared is ARRAY and given.is_array)):
        return False
    if scope.in_kernel:
        return True
    if given.is_array:
        return given.element.is_sized
    return given is not NONE and not any(p.annotation for p in callee.parameters if p.text == name)


def _launch(scope: Scope, kernel: Definition, bound: dict[str, Code], types: dict[str, Type]) -> Code:
    scope.program.namespace[kernel.symbol] = kernel
    arguments = [f"v_{name}={v.text}" if name in types else f"{name}={box(v)}" for name, v in bound.items()]
    element = scope.program.loader.annotated_type(kernel.module, kernel.node.annotation)
    is_static = element.is_sized or (scope.is_typed and element.is_number)
    return call_code("launcher.launch", kernel.symbol, *arguments, result=element.array if is_static else ANY)
