"""The steps of tables against pandas."""

import random
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from tables_harness import as_lists, check, random_frame, results

OWN = """
let limit = 18
let names = ["city", "qty"]
fn band(p, edge = 20, word = "high")
  return if p > edge then word else "low"
end
stage squash(v) return v / (1 + abs(v)) end
fn spread(values) return max(values) - min(values) end
fn centred(values: [float]) return values - mean(values) end
accumulator squares
  start() = 0.0
  step(s, v) = s + v * v
  merge(a, b) = a + b
end
temporal stage total
  start(v) = v
  step(s, v) = s + v
end
"""


def row_cases(t):
    def where(mask):
        return t[mask.fillna(False).astype(bool)]

    def column(values):
        return pd.DataFrame({"v": values})

    paid = t.paid.fillna(False)
    return {
        "t |> filter(price > limit && qty > 0)": where((t.price > 18) & (t.qty > 0)),
        't |> filter(city == "Oslo" || !paid)': where((t.city == "Oslo") | ~paid),
        't |> filter(city != "Rome" && city < "a" && wide == 9007199254740993)': where(
            (t.city != "Rome") & (t.city < "a") & (t.wide == 2**53 + 1)
        ),
        't |> filter(contains(["Lima", ""], city) || qty == none)': where(t.city.isin(["Lima", ""]) | t.qty.isna()),
        "t |> filter(qty != 0 && 12 % qty == 0)": where(t.qty.isin([-3, -2, -1, 1, 2, 3, 4, 6])),
        't |> filter(city != "" && city[0] == "O")': where(t.city == "Oslo"),
        "t |> filter(t.x > 2)": where(t.x > 2),
        "t |> filter(fn(row) row.x > 2 end)": where(t.x > 2),
        "t |> filter(x > mean(x))": where(t.x > t.x.mean()),
        "t |> derive(a = price * qty, b = a + 1, x = -x)": t.assign(a=t.price * t.qty, b=t.price * t.qty + 1, x=-t.x),
        "t |> select(v = wide + qty)": column(t.wide + t.qty),
        "t |> select(v = if wide == 7 then wide * 4 else 0)": column((t.wide == 7).fillna(False) * 28),
        "t |> select(v = sqrt(x) + abs(qty) / 2 + squash(id))": column(t.x**0.5 + t.qty.abs() / 2 + t.id / (1 + t.id)),
        "t |> select(v = to_upper(city) + qty)": column(t.city.str.upper() + t.qty.astype("str")),
        "t |> select(v = len(city) * qty)": column(t.city.str.len() * t.qty),
        't |> select(v = first(split(city, " ")))': column(t.city.map(lambda s: s.split(" ")[0], na_action="ignore")),
        't |> select(v = f"{id}: {x:.2}")': column([f"{n}: {x:.2f}" for n, x in zip(t.id, t.x, strict=True)]),
        't |> select(v = band(qty * 5, word = "big"))': column(
            t.qty.map(lambda q: "big" if q > 4 else "low", na_action="ignore")
        ),
        't |> select(v = if paid then city else "unpaid")': column(t.city.where(paid, "unpaid")),
        "t |> select(v = coalesce(qty, int(price), -1))": column(t.qty.fillna(np.trunc(t.price)).fillna(-1)),
        "t |> select(names, x)": t[["city", "qty", "x"]],
        't |> drop(names, "x") |> rename({"row id": id})': t.drop(columns=["city", "qty", "x"]).rename(
            columns={"id": "row id"}
        ),
        "t |> drop_null": t.dropna(),
        "t |> drop_null(city, qty)": t.dropna(subset=["city", "qty"]),
        't |> fill_null(0) |> fill_null(city = "?")': t.fillna({"price": 0, "qty": 0, "wide": 0, "city": "?"}),
        't |> cast_types(price = int, qty = text, paid = "int")': t.assign(
            price=np.trunc(t.price), qty=t.qty.astype("str"), paid=t.paid.astype("Int64")
        ),
        "t |> cast_types(wide = text) |> cast_types(wide = int)": t,
        "concat(t |> select(id, city), t |> select(qty, id = x))": pd.concat(
            [t[["id", "city"]], t[["qty"]].assign(id=t.x)]
        ),
        "where((t |> select(x)) > 2, t |> select(x), 0)": t[["x"]].where(t.x > 2, 0),
        "(t |> select(qty, x)) * 2 + (t |> select(x, qty))": t[["qty", "x"]] * 3,
    }


