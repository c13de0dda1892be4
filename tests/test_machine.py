"""What a machine promises about memory, unwinding, stopping and output."""

import re
import threading
from contextlib import contextmanager

import pytest
from stdlib_harness import STDLIB, loaded

from bootstrap.errors import FlowExit, FlowFault
from octoflow.machine import Interrupted, Machine, layout
from octoflow.permissions import Permissions
from octoflow.services import Bridge

MEGABYTE = 1 << 20


@contextmanager
def program(source, services=None, **options):
    """Gives the machine, the unit, and the list of what it has written."""
    written = []
    with loaded(source, Bridge(Permissions.from_grants([]), [], services), written.append, **options) as (
        machine,
        unit,
    ):
        yield machine, unit, written


def printed(source, **options):
    with program(source, **options) as (machine, unit, written):
        machine.run(unit, timeout=120)
    return b"".join(written).decode().splitlines()


def test_python_and_the_runtime_agree_on_their_numbers():
    text = "".join((STDLIB / name).read_text() for name in ("abi.flow", "runtime/layout.flow"))
    declared = {name: int(value) for name, value in re.findall(r"^let ([A-Z_]+) = (\d+)", text, re.MULTILINE)}
    addresses = (
        "STACK_LIMIT INTERRUPT ERROR_MESSAGE ERROR_TOP OUTPUT OUTPUT_USED OUTPUT_BY_LINE STRING_OFFSET STRING_BYTES"
    )
    assert all(getattr(layout, name) == declared[name] for name in addresses.split())
    requests = re.findall(r"^  ([A-Z]\w+), ", (STDLIB / "runtime/host.flow").read_text(), re.MULTILINE)
    assert [getattr(layout, name.upper()) for name in requests] == list(range(len(requests))) != []


# Each makes at least 100 MB of garbage in all.
GARBAGE = {
    "cycles": (300000, 'let m = {"name": "n" + i}  m.child = {"parent": m}  kept[i % 16] = m'),
    "closures": (1000000, "let a = [i, none]  a[1] = fn() a end  kept[i % 16] = a"),
    "large arrays": (300, "kept[i % 2] = array_new(50000 + i * 100, 1.5)"),
    "every size": (20000, 'kept[i % 16] = repeat("x", i * 7 % 40000)'),
    "unwinding": (100000, "kept[i % 16] = try(fails_after(array_new(200, i)))"),
    "replies": (2000, 'kept[i % 16] = hex_encode(repeat("x", 20000))'),
}


@pytest.mark.parametrize("kind", GARBAGE)
def test_garbage_is_reclaimed(kind):
    rounds, body = GARBAGE[kind]
    source = f"""
    fn fails_after(a) return [a, a[len(a)]] end
    let kept = array_new(16, none)
    for i in range({rounds}) {body} end
    print(is_none(kept[0]))"""
    assert printed(source, max_memory=16 * MEGABYTE) == ["false"]


def test_what_is_in_use_survives_collections():
    source = """
    struct Node(label, next)
    fn churn(n)
      var junk = []
      for i in range(n) junk = [f"junk {i}", [i, 1.5], {"i": i}, Node(i << 50, u64(i))] end
      return len(junk) - 4
    end
    fn held_by_frames(depth)
      let text = repeat("é", 60) + depth
      let get = fn() text + "!" end
      let table = {"big": depth + (1 << 60), "grown": []}
      for i in range(40) push(table.grown, f"{depth}:{i}") end
      let below = if depth == 0 then 0 else held_by_frames(depth - 1)
      let pair = [get(), churn(2000), table.grown[39]]
      return below + int(pair == [repeat("é", 60) + f"{depth}!", 0, f"{depth}:39"] && table.big - (1 << 60) == depth)
    end
    var chain = none
    for i in range(300000) chain = Node("n" + i, chain) end
    print(held_by_frames(99))
    var right = 0
    for i in range(299999, -1, -1)
      right += int(chain.label == "n" + i)
      chain = chain.next
    end
    print(right)"""
    assert printed(source, max_memory=40 * MEGABYTE) == ["100", "300000"]


def test_running_out_of_memory_can_be_caught():
    source = """
    fn hoard()
      var all = none
      while true all = [all, "some text " + 1] end
    end
    print(try(array_new(100000000, 1.5)).error)
    for attempt in [hoard, hoard, hoard] print(try(attempt()).error) end
    for i in range(2) print_raw("") end
    print(len(array_new(500000, 1.5)))"""
    assert printed(source, max_memory=16 * MEGABYTE) == [*["out of memory"] * 4, "500000"]


