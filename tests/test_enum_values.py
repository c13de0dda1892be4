"""Enums with values: random matches against a matcher in Python, and the ways in from the REPL and from Python."""

import itertools
import random
import re

import pytest
import stdlib_harness

import octoflow
from octoflow.compiler import CompileError, Request
from parity import syntax

DECLARATIONS = """
enum Side(Left, Right)
enum Tree(Leaf, Flag(on: bool), Turn(side, rest: Tree), Pair(first: Tree, second))
struct Tag(tree)
"""
# By type, the makers and the types of their fields. A value or a pattern is a tuple of a maker and its parts.
TYPES = {
    "bool": {"false": (), "true": ()},
    "Side": {"Left": (), "Right": ()},
    "Tag": {"Tag": ("Tree",)},
    "Tree": {"Leaf": (), "Flag": ("bool",), "Turn": ("Side", "Tree"), "Pair": ("Tree", "Tag")},
}


def values_of(kind, depth):
    """All that a pattern of this depth can tell apart."""
    if depth == 0:
        return [{"bool": ("true",), "Side": ("Left",), "Tag": ("Tag", ("Leaf",)), "Tree": ("Leaf",)}[kind]]
    return [
        (maker, *parts)
        for maker, fields in TYPES[kind].items()
        for parts in itertools.product(*(values_of(field, depth - 1) for field in fields))
    ]


def random_pattern(chance, kind, depth, names):
    """A name is a string."""
    maker, fields = chance.choice(list(TYPES[kind].items()))
    return maker, *(
        random_pattern(chance, field, depth - 1, names)
        if depth > 1 and chance.random() < 0.5
        else chance.choice(["_", next(names)])
        for field in fields
    )


def random_patterns(chance, count):
    return [random_pattern(chance, "Tree", 3, (f"v{n}" for n in itertools.count())) for _ in range(count)]


def written(term):
    if isinstance(term, str) or len(term) == 1:
        return term if isinstance(term, str) else term[0]
    return f"{term[0]}({', '.join(map(written, term[1:]))})"


def bindings(pattern, value):
    """The values of its names, or None if it does not match."""
    if isinstance(pattern, str):
        return [] if pattern == "_" else [value]
    if pattern[0] != value[0]:
        return None
    parts = [bindings(*pair) for pair in zip(pattern[1:], value[1:], strict=True)]
    return None if None in parts else [each for part in parts for each in part]


def matcher(name, annotation, patterns, filler="", rest="else return none"):
    arms = "".join(
        f"case {written(pattern)} {filler} return [{number}, {', '.join(re.findall('v[0-9]+', written(pattern)))}]\n"
        for number, pattern in enumerate(patterns)
    )
    return f"fn {name}(tree{annotation})\n match tree\n{arms}{rest}\nend\nend\n"


TREES = values_of("Tree", 3)


@pytest.mark.parametrize("native", [False, True])
def test_the_first_arm_that_fits_binds_its_names(compiler, native):
    chance, source, expected = random.Random(5), DECLARATIONS, []
    for number in range(12):
        patterns = random_patterns(chance, 8)
        # The last two are long enough for lowering to cut them.
        source += matcher(f"f{number}", ": Tree" * (number % 2), patterns, "len([1, 2, 3])\n" * 60 * (number >= 10))
        for tree in TREES:
            found = (
                [str(at), *map(written, parts)]
                for at, p in enumerate(patterns)
                if (parts := bindings(p, tree)) is not None
            )
            expected.append(next((f"[{', '.join(parts)}]" for parts in found), "none"))
    source += f"let trees = [{', '.join(map(written, TREES))}]\n"
    calls = ", ".join(f"map_each(trees, fn(tree) str(f{number}(tree)) end)" for number in range(12))
    assert stdlib_harness.evaluate(f"flatten([{calls}])", setup=source, native=native) == expected
    dump = compiler.compile(Request("main.flow", source, emit="ast")).output
    assert syntax.dumped_tree(dump) == syntax.reference_tree(source.encode())


