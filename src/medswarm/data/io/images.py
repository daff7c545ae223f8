"""Image and mask decoding. The format is identified by content, never by extension."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from io import BytesIO
from math import ceil
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from medswarm.data.io.intensity import DEFAULT_SCALING, LEGACY_SCALING, IntensityScaling
from medswarm.data.io.masks import Foreground, binarize_mask
from medswarm.data.io.pixels import (
    Raster,
    apply_orientation,
    check_pixel_count,
    convert_to_rgb,
    create_size_error,
)
from medswarm.errors import UserError

ImageSource = str | Path | bytes

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "JPEG2000")
_ARRAY_MODES = ("L", "LA", "P", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B")


@dataclass(frozen=True)
class DecodedImage:
    pixels: np.ndarray  # upright uint8 RGB, possibly at a reduced resolution
    size: tuple[int, int]  # the upright width and height at full resolution
    format: str
    mode: str
    orientation: int = 1  # the EXIF orientation that was applied
    patient_id: str | None = field(default=None, repr=False)  # DICOM identifiers must reach no output
    study_uid: str | None = field(default=None, repr=False)


def read_image(source: ImageSource, scaling: IntensityScaling = DEFAULT_SCALING) -> np.ndarray:
    """Decode `source` to upright uint8 RGB, H x W x 3. Images deeper than 8 bits use the full range."""
    return decode_image(source, scaling=scaling).pixels


def read_reduced_image(
    source: ImageSource, min_long_side: int, scaling: IntensityScaling = DEFAULT_SCALING
) -> tuple[np.ndarray, tuple[int, int]]:
    """Return the pixels of `decode_image` and the (width, height) at full resolution."""
    decoded = decode_image(source, min_long_side, scaling)
    return decoded.pixels, decoded.size


def decode_image(
    source: ImageSource, min_long_side: int | None = None, scaling: IntensityScaling = DEFAULT_SCALING
) -> DecodedImage:
    """Decode `source`. A JPEG is decoded at the lowest resolution that has `min_long_side` pixels."""
    with _read_content(source) as content:
        if _is_dicom(content):
            from medswarm.data.io import dicom  # pydicom is slow to import, and most datasets do not need it

            header, stored = dicom.read_dicom(content)
            size, mode = (header.Columns, header.Rows), str(header.PhotometricInterpretation)
            identifiers = dicom.get_patient_id(header), dicom.get_study_uid(header)
            pixels = dicom.render_image(header, stored, scaling)
            return DecodedImage(pixels, size, "DICOM", mode, 1, *identifiers)
        raster = _decode_raster(content, min_long_side, scaling)
        values = raster.values if raster.palette is None else raster.palette[raster.values]
        pixels = convert_to_rgb(values, scaling)
        return DecodedImage(pixels, raster.size, raster.format, raster.mode, raster.orientation)


def read_mask(source: ImageSource, foreground: Foreground = None) -> np.ndarray:
    """Decode `source` to bool H x W. `foreground` lists gray values, palette indices or colors."""
    return decode_mask(source, foreground)[0]


def decode_mask(source: ImageSource, foreground: Foreground) -> tuple[np.ndarray, int]:
    """Return the result of `read_mask`, and the file's own EXIF orientation, which was applied."""
    with _read_content(source) as content:
        if _is_dicom(content):
            from medswarm.data.io import dicom

            header, stored = dicom.read_dicom(content)
            return binarize_mask(stored, foreground, lossy=header.get("LossyImageCompression") == "01"), 1
        raster = _decode_raster(content, None, DEFAULT_SCALING)
        lossy = raster.format in ("JPEG", "MPO") or (raster.format == "WEBP" and b"VP8L" not in content[:64])
        values = np.ascontiguousarray(raster.values)
        return binarize_mask(values, foreground, lossy=lossy, palette=raster.palette), raster.orientation


def merge_masks(masks: Iterable[np.ndarray]) -> np.ndarray:
    """Return the union of boolean H x W `masks`, at the size of the first."""
    return reduce(lambda merged, mask: merged | resize_mask(mask, (merged.shape[1], merged.shape[0])), masks)


