"""Search for a segmenter architecture with short trials, then retrain the best candidates."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from medswarm.config.search import ModelLimits, SearchSpace, TrialConfig
from medswarm.errors import UserError
from medswarm.jobs.paths import TRIAL_CACHE_DIRECTORY
from medswarm.jobs.training_context import TrainingContext, create_run_spool
from medswarm.search.trial_runner import (
    TrialCache,
    TrialConditions,
    TrialResult,
    TrialRunner,
    select_best_trials,
)
from medswarm.search.worker_pool import WorkerPool
from medswarm.training.data_modules import compute_data_hash
from medswarm.utils.hashing import derive_seed
from medswarm.utils.io import read_json, write_json
from medswarm.utils.processes import FORKED_VARIABLE
from medswarm.utils.progress import create_progress_bar


def search_architecture(
    searcher: str,
    space: SearchSpace,
    cap: ModelLimits,
    trial: TrialConfig,
    candidates: int,
    population: int,
    context: TrainingContext,
    cores: int,
    trials: Path,
) -> None:
    seed = derive_seed(context.seed, "search")
    with _open_trial_runner(searcher, candidates, trial, cap, context, cores) as runner:
        results = runner.run_search(space, searcher, candidates, population, seed)
    write_json(trials, [result.model_dump(mode="json") for result in results])


def retrain_top_trials(
    finalists: int,
    final: TrialConfig,
    context: TrainingContext,
    trials: list[Path],
    cores: int,
    ranking: Path,
    winner: Path,
) -> None:
    search_results = [TrialResult.model_validate(row) for path in trials for row in read_json(path)]
    candidates = [result.candidate for result in _require_best_trials(search_results, finalists)]
    with _open_trial_runner("finalist", len(candidates), final, ModelLimits(), context, cores) as runner:
        results = runner.run_trials(candidates)
    write_json(ranking, [result.model_dump(mode="json") for result in results])
    write_json(winner, _require_best_trials(results, 1)[0].candidate.model_dump(mode="json"))


def _require_best_trials(results: list[TrialResult], max_count: int) -> list[TrialResult]:
    if best := select_best_trials(results, max_count):
        return best
    failures = Counter(result.failure for result in results)
    causes = ", ".join(f"{trial_count} {cause}" for cause, trial_count in failures.items())
    raise UserError(f"Every candidate failed ({causes}). Raise search.cap, or lower the trials' lr or batch.")


@contextmanager
def _open_trial_runner(
    name: str, trial_count: int, config: TrialConfig, cap: ModelLimits, context: TrainingContext, cores: int
) -> Iterator[TrialRunner]:
    (train, val, policy), seed = context.data, derive_seed(context.seed, "trials")
    directories = context.train.parent, context.val.parent
    conditions = TrialConditions(*directories, policy, config, context.compute, seed)
    spool, trial_numbers = create_run_spool("search", context.code), count(1)

    def on_result(result: TrialResult) -> None:
        progress_bar.update()
        label = f"{name} {next(trial_numbers)}"
        if result.training:
            details = {"candidate": result.candidate.model_dump_json()}
            spool.enqueue_run(label, result.training, details | {"flops_per_pixel": result.flops_per_pixel})

    worker_count = max(1, cores // conditions.compute.threads)
    with (
        WorkerPool(worker_count, FORKED_VARIABLE in os.environ) as workers,
        create_progress_bar(name, trial_count) as progress_bar,
    ):
        input_hashes = compute_data_hash(train, val), context.code
        cache = TrialCache(TRIAL_CACHE_DIRECTORY, conditions, cap, *input_hashes)
        yield TrialRunner(conditions, cap, cache, workers, on_result)
