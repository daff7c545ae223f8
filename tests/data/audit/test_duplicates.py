"""Tests of the audit's duplicate groups and of the training overlap check, on the same images."""

from base64 import b64decode
from functools import partial
from io import BytesIO

import cv2
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from medswarm.data.audit import duplicates, retrieval
from medswarm.data.audit.similarity import compute_fingerprint
from medswarm.data.audit.training_overlap import (
    TRAINING_HASHES_FILE,
    extend_training_hashes,
    find_training_images,
    hash_images,
    write_training_hashes,
)
from medswarm.data.io.file_source import open_file_source
from medswarm.data.io.images import read_image
from medswarm.data.io.intensity import LEGACY_SCALING
from medswarm.data.sample import Sample
from medswarm.data.sources.synthetic import generate_dataset
from medswarm.utils.io import read_json, write_json

Y, X = (np.mgrid[:128, :128] - 63.5) / 64
RADIUS = np.hypot(X, Y)


def create_image(gray):
    return Image.fromarray(np.clip(gray, 0, 255).astype(np.uint8)).convert("RGB")


def draw_texture(seed):
    return cv2.resize(
        np.random.default_rng(seed).normal(size=(32, 32)), X.shape, interpolation=cv2.INTER_CUBIC
    )


def draw_fundus(seed):
    """Return a bright disc on black whose faint texture depends on `seed`."""
    return create_image((170 - 64 * RADIUS + 7 * draw_texture(seed)) * (RADIUS < 0.94))


def compress_jpeg(image, quality=80):
    buffer = BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer)


def draw_overlay(gray, rows):
    gray = gray.astype(np.uint8)
    for index, row in enumerate(rows):
        cv2.putText(gray, "CLINIC 7 LEFT 45 deg"[index:], (8, row), cv2.FONT_HERSHEY_SIMPLEX, 0.35, 255)
    return gray


def find_groups(images, **options):
    fingerprints = {name: compute_fingerprint(np.asarray(image)) for name, image in images.items()}
    return duplicates.find_duplicates(fingerprints, **options)


@pytest.fixture
def apply_to_files(tmp_path_factory):
    """Return a function that saves `images` by name and calls `function(*arguments, files, samples)`."""

    def call_function(function, images, *arguments):
        directory = tmp_path_factory.mktemp("images")
        for name, image in images.items():
            image.save(directory / f"{name}.png")
        with open_file_source(directory) as files:
            return function(*arguments, files, [Sample(name, f"{name}.png") for name in images])

    return call_function


@pytest.fixture
def find_overlap(apply_to_files, tmp_path):
    def find_names(training_images, images):
        hashes = apply_to_files(hash_images, training_images)
        write_training_hashes(tmp_path / TRAINING_HASHES_FILE, hashes.values())
        return {name.removesuffix(".png") for name in apply_to_files(find_training_images, images, tmp_path)}

    return find_names


def write_format_1_hashes(directory, images):
    """Write the hash file as release 0.3.0 computed it."""
    hashes = []
    for image in images:
        thumbnail = cv2.resize(np.asarray(image.convert("L")), (64, 64), interpolation=cv2.INTER_AREA)
        gray = cv2.resize(thumbnail.astype(np.float32), (32, 32), interpolation=cv2.INTER_AREA)
        band = cv2.GaussianBlur(gray, (0, 0), 0.7) - cv2.GaussianBlur(gray, (0, 0), 1.6)
        band /= np.sqrt(cv2.GaussianBlur(band * band, (0, 0), 2) + 0.25**2)
        hashes.append(np.packbits(cv2.dct(band)[:16, :16] > 0).tobytes().hex())
    write_json(directory / TRAINING_HASHES_FILE, {"format": 1, "hashes": hashes})


