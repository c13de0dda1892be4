"""Writing frames as a video with PyAV, with the timing and the sound of the video that they came from."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from octoflow.services import Bridge, Handle
from octoflow.services.drafts import Draft
from octoflow.services.pictures import Picture, flattened, image_of
from octoflow.services.video_input import CAREFUL_CONVERSION, container_at, fraction, start_of

# The container, the codec for pictures, and the codec for sound that the container cannot take as it is.
_KINDS = {
    ".mp4": ("mp4", "libx264", "aac"),
    ".m4v": ("mp4", "libx264", "aac"),
    ".mov": ("mov", "libx264", "aac"),
    ".mkv": ("matroska", "libx264", "aac"),
    ".webm": ("webm", "libvpx-vp9", "libopus"),
    ".avi": ("avi", "mpeg4", "libmp3lame"),
    ".gif": ("gif", "gif", ""),
}
_QUALITY = {
    "libx264": {"crf": "18", "preset": "fast"},
    "libvpx-vp9": {"crf": "24", "b": "0", "cpu-used": "4", "row-mt": "1"},
    "mpeg4": {"qmin": "2", "qmax": "3"},
    "gif": {},
}
_UNTIMED = {"span": 1, "unit": [1, 30], "rate": [30, 1]}
_BT709, _UNSPECIFIED, _LIMITED_RANGE = 1, 2, 1
_MATRICES = (_BT709, _UNSPECIFIED, 5, 6, 9)  # those of FFmpeg's that convert both ways
_SAMPLE_RATE = 48000


class Sound:
    """The sound tracks of a file, passed on in step with the frames. `offset` is the time that becomes 0."""

    def __init__(self, source: Any, output: Any, codec: str, offset: Fraction) -> None:
        self._output = output
        self._shift = start_of(source) + offset
        self._skips = offset > 0
        self._tracks: dict[int, Any] = {}
        self._recoded: set[int] = set()
        playable = [stream for stream in source.streams.audio if stream.codec_context]
        for stream in playable:
            name = stream.codec_context.codec.canonical_name
            # FFmpeg would allow these, but few players do.
            is_rare = output.format.name == "avi" or (output.format.name == "mp4" and name.startswith("pcm"))
            if name in output.supported_codecs and not is_rare:
                track = output.add_stream_from_template(stream)
            else:
                layout = "mono" if stream.codec_context.channels == 1 else "stereo"
                track = output.add_stream(codec, _SAMPLE_RATE, layout=layout)
                self._recoded.add(stream.index)
            if stream.language:
                track.metadata["language"] = stream.language
            self._tracks[stream.index] = track
        packets = source.demux(playable) if playable else ()
        self._packets: Iterator[Any] = (packet for packet in packets if packet.dts is not None)
        self._waiting = next(self._packets, None)

    def copy_until(self, seconds: Fraction | float) -> None:
        while (packet := self._waiting) is not None:
            unit = fraction(packet.time_base)
            shift = round(self._shift / unit)
            if (packet.dts - shift) * unit >= seconds:
                return
            if not (self._skips and packet.dts < shift):
                packet.pts, packet.dts = (packet.dts if packet.pts is None else packet.pts) - shift, packet.dts - shift
                self._pass_on(packet)
            self._waiting = next(self._packets, None)

    def _pass_on(self, packet: Any) -> None:
        track = self._tracks[packet.stream.index]
        if packet.stream.index in self._recoded:
            for samples in packet.decode():
                self._output.mux(track.encode(samples))
        else:
            packet.stream = track
            self._output.mux(packet)

    def finish(self) -> None:
        for index in self._recoded:
            self._output.mux(self._tracks[index].encode(None))


class Recording(Handle):
    """The first frame settles the size, the rate and the sound."""

    def __init__(self, bridge: Bridge, path: str) -> None:
        self.path = path
        self._bridge = bridge
        extension = os.path.splitext(path)[1].lower()
        if extension not in _KINDS:
            raise ValueError(f"{path}: frames can be written as {', '.join(_KINDS)}")
        container, self._codec, self._sound_codec = _KINDS[extension]
        self._open = ExitStack()
        self._draft = Draft(bridge, path)
        self._open.callback(self._draft.discard)
        self._output = self._open.enter_context(av.open(self._draft.file, "w", format=container))
        self._stream: Any = None
        self._sound: Sound | None = None
        self._reformatter = VideoReformatter()
        self._spans: dict[int, int] = {}  # by time, of the frames that the encoder still has
        self._unit = self._offset = Fraction(0)
        self._latest, self._stop = -1, 0
        self._has_ended = False

    def _begin(self, width: int, height: int, notes: dict[str, Any]) -> None:
        rate = Fraction(*notes["rate"])
        self._unit = 1 / rate if self._codec == "mpeg4" else Fraction(*notes["unit"])  # AVI has no times
        self._stream = self._output.add_stream(self._codec, rate, options=dict(_QUALITY[self._codec]))
        encoder = self._stream.codec_context
        encoder.width, encoder.height, encoder.thread_type = width, height, "AUTO"
        encoder.time_base = self._stream.time_base = self._unit
        encoder.sample_aspect_ratio = Fraction(*notes.get("aspect", [1, 1]))
        # H.264 can halve the colour's resolution only for even sizes.
        is_odd = self._codec == "libx264" and (width | height) & 1
        encoder.pix_fmt = "pal8" if self._codec == "gif" else "yuv444p" if is_odd else "yuv420p"
        matrix, encoder.color_primaries, encoder.color_trc = notes.get("colors", [_BT709] * 3)
        if self._codec != "gif":
            is_tagged = matrix in _MATRICES and self._codec != "mpeg4"
            encoder.colorspace, encoder.color_range = matrix if is_tagged else _UNSPECIFIED, _LIMITED_RANGE
        if notes.get("index", 0) > 0:
            self._offset = notes["time"] * Fraction(*notes["unit"])
        if "source" in notes and self._sound_codec:
            self._bridge.permissions.require("read", notes["source"])
            source = self._open.enter_context(container_at(notes["source"]))
            self._sound = Sound(source, self._output, self._sound_codec, self._offset)

    def add(self, picture: Picture) -> None:
        height, width = picture["pixels"].shape
        notes = _UNTIMED | picture["notes"]
        if self._stream is None:
            self._begin(width, height, notes)
        encoder = self._stream.codec_context
        if (width, height) != (encoder.width, encoder.height):
            sizes = f"{encoder.width} x {encoder.height}, but a later one is {width} x {height}"
            raise ValueError(f"{self.path}: the first frame is {sizes}")
        frame = self._paletted(picture) if self._codec == "gif" else self._converted(picture)
        unit = Fraction(*notes["unit"])
        time = round((notes["time"] * unit - self._offset) / self._unit) if "time" in notes else -1
        if time <= self._latest:  # it has no time, or has been put out of order
            time = self._stop
        self._latest, self._stop = time, time + max(round(notes["span"] * unit / self._unit), 1)
        self._spans[time] = self._stop - time
        self._has_ended = notes.get("is_last", False)
        frame.pts, frame.time_base = time, self._unit
        self._encode(frame)

    def _converted(self, picture: Picture) -> Any:
        if picture["alpha"] or picture["bits"] == 16:
            colors = np.asarray(_opaque(picture).convert("RGBA"))
        else:
            colors = np.asarray(picture["pixels"]).view(np.uint8).reshape(*picture["pixels"].shape, 4)
        encoder = self._stream.codec_context
        frame = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(colors, "rgba"),
            format=encoder.pix_fmt,
            dst_colorspace=encoder.colorspace,
            dst_color_range=_LIMITED_RANGE,
            interpolation=CAREFUL_CONVERSION,
        )
        frame.colorspace = encoder.colorspace
        return frame

    def _paletted(self, picture: Picture) -> Any:
        image = _opaque(picture).convert("RGB").quantize(255)  # the encoder marks unchanged pixels with the last
        colors = np.array(image.getpalette(), np.uint8).reshape(-1, 3)
        palette = np.zeros((256, 4), np.uint8)
        palette[: len(colors), 0], palette[: len(colors), 1:] = 255, colors
        return av.VideoFrame.from_ndarray((np.asarray(image), palette), format="pal8")

    def _encode(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._spans.pop(packet.pts, 0)
            if self._sound:
                self._sound.copy_until(packet.dts * self._unit)
            self._output.mux(packet)

    def finish(self) -> None:
        if self._stream is None:
            raise ValueError(f"{self.path}: there are no frames to write")
        self._encode(None)
        if self._sound:
            self._sound.copy_until(float("inf") if self._has_ended else self._stop * self._unit)
            self._sound.finish()
        self._output.close()
        self._draft.commit()

    def close(self) -> None:
        try:
            self._open.close()
        except (av.FFmpegError, OSError, ValueError):  # what could not be written is not wanted
            pass


def _opaque(picture: Picture) -> Any:
    return flattened(image_of(picture), "black") if picture["alpha"] else image_of(picture)


def write_video(bridge: Bridge, path: str) -> str:
    return bridge.hold(Recording(bridge, path))


def write_frame(recording: Recording, picture: Picture) -> None:
    with _explained(recording.path):
        recording.add(picture)


def finish_video(recording: Recording) -> None:
    with _explained(recording.path):
        recording.finish()


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise ValueError(f"{path} could not be encoded ({error.strerror})") from None
