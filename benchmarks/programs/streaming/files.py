"""`make FILE BYTES` writes trades. `compare FILE FILE` prints how two results differ, if they do."""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv

_BATCH = 20_000


def make(path: str, size: int) -> None:
    random, second = np.random.default_rng(0), 1_700_000_000
    symbols = pa.array([f"S{number:03}" for number in range(500)])
    with open(path, "wb") as file:
        file.write(b"time,symbol,price,qty,fee\n")
        while file.tell() < max(size, 100):
            batch = {
                "time": pa.array(np.arange(second, second + _BATCH), pa.timestamp("s")),
                "symbol": symbols.take(random.integers(0, len(symbols), _BATCH)),
                "price": random.integers(100, 50_000, _BATCH) / 100,
                "qty": random.integers(1, 1000, _BATCH),
                "fee": random.integers(0, 10_000, _BATCH) / 10_000,
            }
            options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
            pyarrow.csv.write_csv(pa.table(batch), file, options)
            second += _BATCH


def compare(first: str, second: str) -> None:
    ours, theirs = map(pyarrow.csv.read_csv, (first, second))
    if (ours.column_names, ours.num_rows) != (theirs.column_names, theirs.num_rows):
        print(f"{ours.num_rows} rows of {ours.column_names}, and {theirs.num_rows} of {theirs.column_names}")
        return
    for name in ours.column_names:
        a, b = ours[name], theirs[name]
        if not (np.allclose(a, b, rtol=1e-11, atol=0) if pa.types.is_floating(a.type) else a.equals(b)):
            print(f"column {name}")


if __name__ == "__main__":
    if sys.argv[1] == "make":
        make(sys.argv[2], int(sys.argv[3]))
    else:
        compare(*sys.argv[2:])
