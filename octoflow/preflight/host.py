"""What preflight may ask of the host. Nothing here writes, runs or reaches anything."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping

from bootstrap.errors import FlowFault
from octoflow.permissions import Permissions
from octoflow.services import Bridge
from octoflow.sizes import show_size

Input = Mapping[str, str] | str

_MOST_NEIGHBOURS = 10_000  # of a missing file, that are searched for a likely name


class Host:
    """`flags` gathers what the run needs. The bridge can at most read, and its writers drop what they are given."""

    def __init__(self, permissions: Permissions | None, inputs: Mapping[str, Input], args: list[str] | None) -> None:
        self.flags: dict[str, None] = {}
        self.has_sampled = False
        self._permissions = permissions
        self._inputs = inputs
        self.bridge = Bridge((permissions or Permissions()) & Permissions([("read", None)]), args or [])
        ignored = "emit_write emit_finish write_picture write_frame finish_video draw_chart"
        self.bridge.offer(dict.fromkeys(ignored.split(), lambda *_: None))
        self.bridge.offer(
            {
                "emit_open": lambda path, _, append: {"handle": "", "is_undoable": path != "-" and not append},
                "write_video": lambda path: "",
                "arguments": lambda: args,
                "is_described": inputs.__contains__,
                "rows_are_made_up": lambda: bool(inputs) and not self.has_sampled,
                "real_path": _real_path,
                "show_size": lambda size: show_size(int(size)),
                "permit": self._permit,
                "input_problem": self._input_problem,
                "output_problem": _output_problem,
                "peek": lambda path, options: self._peek(path, options, is_picture=False),
                "peek_picture": lambda path, options: self._peek(path, options, is_picture=True),
            }
        )

    def _permit(self, kind: str, target: str | None) -> dict[str, object]:
        """The denial is empty if the run has the permission, or if that is not known."""
        if kind == "net" and target is not None:
            from octoflow.services.network import host_and_port

            try:
                target = host_and_port(target)
            except (ValueError, KeyError):  # such a request fails softly, before it needs anything
                return {"denial": "", "flag": "", "is_granted": False}
        flag = f"--allow-{kind}" + (f"={shlex.quote(target)}" if target else "")
        self.flags[flag] = None
        denial, is_granted = "", False
        if self._permissions is not None and target is None:
            denial = "" if self._permissions.mentions(kind) else f"permission denied: this needs {flag}"
        elif self._permissions is not None and target is not None:
            try:
                self._permissions.require(kind, target)
                is_granted = True
            except FlowFault as fault:
                denial = fault.message
            except ValueError:
                pass
        return {"denial": denial, "flag": flag, "is_granted": is_granted}

    def _input_problem(self, path: str, may_be_folder: bool) -> list[str]:
        """A message and a hint."""
        if path in self._inputs or (os.path.exists(path) and (may_be_folder or not os.path.isdir(path))):
            return ["", ""]
        if os.path.isdir(path):
            return [f"{path} is a folder, not a file", ""]
        nearest = self._nearest(path)
        return [f"there is no file {path}", f"did you mean {nearest}?" if nearest else ""]

    def _nearest(self, path: str) -> str:
        from difflib import get_close_matches
        from itertools import islice

        folder, name = os.path.split(path)
        try:
            self.bridge.permissions.require("read", folder or ".")
            with os.scandir(folder or ".") as entries:
                names = [entry.name for entry in islice(entries, _MOST_NEIGHBOURS)]
        except (FlowFault, OSError, ValueError):
            return ""
        return "".join(os.path.join(folder, match) for match in get_close_matches(name, names, 1, 0.8))

    def _peek(self, path: str, options: dict[str, object], is_picture: bool) -> object:
        """Gives a string, with the reason, if there is no sample."""
        from octoflow.preflight import samples

        if path in self._inputs:
            return samples.described(self._inputs[path], is_picture)
        if not os.path.isfile(path):
            return "which is a pipe or a device"
        self.has_sampled = True
        return samples.of_picture(self.bridge, path) if is_picture else samples.of_rows(self.bridge, path, options)


def _real_path(path: str) -> str:
    return path if "\0" in path else os.path.realpath(path)


def _output_problem(path: str) -> str:
    if os.path.isdir(path):
        return f"cannot write {path}, which is a folder"
    if os.path.exists(path):
        return "" if os.access(path, os.W_OK) else f"cannot write {path}, which is read-only"
    folder = os.path.dirname(_real_path(path))
    if not os.path.isdir(folder):
        return f"cannot write {path}: there is no folder {os.path.dirname(path) or folder}"
    return "" if os.access(folder, os.W_OK) else f"cannot write {path}: its folder is read-only"
