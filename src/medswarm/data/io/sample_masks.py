"""Ground-truth masks of samples."""

import numpy as np

from medswarm.config.data import DataParams
from medswarm.data.io.file_source import FileSource
from medswarm.data.io.images import merge_masks, read_mask, resize_mask
from medswarm.data.io.masks import Foreground
from medswarm.data.io.pixels import apply_orientation
from medswarm.data.sample import Sample


def read_sample_mask(files: FileSource, sample: Sample, foreground: Foreground) -> np.ndarray:
    """Return the union (bool H x W) of the mask files of `sample`, at the size of the first."""
    mask = merge_masks(read_mask(files.read_bytes(name), foreground) for name in sample.masks)
    return np.ascontiguousarray(apply_orientation(mask, sample.mask_orientation))


def read_target_mask(files: FileSource, sample: Sample, data: DataParams) -> np.ndarray:
    """Return the union (bool H x W) of the mask files of `sample`, at the size of its image."""
    return resize_mask(read_sample_mask(files, sample, data.foreground), (sample.width, sample.height))
