"""The programs in examples/jobs, each against an answer that was worked out in another way."""

import json
import signal
import sqlite3
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageFilter, ImageOps
from scipy import integrate, ndimage, optimize
from stdlib_harness import evaluate

JOBS = Path(__file__).parent.parent / "examples/jobs"
FILES = "--allow-read=.", "--allow-write=."


@pytest.fixture
def job(octoflow, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name, *words):
        status, output, errors = octoflow(JOBS / f"{name}.flow", "--device", "cpu", *FILES, "--", *words)
        assert (status, errors) == (0, "")
        return output

    return run


def same(path, expected):
    pd.testing.assert_frame_equal(pd.read_csv(path, dtype={"customer": str}), expected, check_dtype=False, rtol=1e-9)


def wanted_by(strategy, close):
    kind, _, settings = strategy.partition(" ")
    if kind == "hold":
        return close * 0 + 1
    first, second = map(float, settings.split("/"))
    if kind == "trend":
        return np.sign(close.ewm(span=first, adjust=False).mean() - close.ewm(span=second, adjust=False).mean())
    held = [0]
    for z in (close - close.rolling(int(first)).mean()) / close.rolling(int(first)).std():
        held.append(-np.sign(z) if abs(z) > second else 0 if held[-1] * z >= 0 else held[-1])
    return pd.Series(held[1:], close.index)


def test_backtest(job):
    job("make_data", "prices", "prices.csv", "--size", 500)
    job("backtest", "prices.csv", "--since", "2020-02-01", "--chart", "equity.svg")
    prices = pd.read_csv("prices.csv").query("date >= '2020-02-01'").sort_values(["symbol", "date"])
    assert prices.close.isna().any()
    prices = prices.assign(close=prices.groupby("symbol").close.ffill()).dropna()

    def simulate(strategy):
        wanted = prices.groupby("symbol").close.transform(lambda close: wanted_by(strategy, close))
        held = wanted.groupby(prices.symbol).shift().fillna(0)
        turnover = held.groupby(prices.symbol).diff().fillna(0).abs()
        return prices.assign(
            held=held, gain=held * prices.groupby("symbol").close.pct_change().fillna(0) - 5e-4 * turnover
        )

    def score(strategy):
        gain = simulate(strategy).groupby("date").gain.mean()
        equity = (1 + gain).cumprod()
        growth, fall = equity.iloc[-1] ** (252 / len(gain)) - 1, (equity / equity.cummax() - 1).min()
        return {
            "strategy": strategy,
            "growth": growth,
            "sharpe": gain.mean() / gain.std() * 252**0.5,
            "worst_fall": fall,
        }

    names = ["hold", "reversion 20/1.5", "reversion 40/2", "trend 5/20", "trend 12/26", "trend 20/100"]
    scores = pd.DataFrame(map(score, names)).sort_values("sharpe", ascending=False, ignore_index=True)
    same("scores.csv", scores)
    days = simulate(scores.strategy[0])
    days["trade"] = (days.held != days.groupby("symbol").held.shift()).cumsum()
    trades = days[days.held != 0].groupby("trade").agg(
        symbol=("symbol", "first"), opened=("date", "first"), closed=("date", "last"), side=("held", "first"),
        gain=("gain", lambda gains: (1 + gains).prod() - 1),
    )  # fmt: skip
    same("trades.csv", trades.reset_index(drop=True))
    assert Path("equity.svg").stat().st_size > 5000


def test_sales_report(job):
    job("make_data", "sales", "in/sales", "--size", 400)
    summary = job("sales_report", "in/sales", "report")
    orders = pd.read_csv("in/sales/orders.csv", sep=";", skiprows=2, dtype={"Customer": str})
    orders.columns = ["number", "date", "customer", "sku", "qty", "price", "status"]
    sales = orders.drop_duplicates("number").dropna().query("status != 'cancelled'")
    sales = sales.assign(
        date=pd.to_datetime(sales.date, dayfirst=True),
        sku=sales.sku.str.strip().str.upper(),
        price=sales.price.str.replace("[. €]", "", regex=True).str.replace(",", ".").astype(float),
        units=sales.qty.where(sales.status != "refunded", -sales.qty),
    )
    customers = pd.read_csv("in/sales/customers.csv", dtype=str)
    sales = sales.merge(customers, how="left", left_on="customer", right_on="id").fillna("unknown")
    sales = sales.merge(pd.read_csv("in/sales/products.csv")).eval(
        "revenue = units * price\nprofit = revenue - units * cost"
    )

    monthly = sales.groupby(sales.date.dt.strftime("%Y-%m-01").rename("month"))
    monthly = monthly.agg(orders=("number", "size"), revenue=("revenue", "sum"), profit=("profit", "sum")).reset_index()
    same("report/monthly.csv", monthly.assign(growth=monthly.revenue.pct_change(), so_far=monthly.revenue.cumsum()))
    regions = sales.pivot_table("revenue", "region", "Q" + sales.date.dt.quarter.astype(str), "sum")
    same("report/regions.csv", regions.reset_index().rename_axis(columns=None))
    best = sales[sales.date >= "2024-07-01"].groupby(["customer", "name"], as_index=False)
    best = best.agg(orders=("number", "size"), revenue=("revenue", "sum"), latest=("date", "max")).nlargest(
        5, "revenue"
    )
    same("report/customers.csv", best.astype({"latest": str}).reset_index(drop=True))
    with closing(sqlite3.connect("report/sales.db")) as db:
        assert [day for (day,) in db.execute("SELECT date FROM sales")] == list(sales.date.astype(str))
    repeats = orders.number.duplicated().sum()
    assert summary.startswith(
        f"{len(sales)} orders brought {sales.revenue.sum():,.2f} EUR. Left out: {repeats} repeated"
    )
    assert f"| Jan 2024 | {monthly.orders[0]} | {monthly.revenue[0]:,.2f} |" in Path("report/report.md").read_text()


