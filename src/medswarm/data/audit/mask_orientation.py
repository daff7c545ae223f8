"""Whether masks were drawn over the upright images or over the stored pixels, ignoring EXIF orientation.

A score is positive where the mask fits the upright image, and negative where it fits the stored pixels.
"""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

import cv2
import numpy as np

from medswarm.data.io.images import DecodedImage, has_same_aspect_ratio
from medswarm.data.io.pixels import apply_orientation
from medswarm.data.sample import Finding

_ANALYSIS_SIDE = 128
_MAX_OPPOSING_FRACTION = 0.05  # of the conclusive scores; above it, the masks follow no common convention
_MIN_SYMMETRIC_JACCARD = 0.97


class OrientationEvidence(NamedTuple):
    orientation: int  # the image's EXIF orientation
    score: float  # from -1 to 1; the two extremes are conclusive
    is_from_size: bool = False


def measure_orientation(image: DecodedImage, mask: np.ndarray) -> OrientationEvidence | None:
    """Compare `mask` (bool H x W) with both orientations of `image`. Return None if they are equivalent."""
    if image.orientation == 1:
        return None
    candidates = mask, apply_orientation(mask, image.orientation)
    sizes = [(candidate.shape[1], candidate.shape[0]) for candidate in candidates]
    fits = [
        size == image.size if image.size in sizes else has_same_aspect_ratio(size, image.size)
        for size in sizes
    ]
    if not all(fits):
        return OrientationEvidence(image.orientation, -1 if fits[1] else 1, is_from_size=True)
    size = [max(2, round(side * min(1, _ANALYSIS_SIDE / max(image.size)))) for side in image.size]
    upright, rotated = (_downscale_array(candidate * np.uint8(255), size) for candidate in candidates)
    if np.minimum(upright, rotated).sum() >= _MIN_SYMMETRIC_JACCARD * np.maximum(upright, rotated).sum():
        return None
    gradient = np.stack(np.gradient(_downscale_array(image.pixels, size), axis=(0, 1)))
    directions = gradient / (np.linalg.norm(gradient, axis=0) + 0.5)
    upright_alignment, length = _measure_alignment(directions, upright)
    difference = upright_alignment - _measure_alignment(directions, rotated)[0]
    # Conclusive is a difference of 0.1, or more for a contour under 400 pixels, whose alignment is noisier.
    return OrientationEvidence(
        image.orientation, float(np.clip(difference * sqrt(min(length, 400)) / 2, -1, 1))
    )


def resolve_orientations(
    evidence: dict[str, OrientationEvidence], configured: str | None
) -> tuple[dict[str, int], list[Finding]]:
    """Return the EXIF orientation to apply to the masks of each image that needs one, and the findings.

    `evidence` is keyed by image name. `configured` is `data.mask_orientation`; only a size overrides it.
    """
    default = _infer_convention([item.score for item in evidence.values()])
    signs = {name: item.score if abs(item.score) == 1 else default for name, item in evidence.items()}
    if configured:
        sign = 1 if configured == "upright" else -1
        signs |= {name: sign for name, item in evidence.items() if not item.is_from_size}
    orientations = {name: evidence[name].orientation for name, sign in signs.items() if sign < 0}
    findings = []
    if orientations and configured != "stored":
        message = (
            "These images have an EXIF rotation or flip, and their masks were drawn over the stored pixels "
            "without it. It is applied to the masks as well."
        )
        findings.append(Finding("mask_orientation", message, list(orientations)))
    if undecided := [name for name, sign in signs.items() if not sign]:
        message = (
            "These images have an EXIF rotation or flip that their masks lack, and the masks fit both ways. "
            "Set `data.mask_orientation: upright` if they were drawn over the images as a viewer shows them, "
            "or `data.mask_orientation: stored` if the annotation tool ignored EXIF."
        )
        findings.append(Finding("ambiguous_mask_orientation", message, undecided, "error"))
    return orientations, findings


def _infer_convention(scores: Sequence[float]) -> int:
    """Return the sign of `scores` if it is consistent and their sum exceeds the noise; else return 0."""
    sign = 1 if sum(scores) > 0 else -1
    is_consistent = scores.count(-sign) <= _MAX_OPPOSING_FRACTION * scores.count(sign)
    return sign if is_consistent and abs(sum(scores)) >= sqrt(len(scores)) else 0


def _downscale_array(array: np.ndarray, size: list[int]) -> np.ndarray:
    resized = cv2.resize(np.ascontiguousarray(array), size, interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(resized.astype(np.float32), (0, 0), 1)


def _measure_alignment(directions: np.ndarray, mask: np.ndarray) -> tuple[float, float]:
    """Return the mean |cosine| of the contour normals of `mask` (H x W, 0 to 255) with the image's gradient
    `directions` (2 x H x W x 3), and the contour length in pixels.
    """
    normals = np.stack(np.gradient(mask / 255))
    length = max(1, float(np.hypot(*normals).sum()))
    return float(np.abs((directions * normals[..., None]).sum(axis=0)).sum()) / (3 * length), length
