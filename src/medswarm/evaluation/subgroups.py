"""Metrics for each value of a column of the label table."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from medswarm.data.sample import Sample
from medswarm.evaluation.bootstrap import MIN_GROUP_COUNT, Statistic, create_mean_statistic, estimate_metrics
from medswarm.evaluation.classification import create_balanced_accuracy_statistic
from medswarm.evaluation.results import TaskMetrics, get_group_ids
from medswarm.evaluation.task_results import ClassifierOutputs, SegmenterOutputs
from medswarm.utils.text import normalize_label, parse_number

MISSING, RARE = "not recorded", "values of one patient each"
MISSING_VALUES = {"", "na", "n/a", "null", "unknown"}
MAX_UNBINNED_VALUES, BIN_COUNT = 6, 4


@dataclass(frozen=True)
class SubgroupResult:
    metrics: TaskMetrics
    group_count: int
    class_count: int | None  # None without a classifier

    @property
    def is_small(self) -> bool:
        return self.group_count < MIN_GROUP_COUNT

    def to_json(self) -> dict[str, Any]:
        classes = {} if self.class_count is None else {"classes": self.class_count}
        return {**self.metrics.to_json(), **classes, "groups": self.group_count, "small": self.is_small}


def evaluate_subgroup(
    samples: list[Sample],
    segmenters: SegmenterOutputs | None,
    classifiers: ClassifierOutputs | None,
    seed: int,
) -> SubgroupResult:
    """Score the selected segmenter and the selected classifier on `samples`."""
    statistics: dict[str, Statistic] = {}
    group_ids, class_count = get_group_ids(samples), None
    if segmenters:
        scores = segmenters.scores[segmenters.selected_model]
        jaccards = [scores[sample.image]["jaccard"] if sample.mask else None for sample in samples]
        statistics["jaccard"] = create_mean_statistic(jaccards)
    if classifiers:
        predictions = classifiers.predictions[classifiers.selected_model]
        is_labeled = np.array([sample.label is not None for sample in samples])
        targets = np.array([sample.label or "" for sample in samples])
        predicted = np.array([predictions[sample.image]["label"] for sample in samples])
        statistics["balanced_accuracy"] = create_balanced_accuracy_statistic(targets, predicted, is_labeled)
        for name, labels in (
            ("accuracy", predicted),
            ("commonest_class_accuracy", classifiers.majority_class),
        ):
            statistics[name] = create_mean_statistic(np.where(is_labeled, targets == labels, np.nan))
        class_count = len(set(targets[is_labeled]))
    return SubgroupResult(estimate_metrics(statistics, group_ids, seed), len(set(group_ids)), class_count)


def split_into_subgroups(samples: list[Sample], column: str) -> dict[str, list[Sample]]:
    """Partition `samples` by their metadata `column`, in display order."""
    values = [sample.metadata.get(column, "") for sample in samples]
    names = _name_quartiles(values) or _name_categories(values, get_group_ids(samples))
    subgroups: dict[str, list[Sample]] = {name: [] for name in (*names.values(), MISSING)}
    for sample, value in zip(samples, values, strict=True):
        subgroups[names.get(value, MISSING)].append(sample)
    return {name: members for name, members in subgroups.items() if members}


def _name_quartiles(values: list[str]) -> dict[str, str]:
    """Map each value of a numeric column to its quartile. Edges are rounded to hide individual values."""
    distinct = set(values)
    parsed = {value: number for value in distinct if (number := parse_number(value)) is not None}
    if len(parsed) <= max(MAX_UNBINNED_VALUES, len(distinct) / 2):
        return {}
    numbers = [parsed[value] for value in values if value in parsed]
    digits = 1 - int(np.floor(np.log10(np.ptp(numbers) or 1)))
    quartiles = np.quantile(numbers, np.arange(1, BIN_COUNT) / BIN_COUNT).round(digits)
    edges = np.unique(quartiles[quartiles > min(numbers)])
    if not len(edges):  # most values equal the minimum
        edges = np.array([min(set(numbers) - {min(numbers)}, default=numbers[0])]).round(digits)
    texts = [f"{edge:.10g}" for edge in edges]
    ranges = map("{} to under {}".format, texts, texts[1:])
    names = [f"under {texts[0]}", *ranges, f"{texts[-1]} and over"]
    ordered = sorted(parsed, key=parsed.__getitem__)
    return {value: names[np.searchsorted(edges, parsed[value], side="right")] for value in ordered}


def _name_categories(values: list[str], group_ids: list[str]) -> dict[str, str]:
    """Map `Male` and `male` to one name, and pool the values that could identify a single patient."""
    keys = {value: normalize_label(value) for value in sorted(set(values), reverse=True)}
    spellings = {key: value for value, key in keys.items()}  # the first in sorted order wins
    groups_by_key = defaultdict(set)
    for value, group_id in zip(values, group_ids, strict=True):
        groups_by_key[keys[value]].add(group_id)
    entries = sorted(
        (len(groups_by_key[key]) == 1, parse_number(value) or 0, key, value)
        for value, key in keys.items()
        if key not in MISSING_VALUES
    )
    return {value: RARE if is_rare else spellings[key] for is_rare, _, key, value in entries}
