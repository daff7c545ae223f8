import json

import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.distance import cdist
from sklearn import metrics

from medswarm.errors import UserError
from medswarm.evaluation.segmentation import (
    METRICS,
    compute_jaccard,
    compute_otsu_mask,
    compute_segmentation_metrics,
    score_mask,
)

EMPTY, FULL = np.zeros((3, 4), dtype=bool), np.ones((3, 4), dtype=bool)


def create_blobs(seed, margin):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(40, 55)), 4)
    return np.pad(field > np.quantile(field, 0.7), margin)


@pytest.mark.parametrize(("seed", "margin"), [(0, 0), (1, 0), (2, 6)])
def test_scores_match_scikit_learn_and_brute_force_distances(seed, margin):
    predicted, target = create_blobs(seed, margin).T, create_blobs(seed + 10, margin).T
    pixels = target.ravel(), predicted.ravel()
    distances = cdist(*(np.argwhere(mask & ~ndimage.binary_erosion(mask)) for mask in (predicted, target)))
    assert score_mask(predicted, target) == pytest.approx(
        {
            "jaccard": metrics.jaccard_score(*pixels),
            "thresholded_jaccard": 0,
            "dice": metrics.f1_score(*pixels),
            "accuracy": metrics.accuracy_score(*pixels),
            "sensitivity": metrics.recall_score(*pixels),
            "specificity": metrics.recall_score(*pixels, pos_label=False),
            "hd95": max(np.percentile(distances.min(axis=axis), 95) for axis in (0, 1)),
        }
    )


@pytest.mark.parametrize(("pixels", "expected"), [(64, 0), (65, 0.65)])
def test_jaccard_below_isic_threshold_scores_zero(pixels, expected):
    assert score_mask(np.arange(100)[None] < pixels, np.ones((1, 100)))["thresholded_jaccard"] == expected


@pytest.mark.parametrize(
    ("predicted", "target", "expected"),
    [
        (EMPTY, EMPTY, (1, 1, 1, 1, None, 1, 0)),
        (EMPTY, FULL, (0, 0, 0, 0, 0, None, 5)),
        (FULL, EMPTY, (0, 0, 0, 0, None, 0, 5)),
        (FULL, FULL, (1, 1, 1, 1, 1, None, 0)),
    ],
)
def test_empty_masks_have_defined_scores(predicted, target, expected):
    assert score_mask(predicted, target) == dict(zip(METRICS, expected, strict=True))


def test_masks_of_different_shapes_are_rejected():
    with pytest.raises(UserError, match=r"\(1, 4\).*\(3, 4\)"):
        score_mask(FULL[:1], FULL)


def test_metrics_are_averaged_per_image_and_serialize():
    scores = [score_mask(EMPTY, EMPTY), score_mask(FULL, EMPTY)]
    summary = json.loads(
        json.dumps(compute_segmentation_metrics(scores, ["a", "b"], 0).to_json(), allow_nan=False)
    )
    assert [summary[key] for key in ("jaccard", "hd95", "sensitivity", "images")] == [0.5, 2.5, None, 2]
    assert summary["intervals"]["jaccard"] == pytest.approx([0, 1], abs=0.01)
    assert compute_segmentation_metrics([], [], 0)["jaccard"].value is None


def test_otsu_mask_has_requested_polarity():
    lesion = create_blobs(0, 0)
    noise = np.random.default_rng(0).integers(30, size=(*lesion.shape, 3))
    image = (np.where(lesion, 60, 180)[..., None] + noise).astype(np.uint8)
    assert (compute_otsu_mask(image, is_dark=True) == lesion).all()
    assert (compute_otsu_mask(image, is_dark=False) == ~lesion).all()
    assert not compute_otsu_mask(np.zeros_like(image), is_dark=True).any()


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
def test_jaccard_is_computed_per_mask_for_arrays_and_tensors(convert):
    predicted, target = np.stack([EMPTY, EMPTY, np.eye(3, 4, dtype=bool)]), np.stack([EMPTY, FULL, FULL])
    assert compute_jaccard(convert(predicted), convert(target)).tolist() == [1, 0, 0.25]
