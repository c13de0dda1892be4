"""Steps on images, and picture files, against Pillow and NumPy."""

import struct
import zlib

import numpy as np
import pytest
from media_samples import scene
from PIL import Image, ImageCms, ImageFilter, ImageOps
from stdlib_harness import evaluate

FILTERS = ["nearest", "box", "bilinear", "bicubic", "lanczos"]
LEVEL = 1 / 255 + 1e-6


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run(expression, setup="", device="cpu", **variables):
    return evaluate(expression, setup=setup, grants=["read", "write"], native=True, device=device, **variables)


def pixels(*expressions, setup="", **options):
    setup += "\nfn shaped(x) let values = pixels(x)  return [values, shape(values)] end"
    found = run(f"[{', '.join(f'shaped({expression})' for expression in expressions)}]", setup, **options)
    return [np.reshape(values, shape) for values, shape in found]


def errors(*expressions, setup=""):
    return run(f"[{', '.join(f'try({expression}).error' for expression in expressions)}]", setup)


def saved(name, values):
    image = Image.fromarray(values)
    image.save(name)
    return image


def fractions(image):
    return np.atleast_3d(np.asarray(image)) / 255


def assert_near(found, expected, bound=1e-6):
    assert found.shape == expected.shape
    assert abs(found - expected).max() <= bound


def resized(values, size, name):
    planes = [Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(values, 2, 0)]
    return np.dstack([plane.resize(size, Image.Resampling[name.upper()]) for plane in planes])


def blurred(values, radius):
    reach = int(6 * radius) + 1
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / radius) ** 2)
    for axis in (0, 1):
        values = np.apply_along_axis(lambda v: np.convolve(np.pad(v, reach, "edge"), weights, "valid"), axis, values)
    return values / weights.sum() ** 2


def write_cube(name, table):
    rows = "\n".join(" ".join(f"{value:.7f}" for value in row) for row in table)
    with open(name, "w") as file:
        file.write(f'TITLE "a test"\n# red runs fastest\nLUT_3D_SIZE {round(len(table) ** (1 / 3))}\n\n{rows}\n')


@pytest.mark.parametrize("name", FILTERS)
def test_resize(name):
    source = fractions(saved("a.png", scene(61, 47)))
    sizes = [(23, 19), (97, 101), (61, 9), (1, 1), (127, 47)]
    calls = [f'resize({x}, {width}, {height}, "{name}")' for width, height in sizes for x in ("a", "a * 1")]
    found = pixels(*calls, setup='let a = tap("a.png")')
    for number, size in enumerate(sizes):
        assert_near(found[2 * number], resized(source, size, name), 1e-5)
        assert_near(found[2 * number + 1], found[2 * number])


def test_resize_keeps_proportions_and_hides_transparent_colours():
    values = np.full((20, 40, 4), (255, 0, 0, 0), np.uint8)
    values[:, 21:] = 0, 0, 255, 200
    saved("a.png", values)
    for small in pixels('tap("a.png") |> resize(10)', 'tap("a.png") * 1 |> resize(height=5)'):
        assert_near(small[..., 3:], resized(values[..., 3:] / 255, (10, 5), "lanczos").clip(0, 1), 1e-5)
        assert abs(small[small[..., 3] > 0][:, :3] - [0, 0, 1]).max() < 1e-5


def test_blur():
    source = fractions(saved("a.png", scene(70, 41)))
    radii = [0.1, 0.3, 0.6, 1, 2, 2.25, 3.7, 11, 90]
    for radius, found in zip(radii, pixels(*(f'tap("a.png") |> blur({radius})' for radius in radii)), strict=True):
        assert_near(found, blurred(source, radius), 1e-3)


