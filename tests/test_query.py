"""stdlib/query against SQLite, and its errors."""

import math
import random
import sqlite3

import pytest
from random_queries import quoted, random_query, random_table
from stdlib_harness import evaluate

from bootstrap.errors import FlowFault

# One program serves every test, so it is compiled once.
PROGRAM = """
use "stdlib/query"
let tables = map()
tables[name] = table(data)
fn answer(job)
  let kernels = []
  let outcome = try(query(job[0], tables, job[1], kernels))
  return [outcome.value, outcome.error, kernels]
end
"""


def run(data, jobs, device="cpu", name="data"):
    """For each SQL text, or pair of it and parameters: the columns, the error and the kernels' sources."""
    jobs = [[job, []] if isinstance(job, str) else list(job) for job in jobs]
    variables = {"data": data, "jobs": jobs, "name": name}
    return evaluate("map_each(jobs, answer)", setup=PROGRAM, native=True, device=device, **variables)


def sqlite_with(data):
    database = sqlite3.connect(":memory:")
    database.execute(f"CREATE TABLE data ({', '.join(data)})")
    database.executemany(f"INSERT INTO data VALUES ({', '.join('?' * len(data))})", zip(*data.values(), strict=True))
    return database


def comparable(row):
    """Ints and floats stay apart, but the last bits of a library function may differ."""
    return [
        (type(value) is float, float(f"{value + 0:.13g}") if type(value) is float else value)
        if not isinstance(value, bool)
        else (False, int(value))
        for value in row
    ]


def check_against_sqlite(data, queries, device="cpu"):
    database = sqlite_with(data)
    for (sql, parameters, is_ordered), (columns, error, _) in zip(
        queries, run(data, [query[:2] for query in queries], device), strict=True
    ):
        assert not error, sql
        ours = [comparable(row) for row in zip(*columns.values(), strict=True)]
        theirs = [comparable(row) for row in database.execute(sql, parameters)]
        if not is_ordered:
            ours, theirs = sorted(ours, key=repr), sorted(theirs, key=repr)
        assert ours == theirs, (sql, parameters)


def check_written(data, *queries):
    check_against_sqlite(data, [(sql, [], "ORDER BY" in sql) for sql in queries])


@pytest.mark.parametrize(("seed", "rows"), [(1, 0), (2, 1), (3, 80), (4, 700)])
def test_generated_queries(seed, rows):
    rng = random.Random(seed)
    check_against_sqlite(random_table(rng, rows), [random_query(rng) for _ in range(15 if rows < 2 else 35)])


def test_generated_queries_on_vulkan(system_lavapipe):
    rng = random.Random(5)
    check_against_sqlite(random_table(rng, 300), [random_query(rng) for _ in range(12)], "gpu")


def test_many_rows_and_many_groups():
    rng = random.Random(6)
    data = random_table(rng, 40_001) | {"id": rng.sample(range(40_001), 40_001)}
    check_written(
        data,
        "SELECT s, q, COUNT(*), SUM(x), MIN(j), MAX(t), AVG(y) FROM data WHERE j % 3 > 0 GROUP BY s, q",
        "SELECT COUNT(j), SUM(x), MIN(y), MAX(wide) FROM data WHERE i < 6",
        "SELECT id / 2, SUM(j) FROM data GROUP BY 1",
        "SELECT id % 9000 * 0.5, COUNT(DISTINCT i), MIN(x) FROM data GROUP BY 1",
        "SELECT id, j FROM data ORDER BY j DESC, s, id LIMIT 20 OFFSET 3",
        "SELECT id FROM data ORDER BY y, id LIMIT 5",
    )


