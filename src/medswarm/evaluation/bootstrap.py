"""95% intervals from a Bayesian bootstrap over groups (patients or lesions).

A resample gives each group a random positive weight, so no class ever drops out of it. No reweighting can
show an outcome that the sample lacks, such as an error of a model that made none. So the lower bound also
includes half a pseudo-group with the metric's lowest value, and the upper bound half a one with its highest.
For a proportion this is close to the Jeffreys interval, and slightly wider.
benchmarks/interval_coverage.py measures the coverage.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from medswarm.errors import UserError
from medswarm.evaluation.results import Estimate, TaskMetrics

RESAMPLE_COUNT = 1000
MIN_GROUP_COUNT = 30  # the report marks a test set or subgroup with fewer groups as small
PSEUDO_GROUP_WEIGHT = 0.5
_MAX_CHUNK_WEIGHTS = 2_000_000  # bounds the memory used on a large test set
_WEIGHT_STEP = 2.0**-16  # sums of multiples of this are exact, so a count that should be 0 is 0


class MetricScale(NamedTuple):
    """What determines the effect of one more group on a metric."""

    image_weights: np.ndarray  # [images], each one's relative contribution to the metric
    min_value: float = 0.0
    max_value: float = 1.0
    stratum_count: int = 1  # the classes in a macro average


@dataclass(frozen=True)
class Statistic:
    """A metric as a function from image weights [resamples, images] to values [resamples], or NaN."""

    function: Callable[[np.ndarray], np.ndarray]
    scale: MetricScale

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        return self.function(weights)


def divide_or_nan(numerator: Any, denominator: Any) -> np.ndarray:
    """Divide elementwise, with NaN where `denominator` is zero."""
    return numerator / np.where(denominator == 0, np.nan, denominator)


def create_mean_statistic(values: Sequence[float | None] | np.ndarray) -> Statistic:
    """Create the mean of `values` [images], without None and NaN. Its range includes 0 and 1."""
    is_defined = np.isfinite(np.array(values, dtype=float))
    numbers = np.nan_to_num(np.array(values, dtype=float))
    scale = MetricScale(is_defined, numbers.min(initial=0), numbers.max(initial=1))
    return Statistic(lambda weights: divide_or_nan(weights @ numbers, weights @ is_defined), scale)


def create_constant_statistic(value: float, image_count: int) -> Statistic:
    """Create a statistic that equals `value` on any sample."""
    return Statistic(
        lambda weights: np.full(len(weights), value), MetricScale(np.zeros(image_count), value, value)
    )


def count_effective_groups(image_weights: np.ndarray, group_indices: np.ndarray) -> float:
    """Compute Kish's effective sample size, in groups, of a mean with `image_weights` [images]."""
    group_weights = np.bincount(group_indices, image_weights)
    return float(group_weights.sum() ** 2 / (group_weights**2).sum())


def estimate_jointly[Key](
    compute_values: Callable[[np.ndarray], Mapping[Key, np.ndarray]],
    scales: Mapping[Key, MetricScale],
    group_ids: Sequence[str],
    seed: int,
) -> dict[Key, Estimate]:
    """Estimate each metric of `compute_values`, from the same resamples of `group_ids` [images]."""
    group_indices = np.unique(np.asarray(group_ids), return_inverse=True)[1]
    chunks = [compute_values(weights) for weights in _iter_resamples(group_indices, seed)]

    def estimate_metric(key: Key, value: float) -> Estimate:
        if not np.isfinite(value):
            return Estimate(None)
        if not chunks:
            return Estimate(value)
        resampled, scale = np.concatenate([chunk[key] for chunk in chunks]), scales[key]
        group_count = count_effective_groups(scale.image_weights, group_indices)
        # Reweighting n groups in k strata gives only (n - k) / (n + k) of the sampling variance.
        inflation = np.sqrt((group_count + scale.stratum_count) / max(1, group_count - scale.stratum_count))
        limits = min(value, scale.min_value), max(value, scale.max_value)
        resampled = np.clip(value + inflation * (resampled - value), *limits)
        # Independent strata add in quadrature, and so do their pseudo-groups.
        pseudo_weight = PSEUDO_GROUP_WEIGHT * np.sqrt(scale.stratum_count)
        fractions = np.random.default_rng([seed, 1]).beta(pseudo_weight, group_count, RESAMPLE_COUNT)
        lows, highs = (np.sort(resampled + fractions * (limit - resampled)) for limit in limits)
        tail_index = RESAMPLE_COUNT // 40
        return Estimate(
            value, [min(value, float(lows[tail_index])), max(value, float(highs[-1 - tail_index]))]
        )

    observed = compute_values(np.ones((1, len(group_ids))))
    return {key: estimate_metric(key, float(values[0])) for key, values in observed.items()}


def estimate_metrics(statistics: Mapping[str, Statistic], group_ids: Sequence[str], seed: int) -> TaskMetrics:
    """Estimate the named `statistics`, from the same resamples of `group_ids` [images]."""
    scales = {name: statistic.scale for name, statistic in statistics.items()}
    estimates = estimate_jointly(
        lambda weights: {name: statistics[name](weights) for name in scales}, scales, group_ids, seed
    )
    return TaskMetrics(estimates, len(group_ids))


def compute_interval(statistic: Statistic, group_ids: Sequence[str], seed: int) -> list[float] | None:
    """Compute [low, high] for `statistic`, or None if it is undefined or there is only one group."""
    return estimate_metrics({"": statistic}, group_ids, seed)[""].interval


def estimate_difference(first: Statistic, second: Statistic, group_ids: Sequence[str], seed: int) -> Estimate:
    """Estimate `first - second`, paired on the same resamples."""
    scale = MetricScale(
        np.maximum(first.scale.image_weights, second.scale.image_weights),
        first.scale.min_value - second.scale.max_value,
        first.scale.max_value - second.scale.min_value,
        max(first.scale.stratum_count, second.scale.stratum_count),
    )
    difference = Statistic(lambda weights: first(weights) - second(weights), scale)
    return estimate_metrics({"": difference}, group_ids, seed)[""]


def difference_to_json(difference: Estimate) -> dict[str, Any]:
    """Serialize a paired difference."""
    return {"difference": difference.value, "interval": difference.interval}


def check_lengths(**columns: Sized) -> None:
    """Raise `UserError` unless all `columns` have the same length."""
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(column)}" for name, column in columns.items())
        raise UserError(f"The lengths differ: {lengths}. Pass one entry per image in each.")


def _iter_resamples(group_indices: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    if not group_indices.any():  # with one group, every resample would equal the sample
        return
    generator, chunk_size = np.random.default_rng(seed), max(1, _MAX_CHUNK_WEIGHTS // len(group_indices))
    for start in range(0, RESAMPLE_COUNT, chunk_size):
        shape = min(chunk_size, RESAMPLE_COUNT - start), group_indices.max() + 1
        yield (np.ceil(generator.standard_exponential(shape) / _WEIGHT_STEP) * _WEIGHT_STEP)[:, group_indices]