def test_color_grade():
    image, table = saved("a.png", scene(40, 30)), np.random.default_rng(1).random((125, 3))
    write_cube("a.cube", table)
    with open("b.cube", "w", encoding="utf-8-sig", newline="\r\n") as file:
        file.write("LUT_1D_SIZE 3\nDOMAIN_MIN 0 0 0.25\nDOMAIN_MAX 1 2 0.5\n0 1 0\n0.2\t0.5 0.9 # bent\n1 0 1")
    calls = ['"a.cube"', "reshape(table, [25, 5, 3])", 'load_lut("a.cube"), 0.25', '"b.cube"', "[1, 0.2, 0]"]
    cube, listed, weak, curves, curve = pixels(
        *(f'tap("a.png") |> color_grade({call})' for call in calls), table=table.ravel().tolist()
    )
    source = fractions(image)
    assert_near(cube, fractions(image.filter(ImageFilter.Color3DLUT(5, table))), LEVEL)
    assert_near(listed, cube)
    assert_near(weak, 0.75 * source + 0.25 * cube)
    knots = [([0, 0.5, 1], [0, 0.2, 1]), ([0, 1, 2], [1, 0.5, 0]), ([0.25, 0.375, 0.5], [0, 0.9, 1])]
    assert_near(curves, np.dstack([np.interp(source[..., c], *knots[c]) for c in range(3)]))
    assert_near(curve, np.interp(source, [0, 0.5, 1], [1, 0.2, 0]))


@pytest.mark.parametrize(("under", "over"), [(3, 4), (4, 4), (3, 3), (4, 3), (3, 2)])
def test_composite(under, over):
    base, overlay = saved("a.png", scene(31, 23, under)), saved("b.png", scene(14, 30, over, seed=1))
    places = [(0, 0), (5, -3), (-9, 11), (25, 20), (31, 0), (-99, -99)]
    calls = [f'tap("a.png") |> composite(tap("b.png"), x={x}, y={y})' for x, y in places]
    for place, found in zip(places, pixels(*calls), strict=True):
        layer = Image.new("RGBA", base.size)
        layer.paste(overlay.convert("RGBA"), place)
        assert_near(found, fractions(Image.alpha_composite(base.convert("RGBA"), layer))[..., :under], LEVEL)


@pytest.mark.parametrize(("under", "over"), [(3, 4), (4, 4), (3, 3)])
def test_small_overlays_are_written_as_if_every_pixel_were_worked_out(under, over):
    saved("a.png", scene(64, 48, under))
    saved("b.png", scene(14, 9, over, seed=1))
    setup = """
    fn layered(base)
      let logo = tap("b.png")
      return base |> composite(logo, -3, 42) |> composite(logo, 4, 37, 0.5) |> composite(logo, 99, 0)
    end
    emit(layered(tap("a.png")), "quick.png")
    emit(layered(tap("a.png") * 1), "plain.png")
    """
    quick, plain, base = pixels('tap("quick.png")', 'tap("plain.png")', 'tap("a.png")', setup=setup)
    assert (quick == plain).all() and (quick != base).any()


def test_arithmetic_stages_and_channels():
    image = saved("a.png", scene(24, 16, 4))
    source = fractions(image)
    color, alpha = source[..., :3], source[..., 3:]
    gray = color @ [[0.299], [0.587], [0.114]]
    expected = {
        "1 - sqrt(a) * 0.5": [1 - np.sqrt(color) / 2, alpha],
        "a * [1, 0.5, 2] |> squash": [color * [1, 0.5, 2] / (1 + color * [1, 0.5, 2]), alpha],
        "grayscale(a)": [gray, alpha],
        "where(a.red > 0.5, a, 0)": [np.where(color[..., :1] > 0.5, color, 0), alpha],
        "image(a.blue, 0.5, a.alpha)": [color[..., 2:], 0 * alpha + 0.5, alpha],
        "image(pixels(a))": [source],
        "crop(a, 3, 2, 20, 9)": [source[2:11, 3:23]],
        "crop(a * 1, 3, 2, 20, 9)": [source[2:11, 3:23]],
        "composite(image(a.red, a.green, a.blue), a.alpha, opacity=0.25)": [0.75 * color + 0.25 * alpha],
    }
    found = pixels(*expected, setup='let a = tap("a.png")\nstage squash(x) return x / (1 + x) end')
    for ours, planes in zip(found, expected.values(), strict=True):
        assert_near(ours, np.dstack(planes))
    assert_near(found[2][..., :1], fractions(image.convert("L")), LEVEL)
    assert run("[mean(a), max(a)]", 'let a = tap("a.png")') == pytest.approx([color.mean(), color.max()], rel=1e-6)
    facts = run("[str(a), a.width, a.height, a.channels, a == a * 1, a == a * 2]", 'let a = tap("a.png")')
    assert facts == ["image(24 x 16, color and alpha)", 24, 16, 4, True, False]