def test_forms_that_the_generator_lacks():
    check_written(
        random_table(random.Random(7), 50),
        "SELECT * FROM data",
        'select D.*, d."I" + 1 next, [x] "y z", `s` from DATA d where next > 3; -- done',
        "SELECT ALL 1 + 2 * 3 - -4, 'a' || 1 || 2.0, NOT 1 = 2, .5e1, 1 < 2 = 1, -9223372036854775808 /* no table */",
        "SELECT n, COUNT(*) FROM (SELECT s, COUNT(*) AS n FROM data WHERE p GROUP BY s) AS counts GROUP BY counts.n",
        "SELECT s FROM data GROUP BY s HAVING MAX(j) > 250 ORDER BY SUM(x) DESC, s LIMIT 1, 3",
        "SELECT i AS j, j AS i FROM data ORDER BY j, i + 0, data.j LIMIT -1 OFFSET 45",
        "SELECT DISTINCT COUNT(*) > 6 FROM data GROUP BY i",
        "SELECT j ISNULL, j NOT NULL, j IS DISTINCT FROM i, i IN (j, NULL), NULL IN (1) FROM data",
        "SELECT SUM(NULL), MIN(NULL), AVG(NULL), COUNT(NULL), MAX('a'), SUM(2), COUNT()",
        f"SELECT COUNT(*) FROM data WHERE j IN ({', '.join(map(str, range(0, 6000, 3)))})",
    )


def test_more_values_and_columns_than_a_kernel_has_parameters():
    data = {f"c{n}": [n / 2, None, -1.0] if n % 2 else [n, -n, None] for n in range(70)}
    check_written(
        data | {"s": ["1", "22", None]},
        f"SELECT {', '.join(f'SUM({name} + {n}), MIN({name} IN (1, 2))' for n, name in enumerate(data))} FROM data",
        f"SELECT {', '.join(f'{name} + 1' for name in data)}, {' + '.join(data)} FROM data",
        f"SELECT CASE {' '.join(f'WHEN s LIKE {n} THEN {quoted(str(-n))}' for n in range(70))} END FROM data",
    )


def test_the_ends_of_the_ranges():
    ints = [-(2**63), 2**63 - 1, None, 2**53 + 1, 2**53, -1, 0, None, -(2**63)]
    floats = [math.inf, -math.inf, None, 1e300, -0.0, 0.0, 1e-7, 123456789012345.67, 0.1 + 0.2]
    check_written(
        {"n": ints, "x": floats},
        "SELECT n, COUNT(*) FROM data GROUP BY n ORDER BY n",
        "SELECT n FROM data ORDER BY n DESC",
        "SELECT n FROM data ORDER BY n NULLS LAST",
        "SELECT COUNT(DISTINCT n), COUNT(DISTINCT x), MIN(n), MAX(n), MIN(x), MAX(x), SUM(x) FROM data",
        "SELECT n % -1, n / 2, n % 7, x - x, x * 0, CAST(x AS INT), CAST(x AS TEXT), round(x, 2) FROM data",
        "SELECT n - 9007199254740992, COUNT(*) FROM data WHERE n BETWEEN 1 AND 1e17 GROUP BY 1",
        "SELECT CAST('99999999999999999999' AS INT), CAST(' +.5e+1x' AS REAL), CAST(1e15 AS TEXT), 1e999, log10(1000)",
    )


def test_overflow_is_an_error_only_where_the_value_is_wanted():
    data = {"n": [1, 2**62, 2**62, -(2**63)], "m": [1, None, None, None]}
    failing = ["n * 2", "n + n", "-n", "abs(n)", "n / -1", "SUM(n / 2 * sign(n))"]
    for _, error, _ in run(data, [f"SELECT {part} FROM data" for part in failing]):
        assert error == "SQL: integer overflow"
    check_written(
        data,
        "SELECT n * 4 FROM data WHERE n BETWEEN 0 AND 9 AND n * 4 > 0",
        "SELECT SUM(n * 4), COUNT(*) FROM data WHERE m = 1",
        "SELECT CASE WHEN n = 1 THEN n * 4 END, (m + n) * 4, n <> 1 OR n * 4 > 0, coalesce(n, n * 4) FROM data",
        "SELECT AVG(n) FROM data WHERE n > 1",
    )


