"""Loading the images of the new and the existing classes for `medswarm grow`."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from medswarm.config.data import DataParams
from medswarm.config.params import Params
from medswarm.data.audit.inspection import audit_dataset
from medswarm.data.audit.training_overlap import extend_training_hashes, find_training_images
from medswarm.data.dataset import ArrayDataset
from medswarm.data.io.file_source import FileSource, open_dataset
from medswarm.data.io.intensity import IntensityScaling
from medswarm.data.sample import SPLITS, Sample, Split
from medswarm.data.samplers import subsample_indices
from medswarm.data.splits.holdout import assign_splits
from medswarm.data.targets import TargetSpec
from medswarm.errors import UserError
from medswarm.inference.predictor import Predictor

MAX_HELD_OUT_COUNT = 200  # images per class, for validation and for testing


class _Image(NamedTuple):
    files: FileSource
    sample: Sample
    label: int = -1


@dataclass(frozen=True)
class IncrementalData:
    class_names: list[str]  # the existing classes first
    class_counts: list[int]  # training images per class, before subsampling
    datasets: dict[Split, ArrayDataset]
    test_group_ids: list[str]
    notes: list[str]


def load_incremental_data(
    predictor: Predictor,
    model_directory: Path,
    new_data: Path,
    old_data: Path | None,
    params: Params,
    output_directory: Path,
) -> IncrementalData:
    """Split and preprocess `new_data` and `old_data`. Write the training hashes to `output_directory`."""
    assert predictor.card.classifier
    old_classes = predictor.card.classifier.classes
    old_keys = set(map(str.casefold, old_classes))
    with ExitStack() as stack:
        by_class = _read_by_class(stack, new_data, params.data, params, predictor.card.input_labels)
        new_classes = [str(by_class[key][0].sample.label) for key in sorted(by_class.keys() - old_keys)]
        if not new_classes:
            raise UserError(
                f"{new_data} has no new class; the model already has {', '.join(old_classes)}. "
                "Put the images of each new class in a directory named after it."
            )
        if old_data:
            data = DataParams.model_validate(predictor.card.provenance.get("data", {}))
            old_images = _read_by_class(stack, old_data, data, params, predictor.card.input_labels)
            by_class |= {key: old_images[key] for key in old_images.keys() & old_keys}
        class_names = [*old_classes, *new_classes]
        pools = [by_class.get(name.casefold(), []) for name in class_names]
        counts = [sum(image.sample.split == "train" for image in pool) for pool in pools]
        empty_classes = [name for name, count in zip(class_names, counts, strict=True) if not count]
        _reject_empty_classes(empty_classes, old_classes, old_data or new_data)

        selected = {split: list(_subsample_split(pools, split, params)) for split in SPLITS}
        if not selected["val"]:
            raise UserError("No image is left for validation. Provide at least three images per class.")
        scaling = predictor.card.intensity_scaling
        selected["test"], notes = _exclude_training_images(model_directory, selected["test"], scaling)
        source_directory = model_directory
        for files, samples in _group_by_source(selected["train"] + selected["val"]):
            extend_training_hashes(source_directory, output_directory, files, samples, scaling)
            source_directory = output_directory
        datasets = {split: _create_dataset(predictor, class_names, selected[split]) for split in SPLITS}
    group_ids = [image.sample.group or image.sample.image for image in selected["test"]]
    return IncrementalData(class_names, counts, datasets, group_ids, notes)


def _read_by_class(
    stack: ExitStack, path: Path, data: DataParams, params: Params, model_labels: list[str]
) -> dict[str, list[_Image]]:
    files = stack.enter_context(open_dataset(path, data, model_labels))
    inspection = audit_dataset(files, data, params.split)
    inspection.raise_errors()
    assign_splits(inspection.samples, params.split, params.seed)  # its findings apply only to studies
    by_class: dict[str, list[_Image]] = {}
    for sample in inspection.samples:
        if sample.label is not None and sample.split:
            by_class.setdefault(sample.label.casefold(), []).append(_Image(files, sample))
    return by_class


def _reject_empty_classes(empty_classes: list[str], old_classes: list[str], data_path: Path) -> None:
    if missing := ", ".join(name for name in old_classes if name in empty_classes):
        raise UserError(
            f"{data_path} has no training image of the old classes {missing}. "
            "Pass data that has them with --old PATH: a saved model contains no images."
        )
    if missing := ", ".join(empty_classes):
        raise UserError(f"All images of {missing} are in the validation or test split. Add training images.")


def _subsample_split(pools: list[list[_Image]], split: Split, params: Params) -> Iterator[_Image]:
    max_count = params.classify.tree.images if split == "train" else MAX_HELD_OUT_COUNT
    for label, pool in enumerate(pools):
        indices = np.flatnonzero([image.sample.split == split for image in pool])
        for index in subsample_indices(indices, max_count, params.seed):
            yield pool[index]._replace(label=label)


def _group_by_source(images: list[_Image]) -> list[tuple[FileSource, list[Sample]]]:
    sources = {id(image.files): image.files for image in images}.values()
    return [(files, [image.sample for image in images if image.files is files]) for files in sources]


def _exclude_training_images(
    model_directory: Path, images: list[_Image], scaling: IntensityScaling
) -> tuple[list[_Image], list[str]]:
    """Return the `images` that are not in the model's training set, and notes for the user."""
    retained = images
    for files, samples in _group_by_source(images):
        if (overlap := find_training_images(model_directory, files, samples, scaling)) is None:
            return images, ["This model has no training image hashes, so overlap may inflate the scores."]
        retained = [
            image for image in retained if image.files is not files or image.sample.image not in overlap
        ]
    note = f"{len(images) - len(retained)} held-out images were not scored: they are in the training set."
    return retained, [note] if len(retained) < len(images) else []


def _create_dataset(predictor: Predictor, class_names: list[str], images: list[_Image]) -> ArrayDataset:
    card = predictor.card.classifier
    assert card
    batches = predictor.iter_image_batches(image.files.read_bytes(image.sample.image) for image in images)
    crops = [predictor.crop_images(batch, card.input).cpu().numpy() for batch in batches]
    targets = {"classification": TargetSpec(card.target_kind, tuple(class_names))}
    empty, labels = np.empty(0, np.int64), np.array([image.label for image in images], np.int64)
    return ArrayDataset(np.concatenate(crops or [empty]), empty, empty, labels, targets, "")
