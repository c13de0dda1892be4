"""The direct copies of innermost loops: that they are made, and that they change nothing."""

import random
import re

import pytest

from octoflow.compiler import Compiler, Request

PRELUDE = """
struct Holder(count: int, values: [int])
var shared: [int] = [0]
fn swap(v, i, j) let t = v[i]  v[i] = v[j]  v[j] = t end
fn pick(v, i) if i % 3 == 0 return 1 end return v[i] end
fn grow(v) for k in range(40) push(v, k) end end
fn fresh(n, k) -> [int]  let v: [int] = array_new(n, k)  return v end
let long = range(40000)
fn digest(v) var h = len(v) for x in slice(v, 0, 24) h = (h * 31 + int(x) % 1000) % 1000003 end return h end
"""
START = """
  var a = first  var b = second  var s = 0  var t = 1
  let h = Holder(0, b)  let rows = [a, b, fresh(3, 7)]  let grid = reshape(range(24), [4, 6])
  let cube = reshape(range(24), [2, 3, 4])  let floats = float(range(30))  let later = floats * 2 + 1
  shared = a
"""
ARRAYS = ["a", "a", "b", "b", "h.values", "shared", "rows[1]", "rows[i % 3]"]
INDICES = ["i", "i", "i", "i % 3", "i % 3", "0", "2", "i + 1", "i - 1", "abs(s) % 5", "len(a) - 1 - i"]
PLAIN = [
    "{place} = {value}", "{place} += {value}", "s += {value}", "t = (t * 3 + {value}) % 1000", "s = t - s + {value}",
    "floats[i] = later[i] + {value}", "grid[i % 4, i % 6] += {value}", "s += cube[i % 2, i % 3, i % 5]",
    "swap({array}, {index}, {index})", "s += pick({array}, i)", "h.count += {value}", "s += grid[{index}, 1]",
]  # fmt: skip
DISTURBING = [
    "push({array}, i)", "grow({array})", "pop({array})", "a = b", "b = fresh(4, i)", "h.values = a", "shared = b",
    "rows[1] = a", "break", "continue", "return s", "s += sum(floats * 2) > 0", "h.count = 1 << 50",
    "s += len(a)", "truncate({array}, 4)", "s += a[1, 1]",
]  # fmt: skip
# Plain; the same array twice; one without storage yet; and a pending one with the one that it watches.
ARGUMENTS = [
    ("fresh(12, 1)", "range(13)"), ("range(9)", "x"), ("range(8)", "fresh(9000, 2)"), ("clone(long)", "x * 2 + 1"),
]  # fmt: skip
HEADS = [
    "for i in range(min(len(a), 14))",
    "for i in range(1, n)",
    "for i in range(n - 1, -1, -1)",
    "for i in range(-1, 9)",
]
GUARDED = "var i = 0\nwhile i < n && (t != 4 && b[i] < 7)\ni += 1"


def statement(rng, forms):
    def place():
        return f"{rng.choice(ARRAYS)}[{rng.choice(INDICES)}]"

    value = rng.choice([place(), place(), f"({place()} + {place()}) % 97", "t", "i"])
    fills = {"place": place(), "value": value, "array": rng.choice(ARRAYS), "index": rng.choice(INDICES)}
    return rng.choice(forms).format(**fills)


def random_case(rng, number):
    lines = [statement(rng, PLAIN) for _ in range(rng.randint(1, 3))]
    for forms in rng.choice([[], [PLAIN], [DISTURBING], [PLAIN, DISTURBING]]):
        test = rng.choice(["i == 2", "i % 2 == 1", "t > 500"])
        lines.insert(rng.randint(0, len(lines)), f"if {test}\n{statement(rng, forms)}\nend")
    head = rng.choice([*HEADS, "var i = -1\nwhile i < n - 1\ni += 1", GUARDED])
    body = "\n".join(lines)
    ending = "print([s, t, h.count, digest(b), digest(floats), digest(later), digest(reshape(grid, [24]))])"
    source = f"fn case{number}(first, second, n){START}{head}\n{body}\nend\n{ending}\nreturn s\nend\n"
    for first, second in ARGUMENTS:
        source += f"x = {first}\ny = {second}\nr = try(case{number}(x, y, 8))\n"
        source += "print([r.value, r.error, digest(x), digest(y)])\n"
    return source


