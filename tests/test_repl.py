"""The REPL, through a pipe and through a pseudo-terminal."""

import os
import pty
import re
import select
import signal
import stat
import termios
import time
from textwrap import dedent

import pytest

from bootstrap.errors import FlowFault
from octoflow.compiler import Request
from octoflow.kernels import KernelOptions
from octoflow.machine import Machine
from octoflow.permissions import Permissions
from octoflow.repl import Session
from octoflow.repl.completion import Vocabulary
from octoflow.repl.input import Lines, next_entry
from octoflow.repl.syntax import Form, Parser
from octoflow.services import Bridge

PATIENCE = 30  # seconds
KERNELS = """
    struct Range(low: float, high: float)
    enum Side(Left, Right)
    let xs = [1, 2, 3]
    var scale = 2
    kernel scaled(a) return a[thread_id()] * scale + xs[0] end
    scaled(xs)  // [3, 5, 7]
    scale = 0.5
    scaled(xs)  // [1.5, 2, 2.5]
    let later = fn(a) scaled(a) end
    let limits = Range(1.5, 2.5)
    fn clip(x) return clamp(x, limits.low, limits.high) end
    kernel clipped(a: [int]) -> float return clip(a[thread_id()]) end
    clipped(xs)  // [1.5, 2, 2.5]
    kernel edge(a, r, side) return if side == Left then r.low else r.high end end
    edge(xs, limits, Right)  // [2.5, 2.5, 2.5]
    later([4.0])  // [3]
    let TILE = 2
    kernel swapped(a: [int]) -> int
      let tile = shared_array(TILE, 0)
      tile[local_id()] = a[thread_id()]
      barrier()
      return tile[TILE - 1 - local_id()]
    end
    swapped([1, 2, 3, 4], block=TILE)  // [2, 1, 4, 3]
    gpu_map(xs, "x * x")  // [1, 4, 9]
    gpu_reduce(gpu_map(xs, "x + 1"), "product")  // 24
"""
# Each comment is what its line prints.
SESSIONS = {
    "values": """
        1 + 2  // 3
        "text"  // text
        none
        let a = [1]
        push(a, 2)
        a  // [1, 2]
        if len(a) > 1 then "long" else "short"  // long
        print("{len(a)} items")  // 2 items
        a |> map_each(fn(x) x * 2 end)  // [2, 4]
        fn is_none(x) return true end
        -1  // -1
    """,
    "several targets and lambdas with statements": """
        var a, b, c = 1, 2, "x"
        a, b, c = b, c, a
        for k, v in {"p": 1} a += v end
        let {x, y} = vec2(5, 6)
        [a, b, c, k, x]  // [3, x, 1, p, 5]
        let f = fn(n)
          let sum = n + a
          return sum
        end
        let box = {"f": f}
        fmt"{box.f(1):03}{[f][0](2):>2}"  // 004 5
    """,
    "effects happen once": """
        var calls = 0
        fn next() calls += 1 return calls end
        let first = next()  fn twice() return 2 * next() end
        twice()  // 4
        for i in range(3) calls += 10 end
        [first, calls, i]  // [1, 32, 2]
    """,
    "functions": """
        fn outer(x) return inner(x) + 1 end
        fn inner(x) return x * 2 end
        let kept = outer(1)  let old = inner
        fn inner(x) return x * 3 end
        [outer(1), old(1)]  // [4, 2]
        fn outer() return 0 end
        [kept, outer()]  // [3, 0]
    """,
    "globals are live": """
        let k = 3  let times = fn(x) x * k end
        let k = "-"
        let k = 4
        times(2)  // 8
        var total: float = 0
        fn add(x) total += x end
        add(2)
        type_of(total)  // float
    """,
    "types": """
        struct Point(x, y)
        enum Light(Red, Green)
        struct Lamp(at: Point, light: Light)
        let lamp = Lamp(Point(1, 2), Green)
        lamp.at.x = "far"
        lamp == Lamp(Point("far", 2), Light.Green)  // true
        struct Point(z)
        enum Light(Red, Amber)
        [Point(0), lamp.at.y, lamp.light, Red]  // [Point(0), 2, Green, Red]
        fn depth(lamp: Lamp) -> any return lamp.at.z end
        try(depth(lamp)).ok  // false
    """,
    "several lines": """
        let m = {
          "a": [1,

            2],
        }
        m.a[0] +
          10  // 11
        let n = 5
          - 2
        * 2
        n  // 1
        @device(cpu)
        kernel one(a)
          return 1
        end
        match one([0])[0]
        case 1
          print("one")  // one
        else
        end
        let line = read_line()
        this is data
        line  // this is data
    """,
    "kernels": KERNELS,
}


def printed(session):
    return "".join(f"{line}\n" for line in re.findall(r"  // (.*)", session))


@pytest.mark.parametrize("name", SESSIONS)
def test_session(octoflow, name):
    assert octoflow("repl", input=dedent(SESSIONS[name])) == (0, printed(SESSIONS[name]), "")


