"""Calling .flow from Python, with NumPy, pandas and plain Python as the independent answers."""

import gc
import inspect
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import octoflow
from octoflow import ArgumentError, FlowError

SOURCE = """
struct Point(x: float, y: float)
enum Side(Buy, Sell)
let SCALE = 2.5
var calls = 0
var kept = none
fn same(x) return x end
fn show(x) return f"{x}" end
fn blend(a, b, t = 0.5) return a + (b - a) * t end
fn scaled(x: float) -> float return x * SCALE end
fn byte(x: u8) return x + 10 end
fn count() calls += 1 return calls end
fn total(a)
  var sum = 0.0
  for x in a  sum += x  end
  return sum
end
fn total_floats(a: [float]) return total(a) end
fn total_bytes(a: [u8]) return total(a) end
fn put(a, i, v) a[i] = v end
fn put_float(a: [float], v) a[0] = v end
fn put_within(m, v) m.a[0] = v end
fn put_then_fail(a) a[0] = 7  return a[99] end
fn copy_into(to, from) for i in range(len(to))  to[i] = from[i]  end end
fn grow(a) push(a, 1) end
fn corner(m) return m[1, 0] end
fn keep(a) kept = a end
fn keep_doubled(a) kept = a * 2.0 end
fn kept_value() return kept end
fn litter() for i in range(40)  kept_value()  let a = range(100000)  a[0] = 1  end end
fn norm_of(p: Point) return sqrt(p.x * p.x + p.y * p.y) end
fn point(x, y) return Point(x, y) end
fn other(side: Side) return if side == Side.Buy then Side.Sell else Side.Buy end end
fn adder(n) return fn(x) x + n end end
fn apply(f, x) return f(x) end
fn by_name(t) return t |> filter(price > 1) |> group_by(name) |> agg(total = sum(price)) |> sort(name) end
fn speak(x) print(x) end
fn leave() exit(3) end
fn halved(): divide(2)
fn ring() let a: array = []  push(a, a)  return a end
@private fn hidden() return 1 end
stage squash(x) return x / (1 + abs(x)) end
accumulator largest
  start(x) = x
  step(s, x) = max(s, x)
  merge(a, b) = max(a, b)
end
kernel axpy(x, y, a = 2.0) return a * x[thread_id()] + y[thread_id()] end
kernel double(x: [float]) x[thread_id()] *= SCALE end
kernel squares() -> int return thread_id() * thread_id() end
kernel past_the_end(x) return x[thread_id() + 1] end
"""


@pytest.fixture(scope="module")
def m():
    with octoflow.compile(SOURCE, device="cpu") as module:
        yield module


def test_importing_the_package_loads_nothing():
    script = "import sys; known = set(sys.modules); import octoflow; print(set(sys.modules) - known)"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parent.parent, text=True)
    assert output == "{'octoflow'}\n"


def test_scalars_with_names_and_defaults(m):
    for _ in range(2):  # the second takes the short way
        assert [m.blend(0, 8), m.blend(0, 8, 0.25), m.blend(t=1, b=8, a=0), m.blend(1.0, b=2.0)] == [4, 2, 8, 1.5]
        assert [m.scaled(2), m.scaled(True), m.byte(250), m.halved(9)] == [5.0, 2.5, 4, 4.5]
        for value in (True, -(2**63), 2**63 - 1, -0.5, None, "é\0😀"):
            assert m.same(value) == value and type(m.same(value)) is type(value)
    assert m.same(np.uint64(2**64 - 1)) == 2**64 - 1
    assert m.show(np.float32(0.1)) == "0.1"


def test_only_brief_calls_move_to_the_caller_s_thread():
    module = octoflow.compile("""
        var calls = 0
        fn times(a, b) return a * b end
        fn is_less(a, b) return a < b end
        fn counted(n) calls = n  return n end
        fn looped(n) while n > 9  n -= 9  end  return n end
        fn deep(n) if n == 0  return 0  end  return 1 + deep(n - 1) end
    """)
    for n in range(150):
        assert (module.times(n, -3), module.times(n, 0.5), module.is_less(n, 120)) == (-3 * n, n / 2, n < 120)
    for name in ("counted", "looped", "deep"):
        assert all(getattr(module, name)(5) == 5 for _ in range(150))
    entries = {name: getattr(module, name)._scalar_entries.values() for name in dir(module)}
    assert {name for name in entries if any(entry.here for entry in entries[name])} == {"times", "is_less"}
    for _ in range(3):
        assert [module.times(2**30, 2**power) for power in (1, 2, 3, 30)] == [2**31, 2**32, 2**33, 2**60]
        assert [module.is_less(n, 2) for n in range(4)] == [True, True, False, False]
        with pytest.raises(FlowError, match=r"flow:3:.*integer overflow"):
            module.times(2**40, 2**40)


