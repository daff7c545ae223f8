from io import BytesIO

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from medswarm.data.io.images import convert_to_rgb, read_image, read_reduced_image
from medswarm.errors import UserError

COLORS = np.array([[[200, 30, 10], [10, 180, 60], [20, 40, 220]], [[0, 0, 0], [128] * 3, [255] * 3]], "u1")
IMAGE = COLORS.repeat(32, axis=0).repeat(32, axis=1)
STEPS = np.array([[0, 1, 2], [3, 4, 5]])


def encode_image(image, image_format="PNG", **options):
    file = BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, image_format, **options)
    return file.getvalue()


def get_block_centers(pixels):
    return pixels[16::32, 16::32].astype(int)


@pytest.mark.parametrize(
    ("image_format", "mode"),
    [("JPEG", "RGB"), ("JPEG", "CMYK"), ("TIFF", "CMYK"), ("BMP", "RGB"), ("WEBP", "RGB"), ("PNG", "RGBA")],
)
def test_formats_and_modes_give_equal_colors(image_format, mode):
    pixels = read_image(encode_image(Image.fromarray(IMAGE).convert(mode), image_format))
    assert pixels.dtype == np.uint8 and pixels.shape == IMAGE.shape and pixels.flags.writeable
    assert np.abs(get_block_centers(pixels) - COLORS).max() <= 4


def test_palette_is_applied_and_extension_is_ignored(tmp_path):
    path = tmp_path / "naevus é [1].JPG"
    path.write_bytes(encode_image(Image.fromarray(IMAGE).quantize(6)))
    assert np.array_equal(read_image(str(path)), IMAGE)


def test_8_bit_gray_is_not_stretched():
    assert np.array_equal(read_image(encode_image(STEPS.astype("u1") + 50)), np.dstack([STEPS + 50] * 3))


@pytest.mark.parametrize(
    ("values", "image_format"),
    [
        ((STEPS * 819).astype("<u2"), "PNG"),
        ((STEPS * 819 + 300).astype(">u2"), "TIFF"),
        ((STEPS * 400 - 1000).astype("i4"), "TIFF"),
        ((STEPS / 10 - 0.2).astype("f4"), "TIFF"),
    ],
)
def test_high_bit_depth_images_use_full_range(values, image_format):
    assert np.array_equal(read_image(encode_image(values, image_format))[..., 0], STEPS * 51)
    assert np.array_equal(convert_to_rgb(values)[..., 2], STEPS * 51)


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_12_bit_color_keeps_low_bits(suffix):
    content = cv2.imencode(suffix, IMAGE[..., ::-1].astype("u2") * 16)[1].tobytes()
    assert np.array_equal(read_image(content), IMAGE)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_reads_float_color_tiff(dtype):
    content = cv2.imencode(".tiff", (IMAGE[..., ::-1] / 255).astype(dtype), [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    assert np.array_equal(read_image(content[1].tobytes()), IMAGE)


def test_color_image_in_wider_type_keeps_colors():
    dim = IMAGE // 2 + 20
    for array in (dim / 255, dim.astype(float), dim.astype(int)):
        assert np.array_equal(convert_to_rgb(array), dim)


def test_transparent_pixels_are_black_and_nan_does_not_set_range():
    assert convert_to_rgb(np.array([[[90, 255], [90, 0]]], "u1"))[0, :, 0].tolist() == [90, 0]
    assert convert_to_rgb(np.array([[np.nan, 2, 7, np.inf, 3]]))[0, :, 0].tolist() == [0, 0, 255, 255, 51]


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_rotation_is_applied(image_format):
    exif = Image.Exif()
    exif[274] = 6
    content = encode_image(np.rot90(IMAGE), image_format, exif=exif)
    assert np.abs(get_block_centers(read_image(content)) - COLORS).max() <= 4
    assert read_reduced_image(content, 20)[1] == (96, 64)


@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_agrees_with_pillow(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    content = encode_image(IMAGE, exif=exif)
    assert np.array_equal(read_image(content), ImageOps.exif_transpose(Image.open(BytesIO(content))))


@pytest.mark.parametrize(("min_long_side", "shape"), [(24, (16, 24)), (25, (32, 48)), (500, (64, 96))])
def test_reduced_jpeg_keeps_minimum_long_side(min_long_side, shape):
    pixels, size = read_reduced_image(encode_image(IMAGE, "JPEG"), min_long_side)
    assert (pixels.shape[:2], size) == (shape, (96, 64))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9500, 60000])
def test_pixel_limit_is_enforced_from_header(side):
    content = bytearray(encode_image(IMAGE, "BMP"))
    content[18:26] = np.array([side, side], "<i4").tobytes()
    with pytest.raises(UserError, match="limit is 80 megapixels"):
        read_image(bytes(content))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not a JPEG"),
        (encode_image(IMAGE, "JPEG")[:-150], "damaged"),
        (encode_image(IMAGE, "TIFF", save_all=True, append_images=[Image.fromarray(IMAGE)]), "stack"),
        (None, "No such file"),
    ],
    ids=["empty", "html", "truncated", "stack", "missing"],
)
def test_error_names_file_and_cause(tmp_path, content, cause):
    path = tmp_path / "a.jpg"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(UserError, match=rf"a\.jpg: .*{cause}"):
        read_image(path)


@pytest.mark.parametrize("array", [np.zeros((3, 20, 20)), np.zeros(5), np.zeros((0, 4)), np.array([["a"]])])
def test_rejects_array_that_is_not_an_image(array):
    with pytest.raises(UserError, match="not an image"):
        convert_to_rgb(array)


def test_rotated_image_reduced_to_square_keeps_upright_size():
    exif, file = Image.Exif(), BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (256, 252)).save(file, "JPEG", exif=exif)
    pixels, size = read_reduced_image(file.getvalue(), 20)
    assert (pixels.shape, size) == ((32, 32, 3), (252, 256))
