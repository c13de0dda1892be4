"""Draws what `plot` has chosen, through matplotlib. No text is read as markup."""

import importlib.util
import os
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octoflow.services import Bridge
from octoflow.services.display import shown
from octoflow.services.drafts import Draft

Floats = NDArray[np.float64]
Series = tuple[str, Floats, Floats]

_FORMATS = ("png", "svg", "pdf")
_INCHES = (9, 5)
_DOTS_PER_INCH = 120
_CELLS = 2000  # across the chart; finer than its dots
_MOST_BARS = 2000
_MOST_BINS = 10_000
_MOST_TICKS = 40
_MOST_IN_LEGEND = 20
_WIDEST_LABEL = 40
_STYLE = {
    "text.parse_math": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.3,
    # A factor or an offset in the corner is easily missed.
    "axes.formatter.limits": (-5, 12),
    "axes.formatter.useoffset": False,
}


def draw_chart(bridge: Bridge, path: str, chart: dict[str, Any]) -> None:
    extension = os.path.splitext(path)[1][1:].lower()
    if extension not in _FORMATS:
        raise ValueError(f"{path} must end in .png, .svg or .pdf")
    with Draft(bridge, path) as draft, warnings.catch_warnings():
        if importlib.util.find_spec("matplotlib") is None:
            raise ValueError("it needs matplotlib; install OctoFlow's `charts` extra, or pip install matplotlib")
        import matplotlib.style

        warnings.simplefilter("ignore")
        with matplotlib.style.context(["default", _STYLE]):
            _figure(chart).savefig(draft.file, format=extension)


def _figure(chart: dict[str, Any]) -> Any:
    from matplotlib.figure import Figure

    figure = Figure(figsize=_INCHES, dpi=_DOTS_PER_INCH, layout="constrained")
    axes = figure.subplots()
    series = [(name, np.array(xs, float), np.array(ys, float)) for name, xs, ys in chart["series"]]
    if chart["are_moments"]:
        _show_dates(axes)
        series = [(name, micros / 86_400e6, ys) for name, micros, ys in series]
    x_name, y_name = chart["x_name"], chart["y_name"]
    if chart["kind"] == "histogram":
        marks = _histograms(axes, series, chart["bins"])
        x_name, y_name = y_name, "count"
    else:
        marks = {"line": _lines, "scatter": _points, "bar": _bars}[chart["kind"]](axes, series)
    if chart["categories"]:
        _name_places(axes, series, chart["categories"])
    axes.set_title(shown(chart["title"], 3 * _WIDEST_LABEL))
    axes.set(xlabel=shown(x_name, _WIDEST_LABEL), ylabel=shown(y_name, _WIDEST_LABEL))
    if 1 < len(series) <= _MOST_IN_LEGEND:
        figure.legend(marks, [shown(name, _WIDEST_LABEL) for name, _, _ in series], loc="outside right upper")
    return figure


def _show_dates(axes: Any) -> None:
    from matplotlib import dates

    locator = dates.AutoDateLocator()  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def _name_places(axes: Any, series: list[Series], categories: list[str]) -> None:
    places = np.unique(np.concatenate([np.empty(0), *(xs for _, xs, _ in series)])).astype(int)
    places = places[:: len(places) // _MOST_TICKS + 1]
    labels = [shown(categories[place], _WIDEST_LABEL // 2) for place in places]
    slant = {"rotation": 45, "ha": "right"} if sum(map(len, labels)) > 60 else {}
    axes.set_xticks(places, labels, **slant)
    axes.grid(False, axis="x")


def _lines(axes: Any, series: list[Series]) -> list[Any]:
    return [axes.plot(*_outline(xs, ys), linewidth=1.2, marker="." if len(xs) <= 30 else "")[0] for _, xs, ys in series]


def _outline(xs: Floats, ys: Floats) -> tuple[Floats, Floats]:
    """A long line in the order of x, with only the ends and the extremes of each narrow strip, which looks the same."""
    if not np.all(xs[1:] >= xs[:-1]):
        order = np.argsort(xs, kind="stable")[: np.count_nonzero(~np.isnan(xs))]
        xs, ys = xs[order], ys[order]
    if len(xs) <= 4 * _CELLS:
        return xs, ys
    starts = np.flatnonzero(np.diff(_cells(xs), prepend=-1))
    ends = np.append(starts[1:], len(xs)) - 1
    ys = np.where(np.isinf(ys), np.nan, ys)
    lowest, highest = np.fmin.reduceat(ys, starts), np.fmax.reduceat(ys, starts)
    return (
        np.column_stack([xs[starts], xs[starts], xs[ends], xs[ends]]).ravel(),
        np.column_stack([ys[starts], lowest, highest, ys[ends]]).ravel(),
    )


def _cells(values: Floats) -> NDArray[np.int64]:
    low, high = values.min() / 2, values.max() / 2
    cells: NDArray[np.int64] = ((values / 2 - low) / ((high - low) or 1) * (_CELLS - 1)).astype(np.int64)
    return cells


def _points(axes: Any, series: list[Series]) -> list[Any]:
    marks = []
    for _, xs, ys in series:
        finite = np.isfinite(xs) & np.isfinite(ys)
        xs, ys, are_many = xs[finite], ys[finite], len(xs) > 2 * _CELLS
        if are_many and len(xs):
            owners = np.full(_CELLS * _CELLS // 4, -1)
            owners[_cells(xs) // 2 * (_CELLS // 2) + _cells(ys) // 2] = np.arange(len(xs))
            xs, ys = xs[owners[owners >= 0]], ys[owners[owners >= 0]]
        marks += axes.plot(xs, ys, "o", markersize=1.5 if are_many else 4, markeredgewidth=0, rasterized=are_many)
    return marks


def _bars(axes: Any, series: list[Series]) -> list[Any]:
    if (count := sum(len(xs) for _, xs, _ in series)) > _MOST_BARS:
        raise ValueError(f"{count} bars are more than the limit of {_MOST_BARS}; aggregate them, or draw a histogram")
    if any(len(np.unique(xs)) < len(xs) for _, xs, _ in series):
        raise ValueError("several rows would be drawn as one bar; combine them first with group_by and agg")
    width = 0.8 / max(len(series), 1)
    return [axes.bar(xs - 0.4 + width * (at + 0.5), ys, width) for at, (_, xs, ys) in enumerate(series)]


def _histograms(axes: Any, series: list[Series], bins: int) -> list[Any]:
    if not 0 <= bins <= _MOST_BINS:
        raise ValueError(f"bins must be from 1 to {_MOST_BINS}, not {bins}")
    samples = [ys[np.isfinite(ys)] for _, _, ys in series]
    together = np.concatenate([np.empty(0), *samples])
    edges = np.histogram_bin_edges(together, bins or min(max(round(len(together) ** 0.5), 5), 100))
    opacity = 1 if len(series) == 1 else 0.55
    return [axes.stairs(np.histogram(sample, edges)[0], edges, fill=True, alpha=opacity) for sample in samples]
