import io
import math
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bootstrap.errors import FlowFault
from octoflow.permissions import Permissions
from octoflow.services import SERVICES, Bridge

ROOT = Path(__file__).parent.parent
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def call(name, *arguments, grants=("read", "write", "exec")):
    return Bridge(Permissions.from_grants(grants), ["one"]).call(name, list(arguments))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(service, data):
    Path("file").write_bytes(data if isinstance(data, bytes) else data.encode())
    return call(service, "file", *[{}] * (service == "read_csv"))


def test_the_bridge_starts_without_heavy_imports():
    program = (
        "import sys, octoflow.services; print({'re', 'json', 'typing', 'numpy', 'dataclasses'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-S", "-c", program], cwd=ROOT, text=True) == "set()\n"


@pytest.mark.parametrize("name", SERVICES)
def test_every_service_exists_and_counts_its_arguments(name):
    with pytest.raises(FlowFault, match=r"expected \d arguments, got 9"):
        call(name, *range(9))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("nonesuch", [], "no service named nonesuch"),
        ("read_file", [0], "expected string, got int"),
        ("read_file", ["absent"], "absent: No such file"),
        ("read_file", ["."], "Is a directory"),
        ("read_file", ["a\0b"], "null"),
        ("write_file", ["absent/file", ""], "absent/file: No such file"),
        ("walk_dir", ["absent"], "No such file"),
        ("join_path", ["a", [1]], "expected string, got int"),
        ("regex_find", ["a", "("], "invalid pattern"),
        ("json_parse", ['{"a":\n}'], "line 2, column 1"),
        ("json_parse", ["[" * 10**5], "nested too deeply"),
        ("json_parse", ['"\\ud800"'], "surrogate"),
        ("base64_decode", ["a*bc"], "not valid base64"),
        ("hex_decode", ["ff"], "not UTF-8"),
        ("timestamp", ["01/02/2024"], "not an ISO 8601 date"),
        ("format_datetime", [1e30, "%Y"], "outside the years"),
        ("sleep", [math.nan], "sleep"),
        ("write_csv", ["file", [1]], "all maps or all arrays"),
        ("save_data", ["file", {"a b": 1}], "not a name"),
        ("parse_number", ["1_0", "float"], "cannot convert"),
        ("parse_number", ["1e30", "int"], "cannot convert"),
    ],
)
def test_bad_requests_are_plain_faults(name, arguments, message):
    with pytest.raises(FlowFault, match=message):
        call(name, *arguments)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("parse_number", [" -1.5e3 ", "float"], -1500.0),
        ("parse_number", ["9223372036854775807", "int"], 2**63 - 1),
        ("parse_number", ["-2.9", "int"], -2),
        ("float_text", [1e21], "1e21"),
        ("float_text", [3.0], "3"),
        ("f32_text", [0.10000000149011612], "0.1"),
        ("fixed", [2.5, 2], "2.50"),
        ("json_parse", ["\ufeff[1, 1.0, null, 99999999999999999999]"], [1, 1.0, None, 1e20]),
        ("timestamp", ["2000-01-01T02:00:00+02:00"], 946684800.0),
        ("format_datetime", [-1, "%Y-%m-%d %H:%M:%S"], "1969-12-31 23:59:59"),
        ("regex_replace", ["ab", "(a)", r"\1"], r"\1b"),
        ("regex_find_all", ["a1b2", r"([a-z])\d"], ["a1", "b2"]),
        ("capture_groups", ["b", "(a)?(b)"], ["", "b"]),
        ("args", [-1], ""),
        ("execute", ["sh", ["-c", "echo out; echo err >&2; exit 3"]], [3, "out\n", "err\n"]),
        ("execute", ["./absent", []], [-1, "", "cannot run ./absent: No such file or directory"]),
    ],
)
def test_results(name, arguments, expected):
    assert repr(call(name, *arguments)) == repr(expected)


