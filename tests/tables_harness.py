"""Seeded random tables, as the language and pandas each hold them, and a comparison of the two."""

import math

import numpy as np
import pandas as pd
from stdlib_harness import evaluate

CITIES = ["Oslo", "Rome", "Lima", "oslo", "São Paulo", ""]


def random_frame(seed, rows):
    rng = np.random.default_rng(seed)

    def gaps(values, dtype):
        return pd.Series(values, dtype=dtype).mask(rng.random(rows) < 0.15)

    return pd.DataFrame(
        {
            "id": pd.Series(rng.permutation(rows), dtype="int64"),
            "city": gaps(rng.choice(CITIES, rows), "str"),
            "price": gaps(rng.normal(20, 8, rows).round(1), "float64"),
            "qty": gaps(rng.integers(-3, 9, rows), "Int64"),
            "wide": gaps(rng.choice([-(2**62), 2**53, 2**53 + 1, 7], rows), "Int64"),
            "paid": gaps(rng.random(rows) < 0.6, "boolean"),
            "x": rng.exponential(3, rows),
        }
    )


def as_lists(frame):
    return {str(name): [None if pd.isna(value) else value for value in frame[name].tolist()] for name in frame}


def results(steps, device="cpu", setup="", grants=(), **frames):
    """The columns of the table that each expression gives. Each frame is a table of that name."""
    made = "".join(f"let {name} = table({name}_data)\n" for name in frames)
    data = {f"{name}_data": as_lists(frame) for name, frame in frames.items()}
    listed = ", ".join(f"columns_of({step})" for step in steps)
    found = evaluate(f"[{listed}]", setup=made + setup, native=True, device=device, grants=grants, **data)
    return [
        {name: [None if value != value else value for value in values] for name, values in columns.items()}
        for columns in found
    ]


def agree(ours, theirs):
    if isinstance(ours, float) and isinstance(theirs, int | float):
        return math.isclose(ours, theirs, rel_tol=1e-9, abs_tol=1e-9)
    return ours == theirs


def check(cases, device="cpu", setup="", **frames):
    """`cases` has the frame that pandas gives for each expression."""
    for (step, frame), ours in zip(cases.items(), results(cases, device, setup, **frames), strict=True):
        theirs = as_lists(frame)
        assert list(ours) == list(theirs), step
        for name in ours:
            assert len(ours[name]) == len(theirs[name]), (step, name)
            wrong = [(a, b) for a, b in zip(ours[name], theirs[name], strict=True) if not agree(a, b)]
            assert not wrong, (step, name)
