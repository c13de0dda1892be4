"""The command line, as a user meets it."""

import json
import os
import signal
import subprocess

import pytest

from loader.options import Options

DOUBLE = "kernel double(a: [int]) -> int\n  return a[thread_id()] * 2\nend\nprint(double([1, 2, 3]))\n"
NO_VULKAN = {"VK_ICD_FILENAMES": os.devnull}


@pytest.fixture(params=[[], ["--bootstrap"]], ids=["native", "stage0"])
def main(request):
    """The words that run main.flow."""
    return ["main.flow", *request.param]


def test_arguments_input_and_exit_status(octoflow, main):
    source = 'print([argc(), args(0), args(1), read_line()]) print_raw("é") exit(7)'
    assert octoflow(*main, "--", "--help", "b c", source=source, input="typed\n") == (
        7,
        "[2, --help, b c, typed]\né",
        "",
    )


def test_include_folders_are_searched_in_order(octoflow, main, tmp_path):
    for folder in ("one", "two"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "place.flow").write_text(f'print("{folder}")')
    assert octoflow(*main, "-I", "two", "-Ione", source="use place")[1] == "two\n"
    assert octoflow(*main, "-I", "one", "-Itwo")[1] == "one\n"
    assert octoflow(*main)[0] == 2


def test_an_edit_to_an_imported_file_is_seen(octoflow, tmp_path):
    for number in (1, 2):
        (tmp_path / "part.flow").write_text(f"let n = {number}")
        assert octoflow("main.flow", source="use part\nprint(n)") == (0, f"{number}\n", "")


def test_check_shows_an_error_in_a_shared_module_once(octoflow, tmp_path):
    for name, source in {"a": "use part", "b": "use part\nprint(own)", "part": "print(shared)"}.items():
        (tmp_path / f"{name}.flow").write_text(source)
    status, _, errors = octoflow("check", "a.flow", "b.flow")
    assert (status, errors.count("`shared`"), errors.count("`own`")) == (2, 1, 1)


def test_a_run_time_error_shows_its_line_and_callers(octoflow, main):
    source = 'fn pick(a, i)\n\treturn "名" + a[i]\nend\n'
    status, output, errors = octoflow(*main, source=f"{source}print(pick([1], 0))\nprint(pick([1], 5))")
    assert (status, output) == (1, "名1\n")
    assert errors.splitlines() == [
        "main.flow:2:16: error[runtime]: index 5 is out of bounds for length 1",
        "  |",
        '2 |  return "名" + a[i]',
        "  |                 ^",
        "  called from main.flow:5:7",
    ]


def test_a_long_recursion_is_folded(octoflow, main):
    source = (
        "fn ping(n)\n  return 1 + pong(n - 1)\nend\nfn pong(n)\n  assert(n > 0)\n  return 1 + ping(n)\nend\nping(501)"
    )
    assert octoflow(*main, source=source)[2].splitlines()[4:] == [
        "  called from main.flow:2:14",
        "  called from main.flow:6:14",
        "  ... those 2 calls 499 more times",
        "  called from main.flow:2:14",
        "  called from main.flow:8:1",
    ]


def test_endless_recursion_is_a_short_error(octoflow, main):
    status, _, errors = octoflow(*main, source="fn f(n)\n  return 1 + f(n + 1)\nend\nf(0)")
    assert status == 1
    assert "stack overflow" in errors
    assert len(errors.splitlines()) < 10


def test_a_compile_error_comes_before_any_output(octoflow, main):
    status, output, errors = octoflow(*main, source='print("early")\nprint(missing)')
    assert (status, output) == (2, "")
    assert errors.startswith("main.flow:2:7: error[")


@pytest.mark.parametrize(
    "data", [None, b"\x7fELF\0\xff\xfe", b"print(" + b"(" * 100_000], ids=["none", "binary", "deep"]
)
def test_unusable_sources_are_refused(octoflow, main, tmp_path, data):
    if data:
        (tmp_path / "main.flow").write_bytes(data)
    status, _, errors = octoflow(*main)
    assert status == 2
    assert errors.startswith("main.flow:")
    assert len(errors) < 2000


