"""The native runtime's values, against stage 0 and against Python."""

import math
import random
import struct
from functools import partial

import pytest
import stdlib_harness

from bootstrap.printing import fixed, show
from bootstrap.types import F32, round32

evaluate = partial(stdlib_harness.evaluate, native=True)

# `samples()` gives fresh values of every kind, whose types the compiler cannot know.
SAMPLES = """
enum Colour(Red, Green)
enum Side(Left)
struct Pair(x, y)
struct Typed(x: u8, y: [float])
fn samples()
  return [
    none, true, false, 0, 1, -7, 33, 300, 140737488355327, -140737488355329, 9223372036854775807,
    -9223372036854775807 - 1, 0.0, 1.0, -2.5, 1e300, 0 / 0, -1 / 0, u8(200), i32(-5), i32(-2147483648), u32(4000000000),
    u64(3), u64(-2), f32(0.1), f32(3), "", "1", " -2.5e1 ", "héllo", Colour.Red, Colour.Green, Side.Left, [], [1, 2],
    [1.0, 2.0], [true], [1, "a"], [2, 0.5], [u8(1), 2], u8([1, 2]), f32([1, 2]), [Colour.Green], [[1], [2.5]],
    reshape([1, 2, 3, 4], [2, 2]), reshape([], [2, 0]), map(), {"x": 1, "1": [2]}, Pair(1, [2]), Typed(1, [2.0]),
    fn(x) x end,
  ]
end
fn described(result)
  if !result.ok
    return result.error
  end
  let v = result.value
  return f"{v} {type_of(v)} {element_type([v])} {if is_array(v) then element_type(v) else none}"
end
fn put(a, i, v) a[i] = v return a end
fn put_x(a, v) a.x = v return a end
fn put_y(a, v) a.y = v return a end
fn after(ignored, a) return a end
fn visited(a)
  let items = []
  for item in a push(items, item) end
  return items
end
fn small(n) return (if type_of(n) == "int" && abs(float(n)) > 400 then -1 else n) end
""" + "".join(
    f"fn to_{name}_(v: {annotation}) return v end\n"
    for name, annotation in {
        **{name: name for name in ["int", "float", "bool", "u8", "i32", "u64", "f32", "string", "map", "array"]},
        "colour": "Colour",
        "pair": "Pair",
        "ints": "[int]",
        "floats": "[float]",
        "bytes": "[u8]",
        "rows": "[[int]]",
        "texts": "[string]",
        "colours": "[Colour]",
    }.items()
)

# For each topic, expressions in `a` and `b`.
EXPRESSIONS = {
    "arithmetic": "a + b; a - b; a * b; a / b; a % b; div(a, b); min(a, b); max(a, b)",
    "bits": "a & b; a | b; a ^ b; a << b; a >> b",
    "comparison": "a == b; a != b; a < b; a <= b; a > b; a >= b; compare(a, b)",
    "items": "a[b]; put(a, 0, b); put(a, b, a[0]); put_x(a, b); put_y(a, b); after(push(a, b), a); "
    "after(extend(a, b), a); after(array_copy(a, 1, b, 0, 1), a); map_has(a, b); map_remove(a, b); "
    "slice(a, 1, b); reshape(a, b)",
    "atomics": "[atomic_add(a, 0, b), a]; [atomic_xor(a, 1, b), a]; [atomic_max(a, 1, b), a]; "
    "[atomic_cas(a, 0, 1, b), a]",
    "literals": "a + 100; 100 - a; a * 0.1; a == 0.1; a < -1; a & 255; 1 << a; a % 7; a + 5000000000",
    "builtins": "-a; !a; abs(a); len(a); clone(a); visited(a); a.x; a[1, 0]; a(1); a(1, 2); [pop(a), a]; shape(a); "
    'array_new(2, a); array_like(a, 2); join(a, "-"); record_fields(a); keys(a); ord(a); chr(a); utf8_text(a); '
    'range(small(a)); range(5, -5, a); repeat("ab", small(a)); f"{a:.2}"; is_float(a); parameter_count(a); [a, a]',
    "casts": "int(a); float(a); u8(a); i32(a); u32(a); u64(a); f32(a); "
    "Colour(if is_array(a) || is_str(a) then 0 else a)",
    "annotations": "; ".join(
        line.split()[1].replace("(v:", "(a)") for line in SAMPLES.splitlines() if "fn to_" in line
    ),
}

