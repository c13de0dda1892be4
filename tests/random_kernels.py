"""Programs of random kernels over every number type and operator, which print all that their threads work out."""

import random

INTEGERS = ["int", "u64", "i32", "u32", "u8"]
FLOATS = ["float", "f32"]
NUMBERS = INTEGERS + FLOATS
COMPARISONS = ["<", "<=", ">", ">=", "==", "!="]
ROWS = 24

EDGES = [sign * (2**bits + step) for bits in (7, 8, 31, 32, 53, 62) for step in (-1, 0, 1) for sign in (1, -1)]
EDGES += [2**63 - 1, -(2**63), 3037000499, 3037000500, -3037000500]
# Subnormal numbers are left out, since a device may flush them.
ODD_FLOATS = ["0.0", "-0.0", "0.0 / 0.0", "1.0 / 0.0", "-1.0 / 0.0", "0.5", "-0.5", "2147483648.0", "-9.3e18", "1e30"]

PRELUDE = """
struct Cell(whole: int, real: float, small: u8, flag: bool, trace: u64)

// So that a wrong value shows even if it is overwritten.
fn trace(cell: Cell, bits: u64)
  cell.trace = cell.trace * 31 + bits
end

fn bits_of_real(x: float) -> u64
  return if is_nan(x) then u64(1) else float_bits(x)
end

fn exactly(x: float) -> string
  return if is_nan(x) then "NaN" else str(float_bits(x))
end

fn report(outcome, wholes: [u64], reals: [float])
  print(if outcome.ok then f"{wholes} {map_each(reals, exactly)}" else outcome.error)
end
"""


def bulk(levels):
    """`stir{levels}` is short and quick, but with its calls inlined it holds 4 ** levels copies of `stir0`."""
    lines = ["fn stir0(x: u64) -> u64  return " + " ^ ".join(f"(x >> {n}) * {2 * n + 3}" for n in range(40)) + "  end"]
    for level in range(1, levels + 1):
        arms = [f"  if x & 3 == {arm}  return stir{level - 1}(x >> 2) + x + {arm}  end" for arm in range(3)]
        lines += [f"fn stir{level}(x: u64) -> u64", *arms, f"  return x ^ stir{level - 1}(x * 7)", "end"]
    return "\n".join(lines) + "\n"


