"""Solvers that update the weights after each mini-batch."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
from scipy.optimize import LbfgsInvHessProduct

from medswarm.optim.convex.oracle import Oracle
from medswarm.optim.convex.problem import Problem

HISTORY_SIZE = 10  # curvature pairs, as in SciPy's L-BFGS
QUASI_NEWTON_STEP = 0.1


def solve_sgd(oracle: Oracle) -> None:
    """Decay the step size as 1 / (ridge t), the schedule for a strongly convex objective."""
    weights, batches, step_count = oracle.problem.initial_weights, oracle.split_problem(), 0
    while True:
        for index in oracle.rng.permutation(len(batches)).tolist():
            step_size = oracle.step_size / (1 + oracle.step_size * oracle.problem.ridge * step_count)
            gradient = oracle.evaluate_subset(batches[index], weights)[1]
            weights -= step_size * _get_batch_weight(oracle, batches, index) * gradient
            step_count += 1
            oracle.report_iterate(weights)


def solve_sag(oracle: Oracle) -> None:
    """Sample batches with replacement: with shuffled epochs, SAG can fail to converge."""
    weights, batches = oracle.problem.initial_weights, oracle.split_problem()
    last_gradients, total = np.zeros((len(batches), len(weights))), np.zeros_like(weights)
    while True:
        for index in oracle.rng.integers(len(batches), size=len(batches)).tolist():
            batch_weight = _get_batch_weight(oracle, batches, index)
            gradient = batch_weight * oracle.evaluate_subset(batches[index], weights)[1]
            total += gradient - last_gradients[index]
            last_gradients[index] = gradient
            weights -= oracle.step_size * total / len(batches)
            oracle.report_iterate(weights)


def solve_svrg(oracle: Oracle) -> None:
    weights, batches = oracle.problem.initial_weights, oracle.split_problem()
    while True:
        for gradient in _iter_svrg_gradients(oracle, batches, weights, oracle.compute_gradient(weights)):
            weights -= oracle.step_size * gradient
            oracle.report_iterate(weights)


def solve_stochastic_lbfgs(oracle: Oracle) -> None:
    """Take curvature pairs from successive snapshots, so that both gradients use the same images."""
    weights, batches = oracle.problem.initial_weights, oracle.split_problem()
    pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=HISTORY_SIZE)
    full = oracle.compute_gradient(weights)
    while True:
        snapshot, previous = weights.copy(), full
        inverse = _build_inverse_hessian(pairs, oracle.problem)
        for gradient in _iter_svrg_gradients(oracle, batches, weights, full):
            weights -= oracle.scale * QUASI_NEWTON_STEP * inverse(gradient)
            oracle.report_iterate(weights)
        full = oracle.compute_gradient(weights)
        pairs.append((weights - snapshot, full - previous))


def _iter_svrg_gradients(
    oracle: Oracle, batches: list[Problem], weights: np.ndarray, full: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield one epoch of SVRG estimates at `weights`, which the caller updates in place. `full` is the
    full gradient at their initial value."""
    snapshot = weights.copy()
    for index in oracle.rng.permutation(len(batches)).tolist():
        current, previous = (oracle.evaluate_subset(batches[index], x)[1] for x in (weights, snapshot))
        yield full + _get_batch_weight(oracle, batches, index) * (current - previous)


def _get_batch_weight(oracle: Oracle, batches: list[Problem], index: int) -> float:
    """Return the relative size of a batch. Sizes differ by one image, which would bias the optimum."""
    return batches[index].image_count * len(batches) / oracle.problem.image_count


def _build_inverse_hessian(
    pairs: deque[tuple[np.ndarray, np.ndarray]], problem: Problem
) -> Callable[[np.ndarray], np.ndarray]:
    if not pairs:
        return lambda gradient: gradient / problem.smoothness
    weight_deltas, gradient_deltas = map(np.array, zip(*pairs, strict=True))
    # SciPy starts from the identity. Scaling its input and output gives the usual initial matrix.
    scale = (weight_deltas[-1] @ gradient_deltas[-1]) / (gradient_deltas[-1] @ gradient_deltas[-1])
    matrix = LbfgsInvHessProduct(weight_deltas, scale * gradient_deltas)
    return lambda gradient: scale * matrix.matvec(gradient)
