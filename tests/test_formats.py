"""The readers and writers behind tap and emit, without a program. pandas, NumPy and the csv module are the judges."""

import csv
import gzip
import io
import json
import math
import os
import random
import subprocess
import sys
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from bootstrap.errors import FlowFault
from octoflow.formats import inputs, npy, sinks, text_source
from octoflow.formats.chunks import Column
from octoflow.permissions import Permissions
from octoflow.services import Bridge

EPOCH = datetime(1970, 1, 1)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def new_bridge():
    return Bridge(Permissions.from_grants(["read", "write"]), [])


def plain(kind, value):
    if value is None or value != value:
        return None
    moment = EPOCH + timedelta(microseconds=value) if kind in ("date", "time") else None
    return moment.date() if kind == "date" else moment or value


def tap(path, **options):
    """A list of values for an array, and for a table a map of them."""
    bridge = new_bridge()
    file = bridge.call("tap_open", [path, options])["handle"]
    reading, names, columns = bridge.call("tap_pass", [file, True]), None, {}
    try:
        while reply := bridge.call("tap_next", [reading]):
            if reply == "restart":
                reading, columns = bridge.call("tap_pass", [file, True]), {}
                continue
            names, parts = reply
            for name, own in zip(names or [None], parts, strict=True):
                columns.setdefault(name, []).extend(plain(own[0], value) for value in Column(*own).values())
    finally:
        bridge.call("close_handles", [])
    return columns if names else columns[None]


def read(data, path="file.csv", **options):
    Path(path).write_bytes(data if isinstance(data, bytes) else data.encode())
    return tap(path, **options)


def emit(path, names, columns, rows=None, append=False):
    bridge = new_bridge()
    sink = bridge.call("emit_open", [path, {}, append])["handle"]
    count = len(columns[0].data)
    for start in range(0, count or 1, rows or count or 1):
        parts = [column.rows(start, start + (rows or count)) for column in columns]
        crossed = [[c.kind, c.data.data, [] if c.present is None else c.present.data, c.dictionary] for c in parts]
        bridge.call("emit_write", [sink, names, crossed])
    bridge.call("emit_finish", [sink])


def assert_same(found, expected):
    assert repr(found) == repr(expected)


CLEAN = 'day,id,name,price,qty,ok\n2024-01-02,007,"é, ""x""\ny",1234.5,3,true\n2024-01-15,12,NA,-2.25,1200,false\n'
CLEAN += "2024-02-03,13,,0.5,,true\n"
TABLE = {
    "day": [date(2024, 1, 2), date(2024, 1, 15), date(2024, 2, 3)],
    "id": ["007", "12", "13"],
    "name": ['é, "x"\ny', "NA", None],
    "price": [1234.5, -2.25, 0.5],
    "qty": [3, 1200, None],
    "ok": [True, False, True],
}


def saved(separator=",", ending="\n", quoting=csv.QUOTE_MINIMAL, extra=(), **columns):
    rows = list(csv.reader(io.StringIO(CLEAN)))
    for name, cells in columns.items():
        for row, cell in zip(rows[1:], cells.split("|"), strict=True):
            row[rows[0].index(name)] = cell
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\r\n", quoting=quoting).writerows([*r, *extra] for r in rows)
    return text.getvalue().replace("\r\n", ending)


AS_SAVED = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + saved(ending="\r\n"),
    "returns alone": saved(ending="\r"),
    "no last line end": CLEAN.rstrip(),
    "UTF-16 with tabs": saved("\t", "\r\n").encode("utf-16"),
    "big-endian UTF-16": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "decimal commas": saved(";", price="1.234,5|-2,25|0,5"),
    "quoted decimal commas": saved(price="1\xa0234,5|-2,25|0,5"),
    "bars": saved("|"),
    "a separator line": "sep=;\n" + saved(";"),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "a title": "Sales, first quarter\n\n" + CLEAN,
    "a padded title and details": "Sales;;;;;\nExported;2024-03-01;;;;\n;;;;;\n" + saved(";"),
    "group names above the header": "When,What,,How much,,\n" + CLEAN,
    "blank rows": "\n" + saved(ending="\n\n  \n,,,,,\n"),
    "empty columns at the end": saved(extra=["", ""]),
    "spaces": saved(id=" 007 |12 | 13", name='é, "x"\ny| NA | ', price=" 1234.5|-2.25 |.5").replace(',"é', ', "é'),
    "accountants' numbers": saved(price="1,234.50|(2.25)|5e-1", qty="+3|1,200|n/a"),
    "other signs": saved(price="１２３４.５|−2.25|0.50", ok="TRUE|False|true"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "day first": saved(day="02/01/2024|15/01/2024|3/2/2024"),
    "month first": saved(day="1/2/2024|1/15/2024|02/03/2024"),
    "dots": saved(day="02.01.2024|15.1.2024|03.02.2024"),
    "month names": saved(day="2 Jan 2024|January 15, 2024|03-Feb-24"),
    "year first": saved(day="2024/01/02|2024/1/15|2024.02.03"),
}


