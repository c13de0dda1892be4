"""The general-purpose modules, as `check` and the benchmark see them."""

from pathlib import Path

import pytest

from benchmarks.library import library
from benchmarks.measure import Settings
from octoflow.compiler import Request
from octoflow.permissions import Permissions
from octoflow.preflight import preflight


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ('use sqlite  sqlite_open(":memory:")', []),
        ('use sqlite  sqlite_open("a.db", read_only=true)', ["read=a.db"]),
        ('use sqlite  sqlite_open("a.db")', ["read=a.db", "write=a.db", "read=a.db-journal", "write=a.db-journal"]),
        ('use hashing  digest_file("a.db")  digest("b")', ["read=a.db"]),
        ('use hashing  crc32_file("a.db")', ["read=a.db"]),
        ('use http  http_request(url="http://127.0.0.1:81/a", method="GET")', ["net=127.0.0.1:81"]),
        ("use http_server  http_server()", ["net=127.0.0.1:8080"]),
        ('use ffi  extern "libc" { fn strerror(n: i32) -> ptr }  c_string(strerror(1))', ["ffi=libc", "ffi"]),
        ("use dates  use random  format_time(random_uniform(generator(1)))", []),
    ],
)
def test_check_knows_the_permissions(compiler, source, flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.db").touch()
    request = Request("main.flow", text=source)
    assert set(preflight(compiler, request).flags) <= {f"--allow-{flag}" for flag in flags}
    granted = preflight(compiler, request, Permissions.from_grants(flags))
    assert not granted.errors + granted.warnings
    denied = preflight(compiler, request, Permissions.from_grants(["env"]))
    assert {finding.code for finding in denied.errors} == ({"permission"} if flags else set())


def test_the_benchmark_agrees_with_its_twin(compiler):
    assert len(list(library(Settings(1, 0.002)))) == 23
