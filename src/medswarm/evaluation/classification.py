"""Metrics of predicted labels and probabilities. Labels are class indices from 0.

Each metric takes image weights, so one definition gives both its value and its bootstrap distribution.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from medswarm.errors import UserError
from medswarm.evaluation.bootstrap import (
    MetricScale,
    Statistic,
    check_lengths,
    divide_or_nan,
    estimate_jointly,
)
from medswarm.evaluation.results import Estimate, TaskMetrics

CALIBRATION_BIN_COUNT = 15
# For a classifier that ignores its input, these have the same value on every sample of the same classes.
_PREVALENCE_FREE_METRICS = {
    "balanced_accuracy",
    "sensitivity",
    "specificity",
    "fpr",
    "fnr",
    "auc",
    "quadratic_kappa",
}


def compute_balanced_accuracy(targets: np.ndarray, predicted: np.ndarray) -> float:
    """Compute the mean sensitivity of the classes present in `targets` [N], given `predicted` [N]."""
    check_lengths(targets=targets, predicted=predicted)
    if not len(targets):
        raise UserError("Balanced accuracy is undefined for empty targets. Pass at least one image.")
    return float(create_balanced_accuracy_statistic(targets, predicted)(np.ones((1, len(targets))))[0])


def create_balanced_accuracy_statistic(
    targets: np.ndarray, predicted: np.ndarray, is_labeled: np.ndarray | None = None
) -> Statistic:
    """Create the balanced accuracy of `predicted` [N] against `targets` [N], where `is_labeled` [N]."""
    targets = np.asarray(targets)
    one_hot = targets[:, None] == np.unique(targets if is_labeled is None else targets[is_labeled])
    is_correct = one_hot & (targets == np.asarray(predicted))[:, None]
    return Statistic(
        lambda weights: _average_defined(divide_or_nan(weights @ is_correct, weights @ one_hot)),
        MetricScale(_normalize_columns(one_hot).sum(axis=1), stratum_count=one_hot.shape[1]),
    )


def create_auc_statistic(is_positive: np.ndarray, scores: np.ndarray) -> Statistic:
    """Create the ROC AUC of `scores` [N] against `is_positive` [N] as a bootstrap statistic."""
    image_weights = _normalize_columns(is_positive) + _normalize_columns(~is_positive)
    return Statistic(partial(compute_auc, is_positive, scores), MetricScale(image_weights))


def mark_constant_classifier(metrics: TaskMetrics) -> TaskMetrics:
    """Collapse the intervals of the `metrics` that are exact for a classifier that ignores its input."""
    exact = {
        name: Estimate(estimate.value, [estimate.value] * 2)
        for name, estimate in metrics.overall.items()
        if name in _PREVALENCE_FREE_METRICS and estimate.value is not None and estimate.interval
    }
    by_class = {name: mark_constant_classifier(row) for name, row in metrics.by_class.items()}
    return replace(metrics, overall=metrics.overall | exact, by_class=by_class)


def compute_classification_metrics(
    targets: np.ndarray,
    predicted: np.ndarray,
    probabilities: np.ndarray,
    class_names: Sequence[str],
    group_ids: Sequence[str],
    seed: int,
    grades: Sequence[float] | None = None,
) -> TaskMetrics:
    """Score `predicted` [N] and `probabilities` [N, classes] against `targets` [N], overall and per class.

    `grades` gives each class a position on an ordinal scale, and adds `quadratic_kappa`.
    """
    check_lengths(targets=targets, predicted=predicted, probabilities=probabilities, group_ids=group_ids)
    targets, predicted = np.asarray(targets, dtype=int), np.asarray(predicted, dtype=int)
    probabilities, class_count = np.asarray(probabilities, dtype=float), len(class_names)
    if probabilities.shape != (len(targets), class_count) or not np.isfinite(probabilities).all():
        raise UserError(f"probabilities must be finite, with one column for each of {class_count} classes.")
    if not np.isin([targets, predicted], range(class_count)).all():
        raise UserError(f"targets and predicted must be class indices from 0 to {class_count - 1}.")

    one_hot = np.eye(class_count)
    scorer = _WeightedScorer(one_hot[targets], one_hot[predicted], probabilities, grades)
    confusion = (scorer.targets.T @ scorer.predicted).astype(int)
    estimates: dict[int | None, dict[str, Estimate]] = {}
    by_key = estimate_jointly(scorer.compute_metrics, scorer.compute_scales(), group_ids, seed)
    for (class_index, metric), estimate in by_key.items():
        estimates.setdefault(class_index, {})[metric] = estimate
    by_class = {
        name: TaskMetrics(estimates[index], int(confusion[index].sum()))
        for index, name in enumerate(class_names)
    }
    return TaskMetrics(estimates[None], len(targets), by_class, confusion.tolist())


@dataclass(frozen=True)
class _WeightedScorer:
    """Arrays are [N, classes], the first two one-hot. Methods take weights [resamples, N]."""

    targets: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray
    grades: Sequence[float] | None

    def compute_metrics(self, weights: np.ndarray) -> dict[tuple[int | None, str], np.ndarray]:
        """Compute values [resamples] by (class index, metric). The class index None means overall."""
        support, predicted_count = weights @ self.targets, weights @ self.predicted
        tp, total = weights @ (self.targets * self.predicted), weights.sum(axis=1)
        by_class = _compute_one_vs_rest(tp, predicted_count - tp, support - tp, total[:, None])
        columns = zip(self.targets.T == 1, self.probabilities.T, strict=True)
        by_class["auc"] = np.stack([compute_auc(*column, weights) for column in columns], axis=1)
        macro = {
            metric: _average_defined(np.where(support > 0, values, np.nan))
            for metric, values in by_class.items()
            if metric not in ("accuracy", "mcc")  # one-vs-rest averaging inflates these two
        }
        covariance = tp.sum(axis=1) * total - (support * predicted_count).sum(axis=1)
        variances = (total**2 - (support**2).sum(axis=1)) * (total**2 - (predicted_count**2).sum(axis=1))
        overall = {
            "accuracy": divide_or_nan(tp.sum(axis=1), total),
            "balanced_accuracy": macro["sensitivity"],
            "mcc": divide_or_nan(covariance, np.sqrt(variances)),
            **macro,
            "calibration_error": self.compute_calibration_error(weights),
        }
        if self.grades:
            costs = np.subtract.outer(np.array(self.grades), np.array(self.grades)) ** 2
            observed = weights @ (self.targets @ costs * self.predicted).sum(axis=1)
            expected = (support @ costs * predicted_count).sum(axis=1)
            overall["quadratic_kappa"] = 1 - divide_or_nan(observed * total, expected)
        return {(None, metric): values for metric, values in overall.items()} | {
            (index, metric): column for metric in by_class for index, column in enumerate(by_class[metric].T)
        }

    def compute_scales(self) -> dict[tuple[int | None, str], MetricScale]:
        """Compute the scale for each key of `compute_metrics`, from the images in its denominator."""
        positives, negatives = _normalize_columns(self.targets), _normalize_columns(1 - self.targets)
        by_class = {
            **dict.fromkeys(("sensitivity", "fnr"), positives),
            **dict.fromkeys(("specificity", "fpr"), negatives),
            **dict.fromkeys(("precision", "fdr"), _normalize_columns(self.predicted)),
            **dict.fromkeys(("auc", "mcc"), positives + negatives),
            "npv": _normalize_columns(1 - self.predicted),
            "f1": _normalize_columns(self.targets + self.predicted),
            "accuracy": np.ones_like(positives),
        }
        overall = {metric: columns @ self.targets.any(axis=0) for metric, columns in by_class.items()}
        overall |= dict.fromkeys(("balanced_accuracy", "mcc", "quadratic_kappa"), overall["sensitivity"])
        overall["calibration_error"] = overall["accuracy"]
        scales: dict[tuple[int | None, str], MetricScale] = {}
        for metric, image_weights in overall.items():
            min_value = -1 if metric in ("mcc", "quadratic_kappa") else 0
            strata = 1 if metric in ("accuracy", "calibration_error") else int(self.targets.any(axis=0).sum())
            scales[None, metric] = MetricScale(image_weights, min_value, 1, strata)
            for index, column in enumerate(np.transpose(by_class.get(metric, []))):
                scales[index, metric] = MetricScale(column, min_value)
        return scales

    def compute_calibration_error(self, weights: np.ndarray) -> np.ndarray:
        """Compute the expected calibration error of the largest probability."""
        confidence = self.probabilities.max(axis=1)
        is_correct = self.targets[np.arange(len(confidence)), self.probabilities.argmax(axis=1)]
        bins = np.eye(CALIBRATION_BIN_COUNT)[assign_confidence_bins(confidence)]
        errors = weights @ (bins * (confidence - is_correct)[:, None])
        return divide_or_nan(np.abs(errors).sum(axis=1), weights.sum(axis=1))


def _compute_one_vs_rest(
    tp: np.ndarray, fp: np.ndarray, fn: np.ndarray, total: np.ndarray
) -> dict[str, np.ndarray]:
    tn = total - tp - fn - fp
    return {
        "sensitivity": divide_or_nan(tp, tp + fn),
        "specificity": divide_or_nan(tn, tn + fp),
        "precision": divide_or_nan(tp, tp + fp),
        "npv": divide_or_nan(tn, tn + fn),
        "fpr": divide_or_nan(fp, tn + fp),
        "fdr": divide_or_nan(fp, tp + fp),
        "fnr": divide_or_nan(fn, tp + fn),
        "accuracy": divide_or_nan(tp + tn, total),
        "f1": divide_or_nan(2 * tp, 2 * tp + fp + fn),
        "mcc": divide_or_nan(tp * tn - fp * fn, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))),
    }


def assign_confidence_bins(confidence: np.ndarray) -> np.ndarray:
    """Assign each probability in `confidence` [N] the index of its equal-width bin."""
    return np.searchsorted(np.linspace(0, 1, CALIBRATION_BIN_COUNT + 1)[1:-1], confidence)


def compute_auc(is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the ROC AUC of `scores` [N] for each row of `weights` [resamples, N]. A tie counts half."""
    negatives = np.flatnonzero(~is_positive)[np.argsort(scores[~is_positive])]
    cumulative = np.pad(weights[:, negatives].cumsum(axis=1), ((0, 0), (1, 0)))
    below = cumulative[:, np.searchsorted(scores[negatives], scores[is_positive], side="left")]
    not_above = cumulative[:, np.searchsorted(scores[negatives], scores[is_positive], side="right")]
    positive_weights = weights[:, is_positive]
    concordant = (positive_weights * (below + not_above)).sum(axis=1) / 2
    return divide_or_nan(concordant, positive_weights.sum(axis=1) * cumulative[:, -1])


def _normalize_columns(weights: np.ndarray) -> np.ndarray:
    return weights / np.maximum(1, weights.sum(axis=0))


def _average_defined(values: np.ndarray) -> np.ndarray:
    return divide_or_nan(np.nansum(values, axis=1), np.isfinite(values).sum(axis=1))
