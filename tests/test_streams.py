"""tap, emit and streams in programs. A stream must agree with the whole array or table, and that with pandas."""

import os
import pty
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from stdlib_harness import loaded

from benchmarks.measure import Settings
from benchmarks.streaming import streaming
from bootstrap.errors import FlowFault
from octoflow.formats import inputs, npy
from octoflow.permissions import Permissions
from octoflow.services import Bridge

FILES = ("--allow-read", "--allow-write")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def printed(source, *args, **options):
    written = []
    bridge = Bridge(Permissions.from_grants(["read", "write"]), list(map(str, args)))
    with loaded(source, bridge, written.append, **options) as (machine, unit):
        machine.run(unit, timeout=120)
    return b"".join(written).decode().splitlines()


def trades(rows):
    chance = np.random.default_rng(3)
    frame = pd.DataFrame(
        {
            "symbol": chance.choice(["A", "B", "C", "D"], rows),
            "price": chance.uniform(1, 100, rows),
            "qty": chance.integers(1, 50, rows),
        }
    )
    frame.to_csv("trades.csv", index=False)
    return frame


EVERY_USE = """
fn opened(path, rows) return if rows == 0 then tap(path) else tap(path, chunk=rows) end end
stage squash(x) return x / (1 + abs(x)) end
kernel twice(a: [float]) -> float return 2 * a[thread_id()] end

let t = opened("trades.csv", int(args(0)))
let x = t.price
emit(x |> temporal decay(0.94) |> subtract(50) |> squash, "smooth.csv")
emit(x - mean(x), "centred.npy")
emit(rolling_mean(x, 5) - lag(x, 2) * t.qty, "branches.jsonl")
emit(x * opened("centred.npy", 3 * int(args(0))) + range(len(x)), "sources.csv")
let large = t |> filter(qty > 40) |> derive(value = price * qty)
emit(large, "large.parquet")
emit(large |> group_by(symbol) |> agg(total = sum(value), spread = std(price)) |> sort(symbol), "groups.csv")
emit(t |> group_by(symbol) |> ema(0.5), "grouped.csv")
emit(t |> filter(qty > 50), "none.csv")
print([sum(x), mean(x), variance(x), stddev(x), min(x), max(x), norm(x), dot(x, t.qty), correlation(x, t.qty)])
print([sum(t.qty), sum(x > 50), sum(f32(x)), len(large), first(x), last(x), any(x > 99), all(x > 2), last(t.symbol)])
print([sum(large.value), sum((t |> filter(qty > 50)).price), head(x, 2), tail(x, 2), sum(filter(x, x > 90))])
var total = 0
for row in large
  total += row.qty
  if total > 1000 break end
end
print([total, median(x * 1), (x + 1)[7], sum(twice(x * 1)), x * 1 == x, t[3], json_stringify(head(x, 9) + 0)])
let mask = x > 50
print([try(!mask).error, !(t |> filter(qty > 50)).price, reduce(t.qty * 1, 0, fn(a, b) a + b end)])
print(json_stringify(large))
t.cost = x * t.qty
x[0] = -1
print([sum(t.cost), min(t.price), large.value[0]])
print(t)
"""


def test_the_size_of_chunks_never_changes_a_result():
    frame = trades(9000)
    outcomes = []
    for rows in (0, 4096, 1000, 137):
        lines = printed(EVERY_USE, rows)
        outcomes.append((lines, {path.name: path.read_bytes() for path in Path().iterdir()}))
        assert outcomes[-1][0] == outcomes[0][0]
        assert [name for name, data in outcomes[-1][1].items() if data != outcomes[0][1][name]] == []

    smooth = frame.price.ewm(alpha=0.06, adjust=False).mean() - 50
    np.testing.assert_allclose(np.loadtxt("smooth.csv"), smooth / (1 + abs(smooth)), atol=1e-11)
    np.testing.assert_allclose(np.load("centred.npy"), frame.price - frame.price.mean(), atol=1e-11)
    large = frame[frame.qty > 40].assign(value=frame.price * frame.qty).reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.read_parquet("large.parquet"), large)
    groups = large.groupby("symbol", as_index=False).agg(total=("value", "sum"), spread=("price", "std"))
    pd.testing.assert_frame_equal(pd.read_csv("groups.csv"), groups)
    assert Path("none.csv").read_text() == "symbol,price,qty\n"


