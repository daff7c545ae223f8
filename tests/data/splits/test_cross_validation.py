from collections import Counter
from random import Random

import pytest

from medswarm.config.data import SplitParams
from medswarm.data.sample import Sample
from medswarm.data.splits.cross_validation import make_folds
from medswarm.data.splits.holdout import assign_splits


def make_patients(counts, random=None):
    """Return `counts[label]` patients per class, with one to three images each if `random` is set."""
    return [
        Sample(name := f"{label}{patient}-{image}", name, label=label, group=f"{label}{patient}")
        for label, count in counts.items()
        for patient in range(count)
        for image in range(random.randint(1, 3) if random else 1)
    ]


@pytest.mark.parametrize("seed", range(20))
def test_folds_test_each_image_once_grouped_and_stratified(seed):
    random = Random(seed)
    count = random.randint(2, 6)
    samples = make_patients({label: random.randint(8, 40) for label in "abc"}, random)
    folds = make_folds(samples, count, 0.15, seed)
    test_subsets = [[sample for sample in fold if sample.split == "test"] for fold in folds]
    assert Counter(s.image for subset in test_subsets for s in subset) == Counter(s.image for s in samples)
    for fold in folds:
        assert len({(s.group, s.split) for s in fold}) == len({s.group for s in samples})
        assert len({(s.label, s.split) for s in fold}) == 9
    for label in "abc":
        sizes = [sum(sample.label == label for sample in subset) for subset in test_subsets]
        assert max(sizes) - min(sizes) <= 3  # the largest group


def test_folds_follow_the_seed_and_not_a_supplied_split():
    samples, supplied = make_patients({"a": 20, "b": 20}), make_patients({"a": 20, "b": 20})
    for number, sample in enumerate(supplied):
        sample.split = "train" if number % 4 else "test"
    assert make_folds(samples, 4, 0.2, 0) == make_folds(supplied, 4, 0.2, 0) != make_folds(samples, 4, 0.2, 1)
    assert {sample.split for sample in samples} == {None}


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"a": 20, "b": 5}, []),
        ({"a": 20, "b": 3}, [("rare_in_folds", "warning")]),
        ({"a": 20, "b": 1}, [("unseen_in_fold", "error")]),
        ({"a": 2, "b": 2}, [("too_few_for_folds", "error")]),
    ],
)
def test_class_with_fewer_groups_than_folds_is_reported(counts, expected):
    findings = assign_splits(make_patients(counts), SplitParams(folds=5), 0)
    assert [(finding.kind, finding.severity) for finding in findings if "fold" in finding.kind] == expected
