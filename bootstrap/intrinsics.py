"""The builtins that the translator knows: they become inline code, or their result type follows their arguments.

An intrinsic that returns None leaves the call to the primitive of the same name.
"""

from collections.abc import Callable
from typing import TypeVar

from bootstrap import operators
from bootstrap.code import (
    EFFECT,
    Code,
    as_argument,
    as_number,
    box,
    call,
    constant,
    convert,
    guard,
    shown,
    stored,
    truth,
)
from bootstrap.kernels import ATOMIC_UPDATES
from bootstrap.operators import has_typed_items
from bootstrap.primitives import PRIMITIVES
from bootstrap.scope import Scope
from bootstrap.syntax import Node
from bootstrap.types import ANY, ARRAY, BOOL, FLOAT, INT, MAP, MAX_LENGTH, NAMED_TYPES, NONE, STRING, Type

Intrinsic = Callable[..., Code | None]  # (scope, call node, *arguments)
INTRINSICS: dict[tuple[str, int], Intrinsic] = {}  # by name and argument count
_MOST_DISPATCH_ARGUMENTS = 64
_F = TypeVar("_F", bound=Intrinsic)


def intrinsic(names: str, *counts: int) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        INTRINSICS.update({(name, count): function for name in names.split() for count in counts})
        return function

    return register


def primitive_call(name: str, *arguments: Code) -> Code:
    primitive = PRIMITIVES[name, len(arguments)]
    texts = [as_argument(value, type).text for value, type in zip(arguments, primitive.parameters, strict=True)]
    return call(primitive.symbol, *texts, result=primitive.result)


# Numbers


def cast(value: Code, target: Type) -> Code:
    """A call of a number type or of an enum."""
    own = value.type
    if own is ANY or own.is_array:
        result = Code(f"conversions.cast({box(value)}, {target.symbol})", ANY if own is ANY else ARRAY)
        return Code(result.text, target.array) if own.is_array and target.is_sized else result
    is_whole = own.is_integer or own.kind == "enum"
    if is_whole and (target is INT or target.kind == "enum"):
        return guard(value, target.low, target.high, f"conversions.unconvertible({{}}, {target.symbol})", target)
    if target.is_number and (is_whole or own is BOOL or (own.is_number and not target.is_integer)):
        result = as_number(value, target)
        return result.named(result.text)  # no longer a literal
    return Code(f"conversions.cast_scalar({box(value)}, {target.symbol})", target)


@intrinsic("int float to_float to_num parse_float f32 i32 u32 u64 u8", 1)
def _cast(scope: Scope, node: Node, value: Code) -> Code:
    return cast(value, NAMED_TYPES.get(node.text, FLOAT))


@intrinsic("div min max", 2)
def _operator(scope: Scope, node: Node, left: Code, right: Code) -> Code:
    if scope.in_kernel and left.type.is_number and right.type.is_number:
        common = operators.common_type(left, right)
        left, right = as_number(left, common), as_number(right, common)
    return operators.binary(node.text, left, right)


@intrinsic("abs", 1)
def _abs(scope: Scope, node: Node, value: Code) -> Code | None:
    return operators.absolute(value) if value.type.is_number else None


@intrinsic("range", 1, 2, 3)
@intrinsic("range_array", 2)
def _range(scope: Scope, node: Node, *arguments: Code) -> Code:
    start, stop, *step = [as_argument(value, INT) for value in (constant(0, INT), *arguments)[len(arguments) > 1 :]]
    if step:
        text = f"primitives.counter({start.text}, {stop.text}, {step[0].text})"
    else:
        text = f"range({start.text}, {stop.text})"
    low = start.low if not step or step[0].low >= 0 else min(start.low, stop.low + 1)
    high = stop.high - 1 if not step or step[0].low >= 0 else max(start.high, stop.high - 1)
    result = Code(f"list({text})", ARRAY)
    result.counter = Code(text, INT, low, max(low, high))
    return result


# Arrays and strings


@intrinsic("len count str_len map_size", 1)
def _length(scope: Scope, node: Node, value: Code) -> Code:
    is_known = value.type.is_array or value.type in (STRING, MAP)
    return Code(f"len({value.text})" if is_known else primitive_call("len", value).text, INT, 0, MAX_LENGTH)


@intrinsic("str to_str", 1)
def _str(scope: Scope, node: Node, value: Code) -> Code:
    return Code(shown(value), STRING)


@intrinsic("push", 2)
def _push(scope: Scope, node: Node, values: Code, item: Code) -> Code | None:
    if not has_typed_items(values):
        return None
    return call(f"{values.text}.append", stored(item, values.type.element), result=NONE)


