"""Sources that strain how the lexer and the parser divide their work. As a script, it prints what each one gives."""

import random
import sys
import zlib

from random_syntax import STATEMENTS, STRING_PIECES, mutant

from octoflow.compiler import CompileError, Compiler, InternalError, Request

_SCRAPS = [*STRING_PIECES, *'"""/\\ \t,;', "1e+5", "e+1", "f", 'f"', "a.b", "1.e5", '"\\"', "<<=", "x" * 150, "\\" * 9]
_SHAPES = ["if a\n@elif b\n@else\n@end\n", "while a\n@if b break end\n@end\n", "fn f()\n@end\n", "@@@"]
_SHAPES += ["match a\ncase 1\n@else\n@end\n", "for i in a\nif b\n@else\n@continue\nend\nend\n"]


def _scrawl(rng):
    """Long lines of anything, for the lexer alone."""
    scraps = rng.sample(_SCRAPS, rng.randint(2, 12))
    lines = ["".join(rng.choices(scraps, k=rng.randint(1, 400))) for _ in range(20)]
    return "\n".join(rng.choice(["", '"', "a "]) + line for line in lines)


def _nest(rng, depth=0):
    """Blocks that fit together, unless a stray word is put in."""
    if depth > 5 or rng.random() < 0.3:
        return rng.choice(["f()\n" * rng.choice([1, 1, 90]), "", "a = 1\n"])
    shape = rng.choice(_SHAPES)
    return "".join(_nest(rng, depth + 1) if character == "@" else character for character in shape)


_OPERATORS = ["+", "-", "*", "*", "<", "&&", "||", "and", "<<", "|"]
_OPERANDS = ["1", "a", "-b", "!c", "a.b[i + 1]", '"s{a, b}"', 'f"{a + b}"', "f(1, 2, k=3)", "(a |> f |> g(1, 2))"]
_OPERANDS += ["fn(p, q) p + q * 2 end", "(if a then 1 + 2 else 3 end)", "[]", '{"k": 1}', "try(a + b)"]
_HOMES = ["let a = @", "f(@, 1)", "a[i + 1 + j].b = @", "a.b += @", "if @ f() end", "fn f(a = @) end", "@a(@) f()"]


def _giant(rng, size):
    """An expression with about so many operands, in lists and chains of operators of every length."""
    if size <= 1:
        return rng.choice(_OPERANDS)
    parts = rng.choice([2, 3, 30, size, size])
    items = [_giant(rng, size // parts) for _ in range(min(parts, size))]
    shape = rng.randrange(4)
    if shape == 0:
        return "[" + rng.choice([", ", ",\n"]).join(items) + rng.choice(["]", ",]"])
    if shape == 1:
        return "{" + ", ".join(f'"k": {item}' for item in items) + "}"
    operators = rng.sample(_OPERATORS, rng.randint(1, 4))
    return "(" + "".join(f"{item} {rng.choice(operators)} " for item in items) + "1)"


def _giant_statement(rng):
    before, _, after = rng.choice(_HOMES).rpartition("@")
    return f"{before}{_giant(rng, 2000)}{after}\n"


def samples(seed, count):
    """Gives what to emit, and the source."""
    rng = random.Random(seed)
    for _ in range(count):
        yield "tokens", _scrawl(rng)
        yield "ast", mutant(rng)
        yield "ast", "f() " * rng.randrange(12) + mutant(rng).replace("\n", " ")
        yield "ast", "\n".join(rng.choices(STATEMENTS, k=40)).replace(";", "\n")
        lines = _nest(rng).split("\n")
        if rng.random() < 0.5:
            lines.insert(rng.randrange(len(lines)), rng.choice(["end", "else", "break", "case 1", "elif a", "if a"]))
        yield "ast", "\n".join(lines)
    for _ in range(count // 3):
        text, at = _giant_statement(rng), rng.randrange(8000)
        yield "ast", text
        yield "ast", text[:at] + rng.choice([" , ", " ) ", " + ", " let ", " [ "]) + text[at:] + "f(\n"
    for depth in (120, 190, 200):
        yield "ast", "let a = " + "[" * depth + "[1], " * 2000 + "]" * depth
    yield "tokens", 'a "' + "b\\\\ \\{c} " * 9 + "\\\\" * 400_001 + '{d}" e // ' + '"g ' * 300 + "\nh"
    yield "ast", "let a = " + "(" * 5000 + "1" + ")" * 5000
    yield "ast", "let a = [" + "1, " * 5000 + "]"
    for depth in (200, 201):
        yield "ast", "while a\n" + "if a\n" * (depth - 1) + "break\n" + "end\n" * depth


def beyond_a_device():
    """Statements that are too long for one thread, and that threads cannot share."""
    yield "let a = b" + ".c" * 9000
    yield "a[" + "1 + " * 3000 + "1] = 2"
    yield "let a = [1, fn(" + "p, " * 3000 + "q) 1 end, " + "2, " * 3000 + "]"


def skewed():
    yield 'let a = 1 f(a, "{a b} {let}") if a b[0] += 2 else return end ' * 3000
    yield "fn f()\nwhile a\n" + "if a\n  f(1)\nelif b\n  break\nend\n" * 8000 + "end\nend\n"
    yield 'let a = "' + "text\\n " * 20000 + '"'


def outcome(compiler, emit, text):
    try:
        return compiler.compile(Request("main.flow", text, emit=emit)).output
    except InternalError:
        raise
    except CompileError as error:
        return str(error).encode()


if __name__ == "__main__":
    device, seed, count = sys.argv[1:]
    compiler = Compiler(device)
    sources = [*samples(int(seed), int(count)), *(("ast", text) for text in (*skewed(), *beyond_a_device()))]
    for emit, text in sources:
        before = compiler.statistics.get("fallbacks", 0)
        checksum = zlib.crc32(outcome(compiler, emit, text))
        print(checksum, int(compiler.statistics.get("fallbacks", 0) > before))
