"""Seeded pipelines over a table with gaps in every type of column, for running whole and in chunks."""

import random

COLUMNS = {"id": "int", "city": "text", "price": "float", "qty": "int", "date": "date", "at": "time", "ok": "bool"}
PROLOGUE = """\
stage squash(x) return x / (1 + abs(x)) end
fn doubled(x) return x * 2 end
fn shout(s) return to_upper(s) + "!" end
fn spread(values: [float]) -> float return max(values) - min(values) end
var calls = 0
fn counted(x) calls += 1  return x + calls end
accumulator total
  start() = 0.0
  step(s, x) = s + x
  merge(a, b) = a + b
end
temporal stage held(k)
  start(x) = x * 1.0
  step(s, x) = if is_nan(x) then s else s * k + x
end
let places = table({"city": ["Oslo", "Rome", "Rome", "Kyiv"], "rate": [1, 2, 3, 4]})
fn opened() return if args(0) == "0" then tap("rows.csv") else tap("rows.csv", chunk=int(args(0))) end end
fn saved(x, path)
  emit(x, path)
  return if ends_with(path, "parquet") then tap(path) else read_file(path)
end
fn shown(x)
  let kind = if is_table(x) && len(x) > 0 then column_types(x) elif is_array(x) then 1 else type_of(x)
  return json_stringify([kind, whole(x), calls])
end
"""
_TEMPORAL = ["diff({})", "diff({}, 3)", "lag({})", "lag({}, 9)", "ema({}, 0.3)", "prefix_sum({})", "returns({})"]
_TEMPORAL += ["rolling_mean({}, 4)", "rolling_std({}, 3)", "rolling_max({}, 5)", "rolling_sum({}, 2)", "held({}, 0.5)"]
_TEMPORAL += ["running_min({})", "fill_forward({})", "drawdown({})", "rsi({}, 3)", "macd({})", "crossover({}, 2, 5)"]
_AGGREGATES = ["sum", "mean", "std", "min", "max", "first", "last", "count", "median", "skew", "count_distinct"]
_AGGREGATES += ["total", "spread", "any"]


