"""The front end's verifiers accept sound columns and name what is wrong with broken ones; types can be dumped."""

from pathlib import Path

import pytest
from stdlib_harness import evaluate

from octoflow.compiler import Request

SETUP = f'use "{Path(__file__).parent.parent}/selfhost/driver/verify"\n'
TOKENS = "verify_tokens(Tokens([Token.Name, Token.Name], u32([0, %d]), u32([1, %d]), u8([1, 0])), 3)"
TREE = "verify_tree(Tree([Node.Module, Node.While, Node.End], u32([0, 1, %d]), u32([0, 0, 0]), u32([0, %d, 0]), 0), 3)"
NAMES = "verify_names([Node.Name, Node.%s], [Meaning.Variable, Meaning.Unresolved], u32([1, 0]), u32([0, 0]))"
TYPES = (
    "verify_types(u32([0]), [Node.Call], 0, Spots(u64([%d]), [Action.Call], u32([0]), u32([%d]), u32([0]),"
    " [Trouble.None], u64([0])), u32([0, 2]))"
)
CASES = {
    TOKENS % (2, 3): [],
    TOKENS % (2, 4): ["token 1 spans 2 to 4"],
    TOKENS % (0, 1): ["token 1 does not start after the one before"],
    TREE % (2, 2): [],
    TREE % (3, 2): ["node 2 has no token"],
    TREE % (2, 0): ["node 1 (While) links to 0"],
    NAMES % "Let": [],
    NAMES % "Struct": ["node 0 means a Variable, but refers to a Struct"],
    TYPES % (6, 1): [],
    TYPES % (0, 1): ["node 0 (Call) has no type"],
    TYPES % (6, 0): ["node 0 has no callee"],
}


def test_verifiers():
    assert evaluate(f"[{', '.join(CASES)}]", setup=SETUP) == list(CASES.values())


@pytest.mark.parametrize(("argument", "type_name"), [("2", "int"), ("0.5", "float")])
def test_types_are_dumped_for_each_instance(compiler, argument, type_name):
    source = f"fn same(x) return x end\nprint(same({argument}))"
    dump = compiler.compile(Request("<source>", text=source, emit="types", verify=True)).output.decode()
    assert f"same Host -> {type_name}\n  2 Param x {type_name}\n  4 Name x {type_name}\n" in dump
