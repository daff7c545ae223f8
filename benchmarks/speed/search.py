"""Measure the time to reach the validation Jaccard of a baseline's 30 fully trained candidates.

All search the `auto` preset's space for a network of one input size. Ours is a study, with its start, run as
far as its winner's training. Its budget doubles until it reaches both baselines, timed from scratch.
"""

import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from itertools import count, islice
from pathlib import Path

import numpy as np
import optuna
import torch
from mealpy import SSA, FloatVar

from benchmarks.speed import plain
from benchmarks.speed.studies import compute_mean_jaccard, export_splits, init_study, run_medswarm
from benchmarks.speed.timing import format_range
from medswarm.data.discovery.samples import discover_samples
from medswarm.data.io.file_source import open_dataset
from medswarm.models.segmenter import build_segmenter
from medswarm.search.spaces import count_dimensions, decode_position
from medswarm.study.catalog import PRESETS
from medswarm.study.params import read_yaml, validate_params
from medswarm.transforms.augmentation import compute_input_shape
from medswarm.utils.io import read_json

IMAGE_COUNT, TRIAL_COUNT, POPULATION_SIZE, STEPS, REPORT_COUNT = 320, 30, 10, 98, 4
AUTO = validate_params(read_yaml(PRESETS["auto"]))
GENE_COUNT, CONFIG = count_dimensions(AUTO.search.space), AUTO.segment.searched
# A whole study leaves these rules fewer cores, as its U-Net trains beside them.
ALL_CORES = "--set-threads", *(f"{rule}={torch.get_num_threads()}" for rule in ("search", "promote"))
Report = Callable[[float, int], None]
Train = Callable[[Sequence[float], Report], float]


class BudgetExhausted(Exception):
    """mealpy checks its own limit only between generations."""


def create_train_function(splits: dict[str, list[plain.Pair]], shape: tuple[int, int], steps: int) -> Train:
    def train_candidate(position: Sequence[float], report_score: Report | None = None) -> float:
        model = build_segmenter(decode_position(AUTO.search.space, position, AUTO.search.cap).network)
        loop = plain.TrainingLoop(
            model, torch.optim.AdamW(model.parameters(), CONFIG.lr), plain.compute_mask_loss
        )
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(loop.optimizer, steps)

        def validate_model() -> float:
            logits = loop.compute_logits(
                plain.create_loader(splits["val"], shape, CONFIG.batch, training=False)
            )
            return compute_mean_jaccard(logits[:, 0].numpy(), splits["val"])

        batches = plain.repeat_batches(
            plain.create_loader(splits["train"], shape, CONFIG.batch, training=True)
        )
        for step, batch in enumerate(islice(batches, steps), 1):
            loop.run_step(*batch)
            schedule.step()
            if report_score and step < steps and step % max(1, steps // REPORT_COUNT) == 0:
                report_score(validate_model(), step)
        return validate_model()

    return train_candidate


def run_sparrow(train_candidate: Train, seed: int) -> float:
    scores = []

    def evaluate_objective(position: np.ndarray) -> float:
        if len(scores) == TRIAL_COUNT:
            raise BudgetExhausted
        scores.append(train_candidate(position))
        return scores[-1]

    problem = {
        "obj_func": evaluate_objective,
        "bounds": FloatVar([0] * GENE_COUNT, [1] * GENE_COUNT),
        "minmax": "max",
    }
    try:
        SSA.OriginalSSA(TRIAL_COUNT, POPULATION_SIZE).solve(problem | {"log_to": None}, seed=seed)
    except BudgetExhausted:
        return max(scores)
    raise AssertionError("the sparrow search stopped before TRIAL_COUNT trials")


def run_tpe(train_candidate: Train, seed: int) -> float:
    def evaluate_objective(trial: optuna.Trial) -> float:
        def report_score(score: float, step: int) -> None:
            trial.report(score, step)
            if trial.should_prune():
                raise optuna.TrialPruned

        return train_candidate(
            [trial.suggest_float(str(gene), 0, 1) for gene in range(GENE_COUNT)], report_score
        )

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler, pruner = optuna.samplers.TPESampler(seed=seed), optuna.pruners.MedianPruner()
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    study.optimize(evaluate_objective, TRIAL_COUNT)
    return study.best_value


def copy_subset(data: Path, directory: Path) -> Path:
    with open_dataset(data, AUTO.data) as files:
        for sample in [sample for sample in discover_samples(files, AUTO.data)[0] if sample.mask][
            :IMAGE_COUNT
        ]:
            for kind, name in (("images", sample.image), ("masks", sample.mask)):
                (directory / kind).mkdir(parents=True, exist_ok=True)
                (directory / kind / f"{sample.id}{Path(name).suffix}").write_bytes(files.read_bytes(name))
    return directory


def time_medswarm(data: Path, study: Path, seed: int, budget: float) -> tuple[float, float]:
    """Return the validation Jaccard, without postprocessing, and the seconds. `budget` scales steps."""
    steps = {"search.trial": 25, "search.final": 25, "segment.searched": 200}
    overrides = [f"{key}.steps={max(1, round(count * budget))}" for key, count in steps.items()]
    overrides += [f"seed={seed}", "search.searchers=[gwo]", "search.candidates=10", "search.finalists=2"]
    init_study(study, "--data", data, overrides=[*overrides, "segment.searched.flips=none"])
    seconds = run_medswarm("run", study, "--until", "segment_searched", *ALL_CORES).seconds
    return read_json(study / "results/segment/searched/training.json")["score"], seconds


def run_benchmark(options: Namespace, round_count: int, temporary_directory: Path) -> None:
    data = copy_subset(options.masks, temporary_directory / "data")
    baselines, ratios = {"sparrow": run_sparrow, "tpe": run_tpe}, {"sparrow": [], "tpe": []}
    for seed in range(round_count):
        attempts = [
            time_medswarm(data, first_study := temporary_directory / f"{seed}-0", seed, options.effort)
        ]
        shape = compute_input_shape(
            read_json(first_study / "results/preprocess/frame.json")["frame"], CONFIG.size
        )
        train_candidate = create_train_function(
            export_splits(first_study, temporary_directory / f"files-{seed}"),
            shape,
            round(STEPS * options.effort),
        )
        for name, baseline in baselines.items():
            torch.manual_seed(seed)
            start, target = time.perf_counter(), baseline(train_candidate, seed)
            baseline_seconds = time.perf_counter() - start
            for doublings in count(len(attempts)):
                if max(attempts)[0] >= target or attempts[-1][1] > baseline_seconds:
                    break
                attempts.append(
                    time_medswarm(
                        data, temporary_directory / f"{seed}-{doublings}", seed, options.effort * 2**doublings
                    )
                )
            score, seconds = next(
                (result for result in attempts if result[0] >= target), (max(attempts)[0], np.inf)
            )
            ratios[name].append(baseline_seconds / seconds)
            summary = (
                f"medswarm {score:.4f} in {seconds:.0f} s"
                if score >= target
                else f"medswarm only {score:.4f}"
            )
            print(
                f"Seed {seed}, {name}: {target:.4f} in {baseline_seconds:.0f} s; {summary}",
                flush=True,
            )
    for name, values in ratios.items():
        print(f"{format_range(values)} against {name}")