def order_cases(t):
    by_city = t.groupby("city", dropna=False)
    cases = {
        "t |> sort(city, desc(qty), price)": t.sort_values(["city", "qty", "price"], ascending=[True, False, True]),
        "t |> sort(price, descending = true)": t.sort_values("price", ascending=False, kind="stable"),
        "t |> sort(desc(wide), paid)": t.sort_values(["wide", "paid"], ascending=[False, True]),
        "t |> sort(x)": t.sort_values("x"),
        "t |> sort(names)": t.sort_values(["city", "qty"]),
        "t |> head(3)": t.head(3),
        "t |> tail": t.tail(),
        "t |> group_by(city) |> head(2)": by_city.head(2),
        "t |> group_by(city) |> tail(2)": by_city.tail(2),
        "t |> distinct(city, paid)": t.drop_duplicates(["city", "paid"]),
        "t |> select(price, wide) |> distinct": t[["price", "wide"]].drop_duplicates(),
        "t |> select(qty, x) |> rank": t[["qty", "x"]].astype(float).rank(),
        "t |> rank(desc(city))": t.assign(rank=t.city.rank(ascending=False)),
    }
    for method in ("average", "min", "max", "first", "dense"):
        ranks = by_city.price.rank(method=method)
        cases[f"t |> group_by(city) |> derive(r = rank(price, method = {method}))"] = t.assign(r=ranks)
    return cases


def group_cases(t):
    cases = {}
    for keys in (["city"], ["paid", "qty"], ["wide", "city"], ["price"], ["id"]):
        groups = t.groupby(keys, dropna=False)
        grouped = f"t |> group_by({', '.join(keys)})"
        moments = {"x_mean": "mean", "x_std": "std", "x_skew": "skew", "x_kurtosis": "kurt"}
        cases[f"{grouped} |> select(x) |> agg(mean, std, skew, kurtosis)"] = groups.x.agg(**moments).reset_index()
        cases[
            f"{grouped} |> agg(count, n = count(city), s = sum(qty), f = sum(price), m = median(price), lo = min(city),"
            " hi = max(wide), top = max(price), a = first(qty), z = last(city), d = count_distinct(qty),"
            " v = variance(qty))"
        ] = groups.agg(
            count=("x", "size"),
            n=("city", "count"),
            s=("qty", "sum"),
            f=("price", "sum"),
            m=("price", "median"),
            lo=("city", "min"),
            hi=("wide", "max"),
            top=("price", "max"),
            a=("qty", "first"),
            z=("city", "last"),
            d=("qty", "nunique"),
            v=("qty", "var"),
        ).reset_index()
    city = t.assign(xx=t.x * t.x, pp=t.price**2).groupby("city", dropna=False)
    return cases | {
        "t |> group_by(city) |> agg(max(x), w = sum(x * x) / sum(x), r = spread(price), s = squares(price),"
        " q = quantile(x, 0.9))": pd.DataFrame(
            {
                "x_max": city.x.max(),
                "w": city.xx.sum() / city.x.sum(),
                "r": city.price.max() - city.price.min(),
                "s": city.pp.sum(),
                "q": city.x.quantile(0.9),
            }
        ).reset_index(),
        "t |> agg(count, sum(x), mean(qty))": pd.DataFrame(
            {"count": [len(t)], "x_sum": [t.x.sum()], "qty_mean": [t.qty.mean()]}
        ),
        "t |> group_by(city) |> derive(a = x - mean(x), b = centred(x), c = total(x), d = ema(x, span = 4),"
        " n = count())": (
            t.assign(
                a=t.x - city.x.transform("mean"),
                b=t.x - city.x.transform("mean"),
                c=city.x.cumsum(),
                d=city.x.transform(lambda x: x.ewm(span=4, adjust=False).mean()),
                n=city.x.transform("size"),
            )
        ),
        "t |> select(price, x) |> describe": t[["price", "x"]].describe().reset_index(names="statistic"),
    }