@pytest.mark.parametrize("how", AS_SAVED)
def test_files_as_people_save_them(how, monkeypatch):
    assert_same(read(AS_SAVED[how]), TABLE)
    rows = new_bridge().call("read_csv", ["file.csv", {}])
    read(CLEAN, "clean.csv")
    assert_same(rows, new_bridge().call("read_csv", ["clean.csv", {}]))
    monkeypatch.setattr(text_source, "ARROW_BLOCK_BYTES", 0)
    for size in (1, 7, 50, 1000):
        monkeypatch.setattr(inputs, "BLOCK_BYTES", size)
        assert_same(tap("file.csv"), TABLE)


DOUBTFUL = [
    ("d,n\n01/02/2024,1\n", 'line 2: "01/02/2024" .* day or the month first', {"dates": "mdy"}, date(2024, 1, 2)),
    ("d,n\n13/02/24,1\n", 'line 2: "13/02/24" .* which part is the year', {"dates": "dmy"}, date(2024, 2, 13)),
    ("d,n\n13/02/2024,1\n02/13/2024,2\n", "line 2: .* but line 3", {"types": {"d": "text"}}, "13/02/2024"),
    ("d;n\n1.234;1\n", 'line 2: "1.234" .* decimal=', {"decimal": ","}, 1234),
    ('d,n\n"1,234",1\n', 'line 2: "1,234" .* decimal=', {"decimal": ","}, 1.234),
    ("d;n\n1,5;1\n2.5;2\n", 'line 2: "1,5" .* decimal mark', {"types": {"d": "text"}}, "1,5"),
    ("d,n\n1.5,1\n2,1\n#DIV/0!,1\n3,1\n", 'line 4: "#DIV/0!" .* not a number', {"missing": ["#DIV/0!"]}, 1.5),
    ("d,n\nkg,m\n1,2\n3,4\n", 'line 2: "kg" .* units', {"skip": 2, "names": ["d", "n"]}, 1),
    ("d,n\nx,1\ny,2\nTotal,3\n", 'line 4: "Total" .* footer=1', {"footer": 1}, "x"),
    ("d,n\nx,1\nSource: us\n", 'line 3: found 1 cells in "Source: us"', {"footer": 1}, "x"),
    ("Names\nd,n\nx,y\n", "line 2: found 2 cells", {"skip": 1}, "x"),
    ("d,d\n1,2\n", 'line 1: two columns are named "d"', {"names": ["d", "e"]}, 1),
    ("d,,n\n1,2,3\n", "line 2: column 2 has no name", {"names": ["d", "e", "n"]}, 1),
    ("d,7\nx,8\ny,9\n", "line 1: the first row may be a header or data", {"header": True}, "x"),
    ("d,n\né,1\n".encode("cp1252"), "line 2: the file is not UTF-8", {"encoding": "windows-1252"}, "é"),
]


@pytest.mark.parametrize(("text", "message", "options", "first"), DOUBTFUL)
def test_doubt_is_an_error_that_an_option_settles(text, message, options, first):
    with pytest.raises(FlowFault, match=message):
        read(text)
    assert_same(read(text, **options)["d"][0], first)


