"""Decode and preprocess images into array datasets."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from medswarm.config.data import DataParams
from medswarm.config.transforms import PreprocessParams
from medswarm.data.dataset import write_array_dataset
from medswarm.data.io.file_source import FileSource, open_dataset
from medswarm.data.io.sample_masks import read_sample_mask
from medswarm.data.sample import Sample, read_samples
from medswarm.data.targets import Targets, infer_targets
from medswarm.errors import UserError
from medswarm.transforms.preprocessing import Preprocessor, choose_image_size
from medswarm.utils.concurrency import map_in_order
from medswarm.utils.io import read_json, write_json
from medswarm.utils.progress import track_progress
from medswarm.visualization.image_grid import save_image_grid

PREVIEW_IMAGE_COUNT = 6


def preprocess_dataset(
    data_directory: Path,
    data: DataParams,
    preprocess: PreprocessParams,
    tasks: list[str],
    samples: Path,
    cores: int,
    train: Path,
    val: Path,
    preprocessing: Path,
    summary: Path,
    preview_grid: Path,
) -> None:
    splits = {train: read_samples(samples, "train"), val: read_samples(samples, "val")}
    train_samples = splits[train]
    targets = infer_targets(train_samples, splits[val])
    tasks = _select_tasks(targets, tasks)
    if "segment" not in tasks:
        targets.pop("segmentation", None)
        splits = {path: [replace(sample, mask=None) for sample in splits[path]] for path in splits}
    image_size = choose_image_size([(sample.width, sample.height) for sample in train_samples], preprocess)
    preprocessor = Preprocessor(preprocess, image_size)

    with open_dataset(data_directory, data) as files:
        load_sample = partial(preprocess_sample, preprocessor, files, data)
        for index_path, split_samples in splits.items():
            arrays = map_in_order(load_sample, split_samples, cores)
            arrays = track_progress(arrays, "preprocess", len(split_samples))
            write_array_dataset(index_path.parent, split_samples, targets, image_size, arrays)
        stride = max(1, len(train_samples) // PREVIEW_IMAGE_COUNT)
        preview_samples = train_samples[::stride][:PREVIEW_IMAGE_COUNT]
        previews = [preprocessor.render_steps(files.read_bytes(sample.image)) for sample in preview_samples]

    save_image_grid(preview_grid, [[image for _, image in step] for step in zip(*previews, strict=True)])
    write_json(preprocessing, {"preprocess": preprocess.model_dump(mode="json"), "frame": image_size})
    write_json(summary, {"tasks": tasks, "frame": image_size, "rows": [name for name, _ in previews[0]]})


def preprocess_test_images(
    data_directory: Path, data: DataParams, samples: Path, preprocessing: Path, test: Path
) -> None:
    """Preprocess the test images, without labels, for the optimizer comparison."""
    config = read_json(preprocessing)
    preprocessor = Preprocessor(PreprocessParams(**config["preprocess"]), tuple(config["frame"]))
    test_samples = [replace(sample, mask=None, label=None) for sample in read_samples(samples, "test")]
    with open_dataset(data_directory, data) as files:
        images = (
            (preprocessor.preprocess_image(files.read_bytes(sample.image))[0], None)
            for sample in test_samples
        )
        write_array_dataset(test.parent, test_samples, {}, preprocessor.image_size, images)


def preprocess_sample(
    preprocessor: Preprocessor, files: FileSource, data: DataParams, sample: Sample
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the preprocessed image [H, W, 3] of `sample`, and its mask [H, W] if it has one."""
    image, geometry = preprocessor.preprocess_image(files.read_bytes(sample.image))
    if sample.mask is None:
        return image, None
    return image, preprocessor.preprocess_mask(read_sample_mask(files, sample, data.foreground), geometry)


def _select_tasks(targets: Targets, allowed: list[str]) -> list[str]:
    keys = {"segment": "segmentation", "classify": "classification"}
    available = [task for task, key in keys.items() if key in targets]
    if not available:
        raise UserError(
            "There is nothing to learn: the train and val splits need masks, or labels of two classes. "
            "Run `medswarm inspect` to list the detected samples."
        )
    if not set(available) & set(allowed):
        raise UserError(
            f"tasks allows only {allowed[0]}, but the data supports only {available[0]}. Allow both."
        )
    return [task for task in available if task in allowed]