def join_cases(t, u):
    cases = {}
    for keys, right in ((["city", "qty"], "u"), (["wide"], "u |> distinct(wide)"), (["price"], "u"), (["id"], "u")):
        other = (u.drop_duplicates("wide") if keys == ["wide"] else u)[[*keys, "x"]]
        left, other = t.assign(i=range(len(t))), other.assign(j=range(len(other)))
        pairs = left.merge(other.dropna(subset=keys), on=keys, suffixes=("", "_right")).sort_values(["i", "j"])
        with_left = pd.concat([pairs, left[~left.i.isin(pairs.i)]]).sort_values(["i", "j"])
        extra = other[~other.j.isin(pairs.j)].rename(columns={"x": "x_right"}).astype({"j": "Int64"})
        expected = {"inner": [pairs], "left": [with_left], "right": [pairs, extra], "outer": [with_left, extra]}
        for how, parts in expected.items():
            listed = ", ".join(keys)
            step = f"t |> join({right} |> select({listed}, x), [{listed}], how = {how})"
            cases[step] = pd.concat(parts).drop(columns=["i", "j"])
    return cases


def all_cases(t, u):
    return row_cases(t) | order_cases(t) | group_cases(t) | join_cases(t, u)


@pytest.mark.parametrize("rows", [1, 9, 300])
def test_steps(rows):
    t, u = random_frame(rows, rows), random_frame(0, 40)
    check(all_cases(t, u), setup=OWN, t=t, u=u)


def test_steps_without_rows():
    t, u = random_frame(1, 30), random_frame(0, 40)
    check(all_cases(t[:0], u), setup=OWN + "let t = t |> filter(x < 0)", t=t, u=u)


def test_steps_on_many_blocks_and_groups():
    t, u = random_frame(2, 40_000), random_frame(0, 12)
    check(all_cases(t, u), setup=OWN, t=t, u=u)


def test_the_same_bits_on_vulkan(system_lavapipe):
    t, u = random_frame(3, 20_000), random_frame(0, 12)
    steps = [
        't |> filter(price > 18 && city != "Rome") |> derive(v = price * qty + sqrt(x)) |> sort(city, desc(v))',
        "t |> group_by(city, paid) |> agg(sum, mean, std, skew, kurtosis, min, last, median)",
        "t |> group_by(id) |> agg(sum(x))",
        "t |> join(u, city, qty, how = outer) |> rank(price)",
    ]
    frames = {"t": t.drop(columns="wide"), "u": u}
    assert results(steps, "gpu", **frames) == results(steps, "cpu", **frames)


def test_a_statistic_does_not_depend_on_its_neighbours():
    steps = [f"t |> group_by(city) |> agg({asked})" for asked in ("mean(x)", "std(x)", "mean(x), std(x), skew(x)")]
    mean, std, together = results(steps, t=random_frame(4, 40_000)[["city", "x"]])
    assert (mean["x_mean"], std["x_std"]) == (together["x_mean"], together["x_std"])


def test_pivot():
    t = random_frame(4, 60).dropna(subset="city").drop_duplicates(["qty", "city"]).dropna(subset="qty")
    check({"t |> pivot(qty, city, x)": t.pivot(index="qty", columns="city", values="x").reset_index()}, t=t)


