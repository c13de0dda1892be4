import os
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from wasmtime import wat2wasm

from octoflow import engine
from octoflow.engine import PAGE_SIZE, EngineError, Linker, Memory, Trap, compile_module, load_module

HOST = """
  (import "host" "memory" (memory i64 1 4194304 shared))
  (import "host" "table" (table 0 funcref))
  (import "host" "call" (func $host (param i64 i64 i64 i64) (result i64)))
"""
RUNTIME = f"""(module {HOST}
  (tag $error (export "error") (param i64))
  (global (export "answer") (mut i64) (i64.const 42))
  (func (export "subtract") (param i64 i64) (result i64) (i64.sub (local.get 0) (local.get 1)))
  (func (export "load") (param i64) (result i64) (i64.load (local.get 0)))
  (func (export "count") (param i64) (result i64) (i64.atomic.rmw.add (local.get 0) (i64.const 1)))
  (func (export "wait") (param i64) (result i64)
    (i64.extend_i32_u (memory.atomic.wait64 (local.get 0) (i64.const 0) (i64.const 20_000_000_000))))
  (func (export "wake") (param i64) (result i64) (i64.extend_i32_u (memory.atomic.notify (local.get 0) (i32.const 1))))
  (func (export "grow") (param i64) (result i64) (memory.grow (local.get 0)))
  (func (export "grow_table") (result i64) (i64.extend_i32_s (table.grow (ref.null func) (i32.const 10))))
  (func (export "ask") (param i64) (result i64)
    (block (try_table (catch_all 0) (return (call $host (local.get 0) (i64.const -2) (i64.const 3) (i64.const 4)))))
    (i64.const -1))
  (func (export "throw") (param i64) (result i64) (throw $error (local.get 0)))
  (func $descend (export "descend") (param i64) (result i64)
    (if (result i64) (i64.eqz (local.get 0))
      (then (i64.const 0))
      (else (i64.add (call $descend (i64.sub (local.get 0) (i64.const 1))) (i64.const 1)))))
  (func (export "high_product") (param i64 i64) (result i64)
    (i64.mul_wide_s (local.get 0) (local.get 1)) (local.set 0) (drop) (local.get 0))
  (func (export "twice") (param i64) (result i64)
    (i64x2.extract_lane 1 (i64x2.shl (i64x2.splat (local.get 0)) (i32.const 1))))
  (func (export "narrow") (param i32) (result i64) (i64.const 0))
  (func (export "indirect") (param i64) (result i64) (call_indirect (result i64) (i32.wrap_i64 (local.get 0)))))
"""
PROGRAM = f"""(module {HOST}
  (import "runtime" "throw" (func $throw (param i64) (result i64)))
  (import "runtime" "error" (tag $error (param i64)))
  (import "runtime" "answer" (global $answer (mut i64)))
  (func $answer (result i64) (global.get $answer))
  (elem (i32.const 65535) $answer)
  (func (export "catch") (param i64) (result i64)
    (block (result i64) (try_table (catch $error 0) (drop (call $throw (local.get 0)))) (i64.const -1))))
"""


def build(text):
    return compile_module(wat2wasm(text))


def link(host=lambda *arguments: 0, memory=None):
    linker = Linker(memory or Memory(1), host)
    return linker, linker.instantiate(build(RUNTIME))


def run_python(code):
    root = Path(__file__).parent.parent
    environment = os.environ | {"PYTHONPATH": f"{root}{os.pathsep}{root / 'tests'}"}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60, env=environment)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_integers_cross_exactly():
    _, runtime = link()
    subtract, high_product = runtime.function("subtract"), runtime.function("high_product")
    rng = random.Random(1)
    for _ in range(200):
        a, b = (rng.randrange(-(2**63), 2**63) for _ in range(2))
        assert subtract(a, b) == (a - b + 2**63) % 2**64 - 2**63
        assert high_product(a, b) == a * b >> 64
    assert subtract(2**64 - 1, 0) == -1
    assert runtime.function("twice")(21) == 42


def test_misuse_is_refused():
    linker, runtime = link()
    with pytest.raises(EngineError, match="magic header"):
        compile_module(b"not a module")
    with pytest.raises(EngineError, match="tail call"):
        build("(module (func $f (return_call $f)))")
    with pytest.raises(EngineError, match="runtime::missing"):
        linker.instantiate(build('(module (import "runtime" "missing" (func)))'))
    for name in ("missing", "answer", "narrow"):
        with pytest.raises(EngineError, match=name):
            runtime.function(name)
    with pytest.raises(ValueError, match="same size"):
        runtime.function("subtract")(1)


def test_later_modules_share_the_first_ones_exports_and_the_table():
    linker, runtime = link()
    program = linker.instantiate(build(PROGRAM))
    assert program.function("catch")(7) == 7
    assert runtime.function("indirect")(65535) == 42
    assert [runtime.function("grow_table")() for _ in range(2)] == [65536, 65546]


