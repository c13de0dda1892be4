"""Long functions, which the back end takes in pieces."""

import os
import random
import re

import pytest
from test_inference import assert_runs_as_under_stage_0, outcome

from octoflow.compiler import Request
from octoflow.kernels import KernelOptions
from octoflow.run import run_unit

SEEDS = range(*map(int, os.environ.get("OCTOFLOW_TEST_SEEDS", "0:6").split(":")))
FILLER = "total = (total * 3 + 1) % 1000003\n" * 60  # about a piece; four make a block wide
PRELUDE = "fn spare(x)  return -x  end\nfn litter(n)  return len(array_new(n, str(n)))  end\n"


class Writer:
    """Blocks of every kind and width, with variables, jumps and garbage that cross from one to another."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.count = 0

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def test(self):
        return f"total % {self.random.randint(2, 4)} != 0"

    def simple(self, visible, in_loop):
        name = self.name()
        used = self.random.choice(visible[-3:] + visible[:2] + [self.random.choice(visible)])
        value = self.random.choice(["total", "total / 8", "str(total)", "[total, 1]", "f32(total % 9)", "total > 9"])
        declaration = f"{self.random.choice(['let', 'var'])} {name} = {value}\n"
        statement = self.random.choice(
            [
                *[declaration] * 4,
                *[f"print({used})\n"] * 4,
                f"print(map_each([1], fn(x) [x, {used}] end))\n",
                "total += litter(70000)\n",
                f"if {self.test()}  let maybe = str(total)  end\nprint(try(maybe).value)\n",
                "if total % 5 == 0  let spare = fn(x) x + 1 end  end\nprint(spare(2))\n",
                f"if total % 5 == 0  {self.random.choice(['break', 'continue'])}  end\n" if in_loop else FILLER,
                "print(try([1][total % 2]).error)\n",
            ]
        )
        visible += [name] * (statement == declaration)
        return statement

    def block(self, visible, depth, in_loop):
        name = self.name()

        def body(*more, loops=in_loop):
            ending = self.random.choice(["", "", "", "continue\n", "break\n"]) if loops else ""
            return self.statements([*visible, *more], depth - 1, loops) + ending

        match self.random.randrange(5):
            case 0:
                arms = "".join(f"elif {self.test()}\n{body()}" for _ in range(self.random.randrange(3)))
                return f"if {self.test()}\n{body()}{arms}" + self.random.choice(["", f"else\n{body()}"]) + "end\n"
            case 1:
                last = self.random.choice(["else", "case _", "case 3"])
                return f"match total % 4\ncase 0, 2\n{body()}case 1\n{body()}{last}\n{body()}end\n"
            case 2:
                start = self.random.choice([f"while {name} < 2\n", f"while true\nif {name} == 2  break  end\n"])
                return f"var {name} = 0\n{start}{name} += 1\n{body(name, loops=True)}end\n"
        source = self.random.choice(
            ["range(2)", "range(total % 3, 9, 4)", "range(5, 0, -3)", '[str(total), "b"]', '"né"']
        )
        return f"for {name} in {source}\n{body(name, loops=True)}end\n"

    def statements(self, visible, depth, in_loop):
        text = ""
        for _ in range(self.random.randint(2, 6)):
            text += self.simple(visible, in_loop) + FILLER * self.random.choice([0, 0, 1, 2])
            if depth and self.random.random() < 0.3:
                text += self.block(visible, depth, in_loop)
        return text


def long_program(seed):
    writer, visible = Writer(seed), ["total", "given"]
    body = "var total = 1\n" + "".join(
        writer.statements(visible, 0, False) + writer.block(visible, 2, False) for _ in "ab"
    )
    body += "".join(f"print({name})\n" for name in visible)
    if seed % 2:
        return f"{PRELUDE}let given = [argc()]\n{body}"
    return f"{PRELUDE}fn main(given, scale = 2)\n{body}return total * scale\nend\nprint(main([argc()]))\n"


def ir_of(compiler, source, emit):
    return compiler.compile(Request("<source>", text=source, emit=emit, verify=True)).output.decode()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_function_in_pieces_runs_as_under_stage_0(compiler, tmp_path, seed):
    path = tmp_path / "long.flow"
    path.write_text(long_program(seed))
    assert " cut" in ir_of(compiler, path.read_text(), "ir")
    assert_runs_as_under_stage_0(compiler, path)


def test_pieces_need_no_optimising(compiler):
    def outcome_of(optimise):
        unit = compiler.compile(Request("<source>", text=long_program(2), optimise=optimise, verify=True)).unit
        return outcome(lambda bridge, write: run_unit(compiler, unit, bridge, write, KernelOptions()))

    printed, failure = outcome_of(True)
    assert printed and not failure
    assert outcome_of(False) == (printed, None)


@pytest.mark.parametrize(
    "body",
    [
        FILLER * 40,
        f"for i in range(3)\n{FILLER * 40}end\n",
        "if total == 0\n" + "".join(f"elif total == {n}  total += {n}\n" for n in range(3000)) + "end\n",
        "match total\n" + "".join(f"case {n}  total += {n}\n" for n in range(3000)) + "end\n",
    ],
    ids=["statements", "loop", "elifs", "cases"],
)
def test_no_piece_is_long(compiler, body):
    dump = ir_of(compiler, f"fn f(total: int) -> int\n{body}return total\nend\nprint(f(argc()))", "lowered")
    pieces = [part for part in dump.split("\n\n") if re.match(r"fn \d+ f\.", part)]
    assert len(pieces) > 20
    assert max(part.count("\n") for part in pieces) < 2000


def test_a_short_loop_in_a_long_function_is_optimised_whole(compiler):
    loop = "for i in range(len(a))\n  total ^= i\nend\n"
    dump = ir_of(
        compiler, f"fn f(a: [int], total: int) -> int\n{(FILLER + loop) * 9}return total\nend\nf([1], 2)", "ir"
    )
    assert "Seam" not in dump
    assert len(re.findall(r"fn \d+ f\..* cut", dump)) > 5


def test_a_long_function_that_nothing_calls_goes_with_all_its_pieces(compiler):
    source = f"fn leaf(x)  print(x)  end\nfn f(total)\n{FILLER * 5}leaf(total)\nend\nif 1 > LIMIT  f(argc())  end"
    kept, dropped = (ir_of(compiler, source.replace("LIMIT", limit), "ir") for limit in "01")
    assert " cut" in kept
    assert " cut" not in dropped and "leaf" not in dropped


def test_a_long_function_that_calls_itself_overflows_the_stack_in_order(octoflow):
    source = f"fn f(total: int) -> int\n{FILLER * 5}return f(total) + 1\nend\nprint(try(f(1)).error)"
    assert octoflow("main.flow", source=source) == (0, "stack overflow\n", "")


def test_more_lasting_variables_than_get_locals(compiler, tmp_path):
    """The second call finds the first one's frame, and must not take `maybe` to be set."""
    values = ["[total, {n}]", "total + {n}", "f32(total) / 8", "str(total + {n})", "total > {n}", "total / 3"]
    lets = "".join(f"let v{n} = {values[n % 6].format(n=n)}\n" for n in range(700))
    prints = "".join(f"print(v{n})\n" for n in range(700))
    body = f"{lets}if total > 1  let maybe = 7  end\nfor i in range(90)  litter(70000)  end\n{prints}"
    path = tmp_path / "many.flow"
    path.write_text(f"{PRELUDE}fn f(total: int)\n{body}print(try(maybe).error)\nend\nf(300)\nf(1)\n")
    assert_runs_as_under_stage_0(compiler, path)


def test_code_that_is_far_longer_than_its_estimate(compiler, tmp_path):
    path = tmp_path / "dense.flow"
    body = "a[a[a[i]]] ^= a[a[a[a[i]]]] & 1\n" * 300
    path.write_text(f"fn f(a: [int], i: int)\n{body}end\nlet a = [1, 0, 3, 2]\nf(a, 2)\nprint(a)\n")
    assert_runs_as_under_stage_0(compiler, path)


def test_an_accumulator_with_a_long_clause(octoflow):
    terms = " + ".join(f"({' + '.join(['x'] * 50)})" for _ in range(20))
    source = f"accumulator total\n  start() = 0\n  step(s, x) = s + {terms}\n  merge(a, b) = a + b\nend\n"
    assert octoflow("main.flow", source=source + "print([1, 2] |> total)") == (0, "3000\n", "")
