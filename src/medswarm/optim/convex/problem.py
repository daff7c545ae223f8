"""Multinomial logistic regression with an L2 penalty: smooth and strongly convex, in float64."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.sparse.linalg import LinearOperator, cg


@dataclass(frozen=True)
class Problem:
    """The mean cross-entropy plus `ridge` / 2 times the squared weights.

    `weights` and `vector` arguments are flat arrays [classes * features]. Images are on the last axis of
    all other arrays, where NumPy is fastest.
    """

    inputs: np.ndarray  # [features, images]
    targets: np.ndarray  # one-hot [classes, images]
    ridge: float

    @classmethod
    def from_features(cls, features: np.ndarray, labels: np.ndarray, classes: int, ridge: float) -> Self:
        """Build a problem from `features` [images, features] and `labels` [images], adding a bias input."""
        inputs = np.vstack([features.T, np.ones(len(features))], dtype=np.float64)
        return cls(np.ascontiguousarray(inputs), np.eye(classes).take(labels, axis=1), ridge)

    @property
    def image_count(self) -> int:
        return self.inputs.shape[1]

    @property
    def shape(self) -> tuple[int, int]:
        """The shape (classes, features) of the weight matrix."""
        return len(self.targets), len(self.inputs)

    @property
    def initial_weights(self) -> np.ndarray:
        return np.zeros(math.prod(self.shape))

    def select_images(self, indices: np.ndarray) -> "Problem":
        return Problem(self.inputs.take(indices, axis=1), self.targets.take(indices, axis=1), self.ridge)

    def compute_logits(self, weights: np.ndarray) -> np.ndarray:
        return weights.reshape(self.shape) @ self.inputs

    def compute_accuracy(self, weights: np.ndarray) -> float:
        return float(np.mean(self.compute_logits(weights).argmax(0) == self.targets.argmax(0)))

    def forward(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the objective value, and the probabilities [classes, images] that its derivatives need."""
        logits = self.compute_logits(weights)
        logits -= logits.max(0)
        exponentials = np.exp(logits)
        totals = exponentials.sum(0)
        loss = (np.log(totals).sum() - np.vdot(logits, self.targets)) / self.image_count
        return float(loss + self.ridge / 2 * (weights @ weights)), exponentials / totals

    def compute_gradient(self, weights: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        return self._propagate_errors(probabilities - self.targets) + self.ridge * weights

    def compute_value_and_gradient(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        value, probabilities = self.forward(weights)
        return value, self.compute_gradient(weights, probabilities)

    def multiply_hessian(self, probabilities: np.ndarray, vector: np.ndarray) -> np.ndarray:
        change = probabilities * self.compute_logits(vector)
        return self._propagate_errors(change - probabilities * change.sum(0)) + self.ridge * vector

    def _propagate_errors(self, errors: np.ndarray) -> np.ndarray:
        return (errors @ self.inputs.T).ravel() / self.image_count

    @cached_property
    def smoothness(self) -> float:
        """An upper bound on the curvature, as that of the softmax is at most 1/2."""
        return float(np.linalg.norm(self.inputs, 2) ** 2 / (2 * self.image_count) + self.ridge)

    @property
    def radius(self) -> float:
        """A bound on the optimum w: by convexity, ridge |w|^2 = -w . grad loss(w) <= log(classes)."""
        return math.sqrt(math.log(self.shape[0]) / self.ridge)

    @cached_property
    def optimum(self) -> np.ndarray:
        """The minimizer. Rounding stops the line search of L-BFGS, so Newton steps refine its result."""
        solver_kwargs = {"method": "L-BFGS-B", "jac": True, "tol": 0, "options": {"gtol": 1e-10}}
        weights = minimize(self.compute_value_and_gradient, self.initial_weights, **solver_kwargs).x
        for _ in range(3):
            _, probabilities = self.forward(weights)
            multiply = partial(self.multiply_hessian, probabilities)
            hessian = LinearOperator((len(weights),) * 2, multiply, dtype=float)
            weights = weights - cg(hessian, self.compute_gradient(weights, probabilities))[0]
        return weights

    def compute_distance_bound(self, weights: np.ndarray) -> float:
        """Bound the distance from `weights` to the exact optimum, by strong convexity."""
        return float(np.linalg.norm(self.compute_value_and_gradient(weights)[1]) / self.ridge)
