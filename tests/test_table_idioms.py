"""What someone who knows pandas or SQL writes first: aliases, dates among text, `count`, and arguments in any order."""

import re
from pathlib import Path

import pandas as pd
import pytest
from module_harness import check_errors, check_values
from stdlib_harness import STDLIB
from tables_harness import check, random_frame, results

DAYS = pd.to_datetime(["2024-01-31", None, "2024-02-29", "2023-12-31", None, "2024-05-01"]).to_series(index=range(6))
FRAME = pd.DataFrame({"d": DAYS.dt.strftime("%F"), "k": [*"abaabb"], "s": ["u", None, None, "v", "w", None]})
SETUP = 'use dates\nlet t = given |> cast_types(d = "date")\n'


def test_an_alias_is_its_builtin_in_a_step():
    library = "".join(path.read_text() for path in (STDLIB / "series").glob("*.flow"))
    aliases = dict(re.findall(r"@builtin\((\w+)\)\s+fn (\w+)", library)) | {"to_float": "float", "to_str": "str"}
    assert "cumsum" in aliases
    steps = [
        f"t |> group_by(city) |> select(y = {name}(qty{', 3' * name.startswith('rolling')}))"
        for pair in aliases.items()
        for name in pair
    ]
    *found, drawn = results([*steps, "select(t, y = random_float())"], t=random_frame(1, 40))
    assert found[::2] == found[1::2]
    assert len(set(drawn["y"])) == 40


def test_agg_and_the_order_of_arguments():
    t = random_frame(2, 60).dropna(subset="city")
    groups = t.groupby("city", as_index=False).agg(n=("x", "size"), total=("x", "sum"))
    cases = {
        "t |> group_by(city) |> agg(n = count, total = sum(x), each = total / n)": groups.eval("each = total / n"),
        "t |> group_by(city) |> agg(each = sum(x) / count)": groups.eval("each = total / n")[["city", "each"]],
        "select(t, twice = 2 * x, id)": t.assign(twice=2 * t.x)[["twice", "id"]],
        "select(t, a = round(x, 2), b = round(qty * 7, -1))": pd.DataFrame(
            {"a": t.x.round(2), "b": (t.qty * 7.001).round(-1)}
        ),
        'table({"k": "a", "x": t.x, "n": 1})': t.assign(k="a", n=1)[["k", "x", "n"]],
        "table([first(t), last(t)])": t.iloc[[0, -1]],
    }
    check(cases, t=t)
    errors = {
        "agg(t, a = sum(x), b = nope)": 'no column "nope"; there is "x"$',
        "first(head(t, 0))": "empty",
        "last(head(t, 0))": "empty",
        "derive(t, y = smooth(x))": "annotated as an array",
    }
    check_errors('let t = table({"x": [1.5]})\nfn smooth(x)  return ema(x, 0.5)  end', errors)


def test_dates_stay_dates():
    dates = {
        'start_of(d, "month")': DAYS.dt.to_period("M").dt.start_time,
        "add_calendar(d, months=1)": DAYS + pd.DateOffset(months=1),
        "parse_time(str(d))": DAYS,
        'min(d, "2024-02-01")': DAYS.clip(upper="2024-02-01"),
        "to_date(min(d, float(d) - 86400))": DAYS - pd.Timedelta(days=1),
        "max(d, add_days(d, 1))": DAYS + pd.Timedelta(days=1),
    }
    cases = {f"str({step})": days.dt.strftime("%F") for step, days in dates.items()} | {
        'f"on {d}"': "on " + FRAME.d,
        'fmt"{d:>12}"': "  " + FRAME.d,
        "k + d": FRAME.k + FRAME.d,
        'diff_days(d, "2024-01-01")': (DAYS - pd.Timestamp("2024-01-01")).dt.days,
        'contains(["2024-02-29"], d) == true': DAYS == "2024-02-29",
    }
    check({f"select(t, y = {step})": y.to_frame("y") for step, y in cases.items()}, setup=SETUP, given=FRAME)


def test_a_function_of_the_program_is_not_taken_for_the_librarys():
    setup = 'fn start_of(x)  return x / 2  end\nlet t = table({"x": [3]}) |> derive(x = start_of(x))'
    check_values(setup, {"column_types(t)": {"x": "float"}})


@pytest.mark.parametrize("source", ['tap("t.csv")', 'tap("t.csv", chunk=2)'])
def test_text_and_dates_move_between_rows(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("t.csv", index=False)
    setup = f"""let t = {source} |> group_by(k)
        |> derive(a = lag(s), b = fill_forward(s), c = lag(d), e = fill_forward(d), f = running_max(d))
        emit(t, "out.csv")"""
    check_values(setup, {"last(t).b": "w", "first(t).k": "a"}, grants=["read", "write"])
    groups = FRAME.assign(d=DAYS).groupby("k")
    moved = {"a": groups.s.shift(), "b": groups.s.ffill(), "c": groups.d.shift(), "e": groups.d.ffill()}
    assert Path("out.csv").read_text() == FRAME.assign(**moved, f=groups.d.cummax()).to_csv(index=False)


def test_sql_sees_dates():
    setup = """use sqlite
        let db = sqlite_open(":memory:")
        let t = table({"d": ["2024-01-31", none, "2024-02-29"], "at": ["2024-01-31T10:00:00.5", "1969-01-01", none]})
          |> cast_types
        sqlite_write_table(db, "t", t)
        sqlite_execute(db, "CREATE TABLE u (a DATE, b DATE, c DATE)")
        sqlite_execute(db, "INSERT INTO u VALUES ('soon', 5, '2024-01-01 10:00')")"""
    expected = {
        "sqlite_value(db, \"SELECT count(*) FROM t WHERE d >= '2024-02-01'\")": 1,
        "sqlite_value(db, \"SELECT strftime('%m %H', at) FROM t\")": "01 10",
        'column_types(sqlite_table(db, "SELECT * FROM t"))': {"d": "date", "at": "time"},
        'sqlite_table(db, "SELECT * FROM t") == t': True,
        'column_types(sqlite_table(db, "SELECT * FROM u"))': {"a": "text", "b": "int", "c": "time"},
        'sqlite_execute_many(db, "DELETE FROM t WHERE d = :d", t)': 2,
    }
    check_values(setup, expected)
