"""Each command's --help names the options that it accepts, and no others."""

import re

import pytest

from loader import options
from loader.commands import COMMANDS
from loader.help import help_for
from loader.options import Options, UsageError

NAMES = [name for name in COMMANDS if name not in ("help", "version")]
OPTIONS = [*options._READERS, *options._SWITCHES, *options._PERMISSIONS, *options._SHORT.keys() - {"-h"}]
VALUES = {"--device": "cpu", "--compile-on": "cpu", "--emit": "ir", "--draw-plan": "a.dot", "--costs": "costs.json"}
VALUES |= {"--gpu-memory": "1G", "--max-memory": "1G", "--include": "."}
WITHOUT_FILE = ("devices", "repl", "lsp", "restore", "kernels list", "kernels clean")


def is_accepted(command, option):
    name = options._SHORT.get(option, option)
    words = [*command.split(), option, *[VALUES.get(name, "1")] * (name in options._READERS)]
    words += ["a.flow"] * (command not in WITHOUT_FILE and option != "--schema") + ["--emit=ir"] * (command == "build")
    try:
        return Options(words).command == command
    except UsageError:
        return False


@pytest.mark.parametrize("command", NAMES)
def test_a_command_s_help_has_just_its_options(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "costs.json").write_text("{}")
    asked = Options([*command.split(), "--help"])
    assert (asked.command, asked.topic) == ("help", command)
    usage, _, rest = help_for(command).partition("\n\n")
    assert re.search(rf"octoflow \[?{command}\b", usage)
    listed = {name for names in re.findall(r"^  (?:(-\w), )?(--[\w-]+)", rest, re.M) for name in names if name}
    assert listed == {option for option in OPTIONS if is_accepted(command, option)}


def test_every_option_is_for_some_command():
    text = "\n".join(map(help_for, NAMES))
    assert [option for option in OPTIONS if not re.search(rf"^  (-\w, )?{option}[ ,\[]", text, re.M)] == []
    assert max(map(len, text.splitlines())) <= 120


def test_the_ways_to_ask(octoflow):
    assert octoflow("--help") == octoflow("help") == octoflow("absent.flow", "-h") == (0, help_for("") + "\n", "")
    assert octoflow("fmt", "-h") == octoflow("help", "fmt") == (0, help_for("fmt") + "\n", "")
    assert octoflow("kernels", "--help")[1].count("  octoflow kernels ") == 4
    assert all(re.search(rf"octoflow \[?{name}\b", help_for("")) for name in NAMES)
