import numpy as np
import pytest
import torch
from PIL import Image

from medswarm.config.transforms import AugmentParams
from medswarm.data.samplers import compute_sampling_weights
from medswarm.transforms.augmentation import augment_batch, crop_randomly, to_input_tensor

SHAPE = (32, 64)
NOISE = torch.randint(256, (32, *SHAPE, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
GEOMETRIC = {
    "flip_horizontal": True,
    "flip_vertical": True,
    "rotation": 180,
    "scale": (0.7, 1.4),
    "shear": 20,
    "shift": 0.2,
}
PHOTOMETRIC = {"brightness": 0.3, "contrast": 0.3, "colour": 0.3}
ALL_TRANSFORMS = GEOMETRIC | PHOTOMETRIC | {"erasing": 0.5, "vignette": 0.5}
DISABLED = dict.fromkeys(ALL_TRANSFORMS, 0) | {"scale": (1, 1)}
Y, X = np.indices(SHAPE) - np.array([15.5, 31.5])[:, None, None]


def augment_with_policy(images, masks=None, shape=SHAPE, seed=0, **policy):
    return augment_batch(
        images, masks, shape, AugmentParams(**DISABLED | policy), torch.Generator().manual_seed(seed)
    )


def measure_warped_bar(**policy):
    """Warp a 16 x 4 bar 32 times; return its center x and y, its side lengths and its angle in degrees."""
    masks = torch.from_numpy((abs(X) < 8) & (abs(Y) < 2)).expand(32, *SHAPE).byte() * 255
    rows = []
    points = np.stack([X.ravel(), Y.ravel()])
    central = np.hypot(*points) < 27  # the corners may show a reflected bar
    for weights in augment_with_policy(NOISE, masks, **policy)[1].flatten(1).numpy() * central:
        covariance = np.cov(points, aweights=weights, bias=True)
        tilt = np.degrees(np.arctan2(2 * covariance[0, 1], covariance[0, 0] - covariance[1, 1]) / 2)
        sides = np.sqrt(12 * np.linalg.eigvalsh(covariance))
        rows.append([*np.average(points, 1, weights), *sides[::-1], tilt])
    return np.transpose(rows)


def test_input_tensor_matches_pillow_resize():
    inputs = to_input_tensor(NOISE[:2], (12, 20))
    expected = np.asarray(Image.fromarray(NOISE[1].numpy()).resize((20, 12), Image.Resampling.BILINEAR))
    assert inputs.is_contiguous(memory_format=torch.channels_last)
    assert inputs[1].permute(1, 2, 0).numpy() * 255 == pytest.approx(expected, abs=1.01)


@pytest.mark.parametrize("shape", [SHAPE, (12, 20), (48, 80)])
def test_disabled_policy_is_identity(shape):
    inputs, targets = augment_with_policy(NOISE, NOISE[..., 0], shape)
    assert torch.equal(inputs, to_input_tensor(NOISE, shape))
    assert torch.allclose(targets, inputs[:, :1], atol=1.01 / 255)


@pytest.mark.parametrize("name", ALL_TRANSFORMS)
def test_each_transform_is_sampled_per_image(name):
    images = NOISE[:1].repeat(16, 1, 1, 1)
    inputs, targets = augment_with_policy(images, **{name: ALL_TRANSFORMS[name]})
    assert targets is None
    assert (inputs - inputs[0]).abs().max() > 0.05
    assert (inputs.shape, inputs.dtype) == ((16, 3, *SHAPE), torch.float32)
    assert inputs.is_contiguous(memory_format=torch.channels_last)
    assert 0 <= inputs.min() <= inputs.max() <= 1
    assert (images == NOISE[0]).all()


def test_masks_follow_geometric_transforms_only():
    inputs, targets = augment_with_policy(NOISE, NOISE[..., 0], **GEOMETRIC)
    assert torch.allclose(targets, inputs[:, :1], atol=1e-5)
    assert torch.equal(augment_with_policy(NOISE, NOISE[..., 0], **GEOMETRIC, **PHOTOMETRIC)[1], targets)


@pytest.mark.parametrize(("name", "axis"), [("flip_horizontal", 3), ("flip_vertical", 2)])
def test_flips_about_half_of_images(name, axis):
    inputs, original = augment_with_policy(NOISE, **{name: True})[0], to_input_tensor(NOISE, SHAPE)
    is_unchanged, flipped = (
        (inputs - other).abs().amax((1, 2, 3)) < 1e-4 for other in (original, original.flip(axis))
    )
    assert (is_unchanged ^ flipped).all()
    assert 8 <= flipped.sum() <= 24


@pytest.mark.parametrize(("moved", "min_count", "max_count"), [(0, 32, 32), (0.5, 9, 23), (1, 0, 0)])
def test_unwarped_images_keep_their_pixels(moved, min_count, max_count):
    inputs = augment_with_policy(NOISE, rotation=30, scale=(0.5, 2), shear=20, shift=0.2, moved=moved)[0]
    is_unchanged = (inputs - to_input_tensor(NOISE, SHAPE)).abs().amax((1, 2, 3)) < 1e-4
    assert min_count <= is_unchanged.sum() <= max_count


def test_rotation_preserves_shapes_in_wide_image():
    _, _, long, short, tilt = measure_warped_bar(rotation=60)
    assert long == pytest.approx(16, abs=0.3)
    assert short == pytest.approx(4, abs=0.3)
    assert -60.5 < tilt.min() < -45 and 45 < tilt.max() < 60.5


def test_zoom_and_shift_cover_their_ranges():
    zoom = measure_warped_bar(scale=(1.2, 2))[2] / 16
    assert 1.19 < zoom.min() < 1.35 and 1.8 < zoom.max() < 2.02
    x, y, *_ = measure_warped_bar(shift=0.25)
    assert 12 < abs(x).max() <= 16 and 6 < abs(y).max() <= 8


def test_color_jitter_keeps_gray_images_gray():
    inputs, _ = augment_with_policy(NOISE[..., :1].expand(-1, -1, -1, 3), **PHOTOMETRIC)
    assert inputs.std(1).max() < 1e-5


def test_contrast_preserves_mean_and_brightness_scales_it():
    images = NOISE // 4 + 64
    before = to_input_tensor(images, SHAPE).mean((1, 2, 3))
    assert torch.allclose(augment_with_policy(images, contrast=0.5)[0].mean((1, 2, 3)), before, atol=1e-5)
    assert (
        0.4 < (augment_with_policy(images, brightness=0.5)[0].mean((1, 2, 3)) / before - 1).abs().max() <= 0.5
    )


def test_occluded_pixels_become_background():
    white = torch.full_like(NOISE, 255)
    inputs, targets = augment_with_policy(white, white[..., 0], erasing=0.5)
    assert torch.equal(targets, (inputs[:, :1] == 1).float())
    assert 8 <= (targets.amin((1, 2, 3)) == 0).sum() <= 24
    inputs, targets = augment_with_policy(white, white[..., 0], vignette=1)
    assert torch.equal(targets, (inputs[:, :1] > 0.1).float())
    assert (inputs[..., 0, 0] < 0.9).all() and (inputs[..., 8:24, 16:48] == 1).all()


def test_randomness_comes_only_from_generator():
    state = torch.get_rng_state()
    first = augment_with_policy(NOISE, **ALL_TRANSFORMS)[0]
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(first, augment_with_policy(NOISE, **ALL_TRANSFORMS)[0])
    assert not torch.equal(first, augment_with_policy(NOISE, seed=1, **ALL_TRANSFORMS)[0])


def test_augmentation_does_not_synchronize_with_device():
    images = NOISE.to("meta")  # it holds no values, so reading one, or mixing in a CPU tensor, raises
    inputs, targets = augment_with_policy(images, images[..., 0], (12, 20), **ALL_TRANSFORMS)
    assert inputs.is_meta and targets.shape == (32, 1, 12, 20)


@pytest.mark.parametrize(
    ("balance", "expected"), [(0, [0.9, 0, 0.1]), (0.5, [0.75, 0, 0.25]), (1, [0.5, 0, 0.5])]
)
def test_sampling_weights_follow_balance(balance, expected):
    assert compute_sampling_weights([90, 0, 10], balance) == pytest.approx(expected)


def test_random_crops_are_exact_and_cover_all_offsets():
    image = torch.arange(2 * 5 * 6.0).view(1, 2, 5, 6)
    crops = crop_randomly(image.repeat(200, 1, 1, 1), (4, 4), np.random.default_rng(0))
    corners = [divmod(int(crop[0, 0, 0]), 6) for crop in crops]
    assert set(corners) == {(top, left) for top in range(2) for left in range(3)}
    for crop, (top, left) in zip(crops, corners, strict=True):
        assert torch.equal(crop, image[0, :, top : top + 4, left : left + 4])
