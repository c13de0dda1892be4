"""What `plot` draws, and what it leaves alone when it fails."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from stdlib_harness import evaluate

BLUE = (31, 119, 180)


def attempt(folder, *calls, grants=("write",)):
    """Each call's error. `@` stands for the folder."""
    listed = ", ".join(f"try({call}).error" for call in calls).replace("@", str(folder))
    return evaluate(f"[{listed}]", native=True, grants=grants)


def blue_pixels(path):
    return np.all(np.asarray(Image.open(path).convert("RGB")) == BLUE, axis=2)


def test_a_long_line_keeps_its_one_spike(tmp_path):
    assert attempt(tmp_path, 'plot(float(equal(range(1000000), 750000)), "@/a.png")') == [""]
    blue = blue_pixels(tmp_path / "a.png")
    drawn = np.flatnonzero(blue.any(axis=0))
    spike = blue.sum(axis=0).argmax()
    assert blue[:, spike].sum() > 400
    assert (spike - drawn[0]) / (drawn[-1] - drawn[0]) == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize(
    "call", ['table({"k": ["a", "b"], "v": [1, 3]}), "@/a.png"', '[0, 1, 1, 1], "@/a.png", kind = histogram, bins = 2']
)
def test_heights(tmp_path, call):
    assert attempt(tmp_path, f"plot({call})") == [""]
    heights = blue_pixels(tmp_path / "a.png").sum(axis=0)
    left, right = (np.median(half[half > 0]) for half in np.array_split(heights, 2))
    assert right / left == pytest.approx(3, rel=0.03)


def test_text_stays_text(tmp_path):
    names = '{"k": ["$x^$", "<b>&" + chr(1)], "_a": [1, 2], "$\\\\bad{$": [2, none]}'
    calls = [
        f'plot(table({names}), "@/a.svg", title = "$5 or $6")',
        'plot(reshape(range(6), [3, 2]), "@/a.pdf", kind = "scatter")',
        'plot(table({"x": [1]}) |> filter(x > 1), "@/empty.png")',
    ]
    assert attempt(tmp_path, *calls) == [""] * 3
    ElementTree.parse(tmp_path / "a.svg")
    texts = re.findall("<!-- (.*) -->", (tmp_path / "a.svg").read_text())
    assert {"$x^$", "&lt;b&gt;&amp;\\x01", "_a", "$\\bad{$", "$5 or $6"} <= set(texts)
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_a_failure_leaves_the_old_file(tmp_path):
    (tmp_path / "a.png").write_text("old")
    calls = {
        'plot(range(5000), "@/a.png", kind = bar)': "5000 bars are more than the limit",
        'plot(table({"k": ["a", "a"], "v": [1, 2]}), "@/a.png", kind = bar)': "several rows would be drawn as one bar",
        'plot(table({"k": ["a"]}), "@/a.png")': "plot found no column of numbers",
        'plot([1], "@/a.gif")': "must end in .png, .svg or .pdf",
    }
    for error, message in zip(attempt(tmp_path, *calls), calls.values(), strict=True):
        assert message in error
    assert "--allow-write" in attempt(tmp_path, 'plot([1], "@/a.png")', grants=())[0]
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.png", "old")]