def test_moments_do_not_cancel():
    rng = random.Random(5)
    values = [1e12 + rng.expovariate(1) for _ in range(40_000)]
    n, offsets = len(values), [int((value - 1e12) * 2**13) for value in values]
    total = sum(offsets)
    m2, m3, m4 = (float(Fraction(sum((n * x - total) ** k for x in offsets), (n * 2**13) ** k)) for k in (2, 3, 4))
    (found,) = results(["t |> agg(std, skew, kurtosis)"], t=pd.DataFrame({"x": values}))
    assert [column[0] for column in found.values()] == pytest.approx(
        [
            (m2 / (n - 1)) ** 0.5,
            n * (n - 1) ** 0.5 / (n - 2) * m3 / m2**1.5,
            (n - 1) / (n - 2) / (n - 3) * (n * (n + 1) * m4 / m2**2 - 3 * (n - 1)),
        ],
        rel=1e-11,
    )


def test_moments_in_time():
    rng = np.random.default_rng(6)
    when = pd.Series(pd.to_datetime(rng.integers(-4e9, 8e9, 200), unit="s")).mask(rng.random(200) < 0.1)
    parts = {name: getattr(when.dt, name) for name in ("year", "month", "day", "weekday", "hour", "minute")}
    text = pd.DataFrame({"at": when.dt.strftime("%Y-%m-%dT%H:%M:%S")})
    cases = {
        f"s |> select({', '.join(f'{name} = {name}(at)' for name in parts)})": pd.DataFrame(parts),
        's |> filter(at >= "2001-02-03") |> select(d = diff_days(add_hours(at, 12), to_date(at)))': pd.DataFrame(
            {"d": ((when - when.dt.normalize()).dt.total_seconds() / 86400 + 0.5)[when >= "2001-02-03"]}
        ),
        "s |> agg(v = str(max(at)))": pd.DataFrame({"v": [str(when.max())]}),
    }
    check(cases, setup="let s = t |> cast_types", t=text)


@pytest.mark.parametrize("chunk", [700, 25_000])
def test_streams_give_the_same_bits(tmp_path, chunk):
    t, u = random_frame(7, 40_000).drop(columns="wide"), random_frame(0, 12)
    t.to_parquet(tmp_path / "t.parquet")
    steps = [
        '@ |> filter(city != "Rome") |> group_by(city, paid) |> agg(count, sum, mean, std, kurtosis, min, last)',
        # The groups become many only in the last block.
        "@ |> group_by(k = if x < 0.4 then id else id % 7) |> agg(sum(x), skew(x), max(city), s = squares(price))",
        "@ |> agg(mean(x), median(x))",
        "@ |> drop_null(qty) |> join(u |> select(city, y = x), city, how = left) |> fill_null(0) |> tail(50)",
        "@ |> group_by(city) |> derive(e = x - ema(lag(x) * 2, 0.1), c = total(x)) |> filter(e > rolling_mean(x, 3))",
        "@ |> filter(s.x > 8 && x > mean(x))",
        "@ |> filter(s.x > 8) |> distinct(city, qty)",
        "@ |> group_by(paid) |> head(2)",
    ]
    setup = f'{OWN} fn source() return tap("{tmp_path}/t.parquet", chunk={chunk}) end'
    in_chunks = [f"map_each([source()], fn(s) {step.replace('@', 's')} end)[0]" for step in steps]
    at_once = [step.replace("source()", "whole(source())") for step in in_chunks]
    found = results(in_chunks + at_once, setup=setup, grants=["read"], u=u)
    assert found[: len(steps)] == found[len(steps) :]
    assert found[2]["x_median"] == [pytest.approx(np.median(as_lists(t)["x"]))]


@pytest.mark.parametrize("longest", [16, 80])
def test_many_strings(longest):
    rng = random.Random(8)
    words = ["".join(rng.choices("\0ab\x7fé東😀", k=rng.randrange(longest))) for _ in range(6000)]
    (found,) = results(["t |> sort(s)"], t=pd.DataFrame({"s": [None, *words]}, dtype=object))
    assert found["s"] == [*sorted(words), None]
