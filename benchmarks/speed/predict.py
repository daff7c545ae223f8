"""Time `medswarm predict`, files in and files out, beside a plain loop over the same networks."""

import csv
import time
from argparse import Namespace
from collections.abc import Callable
from functools import cache, partial
from itertools import count, cycle
from pathlib import Path
from statistics import median

import cv2
import numpy as np
import torch
from PIL import Image, ImageOps

from benchmarks.speed.timing import create_isolated_executor, format_range, run_interleaved
from medswarm import load, read_mask
from medswarm.commands.input_files import open_inputs
from medswarm.commands.predict import load_for_command, write_prediction_files
from medswarm.config.data import DataParams
from medswarm.data.discovery.samples import discover_samples
from medswarm.data.io.file_source import open_file_source
from medswarm.data.io.images import resize_mask
from medswarm.data.io.sample_masks import read_sample_mask
from medswarm.inference.roi_crop import crop_around_mask
from medswarm.tasks.registry import create_task
from medswarm.transforms.augmentation import to_input_tensor, to_multi_crop_tensor
from medswarm.transforms.flips import FLIP_AXES
from medswarm.transforms.preprocessing import restore_geometry

IMAGE_COUNT = 48
# Each process loads the model once.
load_cached, load_for_command_cached = cache(load), cache(load_for_command)


@torch.no_grad()
def run_baseline(study: Path, input_directory: Path, output_directory: Path) -> None:
    """Predict one image at a time, fully decoded and saved by Pillow. Torch and OpenCV use all cores.

    It calls the models directly, and reuses only the weights and the pre- and postprocessing operations.
    """
    (output_directory / "masks").mkdir()
    loaded, rows = load_cached(study), [["image", "label"]]
    segmenter, classifier = loaded.card.segmenter, loaded.card.classifier

    def segment_image(batch: torch.Tensor) -> np.ndarray:
        model, inputs = loaded.models["segmenter"], to_input_tensor(batch, segmenter.shape)
        maps = [model(inputs.flip(axes)).float().flip(axes).sigmoid() for axes in FLIP_AXES[segmenter.flips]]
        return torch.cat(maps, 1).mean(1)[0].cpu().numpy()

    def decode_mask(probabilities: np.ndarray) -> np.ndarray:
        return create_task(segmenter.target).decode_predictions([probabilities], segmenter.postprocessing)

    def classify_image(image: np.ndarray, batch: torch.Tensor) -> str:
        if classifier.input != "whole":
            mask = decode_mask(cv2.resize(segment_image(batch), image.shape[1::-1]))
            crop = torch.from_numpy(crop_around_mask(image, mask)[None]).to(batch.device)
            batch = torch.cat([batch, crop], 3) if classifier.input == "both" else crop
        model, inputs = loaded.models["classifier"], to_multi_crop_tensor(batch, classifier.shape)
        variants, members = [inputs.flip(axes) for axes in FLIP_AXES[classifier.flips]], []
        for extractor, head in zip(model.feature_extractors, model.heads, strict=True):
            logits = [head(extractor.extract_features(variant)).float() for variant in variants]
            members.append(torch.stack(logits).mean(0).log_softmax(1))
        probabilities = classifier.calibration.compute_probabilities(
            torch.stack(members).logsumexp(0).cpu().numpy()
        )
        return classifier.classes[classifier.calibration.decode_labels(probabilities)[0]]

    for path in sorted(input_directory.iterdir()):
        original = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
        image, geometry = loaded.preprocessor.preprocess_image(original)
        batch = loaded.device.copy_to_device(image[None])
        if segmenter:
            mask = decode_mask(restore_geometry(segment_image(batch), geometry))
            Image.fromarray(mask.astype(np.uint8) * 255).save(output_directory / "masks" / f"{path.stem}.png")
        rows.append([path.name, classify_image(image, batch) if classifier else None])
    with (output_directory / "predictions.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def run_medswarm(study: Path, input_directory: Path, output_directory: Path, fast: bool = False) -> None:
    with open_inputs([input_directory]) as inputs:
        write_prediction_files(output_directory, load_for_command_cached(study, fast), inputs.images)


def read_labels(output_directory: Path) -> list[str]:
    return [row[1] for row in csv.reader((output_directory / "predictions.csv").read_text().splitlines()[1:])]


def compute_mean_jaccard(output_directory: Path, targets: dict[Path, np.ndarray]) -> float:
    pairs = (
        (read_mask(output_directory / "masks" / f"{path.stem}.png"), target)
        for path, target in targets.items()
    )
    return float(np.mean([(mask & target).sum() / (mask | target).sum() for mask, target in pairs]))


def extract_images(data: Path, image_count: int, input_directory: Path) -> dict[Path, np.ndarray]:
    """Write `image_count` images, repeating them if `data` has fewer. Return their target masks."""
    input_directory.mkdir()
    with open_file_source(data) as files:
        samples = [sample for sample in discover_samples(files, DataParams())[0] if sample.mask][:image_count]
        masks, targets = [read_sample_mask(files, sample, None) for sample in samples], {}
        for index, (sample, mask) in zip(range(image_count), cycle(zip(samples, masks, strict=True))):
            path = input_directory / f"{index:05}{Path(sample.image).suffix}"
            path.write_bytes(files.read_bytes(sample.image))
            targets[path] = resize_mask(mask, Image.open(path).size)
    return targets


def run_benchmark(options: Namespace, round_count: int, temporary_directory: Path) -> None:
    targets = extract_images(
        options.photos, round(IMAGE_COUNT * options.effort), input_directory := temporary_directory / "photos"
    )
    variants = {
        "plain loop": run_baseline,
        "predict": run_medswarm,
        "predict --fast": partial(run_medswarm, fast=True),
    }
    output_directories, run_indices = {}, count()
    with create_isolated_executor() as medswarm_executor, create_isolated_executor() as baseline_executor:

        def time_variant(name: str, variant: Callable[..., None]) -> float:
            output_directories[name] = temporary_directory / str(next(run_indices))
            output_directories[name].mkdir()
            start = time.perf_counter()
            executor = baseline_executor if variant is run_baseline else medswarm_executor
            executor.submit(variant, options.model, input_directory, output_directories[name]).result()
            return time.perf_counter() - start

        times = run_interleaved(
            {name: partial(time_variant, name, variant) for name, variant in variants.items()},
            round_count + 1,
        )
    seconds = {name: values[1:] for name, values in times.items()}  # the first round loads the model
    print(f"{len(targets)} images of {median(target.size for target in targets.values()) / 1e6:.1f} MP")
    for name, output_directory in output_directories.items():
        match_count = np.equal(
            read_labels(output_directory), read_labels(output_directories["plain loop"])
        ).sum()
        print(
            f"{name}: {1000 * median(seconds[name]) / len(targets):.0f} ms per image, "
            f"{format_range(seconds['plain loop'] / seconds[name])}, {match_count} matching labels, "
            f"Jaccard {compute_mean_jaccard(output_directory, targets):.4f}"
        )
