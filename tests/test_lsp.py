"""The language server, through pygls's client and the pipes of `octoflow lsp`. In these sources, ‸ is the cursor."""

import random
import re
from pathlib import Path

import pytest
from lsprotocol import types

from benchmarks.editor_client import Editor
from octoflow.compiler import STDLIB, CompileError, Request
from octoflow.formatter import format_source

ROOT = Path(__file__).parent.parent
MARKDOWN = types.ClientCapabilities(
    text_document=types.TextDocumentClientCapabilities(
        hover=types.HoverClientCapabilities(content_format=[types.MarkupKind.Markdown])
    )
)
SHAPES = """\
// Flat shapes.

// A place in the plane.
struct Point(x: float, y: float)
struct Circle(centre: Point, radius)
enum Kind(Round, Square)

// Of the whole circle.
fn area(circle: Circle, scale = 1) -> float
  return circle.radius * circle.radius * scale
end

@private
fn hidden() return 1 end
let UNIT = Point(1, 1)
"""
FIGURE = "enum Figure(\n  // Round.\n  Disc(r: float),\n  Dot,\n)\n"


def lines_of(text):
    return re.split(r"\r\n|\r|\n", text)


def position_of(text):
    """As the protocol defines it."""
    lines = lines_of(text.partition("‸")[0])
    return types.Position(len(lines) - 1, len(lines[-1].encode("utf-16-le")) // 2)


def index_of(text, position):
    start = [0, *(found.end() for found in re.finditer(r"\r\n|\r|\n", text))][position.line]
    return start + len(text[start:].encode("utf-16-le")[: 2 * position.character].decode("utf-16-le"))


def covered(text, span):
    return text[index_of(text, span.start) : index_of(text, span.end)]


class Buffer:
    def __init__(self, editor, path):
        self.editor, self.path, self.uri = editor, path, path.as_uri()
        self.name = types.TextDocumentIdentifier(self.uri)
        self.text = ""

    def errors(self, text):
        return [(each.code, covered(text, each.range)) for each in self.editor.diagnose(self.uri, text)]

    def ask(self, method, text, **more):
        self.text = text.replace("‸", "")
        self.editor.write(self.uri, self.text)
        kind = types.METHOD_TO_TYPES[f"textDocument/{method}"][2]
        if "‸" in text:
            more["position"] = position_of(text)
        params = kind(text_document=self.name, **more)
        return self.editor.wait(
            lambda: self.editor.client.protocol.send_request_async(f"textDocument/{method}", params)
        )

    def hover(self, text):
        found = self.ask("hover", text)
        return found and found.contents.value.removeprefix("```flow\n").replace("\n```", "")

    def completions(self, text):
        return {item.label for item in self.ask("completion", text) or ()}

    def place(self, location):
        """The file's name, the line from 1, and the text there."""
        path = Path(location.uri.removeprefix("file://"))
        text = self.text if location.uri == self.uri else path.read_text()
        return path.name, location.range.start.line + 1, covered(text, location.range)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return tmp_path_factory.mktemp("workspace")


@pytest.fixture(scope="module")
def editor(compiler, workspace):
    editor = Editor(capabilities=MARKDOWN, root=workspace.as_uri())
    yield editor
    assert editor.leave() == 0
    assert not editor.logged


@pytest.fixture
def main(editor, workspace, tmp_path):
    """A buffer that was never saved, beside shapes.flow."""
    folder = workspace / tmp_path.name
    folder.mkdir()
    (folder / "shapes.flow").write_text(SHAPES)
    buffer = Buffer(editor, folder / "main.flow")
    yield buffer
    editor.close(buffer.uri)


def test_diagnostics_follow_the_unsaved_text(main):
    assert main.errors("let total = 1\nprint(totl)") == [("unknown-variable", "totl")]
    assert main.errors("let total = 1\nprint(total)") == []
    assert main.errors('fn unused(n: int) -> int\n  return "a"\nend') == [("type-mismatch", '"a"')]
    (error,) = main.editor.diagnose(main.uri, "let fixed = 1\nfixed = 2")
    assert "\nhint: declare it with" in error.message
    assert [note.location.range.start.line for note in error.related_information] == [0]
    assert not main.path.exists()


def test_diagnostics_are_those_of_the_compiler(compiler, editor):
    for path in sorted((ROOT / "tests" / "rejected").glob("*.flow")):
        text = path.read_text()
        try:
            compiler.compile(Request(str(path), aim="check", emit="check"))
            expected = []
        except CompileError as error:
            expected = [(line, code) for where, line, _, code, _ in error.diagnostics if where == str(path)]
        found = editor.diagnose(path.as_uri(), text)
        editor.close(path.as_uri())
        own = [(each.range.start.line + 1, each.code) for each in found if not each.message.startswith("in ")]
        assert own == expected, path


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_positions_count_utf16_after_any_line_end(main, mark, line_end):
    text = mark + 'let wide = "😀é\u2028\f" let size = len(wide)\n\nprint("😀😀" + ‸size)\n'.replace("\n", line_end)
    assert main.errors(text.replace("‸size", "sise")) == [("unknown-variable", "sise")]
    assert main.errors(text.replace("‸", "").replace("(wide", "(wid")) == [("unknown-variable", "wid")]
    assert main.place(main.ask("definition", text)) == ("main.flow", 1, "size")
    assert main.hover(text.replace("‸", "").replace("(wide", "(‸wide")) == "let wide: string"
    assert "size" in main.completions(text)


def test_an_editor_may_count_in_utf8_and_take_plain_text(compiler, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "shapes.flow").write_text(SHAPES)
    general = types.GeneralClientCapabilities(position_encodings=["utf-8", "utf-16"])
    editor = Editor("-I", str(tmp_path / "lib"), capabilities=types.ClientCapabilities(general=general))
    assert editor.capabilities.position_encoding == "utf-8"
    (error,) = editor.diagnose("untitled:Untitled-1", 'use shapes\nprint("😀" + UNIT.x + nothing)')
    assert (error.range.start.character, error.range.end.character) == (24, 31)
    hover = Buffer(editor, tmp_path / "main.flow").ask("hover", "use shapes\nprint(‸Point(1, 2))")
    assert hover.contents.value == "struct Point(x: float, y: float)\n\nA place in the plane."
    assert editor.leave() == 0


def test_an_import_that_is_open_counts_as_it_is_shown(main):
    editor, shapes = main.editor, main.path.with_name("shapes.flow")
    assert main.errors('use "./shapes"\nprint(volume(1))') == [("unknown-function", "volume")]
    editor.write(shapes.as_uri(), "fn volume(side) return side end")
    assert not editor.next_published(main.uri).diagnostics

    editor.write(shapes.as_uri(), "\nfn volume(side) return side + end")
    (error,) = editor.next_published(main.uri).diagnostics
    assert error.message.startswith("in shapes.flow: ") and error.range.start == types.Position(0, 4)
    cause = error.related_information[0].location
    assert (cause.uri, cause.range.start.line) == (shapes.as_uri(), 1)

    editor.close(shapes.as_uri())
    assert [each.code for each in editor.next_published(main.uri).diagnostics] == ["unknown-function"]
    shapes.write_text("fn volume(side) return side end")
    editor.saw_change(shapes.as_uri())
    assert not editor.next_published(main.uri).diagnostics


def test_a_file_that_is_not_text_is_an_error_and_no_more(main):
    main.path.with_name("latin.flow").write_bytes(b"// caf\xe9")
    (error,) = main.editor.diagnose(main.uri, "use latin")
    assert (error.code, error.message) == ("not-text", "in latin.flow, line 1: the source is not UTF-8")
    assert [each.code for each in main.editor.diagnose(main.uri, 'print("\ud800")')] == ["not-text"]
    assert main.ask("hover", "use latin\n‸print(1)") is None


def test_stale_edits_are_dropped(main):
    editor, body = main.editor, "".join(f"fn f{index}(x) return x + {index} end\n" for index in range(3000))
    for version in range(1, 41):
        editor.write(main.uri, f"{body}print(wrong{version})", version)
    editor.write(main.uri, "print(older)", 7)
    seen = [editor.next_published(main.uri)]
    while seen[-1].version != 40:
        seen.append(editor.next_published(main.uri))
    assert all(f"`wrong{each.version}`" in each.diagnostics[0].message for each in seen)
    assert [each.version for each in seen] == sorted({each.version for each in seen})
    outline = editor.wait(
        lambda: editor.client.text_document_document_symbol_async(types.DocumentSymbolParams(main.name))
    )
    assert len(outline) == 3000


def test_preflight_follows_and_nothing_is_run(main):
    written = main.path.with_name("written.txt")
    text = f'write_file("{written}", "x")\nprint(table({{"price": [1]}}) |> filter(prise > 0))\nwhile true end'
    assert main.errors(text) == []
    (error,) = main.editor.next_published(main.uri).diagnostics
    assert (covered(text, error.range), error.severity) == ("filter", types.DiagnosticSeverity.Error)
    assert "prise" in error.message and not written.exists()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("let ‸n = 1 + 2", "let n: int"),
        ("var xs = [[1.5]]\nprint(x‸s)", "var xs: [[float]]"),
        ("// How many.\nlet n: u8 = 1\nprint(n‸)", "let n: u8\n\nHow many."),
        ('for ‸word in split("a b", " ") end', "word: string"),
        ('fn same(v) return ‸v end\nsame(1)\nsame("a")', "v: int | string"),
        ("// Halves.\nfn half(n) return n / 2 end\nprint(‸half(3))", "fn half(n: int) -> float\n\nHalves."),
        ("kernel twice(xs) let ‸v = xs[thread_id()] * 2 return v end\ntwice(f32([1]))", "let v: f32"),
        (
            "use shapes\nprint(shapes.‸area(1, 2, 3))",
            "fn area(circle: Circle, scale = 1) -> float\n\nOf the whole circle.",
        ),
        ("use shapes\nfn f(p: ‸Point) end", "struct Point(x: float, y: float)\n\nA place in the plane."),
        ("use shapes\nlet c = Circle(UNIT, 2)\nprint(c.‸radius)", "Circle.radius: int"),
        ("use shapes\nprint(Kind.‸Round)", "Kind.Round"),
        ("use ‸shapes", "use shapes\n\nFlat shapes."),
        ('let n = 2\nprint("{‸n}")', "let n: int"),
        ("print(‸ln(2))", "fn log(x: float) -> float\n\nThe natural logarithm."),
        ("let s = missing(1)\nlet ‸n = len(s)\nif n >", "let n: int"),
        ("// <b>![a](b) `<i>`\nfn ‸f() end", "fn f()\n\n\\<b>!\\[a\\](b) `<i>`"),
        (f"{FIGURE}let f = ‸Disc(1)", "Figure.Disc(r: float)\n\nRound."),
        (f"{FIGURE}match Dot case Figure.Disc(‸size) print(size) else end", "let size: float"),
        ('var a, ‸b = 1, "x"', "var b: string"),
        ("use shapes\nfor {x, y} in [UNIT] print(‸y) end", "var y: float"),
        ("use shapes as flat\nprint(‸flat.UNIT)", "use shapes\n\nFlat shapes."),
        ("struct Tool(act: function)\nlet t = Tool(abs)\nt.‸act(1)", "Tool.act: function"),
        ('print("‸n")', None),
        ("// a ‸comment", None),
        ("fn f(n: ‸int) end", None),
    ],
)
def test_hover(main, text, shown):
    assert main.hover(text) == shown


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("let n = 1\nfn f(n)\n  return ‸n\nend", ("main.flow", 2, "n")),
        ("let n = 1\nfn f(m)\n  return fn(k) ‸n + k end\nend", ("main.flow", 1, "n")),
        ("let len = 1\nfn len(a) end\nprint(‸len(len))", ("main.flow", 2, "len")),
        ("use shapes\nprint(‸area(1))", ("shapes.flow", 9, "area")),
        ("use shapes\nprint(area(1, ‸scale=2))", ("shapes.flow", 9, "scale")),
        ("use shapes\nfn f(c: shapes.Circle) c.centre.‸y = 1 end", ("shapes.flow", 4, "y")),
        ("use shapes\nfn f(c: shapes.‸Circle) end", ("shapes.flow", 5, "Circle")),
        ("use shapes\nfn f(unknown) return unknown.‸centre end", ("shapes.flow", 5, "centre")),
        ("use shapes\nprint(‸shapes.UNIT)", ("shapes.flow", 1, "")),
        ('use "sha‸pes"', ("shapes.flow", 1, "")),
        ("use shapes\nmatch 1 case ‸Square end", ("shapes.flow", 6, "Square")),
    ],
)
def test_definition(main, text, place):
    assert main.place(main.ask("definition", text)) == place