@intrinsic("extend", 2)
def _extend(scope: Scope, node: Node, values: Code, more: Code) -> Code | None:
    element = values.type.element
    if not has_typed_items(values) or element.is_sized or more.type is values.type:
        return None
    converted = call("conversions.converted_items", convert(more, ARRAY).text, element.symbol, result=ARRAY)
    return primitive_call("extend", values, converted)


@intrinsic("pop", 1)
def _pop(scope: Scope, node: Node, values: Code) -> Code | None:
    return convert(primitive_call("pop", values), values.type.element) if has_typed_items(values) else None


@intrinsic("clone", 1)
@intrinsic("array_like reshape", 2)
@intrinsic("slice", 3)
def _same_type(scope: Scope, node: Node, first: Code, *others: Code) -> Code | None:
    keeps_type = first.type.element.is_sized if first.type.is_array else node.text == "clone"
    return convert(primitive_call(node.text, first, *others), first.type) if keeps_type else None


@intrinsic("array_new", 2)
def _array_new(scope: Scope, node: Node, count: Code, item: Code) -> Code | None:
    if item.type.is_sized or (scope.in_kernel and not item.type.is_array):
        return Code(primitive_call("array_new", count, item).text, item.type.array)
    return None


# Errors and the host


@intrinsic("try", 1)
def _try(scope: Scope, node: Node, value: Code) -> Code:
    return call("faults.attempt", f"lambda: {box(value)}", result=ANY)


@intrinsic("assert", 1, 2)
def _assert(scope: Scope, node: Node, condition: Code, *message: Code) -> Code | None:
    if any(EFFECT in part.text for part in message):
        return None
    failure = primitive_call("assert", constant(False, BOOL), *message)
    return Code(f"(None if {truth(condition).text} else {failure.text})", NONE)


@intrinsic("print print_raw print_bytes", 1)
def _print(scope: Scope, node: Node, value: Code) -> Code:
    return call(f"host.{node.text}", convert(value, ARRAY if node.text == "print_bytes" else ANY).text, result=NONE)


@intrinsic("host_call host_exchange", 2)
def _host_call(scope: Scope, node: Node, name: Code, arguments: Code) -> Code:
    return call("host.host_call", convert(name, STRING).text, convert(arguments, ARRAY).text, result=ANY)


# Kernels


@intrinsic("rt_dispatch", *range(1, _MOST_DISPATCH_ARGUMENTS + 1))
def _dispatch(scope: Scope, node: Node, pipeline: Code, *values: Code) -> Code:
    return call("pipelines.dispatch", box(pipeline), *map(box, values), result=ANY)


@intrinsic("rt_apply", 3)
def _apply(scope: Scope, node: Node, pipeline: Code, arguments: Code, grid: Code) -> Code:
    return call("pipelines.apply", box(pipeline), convert(arguments, ARRAY).text, box(grid), result=ANY)


def _require_kernel(scope: Scope, node: Node) -> None:
    if not scope.in_kernel:
        raise scope.module.error(node, f"{node.text} works only in a kernel")


@intrinsic("thread_id grid_size block_id block_dim local_id", 0, 1)
def _position(scope: Scope, node: Node, *axis: Code) -> Code:
    _require_kernel(scope, node)
    if node.text == "thread_id" and not axis:
        return Code("thread", INT, 0, MAX_LENGTH)
    arguments = ", ".join(["thread", *(as_argument(value, INT).text for value in axis)])
    return Code(f"launcher.grid.{node.text}({arguments})", INT, 0, MAX_LENGTH)


@intrinsic("barrier", 0)
def _barrier(scope: Scope, node: Node) -> Code:
    _require_kernel(scope, node)
    scope.waits = True
    return Code(f"{EFFECT}(yield)", NONE)


@intrinsic("shared_array", 2)
def _shared_array(scope: Scope, node: Node, count: Code, item: Code) -> Code:
    _barrier(scope, node)
    return Code(f"{EFFECT}(yield {as_argument(count, INT).text}, {box(item)})", item.type.array)


@intrinsic(" ".join(name for name in ATOMIC_UPDATES if name != "atomic_cas"), 3)
@intrinsic("atomic_cas", 4)
def _atomic(scope: Scope, node: Node, values: Code, index: Code, *operands: Code) -> Code:
    update, position = f"kernels.ATOMIC_UPDATES[{node.text!r}]", as_argument(index, INT).text
    element = values.type.element
    if has_typed_items(values) and element.is_number:
        raw = [convert(operand, element).text for operand in operands]
        return call("kernels.atomic", update, element.symbol, values.text, position, *raw, result=element)
    return call("kernels.boxed_atomic", update, convert(values, ARRAY).text, position, *map(box, operands), result=ANY)
