"""The self-hosted lexer and parser against stage 0's, on programs that are nearly right."""

import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import DRIVERS

from bootstrap.errors import SourceError
from bootstrap.lexer import Source
from bootstrap.parser import parse
from octoflow.compiler import SELFHOST, CompileError, InternalError, Request

# Words are spaced out, and a semicolon stands for a line break.
STATEMENTS = """\
let a = b + 1
a = f ( b , c = 1 )
a . b [ 1 , 2 ] += - c
if a ; f ( ) ; elif b ; a = 1 ; else ; return ; end
while a ; break ; end
for i in a ; continue ; end
fn f ( a , b : int = 1 ) -> [ m . T ] ; return a ; end
fn g ( k ) : f ( 1 ) |> temporal h
let f = fn ( a ) ; if a then 1 else 2 end
let v = if a then b elif c then d else e end
stream s = a |> m . f ( 1 ) ; |> g
struct P ( a , b : int )
enum E ( A , B )
use a
extern "l" { fn f ( a : f32 , b : ptr ) -> f32 ; fn g ( ) }
match a ; case 1 , 2 ; f ( ) ; case B f ( ) ; else ; end
@ device ( cpu ) ; kernel k ( a ) ; end
stage s ( a ) return a end
accumulator a ( b ) ; f ( ) = 1 ; g ( a , b ) = a + b ; end
temporal stage a ; f ( b ) = b end
let m = { "a" : [ 1 , 2. , ] , "b" : ( a or b ) }
let a , b : int = f ( 1 ) ( 2 ) [ 0 ] ( )
var { a , b } = c
a , b . c , d [ 1 ] = 1 , 2 , 3
for a , b in c ; f ( ) ; end
use "a" as b
f ( fn ( a ) ; let b = if a then 1 else 2 ; for c in b ; break ; end ; return b ; end , 1 )
a [ fn ( ) f ( ) g ( ) end ] = fn ( b ) if b ; a = 1 ; elif fn ( ) end ; end end
let g = fn ( a ) match a ; case 1 ; a += 1 ; end ; end
f ( fmt "{a:>8}{b(1)(2)}" )
print ( "{a}" )
var x : int = try ( a and ! f"{b:.2}{" )""".splitlines()
WORDS = " ".join(STATEMENTS).split()
SOFT_KEYWORDS = ["stream", "kernel", "stage", "var", "enum", "match", "case", "temporal", "print", "try", "and", "or"]
SOFT_KEYWORDS += ["accumulator", "as", "fmt"]
STRING_PIECES = [*"{{{}}}aa1 +(),:.é", "2.", "0x", '\\"', '\\"', "\\\\", "\\n", "//", ":.2", "{a}", '{\\"s\\"}']


def mutant(rng):
    words = " ; ".join(rng.choices(STATEMENTS, k=rng.randint(1, 3))).split()
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(words) + 1)
        words = rng.choice(
            [
                words[:at] + words[at + 1 :],
                [*words[:at], rng.choice(WORDS), *words[at + rng.randint(0, 1) :]],
                [*words[:at], ";", *words[at:]],
                [word for word in words if word != ";" or rng.random() < 0.5],
                [rng.choice(SOFT_KEYWORDS) if word in "abfg" and rng.random() < 0.5 else word for word in words],
            ]
        )
    # The calls in front move the statements across the edges of the lexer's and the parser's chunks.
    return "f()\n" * rng.randrange(64) + " ".join(words).replace(";", "\n")


def python_tree(text):
    try:
        return parse(Source("main.flow", text.encode()))
    except SourceError:
        return None


def flow_nodes(compiler, text):
    """The kind of each node, or None if the text is refused."""
    try:
        dump = compiler.compile(Request("main.flow", text, emit="ast")).output.decode()
    except InternalError:
        raise
    except CompileError:
        return None
    return [line.split()[1] for line in dump.split("\n")[:-1]]


def count_holes(node):
    return (node.kind == "hole") + sum(map(count_holes, node.children))


def test_both_parsers_accept_the_same_mutants(compiler):
    rng = random.Random(1)
    accepted = 0
    for text in [mutant(rng) for _ in range(2000)]:
        is_well_formed = python_tree(text) is not None
        assert (flow_nodes(compiler, text) is not None) == is_well_formed, text
        accepted += is_well_formed
    assert 400 < accepted < 1600


def test_both_parsers_find_the_same_holes(compiler):
    rng = random.Random(2)
    found = 0
    for _ in range(1500):
        text = f'print("{"".join(rng.choices(STRING_PIECES, k=rng.randint(1, 9)))}")'
        holes = count_holes(python_tree(text))
        assert sum(kind.endswith("Hole") for kind in flow_nodes(compiler, text)) == holes, text
        found += holes
    assert found > 300


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: re.sub(r"(?m)^ +", "\t", text).rstrip(),
        lambda text: text.replace("\n", " \t// é\n\n"),
    ],
    ids=["windows", "cr", "tabs", "comments"],
)
def test_the_way_a_file_is_saved_does_not_matter(compiler, save):
    text = Path(SELFHOST, "parse", "expression.flow").read_text()
    assert flow_nodes(compiler, save(text)) == flow_nodes(compiler, text) is not None


def test_a_statement_may_be_longer_than_many_chunks(compiler):
    nodes = flow_nodes(compiler, "let a = [" + "1,\n" * 5000 + "2, " * 5000 + "]\nf()")
    assert nodes == ["Int"] * 10_000 + ["Array", "Let", "Call", "Discard"]


def test_a_device_divides_the_work_differently_to_the_same_effect(compiler, lavapipe):
    def outcomes(device):
        command = [sys.executable, Path(__file__).with_name("syntax_samples.py"), device, "1", "40"]
        environment = os.environ | {"PYTHONPATH": str(Path(SELFHOST).parent)}
        output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True, timeout=300).stdout
        return zip(*(map(int, line.split()) for line in output.splitlines()), strict=True)

    (checksums, fell_back), (expected, _) = outcomes("gpu"), outcomes("cpu")
    assert checksums == expected
    assert fell_back[-3:] == (1, 1, 1)  # those of beyond_a_device
    assert "new" not in DRIVERS or not any(fell_back[:-3])  # the older driver also cuts long loops short