def test_a_match_is_refused_just_when_a_value_finds_no_arm(compiler):
    chance, source, gaps = random.Random(6), DECLARATIONS, {}
    for number in range(48):
        patterns = random_patterns(chance, chance.choice([6, 30]))
        if missed := [tree for tree in TREES if all(bindings(pattern, tree) is None for pattern in patterns)]:
            gaps[source.count("\n") + 2] = missed
        source += matcher(f"f{number}", "", patterns, rest="")
    with pytest.raises(CompileError) as caught:
        compiler.compile(Request("main.flow", source, aim="check", emit="check"))
    told = {line: message.split("`")[1] for _, line, _, _, message in caught.value.diagnostics}
    assert 10 < len(gaps) < 40
    assert told.keys() == gaps.keys()
    for line, example in told.items():
        shape = re.sub(r"\b(_|on|side|rest|first|second)\b", ".+", re.escape(example))
        assert any(re.fullmatch(shape, written(tree)) for tree in gaps[line]), example


def test_the_nearest_declaration_makes_the_value(octoflow, tmp_path):
    (tmp_path / "far.flow").write_text("enum Far(Near(x), Only(x), Num(x))\nstruct Mine(x)\n@private enum P(Hid(x))")
    source = """use far
    enum Own(Mine(y), Num(y), Boxed(inner: Boxed))
    struct Boxed(z)
    fn Near(x) return -x end
    print([Near(1), Far.Near(1), far.Only(2), Mine(3).y, far.Mine(4).x, Num(5).y, far.Num(6).x, Own.Boxed(Boxed(7))])
    match first([Far.Num(8), 0])
    case Num(y)      print("own")
    case far.Num(x)  print(x)
    else
    end
    """
    for way in ([], ["--bootstrap"]):
        assert octoflow("main.flow", *way, source=source) == (
            0,
            "[-1, Near(1), Only(2), 3, 4, 5, 6, Boxed(Boxed(7))]\n8\n",
            "",
        )
    assert "error[unknown-function]" in octoflow("main.flow", source="use far\nprint(Hid(1))")[2]


def test_the_repl_keeps_values_across_entries(octoflow):
    entries = """use option
    use sets
    enum Shape(Circle(r: float), Empty)
    let shapes = [Circle(1), Empty, Some(set([1]))]
    fn radius(s: Shape) match s case Circle(r) return r case Empty return 0 end end
    [radius(shapes[0]), radius(shapes[1]), shapes[1] == Empty, len(unwrap(shapes[2]))]
    match shapes[0] case Circle(size) else end
    size
    enum Shape(Circle(d), Empty)
    [shapes, Circle(3).d, shapes[1] == Empty]
    """
    assert octoflow("repl", input=entries) == (
        0,
        "[1, 0, true, 1]\n1\n[[Circle(1), Empty, Some(Set(1))], 3, false]\n",
        "",
    )


def test_python_gives_and_takes_variants(compiler):
    module = octoflow.compile("""use option
    enum Shape(Circle(r: float), Group(shapes: [Shape], name), Empty)
    fn grouped(s: Shape) -> Shape return Group([s, Empty], Some("g")) end
    fn shown(value) return str(value) end
    """)
    circle, empty = octoflow.Variant("Shape.Circle", {"r": 2}), octoflow.Variant("Shape.Empty")
    group = module.grouped(circle)
    assert (str(group), group.shapes, group.name.value) == ("Shape.Group", [circle, empty], "g")
    assert empty
    assert empty != octoflow.Variant("Option.None")
    assert module.shown(group) == "Group([Circle(2), Empty], Some(g))"
    for wrong, message in [
        ("Empty", "expected Shape, got"),
        (group.name, "expected Shape, got Option.Some"),
        (octoflow.Variant("Shape.Square"), "expected Shape, got Shape.Square"),
        (octoflow.Variant("Shape.Circle", {"d": 2}), r"expected Shape.Circle\(r\), got the keys 'd'"),
        (octoflow.Variant("Shape.Circle", {"r": "2"}), "expected float"),
    ]:
        with pytest.raises(octoflow.ArgumentError, match=message):
            module.grouped(wrong)


def test_a_step_of_a_table_can_hold_a_variant(compiler):
    setup = """enum Size(Fixed(n), Free)
    fn limit(size, n) match size case Fixed(most) return min(n, most) case Free return n end end
    let t = table({"a": [1, 5]}) |> derive(b = limit(Fixed(2), a), c = limit(Size.Fixed(3), a), d = limit(Free, a))"""
    assert stdlib_harness.evaluate("[t.b, t.c, t.d]", setup=setup, native=True) == [[1, 2], [1, 3], [1, 5]]
