"""Whatever goes wrong underneath, a program gives the right result or a plain message."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from conftest import ROOT
from faulty_vulkan import ALLOCATING, LOSING, PROFILES, Faulty, installed

from bootstrap.errors import FlowFault
from octoflow.compiler import Request
from octoflow.kernels import KernelOptions
from octoflow.kernels.offload import shared_device
from octoflow.permissions import Permissions
from octoflow.run import run_unit
from octoflow.services import Bridge
from octoflow.vulkan import allocation

KERNELS = """
kernel step(a: [int]) a[thread_id()] += thread_id() end
kernel twice(a: [int]) -> int return 2 * a[thread_id()] end
kernel plus(a: [int], b: [int]) -> int return a[thread_id()] + b[thread_id()] end
fn on_host(n: int) -> [int]
  let a: [int] = []
  @sequential for i in range(n) push(a, i % 7) end
  return a
end
@device(cpu)
kernel hashed(a: [int]) -> int
  var total = 0
  for i in range(len(a)) total = (total * 31 + a[i]) % 1000003 end
  return total
end
fn check(a: [int]) -> int return hashed(a, grid=1)[0] end
"""
VARIED = f"""{KERNELS}
let small = on_host(100)
let big = on_host(140000)
let made = array_new(20000, 3)
step(small)
print(small[99])
let doubled = twice(big)
step(made)
print(made[19999])
let joined = slice(doubled, 0, 20000)
extend(joined, made)
step(joined)
let longer = on_host(20000)
extend(longer, doubled)
let sums = plus(doubled, big)
print(sums[139999])
print(sum(doubled))
print(map_each([small, big, made, doubled, joined, longer, sums], check))
"""
CHAINED = f"""use gpu {KERNELS}
let a = on_host(5000)
let b = new_buffer(5000, 1)
kernel add_to(b: [int], a: [int]) b[thread_id()] += a[thread_id()] end
fn both()
  step(a)
  add_to(b, a)
end
let chain = record_chain(both)
for round in range(3) replay(chain) end
print([b[4999], a[17]])
replay(chain)
print([check(a), check(b)])
"""
BROAD = """
use parallel
let n = 70000
let ints = range(n) * 7919 % 1009
let narrow = f32(ints)
print([sum(narrow * narrow + f32(1)), sum(sqrt(ints)), len(filter(ints, ints > 500))])
print([inclusive_scan(ints)[n - 1], prefix_sum(narrow)[n - 1], gpu_sort(narrow)[n - 9], argsort(ints)[n - 9]])
let m = slice(narrow, 0, 130 * 130) % 4
print(sum(gpu_matmul(m, m, 130, 130, 130)))
let t = table({"k": ints % 5, "x": range(n)}) |> filter(x % 3 > 0) |> group_by(k) |> agg(sum(x), max(x))
print(t |> sort(k))
print(sum(pixels(image(reshape(narrow / 1009, [250, 280])) |> blur(2) |> resize(100, 90))))
kernel tally(a: [int], bins: [int]) atomic_add(bins, a[thread_id()] % 3, 1) end
kernel wide(a: [int]) -> int
  let slots = shared_array(3000, 0)
  slots[local_id()] = a[thread_id()]
  barrier()
  return slots[255 - local_id()]
