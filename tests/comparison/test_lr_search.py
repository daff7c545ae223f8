import math

import pytest

from medswarm.comparison.lr_search import GRID_FACTOR, MAX_LR, tune_learning_rate
from medswarm.training.history import TrainingResult


def create_objective(best, max_stable_lr=math.inf, flat=False):
    def run_trial(lr):
        distance = abs(math.log(lr / best))
        score = None if lr > max_stable_lr else 0.5 if flat else -distance
        return TrainingResult({}, "score", 0, score, score is None, {"loss": [(1, distance)]})

    return run_trial


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("best", [2e-5, 7e-4, 1e-3, 0.03])
def test_grid_extends_toward_optimum(best, flat):
    ranked_lrs = list(tune_learning_rate(1e-3, 7, create_objective(best, flat=flat)))
    assert len(ranked_lrs) == 7 and min(ranked_lrs) < ranked_lrs[0] < max(ranked_lrs)
    assert abs(math.log(ranked_lrs[0] / best)) <= math.log(GRID_FACTOR) / 2


def test_divergence_lowers_lr():
    assert (
        next(iter(tune_learning_rate(1.0, 4, create_objective(1.0, max_stable_lr=0.02))))
        == 1 / GRID_FACTOR**3
    )


def test_lr_never_exceeds_config_limit():
    assert max(tune_learning_rate(1.0, 12, create_objective(1e6))) <= MAX_LR
