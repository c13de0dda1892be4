"""`--trace` against the Trace Event Format, and `--profile`."""

import json
import signal
import tracemalloc
from collections import defaultdict
from types import SimpleNamespace
from uuid import uuid4

import pytest

from octoflow.kernels.costs import KernelRates
from octoflow.kernels.workers import usable_cores
from octoflow.placement.model import Model
from octoflow.placement.planner import Planner
from octoflow.placement.steps import LAUNCH, Step
from octoflow.trace.events import Recorder
from octoflow.trace.profile import Profile

SOURCE = """kernel bump(a: [int]) a[thread_id()] += 1 end
let a = range(300000)
for i in range(3) bump(a) end
print(a[7])
"""


def events(octoflow, closing=""):
    """The complete events by kind, once it is sure that those of a track nest, as the format demands."""
    found = json.loads((octoflow.folder / "trace.json").read_text() + closing)
    tracks = {event["tid"]: event["args"]["name"] for event in found if event["name"] == "thread_name"}
    kinds, ends = defaultdict(list), defaultdict(list)
    for event in sorted((each for each in found if each["ph"] == "X"), key=lambda each: (each["ts"], -each["dur"])):
        start, open_ends = round(event["ts"] * 1000), ends[event["tid"]]
        end = start + round(event["dur"] * 1000)
        open_ends[:] = [other for other in open_ends if other > start]
        assert 0 <= start <= end <= min(open_ends, default=end)
        open_ends.append(end)
        kinds[event["cat"]].append(event | event["args"] | {"track": tracks[event["tid"]]})
    return kinds


def test_a_run_on_a_device(octoflow, lavapipe):
    words = "main.flow", "--device", "gpu", "--trace", "trace.json", "--stats", "stats.json"
    unseen = uuid4().hex
    assert octoflow(*words, source=f'{SOURCE}print("{unseen}")') == (0, f"10\n{unseen}\n", "")
    found, stats = events(octoflow), json.loads((octoflow.folder / "stats.json").read_text())
    assert {"main.flow to wasm", "main.flow to spirv", "Cranelift", "driver"} <= {e["name"] for e in found["compile"]}
    assert {"lex", "check", "wasm", "spirv"} <= {event["name"] for event in found["pass"]}
    on_device = [event for event in found["gpu"] if event["name"] == "bump"]
    assert [(event["source"], event["threads"]) for event in on_device] == [("main.flow:3", 300000)] * 3
    read = next(event for event in found["transfer"] if event["name"] == "download")
    for event, launch in zip(on_device, found["launch"], strict=True):
        assert event["track"].startswith("llvmpipe")
        assert launch["ts"] < event["ts"] < event["ts"] + event["dur"] < read["ts"] + read["dur"]
    for name, line in (("upload", 3), ("download", 4)):
        assert sum(event["bytes"] for event in found["transfer"] if event["name"] == name) == stats[f"bytes_{name}ed"]
        assert {event["source"] for event in found["gpu transfer"] if event["name"] == name} == {f"main.flow:{line}"}


def test_launches_on_the_cpu_are_traced_up_to_a_failure(octoflow):
    source = f'{SOURCE}gpu_map([1], "x + 1")\nbump([9223372036854775807])'
    assert octoflow("main.flow", "--trace", "trace.json", source=source)[0] == 1
    launches = [(each["name"], each["source"], each.get("unfinished")) for each in events(octoflow)["cpu"]]
    last = [("gpu_map", "main.flow:5", None), ("bump", "main.flow:6", True)]
    assert launches == [("bump", "main.flow:3", None)] * 3 + last


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_a_trace(octoflow, ending):
    source = f"{SOURCE}sleep(300)\nbump(a)\nprint(1)\nsleep(1)\nwhile true bump(a) end"
    with octoflow.start("main.flow", "--trace", "trace.json", source=source) as process:
        assert [process.stdout.readline() for _ in range(2)] == ["10\n", "1\n"]
        process.send_signal(ending)
        process.communicate(timeout=60)
    assert len(events(octoflow, "]" * (ending == signal.SIGKILL))["cpu"]) >= 4


def test_a_launch_that_never_ends_is_in_the_trace(octoflow):
    source = "kernel stuck(a: [int]) while atomic_add(a, 0, 0) == 0 end end\nstuck([0])"
    assert octoflow("main.flow", "--trace", "trace.json", "--timeout", 1, source=source)[0] == 1
    assert [(each["name"], each["unfinished"]) for each in events(octoflow)["cpu"]] == [("stuck", True)]


def test_a_bad_place_for_the_trace(octoflow):
    assert octoflow("main.flow", "--trace", "main.flow", source=SOURCE)[0] == 2
    assert octoflow("main.flow", "--trace", "absent/trace.json")[:2] == (2, "")
    status, output, errors = octoflow("main.flow", "--trace", "/dev/full")
    assert (status, output, "is incomplete: No space" in errors) == (1, "10\n", True)


def test_recording_takes_bounded_memory(tmp_path):
    with open(tmp_path / "trace.json", "wb", buffering=0) as file:
        recorder, used = Recorder(file, Profile()), []
        tracemalloc.start()
        for count in range(15_000):
            recorder.ended("cpu", f"kernel {count}", 1, 2, {"code": count, "work": 1})
            if count % 5000 == 4999:
                used.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        recorder.close()
    assert used[2] < used[0] + 200_000
    assert len(json.loads((tmp_path / "trace.json").read_text())) == 15_002


def test_nothing_is_loaded_or_asked_when_it_is_off(octoflow):
    imports = octoflow("main.flow", source=SOURCE, env={"PYTHONPROFILEIMPORTTIME": "1"})[2]
    assert "octoflow.kernels.launcher" in imports
    assert not any(name in imports for name in ("trace.events", "tracing", "yaml", "octoflow.store"))


def test_a_profile_is_printed_and_remembered(octoflow):
    status, output, errors = octoflow("main.flow", "--profile", "--trace", "trace.json", source=SOURCE)
    (row,) = (line.split() for line in errors.splitlines() if "  bump  " in line)
    launches = events(octoflow)["cpu"]
    seconds = sum(event["dur"] for event in launches) / 1e6
    assert (status, output, row[1], row[4:]) == (0, "10\n", "3", ["bump", "main.flow:3"])
    assert float(row[0]) == pytest.approx(seconds * 1000, abs=0.002)
    assert KernelRates(usable_cores()).rate("cpu", launches[0]["code"]) == pytest.approx(seconds / 900_000, rel=0.01)


def test_a_profile_changes_where_the_first_launch_goes():
    job = SimpleNamespace(number=1, work=10**6)
    identity, profile = uuid4().hex, Profile()

    def goes_to_gpu():
        step = Step(LAUNCH, 1, job.work, job.work, [], [])
        step.job = job
        return Planner(None, Model(2, None), 2, None, lambda _: identity).decide(step).side

    def measure(device, seconds):
        profile.add(device, "kernel", seconds, {"code": identity, "work": job.work})
        profile.teach(KernelRates(2))

    assert not goes_to_gpu()
    measure("cpu", 5000)
    assert goes_to_gpu()
    measure("gpu", 6000)
    assert not goes_to_gpu()
