import numpy as np
import pytest
from scipy import stats

from medswarm.evaluation import bootstrap
from medswarm.evaluation.bootstrap import (
    compute_interval,
    create_mean_statistic,
    estimate_difference,
    estimate_metrics,
)

VALUES = np.random.default_rng(0).beta(1, 3, size=200)
GROUPS = [f"patient {index:03}" for index in range(200)]


def test_interval_matches_scipy_percentile_bootstrap():
    expected = stats.bootstrap([VALUES], np.mean, method="percentile", random_state=0).confidence_interval
    assert compute_interval(create_mean_statistic(VALUES), GROUPS, 0) == pytest.approx(
        list(expected), abs=0.01
    )


def test_duplicates_within_group_do_not_narrow_interval():
    copied = compute_interval(create_mean_statistic(np.repeat(VALUES, 9)), np.repeat(GROUPS, 9), 0)
    assert copied == pytest.approx(compute_interval(create_mean_statistic(VALUES), GROUPS, 0))


def test_interval_depends_on_seed_but_not_chunk_size(monkeypatch):
    expected = compute_interval(create_mean_statistic(VALUES), GROUPS, 0)
    assert compute_interval(create_mean_statistic(VALUES), GROUPS, 1) != expected
    monkeypatch.setattr(bootstrap, "_MAX_CHUNK_WEIGHTS", 200 * 300)
    assert compute_interval(create_mean_statistic(VALUES), GROUPS, 0) == pytest.approx(expected)


def test_pairing_detects_difference_smaller_than_spread():
    better = VALUES + np.random.default_rng(1).normal(0.025, 0.01, size=200)
    result = estimate_difference(create_mean_statistic(better), create_mean_statistic(VALUES), GROUPS, 0)
    expected = stats.ttest_rel(better, VALUES).confidence_interval()
    assert result.value == pytest.approx(better.mean() - VALUES.mean())
    unpaired = stats.ttest_ind(better, VALUES).confidence_interval()
    assert (
        unpaired.low
        < 0
        < result.interval[0]
        < expected.low
        < expected.high
        < result.interval[1]
        < unpaired.high
    )


def test_undefined_values_are_ignored_or_reported_as_none():
    statistics = {"some": create_mean_statistic([1.0, None, 3.0]), "none": create_mean_statistic([None] * 3)}
    result = estimate_metrics(statistics, list("abc"), 0).to_json()
    low, high = result["intervals"].pop("some")
    assert result == {"some": 2.0, "none": None, "images": 3, "intervals": {"none": None}}
    assert 0 <= low < 1 and high == pytest.approx(3)


def test_single_group_has_no_interval():
    assert compute_interval(create_mean_statistic([1.0, 2.0]), ["a", "a"], 0) is None
