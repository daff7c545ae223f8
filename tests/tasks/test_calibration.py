import json
from dataclasses import asdict

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score, log_loss
from sklearn.utils.class_weight import compute_sample_weight

from medswarm.errors import UserError
from medswarm.tasks.calibration import Calibration, compute_balanced_log_loss

pytestmark = pytest.mark.filterwarnings("error")

CLASS_PRIORS, SAMPLING_WEIGHTS = np.array([0.8, 0.15, 0.05]), np.array([0.5, 0.3, 0.2])


def sample_gaussian_classes(image_count, seed=0, priors=CLASS_PRIORS):
    """Return labels and exact log likelihoods, from which Bayes' rule gives the true probabilities."""
    generator = np.random.default_rng(seed)
    targets = generator.choice(3, size=image_count, p=priors)
    return targets, 1.5 * generator.normal(1.5 * np.eye(3)[targets])


@pytest.mark.parametrize("validation_priors", [CLASS_PRIORS, [1 / 3] * 3])
def test_fit_recovers_bayes_probabilities_from_overconfident_rebalanced_model(validation_priors):
    targets, log_likelihoods = sample_gaussian_classes(8000, priors=validation_priors)
    logits = 3 * (log_likelihoods + np.log(SAMPLING_WEIGHTS))
    calibration = Calibration.fit(logits, targets, SAMPLING_WEIGHTS, CLASS_PRIORS)
    probabilities = calibration.compute_probabilities(logits)
    assert calibration.temperature == pytest.approx(3, rel=0.05)
    assert probabilities == pytest.approx(softmax(log_likelihoods + np.log(CLASS_PRIORS), axis=1), abs=0.03)
    assert np.mean(calibration.decode_labels(probabilities) == log_likelihoods.argmax(axis=1)) > 0.97
    assert Calibration(**json.loads(json.dumps(asdict(calibration)))) == calibration


def test_small_validation_set_rarely_changes_power():
    samples = [sample_gaussian_classes(40, seed) for seed in range(40)]
    fits = [
        Calibration.fit(log_likelihoods, targets, [1, 1, 1], CLASS_PRIORS)
        for targets, log_likelihoods in samples
    ]
    assert sum(fit.power == 1 for fit in fits) >= 32


def test_fit_corrects_bias_toward_frequent_classes():
    targets, log_likelihoods = sample_gaussian_classes(4000)
    logits = log_likelihoods + 0.8 * np.log(CLASS_PRIORS)
    calibration = Calibration.fit(logits[:2000], targets[:2000], [1, 1, 1], CLASS_PRIORS)
    held_out = calibration.compute_probabilities(logits[2000:])
    assert held_out == pytest.approx(softmax(log_likelihoods[2000:] + np.log(CLASS_PRIORS), axis=1), abs=0.1)
    tuned, from_priors = (
        balanced_accuracy_score(targets[2000:], rule.decode_labels(rule.compute_probabilities(logits[2000:])))
        for rule in (calibration, Calibration.from_priors([1, 1, 1], CLASS_PRIORS))
    )
    assert tuned > from_priors + 0.03


def test_power_increases_when_rare_classes_are_underestimated():
    targets, log_likelihoods = sample_gaussian_classes(4000)
    probabilities = softmax(log_likelihoods + 1.8 * np.log(CLASS_PRIORS), axis=1)
    assert 1.4 < Calibration.from_priors([1, 1, 1], CLASS_PRIORS)._select_power(probabilities, targets) <= 2


def test_balanced_log_loss_matches_scikit_learn():
    targets, log_likelihoods = sample_gaussian_classes(200)
    expected = log_loss(
        targets, softmax(log_likelihoods, axis=1), sample_weight=compute_sample_weight("balanced", targets)
    )
    assert compute_balanced_log_loss(targets, np.exp(log_likelihoods)) == pytest.approx(expected)


def test_perfect_small_validation_set_gives_moderate_temperature():
    targets = np.arange(20) % 2
    calibration = Calibration.fit(4 * np.eye(3)[targets], targets, SAMPLING_WEIGHTS, CLASS_PRIORS)
    assert 0.5 < calibration.temperature < 1
    assert calibration.decode_labels(calibration.compute_probabilities(4 * np.eye(3))).tolist() == [0, 1, 2]


def test_empty_validation_set_gives_default_calibration():
    assert Calibration.fit(np.empty((0, 2)), [], [1, 1], [3, 1]) == Calibration(
        [0.5, 0.5], [0.75, 0.25], 1, 1
    )


def test_untrained_class_is_never_predicted():
    targets, logits = sample_gaussian_classes(200)
    logits[0, targets[0]] = -np.inf
    calibration = Calibration.fit(logits, targets, [1, 1, 0], [4, 1, 0])
    probabilities = calibration.compute_probabilities(logits)
    assert probabilities[:, :2].sum(axis=1) == pytest.approx(1)
    assert set(calibration.decode_labels(probabilities)) == {0, 1}


@pytest.mark.parametrize(
    ("logits", "targets", "priors", "message"),
    [
        ([[np.nan, 0]], [0], [1, 1], "diverged"),
        ([[1, 0]], [2], [1, 1], "from 0 to 1"),
        ([[1, 0]], [0], [1, 1, 1], "training_shares"),
    ],
)
def test_invalid_input_raises_user_error(logits, targets, priors, message):
    with pytest.raises(UserError, match=message):
        Calibration.fit(logits, targets, priors, [1, 1])
