"""A file's size never changes what a program does: each runs on a small file, and on the same file as a stream."""

from pathlib import Path

import pytest
from random_streams import random_cases, write_rows
from test_streams import in_scratch_folder, printed  # noqa: F401

from octoflow.formats import inputs

STREAMED_OR_NOT = pytest.mark.parametrize("option", ["", ", chunk=2"])


def on_three_rows(source, option):
    Path("x.csv").write_text("n,name\n0,a\n1,b\n2,a\n")
    return printed(f'fn opened() return tap("x.csv"{option}) end\n{source}')


def test_random_pipelines_agree(monkeypatch):
    write_rows(Path("rows.csv"))
    cases, source = random_cases(range(200))

    def outcomes(rows):
        lines = ("error" if line.startswith("error") else line for line in printed(source, rows))
        return dict(zip(cases, lines, strict=True))

    expected = outcomes(0)
    assert list(expected.values()).count("error") < len(cases) / 4
    assert outcomes(1) == expected
    assert outcomes(13) == expected
    monkeypatch.setattr(inputs, "BLOCK_BYTES", 250)  # so only some chunks have gaps
    assert outcomes(1000) == expected


def test_whole_numbers_go_on_after_a_late_gap(monkeypatch):
    monkeypatch.setattr(inputs, "BLOCK_BYTES", 20)
    Path("x.csv").write_text(
        "n,day\n" + "".join(f"{n},2024-01-{at + 1:02}\n" for at, n in enumerate([1, 2, 4, "", 8, 16]))
    )
    source = """
    let t = tap("x.csv", chunk=2) |> derive(total = prefix_sum(n), rise = diff(n), wait = diff(day))
    print([t.total, t.rise, t.wait / 86400])
    """
    assert printed(source) == ["[[1, 3, 7, NaN, 15, 31], [NaN, 1, 2, NaN, NaN, 8], [NaN, 1, 1, 1, 1, 1]]"]


@STREAMED_OR_NOT
def test_a_stream_is_of_the_kind_that_it_stands_for(option):
    source = """
    let t = opened()
    for x in [t, t.n * 2]
      print([type_of(x), is_array(x), is_table(x), try(map_keys(record_fields(x))[0]).value, is_stream(x)])
    end
    print([try(to_upper(t.n)).error, map_each([t.n, 1], is_array), flatten([t.n, [3]]), len(table({"n": t.n}))])
    """
    is_stream = str(bool(option)).lower()
    assert on_three_rows(source, option) == [
        f"[struct, false, true, names, {is_stream}]",
        f"[array, true, false, 0, {is_stream}]",
        "[expected string, got array, [true, false], [0, 1, 2, 3], 3]",
    ]


@STREAMED_OR_NOT
def test_effects_are_found_through_a_global_that_holds_a_named_function(option):
    source = """
    var calls = 0
    fn counted(x) calls += 1  return calls end
    let held = counted
    fn indirect(x) return held(x) end
    let t = derive(opened(), x = indirect(n))
    print([calls, sum(t.x), sum(t.x), calls])
    """
    assert on_three_rows(source, option) == ["[3, 6, 6, 3]"]


@STREAMED_OR_NOT
def test_a_step_with_effects_has_them_at_once_and_only_once(option):
    source = """
    var count = 0
    let seen = []
    let handlers = {"count": fn(x) counted(x) end}
    fn counted(x) count += 1  return x end
    fn indirect(x) let f = handlers["count"]  return f(x) end
    fn noisy(x) print(x)  return x end
    fn captured()
      let own = []
      filter(opened().n, fn(x) push(own, x) end)
      return own
    end
    let t = derive(opened(), x = counted(n))
    print([count, sum(t.x), sum(t.x), count])
    filter(opened().n, fn(x) push(seen, x) end)
    derive(opened(), x = indirect(n))
    derive(opened(), x = noisy(n))
    let drawn = derive(opened(), r = random())
    print([seen, captured(), count, sum(drawn.r) == sum(drawn.r)])
    """
    assert on_three_rows(source, option) == ["[3, 3, 3, 3]", "0", "1", "2", "[[0, 1, 2], [0, 1, 2], 6, true]"]


def test_a_step_that_changes_only_what_it_makes_stays_a_stream():
    source = """
    fn filled(values, x) push(values, x)  return values end
    fn worked(x) return len(filled([1], x)) end
    let unrelated = fn(x) print(x) end
    print(is_stream(derive(opened(), x = worked(n) + sqrt(n))))
    """
    assert on_three_rows(source, ", chunk=2") == ["true"]


def test_a_step_on_a_pipe_writes_the_real_global(octoflow):
    source = 'var count = 0  fn counted(x) count += 1  return x > 1 end  print([sum(filter(tap("-"), counted)), count])'
    assert octoflow("main.flow", source=source, input="1\n2\n3\n") == (0, "[5, 3]\n", "")


def test_reductions_and_filter_take_a_whole_video():
    source = """
    let video = animate(fn(i) image(reshape(array_new(4, i / 4), [2, 2])) end, 4)
    let bright = filter(video, fn(frame) mean(frame) > 0.3 end)
    print([mean(video), sum(video), min(video), max(video), variance(video), len(bright), mean(first(bright))])
    print(try(median(video)).error)
    print([mean(last(video)), max(video * 2)])
    """
    assert printed(source) == [
        f"[0.375, 6, 0, 0.75, {1.25 / 15}, 2, 0.5]",
        "expected float, got an image; pixels(x) gives its values, and `for` visits a video's frames",
        "[0.75, 1.5]",
    ]
