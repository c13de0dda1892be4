"""Which threads and devices get a launch when the choice is left to OctoFlow."""

from collections import Counter

import pytest

from octoflow.compiler import Request
from octoflow.kernels import KernelOptions, attach, launcher, layout, offload, workers
from octoflow.machine import Interrupted, Machine
from octoflow.permissions import Permissions
from octoflow.services import Bridge
from octoflow.vulkan import open_device


@pytest.fixture
def run(compiler, system_lavapipe):
    """Runs a program in this process. Gives its output, and how often it made each request of the host."""

    def run(source, options, timeout=120):
        unit, output, requests = compiler.unit(Request("main.flow", text=source)), [], Counter()

        class Counted(dict):
            def __getitem__(self, request):
                requests[request] += 1
                return super().__getitem__(request)

        machine = Machine(compiler.runtime(), Bridge(Permissions(), []), output.append)
        machine.requests = Counted(machine.requests)
        try:
            attach(machine, options, compiler)
            machine.load(unit)
            machine.run(unit, timeout)
        finally:
            machine.close()
        return b"".join(output).decode(), requests

    return run


def test_small_launches_stay_out_of_python(run):
    source = """
    kernel step(a: [int]) a[thread_id()] += 1 end
    let a = range(100)
    for i in range(1000) step(a) end
    print(a[0])
    """
    assert run(source, KernelOptions()) == ("1000\n", {layout.ASK_CONFIGURE: 1})


MEETING = """
// No thread ends until all have started.
kernel meet(arrived: [int]) -> int
  atomic_add(arrived, 0, 1)
  while atomic_add(arrived, 0, 0) < 3 end
  return thread_id()
end
print(meet([0], grid=3))
"""


def test_a_few_slow_threads_get_a_worker_each(run):
    assert run(MEETING, KernelOptions("cpu", threads=3))[0] == "[0, 1, 2]\n"


def test_a_timeout_stops_every_worker(run):
    with pytest.raises(Interrupted):
        run(MEETING, KernelOptions("cpu", threads=2), timeout=0.2)


SLOW = """
kernel churn(visits: [u32]) -> u32
  var state = u32(thread_id())
  for i in range(4000)
    state = (state ^ state >> 3) * 5 + 1
  end
  visits[thread_id()] += 1
  return state
end
let visits = array_new(20000, u32(0))
let states = churn(visits)
print([min(visits), max(visits), states[0], states[19999]])
"""


def test_a_slow_launch_moves_to_a_device_part_of_the_way_through(run, monkeypatch):
    expected, _ = run(SLOW, KernelOptions("cpu"))
    monkeypatch.setattr(workers, "_PAUSE_AFTER_SECONDS", 0)
    plans = []

    options = KernelOptions(threads=1, explain=plans.append, costs={"open_seconds": 1000})
    assert (run(SLOW, options)[0], options.counters.dispatches) == (expected, 0)

    options.costs = {"open_seconds": 0, "compile_seconds": 0.005}
    assert (run(SLOW, options)[0], options.counters.dispatches) == (expected, 1)
    assert "threads (the rest of 20,000); writes visits\n    ran on llvmpipe" in plans[1]


def test_auto_carries_on_without_a_device_that_is_lost(run, monkeypatch):
    device = open_device("gpu")
    monkeypatch.setattr(offload, "shared_device", lambda choice: device)
    source = """
    @device(gpu)
    kernel double(a: [int]) -> int return a[thread_id()] * 2 end
    let given = [1, 2]
    let made = double(given)
    host_call("gpu_info", [])
    print(double(given))
    print(try(double(made)).error)
    """
    monkeypatch.setattr(launcher.Launcher, "gpu_info", lambda self: device.close())
    options = KernelOptions()
    lost = "an array was lost with the GPU, and cannot be computed again"
    assert run(source, options)[0] == f"[2, 4]\n{lost}: the device is closed\n"
    assert options.counters.dispatches == 1
