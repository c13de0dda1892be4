"""What a first program reaches for: folders, rounding, and messages that name what it wrote."""

import os

import pytest
from module_harness import both_ways, check_errors, check_values

from octoflow.models import ModelError, open_model
from octoflow.services.library import modules_declaring


@both_ways
def test_make_dir(native, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.makedirs("out")
    os.makedirs("other")
    os.symlink("../other", "out/link")
    setup = 'make_dir("out/a/b/")  make_dir("out/a")  write_file("out/a/b/c", "")'
    errors = {
        'make_dir("out/a/b/c")': "File exists",
        'make_dir("out/link/a")': "permission denied",
        'make_dir("out/new/../../escaped")': "permission denied",
        'make_dir("above/granted")': "permission denied",
        'write_file("out/none/a", "")': "make_dir makes its folder",
    }
    check_errors(setup, errors, native, grants=["write=out", "write=above/granted"])
    assert (sorted(os.listdir()), os.listdir("other"), os.listdir("out/a/b")) == (["other", "out"], [], ["c"])


def test_check_knows_that_the_folder_will_be_there(octoflow):
    source = 'make_dir("out")\nwrite_file("out/a", str(round(1.25, 1) + round(2.5)))'
    assert octoflow("check", "main.flow", "--allow-write", source=source) == (0, "", "")


@both_ways
def test_round_to_digits(native):
    expected = {
        "round(3.14159, 2)": 3.14,
        "round(-0.125, 2)": -0.13,
        "round(1250, -2)": 1300,
        "round(1e300, 100)": 1e300,
        "round([0.26, 7], 1)": [0.3, 7],
        "map_each([1.5], round)": [2],
    }
    check_values("", expected, native)


@pytest.mark.parametrize(("name", "module"), [("sqlite_open", "sqlite"), ("random_int", "random"), ("Ok", "option")])
def test_a_missing_use_is_named(octoflow, name, module):
    status, _, errors = octoflow("main.flow", source=f"print({name}(1))")
    assert status == 2
    assert f"add `use {module}`" in errors


def test_private_functions_are_not_offered():
    assert modules_declaring("take_batches") == modules_declaring("fetch") == []


def test_errors_name_the_builtin_that_was_called(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    errors = {'plot([1], "a.jpg")': "^plot: ", 'tap("a.png")': "^tap a.png", 'tap("a.mp4")': "^tap a.mp4"}
    check_errors("", errors, grants=["read", "write"])


def test_an_if_expression_that_takes_its_functions_end_is_named(octoflow):
    _, _, errors = octoflow("main.flow", source="fn f(x) return if x then 1 else 2 end\nprint(f(1))")
    assert "so add another" in errors


def test_a_chart_shows_millions_in_full(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check_errors("", {'plot([1e7, 2e7], "a.svg")': "^$"}, grants=["write"])
    assert "20000000" in (tmp_path / "a.svg").read_text()


def test_a_missing_extra_is_named_without_assuming_a_checkout(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(ModelError, match=r"`local` extra .* pip install torch"):
        open_model(None)
