"""Several targets, lambdas with statements and layouts, beyond the examples in tests/programs."""

import random
import re

import pytest
from stdlib_harness import run
from test_inference import assert_runs_as_under_stage_0

from octoflow.compiler import CompileError, Request
from octoflow.permissions import Permissions
from octoflow.preflight import preflight
from octoflow.services import Bridge

PRELUDE = """struct Pt(x, y)
fn twice(f) return fn(x) let once = f(x)  return f(once) end end
let box = {"next": fn(x) x + 1 end}
"""
# `@` is a few more statements, and {v} and {w} are variables that hold small ints.
STATEMENTS = [
    "{v}, {w} = {w} + 1, {v}",
    "var {v}, {w} = Pt({w}, {v} + 2)",
    "{v}, items[{w} % 2] = [items[0] + 1, {v}]",
    "var {{x, y}} = Pt({v}, 3)\n{w} = (x + y) % 50",
    "for {v}, {w} in enumerate(items)\n@end",
    'for key, {v} in {{"p": {w}, "q": 2}}\nprint(key)\n@end',
    "for {v}, {w} in try([[1, {w}], Pt(2, 3)]).value\n@end",
    "for {v}, {w} in [[{w}, 1]]\n@end",
    "if {v} % 2 == 0\n@else\n@end",
    "{v} = fn({v})\nvar a, b, c = a, b, c\n@return (a + b + c) % 50\nend({w})",
    "{v} = twice(fn(n)\nvar a, b, c = b, n, a\nif n > 20 return 1 end\n@return a % 50\nend)({w})",
    "{v} = box.next({w}) % 50",
    "print([a, b, c])",
]


def random_statements(rng, depth, filler):
    forms = [form for form in STATEMENTS if depth or "@" not in form]
    lines = []
    for form in rng.choices(forms, k=3):
        v, w = rng.sample("abc", 2)
        body = re.sub("@", lambda _: random_statements(rng, depth - 1, filler), form.format(v=v, w=w))
        lines.append(f"{body}\n{filler}")
    return "".join(lines)


@pytest.mark.parametrize("seed", range(6))
def test_a_random_program_runs_as_under_stage_0(compiler, tmp_path, seed):
    """With the filler, routines and loops are long enough to be cut into pieces."""
    rng = random.Random(seed)
    filler = "items[1] = a\n" * (60 if seed % 2 else 0)
    body = "var a, b, c = 1, 2, 3\nlet items = [4, 5]\n" + "".join(random_statements(rng, 2, filler) for _ in "123")
    header = ["", "fn main(unused)\n", "fn main(unused: int) -> none\n"][seed % 3]
    path = tmp_path / "random.flow"
    path.write_text(f"{PRELUDE}{header}{body}print([a, b, c, items])\n" + "end\nmain(0)\n" * bool(header))
    assert_runs_as_under_stage_0(compiler, path)


def test_parts_keep_their_types_and_no_pairs_are_made(compiler):
    source = """struct Pair(count: int, share: float)
    fn f(values: [float], pair: Pair) -> float
      var count, share = pair
      var low, high = 0.5, 2
      for i, x in enumerate(values)
        low, share = share + i * x, low + count * high
      end
      return low
    end
    print(f([1.5], Pair(1, 2)))"""
    types = compiler.compile(Request("main.flow", source, emit="types")).output.decode()
    own = types[types.index("\nf Host") :].split("\n")[2:]
    rows = own[: next(at for at, row in enumerate(own) if not row.startswith(" "))]
    assert {row.split()[-1] for row in rows} == {"[float]", "Pair", "int", "float"}
    assert "\nenumerate " not in types


def printed(lines, grants=()):
    output = bytearray()
    run("\n".join(lines), Bridge(Permissions.from_grants(grants), []), output.extend, native=True)
    return output.decode().split("\n")[:-1]


def test_a_stream_without_an_end_can_be_numbered(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("5\n6\n7\n")
    loop = f'for i, x in enumerate(tap("{path}", follow=true, chunk=2))  print([i, x])  if i == 2 break end end'
    assert printed([loop], [f"read={tmp_path}"]) == ["[0, 5]", "[1, 6]", "[2, 7]"]


def test_check_lists_no_hidden_variables(compiler):
    source = "let a, b = 1, 2\nfor k, v in [[1, 2]] print([abs][0](k)) end"
    assert list(preflight(compiler, Request("main.flow", source)).variables) == ["a", "b", "k", "v"]


def random_number(rng, is_int):
    size = 10 ** rng.randrange(12)
    return rng.randint(-size, size) if is_int else round(rng.uniform(-size, size), 3) + 0.0625


def test_layouts_agree_with_pythons():
    rng, lines, expected = random.Random(1), [], []
    for _ in range(400):
        style = rng.choice(["", "d", "x", "X", "b", "f", ".0f", ".3f", ".1%", "text"])
        align, width = rng.choice(["", "<", "^", ">", "*<", "0>", "-^"]), rng.choice(["1", "7", "8", "9", "20"])
        if style == "text":
            value, layout = rng.choice(["", "né", "a longer one"]), align + width
        else:
            value = random_number(rng, is_int="f" not in style and "%" not in style)
            zeros, commas = rng.choice(["", "0"]) * (not align), rng.choice(["", ","]) * (style not in set("xXb"))
            layout = f"{align}{rng.choice(['', '+'])}{zeros}{width}{commas}{style}"
        literal = f'"{value}"' if style == "text" else value
        lines.append(f'let v = {literal}  print(fmt"{{v:{layout}}}")')
        expected.append(format(value, layout))
    assert printed(lines) == expected


def test_directives_agree_with_pythons():
    rng, lines, expected = random.Random(2), [], []
    for _ in range(200):
        letter = rng.choice(["d", "x", "f", ".2f", "s"])
        flags = "".join(rng.sample("-" if letter == "s" else "-+0", rng.randint(0, 1 if letter == "s" else 3)))
        directive, value = f"<%{flags}{rng.randint(1, 16)}{letter}>", random_number(rng, is_int="f" not in letter)
        lines.append(f'print(format("{directive}", {value}))')
        expected.append(directive % value)
    assert printed(lines) == expected


def test_lambdas_with_statements_may_be_longer_than_many_chunks(compiler):
    body = "total += 1\n" * 3000
    assert printed([f"print(map_each([1], fn(total)\n{body}return total\nend))", "print(2)"]) == ["[3001]", "2"]


def test_deep_lambdas_are_parsed_at_once_or_refused(compiler):
    def nested(depth):
        return "let f = " + "fn() g(" * depth + "1" + ") g(2) end" * depth

    assert compiler.compile(Request("main.flow", nested(90), emit="ast")).output.count(b" Block ") == 90
    with pytest.raises(CompileError, match="nested too deeply"):
        compiler.compile(Request("main.flow", "let f = " + "fn() return " * 300 + "1" + " end" * 300, emit="ast"))
