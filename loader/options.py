"""Reads the command line. By hand, since importing argparse would be a fifth of a short program's time."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from octoflow.permissions import KINDS, Permissions

_EMITTED = ("tokens", "ast", "names", "types", "lowered", "ir", "wasm", "spirv", "app")
_LONGEST_TIMEOUT = 1e9  # seconds; the system's timers overflow beyond it
_LONGEST_WAIT = 86400


class UsageError(Exception):
    """The command line makes no sense."""


def _choice(text: str, choices: tuple[str, ...]) -> str:
    if text not in choices:
        raise ValueError(f"{', '.join(choices[:-1])} or {choices[-1]}")
    return text


def _device(text: str) -> str | int:
    if text in ("auto", "cpu", "gpu"):
        return text
    if not (text.isdecimal() and len(text) < 10):
        raise ValueError("auto, cpu, gpu or a device's number")
    return int(text)


def _positive(text: str, limit: float, wanted: str) -> float:
    try:
        if 0 < float(text) <= limit:
            return float(text)
    except ValueError:
        pass
    raise ValueError(wanted)


def _size(text: str) -> int:
    from octoflow.sizes import parse_size

    return parse_size(text)


def _heap_size(text: str) -> int:
    if _size(text) < 1 << 20:
        raise ValueError("at least 1M")
    return _size(text)


def _folder(text: str) -> str:
    if not os.path.isdir(text):
        raise ValueError("a folder")
    return text


def _retries(text: str) -> int:
    if not (text.isdecimal() and len(text) < 3):
        raise ValueError("a number from 0 to 99")
    return int(text)


def _drawing(text: str) -> str:
    if not text.lower().endswith((".dot", ".mmd")):
        raise ValueError("the name of a .dot or .mmd file")
    return text


def _costs(path: str) -> dict[str, float]:
    from octoflow.placement.model import read_costs

    try:
        return read_costs(path)
    except ValueError as error:
        raise UsageError(f"cannot take costs from {path}: {error}") from None


# For each option that takes a value, what reads it. A ValueError says what was wanted.
_READERS: dict[str, Callable[[str], object]] = {
    "--device": _device,
    "--compile-on": lambda text: _choice(text, ("auto", "cpu", "gpu")),
    "--emit": lambda text: _choice(text, _EMITTED),
    "--gpu-memory": _size,
    "--max-memory": _heap_size,
    "--timeout": lambda text: _positive(text, _LONGEST_TIMEOUT, "a positive number of seconds"),
    "--costs": _costs,
    "--draw-plan": _drawing,
    "--stats": str,
    "--filter": str,
    "--trace": str,
    "--output": str,
    "--include": _folder,
    **dict.fromkeys(("--endpoint", "--model", "--use", "--to", "--domain", "--kernel", "--registry"), str),
    "--retries": _retries,
    "--wait": lambda text: _positive(text, _LONGEST_WAIT, "a positive number of seconds, up to a day"),
}
_SWITCHES: tuple[str, ...] = ("--bootstrap", "--explain", "--syntax-only", "--time-passes", "--verify", "--no-optimise")
_SWITCHES += ("--profile", "--json", "--all", "--show-costs", "--check", "--write")
_ASKING_SWITCHES = ("--header", "--no-header", "--unconstrained")
_SWITCHES += ("--run", "--schema", "--long", "--local", *_ASKING_SWITCHES)
_SHORT = {"-o": "--output", "-I": "--include", "-k": "--filter", "-h": "--help"}
_PERMISSIONS = tuple(f"--allow-{kind}" for kind in KINDS)
_COMPILING = ("run", "repl", "check", "build", "test", "intent", "ask", "tune", "kernels build")
_ONLY_FOR = {
    **dict.fromkeys(("--compile-on", "--verify", "--no-optimise", "--stats", "--explain"), _COMPILING),
    **dict.fromkeys(("--device", "--gpu-memory", "--max-memory", *_PERMISSIONS), (*_COMPILING, "publish")),
    "--include": (*_COMPILING, "lsp", "prompt"),
    "--syntax-only": ("check",),
    "--emit": ("build",),
    "--check": ("fmt",),
    "--filter": ("test",),
    "--output": ("build", "kernels show", "intent", "ask"),
    "--run": ("intent", "ask"),
    "--schema": ("intent",),
    "--domain": ("prompt",),
    **dict.fromkeys(("--use", "--long"), ("prompt", "ask")),
    **dict.fromkeys(("--to", *_ASKING_SWITCHES), ("ask",)),
    **dict.fromkeys(("--endpoint", "--model", "--retries", "--wait", "--local"), ("ask", "tune")),
    **dict.fromkeys(("--kernel", "--write"), ("tune",)),
    "--registry": ("publish", "add"),
    "--json": ("devices", "kernels list", "kernels show"),
    "--show-costs": ("devices",),
    "--costs": ("run", "repl", "test", "devices"),
    "--draw-plan": ("run",),
    "--all": ("kernels clean",),
    "--trace": ("run", "repl", "check", "build", "kernels build"),
    "--profile": ("run", "repl", "check", "build", "kernels build"),
    "--timeout": ("run", "repl", "test", "intent", "ask", "tune", "publish"),
    "--": ("run", "repl", "test", "tune", "check"),
    "--bootstrap": ("run", "check", "build"),
    "--time-passes": ("run", "check", "build"),
}
_COMMANDS: tuple[str, ...] = ("run", "repl", "check", "build", "test", "fmt", "lsp", "intent", "prompt", "ask")
_COMMANDS += ("devices", "kernels", "tune", "publish", "add", "remove", "restore")
_WITH_SEVERAL = ("check", "test", "fmt", "prompt", "ask", "publish", "add", "remove", "kernels build")
_KERNELS_COMMANDS = ("list", "show", "build", "clean")


def goes_with(option: str, command: str) -> bool:
    return command in _ONLY_FOR[option]


class Options:
    """A command line. `--gpu-memory` is `gpu_memory`, and so on."""

    device: str | int = "auto"
    compile_on = "auto"
    emit: str | None = None
    gpu_memory: int | None = None
    max_memory: int | None = None
    timeout: float | None = None
    costs: dict[str, float] | None = None
    draw_plan: str | None = None
    show_costs = check = write = False
    filter = endpoint = model = domain = kernel = registry = ""
    retries: int | None = None
    wait: float | None = None
    run = schema = long = local = header = no_header = unconstrained = False
    stats: str | None = None
    trace: str | None = None
    output: str | None = None
    bootstrap = explain = syntax_only = time_passes = verify = no_optimise = profile = json = all = False

    def __init__(self, words: list[str]) -> None:
        self.command = "run"
        self.topic = ""  # of help
        self.files: list[str] = []
        self.include: list[str] = []
        self.use: list[str] = []
        self.to: list[str] = []
        self.args: list[str] = []
        self._grants: list[str] = []
        self._given: set[str] = set()
        pending = words[::-1]
        while pending:
            word = pending.pop()
            if word == "--":
                self._given.add(word)
                self.args, pending = pending[::-1], []
            elif word.startswith("-") and word != "-":
                self._read_option(word, pending)
            else:
                self.files.append(word)
        self.has_grants = bool(self._grants)
        try:
            self.permissions = Permissions.from_grants(self._grants)
        except ValueError as error:
            raise UsageError(str(error)) from None
        if "--help" in self._given or (self.files[:1] == ["help"] and not os.path.isfile("help")):
            self.command, self.topic = "help", _command_in([word for word in self.files if word != "help"])
        elif "--version" in self._given:
            self.command = "version"
        else:
            self._read_command()

    def _read_option(self, word: str, pending: list[str]) -> None:
        spelled, joined, value = word.partition("=") if word.startswith("--") else (word[:2], word[2:], word[2:])
        name = _SHORT.get(spelled, spelled)
        attribute = name.removeprefix("--").replace("-", "_")
        self._given.add(name)
        if name in _PERMISSIONS:
            self._grants.append(word.removeprefix("--allow-"))
        elif name in _READERS:
            if not joined and not pending:
                raise UsageError(f"{spelled} needs a value")
            value = value if joined else pending.pop()
            try:
                setting = _READERS[name](value)
            except ValueError as error:
                raise UsageError(f"{spelled} takes {error}, not {value!r}") from None
            is_repeatable = name in ("--include", "--use", "--to")
            setattr(self, attribute, [*getattr(self, attribute), setting] if is_repeatable else setting)
        elif name not in (*_SWITCHES, "--help", "--version"):
            raise UsageError(f"unknown option {word}{_suggestion(name, (*_READERS, *_SWITCHES, *_PERMISSIONS))}")
        elif joined:
            raise UsageError(f"{spelled} takes no value")
        else:
            setattr(self, attribute, True)

    def _read_command(self) -> None:
        first = self.files[0] if self.files else ""
        if first in _COMMANDS:
            self.command = self.files.pop(0)
        elif first.isalpha() and not os.path.exists(first):
            meant = f" (did you mean {first}.flow?)" * os.path.isfile(f"{first}.flow") or _suggestion(first, _COMMANDS)
            raise UsageError(f"{first} is neither a command nor a file{meant}")
        if self.command == "kernels":
            if not self.files or self.files[0] not in _KERNELS_COMMANDS:
                raise UsageError(f"kernels needs one of {', '.join(_KERNELS_COMMANDS)}")
            self.command += f" {self.files.pop(0)}"
        if self.command == "test" and not self.files:
            self.files.append(os.curdir)
        if self.command in ("devices", "repl", "lsp", "restore", "kernels list", "kernels clean") or self.schema:
            if self.files:
                raise UsageError(f"{self.command} takes no file")
        elif not self.files and self.command != "prompt":
            wanted = {"kernels show": "kernel", "ask": "request", "add": "module", "remove": "module"}
            verb = "translate" if self.command == "intent" else self.command.removeprefix("kernels ")
            raise UsageError(f"there is no {wanted.get(self.command, 'file')} to {verb}")
        elif len(self.files) > 1 and self.command not in _WITH_SEVERAL:
            advice = "; put the program's arguments after --" if self.command == "run" else ""
            if bare := [kind for kind in self._grants if "=" not in kind]:
                advice += f"; a permission's limit follows `=`, as in --allow-{bare[-1]}={self.files[1]}"
            raise UsageError(f"unexpected argument {self.files[1]}{advice}")
        for name, commands in _ONLY_FOR.items():
            if name in self._given and self.command not in commands:
                few = f"goes only with {' or '.join(commands)}"
                raise UsageError(f"{name} {few if len(commands) < 7 else f'does not go with {self.command}'}")
        if self.command == "build" and not self.emit:
            raise UsageError(f"build needs --emit, with one of {', '.join(_EMITTED)}")
        if self.emit in ("wasm", "spirv", "app") and not self.output:
            raise UsageError(f"--emit {self.emit} needs -o OUT")
        if self.timeout and sys.platform == "win32":
            raise UsageError("--timeout is not supported on Windows")
        if self.bootstrap and self.compile_on == "gpu":
            raise UsageError("--bootstrap runs on the CPU, so it cannot go with --compile-on gpu")
        if self.bootstrap and self.command == "run" and (self.device not in ("auto", "cpu") or self.max_memory):
            raise UsageError("--bootstrap can neither use a device nor limit memory")


def _command_in(words: list[str]) -> str:
    """The command that they start with, or ""."""
    if len(words) > 1 and words[0] == "kernels" and words[1] in _KERNELS_COMMANDS:
        return f"kernels {words[1]}"
    return words[0] if words and words[0] in _COMMANDS else ""


def _suggestion(word: str, known: tuple[str, ...]) -> str:
    from difflib import get_close_matches

    return "".join(f" (did you mean {match}?)" for match in get_close_matches(word, known, 1, 0.75))
