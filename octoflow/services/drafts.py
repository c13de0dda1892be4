"""Replacing a file all at once, so that a failed or killed run leaves the old one whole."""

from __future__ import annotations

import errno
import io
import os
import stat

from octoflow.permissions import Permissions
from octoflow.services import Bridge

_OPEN_FILES = "/proc/self/fd"


class Draft:
    """Write to `file`, then `commit` or `discard`; as a context, it does whichever is due.

    The new file has the old one's mode and owner, and links to it stay links. A device or a pipe is written directly.
    """

    def __init__(self, bridge: Bridge, path: str) -> None:
        bridge.permissions.require("write", path)
        self.is_direct = not _is_replaceable(path)
        self._target = path if self.is_direct else os.path.realpath(path)
        self._folder = os.path.dirname(self._target)
        self._name: str | None = None
        self._is_elsewhere = False
        self.file = open(self._open(), "wb")  # noqa: SIM115

    def _open(self) -> int | str:
        if self.is_direct:
            return self._target
        if not os.path.exists(self._folder):
            raise OSError("No such file or directory; make_dir makes its folder")
        if not os.path.exists(self._target):
            return self._create(0o666)
        if not os.access(self._target, os.W_OK):
            raise OSError(errno.EACCES, "")
        if not os.access(self._folder, os.W_OK):
            import tempfile

            self._is_elsewhere = True
            with tempfile.TemporaryFile() as spool:
                return os.dup(spool.fileno())
        descriptor = self._create(0o600)
        _copy_access(os.stat(self._target), descriptor)
        return descriptor

    def _create(self, mode: int) -> int:
        """Without a name where the system allows it, so that not even a kill leaves anything behind."""
        if hasattr(os, "O_TMPFILE") and os.path.isdir(_OPEN_FILES):
            try:
                return os.open(self._folder, os.O_TMPFILE | os.O_RDWR, mode)
            except OSError:
                pass
        name = self._spare_name()
        descriptor = os.open(name, os.O_CREAT | os.O_EXCL | os.O_RDWR | getattr(os, "O_BINARY", 0), mode)
        self._name = name
        return descriptor

    def _spare_name(self) -> str:
        return os.path.join(self._folder, f".{os.urandom(8).hex()}.tmp")

    def commit(self) -> None:
        try:
            self.file.flush()
            if self._is_elsewhere:
                self._copy_over()
            elif not self.is_direct:
                name = self._name or self._link()
                self.file.close()
                os.replace(name, self._target)
                self._name = None
        finally:
            self.discard()

    def _link(self) -> str:
        name, folder = self._spare_name(), os.open(_OPEN_FILES, os.O_RDONLY)
        try:
            os.link(str(self.file.fileno()), name, src_dir_fd=folder)
        finally:
            os.close(folder)
        self._name = name
        return name

    def _copy_over(self) -> None:
        """In a read-only folder nothing can be renamed. The old contents at least last until the new are complete."""
        import shutil

        with io.FileIO(self.file.fileno(), closefd=False) as spool, open(self._target, "wb") as target:
            spool.seek(0)
            shutil.copyfileobj(spool, target)

    def discard(self) -> None:
        try:
            self.file.close()
        except OSError:  # what it could not flush is not wanted
            pass
        if name := self._name:
            self._name = None
            os.remove(name)

    def __enter__(self) -> Draft:
        return self

    def __exit__(self, failure: object, *_details: object) -> None:
        if failure:
            self.discard()
        else:
            self.commit()


def replace_file(path: str, data: bytes) -> None:
    """For the command line's own output, which needs no permission."""
    with Draft(Bridge(Permissions([("write", None)]), []), path) as draft:
        draft.file.write(data)


def _is_replaceable(path: str) -> bool:
    if os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/")) or not os.path.basename(path):
        return False
    try:
        return stat.S_ISREG(os.stat(path).st_mode)
    except FileNotFoundError:
        return True


def _copy_access(old: os.stat_result, descriptor: int) -> None:
    if hasattr(os, "fchown"):
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            try:
                os.fchown(descriptor, owner, group)
            except OSError:  # only root may give a file away
                pass
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
