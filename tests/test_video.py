"""Videos through a pipeline: their pixels, timing and sound, and what a frame costs."""

import json
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from media_samples import frames_of, scene, smooth_frame, sound_of, write_video
from PIL import Image
from test_images import errors, folder, run, write_cube  # noqa: F401

from benchmarks import steps
from benchmarks.measure import Settings


def assert_frames(path, times, pictures, slack=0.0006):
    found = frames_of(path)
    assert [time for time, _ in found] == pytest.approx(times, abs=slack)
    for (_, ours), expected in zip(found, pictures, strict=True):
        assert ours.shape == expected.shape
        assert abs(ours - expected).mean() < 3.5  # what encoding loses


@pytest.mark.parametrize("kind", ["mp4", "mkv", "webm"])
@pytest.mark.parametrize("size", [(64, 48), (33, 21)])
def test_rate_size_and_sound_are_kept(kind, size):
    write_video("in.mp4", *size, unit=Fraction(1001, 30000), sound="aac", matrix=1)
    run(f'emit(1 - tap("in.mp4"), "out.{kind}")')
    source = frames_of("in.mp4")
    assert_frames(f"out.{kind}", [time for time, _ in source], [255 - picture for _, picture in source])
    with av.open(f"out.{kind}") as video:
        assert video.streams.video[0].average_rate == Fraction(30000, 1001)
    np.testing.assert_allclose(sound_of(f"out.{kind}"), sound_of("in.mp4"), atol=0.2 if kind == "webm" else 0)


def test_colours_follow_the_matrix_that_a_video_names():
    for matrix in (1, 6):
        write_video("in.mp4", matrix=matrix)
        found = np.reshape(run('pixels(first(tap("in.mp4")))'), (48, 64, 3)) * 255
        assert abs(found - smooth_frame(64, 48, 0)).mean() < 1.5


def test_uneven_times_rotation_and_writing_over_the_source():
    times = [0, 40, 100, 500, 520, 900]
    write_video("in.mov", times=times, unit=Fraction(1, 1000), rate=25, rotation=90, sound="pcm_s16le")
    pictures, sound = [np.rot90(picture) for _, picture in frames_of("in.mov")], sound_of("in.mov")
    run('emit(tap("in.mov"), "in.mov")')
    assert_frames("in.mov", [time / 1000 for time in times], pictures)
    np.testing.assert_array_equal(sound_of("in.mov"), sound)


def test_made_frames_animations_and_temporal_steps():
    setup = """let frames = animate(fn(i) reshape(array_new(600, i / 4), [20, 30]) end, 5, fps=10)
    emit(frames, "a.gif")
    emit(tap("a.gif") |> ema(0.5), "b.mp4")
    emit([image(reshape([0, 0, 0, 0], [2, 2])), image(reshape([1, 1, 1, 1], [2, 2]))], "c.avi")
    let times = []
    for frame in tap("b.mp4")
      push(times, frame.time)
    end"""
    times = run("times", setup)
    assert times == pytest.approx([0, 0.1, 0.2, 0.3, 0.4])
    assert_frames("b.mp4", times, [np.full((20, 30, 3), level / 4 * 255) for level in (0, 0.5, 1.25, 2.125, 3.0625)])
    assert_frames("c.avi", [0, 1 / 30], [np.full((2, 2, 3), level) for level in (0, 255)])


def test_an_excerpt_takes_its_own_sound():
    write_video("in.mov", times=range(25), sound="pcm_s16le")
    run('emit(tap("in.mov") |> excerpt(0.4, 0.8) |> map_frames(fn(f) f * f.time end), "out.mov")')
    source = frames_of("in.mov")
    assert_frames("out.mov", [n / 25 for n in range(10)], [picture * time for time, picture in source[10:20]])
    with av.open("out.mov") as video:
        start = round(next(video.decode(audio=0)).time * 48000)
    sound = sound_of("out.mov")
    assert (start, len(sound)) == pytest.approx((0, 19200), abs=2048)  # it is cut between packets
    np.testing.assert_array_equal(sound, sound_of("in.mov")[19200 + start :][: len(sound)])


def test_looking_at_a_video_keeps_it_a_stream():
    write_video("in.mp4")
    facts = run("[str(v), v.width, v[5].time, len(v), try(v[12]).error, is_stream(v * 2)]", 'let v = tap("in.mp4")')
    beyond = "frame 12 is out of bounds for a video of 12 frames"
    assert facts == ["video of image(64 x 48, color)", 64, 0.2, 12, beyond, True]


