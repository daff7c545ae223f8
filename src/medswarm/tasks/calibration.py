"""Calibration of class probabilities, and the decision rule that converts them to a label."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from medswarm.errors import UserError
from medswarm.evaluation.bootstrap import check_lengths

# Gaussian priors. Without them, a small and perfectly classified set would send the temperature to 0.
_LOG_TEMPERATURE_STD = 0.5
_OFFSET_STD = 0.7
# Nearest to 1 first, so that a tie selects the theoretical optimum.
_POWERS = sorted((step / 8 for step in range(17)), key=lambda power: abs(power - 1))


@dataclass(frozen=True)
class Calibration:
    """The field names are keys of card.json."""

    training_shares: list[float]  # the sampling probability of each class
    natural_shares: list[float]  # the class priors
    temperature: float = 1.0
    power: float = 1.0  # the prior exponent: 0 maximizes accuracy, and 1 balanced accuracy
    offsets: list[float] = field(default_factory=list)  # per-class bias, for overfitted rare classes

    @classmethod
    def from_priors(cls, training_shares: ArrayLike, natural_shares: ArrayLike) -> Self:
        """Create an unfitted calibration from class probabilities or counts [C]."""
        class_count = np.size(natural_shares)
        return cls(
            _normalize_priors("training", training_shares, class_count),
            _normalize_priors("natural", natural_shares, class_count),
        )

    @classmethod
    def fit(
        cls, logits: np.ndarray, targets: np.ndarray, training_shares: ArrayLike, natural_shares: ArrayLike
    ) -> Self:
        """Fit the temperature, offsets and power to `logits` [N, C] and class indices `targets` [N]."""
        check_lengths(logits=logits, targets=targets)
        logits, targets = np.asarray(logits, dtype=float), np.asarray(targets, dtype=int)
        class_count = logits.shape[1]
        if not np.isfinite(logits.max(axis=1)).all():  # -inf beside finite logits is just probability 0
            raise UserError("The validation logits are not finite: training diverged. Lower `lr`.")
        if not np.isin(targets, range(class_count)).all():
            raise UserError(f"targets must be class indices from 0 to {class_count - 1}.")
        initial = cls.from_priors(training_shares, natural_shares)
        if not len(targets):
            return initial
        scaled = initial._fit_temperature(logits, targets)
        return replace(scaled, power=scaled._select_power(scaled.compute_probabilities(logits), targets))

    @property
    def logit_shift(self) -> np.ndarray:
        """Return the term [C] that is added to the temperature-scaled logits."""
        with np.errstate(divide="ignore"):
            prior = np.log(_divide_by_priors(np.array(self.natural_shares), np.array(self.training_shares)))
        return prior + (self.offsets or 0)

    @property
    def decision_weights(self) -> list[float]:
        """Return the weights [C] for which the label maximizes probability * weight."""
        return [prior**-self.power if prior else 0.0 for prior in self.natural_shares]

    def compute_probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Map `logits` [N, C] to probabilities under the class priors. An untrained class gets 0."""
        return compute_softmax(np.asarray(logits, dtype=float) / self.temperature + self.logit_shift)

    def decode_labels(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the classes [N] that maximize `probabilities` [N, C] / prior ** power."""
        priors = np.array(self.natural_shares) ** self.power
        return _divide_by_priors(np.asarray(probabilities), priors).argmax(axis=-1)

    def _fit_temperature(self, logits: np.ndarray, targets: np.ndarray) -> Self:
        from scipy.optimize import minimize  # prediction and the training loop do not import SciPy
        from scipy.special import log_softmax

        # Fit under the validation set's class priors, so that its class mix is not mistaken for a bias.
        class_count = logits.shape[1]
        counts = np.bincount(targets, minlength=class_count) + class_count * np.array(self.natural_shares)
        shift = replace(self, natural_shares=(counts / counts.sum()).tolist()).logit_shift
        prior_stds = np.array([_LOG_TEMPERATURE_STD] + [_OFFSET_STD] * class_count)
        is_finite = np.isfinite(logits + shift)
        is_valid = is_finite[np.arange(len(targets)), targets]
        logits, is_finite = np.where(is_finite, logits, 0)[is_valid], is_finite[is_valid]
        one_hot = np.eye(class_count)[targets[is_valid]]

        def compute_loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            """Return the loss and gradient for `values`: the log temperature, then the offsets."""
            scaled = logits / np.exp(values[0])
            log_probabilities = log_softmax(np.where(is_finite, scaled + shift + values[1:], -np.inf), axis=1)
            errors = np.exp(log_probabilities) - one_hot
            gradient = np.array([-(errors * scaled).sum(), *errors.sum(0)]) + values / prior_stds**2
            return -log_probabilities[one_hot == 1].sum() + ((values / prior_stds) ** 2).sum() / 2, gradient

        bounds = [(-3, 5)] + [(None, None)] * class_count
        best = minimize(compute_loss, np.zeros(class_count + 1), jac=True, bounds=bounds).x
        return replace(self, temperature=float(np.exp(best[0])), offsets=best[1:].tolist())

    def _select_power(self, probabilities: np.ndarray, targets: np.ndarray) -> float:
        weights = 1 / np.bincount(targets, minlength=probabilities.shape[1]).clip(min=1)
        scores = {
            power: weights[targets] * (replace(self, power=power).decode_labels(probabilities) == targets)
            for power in _POWERS
        }

        def compute_lower_bound(power: float) -> float:
            # Another power must beat 1 by the sign test's standard error, with one pseudocount per class.
            changes = scores[power] - scores[1.0]
            standard_error = np.sqrt(changes @ changes + weights @ weights) if power != 1 else 0
            return float(changes.sum() - standard_error)

        return max(_POWERS, key=compute_lower_bound)


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    """Normalize `logits` [..., C] over the last axis, without importing SciPy."""
    exponentials = np.exp(logits - logits.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def compute_balanced_log_loss(targets: np.ndarray, likelihoods: np.ndarray) -> float:
    """Return the class-balanced log loss of `targets` [N] under unnormalized `likelihoods` [N, C]."""
    probabilities = likelihoods[np.arange(len(targets)), targets] / likelihoods.sum(1)
    weights = 1 / np.bincount(targets)[targets]
    return float(np.average(-np.log(probabilities + np.finfo(float).tiny), weights=weights))


def _normalize_priors(name: str, values: ArrayLike, class_count: int) -> list[float]:
    priors = np.asarray(values, dtype=float)
    if priors.shape != (class_count,) or priors.min() < 0 or not 0 < priors.sum() < np.inf:
        raise UserError(f"{name}_shares is {priors.tolist()}. Expected {class_count} nonnegative values.")
    return (priors / priors.sum()).tolist()


def _divide_by_priors(values: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Return `values` / `priors`, with 0 where the prior is 0."""
    return values / np.where(priors > 0, priors, np.inf)
