"""The sqlite module, against Python's sqlite3, and under permissions."""

import os
import random
import signal
import sqlite3
import struct
import time
from contextlib import closing
from pathlib import Path

import pytest
from module_harness import both_ways, check_errors, check_values
from stdlib_harness import evaluate, loaded
from tables_harness import as_lists, random_frame

from bootstrap.errors import FlowFault
from octoflow.machine.runner import Interrupted
from octoflow.permissions import Permissions
from octoflow.services import Bridge

INSIDE = ["read=inside", "write=inside"]
OPEN = 'use sqlite  let db = sqlite_open("inside/a.db")\n'
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"


def theirs(sql, path="inside/a.db"):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(sql).fetchall()


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("inside", "outside"):
        os.mkdir(folder)
        theirs("CREATE TABLE t (a UNIQUE, b)", f"{folder}/a.db")


def outside():
    return {path.name: path.read_bytes() for path in Path("outside").iterdir()}


@both_ways
def test_values_go_in_and_come_out(native):
    rng = random.Random(1)
    values = [None, 0, -(2**63), 2**63 - 1, 0.1, "", "é\0'); DROP TABLE t; --", b"", b"\0\xff"]
    rows = [[number, rng.choice(values)] for number in range(3000)]
    expected = {
        'sqlite_execute_many(db, "INSERT INTO t VALUES (?, ?)", rows)': 3000,
        'sqlite_rows(db, "SELECT * FROM t")': [{"a": a, "b": b} for a, b in rows],
        'sqlite_execute(db, "INSERT INTO t VALUES (:a, :b)", {"b": true, "a": "x"})': {"count": 1, "last_id": 3001},
        'sqlite_execute_many(db, "INSERT INTO t VALUES (:a, :b)", [Pair("y", 0 / 0)])': 1,
        'sqlite_execute_many(db, "INSERT INTO t VALUES (?, ?)", [])': 0,
        'sqlite_value(db, "SELECT a FROM t WHERE a > ?", [6])': 7,
        'sqlite_value(db, "SELECT a FROM t WHERE 0")': None,
        'sqlite_rows(db, "SELECT a FROM t WHERE 0; -- nothing")': [],
        'sqlite_execute(db, "CREATE TABLE u (a); DROP TABLE u; VACUUM").count': 0,
    }
    check_values(OPEN + "struct Pair(a, b)", expected, native, grants=INSIDE, rows=rows)
    assert theirs("SELECT * FROM t") == [*map(tuple, rows), ("x", 1), ("y", None)]


def test_tables_go_in_and_come_out():
    columns = as_lists(random_frame(1, 2500).rename(columns={"x": 'odd "name"; --'}))
    setup = """let t = table(columns)
        sqlite_write_table(db, "t", t, if_exists="replace")
        sqlite_write_table(db, "a b", head(t, 2))
        sqlite_write_table(db, "a b", head(t, 1) |> select(qty, id), "append")"""
    expected = {
        'sqlite_table(db, "SELECT * FROM t") == t': True,
        'column_names(sqlite_table(db, "SELECT id, city FROM t WHERE 0"))': ["id", "city"],
        'sqlite_execute_many(db, "UPDATE t SET city = :city WHERE id = :id", head(t, 3))': 3,
        'try(sqlite_write_table(db, "t", t)).ok': False,
    }
    check_values(OPEN + setup, expected, grants=INSIDE, columns=columns)
    assert theirs("SELECT * FROM t") == list(zip(*columns.values(), strict=True))
    assert theirs('SELECT id FROM "a b"') == [(columns["id"][row],) for row in (0, 1, 0)]


