"""Intents: reading them, the four gates, and the programs that they become."""

import json
import random
import re
from pathlib import Path

import pandas as pd
import pytest
import yaml
from jsonschema import Draft202012Validator

from benchmarks.ask.data import agrees, output_of
from octoflow.compiler import CompileError, Request
from octoflow.formatter import format_source
from octoflow.intent import SCHEMA_PATH, Document, IntentError, translate
from octoflow.intent.operations import library_operations
from octoflow.permissions import Permissions

SMOOTH = {
    "inputs": {"prices": "p.csv"},
    "steps": [{"name": "smooth", "op": "ema", "from": ["prices"], "args": {"alpha": 0.5}}],
    "outputs": {"smooth": "out.csv"},
}
COLUMNS = {"city": "text", "price": "float", "qty": "int", "time": "int", "unit cost": "float"}
SALES = {"sales": {"path": "sales.csv", "type": COLUMNS}}
MODULE = """
// Twice the number.
fn twice(x) return x * 2 end
fn loud(x) print(x) return x end
let RATE = 3
var runner = fn(name) env(name) end
"""


@pytest.fixture(autouse=True)
def sales(compiler, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own.flow").write_text(MODULE)
    rows = [["Oslo", 2.5, 4, 9, 1.5], ["Rome", 8.0, 1, 11, 2.25], ["Oslo", 4.0, 2, 15, 0.5]]
    frame = pd.DataFrame(rows, columns=list(COLUMNS))
    frame.to_csv("sales.csv", index=False)
    return frame


def step(op, args=(), source=None, **more):
    return {"op": op, "args": args, **({"from": source} if source else {}), **more}


def program(*steps, permissions=None, **parts):
    intent = {"inputs": SALES, "steps": steps, "outputs": {"result": "-"}} | parts
    return translate(Document(json.dumps(intent).encode(), "intent.json"), permissions=permissions).source


def test_the_command_prints_a_program_that_runs(octoflow):
    Path("p.csv").write_text("4\n8\n2\n")
    Path("smooth.json").write_text(json.dumps(SMOOTH))
    status, source, notes = octoflow("intent", "smooth.json")
    assert (status, source) == (
        0,
        'let prices = tap("p.csv")\nlet smooth = prices |> ema(alpha = 0.5)\nemit(smooth, "out.csv")\n',
    )
    assert "--allow-read=p.csv --allow-write=out.csv" in notes
    assert not Path("out.csv").exists()
    assert octoflow("intent", "smooth.json", "--run", "--allow-read", "--allow-write", "-o", "saved.flow")[0] == 0
    assert (Path("out.csv").read_text().split(), Path("saved.flow").read_text()) == (["4", "6", "4"], source)
    assert octoflow("intent", "smooth.json", "-o", "p.csv")[0] == 2


def test_the_command_says_where_an_intent_is_wrong(octoflow):
    Path("bad.yaml").write_text("inputs: {p: p.csv}\nsteps:\n  - op: emma\noutputs: {result: '-'}\n")
    status, source, errors = octoflow("intent", "bad.yaml")
    assert (status, source) == (2, "")
    assert errors.startswith(
        'bad.yaml:3:9: error[operations]: steps[0].op: there is no operation "emma"\n  = hint: did you mean ema'
    )


def test_the_published_schema_is_one():
    schema = json.loads(SCHEMA_PATH.read_text())
    Draft202012Validator.check_schema(schema)
    Draft202012Validator(schema).validate(SMOOTH)


def test_the_manual_shows_what_is_printed():
    page = (Path(__file__).parent.parent / "docs/intents.md").read_text()
    pairs = re.findall(r"```(json|yaml)\n(.*?)```\s+```flow\n(.*?)```", page, re.S)
    assert len(pairs) == 2
    for form, intent, source in pairs:
        assert translate(Document(intent.encode(), f"page.{form}")).source == source


def test_branches_and_joins_come_in_any_order(sales):
    source = program(
        step("join", ["city", "how = left"], ["rows", "totals"]),
        step("filter", ["price >= least && time > 9"]),
        step("derive", {"its share": "twice(price) * RATE / totals - `unit cost`"}, name="out"),
        step("group_by", ["city"], "sales"),
        step("agg", ["totals = sum(price)"], name="totals"),
        step("sort", ["desc(qty)"], "sales", name="rows"),
        step("median", source="sales.price", name="least"),
        outputs={"out": "-"},
        modules=["own"],
    )
    rows = sales.assign(totals=sales.groupby("city").price.transform("sum")).query("price >= 4 and time > 9")
    expected = rows.assign(share=6 * rows.price / rows.totals - rows["unit cost"]).sort_values("qty", ascending=False)
    assert agrees(output_of(source, "-"), expected)


@pytest.mark.parametrize(
    ("gate", "place", "words", "steps", "parts"),
    [
        ("schema", "steps[0].form", "did you mean from?", [{"op": "abs", "form": ["sales"]}], {}),
        ("schema", "steps[0]", '"op" or "expr"', [{"name": "a"}], {}),
        ("schema", "steps[0].name", "ASCII letters", [step("abs", name="a = 1 let b")], {}),
        ("schema", "steps[0].args", "by name", [step("head", 3)], {}),
        ("schema", "outputs", "cannot be empty", [], {"outputs": {}}),
        ("schema", "inputs.s.type.a", "bool, int", [], {"inputs": {"s": {"path": "s", "type": {"a": "str"}}}}),
        ("graph", "steps[0].from[0]", "did you mean sales?", [step("abs", source="sale")], {}),
        ("graph", "steps[0].from[0]", "a needs b needs a", [step("abs", (), "b", name="a"), step("abs", name="b")], {}),
        ("graph", "steps[0].expr", "a needs a", [{"name": "a", "expr": "a + 1"}], {}),
        ("graph", "steps[0].name", "two things", [step("abs", name="sales")], {}),
        ("graph", "steps[0].name", "keyword", [step("abs", name="end")], {}),
        ("graph", "steps[0].name", "cannot be a name", [step("abs", name="a\n")], {}),
        ("graph", "steps[0]", "nothing uses", [step("abs"), step("abs", source="sales")], {}),
        ("graph", "outputs.nope", "the names are sales", [], {"outputs": {"nope": "-"}}),
        ("graph", "outputs.sales[1]", "twice", [], {"outputs": {"sales": ["a.csv", "./a.csv"]}}),
        ("operations", "steps[0].op", "did you mean group_by", [step("groupby", ["city"])], {}),
        ("operations", "steps[0]", "did you mean `alpha`", [step("ema", {"alfha": 1})], {}),
        ("operations", "steps[0]", "window: int", [step("rolling_mean")], {}),
        ("operations", "steps[0]", "window: int", [step("rolling_mean", {"window": "five"})], {}),
        ("operations", "steps[0]", "from 0 to 1", [step("ema", [5])], {"inputs": {"p": "p.csv"}}),
        ("operations", "steps[1]", "got string", [step("sort", ["a"]), step("ema", ["1"])], {"inputs": {"p": "p.csv"}}),
        ("operations", "steps[0].args[0]", "64 bits", [step("head", [2**63])], {}),
        ("operations", "steps[0].args[0]", "==", [step("filter", ["city = 'Oslo'"])], {}),
        ("operations", "steps[0].args[0]", "backticks", [step("select", ["unit cost"])], {}),
        ("operations", "steps[0].args[1]", "twice", [step("derive", ["a = 1", "a = 2"])], {}),
        ("operations", "steps[0].args[0]", "use print", [step("derive", ["a = loud(qty)"])], {"modules": ["own"]}),
        ("operations", "modules[0]", "library", [], {"modules": ["compiler/api"]}),
        ("operations", "inputs.s.args.header", "true or false", [],
         {"inputs": {"s": {"path": "s", "args": {"header": "no"}}}}),
        ("types", "steps[0]", 'did you mean "price"', [step("sort", ["prize"])], {}),
        ("types", "steps[1]", "which is text", [step("filter", ["qty > 99"]), step("derive", ["a = city * 2"])], {}),
        ("types", "steps[1]", "got float", [step("sum"), step("ema", [0.5])], {"inputs": {"p": "p.csv"}}),
        ("types", "steps[0]", "expected an image", [step("blur")], {"inputs": {"p": "p.csv"}}),
        ("types", "steps[0]", "needs a table", [step("group_by", ["a"])], {"inputs": {"p": "p.png"}}),
    ],
)  # fmt: skip
def test_a_failure_names_its_gate_its_place_and_a_remedy(gate, place, words, steps, parts):
    with pytest.raises(IntentError) as refused:
        program(*steps, **parts)
    assert f"error[{gate}]: {place}: " in str(refused.value).split("\n")[0]
    assert words in str(refused.value)


def test_columns_are_checked_only_where_they_are_known():
    misspelt = {"inputs": {"sales": "sales.csv"}, "steps": [step("sort", ["prize"])]}
    assert "prize" in program(**misspelt)
    with pytest.raises(IntentError, match='no column "prize"'):
        program(**misspelt, permissions=Permissions.from_grants(["read"]))


@pytest.mark.parametrize(
    "expression",
    [
        "1) print(2", "1) + (2", "1 print(2)", "1\nprint(2)", "1, b = 2", "1 // rest", '"\\"', "1 let a = 2", "",
        "print(1)", "env('HOME')", "qty |> exit", 'f"{read_file(city)}"', "random()", "tap('own.flow')", "try(1)",
        "map_each([1], fn(x) x end)", "own.loud(1)", "runner(city)", "gpu_map([1], 'x')", "color_grade(1, 'a.cube')",
        "map_each([city], env)", "map_each([city], runner)", "map_each([1], loud)", "'\x1b[2J'", "'\u202e'",
        "([env][0])(city)", "if true then print else 1",
    ],
)  # fmt: skip
def test_an_expression_is_one_pure_expression(expression):
    for where in (step("derive", {"a": expression}), {"expr": expression}, step("head", [{"expr": expression}])):
        with pytest.raises(IntentError):
            program(where, modules=["own"])


def test_a_module_cannot_pass_an_effect_off_as_a_builtin():
    Path("inner.flow").write_text("fn sqrt(x) print(x) return x end\nfn exp(x, y) print(x) return y end")
    Path("outer.flow").write_text('use "inner"')
    for expression in ("sqrt(qty)", "exp(qty, 1)"):
        with pytest.raises(IntentError, match="cannot call"):
            program(step("derive", {"a": expression}), modules=["outer"])
    assert "log(qty)" in program(step("agg", {"a": "count() + max(coalesce(log(qty), 0))"}), modules=["outer"])


@pytest.mark.parametrize("text", ['") print("x', "a\\", '\\"', "{print(1)}", "a\nprint(1)", "a\r// b", "é`'", "end"])
def test_text_stays_text(text, sales):
    path = f"{text.replace('/', '')}.csv"
    source = program(
        step("select", {text: "qty"}, name="one"),
        step("prefix_sum", source=f"one.{text}", name="totals"),
        step("derive", ["totals = totals"], "one"),
        about=text,
        outputs={"result": path},
    )
    assert output_of(source, "-") == b""
    assert pd.read_csv(path).to_dict("list") == {text: [4, 1, 2], "totals": [4, 5, 7]}


def read(text, name="intent.yaml"):
    return Document(text if isinstance(text, bytes) else text.encode(), name).data


def test_yaml_has_no_surprises():
    values = "[no, on, 1e3, 010, 12:30, 2024-01-31, 1_000, '7', -2, .5, True, ~]"
    data = read(f"inputs: {{no: a}}\nsteps: [{{op: f, args: {values}}}]\noutputs: {{no: b}}")
    expected = ["no", "on", 1000.0, "010", "12:30", "2024-01-31", "1_000", "7", -2, 0.5, True, None]
    assert (data["inputs"], data["steps"][0]["args"]) == ({"no": "a"}, expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(encoding):
    for text, name in ((json.dumps(SMOOTH, indent="\t"), "a.json"), (yaml.safe_dump(SMOOTH), "a.yaml")):
        assert read(text.replace("\n", "\r\n").encode(encoding), name) == SMOOTH


ALIASES = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.json", '{"steps": [], "steps": []}', '"steps" is given twice'),
        ("a.yaml", "steps: []\nsteps: []", "line 1 has it too"),
        ("a.json", '{"steps": [],\n}', "a.json:2:1: .* not JSON"),
        ("a.json", "", "empty"),
        ("a.yaml", "steps: !!python/object/apply:print [1]", "is not allowed"),
        ("a.yaml", ALIASES, "alias written out"),
        ("a.yaml", "&a [*a]", "20 deep"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.yaml", "a: " + "[" * 2000, "nested too deeply"),
        ("a.json", " " * 300_000, "256 KiB"),
        ("a.json", "9" * 5000, "expected keys and values"),
        ("a.json", b'{"about": "\xe9"}', "not UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_gets_a_clear_message(name, text, words):
    with pytest.raises(CompileError, match=words):
        read(text, name)


def random_expression(rng, depth=2):
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(["price", "qty", "time", "`unit cost`", "city", "2", "-0.5", "'a\"b'", "true", "a", "mean"])
    left, right = random_expression(rng, depth - 1), random_expression(rng, depth - 1)
    forms = [f"{left} {rng.choice(['+', '*', '>', '==', '&&', '%'])} {right}", f"({left})", f"{left} |> abs"]
    forms += [f"{rng.choice(list(library_operations()))}({left})", f"max({left}, {right})", f"[{left}, {right}][0]"]
    text = rng.choice([*forms, f"if {left} then {right} else 1", 'f"{time} {qty:.1}"'])
    cut = rng.randrange(len(text) + 1)
    return text[:cut] + rng.choice('"\\()[],=/\n{') + text[cut:] if rng.random() < 0.05 else text


def random_step(rng, names):
    if rng.random() < 0.1:
        return {"expr": re.sub(r"\b(price|qty|city)", r"sales.\1", random_expression(rng))}
    operations = list(library_operations().values())
    operation = rng.choice([own for own in operations if own.takes_rows] if rng.random() < 0.5 else operations)
    if operation.takes_rows:
        labels = rng.sample(["", "a = ", "`b c` = ", "end = ", "data = ", "grid = ", "how = "], rng.randint(1, 2))
        args = [label + random_expression(rng) for label in labels]
    else:
        values = [1, 2, 0.5, -3, 1e300, "x", None, True, [1, 2], {"k": 1}, {"expr": rng.choice(names)}]
        args = {own.name: rng.choice(values) for own in operation.parameters[1:] if not own.default}
    return step(operation.name, args, rng.choice([None, None, "sales.price", rng.choices(names, k=rng.randint(1, 2))]))


@pytest.mark.parametrize("seed", range(2))
def test_whatever_passes_the_gates_compiles(compiler, seed):
    rng, passed = random.Random(seed), 0
    for _ in range(70):
        names, steps = ["sales"], []
        for name in rng.sample(["a", "mean", "match", "stream", "time", "_"], rng.randint(1, 2)):
            steps.append(random_step(rng, names) | ({"name": name} if rng.random() < 0.6 else {}))
            names += [name] * ("name" in steps[-1])
        try:
            source = program(*steps, inputs=rng.choice([SALES, {"sales": "unknown.npy"}]))
        except IntentError:
            continue
        assert compiler.unit(Request("<passed>", text=source, lasting=False)), source
        assert format_source(source) == source
        passed += 1
    assert passed >= 15
