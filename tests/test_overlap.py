"""The CPU works while a long launch runs, and errors keep their line and their order."""

import io
import json
import threading

import pytest
from faulty_vulkan import LOSING, Faulty, installed
from test_long_kernels import needs_whole_loops

from bootstrap.errors import FlowFault
from octoflow.compiler import Request
from octoflow.kernels import KernelOptions
from octoflow.permissions import Permissions
from octoflow.run import run_unit
from octoflow.services import Bridge
from octoflow.trace.events import Recorder

KERNELS = """let N = 300000
kernel numbers() -> int return thread_id() end
kernel shifted(a: [int], by: int) -> int return a[thread_id() + by] * 3 end
kernel add_to(a: [int], b: [int]) a[thread_id()] += b[thread_id()] end
kernel churn(a: [int], rounds: [int])
  for round in range(rounds[thread_id()]) a[thread_id()] = (a[thread_id()] * 31 + round) % 1000003 end
end
stage inverse(x) return div(1000000, x + 1) end
@device(cpu) kernel on_cpu() -> int return thread_id() * 2 end
fn on_host(n: int, value: int) -> [int]
  let a: [int] = []
  @sequential for i in range(n) push(a, value + i % 2) end
  return a
end
"""


@pytest.fixture
def run(compiler, system_lavapipe):
    """Gives what was printed, the services that were called, and the error with its stack."""

    def run(source, device="gpu"):
        output, effects, error = [], [], None
        run.options = KernelOptions(device)
        unit = compiler.unit(Request("main.flow", text=KERNELS + source))
        try:
            run_unit(compiler, unit, Bridge(Permissions(), [], {"effect": effects.append}), output.append, run.options)
        except FlowFault as fault:
            error = fault.message, fault.stack
        return b"".join(output).decode(), effects, error

    return run


class Held(Faulty):
    """Once `holds`, the device ends nothing until the trace shows that the CPU has run its kernel."""

    def __init__(self):
        super().__init__()
        self.holds, self.cpu_ran, self.has_work = False, threading.Event(), threading.Event()

    def _vkQueueSubmit(self, *arguments):  # noqa: N802
        self.has_work.set()
        return self.real.vkQueueSubmit(*arguments)

    def _vkWaitForFences(self, *arguments):  # noqa: N802
        self._require(not self.holds or self.cpu_ran.wait(10), "the CPU waited for the device")
        return self.real.vkWaitForFences(*arguments)


@pytest.mark.parametrize(
    ("launch", "name"),
    [
        ("let b = shifted(a, 0)", "shifted"),
        ("let b = shifted(shifted(shifted(shifted(a, 0), 0), 0), 0)", "shifted"),
        ("let b = shifted(sent, 0)", "upload"),
        ("let b = a  churn(b, few)", "churn"),
        ("let b = inverse(a)", "fused"),
    ],
)
def test_the_cpu_works_while_the_device_does(compiler, system_lavapipe, launch, name):
    source = f"""{KERNELS}
    let a = numbers(grid=N)
    let few = array_new(N, 2)
    let sent = on_host(N, 5)
    host_call("hold", [a[0]])
    {launch}
    let c = on_cpu(grid=N)
    print(b[7] + c[7])
    """
    double, file, outputs = Held(), io.BytesIO(), {"cpu": [], "gpu": []}

    class Watching(Recorder):
        def ended(self, kind, name, *rest):
            if (kind, name) == ("cpu", "on_cpu"):
                double._require(double.has_work.wait(10), "the device was given nothing")
            super().ended(kind, name, *rest)
            if (kind, name) == ("cpu", "on_cpu"):
                double.cpu_ran.set()

    def hold(_):
        double.has_work.clear()
        double.holds = True

    unit = compiler.unit(Request("main.flow", text=source))
    run_unit(compiler, unit, Bridge(Permissions(), [], {"hold": id}), outputs["cpu"].append, KernelOptions("cpu"))
    recorder = Watching(file, None)
    try:
        with installed(double):
            bridge = Bridge(Permissions(), [], {"hold": hold})
            run_unit(compiler, unit, bridge, outputs["gpu"].append, KernelOptions("gpu"))
    finally:
        recorder.close()
    assert (outputs["gpu"], double.breaches) == (outputs["cpu"], [])
    events = [(event.get("cat", "").split(" ")[0], event["name"]) for event in json.loads(file.getvalue())]
    assert ("gpu", name) in events[events.index(("cpu", "on_cpu")) :]


@pytest.mark.parametrize(
    ("second", "barriers"),
    [("shifted(a, 0)", 0), ("add_to(c, a)", 0), ("shifted(b, 0)", 1), ("add_to(a, c)", 1), ("add_to(b, c)", 1)],
)
def test_only_launches_that_depend_on_each_other_have_a_barrier_between_them(run, second, barriers):
    source = f"""use gpu
    let a = numbers(grid=N)  let c = numbers(grid=N)
    for round in range(2)  // the first fills the pool
      let b = shifted(a, 0)
      let d = {second}
      print([a[9], b[9], c[9]])
      for made in [b, d] if made != none free_buffer(made) end end
    end
    """
    with installed(Faulty()) as double:
        assert run(source) == run(source, "cpu")
    last, before = [at for at, command in enumerate(double.commands) if command == "dispatch"][:-3:-1]
    assert double.commands[before:last].count("barrier") == barriers


