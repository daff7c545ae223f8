"""Retrieval of candidate duplicates: approximate nearest neighbors of keypoints vote for an alignment."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from medswarm.data.audit.keypoints import DESCRIPTOR_NORM, KEYPOINT_DTYPE, ORIENTATIONS
from medswarm.utils.concurrency import map_in_order

_TREE_COUNT = 5
_LEAF_SIZE = 320
_BRANCH_COUNT = 32
_CHUNK_SIZE = 2048  # rows whose scores fit the CPU cache
_POSITION_WEIGHT = 3  # descriptor units per pixel
_MAX_DISTANCE = 0.9 * DESCRIPTOR_NORM
_MAX_SHIFT = 9  # pixels between matched keypoints
_MAX_ERROR = 1.5  # pixels between an inlier and the fitted transform
_SCALE_PRIOR = 15  # squared pixels; shrinks the scale toward 1 when the matches are close together
_MIN_VOTES = 3
_CANDIDATE_COUNT = 4  # per image
# Item [a, b] is the index of the orientation that equals ORIENTATIONS[b].T @ ORIENTATIONS[a].
_RELATIVE_ORIENTATIONS = np.einsum("bji,ajk,cik->abc", *[ORIENTATIONS] * 3).argmax(axis=2)


def find_candidates(
    keypoints: Sequence[np.ndarray], group_ids: np.ndarray
) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield `(first, second, transform)` for similar images in different groups, most similar first.

    `keypoints` and `group_ids` have one item per image, and `group_ids[first] < group_ids[second]`. The
    2 x 3 affine `transform` maps keypoint positions of `first` to those of `second`.
    """
    image_ids = np.repeat(np.arange(len(keypoints)), [len(each) for each in keypoints])
    if not len(image_ids):
        return
    points = np.concatenate(keypoints, dtype=KEYPOINT_DTYPE)
    sources, targets = _match_keypoints(points, group_ids.astype(np.int32)[image_ids])
    orientations = _RELATIVE_ORIENTATIONS[points["orientation"][sources], points["orientation"][targets]]
    shape = len(keypoints), len(keypoints), len(ORIENTATIONS)
    keys = np.ravel_multi_index((image_ids[sources], image_ids[targets], orientations), shape)
    _, pair_ids, counts = np.unique(keys, return_inverse=True, return_counts=True)
    sources, targets, orientations, keys = (
        values[counts[pair_ids] >= _MIN_VOTES] for values in (sources, targets, orientations, keys)
    )
    keys, pair_ids = np.unique(keys, return_inverse=True)
    oriented = np.matvec(ORIENTATIONS[orientations], points["position"][sources])
    scales, shifts, is_inlier = _fit_crops(oriented, points["position"][targets], pair_ids, len(keys))
    votes = np.bincount(pair_ids, is_inlier)
    candidate_counts = [0] * len(keypoints)
    firsts, seconds, orientations = np.unravel_index(keys, shape)
    for index in np.argsort(-votes, kind="stable")[: np.count_nonzero(votes >= _MIN_VOTES)]:
        first, second = int(firsts[index]), int(seconds[index])
        if min(candidate_counts[first], candidate_counts[second]) < _CANDIDATE_COUNT:
            candidate_counts[first] += 1
            candidate_counts[second] += 1
            linear_part = scales[index, :, None] * ORIENTATIONS[orientations[index]]
            yield first, second, np.column_stack([linear_part, shifts[index]])