def test_kernels_on_a_device(octoflow, lavapipe):
    status, output, errors = octoflow("repl", "--device", "gpu", "--explain", input=dedent(KERNELS))
    assert (status, output) == (0, printed(KERNELS))
    assert "llvmpipe" in errors


def test_a_kernel_is_not_given_a_record_without_annotations(octoflow):
    entries = "struct V(x)\nkernel both(v) return v.x + V(0.5).x end\nboth(V(2.5), grid=1)"
    status, output, errors = octoflow("repl", input=entries)
    assert (status, output) == (1, "")
    assert "annotat" in errors


def test_a_module_runs_once_and_options_apply(octoflow):
    (octoflow.folder / "lib").mkdir()
    (octoflow.folder / "lib/tally.flow").write_text('print("loaded")\nvar n = 0\nfn up() n += 1 return n end')
    entries = 'use tally\nup()\nwrite_file("lib/tally.flow", "")\nuse tally\ntally.up()\nargs(0)\nread_file("x")'
    status, output, errors = octoflow("repl", "-I", "lib", "--allow-write", "--", "word", input=entries)
    assert (status, output) == (1, "loaded\n1\n2\nword\n")
    assert "--allow-read" in errors


def test_errors_are_placed_within_entries(octoflow):
    entries = """\
        fn at(a, i)
          return a[i]
        end
        let a = [1]  push(a, 2)  at(a, 5)  push(a, 3)
        let b = 1  push(a, bb)
        b
        a = 0
        if a
          push(a, 4 5)
          push(a, 6)
        end
        kernel words(a) return "s" end
        words(a)
        a
        [1,
    """
    status, output, errors = octoflow("repl", input=dedent(entries))
    assert (status, output) == (1, "[1, 2]\n")
    assert re.findall(r"<entry (\d+)>:(\d+:\d+)(?:: (\S+):)?", errors) == [
        ("1", "2:11", "error[runtime]"),
        ("2", "1:26", ""),
        ("3", "1:20", "error[unknown-variable]"),
        ("4", "1:1", "error[unknown-variable]"),
        ("5", "1:1", "error[not-mutable]"),
        ("2", "1:5", "note"),
        ("6", "2:13", "error[syntax]"),
        ("7", "1:24", "error[not-in-kernel]"),
        ("8", "1:1", ""),
        ("10", "1:3", "error[syntax]"),
    ]
    assert "  |\n2 |   return a[i]\n  |           ^\n" in errors
    assert "  |\n2 |   push(a, 4 5)\n  |             ^\n" in errors


@pytest.mark.parametrize(
    ("entries", "status", "output"),
    [
        ("", 0, ""),
        ("\ufeff1\r\n2\r\n", 0, "1\n2\n"),
        ("1\nexit(7)\n2", 7, "1\n"),
        ("nothing\npanic(1)\n2", 2, "2\n"),
        ("while true end\nsleep(1e6)\n2", 1, "2\n"),
    ],
)
def test_exit_status(octoflow, entries, status, output):
    assert octoflow("repl", *["--timeout", "2"] * ("while" in entries), input=entries)[:2] == (status, output)


def test_closed_input_is_empty(octoflow):
    assert octoflow("repl", input=None, stdin=None, preexec_fn=lambda: os.close(0)) == (0, "", "")


def test_a_long_block_is_not_parsed_for_each_line(compiler):
    block = "\n".join(["let a = [", *["  1,"] * 2000, "  2]"])
    parser, asked = Parser(compiler), []
    form_of, parser.form_of = parser.form_of, lambda text: asked.append(text) or form_of(text)
    assert next_entry(Lines(f"{block}\na"), parser) == block
    assert len(asked) < 100


def test_a_pipe_is_answered_at_once(octoflow):
    with octoflow.start("repl") as process:
        for number in range(2):
            print(f"{number} + 1", file=process.stdin, flush=True)
            assert process.stdout.readline() == f"{number + 1}\n"
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("form", "texts"),
    [
        (Form.BLANK, ["", "  // note"]),
        (Form.EXPRESSION, ["x", "f(x)", "(1)", '{"a": 1}', "fn(x) x end", "if a then 1 else 2", "match", "a |> f"]),
        (Form.STATEMENTS, ["f() g()", "x = 1", "x[0] += 1", "if a end", "fn f: g", "@private let a = 1"]),
        (Form.UNFINISHED, ["f(", "[1,", "1 +", "let x =", "if a", "if a then 1", "fn(x) x", "@private", "match x"]),
        (Form.BROKEN, ["1)", "1, 2", "1) + (2", "x y", "end", '"open', "let x = 1 x", "if a\n1"]),
    ],
)
def test_forms(compiler, form, texts):
    assert {text: Parser(compiler).form_of(text) for text in texts} == dict.fromkeys(texts, form)


@pytest.fixture
def session(compiler):
    output = bytearray()
    machine = Machine(compiler.runtime(), Bridge(Permissions(), []), output.extend)
    session = Session(machine, compiler, KernelOptions("cpu"), Request(""))
    session.output = output
    yield session
    machine.close()


