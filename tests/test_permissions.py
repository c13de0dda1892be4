import os
import shutil

import pytest

from bootstrap.errors import FlowFault
from octoflow.permissions import Permissions
from octoflow.services import Bridge


def call(grants, name, *arguments):
    return Bridge(Permissions.from_grants(grants), []).call(name, list(arguments))


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    """A granted folder, `inside`, with links that lead out of it."""
    monkeypatch.chdir(tmp_path)
    for folder in ("inside", "inside2"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "note").write_text(folder)
    os.symlink("../inside2/note", "inside/link")
    os.symlink("../inside2/absent", "inside/dangling")
    os.symlink("../inside2", "inside/door")
    os.symlink("loop", "inside/loop")


READERS = "read_file read_lines read_bytes read_numbers load_data file_exists is_file is_dir is_symlink"
READERS += " file_size file_mtime list_dir walk_dir canonicalize_path"
GUARDED = [
    *(("read", name, ["inside/note"]) for name in READERS.split()),
    ("read", "read_csv", ["inside/note", {}]),
    ("read", "tap_open", ["inside/note", {}]),
    ("write", "emit_open", ["inside/note", {}, False]),
    ("write", "emit_open", ["inside/note", {}, True]),
    ("write", "write_file", ["inside/note", ""]),
    ("write", "append_file", ["inside/note", "x"]),
    ("write", "write_bytes", ["inside/note", b""]),
    ("write", "write_csv", ["inside/note", []]),
    ("write", "save_data", ["inside/note", {}]),
    ("exec", "execute", ["true", []]),
    ("env", "env", ["HOME"]),
    ("ffi", "call_extern", ["libm", "cos(x: f64) -> f64", [0]]),
    ("ffi", "c_bytes", [0, 1]),
    ("read", "digest_file", ["inside/note", "sha256"]),
    ("read", "crc32_file", ["inside/note"]),
    ("read", "sqlite_open", ["inside/note", True, 0]),
    ("write", "sqlite_open", ["inside/note", False, 0]),
]


@pytest.mark.parametrize(("kind", "service", "arguments"), GUARDED)
def test_no_other_grant_stands_in_for_the_right_one(kind, service, arguments, tmp_path):
    others = {"read", "write", "net", "exec", "env", "ffi"} - {kind}
    with pytest.raises(FlowFault, match=f"needs --allow-{kind}"):
        call(others, service, *arguments)
    assert (tmp_path / "inside/note").read_text() == "inside"


@pytest.mark.parametrize(
    "path",
    [
        "inside2/note",
        "inside/../inside2/note",
        "inside/link",
        "inside/dangling",
        "inside/door/note",
        "inside/door/../x",
    ],
)
def test_a_path_limit_holds_through_dots_and_links(path, tmp_path):
    with pytest.raises(FlowFault, match="--allow-read"):
        call(["read=inside"], "read_file", path)
    for service in ("write_file", "append_file"):
        with pytest.raises(FlowFault, match="--allow-write"):
            call(["write=inside"], service, path, "changed")
    assert os.listdir("inside2") == ["note"]
    assert (tmp_path / "inside2/note").read_text() == "inside2"


def test_a_loop_of_links_hides_no_way_out(tmp_path):
    with pytest.raises(FlowFault):
        call(["write=inside"], "write_file", "inside/loop/../link", "changed")
    assert (tmp_path / "inside2/note").read_text() == "inside2"


def test_a_path_limit_allows_what_lies_under_it():
    assert call(["read=inside"], "read_file", "inside2/../inside/note") == "inside"
    assert call(["read=inside/door"], "read_file", "inside2/note") == "inside2"
    assert call(["read=inside/note", "read=inside2"], "read_file", "inside/link") == "inside2"
    assert call(["read=/"], "read_file", "inside/note") == "inside"
    assert call(["read=inside"], "is_symlink", "inside/link") is True
    assert "inside/door/note" not in call(["read=inside"], "walk_dir", "inside")


def test_a_command_limit_means_that_program_and_not_a_namesake():
    shutil.copy(shutil.which("true"), "echo")
    assert call(["exec=echo"], "execute", shutil.which("echo"), ["hi"]) == [0, "hi\n", ""]
    for command in ("./echo", "true"):
        with pytest.raises(FlowFault, match="--allow-exec"):
            call(["exec=echo"], "execute", command, [])


def test_a_name_limit_is_exact(monkeypatch):
    monkeypatch.setenv("FLOW_A", "1")
    assert call(["env=FLOW_A"], "env", "FLOW_A") == "1"
    with pytest.raises(FlowFault, match="--allow-env"):
        call(["env=FLOW_A"], "env", "FLOW_AB")
    assert call(["ffi=libm"], "call_extern", "libm", "cos(x: f64) -> f64", [0]) == 1
    with pytest.raises(FlowFault, match="not covered by --allow-ffi"):
        call(["ffi=libm"], "call_extern", "libc", "abs(x: i32) -> i32", [0])


def test_a_host_limit_covers_its_ports_and_no_other_host():
    permissions = Permissions.from_grants(["net=One.test", "net=two.test:80"])
    for allowed in ("one.test:443", "two.test:80"):
        permissions.require("net", allowed)
    for denied in ("sub.one.test:80", "one.test.other.test:80", "two.test:81"):
        with pytest.raises(FlowFault, match="--allow-net"):
            permissions.require("net", denied)


def test_an_intersection_has_the_narrower_of_each_grant():
    both = Permissions.from_grants(["read=inside", "write"]) & Permissions.from_grants(["read", "write=inside2", "env"])
    both.require("read", "inside/note")
    both.require("write", "inside2/note")
    for kind, target in [("read", "inside2/note"), ("write", "inside/note"), ("env", "HOME")]:
        with pytest.raises(FlowFault):
            both.require(kind, target)


@pytest.mark.parametrize("grant", ["reed", "read=", ""])
def test_a_malformed_grant_is_refused(grant):
    with pytest.raises(ValueError):
        Permissions.from_grants([grant])