def test_traps_leave_the_instance_usable():
    linker, runtime = link()
    for name, argument, message in [("load", PAGE_SIZE, "bounds"), ("load", -8, "bounds"), ("throw", 1, "exception")]:
        with pytest.raises(Trap, match=message) as caught:
            runtime.function(name)(argument)
        assert not caught.value.stack_overflow
    with pytest.raises(Trap, match="unreachable"):
        linker.instantiate(build("(module (func $start unreachable) (start $start))"))
    assert linker.instantiate(build(PROGRAM)).function("catch")(5) == 5


def test_memory_grows_past_4_gib_in_place():
    memory = Memory(1)
    _, runtime = link(memory=memory)
    view = memory.view
    assert runtime.function("grow")(1) == 1
    assert memory.grow(1 << 16) == 2
    assert memory.size() == (1 << 32) + 2 * PAGE_SIZE
    view[1 << 32] = 9
    assert runtime.function("load")(1 << 32) == 9
    assert np.frombuffer(view, np.uint8, 1).ctypes.data == memory.address
    with pytest.raises(EngineError):
        memory.grow(1 << 22)


def test_a_view_outlives_its_closed_memory():
    memory = Memory(1)
    numbers = np.frombuffer(memory.view, np.int64, 4)
    memory.close()
    numbers += 2
    assert numbers.sum() == 8
    with pytest.raises(EngineError, match="closed"):
        memory.size()


def test_host_calls_nest():
    def factorial(n, *rest):
        assert rest == (-2, 3, 4)
        return n * ask(n - 1) if n else 1

    ask = link(factorial)[1].function("ask")
    assert ask(10) == 3628800


@pytest.mark.parametrize("kind", [KeyError, KeyboardInterrupt])
def test_a_host_exception_passes_wasm_handlers_and_nested_calls(kind):
    def host(depth, *_):
        if depth == 0:
            raise kind("from the host")
        return ask(depth - 1) if depth > 0 else 5

    ask = link(host)[1].function("ask")
    with pytest.raises(kind, match="from the host"):
        ask(3)
    assert ask(-1) == 5


def test_closing_during_a_call_waits_for_it():
    linker, runtime = link(lambda *_: linker.close() or 8)
    ask = runtime.function("ask")
    assert ask(0) == 8
    with pytest.raises(EngineError, match="closed"):
        ask(0)


def test_threads_share_a_memory_and_release_the_gil():
    memory = Memory(1)
    first, second = link(memory=memory)[1], link(memory=memory)[1]
    with ThreadPoolExecutor(2) as pool:
        waiting = pool.submit(first.function("wait"), 8)
        wake = second.function("wake")
        while not waiting.done():
            wake(8)
        assert waiting.result() == 0  # woken, not timed out
        list(pool.map(lambda count: [count(0) for _ in range(5000)], [i.function("count") for i in (first, second)]))
    assert first.function("load")(0) == 10000


def test_deep_recursion_works_and_endless_recursion_traps():
    descend = link()[1].function("descend")
    previous = threading.stack_size(engine.THREAD_STACK_SIZE)
    try:
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(descend, 1_000_000).result() == 1_000_000
            assert pool.submit(descend, -1).exception().stack_overflow
    finally:
        threading.stack_size(previous)


def test_native_code_survives_a_file(tmp_path):
    (tmp_path / "good").write_bytes(build(RUNTIME).serialize())
    (tmp_path / "bad").write_bytes(b"nonsense")
    runtime = Linker(Memory(1), max).instantiate(load_module(tmp_path / "good"))
    assert runtime.function("ask")(9) == 9
    with pytest.raises(EngineError):
        load_module(tmp_path / "bad")


def test_dropped_memories_give_their_address_space_back():
    module = build(RUNTIME)
    for _ in range(600):  # more reservations than a 47-bit address space holds
        assert Linker(Memory(1), max).instantiate(module).function("ask")(5) == 5


def test_import_is_light():
    code = "import sys, octoflow.engine, octoflow.cache; print({'wasmtime', 'numpy', 'vulkan'} & set(sys.modules))"
    assert run_python(code) == "set()\n"


def test_a_forked_child_compiles_and_exit_is_silent():
    code = """
import os
from test_engine import link
kept = link()
if os.fork() == 0:
    print(link()[1].function("subtract")(5, 3), kept[1].function("twice")(2))
else:
    assert os.wait()[1] == 0
"""
    assert run_python(f"import warnings; warnings.simplefilter('ignore'){code}") == "2 4\n"


def test_the_reservation_shrinks_under_an_address_space_limit():
    code = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (24 << 30, 24 << 30))
from test_engine import *
linker, runtime = link()
print(engine.RESERVATION >> 30, linker.instantiate(build(PROGRAM)).function("catch")(3))
print(runtime.function("grow")(1 << 16), runtime.function("grow")(1))
"""
    assert run_python(code) == "2 3\n-1 1\n"
