"""Preprocessing for training and prediction (decode, crop, resize, filter, pad) and its inverse mapping."""

from math import ceil
from pathlib import Path
from statistics import median
from typing import NamedTuple

import cv2
import numpy as np

from medswarm.config.transforms import FundusCrop, PreprocessParams
from medswarm.data.io.images import convert_to_rgb, read_reduced_image
from medswarm.data.io.intensity import DEFAULT_SCALING, IntensityScaling
from medswarm.transforms import filters

ImageInput = Path | bytes | np.ndarray
Size = tuple[int, int]  # width, height
Box = tuple[int, int, int, int]  # left, top, width, height


class ResizeGeometry(NamedTuple):
    """The mapping from an original image to its preprocessed image."""

    original_size: Size  # after EXIF orientation
    crop: Box  # the retained region, in pixels of the original image
    content: Box  # that region in the preprocessed image, without the padding
    output_size: Size


def choose_image_size(sizes: list[Size], params: PreprocessParams) -> Size:
    """Return the (width, height) with the median aspect ratio of `sizes`; square with `fundus_crop`."""
    aspect = 1 if params.crop else median(width / height for width, height in sizes)
    return _fit_size(aspect, (params.size, params.size))


class Preprocessor:
    """Converts images and masks to one (width, height). It is stateless and thread-safe."""

    def __init__(
        self, params: PreprocessParams, image_size: Size, scaling: IntensityScaling = DEFAULT_SCALING
    ) -> None:
        self.params = params
        self.scaling = scaling
        self.image_size = image_size
        # Cropping and stretching can need a higher resolution than the output's long side.
        self.min_decoded_side = max(image_size) * (2 if params.crop or params.resize == "stretch" else 1)

    def preprocess_image(self, source: ImageInput) -> tuple[np.ndarray, ResizeGeometry]:
        """Return the preprocessed uint8 H x W x 3 image of `source` and its geometry."""
        images, geometry = self._apply_steps(*self._decode_source(source))
        return _pad_to_output(images[-1], geometry), geometry

    def preprocess_mask(self, mask: np.ndarray, geometry: ResizeGeometry) -> np.ndarray:
        """Map the boolean `mask` of a full image to the coverage of each output pixel, uint8 H x W."""
        cropped = _crop_array(mask, geometry.crop, geometry.original_size)
        return _pad_to_output(_resize_array(cropped.astype(np.uint8) * 255, geometry.content[2:]), geometry)

    def render_steps(self, source: ImageInput) -> list[tuple[str, np.ndarray]]:
        """Return the preprocessed image before the first step, named "original", and after each step."""
        image, size = self._decode_source(source)
        images, geometry = self._apply_steps(image, size)
        padded = [_pad_to_output(image, geometry) for image in images]
        if self.params.crop:
            uncropped = self._compute_geometry(size, (0, 0, *size))
            padded.insert(0, _pad_to_output(_resize_array(image, uncropped.content[2:]), uncropped))
        return list(zip(["original", *(step.name for step in self.params.steps)], padded, strict=True))

    def _decode_source(self, source: ImageInput) -> tuple[np.ndarray, Size]:
        if isinstance(source, np.ndarray):
            image = convert_to_rgb(source, self.scaling)
            return image, (image.shape[1], image.shape[0])
        return read_reduced_image(source, self.min_decoded_side, self.scaling)

    def _apply_steps(self, image: np.ndarray, size: Size) -> tuple[list[np.ndarray], ResizeGeometry]:
        """Return the unpadded image after cropping and resizing, and after each filter."""
        crop = (0, 0, *size)
        if self.params.crop:
            field = filters.fundus_crop(image, self.params.crop.threshold)
            crop = _rescale_box(field, (image.shape[1], image.shape[0]), size)
        geometry = self._compute_geometry(size, crop)
        images = [_resize_array(_crop_array(image, crop, size), geometry.content[2:])]
        for step in self.params.steps:
            if not isinstance(step, FundusCrop):
                images.append(filters.FILTERS[step.name](images[-1], **dict(step)))
        return images, geometry

    def _compute_geometry(self, size: Size, crop: Box) -> ResizeGeometry:
        width, height = (
            _fit_size(crop[2] / crop[3], self.image_size) if self.params.resize == "pad" else self.image_size
        )
        left, top = (self.image_size[0] - width) // 2, (self.image_size[1] - height) // 2
        return ResizeGeometry(size, crop, (left, top, width, height), self.image_size)


def restore_geometry(probability: np.ndarray, geometry: ResizeGeometry) -> np.ndarray:
    """Map an H x W `probability` of any resolution to the original image size. Cropped regions are 0."""
    width, height = geometry.output_size
    # At an integer multiple of the output size, the padding ends on a pixel boundary.
    scale_factor = ceil(probability.shape[1] / width)
    aligned = _resize_array(
        probability.astype(np.float32, copy=False), (width * scale_factor, height * scale_factor)
    )
    cropped = _resize_array(_crop_array(aligned, geometry.content, (width, height)), geometry.crop[2:])
    return _pad_array(cropped, geometry.crop, geometry.original_size)


def _fit_size(aspect: float, bounds: Size) -> Size:
    """Return the largest size within `bounds` whose width / height is `aspect`."""
    width, height = bounds
    return max(1, min(width, round(height * aspect))), max(1, min(height, round(width / aspect)))


def _rescale_box(box: Box, old_size: Size, new_size: Size) -> Box:
    """Convert `box` from an image of `old_size` to one of `new_size`, keeping at least one pixel."""
    left, top = (min(round(box[i] * new_size[i] / old_size[i]), new_size[i] - 1) for i in (0, 1))
    right, bottom = (round((box[i] + box[i + 2]) * new_size[i] / old_size[i]) for i in (0, 1))
    return left, top, max(1, right - left), max(1, bottom - top)


def _crop_array(array: np.ndarray, box: Box, size: Size) -> np.ndarray:
    """Crop `array` to `box`, whose coordinates refer to the same image at `size`."""
    left, top, width, height = _rescale_box(box, size, (array.shape[1], array.shape[0]))
    return array[top : top + height, left : left + width]


def _resize_array(array: np.ndarray, size: Size) -> np.ndarray:
    # OpenCV averages areas only when neither side grows, so shrink first and then enlarge.
    reduced_size = min(size[0], array.shape[1]), min(size[1], array.shape[0])
    array = cv2.resize(array, reduced_size, interpolation=cv2.INTER_AREA)
    return array if reduced_size == size else cv2.resize(array, size, interpolation=cv2.INTER_LINEAR)


def _pad_array(array: np.ndarray, box: Box, size: Size) -> np.ndarray:
    left, top, width, height = box
    if (width, height) == size:
        return array
    return cv2.copyMakeBorder(
        array, top, size[1] - top - height, left, size[0] - left - width, cv2.BORDER_CONSTANT, value=0
    )


def _pad_to_output(image: np.ndarray, geometry: ResizeGeometry) -> np.ndarray:
    return _pad_array(image, geometry.content, geometry.output_size)
