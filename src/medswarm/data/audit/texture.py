"""Filters that separate the texture of a gray thumbnail from its field of view, shading and contrast."""

import cv2
import numpy as np

MAP_SIDE = 64
MAP_CENTER = (MAP_SIDE - 1) / 2
WINDOW = (5, 5)  # of local statistics, in pixels
_NOISE_FLOOR = 0.25  # gray levels
_MIN_GRADIENT = 0.03  # gray levels per pixel; less is quantization noise
_MIN_ISOTROPY = 0.08  # determinant over squared trace of the structure tensor: 0 on an edge, at most 0.25


def resize_square(values: np.ndarray, side: int) -> np.ndarray:
    """Resize the 2D array `values` to (side, side) by area averaging."""
    return cv2.resize(values, (side, side), interpolation=cv2.INTER_AREA)


def erode_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    """Return the boolean `mask` without the pixels within `radius` pixels of a false one."""
    return cv2.erode(mask.view(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8)).view(bool)


def find_field_of_view(thumbnail: np.ndarray) -> np.ndarray:
    """Return a mask of the uint8 `thumbnail` without its uniform surround, if it has one, and the rim."""
    first, level, third, last = sorted(thumbnail[[0, 0, -1, -1], [0, -1, 0, -1]].tolist())
    tolerance = 0 if 90 < level < 170 else 4  # a mid-gray surround is padding only if it is exactly uniform
    if min(third - first, last - level) <= tolerance:  # one corner may hold an overlay
        foreground = (abs(thumbnail.astype(np.int16) - level) > 8).astype(np.uint8)
        contours, _ = cv2.findContours(foreground, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        interior = erode_mask(cv2.drawContours(foreground, contours, -1, 1, cv2.FILLED) > 0, 1)  # no holes
        if np.count_nonzero(interior) > 0.2 * interior.size:  # less is small objects on a background
            return interior
    return np.ones(thumbnail.shape, bool)


def find_unclipped_pixels(gray: np.ndarray) -> np.ndarray:
    """Return a mask of the pixels of `gray` (0 to 255) that are neither black nor saturated."""
    return (gray > 5) & (gray < 250)


def flatten_field(thumbnail: np.ndarray) -> np.ndarray:
    """Return the uint8 `thumbnail` as float32, with its field of view replaced by the mean."""
    field = find_field_of_view(thumbnail)
    return np.where(field, thumbnail[field].mean(dtype=np.float32), thumbnail)


def filter_band(gray: np.ndarray, fine_sigma: float, coarse_sigma: float) -> np.ndarray:
    """Return the difference of Gaussians of the 2D float32 array `gray`. Sigmas are in pixels."""
    return cv2.GaussianBlur(gray, (0, 0), fine_sigma) - cv2.GaussianBlur(gray, (0, 0), coarse_sigma)


def extract_fine_texture(gray: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return a band-pass of the 2D array `gray` that uses only the pixels in `mask` and is 0 elsewhere."""
    weights = mask.astype(np.float32)
    fine, coarse = (
        cv2.GaussianBlur(gray * weights, size, sigma) / (cv2.GaussianBlur(weights, size, sigma) + 1e-9)
        for size, sigma in (((5, 5), 0.7), ((9, 9), 1.4))
    )
    return (fine - coarse) * weights


def normalize_contrast(band: np.ndarray, sigma: float) -> np.ndarray:
    """Divide the 2D array `band` by its root mean square in a Gaussian window of `sigma` pixels."""
    return band / np.sqrt(cv2.GaussianBlur(band * band, (0, 0), sigma) + _NOISE_FLOOR**2)


def compute_texture_map(thumbnail: np.ndarray) -> np.ndarray:
    """Return the contrast-normalized coarse texture of `thumbnail`, float32 of shape (MAP_SIDE, MAP_SIDE)."""
    gray = cv2.resize(thumbnail.astype(np.float32), (MAP_SIDE, MAP_SIDE), interpolation=cv2.INTER_CUBIC)
    return normalize_contrast(filter_band(gray, 1.2, 2.4), 3)


def find_textured_pixels(band: np.ndarray) -> np.ndarray:
    """Return a mask of where the 2D array `band` varies in every direction, unlike an edge or a vignette."""
    dx, dy = cv2.Sobel(band, -1, 1, 0, scale=1 / 8), cv2.Sobel(band, -1, 0, 1, scale=1 / 8)
    xx, yy, xy = (cv2.blur(product, WINDOW) for product in (dx * dx, dy * dy, dx * dy))
    trace = xx + yy
    return xx * yy - xy * xy > trace * np.maximum(_MIN_ISOTROPY * trace, _MIN_GRADIENT**2)
