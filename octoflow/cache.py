"""The store of compiled code on disk, shared by every OctoFlow process of one user.

An entry is one file: its data, then a checksum. Entries appear by rename and never change, so readers need no lock.
The store only saves time: an entry that cannot be written or read is simply made again.

Each write first adds a byte to the *tally* for each block that it will fill. Appending is atomic, so the tally's length
bounds the store's size without a lock, even after a kill. Only when it passes the cap are the entries listed.
"""

from __future__ import annotations

import os
import sys
import time
import zlib

# hashlib would load OpenSSL, which costs 3 ms at every start.
if sys.version_info >= (3, 12):
    from _sha2 import sha256
else:
    from _sha256 import sha256  # type: ignore[import-not-found]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import BinaryIO

    from octoflow.engine import Module

DEFAULT_LIMIT = 1 << 30
SMALLEST_LIMIT = 64 << 20  # the toolchain must fit

# The entries have a folder to themselves, so pruning is harmless wherever OCTOFLOW_CACHE points.
_ENTRIES = "octoflow-entries"
_LOCKS = "octoflow-locks"
_TALLY = "octoflow-tally"
_DRAFT = ".part"
_BLOCK = 4096
_CHECKSUM_SIZE = 12
_LONG_INPUT = 1 << 20  # which OpenSSL hashes sooner, loading included
_REFRESH_SECONDS = 60
_SEAL_SECONDS = 6 * 3600
_SMALLEST_SEALED = 512 << 10
_ABANDONED_SECONDS = 3600  # a draft this old was left by a process that was killed
# The toolchain takes a minute to make again, so a day's flood of kernels must not push it out.
_TOOLCHAIN = (".compiler", ".runtime", ".image", ".image.seal")
_TOOLCHAIN_GRACE_SECONDS = 86400

_roots: dict[str, _Roots] = {}
_held_locks: set[int] = set()


class BadSetting(Exception):
    """An environment variable makes no sense."""


# Where it is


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


def _is_trusted(status: os.stat_result) -> bool:
    """Whether only this user, or the system's administrator, can write to a file or folder."""
    return sys.platform == "win32" or (status.st_uid in (os.geteuid(), 0) and not status.st_mode & 0o022)


def _make_private(folder: str) -> None:
    """Create a folder, or check that other users cannot write to it: native code is loaded from there."""
    os.makedirs(folder, 0o700, exist_ok=True)
    if not _is_trusted(os.stat(folder)):
        raise PermissionError(0, "other users can write to it")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(0, "it is read-only")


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


class _Roots:
    """`problem` says why the preferred folder is not written to. If it is only read-only, it is still read."""

    def __init__(self, preferred: str) -> None:
        self.problem = ""
        try:
            self.written = _prepare(preferred)
        except OSError as error:
            self.problem = f"{preferred} takes no entries: {error.strerror}"
            self.written = _temporary_root()
        self.read = [self.written]
        try:
            if self.problem and all(_is_trusted(os.stat(os.path.join(preferred, part))) for part in ("", _ENTRIES)):
                self.read.append(preferred)
        except OSError:
            pass


def roots() -> _Roots:
    preferred = _preferred_root()
    return _roots.get(preferred) or _roots.setdefault(preferred, _Roots(preferred))


def cache_root() -> str:
    """`OCTOFLOW_CACHE`, else the user's cache folder; a private temporary folder if that is unsafe or unusable."""
    return roots().written


def size_limit() -> int:
    if not (text := os.environ.get("OCTOFLOW_CACHE_SIZE")):
        return DEFAULT_LIMIT
    from octoflow.sizes import parse_size

    try:
        if (limit := parse_size(text)) < SMALLEST_LIMIT:
            raise ValueError(f"at least {SMALLEST_LIMIT >> 20}M")
    except ValueError as error:
        raise BadSetting(f"OCTOFLOW_CACHE_SIZE takes {error}, not {text!r}") from None
    return limit


# Entries


