"""Makes any amount of well-formed, varied source from a seed. It parses, but its names mean nothing."""

import random
from collections.abc import Callable

_SYLLABLES = ["ab", "cor", "del", "ex", "fin", "gra", "hub", "id", "jo", "kel", "lum", "mo", "nor", "pa", "qui", "ro"]
_OPERATORS = ["+", "+", "-", "*", "/", "%", "<", "<=", "==", "!=", "&&", "||", "&", "|", "^", "<<", ">>", "and"]
_TYPES = ["int", "float", "u32", "string", "[float]", "[[u8]]", "Point"]
_POOL_SIZE = 20_000  # expressions are drawn from a pool, since making each afresh takes minutes


class _Writer:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.names = [self._new_name() for _ in range(_POOL_SIZE)]
        self.expressions = [self._new_expression(self.random.randint(0, 3)) for _ in range(_POOL_SIZE)]

    def _new_name(self) -> str:
        parts = self.random.choices(_SYLLABLES, k=self.random.randint(1, 4))
        return self.random.choice(["", "", "_"]).join(parts) + self.random.choice(["", "", "", "2"])

    def name(self) -> str:
        return self.random.choice(self.names)

    def expression(self) -> str:
        return self.random.choice(self.expressions)

    def several(self, make: Callable[[], str], most: int, between: str = ", ") -> str:
        return between.join(make() for _ in range(self.random.randint(1, most)))

    def _leaf(self) -> str:
        number = self.random.randrange(10 ** self.random.randint(1, 6))
        literals = [str(number), f"{number / 64}", f"0x{number:X}", f'"{self.name()} é\\n"', "true", "1e-3"]
        return self.name() if self.random.random() < 0.6 else self.random.choice(literals)

    def _new_expression(self, depth: int) -> str:
        if depth == 0:
            return self._leaf()

        def inner() -> str:
            return self._new_expression(self.random.randrange(depth))

        match self.random.randrange(16):
            case 0 | 1 | 2:
                return f"{self.name()}({self.several(inner, 3)})"
            case 3 | 4:
                return f"{self.name()}[{inner()}].{self.name()}"
            case 5:
                return f"[{self.several(inner, 4)}]"
            case 6:
                return f'{{"{self.name()}": {inner()}}}'
            case 7:
                return f"(if {inner()} then {inner()} else -{inner()})"
            case 8:
                return f"{self.name()}(fn({self.name()}) {inner()} end)"
            case 9:
                return f"({inner()} |> {self.name()}({inner()}))"
            case _:
                return f"{inner()} {self.random.choice(_OPERATORS)} {inner()}"

    def block(self, indent: str) -> str:
        return self.several(lambda: self.statement(indent + "  "), 8 if not indent else 3, "")

    def statement(self, indent: str) -> str:
        match self.random.randrange(16 if len(indent) < 8 else 12):
            case 0 | 1 | 2 | 3:
                text = f"{self.random.choice(['let', 'let mut', 'var'])} {self.name()} = {self.expression()}"
            case 4 | 5:
                text = f"{self.name()} {self.random.choice(['=', '+=', '|='])} {self.expression()}"
            case 6:
                text = f"{self.name()}[{self.expression()}] = {self.expression()}"
            case 7 | 8:
                text = f"{self.name()}({self.several(self.expression, 2)})"
            case 9:
                text = f'print("{self.name()}: {{{self.name()} + 1}} of {{{self.name()}:.2}}")'
            case 10:
                text = f"// {self.several(self.name, 8, ' ')}"
            case 11:
                text = f"return {self.expression()}"
            case 12:
                text = f"if {self.expression()}\n{self.block(indent)}{indent}else\n{self.block(indent)}{indent}end"
            case 13:
                text = f"while {self.expression()}\n{self.block(indent)}{indent}end"
            case 14:
                text = f"for {self.name()} in {self.expression()}\n{self.block(indent)}{indent}end"
            case _:
                arms = self.several(lambda: f"{indent}case {self.name()}\n{self.block(indent)}", 3, "")
                text = f"match {self.name()}\n{arms}{indent}end"
        return f"{indent}{text}\n"

    def declaration(self) -> str:
        parameters = self.several(lambda: f"{self.name()}: {self.random.choice(_TYPES)}", 4)
        keyword = self.random.choice(["fn"] * 6 + ["kernel", "struct"])
        body = "" if keyword == "struct" else f"{self.block('')}end\n"
        return f"{keyword} {self.name()}({parameters})\n{body}\n"


def varied_source(size: int, seed: int = 0) -> bytes:
    """Whole declarations, padded with blank lines to exactly `size` bytes."""
    writer, source = _Writer(seed), bytearray()
    while len(source) + len(piece := writer.declaration().encode()) <= size:
        source += piece
    return bytes(source.ljust(size, b"\n"))


def _repeated(head: str, piece: str, tail: str) -> Callable[[int], bytes]:
    return lambda size: f"{head}{piece * max(size // len(piece), 1)}{tail}\n".encode()


# Sources of about a given size that are hard to divide among threads.
SKEWED = {
    "line": _repeated("", 'let ab = cor(del, 1.5) + ex[2] if ab > 0 print("{ab} is // up") end ', ""),
    "function": _repeated("fn f()\nwhile true\n", "if ab < 10\n  cor[ab] += del(1)\nelse\n  break\nend\n", "end\nend"),
    "nesting": _repeated("", "if ab\n" * 190 + "let cor = " + "(" * 190 + "1" + ")" * 190 + "\nend" * 190 + "\n", ""),
    "string": _repeated('let ab = "', "some words, \\t and more; ", '"'),
    "literal": _repeated("let ab = [", "[1234, -5.5, cor], ", "]"),
    "expression": _repeated("let ab = 0", " + cor * del(12)", ""),
}