@pytest.mark.parametrize(
    ("path", "text", "options", "message"),
    [
        ("a.csv", 'a,b\n1,"2\n3,4\n', {}, "line 2: a quoted cell is not closed"),
        ("a.csv", "a,b\n1,2\n3,4,5\n", {}, "line 3: found 3 cells"),
        ("a.csv", "a,b\n1,2\n", {"columns": ["c"]}, 'no column "c"; its columns are a, b'),
        ("a.csv", "a,b\n1.5,2\n", {"types": {"a": "int"}}, 'line 2: "1.5" in column "a" is not a valid int'),
        ("a.csv", "a,b\n1,2\n", {"dates": "ymd"}, 'dates= must be "dmy" or "mdy"'),
        ("a.csv", "PK\3\4", {}, "this is not text"),
        ("a.csv", '{"a": 1}\n', {}, "seems to be JSON"),
        ("a.xlsx", "", {}, "not among the data formats"),
        ("a.csv.gz", gzip.compress(b"a,b\n1,2\n")[:-9], {}, "is cut short"),
        ("a.jsonl", '{"a": 1}\n{"a": 2,}\n', {}, "line 2: .* is not one JSON value"),
        ("a.jsonl", '{"a": 1, "a": 2}\n', {}, "line 1: .*a key is there twice"),
        ("a.jsonl", '[\n{"a": 1}]', {}, "this is one JSON array"),
        ("a.jsonl", "{}", {"separator": ";"}, "separator= does not apply"),
        ("a.parquet", "a,b\n", {}, "is not a Parquet file"),
        ("a.npy", "a,b\n", {}, "is not a .npy file"),
    ],
)
def test_bad_files_and_options_are_named(path, text, options, message):
    with pytest.raises(FlowFault, match=message):
        read(text, path, **options)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1\n2.5\n", [1.0, 2.5]),
        ("price\n1\nNA\n\n3\n", [1.0, None, 3.0]),
        ("Report\n\nPreis\n1,5\n2\n", [1.5, 2.0]),
        ("# Exported: today\n# Source: us\nprice\n1\n2\n3\n4\n", [1.0, 2.0, 3.0, 4.0]),
        ("", []),
        ("id\n007\n12\n", {"id": ["007", "12"]}),
        ("id\n9007199254740993\n", {"id": [2**53 + 1]}),
        ("1.5,2\n3,4\n", {"column_1": [1.5, 3.0], "column_2": [2, 4]}),
        ("x,1.5\ny,2.5\n", {"column_1": ["x", "y"], "column_2": [1.5, 2.5]}),
        ("land,2019,2020\nx,1,2\n", {"land": ["x"], "2019": [1], "2020": [2]}),
        (",a\n0,x\n", {"": [0], "a": ["x"]}),
        ("a,b\n", {"a": [], "b": []}),
        ("a,b\n12345678901234567890123,+4930123456\n", {"a": ["12345678901234567890123"], "b": ["+4930123456"]}),
        ('a,b,c\n"1,2",10.200.100.100,1.5\n', {"a": ["1,2"], "b": ["10.200.100.100"], "c": [1.5]}),
        ("a,b\n1,$5\n2,$6\n3,$7\n4a,$8\n", {"a": ["1", "2", "3", "4a"], "b": ["$5", "$6", "$7", "$8"]}),
        ('a,b\n6" nail,1\n', {"a": ['6" nail'], "b": [1]}),
        (
            "t\n2024-01-02T03:00+02:00\n1/13/2024 1:05 PM\n",
            {"t": [datetime(2024, 1, 2, 1), datetime(2024, 1, 13, 13, 5)]},
        ),
        ("t\n2024-01-02 03:04:05.123456789\n", {"t": ["2024-01-02 03:04:05.123456789"]}),
    ],
)
def test_what_a_file_is_taken_for(text, expected):
    assert_same(read(text), expected)


def test_declared_types_and_chosen_columns():
    found = read('a,b,c\n007,"$1,200.50",1\n', types={"a": "int", "b": "float"}, columns=["b", "a"])
    assert_same(found, {"b": [1200.5], "a": [7]})