def test_sums_have_the_same_bits_at_every_length():
    chance = np.random.default_rng(0)
    lengths = [1, 256, 257, 4095, 4096, 4097, 32768, 32769, 600_000, *chance.integers(1, 70_000, 6)]
    for length in lengths:
        np.save(f"{length}.npy", chance.standard_normal(length) * 10.0 ** chance.integers(-6, 6, length))
    source = """
    for i in range(argc())
      let x = tap(args(i) + ".npy")
      let s = tap(args(i) + ".npy", chunk=1 + div(len(x), 3 + i))
      print([sum(s), variance(s)] == [sum(x), variance(x)] && is_stream(s) && !is_stream(x))
    end
    """
    assert printed(source, *lengths) == ["true"] * len(lengths)


def test_a_matrix_streams_by_rows():
    matrix = np.arange(30.0).reshape(10, 3)
    np.save("m.npy", matrix)
    source = """
    let m = tap("m.npy", chunk=3)
    emit(prefix_sum(m * 2), "out.csv")
    print([len(m), sum(m), head(m, 1), (m + 1)[9, 2]])
    """
    assert printed(source) == ["[30, 435, [[0, 1, 2]], 30]"]
    np.testing.assert_array_equal(np.loadtxt("out.csv", delimiter=","), np.cumsum(matrix * 2, axis=0))


def test_a_step_sees_globals_and_arrays_as_they_were():
    Path("x.csv").write_text("1\n2\n3\n")
    source = """
    var k = 0
    stage shifted(x) return x + k end
    var s = tap("x.csv", chunk=2)
    let weights = [1, 1, 1]
    for step in [10, 100]
      k = step
      s = (s |> shifted) * weights
    end
    k = 5
    weights[0] = 0
    print([sum(s), k])
    """
    assert printed(source) == ["[336, 5]"]


@pytest.mark.parametrize("option", ["", ", chunk=2"])
def test_a_step_sees_contents_as_they_were(option):
    Path("x.csv").write_text("n,name\n0,a\n1,b\n2,a\n")
    source = """
    struct Gain(k)
    let short = [1, 2, 3]
    let long = compute(range(100000) * 1.0)
    let rates = {"a": [10], "b": [20]}
    let gain = Gain(2)
    let other = table({"name": ["a", "b"], "w": [5, 6]})
    stage looked_up(n) return short[n] + long[n] * gain.k end
    stage indexed(n, lookup: [int]) return lookup[n] end
    fn rate(name) return rates[name][0] end
    temporal stage total()
      start() = short[0]
      step(sum, x) = sum + x
    end
    fn captured(t)
      let local = [7, 8, 9]
      let pick = fn(n) local[n] end
      let result = t |> derive(x = pick(n) + local[n])
      local[0] = 0
      return result
    end
    let t = tap("x.csv"OPTION)
    let weights = other.w
    let results = [
      looked_up(t.n), indexed(t.n, short), derive(t, x = rate(name)).x, captured(t).x, total(t.n),
      join(t, other, name).w, filter(t, rates[name][0] > 15).n,
    ]
    short[0] = 100
    long[1] = 100
    rates.a[0] = 100
    gain.k = 100
    weights[0] = 100
    print(map_each(results, fn(values) sum(values) end))
    print([short[0], long[1], rates.a, gain])
    """
    assert printed(source.replace("OPTION", option)) == ["[12, 6, 40, 48, 7, 16, 1]", "[100, 100, [100], Gain(100)]"]


def test_memory_stays_small_even_inside_len_and_print(monkeypatch):
    monkeypatch.setattr(npy, "CHUNK_BYTES", 1 << 18)
    np.save("x.npy", np.arange(5e6))
    source = """
    let x = tap("x.npy")
    let kept = ["a" + len(args(0)), {"k": [1.5]}]
    let rare = filter(x * 2, fn(v) v > 9999993 end)
    print("{kept} {len(x + 1)} {rare} {sum(x - mean(x))} {kept}")
    var count = 0
    for v in x  count += 1 end
    print([count, try(median(x)).error])
    """
    assert printed(source, max_memory=24 << 20) == [
        "[a0, {k: [1.5]}] 5000000 [9999994, 9999996, 9999998] 0 [a0, {k: [1.5]}]",
        "[5000000, out of memory]",
    ]


