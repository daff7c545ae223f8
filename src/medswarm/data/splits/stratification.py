"""Assigning whole groups to splits, stratified by class and by the presence of masks."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from random import Random

from medswarm.data.sample import Sample, Split
from medswarm.data.splits.groups import group_samples

type Stratum = tuple[str, str]
_MASKS, _LABELS = ("task", "masks"), ("task", "labels")


def assign_groups(samples: list[Sample], holdout_fractions: Mapping[Split, float], seed: int) -> None:
    """Set each sample's split. `holdout_fractions` maps splits to fractions; the rest is for training."""
    assigner = _StratifiedGroupAssigner(
        samples, {"train": 1 - sum(holdout_fractions.values()), **holdout_fractions}, seed
    )
    assigner.cover_strata()
    assigner.assign_remaining()
    for index, split in assigner.assignments.items():
        for sample in assigner.groups[index]:
            sample.split = split


def partition_groups(samples: list[Sample], subset_count: int, seed: int) -> list[list[Sample]]:
    """Partition `samples` into `subset_count` stratified subsets of similar size, keeping groups whole."""
    assigner = _StratifiedGroupAssigner(samples, dict.fromkeys(range(subset_count), 1 / subset_count), seed)
    assigner.assign_remaining()
    subsets: list[list[Sample]] = [[] for _ in range(subset_count)]
    for index, subset in assigner.assignments.items():
        subsets[subset] += assigner.groups[index]
    return subsets


def _get_strata(sample: Sample) -> list[Stratum]:
    strata = [] if sample.label is None else [_LABELS, ("class", sample.label)]
    return strata if sample.mask is None else [*strata, _MASKS]


class _StratifiedGroupAssigner[Subset]:
    def __init__(self, samples: list[Sample], fractions: Mapping[Subset, float], seed: int) -> None:
        self.fractions = fractions
        self.groups = group_samples(samples)
        Random(seed).shuffle(self.groups)
        self.group_counts = [
            Counter(key for sample in group for key in _get_strata(sample)) for group in self.groups
        ]
        self.group_indices: dict[Stratum, list[int]] = defaultdict(list)
        self.totals: Counter[Stratum] = Counter()
        for index, counts in enumerate(self.group_counts):
            self.totals.update(counts)
            for stratum in counts:
                self.group_indices[stratum].append(index)
        self.unassigned = {stratum: len(indices) for stratum, indices in self.group_indices.items()}
        self.sort_keys = [  # groups with the rarest stratum first, then the largest
            (min(self.unassigned[stratum] for stratum in counts), -len(group))
            for counts, group in zip(self.group_counts, self.groups, strict=True)
        ]
        self.subset_counts: dict[Subset, Counter[Stratum]] = {subset: Counter() for subset in fractions}
        self.assignments: dict[int, Subset] = {}

    def cover_strata(self: "_StratifiedGroupAssigner[Split]") -> None:
        """Assign each split one group of each task, then of each class, while there are enough."""
        for stratum in sorted(self.unassigned, key=lambda key: (key[0] != "task", self.unassigned[key], key)):
            for split in self.fractions:
                if self.subset_counts[split][stratum]:
                    continue
                indices = [index for index in self.group_indices[stratum] if index not in self.assignments]
                if split != "train":
                    indices = list(filter(self._can_hold_out, indices))
                if (
                    indices
                ):  # training gets the rarest and largest group, the others the most common and smallest
                    select = min if split == "train" else max
                    self._assign_group(select(indices, key=self.sort_keys.__getitem__), split)

    def assign_remaining(self) -> None:
        """Assign each group to the subset that stays closest to its fraction (least chi-squared)."""
        for index in sorted(range(len(self.groups)), key=self.sort_keys.__getitem__):
            if index not in self.assignments:
                self._assign_group(
                    index, min(self.fractions, key=lambda subset: self._compute_cost(index, subset))
                )

    def _can_hold_out(self: "_StratifiedGroupAssigner[Split]", index: int) -> bool:
        return all(
            self.subset_counts["train"][key] or self.unassigned[key] > 1 for key in self.group_counts[index]
        )

    def _compute_cost(self, index: int, subset: Subset) -> float:
        current, added = self.subset_counts[subset], self.group_counts[index]
        increase = sum(count * (2 * current[key] + count) / self.totals[key] for key, count in added.items())
        return increase / self.fractions[subset]

    def _assign_group(self, index: int, subset: Subset) -> None:
        self.assignments[index] = subset
        self.subset_counts[subset].update(self.group_counts[index])
        for stratum in self.group_counts[index]:
            self.unassigned[stratum] -= 1