def digest(*parts: bytes) -> str:
    """The SHA-256 of the parts, each after its length as 8 little-endian bytes."""
    if sum(map(len, parts)) < _LONG_INPUT:
        state = sha256()
    else:
        import hashlib

        state = hashlib.sha256()
    for part in parts:
        state.update(len(part).to_bytes(8, "little"))
        state.update(part)
    return str(state.hexdigest())


def _path(root: str, folder: str, name: str) -> str:
    if name in ("", ".", "..") or os.path.basename(name) != name:
        raise ValueError(f"a cache entry cannot be named {name!r}")
    return os.path.join(root, folder, name)


def _checksum(data: bytes | memoryview) -> bytes:
    return len(data).to_bytes(8, "little") + zlib.crc32(data).to_bytes(4, "little")


def _remove(path: str) -> None:
    try:
        os.remove(path)
    except OSError:  # another process was quicker, or (on Windows) has it open
        return


def _open_intact(name: str) -> tuple[BinaryIO, memoryview] | None:
    """An entry's file, for the caller to close, and its data."""
    for root in roots().read:
        path = _path(root, _ENTRIES, name)
        try:
            file = open(path, "rb", buffering=0, opener=_open_private)  # noqa: SIM115
        except OSError:
            continue
        try:
            # The file is judged too, since whoever can write to a folder above could swap the store for another.
            status = os.fstat(file.fileno())
            content = memoryview(file.readall() or b"" if _is_trusted(status) else b"")
            if content[-_CHECKSUM_SIZE:] == _checksum(content[:-_CHECKSUM_SIZE]):
                if time.time() - status.st_mtime > _REFRESH_SECONDS:
                    _refresh(path)
                return file, content[:-_CHECKSUM_SIZE]
        except OSError:
            pass
        file.close()
    return None


