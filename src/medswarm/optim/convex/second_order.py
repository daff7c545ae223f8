"""Solvers that use curvature, or estimate it from gradients."""

from functools import partial

import numpy as np
from scipy.optimize import minimize

from medswarm.optim.convex.oracle import VALUE_COST, Oracle


def _run_scipy(method: str, oracle: Oracle) -> None:
    minimize(
        oracle.compute_value_and_gradient,
        oracle.problem.initial_weights,
        method=method,
        jac=True,
        hessp=oracle.multiply_hessian if method == "Newton-CG" else None,
        tol=0,
        callback=oracle.report_iterate,
        options={"maxiter": 10**9},  # only the budget stops a run
    )


solve_cg = partial(_run_scipy, "CG")
solve_lbfgs = partial(_run_scipy, "L-BFGS-B")
solve_newton_cg = partial(_run_scipy, "Newton-CG")


def solve_natural_gradient(oracle: Oracle) -> None:
    """Use K-FAC: the exact Fisher matrix of this model is its Hessian, which would repeat `newton_cg`."""
    problem = oracle.problem
    (classes, features), weights = problem.shape, problem.initial_weights
    oracle.add_cost(VALUE_COST * features / classes)
    input_values, input_vectors = np.linalg.eigh(problem.inputs @ problem.inputs.T / problem.image_count)
    while True:
        gradient = oracle.compute_gradient(weights).reshape(problem.shape)
        oracle.add_cost(VALUE_COST * classes / features)
        probabilities = oracle.probabilities
        covariance = np.diag(probabilities.mean(1)) - probabilities @ probabilities.T / problem.image_count
        values, vectors = np.linalg.eigh(covariance)
        rotated = vectors.T @ gradient @ input_vectors / (np.outer(values, input_values) + problem.ridge)
        weights -= oracle.scale * (vectors @ rotated @ input_vectors.T).ravel()
        oracle.report_iterate(weights)
