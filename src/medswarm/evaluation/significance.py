"""Tests of differences between experiments that allow for both seed variance and test-group sampling.

The two variances are estimated separately and combined by Banerjee's rule, each with its own t quantile.
Pooling their degrees of freedom would understate the interval when a few seeds happen to agree.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtrit

from medswarm.evaluation.bootstrap import count_effective_groups, divide_or_nan

ERROR_RATE = 0.05  # family-wise
MIN_SEEDS = 3
_MIN_P_VALUE = 1e-12

GroupIds = Sequence[str] | np.ndarray


@dataclass(frozen=True)
class SeedMean:
    """A mean over seeds and test images. Its variances are NaN with one seed or one group."""

    value: float
    variances: np.ndarray  # [from the seeds, from the groups]
    degrees_of_freedom: np.ndarray

    @classmethod
    def from_values(cls, values: np.ndarray, strata: np.ndarray, group_ids: GroupIds) -> Self:
        """Average `values` [seeds, N] with equal weight for each of `strata` [N], as in balanced accuracy."""
        one_hot = strata[:, None] == np.unique(strata)
        by_seed = (values @ one_hot / one_hot.sum(0)).mean(1)
        unique_ids, group_indices = np.unique(group_ids, return_inverse=True)
        seed_count, group_count = len(values), len(unique_ids)
        if min(seed_count, group_count) < 2:
            return cls(float(by_seed.mean()), np.full(2, np.nan), np.ones(2))

        sums, sizes = np.zeros((2, group_count, one_hot.shape[1]))
        np.add.at(sums, group_indices, one_hot * values.mean(0)[:, None])
        np.add.at(sizes, group_indices, one_hot)
        # The jackknife omits each group in turn. A stratum with only that group keeps its mean.
        omitted = divide_or_nan(sums.sum(0) - sums, sizes.sum(0) - sizes)
        jackknife = np.where(np.isnan(omitted), sums.sum(0) / sizes.sum(0), omitted).mean(1)
        # The rule of three: n units that agree leave a margin of 3/n, which is two such standard errors.
        # The units are the groups if they all agree, and otherwise the images, as the jackknife then applies.
        unit_indices = group_indices if np.ptp(jackknife) < 1e-12 else np.arange(len(strata))
        unit_count = count_effective_groups(one_hot @ (1 / one_hot.sum(0)), unit_indices)
        group_variance = (group_count - 1) * jackknife.var() + (1.5 / unit_count) ** 2
        # Satterthwaite's approximation: the strata with the fewest groups contribute most of the variance.
        counts = (sizes > 0).sum(0)
        satterthwaite = (1 / counts).sum() ** 2 / (1 / counts**2 / np.maximum(1, counts - 1)).sum()
        variances = np.array([by_seed.var(ddof=1) / seed_count, group_variance])
        return cls(
            float(by_seed.mean()), variances, np.array([seed_count - 1, min(group_count - 1, satterthwaite)])
        )

    def compute_margin(self, error_rate: float) -> float:
        """Compute the half-width of the two-sided interval at `error_rate`."""
        return float(np.sqrt(stdtrit(self.degrees_of_freedom, error_rate / 2) ** 2 @ self.variances))

    def compute_interval(self, min_value: float = 0.0) -> list[float] | None:
        """Compute the 95% interval, clipped to [min_value, 1]."""
        margin = self.compute_margin(ERROR_RATE)
        return (
            None if np.isnan(margin) else [max(min_value, self.value - margin), min(1.0, self.value + margin)]
        )

    def compute_p_value(self) -> float | None:
        """Find the error rate at which the interval reaches zero. None with too few seeds or groups."""
        if self.degrees_of_freedom[0] + 1 < MIN_SEEDS or np.isnan(self.variances).any():
            return None
        distance = abs(self.value)
        if self.compute_margin(_MIN_P_VALUE) <= distance:
            return _MIN_P_VALUE
        if self.compute_margin(1) >= distance:
            return 1.0
        log_p = brentq(lambda x: self.compute_margin(np.exp(x)) - distance, np.log(_MIN_P_VALUE), 0)
        return float(np.exp(log_p))


@dataclass(frozen=True)
class PairedTest:
    """`first - second` in test balanced accuracy. `better` is set only if the difference is significant."""

    first: str
    second: str
    difference: float | None = None
    interval: list[float] | None = None
    p: float | None = None
    corrected_p: float | None = None
    better: str | None = None


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Adjust `p_values` for multiple tests by Holm's step-down method."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.minimum(1, np.maximum.accumulate(scaled))[np.argsort(order)].tolist()


def compare_pairs(
    rankings: dict[str, dict[str, np.ndarray]], targets: np.ndarray, group_ids: GroupIds
) -> dict[str, list[PairedTest]]:
    """Test every pair in `rankings[model][experiment]`: test correctness [seeds, N], in validation order.

    The correction covers all pairs, not only those of the top-ranked experiment: validation and test share
    their seeds, so the ranking partly reflects seed noise that the test repeats.
    """

    def test_pair(first: str, second: str, is_correct: dict[str, np.ndarray]) -> PairedTest:
        if not len(targets):
            return PairedTest(first, second)
        mean = SeedMean.from_values(is_correct[first].astype(float) - is_correct[second], targets, group_ids)
        return PairedTest(first, second, mean.value, mean.compute_interval(-1), mean.compute_p_value())

    def correct_test(test: PairedTest) -> PairedTest:
        if test.p is None or test.difference is None:
            return test
        better = test.first if test.difference > 0 else test.second
        corrected_p = corrected[test.p]  # Holm's method gives tied p-values the same result
        return replace(test, corrected_p=corrected_p, better=better if corrected_p <= ERROR_RATE else None)

    tests = {
        model: [test_pair(first, second, ranking) for first, second in combinations(ranking, 2)]
        for model, ranking in rankings.items()
    }
    p_values = [test.p for model in tests for test in tests[model] if test.p is not None]
    corrected = dict(zip(p_values, apply_holm_correction(p_values), strict=True))
    return {model: list(map(correct_test, tests[model])) for model in tests}


def find_winner(tests: list[PairedTest]) -> str | None:
    """Return the top-ranked experiment of one model's `tests` if it beats every other one."""
    top_ranked = tests[0].first if tests else None
    return (
        top_ranked if all(test.better == top_ranked for test in tests if test.first == top_ranked) else None
    )
