"""`fmt`: the style by example, and by property on every program in the repository."""

import os
import random
import re
from pathlib import Path

import pytest
from format_harness import comments, pieces, tree

from octoflow.compiler import CompileError, InternalError, Request
from octoflow.formatter import format_all, format_source

ROOT = Path(__file__).parent.parent
MESSY = "fn f( x )\n\treturn x+1 // é\nend\nprint( f(2) )"
TIDY = "fn f(x)\n  return x + 1  // é\nend\n\nprint(f(2))\n"

STYLES = {
    "": "",
    "\n\n  // alone \n\n": "// alone\n",
    "let a=-1- -b*!c let mut d : [ int ]=[ 1,2 , ]": "let a = -1 - -b * !c\nlet mut d: [int] = [1, 2,]\n",
    'let m={ "a" :x . y [ 0 ] ,"b":1 .z}': 'let m = {"a": x.y[0], "b": 1 .z}\n',
    "let a=b and(c)or[d]": "let a = b and (c) or [d]\n",
    "let and=or (kernel [0])": "let and = or(kernel[0])\n",
    "f(fn (x)-x end,fn()(1)end,fn(y)[y]end)": "f(fn(x) -x end, fn() (1) end, fn(y) [y] end)\n",
    "f(grid= 2,total =a*b)": "f(grid=2, total = a * b)\n",
    "fn f(a,b=2)->[f32]\nreturn(a)end": "fn f(a, b = 2) -> [f32]\n  return (a)\nend\n",
    "fn g(k):a|>b(k)\n|>c": "fn g(k): a |> b(k)\n  |> c\n",
    'print( "{ a+b }  //  {{" )': 'print("{ a+b }  //  {{")\n',
    'let s="\\" let t=1': 'let s = "\\"\nlet t = 1\n',
    "if a f() else if b g() end end": "if a\n  f()\nelse\n  if b\n    g()\n  end\nend\n",
    "if a let x=if b then 1 else 2 end end": "if a\n  let x = if b then 1 else 2 end\nend\n",
    "if a let x=if b then 1 else 2\nend": "if a\n  let x = if b then 1 else 2\nend\n",
    "fn f() return\ng() end": "fn f()\n  return\n  g()\nend\n",
    "@ inline  fn f(x) return x end fn g() end": "@inline fn f(x)  return x  end\nfn g()  end\n",
    "match x case -1,2 f() case 3 g() else h() i() end": (
        "match x\ncase -1, 2  f()\ncase 3      g()\nelse\n  h()\n  i()\nend\n"
    ),
    "let a=[\n1,f(\n2,\n)+\n3,\n]": "let a = [\n  1, f(\n    2,\n  ) +\n    3,\n]\n",
    "g(a,fn(x)\nx\n+1\nend)": "g(a, fn(x)\n  x\n    + 1\nend)\n",
    'extern "m"{fn a(x:f64)->f64}\nextern "m"{\nfn b()\nfn c()\n}': (
        'extern "m" { fn a(x: f64) -> f64 }\nextern "m" {\n  fn b()\n  fn c()\n}\n'
    ),
    "accumulator n start( )=0 step(s,x)=s+1 end": "accumulator n\n  start() = 0\n  step(s, x) = s + 1\nend\n",
    "enum S( A (r:float),B )match s case A ( _ ) f() end": "enum S(A(r: float), B)\nmatch s\ncase A(_)  f()\nend\n",
    "let a,b=1,2 a,b=b,a var{x,y}=p for k,v in m end": (
        "let a, b = 1, 2\na, b = b, a\nvar {x, y} = p\nfor k, v in m\nend\n"
    ),
    'use "a/b"as c f (1) (2) [0] (3) print(fmt "{x:>8}")': 'use "a/b" as c\nf(1)(2)[0](3)\nprint(fmt"{x:>8}")\n',
    "f(fn(x)return x end,fn() end)": "f(fn(x) return x end, fn() end)\n",
    "f(fn(x)let y=if x then 1 else 2 if y g(fn()a=1 b=2 end)end return if y then 1 else 2 end,3)": (
        "f(fn(x)\n  let y = if x then 1 else 2\n  if y\n    g(fn()\n      a = 1\n      b = 2\n    end)\n  end\n"
        "  return if y then 1 else 2\nend, 3)\n"
    ),
    "while a\n\n\n\nf()\n// last\n\nend": "while a\n\n  f()\n  // last\nend\n",
    "if a\n    // of a\n// of else\nelse\nend": "if a\n  // of a\n// of else\nelse\nend\n",
    "f() // 1\n    // 2\ng()\nlonger() // 3\n\nh() // 4": (
        "f()       // 1\n          // 2\ng()\nlonger()  // 3\n\nh()  // 4\n"
    ),
    "\ufefff( )\r\n\r\n// c \r\ng()\n": "\ufefff()\r\n\r\n// c\r\ng()\r\n",
    "f( ) // c\rg()": "f()  // c\ng()\n",
}


def formatted(sources):
    results = []
    format_all((("p.flow", text.encode()) for text in sources), lambda _, _data, outcome: results.append(outcome))
    assert not [each for each in results if isinstance(each, InternalError)]
    return [each.decode() if isinstance(each, bytes) else None for each in results]


def test_the_style(compiler):
    assert dict(zip(STYLES, formatted(STYLES), strict=True)) == STYLES
    assert formatted(STYLES.values()) == list(STYLES.values())


def test_a_syntax_error_is_the_compiler_s(compiler):
    with pytest.raises(CompileError) as expected:
        compiler.compile(Request("p.flow", text="f()\nlet = 1"))
    with pytest.raises(CompileError) as refusal:
        format_source("f()\nlet = 1", "p.flow")
    assert str(refusal.value) == str(expected.value)


