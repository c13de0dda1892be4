"""Programs that compile kernels and other programs while they run."""

import os
from pathlib import Path

import pytest

from octoflow import cache, engine, run
from octoflow.compiler import Request
from octoflow.kernels import KernelOptions, attach
from octoflow.machine import Machine
from octoflow.permissions import Permissions
from octoflow.services import Bridge

KERNELS = """
let spv = octo_compile("kernel twice(x: [float]) -> float  return x[thread_id()] * 2  end")
print(rt_dispatch(rt_load_pipeline_from_bytes(spv), [1.0, 2.0, 3.0], 3))
let z = gpu_map([1, 2, 3, 4], "x * 2")
print([z, gpu_reduce(z, "sum"), gpu_reduce(z, "min"), gpu_reduce(z, "max"), gpu_reduce(z, "product")])
print(gpu_map(reshape([0.5, 1.5, 2.5, 3.5], [2, 2]), "if x > 1 then x * 2 else 0.0 // (a comment"))

let open = rt_load_pipeline_from_bytes(octo_compile("kernel add(a, n) return a[thread_id()] + n end"))
print([rt_dispatch(open, [1, 2], 1, 2), rt_dispatch(open, [1, 2], 0.5, 2), rt_dispatch(open, u8([255]), u8(1), 1)])
print(try(rt_dispatch(open, [1], 1)).error)

let fussy = rt_pipeline("kernel fussy(a: [int]) assert(a[thread_id()] > 0, \\"not positive\\") end")
let failed = try(rt_dispatch(fussy, [1, 0], 2))
print(rt_dispatch(rt_pipeline("kernel k(a: [int]) print(f\\"overwritten with {a[0]}\\") end"), [7], 1))
print(failed.error)

for code in ["x) end kernel other(a) return (1", "x, x", "", "y", "x // \\n) + (x", "x / 0 end"]
  print(try(gpu_map([1], code)).ok)
end
print([try(gpu_reduce(z, "mean")).ok, try(rt_dispatch(7, 1)).error, gpu_map(z, "x + 1")])
print(try(gpu_map(["a"], "x")).error)
print(try(rt_dispatch(rt_pipeline("enum E(A) kernel e() -> E return E.A end"), 1)).error)
"""
KERNELS_OUTPUT = """\
[2, 4, 6]
[[2, 4, 6, 8], 20, 2, 8, 384]
[[0, 3], [5, 7]]
[[2, 3], [1.5, 2.5], [0]]
add needs 3 values, its arguments and a thread count, but got 2
overwritten with 7
none
not positive
false
false
false
false
false
false
[false, expected a pipeline, got int, [3, 5, 7, 9]]
expected float, got string
e is compiled at run time, so it cannot give an enum
"""

CHILDREN = """
use "stdlib/compiler/api"
print(compile_and_run_gpu("print(6 * 7)", []))
print(compile_and_run_gpu("print(1) exit(3)", []))
print(compile_and_run_gpu("exit(0) print(1)", []))
print(compile_and_run_gpu("print(2)\\nprint([1][5])", []))
print(split(compile_and_run_gpu("print(missing)", []).error, "\\n")[0])
for wanted in [[], ["read"], ["read=data/a.txt"], ["read", "write"]]
  let source = "print([try(read_file(\\"data/a.txt\\")).ok, try(read_file(\\"main.flow\\")).ok, "
  print_raw(compile_and_run_gpu(source + "try(write_file(\\"b.txt\\", 1)).ok])", wanted).output)
end
print(try(compile_and_run_gpu("", ["fly"])).ok)
"""
CHILDREN_OUTPUT = """\
Outcome(true, 42
, )
Outcome(false, 1
, the program exited with status 3)
Outcome(true, , )
Outcome(false, 2
, <child>:2:10: error[runtime]: index 5 is out of bounds for length 1)
<child>:1:7: error[unknown-variable]: there is no variable named `missing`
[false, false, false]
[true, false, false]
[true, false, false]
[true, false, false]
false
"""


@pytest.fixture
def run_here(compiler):
    """Runs a program in this process, and gives its output. `probe` answers host_call("probe", [])."""

    def run_source(source, probe=None, **options):
        output = bytearray()
        unit = compiler.compile(Request("<test>", source, lasting=False)).unit
        machine = Machine(compiler.runtime(), Bridge(Permissions(), []), output.extend)
        try:
            attach(machine, KernelOptions(**{"device": "cpu"} | options), compiler)
            machine.services["probe"] = probe
            machine.load(unit)
            machine.run(unit)
        finally:
            machine.close()
        return output.decode()

    return run_source


@pytest.fixture
def interpret(compiler, tmp_path, monkeypatch):
    """Stage 0 runs the program, with the native compiler behind it."""
    monkeypatch.chdir(tmp_path)

    def run_source(source, *grants):
        output = bytearray()
        Path("main.flow").write_text(source)
        run.interpret(compiler, "main.flow", [], Bridge(Permissions.from_grants(grants), []), output.extend)
        return output.decode()

    return run_source


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_kernels(octoflow, lavapipe, device):
    assert octoflow("main.flow", "--device", device, source=KERNELS) == (0, KERNELS_OUTPUT, "")


