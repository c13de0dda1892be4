"""Long launches run in pieces, and one long thread leaves the device, so that no watchdog fires."""

import json
import signal
import time

import pytest
from conftest import DRIVERS
from faulty_vulkan import Faulty, installed
from stdlib_harness import loaded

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
