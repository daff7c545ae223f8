"""Measure the selected segmenter's Jaccard under simulated domain shifts of the validation images.

    python benchmarks/robustness.py STUDY [--images 200] [--elsewhere PATH]

The changes are simulated. `--elsewhere` adds a real set with masks from another source.
"""

import argparse
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import cv2
import numpy as np

import medswarm
from medswarm.config.data import DataParams
from medswarm.data.discovery.samples import discover_samples
from medswarm.data.io.file_source import FileSource, open_dataset
from medswarm.data.io.images import resize_mask
from medswarm.data.io.sample_masks import read_sample_mask
from medswarm.data.sample import Sample, read_samples
from medswarm.evaluation.segmentation import score_mask
from medswarm.study.params import get_data_directory, read_yaml, validate_study_params

Pair = tuple[np.ndarray, np.ndarray]


def create_gain_transform(gains: tuple[float, float, float]) -> Callable[[np.ndarray, np.ndarray], Pair]:
    return lambda image, mask: ((image * gains).clip(0, 255).astype(np.uint8), mask)


def add_vignette(image: np.ndarray, mask: np.ndarray) -> Pair:
    y, x = np.indices(mask.shape) - np.array(mask.shape)[:, None, None] / 2
    light = ((0.6 * min(mask.shape) - np.hypot(y, x)) / (0.08 * min(mask.shape))).clip(0, 1)
    return (image * light[..., None]).astype(np.uint8), mask & (light > 0.1)


def zoom_out(image: np.ndarray, mask: np.ndarray) -> Pair:
    """Triple the field of view, padding with the median color of the image border."""
    height, width = mask.shape
    skin = np.median(np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]]), axis=0)
    margins = ((height, height), (width, width))
    weight = cv2.blur(np.pad(np.ones(mask.shape), margins), (width // 8, height // 8))[..., None]
    padded = np.pad(image, (*margins, (0, 0)), mode="reflect") * weight + skin * (1 - weight)
    return padded.astype(np.uint8), np.pad(mask, margins)


def create_crop_transform(
    height_fraction: float, width_fraction: float
) -> Callable[[np.ndarray, np.ndarray], Pair]:
    def crop_center(image: np.ndarray, mask: np.ndarray) -> Pair:
        top, left = (
            round(mask.shape[0] * (1 - height_fraction) / 2),
            round(mask.shape[1] * (1 - width_fraction) / 2),
        )
        region = np.s_[top : mask.shape[0] - top, left : mask.shape[1] - left]
        return image[region].copy(), mask[region]

    return crop_center


TRANSFORMS = {
    "none": lambda image, mask: (image, mask),
    "cooler light": create_gain_transform((0.8, 1.0, 1.2)),
    "warmer, dimmer light": create_gain_transform((0.85, 0.75, 0.55)),
    "dark vignette": add_vignette,
    "lesion a third as wide": zoom_out,
    "lesion twice as wide": create_crop_transform(0.5, 0.5),
    "another aspect": create_crop_transform(1, 0.75),
}


def read_pairs(files: FileSource, samples: list[Sample], data: DataParams) -> list[Pair]:
    images = [medswarm.read_image(files.read_bytes(sample.image)) for sample in samples]
    masks = (read_sample_mask(files, sample, data.foreground) for sample in samples)
    return [(image, resize_mask(mask, image.shape[1::-1])) for image, mask in zip(images, masks, strict=True)]


def main(study: Path, image_count: int, elsewhere: Path | None) -> None:
    with chdir(study):
        params = validate_study_params(read_yaml(Path("params.yaml")))
        val = [sample for sample in read_samples(Path("results/audit/samples.json"), "val") if sample.mask]
        with open_dataset(get_data_directory(params), params.data) as files:
            pairs = read_pairs(files, val[:: max(1, len(val) // image_count)][:image_count], params.data)
    cases = {name: [transform(*pair) for pair in pairs] for name, transform in TRANSFORMS.items()}
    if elsewhere:
        with open_dataset(elsewhere, DataParams()) as files:
            samples = [sample for sample in discover_samples(files, DataParams())[0] if sample.mask]
            cases[elsewhere.name] = read_pairs(files, samples[:image_count], DataParams())
    predictor = medswarm.load(study / "results/model")
    predictor.card = predictor.card.model_copy(update={"classifier": None})
    for name, transformed in cases.items():
        predictions = predictor.stream(image for image, _ in transformed)
        scores = [
            score_mask(prediction.mask, mask)["jaccard"]
            for prediction, (_, mask) in zip(predictions, transformed, strict=True)
        ]
        print(f"{name:24} {len(scores):4} images  Jaccard {np.mean(scores):.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--elsewhere", type=Path)
    options = parser.parse_args()
    main(options.study, options.images, options.elsewhere)
