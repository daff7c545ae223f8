"""Interrupt a small study at seeded random times, and compare its results with an uninterrupted run's.

    python benchmarks/kills.py [--kills 20] [--seed 0] [--set KEY=VALUE]...

Each study is interrupted repeatedly until it finishes, and is then replaced by a new one.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import psutil

from medswarm.study.create import create_study
from medswarm.utils.io import PARTIAL_PREFIX

SMALL_OVERRIDES = [
    "data.drawn=80",
    "preprocess.size=48",
    "search={searchers: [sparrow], candidates: 6, finalists: 2, space: {filters: [4, 8]}}",
    "search.trial={size: 16, steps: 20, batch: 4}",
    "search.final={size: 16, steps: 30, batch: 4}",
    "segment.searched={size: 32, steps: 150, batch: 8, lr: 0.02}",
    "segment.unet={encoder: resnet10t.c3_in1k, pretrained: false, size: 32, steps: 40, batch: 4}",
    "classify.cnn={model: resnet10t.c3_in1k, pretrained: false, size: 32, steps: 60, batch: 8}",
    "classify.tree.steps=50",
    "compare={optimizers: [adam], schedules: [cosine], trials: 1, seeds: 1}",
    "compare.cell={model: ssc, size: 32, steps: 10, batch: 4}",
]
KILL_METHODS = ("group", "job", "medswarm", "ctrl-c", "snakemake")
MAX_DELAY_FRACTION = 0.35  # of the duration of an uninterrupted run
_TARGET_MODULES = {"job": "medswarm.jobs", "snakemake": "snakemake"}


def start_run(study: Path) -> subprocess.Popen:
    with study.with_suffix(".log").open("a") as log_file:
        return subprocess.Popen(
            [sys.executable, "-m", "medswarm", "run", study],
            stdout=log_file,
            stderr=log_file,
            start_new_session=True,
            env=os.environ | {"MEDSWARM_CHECKPOINT_SECONDS": "1"},  # each training run takes seconds
        )


def iter_descendants(run: subprocess.Popen, argument: str) -> Iterator[psutil.Process]:
    with suppress(psutil.Error):
        yield from (child for child in psutil.Process(run.pid).children(True) if argument in child.cmdline())


def interrupt_run(run: subprocess.Popen, method: str) -> bool:
    """Send SIGKILL to the group or to one process, or send Ctrl-C. Return False if `run` ended first."""
    while run.poll() is None:
        with suppress(psutil.Error, StopIteration):
            if method == "medswarm":
                run.kill()
            elif method in _TARGET_MODULES:
                next(iter_descendants(run, _TARGET_MODULES[method])).kill()
            else:
                os.killpg(run.pid, signal.SIGKILL if method == "group" else signal.SIGINT)
            return True
        time.sleep(0.05)
    return False


def read_results(study: Path) -> dict[Path, bytes]:
    paths = [study / "metrics.json", *study.glob("results/**/test/**/*.*")]
    return {path.relative_to(study): path.read_bytes() for path in paths}


def find_problems(study: Path, reference_study: Path) -> list[str]:
    """List the differences of the finished `study` from `reference_study`, and any incomplete state."""
    from mlflow import MlflowClient

    actual, expected = read_results(study), read_results(reference_study)
    runs = MlflowClient(f"sqlite:///{study / 'mlflow.db'}").search_runs(["1"])
    dvc_status = subprocess.run([sys.executable, "-m", "dvc", "status", "--quiet"], cwd=study).returncode
    return [
        *(f"{path} differs" for path in actual.keys() | expected if actual.get(path) != expected.get(path)),
        *(f"{path} was left behind" for path in study.rglob(f"{PARTIAL_PREFIX}*")),
        *(f"{run.info.run_name} is running in MLflow" for run in runs if run.info.status == "RUNNING"),
        *(["DVC does not have the results"] if dvc_status else []),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    random, kill_count, has_problems = Random(options.seed), 0, False
    with TemporaryDirectory() as directory:
        for index in count():
            study = Path(directory, f"study-{index}")
            create_study(study, None, "demo", None, SMALL_OVERRIDES + options.set)
            start_time, run = time.monotonic(), start_run(study)
            if index == 0:
                run.wait()
                reference_study, duration_seconds = study, time.monotonic() - start_time
            while kill_count < options.kills and run.poll() is None:
                method = KILL_METHODS[kill_count % len(KILL_METHODS)]
                delay = random.uniform(0, MAX_DELAY_FRACTION * duration_seconds)
                with suppress(subprocess.TimeoutExpired):
                    run.wait(delay)
                if interrupt_run(run, method):
                    kill_count += 1
                    print(f"{kill_count:3} {method:10} after {delay:5.1f} s: status {run.wait()}", flush=True)
                    run = start_run(study)
            if run.wait():
                sys.exit(f"{study.name} did not resume:\n{study.with_suffix('.log').read_text()[-4000:]}")
            if index > 0:
                problems = find_problems(study, reference_study)
                has_problems |= bool(problems)
                print(
                    f"{study.name}: {'; '.join(problems) or 'identical to the uninterrupted run'}", flush=True
                )
            if kill_count == options.kills:
                sys.exit(has_problems)


if __name__ == "__main__":
    main()
