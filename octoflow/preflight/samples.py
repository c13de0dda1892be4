"""The first rows of a file, or a picture's size, by the readers that a run uses."""

from __future__ import annotations

from array import array
from collections.abc import Mapping
from contextlib import closing

from bootstrap.errors import FlowFault
from octoflow.formats.chunks import MICROSECONDS_A_DAY, Chunk, Column, Retyped, Source
from octoflow.formats.opening import open_source
from octoflow.formats.options import Options, format_of
from octoflow.formats.progress import Progress
from octoflow.formats.text_source import ARROW_FILE_BYTES, SAMPLE_ROWS
from octoflow.services import Bridge
from octoflow.services.streams import SMALL_BYTES, Explained, chunk_for_program

_MOST_CELLS = 50_000
_MOST_BLOCKS = 3  # that are read to settle a doubt, such as the order of a date


class _Undecided(Exception):
    pass


class _Patience(Progress):
    """Stops a reader that would go on through the file before it gives any rows."""

    def __init__(self) -> None:
        self._blocks = 0

    def show(self, count: int, fraction: float | None, unit: str = "") -> None:
        self._blocks += 1
        if self._blocks > _MOST_BLOCKS:
            raise _Undecided


def of_rows(bridge: Bridge, path: str, given: dict[str, object]) -> object:
    follow = given["follow"]
    try:
        with Explained("tap", path):
            options = Options(given | {"follow": None})
            with closing(open_source(bridge, path, options)) as source:
                chunk, is_all = _first_chunk(source)
                rows = len(chunk) if is_all else source.estimate_rows()
    except _Undecided:
        return "whose first rows do not settle how to read it"
    except FlowFault:
        if follow:
            return "which is still being written"
        raise
    size = source.size or 0
    is_stream = bool(follow) or options.chunk is not None or size > SMALL_BYTES
    width = sum(memoryview(column.data)[:1].nbytes for column in chunk.columns) // 8
    kept = max(min(SAMPLE_ROWS, _MOST_CELLS // max(width, 1)), 1)
    is_counted = (is_all or source.counts_rows) and not follow
    return {
        "chunk": chunk_for_program(Chunk(chunk.names, [column.rows(0, kept) for column in chunk.columns])),
        "rows": rows,
        "is_all": is_counted and rows <= min(kept, len(chunk)),
        "is_counted": is_counted,
        "is_open": not is_counted and format_of(path, options.format) == "jsonl" and not options.columns,
        "is_large": size > ARROW_FILE_BYTES,
        "is_stream": is_stream,
        "is_endless": follow is True,
    }


def _first_chunk(source: Source) -> tuple[Chunk, bool]:
    """And whether that is all."""
    patience = _Patience()
    while True:
        try:
            chunks = source.chunks(patience)
            first = next(chunks)
            return first, (source.size or 0) <= ARROW_FILE_BYTES and next(chunks, None) is None
        except Retyped:
            continue


def of_picture(bridge: Bridge, path: str) -> object:
    """A video's frames may be turned by a rotation that only decoding shows, so its size is a mere estimate."""
    try:
        from octoflow.services import pictures

        with pictures.opened(bridge, path) as image:
            is_turned = "exif" in image.info and image.getexif().get(0x0112, 1) > 4
            width, height = image.size[::-1] if is_turned else image.size
            is_video = image.format != "MPO" and getattr(image, "is_animated", False)
            colors = 1 if image.mode in ("1", "L", "LA") or image.mode[0] in "IF" else 3
            return _picture(width, height, is_video, colors, image.has_transparency_data)
    except ModuleNotFoundError:
        return "since the `images` extra is not installed"
    except (OSError, ValueError):
        return _of_video(path)


def _of_video(path: str) -> object:
    try:
        from octoflow.services.video_input import container_at

        with container_at(path) as container:
            codec = container.streams.video[0].codec_context
            return _picture(codec.width, codec.height, is_video=True)
    except Exception:  # noqa: BLE001 - FFmpeg has many, and the run will say which
        return "whose header cannot be read"


def _picture(width: int, height: int, is_video: bool, colors: int = 3, alpha: bool = False) -> dict[str, object]:
    return {"width": width, "height": height, "is_video": is_video, "colors": colors, "alpha": alpha}


def described(description: Mapping[str, str] | str, is_picture: bool) -> object:
    """Made-up rows of the described types."""
    if is_picture:
        return _picture(0, 0, description == "video")
    if description == "table":
        chunk = Chunk(["..."], [_made_up("float")])
    elif isinstance(description, str):
        chunk = Chunk(None, [_made_up(description)])
    else:
        chunk = Chunk(list(description), [_made_up(kind) for kind in description.values()])
    unknown = dict.fromkeys(("is_all", "is_counted", "is_large", "is_stream", "is_endless"), False)
    return {"chunk": chunk_for_program(chunk), "rows": len(chunk), "is_open": description == "table", **unknown}


def _made_up(kind: str) -> Column:
    match kind:
        case "text":
            return Column(kind, array("i", [1, 2, 3]), None, [None, "1", "2", "3"])
        case "float":
            return Column(kind, array("d", [1.5, 2.5, 3.5]))
        case "bool":
            return Column(kind, memoryview(b"\1\0\1").cast("?"))
        case "int" | "date" | "time":
            unit = 1 if kind == "int" else MICROSECONDS_A_DAY
            return Column(kind, array("q", [unit, 2 * unit, 3 * unit]))
    raise ValueError(f"an input's types are bool, int, float, text, date and time, not {kind!r}")