def test_json_lines_keep_their_own_types():
    rows = [{"n": 1, "s": "007", "d": "2024-01-02"}, {"n": 2.5, "s": "12", "more": {"k": [1]}, "d": None}]
    expected = {"n": [1.0, 2.5], "s": ["007", "12"], "d": [date(2024, 1, 2), None], "more": [None, '{"k":[1]}']}
    text = "\r\n\r\n".join(map(json.dumps, rows))
    assert_same(read(text, "a.jsonl"), expected)
    assert_same(read(text, "a.jsonl", types={"s": "int"})["s"], [7, 12])
    assert_same(read("1\n2.5\n", "a.jsonl"), [1.0, 2.5])


@pytest.mark.parametrize(
    ("usual", "late", "expected"),
    [
        ("1", "1.5", (1.0, 1.5)),
        ("1", "007", ("1", "007")),
        ("1", "0x10", "is not a number"),
        ("1", "9" * 25, ("1", "9" * 25)),
        ("1.5", "oops", "is not a number"),
        ("", "word", (None, "word")),
        ("NA", "2", (None, 2)),
        ("2024-01-02", "2024-01-02 03:00", (datetime(2024, 1, 2), datetime(2024, 1, 2, 3))),
        ("2024-01-02", "2024-02-30", "is not a date"),
        ("01/02/2024", "01/13/2024", (date(2024, 1, 2), date(2024, 1, 13))),
        ("1.234", "1.234,5", (1234.0, 1234.5)),
    ],
)
def test_a_late_surprise_gives_the_whole_files_type_or_its_line(usual, late, expected, monkeypatch):
    monkeypatch.setattr(inputs, "BLOCK_BYTES", 20_000)
    text = "a;b\n" + f"{usual};x\n" * 30_000 + f"{late};x\n"
    if isinstance(expected, str):
        with pytest.raises(FlowFault, match=f'line 30002: "{late}" in column "a" {expected}'):
            read(text)
    else:
        column = read(text)["a"]
        assert_same((column[0], column[-1], len(column)), (*expected, 30_001))


CELLS = [
    ["1", "-20", "300", "0"],
    ["1.5", "-0.25", "3", "1e3", "0.1234567890123456789"],
    ['"1,5"', '"-0,25"', "3"],
    ["2024-01-02", "1999-12-31"],
    ["2024-01-02 03:04:05", "2024-01-02T03:04:05.25"],
    ["2024-01-02T03:04:05Z", "2024-01-02 03:04+02:00"],
    ["13.01.2024 03:04", "02.01.2024 23:59:59", "2 Jan 2024 3:04"],
    ["true", "FALSE"],
    ["a", "é", '"b,\nc"', '" d "', '"e ""f"""', "'=1", 'g"h', 'i "j"'],
]
ODD_CELLS = [
    "",
    " ",
    '""',
    "NA",
    "nan",
    "inf",
    "007",
    "-007",
    "+5",
    " 7 ",
    "0x1F",
    "1.",
    ".5",
    "1e999",
    "9007199254740993",
]
ODD_CELLS += [
    "2024-01-02T03",
    "0000-01-01",
    "2024-01-02 24:00",
    "2024-01-02 03:04:05.1234567",
    " x",
    ' "y"',
    '"z" ',
    "1_0",
    '"007"',
    " 007",
    "-0x1",
    "01.5",
    "infinity",
    "nan(1)",
    "02.01.2024 24:00",
    "2024-01-02 03 04:05",
]
JSON_CELLS = [[1, -20], [1.5, 3, 1e30], ["2024-01-02"], ["2024-01-02T03:04:05"], [True, False], ["a", "é\n", "1"]]
ODD_JSON_CELLS = [None, "", "NA", 2**53 + 1, 2**70, 0.5, [1], "e\u0301", "2024-01-02", math.nan]


def random_text(chance, is_json):
    usual, odd = (JSON_CELLS, ODD_JSON_CELLS) if is_json else (CELLS, ODD_CELLS)
    kinds = [(chance.choice(usual), chance.choice(odd)) for _ in range(chance.randint(1, 3))]
    rows = [[own if chance.random() < 0.03 else chance.choice(cells) for cells, own in kinds] for _ in range(40)]
    if is_json:
        return "".join(json.dumps(dict(zip("abc", row, strict=False))) + "\n" for row in rows)
    return chance.choice(["\n", "\r\n"]).join(map(",".join, [list("abc"[: len(kinds)]), *rows]))


