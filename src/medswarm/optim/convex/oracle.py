"""The oracle through which a solver queries the problem. It counts the cost and traces the iterates."""

import math
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

from medswarm.optim.convex.problem import Problem

# Costs count matrix products with the features. A full gradient takes two.
GRADIENT_COST, VALUE_COST, HESSIAN_PRODUCT_COST = 1.0, 0.5, 1.0
TOLERANCE = 1e-6  # relative distance to the optimum; slightly closer, rounding stops every line search
DIVERGENCE_DISTANCE = 1e3
TRACE_POINTS = 200


class StopSolver(Exception):
    """Terminates a solver, including one that runs inside a library."""


@dataclass
class Trace:
    evaluations: list[float] = field(default_factory=list)  # cost, in full gradients
    seconds: list[float] = field(default_factory=list)
    distance: list[float] = field(default_factory=list)  # to the optimum, relative to the initial distance
    gap: list[float] = field(default_factory=list)  # objective value minus its minimum
    diverged: bool = False


class Oracle:
    """The state of one run. A solver reports each iterate, and runs until `StopSolver` is raised.

    All `weights` and `vector` arguments are flat arrays [classes * features].
    """

    def __init__(self, problem: Problem, budget: float, scale: float = 1.0, seed: int = 0) -> None:
        self.problem, self.budget, self.scale = problem, budget, scale
        self.rng = np.random.default_rng(seed)
        self.cost, self.trace = 0.0, Trace()
        self.step_size = scale / problem.smoothness
        self._min_value = problem.forward(problem.optimum)[0]
        self.weights = self._evaluated_weights = problem.initial_weights
        self.probabilities = problem.forward(problem.initial_weights)[1]  # at `_evaluated_weights`
        self._iterate_cost = self._iterate_seconds = 0.0
        self._append_trace_point()
        self._start_time = perf_counter()

    def add_cost(self, cost: float) -> None:
        if self.cost + cost > self.budget * (1 + 1e-9):
            raise StopSolver
        self.cost += cost

    def compute_value(self, weights: np.ndarray) -> float:
        self.add_cost(VALUE_COST)
        return self.problem.forward(weights)[0]

    def compute_value_and_gradient(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        self.add_cost(GRADIENT_COST)
        self._evaluated_weights = weights.copy()
        value, self.probabilities = self.problem.forward(weights)
        return value, self.problem.compute_gradient(weights, self.probabilities)

    def compute_gradient(self, weights: np.ndarray) -> np.ndarray:
        return self.compute_value_and_gradient(weights)[1]

    def multiply_hessian(self, weights: np.ndarray, vector: np.ndarray) -> np.ndarray:
        if not np.array_equal(weights, self._evaluated_weights):
            self.compute_value_and_gradient(weights)
        self.add_cost(HESSIAN_PRODUCT_COST)
        return self.problem.multiply_hessian(self.probabilities, vector)

    def evaluate_subset(self, subset: Problem, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the value and gradient on `subset`, at a cost proportional to its size."""
        self.add_cost(GRADIENT_COST * subset.image_count / self.problem.image_count)
        return subset.compute_value_and_gradient(weights)

    def split_problem(self, count: int | None = None) -> list[Problem]:
        """Partition the shuffled images into `count` subsets: by default, the square root of their number."""
        indices = self.rng.permutation(self.problem.image_count)
        subsets = np.array_split(indices, min(count or math.isqrt(len(indices)), len(indices)))
        return list(map(self.problem.select_images, subsets))

    def report_iterate(self, weights: np.ndarray) -> None:
        """Trace `weights`, and stop at convergence or divergence. The time spent here is not counted."""
        now = perf_counter()
        self.weights = weights.copy()
        self._iterate_cost, self._iterate_seconds = self.cost, now - self._start_time
        is_due = self.cost - self.trace.evaluations[-1] >= min(self.cost / 10, self.budget / TRACE_POINTS)
        if is_due or not math.isfinite(weights @ weights):
            self._append_trace_point()
            if self.trace.diverged or self.trace.distance[-1] <= TOLERANCE:
                raise StopSolver
        self._start_time += perf_counter() - now

    def finalize_trace(self) -> None:
        if self._iterate_cost > self.trace.evaluations[-1]:
            self._append_trace_point()

    def _append_trace_point(self) -> None:
        optimum, trace = self.problem.optimum, self.trace
        # With uninformative features the optimum is the starting point, so the divisor could be zero.
        distance = math.dist(self.weights, optimum) / max(math.hypot(*optimum), TOLERANCE)
        trace.diverged = not distance < DIVERGENCE_DISTANCE
        if not trace.diverged:
            trace.evaluations.append(self._iterate_cost)
            trace.seconds.append(self._iterate_seconds)
            trace.distance.append(distance)
            trace.gap.append(max(0.0, self.problem.forward(self.weights)[0] - self._min_value))
