"""Keeping a supplied split, removing its leaks, and generating the splits that it lacks."""

from collections.abc import Iterator

from medswarm.config.data import SplitParams
from medswarm.data.sample import SPLITS, Finding, Sample, Split
from medswarm.data.splits.cross_validation import check_folds
from medswarm.data.splits.groups import group_samples
from medswarm.data.splits.stratification import assign_groups
from medswarm.utils.hashing import derive_seed

_SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}
_TASK_NAMES = {"mask": "segmentation", "label": "classification"}
_RESPLIT_HINT = "set `data.split_from: none` to generate a new split"


def assign_splits(samples: list[Sample], params: SplitParams, seed: int) -> list[Finding]:
    """Set the split of each sample that is not excluded, and return findings. Groups must be final."""
    usable = _select_usable(samples)
    supplied = {sample.split for sample in usable}
    findings = list(_remove_leaks(usable, params.keep_leaks))
    usable = _select_usable(usable)
    present = {sample.split for sample in usable}
    fractions: dict[Split, float] = {"test": params.test, "val": params.val}
    missing = {split: fraction for split, fraction in fractions.items() if split not in present}
    targets = [target for target in _TASK_NAMES if _select_with(usable, target)]
    if len(targets) > 1 and len(classes := {sample.label for sample in usable} - {None}) == 1:
        targets.remove("label")
        findings.append(
            Finding("one_class", f"{_describe_single_class(classes.pop())} The study only segments.")
        )
    pool = [sample for sample in usable if sample.split in (None, "train")]
    assign_groups(pool, missing, derive_seed(seed, "split"))
    if "val" in present:
        findings += _extend_validation(usable, targets, params.val, derive_seed(seed, "top up"))
    if supplied - {None} and missing:
        names = " and ".join(_SPLIT_NAMES[split] for split in missing)
        message = f"No usable {names} images were supplied, so they are sampled from the training images."
        findings.append(Finding("split_made", message, severity="note"))
    findings += _check_targets(usable, targets, supplied)
    trainable = [target for target in targets if _find_empty_splits(usable, target) in ([], ["test"])]
    if "label" in trainable:
        findings += _check_classes(usable)
    if params.folds:
        findings += check_folds(usable, trainable, params.folds, params.val, seed)
    return findings


def _select_usable(samples: list[Sample]) -> list[Sample]:
    return [sample for sample in samples if sample.left_out is None]


def _select_with(samples: list[Sample], target: str) -> list[Sample]:
    return [sample for sample in samples if getattr(sample, target) is not None]


def _find_empty_splits(samples: list[Sample], target: str) -> list[Split]:
    present = {sample.split for sample in _select_with(samples, target)}
    return [split for split in SPLITS if split not in present]


def _remove_leaks(samples: list[Sample], keep_leaks: bool) -> Iterator[Finding]:
    """A group that crosses supplied splits stays in the test split, or else in the validation split."""
    groups = [group for group in group_samples(samples) if len({sample.split for sample in group}) > 1]
    for split in ("test", "val"):
        leaking, exposed = [], []
        for group in map(_select_usable, groups):
            inside = [sample for sample in group if sample.split == split]
            if inside and (outside := [sample for sample in group if sample.split not in (split, "test")]):
                leaking += outside
                exposed += inside
        if not leaking:
            continue
        name = _SPLIT_NAMES[split]
        if keep_leaks:
            action = f"They are kept because `split.keep_leaks` is set, so {name} metrics will be inflated."
        else:
            action = "They are excluded; set `split.keep_leaks: true` to keep them."
            for sample in leaking:
                sample.split, sample.left_out = None, f"duplicates, or shares a group with, a {name} image"
        message = (
            f"{len(leaking)} image(s) outside the {name} split duplicate, or share a group with, "
            f"{len(exposed)} of its images. {action} They are listed first, then those {name} images."
        )
        yield Finding("leak", message, [sample.image for sample in leaking + exposed])


def _extend_validation(
    samples: list[Sample], targets: list[str], fraction: float, seed: int
) -> Iterator[Finding]:
    """A supplied validation split may have labels but no masks, or the reverse."""
    for target in targets:
        if "val" not in _find_empty_splits(samples, target):
            continue
        groups = group_samples([sample for sample in samples if sample.split == "train"])
        pool = [sample for group in groups if _select_with(group, target) for sample in group]
        assign_groups(pool, {"val": fraction}, seed)
        if moved := [sample.image for sample in pool if sample.split == "val"]:
            message = (
                f"No supplied validation image has a {target}, so {len(moved)} training image(s) are added."
            )
            yield Finding("split_topped_up", message, moved, "note")


def _check_targets(
    samples: list[Sample], targets: list[str], supplied: set[Split | None]
) -> Iterator[Finding]:
    empty_splits = {target: _find_empty_splits(samples, target) for target in targets}
    for target, empty in empty_splits.items():
        if empty == ["test"] and "test" in supplied:
            message = (
                f"No supplied test image has a {target}, so {_TASK_NAMES[target]} has test predictions but "
                f"no test metrics. Add their {target}s, or {_RESPLIT_HINT}."
            )
            yield Finding("untested", message)
        elif empty:
            members = _select_with(samples, target)
            # A task without training or validation images is skipped if the other task is complete.
            is_skipped = empty != ["test"] and not all(empty_splits.values())
            if "test" in empty and "test" in supplied:
                fix = f"Add {target}s for the supplied test images, or {_RESPLIT_HINT}."
            elif supplied - {None, "train"}:
                fix = f"Add training images with {target}s, or {_RESPLIT_HINT}."
            else:
                fix = (
                    "Each split needs its own group, and training needs every class. Add images or check "
                    "the groups; `split.dicom_groups` and `split.near_copies` disable inferred ones."
                )
            message = (
                f"The {len(members)} image(s) with a {target}, in {len(group_samples(members))} group(s), "
                f"leave none for the {' or '.join(_SPLIT_NAMES[split] for split in empty)} split"
                f"{f', so {_TASK_NAMES[target]} is skipped' if is_skipped else ''}. {fix}"
            )
            yield Finding("too_few", message, severity="warning" if is_skipped else "error")


def _describe_single_class(label: str | None) -> str:
    return f"Every label is {label!r}, and a classifier needs two classes."


def _check_classes(samples: list[Sample]) -> Iterator[Finding]:
    classes: dict[str, list[Sample]] = {}
    for sample in _select_with(samples, "label"):
        classes.setdefault(str(sample.label), []).append(sample)
    if len(classes) == 1:
        message = (
            f"{_describe_single_class(*classes)} Check `data.label_column`, or add another class or masks."
        )
        yield Finding("one_class", message, severity="error")
    unlabeled_splits = _find_empty_splits(samples, "label")
    fix = "Add images, merge it with `data.rename_labels` or exclude it with `data.leave_out`."
    for label, members in sorted(classes.items()):
        empty = [split for split in _find_empty_splits(members, "label") if split not in unlabeled_splits]
        files = [sample.image for sample in members]
        if "train" in empty:
            yield Finding("unseen_class", f"Class {label!r} has no training image. {fix}", files, "error")
        elif empty:
            names = " or ".join(_SPLIT_NAMES[split] for split in empty)
            yield Finding(
                "rare_class", f"Class {label!r} has no {names} image, so those metrics omit it. {fix}", files
            )
