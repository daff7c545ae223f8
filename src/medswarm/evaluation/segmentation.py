"""Metrics of predicted masks, and the Otsu threshold baseline."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from medswarm.errors import UserError
from medswarm.evaluation.bootstrap import check_lengths, create_mean_statistic, estimate_metrics
from medswarm.evaluation.results import TaskMetrics

METRICS = ("jaccard", "thresholded_jaccard", "dice", "accuracy", "sensitivity", "specificity", "hd95")
ISIC_THRESHOLD = 0.65  # a mask with a lower Jaccard index counts as a failure

_CROSS_KERNEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def compute_jaccard(predicted: Any, target: Any) -> Any:
    """Compute the Jaccard index [...] of bool arrays or tensors [..., H, W]. Two empty masks score 1."""
    intersection, union = (predicted & target).sum((-2, -1)), (predicted | target).sum((-2, -1))
    is_empty = union == 0
    return (intersection + is_empty) / (union + is_empty)


def score_mask(predicted: np.ndarray, target: np.ndarray) -> dict[str, float | None]:
    """Compute each of `METRICS` for two bool masks [H, W], with `hd95` in pixels.

    Two empty masks have overlap 1 and distance 0. If only one is empty, the overlap is 0 and the distance
    is the image diagonal, so an empty prediction gains nothing.
    """
    predicted, target = np.asarray(predicted, dtype=bool), np.asarray(target, dtype=bool)
    if predicted.shape != target.shape or target.ndim != 2 or not target.size:
        raise UserError(
            f"The predicted mask has shape {predicted.shape} and the target mask {target.shape}. "
            "Pass two masks of the same height and width, with no channel axis."
        )
    tp, fp, fn = (
        int(np.count_nonzero(mask)) for mask in (predicted & target, predicted > target, predicted < target)
    )
    tn, jaccard = target.size - tp - fp - fn, float(compute_jaccard(predicted, target))
    return {
        "jaccard": jaccard,
        "thresholded_jaccard": jaccard if jaccard >= ISIC_THRESHOLD else 0.0,
        "dice": 2 * tp / (2 * tp + fp + fn) if tp + fp + fn else 1.0,
        "accuracy": (tp + tn) / target.size,
        "sensitivity": tp / (tp + fn) if tp + fn else None,
        "specificity": tn / (tn + fp) if tn + fp else None,
        "hd95": _compute_hd95(predicted, target),
    }


def compute_segmentation_metrics(
    scores: Sequence[Mapping[str, float | None]], group_ids: Sequence[str], seed: int
) -> TaskMetrics:
    """Average each metric of `scores`, one `score_mask` result per image, over the images that define it."""
    check_lengths(scores=scores, group_ids=group_ids)
    means = {metric: create_mean_statistic([score[metric] for score in scores]) for metric in METRICS}
    return estimate_metrics(means, group_ids, seed)


def compute_otsu_mask(image: np.ndarray, is_dark: bool) -> np.ndarray:
    """Threshold a uint8 RGB `image` [H, W, 3], keeping the darker side if `is_dark`. Uniform gives empty."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    if gray.min() == gray.max():
        return np.zeros(gray.shape, dtype=bool)
    threshold, _ = cv2.threshold(gray, 0, 255, cv2.THRESH_OTSU)
    return gray <= int(threshold) if is_dark else gray > int(threshold)


def _compute_hd95(first: np.ndarray, second: np.ndarray) -> float:
    if not (first.any() and second.any()):
        return math.hypot(*first.shape) if first.any() or second.any() else 0.0
    # A distance transform costs the same for a speckled mask as for a smooth one; a k-d tree does not.
    left, top, width, height = cv2.boundingRect((first | second).astype(np.uint8))
    contours = [_find_contour(mask[top : top + height, left : left + width]) for mask in (first, second)]
    return max(
        float(np.percentile(_compute_distance_map(target)[source], 95))
        for source, target in (contours, contours[::-1])
    )


def _find_contour(mask: np.ndarray) -> np.ndarray:
    """Find the pixels of `mask` that are 4-adjacent to the background or the image border."""
    interior = cv2.erode(
        mask.astype(np.uint8), _CROSS_KERNEL, borderType=cv2.BORDER_CONSTANT, borderValue=(0,)
    )
    return mask & (interior == 0)


def _compute_distance_map(contour: np.ndarray) -> np.ndarray:
    distances = cv2.distanceTransform((~contour).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    # OpenCV's last digit varies between calls, but a squared distance between pixels is an integer.
    return np.sqrt(np.rint(distances.astype(float) ** 2))
