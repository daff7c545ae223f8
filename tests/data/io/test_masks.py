from io import BytesIO

import cv2
import numpy as np
import pytest
from PIL import Image

from medswarm.data.io.images import read_mask, resize_mask
from medswarm.errors import UserError

ROWS, COLUMNS = np.mgrid[:96, :128]
DISC = (ROWS - 40) ** 2 + (COLUMNS - 45) ** 2 < 28**2
SQUARE = (abs(ROWS - 70) < 17) & (abs(COLUMNS - 100) < 17)
GRAY = DISC.astype("u1") * 255


def encode_image(image, image_format="PNG", **options):
    file = BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, image_format, **options)
    return file.getvalue()


def render_mask(*colors):
    """Fill the background, the disc and, with a third color, the square."""
    return np.array(colors, "u1")[DISC + 2 * SQUARE * (len(colors) > 2)]


def create_palette_image(indices, *colors):
    image = Image.fromarray(indices.astype("u1"))
    image.putpalette(np.ravel(colors).tolist())
    return image


EXACT = {
    "0/1": encode_image(DISC.astype("u1")),
    "0/255": encode_image(GRAY),
    "1/2": encode_image(DISC.astype("u1") + 1),
    "1-bit": encode_image(DISC),
    "16-bit": encode_image(DISC.astype("u2") * 65535),
    "float": encode_image(DISC.astype("f4"), "TIFF"),
    "rgb": encode_image(render_mask((0, 0, 0), (255, 255, 255)), "BMP"),
    "dark blue": encode_image(render_mask((0, 0, 0), (0, 0, 90))),
    "red on white": encode_image(render_mask((255, 255, 255), (255, 0, 0))),
    "viridis": encode_image(render_mask((68, 1, 84), (253, 231, 37))),
    "opaque": encode_image(render_mask((0, 0, 0, 255), (255, 255, 255, 255))),
    "black on transparent": encode_image(render_mask((255, 255, 255, 0), (0, 0, 0, 255))),
    "palette": encode_image(create_palette_image(DISC, (0, 0, 0), (128, 0, 0))),
    "palette, white first": encode_image(create_palette_image(~DISC, (255, 255, 255), (0, 0, 0))),
    "palette, transparent": encode_image(
        create_palette_image(DISC, (255, 255, 255), (0, 0, 0)), transparency=0
    ),
    "lossless webp": encode_image(DISC.astype("u1"), "WEBP", lossless=True),
}
SOFT = {
    "jpeg": encode_image(GRAY, "JPEG", quality=40),
    "red jpeg": encode_image(render_mask((0, 0, 0), (255, 0, 0)), "JPEG"),
    "jpeg saved again as png": encode_image(Image.open(BytesIO(encode_image(GRAY, "JPEG")))),
    "webp": encode_image(GRAY, "WEBP"),
    "blurred": encode_image(cv2.GaussianBlur(GRAY, (0, 0), 3)),
    "blurred float": encode_image(cv2.GaussianBlur(DISC.astype("f4"), (0, 0), 1), "TIFF"),
    "five levels": encode_image(cv2.blur(GRAY, (2, 2))),
    "rim": encode_image(np.maximum(GRAY, cv2.dilate(GRAY, np.ones((3, 3))) // 2)),
    "lanczos": encode_image(Image.fromarray(GRAY.repeat(3, 0).repeat(3, 1)).resize((128, 96), Image.LANCZOS)),
}


@pytest.mark.parametrize("encoding", EXACT)
def test_two_valued_masks_are_read_exactly(encoding):
    mask = read_mask(EXACT[encoding])
    assert mask.dtype == bool and np.array_equal(mask, DISC)


@pytest.mark.parametrize("encoding", SOFT)
def test_soft_edges_are_thresholded_at_midpoint(encoding):
    assert np.count_nonzero(read_mask(SOFT[encoding]) != DISC) < 0.05 * DISC.sum()


@pytest.mark.parametrize(("value", "expected"), [(0, False), (1, True), (255, True)])
def test_uniform_mask_is_foreground_unless_zero(value, expected):
    assert (read_mask(encode_image(np.full((8, 8), value, "u1"))) == expected).all()


@pytest.mark.parametrize(
    ("content", "values", "square"),
    [
        (encode_image(render_mask(0, 1, 2)), "0, 1, 2", [2]),
        (encode_image(render_mask(0, 1, 255)), "0, 1, 255", ["255"]),
        (encode_image(render_mask(0, 255, 128)), "0, 128, 255", [128]),
        (encode_image(render_mask(0, 255, 128), "JPEG"), "0, 128, 255", [128]),
        (encode_image(cv2.GaussianBlur(render_mask(0, 255, 128), (3, 3), 0.4)), "0, 128, 255", [128]),
        (encode_image(render_mask((0, 0, 0), (0, 255, 0), (255, 0, 0))), "'#00ff00', '#ff0000'", ["red"]),
        (
            encode_image(create_palette_image(DISC + 2 * SQUARE, (0, 0, 0), (128, 0, 0), (0, 128, 0))),
            "'#008000'",
            [2],
        ),
    ],
    ids=["small", "small and 255", "gray", "jpeg", "smoothed", "color", "palette"],
)
def test_multiple_classes_require_explicit_foreground(content, values, square):
    with pytest.raises(UserError, match=rf"3 classes.*{values}.*data\.foreground"):
        read_mask(content)
    assert np.count_nonzero(read_mask(content, square) != SQUARE) < 0.05 * SQUARE.sum()


def test_explicit_foreground_can_be_black_multiple_or_absent():
    assert np.array_equal(read_mask(encode_image(GRAY), [0]), ~DISC)
    assert np.array_equal(read_mask(encode_image(render_mask(0, 1, 2)), [1, 2]), DISC | SQUARE)
    assert not read_mask(encode_image(DISC.astype("u1")), [2]).any()
    with pytest.raises(UserError, match="'tumor' is neither"):
        read_mask(encode_image(GRAY), ["tumor"])


def test_resize_requires_equal_aspect_ratio():
    assert np.array_equal(resize_mask(DISC.repeat(3, 0).repeat(3, 1), (128, 96)), DISC)
    assert resize_mask(DISC, (43, 32)).shape == (32, 43)
    assert resize_mask(DISC, (512, 384)).mean() == pytest.approx(DISC.mean(), rel=0.01)
    with pytest.raises(UserError, match="128 x 96 and its image 128 x 128"):
        resize_mask(DISC, (128, 128))
    with pytest.raises(UserError, match="rotated by 90"):
        resize_mask(DISC, (96, 128))


def test_blank_palette_uses_class_indices(tmp_path):
    box = np.pad(np.ones((8, 8), "u1"), 4)
    image = Image.fromarray(box)
    image.putpalette([0] * 768)
    image.save(tmp_path / "mask.png")
    assert np.array_equal(read_mask(tmp_path / "mask.png"), box)


def test_jpeg_ringing_adds_no_classes(tmp_path):
    box = np.pad(np.full((16, 16), 255, "u1"), 8)
    with_ringing = box.copy()
    with_ringing[6, 9], with_ringing[9, 9] = 1, 254
    Image.fromarray(with_ringing).save(tmp_path / "mask.png")
    assert np.array_equal(read_mask(tmp_path / "mask.png"), box > 0)


def test_rejects_photograph_as_mask(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(256, size=(32, 32), dtype="u1")).save(
        tmp_path / "a.png"
    )
    with pytest.raises(UserError, match="looks like a photo"):
        read_mask(tmp_path / "a.png")
