"""Detection of a model's training images from perceptual hashes stored with the model.

A hash holds a truncated digest and the signs of the descriptors of a few keypoints. It holds no name, color,
brightness or fine texture.
"""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from medswarm.data.audit import frame_hashes
from medswarm.data.audit.keypoints import (
    DESCRIPTOR_NORM,
    DESCRIPTOR_SIZE,
    KEYPOINT_DTYPE,
    describe_patches,
    detect_keypoints,
    get_patch_points,
)
from medswarm.data.audit.retrieval import find_candidates
from medswarm.data.audit.similarity import THUMBNAIL_SIDE, Fingerprint, compute_fingerprint, has_texture
from medswarm.data.audit.texture import compute_texture_map, flatten_field
from medswarm.data.io.file_source import FileSource
from medswarm.data.io.images import decode_image
from medswarm.data.io.intensity import DEFAULT_SCALING, IntensityScaling
from medswarm.data.sample import Sample
from medswarm.utils.concurrency import map_in_order
from medswarm.utils.io import read_json, write_json
from medswarm.utils.progress import track_progress

TRAINING_HASHES_FILE = "seen.json"
_DIGEST_SIZE = 8  # bytes
_KEYPOINT_COUNT = 16
_STEPS_PER_PIXEL = 4
_PACKED_DTYPE = np.dtype(
    [("position", "i1", 2), ("orientation", "u1"), ("signs", "u1", DESCRIPTOR_SIZE // 8)]
)
_MIN_PATCH_COUNT = 6
_MAX_RIM_COSINE = 0.7
_ZOOMS = (1, 0.85, 1.18)  # signs tolerate a smaller change of scale than full descriptors
# Required sign agreement by thumbnail side. Distinct 28-pixel images agree more often.
_SIDES, _THRESHOLDS = (28, THUMBNAIL_SIDE), (0.96, 0.9)


def hash_images(
    files: FileSource,
    samples: Sequence[Sample],
    threads: int | None = None,
    scaling: IntensityScaling = DEFAULT_SCALING,
) -> dict[str, str]:
    """Return the Base64 hash of each non-blank image under intensity `scaling`, keyed by `Sample.image`."""
    fingerprints = _iter_fingerprints(files, samples, scaling, threads)
    return {image: _encode_hash(fingerprint) for image, fingerprint in fingerprints}


def write_training_hashes(path: Path, hashes: Iterable[str]) -> None:
    """Write `hashes` to `path`, sorted so that their order reveals nothing about the file names."""
    write_json(path, {"format": 2, "hashes": sorted(set(hashes))})


def find_training_images(
    model: Path, files: FileSource, samples: Sequence[Sample], scaling: IntensityScaling = DEFAULT_SCALING
) -> set[str] | None:
    """Return the images that `model` was trained or validated on, or None if it has no hash file.

    `scaling` must be the intensity scaling of the model card, under which the hashes were computed.
    """
    if not (model / TRAINING_HASHES_FILE).exists():
        return None
    # A model that was extended from a format 1 file has both kinds of hashes.
    hashes = read_json(model / TRAINING_HASHES_FILE)["hashes"]
    format_1_hashes = [value for value in hashes if len(value) == frame_hashes.HASH_LENGTH]
    decoded = [b64decode(value) for value in hashes if len(value) != frame_hashes.HASH_LENGTH]
    digests = {value[:_DIGEST_SIZE] for value in decoded}
    matches, thumbnails = set(), {}
    for image, fingerprint in _iter_fingerprints(files, samples, scaling):
        if fingerprint.digest[:_DIGEST_SIZE] in digests:
            matches.add(image)
        else:
            thumbnails[image] = fingerprint.thumbnail
    if format_1_hashes:
        matches |= frame_hashes.match_thumbnails(format_1_hashes, thumbnails)
    if decoded:
        matches |= _match_thumbnails([_decode_keypoints(value) for value in decoded], thumbnails)
    return matches


def extend_training_hashes(
    old: Path,
    new: Path,
    files: FileSource,
    samples: Sequence[Sample],
    scaling: IntensityScaling = DEFAULT_SCALING,
) -> None:
    """Write the hashes of `samples` and of model directory `old` to `new`, if `old` has a hash file."""
    if (old / TRAINING_HASHES_FILE).exists():
        hashes = read_json(old / TRAINING_HASHES_FILE)["hashes"]
        hashes += hash_images(files, samples, scaling=scaling).values()
        write_training_hashes(new / TRAINING_HASHES_FILE, hashes)


def _iter_fingerprints(
    files: FileSource, samples: Sequence[Sample], scaling: IntensityScaling, threads: int | None = None
) -> Iterator[tuple[str, Fingerprint]]:
    def fingerprint_sample(sample: Sample) -> tuple[str, Fingerprint]:
        decoded = decode_image(files.read_bytes(sample.image), 2 * THUMBNAIL_SIDE, scaling)
        return sample.image, compute_fingerprint(decoded.pixels)

    results = map_in_order(fingerprint_sample, samples, threads or cv2.getNumberOfCPUs())
    return (result for result in track_progress(results, "hash", len(samples)) if not result[1].is_blank)


def _encode_hash(fingerprint: Fingerprint) -> str:
    keypoints = fingerprint.keypoints[: _KEYPOINT_COUNT if has_texture(fingerprint.thumbnail) else 0]
    packed = np.zeros(len(keypoints), _PACKED_DTYPE)
    packed["position"] = np.rint(keypoints["position"] * _STEPS_PER_PIXEL)
    packed["orientation"] = keypoints["orientation"]
    packed["signs"] = np.packbits(keypoints["descriptor"] > 0, axis=1)
    return b64encode(fingerprint.digest[:_DIGEST_SIZE] + packed.tobytes()).decode()


def _decode_keypoints(value: bytes) -> np.ndarray:
    packed = np.frombuffer(value[_DIGEST_SIZE:], _PACKED_DTYPE)
    keypoints = np.zeros(len(packed), KEYPOINT_DTYPE)
    keypoints["position"] = packed["position"] / _STEPS_PER_PIXEL
    keypoints["orientation"] = packed["orientation"]
    keypoints["descriptor"] = np.unpackbits(packed["signs"], axis=1)
    return _binarize_descriptors(keypoints)


def _binarize_descriptors(keypoints: np.ndarray) -> np.ndarray:
    magnitude = round(DESCRIPTOR_NORM / DESCRIPTOR_SIZE**0.5)
    keypoints["descriptor"] = np.where(keypoints["descriptor"] > 0, magnitude, -magnitude)
    return keypoints


def _match_thumbnails(references: list[np.ndarray], thumbnails: dict[str, np.ndarray]) -> set[str]:
    """Return the keys of the `thumbnails` whose texture agrees with the keypoints of one of `references`."""
    matches = set()
    textured = [image for image, thumbnail in thumbnails.items() if has_texture(thumbnail)]
    for zoom in _ZOOMS:
        images = [image for image in textured if image not in matches]
        queries = [
            _binarize_descriptors(detect_keypoints(_compute_zoomed_map(thumbnails[image], zoom)))
            for image in images
        ]
        group_ids = np.repeat([0, 1], [len(references), len(queries)])
        for first, second, transform in find_candidates(references + queries, group_ids):
            image = images[second - len(references)]
            if image not in matches and _is_match(references[first], thumbnails[image], zoom, transform):
                matches.add(image)
    return matches


def _is_match(keypoints: np.ndarray, thumbnail: np.ndarray, zoom: float, transform: np.ndarray) -> bool:
    """Return whether three quarters of `keypoints` have the signs of the aligned patches of `thumbnail`."""
    points = get_patch_points(keypoints) @ transform[:, :2].T + transform[:, 2]
    terms = describe_patches(_compute_zoomed_map(thumbnail, zoom), points)
    agreements = np.vecdot(terms, np.sign(keypoints["descriptor"])) / (abs(terms).sum(axis=1) + 1e-6)
    threshold = np.interp(len(thumbnail), _SIDES, _THRESHOLDS)
    if np.quantile(agreements, 0.25) < threshold:
        return False
    # A patch that is similar without the texture shows only the rim of the field of view.
    rim_terms = describe_patches(_compute_zoomed_map(flatten_field(thumbnail), zoom), points)
    evidence = agreements[np.vecdot(terms, rim_terms) < _MAX_RIM_COSINE]
    return bool(len(evidence) >= _MIN_PATCH_COUNT and np.quantile(evidence, 0.25) >= threshold)


def _compute_zoomed_map(thumbnail: np.ndarray, zoom: float) -> np.ndarray:
    warp = cv2.getRotationMatrix2D(((len(thumbnail) - 1) / 2,) * 2, 0, zoom)
    zoomed = cv2.warpAffine(
        thumbnail.astype(np.float32), warp, thumbnail.shape, borderMode=cv2.BORDER_REPLICATE
    )
    return compute_texture_map(zoomed)
