import json
import pickle
import random
import subprocess
import sys
from functools import cache

import numpy as np
import pytest

from medswarm.errors import UserError
from medswarm.search import minimize, minimize_batches
from medswarm.search.registry import SEARCHERS

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def evaluate_quadratic(x):
    return float(np.sum((x - np.linspace(0.1, 0.7, len(x))) ** 2))


def list_positions(result):
    return [trial.position.tolist() for trial in result.trials]


def collect_batches(method, budget, population, dimensions=6):
    batches = []

    def evaluate_batch(batch):
        batches.append(batch)
        return [evaluate_quadratic(x) for x in batch]

    minimize_batches(evaluate_batch, dimensions, method=method, budget=budget, seed=0, population=population)
    return batches


@pytest.mark.parametrize("method", SEARCHERS)
@pytest.mark.parametrize(("dimensions", "budget", "population"), [(3, 1, 10), (1, 40, 5), (4, 23, 7)])
def test_evaluates_exact_budget_of_distinct_points_in_unit_cube(method, dimensions, budget, population):
    positions = np.concatenate(collect_batches(method, budget, population, dimensions))
    assert positions.shape == np.unique(positions, axis=0).shape == (budget, dimensions)
    assert ((positions >= 0) & (positions <= 1)).all()


@pytest.mark.parametrize("method", SEARCHERS)
def test_failures_rank_last_and_search_continues(method):
    failures = iter([np.nan, -np.inf, np.inf] * 10)
    result = minimize(
        lambda x: next(failures) if x[0] > 0.5 else evaluate_quadratic(x), 3, method, 30, 0, population=5
    )
    expected = [
        np.inf if trial.position[0] > 0.5 else evaluate_quadratic(trial.position) for trial in result.trials
    ]
    assert [trial.value for trial in result.trials] == expected
    assert result.value == evaluate_quadratic(result.position) == min(expected) < max(expected) == np.inf
    assert len(minimize(lambda x: np.nan, 2, method, 20, 0, population=5).trials) == 20


@pytest.mark.parametrize("method", sorted(SEARCHERS.keys() - {"random"}))
def test_later_trials_have_lower_values(method):
    def score_late_trials(sign):
        results = [
            minimize(lambda x: sign * evaluate_quadratic(x), 3, method, 40, seed, 5) for seed in range(3)
        ]
        return np.mean(
            [evaluate_quadratic(trial.position) for result in results for trial in result.trials[20:]]
        )

    assert score_late_trials(1) < 0.8 * score_late_trials(-1)


def test_new_process_reproduces_trials_without_output_or_global_rng_use():
    code = """
import json, sys, medswarm.search.registry
assert "numpy" not in sys.modules
search = medswarm.search
results = [search.minimize(lambda x: sum(x), 3, name, 25, 7, 5) for name in search.registry.SEARCHERS]
print(json.dumps([[trial.position.tolist() for trial in result.trials] for result in results]))
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    global_state = pickle.dumps((random.getstate(), np.random.get_state()))
    expected = [list_positions(minimize(sum, 3, method, 25, 7, 5)) for method in SEARCHERS]
    assert pickle.dumps((random.getstate(), np.random.get_state())) == global_state
    assert (json.loads(process.stdout), process.stderr) == (expected, "")
    assert list_positions(minimize(sum, 3, "sparrow", 25, 8, 5)) != expected[0]
    assert all(trials[:5] == expected[0][:5] for trials in expected)


@pytest.mark.parametrize("method", SEARCHERS)
def test_evaluates_generations_as_batches(method):
    expected = {"sparrow": 2, "en_gwo": 20, "sa": 1, "run": 1}.get(method, 10)
    assert [len(batch) for batch in collect_batches(method, 30, 10, dimensions=22)[:2]] == [10, expected]


def test_last_gwo_generation_has_distinct_positions():
    assert [len(batch) for batch in collect_batches("gwo", 30, 10)] == [10, 10, 10]


def test_objective_exception_propagates_to_caller():
    values = iter(range(12))
    with pytest.raises(ZeroDivisionError):
        minimize(lambda x: 1 / (11 - next(values)), 2, "gwo", 20)


@cache
def compute_mean_best_value(method):
    def run_search(seed):
        optimum = np.random.default_rng([seed, 1]).uniform(0.05, 0.95, 22)
        return minimize(lambda x: np.sum((x - optimum) ** 2), 22, method, 120, seed).value

    return np.mean([run_search(seed) for seed in range(20)])


@pytest.mark.parametrize(("method", "max_ratio"), [("sparrow", 0.9), ("gwo", 0.4), ("en_gwo", 0.6)])
def test_beats_random_search(method, max_ratio):
    assert compute_mean_best_value(method) <= max_ratio * compute_mean_best_value("random")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "sparow"}, "Did you mean 'sparrow'"),
        ({"budget": 0}, "budget is 0"),
        ({"budget": 2.5}, "budget is 2.5"),
        ({"dimensions": 0}, "dimensions"),
        ({"population": 4}, "at least 5"),
        ({"seed": -1}, "seed"),
        ({"f": lambda x: None}, "one number for each"),
        ({"f": lambda x: x}, "one number for each"),
    ],
)
def test_invalid_arguments_raise_specific_errors(arguments, message):
    with pytest.raises(UserError, match=message):
        minimize(**{"f": evaluate_quadratic, "dimensions": 2, **arguments})
