"""Files and folders."""

import os

from octoflow.services import Bridge, system_text
from octoflow.services.drafts import Draft


def read_bytes(bridge: Bridge, path: str) -> bytes:
    bridge.permissions.require("read", path)
    with open(path, "rb") as file:
        return file.read()


def read_file(bridge: Bridge, path: str) -> str:
    try:
        return read_bytes(bridge, path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: the file is not UTF-8 text; save it as UTF-8") from None


def read_lines(bridge: Bridge, path: str) -> list[str]:
    # Not splitlines, which also breaks at form feeds and Unicode separators.
    lines = read_file(bridge, path).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return lines if lines[-1] else lines[:-1]


def write_bytes(bridge: Bridge, path: str, data: bytes) -> None:
    with Draft(bridge, path) as draft:
        draft.file.write(data)


def write_file(bridge: Bridge, path: str, text: str) -> None:
    write_bytes(bridge, path, text.encode())


def append_file(bridge: Bridge, path: str, text: str) -> None:
    bridge.permissions.require("write", path)
    with open(path, "ab") as file:
        file.write(text.encode())


def make_dir(bridge: Bridge, path: str) -> None:
    bridge.permissions.require("write", path)
    target = outermost = os.path.realpath(path)
    while not os.path.exists(above := os.path.dirname(outermost)):
        outermost = above
    bridge.permissions.require("write", outermost)
    os.makedirs(target, exist_ok=True)


def file_exists(bridge: Bridge, path: str) -> bool:
    bridge.permissions.require("read", path)
    return os.path.exists(path)


def is_file(bridge: Bridge, path: str) -> bool:
    bridge.permissions.require("read", path)
    return os.path.isfile(path)


def is_dir(bridge: Bridge, path: str) -> bool:
    bridge.permissions.require("read", path)
    return os.path.isdir(path)


def is_symlink(bridge: Bridge, path: str) -> bool:
    bridge.permissions.require("read", path, follow_link=False)
    return os.path.islink(path)


def file_size(bridge: Bridge, path: str) -> int:
    bridge.permissions.require("read", path)
    return os.path.getsize(path)


def file_mtime(bridge: Bridge, path: str) -> float:
    bridge.permissions.require("read", path)
    return os.path.getmtime(path)


def list_dir(bridge: Bridge, path: str) -> list[str]:
    bridge.permissions.require("read", path)
    return sorted(map(system_text, os.listdir(path)))


def walk_dir(bridge: Bridge, path: str) -> list[str]:
    """The sorted paths of the files at any depth. Links to folders are not entered, so the walk stays inside."""
    bridge.permissions.require("read", path)
    walk = os.walk(path, onerror=_raise)
    return sorted(system_text(os.path.join(folder, name)) for folder, _, names in walk for name in names)


def _raise(error: OSError) -> None:
    raise error