@pytest.mark.parametrize("path", ["a.csv", "a.jsonl"])
def test_neither_the_blocks_nor_pyarrow_change_a_result(path, monkeypatch):
    def outcome(block_bytes, arrow_bytes):
        monkeypatch.setattr(inputs, "BLOCK_BYTES", block_bytes)
        monkeypatch.setattr(text_source, "ARROW_BLOCK_BYTES", arrow_bytes)
        try:
            return repr(tap(path))
        except FlowFault:
            return "refused"

    monkeypatch.setattr(text_source, "SAMPLE_ROWS", 5)
    refused = 0
    for seed in range(int(os.environ.get("OCTOFLOW_TEST_SEEDS", "150"))):
        chance = random.Random(seed)
        Path(path).write_text(random_text(chance, path != "a.csv"), newline="")
        expected = outcome(1 << 20, 1 << 20)
        refused += expected == "refused"
        assert outcome(chance.choice([30, 200, 5000]), 0) == expected, seed
    assert refused < seed * 0.7


def random_columns(rows):
    chance = np.random.default_rng(5)
    words = [None, "=1+1", "-a", "@b", "'+c", " d ", 'e,"f"\n', "007", "é", "\tg"]
    floats = chance.standard_normal(rows) * 10.0 ** chance.integers(-12, 25, rows)
    floats[:12] = [0, -0.0, np.nan, np.inf, -np.inf, 1e-7, 1e-6, 1e10, 123456789012, 1e15, 2.0**53, 5e-324]
    moments = chance.integers(-(10**15), 4 * 10**15, rows)
    present = chance.random(rows) < 0.7
    return {
        "=text": Column("text", chance.integers(0, len(words), rows).astype(np.uint32), None, words),
        "int": Column("int", chance.integers(-(2**63), 2**63 - 1, rows), present),
        "float": Column("float", np.where(present | (np.arange(rows) < 12), floats, np.nan)),
        "bool": Column("bool", chance.random(rows) < 0.5, present),
        "date": Column("date", moments - moments % (86_400 * 10**6), present),
        "time": Column("time", moments - moments % chance.choice([1, 10**6], rows), present),
    }


@pytest.mark.parametrize("path", ["a.csv", "a.tsv", "a.csv.gz", "a.jsonl", "a.parquet"])
def test_what_is_written_reads_back_and_does_not_depend_on_the_chunks(path, monkeypatch):
    columns = random_columns(1500)
    emit(path, list(columns), list(columns.values()), rows=100)
    by_python = Path(path).read_bytes()
    monkeypatch.setattr(sinks, "_IMPORT_CELLS", 0)
    emit(path, list(columns), list(columns.values()), rows=700)
    assert Path(path).read_bytes() == by_python
    assert tap(path) == {name: [plain(own.kind, value) for value in own.values()] for name, own in columns.items()}


def test_single_floats_are_written_alike_by_python_and_pyarrow():
    singles = Column("float", random_columns(3000)["float"].data.astype(np.float32))
    emit("few.csv", None, [singles], rows=100)
    emit("many.csv", None, [singles])
    assert Path("few.csv").read_text() == Path("many.csv").read_text()
    np.testing.assert_array_equal(np.loadtxt("many.csv", np.float32), singles.data)


def test_written_text_is_never_a_formula():
    columns = random_columns(200)
    emit("a.csv", ["=text", "int"], [columns["=text"], columns["int"]])
    with open("a.csv", newline="") as file:
        assert not [row for row in csv.reader(file) if row[0].lstrip(" ").startswith(tuple("=+-@\t"))]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_pandas_and_we_read_each_others_files(kind):
    chance, rows = np.random.default_rng(1), 3000
    frame = pd.DataFrame(
        {
            "n": chance.integers(-(10**12), 10**12, rows),
            "x": np.where(chance.random(rows) < 0.1, np.nan, chance.integers(0, 10**6, rows) / 64),
            "word": chance.choice(["a", "b,c", 'd"e', "f\ng"], rows),
            "flag": chance.random(rows) < 0.5,
        }
    )
    path = f"a.{kind}"
    if kind == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{kind}")(path, index=False)
    pd.testing.assert_frame_equal(pd.DataFrame(tap(path)), frame)
    codes, words = pd.factorize(frame.word)
    columns = [Column("int", frame.n.to_numpy()), Column("float", frame.x.to_numpy())]
    columns += [Column("text", codes + 1, None, [None, *words]), Column("bool", frame.flag.to_numpy())]
    emit(path, list(frame), columns)
    back = pd.read_json(path, lines=True) if kind == "jsonl" else getattr(pd, f"read_{kind}")(path)
    pd.testing.assert_frame_equal(back, frame)


