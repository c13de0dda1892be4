"""steps.flow for pandas or DuckDB, or with `make` the files that all three read. Every result is kept in memory."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

_REGIONS = ["Africa", "America", "Asia", "Europe", "Oceania"]
_QUERIES = [
    "SELECT *, price * quantity * (1 - discount) AS value FROM sales"
    " WHERE price > 100 AND quantity < 25 AND region != 'Asia'",
    "SELECT region, quantity, sum(discount), avg(price), stddev(price) AS value FROM sales GROUP BY ALL",
    "SELECT customer, count(*), sum(price) AS value FROM sales GROUP BY ALL",
    "SELECT * RENAME (price AS value) FROM sales ORDER BY region, price DESC",
    "SELECT * FROM sales JOIN customers USING (customer)",
]
_SORT = 3


def make(folder: Path, rows: int) -> None:
    rng, customers = np.random.default_rng(1), rows // 50 + 1
    sales = {
        "customer": rng.integers(0, customers, rows),
        "region": pd.Categorical.from_codes(rng.integers(0, 5, rows), pd.Index(_REGIONS)),
        "quantity": rng.integers(1, 50, rows),
        "price": rng.lognormal(5, 1, rows).round(2),
        "discount": rng.integers(0, 11, rows) / 100,
    }
    pd.DataFrame(sales).to_parquet(folder / "sales.parquet")
    known = {"customer": rng.permutation(customers), "value": rng.random(customers)}
    pd.DataFrame(known).to_parquet(folder / "customers.parquet")


def with_pandas(sales: Any, customers: Any) -> list[Callable[[], Any]]:
    def filtered() -> Any:
        kept = sales[(sales.price > 100) & (sales.quantity < 25) & (sales.region != "Asia")]
        return kept.assign(value=kept.price * kept.quantity * (1 - kept.discount))

    return [
        filtered,
        lambda: sales.groupby(["region", "quantity"]).agg(
            a=("discount", "sum"), b=("price", "mean"), value=("price", "std")
        ),
        lambda: sales.groupby("customer").agg(n=("price", "size"), value=("price", "sum")),
        lambda: sales.sort_values(["region", "price"], ascending=[True, False]).rename(columns={"price": "value"}),
        lambda: sales.merge(customers, on="customer"),
    ]


def measure(peer: str, folder: Path, repeats: int) -> None:
    sales, customers = (pd.read_parquet(folder / f"{name}.parquet") for name in ("sales", "customers"))
    if peer == "DuckDB":
        import duckdb

        database = duckdb.connect()
        database.execute("SET enable_progress_bar = false")
        database.from_df(sales).create("sales")
        database.from_df(customers).create("customers")
    for number, work in enumerate(with_pandas(sales, customers)):
        times = []
        for _ in range(repeats):
            if peer == "DuckDB":
                database.execute("DROP TABLE IF EXISTS result")
            start = time.perf_counter()
            result: Any = database.execute(f"CREATE TABLE result AS {_QUERIES[number]}") if peer == "DuckDB" else work()
            times.append(time.perf_counter() - start)
        values = (database.execute("SELECT value FROM result").df() if peer == "DuckDB" else result).value.to_numpy()
        weights = np.arange(len(values)) % 7 if number == _SORT else 1
        print(json.dumps([min(times), len(values), float(np.sum(values * weights))]))


if sys.argv[1] == "make":
    make(Path(sys.argv[2]), int(sys.argv[3]))
else:
    measure(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
