"""Ablate the classifier input and the preprocessing filters, in short runs with a finished study's params.

    python benchmarks/ablation.py STUDY inputs     # on validation, since it sets a default
    python benchmarks/ablation.py STUDY filters    # on test, since it checks a paper's claim

Each variant trains once, from the same seed. Differences are from the first variant. Intervals resample
groups, and do not cover seeds.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from medswarm.config.transforms import PreprocessParams
from medswarm.data.dataset import ArrayDataset, write_array_dataset
from medswarm.data.io.file_source import open_dataset
from medswarm.data.sample import SPLITS, read_samples
from medswarm.data.samplers import subsample_indices
from medswarm.device.context import DeviceContext
from medswarm.evaluation.bootstrap import (
    Statistic,
    compute_interval,
    create_mean_statistic,
    estimate_difference,
)
from medswarm.evaluation.classification import create_auc_statistic, create_balanced_accuracy_statistic
from medswarm.inference.inference_model import InferenceModel
from medswarm.inference.serialization import load_model
from medswarm.models.cnn import Cnn
from medswarm.models.segmenter import build_segmenter
from medswarm.models.specs import create_unet_candidate
from medswarm.stages.preprocess import preprocess_sample
from medswarm.study.params import get_data_directory, read_yaml, validate_params
from medswarm.training.data_modules import ClassificationDataModule, SegmentationDataModule
from medswarm.training.trainer import Trainer
from medswarm.transforms.preprocessing import Preprocessor

CHANNELS = {"whole": slice(0, 3), "crop": slice(3, 6), "both": slice(0, 6)}
FILTERS = [[], ["hair_removal"], ["clahe"], ["hair_removal", "clahe"]]
Datasets = dict[str, ArrayDataset]
Scores = dict[str, Statistic]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("study", type=Path)
parser.add_argument("question", choices=["inputs", "filters"])
parser.add_argument("--size", type=int, default=128, help="CNN input size. The U-Net uses half.")
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--images", type=int, default=500, help="Maximum training images per class.")
options = parser.parse_args()
params = validate_params(read_yaml(options.study / "params.yaml"))
device = DeviceContext.from_config(params.compute)
predictor = load_model(options.study / "results/model", device)
class_names = predictor.card.classifier.classes
targets = {
    "segmentation": predictor.card.segmenter.target,
    "classification": predictor.card.classifier.target,
}
samples = {split: read_samples(options.study / "results/audit/samples.json", split) for split in SPLITS}
class_indices = (
    np.flatnonzero([sample.label == name for sample in samples["train"]]) for name in class_names
)
samples["train"] = [
    samples["train"][index]
    for indices in class_indices
    for index in subsample_indices(indices, options.images, seed=0)
]


def create_datasets(preprocess: PreprocessParams, splits: list[str], directory: Path) -> Datasets:
    preprocessor = Preprocessor(preprocess, predictor.card.image_size)
    with open_dataset(options.study / get_data_directory(params), params.data) as files:
        for split in splits:
            arrays = (
                preprocess_sample(preprocessor, files, params.data, sample) for sample in samples[split]
            )
            write_array_dataset(directory / split, samples[split], targets, preprocessor.image_size, arrays)
    return {split: ArrayDataset.from_directory(directory / split) for split in splits}


def score_classifier(datasets: Datasets, split: str) -> Scores:
    """Train a CNN and score it on `split`. Two crops double the cost per step, so they get half the steps."""
    crop_count, scored_dataset = datasets["val"].images.shape[3] // 3, datasets[split]
    overrides = {"size": options.size, "steps": options.steps // crop_count, "checks": 1}
    config = params.classify.cnn.model_copy(update=overrides)
    data = ClassificationDataModule.from_config(
        config, datasets["train"], datasets["val"], params.augment.classify
    )
    spec = predictor.card.classifier.network.model_copy(update={"views": crop_count})
    model, _ = Trainer(config, device).fit(partial(Cnn, spec, config.pretrained), data, params.seed)
    inference_model = InferenceModel(model, data.task)
    with device.create_autocast():
        val_batches = list(inference_model.iter_logits(data.iter_val_batches(device)))
        batches = list(
            inference_model.iter_logits(
                data.iter_eval_batches(scored_dataset, scored_dataset.label_indices, device)
            )
        )
    calibration, _ = data.task.fit_postprocessing(val_batches, data.sampling_weights, data.train.class_counts)
    probabilities = data.task.compute_probabilities(
        torch.cat([logits for logits, _ in batches]), calibration
    ).numpy()
    targets = scored_dataset.labels
    balanced_accuracy = create_balanced_accuracy_statistic(targets, calibration.decode_labels(probabilities))
    aucs = [
        create_auc_statistic(targets == label, probabilities[:, label]) for label in range(len(class_names))
    ]
    return {
        "balanced accuracy": balanced_accuracy,
        "AUC": Statistic(lambda weights: np.mean([auc(weights) for auc in aucs], 0), balanced_accuracy.scale),
    }


def score_segmenter(datasets: Datasets) -> Scores:
    """Train a U-Net and score it on the test split, at the preprocessed image size."""
    config = params.segment.unet.model_copy(update={"size": options.size // 2, "steps": options.steps})
    unet, test = create_unet_candidate(config), datasets["test"]
    data = SegmentationDataModule.from_candidate(
        unet, datasets["train"], datasets["val"], params.augment.segment, config.size
    )
    build_model = partial(build_segmenter, unet.network, unet.pretrained)
    model, _ = Trainer(config, device).fit(build_model, data, params.seed)
    batches = InferenceModel(model, data.task).iter_logits(
        data.iter_eval_batches(test, test.mask_indices, device)
    )
    samples = (
        pair for logits, masks in batches for pair in zip(logits.split(1), masks.split(1), strict=True)
    )
    scores = [data.task.score_validation([sample], data.sampling_weights) for sample in samples]
    return {"Jaccard": create_mean_statistic(np.array(scores))}


def iter_input_variants(directory: Path) -> Iterator[tuple[str, Scores]]:
    datasets = create_datasets(params.preprocess, ["train", "val"], directory)
    crop = partial(predictor.crop_images, mode="both")
    with device.create_autocast():
        both = {
            split: device.map_batches(crop, dataset.images, dataset.label_indices).astype(np.uint8)
            for split, dataset in datasets.items()
        }
    for name, channels in CHANNELS.items():
        variant_datasets = {
            split: replace(datasets[split], images=both[split][..., channels].copy()) for split in datasets
        }
        yield name, score_classifier(variant_datasets, "val")


def iter_filter_variants(directory: Path) -> Iterator[tuple[str, Scores]]:
    for steps in FILTERS:
        datasets = create_datasets(
            PreprocessParams(size=params.preprocess.size, steps=steps), list(SPLITS), directory
        )
        yield " and ".join(steps) or "none", score_classifier(datasets, "test") | score_segmenter(datasets)


def format_estimate(value: float | None, interval: list[float] | None, sign: str = "") -> str:
    bounds = " to ".join(f"{bound:{sign}.3f}" for bound in interval) if interval else "no interval"
    return "undefined" if value is None else f"{value:{sign}.3f} ({bounds})"


variants, split = {"inputs": (iter_input_variants, "val"), "filters": (iter_filter_variants, "test")}[
    options.question
]
groups, reference = [sample.group or sample.image for sample in samples[split]], None
with TemporaryDirectory() as temporary_directory:
    for variant, scores in variants(Path(temporary_directory)):
        reference = reference or scores
        for name, score in scores.items():
            value, interval = score(np.ones((1, len(groups))))[0], compute_interval(score, groups, 0)
            difference = estimate_difference(score, reference[name], groups, 0)
            estimates = (
                format_estimate(value, interval),
                format_estimate(difference.value, difference.interval, "+"),
            )
            print(f"{variant}, {name}:", "; ".join(estimates), flush=True)