def write_rows(path, rows=60):
    """The first rows and a run in the middle have gaps, so that some chunks have nothing else."""
    chance, lines = random.Random(0), [",".join(COLUMNS)]
    for row in range(rows):
        cells = [
            chance.choice(["Oslo", "Rome", "Lima", "Bern"][: 2 + row // 20]),
            f"{chance.uniform(1, 50):.2f}",
            str(chance.randrange(9)),
            f"2024-{1 + row // 25:02}-{1 + row % 25:02}",
            f"2024-03-01 {row // 4:02}:{chance.randrange(60):02}:00",
            chance.choice(["true", "false"]),
        ]
        gaps = 1 if row < 2 else 0.8 if 30 <= row < 38 else 0
        lines.append(",".join([str(row), *("" if chance.random() < gaps else cell for cell in cells)]))
    path.write_text("\n".join(lines) + "\n")


class _Pipeline:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.columns = dict(COLUMNS)

    def column(self, *types):
        return self.pick([name for name, own in self.columns.items() if own in types] or list(self.columns))

    def any_column(self):
        return self.pick(list(self.columns))

    def number(self, depth=2):
        name = self.column("int", "float")
        if depth == 0:
            return name
        a, b = self.number(depth - 1), self.number(self.random.randrange(depth))
        return self.pick(
            [
                name,
                self.pick(_TEMPORAL).format(a),
                self.pick(_TEMPORAL).format(self.column(*{*self.columns.values()} - {"text"})),
                f"({a} {self.pick('+-*/')} {b})",
                f"{self.pick(['squash', 'doubled', 'sqrt', 'abs', 'counted', 'rank', 'float'])}({a})",
                f"{self.pick(_AGGREGATES[:7])}({a})",
                f"(if {self.condition(0)} then {a} else {b})",
                f"coalesce({a}, {self.pick([b, '0', '0.5'])})",
                f"{self.pick(['year', 'day', 'weekday'])}({self.column('date', 'time')})",
                f"len({self.column('text')})",
            ]
        )

    def condition(self, depth=1):
        return self.pick(
            [
                f"{self.number(depth)} {self.pick(['>', '<=', '!='])} {self.pick([0, 4, 25, 1000])}",
                f'{self.column("text")} {self.pick(["==", "!=", "<"])} "Rome"',
                f'{self.column("date", "time")} >= "2024-02-01"',
                f"!is_none({self.any_column()})",
                self.column("bool"),
            ]
        )

    def derived(self):
        text, moment = self.column("text"), self.column("date", "time")
        others = [
            ("text", f"shout({text})"),
            ("text", f'f"{{{text}}}-{{{self.any_column()}}}"'),
            ("text", f'if {self.condition()} then "yes" else {text}'),
            ("bool", self.condition()),
            ("time", f"add_days({moment}, 2)"),
            ("time", f"{self.pick(['lag', 'fill_forward', 'running_max'])}({moment})"),
        ]
        kind, expression = ("float", self.number()) if self.random.random() < 0.7 else self.pick(others)
        self.columns[name := f"c{len(self.columns)}"] = kind
        return f"{name} = {expression}"

    def step(self):
        kind, one, number = self.random.randrange(10), self.any_column(), self.column("int", "float")
        if kind < 3:
            return f"derive({', '.join(self.derived() for _ in range(self.random.randint(1, 2)))})"
        if kind == 3:
            return f"filter({self.condition()})"
        if kind == 4:
            return f"group_by({self.pick([one, self.column('text', 'bool'), self.derived()])})"
        if kind == 5:
            made = self.derived()
            self.columns = {name: self.columns[name] for name in (one, made.split()[0])}
            return f"select({one}, {made})"
        how = self.pick(["inner", "left", "outer"])
        return self.pick(
            [
                *("drop_null", f"drop_null({one})", "fill_null(0)", f"fill_null({number} = {self.number(1)})"),
                *(f'cast_types({one} = "text")', f'cast_types({number} = "int")', "cast_types", "ungroup", "squash"),
                *(f"sort(desc({one}))", f"distinct({one})", "head(41)", "tail(33)", f"rank({number})", "scale(2)"),
                *(f'join(places, city, how = "{how}")', "concat(opened())", self.pick(_TEMPORAL).format("@")),
            ]
        ).replace("(@, ", "(").replace("(@)", "")  # fmt: skip

    def ending(self):
        column, number = f"t.{self.any_column()}", f"t.{self.column('int', 'float')}"
        aggregates = (
            f"a{at} = {self.pick(_AGGREGATES)}({self.pick([self.number(1), self.any_column()])})" for at in (0, 1)
        )
        reduction = self.pick(["sum", "mean", "min", "max", "stddev", "first", "last", "len", "total", "median", "any"])
        return self.pick(
            [
                *["t"] * 3,
                *(f'saved(t, "out.{kind}")' for kind in ("csv", "jsonl", "parquet")),
                *[f"agg(t, {', '.join(aggregates)})"] * 3,
                f"agg(t, {self.pick(_AGGREGATES)}, count)",
                f"{reduction}({self.pick([column, number])})",
                self.pick(_TEMPORAL).format(self.pick([column, number])),
                f"filter({number} * 2, {number} > 3)",
                f"{self.pick(['unique', 'reverse', 'drop_null', 'distinct', 'clone', 'head', 'tail'])}({column})",
                f"{self.pick(['describe', 'str', 'clone', 'rows_of', 'columns_of', 'len', 'column_names'])}(t)",
                self.pick([f"flatten([{column}, [1]])", f'table({{"x": {column}}})', f"unique([{number}, {number}])"]),
            ]
        )

    def function(self, name):
        steps = "".join(f" |> {self.step()}" for _ in range(self.random.randint(1, 4)))
        return f"fn {name}() calls = 0  let t = opened(){steps}  return shown({self.ending()}) end"


def random_cases(seeds):
    """A function for each seed, and a program that prints a line for each."""
    cases = [_Pipeline(seed).function(f"case{seed}") for seed in seeds]
    calls = (f'let r = try(case{seed}())  print(if r.ok then r.value else "error: " + r.error)' for seed in seeds)
    return cases, PROLOGUE + "\n".join([*cases, *calls]) + "\n"
