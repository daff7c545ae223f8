"""Print a Markdown table of each search algorithm's best value on quadratics with random optima."""

import numpy as np
from scipy.stats import sem

from medswarm.search import minimize
from medswarm.search.registry import SEARCHERS

DIMENSIONS = 22
SEED_COUNT = 20
CONFIGS = [(20, 5), (40, 10), (120, 10)]  # budget, population


def run_search(method: str, budget: int, population: int, seed: int) -> float:
    optimum = np.random.default_rng([seed, 1]).uniform(0.05, 0.95, DIMENSIONS)
    return minimize(lambda x: np.sum((x - optimum) ** 2), DIMENSIONS, method, budget, seed, population).value


def run_searches(method: str) -> np.ndarray:
    return np.array([[run_search(method, *config, seed) for seed in range(SEED_COUNT)] for config in CONFIGS])


if __name__ == "__main__":
    baseline_means = run_searches("random").mean(axis=1)
    print("| Searcher |", *(f"Budget {budget}, population {size} |" for budget, size in CONFIGS))
    print("|---" * (1 + len(CONFIGS)) + "|")
    for name in SEARCHERS:
        cells = [
            f"{values.mean():.2f} ± {sem(values):.2f} ({values.mean() / baseline:.2f}) |"
            for values, baseline in zip(run_searches(name), baseline_means, strict=True)
        ]
        print(f"| `{name}` |", *cells)