def open_large(name: str) -> tuple[BinaryIO, int] | None:
    """An entry's file, for the caller to close, and the length of its data, in a time that does not grow with it.

    A *seal* remembers the state of the file when its checksum was last right. Any write to a file changes that.
    """

    def state_of(status: os.stat_result) -> bytes:
        return ascii((status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode()

    try:
        file = open(_path(cache_root(), _ENTRIES, name), "rb", buffering=0, opener=_open_private)  # noqa: SIM115
        status = os.fstat(file.fileno())
        may_be_sealed = status.st_size >= _SMALLEST_SEALED and time.time() - status.st_mtime < _SEAL_SECONDS
        if may_be_sealed and read(f"{name}.seal") == state_of(status):
            return file, status.st_size - _CHECKSUM_SIZE
        file.close()
    except OSError:
        pass
    if not (found := _open_intact(name)):
        return None
    try:
        if len(found[1]) >= _SMALLEST_SEALED:
            os.fsync(found[0].fileno())  # or a crash could lose the data and keep the state
            write(f"{name}.seal", state_of(os.fstat(found[0].fileno())))
    except OSError:
        pass
    return found[0], len(found[1])


def read_large(name: str) -> memoryview | None:
    """As `read`, but only the parts of the data that are looked at cost anything."""
    import mmap

    if not (found := open_large(name)):
        return None
    with found[0] as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[: found[1]]


def _refresh(path: str) -> None:
    try:
        os.utime(path)  # an entry in use is not old
    except OSError:
        return


def read(name: str) -> bytes | None:
    """The entry's data, or None if it is missing or damaged."""
    if not (found := _open_intact(name)):
        return None
    found[0].close()
    return bytes(found[1])


def write(name: str, data: bytes) -> bool:
    """Store an entry all at once, or (on a full disk, say) not at all. Gives whether it is there."""
    root, limit = cache_root(), size_limit()
    path, blocks = _path(root, _ENTRIES, name), _blocks(len(data) + _CHECKSUM_SIZE)
    if blocks * _BLOCK > limit // 4:  # the room that pruning leaves
        return False
    draft = f"{path}.{os.urandom(6).hex()}{_DRAFT}"
    try:
        if not os.path.isdir(os.path.dirname(path)):  # the user has cleared the cache since this process started
            _prepare(root)
        tallied = _tally(blocks)
        if tallied * _BLOCK > limit or tallied == blocks:  # a new tally knows nothing of what is there
            _make_room(limit, blocks, is_new=tallied == blocks)
        with open(draft, "xb", opener=_open_private) as file:
            file.write(data)
            file.write(_checksum(data))
        os.replace(draft, path)
    except OSError:
        _remove(draft)
        return False
    return True


def _open_private(path: str, flags: int) -> int:
    """Without blocking, in case damage has left a pipe under that name."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0), 0o600)


# The cap


def _blocks(size: int) -> int:
    return -(-size // _BLOCK)


def _tally(blocks: int) -> int:
    """Adds to the tally, or takes from it, and gives the total."""
    with open(os.path.join(cache_root(), _TALLY), "ab", buffering=0, opener=_open_private) as file:
        if blocks < 0:
            return file.truncate(max(file.tell() + blocks, 0))
        file.write(bytes(blocks))
        return file.tell()


def entries(root: str | None = None) -> list[tuple[str, int, float]]:
    """The name, the bytes on disk and the time of last use of each. This takes as long as the store is large."""
    found = []
    with os.scandir(os.path.join(root or cache_root(), _ENTRIES)) as listing:
        for entry in listing:
            try:
                status = entry.stat()
            except OSError:
                continue
            found.append((entry.name, _blocks(status.st_size) * _BLOCK, status.st_mtime))
    return found


def _worth(entry: tuple[str, int, float]) -> float:
    name, _, used = entry
    if name.endswith(_DRAFT) and time.time() - used > _ABANDONED_SECONDS:
        return 0
    return used + _TOOLCHAIN_GRACE_SECONDS * (name.endswith(_TOOLCHAIN) or name.startswith("last-good"))


def _make_room(limit: int, coming_blocks: int, is_new: bool) -> None:
    """Removes the entries used longest ago until a quarter of the store is free, so that this is seldom needed."""
    with lock(_TALLY):
        tallied = _tally(0)
        if tallied * _BLOCK <= limit and not is_new:  # another process has just done it
            return
        kept = sorted(entries(), key=_worth, reverse=True)
        size = sum(size for _, size, _ in kept)
        while kept and (size > limit - limit // 4 or _worth(kept[-1]) == 0):
            name, freed, _ = kept.pop()
            _remove(_path(cache_root(), _ENTRIES, name))
            size -= freed
        _tally(_blocks(size) + coming_blocks - tallied)


def clean(is_kept: Callable[[str], bool]) -> tuple[int, int]:
    """Removes all other entries. Gives their number and their bytes."""
    doomed = [entry for entry in entries() if not is_kept(entry[0])]
    for name, _, _ in doomed:
        _remove(_path(cache_root(), _ENTRIES, name))
    _remove(os.path.join(cache_root(), _TALLY))
    return len(doomed), sum(size for _, size, _ in doomed)


# Locks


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
        self._path = _path(cache_root(), _LOCKS, name)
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


# Native code


def native_name(key: str) -> str:
    from octoflow import engine

    return digest(key.encode(), engine.fingerprint()) + ".cwasm"


def _load_native(name: str) -> Module | None:
    from octoflow import engine

    if not (found := open_large(name)):
        return None
    with found[0] as file:
        checked = f"/dev/fd/{file.fileno()}"  # the very file that was checked, whatever has its name by now
        try:
            # The image is an ELF file, so wasmtime ignores the checksum after it.
            return engine.load_module(checked if os.path.exists(checked) else file.name)
        except engine.EngineError:
            return None


def native_module(key: str, make_wasm: Callable[[], bytes]) -> Module:
    """The native code for the Wasm that `key` stands for. `make_wasm` is called only if it is not in the cache."""
    from octoflow import engine

    name = native_name(key)
    if module := _load_native(name):
        return module
    with lock(name):
        if module := _load_native(name):
            return module
        module = engine.compile_module(make_wasm())
        write(name, module.serialize())
        return module
