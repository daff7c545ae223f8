"""Grouping of duplicate images in near-linear time."""

from collections.abc import Mapping

import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from medswarm.data.audit.retrieval import find_candidates
from medswarm.data.audit.similarity import Fingerprint, is_near_duplicate
from medswarm.utils.concurrency import map_in_order


def find_duplicates(fingerprints: Mapping[str, Fingerprint], near: bool = True) -> list[list[str]]:
    """Return sorted groups of duplicates, without blank images. If `near` is false, pixels must be equal."""
    groups = DisjointSet(name for name in sorted(fingerprints) if not fingerprints[name].is_blank)
    name_by_digest: dict[bytes, str] = {}
    for name in groups:
        groups.merge(name, name_by_digest.setdefault(fingerprints[name].digest, name))
    names = list(name_by_digest.values()) if near else []
    while names:
        names = _merge_neighbors(names, fingerprints, groups)
    return sorted(sorted(group) for group in groups.subsets() if len(group) > 1)


def _merge_neighbors(
    names: list[str], fingerprints: Mapping[str, Fingerprint], groups: DisjointSet
) -> list[str]:
    """Merge verified candidates. Return the names to search again: close duplicates hide distant ones."""
    group_ids = np.unique([groups[name] for name in names], return_inverse=True)[1]
    group_count = groups.n_subsets
    candidates = (
        (names[first], names[second], transform)
        for first, second, transform in find_candidates([fingerprints[n].keypoints for n in names], group_ids)
        if not groups.connected(names[first], names[second])
    )

    def verify_candidate(candidate: tuple[str, str, np.ndarray]) -> tuple[str, str] | None:
        first, second, transform = candidate
        is_duplicate = is_near_duplicate(fingerprints[first], fingerprints[second], transform)
        return (first, second) if is_duplicate else None

    for pair in filter(None, map_in_order(verify_candidate, candidates, cv2.getNumberOfCPUs())):
        groups.merge(*pair)
    return [name for name in names if groups.subset_size(name) > 1] if groups.n_subsets < group_count else []
