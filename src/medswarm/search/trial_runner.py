"""Concurrent, cached training of search candidates at one fidelity."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from pydantic import BaseModel

from medswarm.config.search import ModelLimits, SearchSpace, TrialConfig
from medswarm.config.training import ComputeParams, TrainingConfig
from medswarm.config.transforms import AugmentParams
from medswarm.data.dataset import ArrayDataset
from medswarm.device.context import DeviceContext
from medswarm.models.segmenter import build_segmenter
from medswarm.models.specs import Candidate
from medswarm.search.driver import minimize_batches
from medswarm.search.spaces import count_dimensions, decode_position, is_within_limits, measure_cached
from medswarm.search.worker_pool import WorkerPool
from medswarm.training.data_modules import SegmentationDataModule
from medswarm.training.history import TrainingResult
from medswarm.training.trainer import Trainer
from medswarm.utils.hashing import compute_cache_key
from medswarm.utils.io import write_text


class TrialResult(BaseModel):
    candidate: Candidate
    parameters: int
    flops_per_pixel: int
    failure: str | None = None
    training: TrainingResult | None = None

    @property
    def score(self) -> float | None:
        return self.training.score if self.training and not self.failure else None


class TrialCache:
    """Stores one file per candidate. Concurrent searches share it and never repeat a trial."""

    def __init__(self, directory: Path, *conditions: object) -> None:
        """`conditions` are the other inputs that determine a result: data, code, fidelity and seed."""
        self.directory = directory / compute_cache_key(*conditions)
        self.directory.mkdir(parents=True, exist_ok=True)

    def get_or_run(self, candidate: Candidate, run_trial: Callable[[Candidate], TrialResult]) -> TrialResult:
        """Return the cached result of `candidate`, calling `run_trial` on a cache miss."""
        path = self.directory / f"{compute_cache_key(candidate.model_dump_json())}.json"
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                write_text(path, run_trial(candidate).model_dump_json())
            return TrialResult.model_validate_json(path.read_bytes())


@dataclass(frozen=True)
class TrialConditions:
    """The data, fidelity and seed that all candidates share."""

    train: Path
    val: Path
    policy: AugmentParams
    trials: TrialConfig
    compute: ComputeParams
    seed: int


def train_candidate(candidate: Candidate, conditions: TrialConditions) -> TrainingResult:
    device, trials = DeviceContext.from_config(conditions.compute), conditions.trials
    datasets = ArrayDataset.from_directory(conditions.train), ArrayDataset.from_directory(conditions.val)
    data = SegmentationDataModule.from_candidate(
        candidate, *datasets, conditions.policy, trials.size, trials.val_images
    )
    config = TrainingConfig(
        size=trials.size, steps=trials.steps, batch=trials.batch, lr=candidate.lr or trials.lr
    )
    build_model = partial(build_segmenter, candidate.network, candidate.pretrained, data.task.output_channels)
    try:
        return Trainer(config, device).fit(build_model, data, conditions.seed)[1]
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise MemoryError from error
        raise


@dataclass
class TrialRunner:
    conditions: TrialConditions
    limits: ModelLimits
    cache: TrialCache
    workers: WorkerPool
    on_result: Callable[[TrialResult], object]

    def run_trials(self, candidates: list[Candidate]) -> list[TrialResult]:
        for candidate in candidates:
            measure_cached(candidate.network)  # fills the cache: FLOP counting is not thread-safe
        results = []
        with ThreadPoolExecutor(self.workers.worker_count) as pool:
            for result in pool.map(partial(self.cache.get_or_run, run_trial=self._run_trial), candidates):
                self.on_result(result)
                results.append(result)
        return results

    def _run_trial(self, candidate: Candidate) -> TrialResult:
        parameters, flops = measure_cached(candidate.network)
        new_result = partial(TrialResult, candidate=candidate, parameters=parameters, flops_per_pixel=flops)
        if not is_within_limits(candidate, self.limits):
            return new_result(failure="over the cap")
        try:
            training = self.workers.run_function(train_candidate, candidate, self.conditions)
        except MemoryError:
            return new_result(failure="out of memory")
        return new_result(training=training, failure="diverged" if training.diverged else None)

    def run_search(
        self, space: SearchSpace, algorithm: str, trial_count: int, population: int, seed: int
    ) -> list[TrialResult]:
        """Return all trial results in order. After a crash, the same `seed` replays the cached trials."""
        history: list[TrialResult] = []

        def evaluate_batch(positions: np.ndarray) -> list[float]:
            results = self.run_trials([decode_position(space, genes, self.limits) for genes in positions])
            history.extend(results)
            return [np.inf if result.score is None else 1 - result.score for result in results]

        minimize_batches(evaluate_batch, count_dimensions(space), algorithm, trial_count, seed, population)
        return history


def select_best_trials(results: list[TrialResult], count: int) -> list[TrialResult]:
    """Return the `count` best distinct successful trials. The earlier trial wins a tie."""
    distinct = {result.candidate: result for result in results if result.score is not None}
    return sorted(distinct.values(), key=lambda result: -(result.score or 0))[:count]
