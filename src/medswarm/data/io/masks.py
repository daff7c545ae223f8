"""Conversion of mask values to a boolean foreground."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import ImageColor

from medswarm.data.io.intensity import LEGACY_SCALING
from medswarm.data.io.pixels import convert_to_rgb
from medswarm.errors import UserError

Foreground = Sequence[int | str] | None

_MAX_CLASS_COUNT = 32  # more distinct values than this come from smoothing or compression, not from classes
_NOISE_TOLERANCE = 40  # how far smoothing or compression moves the value inside a region


class AmbiguousMaskError(UserError):
    """The mask file is valid, but params.yaml must specify how to interpret it."""


def binarize_mask(
    values: np.ndarray, foreground: Foreground, *, lossy: bool = False, palette: np.ndarray | None = None
) -> np.ndarray:
    """Convert `values` (H x W, H x W x 2 to 4, or indices into an N x 4 `palette`) to bool H x W."""
    if palette is not None:
        return _binarize_palette_mask(values, palette, foreground)
    values = _flatten_channels(values)
    is_color = values.ndim == 3
    codes = _pack_colors(values) if is_color else values
    low, high = codes.min(), codes.max()
    is_high = codes == high
    if low == high or np.count_nonzero(is_high) + np.count_nonzero(codes == low) == codes.size:
        classes = _unpack_colors(np.unique([low, high]), is_color)
        is_foreground = _select_foreground(
            classes, foreground, _NOISE_TOLERANCE if lossy and high > _MAX_CLASS_COUNT else 0
        )
        if is_foreground.all() or not is_foreground.any():
            return np.full(codes.shape, is_foreground[0])
        return is_high if is_foreground[1] else ~is_high
    if lossy and values.max() <= 3:  # a 0/1 mask saved as JPEG
        return codes > 0
    classes, tolerance = _find_class_values(values, codes, lossy)
    unique_codes, counts = np.unique(codes, return_counts=True)
    offsets = _unpack_colors(unique_codes, is_color)[:, None] - classes
    is_intermediate = np.abs(offsets).max(axis=2).min(axis=1) > tolerance
    if tolerance and 2 * counts[is_intermediate].sum() > codes.size:
        raise AmbiguousMaskError(
            "this looks like a photograph, not a mask. Set `data.masks` to the mask directories; if there "
            "are none, set `data.images` to the image directories."
        )
    is_foreground = _select_foreground(classes, foreground, tolerance)
    return np.isin(codes, unique_codes[is_foreground[np.square(offsets).sum(axis=2).argmin(axis=1)]])


def _binarize_palette_mask(indices: np.ndarray, palette: np.ndarray, foreground: Foreground) -> np.ndarray:
    """Binarize by palette color, not by index: index 0 is white in many published masks."""
    used_indices = np.flatnonzero(cv2.calcHist([indices], [0], None, [256], [0, 256]))
    colors = _flatten_channels(palette[None, used_indices])
    is_color = colors.ndim == 3
    if len(used_indices) > 1 and (colors == colors[:, :1]).all():  # class numbers saved without colors
        return binarize_mask(indices, foreground)
    if is_color and foreground and all(str(value).isdigit() for value in foreground):
        return np.isin(indices, [int(value) for value in foreground])
    if len(used_indices) > 2:
        return binarize_mask(palette[indices], foreground)
    table = np.zeros(256, np.uint8)
    table[used_indices] = binarize_mask(colors, foreground)[0]
    return cv2.LUT(indices, table).view(bool)


def _flatten_channels(values: np.ndarray) -> np.ndarray:
    """Set transparent pixels to background, and reduce gray to H x W and color to uint8 H x W x 3."""
    if values.dtype.kind == "f":
        values = np.nan_to_num(values)
    if values.ndim == 2:
        return values
    has_alpha = values.shape[2] in (2, 4)
    colors = values[..., :-1] if has_alpha else values
    if has_alpha and (alpha := values[..., -1]).min() < alpha.max():
        opaque_colors = colors[alpha > 0]
        if (opaque_colors == opaque_colors[0]).all():
            return alpha
        colors = colors * (alpha > alpha.max() / 2)[..., None]
    first, *others = np.moveaxis(colors, 2, 0)
    if all(np.array_equal(first, channel) for channel in others):
        return first
    return convert_to_rgb(colors, LEGACY_SCALING)  # a mask's isolated pixels are not sensor defects


def _pack_colors(colors: np.ndarray) -> np.ndarray:
    red, green, blue = (colors[..., channel].astype(np.int32) for channel in range(3))
    return red << 16 | green << 8 | blue


def _unpack_colors(codes: np.ndarray, is_color: bool) -> np.ndarray:
    """Convert N codes to N x 3 colors; a gray value fills all three channels."""
    channels = [codes >> 16, codes >> 8 & 255, codes & 255] if is_color else [codes] * 3
    return np.stack(channels, axis=1).astype(np.float64)


def _find_class_values(values: np.ndarray, codes: np.ndarray, lossy: bool) -> tuple[np.ndarray, float]:
    """Return the class colors (N x 3), excluding blends between classes, and their tolerance."""
    is_color = values.ndim == 3
    unique_codes = np.unique(codes)
    colors = _unpack_colors(unique_codes, is_color)
    has_jpeg_ringing = 1 in unique_codes and 254 in unique_codes  # previously saved as a high-quality JPEG
    is_exact = not (lossy or has_jpeg_ringing) and len(unique_codes) <= _MAX_CLASS_COUNT
    if is_exact and colors.max() <= _MAX_CLASS_COUNT and (colors % 1 == 0).all():
        return colors, 0
    if is_exact and len(unique_codes) <= 4:
        return colors[~_find_edge_values(codes, unique_codes)], 0
    unit = 1 if values.dtype == np.uint8 else np.ptp(colors) / 255
    tolerance = 0 if is_exact else _NOISE_TOLERANCE * unit
    classes: list[np.ndarray] = []
    for color in _unpack_colors(_find_plateau_values(values, codes, 8 if lossy else 0), is_color):
        if all(np.abs(color - class_value).max() > tolerance for class_value in classes):
            classes.append(color)
    if not classes:
        classes.append(colors[0])
    if len(classes) == 1:  # the other class is too thin to be flat anywhere
        distance = np.abs(colors - classes[0]).max(axis=1)
        if distance.max() > tolerance:
            classes.append(colors[distance.argmax()])
    return np.array(sorted(classes, key=tuple)), tolerance


def _find_edge_values(codes: np.ndarray, unique_codes: np.ndarray) -> np.ndarray:
    """Return whether each of `unique_codes` only forms a thin edge between a lower and a higher value."""
    levels, window = codes.astype(np.float32), np.ones((5, 5), np.uint8)
    is_intermediate = (cv2.erode(levels, window) < levels) & (levels < cv2.dilate(levels, window))
    return np.array([is_intermediate[codes == code].mean() > 0.9 for code in unique_codes])


def _find_plateau_values(values: np.ndarray, codes: np.ndarray, max_gradient: float) -> np.ndarray:
    """Return the codes of uniform regions, most frequent first."""
    step = 1 + max(codes.shape) // 512  # which also makes the wide soft edges of a large mask steep
    subsampled = values[::step, ::step].astype(np.float32)
    gradient = cv2.morphologyEx(subsampled, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    is_flat = np.atleast_3d(gradient).max(axis=2) <= max_gradient
    plateau_codes, counts = np.unique(codes[::step, ::step][is_flat], return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return plateau_codes[order[counts[order] >= max(4, is_flat.size // 4000)]]


def _select_foreground(classes: np.ndarray, foreground: Foreground, tolerance: float) -> np.ndarray:
    """Return whether each of `classes` (N x 3) is foreground."""
    if foreground:
        foreground_colors = np.array([_parse_color(value) for value in foreground])
        return (np.abs(classes[:, None] - foreground_colors).max(axis=2) <= tolerance).any(axis=1)
    if len(classes) > 2:
        names = [_format_color(color) for color in classes]
        raise AmbiguousMaskError(
            f"the mask has {len(classes)} classes, with the values {', '.join(names)}. Name those that "
            f"are foreground in params.yaml, for example `data.foreground: [{names[-1]}]`."
        )
    is_gray = np.ptp(classes, axis=1) <= tolerance
    if len(classes) == 1:
        return classes.max(axis=1) > (tolerance if is_gray[0] else 127)
    brightest = np.arange(2) == classes.sum(axis=1).argmax()
    has_white_background = classes[brightest].min() >= 255 - tolerance and not is_gray.all()
    return ~brightest if has_white_background else brightest


def _parse_color(value: int | str) -> tuple[float, ...]:
    if str(value).lstrip("-").isdigit():
        return (float(value),) * 3
    try:
        return ImageColor.getrgb(str(value))[:3]
    except ValueError:
        raise AmbiguousMaskError(
            f"data.foreground: {value!r} is neither a number nor a color. Write 255, red or '#ff0000'."
        ) from None


def _format_color(color: np.ndarray) -> str:
    return f"{color[0]:g}" if np.ptp(color) == 0 else f"'#{color.astype(np.uint8).tobytes().hex()}'"
