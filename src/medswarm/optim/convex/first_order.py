"""Solvers that use full-batch gradients and no curvature."""

import math

import numpy as np
from scipy.optimize import minimize

from medswarm.optim.convex.oracle import Oracle
from medswarm.optim.convex.problem import Problem

ADMM_SUBSETS, ADMM_INNER_STEPS = 4, 3


def solve_gd(oracle: Oracle) -> None:
    weights = oracle.problem.initial_weights
    while True:
        weights -= oracle.step_size * oracle.compute_gradient(weights)
        oracle.report_iterate(weights)


def solve_nesterov(oracle: Oracle) -> None:
    """Use the constant momentum that is optimal for a strongly convex objective."""
    root = math.sqrt(oracle.step_size * oracle.problem.ridge)
    momentum = max(0.0, (1 - root) / (1 + root))
    weights = lookahead = oracle.problem.initial_weights
    while True:
        previous, weights = weights, lookahead - oracle.step_size * oracle.compute_gradient(lookahead)
        lookahead = weights + momentum * (weights - previous)
        oracle.report_iterate(weights)


def solve_frank_wolfe(oracle: Oracle) -> None:
    """Step to the minimum of a quadratic bound. Unlike 2 / (t + 2), this converges linearly inside a ball."""
    weights = oracle.problem.initial_weights
    while (gradient := oracle.compute_gradient(weights)).any():
        direction = -oracle.problem.radius * gradient / np.linalg.norm(gradient) - weights
        weights += min(1.0, -oracle.step_size * (gradient @ direction) / (direction @ direction)) * direction
        oracle.report_iterate(weights)


def solve_admm(oracle: Oracle) -> None:
    """Fit local weights to each subset of the images, with a penalty on their distance to the consensus."""
    problem, subsets = oracle.problem, oracle.split_problem(ADMM_SUBSETS)
    penalty = oracle.scale * math.sqrt(problem.ridge * problem.smoothness)
    consensus = problem.initial_weights
    local, duals = np.zeros((2, len(subsets), len(consensus)))

    def evaluate_local(weights: np.ndarray, subset: Problem, center: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = oracle.evaluate_subset(subset, weights)
        offset = weights - center
        return value + penalty / 2 * (offset @ offset), gradient + penalty * offset

    solver_kwargs = {"method": "L-BFGS-B", "jac": True, "tol": 0, "options": {"maxiter": ADMM_INNER_STEPS}}
    while True:
        for index, subset in enumerate(subsets):
            arguments = (subset, consensus - duals[index])
            local[index] = minimize(evaluate_local, local[index], arguments, **solver_kwargs).x
        consensus = np.average(local + duals, axis=0, weights=[subset.image_count for subset in subsets])
        duals += local - consensus
        oracle.report_iterate(consensus)