def test_standard_input_is_read_by_line(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\ufeffé\r\nlast".encode())))
    assert [call("read_line") for _ in range(3)] == ["é", "last", ""]


def test_text_files_as_windows_saves_them():
    assert read("read_lines", "\ufeffa\r\n\r\nb\fc\r\n") == ["a", "", "b\fc"]
    assert read("read_lines", "") == []
    with pytest.raises(FlowFault, match="line 2: the file is not UTF-8"):
        read("read_file", "a\né".encode("latin-1"))


def test_a_failed_write_keeps_the_old_file():
    Path("file").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(FlowFault, match="too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (4, limits[1]))
        try:
            call("write_file", "file", "longer than the limit")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (os.listdir(), Path("file").read_text()) == (["file"], "old")


def test_a_write_keeps_the_mode_and_goes_through_a_link():
    Path("file").touch(0o600)
    os.symlink("file", "link")
    call("write_file", "link", "new")
    assert (Path("file").read_text(), os.stat("file").st_mode & 0o777, os.path.islink("link")) == ("new", 0o600, True)


@pytest.mark.parametrize(
    "text",
    [
        'id,name,price\n007,"a\nb",1.5\n12,c,2\n',
        '\ufeffid,name,price\r\n007,"a\nb",1.5\r\n12,c,2',
        'id;name;price\n007;"a\nb";1,5\n12;c;2\n',
        'sep=;\nid;name;price;;\n007;"a\nb";1.5;;\n;;;;\n12;c;2;;\n',
        '\n\nid\tname\tprice\n007\t"a\nb"\t1.5\n\n12\tc\t2\n\n',
        'Report\nid,name,price\n007,"a\nb",1.5\n12,c,2\n',
        'Report;;\n\nid;name;price\n007;"a\nb";1,5\n12;c;2\n',
        'id, name, price \n007, "a\nb", 1.5 \n12, c, 2\n',
    ],
)
def test_csv_as_people_save_it(text):
    expected = [{"id": "007", "name": "a\nb", "price": 1.5}, {"id": "12", "name": "c", "price": 2.0}]
    assert repr(read("read_csv", text)) == repr(expected)


def test_csv_with_thousands_points_and_a_true_minus_sign():
    assert read("read_csv", "a;b\n1.234,5;−2\n") == [{"a": 1234.5, "b": -2}]


def test_csv_blanks_and_long_identifiers():
    assert read("read_csv", f"a,b\n1,{10**20 + 1}\n,2\n") == [{"a": 1, "b": str(10**20 + 1)}, {"a": None, "b": "2"}]
    assert read("read_csv", "a,b\n") == read("read_csv", "") == []


@pytest.mark.parametrize(
    ("service", "text", "message"),
    [
        ("read_csv", "a,b\n1,2\n3\n", "line 3: found 1 cells"),
        ("read_csv", 'a,b\n1,"2\n3,4\n', "line 2: a quoted cell is not closed"),
        ("read_csv", "a,a\n1,2\n", 'two columns are named "a"'),
        ("read_csv", "a;b\nx;1,234\n", "line 2: .1,234. in column .b. has a mark"),
        ("read_csv", "a;b\n1,5;1.400\n", "line 2: .1.400. in column .b. has a mark"),
        ("read_numbers", "v\n1\nn/a\n", 'line 3: "n/a" in column "v" is not a number'),
    ],
)
def test_doubtful_csv_names_the_cause(service, text, message):
    with pytest.raises(FlowFault, match=message):
        read(service, text)


def test_numbers_with_or_without_a_header():
    assert read("read_numbers", "1,2.5\n3,4\n") == read("read_numbers", "a;b\n1;2,5\n3;4\n") == [1, 2.5, 3, 4]


def test_written_text_is_never_a_formula():
    rows = [{"=head": text, "n": -1.0} for text in ("=1+1", "+a", "-a", "@a", "\ta", " =a", "'=a")]
    call("write_csv", "file", rows)
    assert all(line.lstrip('"').startswith("'") for line in Path("file").read_text().splitlines())
    assert call("read_csv", "file", {}) == rows


@quick
@given(st.lists(st.tuples(st.text("ab ,;\"\t\r\n='é"), st.integers(-(2**63), 2**63 - 1), st.floats(-1e300, 1e300))))
def test_csv_round_trip(cells):
    rows = [{"text": text, "count": count, "size": size + 0.5} for text, count, size in cells if abs(size) < 1e15]
    call("write_csv", "file", rows)
    assert call("read_csv", "file", {}) == rows


values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | st.text('a "\\\n\0/é,]'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("a\\"), inner, max_size=3),
    max_leaves=6,
)


@quick
@given(values)
def test_saved_data_round_trip(value):
    call("save_data", "file", {"key": value})
    assert repr(call("load_data", "file")) == repr({"key": value})


def test_saved_data_as_people_type_it():
    assert read("load_data", '// note\r\nlet mut a = [2., 0xF,] // why\r\nlet b = "\\d"') == {"a": [2, 15], "b": "\\d"}
    with pytest.raises(FlowFault, match="line 2"):
        read("load_data", "let a = 1\nlet b = f(1)")
