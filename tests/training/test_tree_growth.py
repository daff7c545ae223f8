import numpy as np
import pytest

from medswarm.config.classification import TreeParams
from medswarm.training.tree_growth import insert_classes

LEAVES = [[0], [1], [2]]


@pytest.mark.parametrize(
    ("branches", "likelihoods", "max_children", "table"),
    [
        (LEAVES, [0.1, 0.7, 0.2], 5, [[0], [1, 9], [2]]),  # one clear best match
        (LEAVES, [0.46, 0.44, 0.1], 5, [[0, 1, 9], [2]]),  # two similar children merge
        (LEAVES, [0.35, 0.33, 0.32], 5, [[0], [1], [2], [9]]),  # no match
        (LEAVES, [0.46, 0.44, 0.1], 2, [[0, 9], [1], [2]]),  # a merge would be too large
        ([[0, 3], [1], [2]], [0.44, 0.46, 0.1], 5, [[0, 3], [1, 9], [2]]),  # a branch is never merged away
        ([[0], [1]], [0.52, 0.48], 5, [[0, 9], [1]]),  # nor is the root's only other child
        ([[0, 3], [1], [2]], [0.9, 0.08, 0.02], 2, [[0, 3], [1, 9], [2]]),  # the best match is full
        ([[0, 3], [1, 2]], [0.9, 0.1], 2, [[0, 3], [1, 2], [9]]),  # all are full
    ],
)
def test_growth_rule(branches, likelihoods, max_children, table):
    assert insert_classes(branches, {9: np.log(likelihoods)}, TreeParams(max_children=max_children)) == table


@pytest.mark.parametrize("seed", range(30))
def test_each_class_is_inserted_once_within_max_children(seed):
    rng = np.random.default_rng(seed)
    logits = {label: rng.normal(size=3) * rng.random() for label in range(3, 14)}
    table = insert_classes(LEAVES, logits, TreeParams(max_children=4))
    assert sorted(label for branch in table for label in branch) == list(range(14))
    assert len(table) > 1 and max(map(len, table)) <= 4