def test_picture_filter(job):
    job("make_data", "photo", "photo.png", "--size", 90)
    photo = Image.open("photo.png")
    values = np.asarray(photo, float)
    grey = values @ [0.299, 0.587, 0.114]
    down, across = (np.indices(grey.shape) + 0.5) / np.reshape(grey.shape, (2, 1, 1)) - 0.5
    sepia = values @ np.transpose([[0.393, 0.769, 0.189], [0.349, 0.686, 0.168], [0.272, 0.534, 0.131]])
    curve = np.bincount(grey.round().astype(int).ravel(), minlength=256).cumsum() / grey.size * 255
    expected = {
        "median mirror": ImageOps.mirror(photo.filter(ImageFilter.MedianFilter(3))),
        "sepia vignette=0.5": sepia * (1 - across**2 - down**2)[..., None],
        "edges": np.hypot(*(ndimage.sobel(grey, axis, mode="nearest") for axis in (0, 1))),
        "sharpen=1": 2 * values - ndimage.gaussian_filter(values, (2, 2, 0), mode="nearest"),
        "equalize": curve[np.asarray(photo)],
        "posterize=4": (values / 85).round() * 85,
    }
    for filters, theirs in expected.items():
        job("picture_filter", "photo.png", "out.png", *filters.split())
        assert np.abs(np.asarray(Image.open("out.png"), float) - np.clip(theirs, 0, 255)).max() <= 1, filters


def test_epidemic(job):
    job("epidemic", "out", "--side", 24, "--days", 30, "--runs", 20)
    course = pd.read_csv("out/course.csv")
    exact = integrate.odeint(lambda y, _: [-0.4 * y[0] * y[1], (0.4 * y[0] - 0.1) * y[1]], [0.995, 0.005], range(31))
    np.testing.assert_allclose(course[["well", "ill"]], exact, atol=1e-6)
    final_size = optimize.brentq(lambda share: 1 - share - 0.995 * np.exp(-4 * share), 0.1, 1)
    assert pd.read_csv("out/outbreaks.csv").cases.mean() / 2000 == pytest.approx(final_size, abs=0.004)

    town = np.zeros((24, 24), int)
    town[12, 12] = town[0, 0] = 1
    draws = evaluate("random_uniforms(generator(1), 30 * 24 * 24)", setup="use random", native=True)
    for luck in np.reshape(draws, (30, 24, 24)):
        ill = ndimage.convolve((town == 1) * 1, np.ones((3, 3), int), mode="wrap")
        town += (town == 0) & (luck < 1 - 0.95**ill) | (town == 1) & (luck < 0.1)
    assert (town == 2).sum() > 10
    np.testing.assert_array_equal(np.load("out/town.npy"), town)


def test_expenses_service(octoflow, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(1)
    days = pd.Series(np.datetime64("2024-01-01") + rng.integers(0, 90, 30)).astype(str)
    spent = pd.DataFrame(
        {"day": days, "category": rng.choice(["food", "office"], 30), "amount": rng.integers(1, 900, 30) / 4}
    )
    spent = spent.assign(note="<b>Zoë's</b>", id=range(1, 31))

    def ask(method, path, token="", body=None):
        with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            connection.request(method, path, body and json.dumps(body), {"Authorization": f"Bearer {token}"})
            answer = connection.getresponse()
            text = answer.read().decode()
            return answer.status, json.loads(text) if "json" in answer.getheader("Content-Type", "") else text

    words = *FILES, "--allow-net=127.0.0.1", "--", "expenses.db", "--port", 0
    with octoflow.start(JOBS / "expenses_service.flow", *words) as process:
        try:
            port = int(process.stdout.readline().rpartition(":")[2])
            mine, other = (ask("POST", "/users", body={"name": name})[1]["token"] for name in "ab")
            rows = spent.to_dict("records")
            assert [ask("POST", "/expenses", mine, row) for row in rows] == [(201, {"id": id}) for id in spent.id]
            assert ask("DELETE", "/expenses/30", mine) == (204, "")
            kept = spent[:29].sort_values(["day", "id"])
            page = kept[kept.category == "food"][2:7].to_dict("records")
            assert ask("GET", "/expenses?category=food&skip=2&limit=5", mine) == (200, page)
            groups = kept.groupby([kept.day.str[:7].rename("month"), "category"]).amount
            summary = groups.agg(count="size", total="sum", largest="max").reset_index().to_dict("records")
            assert [ask("GET", "/summary", token)[1] for token in (mine, other)] == [summary, []]
            assert ask("GET", "/statement", mine)[1].count("&lt;b&gt;Zoë") == 29
            mistakes = [
                (401, "GET", "/expenses"),
                (404, "GET", "/expenses/1", other),
                (404, "DELETE", "/expenses/30", mine),
                (400, "GET", "/expenses?limit=few", mine),
                (409, "POST", "/users", "", {"name": "a"}),
                (422, "POST", "/users", "", ["a"]),
                *((422, "POST", "/expenses", mine, rows[0] | {name: None}) for name in ("day", "category", "amount")),
            ]
            assert [ask(*request)[0] for _, *request in mistakes] == [status for status, *_ in mistakes]
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
