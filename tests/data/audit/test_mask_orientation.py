from functools import partial
from io import BytesIO

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from medswarm.config.data import DataParams, SplitParams
from medswarm.data.audit.inspection import audit_dataset
from medswarm.data.audit.mask_orientation import resolve_orientations
from medswarm.data.audit.scan import scan_samples
from medswarm.data.io.file_source import FileSource
from medswarm.data.io.images import read_image
from medswarm.data.io.pixels import apply_orientation
from medswarm.data.io.sample_masks import read_target_mask
from medswarm.data.sample import Sample


def encode_png(pixels, orientation=1):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(np.ascontiguousarray(pixels)).save(file := BytesIO(), "PNG", exif=exif)
    return file.getvalue()


def create_pair(orientation, convention, contrast=80, width=128, seed=0):
    """Return the files of an image with a lesion, and of its mask: "upright", "stored" or "tagged"."""
    mask = cv2.circle(np.zeros((96, width), "u1"), (32, 22), 18, 1, -1)
    image = np.random.default_rng(seed).integers(60, size=mask.shape, dtype="u1") + contrast * mask
    mask = apply_orientation(mask, orientation) if convention == "upright" else mask
    return encode_png(image, orientation), encode_png(mask, orientation if convention == "tagged" else 1)


def resolve_pairs(pairs, configured=None):
    """Return the orientation to apply by image name, and the files of each kind of finding."""
    samples = [Sample("", str(index), f"{index}_mask") for index in range(len(pairs))]
    contents = {
        name: content
        for sample, pair in zip(samples, pairs, strict=True)
        for name, content in zip((sample.image, sample.mask), pair, strict=True)
    }
    scans = scan_samples(
        FileSource({name: partial(BytesIO, contents[name]) for name in contents}), samples, None
    )
    assert not any(scan.failure for scan in scans)
    evidence = {str(index): scan.orientation_evidence for index, scan in enumerate(scans)}
    orientations, findings = resolve_orientations(
        {name: item for name, item in evidence.items() if item}, configured
    )
    return orientations, {finding.kind: finding.files for finding in findings}


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("width", [96, 128])
def test_mask_of_stored_pixels_gets_image_orientation(orientation, width):
    pairs = [create_pair(1, "stored"), create_pair(orientation, "stored", width=width)]
    assert resolve_pairs(pairs) == ({"1": orientation}, {"mask_orientation": ["1"]})


@pytest.mark.parametrize("convention", ["upright", "tagged"])
@pytest.mark.parametrize("width", [96, 128])
def test_upright_or_tagged_masks_are_used_without_findings(convention, width):
    assert resolve_pairs(
        [create_pair(orientation, convention, width=width) for orientation in range(1, 9)]
    ) == ({}, {})


@pytest.mark.parametrize(("convention", "expected"), [("upright", None), ("stored", 3)])
def test_mask_without_evidence_follows_convention_of_other_masks(convention, expected):
    pairs = [create_pair(orientation, convention, contrast=0) for orientation in (3, 6, 6, 8)]
    orientations, findings = resolve_pairs(pairs)
    assert orientations.get("0") == expected and "ambiguous_mask_orientation" not in findings


def test_masks_without_evidence_require_configured_orientation():
    pairs = [create_pair(3, "stored", contrast=0, seed=seed) for seed in range(8)]
    assert resolve_pairs(pairs) == ({}, {"ambiguous_mask_orientation": list("01234567")})
    assert resolve_pairs(pairs, "upright") == ({}, {})
    assert resolve_pairs(pairs, "stored") == (dict.fromkeys("01234567", 3), {})


def test_mixed_conventions_are_resolved_per_image_where_possible():
    pairs = [*[create_pair(3, "upright")] * 6, create_pair(3, "stored"), create_pair(3, "stored", contrast=0)]
    assert resolve_pairs(pairs) == (
        {"6": 3},
        {"mask_orientation": ["6"], "ambiguous_mask_orientation": ["7"]},
    )


def test_empty_or_symmetric_mask_needs_no_orientation():
    image = create_pair(3, "stored")[0]
    masks = np.zeros((96, 128), "u1"), np.pad(np.ones((32, 64), "u1"), 32)
    assert resolve_pairs([(image, encode_png(mask)) for mask in masks]) == ({}, {})


@pytest.mark.parametrize("convention", ["upright", "stored", "tagged"])
def test_audited_masks_cover_lesions_of_upright_images(convention):
    openers = {
        f"{directory}/{orientation}.png": partial(BytesIO, create_pair(orientation, convention)[index])
        for orientation in range(1, 9)
        for index, directory in enumerate(["images", "masks"])
    }
    audit = audit_dataset(files := FileSource(openers), DataParams(), SplitParams())
    audit.raise_errors()
    assert len(audit.samples) == 8
    for sample in audit.samples:
        lesion = read_image(files.read_bytes(sample.image))[..., 0] >= 80
        assert np.array_equal(read_target_mask(files, sample, DataParams()), lesion)
