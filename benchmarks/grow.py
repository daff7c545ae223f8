"""Compare `medswarm grow` with retraining on all classes, through the CLI.

    python benchmarks/grow.py ham10000.zip OUTPUT_DIRECTORY --new akiec df vasc

Both start from the raw data and end with a calibrated model, on one thread. Time is processor time, so
several seeds can run at once.
"""

import argparse
import json
import resource
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import mean


def run_medswarm(*arguments: object) -> float:
    """Run the CLI with `arguments`, and return its CPU seconds."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, "-m", "medswarm", *map(str, arguments)], check=True, stdout=sys.stderr)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def train_study(study: Path, data: Path, overrides: list[str]) -> tuple[Path, float]:
    run_medswarm("init", study, "--preset", "skin", "--data", data, *(f"--set={line}" for line in overrides))
    model = "results/classify/best"
    return study / model, run_medswarm("run", study, "--cores", "1", "--until", "classify_heads")


def score_test_split(model: Path, study: Path) -> float:
    """Return the balanced accuracy of `model` on the test split of `study`."""
    import pandas as pd
    import torch
    from sklearn.metrics import balanced_accuracy_score

    from medswarm import load
    from medswarm.config.data import DataParams
    from medswarm.data.io.file_source import open_dataset

    torch.set_num_threads(1)
    test = pd.read_csv(study / "results/samples.csv").query("split == 'test'")
    with open_dataset(study / "data", DataParams()) as files:
        labels = [prediction.label for prediction in load(model).stream(map(files.read_bytes, test.image))]
    return balanced_accuracy_score(test.label, labels)


def run_seed(options: argparse.Namespace, seed: int) -> dict[str, float]:
    directory = options.output_directory / str(seed)
    overrides = [f"seed={seed}", "tasks=[classify]", "classify.baselines=[]", *options.set]
    full_model, retraining_seconds = train_study(directory / "all", options.data, overrides)
    initial_model, _ = train_study(
        directory / "part",
        options.data,
        [*overrides, *options.first, f"data.leave_out={json.dumps(options.new)}"],
    )
    growing_seconds = run_medswarm(
        "grow", initial_model, options.data, "--out", directory / "grown", "--set=compute.threads=1"
    )
    row = {
        "retrained": score_test_split(full_model, directory / "all"),
        "grown": score_test_split(directory / "grown", directory / "all"),
        "retraining_seconds": retraining_seconds,
        "growing_seconds": growing_seconds,
    }
    print(seed, row, flush=True)
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--new", nargs="+", required=True, help="The classes that the first model lacks.")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--first", action="append", default=[], help="As --set, for the first model only.")
    options = parser.parse_args()
    with ProcessPoolExecutor(options.jobs) as pool:
        rows = list(pool.map(partial(run_seed, options), range(options.seeds)))
    means = {key: mean(row[key] for row in rows) for key in rows[0]}
    print("mean", means, f"{means['retraining_seconds'] / means['growing_seconds']:.1f} times faster")
