"""Class prototypes that each average several patients, so that no head stores one patient's features."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.metrics import pairwise_distances

from medswarm.models.specs import MIN_COHORT_SIZE


class Prototypes(NamedTuple):
    weights: np.ndarray  # [prototypes, N]; each row sums to 1 and selects samples of one class
    cohort_size: int  # the fewest groups in one prototype


def assign_prototypes(features: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> Prototypes:
    """Partition `features` [N, D] into prototypes, given class indices `labels` [N] and patient `groups` [N].

    The groups of a class form disjoint cohorts, and a prototype weights every group of its cohort equally.
    Overlapping cohorts would allow solving for one group's features.
    """
    prototypes, cohort_sizes = [], []
    for label in np.unique(labels):
        in_class = labels == label
        members = [np.flatnonzero(in_class & (groups == group)) for group in np.unique(groups[in_class])]
        for cohort in _iter_cohorts(np.stack([features[indices].mean(0) for indices in members])):
            prototype_count = min(len(members[member]) for member in cohort)
            weights = np.zeros((prototype_count, len(labels)), np.float32)
            for member in cohort:
                for row, indices in zip(
                    weights, np.array_split(members[member], prototype_count), strict=True
                ):
                    row[indices] = 1 / (len(indices) * len(cohort))
            prototypes.append(weights)
            cohort_sizes.append(len(cohort))
    return Prototypes(np.concatenate(prototypes), min(cohort_sizes))


def _iter_cohorts(points: np.ndarray) -> Iterator[np.ndarray]:
    """Cluster `points` [N, D] into sets of at least `MIN_COHORT_SIZE` indices, from the outliers inward."""
    distances = pairwise_distances(points)
    remaining = np.argsort(-distances.mean(1), kind="stable")
    while len(remaining) >= 2 * MIN_COHORT_SIZE:
        nearest = np.argsort(distances[remaining[0], remaining], kind="stable")[:MIN_COHORT_SIZE]
        yield remaining[nearest]
        remaining = np.delete(remaining, nearest)
    yield remaining
