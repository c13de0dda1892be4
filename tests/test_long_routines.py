"""A routine that the front end cuts into pieces means what it would whole. Stage 0 is the reference."""

import random

import pytest
from random_programs import PRELUDE, STARTS, Writer
from test_inference import assert_runs_as_under_stage_0

FILLER = "pad += 1\n" * 70  # more nodes than a piece has


def long_random_program(seed):
    """Random statements, far apart in one function or top level. Those that may fail are few, so that most run."""
    writer = Writer(seed)
    names = [f"{letter}{number}" for letter in STARTS for number in range(3)]
    functions = "".join(writer.function() for _ in range(2))
    declarations = "".join(f"var {name} = {STARTS[name[0]]}\n" for name in names)
    body = "var pad = 0\n" + "".join(writer.statements(1) + FILLER for _ in range(10))
    body += "".join(f"print({name})\n" for name in (*names, "pad"))
    main = f"fn main()\n{declarations}{body}end\nmain()\n" if seed % 4 else body
    return PRELUDE + functions + declarations + main


def long_annotated_program(seed):
    """Variables that are declared again and again, with and without types, and used many pieces later."""
    chooser = random.Random(seed)
    forms = [
        "let {v} = {w} + 1", "let {v}: u32 = u32({w})", "var {v}: int = {w}", "let {v} = u8({w} & 127)",
        "total += {v}", "total += twice({v})", "if total & 1 == 0\nlet {v} = 7\ntotal += {v}\nend",
        "for {v} in range(3)\ntotal += {v}\nend", "push(items, {v})", "total += len(items)", "shared += {v} & 3",
        "let add = fn(x) x + {v} end\ntotal += add(1)", "let own = [{v}]\ntotal += own[0]", "total %= 1000",
    ]  # fmt: skip
    forms = chooser.sample(forms, 7)
    lines = [
        chooser.choice(forms).format(v=chooser.choice("abc"), w=chooser.choice("abc")) + "\n" + FILLER * (n % 2)
        for n in range(24)
    ]
    return (
        "var shared: int = 0\nfn twice(x) return 2 * x end\nfn run(a: int) -> int\n"
        "var total = 0\nvar pad = 0\nlet b = 2\nlet c: int = 3\nlet items = []\n"
        f"{''.join(lines)}print(items)\nreturn total + a + b + c + pad\nend\nprint(run(1))\nprint(shared)\n"
    )


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("program", [long_random_program, long_annotated_program])
def test_a_long_routine_runs_as_under_stage_0(compiler, tmp_path, program, seed):
    path = tmp_path / "long.flow"
    path.write_text(program(seed))
    assert_runs_as_under_stage_0(compiler, path)