def test_definition_leads_into_the_library_and_on(main):
    assert main.place(main.ask("definition", 'use query\nprint(‸query("SELECT 1"))'))[::2] == ("query.flow", "query")
    assert main.place(main.ask("definition", "reduce([1], 0, ‸max)"))[2] == "max"
    location = main.ask("definition", 'print(" a" |> ‸trim)')
    assert main.place(location)[::2] == ("strings.flow", "trim")

    strings = Buffer(main.editor, Path(STDLIB, "builtins", "strings.flow"))
    text = strings.path.read_text()
    assert location.uri == strings.uri and strings.errors(text) == []
    assert strings.hover(text.replace("is_space(", "‸is_space(", 1)).startswith("fn is_space(code: int) -> bool")
    assert strings.errors(text.replace("is_space(", "is_spice(", 1)) == [("unknown-function", "is_spice")]
    main.editor.close(strings.uri)

    heap = Buffer(main.editor, Path(STDLIB, "runtime", "heap.flow"))
    assert heap.errors(heap.path.read_text()) == []
    main.editor.close(heap.uri)


@pytest.mark.parametrize(
    "line",
    [
        "c.centre.‸",
        "c.centre.‸y",
        "let d = 2 * (1 + c.centre.‸",
        "if all_circles[0].centre.‸",
        "while sqrt(c.centre.x‸",
        "print(max(1, Point(1, 2).‸))",
        'print("{c.centre.‸}")',
        "for i in range(UNIT.‸",
        'let m = {"a": [if true then c.centre.‸',
        "map_each(all_circles, fn(each) UNIT.‸",
        "return shapes.UNIT.‸",
        "match c\n  print(UNIT.‸",
        "one, two[0], three(1)\n  UNIT.‸",
        'print(fmt"{c.centre.‸:8.2}")',
        "map_each([], fn(item)\n  let p = Point(item, 1)\n  p.‸",
    ],
)
def test_fields_are_offered_on_a_line_that_does_not_parse(main, line):
    text = f"use shapes\nfn f(c: Circle)\n  {line}\n  print(unknown, (\nend\nlet all_circles = [Circle(UNIT, 1)]\n"
    assert main.completions(text) == {"x", "y"}


