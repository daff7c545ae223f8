"""Scores the segmentation baseline: Otsu's threshold, with its polarity chosen on validation."""

from pathlib import Path

import numpy as np

from medswarm.config.data import DataParams
from medswarm.data.io.file_source import open_dataset
from medswarm.data.io.images import read_image
from medswarm.data.io.sample_masks import read_target_mask
from medswarm.data.sample import Sample, read_samples
from medswarm.evaluation.segmentation import compute_jaccard, compute_otsu_mask, score_mask
from medswarm.utils.io import write_json

VALIDATION_SUBSAMPLE_SIZE = 50


def evaluate_otsu(data_directory: Path, data: DataParams, samples: Path, scores: Path) -> None:
    """Write the `scores` of each test image of the data directory `data_directory`."""
    validation = [sample for sample in read_samples(samples, "val") if sample.mask]
    subsample = validation[:: max(1, len(validation) // VALIDATION_SUBSAMPLE_SIZE)]
    test = [sample for sample in read_samples(samples, "test") if sample.mask]
    with open_dataset(data_directory, data) as files:

        def get_masks(sample: Sample, is_dark: bool) -> tuple[np.ndarray, np.ndarray]:
            predicted = compute_otsu_mask(read_image(files.read_bytes(sample.image)), is_dark)
            return predicted, read_target_mask(files, sample, data)

        def sum_jaccards(is_dark: bool) -> float:
            return sum(float(compute_jaccard(*get_masks(sample, is_dark))) for sample in subsample)

        is_dark = max((True, False), key=sum_jaccards)
        write_json(scores, {sample.image: score_mask(*get_masks(sample, is_dark)) for sample in test})
