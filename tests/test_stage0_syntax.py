"""Stage 0's lexer and parser, against the text of the language."""

import ast
import random
from pathlib import Path

import pytest

from bootstrap.errors import SourceError
from bootstrap.lexer import Source, tokenize
from bootstrap.parser import parse

REJECTED = Path(__file__).parent / "rejected"


def tree(text):
    return parse(Source("test.flow", text.encode()))


def outline(node):
    label = node.text if node.kind in ("name", "int", "binary", "unary") else f"{node.kind}:{node.text}".rstrip(":")
    return f"({label} {' '.join(map(outline, node.children))})" if node.children else label


def test_tokens_have_byte_offsets():
    tokens = tokenize(Source("test.flow", '\ufefflet s = "é" // é\r\n2. >>= 0xF'.encode()))
    assert [(token.kind, token.start, token.end) for token in tokens] == [
        ("let", 3, 6),
        ("name", 7, 8),
        ("=", 9, 10),
        ("string", 11, 15),
        ("float", 23, 25),
        (">>=", 26, 29),
        ("int", 30, 33),
        ("eof", 33, 33),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a = b or c and d", "(assign:= a (|| b (&& c d)))"),
        ("a = b\nor = 1", "(assign:= a b) (assign:= or 1)"),
        ("var var = 1 var = 2", "(var:var 1) (assign:= var 2)"),
        ("a = match and stage", "(assign:= a (&& match stage))"),
        ('print("{\\na} {a // b}")', "(call:print (interpolation string:{\na} {a // b}))"),
        ("match(x)", "(call:match x)"),
        ("match x case -1, 2 f() else g() end", "(match x (case (- 1) 2 (block call:f)) (block call:g))"),
        ("return\nf()", "return call:f"),
        ("a = x + 1 |> temporal f(2) |> g", "(assign:= a (call:g (call:f (+ x 1) 2)))"),
        ("a = fn(x) if x then 1 else 2 end", "(assign:= a (lambda parameter:x (conditional x 1 2)))"),
        ("if c a = if x then 1 else 2\nend", "(if c (block (assign:= a (conditional x 1 2))))"),
        ('f("\\")', "(call:f string:\\)"),
        ('f("{a}\\d")', "(call:f string:{a}\\d)"),
        ('print("{{a}} {} {b:.2}")', "(call:print (interpolation string:{a} {}  (hole:2 b)))"),
        ('print("{ {a}")', "(call:print (interpolation string:{  (hole a)))"),
    ],
)
def test_trees(text, expected):
    assert " ".join(map(outline, tree(text).children)) == expected


def test_a_node_in_a_hole_points_into_the_file():
    text = 'print("é\\n{join(a, \\"-\\") + tail}")'
    hole = tree(text).children[0].children[0].children[1]
    assert hole.children[0].children[1].start == text.encode().index(b"tail")


def test_precedence_is_pythons():
    symbols = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Mod: "%"}
    symbols |= {ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^"}

    def python_outline(node):
        if isinstance(node, ast.BinOp):
            return f"({symbols[type(node.op)]} {python_outline(node.left)} {python_outline(node.right)})"
        return f"(- {python_outline(node.operand)})" if isinstance(node, ast.UnaryOp) else node.id

    rng = random.Random(1)
    for _ in range(200):
        text = "a" + "".join(f" {rng.choice([*symbols.values()])} {rng.choice(['', '-'])}{name}" for name in "bcdefg")
        assert outline(tree(f"x = {text}").children[0].children[1]) == python_outline(ast.parse(text).body[0].value)


@pytest.mark.parametrize("path", sorted(REJECTED.glob("syntax_*.flow")), ids=lambda path: path.stem)
def test_bad_syntax_is_refused(path):
    with pytest.raises(SourceError):
        parse(Source(str(path), path.read_bytes()))


@pytest.mark.parametrize(
    ("data", "place"),
    [
        ('f("é") $'.encode(), (1, 8)),
        (b"f()\n\xff", (2, 1)),
        (b"f()\nwhile x\n  g()\n", (2, 1)),
        (b"while x\n  fn f() break end\nend", (2, 10)),
    ],
)
def test_errors_have_a_place(data, place):
    with pytest.raises(SourceError) as caught:
        parse(Source("test.flow", data))
    assert (caught.value.line, caught.value.column) == place


def test_deep_nesting_is_refused():
    with pytest.raises(SourceError, match="nested too deeply"):
        tree("x = " + "(" * 100_000)
