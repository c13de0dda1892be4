"""Random programs of array expressions, aliases, writes, loops and errors, with what NumPy says each line prints."""

import operator
import random

import numpy as np

TYPES = {"float": "f8", "f32": "f4", "int": "i8", "i32": "i4", "u32": "u4", "u8": "u1", "u64": "u8"}
NAMES = {np.dtype(code): name for name, code in TYPES.items()} | {np.dtype(bool): "bool"}
PRELUDE = """
fn hidden(v) return {"v": v}.v end
fn twice(x) return x + x end
fn noise(n, seed)
  let a = []
  for i in range(n) push(a, (i * 7919 + seed * 104729) % 201 - 100) end
  return a
end
fn litter() for i in range(3) let junk = repeat("x", 3000000) end end
kernel overwrite(a, i: int) a[i] = a[0] end
"""
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "%": operator.mod, "div": operator.floordiv}
ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
BITWISE = {"&": operator.and_, "|": operator.or_, "^": operator.xor}
MATH = {"exp": np.exp, "sin": np.sin, "cos": np.cos, "atan": np.arctan, "log": np.log}


class Failure(Exception):
    pass


def common_type(a, b):
    """As docs/arrays.md has it. A scalar is a Python number."""
    if not isinstance(a, np.ndarray):
        a, b = b, a
    if not isinstance(b, np.ndarray):
        is_higher = a.dtype.kind == "b" or (isinstance(b, float) and a.dtype.kind != "f")
        return np.dtype(type(b)) if is_higher else a.dtype
    pair = {NAMES[a.dtype], NAMES[b.dtype]}
    widest = next((name for name in ("float", "f32", "u64") if name in pair), None)
    if widest or pair in ({"u8"}, {"i32"}, {"u32"}, {"u8", "i32"}, {"u8", "u32"}):
        return np.dtype(TYPES[widest or min(pair)])
    return np.dtype("i8")


def in_type(value, dtype):
    if (
        not isinstance(value, np.ndarray)
        and dtype.kind in "iu"
        and not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
    ):
        raise Failure(f"cannot convert {value} to {NAMES[dtype]}")
    return np.asarray(value).astype(dtype)


def arithmetic(symbol, a, b):
    dtype = common_type(a, b)
    x, y = in_type(a, dtype), in_type(b, dtype)
    if symbol in ("%", "div") and dtype.kind == "f":
        x, y = x.astype("f8"), y.astype("f8")
        return (np.floor(x / y) if symbol == "div" else x % y).astype(dtype)
    if symbol in ("%", "div") and not y.all():
        raise Failure("division by zero")
    if dtype == "i8" and any(not -(2**63) <= n < 2**63 for n in ARITHMETIC[symbol](x.astype(object), y.astype(object))):
        raise Failure("integer overflow")
    return ARITHMETIC[symbol](x, y)


