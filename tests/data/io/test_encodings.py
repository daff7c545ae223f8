"""High-bit-depth TIFF, PNG and JPEG 2000 files, as images and as masks."""

from io import BytesIO

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from medswarm.data.io.images import read_image, read_mask
from medswarm.errors import UserError

GRAY = np.tile(np.arange(6) * 51, (4, 1))
COLOR = np.dstack([GRAY, GRAY[:, ::-1], GRAY // 3])
GRAY_16, COLOR_16 = (16 * values.astype("u2") for values in (GRAY, COLOR))
OPAQUE = np.full(GRAY.shape, 65535, "u2")
RGB = {"photometric": "rgb"}
ALPHA = {"photometric": "minisblack", "extrasamples": ["unassalpha"], "planarconfig": "contig"}


def encode_tiff(values, **options):
    tifffile.imwrite(file := BytesIO(), values, **options)
    return file.getvalue()


GRAY_FILES = {
    "png with alpha": imagecodecs.png_encode(np.dstack([GRAY_16, OPAQUE])),
    "tiff with alpha": encode_tiff(np.dstack([GRAY_16, OPAQUE]), **ALPHA),
    "jp2 with alpha": imagecodecs.jpeg2k_encode(np.dstack([GRAY_16, OPAQUE])),
    "12-bit jp2": imagecodecs.jpeg2k_encode(GRAY_16, bitspersample=12),
    "signed jp2": imagecodecs.jpeg2k_encode(GRAY_16.astype("i2") - 2000),
    "packed 12-bit": encode_tiff(GRAY_16, bitspersample=12),
    "big-endian bigtiff": encode_tiff(GRAY_16, bigtiff=True, byteorder=">"),
    "tiled zstd": encode_tiff(GRAY_16, tile=(16, 16), compression="zstd"),
    "int8": encode_tiff((GRAY - 128).astype("i1")),
    "uint32": encode_tiff(GRAY.astype("u4") << 24),
    "float16": encode_tiff(GRAY.astype("f2")),
    "nan": encode_tiff(np.where(np.eye(4, 6, -1) * (GRAY == 0), np.nan, GRAY / 7)),
    "8-bit white is zero": encode_tiff((255 - GRAY).astype("u1"), photometric="miniswhite"),
    "16-bit white is zero": encode_tiff(4080 - GRAY_16, photometric="miniswhite"),
    "float white is zero": encode_tiff(1 - GRAY / 255, photometric="miniswhite"),
}
PALETTE = np.pad(COLOR[0].T.astype("u2") * 257, ((0, 0), (0, 65530)))
COLOR_FILES = {
    "tagged gray": encode_tiff(COLOR.astype("u1"), photometric="minisblack", planarconfig="contig"),
    "planar": encode_tiff(np.moveaxis(COLOR_16, 2, 0), planarconfig="separate", **RGB),
    "bigtiff": encode_tiff(COLOR_16, bigtiff=True, **RGB),
    "unspecified extra sample": encode_tiff(np.dstack([COLOR_16, GRAY_16]), extrasamples=[0], **RGB),
    "jp2": imagecodecs.jpeg2k_encode(COLOR_16),
    "8-bit palette": encode_tiff((GRAY // 51).astype("u1"), colormap=PALETTE[:, :256]),
    "16-bit palette": encode_tiff((GRAY // 51).astype("u2"), colormap=PALETTE),
}


@pytest.mark.parametrize("name", GRAY_FILES)
def test_gray_encodings_give_equal_pixels(name):
    assert np.array_equal(read_image(GRAY_FILES[name]), np.dstack([GRAY] * 3))


@pytest.mark.parametrize("name", COLOR_FILES)
def test_color_encodings_give_equal_pixels(name):
    assert np.array_equal(read_image(COLOR_FILES[name]), COLOR)


@pytest.mark.parametrize(
    ("content", "first_row"),
    [
        (GRAY_FILES["png with alpha"], [0, 3, 6, 9, 12, 15]),
        (GRAY_FILES["tiff with alpha"], [0, 3, 6, 9, 12, 15]),
        (GRAY_FILES["16-bit white is zero"], [255, 204, 153, 102, 51, 0]),
        (GRAY_FILES["12-bit jp2"], [0, 51, 102, 153, 204, 255]),
        (COLOR_FILES["bigtiff"], [0, 3, 6, 9, 12, 15]),
        (COLOR_FILES["jp2"], [0, 3, 6, 10, 13, 16]),
    ],
    ids=["png with alpha", "tiff with alpha", "white is zero", "gray jp2", "bigtiff", "color jp2"],
)
def test_legacy_scaling_gives_values_of_release_0_3_0(content, first_row):
    assert read_image(content, "min_max_v1")[0, :, 0].tolist() == first_row


def test_transparent_pixels_are_black_and_do_not_set_the_range():
    content = imagecodecs.png_encode(
        np.array([[[60_000, 0], [100, 65535], [120, 65535], [200, 65535]]], "u2")
    )
    assert read_image(content)[0, :, 0].tolist() == [0, 0, 51, 255]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiff_orientation_agrees_with_pillow(orientation):
    values = np.arange(24, dtype="u1").reshape(4, 6)
    content = encode_tiff(values, extratags=[(274, "H", 1, orientation, True)])
    assert np.array_equal(read_image(content)[..., 0], Image.open(BytesIO(content)))


MASK = GRAY > 120
MASK_16 = MASK.astype("u2")
MASK_FILES = {
    "0/1 png with alpha": imagecodecs.png_encode(np.dstack([MASK_16, OPAQUE])),
    "alpha only": encode_tiff(np.dstack([0 * MASK_16, OPAQUE * MASK_16]), **ALPHA),
    "0/1 color bigtiff": encode_tiff(np.dstack([MASK_16] * 3), bigtiff=True, **RGB),
    "16-bit red jp2": imagecodecs.jpeg2k_encode(np.dstack([MASK_16, 0 * MASK_16, 0 * MASK_16])),
    "white is zero": encode_tiff(OPAQUE * ~MASK, photometric="miniswhite"),
    "tagged gray": encode_tiff(
        np.dstack([MASK.astype("u1")] * 3), photometric="minisblack", planarconfig="contig"
    ),
    "nan background": encode_tiff(np.where(MASK, 1, np.nan)),
    "int64": encode_tiff(MASK.astype("i8")),
}


@pytest.mark.parametrize("name", MASK_FILES)
def test_mask_encodings_give_equal_foreground(name):
    assert np.array_equal(read_mask(MASK_FILES[name]), MASK)


def test_12_bit_jpeg_2000_mask_keeps_class_values():
    content = imagecodecs.jpeg2k_encode(GRAY_16 // 816, bitspersample=12)
    assert np.array_equal(read_mask(content, [3, 4, 5]), MASK)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (encode_tiff(np.stack([GRAY_16] * 2), bigtiff=True), "stack"),
        (
            encode_tiff(np.dstack([GRAY_16] * 5), photometric="minisblack", planarconfig="contig"),
            "5 channels",
        ),
        (encode_tiff(GRAY_16)[:-9], "damaged"),
        (encode_tiff(GRAY_16, compression="lzw")[:-9], "damaged"),
        (encode_tiff(GRAY_16, tile=(16, 16))[:-400], "damaged"),
        (GRAY_FILES["png with alpha"][:-30], "damaged"),
        (COLOR_FILES["jp2"][:-30], "damaged"),
    ],
    ids=[
        "stack",
        "channels",
        "truncated",
        "truncated lzw",
        "truncated tile",
        "truncated png",
        "truncated jp2",
    ],
)
def test_unsupported_or_truncated_file_is_rejected(content, cause):
    with pytest.raises(UserError, match=cause):
        read_image(content)
