"""What a program may touch: the --allow-* flags, and the one place where they are checked."""

from __future__ import annotations

import os

from bootstrap.errors import FlowFault

TYPE_CHECKING = False  # importing typing costs start-up time
if TYPE_CHECKING:
    from collections.abc import Iterable

KINDS = ("read", "write", "net", "exec", "env", "ffi")
_ACTIONS = {"read": "reading", "write": "writing", "net": "reaching", "exec": "running", "env": "reading the variable"}


class Permissions:
    """A set of grants. Each is a kind and a limit in canonical form; the limit None covers everything."""

    def __init__(self, grants: Iterable[tuple[str, str | None]] = ()) -> None:
        self._grants = frozenset(grants)

    @classmethod
    def from_grants(cls, grants: Iterable[str]) -> Permissions:
        """Reads grants such as "read" or "write=/tmp/x". Raises ValueError for a malformed one."""
        parsed: list[tuple[str, str | None]] = []
        for grant in grants:
            kind, equals, limit = grant.partition("=")
            if kind not in KINDS:
                raise ValueError(f"unknown permission {kind!r}: expected one of {', '.join(KINDS)}")
            if equals and not limit:
                raise ValueError(f"--allow-{kind}= needs a value after the =")
            parsed.append((kind, _canonical(kind, limit) if equals else None))
        return cls(parsed)

    def __and__(self, other: Permissions) -> Permissions:
        """What both allow, so that a child program never gets more than its caller has."""
        return Permissions(grant for grant in self._grants | other._grants if self._has(*grant) and other._has(*grant))

    def require(self, kind: str, target: str, follow_link: bool = True) -> None:
        """Raises a FlowFault that names the flag, unless `target` may be used.

        The target is a path (read, write), a host:port (net) or a name. With `follow_link` off, a path that ends in
        a symbolic link stands for the link itself.
        """
        if (kind, None) in self._grants:
            return
        limited = self.mentions(kind)
        if limited and self._has(kind, _canonical(kind, target) if follow_link else _real_entry(target)):
            return
        flag = f"--allow-{kind}"
        problem = f"is not covered by {flag}" if limited else f"needs {flag}"
        raise FlowFault(f"permission denied: {_ACTIONS.get(kind, 'calling into')} {target} {problem}")

    def mentions(self, kind: str) -> bool:
        return any(granted == kind for granted, _ in self._grants)

    def _has(self, kind: str, target: str | None) -> bool:
        return any(granted == kind and _covers(kind, limit, target) for granted, limit in self._grants)


def _covers(kind: str, limit: str | None, target: str | None) -> bool:
    if limit is None or limit == target:
        return True
    if target is None:
        return False
    if kind in ("read", "write"):
        return target.startswith(os.path.join(limit, ""))
    return kind == "net" and target.rpartition(":")[0] == limit


def _canonical(kind: str, name: str) -> str:
    if kind in ("read", "write"):
        return _real_path(name)
    if kind == "exec":
        return _program(name)
    return name.lower() if kind == "net" else name


def _real_path(path: str) -> str:
    """Where a path leads after every `..` and link, whether or not anything is there."""
    real = os.path.realpath(path)
    # At a loop of links realpath gives up and tidies the rest as text, which can leave a link unresolved.
    if os.path.realpath(real) != real:
        raise ValueError(f"{path} goes through a loop of symbolic links")
    return real


def _real_entry(path: str) -> str:
    """Like _real_path, but a link at the end is not followed."""
    folder, name = os.path.split(path)
    return os.path.join(_real_path(folder), name) if os.path.islink(path) else _real_path(path)


def _program(name: str) -> str:
    """The file that a command starts. Its own link is kept: one binary may be many tools, by name."""
    import shutil

    found = shutil.which(name)
    return _real_entry(found) if found else name