def test_globals_last_across_functions_and_errors(m):
    before = m.count()
    with pytest.raises(FlowError):
        m.total(1)
    assert m.count() == before + 1


def test_unannotated_functions_are_specialised(m):
    from octoflow.compiler import Compiler

    for call in (lambda: m.total(np.ones(2, "f4")), lambda: m.total([1, 2]), lambda: m.scaled(1.0)):
        call()
        request = m._caller.mailbox.machine.units[-1].request
        ir = Compiler().compile(request.changed(emit="ir")).output.decode()
        assert " F64 " in ir.split("python_entry")[1] and "operate" not in ir


_plain = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=4),
    max_leaves=12,
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(_plain)
def test_plain_data_survives_a_copy(value):
    def listed(x):
        if isinstance(x, dict):
            return {key: listed(item) for key, item in x.items()}
        return [listed(item) for item in x] if isinstance(x, list) else x.tolist() if hasattr(x, "tolist") else x

    assert listed(_cloner().copied({"value": value})) == {"value": value}


def _cloner(made=[]):  # noqa: B006
    made += [] if made else [octoflow.compile("fn copied(x) return clone(x) end")]
    return made[0]


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "i4", "u4", "u8", "u1", "?", "i2", "f2", ">f8"])
def test_arrays_of_every_dtype_and_layout(m, dtype):
    whole = (np.arange(24) % 5).astype(dtype).reshape(4, 6)
    for view in (whole, whole.T, whole[::-1, 1::2], whole[0, :0], whole[:0], whole.reshape(2, 3, 4)):
        assert m.total(view) == view.sum()
        assert m.same(view) is view
        copied = _cloner().copied(view)
        assert copied.shape == view.shape and (copied == view).all()
    assert m.corner(whole.T) == whole[0, 1]


def test_a_write_to_a_view_reaches_the_original(m):
    a = np.zeros((3, 4))
    m.put(a[:, 1], 2, 5)
    m.put_within({"a": a[0, ::-1]}, 3)
    assert (a[2, 1], a[0, 3], a.sum()) == (5, 3, 8)
    whole = np.array([1, 2**60 + 1])
    m.put_float(whole, 4)
    assert whole.tolist() == [4, 2**60 + 1]
    with pytest.raises(FlowError, match="out of bounds"):
        m.put_then_fail(whole)
    assert whole[0] == 7


def test_writes_that_cannot_be_kept_are_refused(m):
    a = np.arange(4)
    frozen = np.broadcast_to(1.0, 3)
    assert m.total(frozen) == 3
    for call, message in [
        (lambda: m.put(frozen, 0, 2.0), "`a` is read-only"),
        (lambda: m.put((1, 2), 0, 2), "`a` is read-only"),
        (lambda: m.put(pd.Series([1.0]), 0, 2.0), "`a` is read-only"),
        (lambda: m.put_float(a, 0.5), "`a` is an array of int64, but the function stored 0.5"),
        (lambda: m.put_within({"a": a}, "text"), "`m` is an array of int64"),
        (lambda: m.put(np.zeros(1, "i1"), 0, 300), "stored 300"),
        (lambda: m.grow(a), "`a` is a NumPy array, whose length cannot change"),
        (lambda: m.copy_into(a[1:], a[:-1]), "`to`, which overlaps `from`"),
    ]:
        with pytest.raises(FlowError, match=message):
            call()
    assert a.tolist() == [0, 1, 2, 3]
    m.copy_into(a[::2], a[1::2])
    assert a.tolist() == [1, 1, 3, 3]


def test_lists_and_dicts_are_changed_in_place(m):
    inner = [1, 2]
    outer = {"a": inner, "b": inner}
    m.put_within(outer, "x")
    m.grow(inner)
    m.put(outer, "c", 0.5)
    assert outer == {"a": ["x", 2, 1], "b": inner, "c": 0.5} and outer["a"] is inner
    numbers = [1, 2]
    m.put(numbers, 0, 0.5)
    assert numbers == [0.5, 2]


