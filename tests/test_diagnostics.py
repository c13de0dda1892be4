"""What the compiler says about a bad program. tests/test_programs.py checks the lines; here are the words."""

from pathlib import Path

import pytest

from octoflow.compiler import CompileError, Compiler, InternalError, Request, servers, sources

REJECTED = Path(__file__).parent / "rejected"

MISTAKES = {
    "misspelt_keyword": "lett total = 1",
    "foreign_keyword": "def twice(x)\n  return 2 * x\nend",
    "braces_for_blocks": "if ready {\n  print(1)\n}",
    "assignment_as_condition": "if count = 3\n  print(1)\nend",
    "comma_missing_between_lines": "let sizes = [\n  1,\n  2\n  3,\n]",
    "inner_end_missing": "fn sign(n)\n  if n < 0\n    return -1\n  return 1\nend",
    "else_if": "if a\n  print(1)\nelse if b\n  print(2)\nend",
    "else_in_a_loop": "if a\n  while b\n    print(1)\nelse\n  print(2)\nend",
    "foreign_words": "print(null)\nprint(True)\nprintln(1)",
    "method_call": "let items = [1]\nitems.push(2)",
    "kernel_as_value": "kernel k(a) end\nlet f = k",
    "builtin_as_variable": "print(sum)\nlet n = count + 1\nreduce([1], 0, max)",
    "attributes": "@fast\nfn f() end\n@device(tpu)\nfn g() end",
    "listed_twice": "struct Pt(x, x)\nfn f(a, a) end",
    "try_as_step": "print(1 |> try)",
    "too_many_axes": "print(m[1, 2, 3, 4])",
    "tabs_and_accents": 'if true\n\tprint("é" + totl)\r\nend',
    "long_line": f"let a = [{'1, ' * 200}nowhere, {'2, ' * 200}]",
}


def refusal(compiler, path, text=None, **fields):
    with pytest.raises(CompileError) as caught:
        compiler.compile(Request(str(path), text, **{"aim": "check", "emit": "check"} | fields))
    assert not isinstance(caught.value, InternalError)
    return caught.value


def places(error):
    return [(line, code) for _, line, _, code, _ in error.diagnostics]


@pytest.mark.parametrize("name", sorted(path.name for path in REJECTED.glob("*.flow")))
def test_rejected_program(compiler, snapshot, monkeypatch, name):
    monkeypatch.chdir(REJECTED)
    assert str(refusal(compiler, name)).replace(sources.STDLIB, "stdlib") == snapshot


@pytest.mark.parametrize("name", MISTAKES)
def test_common_mistake(compiler, snapshot, name):
    assert str(refusal(compiler, "main.flow", MISTAKES[name])) == snapshot


def test_a_run_ignores_names_in_functions_that_it_cannot_reach(compiler):
    text = "fn unused() return nowhere end\nprint(1)"
    compiler.compile(Request("main.flow", text, emit="check"))
    assert places(refusal(compiler, "main.flow", text)) == [(1, "unknown-variable")]


def test_a_missing_module_hides_the_names_that_it_would_have_given(compiler):
    assert places(refusal(compiler, "main.flow", "print(area(1))\nuse shapes")) == [(2, "missing-module")]


def test_only_the_first_misfit_of_blocks_is_shown(compiler):
    assert places(refusal(compiler, "main.flow", "end\n" + "if a print(1) end end\n" * 100)) == [(1, "stray-keyword")]


def test_a_line_gets_one_error_and_a_run_fifty(compiler):
    error = refusal(compiler, "main.flow", "print(a + b)\n" * 500)
    assert places(error) == [(line, "unknown-variable") for line in range(1, 51)]
    assert str(error).endswith("only the first 50 errors are shown")


def test_an_error_in_an_import_names_that_file(compiler, tmp_path):
    (tmp_path / "shapes.flow").write_text("\ufefflet é = 1")
    error = refusal(compiler, tmp_path / "main.flow", "use shapes")
    assert [diagnostic[:3] for diagnostic in error.diagnostics] == [(str(tmp_path / "shapes.flow"), 1, 5)]


