"""The running process and its surroundings."""

import os
import sys

from octoflow.services import Bridge, strings, system_text

_MOST_SECURE_BYTES = 1 << 24


def env(bridge: Bridge, name: str) -> str:
    bridge.permissions.require("env", name)
    return system_text(os.environ.get(name, ""))


def os_name() -> str:
    return {"darwin": "macos", "win32": "windows"}.get(sys.platform, "linux")


def argc(bridge: Bridge) -> int:
    return len(bridge.args)


def args(bridge: Bridge, index: int) -> str:
    return system_text(bridge.args[index]) if 0 <= index < len(bridge.args) else ""


def read_line() -> str:
    """The next line of standard input without its terminator, or "" once the input has ended."""
    line = sys.stdin.buffer.readline() if sys.stdin else b""
    return line.decode("utf-8-sig", errors="replace").removesuffix("\n").removesuffix("\r")


def write_error(text: str) -> None:
    if sys.stderr:
        sys.stderr.write(text)
        sys.stderr.flush()


def execute(bridge: Bridge, command: str, arguments: list[object]) -> list[object]:
    """Gives [status, standard output, standard error]. A command that cannot start has status -1."""
    import subprocess

    bridge.permissions.require("exec", command)
    try:
        done = subprocess.run([command, *strings(arguments)], stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        return [-1, "", f"cannot run {command}: {error.strerror}"]
    status = done.returncode if done.returncode >= 0 else 128 - done.returncode  # a signal, as shells report it
    return [status, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")]


def random_seed() -> int:
    """63 fresh bits, so that the seed fits an int."""
    return int.from_bytes(os.urandom(8)) >> 1


def secure_bytes(count: int) -> bytes:
    if not 0 <= count <= _MOST_SECURE_BYTES:
        raise ValueError(f"the count must be from 0 to {_MOST_SECURE_BYTES}, but is {count}")
    return os.urandom(count)


def secure_token(count: int) -> str:
    import base64

    return base64.urlsafe_b64encode(secure_bytes(count)).rstrip(b"=").decode()


def gpu_info() -> dict[str, object]:
    """The answer where there is no device. A host that has one replaces this service."""
    return {"name": "cpu", "available": False}


def start_compiler() -> None:
    """A hint that the program will compile something. A host with a native compiler replaces this service."""
