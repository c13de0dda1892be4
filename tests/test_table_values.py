"""Tables as values, the names in their steps, their printing and their errors."""

import pytest
from stdlib_harness import evaluate

from octoflow.compiler import CompileError, Request

SALES = """
let t = table({
  "city": ["Oslo", "Rome", none], "price": [3.5, 2.25, none], "qty": [9007199254740993, none, 3],
  "unit cost": [1, 2, 3],
})
"""


def value(expression, setup=""):
    return evaluate(expression, setup=SALES + setup, native=True)


def test_columns_and_rows():
    setup = """
        let visited = []
        for row in t push(visited, row.city) end
        let named = table({"rows": [1], "names": [2], "PRICE": [3]})
    """
    found = value('[len(t), t.qty, t["unit cost"], t[1], visited, named.rows, named.names, named.price]', setup)
    second = {"city": "Rome", "price": 2.25, "qty": None, "unit cost": 2}
    assert found == [3, [2**53 + 1, None, 3], [1, 2, 3], second, ["Oslo", "Rome", None], [1], [2], [3]]


def test_equality_and_round_trips():
    same = "[t == clone(t), t == table(rows_of(t)), t == table(columns_of(t)), t == (t |> sort(city))]"
    different = "[t == (t |> head(2)), t == (t |> rename(town = city)), t == (t |> fill_null(0)), t == rows_of(t)]"
    assert value(f"[{same}, {different}]") == [[True] * 4, [False] * 4]


@pytest.mark.parametrize("rows", [3, 100_000])
def test_a_write_changes_one_table_only(rows):
    setup = f"""
        let source = float(range({rows}))
        let a = table({{"x": source, "s": array_new({rows}, "k")}})
        let before = a |> derive(y = x * 2)
        source[1] = -1
        let xs = a.x
        let after = a |> select(x)
        xs[0] = 7
        a.s[2] = "new"
        a.flag = true
        a["y z"] = a.x * 3
    """
    found = value('[a[0], a.x[1], before[0], after[0], rows_of(a |> filter(s == "new") |> select(x))]', setup)
    assert found == [{"x": 7, "s": "k", "flag": True, "y z": 21}, 1, {"x": 0, "s": "k", "y": 0}, {"x": 0}, [{"x": 2}]]


def test_what_a_name_means():
    setup = """
        enum Side(Buy, Sell)
        let city = "Lima"
        let least = 1
        let price = t |> filter(price > least && city != none)
        fn above(u, bound) return map_each([u], fn(v) v |> filter(price > bound) end)[0] end
        let halve = fn(x) x / 2 end
        let loose: any = [3, 1, 2]
        fn is_odd(n) return n % 2 end
    """
    cases = {
        "len(price)": 2,
        "above(t, 3).city": ["Oslo"],
        '(t |> select(h = halve(col("unit cost")))).h': [0.5, 1, 1.5],
        "(t |> filter(price >= max((t |> drop_null(price) |> filter(price < 3)).price))).city": ["Oslo", "Rome"],
        'len(table({"side": [Buy, Sell, Buy]}) |> filter(side == Buy))': 2,
        '[filter(loose, is_odd), filter(loose, loose > 1), map_each([loose], sort), join(loose, "")]': [
            [3, 1],
            [3, 2],
            [[1, 2, 3]],
            "312",
        ],
        "[rank([3, 1, 3]), drop_null([1, none]), fill_null([1, none], 0), head(range(9), 2)]": [
            [2.5, 1, 2.5],
            [1],
            [1, 0],
            [0, 1],
        ],
    }
    assert value(f"[{', '.join(cases)}]", setup) == list(cases.values())


def test_a_function_value_with_defaults_and_a_lambda():
    setup = "fn scaled(xs, k = 2, b = 0) return map_each(xs, fn(x) x * k + b end) end  let f = scaled"
    assert value("[f([1]), f([1], 3), f([1], 3, 1)]", setup) == [[2], [3], [4]]


def test_count_can_be_named():
    step = "concat(t, head(t, 1)) |> group_by(city) |> agg(n = count, half = count / 2, total = sum(price))"
    found = value(f"columns_of({step})")
    assert (found["n"], found["half"]) == ([2, 1, 1], [1, 0.5, 0.5])


def test_a_call_with_effects_is_made_for_each_row():
    setup = """use random  let g = generator(1)  let h = clone(g)  var calls = 0  let stack = [1, 2, 3, 4]
        let u = table({"c": ["a", "a", none, "a"], "x": [1, 2, 3, 4]})
        fn next()  calls += 1  return calls  end
        fn from_start(step)  calls = 0  return step().y  end
        fn tagged(text)  return f"{text}{next()}"  end
        fn roll()  return random_uniform(g)  end
        fn pair()  return [next(), 10]  end
        fn column()  return range(4) + next()  end
        fn chosen()  return held()  end
        fn weight()  next()  return 1  end
        let held = next"""
    expected = {
        "next()": [1, 2, 3, 4],
        "chosen()": [1, 2, 3, 4],
        "tagged(c)": ["a1", "a2", None, "a3"],
        "if x > 2 then next() else 0": [0, 0, 1, 2],
        "if x > 9 then next() else calls": [0, 0, 0, 0],
        "sum(pair())": [11, 12, 13, 14],
        "reduce([0], 0, fn(a, b) next() end)": [1, 2, 3, 4],
        "column()": [1, 2, 3, 4],
        "ema(x, weight())": [1, 2, 3, 4],
        "pop(stack)": [4, 3, 2, 1],
    }
    steps = ", ".join(f"from_start(fn() derive(u, y = {each}) end)" for each in expected)
    draws = "[derive(u, y = roll()).y, derive(u, y = random_uniforms(g, 4)).y] == [some(), some()]"
    found = value(f"[{steps}, {draws}]", setup + "  fn some()  return random_uniforms(h, 4)  end")
    assert found == [*expected.values(), True]


