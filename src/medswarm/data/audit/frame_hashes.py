"""Matching against format 1 of `seen.json`, whose hashes are the signs of 256 DCT terms of the full image.

These hashes match flipped, rotated, resized and recompressed copies, but not crops.
"""

from collections.abc import Mapping, Sequence
from itertools import batched

import cv2
import numpy as np

from medswarm.data.audit.similarity import has_texture
from medswarm.data.audit.texture import filter_band, flatten_field, normalize_contrast, resize_square

HASH_LENGTH = 64  # hexadecimal digits
_BIT_COUNT = 4 * HASH_LENGTH
# Resizing or JPEG changes at most 12 bits of 90% of images. Distinct lesions and X-rays differ in 30.
_MAX_DISTANCE = 16


def match_thumbnails(hashes: Sequence[str], thumbnails: Mapping[str, np.ndarray]) -> set[str]:
    """Return the keys of the uint8 `thumbnails` that match one of the hexadecimal `hashes`."""
    bits = np.unpackbits(np.frombuffer(bytes.fromhex("".join(hashes)), np.uint8))
    references = bits.reshape(-1, _BIT_COUNT).astype(np.float32) * 2 - 1
    matches = set()
    for images in batched(thumbnails, 16, strict=False):
        signs = [
            _compute_signs(np.rot90(mirrored, turns))
            for image in images
            for mirrored in (thumbnails[image], thumbnails[image].T)
            for turns in range(4)
        ]
        distances = (_BIT_COUNT - (np.array(signs) @ references.T).reshape(len(images), -1).max(axis=1)) / 2
        for image, distance in zip(images, distances, strict=True):
            if distance <= _MAX_DISTANCE and _is_significant(distance, thumbnails[image]):
                matches.add(image)
    return matches


def _is_significant(distance: float, thumbnail: np.ndarray) -> bool:
    """Return whether the field of view or an overlay cannot explain a Hamming `distance` this small."""
    texture_bit_count = np.count_nonzero(
        _compute_signs(thumbnail) != _compute_signs(flatten_field(thumbnail))
    )
    return bool(2 * distance < texture_bit_count and (distance == 0 or has_texture(thumbnail)))


def _compute_signs(thumbnail: np.ndarray) -> np.ndarray:
    band = filter_band(resize_square(thumbnail.astype(np.float32), 32), 0.7, 1.6)
    return np.where(cv2.dct(normalize_contrast(band, 2))[:16, :16].ravel() > 0, np.float32(1), np.float32(-1))
