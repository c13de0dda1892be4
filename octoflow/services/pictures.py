"""Reading and writing pictures, with Pillow.

A picture crosses as a map. Its `pixels` are rows of u32, with red in the lowest byte and alpha in the highest, or for
more than 8 bits a list of f32 planes. Its `notes` come back with whatever is made from it.
"""

import io
import os
import struct
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from octoflow.services import Bridge
from octoflow.services.drafts import Draft

Picture = dict[str, Any]

MOST_PIXELS = 1 << 27
# Not every format that Pillow knows: reading EPS, for one, would run Ghostscript.
_FORMATS = ["PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP", "PPM", "AVIF"]
_WITHOUT_ALPHA = {"JPEG", "BMP", "PPM"}
_WITH_16_BITS = {"PNG", "TIFF", "PPM"}
_QUALITY: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 92, "subsampling": 0},
    "WEBP": {"quality": 92},
    "AVIF": {"quality": 85},
}
_OTHER_BYTE = {"16B": "16L", "16L": "16B", "16N": "16B" if sys.byteorder == "little" else "16L"}


def read_picture(bridge: Bridge, path: str) -> Picture | None:
    """None for a file of several pictures, which is read as a video."""
    with opened(bridge, path) as image:
        if image.format != "MPO" and getattr(image, "is_animated", False):  # a camera's MPO only adds previews
            return None
        raw_mode = _raw_mode(image.tile[0].args) if image.tile else ""
        is_deep = raw_mode[:-3] in ("RGB;", "RGBA;") and raw_mode[-3:] in _OTHER_BYTE
        picture = picture_of(image)
        if is_deep and picture["alpha"] == (image.mode == "RGBA"):
            high, low = picture["pixels"], _low_bytes(bridge, path, raw_mode)
            shifts = range(0, 8 * len(image.mode), 8)
            picture["pixels"] = [_fractions((high >> at & 255) << 8 | low >> at & 255) for at in shifts]
        return picture


def _raw_mode(arguments: Any) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _low_bytes(bridge: Bridge, path: str, raw_mode: str) -> Any:
    """Of 16-bit colour Pillow keeps the high bytes. Told the opposite byte order, it keeps the low ones."""
    swapped = raw_mode[:-3] + _OTHER_BYTE[raw_mode[-3:]]
    with opened(bridge, path) as image:
        image.tile = [
            tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
            for tile in image.tile
        ]
        return picture_of(image)["pixels"]


@contextmanager
def opened(bridge: Bridge, path: str) -> Iterator[Any]:
    bridge.permissions.require("read", path)
    with open(path, "rb") as file, explained(path):
        yield open_image(file)


def open_image(file: io.BufferedReader) -> Any:
    Image.init()
    return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Pillow has many ways to say that a file is bad."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Image.DecompressionBombError:
        raise ValueError(f"{path} is too large: the limit is {MOST_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise ValueError(f"{path} is damaged, or is not a picture in one of {', '.join(_FORMATS)}") from None
    except (OSError, SyntaxError, EOFError, ValueError, TypeError, LookupError, RuntimeError, struct.error) as error:
        raise ValueError(f"{path} is cut short or damaged ({error})") from None


def picture_of(image: Any) -> Picture:
    """Upright, and in grey or RGB."""
    if image.width * image.height > MOST_PIXELS:
        raise Image.DecompressionBombError
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    profile = image.info.get("icc_profile") or b""
    if image.mode in ("CMYK", "LAB"):
        image, profile = _in_srgb(image, profile), b""
    notes = {"profile": profile} if profile else {}
    if image.mode[0] in "IF":
        plane = np.asarray(image) if image.mode == "F" else _fractions(np.asarray(image))
        return {"pixels": [plane], "gray": True, "alpha": False, "notes": notes | {"bits": 16}}
    is_gray, has_alpha = image.mode in ("1", "L", "LA"), image.has_transparency_data
    mode = "RGBA" if has_alpha else "RGB"
    data = (image if image.mode == mode else image.convert(mode)).tobytes("raw", "RGBA" if has_alpha else "RGBX")
    pixels = np.frombuffer(data, "<u4").reshape(image.height, image.width)
    return {"pixels": pixels, "gray": is_gray, "alpha": has_alpha, "notes": notes}


def _fractions(levels: Any) -> Any:
    return levels.astype(np.float32) / np.float32(65535)


def _in_srgb(image: Any, profile: bytes) -> Any:
    if not profile:
        return image.convert("RGB")
    try:
        return ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB")
    except ImageCms.PyCMSError as error:
        raise ValueError(f"its colour profile is unreadable: {error}") from None


def write_picture(bridge: Bridge, path: str, picture: Picture) -> None:
    kind = Image.registered_extensions().get(os.path.splitext(path)[1].lower(), "")
    if kind not in _FORMATS:
        raise ValueError(f"{path}: this Pillow cannot write such a file")
    image = image_of(picture, deep=kind in _WITH_16_BITS)
    if picture["alpha"] and kind in _WITHOUT_ALPHA:
        image = flattened(image, "white")
    options = dict(_QUALITY.get(kind, {}))
    profile = bytes(picture["notes"].get("profile", b""))
    if profile[16:20] == (b"GRAY" if picture["gray"] else b"RGB "):  # the colour space that it describes
        options["icc_profile"] = profile
    with Draft(bridge, path) as draft:
        image.save(draft.file, kind, **options)


def image_of(picture: Picture, deep: bool = False) -> Image.Image:
    """16-bit grey comes with each u32 holding one level."""
    pixels = np.asarray(picture["pixels"])
    if picture["bits"] == 16:
        return Image.fromarray(pixels.astype(np.uint16) if deep else ((pixels + 128) // 257).astype(np.uint8))
    size = (pixels.shape[1], pixels.shape[0])
    channels = pixels.view(np.uint8).reshape(*pixels.shape, 4)
    if picture["gray"]:
        return Image.fromarray(channels[..., ::3] if picture["alpha"] else channels[..., 0])
    mode, raw_mode = ("RGBA", "RGBA") if picture["alpha"] else ("RGB", "RGBX")
    return Image.frombytes(mode, size, channels.data, "raw", raw_mode)


def flattened(image: Image.Image, background: str) -> Image.Image:
    result = Image.new(image.mode.removesuffix("A"), image.size, background)
    result.paste(image, mask=image.getchannel("A"))
    return result
