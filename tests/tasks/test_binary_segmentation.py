import numpy as np
import pytest
import torch

from medswarm.data.targets import TargetSpec
from medswarm.tasks.binary_segmentation import BinarySegmentation, MaskPostprocessing

LESION, SECOND_LESION, HOLE, ARTIFACT = (
    np.s_[2:16, 2:16],
    np.s_[20:24, 2:6],
    np.s_[6:9, 6:9],
    np.s_[20:30, 20:30],
)


def create_masks(count=20):
    """Return equal target masks and probabilities [count, 32, 32] with one lesion."""
    targets = np.zeros((count, 32, 32), np.float32)
    targets[:, *LESION] = 1
    return targets, targets.copy()


def fit_postprocessing(targets, *probabilities):
    logits = torch.from_numpy(np.stack(probabilities, 1)).logit(1e-4)[:, None, :, None]
    batches = [(logits, torch.from_numpy(targets * 255).byte())]
    return BinarySegmentation(TargetSpec("binary_mask")).fit_postprocessing(batches, [1], [])[0]


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize(
    ("region", "probability"),
    [(ARTIFACT, 1), (HOLE, 0), (np.s_[2:16, 2:8], 0.45)],
    ids=["largest", "holes", "threshold"],
)
def test_gain_on_one_image_changes_nothing(count, region, probability):
    targets, probabilities = create_masks(count)
    probabilities[0, *region] = probability
    assert fit_postprocessing(targets, probabilities) == MaskPostprocessing()


@pytest.mark.parametrize(("error_count", "expected"), [(1, "none"), (10, "horizontal")])
def test_flips_require_consistent_gain(error_count, expected):
    targets, flipped = create_masks()
    probabilities = flipped.copy()
    probabilities[:error_count, 2:16, 2:8] = 0.1
    assert fit_postprocessing(targets, probabilities, flipped).flips == expected


@pytest.mark.parametrize(
    ("region", "probability", "expected"),
    [
        (ARTIFACT, 1, {"clean_up": "largest"}),
        (HOLE, 0, {"clean_up": "fill_holes"}),
        (HOLE, 0.45, {"threshold": 0.4}),
    ],
)
def test_consistent_gain_is_selected_despite_annotation_noise(region, probability, expected):
    targets, probabilities = create_masks()
    probabilities[:10, *region] = probability
    targets[0, 31, 0] = 1
    assert fit_postprocessing(targets, probabilities) == MaskPostprocessing(**expected)


def test_largest_component_is_rejected_if_targets_have_several_lesions():
    targets, probabilities = create_masks()
    targets[:4, *SECOND_LESION] = probabilities[:4, *SECOND_LESION] = probabilities[:, *ARTIFACT] = 1
    assert fit_postprocessing(targets, probabilities).clean_up == "none"


def test_hole_filling_is_rejected_if_targets_have_holes():
    targets, probabilities = create_masks()
    targets[:4, *HOLE] = probabilities[:, *HOLE] = 0
    assert fit_postprocessing(targets, probabilities).clean_up == "none"
