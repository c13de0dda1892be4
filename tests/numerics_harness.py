"""The numerical modules as Python functions, which take and give NumPy arrays."""

import re
from types import SimpleNamespace

import numpy as np

import octoflow


def module(name, calls, bodies=None):
    """`calls` are passed on as they are written: `solve(a, b) inverse(a)`. `bodies` has an expression for others."""
    bodies = {call: call for call in re.findall(r"\w+\(.*?\)", calls)} | (bodies or {})
    wrappers = "".join(f"fn call_{call} return {body} end\n" for call, body in bodies.items())
    compiled = octoflow.compile(f"use {name}\n{wrappers}", device="cpu")
    names = [call.partition("(")[0] for call in bodies]
    return SimpleNamespace(**{each: getattr(compiled, f"call_{each}") for each in names})


def assert_near(found, expected, tolerance=1e-12):
    """Measured against the greatest of the expected elements."""
    assert np.shape(found) == np.shape(expected)
    assert np.abs(found - np.asarray(expected)).max() <= tolerance * np.abs(expected).max()
