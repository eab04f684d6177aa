from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from nsai.errors import UserError
from nsai.io.images import read_image
from nsai.io.pixel_range import PixelRange

PIXELS = np.array([[0, 255], [255, 255]], dtype=np.uint8)
COLOUR = np.random.default_rng(0).integers(1000, size=(4, 4, 3), dtype=np.uint16)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return Image.fromarray(np.rot90(PIXELS)), {"exif": exif}


@pytest.mark.parametrize(
    ("image", "options"),
    [
        *((Image.fromarray(PIXELS).convert(mode), {}) for mode in ("1", "P", "RGB")),
        (Image.fromarray(np.dstack([0 * PIXELS, 255 - PIXELS])), {}),
        turned(),
    ],
)
def test_an_image_reads_as_a_viewer_shows_it(image, options):
    image.save("a.png", **options)
    assert torch.equal(read_image(Path("a.png"), 2, 3), torch.from_numpy(PIXELS).expand(3, 2, 2))


@pytest.mark.parametrize(
    ("photometric", "stored"),
    [("cielab", (138, 81, 70)), ("separated", (0, 255, 255, 0)), ("ycbcr", (76, 85, 255))],
)
def test_red_is_red_in_other_colour_spaces(photometric, stored):
    """The stored values are those that the standards give for sRGB's red."""
    options = {"subsampling": (1, 1)} if photometric == "ycbcr" else {}
    tifffile.imwrite(
        "a.tif", np.tile(np.uint8(stored), (8, 8, 1)), photometric=photometric, compression="lzw", **options
    )
    assert read_image(Path("a.tif"), 1, 3).flatten().tolist() == pytest.approx([255, 0, 0], abs=6)
    assert read_image(Path("a.tif"), 1, 1).item() == pytest.approx(76, abs=3)


def assert_stored(name, expected):
    """``expected`` is ``[4, 4]`` or ``[4, 4, 3]``."""
    expected = torch.from_numpy(np.atleast_3d(expected).astype(np.float32)).permute(2, 0, 1)
    assert torch.equal(read_image(Path(name), 4, len(expected)), expected)


