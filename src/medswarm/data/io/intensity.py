"""The range of values that an image deeper than 8 bits maps to 0..255."""

from functools import reduce
from typing import Literal

import cv2
import numpy as np

# Model cards store these names. A change to the mapping of any file's values needs a new version.
IntensityScaling = Literal["min_max_v1", "robust_v2"]
LEGACY_SCALING: IntensityScaling = "min_max_v1"  # releases up to 0.3.0
DEFAULT_SCALING: IntensityScaling = "robust_v2"

_MAX_DEFECT_FRACTION = 0.05
_MIN_STRUCTURE_AREA = 4  # in pixels; a smaller connected region of outliers is a sensor defect
_STRUCTURE_MARGIN = 0.25  # the fraction of the range that separates a saturated region from the rest
_SATURATION_VALUES = frozenset([0, -(2**15), *(2**bits - 1 for bits in range(10, 33))])


def compute_robust_range(values: np.ndarray, is_valid: np.ndarray) -> tuple[float, float]:
    """Return the minimum and maximum of `values` (H x W x C) where `is_valid`, without sensor defects.

    An image without hot, dead or stuck pixels keeps its exact minimum and maximum.
    """
    saturated = {
        value: is_value
        for value in set(compute_range(values, is_valid)) & _SATURATION_VALUES
        if np.count_nonzero(is_value := is_valid & (values == value)) <= _MAX_DEFECT_FRACTION * is_valid.sum()
    }
    is_saturated = reduce(np.logical_or, saturated.values(), np.zeros_like(is_valid))
    is_valid = is_valid & ~is_saturated
    low, high = compute_range(values, is_valid & ~_find_spikes(values, is_valid, is_saturated))
    bounds, span = [low, high], high - low
    for value, is_value in saturated.items():
        # Optical blur surrounds a real saturated structure with intermediate values, so it leaves no gap.
        if not span or low - span <= value <= high + span:
            bounds.append(value)
        elif _find_structures(is_value).any():
            bounds.append(min(max(value, low - _STRUCTURE_MARGIN * span), high + _STRUCTURE_MARGIN * span))
    return min(bounds), max(bounds)


def compute_range(values: np.ndarray, is_valid: np.ndarray) -> tuple[float, float]:
    """Return the minimum and maximum of `values` where `is_valid`, which has the same shape."""
    selected = values if is_valid.all() else values[is_valid]
    return float(selected.min()), float(selected.max())


def _find_spikes(values: np.ndarray, is_valid: np.ndarray, is_saturated: np.ndarray) -> np.ndarray:
    """Mark isolated pixels that lie outside the median-filtered image's range by more than its width."""
    center = np.median(values[is_valid][::97])
    with np.errstate(over="ignore"):
        centered = np.where(is_valid, values - np.float64(center), 0).astype(np.float32)
    filtered = cv2.medianBlur(cv2.copyMakeBorder(centered, 1, 1, 1, 1, cv2.BORDER_REFLECT_101), 3)[1:-1, 1:-1]
    low, high = filtered.min(), filtered.max()
    is_spike = (centered < 2 * low - high) | (centered > 2 * high - low)
    if is_spike.any():
        is_spike &= ~_find_structures(is_spike | is_saturated)
    # In a sparse image, isolated pixels are a large fraction of all that is above the background.
    is_rare = np.count_nonzero(is_spike) <= _MAX_DEFECT_FRACTION * np.count_nonzero(filtered > low)
    return is_spike & is_rare


def _find_structures(is_outlier: np.ndarray) -> np.ndarray:
    """Mark the connected regions of `is_outlier` (H x W x C) that are too large to be defects: H x W x 1."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(is_outlier.any(axis=2).view(np.uint8))
    return ((statistics[:, cv2.CC_STAT_AREA] >= _MIN_STRUCTURE_AREA)[labels] & (labels > 0))[..., None]
