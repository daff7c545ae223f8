"""Running a solver under a budget, and tuning its one constant."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from medswarm.optim.convex import SOLVERS, coordinate_wise, first_order, second_order, stochastic
from medswarm.optim.convex.oracle import TOLERANCE, Oracle, StopSolver
from medswarm.optim.convex.problem import Problem
from medswarm.utils.hashing import derive_seed

SCALES = [2.0**power for power in range(-4, 5)]  # multiples of the theoretical constant
_MODULES = {
    "first-order": first_order,
    "stochastic": stochastic,
    "second-order": second_order,
    "coordinate-wise": coordinate_wise,
}


def get_solver(name: str) -> Callable[[Oracle], None]:
    return getattr(_MODULES[SOLVERS[name].family], f"solve_{name}")


def run_solver(name: str, problem: Problem, budget: float, scale: float = 1.0, seed: int = 0) -> Oracle:
    """Run the solver `name` for at most `budget` full gradients. Return the oracle, which holds the trace."""
    oracle = Oracle(problem, budget, scale, seed)
    with suppress(StopSolver), np.errstate(all="ignore"):  # an excessive step size overflows
        get_solver(name)(oracle)
    oracle.finalize_trace()
    return oracle


def run_tuned_solver(name: str, problem: Problem, budget: float, seed: int) -> Oracle:
    """Select the best of `SCALES` for the solver `name`, and run it again with another seed."""

    def compute_sort_key(scale: float) -> tuple[float, float]:
        trace = run_solver(name, problem, budget, scale, derive_seed(seed, "tuning")).trace
        return math.inf if trace.diverged else max(trace.distance[-1], TOLERANCE), trace.evaluations[-1]

    scale = min(SCALES, key=compute_sort_key) if SOLVERS[name].tuned else 1.0
    return run_solver(name, problem, budget, scale, derive_seed(seed, "race"))