# Where it is an index, a count or a float's bits, native code reads a u64 of 2^63 or more as negative.
EXACT_FOR_HUGE = ("arithmetic", "comparison", "atomics", "casts", "annotations")


@pytest.mark.parametrize("topic", EXPRESSIONS)
def test_dynamic_operations_agree_with_stage_0(topic):
    expressions = EXPRESSIONS[topic].split("; ")
    is_binary = topic in ("arithmetic", "bits", "comparison", "items", "atomics")
    setup = f"""{SAMPLES}
    let outcomes = map()
    let all = samples()
    for operation in [{", ".join(f"fn(a, b) {expression} end" for expression in expressions)}]
      let results = []
      for i in range(len(all))
        for j in range({"len(all)" if is_binary else 1})
          push(results, f"{{all[i]}}, {{all[j]}}: {{described(try(operation(clone(all[i]), clone(all[j]))))}}")
        end
      end
      outcomes[len(outcomes)] = results
    end"""
    native, reference = evaluate("outcomes", setup=setup), stdlib_harness.evaluate("outcomes", setup=setup)
    differences = [
        (expression, ours, theirs)
        for number, expression in enumerate(expressions)
        for ours, theirs in zip(native[number], reference[number], strict=True)
        if ours != theirs and (topic in EXACT_FOR_HUGE or str(2**64 - 2) not in ours.partition(":")[0])
    ]
    assert differences == []


def awkward_floats():
    rng = random.Random(1)
    numbers = [rng.uniform(-1, 1) * 10 ** rng.uniform(-9, 18) for _ in range(4000)]
    numbers += [round(number, rng.randrange(6)) for number in numbers[:2000]]
    numbers += [struct.unpack("d", rng.randbytes(8))[0] for _ in range(200)]
    edges = [2.0**power for power in range(-30, 60)] + [10.0**power for power in range(-9, 23)]
    numbers += [math.nextafter(edge, towards) for edge in edges for towards in (0, edge, math.inf)]
    return [*numbers, *(n / 8 for n in range(-40, 40)), 2.0**50 + 0.25, 2.0**50 + 0.75, -0.0, math.inf, math.nan]


def test_floats_print_as_python_prints_them():
    numbers = awkward_floats()
    printed = evaluate(
        "map_each(xs, fn(x) [str(x), str(f32(x)), fixed(x, 0), fixed(x, 2), fixed(x, 17)] end)", xs=numbers
    )
    assert printed == [[show(x), show(F32.box(round32(x))), fixed(x, 0), fixed(x, 2), fixed(x, 17)] for x in numbers]


def test_numbers_are_parsed_as_python_parses_them():
    texts = [f"{x:.{digits}f}" for x in awkward_floats()[:2000] for digits in (0, 3, 9)] + ["5.", ".5", "-.5", "007"]
    assert evaluate("map_each(texts, fn(s) float(s) end)", texts=texts) == [float(text) for text in texts]
    whole = ["0", "-0", "999999999999999999", "9223372036854775807", "-9223372036854775808", "+4", " 4 "]
    assert evaluate("map_each(texts, fn(s) int(s) end)", texts=whole) == [int(text) for text in whole]
    assert not any(evaluate("map_each(texts, fn(s) try(float(s)).ok end)", texts=["", "-", ".", "1.2.3", "1-", "--1"]))


def test_float_remainders_are_exact():
    rng = random.Random(2)
    numbers = [x for x in awkward_floats() if math.isfinite(x)]
    pairs = [[rng.choice(numbers), rng.choice(numbers) or 5e-324] for _ in range(5000)]
    assert evaluate("map_each(pairs, fn(p) p[0] % p[1] end)", pairs=pairs) == [a % b for a, b in pairs]