FAILING = """
fn work(a: [int]) -> [int]
  print("before")
  return shifted(a, 1)
end
let a = numbers(grid=N)
let b = work(a)
print("after")
"""


@pytest.mark.parametrize(
    "then",
    [
        "",
        'host_call("effect", [1])',
        "print(try(b[0]).error)",
        'print(try(panic("later")).error)  panic("later")',
        "shifted(a, -1)  shifted(b, 0)",
        "print(try(shifted(a, 2)).error)",
        "exit(0)",
        'for i in range(9000) print("more than a buffer") end',
        "print(sum(b * 2))",
    ],
)
def test_an_error_is_that_of_the_call_whatever_follows(run, then):
    output, effects, (message, stack) = found = run(FAILING + then)
    assert (output, effects, message, len(stack)) == (
        "before\n",
        [],
        "index 300000 is out of bounds for length 300000",
        3,
    )
    assert found == run(FAILING + then, "cpu")


@needs_whole_loops
def test_a_loop_is_not_given_what_a_failed_launch_left(octoflow, lavapipe):
    source = f"""{KERNELS}
    kernel count_down(a: [int]) while a[thread_id()] != 3 a[thread_id()] = (a[thread_id()] + 3) % 6 end end
    kernel mark(a: [int], fails: bool)
      a[thread_id()] = int(fails)
      assert(!fails, "marking failed")
    end
    let a = array_new(N, 0)
    for fails in [false, false, true]
      mark(a, fails)
      count_down(a)
    end
    """
    status, _, errors = octoflow("main.flow", "--device", "gpu", "--timeout", "30", source=source)
    assert (status, "marking failed" in errors) == (1, True)


def test_errors_of_fused_and_paced_launches_keep_their_lines_and_a_try_catches_its_own(run):
    for launch in ("inverse(a - 8)", "churn(a, array_new(5, 1))"):
        source = f"""let a = numbers(grid=N)
        print(try({launch}).error)
        print(try(try(1)).ok)
        {launch}
        print(sum(range(50000) * 2))
        """
        found = run(source)
        assert (found, found[0].count("\n"), found[2] is None) == (run(source, "cpu"), 2, False)


@pytest.mark.parametrize("then", ["a[N - 1] = 0", "array_copy(a, N - 2, [0, 0], 0, 2)", "reverse_in_place(a)"])
def test_an_array_does_not_change_while_it_is_uploaded(run, then):
    class Late(Faulty):
        """The device starts nothing until it is waited for."""

        def __init__(self):
            super().__init__()
            self.waiting = []

        def _vkQueueSubmit(self, *arguments):  # noqa: N802
            return self.waiting.append(arguments) or 0

        def _vkWaitForFences(self, *arguments):  # noqa: N802
            while self.waiting:
                self.real.vkQueueSubmit(*self.waiting.pop(0))
            return self.real.vkWaitForFences(*arguments)

    source = f"""fn reverse_in_place(a: [int]) @sequential for i in range(N) a[N - 1 - i] = a[i] - i end end
    let a = on_host(N, 5)
    let b = shifted(a, 0)
    {then}
    print(b[N - 1])
    """
    with installed(Late()):
        assert run(source) == ("18\n", [], None)


@pytest.mark.parametrize("then", ["", "a[0] = 1", "push(a, 4)", "let d = compute(a + 1)", "churn(a, array_new(9, 1))"])
def test_the_cpu_takes_over_a_launch_that_the_program_has_left_behind(run, then):
    """Debian's lavapipe cuts its long loop short."""
    source = f"""let a = on_host(2000, 3)
    let rounds = on_host(2000, 1)
    rounds[1700] = 200000
    churn(a, rounds)
    print(sum(on_cpu(grid=10)))
    {then}
    print([a[0], a[1700], a[1999]])
    """
    expected = run(source, "cpu")
    assert run(source) == expected
    assert run.options.counters.fallbacks == 1


@pytest.mark.parametrize("by", [0, 1])
def test_a_launch_that_was_running_when_the_device_was_lost_runs_again(run, monkeypatch, by):
    monkeypatch.setenv("OCTOFLOW_VALIDATE", "0")
    source = f"""let a = on_host(N, 5)  let b = shifted(a, 0)  churn(b, a)  print("before")
    shifted(b, {by})
    print(b[9])
    """
    expected = run(source, "cpu")
    with installed(Faulty(LOSING)) as counting:
        assert run(source) == expected
    for at in (1, 2, 3, 6, counting.count - 3, counting.count - 2):
        with installed(Faulty(LOSING, at)):
            output, _, error = found = run(source)
        assert found == expected or (by and expected[0].startswith(output) and "cannot be run again" in error[0]), at
