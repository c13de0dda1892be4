"""The compiler's host side: the cache of programs, and the resident compiler."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from octoflow.compiler import Compiler, Request, servers
from octoflow.compiler.exchange import Exchange
from octoflow.compiler.toolchain import toolchain
from octoflow.kernels import KernelOptions
from octoflow.machine import layout
from octoflow.permissions import Permissions
from octoflow.run import run_unit
from octoflow.services import Bridge


def output_of(compiler, unit):
    pieces = []
    run_unit(compiler, unit, Bridge(Permissions(), []), pieces.append, KernelOptions("cpu"))
    return b"".join(pieces).decode()


def run(path, include=()):
    """What the program prints, and whether it had to be compiled."""
    compiler = Compiler("cpu")
    return output_of(compiler, compiler.unit(Request(str(path), include=map(str, include)))), bool(compiler.phases)


@pytest.fixture
def main(compiler, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "greeting.flow").write_text('fn greeting() return "old" end')
    (tmp_path / "main.flow").write_text("use greeting\nprint(greeting())")
    return tmp_path / "main.flow"


def test_a_program_is_compiled_once(main):
    assert [run(main, [main.parent / "lib"]) for _ in range(2)] == [("old\n", True), ("old\n", False)]


def test_an_edit_is_seen_even_with_the_same_size_and_time(main):
    imported = main.parent / "lib" / "greeting.flow"
    run(main, [imported.parent])
    before = imported.stat()
    imported.write_text('fn greeting() return "new" end')
    os.utime(imported, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run(main, [imported.parent]) == ("new\n", True)


def test_a_new_file_earlier_in_the_search_is_seen(main):
    run(main, [main.parent / "lib"])
    (main.parent / "greeting.flow").write_text('fn greeting() return "nearer" end')
    assert run(main, [main.parent / "lib"]) == ("nearer\n", True)


def test_a_file_reached_by_two_paths_is_one_module(main):
    (main.parent / "lib" / "once.flow").write_text('print("once")')
    (main.parent / "link").symlink_to("lib")
    main.write_text('use "lib/once"\nuse "link/once"\nuse "lib/../lib/once.flow"')
    assert run(main) == ("once\n", True)


def test_an_include_folder_cannot_replace_part_of_the_runtime(main):
    (main.parent / "lib" / "stdlib").mkdir()
    for name in ("abi", "parallel", "stdlib/abi", "stdlib/parallel"):
        (main.parent / "lib" / f"{name}.flow").write_text("not flow")
    assert run(main, [main.parent / "lib"]) == ("old\n", True)


def test_a_unit_outlives_its_files(compiler, main):
    unit = compiler.unit(Request(str(main), include=[str(main.parent / "lib")]))
    (main.parent / "lib" / "greeting.flow").unlink()
    main.unlink()
    assert compiler.compile(unit.request).output == unit.wasm


def test_the_outcome_does_not_depend_on_earlier_requests_or_other_threads(compiler):
    def wasm(number):
        return compiler.compile(Request("main.flow", f"print({number % 3} + len([1]))")).output

    alone = [wasm(number) for number in range(3)]
    assert len(set(alone)) == 3
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(wasm, range(12))) == alone * 4


def test_the_compiler_can_be_called_while_it_is_compiling(compiler):
    inner, outer = Request("inner.flow", "f()", emit="ast"), Request("outer.flow", "g(1)", emit="ast")
    dumps = []
    exchange = Exchange(outer, lambda _: dumps.append(compiler.compile(inner).output))
    servers.serve(exchange, "cpu", lambda: toolchain().start("cpu"))
    assert set(dumps) == {compiler.compile(inner).output}
    assert exchange.reply(compiler.make_spirv).output == compiler.compile(outer).output


def test_the_resident_compilers_memory_levels_off(compiler):
    server = toolchain().start("cpu")

    def size_after(requests):
        for _ in range(requests):
            server.serve(Exchange(Request("main.flow", "print(1)\n" * 30_000, emit="syntax")))
        return server._machine.memory.view.cast("q")[layout.HEAP_TOP >> 3] - layout.HEAP_START

    try:
        assert size_after(40) * 1.5 > size_after(80)
    finally:
        server.close()