def test_making_streams_whole_again_and_again_leaves_no_garbage():
    np.save("x.npy", np.arange(700.0))
    source = 'let x = tap("x.npy", chunk=10)  for i in range(200) assert((x + i)[1] == i + 1) end  print("done")'
    assert printed(source, max_memory=16 << 20) == ["done"]


@pytest.mark.parametrize(
    "use",
    ['emit(t, "out.csv")  print(read_lines("out.csv")[1])', 'print(head(t, 5000).id[0] + ",1")', 'emit(t, "-")'],
)
def test_a_type_that_changes_late_holds_for_every_row(use, monkeypatch):
    monkeypatch.setattr(inputs, "BLOCK_BYTES", 4000)
    Path("a.csv").write_text("id,n\n" + "5,1\n" * 4000 + "007,1\n")
    lines = printed(f'let t = tap("a.csv", chunk=500) |> derive(id = id + "x")\n{use}')
    assert set(lines) - {"id,n", "007x,1"} == {"5x,1"}
    assert len(lines) in (1, 4002)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('sum(tap("x.csv", chunk=1) + [1, 2])', "differ in length: one ends after 2 rows"),
        ('sum(tap("x.csv", chunk=1).price)', "one column of numbers, so it has no field price"),
        ('sum(tap("x.csv", follow=true))', "needs all of x.csv, which is followed for ever"),
        ('emit(tap("x.csv", follow=true), "y.csv")', "emit with append=true"),
        ('let s = tap("x.csv", chunk=1)  append_file("x.csv", "4")  assert(sum(s) != 6, "unmoved")', "unmoved"),
        ('tap("absent.csv")', "tap absent.csv: No such file"),
        ('emit([1], "no/folder.csv")', "emit no/folder.csv: No such file"),
        ('emit(reshape(range(8), [2, 2, 2]), "y.csv")', "an array of 3 axes"),
        ('emit(fn() 1 end, "y.csv")', "emit needs an array, a table or a stream, not function"),
    ],
)
def test_refusals(source, message):
    Path("x.csv").write_text("1\n2\n3\n")
    with pytest.raises(FlowFault, match=message):
        printed(source)
    assert os.listdir() == ["x.csv"]


def test_what_else_emit_takes():
    source = """
    emit([{"a": 1, "b": "=x"}, {"a": none}], "-")
    emit({"k": [true]}, "-", format="jsonl")
    emit([[1, 2], [3, 4.5]], "-", separator=";")
    emit(["x,y", none], "-")
    emit([], "-")
    emit(7, "-")
    """
    assert printed(source) == ["a,b", "1,'=x", "NA,", '{"k":true}', "1;2", "3;4.5", '"x,y"', '""', "7"]


def test_a_file_is_replaced_whole_or_not_at_all():
    Path("x.csv").write_text("1\n2\n3\n")
    os.chmod("x.csv", 0o640)
    os.symlink("x.csv", "link.csv")
    source = """
    stage checked(x) assert(x < 3) return x end
    let x = tap("link.csv", chunk=1)
    print([try(emit(x |> checked, "link.csv")).ok, read_lines("x.csv")])
    emit(x * 2, "link.csv")
    emit(x * 3, "link.csv")
    """
    assert printed(source) == ["[false, [1, 2, 3]]"]
    assert (Path("x.csv").read_text(), os.stat("x.csv").st_mode & 0o777) == ("3\n6\n9\n", 0o640)
    assert (sorted(os.listdir()), os.path.islink("link.csv")) == (["link.csv", "x.csv"], True)


# Whole processes


def feed(process, text):
    process.stdin.write(text)
    process.stdin.flush()


def test_rows_from_a_pipe_come_out_as_they_go_in(octoflow):
    source = 'read_line()  emit(tap("-") |> filter(n > 1) |> derive(twice = 2 * n), "-")'
    with octoflow.start("main.flow", source=source) as process:
        feed(process, "ignored\nname,n\na,2\n")
        assert [process.stdout.readline() for _ in range(2)] == ["name,n,twice\n", "a,2,4\n"]
        feed(process, 'b,1\n"c\n')
        feed(process, 'd",2.5\n')
        assert [process.stdout.readline() for _ in range(2)] == ['"c\n', 'd",2.5,5\n']
        output, errors = process.communicate("e,007\n", timeout=60)
    assert (process.returncode, output) == (1, "")
    assert 'standard input, line 6: "007" in column "n"' in errors


