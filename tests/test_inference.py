"""Type inference never changes what a program does: stage 0, which infers nothing here, is the reference."""

import os

import pytest
from random_programs import random_program

from bootstrap.errors import FlowFault
from octoflow.compiler import Request
from octoflow.kernels import KernelOptions
from octoflow.permissions import Permissions
from octoflow.run import interpret, run_unit
from octoflow.services import Bridge

SEEDS = range(*map(int, os.environ.get("OCTOFLOW_TEST_SEEDS", "0:40").split(":")))


def outcome(run):
    """What was printed, and the message and line of the error if there was one."""
    printed = []
    try:
        run(Bridge(Permissions.from_grants([]), []), lambda data: printed.append(bytes(data)))
        failure = None
    except FlowFault as fault:
        failure = fault.message, fault.stack[0][1]
    return b"".join(printed).decode(), failure


def assert_runs_as_under_stage_0(compiler, path):
    unit = compiler.compile(Request(str(path), verify=True)).unit
    native = outcome(lambda bridge, write: run_unit(compiler, unit, bridge, write, KernelOptions()))
    assert native == outcome(lambda bridge, write: interpret(compiler, str(path), [], bridge, write))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(compiler, tmp_path, seed):
    path = tmp_path / "random.flow"
    path.write_text(random_program(seed))
    assert_runs_as_under_stage_0(compiler, path)


# Each would go wrong if one rule of inference were missing.
PROGRAMS = {
    "array changed through a map": 'let a = [1]\nlet m = {"a": a}\nm.a[0] = "x"\nprint(a[0] + 1)',
    "array that holds itself": "let a = []\npush(a, a)\npush(a[0], 2)\nprint(a[0][0][1])",
    "arrays that meet in a variable": "let a = [1]\nlet b = [0.5]\nvar c = a\nc = b\npush(c, 2)\nprint(a[0] + b[1])",
    "field set through an unknown value": (
        'struct P(x)\nlet p = P(1)\nlet q = map_get({"p": p}, "p")\nq.x = "s"\nprint(p.x + 1)'
    ),
    "array inside an exposed record": (
        "struct P(items)\nlet a = [1]\nlet q = try(P(a)).value\nq.items[0] = 0.5\nprint(a[0] * 2)"
    ),
    "array that is always empty": "let a = []\nfor x in a\nprint(x + 1)\nend\nprint(try(a[0] + 1).error)",
    "function that never returns": "fn f(n) return f(n + 1) + 1 end\nprint(try(f(0)).error)",
    "recursion that makes new arrays": (
        "fn f(a, n) if n == 0 return a end return f([a], n - 1) end\nprint(f([1], 3))\nprint(f(2.5, 2))"
    ),
    "more types than a function has instances": (
        "fn spoil(a) a.x = 0.5 end\n"
        + "".join(f"struct S{n}(x)\nlet s{n} = S{n}({n})\nspoil(s{n})\nprint(s{n}.x + 1)\n" for n in range(30))
    ),
    "global that widens further down": "fn f() return g * 2 end\nvar g = 1\nprint(f())\ng = 1.5\nprint(f())",
    "defaults through a function value": (
        "fn f(a, b = a + 1, c = 0) return a + b + c end\nlet g = f\nprint(g(1, 5) + g(1))"
    ),
    "lambdas within lambdas": (
        "fn f(a, b) return fn(x) map_each([x], fn(y) a + b + x + y end) end end\nlet g = f(1, 0.5)\nprint(g(2))"
    ),
    "variable that hides a builtin only sometimes": (
        "for len in [3, fn(x) 9 end]\nprint(len([1, 2]))\nend\nlet max = max([1, 5])\nprint(max)"
    ),
    "a name that is declared again": (
        "enum E(A, B)\nkernel k(a: [int]) -> float\nlet x = E.B\nlet n = int(x)\nlet x = a\nlet x = x[0] + n\n"
        "if n == 1 let y = a print(y[0]) end\nlet y = x\nlet x = 0.5\nreturn x + y\nend\nprint(k([3]))\n"
        'fn f(p)\nlet g = fn() p end\nlet p = "s"\nvar q = 1\nif len(p) == 1 let q = [p] end\n'
        "for i in range(2) let i = [i] print(i) end\nfor i in p print(i) end\nreturn [g(), p, q]\nend\nprint(f(1))\n"
        "fn w(b: u8) -> int\nlet v = b\nlet r = v + 10\nlet v = 1000\nreturn r + v\nend\nprint(w(250))"
    ),
    "format strings inside holes": r'print("{f\"a\"} {f\"{{\"} {len(f\"x\\ny\")} {len(\"{{\")}")',
    "builtins as values": (
        'print(map_each([{"a": 1}], map_values))\nprint(map_each([65.5, 66], chr))\nprint(map_each([4, 9], sqrt))\n'
        'print(map_each(["b a"], trim))\nprint(sort_by([[1, 2], [3]], len))\nprint(try(map_each([1], ord)).error)'
    ),
    "long literals": (
        'print([1, "é", 2.5, none, true, "b", -7, 8, 9])\nlet b: [u8] = [1, 2, 3, 4, 5, 6, 7, 8, 255]\nprint(b)\n'
        "let c: [i32] = [-1, -2, 3, 4, 5, 6, 7, 8, 9]\nprint(c)\nfor i in range(2)\n"
        "let d = [1, 2, 3, 4, 5, 6, 7, 8]\nd[0] += 1\nprint(d)\nend"
    ),
    "enough annotated functions for parallel rounds": (
        "struct Loose(x)\nvar total = 0\nfn same(v) return v end\n"
        + "".join(
            f"fn leaf{n}(a: [int]) -> int return a[0] + {n} end\n"
            f"fn mid{n}(k: int) -> int\nlet a = [k]\n{['total += 0.5', 'let p = Loose(k)', 'same(a)', ''][n % 4]}\n"
            f"return leaf{n}(a) + leaf{n // 2}([{n}])\nend\n"
            for n in range(200)
        )
        + "".join(f"total += mid{n}({n})\n" for n in range(200))
        + "print(total)"
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(compiler, tmp_path, name):
    path = tmp_path / "program.flow"
    path.write_text(PROGRAMS[name] + "\n")
    assert_runs_as_under_stage_0(compiler, path)


def optimised_main(compiler, source):
    ir = compiler.compile(Request("<source>", text=source, emit="ir")).output.decode()
    return ir[: ir.index("\nfn ")]


def test_numbers_need_no_boxes_without_annotations(compiler):
    loop = "fn at(a, i) return a[i] * 2 end\nlet a = [%s]\nvar t = 0.0\nfor i in range(argc()) t += at(a, i) end"
    assert "_any" not in optimised_main(compiler, loop % "0.5, 1.5")
    assert "_any" in optimised_main(compiler, loop % '0.5, "text"')
