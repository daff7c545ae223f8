from io import BytesIO

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from medswarm.config.transforms import PreprocessParams
from medswarm.transforms import filters
from medswarm.transforms.preprocessing import (
    Preprocessor,
    choose_image_size,
    restore_geometry,
)

IMAGE_SIZE = (64, 48)


def create_preprocessor(**params):
    return Preprocessor(PreprocessParams(size=64, **params), IMAGE_SIZE)


def render_fundus(width, height):
    """Return an image of an off-center illuminated field with a white spot, and the spot's mask."""
    side = min(width, height)
    image = np.zeros((height, width, 3), np.uint8)
    cv2.circle(image, (width * 9 // 20, height // 2), side * 2 // 5, (150, 60, 20), -1)
    cv2.circle(image, (width * 2 // 5, height * 9 // 20), side // 5, (255, 255, 255), -1)
    return image, image[..., 2] == 255


def encode_jpeg(image, **options):
    buffer = BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=95, **options)
    return buffer.getvalue()


def compute_jaccard(first, second):
    return (first & second).sum() / (first | second).sum()


def test_image_size_has_median_aspect_ratio_unless_cropped():
    sizes = [(600, 450), (4000, 3000), (100, 900)]
    assert choose_image_size(sizes, PreprocessParams(size=192)) == (192, 144)
    assert choose_image_size([(300, 600)], PreprocessParams(size=192)) == (96, 192)
    assert choose_image_size(sizes, PreprocessParams(size=192, steps=["fundus_crop"])) == (192, 192)


def test_padding_is_centered_and_applied_after_filters():
    image = np.full((200, 100, 3), 90, np.uint8)
    expected = np.zeros((48, 64, 3), np.uint8)
    expected[:, 20:44] = 90
    assert np.array_equal(create_preprocessor(steps=["mean"]).preprocess_image(image)[0], expected)
    assert (create_preprocessor(resize="stretch").preprocess_image(image)[0] == 90).all()


def test_downscaling_averages_when_other_side_is_upscaled():
    stripes = np.zeros((10, 256, 3), np.uint8)
    stripes[:, ::4] = 200
    assert (create_preprocessor(resize="stretch").preprocess_image(stripes)[0] == 50).all()


@pytest.mark.parametrize("size", [(640, 480), (301, 703), (900, 500), (60, 50)])
@pytest.mark.parametrize("params", [{}, {"resize": "stretch"}, {"steps": ["fundus_crop"]}])
def test_image_and_mask_stay_aligned_and_geometry_is_restored(size, params):
    image, mask = render_fundus(*size)
    output, geometry = create_preprocessor(**params).preprocess_image(encode_jpeg(image))
    coverage = create_preprocessor(**params).preprocess_mask(mask.repeat(2, 0).repeat(2, 1), geometry)
    assert (output.shape, coverage.shape, coverage.dtype) == ((48, 64, 3), (48, 64), np.uint8)
    assert compute_jaccard(output[..., 2] > 137, coverage > 127) > 0.9
    for resolution in [IMAGE_SIZE, (48, 48), (160, 128)]:
        restored = restore_geometry(cv2.resize(coverage / np.float32(255), resolution), geometry)
        assert (restored.shape, restored.dtype) == (mask.shape, np.float32)
        assert compute_jaccard(restored > 0.5, mask) > 0.9


def test_crop_uses_original_coordinates_and_is_restored_as_background():
    _, geometry = create_preprocessor(steps=["fundus_crop"]).preprocess_image(
        encode_jpeg(render_fundus(1200, 800)[0])
    )
    assert geometry.crop == pytest.approx((220, 80, 641, 641), abs=16)
    assert (
        cv2.boundingRect(restore_geometry(np.ones((24, 32), np.float32), geometry).astype(np.uint8))
        == geometry.crop
    )


def test_paths_bytes_and_arrays_agree_on_rotated_image(tmp_path):
    image, _ = render_fundus(800, 600)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    path = tmp_path / "rotated.jpg"
    path.write_bytes(encode_jpeg(np.rot90(image), exif=exif))
    expected, geometry = create_preprocessor().preprocess_image(image)
    for source in (path, path.read_bytes()):
        output, actual_geometry = create_preprocessor().preprocess_image(source)
        assert actual_geometry == geometry
        assert np.abs(output.astype(int) - expected).mean() < 2


@pytest.mark.parametrize("shape", [(1, 1), (1, 500), (500, 1)])
def test_one_pixel_wide_images_are_preprocessed(shape):
    preprocessor = create_preprocessor(steps=["fundus_crop", "hair_removal", "clahe"])
    output, geometry = preprocessor.preprocess_image(np.full(shape, 200, np.uint8))
    assert output.shape == (48, 64, 3)
    coverage = preprocessor.preprocess_mask(np.ones(shape, bool), geometry)
    assert restore_geometry(coverage / np.float32(255), geometry) == pytest.approx(np.ones(shape))


@pytest.mark.parametrize("crop", [[], ["fundus_crop"]])
def test_step_images_run_from_original_to_final_output(crop):
    image, _ = render_fundus(640, 480)
    preprocessor = create_preprocessor(steps=[*crop, {"gaussian": {"sigma": 2}}, "clahe"])
    stages = dict(preprocessor.render_steps(image))
    assert list(stages) == ["original", *crop, "gaussian", "clahe"]
    assert np.array_equal(stages["original"], create_preprocessor().preprocess_image(image)[0])
    assert np.array_equal(stages["clahe"], preprocessor.preprocess_image(image)[0])
    if not crop:
        assert np.array_equal(stages["gaussian"], filters.gaussian(stages["original"], 2))


@pytest.mark.parametrize(("scaling", "expected"), [("robust_v2", 255), ("min_max_v1", 1)])
def test_scaling_applies_to_files_and_arrays(scaling, expected):
    values = np.tile(1000 + 4 * np.arange(64, dtype="u2"), (48, 1))
    values[0, 0] = 65535
    preprocessor = Preprocessor(PreprocessParams(size=64), IMAGE_SIZE, scaling)
    for source in (values, cv2.imencode(".png", values)[1].tobytes()):
        assert preprocessor.preprocess_image(source)[0][-1, -1, 0] == expected
