import numpy as np
import pytest

from medswarm.data.io.pixels import convert_to_rgb

GENERATOR = np.random.default_rng(0)
ROWS, COLUMNS = np.mgrid[:64, :64]
TISSUE = (20_000 + 2 * (ROWS + COLUMNS) + GENERATOR.integers(40, size=(64, 64))).astype("u2")


def replace_values(image, index, value):
    image = image.copy()
    image[index] = value
    return image


def scale_linearly(image):
    return np.rint((image - float(image.min())) * (255 / np.ptp(image.astype(float))))


@pytest.mark.parametrize("dtype", ["u2", "i4", "f4", "f8"])
@pytest.mark.parametrize(
    ("index", "value"),
    [
        (np.s_[0, 5], 65535),
        (np.s_[30, 30], 0),
        (np.s_[0, 62:], 41_000),
        (np.s_[9, 9], 700),
        (np.s_[4::9, 4::9], GENERATOR.integers(30_000, 65_000, (7, 7))),
        (np.s_[8, 8:40:8], [0, 65535, 50_000, 3]),
    ],
    ids=["hot", "dead", "pair in corner", "cold", "many", "mixed"],
)
def test_defective_pixels_do_not_change_other_pixels(dtype, index, value):
    damaged = replace_values(TISSUE, index, value)
    is_intact = damaged == TISSUE
    assert np.array_equal(
        convert_to_rgb(damaged.astype(dtype))[is_intact, 0], scale_linearly(TISSUE)[is_intact]
    )


def test_hot_pixel_in_one_color_channel_is_ignored():
    colors = np.dstack([TISSUE, TISSUE.T, TISSUE[::-1]])
    assert np.array_equal(
        convert_to_rgb(replace_values(colors, (0, 9, 1), 60_000))[1:], convert_to_rgb(colors)[1:]
    )


@pytest.mark.parametrize("index", [np.s_[8:10, 8:10], np.s_[8:13, 8:13], np.s_[:, 20]])
@pytest.mark.parametrize(("value", "expected"), [(65535, 255), (0, 0)])
def test_stuck_cluster_or_column_stays_distinct_and_tissue_keeps_contrast(index, value, expected):
    damaged = replace_values(TISSUE, index, value)
    gray = convert_to_rgb(damaged)[..., 0].astype(int)
    assert (gray[index] == expected).all()
    assert np.ptp(gray[damaged == TISSUE]) > 200 and abs(gray[damaged == TISSUE] - expected).min() > 40


SPOT = np.exp(-((ROWS - 20) ** 2 + (COLUMNS - 30) ** 2) / 2)
CLEAN_IMAGES = {
    "tissue": TISSUE,
    "2 x 2 structure": replace_values(TISSUE, np.s_[8:10, 8:10], 24_000),
    "thin line": replace_values(TISSUE, np.s_[8, 8:30], 24_000),
    "blurred spot": (TISSUE + 5000 * SPOT).astype("u2"),
    "saturated spot": (TISSUE + 90_000 * SPOT).clip(0, 65535).astype("u2"),
    "points on zero": replace_values(0 * TISSUE, np.s_[5, 5:60:20], [300, 1000, 40_000]),
    "points and blob": replace_values(
        np.pad(TISSUE[:4, :4] // 100, 30), np.s_[5, 5:60:20], [900, 1000, 4000]
    ),
    "zero background": np.pad(TISSUE, 8),
    "heavy tail": np.exp(GENERATOR.normal(0, 1, (16, 16))).repeat(4, 0).repeat(4, 1),
}


@pytest.mark.parametrize("image", CLEAN_IMAGES.values(), ids=CLEAN_IMAGES)
def test_small_structures_and_sparse_images_keep_full_range(image):
    assert np.array_equal(convert_to_rgb(image)[..., 0], scale_linearly(image))


def test_legacy_scaling_includes_hot_pixels():
    damaged = replace_values(TISSUE, (0, 0), 65535)
    assert np.array_equal(convert_to_rgb(damaged, "min_max_v1")[..., 0], scale_linearly(damaged))
