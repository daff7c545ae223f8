"""Measure the startup overhead of the commands."""

from argparse import Namespace
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from benchmarks.speed.studies import run_medswarm
from benchmarks.speed.timing import format_range, run_interleaved


def run_benchmark(options: Namespace, round_count: int, temporary_directory: Path) -> None:
    image_path, run_indices = temporary_directory / "photo.jpg", count()
    noise = np.random.default_rng(0).integers(256, size=(9, 12, 3)).astype(np.uint8)
    cv2.imwrite(str(image_path), cv2.resize(noise, (600, 450)))
    run_medswarm("run", options.model)  # bring the study up to date
    variants = {
        "--help": lambda: run_medswarm("--help"),
        "A run with nothing to do": lambda: run_medswarm("run", options.model),
        "One image, from a cold start": lambda: run_medswarm(
            "predict", options.model, image_path, "--out", temporary_directory / str(next(run_indices))
        ),
    }
    for name, timings in run_interleaved(variants, round_count).items():
        print(f"{name}: {format_range(timings[:, 0], ' s')}")
