"""Temporal steps beside pandas, and steps on images beside Pillow, on data that is in memory already."""

import importlib.util
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.measure import ROOT, NotMeasured, Row, Settings, milliseconds, python

_NUMBERS = 10_000_000
_INSTRUMENTS = 2000
_FRAME = (3840, 2160)
_RUNS = 3  # for each repeat, on both sides: the first ones also compile, and touch fresh memory
_PROGRAM = """fn measure(work, number)
  var best = 1e18
  for run in range({runs})
    let start = now_ms()
    let result = {finish}(work())
    best = min(best, now_ms() - start)
  end
  print(best)
  emit(work(), f"{{number}}.{extension}")
end
"""

# By title: our expression, and the peer's function.
Cases = dict[str, tuple[str, Callable[[], Any]]]


def _require(module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise NotMeasured(f"{module} is missing; install the `benchmarks` extra")


def _compare(
    folder: Path, source: str, cases: Cases, peer: str, agrees: Callable[[int, Any], bool], runs: int
) -> Iterator[Row]:
    calls = [f"measure(fn() {expression} end, {number})" for number, (expression, _) in enumerate(cases.values())]
    (folder / "steps.flow").write_text("\n".join([source, *calls]))
    words = ["-m", "loader", "steps.flow", "--device", "cpu", "--allow-read", "--allow-write"]
    times = python(*words, folder=folder, PYTHONPATH=str(ROOT)).lines
    for number, (title, (_, work)) in enumerate(cases.items()):
        ours, theirs = float(times[number]) / 1000, float("inf")
        for _ in range(runs):
            start = time.perf_counter()
            answer = work()
            theirs = min(theirs, time.perf_counter() - start)
        if not agrees(number, answer):
            raise NotMeasured(f"{title} differs from the answer of {peer}")
        ratio = theirs / ours
        yield Row(title, milliseconds(ours), f"{peer} {milliseconds(theirs)}", f"{ratio:.1f}x", "2x", ratio >= 2)


def series(settings: Settings) -> Iterator[Row]:
    _require("pandas")
    import numpy as np
    import pandas as pd

    rows = max(round(_NUMBERS * settings.scale / _INSTRUMENTS), 30)
    prices = 100 * np.exp(np.random.default_rng(0).normal(0, 1e-4, rows * _INSTRUMENTS).cumsum())
    matrix = np.ascontiguousarray(prices.reshape(_INSTRUMENTS, rows).T)
    one, many = pd.Series(prices), pd.DataFrame(np.asfortranarray(matrix))  # the order that pandas is quickest on

    def macd(x: Any) -> Any:
        return x.ewm(span=12, adjust=False).mean() - x.ewm(span=26, adjust=False).mean()

    def rsi(x: Any) -> Any:
        change = x.diff()
        sides = change.clip(lower=0), (-change).clip(lower=0)
        for side in sides:
            side.iloc[14], side.iloc[:14] = side.iloc[1:15].mean(), np.nan
        rise, fall = (side.ewm(alpha=1 / 14, adjust=False).mean() for side in sides)
        return 100 - 100 / (1 + rise / fall)

    def crossover(x: Any) -> Any:
        signals = (macd(x) > 0).astype(float).diff()
        signals.iloc[:2] = 0
        return signals

    steps: dict[str, Callable[[Any], Any]] = {
        "ema(0.1)": lambda x: x.ewm(alpha=0.1, adjust=False).mean(),
        "rolling_mean(20)": lambda x: x.rolling(20).mean(),
        "rolling_mean(1000)": lambda x: x.rolling(1000).mean(),
        "rolling_std(20)": lambda x: x.rolling(20).std(),
        "rolling_max(20)": lambda x: x.rolling(20).max(),
        "returns": lambda x: x.pct_change(),
        "drawdown": lambda x: x / x.cummax() - 1,
        "macd": macd,
        "rsi": rsi,
        "crossover": crossover,
    }
    sizes = {"one": (f"{len(prices):,}", one), "many": (f"{rows:,} x {_INSTRUMENTS:,}", many)}
    cases: Cases = {
        f"{step}, {size}": (f"{name} |> {step}", partial(work, data))
        for name, (size, data) in sizes.items()
        for step, work in steps.items()
    }
    cases[f"cross_rank, {sizes['many'][0]}"] = ("cross_rank(many)", lambda: many.rank(axis=1))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "one.npy", prices)
        np.save(folder / "many.npy", matrix)
        source = _PROGRAM.format(runs=_RUNS * settings.repeats, finish="compute", extension="npy")
        source += 'let one = whole(tap("one.npy"))\nlet many = whole(tap("many.npy"))'

        def agrees(number: int, answer: Any) -> bool:
            # The slack is for the drift in pandas' deviations.
            return np.allclose(np.load(folder / f"{number}.npy"), answer, rtol=1e-9, atol=1e-4, equal_nan=True)

        yield from _compare(folder, source, cases, "pandas", agrees, _RUNS * settings.repeats)