class Program:
    """`expected` has a list of words or numbers for each line that `source` prints."""

    def __init__(self, seed, length, statements):
        self.random = random.Random(seed)
        self.length = length
        self.lines, self.expected, self.arrays = [PRELUDE], [], {}
        for number, name in enumerate(["float", "int", *self.random.sample(sorted(TYPES), 3)]):
            noise = (np.arange(length) * 7919 + number * 104729) % 201 - 100
            self.lines.append(f"var v{number} = {name}(noise({length}, {number}))")
            self.arrays[f"v{number}"] = noise.astype(TYPES[name])
        with np.errstate(all="ignore"):
            for _ in range(statements):
                self.random.choice([self.assign] * 4 + [self.show, self.reduce, self.write, self.other])()
            for name in self.arrays:
                self.show(name)
        self.source = "\n".join(self.lines)

    def name(self):
        return self.random.choice(sorted(self.arrays))

    def scalar(self):
        value = self.random.choice([1, 2, 3, 7, 100, 0.5, 1.1, -2.25] * 3 + [0, -1, 300, 2**40, 2**62])
        return f"({value})", value

    def expression(self, depth):
        """Its text, and a function that gives its value."""
        if depth == 0:
            name = self.name()
            return self.random.choice([name, name, f"hidden({name})"]), lambda: self.arrays[name]
        left, a = self.expression(depth - 1)
        if self.random.random() < 0.25:
            return self.unary(left, a)
        if self.random.random() < 0.5:
            right, number = self.scalar()
            b = lambda: number  # noqa: E731
        else:
            right, b = self.expression(self.random.randrange(depth))
        if self.random.random() < 0.3:
            left, a, right, b = right, b, left, a
        return self.binary(left, a, right, b)

    def unary(self, text, a):
        fractions = lambda x: x if x.dtype.kind == "f" else x.astype("f8")  # noqa: E731
        name, function = self.random.choice(
            [
                ("twice({})", lambda x: arithmetic("+", x, x)),
                ("sqrt({})", lambda x: np.sqrt(fractions(x))),
                ("floor({})", lambda x: np.floor(fractions(x))),
                ("clamp({}, -5, 50)", lambda x: np.clip(fractions(x), -5, 50)),
                ("abs(-float({}))", lambda x: abs(x.astype("f8"))),
                ("f32({})", lambda x: x.astype("f8").astype("f4")),
                ("clone({})", np.copy),
                ("map_columns(fn(x) x * 0.5 - 1 end, [float({})])", lambda x: x.astype("f8") * 0.5 - 1),
            ]
        )
        return name.format(text), lambda: function(a())

    def binary(self, left, a, right, b):
        def operands():
            x, y = a(), b()
            return in_type(x, common_type(x, y)), in_type(y, common_type(x, y))

        def divide():
            x, y = a(), b()
            dtype = np.dtype("f4" if common_type(x, y) == "f4" else "f8")
            return in_type(x, dtype) / in_type(y, dtype)

        kind = self.random.choice([*ARITHMETIC, "+", "-", "*", "/", "min", "max", "mask", "where"])
        if kind in ARITHMETIC:
            text = f"div({left}, {right})" if kind == "div" else f"({left} {kind} {right})"
            return text, lambda: arithmetic(kind, a(), b())
        if kind == "/":
            return f"({left} / {right})", divide
        if kind in ("min", "max"):
            return f"{kind}({left}, {right})", lambda: (np.minimum if kind == "min" else np.maximum)(*operands())
        test, flags = self.mask()
        if kind == "where":
            return f"where({test}, {left} + 0, {right} + 0)", lambda: self.chosen(flags(), a, b)
        return test, flags

    def chosen(self, flags, a, b):
        x, y = (arithmetic("+", v, 0) if isinstance(v := side(), np.ndarray) else v for side in (a, b))
        return np.where(flags, in_type(x, common_type(x, y)), in_type(y, common_type(x, y)))

    def mask(self):
        first, second, (order, test), (join, combine) = (
            self.name(),
            self.name(),
            self.random.choice(sorted(ORDERINGS.items())),
            self.random.choice(sorted(BITWISE.items())),
        )
        text = f"(({first} {order} 9) {join} invert({second} > -1))"
        return text, lambda: combine(test(self.arrays[first], 9), ~(self.arrays[second] > -1))

    def valid(self, depth):
        """An expression that works, after printing the errors of those that do not."""
        while True:
            text, value = self.expression(depth)
            try:
                return text, value, value()
            except Failure as failure:
                self.say(f"try({text}).error", *str(failure).split())

    def say(self, text, *words):
        self.lines.append(f"print({text})")
        self.expected.append(list(words))

    def assign(self):
        name, (text, value, result) = self.name(), self.valid(self.random.randrange(4))
        if self.random.random() < 0.2:
            kept, passes = dict(self.arrays), self.random.choice([2, 40])
            try:
                for _ in range(passes):
                    self.arrays[name] = value()
                self.lines.append(f"for pass in range({passes}) {name} = {text} end")
                return
            except Failure:
                self.arrays = kept
        self.lines.append(f"{name} = {text}")
        self.arrays[name] = result

    def show(self, name=None):
        name = name or self.name()
        array, places = self.arrays[name], [0, self.random.randrange(self.length), self.length - 1]
        items = " ".join(f"{{float({name}[{place}])}}" for place in places)
        self.say(f'"{{element_type({name})}} {items}"', NAMES[array.dtype], *array[places].astype("f8"))

    def reduce(self):
        text, _, value = self.valid(self.random.randrange(3))
        numbers, (test, flags) = value.astype("f8"), self.mask()
        name, function = self.random.choice(sorted(MATH.items()))
        small = np.clip(numbers, 1, 20)
        choices = [
            (f"float(min({text}))", numbers.min()),
            (f"float(max({text}))", numbers.max()),
            (f"sum({test})", flags().sum()),
            (f"sum(abs(float(filter({text}, {test}))))", abs(numbers[flags()]).sum()),
            (f"mean(abs({name}(clamp(float({text}), 1, 20))))", abs(function(small)).mean()),
            (f"variance(clamp(float({text}), 1, 20))", small.var(ddof=1)),
        ]
        self.say(*self.random.choice(choices))

    def write(self):
        name, place = self.name(), self.random.randrange(1, self.length)
        statement, place = self.random.choice(
            [
                (f"{name}[{place}] = {name}[0]", place),
                (f"overwrite({name}, {place}, grid=1)", place),
                (f"array_copy({name}, {place}, {name}, 0, 1)", place),
                (f"pop({name}) push({name}, {name}[0])", -1),
                (f"truncate({name}, {self.length - 1}) extend({name}, slice({name}, 0, 1))", -1),
            ]
        )
        self.lines.append(statement)
        self.arrays[name][place] = self.arrays[name][0]

    def other(self):
        name = self.name()
        self.lines.append(self.random.choice(["litter()", f"for i in range({self.length}) let item = {name}[i] end"]))
