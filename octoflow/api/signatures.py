"""The functions, structs and enums of a file, as the compiler's parser lists them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from octoflow.api.errors import ArgumentError
from octoflow.compiler import Compiler, Request

_KERNEL, _PIPELINE, _EXTERN = "123"  # Flavour, in selfhost/parse/node.flow
_INPUT = "input"  # for a first parameter that the source does not name


class Parameter:
    """`annotation` is spelled without spaces or a module, and is empty if there is none."""

    def __init__(self, name: str, annotation: str = "", is_optional: bool = False) -> None:
        self.name = name
        self.annotation = annotation
        self.is_optional = is_optional


class Signature:
    def __init__(self, name: str, parameters: list[Parameter], is_kernel: bool, has_input: bool) -> None:
        self.name = name
        self.is_kernel = is_kernel
        self.has_input = has_input
        self.positional = [Parameter(_INPUT)] * has_input + parameters
        options = [Parameter(option, "", True) for option in ("grid", "block") if is_kernel]
        self.named = {parameter.name: parameter for parameter in options + parameters}

    def bind(self, count: int, names: Sequence[str]) -> list[Parameter]:
        """The parameters that so many positional arguments and these named ones go to."""
        if count > len(self.positional):
            raise ArgumentError(f"{self} was given {count} arguments, but takes {len(self.positional)}")
        bound = self.positional[:count]
        for name in names:
            if name not in self.named:
                raise ArgumentError(f"{self} has no parameter `{name}`")
            if self.named[name] in bound:
                raise ArgumentError(f"{self} was given `{name}` twice")
            bound.append(self.named[name])
        for parameter in self.positional:
            if not parameter.is_optional and parameter not in bound:
                raise ArgumentError(f"{self} needs a value for `{parameter.name}`")
        return bound

    def __str__(self) -> str:
        listed = (
            each.name + (f": {each.annotation}" if each.annotation else "") + (" = ..." if each.is_optional else "")
            for each in self.positional
        )
        return f"{self.name}({', '.join(listed)})"


class Declarations:
    """`functions` has those that other files may call, and `function_names` every definition in order."""

    def __init__(self, compiler: Compiler, path: str, pinned: Mapping[str, bytes | None]) -> None:
        self.functions: dict[str, Signature] = {}
        self.function_names: list[str] = []
        self.structs: dict[str, list[Parameter]] = {}
        self.enums: dict[str, list[str]] = {}

        def dump(emit: str, columns: int) -> list[list[str]]:
            output = compiler.compile(Request(path, emit=emit, pinned=dict(pinned), lasting=False)).output
            return [line.split(" ", columns - 1) for line in output.decode().split("\n")[:-1]]

        nodes, tokens = dump("ast", 6), dump("tokens", 4)
        self._texts = [token[-1] for token in tokens] + [""]
        self._token_at = {token[0]: index for index, token in enumerate(tokens)}
        is_private = False
        for at, (_, kind, start, count, _, text) in enumerate(nodes):
            if kind == "Function" and count != _EXTERN:
                self.function_names.append(text)
            if kind == "Function" and count != _EXTERN and not is_private:
                keyword = self._texts[self._token_at[start] - 1]
                has_input = count == _PIPELINE or keyword == "accumulator" or self._is_temporal(start)
                self.functions[text] = Signature(text, self._parameters(nodes, at + 1), count == _KERNEL, has_input)
            elif kind == "Struct":
                self.structs[text] = [self._parameter(node) for node in nodes[at + 1 : at + 1 + int(count)]]
            elif kind == "Enum":
                self.enums[text] = [node[5] for node in nodes[at + 1 : at + 1 + int(count)]]
            if kind in ("Function", "Struct", "Enum", "Let"):
                is_private = False
            is_private = is_private or (kind, text) == ("Attribute", "private")

    def _is_temporal(self, start: str) -> bool:
        at = self._token_at[start]
        return self._texts[max(at - 2, 0) : at] == ["temporal", "stage"]

    def _parameters(self, nodes: list[list[str]], at: int) -> list[Parameter]:
        found = []
        while nodes[at][1] == "Param":
            found.append(self._parameter(nodes[at]))
            at += 1 + int(nodes[at][3])
        return found

    def _parameter(self, node: list[str]) -> Parameter:
        _, kind, start, count, _, name = node
        first = stop = self._token_at[start] + 1
        while self._texts[stop] not in (",", ")", "=", ""):
            stop += 1
        words = self._texts[first + 1 : stop]
        if "." in words:
            del words[words.index(".") - 1 : words.index(".") + 1]
        return Parameter(name, "".join(words), kind == "Param" and count != "0")
