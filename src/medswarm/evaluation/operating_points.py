"""Binary decisions from a score and a threshold: screening, ROC curves and reliability curves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from medswarm.evaluation.bootstrap import create_mean_statistic, estimate_metrics
from medswarm.evaluation.classification import (
    assign_confidence_bins,
    create_auc_statistic,
    mark_constant_classifier,
)
from medswarm.evaluation.results import PredictionSet, TaskMetrics
from medswarm.utils.text import normalize_label


class ThresholdCurve(NamedTuple):
    """One point per distinct score, from the highest."""

    sensitivity: np.ndarray
    fpr: np.ndarray
    precision: np.ndarray


class ReliabilityCurve(NamedTuple):
    """One point per non-empty confidence bin."""

    confidence: np.ndarray
    accuracy: np.ndarray
    image_counts: np.ndarray


@dataclass(frozen=True)
class OperatingPoint:
    threshold: float | None
    positive_count: int
    metrics: TaskMetrics

    def to_json(self) -> dict[str, Any]:
        return {"threshold": self.threshold, "positives": self.positive_count, **self.metrics.to_json()}


@dataclass(frozen=True)
class ScreeningResult:
    positive_classes: list[str]
    model: OperatingPoint
    baseline: OperatingPoint  # always predicts the majority class
    curve: ThresholdCurve | None  # None unless the test set has positives and negatives


def match_classes(class_names: list[str], requested: list[str]) -> np.ndarray:
    """Return a bool array [classes] that marks the `class_names` in `requested`, in any spelling."""
    return np.isin(list(map(normalize_label, class_names)), list(map(normalize_label, requested)))


def evaluate_screening(
    is_positive_class: np.ndarray,
    test: PredictionSet,
    validation: tuple[np.ndarray, np.ndarray] | None,
    majority_class: str,
    specificity: float,
    seed: int,
) -> ScreeningResult:
    """Score the summed probability of `is_positive_class` [classes] on `test`.

    The threshold reaches `specificity` on `validation`: targets [M] and probabilities [M, trained classes].
    """
    threshold = None
    if validation:
        targets, probabilities = validation
        validation_scores = probabilities @ is_positive_class[: probabilities.shape[1]]
        threshold = find_threshold(specificity, is_positive_class[targets], validation_scores)
    positive_classes = [test.class_names[index] for index in np.flatnonzero(is_positive_class)]
    is_positive, scores = is_positive_class[test.targets], test.probabilities @ is_positive_class
    baseline_scores = np.full(len(scores), float(majority_class in positive_classes))
    baseline = evaluate_threshold(is_positive, baseline_scores, 0.5, test.group_ids, seed)
    return ScreeningResult(
        positive_classes,
        evaluate_threshold(is_positive, scores, threshold, test.group_ids, seed),
        replace(baseline, metrics=mark_constant_classifier(baseline.metrics)),
        compute_threshold_curve(is_positive, scores),
    )


def find_threshold(specificity: float, is_positive: np.ndarray, scores: np.ndarray) -> float | None:
    """Find the lowest threshold on `scores` [N] that reaches `specificity`. Higher scores are positive."""
    negatives = np.sort(scores[~is_positive])
    if not len(negatives):
        return None
    specificities = np.arange(1, len(negatives) + 1) / len(negatives)
    return float(negatives[np.searchsorted(specificities, specificity)])


def evaluate_threshold(
    is_positive: np.ndarray, scores: np.ndarray, threshold: float | None, group_ids: Sequence[str], seed: int
) -> OperatingPoint:
    """Score `scores` [N] against `is_positive` [N]. If `threshold` is None, only the AUC is defined."""
    is_flagged = scores > (threshold or 0)
    is_correct = np.where(threshold is not None, is_flagged == is_positive, np.nan)
    subsets = {
        "sensitivity": is_positive,
        "specificity": ~is_positive,
        "precision": is_flagged,
        "npv": ~is_flagged,
    }
    rates = {name: create_mean_statistic(np.where(subsets[name], is_correct, np.nan)) for name in subsets}
    metrics = estimate_metrics({"auc": create_auc_statistic(is_positive, scores), **rates}, group_ids, seed)
    return OperatingPoint(threshold, int(is_positive.sum()), metrics)


def compute_threshold_curve(is_positive: np.ndarray, scores: np.ndarray) -> ThresholdCurve | None:
    """Compute the ROC and precision-recall points of `scores` [N], or None if only one outcome occurs."""
    if is_positive.all() or not is_positive.any():
        return None
    order = np.argsort(-scores)
    flagged_counts = np.flatnonzero(np.diff(scores[order], append=-np.inf)) + 1
    tp = is_positive[order].cumsum()[flagged_counts - 1]
    return ThresholdCurve(
        tp / is_positive.sum(), (flagged_counts - tp) / (~is_positive).sum(), tp / flagged_counts
    )


def compute_reliability_curve(targets: np.ndarray, probabilities: np.ndarray) -> ReliabilityCurve:
    """Bin the largest of `probabilities` [N, classes], and compute its accuracy against `targets` [N]."""
    confidence, is_correct = probabilities.max(axis=1), probabilities.argmax(axis=1) == targets
    _, bins, counts = np.unique(assign_confidence_bins(confidence), return_inverse=True, return_counts=True)
    return ReliabilityCurve(
        np.bincount(bins, confidence) / counts, np.bincount(bins, is_correct) / counts, counts
    )