def test_structs_enums_and_functions(m):
    point = m.point(3, 4)
    assert (repr(point), point.y, pickle.loads(pickle.dumps(point))) == ("Point(x=3.0, y=4.0)", 4, {"x": 3, "y": 4})
    assert m.norm_of(point) == m.norm_of({"y": 3, "x": 4}) == 5
    assert m.show(point) == "Point(3, 4)"
    assert m.other("Buy") == "Sell"
    add = m.adder(5)
    m.litter()
    assert m.apply(add, 1) == 6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.scaled("1"), "`x` of scaled: expected float, got str '1'"),
        (lambda m: m.byte(256), "`x` of byte: expected u8 from 0 to 255, got int 256"),
        (lambda m: m.byte(1.0), "`x` of byte: expected u8, got float 1.0"),
        (lambda m: (m.same(1), m.same(2**63)), "`x` of same: expected int from"),
        (lambda m: m.total_floats(3.0), "`a` of total_floats: expected [float], got float 3.0"),
        (lambda m: m.total_floats([1, None]), "`a[1]` of total_floats: expected float, got None"),
        (lambda m: m.total_bytes(np.ones(2)), "`a` of total_bytes: expected [u8], got an array of float64"),
        (lambda m: m.total_bytes(np.array([1, -1])), "expected [u8], got an array that holds -1"),
        (lambda m: m.same({"k": [{1}]}), "`x['k'][0]` of same: expected a number"),
        (lambda m: m.same(np.ones(1, complex)), "got an array of complex128"),
        (lambda m: m.same(np.ones((1, 1, 1, 1))), "up to 3 axes"),
        (lambda m: m.same(np.ma.array([1], mask=[1])), "without a mask"),
        (lambda m: m.same("\ud800"), "lone surrogate"),
        (lambda m: m.same((a := [], a.append(a))), "`x` of same holds itself"),
        (lambda m: m.norm_of({"x": 1}), "`p` of norm_of: expected Point(x, y), got the keys 'x'"),
        (lambda m: m.other("Hold"), "`side` of other: expected a member of Side ('Buy', 'Sell'), got str 'Hold'"),
        (lambda m: m.blend(1), "blend(a, b, t = ...) needs a value for `b`"),
        (lambda m: m.blend(1, 2, a=1), "was given `a` twice"),
        (lambda m: m.blend(1, 2, u=1), "has no parameter `u`"),
        (lambda m: m.blend(1, 2, 3, 4), "was given 4 arguments, but takes 3"),
    ],
)
def test_a_wrong_argument_is_named(m, call, message):
    with pytest.raises(ArgumentError) as caught:
        call(m)
    assert message in str(caught.value) and isinstance(caught.value, TypeError)


def test_failures_have_their_place(m, tmp_path):
    with pytest.raises(FlowError) as caught:
        m.put(np.ones(2), 5, 1.0)
    line = SOURCE.split("\n").index("fn put(a, i, v) a[i] = v end") + 1
    assert caught.value.message == "index 5 is out of bounds for length 2"
    assert [place[:2] for place in caught.value.stack] == [("<string>.flow", line)]
    assert "a[i] = v" in str(pickle.loads(pickle.dumps(caught.value)))
    for call, message in [
        (m.leave, r"exit\(3\)"),
        (m.ring, "may not hold itself"),
        (lambda: m.past_the_end(np.ones(3)), "index 3 is out of bounds"),
        (lambda: octoflow.compile("fn f() return totl end"), r"<string>.flow:1:15: error\[unknown-variable\]"),
        (lambda: octoflow.compile('panic("early")'), "early"),
        (lambda: octoflow.load(tmp_path / "absent.flow"), "cannot read the file"),
    ]:
        with pytest.raises(FlowError, match=message):
            call()
    assert not hasattr(m, "hidden") and "blend" in dir(m) and not inspect.ismodule(m)


def test_kernels_stages_and_accumulators(m):
    x, y = np.random.default_rng(1).normal(size=(2, 100_000))
    np.testing.assert_array_equal(m.axpy(x, y), 2 * x + y)
    np.testing.assert_array_equal(m.axpy(x, y=y, a=3.0, block=64), 3 * x + y)
    np.testing.assert_array_equal(m.squash(x), x / (1 + abs(x)))
    assert m.squares(grid=[2, 2]).tolist() == [[0, 1], [4, 9]]
    assert m.largest(x) == x.max()
    expected = x * np.resize([2.5, 1], len(x))
    m.double(x[::2])
    np.testing.assert_array_equal(x, expected)