@both_ways
def test_transactions(native):
    setup = """
        fn put(n)  return sqlite_execute(db, "INSERT INTO t VALUES (?, 0)", [n]).count  end
        fn partly()  put(4)  try(sqlite_transaction(db, fn() put(5) + put(4) end))  put(6)  end
        sqlite_execute(db, "CREATE TABLE child (a REFERENCES t (a) DEFERRABLE INITIALLY DEFERRED)")"""
    patterns = {
        "sqlite_transaction(db, fn() put(1) end)": "^$",
        'sqlite_transaction(db, fn() [put(2), panic("mine")] end)': "^mine$",
        'sqlite_execute_many(db, "INSERT INTO t VALUES (?, 0)", map_each(range(5000, 0, -1), fn(n) [n] end))': "UNIQUE",
        'sqlite_execute_many(db, "INSERT OR ROLLBACK INTO t VALUES (?, 0)", [[3], [3]])': "UNIQUE",
        "sqlite_transaction(db, partly)": "^$",
        'sqlite_transaction(db, fn() [put(7), sqlite_execute(db, "INSERT INTO child VALUES (9)")] end)': "FOREIGN KEY",
        '[sqlite_execute(db, "BEGIN"), put(8), sqlite_close(db)]': "^$",
    }
    check_errors(OPEN + setup, patterns, native, grants=INSIDE)
    assert theirs("SELECT a FROM t ORDER BY a") == [(1,), (4,), (6,)]


def test_mistakes():
    Path("inside/text").write_text("not a database, but long enough to be taken for one" * 9)
    patterns = {
        'sqlite_rows(db, "SELEC 1")': "syntax error",
        r'sqlite_rows(db, "SELECT \"c\" FROM t")': "no such column",
        'sqlite_rows(db, "SELECT ?, ?", [1])': "2.*1",
        'sqlite_rows(db, "SELECT :a", {"b": 1})': "no value for the parameter a",
        'sqlite_rows(db, "SELECT ?", "a")': "an array or a map",
        'sqlite_rows(db, "SELECT ?", [[1]])': "a parameter must be",
        'sqlite_rows(db, "SELECT ?", [u64(-1)])': "64 bits",
        'sqlite_rows(db, "SELECT 1 AS a, 2 AS a")': 'two columns named "a"',
        'sqlite_rows(db, "SELECT 1; SELECT 2")': "only one statement",
        r'sqlite_rows(db, "SELECT 1\0; SELECT 2")': "null",
        "sqlite_rows(db, \"SELECT CAST(x'ff' AS TEXT)\")": "not UTF-8",
        'sqlite_open("inside/text")': "not a database.*inside/text",
        'sqlite_open("inside/none.db", read_only=true)': "No such file",
        'sqlite_open("inside/none/a.db")': "No such file",
        'sqlite_execute(sqlite_open("inside/a.db", true), "DELETE FROM t")': "readonly",
        'sqlite_execute(db, "BEGIN IMMEDIATE")': "^$",
        'sqlite_execute(sqlite_open(db.path, wait=0.02), "DELETE FROM t")': "locked",
        '[sqlite_close(db), sqlite_rows(db, "SELECT 1")]': "is closed",
    }
    check_errors(OPEN, patterns, grants=INSIDE)


def test_no_statement_reaches_a_file_that_is_not_allowed():
    for name, target in {"link.db": "a.db", "dangling.db": "new.db", "b.db-journal": "journal"}.items():
        os.symlink(f"../outside/{target}", f"inside/{name}")
    os.symlink("a.db", "inside/alias.db")
    before, denied = outside(), "permission denied"
    statements = {
        "ATTACH 'outside/a.db' AS o": denied,
        "ATTACH 'outside/' || 'new.db' AS o": denied,
        "ATTACH 'inside/link.db' AS o": denied,
        "ATTACH 'file:outside/a.db?vfs=unix' AS o": "not authorized",
        "ATTACH 'file:' || 'outside/a.db?vfs=unix' AS o": denied,
        "VACUUM INTO 'outside/new.db'": denied,
        "VACUUM INTO 'inside/dangling.db'": denied,
        "VACUUM INTO 'file:outside/new.db?vfs=unix'": "not authorized|denied",
        "PRAGMA Temp_Store_Directory = 'outside'": "not authorized",
        "SELECT load_extension('outside/a')": "not authorized",
        "VACUUM INTO 'inside/copy.db'; ATTACH 'inside/copy.db' AS c; BEGIN; INSERT INTO c.t VALUES (1, 2);"
        "INSERT INTO main.t VALUES (1, 2); COMMIT": "^$",
    }
    patterns = {f'sqlite_execute(db, "{sql}")': pattern for sql, pattern in statements.items()} | {
        'sqlite_open("inside/link.db", true)': denied,
        'sqlite_execute(sqlite_open("inside/alias.db"), "DELETE FROM t")': "^$",
        'sqlite_open("inside/../outside/a.db")': denied,
        'sqlite_open("file:outside/a.db")': "URI",
        'sqlite_execute(sqlite_open("inside/b.db"), "CREATE TABLE t (a)")': denied,
        'sqlite_execute(sqlite_open(":memory:"), "ATTACH ? AS o", ["outside/a.db"])': denied,
    }
    check_errors(OPEN, patterns, grants=INSIDE)
    assert outside() == before
    assert theirs("SELECT * FROM t", "inside/copy.db") == [(1, 2)]


