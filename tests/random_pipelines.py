"""Seeded dataflow programs over the files of `write_inputs`, of which about half have a mistake."""

import random

import numpy as np
from PIL import Image

COLUMNS = {"id": "int", "city": "text", "price": "float", "qty": "int"}
PROLOGUE = """\
stage squash(x) return x / (1 + abs(x)) end
fn doubled(x) return x * 2 end
fn tidy(t, rows = 100000)
  return t |> drop_null |> head(rows)
end
let limit = 3
"""


def write_inputs(folder):
    rng = np.random.default_rng(0)
    for name, rows in (("short.csv", 40), ("long.csv", 2500)):
        lines = [
            f"{row + 1},{rng.choice(['Oslo', 'Rome', 'Lima'])},{rng.random() * 50:.2f},{rng.integers(1, 9)}\n"
            for row in range(rows)
        ]
        (folder / name).write_text(",".join(COLUMNS) + "\n" + "".join(lines))
    (folder / "cities.csv").write_text("city,country\nOslo,NO\nRome,IT\nLima,PE\n")
    np.save(folder / "matrix.npy", rng.random((3000, 2)))
    Image.new("RGB", (12, 8), "red").save(folder / "photo.png")
    Image.new("RGB", (6, 8), "blue").save(folder / "logo.png")


class _Pipeline:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.columns = dict(COLUMNS)
        self.made = 0

    def slips(self, chance=0.05):
        return self.random.random() < chance

    def column(self, *types):
        if self.slips():
            return self.random.choice(["prise", "qty", "city", "c1", "country", "price"])
        return self.random.choice([name for name, own in self.columns.items() if not types or own in types] or ["id"])

    def fresh(self):
        self.made += 1
        return f"c{self.made}"

    def table_step(self):
        a, b, other, new = self.column("int", "float"), self.column("int", "float"), self.column(), self.fresh()
        kind = self.random.randrange(14)
        if kind < 3:
            self.columns[new] = "float"
            forms = [
                f"{a} * {b} / limit",
                f"doubled({a}) / 1",
                f"{a} - mean({b})",
                f"ema({a}, 0.5)",
                f"sqrt({a} * {a})",
            ]
            return f"derive({new} = {self.random.choice(forms)})"
        if kind == 3:
            self.columns = {name: self.columns.get(name, "int") for name in (a, other)}
            return f"select({', '.join(self.columns)})"
        if kind == 4:
            self.columns[new] = self.columns.pop(other, "int")
            return f"rename({new} = {other})"
        if kind == 5 and len(self.columns) > 2:
            self.columns.pop(other, None)
            return f"drop({other})"
        if kind == 6 and "city" in self.columns:
            self.columns["country"] = "text"
            return f'join(tap("cities.csv"), {"town" if self.slips() else "city"}, how = "left")'
        if kind == 7:
            self.columns = {other: self.columns.get(other, "int"), new: "float", "count": "int"}
            return f"group_by({other}) |> agg({new} = mean({a}), count)"
        rest = [f"filter({a} > -1e9)", f"sort(desc({other}))", f"distinct({other})", "tidy", "squash", "tail(30)"]
        return "sum" if self.slips(0.04) else self.random.choice(rest)

    def array_step(self, length):
        steps = ["sqrt", "squash", "ema(0.5)", "rolling_mean(3)", "scale(2)", "prefix_sum", "abs"]
        steps.append(f"add(range({length + self.slips(0.3)}))")
        return self.random.choice(["select(price)", "blur", "group_by(a)"] if self.slips() else steps)

    def image_step(self):
        steps = ["blur", "grayscale", "scale(0.5)", "squash", 'composite(tap("logo.png"))', "resize(12, 8)"]
        wrong = ["group_by(a)", "ema(0.5)", 'add(tap("logo.png"))', "crop(10, 0, 4, 4)"]
        return self.random.choice(wrong if self.slips(0.15) else steps)

    def program(self):
        choice, output = self.random.random(), "out.csv"
        if choice < 0.7:
            chunk = self.random.choice(["", "", ", chunk=700"])
            source, step = f'tap("{self.random.choice(["short", "long"])}.csv"{chunk})', self.table_step
        elif choice < 0.88:
            length = self.random.choice([10, 50000])
            source, step = f"range({length}) / 2", lambda: self.array_step(length)
        else:
            source, step, output = 'tap("photo.png")', self.image_step, "out.png"
        lines = ['let v0 = tap("absent.csv")' if self.slips(0.03) else f"let v0 = {source}"]
        for number in range(1, self.random.randint(2, 6)):
            piped = f"|> {step()}"
            if self.slips(0.25):
                lines += [
                    f"fn step{number}(data) return data {piped} end",
                    f"let v{number} = step{number}(v{number - 1})",
                ]
            else:
                lines.append(f"let v{number} = v{number - 1} {piped}")
        lines.append(f'emit(v{number}, "{"nowhere/" * self.slips(0.03)}{output}")')
        return PROLOGUE + "\n".join(lines) + "\n"


def random_pipeline(seed):
    return _Pipeline(seed).program()