def test_columns_and_tables(m):
    frame = pd.DataFrame({"name": ["a", "b", "a", "b"], "price": [2.0, 3.0, 4.0, 0.5]})
    expected = frame[frame.price > 1].groupby("name", as_index=False).agg(total=("price", "sum"))
    pd.testing.assert_frame_equal(m.by_name(frame), expected)
    assert m.by_name(pa.table(frame)).to_pydict() == expected.to_dict("list")
    assert m.total(frame.price) == m.total(pa.chunked_array([[2.0, 3.0], [4.0, 0.5]])) == 9.5
    assert m.same(frame.name) == frame.name.tolist()
    assert m.show(frame.name) == "[a, b, a, b]"
    assert (m.show(pa.array([1, None])), m.show(pa.array([1.5, None]))) == ("[1, none]", "[1.5, NaN]")
    mixed = pa.table({"n": [2**60 + 1, None], "on": [True, None], "at": pa.array([0, 5], pa.timestamp("us"))})
    assert m.same(mixed).equals(mixed) and m.same(mixed[:0]).equals(mixed[:0])
    assert m.same(pd.DataFrame({"n": pd.array([2**60 + 1, None])})).n[0] == 2**60 + 1
    assert m.by_name(m.same.on_device(frame)).num_rows == 2


def test_empty_arrays_are_not_copied(m):
    a = octoflow.empty((2, 50_000))
    a[:] = 1
    with octoflow.compile(SOURCE, device="cpu") as second:
        for module in (m, second):
            module.keep(a)
        a[1, 0] = 9  # after the call, so only shared pages can show it
        assert m.kept_value()[1, 0] == second.kept_value()[1, 0] == 9
    m.double(a)
    m.put_within({"a": a}, 3)
    assert (a[0, 0], a[0, 1], a[1, 0]) == (3, 2.5, 22.5)
    with pytest.raises(TypeError, match="dtype"):
        octoflow.empty(3, "i2")


def test_a_pending_array_keeps_the_values_that_it_was_made_from(m):
    a = octoflow.empty(1 << 20)
    a[:] = 1
    m.keep_doubled(a)
    a[:] = 5
    assert (m.kept_value() == 2).all()


def test_shared_pages_live_while_either_side_has_them(m):
    def mapped():
        return Path("/proc/self/maps").read_text().count("memfd:octoflow")

    m.keep(None)
    gc.collect()
    m.litter()
    before = mapped()
    a = octoflow.empty(1000, "int64")
    m.keep(a)
    view = a[10:]
    del a
    m.litter()
    view[0] = 4
    del view
    m.litter()
    assert m.kept_value()[10] == 4
    m.keep(None)
    m.litter()
    assert mapped() == before


def test_growing_a_shared_array_leaves_it_usable(m):
    a = octoflow.empty(3, "int64")
    with pytest.raises(FlowError, match="length cannot change"):
        m.grow(a)
    m.put(a, 2, 8)
    assert a.tolist() == [0, 0, 8]


def test_files_imports_output_and_permissions(tmp_path, capsys):
    (tmp_path / "rates.flow").write_text("let RATE = 3\n")
    path = tmp_path / 'my "main".flow'
    path.write_text('use rates\nprint("top")\nfn f(x) print(x) return x * RATE end\nfn get(p) return read_file(p) end')
    module = octoflow.load(path)
    (tmp_path / "rates.flow").unlink()
    assert (module.f(2), module.f(2), module.f(0.5)) == (6, 6, 1.5)
    assert capsys.readouterr().out == "top\n2\n2\n0.5\n"
    with pytest.raises(FlowError, match="allow-read"):
        module.get(str(path))
    reader = octoflow.compile("fn get(p) return read_file(p) end", allow=[f"read={tmp_path}"])
    assert reader.get(str(path)) == path.read_text()


def test_a_context_closes_its_modules():
    with octoflow.Context("cpu") as context:
        module = octoflow.compile("fn f(x) return x end", context=context)
        assert module.f(1) == module.f(1) == 1
    with pytest.raises(FlowError, match="closed"):
        module.f(1)


def test_results_stay_on_the_device():
    x = np.arange(100_000.0)
    with octoflow.Context("gpu") as context:
        module = octoflow.compile(SOURCE, context=context)
        y = module.axpy.on_device(x, x)
        uploaded, downloaded = context.counters.bytes_uploaded, context.counters.bytes_downloaded
        z = module.axpy.on_device(y, y, a=1.0)
        assert (z.is_on_gpu, z.shape, z.dtype) == (True, x.shape, x.dtype)
        assert context.counters.bytes_uploaded - uploaded < x.nbytes > context.counters.bytes_downloaded - downloaded
        np.testing.assert_array_equal(z, 6 * x)
        with pytest.raises(FlowError, match="out of bounds"):
            module.past_the_end.on_device(z)
        shared = octoflow.empty(len(x))
        for value in (2, 4):
            shared[:] = value
            module.double(shared)
            assert (shared == 2.5 * value).all()