@pytest.mark.parametrize("dtype", ["u2", "i1", "i2", "u4", "i4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("options", [{}, {"byteorder": ">", "compression": "lzw"}, {"tile": (16, 16), "bigtiff": True}])
def test_a_deep_tiff_keeps_its_values(dtype, options):
    values = (COLOUR % 200 + {"u2": 60_000, "u4": 2.0**31}.get(dtype, -100.5)).astype(dtype)
    tifffile.imwrite("grey.tif", values[..., 0], **options)
    tifffile.imwrite("colour.tif", values, photometric="rgb", **options)
    tifffile.imwrite("planes.tif", values.transpose(2, 0, 1), photometric="rgb", planarconfig="separate", **options)
    assert_stored("grey.tif", values[..., 0])
    assert_stored("colour.tif", values)
    assert_stored("planes.tif", values)


def test_other_deep_formats_keep_their_values():
    grey = COLOUR[..., 0]
    Image.fromarray(grey).save("grey.png")
    Image.fromarray(grey).save("grey.pgm")
    Image.frombytes("I;16B", (4, 4), grey.astype(">u2").tobytes()).save("big_endian.tif")
    tifffile.imwrite("inverted.tif", 65535 - grey, photometric="miniswhite")
    for name in ("grey.png", "grey.pgm", "big_endian.tif", "inverted.tif"):
        assert_stored(name, grey)
    Path("colour.png").write_bytes(imagecodecs.png_encode(COLOUR))
    Path("colour.ppm").write_bytes(b"P6 4 4 65535\n" + COLOUR.astype(">u2").tobytes())
    tifffile.imwrite("inks.tif", np.dstack([65535 - COLOUR, 0 * grey]), photometric="separated")
    for name in ("colour.png", "colour.ppm", "inks.tif"):
        assert_stored(name, COLOUR)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_deep_image_is_turned_and_resized_as_an_8_bit_one_is(orientation, suffix):
    exif, pixels = Image.Exif(), np.random.default_rng(0).integers(256, size=(9, 13))
    exif[0x0112] = orientation
    Image.fromarray(pixels.astype(np.uint8)).save("8.png", exif=exif)
    Image.fromarray(pixels.astype(np.uint16)).save(f"16.{suffix}", exif=exif)
    deep, shallow = read_image(Path(f"16.{suffix}"), 6, 3), read_image(Path("8.png"), 6, 3)
    torch.testing.assert_close(deep, shallow.float(), atol=1, rtol=0)


@pytest.mark.parametrize("name", ["grey.png", "colour.png", "straight.tif", "multiplied.tif"])
def test_a_deep_image_lies_on_white(name):
    opacity = np.uint16([[0, 13107], [65535, 65535]])  # 0, 0.2 and 1
    colour = np.full((2, 2, 3), 500, np.uint16)
    Path("grey.png").write_bytes(imagecodecs.png_encode(np.dstack([colour[..., 0], opacity])))
    Path("colour.png").write_bytes(imagecodecs.png_encode(np.dstack([colour, opacity])))
    tifffile.imwrite("straight.tif", np.dstack([colour, opacity]), photometric="rgb", extrasamples=["unassalpha"])
    multiplied = (colour * (opacity[..., None] / 65535)).round().astype(np.uint16)
    tifffile.imwrite("multiplied.tif", np.dstack([multiplied, opacity]), photometric="rgb", extrasamples=["assocalpha"])
    pixels = read_image(Path(name), 2, 1, PixelRange(0, 1000))
    assert pixels.flatten().tolist() == pytest.approx([1, 0.9, 0.5, 0.5], abs=1e-3)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f8"])
def test_a_stack_of_pages_is_refused_but_a_thumbnail_is_not(dtype):
    page = (COLOUR[..., 0] % 256).astype(dtype)
    tifffile.imwrite("stack.tif", np.stack([page] * 5), photometric="minisblack")
    with pytest.raises(UserError, match=r"stack\.tif .* 5 pages"):
        read_image(Path("stack.tif"), 4, 1)
    with tifffile.TiffWriter("a.tif") as tiff:
        tiff.write(page)
        tiff.write(page[:3, :3], subfiletype=1)
    assert read_image(Path("a.tif"), 4, 1)[0].tolist() == page.tolist()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_pixel_that_is_no_number_is_refused(value):
    tifffile.imwrite("a.tif", np.float32([[1, value]]))
    with pytest.raises(UserError, match=r"a\.tif has pixels that are NaN or infinite"):
        read_image(Path("a.tif"), 4, 1)


def test_more_bands_than_colours_are_refused():
    tifffile.imwrite("a.tif", np.zeros((4, 4, 6), np.uint16), photometric="minisblack", planarconfig="contig")
    with pytest.raises(UserError, match="6 channels"):
        read_image(Path("a.tif"), 4, 3)


def test_a_cut_off_image_is_named():
    Image.effect_noise((64, 64), 50).save("a.png")
    Path("a.png").write_bytes(Path("a.png").read_bytes()[:200])
    with pytest.raises(UserError, match=r"a\.png cannot be read"):
        read_image(Path("a.png"), 8, 1)


def test_a_phones_largest_photograph_is_read_and_a_bomb_is_refused():
    Image.new("L", (12_000, 9_000), 255).save("phone.jpg")
    assert read_image(Path("phone.jpg"), 8, 1).min() == 255
    Path("bomb.pgm").write_bytes(b"P5 100000 100000 255\n")
    with pytest.raises(UserError, match=r"bomb\.pgm.*exceeds limit"):
        read_image(Path("bomb.pgm"), 8, 1)


@pytest.mark.parametrize(("ink", "paper"), [(0, 255), (255, 0)])
def test_ink_on_a_transparent_background_stays_visible(ink, paper):
    drawing = Image.new("LA", (2, 2), (ink, 0))
    drawing.putpixel((0, 0), (ink, 255))
    drawing.save("drawing.png")
    assert read_image(Path("drawing.png"), 2, 1).flatten().tolist() == [ink, paper, paper, paper]
