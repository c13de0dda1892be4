"""Programs under stage 0: their output, their failures, and the code that they are translated to."""

import io
import random
import re
from pathlib import Path

import numpy as np
import pytest

from bootstrap.errors import FlowExit, FlowFault, SourceError
from bootstrap.interpreter import Interpreter
from octoflow.permissions import Permissions
from octoflow.services import Bridge

ROOT = Path(__file__).parent.parent
DTYPES = {"int": np.int64, "u8": np.uint8, "u32": np.uint32, "i32": np.int32, "u64": np.uint64}


def start(output, grants=()):
    return Interpreter(Bridge(Permissions.from_grants(list(grants)), []), output.append, str(ROOT / "stdlib"), [])


@pytest.fixture
def run(tmp_path):
    def run(source):
        path, output = tmp_path / "main.flow", []
        path.write_text(source)
        start(output).run(str(path))
        return b"".join(output).decode().splitlines()

    return run


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/programs/*.flow")), ids=lambda path: path.stem)
def test_conformance_program(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO()))
    source, output, status, line = path.read_text(), [], 0, None
    options = re.findall(r"--allow-(\S+)", "".join(re.findall(r"^// options:.*", source, re.MULTILINE)))
    try:
        start(output, options).run(str(path))
    except FlowExit as leaving:
        status = leaving.code
    except FlowFault as fault:
        status, line = 1, fault.stack[0][1]
    assert b"".join(output) == path.with_suffix(".out").read_bytes()
    assert [str(status)] == (re.findall(r"^// status: (\d+)", source, re.MULTILINE) or ["0"])
    assert line is None or "// fails here" in source.splitlines()[line - 1]


def edge_values(rng, name):
    limits = np.iinfo(DTYPES[name])
    values = [0, 1, 2, 7, 31, -1, -3, 2**30, limits.min, limits.max, rng.randint(limits.min, limits.max)]
    return [value for value in values if limits.min <= value <= limits.max]


@pytest.mark.parametrize("name", ["u8", "u32", "i32", "u64"])
def test_sized_arithmetic_matches_numpy(run, name):
    rng, dtype = random.Random(name), DTYPES[name]
    cases = [(rng.choice(edge_values(rng, name)), rng.choice(edge_values(rng, name)) or 5) for _ in range(60)]
    shared = "a + b, a - b - 1, a * b, a % b, a & b, a | b, a ^ b, -a, a << 3, a >> 3, min(a, b), (a + b) * 2 >> 1"
    calls = "".join(f"print(typed({a}, {b})) print(plain({name}({a}), {name}({b})))\n" for a, b in cases)
    body = f"return [{shared}, div(a, b)] end\n"
    printed = run(f"fn typed(a: {name}, b: {name}) {body} fn plain(a, b) {body} {calls}")
    with np.errstate(over="ignore"):
        expected = [eval(f"[{shared}, a // b]", {"a": dtype(a), "b": dtype(b)}) for a, b in cases]
    assert printed[::2] == printed[1::2] == [str([int(value) for value in row]) for row in expected]


def random_expression(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(["a", "b", "c", "a", "b", "c", "0", "1", "3", "-2", "255", "4294967295", "0.5", "true"])
    left, right = random_expression(rng, depth - 1), random_expression(rng, depth - 1)
    symbol = rng.choice(["+", "-", "+", "-", "*", "%", "/", "&", "|", "^", "<<", ">>", "<", "==", ">="])
    function = rng.choice(["u8", "u32", "i32", "u64", "int", "f32", "float", "abs", "-", "!"])
    pair = rng.choice(["min", "max", "div"])
    element = f"items[{left}]"
    return rng.choices(
        [f"({left} {symbol} {right})", f"{function}({left})", f"{pair}({left}, {right})", element], [8, 3, 2, 1]
    )[0]


@pytest.mark.parametrize("seed", range(4))
def test_annotations_change_no_result(run, seed):
    """Inline code, with its masks and checks left out by range analysis, against the operators on boxed values."""
    rng = random.Random(seed)
    lines, expressions = ["let items: [u32] = [5, 0, 4294967295, 2]"], []
    for number in range(150):
        types = rng.choices([*DTYPES, "float", "f32"], k=3)
        expression = random_expression(rng, 3)
        header = ", ".join(f"{name}: {type}" for name, type in zip("abc", types, strict=True))
        lines.append(f"fn typed{number}({header}) return {expression} end")
        lines.append(f"fn plain{number}(a, b, c, items) return {expression} end")
        for _ in range(4):
            values = [
                rng.choice(edge_values(rng, type) if type in DTYPES else [0.0, -2.5, 3.0, 1e30]) for type in types
            ]
            arguments = ", ".join(f"{type}({value})" for type, value in zip(types, values, strict=True))
            lines.append(f"print(try(typed{number}({arguments}))) print(try(plain{number}({arguments}, items)))")
            expressions.append(f"{expression} of {arguments}")
    printed = run("\n".join(lines))
    assert list(zip(expressions, printed[::2], strict=True)) == list(zip(expressions, printed[1::2], strict=True))


def test_floats_print_their_shortest_digits(run):
    rng = random.Random(2)
    numbers = [rng.uniform(-10, 10) * 10.0 ** rng.randint(-6, 19) for _ in range(200)]
    numbers = [number for number in numbers if abs(number) > 2e-7]
    printed = run("".join(f"print({number!r}) print(f32({number!r}))\n" for number in numbers))
    assert printed[::2] == [np.format_float_positional(number, trim="-") for number in numbers]
    assert printed[1::2] == [np.format_float_positional(np.float32(number), trim="-") for number in numbers]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("return a[i - 4]", "index -1 is out of bounds for length 3"),
        ("return a[a[0] + 8]", "index 9 is out of bounds for length 3"),
        ("return a[pop(a)]", "index 3 is out of bounds for length 2"),
        ("return slice(a, 0, 1)[i]", "index 3 is out of bounds for length 1"),
        ("a[i] += 1", "index 3 is out of bounds for length 3"),
        ("a[u64(-1)] = 1", "cannot convert 18446744073709551615 to int"),
        ("a[0] = -i", "cannot convert -3 to u32"),
        ("return a[0] % (i - 3)", "division by zero"),
        ("return a[0] << i + 29", "shift count 32 is out of range"),
        ("return i * 4611686018427387904", "integer overflow"),
        ("if i > 3 let late = 1 end return late", "late is read before its let has run"),
    ],
)
@pytest.mark.parametrize("array", ["u32([1, 2, 3])", "clone([1, 2, 3])"])
def test_faults_in_annotated_code(run, statement, message, array):
    with pytest.raises(FlowFault) as caught:
        run(f"fn f(a: [u32], i: int)\n  {statement}\nend\nf({array}, 3)")
    assert caught.value.message == message
    assert [line for _, line, _ in caught.value.stack] == [2, 4]


def test_a_fault_points_at_the_operator(run):
    with pytest.raises(FlowFault) as caught:
        run("let zero = 0\nprint(1 +\n  2 % zero)")
    assert caught.value.stack[0][1:] == (3, 5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fn f() return missing end", "no value named missing"),
        ("fn f() return [Pt] end", "no value named Pt"),
        ("fn f() return [Kind] end", "no value named Kind"),
        ("fn f() missing() end", "no function missing"),
        ("fn f() Pt(1, 2, 3) end", "no function Pt"),
        ("fn f() Pt(1, z=2) end", "no function Pt"),
        ("fn f() sqrt() end", "no function sqrt"),
        ("fn f() -> Kind return Kind.C end", "Kind has no member C"),
    ],
)
def test_code_that_cannot_be_translated_is_refused_before_running(run, line, message):
    with pytest.raises(SourceError, match=message) as caught:
        run(f"struct Pt(x, y) enum Kind(A, B)\nexit(3)\n{line}\nf()")
    assert caught.value.line == 3


def test_locals_take_their_promoted_type_only_where_they_should(run):
    body = "var x = a let before = x - 1 x = 5 return before end"
    assert run(f"fn typed(a: u8) {body} fn plain(a) {body} print([typed(0), plain(u8(0))])") == ["[-1, 255]"]


def test_a_let_in_a_loop_reaches_earlier_reads(run):
    source = 'fn f(n: u8) let x = n for i in range(2) print(x + 1) let x = "s" end end f(255)'
    assert run(source) == ["0", "s1"]


def test_a_large_match_picks_each_arm(run):
    order = random.Random(3).sample(range(80), 80)
    arms = "".join(f"case M{a}, M{b} return {a + b}\n" for a, b in zip(order[::2], order[1::2], strict=True))
    members = ", ".join(f"M{n}" for n in range(80))
    source = f"enum E({members}) fn f(e: E) -> int match e {arms} end end for n in range(80) print(f(E(n))) end"
    assert run(source) == [str(n + order[order.index(n) ^ 1]) for n in range(80)]


def test_a_second_run_starts_afresh_without_reading_the_file(tmp_path):
    path, output = tmp_path / "main.flow", []
    path.write_text("print(try(n).ok) let n = 1")
    interpreter = start(output)
    interpreter.run(str(path))
    path.write_text("print(2)")
    interpreter.run(str(path))
    assert output == [b"false\n", b"false\n"]


def test_annotated_code_needs_no_helper_calls(tmp_path):
    path = tmp_path / "main.flow"
    path.write_text("""
        enum Op(Add, Neg)
        struct Ir(op: [Op], left: [u32])
        kernel step(ir: Ir) -> u32
          let i = thread_id()
          return if ir.op[i] == Add then min(ir.left[i] + 1, 9) else u32(len(ir.left) + i)
        end
        print(step(Ir([Add, Neg], [4, 0]), grid=2))
    """)
    output = []
    interpreter = start(output)
    interpreter.run(str(path))
    (kernel,) = [value for name, value in interpreter._program.namespace.items() if re.fullmatch(r"f\d+_step", name)]
    assert output == [b"[5, 3]\n"]
    assert set(kernel.__code__.co_names) == {"thread", "v_op", "v_left", "len"}


def test_a_lambda_captures_by_value_past_an_inner_parameter(run):
    source = "fn f() var x = 1 let g = fn() [fn(x) x end, x] end x = 2 return g()[1] end print(f())"
    assert run(source) == ["1"]


def test_long_operator_chains(run):
    total, alternatives = " + ".join(["x"] * 500), " || ".join(f"x == {n}" for n in range(500))
    source = f"fn f(x: int) return [{total}, {alternatives} || panic(x)] end print(f(3)) print(try(f(500)).error)"
    assert run(source) == ["[1500, true]", "500"]


def test_nesting_that_python_cannot_compile_is_refused(run):
    with pytest.raises(SourceError, match="nested too deeply"):
        run("if true\n" * 150 + "end\n" * 150)
