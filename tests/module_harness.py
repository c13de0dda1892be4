"""Many expressions in one program, for the tests of the general-purpose modules."""

import re

import pytest
from stdlib_harness import evaluate

both_ways = pytest.mark.parametrize("native", [True, False], ids=["native", "stage 0"])


def check_values(setup, expected, native=True, **options):
    found = evaluate(f"[{', '.join(expected)}]", setup=setup, native=native, **options)
    assert dict(zip(expected, found, strict=True)) == expected


def check_errors(setup, patterns, native=True, **options):
    tried = ", ".join(f"try({expression}).error" for expression in patterns)
    for expression, error in zip(patterns, evaluate(f"[{tried}]", setup=setup, native=native, **options), strict=True):
        assert re.search(patterns[expression], error), (expression, error)
