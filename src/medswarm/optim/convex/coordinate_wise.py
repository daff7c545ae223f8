"""Solvers that move along one direction at a time, without a full gradient."""

import math

import numpy as np
from scipy.optimize import minimize

from medswarm.optim.convex.oracle import GRADIENT_COST, Oracle


def solve_coordinate(oracle: Oracle) -> None:
    """Update one weight at a time. The softmax is updated incrementally, so a sweep costs one gradient."""
    problem, weights = oracle.problem, oracle.problem.initial_weights
    # The curvature of the cross-entropy along one logit is at most 1/4.
    step_sizes = oracle.scale / ((problem.inputs**2).mean(1) / 4 + problem.ridge)
    exp_logits = np.ones_like(problem.targets)
    while True:
        exp_logits /= exp_logits.sum(0)  # prevents overflow
        totals = exp_logits.sum(0)
        for index in oracle.rng.permutation(len(weights)):
            oracle.add_cost(GRADIENT_COST / len(weights))
            label, feature = divmod(index, len(step_sizes))
            inputs, errors = problem.inputs[feature], exp_logits[label] / totals - problem.targets[label]
            gradient = inputs @ errors / problem.image_count + problem.ridge * weights[index]
            delta = -step_sizes[feature] * gradient
            weights[index] += delta
            totals -= exp_logits[label]
            exp_logits[label] *= np.exp(delta * inputs)
            totals += exp_logits[label]
        oracle.report_iterate(weights)


def solve_powell(oracle: Oracle) -> None:
    """Report the best point so far as the iterate: SciPy reports only sweeps, which can exceed the budget."""
    min_value, best = math.inf, oracle.problem.initial_weights

    def compute_value(weights: np.ndarray) -> float:
        nonlocal min_value, best
        if (value := oracle.compute_value(weights)) < min_value:
            min_value, best = value, weights.copy()
        oracle.report_iterate(best)
        return value

    options = {"ftol": 0, "maxfev": math.inf, "maxiter": math.inf}
    minimize(compute_value, oracle.problem.initial_weights, method="Powell", options=options)
