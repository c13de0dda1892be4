"""Reading the frames of a video with PyAV, or of an animation with Pillow. Each crosses as a picture.

A frame's notes say when it is shown, as `time` and `span` in steps of `unit` seconds, and what its video was like.
"""

import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from PIL import ImageSequence

from octoflow.services import Bridge, Handle, pictures
from octoflow.services.pictures import MOST_PIXELS, Picture

# The default is quicker, but darkens each frame by a level or so.
CAREFUL_CONVERSION = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
# A playlist would make FFmpeg open other files or hosts, for which the program has no permission.
_SELF_CONTAINED = {"format_whitelist": "mov,matroska,avi,mpeg,mpegts,asf,flv,ogg", "protocol_whitelist": "none"}
_MISSING_SECONDS = 0.25  # at the end of a whole file, besides its last frame
_DECLARING_LENGTH = ("matroska", "avi", "flv")  # MP4 has an index to go by, and the others' lengths are guesses


class Frames(Handle):
    def __init__(self, frames: Generator[Picture]) -> None:
        self._frames = frames
        self._index = 0
        self._ahead = next(frames, None)

    def take(self) -> Picture | None:
        frame, self._ahead = self._ahead, next(self._frames, None)
        if frame:
            frame["notes"] |= {"index": self._index, "is_last": self._ahead is None}
        self._index += 1
        return frame

    def close(self) -> None:
        self._frames.close()


def read_video(bridge: Bridge, path: str, is_animation: bool) -> str:
    bridge.permissions.require("read", path)
    return bridge.hold(Frames(_animation(path) if is_animation else _video(path)))


def read_frame(frames: Frames) -> Picture | None:
    return frames.take()


@contextmanager
def container_at(path: str) -> Iterator[Any]:
    with open(path, "rb") as file, av.open(file, "r", container_options=_SELF_CONTAINED) as container:
        yield container


def start_of(container: Any) -> Fraction:
    """When its first frame or sound comes, in seconds."""
    return Fraction(max(container.start_time or 0, 0), av.time_base)


def fraction(ratio: Any) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)


def _pair(ratio: Any) -> list[int]:
    return [ratio.numerator, ratio.denominator]


def _video(path: str) -> Generator[Picture]:
    try:
        with container_at(path) as container:
            yield from _frames_in(container, path)
    except av.FFmpegError as error:
        raise ValueError(f"{path} is cut short, damaged or not a video ({error.strerror})") from None


def _frames_in(container: Any, path: str) -> Iterator[Picture]:
    stream = container.streams.best("video")
    if stream is None or stream.codec_context is None:
        raise ValueError(f"{path} has no video that can be decoded")
    decoder = stream.codec_context
    if decoder.width * decoder.height > MOST_PIXELS:
        raise ValueError(f"{path} is too large: the limit is {MOST_PIXELS:,} pixels a frame")
    if (entries := stream.index_entries) and entries[-1].pos + entries[-1].size > os.path.getsize(path):
        raise ValueError(f"{path} is cut short")
    decoder.thread_type = "AUTO"
    decoder.options = {"max_pixels": str(MOST_PIXELS)}
    unit, rate = fraction(stream.time_base), fraction(stream.guessed_rate or stream.average_rate or Fraction(25))
    aspect = fraction(stream.sample_aspect_ratio or Fraction(1))
    start, following = round(start_of(container) / unit), 0
    reformatter, size = VideoReformatter(), None
    for frame in _decoded(container, stream, path, 1 / rate):
        size = size or (frame.width, frame.height)  # a recorded call may change size as it goes
        colors = reformatter.reformat(frame, *size, "rgba", interpolation=CAREFUL_CONVERSION)
        turns = round(frame.rotation / 90) % 4
        time = following if frame.pts is None else frame.pts - start
        span = frame.duration or max(round(1 / (rate * unit)), 1)
        following = time + span
        notes = {
            "source": os.path.abspath(path),
            "time": time,
            "span": span,
            "unit": _pair(unit),
            "rate": _pair(rate),
            "aspect": _pair(1 / aspect if turns % 2 else aspect),
            "colors": [frame.colorspace, frame.color_primaries, frame.color_trc],
        }
        has_alpha = any(component.is_alpha for component in frame.format.components)
        pixels = np.rot90(colors.to_ndarray().view("<u4")[..., 0], turns)
        yield {"pixels": pixels, "gray": False, "alpha": has_alpha, "notes": notes}
    if size is None:
        raise ValueError(f"{path} has no frames")


def _decoded(container: Any, stream: Any, path: str, frame_seconds: Fraction) -> Iterator[Any]:
    """FFmpeg stops quietly where a file was cut, so the packets are held to the length that it declares."""
    reached = 0.0
    for packet in container.demux():
        if packet.pts is not None or packet.dts is not None:
            begins = packet.dts if packet.pts is None else packet.pts
            reached = max(reached, float((begins + (packet.duration or 0)) * fraction(packet.time_base)))
        if packet.stream.index == stream.index:
            if packet.is_corrupt:
                raise ValueError(f"{path} is cut short or damaged, {reached:.1f} s in")
            yield from packet.decode()
    declared = (container.duration or 0) / av.time_base
    if container.format.name == "avi":  # FFmpeg scales its length down to fit what is there
        declared = float(stream.frames * fraction(stream.time_base))
    if container.format.name.startswith(_DECLARING_LENGTH) and declared - reached > _MISSING_SECONDS + frame_seconds:
        raise ValueError(f"{path} is cut short: it ends after {reached:.1f} s of {declared:.1f}")


def _animation(path: str) -> Generator[Picture]:
    with open(path, "rb") as file:
        with pictures.explained(path):
            frames = ImageSequence.Iterator(pictures.open_image(file))
        time, rate = 0, None
        while True:
            with pictures.explained(path):
                if (frame := next(frames, None)) is None:
                    return
                picture = pictures.picture_of(frame)
            span = round(frame.info.get("duration", 0)) or 100  # what browsers make of a missing delay
            rate = rate or [1000, span]
            picture["notes"] |= {"time": time, "span": span, "unit": [1, 1000], "rate": rate}
            time += span
            yield picture