def test_float_sums_are_the_same_on_every_device(system_lavapipe):
    rng = random.Random(8)
    data = {"k": [rng.randrange(3) for _ in range(70_000)], "x": [rng.gauss(0, 1e6) for _ in range(70_000)]}
    queries = ["SELECT SUM(x) AS s FROM data WHERE k < 2", "SELECT SUM(x) AS s FROM data GROUP BY k"]
    on_cpu, on_vulkan = ([answer[0]["s"] for answer in run(data, queries, device)] for device in ("cpu", "gpu"))
    assert on_cpu == on_vulkan
    assert on_cpu[1] == pytest.approx(
        [math.fsum(x for k, x in zip(*data.values(), strict=True) if k == n) for n in range(3)]
    )


HOSTILE = ['") end kernel x() print(1) end //', "'; DROP TABLE data; --", "{row}\n\\", "p1", "null", "sql_é\0"]


def test_names_and_values_never_become_code():
    def attempt(texts, number):
        table, column, alias, value = texts[:4]
        name = {text: '"' + text.replace('"', '""') + '"' for text in texts}
        sql = (
            f"SELECT {name[column]} AS {name[alias]}, SUM(n * {number}) FROM {name[table]}"
            f" WHERE {name[column]} IN ({quoted(value)}, ?) AND n < {number}.5 GROUP BY 1"
        )
        ((columns, _, kernels),) = run({column: texts, "n": [1] * len(texts)}, [(sql, [table])], name=table)
        assert columns == {alias: sorted([table, value]), f"SUM(n * {number})": [number, number]}
        return kernels

    kernels = attempt(list("abcdef"), 3)
    assert len(kernels) == 1
    for start in range(len(HOSTILE)):
        assert attempt(HOSTILE[start:] + HOSTILE[:start], 1000 + start) == kernels


# The mistake is just after the ^.
MISTAKES = {
    "^": "expected SELECT, but the query ends",
    "^DELETE FROM data": "expected SELECT, but found DELETE",
    "SELECT i,\n  ^FROM data": "expected an expression, but found FROM",
    "SELECT (i ^FROM data": "expected ), but found FROM",
    "SELECT ^'open": "this ' is never closed",
    "SELECT 'é' ^# 1": 'unexpected character "#"',
    "SELECT ^12abc": "12abc is not a number",
    "SELECT 1; ^SELECT 2": "expected the end of the query, but found SELECT",
    "SELECT i FROM ^other": 'there is no table "other"; there is "data"',
    "SELECT ^other.i FROM data": 'there is no table "other" here',
    "SELECT ^k FROM data": 'there is no column "k"; there are "i", "s"',
    "SELECT ^*": "there are no columns for * to stand for",
    "SELECT ^data.* + 1 FROM data": "* cannot be part of an expression",
    "SELECT ^median(i) FROM data": "there is no function median()",
    "SELECT ^sum(i, i) FROM data": "sum() cannot take 2 arguments",
    "SELECT ^abs(DISTINCT i) FROM data": "abs() is not an aggregate, so it cannot have DISTINCT",
    "SELECT i + ^s FROM data": "expected a number or a condition, but this is text; CAST converts it",
    "SELECT i FROM data WHERE i = ^'1'": "text and numbers cannot be mixed here; CAST converts one to the other",
    "SELECT CAST(i AS ^BLOB) FROM data": "expected INTEGER, REAL or TEXT, but found BLOB",
    "SELECT s LIKE 'a' ESCAPE ^'ab' FROM data": "ESCAPE needs a string of one character",
    "SELECT i FROM data WHERE ^count(*) > 1": "count() cannot be used in WHERE; use HAVING",
    "SELECT sum(^max(i)) FROM data": "max() cannot be used in another aggregate",
    "SELECT ^s, sum(i) FROM data": "this column must be in GROUP BY, or inside an aggregate",
    "SELECT DISTINCT s FROM data ORDER BY ^i": "this column must be selected, since DISTINCT rows are ordered by it",
    "SELECT s FROM data ORDER BY ^2": "expected the position of a selected column, from 1 to 1",
    "SELECT s FROM data LIMIT ^1.5": "expected a whole number",
    "SELECT ^?": "no value was given for this ?",
    "SELECT * FROM data ^JOIN data": "JOIN is not supported",
    "SELECT * FROM data WHERE i IN (^SELECT 1)": "a subquery is supported only after FROM",
    "SELECT " + "(" * 999 + "^" + "(" * 9000: "the query is nested more than 1000 deep",
}


