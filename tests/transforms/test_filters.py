import colorsys

import cv2
import numpy as np
import pytest
from scipy import ndimage, signal

from medswarm.config.transforms import STEPS, HairRemoval
from medswarm.transforms import filters

NOISE = np.random.default_rng(0).integers(0, 256, (20, 26, 3), dtype=np.uint8)
SKIN = (220, 170, 150)


def create_uniform_image(color, height=144, width=192):
    return np.full((height, width, 3), color, np.uint8)


def compute_absolute_error(first, second):
    return np.abs(first.astype(float) - second)


@pytest.mark.parametrize("name", [name for name in STEPS if name != "fundus_crop"])
@pytest.mark.parametrize(
    "image",
    [NOISE, NOISE[:1, :9], NOISE[:1, :1], create_uniform_image(0, 8, 8), create_uniform_image(255, 8, 8)],
)
@pytest.mark.filterwarnings("error")
def test_filter_preserves_shape_dtype_and_input(name, image):
    input_image = image.copy()
    result = filters.FILTERS[name](input_image, **dict(STEPS[name]()))
    assert (result.shape, result.dtype) == (image.shape, np.uint8)
    assert np.array_equal(input_image, image)


def test_smoothing_matches_scipy():
    exact = NOISE.astype(float)
    gaussian = ndimage.gaussian_filter(exact, (1.5, 1.5, 0), mode="mirror")
    assert compute_absolute_error(filters.gaussian(NOISE, 1.5), gaussian).max() < 1.5
    assert (
        compute_absolute_error(
            filters.mean(NOISE, 5), ndimage.uniform_filter(exact, (5, 5, 1), mode="mirror")
        ).max()
        < 1
    )
    assert np.array_equal(filters.median(NOISE, 5), ndimage.median_filter(NOISE, (5, 5, 1), mode="nearest"))


@pytest.mark.parametrize("noise", [None, 60.0])
def test_adaptive_noise_matches_scipy_wiener(noise):
    image = NOISE // np.array([1, 2, 8], np.uint8)  # each channel has its own noise level
    result = filters.adaptive_noise(image, 5, noise)
    for channel in range(3):
        plane = image[..., channel].astype(float)
        variance = noise**2 if noise else ndimage.generic_filter(plane, np.var, 5, mode="mirror").mean()
        expected = signal.wiener(np.pad(plane, 2, "reflect"), 5, variance)[2:-2, 2:-2]
        assert compute_absolute_error(result[..., channel], expected).max() < 0.51


def test_adaptive_median_matches_reference_loop():
    impulses = np.random.default_rng(1).random(NOISE.shape)
    image = np.where(impulses < 0.4, 0, np.where(impulses > 0.8, 255, NOISE))
    padded = np.pad(image, ((3, 3), (3, 3), (0, 0)), "edge")
    expected = np.empty_like(image)
    for (y, x, channel), pixel in np.ndenumerate(image):
        for radius in (1, 2, 3):
            window = np.sort(
                padded[y + 3 - radius : y + 4 + radius, x + 3 - radius : x + 4 + radius, channel], None
            )
            value = window[len(window) // 2]
            if window[0] < value < window[-1]:
                value = pixel if window[0] < pixel < window[-1] else value
                break
        expected[y, x, channel] = value
    assert np.array_equal(filters.adaptive_median(image, 7), expected)


@pytest.mark.parametrize("width", [128, 192, 512])
def test_hair_removal_preserves_lesion_and_dots(width):
    def to_pixels(*fractions):
        return tuple(round(fraction * width) for fraction in fractions)

    hairless = create_uniform_image(SKIN, width * 3 // 4, width)
    cv2.circle(hairless, to_pixels(0.5, 0.4), *to_pixels(0.2), (140, 90, 70), -1)
    cv2.circle(hairless, to_pixels(0.5, 0.5), *to_pixels(0.008), (40, 20, 20), -1)
    hairy = hairless.copy()
    cv2.line(hairy, to_pixels(0.05, 0.1), to_pixels(0.95, 0.45), (30, 20, 20), 1, cv2.LINE_AA)
    cv2.ellipse(hairy, to_pixels(0.5, 0.4), to_pixels(0.42, 0.32), 0, 40, 140, (30, 20, 20), 1, cv2.LINE_AA)
    arguments = dict(HairRemoval())
    assert np.array_equal(filters.hair_removal(hairless, **arguments), hairless)
    residual = compute_absolute_error(filters.hair_removal(hairy, **arguments), hairless)
    assert residual.sum() < 0.1 * compute_absolute_error(hairy, hairless).sum()


def test_hair_removal_preserves_skin_between_highlights():
    image = create_uniform_image(SKIN)
    image[40:100, 40:140:4] = 255
    assert np.array_equal(filters.hair_removal(image, **dict(HairRemoval())), image)


def test_clahe_equalizes_lightness_up_to_clip_limit():
    low_contrast = create_uniform_image(np.random.default_rng(0).integers(110, 130, (144, 192, 1)))
    unclipped, clipped = filters.clahe(low_contrast, 40, 1), filters.clahe(low_contrast, 2, 1)
    lightness = cv2.cvtColor(low_contrast, cv2.COLOR_RGB2LAB)[..., 0]
    equalized = 255 * np.bincount(lightness.ravel()).cumsum()[lightness] / lightness.size
    assert compute_absolute_error(cv2.cvtColor(unclipped, cv2.COLOR_RGB2LAB)[..., 0], equalized).max() < 2
    assert (
        2 < clipped.std() / low_contrast.std() < 3.2
    )  # a slope of the clip, plus nearly 1 from the spread excess
    assert np.ptp(unclipped, axis=2).max() <= 1


def test_color_constancy_matches_shades_of_gray():
    tinted = (NOISE * [0.9, 0.6, 0.5]).astype(np.uint8)
    illuminant = np.linalg.norm(tinted.reshape(-1, 3).astype(float), 6, axis=0)
    expected = tinted / (np.sqrt(3) * illuminant / np.linalg.norm(illuminant))
    assert compute_absolute_error(filters.colour_constancy(tinted, 6), expected).max() < 1


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        ("grey", [124] * 3),
        ("green", [100] * 3),
        ("hsv", np.multiply(colorsys.rgb_to_hsv(200 / 255, 100 / 255, 50 / 255), 255)),
        ("lab", [53.6 * 2.55, 128 + 36.3, 128 + 45.4]),
        ("ycrcb", [124.2, 128 + 0.713 * (200 - 124.2), 128 + 0.564 * (50 - 124.2)]),
    ],
)
def test_color_space_conversion_assumes_rgb_input(space, expected):
    assert filters.colour_space(create_uniform_image((200, 100, 50), 1, 1), space)[0, 0] == pytest.approx(
        expected, abs=1
    )


def test_fundus_crop_finds_dim_field_and_excludes_text():
    image = cv2.circle(create_uniform_image(4), (100, 70), 60, (50, 20, 5), -1)
    image[2:10, 2:30] = 255
    assert filters.fundus_crop(image, 0.1) == pytest.approx((40, 10, 121, 121), abs=2)


@pytest.mark.parametrize(
    "image",
    [
        create_uniform_image(0),
        create_uniform_image(SKIN),
        cv2.circle(create_uniform_image(0), (90, 70), 9, SKIN, -1),
    ],
)
def test_fundus_crop_keeps_full_image_without_field(image):
    assert filters.fundus_crop(image, 0.1) == (0, 0, 192, 144)
