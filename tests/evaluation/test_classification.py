import json

import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from medswarm.errors import UserError
from medswarm.evaluation.bootstrap import MetricScale, Statistic, compute_interval
from medswarm.evaluation.classification import (
    compute_balanced_accuracy,
    compute_classification_metrics,
    create_balanced_accuracy_statistic,
)

CLASSES = ["nevus", "melanoma", "keratosis"]
GROUPS = [str(index // 3) for index in range(150)]

generator = np.random.default_rng(0)
TARGETS = generator.choice(3, size=150, p=[0.6, 0.3, 0.1])
VOTES = generator.integers(1, 5, size=(150, 3)) + 2 * np.eye(3)[TARGETS]  # few values, so many ties
PROBABILITIES = VOTES**2 / (VOTES**2).sum(axis=1, keepdims=True)
PREDICTED = (PROBABILITIES / [0.5, 0.3, 0.2]).argmax(axis=1)


@pytest.fixture(scope="module")
def summary():
    return compute_classification_metrics(TARGETS, PREDICTED, PROBABILITIES, CLASSES, GROUPS, 0).to_json(
        include_classes=True
    )


def score_one_vs_rest(index):
    pair = index == TARGETS, index == PREDICTED
    (npv, precision), (specificity, sensitivity), (_, f1), (_, images) = (
        metrics.precision_recall_fscore_support(*pair, average=None)
    )
    return {
        "sensitivity": sensitivity,
        "specificity": specificity,
        "precision": precision,
        "npv": npv,
        "fpr": 1 - specificity,
        "fdr": 1 - precision,
        "fnr": 1 - sensitivity,
        "accuracy": metrics.accuracy_score(*pair),
        "f1": f1,
        "mcc": metrics.matthews_corrcoef(*pair),
        "auc": metrics.roc_auc_score(pair[0], PROBABILITIES[:, index]),
        "images": images,
    }


def test_metrics_match_scikit_learn(summary):
    by_class = [score_one_vs_rest(index) for index in range(3)]
    for name, expected in zip(CLASSES, by_class, strict=True):
        assert {metric: summary["by_class"][name][metric] for metric in expected} == pytest.approx(expected)
    overall = {metric: np.mean([scores[metric] for scores in by_class]) for metric in by_class[0]} | {
        "accuracy": metrics.accuracy_score(TARGETS, PREDICTED),
        "balanced_accuracy": metrics.balanced_accuracy_score(TARGETS, PREDICTED),
        "mcc": metrics.matthews_corrcoef(TARGETS, PREDICTED),
        "images": 150,
    }
    assert {metric: summary[metric] for metric in overall} == pytest.approx(overall)
    assert summary["confusion"] == metrics.confusion_matrix(TARGETS, PREDICTED).tolist()
    assert compute_balanced_accuracy(TARGETS, PREDICTED) == pytest.approx(overall["balanced_accuracy"])


def test_calibration_error_matches_scikit_learn_reliability_curve(summary):
    confidence = PROBABILITIES.max(axis=1)
    observed, mean_confidence = calibration_curve(
        PROBABILITIES.argmax(axis=1) == TARGETS, confidence, n_bins=15, strategy="uniform"
    )
    _, sizes = np.unique(np.ceil(confidence * 15), return_counts=True)
    assert summary["calibration_error"] == pytest.approx(
        np.average(abs(observed - mean_confidence), weights=sizes)
    )


def test_intervals_match_scikit_learn_on_same_resamples(monkeypatch):
    monkeypatch.setattr("medswarm.evaluation.bootstrap.RESAMPLE_COUNT", 20)
    intervals = compute_classification_metrics(
        TARGETS, PREDICTED, PROBABILITIES, CLASSES, GROUPS, 0
    ).to_json()["intervals"]

    one_hot = np.eye(3)[TARGETS]
    positives, negatives = (one_hot / one_hot.sum(0)).sum(1), ((1 - one_hot) / (1 - one_hot).sum(0)).sum(1)

    def get_expected(score, outputs, image_weights=positives, min_value=0, **options):
        def compute_scores(weights):
            return np.array([score(TARGETS, outputs, sample_weight=row, **options) for row in weights])

        return pytest.approx(
            compute_interval(
                Statistic(compute_scores, MetricScale(image_weights, min_value, 1, 3)), GROUPS, 0
            )
        )

    assert intervals["auc"] == get_expected(
        metrics.roc_auc_score, PROBABILITIES, positives + negatives, multi_class="ovr"
    )
    assert intervals["mcc"] == get_expected(metrics.matthews_corrcoef, PREDICTED, min_value=-1)
    assert intervals["balanced_accuracy"] == get_expected(metrics.balanced_accuracy_score, PREDICTED)
    assert intervals["balanced_accuracy"] == pytest.approx(
        compute_interval(create_balanced_accuracy_statistic(TARGETS, PREDICTED), GROUPS, 0)
    )


@pytest.mark.filterwarnings("error")
def test_absent_and_never_predicted_classes_are_undefined():
    summary = compute_classification_metrics(
        [0, 0, 1], [0, 0, 0], np.full((3, 3), 1 / 3), CLASSES, list("abc"), 0
    )
    summary = json.loads(json.dumps(summary.to_json(include_classes=True), allow_nan=False))
    assert [summary[key] for key in ("balanced_accuracy", "specificity", "mcc")] == [0.5, 0.5, None]
    assert summary["by_class"]["melanoma"]["precision"] is None
    assert summary["by_class"]["keratosis"]["sensitivity"] is None
    assert summary["by_class"]["keratosis"]["auc"] is None
    assert compute_balanced_accuracy([0, 0, 1], [0, 2, 1]) == 0.75
    assert compute_classification_metrics([], [], np.empty((0, 3)), CLASSES, [], 0)["accuracy"].value is None


@pytest.mark.parametrize(
    ("targets", "probabilities", "message"),
    [
        (TARGETS[1:], PROBABILITIES, "targets has 149"),
        (TARGETS - 1, PROBABILITIES, "from 0 to 2"),
        (TARGETS, PROBABILITIES[:, :2], "one column for each"),
        (TARGETS, PROBABILITIES * np.nan, "finite"),
    ],
)
def test_invalid_arguments_raise_specific_errors(targets, probabilities, message):
    with pytest.raises(UserError, match=message):
        compute_classification_metrics(targets, PREDICTED, probabilities, CLASSES, GROUPS, 0)