def test_the_example(octoflow):
    example = Path(__file__).parent.parent / "examples/images/poster.flow"
    output = "image(480 x 270, color)\n24 frames, each an image(440 x 360, color)\n"
    assert octoflow(example, "--allow-read", "--allow-write")[:2] == (0, output)
    sunset = np.asarray(Image.open("sunset.png"))
    assert abs(frames_of("sunset.mp4")[0][1] - sunset[:, :440]).mean() < 2


def test_a_bad_video_leaves_the_old_output(folder):  # noqa: F811
    for name, options in {"a.mp4": {}, "b.mp4": {"movflags": "faststart"}, "c.mkv": {}, "d.avi": {}}.items():
        write_video(name, times=range(100), options=options)
        data = (folder / name).read_bytes()
        (folder / name).write_bytes(data[: len(data) * 2 // 3])
    write_video("whole.mp4")
    (folder / "list.mp4").write_text("ffconcat version 1.0\nfile whole.mp4\n")
    (folder / "out.mp4").write_text("old")
    before = sorted(folder.iterdir())
    names = ["a.mp4", "b.mp4", "c.mkv", "d.avi", "list.mp4"]
    for name, error in zip(names, errors(*(f'emit(tap("{name}"), "out.mp4")' for name in names)), strict=True):
        assert f"{name} is cut short" in error
    growing = 'emit(animate(fn(i) resize(first(tap("whole.mp4")), 8 + i, 8) end, 2), "out.mp4")'
    assert "the first frame is 8 x 8, but a later one is 9 x 8" in errors(growing)[0]
    assert (sorted(folder.iterdir()), (folder / "out.mp4").read_text()) == (before, "old")


def test_a_frame_goes_up_once_and_comes_down_once(octoflow, lavapipe, folder):  # noqa: F811
    Image.fromarray(scene(40, 30, 4)).save("logo.png")
    write_cube("a.cube", np.random.default_rng(0).random((27, 3)))
    source = """stage lift(x) return x * 0.9 + 0.05 end
    let logo = tap("logo.png")
    emit(tap("in.mp4") |> STEP |> color_grade("a.cube") |> lift |> composite(logo, 5, 5, 0.8), "out.mp4")"""

    def costs(step, frames):
        write_video("in.mp4", 480, 360, range(frames))
        words = ["main.flow", "--device", "gpu", "--allow-read", "--allow-write", "--stats", "stats.json"]
        assert octoflow(*words, source=source.replace("STEP", step))[0] == 0
        stats = json.loads((folder / "stats.json").read_text())
        assert stats["fallbacks"] == 0
        return np.array([stats[name] for name in ("dispatches", "bytes_uploaded", "bytes_downloaded")])

    for step, kernels, pixels in (("resize(400, 300)", 2, 400 * 300), ("multiply(1.1)", 1, 480 * 360)):
        assert list((costs(step, 5) - costs(step, 2)) / 3) == [kernels, 4 * 480 * 360, 4 * pixels]


def test_the_last_frame_is_not_computed_again_when_memory_is_collected(octoflow, folder):  # noqa: F811
    write_video("in.mp4", 320, 240, range(4))
    source = """for frame in tap("in.mp4") |> resize(300, 200)
      emit(frame, "out.bmp")
      for i in range(4)
        let garbage = repeat("x", 20000000)
      end
    end"""
    words = ["main.flow", "--device", "cpu", "--allow-read", "--allow-write", "--trace", "trace.json"]
    assert octoflow(*words, source=source, env={"OCTOFLOW_FUSE": "always"})[0] == 0
    events = json.loads((folder / "trace.json").read_text())
    assert [event["name"] for event in events if "threads" in event.get("args", {})] == ["along_opaque", "fused"] * 4


def test_memory_stays_level(octoflow):
    write_video("in.mp4", 320, 240, range(150))  # 46 MB of pixels, and three times that as planes
    source = 'emit(tap("in.mp4") |> blur(1) |> ema(0.5), "out.mp4")'
    assert octoflow("main.flow", "--allow-read", "--allow-write", "--max-memory", "24M", source=source)[0] == 0
    assert len(frames_of("out.mp4")) == 150


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, "octoflow.services.video_input", raising=False)
    assert "needs av; install OctoFlow's `images` extra" in errors('tap("a.mp4")')[0]


def test_the_benchmarks_agree_with_their_peers(compiler):
    settings = Settings(repeats=1, scale=0.002)
    assert (len(list(steps.images(settings))), len(list(steps.series(settings)))) == (7, 21)
