"""Create and time studies through the CLI, and export their images for a baseline."""

import re
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import psutil

from benchmarks.speed.plain import Pair
from medswarm.data.io.file_source import open_dataset
from medswarm.data.io.images import read_image
from medswarm.data.io.sample_masks import read_target_mask
from medswarm.data.sample import SPLITS, read_samples
from medswarm.evaluation.segmentation import score_mask
from medswarm.study.params import get_data_directory, read_yaml, validate_params


class Timing(NamedTuple):
    seconds: float
    cpu_fraction: float  # of the time of all cores
    tracking_fraction: float  # of the time of all cores, in the MLflow uploader and the log_model job


def run_medswarm(*arguments: object) -> Timing:
    start, upload_seconds, _ = time.perf_counter(), 0.0, psutil.cpu_percent()
    command = [sys.executable, "-m", "medswarm", *map(str, arguments)]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        while process.returncode is None:
            try:
                stderr = process.communicate(timeout=1)[1]
            except subprocess.TimeoutExpired:
                upload_seconds = max(upload_seconds, _get_uploader_seconds(process))
    seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(stderr)
    logging_seconds = sum(60 * int(m) + int(s) for m, s in re.findall(r"log_model \(0:(\d+):(\d+)\)", stderr))
    return Timing(
        seconds,
        psutil.cpu_percent() / 100,
        (upload_seconds + logging_seconds) / (seconds * psutil.cpu_count()),
    )


def _get_uploader_seconds(process: psutil.Process) -> float:
    with suppress(psutil.Error):
        for child in process.children(recursive=True):
            if "medswarm.jobs.mlflow_uploader" in child.cmdline():
                return sum(child.cpu_times()[:2])
    return 0


def init_study(study: Path, *options: object, overrides: Iterable[str] = ()) -> Timing:
    return run_medswarm("init", study, *options, *(f"--set={override}" for override in overrides))


def export_splits(study: Path, directory: Path, classify: bool = False) -> dict[str, list[Pair]]:
    """Write the study's splits as files, with masks at image size. The baseline is not timed for this."""
    params, splits = validate_params(read_yaml(study / "params.yaml")), {}
    samples = {split: read_samples(study / "results/audit/samples.json", split) for split in SPLITS}
    class_names = sorted({sample.label or "" for sample in samples["train"]})
    with open_dataset(study / get_data_directory(params), params.data) as files:
        for split, split_samples in samples.items():
            (directory / split).mkdir(parents=True)
            splits[split] = []
            for index, sample in enumerate(split_samples):
                image = directory / split / f"{index}{Path(sample.image).suffix}"
                image.write_bytes(files.read_bytes(sample.image))
                target = class_names.index(sample.label) if classify else image.with_name(f"{index}_mask.png")
                if not classify:
                    cv2.imwrite(
                        str(target), read_target_mask(files, sample, params.data).astype(np.uint8) * 255
                    )
                splits[split].append((image, target))
    return splits


def compute_mean_jaccard(score_maps: Iterable[np.ndarray], pairs: list[Pair]) -> float:
    """Score `score_maps` (positive on the foreground) at each image's original size, as a study does."""
    targets = (read_image(mask)[..., 0] > 127 for _, mask in pairs)
    scores = (
        score_mask(cv2.resize(score_map, target.shape[::-1]) > 0, target)["jaccard"]
        for score_map, target in zip(score_maps, targets, strict=True)
    )
    return float(np.mean(list(scores)))