def test_parquet_types():
    from decimal import Decimal

    columns = {
        "small": pa.array([1, None], pa.int8()),
        "money": pa.array([Decimal("0.10"), None], pa.decimal128(18, 2)),
        "kind": pa.array(["x", None]).dictionary_encode(),
        "list": pa.array([[1, 2], None]),
        "when": pa.array([1001, None], pa.timestamp("ns", "Europe/Paris")),
    }
    pyarrow.parquet.write_table(pa.table(columns), "a.parquet")
    with pytest.raises(FlowFault, match=r'column "when": .* cuts it to microseconds'):
        tap("a.parquet")
    found = tap("a.parquet", types={"when": "time"})
    assert_same([own[0] for own in found.values()], [1, 0.1, "x", "[1,2]", EPOCH + timedelta(microseconds=1)])
    assert_same(tap("a.parquet", columns=["small"]), [1.0, None])


@pytest.mark.parametrize("code", ["<f8", ">f4", "<i2", "u1", "?", "<f2"])
def test_npy_arrays(code, monkeypatch):
    monkeypatch.setattr(npy, "CHUNK_BYTES", 50)
    cube = np.arange(60).reshape(5, 3, 4).astype(code)
    for original in (cube, np.asfortranarray(cube), cube.ravel(), cube[:0]):
        np.save("a.npy", original)
        assert tap("a.npy") == original.tolist()
    emit("b.npy", None, [Column("float", cube.astype(np.float32))], rows=2)
    np.testing.assert_array_equal(np.load("b.npy"), cube.astype(np.float32), strict=True)


def test_npy_tables_and_refusals():
    columns = random_columns(20)
    emit("a.npy", ["float", "date"], [columns["float"], columns["date"]], rows=7)
    assert np.load("a.npy").dtype == [("float", "f8"), ("date", "M8[D]")]
    assert tap("a.npy")["date"] == [plain("date", value) for value in columns["date"].values()]
    with pytest.raises(FlowFault, match='column "n" has gaps'):
        emit("a.npy", ["n"], [columns["int"]])
    Path("a.npy").write_bytes(Path("a.npy").read_bytes()[:-1])
    with pytest.raises(FlowFault, match="is cut short"):
        tap("a.npy")
    np.save("a.npy", np.array([{}]))
    with pytest.raises(FlowFault, match="holds object"):
        tap("a.npy")


def test_appending_keeps_one_header():
    column = Column("int", np.array([1]))
    Path("a.csv").write_text("a,b\n0,0")
    emit("a.csv", ["a", "b"], [column, column], append=True)
    with pytest.raises(FlowFault, match="first line is not b,a"):
        emit("a.csv", ["b", "a"], [column, column], append=True)
    assert Path("a.csv").read_text() == "a,b\n0,0\n1,1\n"


@pytest.mark.parametrize(
    ("rows", "blocked", "loaded"), [(5, "", "[]"), (200_000, "", "['numpy', 'pyarrow']"), (200_000, "pyarrow", "[]")]
)
def test_heavy_packages_are_loaded_only_when_they_pay(rows, blocked, loaded):
    Path("a.csv").write_text("a,b\n" + "1.5,x\n" * rows)
    program = f"""if True:
        import sys
        sys.modules[{blocked!r}] = None
        from octoflow.permissions import Permissions
        from octoflow.services import Bridge
        print(len(Bridge(Permissions.from_grants(["read"]), []).call("read_csv", ["a.csv", {{}}])))
        print([name for name in ("numpy", "pyarrow", "pandas") if sys.modules.get(name)])"""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=environment)
    assert done.stdout.splitlines() == [str(rows), loaded], done.stderr
