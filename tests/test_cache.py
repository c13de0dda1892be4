import hashlib
import os
import random
import signal
import stat
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from wasmtime import wat2wasm

from octoflow import cache, engine

WASM = bytes(wat2wasm('(module (func (export "answer") (result i64) (i64.const 42)))'))


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("OCTOFLOW_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / "cache"


def files(root):
    return [path for path in root.rglob("*") if path.is_file() and path.name != "octoflow-tally"]


def answer(module):
    return engine.Linker(engine.Memory(1), max).instantiate(module).function("answer")()


def test_the_root_is_private(root):
    assert cache.cache_root() == str(root)
    assert stat.S_IMODE(root.stat().st_mode) == 0o700


def test_the_default_root_is_the_users_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("OCTOFLOW_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "mine"))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert Path(cache.cache_root()).is_relative_to(tmp_path)
    assert Path(cache.cache_root()).name == "octoflow"


@pytest.mark.parametrize("problem", ["shared", "file", "fallback shared too"])
def test_an_unsafe_or_unusable_root_is_left_alone(root, tmp_path, problem):
    shared = {"shared": [root], "file": [], "fallback shared too": [root, tmp_path / f"octoflow-cache-{os.geteuid()}"]}
    for folder in shared[problem]:
        folder.mkdir()
        folder.chmod(0o777)
    root.touch()
    cache.write("entry", b"data")
    assert cache.read("entry") == b"data"
    assert stat.S_IMODE(os.stat(cache.cache_root()).st_mode) == 0o700
    assert not any(list(folder.iterdir()) for folder in shared[problem])


def test_digests_tell_parts_apart():
    splits = [(b"ab",), (b"a", b"b"), (b"ab", b""), (b"", b"ab"), (b"ba",), ()]
    assert len({cache.digest(*parts) for parts in splits}) == len(splits)
    assert cache.digest(b"a", b"b") == cache.digest(b"a", b"b")


@pytest.mark.parametrize("size", [3, 2 << 20])
def test_a_digest_is_sha_256(size):
    assert cache.digest(bytes(size)) == hashlib.sha256(size.to_bytes(8, "little") + bytes(size)).hexdigest()


def test_any_damage_reads_as_missing(root):
    rng = random.Random(2)
    assert cache.read("entry") is None
    for size in (0, 1, 100, 70_000):
        data = rng.randbytes(size)
        cache.write("entry", data)
        assert cache.read("entry") == data
        (path,) = files(root)
        stored = path.read_bytes()
        flipped = bytearray(stored)
        flipped[rng.randrange(len(stored))] ^= 1 << rng.randrange(8)
        for damaged in (flipped, stored[:-1], stored + b"x", b""):
            path.write_bytes(damaged)
            assert cache.read("entry") is None


@pytest.mark.parametrize("name", ["", "..", "../escape", "a/b"])
def test_names_stay_inside_the_cache(name):
    with pytest.raises(ValueError, match="cannot be named"):
        cache.write(name, b"")


def test_pruning_takes_the_entries_used_longest_ago(root, monkeypatch):
    monkeypatch.setattr(cache, "DEFAULT_LIMIT", 4 * 4096)
    for name in "abce":
        cache.write(name, bytes(1000))
    (root / "not ours").write_bytes(bytes(9000))
    for age, path in enumerate(sorted(files(root))):
        os.utime(path, (age + 1, age + 1))
    cache.read("a")
    cache.write("d", bytes(1000))
    assert sorted(path.name for path in files(root)) == ["a", "c", "d", "e", "not ours"]


def test_the_cap_holds_and_the_store_is_seldom_listed(root, monkeypatch):
    limit, rng, listings, entries = 400 * 4096, random.Random(5), [], cache.entries
    monkeypatch.setattr(cache, "DEFAULT_LIMIT", limit)
    monkeypatch.setattr(cache, "entries", lambda: listings.append(1) or entries())
    cache.write("old.compiler", bytes(5000))
    for count in range(900):
        assert cache.write(f"entry {rng.randrange(600)}", bytes(rng.randrange(12_000)))
        if count == 450:
            (root / "octoflow-tally").unlink()
        if count % 20 == 0:
            assert sum(size for _, size, _ in entries()) <= limit
    assert len(listings) < 25
    assert cache.read("old.compiler"), "a flood of kernels leaves the toolchain"
    assert not cache.write("huge", bytes(limit))
    monkeypatch.setattr(os, "scandir", None)
    assert cache.read("old.compiler")


def test_an_entry_that_others_could_have_written_is_not_loaded(root):
    builds = []
    for mode in (0o666, 0o600, 0o620, 0o600):
        assert answer(cache.native_module("key", lambda: builds.append(1) or WASM)) == 42
        files(root)[0].chmod(mode)
    assert len(builds) == 3


def test_the_file_that_was_checked_is_the_one_that_is_loaded(root, monkeypatch):
    cache.native_module("key", lambda: WASM)
    (path,), load = files(root), engine.load_module
    cache.native_module("other", lambda: WASM.replace(b"\x42\x2a", b"\x42\x07"))
    other = path.with_name(cache.native_name("other"))
    monkeypatch.setattr(engine, "load_module", lambda name: other.replace(path) and load(name))
    assert answer(cache.native_module("key", None)) == 42


def test_a_kill_in_mid_write_leaves_the_old_entry_and_no_lock(root):
    cache.write("entry", b"old")
    code = """
import os, signal
from octoflow import cache
cache._checksum = lambda data: os.kill(os.getpid(), signal.SIGKILL)
with cache.lock("entry"):
    cache.write("entry", bytes(100_000))
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent.parent).returncode == -signal.SIGKILL
    (draft,) = root.rglob("*.part")
    assert (draft.stat().st_size, cache.read("entry")) == (100_000, b"old")
    os.utime(draft, (1, 1))
    (root / "octoflow-tally").unlink()
    with cache.lock("entry"):
        cache.write("entry", b"new")
    assert (cache.read("entry"), draft.exists()) == (b"new", False)


def test_native_code_is_built_once_and_again_when_damaged(root, monkeypatch):
    builds = []

    def load():
        return answer(cache.native_module("key", lambda: builds.append(1) or WASM)), len(builds)

    assert [load(), load()] == [(42, 1), (42, 1)]
    (path,) = files(root)
    path.write_bytes(path.read_bytes().replace(b"\x2a", b"\x2b"))
    assert [load(), load()] == [(42, 2), (42, 2)]
    cache.write(path.name, b"intact, but not native code")
    assert load() == (42, 3)
    monkeypatch.setattr(engine, "fingerprint", lambda: b"another processor")
    assert load() == (42, 4)


def test_a_lock_admits_one_thread_at_a_time():
    def increment(_):
        with cache.lock("counter"):
            cache.write("counter", (cache.read("counter") or b"") + b"+")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, range(60)))
    assert cache.read("counter") == b"+" * 60


def test_eight_cold_starts_build_once():
    code = f"""
import time
from octoflow import cache
cache.native_module("key", lambda: print("built") or time.sleep(0.2) or {WASM!r})
"""
    command, folder = [sys.executable, "-c", code], Path(__file__).parent.parent
    starts = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=folder) for _ in range(8)]
    assert "".join(start.communicate(timeout=60)[0] for start in starts) == "built\n"
    assert [start.returncode for start in starts] == [0] * 8