def test_evident_types():
    data = '{"id": ["007", "1"], "n": ["1", " "], "x": ["1.5", "2"], "ok": ["True", "false"], "on": ["2024-02-29", ""]}'
    types = {"id": "text", "n": "int", "x": "float", "ok": "bool", "on": "date"}
    assert value(f"table({data}) |> cast_types |> column_types") == types


def test_printing(snapshot):
    tables = [
        "t",
        't |> group_by(city) |> derive(when = "2024-02-29T10:30", tiny = price / 1e9, third = price / 3)'
        " |> cast_types(when = time)",
        'table({"a\\tb": [chr(27) + "[2J", "東京", "line\\nbreak", chr(0x202E) + "x", repeat("long ", 20)],'
        ' "n": range(5)})',
        'table({"n": range(1000)})',
        "table(reduce(range(40), map(), widened)) |> filter(false)",
    ]
    setup = 'fn widened(columns, n) columns[f"column {n}"] = [n] return columns end'
    assert "\n\n".join(value(f"map_each([{', '.join(tables)}], str)", setup)) == snapshot


LISTED = '; there are "city", "price", "qty", "unit cost"'
MISTAKES = {
    "t.prise": f'there is no column "prise" (did you mean "price"?){LISTED}',
    "t |> filter(qtty > 1)": f'there is no column "qtty" (did you mean "qty"?){LISTED}',
    "t |> filter(count > 1)": f'there is no column "count"{LISTED}',
    "t |> agg(sum(time))": f'there is no column "time"{LISTED}',
    't |> sort("town")': f'there is no column "town"{LISTED}',
    "t |> filter(city == 7)": 'cannot apply == to a number and column "city", which is text; cast_types converts it',
    "t |> agg(mean(city))": 'mean needs numbers, but column "city" is text',
    "t |> agg(x = price + 1)": 'in agg, column "price" must be inside an aggregate',
    "t |> agg(avg)": 'there is no aggregate "avg"',
    "t |> derive(z = qty * qty)": "integer overflow",
    "t |> derive(z = [1, 2])": "an array of length 2 cannot be a column of a table with 3 rows",
    "t |> derive(price * 2)": "derive needs a name for each column",
    "t |> rename(qty = price)": 'there would be two columns named "qty"',
    "t |> fill_null(city = 0)": 'column "city" is text, so it cannot hold 0',
    "t |> cast_types(city = int)": 'column "city" cannot become int: cannot convert Oslo to int',
    "t |> cast_types(qty = i32)": 'column "qty" cannot become i32: 9007199254740993 in row 0 is out of range',
    "t |> join(t, city == qty)": 'cannot join "city", which is text, with "qty", which is int',
    't |> join(t, city, how = "full")': 'how cannot be "full"',
    "many |> join(many, k)": "this join would have 10000000000 rows",
    "concat(t, t) |> pivot(city, qty, price)": "pivot found several rows for",
    "concat(t, t |> derive(city = 1))": 'column "city" is text in one table and int in another',
    "t |> agg(s = sum(price), n = cuont)": 'there is no column "cuont"; there are "city"',
    "t |> agg(s = sum(price), n = mean + 1)": 'there is no column "mean"',
    "t |> agg(n = mean)": "in agg, mean needs a column if it is given a name, as in n = mean(price)",
    "t |> agg(n = max(city) * 2)": "cannot apply * to a number and a result, which is text",
    "select({}, a)": "select needs a table, but got map",
    "sum(t)": "expected array, got a table",
    "t[3]": "row 3 is out of bounds for a table of 3 rows",
}


def test_mistakes():
    attempts = ", ".join(f"try({step}).error" for step in MISTAKES)
    errors = value(f"[{attempts}]", 'let many = table({"k": array_new(100000, 1)})')
    assert [error[: len(start)] for error, start in zip(errors, MISTAKES.values(), strict=True)] == [*MISTAKES.values()]


@pytest.mark.parametrize(
    ("source", "code"),
    [
        ("print(filter([1, 2], is_evn))", "unknown-variable"),
        ("print(sort([1, 2], fn(a, b) a - b end))", "not-a-table"),
        ("print(table([]) |> derive(a = nothing(b)))", "unknown-function"),
        ("print(table([]) |> filter(fn(row) price end))", "unknown-variable"),
        ("print(count())", "argument-count"),
    ],
)
def test_compile_errors(compiler, source, code):
    with pytest.raises(CompileError, match=code):
        compiler.compile(Request("main.flow", text=source, emit="check"))
