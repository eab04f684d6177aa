from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from nsai.errors import UserError
from nsai.io.images import read_image

PIXELS = np.array([[0, 255], [255, 255]], dtype=np.uint8)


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


def test_sixteen_bits_are_scaled():
    Image.fromarray(np.full((2, 2), 100 * 257, dtype=np.uint16)).save("a.png")
    assert read_image(Path("a.png"), 2, 1).unique().tolist() == [100]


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
