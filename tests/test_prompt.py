"""The pre-prompt comes from declarations, and its examples give the right answers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from benchmarks.ask.data import agrees, make_files, output_of, save_files
from octoflow.intent import Document, translate
from octoflow.intent.operations import DOMAINS, Catalogue, library_operations
from octoflow.intent.prompt import examples, pre_prompt


def test_the_examples_are_right(compiler, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, stock = np.random.default_rng(1), make_files()
    staff = pd.DataFrame(
        {"name": list("abcdef"), "team": ["Sales", "Lab"] * 3, "pay": rng.random(6), "age": range(37, 43)}
    )
    teams = pd.DataFrame({"team": ["Lab", "Sales"], "floor": [2, 5]})
    meters = pd.DataFrame({"taken": "2024-05-01", "meter": ["m", "n"] * 6, "power": rng.random(12)})
    levels = pd.Series(rng.random(12))
    files = {"staff.csv": staff, "teams.csv": teams, "meters.csv": meters, "levels.csv": levels}
    save_files(files | {"photo.jpg": stock["scene.png"], "logo.png": stock["stamp.png"]}, tmp_path)
    photo = Image.open("photo.jpg")
    poster = Image.fromarray(
        gaussian_filter(np.asarray(photo, float), (1.5, 1.5, 0), mode="nearest").round().astype("u1")
    )
    poster.paste(stock["stamp.png"], (4, 6))
    answers = [
        staff.query("team == 'Sales' and age > 40"),
        staff.groupby("team").pay.agg(["mean", "size"]).reset_index(),
        staff.assign(monthly=staff.pay / 12),
        staff.nlargest(2, "pay")[["name", "pay"]],
        staff.merge(teams).groupby("floor").pay.sum().reset_index(),
        meters.assign(trend=meters.groupby("meter").power.transform(lambda own: own.rolling(4).mean())),
        levels.ewm(span=9, adjust=False).mean(),
        levels.max() * 3,
        levels.rolling(6).max() - levels.rolling(6).min(),
        photo.resize((20, 13), Image.Resampling.LANCZOS).convert("L"),
        poster,
    ]
    for example, answer in zip(examples(), answers, strict=True):
        typed = json.dumps(example.intent | {"inputs": example.inputs})
        source = translate(Document(typed.encode(), "example.json")).source
        assert agrees(output_of(source, example.intent["outputs"]["result"]), answer), example.request


@pytest.mark.parametrize("domain", DOMAINS)
def test_a_domain_has_its_own_operations(compiler, domain):
    short, long = (pre_prompt(Catalogue("<intent>"), [domain], is_long) for is_long in (False, True))
    assert len(short) < len(long)
    listed = [own for own in library_operations().values() if own.domain == domain]
    assert len(listed) >= 8
    for operation in listed:
        assert operation.name in short
        assert f"\n{operation.usage}" in long
        assert " ".join(operation.declaration.doc.split()) in long
    assert ("crossover" in long) == (domain == "series")


def test_a_module_is_in_the_prompt(octoflow):
    source = "// Pulls values in.\nstage squash(x, most: float = 2) return x / most end\n@private fn hidden() end"
    Path(octoflow.folder, "own.flow").write_text(source)
    status, text, _ = octoflow("prompt", "own.flow", "--long", "--domain", "series")
    assert status == 0
    assert "Operations for module own:\nsquash(x, most: float = 2): Pulls values in.\n" in text
    assert "hidden" not in text