def test_a_long_session_keeps_its_values_and_compiles_little(session):
    count = 1100  # more than there are unit numbers in a stack frame, or ranges of roots in the collector
    session.run("let failing = fn(i) [0][i] end")
    session.run("let v0 = [0]")
    for number in range(1, count):
        session.run(f"let v{number} = [v{number - 1}[0] + 1]")
    session.run("for i in range(300000) let garbage = [i] end")
    assert len(session.machine.units[-1].request.pinned[session.machine.units[-1].main_path]) < 200
    session.run(" + ".join(f"v{number}[0]" for number in range(count)))
    assert int(session.output) == sum(range(count))
    with pytest.raises(FlowFault, match="out of bounds") as failure:
        session.run("failing(1)")
    assert session.describe(failure.value).startswith("<entry 1>:1:24: ")


def test_completion(session):
    for entry in ("struct Pt(left, length)", "enum Kind(Apple, Axe)", 'let shape = {"corner": Pt(1, 2), "a b": 1}'):
        session.run(entry)
    session.run('use "stdlib/parallel"')
    expected = {
        "whi": ["while"],
        "1 + sha": ["shape", "shared_array"],
        "regex_f": ["regex_find", "regex_find_all"],
        "parse_f": ["parse_float"],
        "Ap": ["Apple"],
        "Kind.A": ["Apple", "Axe"],
        "shape.": ["corner"],
        "print(shape.corner.le": ["left", "length"],
        "exclusive_s": ["exclusive_scan"],
        "missing.": [],
        "exit().": [],
        "load_": ["load_data", "load_lut"],
        "run_temp": [],
        "advance_rec": [],
        "repl_": [],
    }
    vocabulary = Vocabulary(session)
    assert {typed: vocabulary.complete(typed)[1] for typed in expected} == expected


class Terminal:
    """A REPL whose controlling terminal is a pseudo-terminal."""

    def __init__(self, octoflow):
        self.master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (24, 100))
        self.history = octoflow.folder / "state" / "octoflow" / "history"
        self.process = octoflow.start(
            "repl",
            env={"TERM": "xterm", "XDG_STATE_HOME": str(self.history.parent.parent), "PROMPT_TOOLKIT_NO_CPR": "1"},
            preexec_fn=lambda: (os.login_tty(slave), signal.signal(signal.SIGINT, signal.SIG_DFL)),
            **dict.fromkeys(("stdin", "stdout", "stderr")),
        )
        os.close(slave)
        self.unread = b""
        self.expect("flow 1>")

    def expect(self, text):
        deadline = time.monotonic() + PATIENCE
        while text.encode() not in self.unread:
            assert select.select([self.master], [], [], max(deadline - time.monotonic(), 0))[0], self.unread
            self.unread += os.read(self.master, 65536)
        before, _, self.unread = self.unread.partition(text.encode())
        assert b"Traceback" not in before

    def type(self, keys, *expected):
        os.write(self.master, keys.encode())
        for text in expected:
            self.expect(text)

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        self.process.kill()
        self.process.wait()
        os.close(self.master)


def test_a_terminal_has_blocks_completion_and_history(octoflow):
    with Terminal(octoflow) as terminal:
        terminal.type("fn triple(x)\r", "...")
        terminal.type("return x * 3\rend\r", "flow 2>")
        terminal.type("trip\t", "le")
        terminal.type("(1111)\r", "3333\r\n", "flow 3>")
        terminal.type("\x1b[200~let a = 20\ra * a\rmissing\rexit(1)\x1b[201~\r", "400\r\n", "<entry 5>:1:1", "flow 6>")
        terminal.type('print("num" + "ber?")  print(triple(int(read_line())))\r', "number?")
        terminal.type("707\r", "2121\r\n", "flow 7>")
        terminal.type("\x04")
        assert terminal.process.wait(PATIENCE) == 0
    assert stat.S_IMODE(terminal.history.stat().st_mode) == 0o600
    assert "+fn triple(x)\n+  return x * 3\n+end\n" in terminal.history.read_text()
    with Terminal(octoflow) as terminal:
        terminal.type("\x12return x", "triple")
        terminal.type("\r\r", "flow 2>")
        terminal.type("exit(triple(2))\r")
        assert terminal.process.wait(PATIENCE) == 6


def test_a_terminal_survives_ctrl_c(octoflow):
    with Terminal(octoflow) as terminal:
        terminal.type("var n = 0\r", "flow 2>")
        terminal.type("kernel spin(a) while a[0] == 0 end end\r", "flow 3>")
        terminal.type("if true\r", "...")
        terminal.type("\x03", "\x1b[?2004l", "flow 3>")
        endless = ["while true end", "spin(array_new(64, 0))", "sleep(1e7)", "read_line()"]
        for number, statement in enumerate(endless, 4):
            terminal.type(f'n += 1000  print("go" + "ing")  {statement}\r', "going")
            time.sleep(0.3)
            terminal.type("\x03", "interrupted", f"flow {number}>")
        terminal.type("gpu_map([n], \"x + 1\")\r", "[4001]")