def test_a_huge_source_is_refused(octoflow, main, tmp_path):
    with open(tmp_path / "main.flow", "wb") as file:
        file.truncate(300 << 20)
    status, _, errors = octoflow(*main)
    assert status == 2
    assert "too large" in errors


@pytest.mark.parametrize("body", ["while true end", "sleep(1000000)", "read_line()"])
def test_timeout_is_not_caught(octoflow, main, body):
    source = f'fn wait() {body} end\nprint("before")\nprint(try(wait()))'
    with octoflow.start(*main, "--timeout", "3", source=source) as process:  # stage 0 loads within that time
        assert process.wait(120) == 1
        assert process.communicate() == ("before\n", "octoflow: error: timed out after 3 s (--timeout)\n")


def test_ctrl_c(octoflow, main):
    source = 'fn spin() while true end end\nprint(repeat("x", 1000000))\ntry(spin())'
    # A test run that was started in the background would pass on its deafness to Ctrl-C.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with octoflow.start(*main, source=source) as process:
        signal.signal(signal.SIGINT, previous)
        process.stdout.read(1000000)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1] == "octoflow: interrupted\n"
    assert process.returncode == 130


def test_a_closed_pipe_ends_the_program_quietly(octoflow, main):
    with octoflow.start(*main, source='while true try(print("y")) end') as process:
        assert process.stdout.readline() == "y\n"
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (141, "")


def test_max_memory(octoflow):
    source = 'let kept = []\nfor i in range(100)\n  push(kept, repeat("x", 1000000) + i)\nend\nprint(len(kept))'
    assert octoflow("main.flow", "--max-memory", "1G", source=source) == (0, "100\n", "")
    status, _, errors = octoflow("main.flow", "--max-memory=32M")
    assert status == 1
    assert errors.startswith("main.flow:3:")
    assert "out of memory" in errors


@pytest.mark.parametrize(
    ("path", "allowed"),
    [("open/a", True), ("open/../open/a", True), ("open/../shut/a", False), ("open/link/a", False), ("opener", False)],
)
def test_permissions_follow_dots_and_links(octoflow, main, tmp_path, path, allowed):
    for folder in ("open", "shut"):
        (tmp_path / folder).mkdir()
    (tmp_path / "open/link").symlink_to(tmp_path / "shut")
    (tmp_path / path).write_text("old")
    source = 'print(try(read_file(args(0))).ok)\nwrite_file(args(0), "new")'
    status, output, errors = octoflow(*main, "--allow-read=open", "--allow-write=open", "--", path, source=source)
    expected = (0, "true\n", "new") if allowed else (1, "false\n", "old")
    assert (status, output, (tmp_path / path).read_text()) == expected
    assert ("--allow-write" in errors) != allowed


def test_check_reports_every_file_and_every_function(octoflow, tmp_path):
    (tmp_path / "broken.flow").write_text("let = 1")
    source = 'fn unused()\n  return missing\nend\nprint("ran")'
    assert octoflow("main.flow", source=source) == (0, "ran\n", "")
    assert octoflow("check", "main.flow", "--syntax-only") == (0, "", "")
    status, output, errors = octoflow("check", "broken.flow", "main.flow")
    assert (status, output) == (2, "")
    assert [line.partition(" ")[0] for line in errors.splitlines() if "error[" in line] == [
        "broken.flow:1:5:",
        "main.flow:2:10:",
    ]


def test_build_writes_each_kind_of_output(octoflow, tmp_path):
    for emit, word in [("tokens", "Kernel"), ("ast", "Function"), ("lowered", "double"), ("ir", "double")]:
        assert word in octoflow("build", "main.flow", "--emit", emit, "--verify", source=DOUBLE)[1]
    assert octoflow("build", "main.flow", "--emit", "wasm", "-o", "main.wasm") == (0, "", "")
    assert (tmp_path / "main.wasm").read_bytes().startswith(b"\0asm")
    assert octoflow("build", "main.flow", "--emit", "spirv", "-o", "out/kernels") == (0, "", "")
    assert os.listdir(tmp_path / "out/kernels") == ["double.spv"]
    subprocess.run(["spirv-val", "--target-env", "vulkan1.2", tmp_path / "out/kernels/double.spv"], check=True)


