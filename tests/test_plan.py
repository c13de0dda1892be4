"""What `--explain` and `--draw-plan` show."""

import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

SOURCE = """\
stage squash(x) return x / (1 + abs(x)) end
temporal stage peak start(x) = x step(s, x) = max(s, x) end
kernel bump(counts: [int]) counts[thread_id()] += 1 end
let prices = compute(reshape(100 + sin(range(200000) / 50), [2000, 100]))
let scaled = sqrt(prices * 2 + 1) |> squash
for window in [5, 10, 20]
  print(sum(scaled * window))
end
let smooth = prices |> ema(0.1)
let highs = smooth |> peak
let ordered = gpu_sort(highs - prices)
print(ordered[7])
bump(range(10))
print([1, 2] * 2 |> lag)
"""
# Copies are cheap, and a GPU is quick at all but sorting.
COSTS = {"open_seconds": 0, "compile_seconds": 0, "stored_compile_seconds": 0, "launch_seconds": 1e-6}
COSTS |= {"copy_bytes_per_second": 1e12, "prepare_bytes_per_second": 1e15}
COSTS |= {"gpu_bytes_per_second": 1e15, "gpu_keys_per_second": 1000}


@pytest.fixture
def run(octoflow, lavapipe):
    def run(*options, source=SOURCE):
        (octoflow.folder / "costs.json").write_text(json.dumps(COSTS))
        status, _, errors = octoflow("main.flow", "--costs", "costs.json", *options, source=source)
        assert status == 0, errors
        return re.sub(r"llvmpipe \(.*?\)", "the GPU", re.sub(r" \(about .*\)", "", errors))

    return run


def test_the_plan_speaks_of_the_program(run, octoflow, snapshot):
    assert run("--explain", "--draw-plan", "plan.dot") == snapshot
    drawing = (octoflow.folder / "plan.dot").read_text()
    boxes = {row: box for box, row in re.findall(r'(step\d+) \[label="main.flow:(\d+) ', drawing)[::-1]}
    arrows = set(re.findall(r"(step\d+) -> (step\d+)", drawing))
    assert {(boxes["4"], boxes["9"]), (boxes["9"], boxes["10"])} <= arrows
    assert (boxes["9"], boxes["4"]) not in arrows


def test_a_long_loop_makes_no_longer_a_plan(run):
    source = "let a = compute(range(40000) / 2)\nfor i in range(300) compute(a * i) end\n"
    plan = run("--explain", "--device", "cpu", source=source)
    assert "arithmetic (independent), 300 times" in plan and len(plan.splitlines()) == 10


def test_the_plan_is_given_after_an_error(octoflow):
    status, _, errors = octoflow("main.flow", "--explain", source="print(sum(range(40000) / 2))\nprint([][0])")
    assert status == 1 and errors.index("then sum (reduction)") < errors.index("out of bounds")


def test_a_user_s_text_stays_text(run, octoflow):
    source = 'print(sum(range(40000) / 2)) // \\"] --> x <b>&amp; %%{init}%% `\x1b[2J\\\n'
    assert "\x1b" not in run("--explain", "--device", "cpu", "--draw-plan", "plan.dot", source=source)
    (box,) = (row for row in (octoflow.folder / "plan.dot").read_text().splitlines() if "label=" in row)
    assert re.fullmatch(r'  step0 \[label="(?:[^"\\]|\\.)*", fillcolor="#\w+"\]', box)
    assert '\\\\\\"] --> x <b>&amp;amp; %%{init}%% ` [2J\\\\\\l' in box

    run("--device", "cpu", "--draw-plan", "plan.mmd", source=source)
    label = re.search(r'^  step0\["(.*)"\]$', (octoflow.folder / "plan.mmd").read_text(), re.MULTILINE)[1]
    assert re.fullmatch(r"(?:[A-Za-z0-9 ,]|#\d+;|<br>)*", label)
    assert "<b>&amp; %%{init}%%" in re.sub(r"#(\d+);", lambda entity: chr(int(entity[1])), label)


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_shows_the_source_as_it_is(run, octoflow):
    lines = ['let a = range(40000) / 2 // \\N \\l "] <b>&amp; é', "print(sum(a)) // {x|y} \\"]
    run("--device", "cpu", "--draw-plan", "plan.dot", source="\n".join(lines))
    picture = subprocess.run(["dot", "-Tsvg", octoflow.folder / "plan.dot"], capture_output=True, check=True).stdout
    shown = [text.text for text in ElementTree.fromstring(picture).findall(".//{*}text")]
    assert shown[0].endswith(lines[1]) and shown[1] == f"with line 1: {lines[0]}"


def test_mermaid_finds_no_formula_icon_or_line_break(run, octoflow):
    run("--device", "cpu", "--draw-plan", "plan.mmd", source="print(sum(range(40000) / 2)) // $$x fa:fa-car \\n")
    assert "#36;#8288;#36;#8288;x fa#58;#8288;fa#45;car #92;#8288;n" in (octoflow.folder / "plan.mmd").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--draw-plan main.flow", "takes the name of a .dot or .mmd file"),
        ("--draw-plan nowhere/plan.dot", "cannot write nowhere/plan.dot"),
        ("--costs absent.json", "cannot take costs from absent.json: No such file"),
    ],
)
def test_bad_options_are_refused_before_the_run(octoflow, words, message):
    status, output, errors = octoflow("main.flow", *words.split(), source="print(1)")
    assert (status, output) == (2, "") and message in errors


def test_a_stream_s_steps_keep_their_own_lines(run, octoflow):
    (octoflow.folder / "x.csv").write_text("".join(f"{row % 7}.5\n" for row in range(80_000)))
    source = 'stream x = tap("x.csv", chunk=40000)\nstream smooth = sin(x) |> ema(0.1)\nprint(max(smooth))\n'
    plan = run("--explain", "--allow-read", source=source)
    assert "main.flow:2  stream smooth = sin(x) |> ema(0.1)\n  sin (independent), then ema (temporal), 2 times" in plan
    assert "ran on the GPU" in plan


@pytest.mark.parametrize("device", ["auto", "gpu"])
def test_attributes_override_the_costs(run, device):
    source = """\
let a = array_new(100000, 0.0)
@device(gpu)
for i in range(len(a)) a[i] = i * 0.5 end
@device(cpu)
print(sum(sin(a)))
"""
    loop, total = run("--explain", "--device", device, source=source).split("main.flow:3  ")[1].split("main.flow:5  ")
    assert "the loop's passes (independent)" in loop and "changes variables or arrays\n    ran on the GPU" in loop
    assert "ran on the CPU: it is marked for the CPU" in total
