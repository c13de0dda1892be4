"""A program's translated functions, and the one Python namespace in which they run."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from bootstrap import access, arithmetic, conversions, elementwise, kernels, primitives
from bootstrap.code import Code, convert, temporary, widen
from bootstrap.expressions import expression
from bootstrap.faults import Faults, unmarked
from bootstrap.host import Host
from bootstrap.modules import Definition, Loader, Module
from bootstrap.pipelines import Pipelines
from bootstrap.printing import fixed, show
from bootstrap.scope import Scope, Variable
from bootstrap.statements import RESULT, Body
from bootstrap.syntax import Node, statements_in
from bootstrap.types import ANY, ARRAY, NAMED_TYPES, NONE, Function, Type, Value, round32

_TRANSLATION_FRAMES = 5_000  # room for translating, however deep the program's own stack is


@contextmanager
def deeper_stack(frames: int) -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + frames)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


@contextmanager
def _translating(module: Module, node: Node) -> Iterator[None]:
    with deeper_stack(_TRANSLATION_FRAMES):
        try:
            yield
        except (SyntaxError, MemoryError, RecursionError) as error:  # Python limits the nesting of what it compiles
            raise module.error(node, f"this code is nested too deeply for stage 0 ({error})") from None


class Instance:
    """A function or kernel, translated for particular parameter types."""

    def __init__(self, definition: Definition, types: tuple[Type, ...], in_kernel: bool, symbol: str) -> None:
        self.definition = definition
        self.types = types
        self.in_kernel = in_kernel
        self.symbol = symbol
        self.result: Type | None = None  # unknown until it has been inferred
        self.is_started = False
        self.waits = False  # whether it reaches a barrier, and so is a generator


class Program:
    def __init__(self, host: Host, stdlib: str, include: list[str]) -> None:
        self.host = host
        self.faults = Faults()
        self.namespace: dict[str, Value] = {
            **{type.symbol: type for type in NAMED_TYPES.values() if type is not ARRAY},
            **{primitive.symbol: primitive.function for primitive in primitives.PRIMITIVES.values()},
            **elementwise.LIFTED_OPERATORS,
            **{m.__name__.rpartition(".")[2]: m for m in (access, arithmetic, conversions, kernels, primitives)},
            **{helper.__name__: helper for helper in (Function, fixed, round32, show)},
            "elementwise": elementwise,
            "MISSING": kernels.MISSING,
            "faults": self.faults,
            "host": host,
            "launcher": kernels.Launcher(self),
            "pipelines": Pipelines(self),
            "program": self,
        }
        self.loader = Loader(stdlib, include, self.namespace)
        self._instances: dict[tuple[Definition, tuple[Type, ...], bool], Instance] = {}
        self._parameter_types: dict[Definition, dict[str, Type]] = {}
        self._globals: dict[Definition, Code | None] = {}  # None while the type is being inferred
        self._top_levels: set[str] = set()
        self._started: set[str] = set()
        self._reached: list[Instance] = []

    def run(self, main: Module) -> None:
        """Library functions are translated when first called; all others beforehand, so that errors come first."""
        symbol = self.top_level(main)
        while self._reached:
            self._translate(self._reached.pop())
        self._started.clear()
        for variable in self._globals:
            self.namespace.pop(variable.symbol, None)
        self.start(symbol)

    def start(self, top_level: str) -> None:
        if top_level not in self._started:
            self._started.add(top_level)
            self.namespace[top_level]()

    def constant(self, value: Value) -> str:
        name = temporary()
        self.namespace[name] = value
        return name

    def top_level(self, module: Module) -> str:
        symbol = f"module{module.index}"
        if symbol not in self._top_levels:
            self._top_levels.add(symbol)
            scope = Scope(self, module)
            with _translating(module, module.tree):
                Body(scope, ANY).translate(symbol, [], module.tree, module.tree)
                self._define(scope)
        return symbol

    def _define(self, scope: Scope) -> None:
        exec(self.faults.compile(scope.unit), self.namespace)

    # Global variables

    def global_value(self, variable: Definition) -> Code:
        """Code that reads a global. Its type is static if it is set once, or always with the same annotation.

        A constant gives its value instead, with no check that its let has run.
        """
        if variable not in self._globals:
            self._globals[variable] = None
            inferred = self._infer_global(variable)
            self._globals[variable] = self._globals[variable] or inferred
        value = self._globals[variable] = self._globals[variable] or Code(variable.symbol, ANY)  # it needs itself
        return value

    def _infer_global(self, variable: Definition) -> Code:
        node, module = variable.node, variable.module
        annotated = {self.loader.annotated_type(module, each.annotation) for each in variable.declarations}
        declared = annotated.pop() if len(annotated) == 1 else ANY
        if len(variable.declarations) > 1 or node.kind != "let" or node.children[0].kind == "bound":
            return Code(variable.symbol, declared)
        source = node.children[0]
        literal = source.children[0] if source.kind == "unary" and source.text == "-" else source
        is_constant = literal.kind in ("int", "float", "true", "false") and node in module.tree.children
        if node.annotation and not is_constant:
            return Code(variable.symbol, declared)
        scope = Scope(self, module)
        value = expression(scope, source)
        value = convert(value, declared) if node.annotation else widen(value, scope.inferred(value.type))
        return value.named(unmarked(value.text).decode() if is_constant else variable.symbol)

    # Functions

    def parameter_types(self, definition: Definition) -> dict[str, Type]:
        if definition not in self._parameter_types:
            types = {p.text: self.loader.annotated_type(definition.module, p.annotation) for p in definition.parameters}
            self._parameter_types[definition] = types
        return self._parameter_types[definition]

    def instance(self, definition: Definition, types: tuple[Type, ...], in_kernel: bool) -> Instance:
        key = (definition, types, in_kernel)
        if key not in self._instances:
            instance = self._instances[key] = Instance(*key, f"f{len(self._instances)}_{definition.name}")
            instance.result = self._stated_result(instance)

            def translate_and_call(*arguments: Value, **named: Value) -> Value:
                self._translate(instance)
                return self.namespace[instance.symbol](*arguments, **named)

            self.namespace[instance.symbol] = translate_and_call
            if not definition.module.is_library:
                self._reached.append(instance)
        return self._instances[key]

    def _is_specialised(self, instance: Instance) -> bool:
        return instance.types != tuple(self.parameter_types(instance.definition).values())

    def _stated_result(self, instance: Instance) -> Type | None:
        """The result type, where it is known without translating the body."""
        definition = instance.definition
        node = definition.node
        if node.annotation:
            stated = self.loader.annotated_type(definition.module, node.annotation)
            is_generic = stated in (ANY, ARRAY) and definition.module.is_library and self._is_specialised(instance)
            return None if is_generic else stated
        if not any(each.kind == "return" and each.children for each in statements_in(node.children[-1])):
            return NONE
        is_annotated = all(parameter.annotation for parameter in definition.parameters)
        return None if is_annotated or instance.in_kernel or self._is_specialised(instance) else ANY

    def result_type(self, instance: Instance) -> Type:
        if instance.result is None or instance.in_kernel:  # the caller must also know whether it waits
            self._translate(instance)
        instance.result = instance.result or ANY  # still unknown if it calls itself
        return instance.result

    def _translate(self, instance: Instance) -> None:
        if instance.is_started:
            return
        node = instance.definition.node
        with _translating(instance.definition.module, node):
            instance.is_started = True
            scope = self._scope_of(instance)
            parameters = list(zip(instance.definition.parameters, instance.types, strict=True))
            while True:
                result = instance.result  # it changes during a pass that finds the function calling itself
                body = Body(scope, result, is_kernel=node.kind == "kernel")
                body.translate(instance.symbol, parameters, node.children[-1], node)
                if not scope.is_stale and result is instance.result:
                    break
                scope.start_pass()
            instance.result = result or scope.types.get(RESULT, NONE)
            instance.waits = scope.waits
            self._define(scope)

    def lambda_body(self, outer: Scope, block: Node, parameters: list[str]) -> str:
        """Makes a function of a lambda's statements, and gives a call of it. What it captures has other names there."""
        symbol, scope = temporary(), Scope(self, outer.module, block, outer.in_kernel)
        scope.declarations.update(parameters)
        scope.promotes, scope.is_stale = outer.is_typed, True
        own = [(Node("parameter", block.start, name), ANY) for name in parameters]
        while scope.is_stale:
            scope.start_pass()
            copies = {
                name: Variable(Code(f"{symbol}_{name}", variable.value.type), None, None, scope.blocks)
                for name, variable in outer.variables.items()
            }
            scope.variables, scope.captures = dict(copies), [set()]
            Body(scope, ANY).translate(symbol, own, block, block)
        passed = {f"v_{name}": name for name in parameters}
        passed |= {copy.value.text: name for name, copy in copies.items() if copy in scope.captures[0]}
        scope.unit.lines[0] = f"def {symbol}({', '.join(passed)}):"
        self._define(scope)
        given = [expression(outer, Node("name", block.start, name)).text for name in passed.values()]
        return f"{symbol}({', '.join(given)})"

    def _scope_of(self, instance: Instance) -> Scope:
        definition = instance.definition
        parameters = definition.parameters
        scope = Scope(self, definition.module, definition.node.children[-1], instance.in_kernel)
        scope.declarations.update(parameter.text for parameter in parameters)
        is_annotated = all(parameter.annotation for parameter in parameters)
        has_annotation = bool(parameters or definition.node.annotation)
        scope.promotes |= is_annotated
        scope.is_typed |= (is_annotated and has_annotation) or self._is_specialised(instance)
        return scope
