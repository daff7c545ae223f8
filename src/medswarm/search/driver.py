"""Minimization of a function on the unit cube with any registered search algorithm."""

import pkgutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral

import numpy as np

from medswarm.errors import UserError, suggest_choice
from medswarm.search.mealpy_runner import run_mealpy
from medswarm.search.objective import BatchObjective, BudgetedObjective, BudgetExhausted, Trial
from medswarm.search.registry import MIN_POPULATION, SEARCHERS


@dataclass(frozen=True, eq=False)
class SearchResult:
    position: np.ndarray  # of the best trial, the earliest if several tie
    value: float
    trials: list[Trial] = field(repr=False)  # in the order of evaluation


def minimize(
    f: Callable[[np.ndarray], float],
    dimensions: int,
    method: str = "gwo",
    budget: int = 100,
    seed: int = 0,
    population: int = 10,
) -> SearchResult:
    """Minimize `f` on [0, 1]^dimensions, calling it exactly `budget` times.

    A NaN or infinite value is recorded as inf and ranks last. The same arguments give the same trials.
    """
    return minimize_batches(lambda batch: [f(x) for x in batch], dimensions, method, budget, seed, population)


def minimize_batches(
    evaluate: BatchObjective,
    dimensions: int,
    method: str = "gwo",
    budget: int = 100,
    seed: int = 0,
    population: int = 10,
) -> SearchResult:
    """Minimize as `minimize` does, but pass `evaluate` batches [n, dimensions] of independent positions."""
    if method not in SEARCHERS:
        raise UserError(f"Unknown search algorithm {method!r}. {suggest_choice(method, SEARCHERS)}")
    limits = {"dimensions": 1, "budget": 1, "seed": 0, "population": MIN_POPULATION}
    for (name, minimum), value in zip(limits.items(), (dimensions, budget, seed, population), strict=True):
        if not isinstance(value, Integral) or int(value) < minimum:
            raise UserError(f"The search argument {name} is {value!r}. Use an integer of at least {minimum}.")

    spec = SEARCHERS[method]
    source = pkgutil.resolve_name(spec.source)
    search = partial(run_mealpy, source, spec) if isinstance(source, type) else source
    objective = BudgetedObjective(evaluate, int(budget))
    rng = np.random.default_rng(seed)
    with suppress(BudgetExhausted):
        # Sampled here, so that all algorithms share the first generation of a seed, for paired comparisons.
        starts = rng.random((population, dimensions))
        objective(starts)
        search(objective, starts, rng)
    best = min(objective.trials, key=lambda trial: trial.value)
    return SearchResult(best.position, best.value, objective.trials)
