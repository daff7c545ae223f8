"""Cross-validated metrics, per fold and pooled. Tasks are keyed "segmentation" and "classification"."""

from collections import ChainMap
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from medswarm.data.sample import Sample
from medswarm.evaluation.results import LabelPrediction, PredictionSet, TaskMetrics, TaskScorer, get_group_ids

# The metrics that are reported for each fold, starting with the task's primary metric.
FOLD_METRICS = {
    "segmentation": ("jaccard", "dice"),
    "classification": ("balanced_accuracy", "accuracy", "auc"),
}


@dataclass
class FoldOutputs:
    test_samples: list[Sample]
    image_counts: dict[str, int]  # by split
    tasks: dict[str, TaskScorer] = field(default_factory=dict)
    selected_models: dict[str, str] = field(default_factory=dict)  # by task
    mask_scores: dict[str, dict[str, float | None]] = field(default_factory=dict)
    predictions: dict[str, LabelPrediction] = field(default_factory=dict)
    class_names: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class FoldResult:
    image_counts: dict[str, int]
    selected_models: dict[str, str]
    metrics: dict[str, TaskMetrics]


@dataclass(frozen=True)
class CrossValidationResult:
    class_names: list[str]
    pooled: dict[str, TaskMetrics]  # all out-of-fold predictions scored as one set
    standard_deviations: dict[str, dict[str, float | None]]  # over the folds, by task and metric
    folds: list[FoldResult]

    def to_json(self) -> dict[str, Any]:
        """Serialize as in results/folds/summary.json."""

        def serialize_tasks(metrics: dict[str, TaskMetrics]) -> dict[str, Any]:
            return {task: metrics[task].to_json(include_classes=True) for task in metrics}

        folds = [
            {"images": fold.image_counts, "served": fold.selected_models, **serialize_tasks(fold.metrics)}
            for fold in self.folds
        ]
        pooled = serialize_tasks(self.pooled)
        return {
            "classes": self.class_names,
            "pooled": pooled,
            "spread": self.standard_deviations,
            "folds": folds,
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Deserialize the output of `to_json`."""

        def parse_tasks(metrics: dict[str, Any]) -> dict[str, TaskMetrics]:
            return {task: TaskMetrics.from_json(metrics[task]) for task in content["pooled"]}

        folds = [FoldResult(fold["images"], fold["served"], parse_tasks(fold)) for fold in content["folds"]]
        return cls(content["classes"], parse_tasks(content["pooled"]), content["spread"], folds)


def evaluate_folds(folds: list[FoldOutputs], seed: int) -> CrossValidationResult:
    """Score each of `folds`, and all of their predictions pooled."""
    results = [
        FoldResult(fold.image_counts, fold.selected_models, _score_pooled([fold], seed)) for fold in folds
    ]
    pooled = _score_pooled(folds, seed)
    deviations = {
        task: {
            name: _compute_deviation([fold.metrics[task][name].value for fold in results])
            for name in metrics.overall
        }
        for task, metrics in pooled.items()
    }
    return CrossValidationResult(folds[0].class_names, pooled, deviations, results)


def _score_pooled(folds: list[FoldOutputs], seed: int) -> dict[str, TaskMetrics]:
    samples = sorted(
        (sample for fold in folds for sample in fold.test_samples), key=lambda sample: sample.image
    )
    tasks, metrics = folds[0].tasks, {}
    if all("segmentation" in fold.selected_models for fold in folds):
        masked = [sample for sample in samples if sample.mask]
        scores = ChainMap(*(fold.mask_scores for fold in folds))
        rows = [scores[sample.image] for sample in masked]
        metrics["segmentation"] = tasks["segmentation"].compute_metrics(rows, get_group_ids(masked), seed)
    if all("classification" in fold.selected_models for fold in folds):
        predictions = ChainMap(*(fold.predictions for fold in folds))
        pooled = PredictionSet.from_samples(samples, predictions, folds[0].class_names)
        metrics["classification"] = pooled.compute_metrics(tasks["classification"], seed)
    return metrics


def _compute_deviation(values: list[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return float(np.std(defined, ddof=1)) if len(defined) > 1 else None