def images(settings: Settings) -> Iterator[Row]:
    """From 8-bit pixels to 8-bit pixels, as Pillow works."""
    _require("PIL")
    import numpy as np
    from PIL import Image, ImageFilter

    width, height = (max(round(side * settings.scale**0.5 / 12), 20) * 12 for side in _FRAME)
    random = np.random.default_rng(0)

    def picture(across: int, down: int, channels: int) -> Image.Image:
        coarse = random.integers(20, 236, (down // 24 + 2, across // 24 + 2, channels), np.uint8)
        return Image.fromarray(coarse).resize((across, down), Image.Resampling.BILINEAR)

    photo, logo = picture(width, height, 3), picture(width // 3, height // 3, 4)
    half, small = (width // 2, height // 2), photo.resize(logo.size)
    lut = ImageFilter.Color3DLUT.generate(33, lambda r, g, b: (r**0.8, 0.1 * r + 0.9 * g, b * b))

    def pasted(base: Image.Image) -> Image.Image:
        base.paste(logo, (20, 20), logo)
        return base

    def resized(source: Image.Image, size: tuple[int, int]) -> Image.Image:
        return source.resize(size, Image.Resampling.LANCZOS)

    work: Cases = {
        "resize to half": (f"resize(photo, {half[0]})", lambda: resized(photo, half)),
        "resize from a third": (f"resize(small, {width})", lambda: resized(small, photo.size)),
        "blur(2)": ("blur(photo, 2)", lambda: photo.filter(ImageFilter.GaussianBlur(2))),
        "blur(20)": ("blur(photo, 20)", lambda: photo.filter(ImageFilter.GaussianBlur(20))),
        "color_grade": ("color_grade(photo, lut)", lambda: photo.filter(lut)),
        "composite": ("composite(photo, logo, 20, 20)", lambda: pasted(photo.copy())),
        "resize, grade, composite": (
            f"photo |> resize({half[0]}) |> color_grade(lut) |> composite(logo, 20, 20)",
            lambda: pasted(resized(photo, half).filter(lut)),
        ),
    }
    cases = {f"{title}, {width} x {height}": case for title, case in work.items()}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savetxt(folder / "lut.cube", np.reshape(lut.table, (-1, 3)), header="LUT_3D_SIZE 33", comments="")
        source = _PROGRAM.format(runs=_RUNS * settings.repeats, finish="render_image", extension="tiff")
        source += 'let lut = load_lut("lut.cube")'
        for stem, image in {"photo": photo, "logo": logo, "small": small}.items():
            image.save(folder / f"{stem}.tiff")
            source += f'\nlet {stem} = tap("{stem}.tiff")'

        def agrees(number: int, answer: Any) -> bool:
            # Pillow rounds between steps, and its Gaussian is three boxes, which treat the edges otherwise.
            with Image.open(folder / f"{number}.tiff") as ours:
                return bool(abs(np.asarray(ours, np.int16) - np.asarray(answer))[40:-40, 40:-40].mean() < 1)

        yield from _compare(folder, source, cases, "Pillow", agrees, _RUNS * settings.repeats)
