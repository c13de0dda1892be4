"""Sources that strain how the lexer and the parser divide their work. As a script, it prints what each one gives."""

import random
import sys
import zlib

from test_syntax import STATEMENTS, STRING_PIECES, mutant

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
    yield "tokens", 'a "' + "b\\\\ \\{c} " * 9 + "\\\\" * 400_001 + '{d}" e // ' + '"g ' * 300 + "\nh"
    yield "ast", "let a = " + "(" * 5000 + "1" + ")" * 5000
    yield "ast", "let a = [" + "1, " * 5000 + "]"
    for depth in (200, 201):
        yield "ast", "while a\n" + "if a\n" * (depth - 1) + "break\n" + "end\n" * depth


def skewed():
    """Valid sources that a device must not leave to the CPU."""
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
    for emit, text in samples(int(seed), int(count)):
        print(emit, zlib.crc32(outcome(compiler, emit, text)))
    for text in skewed():
        before = compiler.statistics.get("bytes_downloaded", 0)
        compiler.compile(Request("main.flow", text, emit="syntax"))
        stayed = compiler.statistics.get("bytes_downloaded", 0) - before < len(text) // 2
        print("stayed" if stayed else "left", zlib.crc32(outcome(compiler, "ast", text)))