@pytest.mark.parametrize(
    ("line", "offered", "withheld"),
    [
        ("‸", "first_one early total f area Point UNIT Round shapes trim ln while", "late other hidden is_space x"),
        ("let z = 1 + ear‸", "early", "z"),
        ("reduce([], 0, fn(so_far, item) it‸", "item so_far early", "late"),
        ("shapes.‸", "area Point Kind UNIT", "hidden total trim while"),
        ("shapes.ar‸(1)", "area", "trim"),
        ("print(Kind.‸", "Round Square", "area"),
        ("print(shapes.Kind.‸", "Round Square", "area"),
        (f"{FIGURE}print(Figure.‸", "Disc Dot", "area"),
        ("map_each([], fn(item)\n  let inner = item\n  print(‸", "inner item early", "late"),
        ("let one, two = ‸", "early", "= ,"),
        ('end use "parallel" as many fn h() ‸', "many", "early"),
        ('end use "parallel/scan" as many fn h() many.‸', "exclusive_scan", "area"),
        ("first_one.‸", "x centre radius", "area"),
        ("let p: ‸", "int f32 Point Kind", "area trim early"),
        ("let p: shapes.‸ = 1", "Point", "area int"),
        ("area(early, ‸", "scale= early", ""),
        ("early |> ‸", "rolling_mean area", "while"),
        ("@‸", "private device", "builtin trim"),
        ("use ‸", "shapes query", "main abi trim"),
        ("let ‸", "", "early trim"),
        ('print("some ‸text")', "", "early trim"),
        ('let s = "{‸}"', "", "early trim int"),
        ("// ‸", "", "early trim"),
        ("let n = 1.‸", "", "early trim x"),
    ],
)
def test_completion(main, line, offered, withheld):
    text = (
        f"use shapes\nfn g(other) end\nfn f(first_one)\n  let early = 1\n  {line}\n  let late = 2\nend\nlet total = 0"
    )
    found = main.completions(text)
    assert found >= set(offered.split()) and not found & set(withheld.split())


