from collections import Counter
from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from medswarm.config.data import SplitParams
from medswarm.data.sample import SPLITS, Sample
from medswarm.data.splits.groups import IdKind, IdSource, merge_groups
from medswarm.data.splits.holdout import assign_splits

fast_settings = settings(derandomize=True, max_examples=100, deadline=None, database=None)


def make_samples(*blocks):
    """Return samples from `blocks` of (count, fields)."""
    rows = [fields for count, fields in blocks for _ in range(count)]
    return [Sample(f"{n}", f"{n:04}.png", **fields) for n, fields in enumerate(rows)]


def run_split(samples, seed=0, **params):
    return {finding.kind: finding for finding in assign_splits(samples, SplitParams(**params), seed)}


def link_samples(samples, patients, duplicates):
    """Merge the samples' own groups with `patients` and `duplicates`, using kinds that are never rejected."""
    supplied = [(sample.image, sample.group) for sample in samples if sample.group]
    sources = [
        IdSource("column", IdKind.CONFIGURED, supplied),
        IdSource("DICOM", IdKind.CONFIGURED, list(patients.items()), is_private=True),
        IdSource("pixels", IdKind.IDENTICAL, [(name, names[0]) for names in duplicates for name in names]),
    ]
    merge_groups(samples, sources)


def count_splits(samples):
    counts = Counter(sample.split for sample in samples)
    return [counts[name] for name in SPLITS]


@st.composite
def generate_datasets(draw):
    """Generate samples, DICOM patient IDs and sets of duplicates."""
    task = st.sampled_from([{"label": "a"}, {"label": "b"}, {"mask": "m"}, {"label": "c", "mask": "m"}])
    supplied = st.sampled_from(draw(st.sampled_from([[None], ["train", "test"], [None, *SPLITS]])))
    link = st.none() | st.integers(0, 12).map(str)
    rows = draw(st.lists(st.tuples(task, supplied, link, link, link), min_size=1, max_size=25))
    samples = make_samples(*((1, {**row[0], "split": row[1], "group": row[2]}) for row in rows))
    patients = {sample.image: row[3] for sample, row in zip(samples, rows, strict=True) if row[3]}
    duplicates = {}
    for sample, row in zip(samples, rows, strict=True):
        duplicates.setdefault(row[4] or sample.image, []).append(sample.image)
    return samples, patients, [names for names in duplicates.values() if len(names) > 1]


@fast_settings
@given(generate_datasets(), st.integers(0, 9))
def test_no_group_patient_or_duplicate_crosses_a_split(data_set, seed):
    before, patients, duplicates = data_set
    samples = deepcopy(before)
    link_samples(samples, patients, duplicates)
    findings = run_split(samples, seed)

    split_of = {sample.image: sample.split for sample in samples}
    links = [[s.image for s in before if s.group == group] for group in {s.group for s in before} - {None}]
    links += [[image for image in patients if patients[image] == one] for one in patients.values()]
    for images in links + duplicates:
        assert len({split_of[image] for image in images} - {None}) <= 1
    assert all((sample.split is None) == (sample.left_out is not None) for sample in samples)
    if supplied := {sample.image for sample in before if sample.split == "test"}:
        assert {image for image in split_of if split_of[image] == "test"} == supplied
    for task in ("label", "mask"):
        splits = {sample.split for sample in samples if getattr(sample, task) and not sample.left_out}
        assert len(splits) in (0, 3) or findings.keys() & {"too_few", "one_class", "untested"}


def test_classes_and_masks_are_stratified():
    samples = make_samples((300, {"label": "a"}), (100, {"label": "a", "mask": "m"}), (20, {"label": "b"}))
    assert run_split(samples) == {}
    assert count_splits(samples[:400]) == [260, 60, 80]
    assert count_splits(samples[300:400]) == [65, 15, 20]
    assert count_splits(samples[400:]) == [13, 3, 4]


def test_uneven_groups_give_the_requested_fractions():
    samples = make_samples(*((1 + n % 9, {"label": "ab"[n % 2], "group": f"g{n}"}) for n in range(90)))
    run_split(samples)
    assert [count / len(samples) for count in count_splits(samples)] == pytest.approx(
        [0.65, 0.15, 0.2], abs=0.01
    )


def test_split_depends_on_seed_and_not_on_sample_order():
    def get_splits(seed, step):
        samples = make_samples((30, {"label": "a"}), (30, {"label": "b"}))
        run_split(samples[::step], seed)
        return [sample.split for sample in samples]

    assert get_splits(1, 1) == get_splits(1, -1) != get_splits(2, 1)


