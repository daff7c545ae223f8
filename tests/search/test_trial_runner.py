import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest

from medswarm.config.search import FcednSpace, ModelLimits, TrialConfig
from medswarm.config.training import ComputeParams
from medswarm.config.transforms import AugmentParams
from medswarm.search.trial_runner import TrialCache, TrialConditions, TrialRunner, select_best_trials
from medswarm.search.worker_pool import WorkerPool
from medswarm.tasks.losses import MASK_LOSSES

SPACE = FcednSpace(filters=(2, 6))


class Killed(BaseException):
    pass


class InProcessPool:
    """Replaces WorkerPool. `errors` maps 1-based trial numbers to the exceptions they raise."""

    worker_count = 1

    def __init__(self, errors=None):
        self.errors, self.trained = errors or {}, []

    def run_function(self, function, candidate, conditions):
        self.trained.append(candidate)
        if error := self.errors.get(len(self.trained)):
            raise error
        return function(candidate, conditions)


@pytest.fixture
def conditions(dataset_directories):
    trials = TrialConfig(size=16, steps=6, batch=4, lr=0.05)
    return TrialConditions(*dataset_directories, AugmentParams(), trials, ComputeParams(device="cpu"), seed=0)


def run_search(conditions, directory, workers, space=SPACE, limits=None):
    runner = TrialRunner(
        conditions, limits or ModelLimits(), TrialCache(directory, conditions), workers, lambda result: None
    )
    return runner.run_search(space, "gwo", trial_count=10, population=5, seed=0)


def summarize_trials(results):
    return [(result.candidate, result.score, result.training.curves["loss"]) for result in results]


def test_results_are_independent_of_worker_count(conditions, tmp_path):
    with WorkerPool(2) as workers:
        parallel = run_search(conditions, tmp_path / "two", workers)
    assert summarize_trials(parallel) == summarize_trials(
        run_search(conditions, tmp_path / "one", InProcessPool())
    )
    assert len({result.score for result in parallel}) > 1


def test_interrupted_search_repeats_only_unfinished_trials(conditions, tmp_path):
    with pytest.raises(Killed):
        run_search(conditions, tmp_path, InProcessPool(dict.fromkeys(range(7, 11), Killed)))
    resumed = run_search(conditions, tmp_path, workers := InProcessPool())
    assert workers.trained == [result.candidate for result in resumed[6:]]
    assert summarize_trials(resumed) == summarize_trials(
        run_search(conditions, tmp_path / "unbroken", InProcessPool())
    )


def test_candidate_is_trained_once_per_fidelity(conditions, tmp_path):
    constant_space = FcednSpace(filters=(2, 2), kernel=(3, 3), pool=(3, 3), dropout=(0, 0))
    longer = replace(conditions, trials=conditions.trials.model_copy(update={"steps": 7}))
    workers = InProcessPool()
    for fidelity in (conditions, longer, conditions):
        assert len(run_search(fidelity, tmp_path, workers, constant_space)) == 10
    assert len(workers.trained) == 2


def test_failed_candidates_are_recorded_and_never_chosen(conditions, tmp_path):
    results = run_search(conditions, tmp_path, InProcessPool({2: MemoryError}))
    assert [result.failure for result in results] == [None, "out of memory", *[None] * 8]
    assert results[1] not in select_best_trials(results, 10)
    assert select_best_trials(results, 1)[0].score == max(result.score or 0 for result in results)


def test_search_continues_after_divergence(conditions, tmp_path, monkeypatch):
    monkeypatch.setitem(MASK_LOSSES, "bce_dice", lambda logits, targets: logits.sum() * np.nan)
    results = run_search(conditions, tmp_path, InProcessPool())
    assert [(result.failure, result.score) for result in results] == [("diverged", None)] * 10


def test_candidate_over_limits_is_not_trained(conditions, tmp_path):
    results = run_search(conditions, tmp_path, workers := InProcessPool(), limits=ModelLimits(parameters=10))
    assert {result.failure for result in results} == {"over the cap"} and not workers.trained


def test_worker_crash_does_not_affect_other_calls():
    # Builtins only: a spawned worker cannot import this file.
    with WorkerPool(2) as workers, ThreadPoolExecutor(2) as pool:
        crashed, others = (
            pool.submit(workers.run_function, os._exit, 1),
            pool.map(workers.run_function, [abs] * 6, range(2, 8)),
        )
        assert list(others) == list(range(2, 8))
        with pytest.raises(MemoryError):
            crashed.result()
        assert workers.run_function(abs, -9) == 9


def test_memory_error_is_retried_once(tmp_path, monkeypatch):
    (tmp_path / "fails_once.py").write_text(
        "def job(tried):\n"
        "    if not tried.exists():\n"
        "        tried.touch()\n"
        "        raise MemoryError\n"
        "    return 'done'\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with WorkerPool(2) as workers:
        assert workers.run_function(import_module("fails_once").job, tmp_path / "tried") == "done"
