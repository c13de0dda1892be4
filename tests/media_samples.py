"""Small pictures and videos for tests, made with Pillow and PyAV alone."""

from fractions import Fraction

import av
import numpy as np


def scene(width, height, channels=3, seed=0):
    """Gradients, a hard edge and noise, as bytes."""
    y, x = np.mgrid[:height, :width]
    waves = [128 + 90 * np.sin(x / (5 + 2 * c) + y / (9 - c) + seed) for c in range(channels)]
    values = np.stack(waves, -1) + np.random.default_rng(seed).normal(0, 12, (height, width, channels))
    values[height // 3 : height // 2, width // 4 : width // 2] = 240
    return values.clip(0, 255).astype(np.uint8)


def smooth_frame(width, height, number):
    y, x = np.mgrid[:height, :width]
    return np.stack([60 + 120 * x / width, 200 - 130 * y / height, np.full(x.shape, 30 + number * 5 % 200)], -1).astype(
        np.uint8
    )


def write_video(path, width=64, height=48, times=range(12), unit=Fraction(1, 25), sound=None, **more):
    """`times` are in steps of `unit`, and `sound` is the codec of a 440 Hz tone as long as the pictures."""
    with av.open(str(path), "w", options=more.get("options", {})) as output:
        video = output.add_stream(more.get("codec", "libx264"), more.get("rate", 1 / unit), options={"crf": "12"})
        encoder = video.codec_context
        encoder.width, encoder.height, encoder.time_base = width, height, unit
        encoder.pix_fmt = "yuv444p" if (width | height) & 1 else "yuv420p"
        encoder.colorspace = matrix = more.get("matrix", 2)
        if "rotation" in more:
            video.set_display_rotation(more["rotation"])
        track = sound and output.add_stream(sound, 48000, layout="mono")
        for number, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(smooth_frame(width, height, number), format="rgb24")
            frame = frame.reformat(format=encoder.pix_fmt, dst_colorspace=matrix, dst_color_range=1)
            frame.pts, frame.time_base = time, unit
            output.mux(video.encode(frame))
        output.mux(video.encode(None))
        if track:
            tone = np.sin(np.arange(int((times[-1] + 1) * unit * 48000)) * (2 * np.pi * 440 / 48000)) / 2
            samples = av.AudioFrame.from_ndarray(tone[None].astype(np.float32), format="flt", layout="mono")
            samples.sample_rate, samples.pts = 48000, 0
            output.mux(track.encode(samples))
            output.mux(track.encode(None))


def frames_of(path):
    """The time and the pixels of each."""
    with av.open(str(path)) as video:
        return [(frame.time, frame.to_ndarray(format="rgb24").astype(int)) for frame in video.decode(video=0)]


def sound_of(path):
    with av.open(str(path)) as video:
        return np.concatenate([frame.to_ndarray()[0] for frame in video.decode(audio=0)])