ORIENTATIONS = {
    method.name: lambda image, method=method: image.transpose(method) for method in Image.Transpose
}
TRANSFORMS = ORIENTATIONS | {
    "smaller": lambda image: compress_jpeg(image.resize((80, 80))),
    "larger with another aspect": lambda image: compress_jpeg(image.resize((300, 200))),
    "low quality": lambda image: compress_jpeg(image, 30),
    "contrast": lambda image: compress_jpeg(ImageEnhance.Contrast(image).enhance(1.4)),
    "offset": lambda image: image.point(lambda value: value + 30),
    "gamma": lambda image: compress_jpeg(image.point(lambda value: 255 * (value / 255) ** 0.6)),
    "tint": lambda image: compress_jpeg(ImageOps.colorize(image.convert("L"), "black", "orange")),
    "center crop": lambda image: ImageOps.crop(image, 6),
    "corner crop": lambda image: image.crop((13, 13, 128, 128)),
    "crop of one edge": lambda image: image.crop((0, 0, 115, 128)),
    "combination": lambda image: compress_jpeg(
        ImageEnhance.Brightness(image.crop((2, 9, 120, 126)).transpose(Image.Transpose.TRANSVERSE))
        .enhance(1.2)
        .resize((160, 140))
    ),
}
SHARED_STRUCTURES = {
    "disc": lambda gray: gray * (RADIUS < 0.98),
    "disc on white": lambda gray: np.where(RADIUS < 0.98, gray, 255),
    "vignette": lambda gray: gray * (1 - 0.3 * RADIUS**2),
    "disc with vignette": lambda gray: gray * (1 - 0.6 * RADIUS**2) * (RADIUS < 0.98),
    "border": lambda gray: gray * (abs(X) < 0.8) * (abs(Y) < 0.7),
    "sector": lambda gray: gray * (np.hypot(X, Y + 1) < 1.8) * (abs(X) < 0.7 * (Y + 1)),
    "text": lambda gray: draw_overlay(gray, [12, 24, 120]),
    "disc with text": lambda gray: draw_overlay(gray * (RADIUS < 0.98), [12, 60, 120]),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_finds_transformed_copy_among_similar_images(transform, find_overlap):
    images = {f"eye{seed}": draw_fundus(seed) for seed in range(12)}
    queries = {"copy": transform(images["eye7"]), "other": transform(draw_fundus(99))}
    assert find_groups(images | queries) == [["copy", "eye7"]]
    assert find_overlap(images, queries) == {"copy"}


@pytest.mark.parametrize("apply_structure", SHARED_STRUCTURES.values(), ids=SHARED_STRUCTURES)
def test_shared_structure_with_faint_texture_is_not_duplicate(apply_structure, find_overlap):
    images = {
        str(seed): compress_jpeg(
            create_image(apply_structure(90 + 4 * seed + seed % 4 / 2 * draw_texture(seed))), 90
        )
        for seed in range(24)
    }
    assert find_groups(images) == []
    items = list(images.items())
    assert find_overlap(dict(items[:12]), dict(items[12:])) == set()


def test_finds_flipped_28_pixel_image_among_similar_images(find_overlap):
    images = {str(seed): draw_fundus(seed).resize((28, 28)) for seed in range(100)}
    queries = {"copy": ImageOps.mirror(images["7"]), "other": draw_fundus(100).resize((28, 28))}
    assert find_groups(images | queries) == [["7", "copy"]]
    assert find_overlap(images, queries) == {"copy"}


def test_finds_flipped_image_of_small_objects_on_black(find_overlap):
    images = {str(seed): create_image(150 * (draw_texture(seed) - 1)) for seed in range(12)}
    queries = {"copy": ImageOps.flip(images["7"])}
    assert find_groups(images | queries) == [["7", "copy"]]
    assert find_overlap(images, queries) == {"copy"}


def test_same_contour_with_different_noise_is_not_duplicate():
    disc, generator = np.where(RADIUS < 0.5, 60, 190), np.random.default_rng(0)
    images = {str(index): create_image(disc + generator.normal(0, 4, disc.shape)) for index in range(10)}
    assert find_groups(images | {"copy": compress_jpeg(images["3"], 85)}) == [["3", "copy"]]


def test_ignores_blank_images_and_matches_tiny_identical_images(find_overlap):
    images = {
        f"blank{index}": create_image(np.full((40, 40), level))
        for index, level in enumerate([0, 0, 128, 129])
    }
    images |= dict.fromkeys("ab", draw_fundus(0).resize((4, 4))) | {"row": draw_fundus(1).resize((9, 1))}
    assert find_groups(images) == [["a", "b"]]
    assert find_overlap(images, images) == {"a", "b", "row"}


def test_near_false_groups_only_exact_duplicates():
    images = {"a": draw_fundus(0), "b": draw_fundus(0), "c": ImageOps.mirror(draw_fundus(0))}
    assert find_groups(images, near=False) == [["a", "b"]]


def test_merges_dense_clusters_of_duplicates():
    versions = [draw_fundus(0), compress_jpeg(draw_fundus(0), 30), ImageOps.crop(draw_fundus(0), 5)]
    images = {
        f"{index}-{offset}": create_image(np.asarray(image) + offset)
        for index, image in enumerate(versions)
        for offset in range(30)
    }
    assert find_groups(images) == [sorted(images)]


def test_work_per_image_is_bounded(monkeypatch):
    distance_counts, verifications = [], []
    score, verify = retrieval._score_proximity, duplicates.is_near_duplicate
    monkeypatch.setattr(
        retrieval, "_score_proximity", lambda a, b: distance_counts.append(len(a) * len(b)) or score(a, b)
    )
    monkeypatch.setattr(
        duplicates, "is_near_duplicate", lambda *pair: verifications.append(1) or verify(*pair)
    )
    totals = []
    for count in (100, 1000):
        images = {f"{seed:03}": draw_fundus(seed) for seed in range(count)}
        images |= {f"{seed:03}c": compress_jpeg(ImageOps.flip(draw_fundus(seed)), 50) for seed in range(10)}
        assert find_groups(images) == [[f"{seed:03}", f"{seed:03}c"] for seed in range(10)]
        totals.append(sum(distance_counts) - sum(totals))
    assert totals[1] < 13 * totals[0]
    assert len(verifications) < 1000


def test_overlap_matches_only_training_images_and_their_copies(find_overlap, tmp_path):
    generate_dataset(tmp_path / "data", 30, seed=0)
    images = {path.stem: Image.open(path) for path in sorted((tmp_path / "data/images").iterdir())}
    training_images = dict(list(images.items())[:10])
    copies = {
        f"{name}-larger": compress_jpeg(image.resize((256, 192)), 90)
        for name, image in training_images.items()
    }
    assert find_overlap(training_images, images | copies) == {*training_images, *copies}


def test_hashes_are_small_and_hold_no_names(apply_to_files, tmp_path):
    path = tmp_path / TRAINING_HASHES_FILE
    write_training_hashes(path, apply_to_files(hash_images, {"patient-17": draw_fundus(0)}).values())
    assert "patient" not in path.read_text()
    assert [len(b64decode(value)) for value in read_json(path)["hashes"]] == [184]


def test_overlap_is_unknown_without_hash_file(apply_to_files, tmp_path):
    images = {"a": draw_fundus(0)}
    apply_to_files(extend_training_hashes, images, tmp_path / "old", tmp_path / "new")
    assert apply_to_files(find_training_images, images, tmp_path / "new") is None


def test_extended_format_1_hashes_match_every_orientation(apply_to_files, tmp_path):
    write_format_1_hashes(tmp_path / "old", [draw_fundus(0)])
    apply_to_files(extend_training_hashes, {"added": draw_fundus(1)}, tmp_path / "old", tmp_path / "new")
    images = {name: transform(draw_fundus(0)) for name, transform in ORIENTATIONS.items()}
    expected = {f"{name}.png" for name in images}
    images |= {"added": ImageOps.crop(draw_fundus(1), 5), "other": draw_fundus(2)}
    assert apply_to_files(find_training_images, images, tmp_path / "old") == expected
    assert apply_to_files(find_training_images, images, tmp_path / "new") == expected | {"added.png"}


def test_hashes_are_compared_under_model_intensity_scaling(apply_to_files, tmp_path):
    images = {}
    for seed, name in enumerate(("trained", "added")):
        values = np.asarray(draw_fundus(seed).convert("L"), np.uint16) + 1000
        values[0, 0] = 6000  # a hot pixel, which only the legacy scaling includes in the range
        images[name] = Image.fromarray(values)
    images["trained"].save(tmp_path / "trained.png")
    old, new = tmp_path / "old", tmp_path / "new"
    write_format_1_hashes(old, [Image.fromarray(read_image(tmp_path / "trained.png", LEGACY_SCALING))])
    find_legacy_images = partial(find_training_images, scaling=LEGACY_SCALING)
    assert apply_to_files(find_training_images, images, old) == set()
    assert apply_to_files(find_legacy_images, images, old) == {"trained.png"}
    apply_to_files(
        partial(extend_training_hashes, scaling=LEGACY_SCALING), {"added": images["added"]}, old, new
    )
    assert apply_to_files(find_legacy_images, images, new) == {"trained.png", "added.png"}


def test_format_1_hash_of_featureless_disc_matches_no_other_disc(apply_to_files, tmp_path):
    write_format_1_hashes(tmp_path, [create_image(120 * (RADIUS < 0.98))])
    assert (
        apply_to_files(find_training_images, {"other": create_image(160 * (RADIUS < 0.98))}, tmp_path)
        == set()
    )