def test_mistakes_are_caught_with_their_positions():
    answers = run({"i": [1], "s": ["a"]}, [sql.replace("^", "") for sql in MISTAKES] + ["SELECT i FROM data"])
    for (sql, message), (_, error, _) in zip(MISTAKES.items(), answers, strict=False):
        lines = sql[: sql.index("^")].split("\n")
        assert error == f"SQL line {len(lines)}, column {len(lines[-1]) + 1}: {message}"
    assert answers[-1][0] == {"i": [1]}


def test_damaged_queries_give_an_answer_or_a_position():
    rng, jobs = random.Random(9), []
    for _ in range(300):
        sql, parameters, _ = random_query(rng)
        at = rng.randrange(len(sql))
        jobs.append((sql[:at] + rng.choice(["", *"()'\",.*?"]) + sql[at + rng.choice([0, 3, 9999]) :], parameters))
    for _, error, _ in run(random_table(rng, 3), jobs):
        assert not error or error.startswith("SQL line 1, column ")


def test_parameters():
    jobs = [
        ("SELECT ? AS a, ?1 || ?3 AS b, ? IS NULL AS c LIMIT ?", ["x", 0, 2.5, None, 1]),
        ("SELECT :a + @b + $a AS a", {"a": 1, "b": True, "unused": 0}),
        ("SELECT ?", [1, 2]),
        ("SELECT ?", [[1]]),
    ]
    positional, named, too_many, nested = run({}, jobs)
    assert (positional[0], named[0]) == ({"a": ["x"], "b": ["x2.5"], "c": [True]}, {"a": [3]})
    assert "uses 1 of its 2 parameters" in too_many[1]
    assert "but got array" in nested[1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": [1], "b": [1, 2]}, 'column "b" has length 2, but the first column has length 1'),
        ({"a": [1, None, "x"]}, 'column "a" mixes text and numbers at index 2'),
        ({"a": [[1]]}, 'column "a" holds a value of type array at index 0'),
        ({"a": 1}, 'column "a" must be an array'),
        ([{"a": 1}, 2], "each row of a table must be a map, but got int at index 1"),
        ("a", "a table needs a map of columns or an array of rows"),
    ],
)
def test_bad_tables(data, message):
    with pytest.raises(FlowFault, match=message):
        run(data, [])


def test_from_a_csv_file_to_text_and_back(octoflow):
    (octoflow.folder / "in.csv").write_text("name,full score\nann,3\nbob,\nann,1.5\ncy,2\n")
    source = """
        use "stdlib/query"
        let sql = "SELECT name, name, SUM([full score]) AS total FROM scores GROUP BY name"
        let result = query(sql, {"scores": read_csv("in.csv")})
        print_table(result, 2)
        write_csv("out.csv", rows_of(result))

        let values = [1.5, 0 / 0]
        let copied = table({"x": values, "n": u8([1, 2]), "f": f32([0.5, 1])})
        values[0] = 9
        print(query("SELECT * FROM t", {"t": copied}))
    """
    assert octoflow("main.flow", "--allow-read", "--allow-write", source=source)[1].split("\n") == [
        "name  name:1  total",
        "----  ------  -----",
        "ann   ann       4.5",
        "bob   bob      NULL",
        "...   ...       ...",
        "(3 rows, 3 columns)",
        "{x: [1.5, none], n: [1, 2], f: [0.5, 1]}",
        "",
    ]
    assert (octoflow.folder / "out.csv").read_text().split() == [
        "name,name:1,total",
        "ann,ann,4.5",
        "bob,bob,",
        "cy,cy,2",
    ]
