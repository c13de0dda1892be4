import json

from octoflow import cache
from octoflow.vulkan import DeviceInfo, needs, selection
from octoflow.vulkan.device import Device

NO_VULKAN = {"VK_ICD_FILENAMES": "/absent.json"}
PROGRAM = """
use "stdlib/devices"
kernel one() -> int return 1 end
print([len(devices()), best_device({"hardware": true}), use_device({"memory": "100T"})])
print(try(best_device({"memory": "lots"})).error)
let device = use_device({"features": ["float64"], "block_threads": 256})
print([if device == none then none else device["id"], one(grid=1)])
"""


def test_devices_are_described(octoflow, lavapipe):
    (device,) = json.loads(octoflow("devices", "--json")[1])
    assert (device["id"], device["vendor"], device["kind"], device["problem"]) == (0, "mesa", "software", None)
    assert (device["limits"]["block_threads"], device["limits"]["shared_memory"]) == (1024, 32768)
    assert device["memory"] >= max(device["free_memory"] or 0, 1 << 30)
    assert "float64" in device["features"]
    assert device["driver"] in octoflow("devices")[1]


def test_without_a_driver_json_stays_json(octoflow):
    status, output, errors = octoflow("devices", "--json", env=NO_VULKAN)
    assert (status, json.loads(output), "apt install" in errors) == (0, [], True)


def test_a_program_takes_the_device_that_meets_its_needs(octoflow, lavapipe, tmp_path):
    def run(*words, **options):
        lines = octoflow("main.flow", "--stats", "stats.json", *words, source=PROGRAM, **options)[1].splitlines()
        assert lines[1] == "best_device: memory takes a size such as 512M or 2G, not 'lots'"
        return lines[0], lines[2], json.loads((tmp_path / "stats.json").read_text())["dispatches"]

    assert run() == ("[1, none, none]", "[0, [1]]", 1)
    assert run("--device", "cpu") == run("--bootstrap") == ("[1, none, none]", "[none, [1]]", 0)
    assert run(env=NO_VULKAN) == ("[0, none, none]", "[none, [1]]", 0)


def test_the_best_device_is_of_the_best_kind_and_then_the_largest():
    def device(number, kind, gigabytes, features=(), problem=None):
        limits, size = {"block_threads": 256, "shared_memory": 1 << 14}, gigabytes << 30
        return DeviceInfo(number, "", kind, "amd", "", "", size, size // (number + 1), {*features}, limits, problem)

    devices = [device(0, "software", 64, ["float64"]), device(1, "discrete", 8), device(2, "integrated", 32)]
    devices += [device(3, "discrete", 12), device(4, "discrete", 80, problem="it is too old")]
    asked = [{}, {"free_memory": "4G"}, {"memory": "16G"}, {"features": ["float64"]}, {"vendor": "Intel"}]
    chosen = [needs.best_device(devices, needs.read_needs(each)) for each in asked]
    assert [each and each.id for each in chosen] == [3, 1, 2, 0, None]


def test_a_driver_finds_only_the_pipelines_of_its_own_version(system_lavapipe, compiler, monkeypatch):
    spirv, sought = compiler.probe_spirv(), set()
    monkeypatch.setattr(cache, "read", lambda name: sought.add(name) if name.endswith(".pipeline") else None)
    for driver, version in (("one", 1), ("one", 1), ("one", 2), ("other", 1)):
        instance, (adapter,) = selection._connect()
        adapter.driver, adapter._properties.driverVersion = driver, version
        device = Device(instance, adapter)
        device.compile(device.pipeline(spirv), 1)
        device.close()
    assert len(sought) == 3
