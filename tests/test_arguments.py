"""The arguments module."""

import pytest
from module_harness import both_ways, check_errors, check_values
from stdlib_harness import run

from bootstrap.errors import FlowExit
from octoflow.permissions import Permissions
from octoflow.services import Bridge

DECLARED = """
use arguments
let line = command_line("tool", "Keeps 50% of %(prog)s.")
positional(line, "input")
positional(line, "sizes", default=[1], many=true)
option(line, "max-rows", "at most 100%", default=10, short="n")
option(line, "rate", type="float")
option(line, "tag", default=["all"], many=true)
option(line, "by", choices=["city", "day"])
flag(line, "verbose", short="v")
"""


@both_ways
def test_values(native):
    plain = {"input": "é", "sizes": [1], "max_rows": 10, "rate": None, "tag": ["all"], "by": None, "verbose": False}
    given = {
        "input": "a",
        "sizes": [2, 3],
        "max_rows": -4,
        "rate": 0.5,
        "tag": ["x", "y"],
        "by": "day",
        "verbose": True,
    }
    words = 'split("a 2 3 -n -4 --rate=.5 --tag x --tag y --by day -v", " ")'
    check_values(
        DECLARED, {"parse_arguments(line)": plain, f"parse_arguments(line, {words})": given}, native, args=["é"]
    )


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--help", 0, "at most 100% (default: 10)"),
        ("-h", 0, "Keeps 50% of %(prog)s."),
        ("", 2, "required: input"),
        ("a -n 1.5", 2, "--max-rows/-n: invalid int value: '1.5'"),
        (f"a -n {2**63}", 2, "invalid int value"),
        ("a --by year", 2, "invalid choice"),
        ("a --verb", 2, "unrecognized arguments: --verb"),
    ],
)
def test_help_and_mistakes_end_the_program(words, status, message, capsys):
    output = bytearray()
    with pytest.raises(FlowExit) as ended:
        run(DECLARED + "parse_arguments(line)", Bridge(Permissions(), words.split()), output.extend, native=True)
    shown, other = (capsys.readouterr().err, output) if status else (output.decode(), capsys.readouterr().err)
    assert (ended.value.code, message in shown, shown.startswith("usage: tool"), len(other)) == (status, True, True, 0)


def test_bad_declarations():
    patterns = {
        'flag(line, "max_rows")': "declared twice",
        'flag(line, "--a")': "cannot name",
        'flag(line, "a", short="ab")': "one letter",
        '[option(line, "b", default=true), parse_arguments(line)]': "the type of b must be",
    }
    check_errors(DECLARED, patterns)
