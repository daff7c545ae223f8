"""Preprocessing filters. Each takes a uint8 H x W x 3 image and does not modify it.

Their keyword arguments are the fields of the matching class in `config.transforms.STEPS`.
"""

from collections.abc import Callable
from functools import cache, reduce

import cv2
import numpy as np


def fundus_crop(image: np.ndarray, threshold: float) -> tuple[int, int, int, int]:
    """Return the (left, top, width, height) of the illuminated field, or of the full image if it has none."""
    # The median filter keeps noise and specular highlights from affecting the threshold or the box.
    brightness = cv2.medianBlur(reduce(np.maximum, cv2.split(image)), 5)
    is_bright = (brightness > threshold * brightness.max()).astype(np.uint8)
    contours, _ = cv2.findContours(is_bright, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    field = max(contours, key=cv2.contourArea, default=None)  # excludes burned-in text
    if field is None or cv2.contourArea(field) < 0.1 * is_bright.size:
        return 0, 0, image.shape[1], image.shape[0]
    left, top, width, height = cv2.boundingRect(field)
    return left, top, width, height


def hair_removal(image: np.ndarray, width: float, length: float, threshold: int) -> np.ndarray:
    """Inpaint dark lines (DullRazor). `width` and `length` are fractions of the image's long side."""
    kernel_size, line_length = (max(3, int(fraction * max(image.shape)) | 1) for fraction in (width, length))
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    # Compared with the closing only, skin between two specular highlights would count as dark.
    closed = cv2.morphologyEx(gray, cv2.MORPH_CLOSE, _create_square_kernel(kernel_size))
    background = np.minimum(closed, _approximate_median(gray, 3 * kernel_size))
    thin_mask = (cv2.subtract(background, gray) > threshold).astype(np.uint8)
    # Hair contains a straight line segment; dots and globules do not.
    hair_mask = reduce(
        np.maximum, (_apply_opening(thin_mask, line) for line in _create_line_kernels(line_length))
    )
    return (
        _inpaint_holes(image, cv2.dilate(hair_mask, _create_square_kernel(3)), kernel_size)
        if hair_mask.any()
        else image
    )


def _create_square_kernel(side: int) -> np.ndarray:
    return np.ones((side, side), np.uint8)


def _approximate_median(gray: np.ndarray, window: int) -> np.ndarray:
    """Approximate the median over `window` pixels from a 5 x 5 subsample, which is much faster."""
    height, width = gray.shape
    coarse_size = 5 * width // window + 1, 5 * height // window + 1
    samples = cv2.resize(gray, coarse_size, interpolation=cv2.INTER_NEAREST_EXACT)
    return cv2.resize(cv2.medianBlur(samples, 5), (width, height))


@cache
def _create_line_kernels(length: int) -> list[np.ndarray]:
    """Create centered line kernels of `length` pixels, at enough angles to match any thin hair."""
    steps = np.arange(length) - length // 2
    lines = []
    for angle in np.linspace(0, np.pi, min(3 * length // 2, 48), endpoint=False):
        rows, columns = np.rint(np.outer([np.sin(angle), np.cos(angle)], steps)).astype(int) + length // 2
        lines.append(np.zeros((length, length), np.uint8))
        lines[-1][rows, columns] = 1
    return lines


def _apply_opening(mask: np.ndarray, line: np.ndarray) -> np.ndarray:
    return cv2.dilate(cv2.erode(mask, line, borderValue=0), line)


def _inpaint_holes(image: np.ndarray, holes: np.ndarray, radius: int) -> np.ndarray:
    """Fill `holes` with the Gaussian-weighted mean within `radius` pixels; much faster than cv2.inpaint."""
    rgba = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
    rgba[holes > 0] = 0  # blurred alpha is then the total weight of the valid pixels
    window = (2 * radius + 1, 2 * radius + 1)
    rows, columns = np.nonzero(holes)
    blurred = cv2.GaussianBlur(rgba.astype(np.float32), window, radius / 3)[rows, columns]
    has_neighbors = blurred[:, 3] > 0
    filled = image.copy()
    filled[rows[has_neighbors], columns[has_neighbors]] = np.rint(
        255 * blurred[has_neighbors, :3] / blurred[has_neighbors, 3:]
    )
    return filled


def adaptive_median(image: np.ndarray, window: int) -> np.ndarray:
    """Replace impulse noise with the median of the smallest reliable window, up to `window` pixels."""
    # In decreasing size, so that the smallest reliable window determines the result.
    for side in range(window, 1, -2):
        low, high = (
            cv2.erode(image, _create_square_kernel(side)),
            cv2.dilate(image, _create_square_kernel(side)),
        )
        local_median = cv2.medianBlur(image, side)
        if side == window:
            result = local_median.copy()
        is_reliable = (low < local_median) & (
            local_median < high
        )  # otherwise the median may itself be an impulse
        cv2.copyTo(image, ((low < image) & (image < high)).view(np.uint8), local_median)
        cv2.copyTo(local_median, is_reliable.view(np.uint8), result)
    return result


def adaptive_noise(image: np.ndarray, window: int, noise: float | None) -> np.ndarray:
    """Apply a local Wiener filter. `noise` is a standard deviation in gray levels, or None to estimate it."""
    pixels = image.astype(np.float32)
    local_mean = cv2.blur(pixels, (window, window))
    local_variance = np.maximum(cv2.blur(pixels * pixels, (window, window)) - local_mean**2, 1e-6)
    noise_variance = noise**2 if noise else np.array(cv2.mean(local_variance)[:3], np.float32)
    smoothed = pixels - np.minimum(1, noise_variance / local_variance) * (pixels - local_mean)
    return np.rint(smoothed).astype(np.uint8)


def gaussian(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def mean(image: np.ndarray, window: int) -> np.ndarray:
    return cv2.blur(image, (window, window))


def median(image: np.ndarray, window: int) -> np.ndarray:
    return cv2.medianBlur(image, window)


def clahe(image: np.ndarray, clip: float, tiles: int) -> np.ndarray:
    lab = cv2.cvtColor(image, cv2.COLOR_RGB2LAB)
    # A CLAHE object holds buffers, so threads cannot share one.
    lab[..., 0] = cv2.createCLAHE(clip, (tiles, tiles)).apply(lab[..., 0])
    return cv2.cvtColor(lab, cv2.COLOR_LAB2RGB)


def colour_constancy(image: np.ndarray, power: float) -> np.ndarray:
    """Divide out the illuminant, estimated as each channel's Minkowski mean of order `power`."""
    powers = cv2.LUT(image, np.linspace(0, 1, 256) ** power)
    illuminant = np.array(cv2.mean(powers)[:3]) ** (1 / power)
    gains = np.sqrt(np.mean(illuminant**2)) / np.maximum(illuminant, 1e-6)
    return cv2.transform(image, np.diag(gains))


def colour_space(image: np.ndarray, space: str) -> np.ndarray:
    if space in ("grey", "green"):
        channel = image[..., 1] if space == "green" else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        return cv2.cvtColor(channel, cv2.COLOR_GRAY2RGB)
    codes = {"hsv": cv2.COLOR_RGB2HSV_FULL, "lab": cv2.COLOR_RGB2LAB, "ycrcb": cv2.COLOR_RGB2YCrCb}
    return cv2.cvtColor(image, codes[space])


# Keyed by step name in params.yaml. `fundus_crop` changes the geometry, so `Preprocessor` applies it.
FILTERS: dict[str, Callable[..., np.ndarray]] = {
    "hair_removal": hair_removal,
    "adaptive_median": adaptive_median,
    "adaptive_noise": adaptive_noise,
    "gaussian": gaussian,
    "mean": mean,
    "median": median,
    "clahe": clahe,
    "colour_constancy": colour_constancy,
    "colour_space": colour_space,
}
