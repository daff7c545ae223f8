"""The test metrics of all models of one task, and the paired differences between them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from medswarm.data.sample import Sample
from medswarm.evaluation.bootstrap import (
    Statistic,
    create_constant_statistic,
    create_mean_statistic,
    difference_to_json,
    estimate_difference,
)
from medswarm.evaluation.classification import create_balanced_accuracy_statistic, mark_constant_classifier
from medswarm.evaluation.grades import get_grades, infer_class_order
from medswarm.evaluation.operating_points import (
    ReliabilityCurve,
    ThresholdCurve,
    compute_reliability_curve,
    compute_threshold_curve,
)
from medswarm.evaluation.results import (
    Estimate,
    LabelPrediction,
    LabelPredictions,
    MaskScores,
    PredictionSet,
    TaskMetrics,
    TaskScorer,
    get_group_ids,
)
from medswarm.evaluation.segmentation import ISIC_THRESHOLD

MAJORITY_BASELINE = "commonest_class"  # its key in metrics.json
ALWAYS_COMPARED = {"cnn", "tree", MAJORITY_BASELINE}


@dataclass(frozen=True)
class SegmenterOutputs:
    task: TaskScorer
    selected_model: str
    scores: dict[str, MaskScores]  # by model


@dataclass(frozen=True)
class ClassifierOutputs:
    task: TaskScorer
    selected_model: str
    predictions: dict[str, LabelPredictions]  # by model
    class_frequencies: dict[str, float]  # training counts or priors, in the model's class order
    validation: tuple[np.ndarray, np.ndarray] | None = None  # the selected model's targets and probabilities
    provenance: dict[str, Any] = field(default_factory=dict)  # from the model card

    @property
    def majority_class(self) -> str:
        return max(self.class_frequencies, key=self.class_frequencies.__getitem__)


@dataclass(frozen=True)
class TaskResult:
    selected_model: str
    models: dict[str, TaskMetrics]
    differences: dict[tuple[str, str], Estimate]  # first minus second, in the task's primary metric

    @property
    def selected(self) -> TaskMetrics:
        return self.models[self.selected_model]

    def get_difference(self, first: str, second: str) -> Estimate:
        """Return `first - second`, whichever order the pair is stored in."""
        if (first, second) in self.differences:
            return self.differences[first, second]
        opposite = self.differences[second, first]
        interval = opposite.interval and [0 - end for end in reversed(opposite.interval)]  # avoids -0.0
        return Estimate(None if opposite.value is None else 0 - opposite.value, interval)

    def to_json(self) -> dict[str, Any]:
        return {
            "served": self.selected_model,
            **self.selected.to_json(),
            **{name: metrics.to_json() for name, metrics in self.models.items()},
            "differences": {
                "_minus_".join(pair): difference_to_json(value) for pair, value in self.differences.items()
            },
        }


@dataclass(frozen=True)
class SegmentationResult(TaskResult):
    jaccards: dict[str, np.ndarray]  # by model, one value per image
    failure_count: int  # images on which the selected model is below ISIC_THRESHOLD


@dataclass(frozen=True)
class ClassificationResult(TaskResult):
    """The added fields describe the selected model."""

    predictions: PredictionSet
    curves: dict[str, ThresholdCurve]  # one-vs-rest, by class
    reliability: ReliabilityCurve


def evaluate_segmenters(samples: list[Sample], outputs: SegmenterOutputs, seed: int) -> SegmentationResult:
    """Score each segmenter on the `samples` that have a mask, and compare every pair by Jaccard index."""
    samples = [sample for sample in samples if sample.mask]
    group_ids = get_group_ids(samples)
    rows = {name: [scores[sample.image] for sample in samples] for name, scores in outputs.scores.items()}
    models = {name: outputs.task.compute_metrics(rows[name], group_ids, seed) for name in rows}
    jaccards = {name: np.array([row["jaccard"] for row in rows[name]], dtype=float) for name in rows}
    statistics = {name: create_mean_statistic(values) for name, values in jaccards.items()}
    differences = _compare_pairs(statistics, combinations(rows, 2), group_ids, seed)
    failure_count = int(np.sum(jaccards[outputs.selected_model] < ISIC_THRESHOLD))
    return SegmentationResult(outputs.selected_model, models, differences, jaccards, failure_count)


def evaluate_classifiers(
    samples: list[Sample], outputs: ClassifierOutputs, seed: int, class_order: list[str] | None = None
) -> ClassificationResult:
    """Score each classifier and the majority-class baseline on the `samples` that have a label."""
    frequencies, selected_model = outputs.class_frequencies, outputs.selected_model
    priors = {name: frequency / sum(frequencies.values()) for name, frequency in frequencies.items()}
    baseline = LabelPrediction(label=outputs.majority_class, probabilities=priors)
    by_model = outputs.predictions | {MAJORITY_BASELINE: {sample.image: baseline for sample in samples}}
    sets = {name: PredictionSet.from_samples(samples, by_model[name], list(priors)) for name in by_model}
    selected = sets[selected_model]
    if class_order is None:
        class_order = infer_class_order(selected.class_names, samples, outputs.provenance)
    grades = get_grades(selected.class_names, class_order)
    models = {name: sets[name].compute_metrics(outputs.task, seed, grades) for name in sets}
    statistics = {
        name: create_balanced_accuracy_statistic(selected.targets, sets[name].predicted) for name in sets
    }
    models[MAJORITY_BASELINE] = mark_constant_classifier(models[MAJORITY_BASELINE])
    if (chance_level := models[MAJORITY_BASELINE]["balanced_accuracy"].value) is not None:
        statistics[MAJORITY_BASELINE] = create_constant_statistic(chance_level, len(selected.targets))
    pairs = [pair for pair in combinations(sets, 2) if selected_model in pair or set(pair) <= ALWAYS_COMPARED]
    curves = {
        name: curve
        for index, name in enumerate(selected.class_names)
        if (curve := compute_threshold_curve(selected.targets == index, selected.probabilities[:, index]))
    }
    reliability = compute_reliability_curve(selected.targets, selected.probabilities)
    differences = _compare_pairs(statistics, pairs, selected.group_ids, seed)
    return ClassificationResult(selected_model, models, differences, selected, curves, reliability)


def _compare_pairs(
    statistics: dict[str, Statistic], pairs: Iterable[tuple[str, str]], group_ids: list[str], seed: int
) -> dict[tuple[str, str], Estimate]:
    return {
        (first, second): estimate_difference(statistics[first], statistics[second], group_ids, seed)
        for first, second in pairs
    }
