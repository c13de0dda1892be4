"""66 model-labelled requests, each with an answer from pandas or Pillow, and an intent that gives it.

Every third is held out: no change to the prompt or the schema may be chosen by how a model does on those.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import yaml
from PIL import Image, ImageChops
from scipy.ndimage import gaussian_filter


@dataclass(frozen=True)
class Case:
    """`steps` is YAML. Rows may come in any order unless it `is_ordered`."""

    files: str
    request: str
    steps: str
    answer: Callable[..., Any]
    output: str = "-"
    is_ordered: bool = True

    @property
    def paths(self) -> list[str]:
        return [f"{name}.png" if name in ("scene", "stamp") else f"{name}.csv" for name in self.files.split()]

    @property
    def intent(self) -> dict[str, Any]:
        inputs = dict(zip(self.files.split(), self.paths, strict=True))
        return {"inputs": inputs, "steps": yaml.safe_load(f"[{self.steps}]"), "outputs": {"result": self.output}}


def _grouped(files: str, request: str, steps: str, answer: Callable[..., Any], output: str = "-") -> Case:
    return Case(files, request, steps, lambda *data: answer(*data).reset_index(), output, is_ordered=False)


def _ema(values: Any, **weight: float) -> Any:
    return values.ewm(**weight, adjust=False).mean()


def _crossings(values: Any, fast: int, slow: int) -> Any:
    side = np.sign(_ema(values, span=fast) - _ema(values, span=slow))
    return side.where(side * side.shift() < 0, 0)


def _blurred(picture: Image.Image, radius: float) -> Image.Image:
    smooth = gaussian_filter(np.asarray(picture, float), (radius, radius, 0), mode="nearest")
    return Image.fromarray(smooth.round().astype(np.uint8))


def _pasted(base: Image.Image, overlay: Image.Image, x: int, y: int) -> Image.Image:
    base = base.copy()
    base.paste(overlay, (x, y))
    return base


_LANCZOS = Image.Resampling.LANCZOS
_BY_CITY = "{op: group_by, args: [city]}, "
_BY_STATION = "{op: group_by, args: [station]}, "
_BY_SYMBOL = "{op: group_by, args: [symbol]}, "
_JOINED = "{op: join, from: [orders, customers], args: [customer]}"

# fmt: off
CASES = [
    Case("sales", "Keep the rows where price is above 10",
         "{op: filter, args: [price > 10]}", lambda t: t[t.price > 10]),
    Case("sales", "Show only the sales in Rome",
         "{op: filter, args: [city == 'Rome']}", lambda t: t[t.city == "Rome"]),
    Case("sales", "Rows with qty of at least 8, written to big.csv",
         "{op: filter, args: [qty >= 8]}", lambda t: t[t.qty >= 8], "big.csv"),
    Case("sales", "Find the tea sales with a price below 12",
         "{op: filter, args: [product == 'tea' && price < 12]}", lambda t: t.query("product == 'tea' and price < 12")),
    Case("sales", "Add a column revenue equal to price times qty",
         "{op: derive, args: [revenue = price * qty]}", lambda t: t.assign(revenue=t.price * t.qty)),
    Case("sales", "Add a column gross that is the price plus 25 percent",
         "{op: derive, args: [gross = price * 1.25]}", lambda t: t.assign(gross=t.price * 1.25)),
    Case("sales", "Sort by price, cheapest first",
         "{op: sort, args: [price]}", lambda t: t.sort_values("price")),
    Case("sales", "The 5 most expensive rows",
         "{op: sort, args: [desc(price)]}, {op: head, args: [5]}", lambda t: t.nlargest(5, "price")),
    Case("sales", "Keep just the city and qty columns",
         "{op: select, args: [city, qty]}", lambda t: t[["city", "qty"]]),
    _grouped("sales", "Total qty for each city",
             _BY_CITY + "{op: agg, args: [sum(qty)]}", lambda t: t.groupby("city").qty.sum()),
    _grouped("sales", "Average price per product, saved to means.csv",
             "{op: group_by, args: [product]}, {op: agg, args: [mean(price)]}",
             lambda t: t.groupby("product").price.mean(), "means.csv"),
    _grouped("sales", "How many rows does each city have?",
             _BY_CITY + "{op: agg, args: [count]}", lambda t: t.groupby("city").size()),
    _grouped("sales", "For each city, the lowest and the highest price",
             _BY_CITY + "{op: agg, args: [min(price), max(price)]}",
             lambda t: t.groupby("city").price.agg(["min", "max"])),
    _grouped("sales", "Sum of price times qty for each city",
             _BY_CITY + "{op: agg, args: [total = sum(price * qty)]}",
             lambda t: (t.price * t.qty).groupby(t.city).sum()),
    _grouped("sales", "Total qty for each combination of city and product",
             "{op: group_by, args: [city, product]}, {op: agg, args: [sum(qty)]}",
             lambda t: t.groupby(["city", "product"]).qty.sum()),
    Case("sales", "Remove the product column",
         "{op: drop, args: [product]}", lambda t: t.drop(columns="product")),
    _grouped("sales", "Among the jam sales, the mean qty in each city",
             "{op: filter, args: [product == 'jam']}, " + _BY_CITY + "{op: agg, args: [mean(qty)]}",
             lambda t: t[t["product"] == "jam"].groupby("city").qty.mean()),
    Case("sales", "Give each city's total qty, with the largest total first",
         _BY_CITY + "{op: agg, args: [total = sum(qty)]}, {op: sort, args: [desc(total)]}",
         lambda t: t.groupby("city").qty.sum().sort_values(ascending=False).reset_index()),
    Case("sales", "Print the first 7 rows",
         "{op: head, args: [7]}", lambda t: t.head(7)),
    Case("sales", "What is the median price?",
         "{op: agg, args: [median(price)]}", lambda t: t.price.median()),
    Case("sales", "Rows whose price is above the mean price",
         "{op: filter, args: [price > mean(price)]}", lambda t: t[t.price > t.price.mean()]),
    Case("orders customers", "Join the orders with the customers on customer",
         _JOINED, lambda a, b: a.merge(b), is_ordered=False),
    _grouped("orders customers", "Total order amount for each country",
             _JOINED + ", {op: group_by, args: [country]}, {op: agg, args: [sum(amount)]}",
             lambda a, b: a.merge(b).groupby("country").amount.sum()),
    Case("orders customers", "Join orders to customers and keep the rows whose country is Peru",
         _JOINED + ", {op: filter, args: [country == 'Peru']}",
         lambda a, b: a.merge(b).query("country == 'Peru'"), is_ordered=False),
    Case("orders customers", "Left join orders with customers, keeping orders that have no customer record",
         "{op: join, from: [orders, customers], args: [customer, how = 'left']}",
         lambda a, b: a.merge(b, how="left"), is_ordered=False),
    Case("orders", "The 3 smallest orders by amount",
         "{op: sort, args: [amount]}, {op: head, args: [3]}", lambda t: t.nsmallest(3, "amount")),
    _grouped("orders", "The largest amount for each customer, written to top.csv",
             "{op: group_by, args: [customer]}, {op: agg, args: [max(amount)]}",
             lambda t: t.groupby("customer").amount.max(), "top.csv"),
    Case("weather", "Drop the rows with missing values",
         "{op: drop_null}", lambda t: t.dropna()),
    Case("weather", "Replace missing rain with 0",
         "{op: fill_null, args: [rain = 0]}", lambda t: t.fillna(0)),
    Case("weather", "Days when temp was below zero",
         "{op: filter, args: [temp < 0]}", lambda t: t[t.temp < 0]),
    Case("weather", "Add a column fahrenheit, which is temp times 1.8 plus 32",
         "{op: derive, args: [fahrenheit = temp * 1.8 + 32]}", lambda t: t.assign(f=t.temp * 1.8 + 32)),
    Case("weather", "Keep the rows dated 2024-03-01 or later",
         "{op: filter, args: [date >= '2024-03-01']}", lambda t: t[t.date >= "2024-03-01"]),
    _grouped("weather", "Mean temp at each station",
             _BY_STATION + "{op: agg, args: [mean(temp)]}", lambda t: t.groupby("station").temp.mean()),
    _grouped("weather", "Total rain in each month, by the month's number",
             "{op: group_by, args: [month = month(date)]}, {op: agg, args: [sum(rain)]}",
             lambda t: t.groupby(pd.to_datetime(t.date).dt.month).rain.sum()),
    Case("weather", "Add a column weekly with the rolling mean of temp over 7 rows",
         "{op: derive, args: ['weekly = rolling_mean(temp, 7)']}", lambda t: t.assign(w=t.temp.rolling(7).mean())),
    Case("weather", "The 4 warmest days, showing date and temp only",
         "{op: sort, args: [desc(temp)]}, {op: head, args: [4]}, {op: select, args: [date, temp]}",
         lambda t: t.nlargest(4, "temp")[["date", "temp"]]),
    Case("quotes", "For each symbol, add a column smooth with the ema of close, alpha 0.3",
         _BY_SYMBOL + "{op: derive, args: ['smooth = ema(close, 0.3)']}",
         lambda t: t.assign(s=t.groupby("symbol").close.transform(_ema, alpha=0.3))),
    Case("quotes", "Per symbol, add a column cross marking the crossovers of the 3 and 8 row averages of close",
         _BY_SYMBOL + "{op: derive, args: ['cross = crossover(close, 3, 8)']}",
         lambda t: t.assign(c=t.groupby("symbol").close.transform(_crossings, 3, 8))),
    Case("quotes", "Within each symbol, add a column peak with the running maximum of close",
         _BY_SYMBOL + "{op: derive, args: [peak = running_max(close)]}",
         lambda t: t.assign(p=t.groupby("symbol").close.cummax())),
    _grouped("quotes", "The last close of each symbol",
             _BY_SYMBOL + "{op: agg, args: [last(close)]}", lambda t: t.groupby("symbol").close.last()),
    Case("prices", "Smooth the prices with an exponential moving average, alpha 0.5, into out.csv",
         "{op: ema, args: [0.5]}", lambda x: _ema(x, alpha=0.5), "out.csv"),
    Case("prices", "Exponential average with a span of 20",
         "{op: ema, args: {span: 20}}", lambda x: _ema(x, span=20)),
    Case("prices", "The moving average over a window of 5",
         "{op: rolling_mean, args: [5]}", lambda x: x.rolling(5).mean()),
    Case("prices", "The change from each price to the next",
         "{op: diff}", lambda x: x.diff()),
    Case("prices", "Compute the returns as fractions and save them as returns.csv",
         "{op: returns}", lambda x: x.pct_change(), "returns.csv"),
    Case("prices", "The drawdown from the peak so far",
         "{op: drawdown}", lambda x: x / x.cummax() - 1),
    Case("prices", "Take log returns, then their rolling standard deviation over 10 rows",
         "{op: log_returns}, {op: rolling_std, args: [10]}", lambda x: np.log(x).diff().rolling(10).std()),
    Case("prices", "Mark the crossovers of a fast average of 5 and a slow one of 15",
         "{op: crossover, args: [5, 15]}", lambda x: _crossings(x, 5, 15)),
    Case("prices", "The MACD line with the usual settings",
         "{op: macd}", lambda x: _ema(x, span=12) - _ema(x, span=26)),
    Case("prices", "The rolling mean of 3 rows minus the rolling mean of 10 rows",
         "{expr: 'rolling_mean(prices, 3) - rolling_mean(prices, 10)'}",
         lambda x: x.rolling(3).mean() - x.rolling(10).mean()),
    Case("prices", "What is the average price?",
         "{op: mean}", lambda x: x.mean()),
    Case("signal", "The running total of the signal",
         "{op: prefix_sum}", lambda x: x.cumsum()),
    Case("signal", "Take absolute values and add them up",
         "{op: abs}, {op: sum}", lambda x: x.abs().sum()),
    Case("signal", "Multiply every value by 10 and write scaled.csv",
         "{op: multiply, args: [10]}", lambda x: x * 10, "scaled.csv"),
    Case("signal", "Clamp the values between -1 and 1",
         "{op: clamp, args: [-1, 1]}", lambda x: x.clip(-1, 1)),
    Case("signal", "Subtract the mean from every value",
         "{expr: signal - mean(signal)}", lambda x: x - x.mean()),
    Case("signal", "The standard deviation of the signal",
         "{op: stddev}", lambda x: x.std()),
    Case("prices signal", "The correlation between prices and signal",
         "{op: correlation, from: [prices, signal]}", lambda x, y: x.corr(y)),
    Case("prices signal", "Add the two series together, element by element",
         "{op: add, from: [prices, signal]}", lambda x, y: x + y),
    Case("signal", "Delay the signal by 2 rows",
         "{op: lag, args: [2]}", lambda x: x.shift(2)),
    Case("scene", "Convert it to grayscale and save it as grey.png",
         "{op: grayscale}", lambda p: p.convert("L"), "grey.png"),
    Case("scene", "Resize the picture to 48 by 40 and write thumb.png",
         "{op: resize, args: [48, 40]}", lambda p: p.resize((48, 40), _LANCZOS), "thumb.png"),
    Case("scene", "Blur it with radius 3 into soft.png",
         "{op: blur, args: [3]}", lambda p: _blurred(p, 3), "soft.png"),
    Case("scene", "Crop a 30 wide, 20 high rectangle at x 10, y 5 to part.png",
         "{op: crop, args: [10, 5, 30, 20]}", lambda p: p.crop((10, 5, 40, 25)), "part.png"),
    Case("scene", "Make a negative of the picture and save it as negative.png",
         "{expr: 1 - scene}", ImageChops.invert, "negative.png"),
    Case("scene stamp", "Put the stamp on the scene at x 20, y 30, and write marked.png",
         "{op: composite, from: [scene, stamp], args: [20, 30]}", lambda p, q: _pasted(p, q, 20, 30), "marked.png"),
]
# fmt: on
HELD_OUT = CASES[2::3]
