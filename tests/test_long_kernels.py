"""Long launches run in pieces, and one long thread leaves the device, so that no watchdog fires."""

import json
import signal
import time

import pytest
from conftest import DRIVERS
from faulty_vulkan import Faulty, installed
from stdlib_harness import evaluate, loaded

from octoflow.compiler import Compiler, Request
from octoflow.compiler.servers import close_idle_servers
from octoflow.kernels.pacing import Pace
from octoflow.machine import Interrupted
from octoflow.permissions import Permissions
from octoflow.services import Bridge

CHURN = """
kernel churn(a: [u32], rounds: [int])
  var x = a[thread_id()]
  for round in range(rounds[thread_id() % len(rounds)]) x = x * 1664525 + 1013904223 ^ x >> 7 end
  a[thread_id()] = x
end
kernel numbers() -> u32 return u32(thread_id()) end
"""
needs_whole_loops = pytest.mark.skipif("new" not in DRIVERS, reason="Debian's lavapipe cuts long loops itself")


def simulate(threads, lanes, seconds_of, watchdog=2.0):
    """The time of each piece on a device that runs so many threads at once."""
    pace, first, times = Pace(threads, 128, 4096, watchdog), 0, []
    while first < threads:
        count = min(pace.piece, threads - first)
        assert count % 128 == 0 or first + count == threads
        times.append(-(-count // lanes) * seconds_of(first + count))
        pace.advance(count, times[-1])
        first += count
    return times


@pytest.mark.parametrize("lanes", [4096, 270_000])
@pytest.mark.parametrize("seconds", [1e-5, 1e-2, 0.4])
def test_pieces_stay_under_the_watchdog_and_fill_the_device(lanes, seconds):
    threads = 20_000_001
    times = simulate(threads, lanes, lambda _: seconds)
    assert max(times) <= 1
    assert sum(times) < 1.2 * threads / lanes * seconds + 10 * seconds


def test_pieces_shrink_when_later_threads_have_more_to_do():
    assert max(simulate(10_000_000, 4096, lambda thread: thread * 1e-9)) < 2


def test_fuel_grows_until_the_least_piece_is_too_slow():
    pace, fuels = Pace(1000, 128, 4096, 2.0), []
    while pace.retry(seconds := pace.fuel * 1e-7):
        fuels.append(pace.fuel)
    assert 0.5 <= seconds <= 1
    assert fuels == sorted(set(fuels))


@pytest.fixture
def run(octoflow, lavapipe):
    """On the device, with the same output as on the CPU. Gives the statistics and stderr."""

    def run(source, *words, **env):
        words = ("--device", "gpu", "--stats", "s.json", *words)
        status, output, errors = octoflow("main.flow", *words, source=source, env=env)
        assert (status, output) == octoflow("main.flow", "--device", "cpu")[:2], errors
        return json.loads((octoflow.folder / "s.json").read_text()), errors

    return run


def test_only_the_first_of_many_quick_launches_is_cut(compiler, system_lavapipe):
    source = f"{CHURN} let a = numbers(grid=4096)  for i in range(20) churn(a, [2]) end"
    with installed(Faulty()) as double, loaded(source, Bridge(Permissions(), []), print, "gpu") as (machine, unit):
        machine.run(unit)
    assert double.groups.count(1) >= 1
    assert 28 < double.calls["vkQueueSubmit"] < 80


def test_a_kernel_is_known_at_each_of_the_sizes_that_it_alternates_between(compiler, system_lavapipe):
    source = """kernel walk(a: [int], across: int, down: int)
      for i in range(2) a[thread_id()] += across + down end end
    let a = array_new(1000, 0)
    for round in range(ROUNDS) walk(a, 1, 4096)  walk(a, 4096, 1) end
    """
    counts = []
    for rounds in (3, 13):
        with installed(Faulty()) as double:
            evaluate("0", setup=f"let ROUNDS = {rounds}  {source}", native=True, device="gpu")
        counts.append(sum(map(len, double.submitted)))
    assert counts[1] - counts[0] <= 20


SLOW = """
fn slow(x, rounds: int)
  var y = x
  for round in range(rounds) y = y * 0.5 + 1 end
  return y
end
stage slowly(x) return slow(x, 30) end
accumulator slow_total
  start() = 0.0
  step(s, x) = s + slow(x, 3)
  merge(a, b) = a + b
end
temporal stage slow_level
  start(x) = x
  step(s, x) = slow(s + x, 3)
end
kernel ramp() -> float return thread_id() end
"""


@pytest.mark.parametrize(
    ("work", "groups"),
    [
        ("sum(slowly(ramp(grid=262144)))", 16),
        ("ema(slowly(ramp(grid=[64, 4096])), 0.5)[99]", 32),
        ("slow_total(ramp(grid=262144))", 8),
        ("slow_level(ramp(grid=[16, 4096]))[99]", 32),
    ],
)
def test_the_librarys_kernels_are_cut_when_they_call_a_programs_loops(compiler, system_lavapipe, work, groups):
    with installed(Faulty()) as double:
        found = evaluate(work, setup=SLOW, native=True, device="gpu")
    assert found == evaluate(work, setup=SLOW, native=True)
    assert groups not in double.groups
    assert sum(submitted == [1] for submitted in double.submitted) >= 1


@needs_whole_loops
@pytest.mark.parametrize("work", ["sum(slowly(a))", "ema(slowly(a), 0.5)[39999]"], ids=["lanes", "barriers"])
def test_a_long_thread_in_a_fused_kernel_leaves_the_device(run, work):
    slow = SLOW.replace("slow(x, 30)", "slow(x, if x == 30000 then 3000000 else 1)")
    counts, _ = run(f"{slow} let a = ramp(grid=40000)  print({work})", OCTOFLOW_WATCHDOG="0.002")
    assert counts["fallbacks"] >= 1


CHAINED = """use gpu
kernel bump(a: [int]) a[thread_id()] += 1 end
let a = new_buffer(LENGTH, 0)
fn steps() for step in range(12) bump(a) end end
let chain = record_chain(steps)
for round in range(2) replay(chain) end
let result = a[LENGTH - 1]
"""


@pytest.mark.parametrize(("length", "most"), [(128, 12), (512, 4), (1280, 1)])
def test_a_chain_is_spread_over_submissions_or_cut(compiler, system_lavapipe, monkeypatch, length, most):
    """The watchdog allows 2,500 of these threads in a submission, and a quarter of that in a piece."""
    monkeypatch.setenv("OCTOFLOW_WATCHDOG", "0.00001")
    with installed(Faulty()) as double:
        assert evaluate("result", setup=f"let LENGTH = {length}\n{CHAINED}", native=True, device="gpu") == 24
    assert max(map(len, double.submitted)) == most
    assert max(double.groups) < 10


@needs_whole_loops
def test_a_chain_with_loops_is_timed_once_and_a_long_thread_in_it_leaves_the_device(run):
    source = f"""use gpu {CHURN}
    let a = numbers(grid=100)
    let rounds = to_device([ROUNDS])
    fn steps() for step in range(3) churn(a, rounds) end end
    let chain = record_chain(steps)
    for round in range(REPLAYS) replay(chain) end
    print(a[99])
    """
    few, many = (
        run(f"let ROUNDS = 5  let REPLAYS = {count} {source}", OCTOFLOW_WATCHDOG="200")[0] for count in (2, 12)
    )
    assert many["submissions"] - few["submissions"] == 10
    assert run(f"let ROUNDS = 3000000  let REPLAYS = 1 {source}", OCTOFLOW_WATCHDOG="0.002")[0]["fallbacks"] == 3


def test_the_compilers_launches_are_cut_and_give_the_same_bytes(compiler, system_lavapipe, monkeypatch):
    request = Request("main.flow", text="let x = 1 + 2 * 3\n" * 3000, emit="tokens")
    largest = []
    for watchdog in ("0", "0.0001"):
        monkeypatch.setenv("OCTOFLOW_WATCHDOG", watchdog)
        close_idle_servers()
        with installed(Faulty()) as double:
            assert Compiler("gpu").compile(request).output == compiler.compile(request).output
            close_idle_servers()
        largest.append(max(map(sum, double.submitted)))
    assert largest[1] < largest[0] / 2


def test_a_compilation_that_loses_its_device_starts_again_on_the_cpu(compiler, system_lavapipe, monkeypatch):
    monkeypatch.setenv("OCTOFLOW_VALIDATE", "0")
    request, on_device = Request("main.flow", text="let x = 1 + 2 * 3\n" * 3000, emit="tokens"), Compiler("gpu")
    close_idle_servers()
    with installed(Faulty({"vkQueueSubmit"}, 6, persists=True)):
        assert on_device.compile(request).output == compiler.compile(request).output
        close_idle_servers()
    assert on_device.statistics["fallbacks"] > 0


def test_pieces_keep_blocks_results_and_the_lowest_fault(run):
    source = f"""{CHURN}
    kernel mirror(a: [u32], limit: int) -> u32
      let slots = shared_array(96, u32(0))
      for round in range(3)
        slots[local_id()] += a[thread_id()]
        barrier()
      end
      assert(thread_id() < limit || thread_id() % 500 != 7, "too far")
      return slots[0] + a[thread_id() + (if thread_id() > limit then 9000 else 0)]
    end
    let a = numbers(grid=5000)
    churn(a, [3, 50])
    print(try(mirror(a, 3000, block=96)).error)
    print([sum(a), sum(mirror(a, 9000, block=96))])
    """
    counts, _ = run(source)
    assert counts["fallbacks"] == 0
    assert counts["submissions"] > 20


@needs_whole_loops
@pytest.mark.parametrize(("watchdog", "fallbacks"), [("20", 0), ("0.002", 1)])
def test_a_long_thread_gets_more_fuel_or_is_undone_and_run_on_the_cpu(run, watchdog, fallbacks):
    source = f"""{CHURN}
    let a = numbers(grid=1000)
    let rounds = array_new(1000, 1)
    rounds[700] = 3000000
    churn(a, rounds)
    print([a[0], a[700], a[999]])
    """
    counts, errors = run(source, "--explain", OCTOFLOW_WATCHDOG=watchdog)
    assert (counts["fallbacks"], "watchdog" in errors) == (fallbacks, bool(fallbacks))


ENDLESS = """
kernel spin(a: [int], steps: int)
  while a[thread_id()] >= 0 a[thread_id()] = (a[thread_id()] + steps) % 1000 end
end
print("before")
sleep(0)
spin(array_new(64, 0), 1)
"""


def test_timeout_ends_an_endless_thread(octoflow, lavapipe):
    status, output, errors = octoflow("main.flow", "--device", "gpu", "--timeout", "2", source=ENDLESS)
    assert (status != 0, output) == (True, "before\n")
    assert "timed out after 2 s" in errors


def test_ctrl_c_ends_a_long_launch(octoflow, lavapipe):
    source = f'{CHURN} let a = numbers(grid=4000000)  print("before")  sleep(0)  churn(a, [60000])'
    with octoflow.start("main.flow", "--device", "gpu", source=source) as process:
        try:
            assert process.stdout.readline() == "before\n"
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            output, errors = process.communicate(timeout=30)
        finally:
            process.kill()
    assert (process.returncode, output) == (130, "")
    assert "Traceback" not in errors


def test_a_timeout_between_pieces_keeps_the_device(compiler, system_lavapipe):
    source = f"""{CHURN}
    let a = numbers(grid=4000000)
    churn(a, [host_call("rounds", [])])
    print(a[9])
    """
    output, rounds = [], [0, 60000, 0]
    bridge = Bridge(Permissions(), [], {"rounds": rounds.pop})
    with installed(Faulty()) as double:
        for timeout in (None, 1, None):
            with loaded(source, bridge, output.append, "gpu") as (machine, unit):
                try:
                    machine.run(unit, timeout)
                except Interrupted:
                    output.append(b"stopped\n")
    assert b"".join(output) == b"9\nstopped\n9\n"
    assert double.calls["vkCreateDevice"] == 1