def test_a_device_gives_the_same_bits(system_lavapipe):
    saved("a.png", scene(401, 301))
    saved("b.png", scene(50, 40, 4))
    write_cube("a.cube", np.random.default_rng(2).random((64, 3)))
    chain = 'tap("a.png") |> resize(333, 250) |> blur(4) |> color_grade("a.cube") |> composite(tap("b.png"), -7, 9) '
    (cpu,), (gpu,) = pixels(chain), pixels(chain, device="gpu")
    assert_near(gpu, cpu, 0)


def png(name, width, height, bits, kind, rows):
    """For files that Pillow cannot write."""
    chunks = {b"IHDR": struct.pack(">IIBB3x", width, height, bits, kind), b"IDAT": zlib.compress(rows), b"IEND": b""}
    with open(name, "wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        for tag, data in chunks.items():
            file.write(struct.pack(">I", len(data)) + tag + data + struct.pack(">I", zlib.crc32(tag + data)))


def test_pictures_as_people_save_them():
    photo, expected = Image.fromarray(scene(19, 11)), {}
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[274] = orientation
        photo.save(name := f"turned{orientation}.JPG", exif=exif)
        expected[name] = fractions(ImageOps.exif_transpose(Image.open(name)))
    saves = {
        "palette.png": (photo.quantize(16), {}, "RGB"),
        "hole.gif": (photo.quantize(16), {"transparency": 3}, "RGBA"),
        "bits.png": (photo.convert("1"), {}, "L"),
        "gray.jpeg": (photo.convert("L"), {"progressive": True}, "L"),
        "gray_alpha.png": (Image.fromarray(scene(19, 11, 2)), {}, "LA"),
        "ink.jpg": (photo.convert("CMYK"), {}, "RGB"),
        "ink.tif": (photo.convert("CMYK"), {}, "RGB"),
        "misnamed.jpg": (photo, {"format": "PNG"}, "RGB"),
        "camera.jpg": (photo, {"format": "MPO", "save_all": True, "append_images": [photo]}, "RGB"),
        "plain.webp": (photo, {}, "RGB"),
        "plain.bmp": (photo, {}, "RGB"),
    }
    for name, (image, options, mode) in saves.items():
        image.save(name, **options)
        expected[name] = fractions(Image.open(name).convert(mode))
    deep = np.random.default_rng(3).integers(0, 65536, (5, 7, 4)).astype(np.uint16)
    for kind, channels in ((0, 1), (2, 3), (6, 4)):
        rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in deep[..., :channels])
        png(name := f"deep{channels}.png", 7, 5, 16, kind, rows)
        expected[name] = deep[..., :channels] / 65535
    for name, found in zip(expected, pixels(*(f'tap("{name}")' for name in expected)), strict=True):
        np.testing.assert_allclose(found, expected[name], atol=1e-6, err_msg=name, strict=True)


