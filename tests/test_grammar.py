"""The TextMate grammar, run by babi's engine on Oniguruma, against the compiler's lexer."""

import json
import shutil
from pathlib import Path

import pytest
from babi.highlight import Grammars, highlight_line

from octoflow.compiler import Request
from octoflow.editor import list_words

ROOT = Path(__file__).parent.parent
EXTENSION = ROOT / "editors" / "vscode"
KEYWORD = ("keyword.control", "keyword.operator.word", "storage.type", "constant.language")
# A line in which each word that is not reserved acts as a keyword.
IN_CONTEXT = """\
stream s = 1
var v = none
kernel k(a) end
temporal stage t(x) end
accumulator a
enum E(A)
match v and s or v
case 1 print(fmt"{v:4}")
use "lib/shapes" as shapes
"""


@pytest.fixture(scope="module")
def scopes(tmp_path_factory):
    """Gives the innermost scope of each character of a text."""
    folder = tmp_path_factory.mktemp("grammars")
    (grammar,) = json.loads((EXTENSION / "package.json").read_text())["contributes"]["grammars"]
    shutil.copy(EXTENSION / grammar["path"], folder / f"{grammar['scopeName']}.json")
    engine = Grammars(str(folder)).compiler_for_scope(grammar["scopeName"])

    def scopes_of(text):
        found, state = [], engine.root_state
        for line in text.splitlines(keepends=True):
            state, regions = highlight_line(engine, state, line, not found)
            found += [scope[-1] for start, stop, scope in regions for _ in range(start, stop)]
        return found

    return scopes_of


def test_the_words_are_the_compilers(compiler, scopes):
    words = list_words()
    assert all(scopes(word)[0].startswith(KEYWORD) for word in words["reserved"])
    assert all(set(scopes(sign)) == {"keyword.operator.flow"} for sign in words["operators"])
    assert all(scopes(f"let x: {word} = y")[7] == "support.type.flow" for word in words["types"])
    padded = IN_CONTEXT.replace("\n", " ").replace("(", " ").replace('"', " ")
    for word in set(words["keywords"]) - set(words["reserved"]):
        assert scopes(IN_CONTEXT)[f" {padded}".index(f" {word} ")].startswith(KEYWORD), word
        if word != "none":
            named = f"let {word} = f({word}, a.{word})\n{word} = {word} + 1\n"
            assert not any(scope.startswith(KEYWORD) for scope in scopes(named)[3:]), word


@pytest.mark.parametrize(
    ("line", "piece", "scope"),
    [
        ('print("a {total + 1:.2}")', "total", "variable.other"),
        ('let s = "a {total}"', "total", "string"),
        ('f"{{total}}"', "total", "string"),
        ('f"{join(xs, \\"//\\")}"', "//", "string"),
        ('split(path, "\\") + total', "total", "variable.other"),
        ('"a \\" // b" // total', "total", "comment"),
        ('"no end\nlet total = 1', "total", "variable.other"),
        ("fn total(x)", "total", "entity.name.function"),
        ("xs |> temporal total", "total", "entity.name.function"),
        ("let x2 = 0xFF + 2. + 1e-3", "1e-3", "constant.numeric"),
    ],
)
def test_scopes(scopes, line, piece, scope):
    start = line.index(piece)
    assert all(found.startswith(scope) for found in scopes(line + "\n")[start : start + len(piece)])


def test_it_splits_real_source_as_the_lexer_does(compiler, scopes):
    reserved = set(list_words()["reserved"])
    for path in [*ROOT.glob("examples/*.flow"), *ROOT.glob("selfhost/lex/*.flow"), *ROOT.glob("stdlib/query/t*.flow")]:
        text = path.read_text().encode("ascii", "replace").decode()
        found, reached = scopes(text), 0
        for row in compiler.compile(Request("<text>", text=text, emit="tokens")).output.decode().splitlines():
            start, stop, kind, spelling = row.split(" ", 3)
            start, stop = int(start), int(stop)
            if start < reached:  # in a hole
                continue
            where = f"{path}: {text[start - 20 : stop]}"
            assert all(found[at].startswith("comment") for at in range(reached, start) if not text[at].isspace()), where
            if kind.endswith("String"):
                assert found[stop - 1].startswith("string"), where
            elif kind in ("Int", "Float"):
                assert set(found[start:stop]) == {"constant.numeric.flow"}, where
            elif spelling in reserved:
                assert found[start].startswith(KEYWORD), where
            elif kind == "Name" and spelling != "none":
                assert not found[start].startswith(("keyword", "storage.type", "string", "comment", "invalid")), where
            reached = stop
