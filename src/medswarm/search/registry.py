"""The registry of search algorithms."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

MIN_POPULATION = 5  # mealpy's limit
_PATCHES = "medswarm.search.mealpy_patches"


@dataclass(frozen=True)
class AlgorithmSpec:
    summary: str
    source: str  # "module:name" of a mealpy optimizer class or a baseline function, imported on first use
    kwargs: Mapping[str, Any] = field(default_factory=dict)  # overrides of the class's defaults
    lower_bound: float = 0.0  # the algorithm's own coordinates span [lower_bound, 1]
    evaluations_per_agent: float = 1.0  # per generation; determines the planned generation count
    extra_generations: int = 0  # planned beyond the end of the budget


SEARCHERS: dict[str, AlgorithmSpec] = {
    # Producers contract toward the origin, which must be the center of the search space, not a corner.
    "sparrow": AlgorithmSpec("Sparrow search algorithm", "medswarm.search.sparrow:Sparrow", lower_bound=-1.0),
    # In mealpy's last generation every wolf proposes the same position, so the budget ends before it.
    "gwo": AlgorithmSpec("Grey wolf optimizer", "mealpy.swarm_based.GWO:OriginalGWO", extra_generations=1),
    "en_gwo": AlgorithmSpec(
        "Exponential-neighborhood grey wolf optimizer (a reconstruction)",
        "medswarm.search.en_gwo:NeighborhoodGWO",
        evaluations_per_agent=2.0,
    ),
    "ga": AlgorithmSpec("Genetic algorithm", f"{_PATCHES}:GeneticAlgorithm", {"pm": 0.1}),
    "sa": AlgorithmSpec("Simulated annealing (sequential)", f"{_PATCHES}:SimulatedAnnealing"),
    # Strategy 4 is current-to-best/1. The default, rand/1, converges slowly at first.
    "de": AlgorithmSpec(
        "Differential evolution", "mealpy.evolutionary_based.DE:OriginalDE", {"wf": 0.5, "strategy": 4}
    ),
    "harmony": AlgorithmSpec("Harmony search", "mealpy.music_based.HS:OriginalHS"),
    "aco": AlgorithmSpec("Ant colony optimization for continuous domains", f"{_PATCHES}:AntColony"),
    "pso": AlgorithmSpec("Particle swarm optimization", f"{_PATCHES}:ParticleSwarm"),
    "run": AlgorithmSpec(
        "Runge-Kutta optimizer (sequential)", "mealpy.math_based.RUN:OriginalRUN", evaluations_per_agent=1.6
    ),
    "random": AlgorithmSpec("Baseline: uniform random search", "medswarm.search.baselines:run_random"),
    "tpe": AlgorithmSpec("Baseline: tree-structured Parzen estimator", "medswarm.search.baselines:run_tpe"),
}