def test_no_half_typed_program_fails_a_request(main):
    """Lines of the examples are cut short at random. The fixture checks that the server logged no failure."""
    chance, answered = random.Random(6), 0
    sources = [path.read_text() for path in sorted((ROOT / "examples").glob("*.flow"))]
    for _ in range(40):
        text = chance.choice(sources)
        cut = chance.choice([found.end() for found in re.finditer(r"^[^/\n\"]*[(,=+] ?", text, re.MULTILINE)])
        text = text[:cut] + "‸" + text[text.index("\n", cut) :]
        answered += "trim" in main.completions(text)
        for method in "hover", "signatureHelp":
            main.ask(method, text)
        assert main.ask("documentSymbol", text.replace("‸", "")) is not None
    assert answered > 25


@pytest.mark.parametrize(
    ("text", "label", "active"),
    [
        ("use shapes\narea(‸", "area(circle: Circle, scale = 1) -> float", "circle: Circle"),
        ("use shapes\narea(Circle(UNIT, 1), [1, 2, ‸", "area(circle: Circle, scale = 1) -> float", "scale = 1"),
        ("use shapes\nPoint(y=‸)", "Point(x: float, y: float)", "y: float"),
        ("let s = [1] |> lag(‸", "lag(x, periods: int = 1)", "periods: int = 1"),
        (f"{FIGURE}Figure.Disc(‸", "Disc(r: float)", "r: float"),
        ("range(1, 2, ‸", "range(start: int, stop: int, step: int) -> [int]", "step: int"),
        ('format("", 1, 2, ‸', "format(template: string, values...) -> string", "values..."),
    ],
)
def test_signature_help(main, text, label, active):
    found = main.ask("signatureHelp", text)
    signature = found.signatures[found.active_signature]
    assert (signature.label, signature.label[slice(*signature.parameters[found.active_parameter].label)]) == (
        label,
        active,
    )


