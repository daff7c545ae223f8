"""Findings about the scanned images and masks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from math import log2
from pathlib import PurePosixPath

from medswarm.data.audit.scan import Scan
from medswarm.data.audit.similarity import Fingerprint
from medswarm.data.discovery.messages import format_config_hint
from medswarm.data.sample import Finding, Sample

type Scanned = list[tuple[Sample, Scan]]

_FAILURE_TITLES = {
    "unreadable": "Excluded",
    "mask_classes": "Ambiguous foreground",
    "mask_aspect": "Size mismatch",
}
_PROPERTIES: dict[str, Callable[[Scan], str]] = {
    "format": lambda scan: scan.format,
    "color mode": lambda scan: scan.mode,
    "size": lambda scan: "{} x {}".format(*scan.size),
    "long side": lambda scan: f"near {2 ** round(log2(max(scan.size)))}",  # for sizes that never repeat
}


def check_read_failures(scanned: Scanned, max_unreadable: float) -> Iterator[Finding]:
    """Report unusable files. More than the fraction `max_unreadable` of unreadable samples is an error."""
    files = defaultdict(list)
    for _, scan in scanned:
        if scan.failure:
            files[scan.failure.kind, scan.failure.cause].append(scan.failure.file)
    unreadable_count = sum(len(names) for (kind, _), names in files.items() if kind == "unreadable")
    exceeds_limit = unreadable_count > max_unreadable * len(scanned)
    if exceeds_limit:
        yield Finding(
            "too_many_unreadable",
            f"{unreadable_count} of {len(scanned)} images or their masks cannot be read, and the limit is "
            f"{100 * max_unreadable:g}%. Repair or remove them, or raise `split.max_unreadable`.",
            severity="error",
        )
    for (kind, cause), names in sorted(files.items()):
        is_error = exceeds_limit or kind != "unreadable"
        yield Finding(kind, f"{_FAILURE_TITLES[kind]}: {cause}", names, "error" if is_error else "warning")


def check_content(scanned: Scanned) -> Iterator[Finding]:
    """Report blank images, and masks that are empty, full, inverted or resized."""
    if blank := [sample.image for sample, scan in scanned if scan.fingerprint and scan.fingerprint.is_blank]:
        yield Finding(
            "blank_image", "These images have one constant value. Check how they were exported.", blank
        )
    masks = [(str(sample.mask), scan) for sample, scan in scanned if scan.foreground_fraction is not None]
    if empty := [name for name, scan in masks if scan.foreground_fraction == 0]:
        if len(empty) == len(masks):
            message = "Every mask is empty. Check the files, and the values in `data.foreground`."
            yield Finding("empty_mask", message, empty, "error")
        else:
            message = "These masks are empty, so their images have no object. Remove any that are unfinished."
            yield Finding("empty_mask", message, empty)
    if full := [name for name, scan in masks if scan.foreground_fraction == 1]:
        yield Finding("full_mask", "These masks cover the whole image. Check that this is intended.", full)
    if inverted := [
        name for name, scan in masks if scan.border_fraction == 1 and scan.foreground_fraction != 1
    ]:
        yield Finding(
            "inverted_mask",
            "The foreground of these masks covers the whole border, so they may be inverted. If every mask "
            "marks its object in black, set `data.foreground: [0]`.",
            inverted,
        )
    if resized := [name for name, scan in masks if scan.mask_resized]:
        yield Finding("resized_mask", "These masks are resized to fit their images.", resized, "note")


def check_mask_classes(scanned: Scanned) -> Iterator[Finding]:
    """Report a class of binary images named after other images, as `lungs/1.png` is after `xray/1.png`."""
    if any(sample.mask for sample, _ in scanned):
        return
    binary_paths: dict[str | None, list[PurePosixPath]] = defaultdict(list)
    image_stems = set()
    for sample, scan in scanned:
        if scan.fingerprint and scan.fingerprint.is_binary:
            binary_paths[sample.label].append(PurePosixPath(sample.image))
        elif scan.fingerprint and not scan.fingerprint.is_blank:
            image_stems.add(PurePosixPath(sample.image).stem)
    class_sizes = Counter(sample.label for sample, _ in scanned)
    for label, paths in binary_paths.items():
        names = [str(path) for path in paths if path.stem in image_stems]
        if label and 2 * len(names) > class_sizes[label]:
            message = (
                f"The images of class {label!r} have two values and are named after other images, so they "
                f"may be masks. {format_config_hint(('masks', label), ('labels_from', 'folders'))}"
            )
            yield Finding("ambiguous_masks", message, names, "error")


def report_duplicates(
    samples: list[Sample], duplicates: list[list[str]], fingerprints: Mapping[str, Fingerprint]
) -> Iterator[Finding]:
    """Report each set of `duplicates` separately, and those whose labels differ."""
    by_image = {sample.image: sample for sample in samples}
    for names in duplicates:
        if len({fingerprints[name].digest for name in names}) == 1:
            yield Finding("exact_copies", "These images are identical, so they form one group.", names)
        else:
            groups = {by_image[name].group or name for name in names}
            effect = "so they form one group" if len(groups) == 1 else "but one group would hold most images"
            message = f"These images are duplicates or near duplicates, {effect}."
            yield Finding("near_copies", message, names)
        if len(distinct := {label for name in names if (label := by_image[name].label) is not None}) > 1:
            message = f"Duplicates have the labels {', '.join(sorted(distinct))}. Correct or remove them."
            yield Finding("conflicting_labels", message, names)


def check_label_shortcuts(scanned: Scanned) -> Iterator[Finding]:
    """Report file properties that predict the class far above chance, which a model could learn instead."""
    labeled = [(sample, scan) for sample, scan in scanned if sample.label is not None]
    classes = Counter(sample.label for sample, _ in labeled)
    for name, get_value in _PROPERTIES.items():
        by_value = defaultdict(list)
        for sample, scan in labeled:
            by_value[get_value(scan)].append(sample)
        examples, files = [], []
        for value, members in sorted(by_value.items(), key=lambda item: -len(item[1])):
            label, hit_count = Counter(sample.label for sample in members).most_common(1)[0]
            prior = classes[label] / len(labeled)
            if hit_count < 4 or hit_count / len(members) < prior + 0.75 * (1 - prior):
                continue
            from scipy.stats import hypergeom  # slow to import, and most data sets never get here

            p_value = hypergeom.sf(hit_count - 1, len(labeled), classes[label], len(members))
            if p_value * len(by_value) * len(classes) < 0.02:
                examples.append(f"{hit_count} of the {len(members)} images with {name} {value} are {label!r}")
                files += [sample.image for sample in members if sample.label == label]
        if files:
            yield Finding(
                "label_shortcut",
                f"The files' {name} predicts the label: {'; '.join(examples[:3])}. The classes may come from "
                "different sources, which a model can distinguish without the disease. Test on other data.",
                files,
            )
