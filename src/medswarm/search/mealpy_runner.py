"""Running a mealpy optimizer under an evaluation budget, one generation per batch."""

import math
from typing import TYPE_CHECKING

import numpy as np

from medswarm.search.objective import BudgetedObjective
from medswarm.search.registry import AlgorithmSpec

if TYPE_CHECKING:
    from mealpy import Optimizer
    from mealpy.utils.agent import Agent

FAILURE_VALUE = 1e200  # replaces inf, because update rules subtract objective values
_MAX_GENERATIONS = 50_000  # per restart; mealpy's limit is twice this


def run_mealpy(
    optimizer_class: type[Optimizer],
    spec: AlgorithmSpec,
    objective: BudgetedObjective,
    starts: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Search from `starts` [population, dimensions] until `objective` raises `BudgetExhausted`.

    Repeated positions cost nothing, so budget can remain after the planned generations. The search then
    restarts from the best trials, or from random positions if the population proposed no new position.
    """
    population = len(starts)
    while True:
        objective(starts)
        remaining = objective.remaining
        generations = min(math.ceil(remaining / (spec.evaluations_per_agent * population)), _MAX_GENERATIONS)
        optimizer = optimizer_class(generations + spec.extra_generations, population, **spec.kwargs)
        _run_generations(optimizer, spec.lower_bound, objective, starts, seed=int(rng.integers(2**31)))
        if objective.remaining < remaining:
            best = sorted(objective.trials, key=lambda trial: trial.value)[:population]
            starts = np.array([trial.position for trial in best])
        else:
            starts = rng.random(starts.shape)


def _run_generations(
    optimizer: Optimizer, lower: float, objective: BudgetedObjective, starts: np.ndarray, seed: int
) -> None:
    from mealpy import FloatVar  # takes a second, and the baselines do not need it

    def evaluate_solutions(solutions: list[np.ndarray]) -> np.ndarray:
        return np.minimum(objective((np.array(solutions) - lower) / (1 - lower)), FAILURE_VALUE)

    def evaluate_agents(agents: list[Agent]) -> list[Agent]:
        evaluate_solutions([agent.solution for agent in agents])  # one batch; the calls below hit the cache
        for agent in agents:
            agent.target = optimizer.get_target(agent.solution)
        return agents

    optimizer.update_target_for_population = evaluate_agents
    optimizer.track_optimize_process = lambda: None  # it divides by zero for a collapsed population
    dimensions = starts.shape[1]
    problem = {
        "obj_func": lambda solution: evaluate_solutions([solution])[0],
        # One variable for all genes: mealpy gives separate variables the same seed, and so the same values.
        "bounds": FloatVar([lower] * dimensions, [1.0] * dimensions),
        "minmax": "min",
        "log_to": None,
    }
    optimizer.solve(problem, mode="swarm", starting_solutions=lower + starts * (1 - lower), seed=seed)