def test_strings_behave_as_pythons():
    rng = random.Random(3)

    def text(longest):
        alphabet = rng.choice(["ab", "ab\0", "aé€😀"])
        return "".join(rng.choices(alphabet, k=rng.randrange(longest)))

    cases = [[text(rng.choice([5, 200])), text(3), rng.randrange(-2, 40), rng.randrange(-2, 40)] for _ in range(1500)]
    setup = """
    fn results(s: string, part: string, i: int, n: int)
      var backwards = ""
      for at in range(len(s) - 1, -1, -1)
        backwards += s[at]
      end
      let longer = backwards + part
      return [
        len(s), backwards + "!", longer, substr(s, i, n), text_find(s, part, i), split(s, part), replace(s, part, "é-"),
        starts_with(s, part), ends_with(s, part), s < part, s == part, repeat(part, n), utf8_text(utf8_bytes(s)),
        join(map_each(split(s, ""), fn(c) chr(ord(c)) end), ""),
      ]
    end"""
    assert evaluate("map_each(cases, fn(c) results(c[0], c[1], c[2], c[3]) end)", setup=setup, cases=cases) == [
        [
            *(len(s), s[::-1] + "!", s[::-1] + part, s[max(i, 0) :][: max(n, 0)], s.find(part, max(i, 0))),
            *(s.split(part) if part else list(s), s.replace(part, "é-"), s.startswith(part), s.endswith(part)),
            *(s < part, s == part, part * n, s, s),
        ]
        for s, part, i, n in cases
    ]


def test_only_valid_utf8_becomes_text():
    rng = random.Random(4)
    edges = bytes.fromhex("00417f808f909fa0bfc0c1c2dfe0edeff0f4f5f8ff")
    cases = [bytes(rng.choices(edges, k=rng.randrange(1, 5))) for _ in range(20000)]
    valid = [case.decode(errors="ignore").encode() == case for case in cases]
    assert evaluate("map_each(cases, fn(bytes) try(utf8_text(bytes)).ok end)", cases=cases) == valid


def test_maps_behave_as_dicts():
    rng = random.Random(5)
    keys = [kind(n) for n in range(300) for kind in (int, float, str)] + [n << 50 for n in range(50)] + [0.5, -0.0]
    steps = [[rng.choice(keys), rng.random() < (0.02 if step // 5000 % 2 else 0.7)] for step in range(25000)]
    model, removed = {}, []
    for number, (key, adds) in enumerate(steps):
        if adds:
            model[key] = number
        else:
            removed.append(model.pop(key, None))
    setup = """
    let m = map()
    let removed = []
    for i in range(len(steps))
      if steps[i][1] m[steps[i][0]] = i else push(removed, map_remove(m, steps[i][0])) end
    end"""
    ours = evaluate("[keys(m), map_values(clone(m)), removed]", setup=setup, steps=steps)
    assert repr(ours) == repr([list(model), list(model.values()), removed])


def test_values_cross_the_bridge_unchanged():
    numbers = [0, -1, 2**31, -(2**31) - 1, 2**47, 2**63 - 1, -(2**63), 2**64 - 1, 0.1, -math.inf]
    value = [numbers, None, True, "é" * 5000, bytes(range(256)) * 400, {"a": {1: [], 2.5: {}}}, [[False], [1.0]]]
    assert repr(evaluate("value", value=value)) == repr(value)


def test_cycles_and_deep_values_end():
    setup = """
    fn ring(size)
      let first = [1]
      var last = first
      for i in range(size - 1)
        push(last, [1])
        last = last[1]
      end
      push(last, first)
      return first
    end
    var deep = []
    for i in range(100000) deep = [deep] end"""
    cyclic = "[str(ring(2)), ring(2) == ring(3), str(clone(ring(2))), try(compare(ring(2), ring(3))).error]"
    too_deep = (
        '[try(str(deep)).error, try(clone(deep)).error, try(deep == [deep]).error, try(join_path("", deep)).error]'
    )
    assert evaluate(f"[{cyclic}, {too_deep}]", setup=setup) == [
        ["[1, [1, [...]]]", True, "[1, [1, [...]]]", "stack overflow"],
        ["stack overflow"] * 4,
    ]
