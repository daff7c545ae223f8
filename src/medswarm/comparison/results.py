"""Ranking and scoring of the comparison's experiments, from the JSON records of their runs."""

import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean, median_high
from typing import Any

import numpy as np

from medswarm.evaluation.experiments import (
    INTERVAL_METRICS,
    ComparisonResult,
    CostToTarget,
    ExperimentResult,
    ModelRanking,
    SeedMetrics,
)
from medswarm.evaluation.results import Estimate
from medswarm.evaluation.significance import ERROR_RATE, SeedMean, compare_pairs, find_winner
from medswarm.tasks.base import Task

JsonObject = dict[str, Any]
METRICS = ("sensitivity", "specificity", "precision", "npv", "fpr", "fdr", "fnr", "f1", "mcc", "auc")
TARGET_FRACTION = 0.9  # the default target score, on the scale from chance level to the best score


@dataclass(frozen=True)
class LabeledTestSet:
    """The N test images that have one of the classes of `task`."""

    task: Task
    indices: np.ndarray  # [N], into all test images
    targets: np.ndarray  # [N]
    group_ids: list[str]

    @property
    def chance_level(self) -> float:
        return 1 / self.task.output_channels

    def get_probabilities(self, experiment: JsonObject) -> np.ndarray:
        """Return [seeds, N, classes], uniform for a run that diverged before its first validation."""
        uniform = np.full((len(self.indices), self.task.output_channels), self.chance_level)
        by_seed = [run["probabilities"] for run in experiment["runs"]]
        return np.array([np.array(rows)[self.indices] if rows else uniform for rows in by_seed])

    def decode_labels(self, probabilities: np.ndarray) -> np.ndarray:
        """Convert `probabilities` [..., classes], saved under uniform class priors, to labels [...]."""
        priors = np.ones(self.task.output_channels)
        return self.task.decode_predictions(probabilities, self.task.create_postprocessing(priors, priors))

    def mark_correct(self, experiment: JsonObject) -> np.ndarray:
        """Return a bool array [seeds, N] that marks the correct predictions of `experiment`."""
        return self.decode_labels(self.get_probabilities(experiment)) == self.targets


def rank_experiments(
    protocol: str, experiments: list[JsonObject], test_set: LabeledTestSet, target: float | None
) -> ComparisonResult:
    """Rank each model's `experiments` on validation alone, then test their differences on `test_set`."""
    chance_level = test_set.chance_level
    ranked: dict[str, dict[str, JsonObject]] = {experiment["model"]: {} for experiment in experiments}
    for experiment in sorted(
        experiments, key=lambda experiment: -_average_validation(experiment, chance_level)
    ):
        ranked[experiment["model"]][f"{experiment['optimizer']} ({experiment['schedule']})"] = experiment
    is_correct = {
        model: {name: test_set.mark_correct(experiment) for name, experiment in ranking.items()}
        for model, ranking in ranked.items()
    }
    models = {}
    for model, pairs in compare_pairs(is_correct, test_set.targets, test_set.group_ids).items():
        top_ranked = next(iter(ranked[model]))
        best_score = _average_validation(ranked[model][top_ranked], chance_level)
        target_score = target or chance_level + TARGET_FRACTION * (best_score - chance_level)
        results = {
            name: _summarize_experiment(row, test_set, target_score) for name, row in ranked[model].items()
        }
        models[model] = ModelRanking(top_ranked, find_winner(pairs), pairs, target_score, results)
    counts = len(experiments[0]["runs"]), len(test_set.indices), len(set(test_set.group_ids))
    return ComparisonResult(protocol, ERROR_RATE, chance_level, *counts, models)


def _average_validation(experiment: JsonObject, chance_level: float) -> float:
    scores = (run["training"]["score"] for run in experiment["runs"])
    return fmean(chance_level if score is None else score for score in scores)


def _summarize_experiment(
    experiment: JsonObject, test_set: LabeledTestSet, target: float
) -> ExperimentResult:
    histories = [run["training"] for run in experiment["runs"]]
    trials = {
        trial["settings"]["lr"]: None if trial["diverged"] else trial["score"]
        for trial in experiment["trials"]
    }
    return ExperimentResult(
        **{key: experiment[key] for key in ("optimizer", "schedule", "steps", "lr", "pretrained", "shape")},
        trials=sorted(trials.items()),
        lr_at_edge=bool(trials) and experiment["lr"] in (min(trials), max(trials)),
        diverged_count=sum(history["diverged"] for history in histories),
        validation=_average_validation(experiment, test_set.chance_level),
        test=_average_test_metrics(experiment, test_set),
        gradient_evaluations=round(fmean(history["gradient_evaluations"] for history in histories)),
        seconds=fmean(history["seconds"] for history in histories),
        to_target=_compute_cost_to_target(histories, target),
        curves=_aggregate_curves(histories),
    )


def _average_test_metrics(experiment: JsonObject, test_set: LabeledTestSet) -> SeedMetrics:
    """Average over the seeds. A metric that is undefined for any seed is undefined."""
    targets, task = test_set.targets, test_set.task
    if not len(targets):
        return SeedMetrics(dict.fromkeys((*INTERVAL_METRICS, *METRICS), Estimate(None)), [])
    single_group, runs = [""] * len(targets), []  # one group skips the bootstrap of each run
    for rows in test_set.get_probabilities(experiment):
        records = map(task.score_prediction, targets, test_set.decode_labels(rows), rows, strict=True)
        runs.append(task.compute_metrics(list(records), single_group, 0))

    def get_defined_values(metric: str) -> list[float]:
        return [value for run in runs if (value := run[metric].value) is not None]

    is_correct, means = test_set.mark_correct(experiment).astype(float), {}
    for metric, strata in zip(INTERVAL_METRICS, (targets, np.zeros_like(targets)), strict=True):
        mean = SeedMean.from_values(is_correct, strata, test_set.group_ids)
        means[metric] = Estimate(mean.value, mean.compute_interval())
    for metric in METRICS:
        values = get_defined_values(metric)
        means[metric] = Estimate(fmean(values) if len(values) == len(runs) else None)
    return SeedMetrics(means, get_defined_values("balanced_accuracy"))


def _compute_cost_to_target(histories: list[JsonObject], target: float) -> CostToTarget:
    costs: dict[str, list[Any]] = {"steps": [], "gradient_evaluations": [], "seconds": []}
    for history in histories:
        curves = history["curves"]
        step = next((step for step, score in curves.get(history["metric"], []) if score >= target), math.inf)
        for cost, values in costs.items():
            values.append(step if cost == "steps" else dict(curves.get(cost, [])).get(step, math.inf))
    medians = (value if math.isfinite(value) else None for value in map(median_high, costs.values()))
    return CostToTarget(sum(map(math.isfinite, costs["steps"])), *medians)


def _aggregate_curves(histories: list[JsonObject]) -> dict[str, list[tuple[int, float, float, float]]]:
    """Aggregate each point over the runs that reached it."""
    points: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for history in histories:
        gradients_per_step = history["gradient_evaluations"] / history["steps_done"]
        for curve in sorted(history["curves"].keys() - {"seconds", "gradient_evaluations"}):
            for step, value in history["curves"][curve]:
                points[curve][round(step * gradients_per_step)].append(value)
    return {
        curve: [(cost, fmean(values), min(values), max(values)) for cost, values in sorted(by_cost.items())]
        for curve, by_cost in points.items()
    }
