"""The compiler keeps the library between requests, and resolves skewed programs."""

from pathlib import Path

import pytest

from octoflow.compiler import STDLIB, CompileError, Compiler, Request, servers
from octoflow.compiler.request import new_key
from octoflow.compiler.toolchain import toolchain

EXAMPLES = sorted((Path(__file__).parent.parent / "examples").glob("*.flow"))

# Each leaves a trace in the library's columns while it is compiled, or fails part of the way through.
MEDDLERS = [
    "fn len(a) return 1 end struct Result(ok, error) enum Base(Int, Any) let TILE = 3 print(len(Result(1, Int)))",
    'use "stdlib/parallel" use "stdlib/abi" fn f() return TILE + STRING_SIZE end print(f() + 1e300)',
    "print(missing)",
    "if true",
    "use nowhere",
    "fn f(a: int) -> string return a end print(f(1))",
]


def outcome(compiler, request):
    try:
        return compiler.compile(request).output
    except CompileError as error:
        return str(error)


def test_a_request_leaves_nothing_behind(compiler):
    requests = [Request(str(path)) for path in EXAMPLES[:4]] + [Request("main.flow", text) for text in MEDDLERS]
    alone = []
    for request in requests:
        servers.close_idle_servers()
        alone.append(outcome(compiler, request))
    assert [outcome(compiler, request) for request in requests[::-1] * 2] == alone[::-1] * 2


def test_the_library_is_read_once(compiler, monkeypatch):
    compiler.compile(Request("main.flow", "print(1)"))
    monkeypatch.setattr("octoflow.compiler.search.read_source", None)
    assert compiler.compile(Request("main.flow", 'use "stdlib/parallel" print(2)')).unit.locate(5000)[3]


def test_a_new_server_takes_the_library_from_an_image(compiler, monkeypatch):
    request = Request("main.flow", "print(sort([3, 1, 2]))")
    expected = outcome(compiler, request)
    servers.close_idle_servers()
    monkeypatch.setattr("octoflow.compiler.search.read_source", None)
    assert outcome(compiler, request) == expected


def test_a_damaged_image_is_made_again(compiler, monkeypatch, tmp_path):
    request = Request("main.flow", "print(sort([3, 1, 2]))")
    expected = outcome(compiler, request)
    monkeypatch.setenv("OCTOFLOW_CACHE", str(tmp_path))
    for _ in range(2):  # the second start seals it
        toolchain().start("cpu").close()
    (image,) = tmp_path.rglob("*.image")
    with image.open("r+b") as file:
        file.write(bytes(1 << 20))
    servers.close_idle_servers()
    assert outcome(compiler, request) == expected
    assert any(image.read_bytes()[: 1 << 20])


def test_a_request_may_have_its_own_version_of_a_library_file(compiler):
    usual = Request("main.flow", "print(reduce_sum([1]))", emit="check")
    changed = usual.changed(pinned=usual.pinned | {f"{STDLIB}/builtins/time.flow": b"fn f() return oops end"})
    before = outcome(compiler, usual)
    assert "no variable named `oops`" in outcome(compiler, changed)
    assert outcome(compiler, usual) == before


def test_kept_ir_gives_the_same_code(compiler):
    request = Request("main.flow", "kernel k(a: [int]) assert(a[thread_id()] > 0) end", aim="kernel")
    keyed = request.changed(key=new_key())
    assert compiler.compile(keyed.changed(emit="layout")).unit
    for emit in ("spirv", "wasm", "spirv"):
        again, afresh = (compiler.compile(keyed.changed(emit=emit, key=key)) for key in (keyed.key, new_key()))
        assert list(again.phases) == [emit]
        assert (again.output, again.spirv) == (afresh.output, afresh.spirv)


def test_stage_0_agrees_from_request_to_request(compiler):
    interpreted = Compiler(stage0=True)
    for text in MEDDLERS[:2]:
        request = Request("main.flow", text, emit="names")
        assert outcome(interpreted, request) == outcome(compiler, request)


def lines(template, count):
    return "".join(template.replace("#", str(number)) + "\n" for number in range(count))


# Time that grew with the square of these sizes would be minutes.
SKEWED = {
    "one function name": (lines("fn f() return # end\nfn g#() return f() end", 60_000) + "print(g7())", "59999"),
    "one field name": ("let x = 5\n" + lines("struct S#(x)\nfn g#() return x end", 60_000) + "print(g7())", "5"),
    "stacked attributes": ("@inline\n" * 200_000 + "fn f() return 3 end print(f())", "3"),
    "a run of declarations": ("print_raw(1)\n" + lines("enum E#(A)", 60_000) + "print(E59999.A)", "1A"),
}


@pytest.mark.parametrize("shape", SKEWED)
def test_skewed_declarations(octoflow, shape):
    source, expected = SKEWED[shape]
    assert octoflow("main.flow", source=source) == (0, expected + "\n", "")


def test_thousands_of_modules(octoflow, tmp_path):
    count = 2500
    for number in range(count):
        (tmp_path / f"m{number}.flow").write_text(f"let N = {number}\nfn own() return N end\nfn get() return own() end")
    source = lines("use m#", count) + "print([m0.get(), m1234.get(), m2499.N])"
    assert octoflow("main.flow", source=source) == (0, "[0, 1234, 2499]\n", "")


def test_truncate(octoflow):
    source = """
    let a = range(5)
    truncate(a, 9)
    truncate(a, 2)
    push(a, 7)
    print([a, try(a[3]).ok, try(truncate(a, -1)).error, try(truncate(reshape(range(4), [2, 2]), 1)).ok])
    """
    expected = (0, "[[0, 1, 7], false, size -1 is out of range, false]\n", "")
    assert octoflow("main.flow", source=source) == octoflow("main.flow", "--bootstrap") == expected