@pytest.mark.parametrize("text", ['use "runtime/intrinsics"\nprint(load_int(8))', "use runtime\nruntime.load_int(8)"])
def test_raw_memory_is_out_of_a_programs_reach(compiler, text):
    assert places(refusal(compiler, "main.flow", text))[0] in [(1, "missing-module"), (2, "unknown-function")]


def test_a_source_without_a_kernel_has_none_to_compile(compiler):
    assert places(refusal(compiler, "<source>", "", aim="kernel")) == [(1, "no-kernel")]


@pytest.mark.parametrize(
    ("text", "code", "limit"),
    [
        ("let a = " + "(" * 100_000, "too-deep", 200),
        ("let a = " + "-" * 100_000 + "1", "too-deep", 200),
        ("if a\n" * 20_000 + "end\n" * 20_000, "too-deep", 200),
        (f"fn f({', '.join(f'p{n}' for n in range(20_000))}) end", "too-long", 60),
        (f"enum E({', '.join(f'M{n}' for n in range(20_000))})", "too-long", 256),
    ],
    ids=["brackets", "operators", "blocks", "parameters", "members"],
)
def test_a_limit_is_stated(compiler, text, code, limit):
    [(*_, found, message)] = refusal(compiler, "main.flow", text).diagnostics
    assert found == code
    assert str(limit) in message


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"\x7fELF\0\0\xc3", (1, 1, "not-text", "this is a binary file, not .flow source")),
        (b'print(1)\nprint("caf\xe9")', (2, 11, "not-text", "the source is not UTF-8")),
        ("print(1)".encode("utf-16"), (1, 1, "not-text", "the source is not UTF-8")),
        (bytes(100_000), (1, 1, "not-text", "this is a binary file, not .flow source")),
        ("print(1)".encode("utf-16-le") * 9999, (1, 2, "unexpected-character", "unexpected character U+0000")),
    ],
    ids=["binary", "latin-1", "utf-16", "zeros", "utf-16 unmarked"],
)
def test_a_file_that_is_not_source(compiler, tmp_path, data, expected):
    (tmp_path / "main.flow").write_bytes(data)
    error = refusal(compiler, tmp_path / "main.flow")
    assert [diagnostic[1:] for diagnostic in error.diagnostics] == [expected]
    assert len(str(error)) < 500


def test_a_huge_file_is_refused_unread(compiler, tmp_path):
    with open(tmp_path / "main.flow", "wb") as file:
        file.truncate(1 << 36)
    assert "the limit is 256 MiB" in str(refusal(compiler, tmp_path / "main.flow"))


@pytest.mark.parametrize(("name", "reason"), [("absent.flow", "No such file"), (".", "Is a directory")])
def test_an_unreadable_file(compiler, tmp_path, name, reason):
    assert f"error[unreadable]: cannot read the file: {reason}" in str(refusal(compiler, tmp_path / name))


def test_the_compiler_serves_on_after_refusing_an_import(compiler, tmp_path):
    (tmp_path / "data.flow").write_bytes(b"\0\xff")
    assert places(refusal(compiler, tmp_path / "main.flow", "use data")) == [(1, "not-text")]
    assert compiler.compile(Request("main.flow", "f()", emit="tokens")).output.startswith(b"0 1 Name f\n")


def test_a_device_finds_the_same_mistakes(compiler, system_lavapipe):
    on_device = Compiler("gpu")
    try:
        for text in MISTAKES.values():
            assert str(refusal(on_device, "main.flow", text)) == str(refusal(compiler, "main.flow", text))
    finally:
        servers.close_idle_servers()
    assert on_device.statistics["compiler_dispatches"] > 0
    # This driver cuts a few long loops short. test_compile_on_device.py allows no fallback on the newer one.
    assert on_device.statistics["fallbacks"] * 100 < on_device.statistics["compiler_dispatches"]