def test_a_pipe_can_be_read_again_only_while_it_is_small(octoflow):
    source = 'let x = tap("-")  print(sum(x - mean(x)))'
    assert octoflow("main.flow", source=source, input="1\n2\n3\n" * 2000) == (0, "0\n", "")
    status, _, errors = octoflow("main.flow", input="1.0000000000000000000000000000\n" * 1_200_000)
    assert status == 1 and "standard input is needed a second time" in errors


def test_a_growing_file_is_followed(octoflow):
    Path("log.csv").write_text("1\n")
    source = 'for x in tap("log.csv", follow=true) |> prefix_sum  print(x)  if x > 20 break end end'
    with octoflow.start("main.flow", *FILES, source=source) as process, open("log.csv", "a", buffering=1) as log:
        assert process.stdout.readline() == "1\n"
        log.write("2\n3")
        assert process.stdout.readline() == "3\n"
        log.write("0\n")
        assert process.communicate(timeout=60) == ("33\n", "")
    assert printed('print(sum(tap("log.csv", follow=0.05)))') == ["33"]


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9), ("--timeout=1", 1)])
def test_a_run_that_is_stopped_leaves_the_old_file(octoflow, ending, status):
    Path("out.csv").write_text("old")
    source = 'let x = tap("-")  print("open")  emit(x, "out.csv")'
    with octoflow.start("main.flow", *FILES, *[ending] * isinstance(ending, str), source=source) as process:
        feed(process, "1\n" * 3000)
        assert process.stdout.readline() == "open\n"
        if not isinstance(ending, str):
            time.sleep(0.1)
            process.send_signal(ending)
        assert process.wait(timeout=60) == status
        assert "Traceback" not in process.stderr.read()
    assert (Path("out.csv").read_text(), sorted(os.listdir())) == ("old", ["main.flow", "out.csv"])


def test_a_closed_pipe_ends_the_run_quietly(octoflow):
    np.save("x.npy", np.arange(1e6))
    with octoflow.start("main.flow", *FILES, source='emit(tap("x.npy", chunk=200000), "-")') as process:
        assert process.stdout.readline() == "0\n"
        process.stdout.close()
        assert (process.wait(timeout=60), process.stderr.read()) == (141, "")


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_on_a_terminal_and_only_there(octoflow, is_terminal):
    ours, theirs = pty.openpty() if is_terminal else os.pipe()
    source = 'let x = tap("-")  print("open")  print(sum(x))'
    with octoflow.start("main.flow", source=source, stderr=theirs, env={"TERM": "xterm"}) as process:
        os.close(theirs)
        feed(process, "1\n")
        assert process.stdout.readline() == "open\n"
        time.sleep(1.3)
        assert process.communicate("2\n", timeout=60)[0] == "3\n"
    shown = subprocess.run(["cat"], stdin=ours, capture_output=True).stdout
    os.close(ours)
    assert shown.endswith(b"standard input: 2 rows\r\x1b[K") if is_terminal else shown == b""


def test_the_example(octoflow):
    folder = Path(__file__).parent.parent / "examples" / "streams"
    status, output, _ = octoflow(folder / "sales.flow", "--allow-read", "--", folder / "sales.csv")
    assert [line.split() for line in output.splitlines()] == [
        ["day,shop,item,price,qty,takings"],
        ["2024-02-28,007,tea,3.5,4,14"],
        ['2024-02-28,012,"jam;', 'plum",1204,1,1204'],
        ["2024-02-29,007,tea,3.5,12,42"],
        ["2024-03-01,007,'=honey,6.2,2,12.4"],
        ["shop", "takings", "last_day"],
        ["----", "-------", "----------"],
        ["007", "68.4", "2024-03-01"],
        ["012", "1204.0", "2024-02-28"],
    ]
    assert octoflow(folder / "sales.flow", "--", "-", input=(folder / "sales.csv").read_text()) == (status, output, "")


def test_the_benchmark_agrees_with_pandas(compiler):
    assert ["pandas" in row.peer for row in streaming(Settings(1, 0.002))] == [True, True]
