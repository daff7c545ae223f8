"""Baseline search algorithms. Each runs until `objective` raises `BudgetExhausted`."""

import numpy as np

from medswarm.search.objective import BudgetedObjective


def run_random(objective: BudgetedObjective, starts: np.ndarray, rng: np.random.Generator) -> None:
    """Sample uniform populations with the shape of `starts` [population, dimensions]."""
    while True:
        objective(rng.random(starts.shape))


def run_tpe(objective: BudgetedObjective, starts: np.ndarray, rng: np.random.Generator) -> None:
    """Run Optuna's TPE sampler from `starts` [population, dimensions], one population per batch."""
    import optuna

    population, dimensions = starts.shape
    genes: dict[str, optuna.distributions.BaseDistribution] = {
        f"gene {index}": optuna.distributions.FloatDistribution(0, 1) for index in range(dimensions)
    }
    sampler = optuna.samplers.TPESampler(n_startup_trials=population, seed=int(rng.integers(2**31)))
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        study = optuna.create_study(sampler=sampler, study_name="medswarm")
        for start in starts.tolist():
            study.enqueue_trial(dict(zip(genes, start, strict=True)))
        while True:
            batch = [study.ask(genes) for _ in range(population)]
            values = objective(np.array([[trial.params[gene] for gene in genes] for trial in batch]))
            for trial, value in zip(batch, values, strict=True):
                study.tell(trial, value)
    finally:
        optuna.logging.set_verbosity(verbosity)
