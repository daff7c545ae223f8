"""Image fingerprints, and verification of a candidate duplicate by the correlation of aligned texture.

Different chests or retinas share their contours, field of view and overlays. Only a duplicate also shares
two-dimensional texture in most of the image.
"""

from dataclasses import dataclass
from hashlib import sha256

import cv2
import numpy as np

from medswarm.data.audit.keypoints import detect_keypoints
from medswarm.data.audit.texture import (
    MAP_CENTER,
    MAP_SIDE,
    WINDOW,
    compute_texture_map,
    erode_mask,
    extract_fine_texture,
    find_field_of_view,
    find_textured_pixels,
    find_unclipped_pixels,
    resize_square,
)

THUMBNAIL_SIDE = MAP_SIDE
_MIN_AGREEING_FRACTION = 0.75  # of the unclipped field of view; an overlay on a featureless image covers less
_MIN_AMPLITUDE_RATIO = 0.035  # of weak to strong texture; an overlay on a featureless image has less
_NOISE_VARIANCE = 0.02**2  # of fine texture, in squared gray levels
_MIN_INITIAL_CORRELATION = 0.5  # saves the alignment of unrelated images
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.003)
# The required correlation falls as the textured area, in thumbnail pixels, provides more evidence.
_AREAS, _THRESHOLDS = (150, 400, 1500), (0.99, 0.92, 0.7)


@dataclass(frozen=True, slots=True)
class Fingerprint:
    digest: bytes  # SHA-256 of the shape and pixels
    thumbnail: np.ndarray  # uint8 gray, square, at most THUMBNAIL_SIDE wide
    keypoints: np.ndarray  # of keypoints.KEYPOINT_DTYPE
    is_blank: bool
    is_binary: bool  # exactly two gray levels, like a binary mask


def compute_fingerprint(pixels: np.ndarray) -> Fingerprint:
    """Compute the fingerprint of uint8 RGB `pixels` of shape (height, width, 3)."""
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    thumbnail = resize_square(gray, min(THUMBNAIL_SIDE, *gray.shape))
    keypoints = detect_keypoints(compute_texture_map(thumbnail))
    digest = sha256(repr(pixels.shape).encode() + pixels.tobytes()).digest()
    levels = np.flatnonzero(cv2.calcHist([gray], [0], None, [256], [0, 256]))
    return Fingerprint(digest, thumbnail, keypoints, bool(levels[-1] - levels[0] <= 2), len(levels) == 2)


def has_texture(thumbnail: np.ndarray) -> bool:
    """Return whether the uint8 `thumbnail` has texture throughout its field of view, not only an overlay."""
    field = find_field_of_view(thumbnail)
    band, region = extract_fine_texture(thumbnail, field), field & find_unclipped_pixels(thumbnail)
    if np.count_nonzero(region & find_textured_pixels(band)) < _AREAS[0]:
        return False
    weak, strong = np.quantile(cv2.blur(band * band, WINDOW)[region], [0.15, 0.85])
    return bool(weak > _MIN_AMPLITUDE_RATIO**2 * strong)


def is_near_duplicate(first: Fingerprint, second: Fingerprint, transform: np.ndarray) -> bool:
    """Verify a candidate pair. The 2 x 3 `transform` maps keypoint positions from `first` to `second`."""
    warp = _refine_alignment(first.thumbnail, second.thumbnail, transform)
    if warp is None:
        return False
    a, b, field = _align_thumbnails(first.thumbnail, second.thumbnail, warp)
    correlations, textured = _correlate_texture(a, b, field)
    area = np.count_nonzero(textured)
    if area < _AREAS[0] or np.sort(correlations[textured])[area // 4] < np.interp(area, _AREAS, _THRESHOLDS):
        return False
    region = erode_mask(field, 1) & find_unclipped_pixels(a) & find_unclipped_pixels(b)
    return bool(
        np.count_nonzero(correlations[region] > _THRESHOLDS[-1])
        > _MIN_AGREEING_FRACTION * np.count_nonzero(region)
    )


def _refine_alignment(first: np.ndarray, second: np.ndarray, transform: np.ndarray) -> np.ndarray | None:
    """Return the affine warp between the texture maps of two thumbnails, or None if they do not align."""
    warp = transform.astype(np.float32)
    warp[:, 2] += MAP_CENTER * (1 - warp[:, :2].sum(axis=1))
    template, moving = compute_texture_map(first), compute_texture_map(second)
    interior = np.s_[8:-8, 8:-8]
    if cv2.computeECC(template[interior], _warp_image(moving, warp)[interior]) < _MIN_INITIAL_CORRELATION:
        return None
    try:
        return cv2.findTransformECC(
            template, moving, warp, cv2.MOTION_AFFINE, _ECC_CRITERIA, np.ones(moving.shape, np.uint8), 1
        )[1]
    except cv2.error:  # raised when the iteration diverges
        return None


def _align_thumbnails(
    first: np.ndarray, second: np.ndarray, warp: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `first`, the warped `second` and their common field of view, at the smaller resolution."""
    side = min(len(first), len(second))
    scale = side / MAP_SIDE
    warp = np.column_stack(
        [warp[:, :2], scale * warp[:, 2] + (scale - 1) / 2 * (1 - warp[:, :2].sum(axis=1))]
    )
    first, second = resize_square(first, side), resize_square(second, side)
    coverage = _warp_image(find_field_of_view(second).astype(np.float32), warp, cv2.BORDER_CONSTANT)
    return first, _warp_image(second.astype(np.float32), warp), find_field_of_view(first) & (coverage > 0.9)


def _correlate_texture(
    first: np.ndarray, second: np.ndarray, field: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the windowed correlation of two aligned thumbnails, and a mask of where both are textured."""
    a, b = extract_fine_texture(first, field), extract_fine_texture(second, field)
    interior = erode_mask(field, 1)
    textured = interior & find_textured_pixels(a) & find_textured_pixels(b)
    # A second pass removes what a vignette leaves in the first: an offset, and a bias along the rim.
    a, b = extract_fine_texture(a, interior), extract_fine_texture(b, interior)
    aa, bb, ab = (cv2.blur(product, WINDOW) for product in (a * a, b * b, a * b))
    return ab / np.sqrt(aa * bb + _NOISE_VARIANCE**2), textured


def _warp_image(image: np.ndarray, warp: np.ndarray, border_mode: int = cv2.BORDER_REFLECT) -> np.ndarray:
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, warp, image.shape[::-1], flags=flags, borderMode=border_mode)