def resize_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize a boolean H x W `mask` to `size` (width, height), which must have the same aspect ratio."""
    if mask.shape[::-1] == tuple(size):
        return mask
    check_aspect_ratio((mask.shape[1], mask.shape[0]), size)
    method = cv2.INTER_AREA if size[0] < mask.shape[1] else cv2.INTER_LINEAR
    return cv2.resize(mask.astype(np.uint8) * 255, size, interpolation=method) > 127


def has_same_aspect_ratio(mask_size: tuple[int, int], image_size: tuple[int, int]) -> bool:
    """Compare two (width, height) sizes. The smaller one may deviate by one pixel or by 1%."""
    sizes = sorted((mask_size, image_size), key=max, reverse=True)
    (short, long), (small_short, small_long) = (
        size if image_size[0] < image_size[1] else size[::-1] for size in sizes
    )
    return abs(short * small_long / long - small_short) <= max(1, 0.01 * small_short)


def check_aspect_ratio(mask_size: tuple[int, int], image_size: tuple[int, int]) -> None:
    if not has_same_aspect_ratio(mask_size, image_size):
        hint = " It appears to be rotated by 90 degrees." if mask_size == image_size[::-1] else ""
        raise UserError(
            f"the mask is {mask_size[0]} x {mask_size[1]} and its image {image_size[0]} x {image_size[1]}, "
            f"which is another aspect ratio.{hint} Export the mask again over the full image."
        )


@contextmanager
def _read_content(source: ImageSource) -> Iterator[bytes]:
    """Yield the bytes of `source`, and convert read and decode errors to UserError."""
    prefix = "" if isinstance(source, bytes) else f"{source}: "
    try:
        content = source if isinstance(source, bytes) else Path(source).expanduser().read_bytes()
    except OSError as error:
        raise UserError(f"{prefix}{error.strerror}. Check the path and its permissions.") from error
    try:
        if not content:
            raise UserError("the file is empty. Copy it again or remove it.")
        yield content
    except UserError as error:
        raise type(error)(f"{prefix}{error}") from error
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # decoders raise nearly every type on damaged input
        raise UserError(f"{prefix}the file is damaged ({error}). Copy it again or remove it.") from error


def _is_dicom(content: bytes) -> bool:
    return content[128:132] == b"DICM" or content[:2] in (b"\x02\0", b"\x08\0", b"\0\x08")


def _decode_raster(content: bytes, min_long_side: int | None, scaling: IntensityScaling) -> Raster:
    if content.startswith(TIFF_SIGNATURES):
        from medswarm.data.io.tiff import decode_tiff

        if raster := decode_tiff(content, scaling):
            return raster
    image = _open_image(content)
    size, mode, image_format, palette = image.size, image.mode, str(image.format), None
    if min_long_side:
        scale = min_long_side / max(size)
        image.draft(None, (ceil(size[0] * scale), ceil(size[1] * scale)))
    # Pillow's exif_transpose rewrites the EXIF block, which fails on the malformed tags of some cameras.
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    orientation = int(orientation) if orientation in range(1, 9) else 1
    values = _decode_high_bit_depth(content, image_format, scaling)
    if values is None:
        if mode == "P":
            image.apply_transparency()
            colors = np.reshape(image.getpalette("RGBA") or [], (-1, 4))
            palette = np.full((256, 4), (0, 0, 0, 255), np.uint8)
            palette[: len(colors)] = colors
        elif mode not in _ARRAY_MODES:
            image = image.convert("L" if mode == "1" else "RGBA" if image.has_transparency_data else "RGB")
        values = np.array(image)
    if image_format != "TIFF":  # Pillow applies the orientation of a TIFF itself
        values, size = apply_orientation(values, orientation), size[::-1] if orientation > 4 else size
    return Raster(values, size, image_format, mode, orientation, palette)


def _open_image(content: bytes) -> Image.Image:
    try:
        image = Image.open(BytesIO(content), formats=_FORMATS)
    except Image.DecompressionBombError:
        raise create_size_error("far too many pixels") from None
    except UnidentifiedImageError:
        if content.startswith(TIFF_SIGNATURES):
            raise UserError("this TIFF has an unsupported color encoding. Save it as PNG.") from None
        raise UserError(
            "this is not a JPEG, JPEG 2000, PNG, BMP, TIFF, WebP or DICOM image. Convert it or remove it."
        ) from None
    check_pixel_count(*image.size)
    return image


def _decode_high_bit_depth(content: bytes, image_format: str, scaling: IntensityScaling) -> np.ndarray | None:
    """Decode a PNG or JPEG 2000 file whose samples Pillow would truncate or offset; else return None."""
    if image_format not in ("PNG", "JPEG2000"):
        return None
    import imagecodecs

    is_legacy = scaling == LEGACY_SCALING
    if image_format == "JPEG2000":
        is_deep = not is_legacy and imagecodecs.jpeg2k_info(content)["dtype"] != np.uint8
        return imagecodecs.jpeg2k_decode(content) if is_deep else None
    bit_depth, color_type = content[24:26]  # the color types are 2 for RGB, 4 for gray with alpha, 6 for RGBA
    if bit_depth == 16 and color_type in ((2, 6) if is_legacy else (2, 4, 6)):
        return imagecodecs.png_decode(content)[..., : 3 if is_legacy else None]
    return None