def test_references_reach_files_that_are_not_open(main):
    main.path.with_name("user.flow").write_text("use shapes\nlet area = 1\nprint(area(area, 1))")
    main.path.with_name("stranger.flow").write_text("fn area() end\narea(")
    found = main.ask("references", "use shapes\n‸area(1) // area", context=types.ReferenceContext(True))
    assert sorted(map(main.place, found)) == [
        ("main.flow", 2, "area"),
        ("shapes.flow", 9, "area"),
        ("user.flow", 3, "area"),
    ]
    text = "fn f(n)\n  let n = str(n)\n  return ‸n\nend\nfn g(n) return n end"
    found = main.ask("references", text, context=types.ReferenceContext(True))
    assert sorted(each.range.start.line for each in found) == [0, 1, 1, 2]


def test_document_symbols(main):
    symbols = main.ask("documentSymbol", SHAPES)
    assert [(each.name, each.kind.name, [child.name for child in each.children]) for each in symbols] == [
        ("Point", "Struct", ["x", "y"]),
        ("Circle", "Struct", ["centre", "radius"]),
        ("Kind", "Enum", ["Round", "Square"]),
        ("area", "Function", []),
        ("hidden", "Function", []),
        ("UNIT", "Constant", []),
    ]
    assert covered(SHAPES, symbols[4].range) == "fn hidden() return 1 end"


@pytest.mark.parametrize("text", ['\ufeffprint( "😀" )\r\nprint(1)\r\n', "let a = 1\nif a\nprint(a)\nend\nlet b=2"])
def test_formatting(main, text):
    options = types.FormattingOptions(8, False)
    (edit,) = main.ask("formatting", text, options=options)
    edited = text[: index_of(text, edit.range.start)] + edit.new_text + text[index_of(text, edit.range.end) :]
    assert edited == format_source(text) != text
    assert not main.ask("formatting", edited, options=options)
    assert main.ask("formatting", "print( ", options=options) is None
