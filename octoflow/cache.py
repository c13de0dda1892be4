"""The cache of compiled code on disk, shared by every OctoFlow process of one user.

An entry is one file: its data, then a checksum. Entries appear by rename and never change, so readers need no lock.
The cache only saves time: an entry that cannot be written or read is simply made again.
"""

from __future__ import annotations

import os
import sys
import time
import zlib
from _blake2 import blake2b  # hashlib would load OpenSSL, which costs 3 ms at every start

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from octoflow.engine import Module

SIZE_LIMIT = 1 << 30

# The entries have a folder to themselves, so pruning is harmless wherever OCTOFLOW_CACHE points.
_ENTRIES = "octoflow-entries"
_LOCKS = "octoflow-locks"
_CHECKSUM_SIZE = 12
_REFRESH_SECONDS = 3600

_roots: dict[str, str] = {}
_held_locks: set[int] = set()


def _preferred_root() -> str:
    if chosen := os.environ.get("OCTOFLOW_CACHE"):
        return os.path.abspath(chosen)
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/AppData/Local")
    elif sys.platform == "darwin":
        base = os.path.expanduser("~/Library/Caches")
    else:
        base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(base, "octoflow")


def _make_private(folder: str) -> None:
    """Create a folder, or check that only this user can write to it: native code is loaded from there."""
    os.makedirs(folder, 0o700, exist_ok=True)
    if sys.platform != "win32":
        status = os.stat(folder)
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            raise PermissionError("other users can write to it")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError("it is read-only")


def _prepare(root: str) -> str:
    for folder in (root, os.path.join(root, _ENTRIES), os.path.join(root, _LOCKS)):
        _make_private(folder)
    return root


def _temporary_root() -> str:
    """This user's folder among the temporary files, so that later runs are still warm; failing that, a new one."""
    import atexit
    import shutil
    import tempfile

    if sys.platform != "win32":
        lasting = os.path.join(tempfile.gettempdir(), f"octoflow-cache-{os.geteuid()}")
        try:
            if not os.path.islink(lasting):
                return _prepare(lasting)
        except OSError:
            pass
    root, creator = tempfile.mkdtemp(prefix="octoflow-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(root, ignore_errors=True) if os.getpid() == creator else None)
    return _prepare(root)


def cache_root() -> str:
    """`OCTOFLOW_CACHE`, else the user's cache folder; a private temporary folder if that is unsafe or unusable."""
    preferred = _preferred_root()
    if preferred not in _roots:
        try:
            _roots[preferred] = _prepare(preferred)
        except OSError:
            _roots[preferred] = _temporary_root()
    return _roots[preferred]


def digest(*parts: bytes) -> str:
    """A name for the parts, which also depends on where one ends and the next begins."""
    state = blake2b(digest_size=20)
    for part in parts:
        state.update(len(part).to_bytes(8, "little"))
        state.update(part)
    return state.hexdigest()


def _path(folder: str, name: str) -> str:
    if name in ("", ".", "..") or os.path.basename(name) != name:
        raise ValueError(f"a cache entry cannot be named {name!r}")
    return os.path.join(cache_root(), folder, name)


def _checksum(data: bytes | memoryview) -> bytes:
    return len(data).to_bytes(8, "little") + zlib.crc32(data).to_bytes(4, "little")


def _remove(path: str) -> None:
    try:
        os.remove(path)
    except OSError:  # another process was quicker, or (on Windows) has it open
        return


def _intact_entry(path: str) -> memoryview | None:
    try:
        with open(path, "rb", buffering=0) as file:
            content = memoryview(file.readall())
            if time.time() - os.fstat(file.fileno()).st_mtime > _REFRESH_SECONDS:
                os.utime(path)  # an entry in use is not old
    except OSError:
        return None
    data = content[:-_CHECKSUM_SIZE]
    return data if content[-_CHECKSUM_SIZE:] == _checksum(data) else None


def read(name: str) -> bytes | None:
    """The entry's data, or None if it is missing or damaged."""
    data = _intact_entry(_path(_ENTRIES, name))
    return None if data is None else bytes(data)


def write(name: str, data: bytes) -> None:
    """Store an entry all at once, or (on a full disk, say) not at all."""
    path = _path(_ENTRIES, name)
    draft = f"{path}.{os.urandom(6).hex()}.part"
    try:
        _prepare(cache_root())  # the user may have cleared the cache since this process started
        with open(draft, "xb", opener=_open_private) as file:
            file.write(data)
            file.write(_checksum(data))
        os.replace(draft, path)
        _prune(keep=path)
    except OSError:
        _remove(draft)


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _prune(keep: str) -> None:
    """Remove the entries that were used longest ago until the rest fit in `SIZE_LIMIT`."""
    entries = []
    with os.scandir(os.path.dirname(keep)) as listing:
        for entry in listing:
            try:
                status = entry.stat()
            except FileNotFoundError:
                continue
            entries.append((status.st_mtime_ns, status.st_size, entry.path))
    excess = sum(size for _, size, _ in entries) - SIZE_LIMIT
    for _, size, path in sorted(entries):
        if excess <= 0:
            break
        if path != keep:
            _remove(path)
            excess -= size


def _wait_for_lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import errno
        import msvcrt

        while True:
            try:
                return msvcrt.locking(descriptor, msvcrt.LK_LOCK, 1)
            except OSError as error:
                if error.errno != errno.EDEADLOCK:  # which only means that ten seconds have passed
                    raise
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX)


class lock:  # noqa: N801 - used like a function, as contextlib's classes are
    """`with lock(name):` lets in one thread of one process at a time. It is not re-entrant.

    The system releases it if its holder dies. Where files cannot be locked it does nothing, and work is repeated.
    """

    def __init__(self, name: str) -> None:
        self._path = _path(_LOCKS, name)
        self._descriptor = -1

    def __enter__(self) -> None:
        try:
            while not self._acquire():
                self._close()
        except OSError:
            self._close()
        except BaseException:
            self._close()
            raise

    def _acquire(self) -> bool:
        """Lock the file. False if its last holder removed it meanwhile, so that newcomers would not see the lock."""
        self._descriptor = _open_private(self._path, os.O_CREAT | os.O_RDWR)
        _held_locks.add(self._descriptor)
        _wait_for_lock(self._descriptor)
        try:
            return os.path.samestat(os.fstat(self._descriptor), os.stat(self._path))
        except FileNotFoundError:
            return False

    def __exit__(self, *_exception: object) -> None:
        if self._descriptor in _held_locks:
            _remove(self._path)
        self._close()

    def _close(self) -> None:
        if self._descriptor in _held_locks:
            _held_locks.remove(self._descriptor)
            os.close(self._descriptor)
        self._descriptor = -1


def _drop_inherited_locks() -> None:
    """A forked child shares its parent's locks, and would keep them locked after the parent let go."""
    while _held_locks:
        os.close(_held_locks.pop())


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_drop_inherited_locks)


def native_module(key: str, make_wasm: Callable[[], bytes]) -> Module:
    """The native code for the Wasm that `key` stands for. `make_wasm` is called only if it is not in the cache."""
    from octoflow import engine

    name = digest(key.encode(), engine.fingerprint()) + ".cwasm"
    path = _path(_ENTRIES, name)

    def load() -> Module | None:
        try:
            # The image is an ELF file, so wasmtime ignores the checksum after it.
            return None if _intact_entry(path) is None else engine.load_module(path)
        except engine.EngineError:
            return None

    if module := load():
        return module
    with lock(name):
        if module := load():
            return module
        module = engine.compile_module(make_wasm())
        write(name, module.serialize())
        return module