def _match_keypoints(points: np.ndarray, group_ids: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return index pairs of nearest neighbors in different groups, searched in the leaves of random trees."""
    positions = np.rint(_POSITION_WEIGHT * np.matvec(ORIENTATIONS[points["orientation"]], points["position"]))
    vectors = np.hstack([points["descriptor"], positions.astype(np.int8)])
    shape = len(points), len(points)

    def search_tree(seed: int) -> np.ndarray:
        leaves = _iter_leaves(vectors, np.arange(len(points)), np.random.default_rng(seed))
        pairs = np.hstack([_match_leaf(vectors, group_ids, rows) for rows in leaves])
        shifts = abs(positions.take(pairs[0], axis=0) - positions.take(pairs[1], axis=0))
        pairs = pairs[:, np.maximum(*shifts.T) < _MAX_SHIFT * _POSITION_WEIGHT]
        pairs = np.where(group_ids[pairs[0]] < group_ids[pairs[1]], pairs, pairs[::-1])
        return np.ravel_multi_index(tuple(pairs), shape)

    seeds = range(_TREE_COUNT if len(points) > _LEAF_SIZE else 1)  # independent of the study seed
    with threadpool_limits(1, "blas"):  # the products are too small for BLAS threads
        matches = np.concatenate(list(map_in_order(search_tree, seeds, cv2.getNumberOfCPUs())))
    return np.unravel_index(np.unique_counts(matches).values, shape)


def _match_leaf(vectors: np.ndarray, group_ids: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Pair `rows` with their nearest rows of another group within _MAX_DISTANCE, in shape (2, pairs)."""
    leaf, leaf_groups = vectors.take(rows, axis=0).astype(np.float32), group_ids[rows]
    scores = _score_proximity(leaf, leaf)
    squared_norms = 2 * scores.diagonal()
    np.fill_diagonal(scores, -np.inf)
    neighbors = scores.argmax(axis=1)
    # Masking only the rows that need it saves two passes over the scores.
    if len(repeats := np.flatnonzero(leaf_groups[neighbors] == leaf_groups)):
        scores[repeats] = np.where(leaf_groups[repeats, None] == leaf_groups, -np.inf, scores[repeats])
        neighbors[repeats] = scores[repeats].argmax(axis=1)
    is_match = squared_norms - 2 * scores[np.arange(len(rows)), neighbors] < _MAX_DISTANCE**2
    return np.array([rows[is_match], rows[neighbors[is_match]]])


def _iter_leaves(
    vectors: np.ndarray, rows: np.ndarray, generator: np.random.Generator
) -> Iterator[np.ndarray]:
    """Partition `rows` recursively by their nearest random pivot, into at most _LEAF_SIZE rows each."""
    if len(rows) <= _LEAF_SIZE:
        yield rows
        return
    pivots = vectors[generator.choice(rows, min(_BRANCH_COUNT, 2 * len(rows) // _LEAF_SIZE), replace=False)]
    branches = np.empty(len(rows), np.uint8)
    for start in range(0, len(rows), _CHUNK_SIZE):
        chunk = np.s_[start : start + _CHUNK_SIZE]
        branches[chunk] = _score_proximity(vectors.take(rows[chunk], axis=0), pivots).argmax(axis=1)
    if np.bincount(branches).max() > 0.9 * len(rows):  # equal vectors would never separate
        branches = generator.integers(len(pivots), size=len(rows), dtype=np.uint8)
    for branch_rows in np.split(rows[branches.argsort(stable=True)], np.bincount(branches).cumsum()[:-1]):
        if len(branch_rows):
            yield from _iter_leaves(vectors, branch_rows, generator)


def _score_proximity(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return minus half the squared distance between all rows, plus half the query's squared norm."""
    references = references.astype(np.float32)
    scores = queries.astype(np.float32, copy=False) @ references.T
    scores -= np.vecdot(references, references) / 2
    return scores


def _fit_crops(
    sources: np.ndarray, targets: np.ndarray, pair_ids: np.ndarray, pair_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit `targets = scale * sources + shift` per axis and image pair by reweighted least squares.

    Return the scales and shifts, with shape (pair_count, 2), and whether each match is an inlier.
    """

    def sum_by_pair(values: np.ndarray) -> np.ndarray:
        return np.column_stack([np.bincount(pair_ids, column, pair_count) for column in (weights * values).T])

    weights, offsets = np.ones(sources.shape), targets - sources
    for _ in range(4):
        mean_source, mean_offset = (
            sum_by_pair(values) / sum_by_pair(np.ones(2)) for values in (sources, offsets)
        )
        centered = sources - mean_source[pair_ids]
        slopes = sum_by_pair(centered * offsets) / (sum_by_pair(centered**2) + _SCALE_PRIOR)
        slopes = slopes.clip(-0.25, 0.3)
        errors = np.linalg.norm(offsets - mean_offset[pair_ids] - slopes[pair_ids] * centered, axis=1)
        weights = 1 / (1 + errors[:, None] ** 2)
    return 1 + slopes, mean_offset - slopes * mean_source, errors < _MAX_ERROR
