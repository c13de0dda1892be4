"""The file system as SQLite sees it. Every file that it opens, seeks or deletes passes the permissions here, whether
that is for ATTACH, VACUUM INTO, a journal, or a name that it has read from a journal."""

import os
from typing import Any

import apsw

from bootstrap.errors import FlowFault
from octoflow.permissions import Permissions

_BESIDE = ("-journal", "-wal", "-shm")


def require_access(permissions: Permissions, path: str, may_write: bool) -> None:
    permissions.require("read", path)
    if may_write:
        permissions.require("write", path)


class GuardedFiles(apsw.VFS):
    """`denial` is the last refusal, since SQLite passes on only a code."""

    def __init__(self, permissions: Permissions) -> None:
        self.name = f"guarded {id(self)}"
        self.denial: FlowFault | None = None
        self._permissions = permissions
        self._companions: set[str] = set()
        super().__init__(self.name, "")

    def _require(self, path: str, may_write: bool) -> None:
        try:
            require_access(self._permissions, path, may_write)
        except FlowFault as fault:
            hint = "; SQLite keeps that file beside the database, so allow their folder" * (path in self._companions)
            self.denial = FlowFault(fault.message + hint)
            raise apsw.PermissionsError from None

    def xFullPathname(self, name: str) -> str:  # noqa: N802
        return os.path.realpath(name)  # APSW's own takes a link on the way for an error

    def xOpen(self, name: Any, flags: list[int]) -> apsw.VFSFile:  # noqa: N802
        if name is not None:  # otherwise it is scratch space, which never has a name that another could open
            path = name if isinstance(name, str) else name.filename()
            self._require(path, bool(flags[0] & (apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE)))
            if flags[0] & apsw.SQLITE_OPEN_MAIN_DB:
                self._companions.update(path + suffix for suffix in _BESIDE)
            if flags[0] & apsw.SQLITE_OPEN_WAL:  # the index of a log is mapped without coming here
                self._require(path.removesuffix("-wal") + "-shm", True)
        return super().xOpen(name, flags)

    def xAccess(self, pathname: str, flags: int) -> bool:  # noqa: N802
        # A reader that could not see an unfinished journal would read a half-written database.
        if pathname not in self._companions:
            self._require(pathname, False)
        return super().xAccess(pathname, flags)

    def xDelete(self, filename: str, syncdir: bool) -> None:  # noqa: N802
        if filename in self._companions and not os.path.lexists(filename):
            return
        self._require(filename, True)
        super().xDelete(filename, syncdir)
