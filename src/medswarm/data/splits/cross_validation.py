"""Grouped, stratified folds, each with its own validation split."""

from collections.abc import Iterator
from dataclasses import replace

from medswarm.data.sample import Finding, Sample
from medswarm.data.splits.groups import group_samples
from medswarm.data.splits.stratification import assign_groups, partition_groups
from medswarm.utils.hashing import derive_seed


def make_folds(samples: list[Sample], fold_count: int, val_fraction: float, seed: int) -> list[list[Sample]]:
    """Return, for each fold, copies of all `samples` with that fold's splits. Existing splits are ignored."""
    folds = []
    for number, subset in enumerate(partition_groups(samples, fold_count, derive_seed(seed, "folds")), 1):
        test_images = {sample.image for sample in subset}
        folds.append([replace(sample, split="test") for sample in samples])
        remaining = [sample for sample in folds[-1] if sample.image not in test_images]
        assign_groups(remaining, {"val": val_fraction}, derive_seed(seed, "fold", number))
    return folds


def check_folds(
    samples: list[Sample], targets: list[str], fold_count: int, val_fraction: float, seed: int
) -> Iterator[Finding]:
    """Report folds that lack a class or one of the `targets`, which are "mask", "label" or both."""
    folds = make_folds(samples, fold_count, val_fraction, seed)
    for target in targets:
        if any(len({sample.split for sample in fold if getattr(sample, target)}) < 3 for fold in folds):
            groups = group_samples([sample for sample in samples if getattr(sample, target)])
            message = (
                f"The {len(groups)} group(s) with a {target} are too few for {fold_count} folds, each of "
                "which needs training, validation and test groups. Lower `split.folds`, or add images."
            )
            yield Finding("too_few_for_folds", message, severity="error")
            return
    for label in sorted({sample.label for sample in samples if sample.label and "label" in targets}):
        members = [sample for sample in samples if sample.label == label]
        fold_splits = [{sample.split for sample in fold if sample.label == label} for fold in folds]
        prefix = f"Class {label!r} has {len(group_samples(members))} group(s)"
        files = [sample.image for sample in members]
        if any("train" not in splits for splits in fold_splits):
            message = (
                f"{prefix}, so a fold that tests it has none to train on. Add images, merge it with "
                "`data.rename_labels`, exclude it with `data.leave_out`, or unset `split.folds`."
            )
            yield Finding("unseen_in_fold", message, files, "error")
        elif untested_count := sum("test" not in splits for splits in fold_splits):
            message = (
                f"{prefix}, and {untested_count} of the {fold_count} folds do not test it. Their metrics "
                "omit it; pooled metrics include every image. Lower `split.folds` to make folds comparable."
            )
            yield Finding("rare_in_folds", message, files)
