"""Decoded pixel arrays and their conversion to 8-bit RGB."""

from dataclasses import dataclass

import cv2
import numpy as np

from medswarm.data.io.intensity import (
    DEFAULT_SCALING,
    LEGACY_SCALING,
    IntensityScaling,
    compute_range,
    compute_robust_range,
)
from medswarm.errors import UserError

MAX_PIXELS = 80_000_000


@dataclass(frozen=True)
class Raster:
    """The samples of a non-DICOM image file, before intensity scaling."""

    values: np.ndarray  # upright H x W, or H x W x (2 to 4): gray or RGB, then alpha
    size: tuple[int, int]  # the upright width and height at full resolution
    format: str
    mode: str
    orientation: int = 1  # the EXIF orientation that was applied
    palette: np.ndarray | None = None  # uint8 256 x 4; if present, `values` are indices into it


def apply_orientation(array: np.ndarray, orientation: int) -> np.ndarray:
    """Return the upright view of `array` (H x W, or H x W x C), stored with an EXIF `orientation`."""
    array = array.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else array
    return array[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def check_pixel_count(width: int, height: int) -> None:
    """Reject an image above MAX_PIXELS. Call it with the header's size, before allocating the pixels."""
    if width * height > MAX_PIXELS:
        raise create_size_error(f"{width} x {height} pixels")


def create_size_error(size: str) -> UserError:
    return UserError(
        f"the image has {size}, and the limit is {MAX_PIXELS // 10**6} megapixels. "
        "Downscale it or split it into tiles."
    )


def convert_to_rgb(
    array: np.ndarray, scaling: IntensityScaling = DEFAULT_SCALING, is_padding: np.ndarray | None = None
) -> np.ndarray:
    """Convert a real H x W or H x W x (1 to 4) `array` (gray or RGB, then alpha) to uint8 H x W x 3.

    `scaling` maps types other than uint8 to 0..255, ignoring the pixels where `is_padding` (H x W).
    """
    array = np.asarray(array)
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or array.shape[2] > 4 or not array.size or array.dtype.kind not in "buif":
        raise UserError(
            f"an array of shape {array.shape} and type {array.dtype} is not an image. "
            "Pass numbers of shape (height, width) or (height, width, channels), with at most 4 channels."
        )
    check_pixel_count(array.shape[1], array.shape[0])
    has_alpha = array.shape[2] in (2, 4)
    has_transparency = has_alpha and (alpha := array[..., -1:]).min() < alpha.max()
    if has_transparency and scaling != LEGACY_SCALING:
        is_padding = alpha[..., 0] == 0
    colors = array[..., :-1] if has_alpha else array
    pixels = np.ascontiguousarray(_convert_to_uint8(colors, scaling, is_padding))
    if has_transparency:
        pixels = np.rint(pixels * (alpha / np.float32(alpha.max()))).astype(np.uint8)  # over black
    return pixels if pixels.shape[2] == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def scale_to_uint8(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map `low` to 0 and `high` to 255 linearly, with clipping. NaN becomes 0."""
    scaled = (values - np.float64(low)) * (255 / (high - low))
    return np.nan_to_num(scaled.clip(0, 255).round(), copy=False).astype(np.uint8)


def convert_palette_colors(colors: np.ndarray) -> np.ndarray:
    """Convert 16-bit palette `colors` to uint8. Some writers store 8-bit colors in the 16-bit entries."""
    return (colors >> 8 if colors.max() > 255 else colors).astype(np.uint8)


def _convert_to_uint8(
    values: np.ndarray, scaling: IntensityScaling, is_padding: np.ndarray | None
) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    if values.dtype == bool:
        return values.astype(np.uint8) * 255
    is_valid = np.isfinite(values)
    if is_padding is not None and not is_padding.all():
        is_valid[is_padding] = False
    if not is_valid.any():
        raise UserError("no pixel has a finite value. Export the image again.")
    low, high = (compute_range if scaling == LEGACY_SCALING else compute_robust_range)(values, is_valid)
    # A color image in a wider type has the range 0-1 or 0-255; stretching would change its colors.
    has_display_range = values.shape[2] == 3 and values.dtype != np.uint16 and low >= 0 and high <= 255
    if has_display_range or low == high:
        return scale_to_uint8(values, 0, 1 if high <= 1 else 255 if high <= 255 else 65535)
    return scale_to_uint8(values, low, high)
