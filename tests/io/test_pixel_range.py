"""One range for a set of deep images. The oracle is the picture in [0, 1] from which each set is made."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from nsai.abduction.inputs.handwriting import ink_of
from nsai.errors import UserError
from nsai.io.image_files import range_of_files
from nsai.io.images import read_image
from nsai.io.pixel_range import UNRECORDED, PixelRange, range_of_tensors, scaled_tensors

RAMP = np.linspace(0, 1, 256).reshape(16, 16)
PICTURES = np.stack([RAMP, RAMP.T / 2, 0.25 + RAMP[::-1] / 4])


def saved(*arrays, prefix=""):
    for number, array in enumerate(arrays):
        tifffile.imwrite(f"{prefix}{number}.tif", array)
    return [Path(f"{prefix}{number}.tif") for number in range(len(arrays))]


def read_all(files, pixel_range=None):
    pixel_range = pixel_range or range_of_files(files)
    return np.stack([read_image(file, 16, 1, pixel_range)[0] for file in files])


@pytest.mark.parametrize(
    ("black", "white", "dtype"),
    [
        (0, 4095, "u2"),
        (29_000, 33_000, "u2"),
        (-1000, 3000, "i2"),
        (0, 1e-6, "f4"),
        (1e9, 1e9 + 1, "f8"),
        (0, 4e9, "u4"),
    ],
)
def test_images_share_one_range_as_files_and_as_tensors(black, white, dtype):
    stored = (black + PICTURES * (white - black)).astype(dtype)
    np.testing.assert_allclose(read_all(saved(*stored)), PICTURES, atol=3e-4)
    tensors = torch.from_numpy(stored[:, None])
    np.testing.assert_allclose(scaled_tensors(tensors, range_of_tensors(tensors))[:, 0], PICTURES, atol=3e-4)


def test_a_float_image_that_overshoots_keeps_its_scale():
    np.testing.assert_allclose(read_all(saved(np.float32(RAMP * 1.002)))[0], RAMP * 1.002, atol=1e-6)


@pytest.mark.parametrize(("outlier", "count"), [(60_000, 2), (65_535, 100), (-9999, 100), (-3e38, 100)])
def test_hot_pixels_and_fill_values_do_not_set_the_range(outlier, count):
    stored = np.float32(PICTURES * 100)
    stored.reshape(3, -1)[:, 50 : 50 + count] = outlier
    pixels, sound = read_all(saved(*stored)), stored != np.float32(outlier)
    np.testing.assert_allclose(pixels[sound], PICTURES[sound], atol=1e-6)
    [value] = set(pixels[~sound])
    assert 2 < value < 16 if outlier > 0 else value == -1


def test_small_bright_objects_of_different_brightness_stay_different():
    stored = np.random.default_rng(0).normal(100, 3, (2, 128, 128)).astype(np.uint16)
    stored[0, 18:21, 18:21], stored[1, 18:21, 18:21] = 3000, 30_000
    dim, bright = (image.max() for image in read_all(saved(*stored)))
    assert bright > dim + 0.1


def test_a_small_mark_on_a_flat_background_is_no_outlier():
    stored = np.zeros((2, 16, 16), np.uint16)
    stored[:, 3, 3] = 1000, 500
    assert read_all(saved(*stored))[:, 3, 3].tolist() == [1, 0.5]


@pytest.mark.parametrize("factors", [[1, 1, 255, 255], [1] * 9 + [16]])
def test_training_images_on_two_scales_are_refused(factors):
    files = saved(*(np.float32(RAMP * factor) for factor in factors))
    with pytest.raises(UserError, match=r"not on one scale.*--data\.pixel_range"):
        range_of_files(files)


def test_later_images_keep_their_values_up_to_twice_the_range_and_are_refused_far_from_it():
    trained = range_of_files(saved(*np.float32(PICTURES * 4000)))
    brighter, blank, too_bright, too_faint = saved(
        *np.float32(RAMP * [[[6000]], [[0]], [[65535]], [[1]]]), prefix="new"
    )
    np.testing.assert_allclose(read_all([brighter, blank], trained), [RAMP * 1.5, RAMP * 0], atol=1e-6)
    for file in (too_bright, too_faint):
        with pytest.raises(UserError, match=rf"{file} has values from 0 to .* training images from 0 to 4000"):
            read_all([file], trained)
        with pytest.raises(UserError, match="training images from 0 to 4000"):
            scaled_tensors(torch.from_numpy(tifffile.imread(file))[None, None], trained)
    np.testing.assert_allclose(read_all([too_bright], PixelRange(0, 65535 / 2))[0], (2 * RAMP).clip(max=1), atol=1e-6)


@pytest.mark.parametrize("deep", [np.uint16(RAMP * 65535), np.float32(RAMP), np.float32(RAMP * 255)])
def test_depths_mix_where_each_image_fills_its_scale(deep):
    files, pixels = saved(deep, np.uint8((RAMP * 255).round())), np.arange(256).reshape(16, 16)
    np.testing.assert_array_equal(read_all(files), [pixels, pixels])
    np.testing.assert_allclose(read_all(files, range_of_files(files[:1])), [RAMP, RAMP], atol=1e-4)


def test_depths_do_not_mix_where_white_is_unknown():
    files = saved(np.uint16(RAMP * 4095), np.uint8(RAMP * 255))
    with pytest.raises(UserError, match=r"0\.tif has uint16 values from 0 to 4095, and the training data has 8-bit"):
        read_all(files)
    with pytest.raises(UserError, match=r"1\.tif has 8 bits"):
        read_all(files, range_of_files(files[:1]))
    np.testing.assert_allclose(read_all(files, PixelRange(0, 4095)), [RAMP, RAMP], atol=1 / 255)


def test_a_model_with_no_recorded_range_takes_65535_as_white_unless_that_leaves_nothing():
    twelve_bits, dim = saved(np.uint16(RAMP * 4095), np.uint16(RAMP * 112))
    np.testing.assert_array_equal(read_all([twelve_bits], UNRECORDED)[0], (np.uint16(RAMP * 4095) / 257).round())
    with pytest.raises(UserError, match="0 to 112"):
        read_all([dim], UNRECORDED)


def test_tensors_that_the_user_has_standardised_stay_as_they_are():
    images = torch.randn(4, 3, 8, 8)
    assert scaled_tensors(images, range_of_tensors(images)) is images
    with pytest.raises(UserError, match="training images stayed within 16"):
        scaled_tensors(1000 * images, range_of_tensors(images))
    for_pretrained = scaled_tensors(images, range_of_tensors(images, needs_unit_range=True))
    assert [for_pretrained.min(), for_pretrained.max()] == pytest.approx([0, 1])


def test_dim_handwriting_has_the_ink_of_its_8_bit_copy():
    page = np.uint8(100 - 90 * (RAMP > 0.8) * RAMP)
    Image.fromarray(page).save("8.png")
    Image.fromarray(page.astype(np.uint16)).save("16.png")
    np.testing.assert_allclose(ink_of(Path("16.png")), ink_of(Path("8.png")), atol=1e-6)