class Writer:
    """Every function has one variable of each type, named after it."""

    def __init__(self, seed, bulky):
        self.rng = random.Random(seed)
        self.bulky = bulky
        self.helpers = {}
        self.loops = 0

    def literal(self, type):
        if type in FLOATS:
            return f"{type}({self.rng.choice(['0.0', '-0.0', '1.0', '-1.0', '2.0', '0.1', '3.5', '1e8'])})"
        return f"{type}({self.rng.choice([0, 1, 2, 3, 7, 31, 100, -1, -5])})"

    def condition(self, depth):
        match self.rng.randrange(7) if depth else 6:
            case 0:
                return f"!{self.condition(depth - 1)}"
            case 1:
                operator = self.rng.choice(["&&", "||", "==", "!="])
                return f"({self.condition(depth - 1)} {operator} {self.condition(depth - 1)})"
            case 2:
                return "cell.flag"
        type = self.rng.choice(NUMBERS)
        left, right = self.number(type, max(depth - 1, 0)), self.number(type, max(depth - 1, 0))
        return f"({left} {self.rng.choice(COMPARISONS)} {right})"

    def number(self, type, depth):
        rng = self.rng
        if depth == 0:
            field = {"int": "cell.whole", "float": "cell.real", "u8": "cell.small"}.get(type, f"my_{type}")
            return rng.choice([f"my_{type}", f"my_{type}", f"my_{type}", field, self.literal(type)])
        left, right = self.number(type, depth - 1), self.number(type, rng.randrange(depth))
        match rng.randrange(10):
            case 0 | 1:
                source = rng.choice(INTEGERS if type in INTEGERS and rng.random() < 0.8 else NUMBERS)
                return f"{type}({self.number(source, depth - 1)})"
            case 2:
                return f"(if {self.condition(depth - 1)} then {left} else {right})"
            case 3:
                return rng.choice([f"min({left}, {right})", f"max({left}, {right})", f"abs({left})", f"(-{left})"])
            case 4 if type in FLOATS:
                return f"{type}({rng.choice(['sqrt', 'floor', 'ceil', 'round'])}({left}))"
            case 4:
                count = f"i32({right})" if rng.random() < 0.03 else f"({right} & 63)"
                return f"({left} {rng.choice(['<<', '>>'])} {count})"
            case 5 if type in INTEGERS:
                divisor = right if rng.random() < 0.1 else f"({right} | 1)"
                return rng.choice([f"div({left}, {divisor})", f"({left} % {divisor})"])
            case 6 if type in self.helpers:
                return f"{self.helpers[type]}(cell, {', '.join(f'my_{each}' for each in NUMBERS)})"
            case 7:
                return f"{type}({self.condition(depth - 1)})"
        return f"({left} {rng.choice('+-*//%' if type in FLOATS else '+-*&|^')} {right})"

    def block(self, depth, result, in_loop=False):
        lines = [line for _ in range(self.rng.randint(1, 3)) for line in self.statement(depth, result, in_loop)]
        return [f"  {line}" for line in lines]

    def statement(self, depth, result, in_loop):
        rng, type = self.rng, self.rng.choice(NUMBERS)
        match rng.randrange(9):
            case 0 | 1 if depth:
                otherwise = ["else", *self.block(depth - 1, result, in_loop)] if rng.random() < 0.5 else []
                return [f"if {self.condition(1)}", *self.block(depth - 1, result, in_loop), *otherwise, "end"]
            case 2 if depth:
                self.loops += 1
                counter = f"pass{self.loops}"
                body = [f"  my_int ^= {counter}", *self.block(depth - 1, result, True)]
                return [f"for {counter} in range(my_u32 & 3)", *body, "end"]
            case 3 if in_loop or result:
                jumps = ["break", "continue"] * in_loop + ([f"return {self.number(result, 1)}"] if result else [])
                return [f"if {self.condition(1)}", f"  {rng.choice(jumps)}", "end"]
            case 4:
                field, kind = rng.choice([("whole", "int"), ("real", "float"), ("small", "u8")])
                return [f"cell.{field} = {self.number(kind, 2)}", f"cell.flag = {self.condition(1)}"]
            case 5 if not result:
                return [f"slots[my_u8 % {rng.choice([3, 3, 3, 4])}] = my_i32", "my_i32 += slots[my_u32 % 3]"]
            case 6 | 7 if self.bulky:
                return ["my_u64 ^= stir4(my_u64 + cell.trace)", "trace(cell, my_u64)"][: rng.randint(1, 2)]
        bits = "bits_of_real" if type in FLOATS else "u64"
        return [f"my_{type} = {self.number(type, 3)}", f"trace(cell, {bits}(my_{type}))"]

    def helper(self, name):
        type = self.rng.choice(NUMBERS)
        parameters = ", ".join(f"my_{each}: {each}" for each in NUMBERS)
        body = [*self.block(2, type), f"  return {self.number(type, 1)}"]
        self.helpers[type] = name
        return [f"fn {name}(cell: Cell, {parameters}) -> {type}", *body, "end"]

    def kernel(self, name):
        self.helpers = {}
        lines = [*self.helper(f"{name}_inner"), *self.helper(f"{name}_outer")]
        lines += [f"kernel {name}(first: int, wholes: [u64], reals: [float])", "  let row = first + thread_id()"]
        for index, type in enumerate(NUMBERS):
            column = "some_floats" if type in FLOATS else "some_ints"
            lines.append(f"  var my_{type}: {type} = {type}({column}[(row + {5 * index}) % {ROWS}])")
        lines += ["  let cell = Cell(row, 0.25, u8(row), row > 9, 0)", "  let slots = array_new(3, i32(1))"]
        lines += [line for _ in range(4) for line in self.block(2, None)]
        wholes = [*(f"my_{type}" for type in INTEGERS), "cell.whole", "cell.small", "cell.flag", "cell.trace"]
        lines += [f"  wholes[{index}] = u64({value})" for index, value in enumerate(wholes)]
        return [*lines, "  reals[0] = my_float", "  reals[1] = my_f32", "  reals[2] = cell.real", "end"]


def random_program(seed, kernels, bulky=False):
    """Each kernel runs one thread at a time, so that a fault hides no other row."""
    writer = Writer(seed, bulky)
    rng = writer.rng
    ints = [rng.choice([rng.choice(EDGES), rng.randint(-9, 9), rng.randint(-999, 999)]) for _ in range(ROWS)]
    floats = [rng.choice([rng.choice(ODD_FLOATS), repr(rng.uniform(-99, 99))]) for _ in range(ROWS)]
    lines = [PRELUDE, f"let some_ints: [int] = {ints}", f"let some_floats: [float] = [{', '.join(floats)}]"]
    lines += [bulk(4)] * bulky
    for number in range(kernels):
        lines += writer.kernel(f"k{number}")
        lines += [
            f"for row in range({ROWS})",
            "  let wholes = array_new(9, u64(0))",
            "  let reals = array_new(3, 0.0)",
            f"  report(try(k{number}(row, wholes, reals, grid=1)), wholes, reals)",
            "end",
        ]
    return "\n".join(lines) + "\n"