def test_passes_are_timed(octoflow):
    errors = octoflow("build", "main.flow", "--emit", "wasm", "-o", "main.wasm", "--time-passes", source=DOUBLE)[2]
    assert {"lex", "parse", "resolve", "check", "lower"} <= {line.split()[0] for line in errors.splitlines()}


def test_stats_and_explain(octoflow, lavapipe, tmp_path):
    words = ["main.flow", "--device", "0", "--explain", "--time-passes", "--stats", "stats.json"]
    status, output, errors = octoflow(*words, source=DOUBLE)
    assert (status, output) == (0, "[2, 4, 6]\n")
    assert "double" in errors
    stats = json.loads((tmp_path / "stats.json").read_text())
    assert stats["dispatches"] == 1
    assert stats["compiler_dispatches"] == stats["fallbacks"] == 0
    assert min(stats["bytes_uploaded"], stats["bytes_downloaded"], stats["phases"]["parse"]) > 0
    assert octoflow("check", "main.flow", "--syntax-only", "--compile-on", "gpu", "--stats", "stats.json")[0] == 0
    stats = json.loads((tmp_path / "stats.json").read_text())
    assert stats["compiler_dispatches"] > stats["dispatches"] == 0


def test_without_vulkan_only_gpu_fails(octoflow):
    assert octoflow("main.flow", source=DOUBLE, env=NO_VULKAN) == (0, "[2, 4, 6]\n", "")
    for option in ("--device", "--compile-on"):
        status, output, errors = octoflow("main.flow", option, "gpu", source="print(1)", env=NO_VULKAN)
        assert (status, output) == (1, "")
        assert "apt install" in errors
    assert "no Vulkan device" in octoflow("devices", env=NO_VULKAN)[1]


def test_devices_are_listed(octoflow, lavapipe):
    assert octoflow("devices")[1].startswith("0  llvmpipe")


def test_a_warm_run_imports_nothing_heavy(octoflow):
    octoflow("main.flow", source='print("hello")')
    report = octoflow("main.flow", env={"PYTHONPROFILEIMPORTTIME": "1"})[2]
    imported = [line.rpartition("|")[2].strip() for line in report.splitlines()]
    ours = imported[imported.index("site") :]
    assert "octoflow.machine" in ours
    assert not {"numpy", "vulkan", "wasmtime", "bootstrap.interpreter", "argparse", "json"} & set(ours)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "no file to run"),
        ("chek a.flow", "did you mean check?"),
        ("a.flow --alow-read", "did you mean --allow-read?"),
        ("main", "did you mean main.flow?"),
        ("a.flow 5", "after --"),
        ("a.flow --allow-read data", "as in --allow-read=data"),
        ("fmt a.flow --device cpu", "--device does not go with fmt"),
        ("a.flow --device", "needs a value"),
        ("a.flow --device tpu", "auto, cpu, gpu or a device's number"),
        ("a.flow --timeout nan", "positive number"),
        ("a.flow --max-memory lots", "such as 512M"),
        ("a.flow --max-memory 512", "at least 1M"),
        ("a.flow --allow-read=", "needs a value"),
        ("a.flow --explain=yes", "takes no value"),
        ("a.flow -I nowhere", "takes a folder"),
        ("a.flow --syntax-only", "only with check"),
        ("a.flow --bootstrap --device gpu", "--bootstrap"),
        ("build a.flow", "needs --emit"),
        ("build a.flow --emit wasm", "needs -o"),
        ("build main.flow --emit ir -o main.flow", "overwrite the source"),
        ("build main.flow --emit ast -o nowhere/out", "cannot write nowhere/out"),
        ("main.flow --stats nowhere/out", "cannot write nowhere/out"),
    ],
)
def test_usage_errors(octoflow, words, message):
    status, output, errors = octoflow(*words.split(), source="print(1)")
    assert (status, output) == (2, "")
    assert message in errors


@pytest.mark.parametrize(("text", "size"), [("4096", 4096), ("64k", 65536), ("1.5GiB", 3 << 29), ("2MB", 2 << 20)])
def test_sizes(text, size):
    assert Options(["a.flow", "--gpu-memory", text]).gpu_memory == size
