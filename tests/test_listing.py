"""The compiler's listing of declarations."""

import re

import pytest

from octoflow.compiler import CompileError
from octoflow.editor import list_builtins, list_library, list_module
from scripts.reference import DOCS, pages

SHAPES = """\
// Shapes.
// They are flat.

use suggest

// A point.
struct Point(
  // Eastwards.
  x: float,
  y,
)

enum Kind(Round, Square)   // not a doc comment
let LIMIT: [u32] = []
// Not its own, since a line lies between.

let mut count = 0
@private let hidden = 1

fn area(a) return 0 end

// Blends é with
//   a weight.
@inline
@device(cpu)
fn area(a: [float], mode: string = f"{1}, (", // a comma in a string
        weights = [1,   2]) -> Point
  let local = 1
  return Point(1, 2)
end

kernel twice(xs: [int]) -> int return xs[thread_id()] end
stage squash(x) return x end
fn rescale(k): multiply(k)
extern "m" { fn cos(x: f64) -> f64 }
"""


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_a_file_lists_its_public_declarations(compiler, tmp_path, saved):
    (tmp_path / "shapes.flow").write_bytes(saved(SHAPES).encode())
    module = list_module(tmp_path / "shapes.flow")
    assert (module.name, module.doc) == ("shapes", "Shapes.\nThey are flat.")
    assert [path.rpartition("/")[2] for path in module.imports] == ["suggest.flow"]
    assert [(each.kind, each.general[0].text, each.doc) for each in module.declarations] == [
        ("struct", "Point(x: float, y)", "A point."),
        ("enum", "Kind(Round, Square)", ""),
        ("let", "LIMIT: [u32]", ""),
        ("var", "count", ""),
        (
            "fn",
            'area(a: [float], mode: string = f"{1}, (", weights = [1, 2]) -> Point',
            "Blends é with\n  a weight.",
        ),
        ("kernel", "twice(xs: [int]) -> int", ""),
        ("stage", "squash(x)", ""),
        ("fn", "rescale(k)", ""),
        ("extern fn", "cos(x: f64) -> f64", ""),
    ]
    point, area, rescale = (module.declarations[index].signatures[0] for index in (0, 4, 7))
    assert [(each.name, each.type, each.doc) for each in point.parameters] == [
        ("x", "float", "Eastwards."),
        ("y", "", ""),
    ]
    assert [each.default for each in area.parameters] == ["", 'f"{1}, ("', "[1, 2]"]
    assert (area.line, area.column, area.result) == (26, 4, "Point")
    assert rescale.is_piped and not area.is_piped


def test_a_first_comment_on_a_declaration_is_not_the_files(compiler):
    module = list_module("lone.flow", "// Adds.\nfn add(a, b) return a + missing end")
    assert (module.doc, module.declarations[0].doc) == ("", "Adds.")


def test_source_that_does_not_parse_is_refused(compiler):
    with pytest.raises(CompileError, match=r"bad\.flow:1:"):
        list_module("bad.flow", "fn add(a, ")


def test_builtins_have_their_overloads_and_aliases(compiler):
    builtins = {each.name: each for each in list_builtins()}
    assert [len(each.parameters) for each in builtins["range"].general] == [1, 2, 3]
    assert len(builtins["min"].signatures) > len(builtins["min"].general) == 2
    assert builtins["len"].aliases == ("count", "str_len", "map_size")
    assert builtins["vec2"].kind == "struct"
    assert builtins["format"].general[0].is_variadic
    assert builtins["derive"].general[0].is_step


def test_the_library_lists_what_programs_may_use(compiler):
    modules = {module.name: module for module in list_library()}
    assert "query" in [each.name for each in modules["query"].declarations]
    assert modules["parallel/scan"].path in modules["parallel"].imports
    assert not {"abi", "runtime", "runtime/heap"} & modules.keys()


def test_everything_public_has_a_doc_comment(compiler):
    lacking = [each.name for each in list_builtins() if not each.doc]
    for module in list_library():
        lacking += [module.name] * (not module.doc)
        lacking += [f"{module.name}.{each.name}" for each in module.declarations if not each.doc]
    assert lacking == []


def test_the_reference_is_current(compiler):
    written = pages()
    stale = [path.name for path, text in written.items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run python -m scripts.reference"
    named = set(re.findall(r"`(?:struct |enum )?(\w+)[(`]", written[DOCS / "builtins.md"]))
    assert named >= {name for each in list_builtins() for name in (each.name, *each.aliases)}