end
let bins = [0, 0, 0]
tally(ints, bins)
print([bins, wide(slice(ints, 0, 512), block=256)[300], sum(range(400000) * 3)])
"""


@pytest.fixture
def run(compiler, system_lavapipe, monkeypatch):
    """Gives the lines that were printed, the message of the error if there was one, and the counters."""
    monkeypatch.setenv("OCTOFLOW_VALIDATE", "0")  # the layer would object to the double's lies

    def run(source, device="gpu", max_memory=None):
        output, options, message = [], KernelOptions(device), None
        unit = compiler.unit(Request("main.flow", text=source))
        try:
            run_unit(compiler, unit, Bridge(Permissions(), []), output.append, options, max_memory)
        except FlowFault as fault:
            message = fault.message
        return b"".join(output).decode().splitlines(), message, options.counters

    return run


def outcomes(run, source, failing, persists=False):
    """Fails each call in turn. What is printed must be right, and gives the message of each run."""
    expected = run(source, "cpu")[0]
    with installed(Faulty()):
        run(source)  # so that the driver is probed already
    with installed(Faulty(failing)) as counting:
        lines, message, counters = run(source)
    assert (lines, message, counters.fallbacks) == (expected, None, 0)
    assert counting.count > 3
    messages = []
    for at in range(1, counting.count + 1):
        with installed(Faulty(failing, at, persists)):
            lines, message, _ = run(source)
        assert lines == (expected[: len(lines)] if message else expected), f"call {at}"
        messages.append(message)
    return messages


@pytest.mark.parametrize("persists", [False, True])
def test_each_allocation_fails_in_turn(run, persists):
    messages = outcomes(run, VARIED, ALLOCATING, persists)
    refused = [at for at, message in enumerate(messages) if message and "lost with the GPU" not in message]
    assert all("out of memory" in messages[at] for at in refused)
    assert max(refused) < 40, "only a device that cannot be opened is an error"
    assert persists or not any(messages[max(refused) + 1 :])


@pytest.mark.parametrize("source", [VARIED, CHAINED], ids=["launches", "chain"])
def test_the_device_is_lost_at_each_submission_and_wait(run, source):
    assert set(outcomes(run, source, LOSING)) == {None}


def test_a_device_that_stays_lost_costs_only_the_arrays_that_it_alone_had(run):
    messages = outcomes(run, VARIED, LOSING, persists=True)
    assert messages[0] is None
    assert {message.partition(",")[0] for message in messages if message} == {"an array was lost with the GPU"}


@pytest.mark.parametrize("reading", ["", "@sequential for i in range(100000) total += input[i] + kept[i] end"])
def test_an_array_whose_input_has_changed_is_lost_and_the_rest_go_on(run, reading):
    source = f"""{KERNELS}
    let input = on_host(100000)
    let kept = on_host(100000)
    let orphan = twice(input)
    let sound = twice(kept)
    var total = 0
    {reading}
    input[0] = 5
    print(sound[6])
    print(try(orphan[0]).error)
    print(try(twice(orphan)).ok)
    print([input[0], twice(input)[0], twice(sound)[6]])
    """
    with installed(Faulty({"vkQueueSubmit"}, 3)):
        lines, message, counters = run(source)
    assert (lines[0], lines[2:], message) == ("12", ["false", "[5, 10, 24]"], None)
    assert "an array was lost with the GPU, and cannot be computed again" in lines[1]
    assert counters.dispatches == 4


@pytest.mark.parametrize("profile", PROFILES)
def test_a_smaller_device_gives_the_same_results(run, profile):
    expected, message, _ = run(BROAD, "cpu")
    assert message is None
    with installed(Faulty(profile=PROFILES[profile])) as double:
        lines, message, counters = run(BROAD)
    assert (lines, message, double.breaches) == (expected, None, [])
    assert counters.dispatches > 8
    assert counters.fallbacks > 0


def test_incoherent_memory_is_never_mapped(run, monkeypatch):
    source = f"{KERNELS} print(twice([1, 2])) print(try(plus([1, 2], [1])).error) print(twice(on_host(200000))[8])"
    with installed(Faulty(is_incoherent=True)):
        assert run(source)[:2] == run(source, "cpu")[:2]
    # The double does hide writes from a runtime that does not ask for coherence.
    monkeypatch.setattr(allocation, "_COHERENT", 0)
    with installed(Faulty(is_incoherent=True)):
        device, data = shared_device("gpu"), np.arange(4)
        buffer = device.allocate(32, b"\1" * 8)
        device.download(buffer, data.ctypes.data, 32)
        assert not data.any()


def test_threads_that_share_a_device_all_outlive_its_loss(run):
    expected, found = run(VARIED, "cpu")[:2], []
    with installed(Faulty(LOSING, 9)) as double:
        threads = [threading.Thread(target=lambda: found.append(run(VARIED)[:2])) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert found == [expected] * 3
    assert double.calls["vkCreateDevice"] == 2


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_passing_max_memory_can_be_caught_and_spoils_nothing(run, device):
    source = f"""{KERNELS}
    kernel numbers() -> int return thread_id() end
    let a = twice(on_host(30000))
    print(try(numbers(grid=20000000)[5]).error)
    print(try(compute(range(20000000) * 3)[5]).error)
    print(twice(a)[6])
    """
    lines, message, _ = run(source, device, 64 << 20)
    assert (["out of memory" in line for line in lines[:2]], lines[2:], message) == ([True, True], ["24"], None)


def test_a_fork_in_mid_run_leaves_both_processes_their_arrays(compiler, system_lavapipe):
    script = f"""
import os, sys
from stdlib_harness import loaded
from octoflow.permissions import Permissions
from octoflow.services import Bridge
source = {KERNELS!r} + '''let a = twice(on_host(30000))  step(a)
let child = host_call("fork", [])
step(a)
print(a[29999])
if child == 0 host_call("leave", [a[29999]]) end
print(host_call("wait", []))'''
services = {{"fork": os.fork, "leave": lambda n: os._exit(n % 251), "wait": lambda: os.wait()[1] >> 8}}
with loaded(source, Bridge(Permissions(), [], services), sys.stdout.buffer.write, "gpu") as (machine, unit):
    machine.run(unit, 60)
"""
    environment = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}", "OCTOFLOW_VALIDATE": "0"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, timeout=90, check=True)
    expected = 2 * (29999 % 7) + 2 * 29999
    assert done.stdout.split() == [b"%d" % expected, b"%d" % (expected % 251)]
