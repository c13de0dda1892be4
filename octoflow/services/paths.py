"""Paths as text."""

import os

from octoflow.services import Bridge, strings, system_text


def join_path(first: str, rest: list[object]) -> str:
    return os.path.join(first, *strings(rest))


def dirname(path: str) -> str:
    return os.path.dirname(path.rstrip("/") or path)


def basename(path: str) -> str:
    return os.path.basename(path.rstrip("/"))


def file_ext(path: str) -> str:
    return os.path.splitext(basename(path))[1][1:]


def canonicalize_path(bridge: Bridge, path: str) -> str:
    bridge.permissions.require("read", path)
    return system_text(os.path.realpath(path))
