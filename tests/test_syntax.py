"""The self-hosted lexer and parser against stage 0's, on programs that are nearly right."""

import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import DRIVERS
from random_syntax import STRING_PIECES, mutant

from bootstrap.errors import SourceError
from bootstrap.lexer import Source
from bootstrap.parser import parse
from octoflow.compiler import SELFHOST, CompileError, InternalError, Request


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
