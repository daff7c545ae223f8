"""TIFF and BigTIFF decoding with tifffile, for the sample types and layouts that Pillow misreads."""

from io import BytesIO
from itertools import islice

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from medswarm.data.io.intensity import LEGACY_SCALING, IntensityScaling
from medswarm.data.io.pixels import Raster, apply_orientation, check_pixel_count, convert_palette_colors
from medswarm.errors import UserError

_GRAY_OR_RGB = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
_MODES = ("L", "LA", "RGB", "RGBA")


def decode_tiff(content: bytes, scaling: IntensityScaling) -> Raster | None:
    """Decode a single-image TIFF. Return None if it needs one of Pillow's color conversions."""
    with TiffFile(BytesIO(content)) as tiff:
        page, *next_pages = (page.aspage() for page in islice(tiff.pages, 2))
        check_pixel_count(page.imagewidth, page.imagelength)
        # A second page of another size is a preview.
        is_stack = any(other.shape == page.shape and not other.is_mask for other in next_pages)
        if is_stack or page.imagedepth > 1:
            raise UserError("this TIFF is a stack of pages. Export each as a 2D image.")
        if _needs_pillow(page):
            return None
        if page.samplesperpixel > 4:
            raise UserError(f"this TIFF has {page.samplesperpixel} channels. Export it as gray or RGB.")
        if not page.is_contiguous and np.add(page.dataoffsets, page.databytecounts).max() > len(content):
            raise ValueError("it is truncated")  # tifffile would fill the missing pixels with zeros
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        values = _convert_samples(np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1), page, scaling)
        orientation = int(page.tags.valueof("Orientation", 1))
    mode = _MODES[values.shape[2] - 1] + ("" if values.dtype == np.uint8 else f";{values.dtype}")
    values = apply_orientation(values[..., 0] if values.shape[2] == 1 else values, orientation)
    return Raster(values, (values.shape[1], values.shape[0]), "TIFF", mode, orientation)


def _needs_pillow(page: TiffPage) -> bool:
    """Return whether `page` is bilevel, CMYK, YCbCr, Lab, old-style JPEG, 8-bit palette or premultiplied."""
    if page.photometric == PHOTOMETRIC.PALETTE:
        return page.bitspersample <= 8
    return (
        page.photometric not in _GRAY_OR_RGB
        or page.bitspersample in (1, 2, 4)
        or page.compression == COMPRESSION.OJPEG
        or (page.bitspersample == 8 and page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,))
    )


def _convert_samples(samples: np.ndarray, page: TiffPage, scaling: IntensityScaling) -> np.ndarray:
    """Convert H x W x (1 to 4) `samples` to gray or RGB, in which black is lowest, then any alpha."""
    if page.photometric == PHOTOMETRIC.PALETTE:
        return convert_palette_colors(np.asarray(page.colormap).T)[samples[..., 0]]
    # Three samples are RGB even where the photometric tag says gray, as in CVC-ClinicDB.
    colors = samples[..., : 3 if samples.shape[2] > 2 else 1]
    if scaling == LEGACY_SCALING and page.bitspersample > 8:
        # Release 0.3.0 ignored alpha and WhiteIsZero, and read only the high byte of these two layouts.
        is_uint16 = samples.dtype == np.uint16
        if is_uint16 and samples.shape[2] > 1 and page.parent.is_bigtiff:
            return (samples >> 8).astype(np.uint8)
        return (colors >> 8).astype(np.uint8) if is_uint16 and samples.shape[2] == 2 else colors
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        colors[...] = {"u": 2**page.bitspersample - 1, "i": -1, "f": 1}[colors.dtype.kind] - colors
    has_alpha = not page.extrasamples or page.extrasamples[-1] == EXTRASAMPLE.UNASSALPHA
    return samples if has_alpha else colors
