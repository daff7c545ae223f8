"""Time the demo with minimal training budgets, to isolate the costs that grow with the dataset."""

from argparse import Namespace
from pathlib import Path

from benchmarks.kills import SMALL
from benchmarks.speed.studies import init_study, run_medswarm
from benchmarks.speed.timing import format_range
from medswarm.data.sources.synthetic import generate_dataset

IMAGE_COUNT = 1000


def run_benchmark(options: Namespace, round_count: int, temporary_directory: Path) -> None:
    base_count, seconds = round(IMAGE_COUNT * options.effort), {}
    for image_count in (base_count, 10 * base_count):
        generate_dataset(data := temporary_directory / f"data-{image_count}", image_count, seed=0)
        seconds[image_count] = []
        for round_index in range(round_count):
            study = temporary_directory / f"study-{image_count}-{round_index}"
            init_study(study, "--preset", "demo", "--data", data, overrides=SMALL)
            seconds[image_count].append(run_medswarm("run", study).seconds)
        print(f"{image_count:,} synthetic images: {format_range(seconds[image_count], ' s', 0)}", flush=True)
    print(format_range([large / small for small, large in zip(*seconds.values(), strict=True)]), "the time")
