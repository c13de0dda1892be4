"""Launching kernels, on CPU threads and on Vulkan. Each program's answer is worked out in Python or by stage 0."""

import re
from pathlib import Path

import pytest

from octoflow.kernels import layout

STDLIB = Path(__file__).parent.parent / "stdlib"


@pytest.fixture(params=["cpu", "gpu"])
def run(request, octoflow, lavapipe):
    """Gives the lines that a program prints, having checked that it ends well."""

    def run(source):
        status, output, errors = octoflow("main.flow", "--device", request.param, source=source)
        assert (status, errors) == (0, "")
        return output.splitlines()

    return run


def test_python_and_the_runtime_agree_on_their_numbers():
    paths = [STDLIB / "abi.flow", STDLIB / "parallel/reduce.flow", *STDLIB.glob("runtime/*.flow")]
    text = "".join(path.read_text() for path in paths)
    declared = {name: int(value, 0) for name, value in re.findall(r"^let ([A-Z_]+) = (\w+)", text, re.MULTILINE)}
    ours = {name: value for name, value in vars(layout).items() if name.isupper()}
    assert ours == {name: declared[name] for name in ours}


def test_positions_and_arguments_are_as_in_stage_0(run, octoflow):
    source = """
    kernel positions() -> int
      var digits = thread_id() * 7 + block_id() * 5 + local_id() * 3 + block_dim() + grid_size()
      for axis in range(3)
        digits = digits * 9 + thread_id(axis) + block_id(axis) * 2 + local_id(axis) * 4
        digits = digits * 9 + block_dim(axis) + grid_size(axis) * 2
      end
      return digits
    end
    print(positions(grid=[4, 6, 2], block=[2, 3, 1]))
    print(positions(grid=[4, 6], block=[2, 2]))
    print(positions(grid=[3, 5], block=4))
    print([positions(grid=[0, 3]), shape(positions(grid=[2, 0]))])
    var odd = 3
    print(try(positions(grid=[4, odd], block=[2, 2])).error)
    print(try(positions(grid=4, block=odd - 3)).error)
    kernel along(axis: int) -> int return thread_id(axis) end
    print(try(along(odd, grid=1)).error)

    enum Side(Left, Right)
    struct Inner(values: [i32], side: Side)
    struct Outer(flag: bool, inner: Inner, shift: i32, scale: f32, big: u64)
    kernel unpack(outer: Outer) -> float
      let picked = if outer.flag && outer.inner.side == Side.Right then outer.inner.values[thread_id()] else i32(0)
      return float(picked + outer.shift) * outer.scale + float(outer.big >> 60)
    end
    print(unpack(Outer(true, Inner(i32([-1, 2]), Side.Right), -3, 0.5, u64(15) << 60), grid=2))

    kernel twice(to: [float], from: [float])
      to[thread_id()] += 1
      to[thread_id()] = from[thread_id()] * 2
    end
    let plain = [1, 2]
    twice(plain, plain)
    kernel maybe(a: [float], write: bool)
      if write a[thread_id()] = 0.5 end
    end
    let kept = [1, 2]
    maybe(kept, false)
    print([plain, type_of(kept[0])])
    kernel bytes(a: [u8]) -> u8 return a[thread_id()] end
    let unknown = [u32([1]), [300], "text"]
    for value in unknown print(try(bytes(value)).error) end
    """
    assert run(source) == octoflow("main.flow", "--bootstrap", source=source)[1].splitlines()


def test_big_launches_cover_every_thread_once(run):
    source = """
    kernel count(hits: [u32], total: [int])
      hits[thread_id()] += 1
      atomic_add(total, 0, thread_id())
    end
    let hits = array_new(1000003, u32(0))
    let total = [0]
    count(hits, total)
    print([min(hits), max(hits), total[0]])
    """
    assert run(source) == [f"[1, 1, {sum(range(1000003))}]"]


def test_the_lowest_thread_s_fault_is_reported(run):
    source = """
    kernel from(a: [int], first: int) -> int
      return a[if thread_id() >= first then thread_id() else 0]
    end
    print(try(from([0], 400001, grid=1000000)).error)
    // Thread 12 is in the first tile and thread 5 in the second.
    kernel tiles(a: [int]) -> int
      return a[if thread_id() == 5 || thread_id() == 12 then thread_id() else 0]
    end
    print(try(tiles([0], grid=[2, 12], block=[2, 4])).error)
    """
    assert run(source) == [f"index {thread} is out of bounds for length 1" for thread in (400001, 5)]


def test_a_long_log_is_whole_and_the_kernel_s_writes_happen_once(run):
    source = """
    kernel chatter(visits: [int])
      for line in range(30)
        print("{thread_id()}.{line}")
      end
      visits[thread_id()] += 1
    end
    let visits = range(300)
    chatter(visits)
    print(sum(visits))
    kernel stumble(a: [int])
      print(thread_id())
      a[thread_id()] = 1
    end
    print(try(stumble([0, 0], grid=5)).ok)
    """
    chatter = [f"{thread}.{line}" for thread in range(300) for line in range(30)]
    assert run(source) == [*chatter, str(sum(range(300)) + 300), "0", "1", "2", "false"]


def test_a_kernel_is_compiled_late_for_each_type(run):
    source = """
    struct Gain(by: int)
    kernel scaled(a, gain) return a[thread_id()] * gain.by end
    let inputs = json_parse("[[1, 2], [0.5, 2], [3], [\\"x\\"]]")
    push(inputs, u8([200]))
    for a in inputs
      let outcome = try(scaled(a, Gain(2)))
      print(if outcome.ok then outcome.value else "refused")
    end
    """
    assert run(source) == ["[2, 4]", "[1, 4]", "[6]", "refused", "[400]"]


def test_compiling_at_run_time(run):
    source = """
    let spv = octo_compile("kernel twice(x: [float]) -> float  return x[thread_id()] * 2  end")
    print(slice(spv, 0, 4))
    let pipe = rt_load_pipeline_from_bytes(spv)
    print(rt_dispatch(pipe, [1.0, 2.0, 3.0], 3))
    print(try(rt_dispatch(pipe, [1.0], 2)).error)
    print([try(rt_dispatch(pipe, 2)).ok, try(rt_dispatch(99, 2)).ok])
    for k in range(3)
      let source = f"fn f(i: int) -> int return i + {k} end kernel g(a: [int]) a[thread_id()] *= f(thread_id()) end"
      let a = [1, 1]
      rt_dispatch(rt_load_pipeline_from_bytes(compile_to_spirv(source)), a, 2)
      print(a)
    end
    print(contains(try(octo_compile("kernel k() -> int return missing end")).error, "<source>:1:26"))
    print(try(octo_compile("let x = 1")).ok)
    let changed = clone(spv)
    changed[len(changed) - 12] ^= 1
    for bytes in [changed, slice(spv, 0, 40), [], [1, 2, 3]]
      print(contains(try(rt_load_pipeline_from_bytes(bytes)).error, "SPIR-V module"))
    end
    """
    assert run(source) == [
        "[3, 2, 35, 7]",
        "[2, 4, 6]",
        "index 1 is out of bounds for length 1",
        "[false, false]",
        *(f"[{k}, {k + 1}]" for k in range(3)),
        "true",
        "false",
        *["true"] * 4,
    ]