def test_three_samples_per_stratum_cover_every_split():
    samples = make_samples((3, {"mask": "m"}), (3, {"label": "a"}), (3, {"label": "b"}))
    assert run_split(samples) == {}
    assert [count_splits(samples[start : start + 3]) for start in (0, 3, 6)] == [[1, 1, 1]] * 3


def test_rare_class_goes_to_training_first_and_is_reported():
    samples = make_samples((20, {"label": "a"}), (2, {"label": "b"}), (1, {"label": "c"}))
    assert run_split(samples)["rare_class"].severity == "warning"
    assert (count_splits(samples[20:22]), count_splits(samples[22:])) == ([1, 0, 1], [1, 0, 0])


@pytest.mark.parametrize("keep", [False, True])
def test_leaking_group_stays_in_test_or_else_validation(keep):
    supplied = [("p", "train"), ("p", "val"), ("p", "test"), ("q", "train"), ("q", "val"), ("r", "train")]
    samples = make_samples(*((1, {"mask": "m", "group": group, "split": name}) for group, name in supplied))
    assert "leak" in run_split(samples, keep_leaks=keep)
    expected = [name for _, name in supplied] if keep else [None, None, "test", None, "val", "train"]
    assert [sample.split for sample in samples] == expected


@pytest.mark.parametrize(("supplied", "expected"), [("test", [85, 15, 7]), ("val", [80, 7, 20])])
def test_missing_split_is_sampled_from_training(supplied, expected):
    samples = make_samples((100, {"mask": "m", "split": "train"}), (7, {"mask": "m", "split": supplied}))
    assert list(run_split(samples)) == ["split_made"]
    assert count_splits(samples) == expected


def test_supplied_validation_split_without_masks_is_extended():
    labeled = [(2, {"label": label, "split": name}) for label in "ab" for name in SPLITS]
    samples = make_samples(
        (20, {"mask": "m", "split": "train"}), (2, {"mask": "m", "split": "test"}), *labeled
    )
    assert run_split(samples)["split_topped_up"].severity == "note"
    assert count_splits(samples[:22]) == [17, 3, 2]


@pytest.mark.parametrize("target", [{"mask": "m"}, {"label": "a"}])
def test_supplied_test_split_without_a_target_is_unchanged(target):
    training = [(10, {"mask": "m", "label": label, "split": "train"}) for label in "ab"]
    samples = make_samples(*training, (3, {**target, "split": "test"}))
    assert run_split(samples)["untested"].severity == "warning"
    assert count_splits(samples[20:]) == [0, 0, 3] and count_splits(samples[:20])[2] == 0


@pytest.mark.parametrize(
    ("blocks", "kind"),
    [
        ([(9, {"mask": "m", "label": "a"})], "one_class"),
        ([(9, {"mask": "m"}), (1, {"mask": "m", "label": "a"})], "one_class"),
        ([(9, {"label": "a"}), (9, {"label": "b"}), (2, {"label": "b", "mask": "m"})], "too_few"),
    ],
)
def test_incomplete_task_is_a_warning_if_the_other_is_complete(blocks, kind):
    assert {key: finding.severity for key, finding in run_split(make_samples(*blocks)).items()} == {
        kind: "warning"
    }


@pytest.mark.parametrize(
    ("blocks", "kind", "words"),
    [
        ([(9, {"mask": "m", "group": "p"}), (9, {"mask": "m", "group": "q"})], "too_few", "in 2 group"),
        (
            [(1, {"mask": "m", "split": "val"}), (1, {"mask": "m", "split": "test"})],
            "too_few",
            "Add training",
        ),
        ([(9, {"label": "a"})], "one_class", "two classes"),
        ([(9, {"label": "a"}), (2, {"label": "b", "split": "test"})], "unseen_class", "'b' has no training"),
    ],
)
def test_unsplittable_dataset_gives_error_with_the_reason(blocks, kind, words):
    finding = run_split(make_samples(*blocks))[kind]
    assert finding.severity == "error" and words in finding.message


def test_dicom_id_in_table_is_pseudonymized_with_unused_name():
    samples = make_samples((2, {"group": "MRN7"}), (1, {"group": "copies-0001"}), (3, {}))
    link_samples(samples, {"0000.png": "MRN7"}, [["0003.png", "0004.png"]])
    expected = ["patient-0001"] * 2 + ["copies-0001"] + ["copies-0002"] * 2 + [None]
    assert [sample.group for sample in samples] == expected
