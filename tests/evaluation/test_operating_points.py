import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from medswarm.evaluation import operating_points

generator = np.random.default_rng(0)
POSITIVE = np.arange(130) < 30
SCORES = (generator.integers(0, 40, 130) + 15 * POSITIVE) / 60  # with ties
GROUPS = [str(index // 2) for index in range(130)]


@pytest.mark.parametrize("specificity", [0.07, 0.5, 0.55, 0.9, 0.955, 1])
def test_threshold_maximizes_sensitivity_at_specificity(specificity):
    flagged = operating_points.find_threshold(specificity, POSITIVE, SCORES) < SCORES
    fpr, tpr, _ = metrics.roc_curve(POSITIVE, SCORES, drop_intermediate=False)
    assert (~flagged[~POSITIVE]).mean() >= specificity
    assert flagged[POSITIVE].mean() == pytest.approx(tpr[fpr <= 1 - specificity + 1e-9].max())


def test_screening_metrics_match_scikit_learn():
    result = operating_points.evaluate_threshold(POSITIVE, SCORES, 0.5, GROUPS, 0).to_json()
    (npv, precision), (specificity, sensitivity), *_ = metrics.precision_recall_fscore_support(
        POSITIVE, SCORES > 0.5, average=None
    )
    expected = {"npv": npv, "precision": precision, "specificity": specificity, "sensitivity": sensitivity}
    for name, value in (expected | {"auc": metrics.roc_auc_score(POSITIVE, SCORES)}).items():
        low, high = result["intervals"][name]
        assert result[name] == pytest.approx(value) and low < value < high


def test_only_auc_is_defined_without_validation_negatives():
    threshold = operating_points.find_threshold(0.9, POSITIVE[:30], SCORES[:30])
    result = operating_points.evaluate_threshold(POSITIVE, SCORES, threshold, GROUPS, 0).to_json()
    assert [name for name in result["intervals"] if result[name] is not None] == ["auc"]


def test_curves_match_scikit_learn():
    result = operating_points.compute_threshold_curve(POSITIVE, SCORES)
    fpr, tpr, _ = metrics.roc_curve(POSITIVE, SCORES, drop_intermediate=False)
    precision, _, _ = metrics.precision_recall_curve(POSITIVE, SCORES)
    np.testing.assert_allclose(result, [tpr[1:], fpr[1:], precision[-2::-1]])

    probabilities = np.c_[1 - SCORES, SCORES]
    confidence, observed, sizes = operating_points.compute_reliability_curve(POSITIVE, probabilities)
    is_correct = probabilities.argmax(axis=1) == POSITIVE
    np.testing.assert_allclose(
        [observed, confidence],
        calibration_curve(is_correct, probabilities.max(axis=1), n_bins=15, strategy="uniform"),
    )
    assert sizes.sum() == 130