@pytest.fixture(scope="module")
def programs(compiler):
    """A third of the repository's, as (text, formatted text)."""
    folders = ("selfhost", "stdlib", "examples", "tests")
    paths = sorted(path for folder in folders for path in (ROOT / folder).rglob("*.flow"))
    texts = [path.read_text("utf-8-sig", "replace") for path in random.Random(1).sample(paths, len(paths) // 3)]
    return [pair for pair in zip(texts, formatted(texts), strict=True) if pair[1] is not None]


def respaced(parts, rng):
    """With other spaces, tabs and blank lines. Only what the author is meant to decide stays."""

    def space(least=0):
        return "".join(rng.choices("  \t", k=rng.randint(least, 3)))

    parts = parts.copy()
    for at in range(0, len(parts), 2):
        gap, before, after = parts[at], "".join(parts[at - 1 : at]), "".join(parts[at + 1 : at + 2])
        if re.search(r"\n\s*//", gap) or (at == 0 and "//" in gap):  # such a comment's column may matter
            parts[at] = re.sub("\n", lambda _: space() + "\n", gap)
        elif "\n" in gap:
            comment = "".join(re.findall("//.*", gap))
            parts[at] = space(1) + comment + space() + "\n" * (rng.randint(2, 4) if gap.count("\n") > 1 else 1)
            parts[at] += space()
        elif after == "=":
            parts[at] = gap and space(1)
        else:
            parts[at] = space(int((bool(gap) and not set(before + after) & set("()[],")) or '"' in before + after))
    return "".join(parts)


def test_meaning_and_comments_are_kept_and_a_second_pass_changes_nothing(compiler, programs):
    assert len(programs) > 150
    assert formatted(after for _, after in programs) == [after for _, after in programs]
    for before, after in programs:
        if before != after:
            assert tree(before) == tree(after)
            assert comments(pieces(compiler, before)) == comments(pieces(compiler, after))


def test_any_spacing_formats_to_the_same_text(compiler, programs):
    rng = random.Random(2)
    # A comment goes on under a trailing one only while the two line up.
    texts = [after for _, after in programs if not re.search(r"\S  +//.*\n {8,}//", after)]
    for result, expected in zip(formatted(respaced(pieces(compiler, text), rng) for text in texts), texts, strict=True):
        assert result == expected


def test_any_line_breaks_keep_their_meaning(compiler, programs):
    """Breaks come and go at random, so many of these are other programs, or none."""
    rng, sources = random.Random(3), []
    for _, text in programs:
        for parts in [pieces(compiler, each) for each in text.split("\n\n")[1:4] if len(each) < 1500]:
            for rate in (0.02, 0.1):
                gaps = ("\n", " ", " // c\n", "\n\n // d\n")
                changed = (
                    rng.choice(gaps) if at % 2 == 0 and rng.random() < rate * (1 + 8 * ("\n" in part)) else part
                    for at, part in enumerate(parts)
                )
                sources.append("".join(changed))
    pairs = [pair for pair in zip(sources, formatted(sources), strict=True) if pair[1] is not None]
    assert len(pairs) > 300
    assert formatted(after for _, after in pairs) == [after for _, after in pairs]
    for before, after in pairs:
        assert tree(before) == tree(after)
        assert comments(pieces(compiler, before)) == comments(pieces(compiler, after))


def test_files_are_replaced_with_their_modes_and_links(octoflow, tmp_path):
    for name in ("src/a.flow", "src/deep/b.flow", "src/.hidden/c.flow", "src/site-packages/d.flow", "target", "src/e"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(MESSY)
    (tmp_path / "src/a.flow").chmod(0o750)
    (tmp_path / "src/link.flow").symlink_to("../target")
    (tmp_path / "src/tidy.flow").write_text(TIDY)
    untouched = (tmp_path / "src/tidy.flow").stat()
    listed = "src/a.flow\nsrc/deep/b.flow\nsrc/link.flow\n"
    assert octoflow("fmt", "--check", "src") == (1, listed, "")
    assert (tmp_path / "src/a.flow").read_text() == MESSY

    (tmp_path / "src/bad.flow").write_text("if  x")
    status, output, errors = octoflow("fmt", "src", "src/a.flow")
    assert (status, output) == (2, listed)
    assert errors.startswith("src/bad.flow:1:1: error[unclosed-block]")
    changed = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if is_tidy(path)}
    assert changed == {*listed.split(), "target", "src/tidy.flow"}
    assert (tmp_path / "src/bad.flow").read_text() == "if  x"
    assert (tmp_path / "src/a.flow").stat().st_mode & 0o777 == 0o750
    assert os.readlink(tmp_path / "src/link.flow") == "../target"
    assert (tmp_path / "src/tidy.flow").stat().st_ino == untouched.st_ino
    assert octoflow("fmt", "--check", "src/a.flow", "src/deep") == (0, "", "")


def is_tidy(path):
    return path.is_file() and path.read_text() == TIDY


def test_standard_input_and_bad_paths(octoflow):
    assert octoflow("fmt", "-", input=MESSY) == (0, TIDY, "")
    assert octoflow("fmt", "--check", "-", input=MESSY) == (1, "<stdin>\n", "")
    assert octoflow("fmt", "-", input="f(")[:2] == (2, "")
    for path, reason in {"absent": "cannot read absent", ".": "no .flow file", os.devnull: "not a regular"}.items():
        status, _, errors = octoflow("fmt", path)
        assert status == 2
        assert reason in errors
