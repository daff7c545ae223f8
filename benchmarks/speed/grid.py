"""Time the X-ray paper's grid of 4 optimizers and 4 schedules, at its image size, batch size and lr.

medswarm is timed from raw images to `compare_verdict`. Both validate per epoch and predict the test split.
"""

import time
from argparse import Namespace
from itertools import count, islice, product
from pathlib import Path

import timm
import torch
from torch import nn

from benchmarks.speed import plain
from benchmarks.speed.studies import export_splits, init_study, run_medswarm
from benchmarks.speed.timing import format_range, run_interleaved
from medswarm.models import reference_cnns  # noqa: F401 (registers the paper's CNN with timm)
from medswarm.optim import SCHEDULES
from medswarm.study.catalog import PRESETS
from medswarm.study.params import read_yaml, validate_params
from medswarm.utils.io import read_json

EPOCHS, PRESET = 2, "xray-schedules"
COMPARE = validate_params(read_yaml(PRESETS[PRESET])).compare
OPTIMIZERS = {name: getattr(torch.optim, name.title()) for name in ("adam", "adagrad")}
OPTIMIZERS |= {"sgd": torch.optim.SGD, "rmsprop": torch.optim.RMSprop}


def train_baseline(
    splits: dict[str, list[plain.Pair]], optimizer: str, schedule: str, steps: int, validation_count: int
) -> None:
    config, class_count = COMPARE.cell, len({label for _, label in splits["train"]})
    train, val, test = (
        plain.create_loader(splits[split], (config.size, config.size), config.batch, split == "train")
        for split in ("train", "val", "test")
    )
    model = timm.create_model(config.model[0], num_classes=class_count)
    torch_optimizer = OPTIMIZERS[optimizer](model.parameters(), COMPARE.paper.rates[optimizer])
    loop = plain.TrainingLoop(model, torch_optimizer, nn.CrossEntropyLoss())
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        torch_optimizer, lambda step: SCHEDULES[schedule].compute_factor(step / steps)
    )
    for step, batch in enumerate(islice(plain.repeat_batches(train), steps), 1):
        loop.run_step(*batch)
        scheduler.step()
        if step * validation_count % steps < validation_count:
            loop.compute_logits(val)
    loop.compute_logits(test)


def run_benchmark(options: Namespace, round_count: int, temporary_directory: Path) -> None:
    epochs, studies, run_indices = EPOCHS * options.effort, [], count()
    validation_count = max(1, round(epochs))
    overrides = ["compare.protocol=paper", "compare.seeds=1"]
    overrides += [f"compare.cell.epochs={epochs}", f"compare.cell.checks={validation_count}"]

    def time_medswarm() -> float:
        studies.append(study := temporary_directory / f"study-{next(run_indices)}")
        init_study(study, "--preset", PRESET, "--data", options.labels, overrides=overrides)
        return run_medswarm("run", study, "--until", "compare_verdict").seconds

    def time_baseline() -> float:
        splits = export_splits(studies[-1], studies[-1] / "files", classify=True)
        steps = read_json(next(studies[-1].glob("results/compare/cells/*/*.json")))["steps"]
        start = time.perf_counter()
        for optimizer, schedule in product(COMPARE.optimizers, COMPARE.schedules):
            train_baseline(splits, optimizer, schedule, steps, validation_count)
        return time.perf_counter() - start

    seconds = run_interleaved({"medswarm": time_medswarm, "baseline": time_baseline}, round_count)
    print(
        f"{epochs} epochs:",
        ", ".join(f"{name} {format_range(times, ' s', 0)}" for name, times in seconds.items()),
    )
    print(format_range(seconds["baseline"] / seconds["medswarm"]))