def test_kernels_under_stage_0(interpret):
    assert interpret(KERNELS) == KERNELS_OUTPUT


def test_children(octoflow, interpret, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "a.txt").write_text("a")
    assert octoflow("main.flow", "--allow-read=data", source=CHILDREN) == (0, CHILDREN_OUTPUT, "")
    assert interpret(CHILDREN, "read=data") == CHILDREN_OUTPUT


def test_a_child_shares_its_callers_limits(octoflow):
    source = """
    use "stdlib/compiler/api"
    for child in ["print(range(20000000)[0])", "while true print(range(1000)) end"]
      print(contains(compile_and_run_gpu(child).error, "out of memory"))
    end
    compile_and_run_gpu("use \\"compiler/api\\" compile_and_run_gpu(\\"while true end\\")")
    print("unreachable")
    """
    status, output, errors = octoflow("main.flow", "--max-memory", "16M", "--timeout", "2", source=source)
    assert (status != 0, output) == (True, "true\ntrue\n") and "timed out" in errors


def test_children_nest_only_so_deep(run_here):
    source = "print(1)"
    for _ in range(6):
        quoted = source.replace("\\", "\\\\").replace('"', '\\"')
        source = f'use "compiler/api" let r = compile_and_run_gpu("{quoted}") print_raw(r.output + r.error)'
    assert "nested more than 4 deep" in run_here(source)


def test_imports_outside_the_program_need_permission(octoflow, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "near.flow").write_text("let N = 1")
    (tmp_path / "far.flow").write_text("let N = 2")
    (tmp_path / "app" / "main.flow").write_text("""
    use "stdlib/compiler/api"
    for name in ["near", "../far"]
      print(try(rt_dispatch(rt_pipeline(f"use \\"{name}\\" kernel k() -> int return N end"), 1)).value)
      print(compile_and_run_gpu(f"use \\"{name}\\"").ok)
    end
    """)
    assert octoflow("app/main.flow")[1].split() == ["[1]", "true", "0", "false"]
    assert octoflow("app/main.flow", "--allow-read")[1].split() == ["[1]", "true", "[2]", "false"]


def test_an_error_in_a_kernel_names_its_line(octoflow):
    source = 'let pipe = rt_pipeline("kernel k(a: [int])\\n  a[9] = 1\\nend")\nrt_dispatch(pipe, [1], 1)'
    status, _, errors = octoflow("main.flow", source=source)
    assert status == 1 and errors.startswith("<source>:2:") and "called from main.flow:2" in errors


def test_a_timeout_stops_a_kernel(octoflow):
    source = 'rt_dispatch(rt_pipeline("kernel k(a: [int]) while a[0] == 0 end end"), [0], 1)'
    status, _, errors = octoflow("main.flow", "--timeout", "1", source=source)
    assert status != 0 and "timed out" in errors


def test_a_kernel_that_runs_often_is_compiled_again(run_here, monkeypatch):
    hastes = []
    compile_module = engine.compile_module
    monkeypatch.setattr(
        engine, "compile_module", lambda wasm, hasty=False: hastes.append(hasty) or compile_module(wasm, hasty)
    )
    source = 'var a = range(50000) for i in range(9) a = gpu_map(a, "x + 2") end print(a[5])'
    assert run_here(source) == "23\n"
    assert hastes[-2:] == [True, False] and hastes.count(True) == 1


def test_helpers_follow_each_change_of_kernel(run_here):
    source = """
    let a = range(300000)
    let tripled = rt_pipeline("kernel k(a: [int]) -> int return a[thread_id()] * 3 end")
    var wrong = 0
    for k in range(70)
      wrong += sum(gpu_map(a, f"x + {k}")) != sum(a) + k * len(a)
      wrong += sum(rt_dispatch(tripled, a, len(a))) != 3 * sum(a)
    end
    print(wrong)
    """
    assert run_here(source, threads=3) == "0\n"


@pytest.mark.parametrize(("device", "count"), [("cpu", 400), ("gpu", 180)])
def test_unreachable_kernels_are_freed(run_here, system_lavapipe, device, count, monkeypatch):
    import gc

    from octoflow.kernels.modules import Guest
    from octoflow.vulkan.pipeline import Pipeline

    def probe():
        objects = gc.get_objects()
        return [sum(type(each) is kind for each in objects) for kind in (Guest, engine.Module, Pipeline)]

    source = f"""
    fn pipeline(k) return rt_load_pipeline_from_bytes(octo_compile(f"kernel k() -> int return {{k}} end")) end
    let kept = pipeline(-1)
    var total = rt_dispatch(kept, 1)[0]
    let before = host_call("probe", [])
    for k in range({count})
      total += rt_dispatch(pipeline(k), 1)[0]
    end
    let after = host_call("probe", [])
    print(total + rt_dispatch(kept, 1)[0])
    print(max(range(3) |> map_each(fn(i) after[i] - before[i] end)))
    """
    written = []
    monkeypatch.setattr(cache, "write", lambda name, _: written.append(os.path.splitext(name)[1]))
    total, growth = map(int, run_here(source, probe, device=device).split())
    assert total == sum(range(count)) - 2
    assert growth < 150 and len(written) <= 2  # the probe of a driver that is new to the cache
