"""Sampling the indices of training batches."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

from medswarm.utils.hashing import derive_seed


def sample_batches(
    strata: list[np.ndarray], weights: ArrayLike, step_count: int, batch_size: int, seed: int
) -> Iterator[np.ndarray]:
    """Yield indices [batch_size] from `strata` by `weights`. None repeats until its stratum is exhausted."""
    rng = np.random.default_rng(seed)
    streams = [_cycle_shuffled(stratum, rng) for stratum in strata]
    for _ in range(step_count):
        counts = rng.multinomial(batch_size, np.asarray(weights, dtype=float))
        pairs = zip(streams, counts, strict=True)
        yield np.concatenate([np.fromiter(stream, np.int64, count) for stream, count in pairs])


def iter_seeded_batches(
    strata: list[np.ndarray], weights: ArrayLike, step_count: int, batch_size: int, seed: int, start_step: int
) -> Iterator[tuple[np.ndarray, int]]:
    """Yield the batches from `start_step` on, each with its own seed, so that training can resume."""
    batches = enumerate(sample_batches(strata, weights, step_count, batch_size, seed))
    return ((indices, derive_seed(seed, step)) for step, indices in islice(batches, start_step, None))


def _cycle_shuffled(stratum: np.ndarray, rng: np.random.Generator) -> Iterator[np.int64]:
    while len(stratum):
        yield from rng.permutation(stratum)


def subsample_indices(indices: np.ndarray, count: int | None, seed: int) -> np.ndarray:
    """Return a sorted random subset of at most `count` `indices`."""
    return np.sort(np.random.default_rng(seed).permutation(indices)[:count])


def compute_sampling_weights(counts: ArrayLike, balance: float) -> np.ndarray:
    """Return class probabilities: proportional to `counts` at `balance` 0, uniform at 1, 0 if absent."""
    sizes = np.asarray(counts, dtype=np.float64)
    weights = np.where(sizes > 0, sizes ** (1 - balance), 0)
    return weights / (weights.sum() or 1)