def test_journals_need_permission():
    theirs("PRAGMA journal_mode = WAL", "outside/a.db")
    before = outside()
    patterns = {
        'sqlite_rows(sqlite_open("inside/a.db", true), "SELECT * FROM t")': "^$",
        'sqlite_execute(sqlite_open("inside/a.db"), "INSERT INTO t VALUES (1, 2)")': "a.db-journal.*allow their folder",
        'sqlite_open("outside/a.db", true)': "writing .*a.db-wal",
        'sqlite_execute(sqlite_open("inside/a.db", true), "VACUUM INTO \'outside/b.db\'")': "writing .*b.db",
    }
    check_errors("use sqlite", patterns, grants=["read=inside/a.db", "write=inside/a.db", "read=outside"])
    assert (outside(), os.listdir("inside")) == (before, ["a.db"])
    changed = 'sqlite_execute(sqlite_open("outside/a.db"), "INSERT INTO t VALUES (1, 2)").count'
    check_values("use sqlite", {changed: 1}, grants=["read=outside", "write=outside"])


def test_a_journal_cannot_name_a_file_to_delete():
    """SQLite deletes the super-journal that a journal names, once it has rolled that back."""
    victim = Path("outside/a.db-mj0123459AB")
    victim.write_bytes(b"kept")
    magic, name = bytes.fromhex("d9d505f920a163d7"), bytes(victim.resolve())
    header = (magic + struct.pack(">5I", 0, 0, 3, 512, 4096)).ljust(512, b"\0")
    trailer = struct.pack(">I", 262145) + name + struct.pack(">2I", len(name), sum(name)) + magic
    Path("inside/a.db-journal").write_bytes(header + trailer)
    check_errors("use sqlite", {'sqlite_open("inside/a.db")': "permission denied.*-mj0"}, grants=INSIDE)
    assert victim.read_bytes() == b"kept"


def test_a_long_query_is_really_stopped_and_a_large_one_meets_the_memory_limit():
    program = 'use sqlite  sqlite_rows(sqlite_open(":memory:"), "{}")'
    with loaded(program.format(ENDLESS.format("max(i)")), Bridge(Permissions(), []), len) as (machine, unit):
        for _ in range(2):  # the second run is refused if the first is still at work
            with pytest.raises(Interrupted):
                machine.run(unit, timeout=0.3)
    source = program.format(ENDLESS.format("zeroblob(10000)"))
    with loaded(source, Bridge(Permissions(), []), len, max_memory=32 << 20) as (machine, unit):  # noqa: SIM117
        with pytest.raises(FlowFault, match="out of memory"):
            machine.run(unit, timeout=60)


@pytest.mark.parametrize("way", [[], ["--bootstrap"]])
def test_ctrl_c_and_timeout_end_a_query(octoflow, way):
    source = f"""use sqlite  let db = sqlite_open(":memory:")  print("ready")  sleep(0)
        print(try(sqlite_value(db, "{ENDLESS.format("max(i)")}")))"""
    with octoflow.start("main.flow", *way, source=source) as process:
        process.stdout.readline()
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        try:
            assert (process.wait(20), process.stdout.read()) == (130, "")
        finally:
            process.kill()
    status, _, errors = octoflow("main.flow", *way, "--timeout", "1")
    assert (status, "timed out" in errors) == (1, True)


def test_lost_connections_are_closed():
    setup = 'use sqlite  for i in range(1500)  sqlite_open("inside/a.db")  end'
    assert evaluate('len(list_dir("/proc/self/fd"))', setup=setup, native=True, grants=["read", "write"]) < 500
