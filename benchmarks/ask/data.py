"""The files that the requests are about, and running a program on them to compare its output with an answer."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from bootstrap.errors import FlowFault
from octoflow.compiler import Compiler, Request
from octoflow.kernels import KernelOptions
from octoflow.permissions import Permissions
from octoflow.run import run_unit
from octoflow.services import Bridge

_MOST_MEMORY = 1 << 30
_LEVELS_APART = 2


def _picture(rng: np.random.Generator, width: int, height: int) -> Image.Image:
    coarse = Image.fromarray(rng.integers(60, 200, (5, 6, 3), dtype=np.uint8))
    return coarse.resize((width, height), Image.Resampling.BICUBIC)


def make_files() -> dict[str, Any]:
    """By file name: a frame, a series or a picture."""
    rng = np.random.default_rng(7)
    rows = 90
    walk = 100 + rng.normal(0, 2, rows).cumsum()
    cities = ["Oslo", "Rome", "Lima", "Cairo"]
    rain = pd.Series(rng.exponential(3, rows).round(2)).mask(rng.random(rows) < 0.2)
    return {
        "sales.csv": pd.DataFrame(
            {
                "city": rng.choice(cities, rows),
                "product": rng.choice(["tea", "jam", "rice"], rows),
                "price": rng.permutation(rows) * 0.25 + 1.5,
                "qty": rng.integers(1, 12, rows),
            }
        ),
        "orders.csv": pd.DataFrame(
            {"id": np.arange(101, 141), "customer": rng.integers(1, 11, 40), "amount": rng.uniform(5, 500, 40).round(2)}
        ),
        "customers.csv": pd.DataFrame(
            {"customer": np.arange(1, 9), "country": rng.choice(["Peru", "Chad", "Fiji"], 8)}
        ),
        "weather.csv": pd.DataFrame(
            {
                "date": pd.date_range("2024-01-01", periods=rows).strftime("%Y-%m-%d"),
                "station": rng.choice(["north", "south"], rows),
                "temp": rng.normal(4, 7, rows).round(3),
                "rain": rain,
            }
        ),
        "quotes.csv": pd.DataFrame({"symbol": ["AAA", "BBB", "CCC"] * (rows // 3), "close": walk[::-1].round(3)}),
        "prices.csv": pd.Series(walk.round(3)),
        "signal.csv": pd.Series(rng.normal(0, 3, rows).round(3)),
        "scene.png": _picture(rng, 96, 64),
        "stamp.png": _picture(rng, 16, 12),
    }


def save_files(files: dict[str, Any], folder: Path) -> None:
    for name, data in files.items():
        if isinstance(data, Image.Image):
            data.save(folder / name)
        else:
            data.to_csv(folder / name, index=False, header=isinstance(data, pd.DataFrame))


def output_of(source: str, path: str) -> bytes | None:
    """What a program writes to `path`, or None if it fails. It can touch only the working directory."""
    compiler, printed = Compiler("cpu"), io.BytesIO()
    Path(path).unlink(missing_ok=True)
    unit = compiler.unit(Request("<answer>", text=source, lasting=False))
    bridge = Bridge(Permissions.from_grants(["read=.", "write=."]), [])
    try:
        run_unit(compiler, unit, bridge, printed.write, KernelOptions("cpu"), _MOST_MEMORY)
    except FlowFault:
        return None
    if path == "-":
        return printed.getvalue()
    written = Path(path).read_bytes() if Path(path).exists() else None
    Path(path).unlink(missing_ok=True)
    return written


def agrees(output: bytes | None, expected: Any, is_ordered: bool = True) -> bool:
    """The same columns of values, under any names and in any order. Pictures may differ by two levels."""
    if not output:
        return False
    if isinstance(expected, Image.Image):
        ours, theirs = (np.asarray(own.convert("RGB"), int) for own in (Image.open(io.BytesIO(output)), expected))
        return ours.shape == theirs.shape and bool(np.abs(ours - theirs).max() <= _LEVELS_APART)
    wanted = pd.DataFrame(expected if np.ndim(expected) else [expected]).reset_index(drop=True)
    try:
        given = pd.read_csv(io.BytesIO(output), header=None, skip_blank_lines=False)
        if len(given) == len(wanted) + 1:
            given = pd.read_csv(io.BytesIO(output), skip_blank_lines=False)
    except ValueError:
        return False
    if given.shape != wanted.shape:
        return False
    unmatched = [given[name] for name in given]
    matched = []
    for name in wanted:
        fits = [at for at, own in enumerate(unmatched) if _same(own.sort_values(), wanted[name].sort_values())]
        if not fits:
            return False
        matched.append(unmatched.pop(fits[0]))
    given = pd.concat(matched, axis=1).set_axis(wanted.columns, axis=1)
    if not is_ordered:
        given, wanted = (own.sort_values(list(own.columns)) for own in (given, wanted))
    return all(_same(given[name], wanted[name]) for name in wanted)


def _same(ours: "pd.Series[Any]", theirs: "pd.Series[Any]") -> bool:
    if pd.api.types.is_numeric_dtype(ours) and pd.api.types.is_numeric_dtype(theirs):
        return np.allclose(ours.astype(float), theirs.astype(float), rtol=1e-7, atol=1e-9, equal_nan=True)
    return list(map(str, ours)) == list(map(str, theirs))
