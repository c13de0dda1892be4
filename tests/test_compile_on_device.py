"""A whole compilation on a device gives what the CPU does, and waits for the device only a few times."""

import json
import os
import subprocess
import sys
import zlib

import pytest
from conftest import DRIVERS, ROOT
from test_long_routines import long_annotated_program, long_random_program

from benchmarks.generate import SHAPES, generate
from octoflow.compiler import CompileError, Compiler, InternalError, Request

MOST_SUBMISSIONS = 12  # nine, one to upload a megabyte, and room for the extra one that varies between runs


def chain(depth, header, caller):
    links = "".join(f"fn f{n}{header}\n  return f{n - 1}(x) + {n}\nend\n" for n in range(1, depth))
    return f"fn f0{header}\n  return x\nend\n{links}{caller.format(f'f{depth - 1}')}\n"


def single_files():
    """None of them may take more submissions for being larger or deeper."""
    launch = "kernel k(a: [int]) -> int return {}(a[thread_id()]) end\nprint(k([1, 2]))"
    yield "hello", 'print("hello " + 6.02214076e23)'
    yield from ((shape, generate(30_000, shape)) for shape in SHAPES)
    yield "a megabyte", generate(1100 << 10)
    yield "unannotated chain", chain(150, "(x)", "print({}(1))")
    yield "chain in a kernel", chain(60, "(x: int) -> int", launch)
    yield from ((f"long {seed}", long_annotated_program(seed)) for seed in range(3))
    yield "long and loose", long_random_program(1)


def others():
    yield "imports", 'use "stdlib/network"\nuse "stdlib/parallel"\nprint(exclusive_scan([1, 2]))'
    for name in ("programs/types_enums_with_values", "rejected/name_enum_values", "rejected/type_enum_values"):
        yield name, (ROOT / f"tests/{name}.flow").read_text()
    yield "unknown name", "print(totl)"
    yield "names and types", 'let a = 1\na = 2\nfn f(x: int) -> int return "s" end\nprint(f(1))'
    yield "recursion in a kernel", chain(30, "(x: int) -> int", "kernel k() -> int return {}(1) end k(grid=1)").replace(
        "return x\n", "return f9(x)\n"
    )
    yield "mistake in a piece", long_annotated_program(0).replace("print(items)", 'let wrong: int = "s"')
    kinds = "".join(f"struct S{n}(x)\n" for n in range(24))
    body = "  total += a.x\n" * 6000
    calls = "".join(f"print(f(S{n}({n})))\n" for n in range(24))
    yield "outgrows its room", f"{kinds}fn f(a)\n  var total = 0\n{body}  return total\nend\n{calls}"


def outcome(device, name, text):
    compiler = Compiler(device)
    emit = "types" if name == "outgrows its room" else "wasm"
    try:
        output = compiler.compile(Request("main.flow", text, emit=emit)).output
    except InternalError:
        raise
    except CompileError as error:
        output = str(error).encode()
    return zlib.crc32(output), compiler.statistics


@pytest.mark.skipif("new" not in DRIVERS, reason="a driver that cuts loops short is waited for after every launch")
def test_a_device_gives_the_same_bytes_in_a_few_submissions(compiler, lavapipe):
    # For a watchdog, a slow device's work would be spread over more submissions.
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OCTOFLOW_VALIDATE": "", "OCTOFLOW_WATCHDOG": "0"}
    output = subprocess.run([sys.executable, __file__], env=environment, stdout=subprocess.PIPE, check=True).stdout
    found = json.loads(output)
    expected = {name: outcome("cpu", name, text)[0] for name, text in (*single_files(), *others())}
    assert {name: checksum for name, (checksum, _) in found.items()} == expected
    assert not any(counts["fallbacks"] for _, counts in found.values())
    submissions = {name: found[name][1]["submissions"] for name, _ in single_files()}
    assert all(0 < count <= MOST_SUBMISSIONS for count in submissions.values()), submissions


if __name__ == "__main__":
    outcome("gpu", "the first also uploads the library", "print(1)")
    print(json.dumps({name: outcome("gpu", name, text) for name, text in (*single_files(), *others())}))
