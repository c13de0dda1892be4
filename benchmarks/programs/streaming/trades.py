"""trades.flow in pandas. It leaves the times as text, which is quicker than parsing them as OctoFlow does."""

import sys

import pandas as pd

pipeline, source, target = sys.argv[1:]
trades = pd.read_csv(source)
trades = trades[trades.qty >= 100]
trades["value"] = trades.price * trades.qty - trades.fee
if pipeline == "clean":
    trades.to_csv(target, index=False)
else:
    trades.groupby("symbol").agg(total=("value", "sum"), average=("price", "mean")).to_csv(target)