@pytest.mark.parametrize("seed", range(2))
def test_random_loops_agree_with_stage_0(octoflow, seed):
    rng = random.Random(seed)
    source = PRELUDE + "var x = [0]  var y = [0]  var r = try(0)\n" + "".join(random_case(rng, n) for n in range(30))
    expected = octoflow("main.flow", "--bootstrap", source=source)
    assert expected[0] == 0, expected[2]
    assert "out of bounds" in expected[1]
    assert octoflow("main.flow", "--verify")[:2] == expected[:2]
    code = Compiler().compile(Request("main.flow", text=source, emit="ir")).output.decode()
    assert sum("Bounds" in function for function in code.split("\nfn ") if " case" in function[:20]) >= 10


def innermost_loop(body):
    source = f"""
        struct Holder(count: int, values: [float])
        var shared = [1.5]
        fn work(a: [float], h: Holder, rows: [[float]], n: int) -> float
          var s = 0.0
          for i in range(len(a)) {body} end
          return s
        end
        print(work([1.0], Holder(1, [2.0]), [[3.0]], argc()))"""
    code = Compiler().compile(Request("main.flow", text=source, emit="ir")).output.decode()
    function = next(function for function in code.split("\nfn ") if " work" in function[:20])
    return re.findall(r"^( +)Loop\n((?:\1 (?! *Loop\n).*\n)+)\1End", function, re.MULTILINE)[-1][1]


@pytest.mark.parametrize(
    ("body", "loads"),
    [
        ("s += a[i]", 1),
        ("a[i] += s  s = a[i] * 2", 1),
        ("s += h.values[i] * shared[i]", 2),
        ("s += a[i, n]", 1),
        ("s += a[i] * rows[n][i]", 6),
    ],
)
def test_a_copy_makes_no_call_and_reads_no_steady_header(body, loads):
    loop = innermost_loop(body)
    assert "Call" not in loop and loop.count("Load") <= loads, loop


def test_a_value_of_another_type_is_not_followed(octoflow):
    source = """
        struct Holder(count: int, values: [int])
        struct Other(x)
        fn total(a: [int], v: any) -> int
          var s = 0
          for i in range(len(a))
            if a[i] > 5  let h: Holder = v  s += h.values[i] end
            s += a[i]
          end
          return s
        end
        for v in [1.5, -7, none, "text", Other(2.5), [1e300], map(), Holder(1, [9, 9, 9])]
          print(f"{total([1, 2, 3], v)} {try(total([1, 6, 3], v)).ok}")
        end"""
    assert octoflow("main.flow", source=source)[:2] == (0, "6 false\n" * 7 + "6 true\n")


def test_overflow_is_found_when_one_sign_is_known(octoflow):
    edges = [-(2**63), -(2**63) + 1, -1, 0, 1, 2**63 - 2, 2**63 - 1]
    source = f"""
        fn after(x: int, y: int) -> int return x + max(y, 0) end
        fn before(x: int, y: int) -> int return max(y, 0) + x end
        fn less(x: int, y: int) -> int return x - max(y, 0) end
        let edges = {edges}
        for x in edges for y in edges for f in [after, before, less]
          let r = try(f(x, y))
          print(if r.ok then r.value else r.error)
        end end end"""
    exact = [x + sign * max(y, 0) for x in edges for y in edges for sign in (1, 1, -1)]
    expected = [str(value) if -(2**63) <= value < 2**63 else "integer overflow" for value in exact]
    assert octoflow("main.flow", source=source)[1].splitlines() == expected