def test_writing_loses_nothing_that_the_format_can_hold():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    levels = np.arange(256 * 4).reshape(16, 16, 4) * 57 // 4 % 256
    images = {f"{n}.png": Image.fromarray(levels[..., :n].squeeze().astype(np.uint8)) for n in (1, 2, 3, 4)}
    images["deep.png"] = Image.fromarray(np.arange(65536, dtype=np.uint16).reshape(256, 256))
    for name, image in images.items():
        image.save(name, icc_profile=profile if image.mode == "RGB" else None)
    setup = """for name in names
      emit(tap(name) * 1, "out" + name)
      emit(tap(name), name + ".tiff")
    end
    emit(image(0, 0, reshape(array_new(64, 1), [8, 8]), 0.5), "flat.jpg")
    emit(reshape([-1, 0 / 0, 0.5, 7], [1, 4]), "clamped.png")"""
    run("none", setup, names=list(images))
    for name, image in images.items():
        for copy in (Image.open("out" + name), Image.open(name + ".tiff")):
            np.testing.assert_array_equal(copy, image, strict=True)
    assert Image.open("out3.png").info["icc_profile"] == profile
    assert abs(np.asarray(Image.open("flat.jpg"), int) - [127, 127, 255]).max() <= 2
    assert np.asarray(Image.open("clamped.png")).tolist() == [[0, 0, 128, 255]]


def test_bad_files_are_refused(folder):
    expected = {}
    for kind in ("png", "jpg", "gif", "webp", "tif", "bmp"):
        saved(f"whole.{kind}", scene(64, 64))
        data = (folder / f"whole.{kind}").read_bytes()
        (folder / f"cut.{kind}").write_bytes(data[: len(data) // 2])
        expected[f"cut.{kind}"] = "damaged"
    (folder / "empty.png").write_bytes(b"")
    png("bomb.png", 60000, 60000, 8, 2, bytes(1000))
    png("large.png", 12000, 12000, 8, 2, bytes(1000))
    expected |= {"empty.png": "not a picture", "bomb.png": "too large", "large.png": "too large", "no.png": "No such"}
    for (name, cause), error in zip(expected.items(), errors(*(f'tap("{name}")' for name in expected)), strict=True):
        assert name in error
        assert cause in error


def test_mistakes_are_named(folder):
    saved("a.png", scene(8, 6))
    cubes = {
        "short": "LUT_3D_SIZE 2\n0 0 0",
        "commas": "LUT_1D_SIZE 2\n0,5 0 0",
        "huge": "LUT_3D_SIZE 9999",
        "none": "",
    }
    for name, text in cubes.items():
        (folder / f"{name}.cube").write_text(text)
    expected = {
        "resize(a, 0, 5)": "cannot be 0 x 5",
        "resize(a, 100000, 100000)": "cannot be 100000 x 100000",
        'resize(a, 4, filter="sharp")': "no filter named sharp",
        "blur(a, -1)": "radius must be from 0",
        "crop(a, 4, 0, 5, 2)": "not inside an image of 8 x 6",
        "composite(a, a, opacity=50)": "opacity must be from 0 to 1",
        "a + resize(a, 4)": "differ in size: 8 x 6 and 4 x 3",
        "blur([1, 2])": "not [2]",
        'blur("a.png")': "expected an image or frames, got string",
        "a[0]": "pixels(x)",
        "a.widht": "no field widht",
        "color_grade(a, reshape(range(8), [4, 2]))": "not [4, 2]",
        'color_grade(a, "short.cube")': "calls for 8 rows of numbers, but it has 1",
        'color_grade(a, "commas.cube")': "line 2: expected 3 numbers",
        'color_grade(a, "huge.cube")': "from 2 to 256",
        'color_grade(a, "none.cube")': "no LUT_3D_SIZE",
    }
    for error, cause in zip(errors(*expected, setup='let a = tap("a.png")'), expected.values(), strict=True):
        assert cause in error
    denied = evaluate('[try(tap("a.png")).error, try(emit(reshape([1], [1, 1]), "b.png")).error]', native=True)
    assert ["--allow-read" in denied[0], "--allow-write" in denied[1]] == [True, True]
