"""Learning rate search with a fixed number of trials."""

import math
from collections.abc import Callable

from medswarm.training.history import TrainingResult

GRID_FACTOR = 4
MAX_LR = 100.0  # the upper bound of TrainingConfig.lr


def tune_learning_rate(
    initial_lr: float, trial_count: int, run_trial: Callable[[float], TrainingResult]
) -> dict[float, TrainingResult]:
    """Return results by learning rate, best first. Extend the grid if an edge is best, else refine it."""
    results = {initial_lr: run_trial(initial_lr)}
    for _ in range(trial_count - 1):
        lr = _choose_next_lr(_rank_lrs(results))
        results[lr] = run_trial(lr)
    return {lr: results[lr] for lr in _rank_lrs(results)}


def _rank_lrs(results: dict[float, TrainingResult]) -> list[float]:
    def get_sort_key(lr: float) -> tuple[float, float, float]:
        result = results[lr]
        if result.diverged or result.score is None:
            return math.inf, math.inf, lr
        # Scores tie on small validation sets and at chance level. The training loss breaks the tie.
        losses = [loss for _, loss in result.curves["loss"]]
        return -result.score, sum(losses[len(losses) // 2 :]), lr

    return sorted(results, key=get_sort_key)


def _choose_next_lr(ranked: list[float]) -> float:
    best = ranked[0]
    lower = max((lr for lr in ranked if lr < best), default=None)
    higher = min((lr for lr in ranked if lr > best), default=None)
    if lower is None:
        return best / GRID_FACTOR
    if higher is None and best * GRID_FACTOR <= MAX_LR:
        return best * GRID_FACTOR
    # Bisect the wider gap on a log scale or, if both are equal, the one toward the better neighbor.
    neighbors = [lr for lr in ranked if lr in (lower, higher)]
    return math.sqrt(best * max(neighbors, key=lambda lr: round(abs(math.log(lr / best)), 9)))