def test_extending_by_zeros_gives_zeros_in_fresh_and_reused_memory():
    source = """
    var total = 0
    for i in range(60)
      let a = array_new(i + 1, u8(255))
      extend(a, array_new(100000 + 5000 * i, u8(0)))
      for j in range(i + 1, len(a)) total += a[j]  a[j] = 255 end
    end
    print(total)"""
    assert printed(source, max_memory=16 * MEGABYTE) == ["0"]


def test_arrays_of_zeros_are_zeros_in_reused_memory():
    source = """
    var total = 0
    for i in range(200)
      let a = array_new(100000, 0)
      total += a[i] + a[99999]
      for j in range(100000) a[j] = 1 end
    end
    print(total)"""
    assert printed(source, max_memory=16 * MEGABYTE) == ["0"]


def test_stack_overflow_can_be_caught_again_and_again():
    source = """
    fn depth(n) return (if n == 0 then 0 else depth(n - 1) + 1) end
    fn through_values(f, n) return [f(f, n + 1), n] end
    for attempt in range(2)
      print([try(depth(-1)).error, try(through_values(through_values, 0)).error, depth(50000)])
    end"""
    assert printed(source) == ["[stack overflow, stack overflow, 50000]"] * 2


def test_an_error_has_the_programs_frames_and_the_machine_runs_again():
    source = """fn inner(a)
      return last(a)
    end
    fn outer(a)
      return map_each([a], fn(item)
        inner(item) end)
    end
    print(try(outer([])).ok)
    outer([])"""
    with program(source) as (machine, unit, written):
        for _ in range(2):
            with pytest.raises(FlowFault, match="an empty array has no last element") as caught:
                machine.run(unit)
            assert [line for _, line, _ in caught.value.stack] == [2, 6, 5, 9]
    assert written == [b"false\n"] * 2


def test_exit_passes_through_try_and_keeps_the_output():
    with (
        program('print("before")  try(exit(7))  print("after")') as (machine, unit, written),
        pytest.raises(FlowExit) as left,
    ):
        machine.run(unit)
    assert (left.value.code, written) == (7, [b"before\n"])


@pytest.mark.parametrize(
    "endless",
    [
        "while true end",
        "var n = 0  while n >= 0  n = (n + 1) & 255  end",
        "fn wide(n) return (if n == 0 then 0 else wide(n - 1) + wide(n - 1)) end  print(wide(200))",
        "fn spin() while true let a = [1, none] end end  while true try(spin()) end",
        "kernel spin() -> int  var n = 0  while n >= 0  n = (n + 1) & 255  end  return n  end  spin(grid=4)",
    ],
)
def test_a_timeout_stops_any_loop(endless):
    with program(f'print("start")  {endless}') as (machine, unit, written):
        for _ in range(2):
            with pytest.raises(Interrupted):
                machine.run(unit, timeout=0.1)
    assert set(written) == {b"start\n"}


def test_a_run_that_is_blocked_in_a_service_is_left_behind():
    release = threading.Event()

    def block():
        machine.interrupt()
        release.wait()

    with program('host_call("block", [])  print("after")', {"block": block}) as (machine, unit, written):
        with pytest.raises(Interrupted):
            machine.run(unit)
        release.set()
    assert written == []


def test_output_is_gathered_until_it_has_to_be_seen():
    source = 'print(1)  print_raw("2")  sleep(0)  print(3)  print(repeat("x", 40000))  print_bytes([65, 266])'
    long_line = b"x" * 40000 + b"\n"
    for by_line, expected in ((False, [b"1\n2"]), (True, [b"1\n", b"2"])):
        with program(source, by_line=by_line) as (machine, unit, written):
            machine.run(unit)
        assert written == [*expected, b"3\n", long_line, b"A\n"]


def test_a_timeout_stops_a_search_that_backtracks(octoflow):
    source = """
    print([regex_find("aab", "(a+)+b"), try(regex_find("a", "(a)+(")).ok])
    regex_match(repeat("a", 80), "(a+)+b")"""
    status, output, errors = octoflow("main.flow", "--timeout", 1.5, source=source)
    assert (status != 0, output) == (True, "[aab, false]\n")
    assert "--timeout" in errors


def test_closed_machines_give_their_address_space_back():
    with program("print(1)") as (first, unit, written):
        for _ in range(600):  # together they would need more than a process has
            machine = Machine(first.units[0], first.bridge, written.append)
            machine.load(unit)
            machine.run(unit)
            machine.close()
    assert written == [b"1\n"] * 600
