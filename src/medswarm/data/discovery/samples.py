"""Building samples from the file names and tables of a data set, without decoding any image."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from posixpath import basename
from typing import cast

from medswarm.config.data import DataParams, to_list
from medswarm.data.discovery.annotations import read_annotations
from medswarm.data.discovery.conflict_resolution import ResolvedValues, resolve_labels, resolve_splits
from medswarm.data.discovery.directory_labels import (
    find_single_class,
    read_directories,
    resolve_abbreviated_splits,
)
from medswarm.data.discovery.file_inventory import classify_files, report_unused_files
from medswarm.data.discovery.id_sources import collect_id_sources
from medswarm.data.discovery.mask_pairing import check_unmarked_masks, pair_masks
from medswarm.data.discovery.messages import create_error
from medswarm.data.discovery.path_index import ParsedPath
from medswarm.data.io.file_source import FileSource
from medswarm.data.sample import Finding, Sample, Split
from medswarm.data.splits.groups import IdSource, merge_groups
from medswarm.errors import suggest_choice
from medswarm.utils.text import format_count, format_truncated_list, normalize_label

UNUSABLE_LABELS = ("ungradable", "ungradeable")
UNLABELED_NAMES = ("unlabeled", "unlabelled")


def discover_samples(files: FileSource, params: DataParams) -> tuple[list[Sample], list[Finding]]:
    """Return one sample per image in `files`, and findings. If one is an error, the samples may be wrong.

    Groups come from names and tables only: the audit adds DICOM IDs and duplicates.
    """
    samples, id_sources, findings = read_layout(files, params)
    merge_groups(samples, id_sources)
    return samples, findings


def read_layout(files: FileSource, params: DataParams) -> tuple[list[Sample], list[IdSource], list[Finding]]:
    """Return the samples in `files` without groups, the identity evidence for them, and findings."""
    findings: list[Finding] = []
    mask_findings: list[Finding] = []
    inventory = classify_files(files, params, findings)
    index, masks = pair_masks(inventory, params, mask_findings)
    if not index.paths:
        message = (
            f"No images were found among {format_count(files.names, 'file')}. Specify a directory or archive "
            "of JPEG, PNG, BMP, TIFF, WebP or DICOM images, or a MedMNIST .npz."
        )
        findings += [*mask_findings, create_error("no_images", message)]
        return [], [], [*findings, *report_unused_files(files, inventory, _get_listed_files(findings))]

    tables = read_annotations(files, inventory, index, params, findings)
    if tables.masks and not (params.masks or params.mask_suffix):  # a mask column overrides file names
        listed_masks = set(tables.masks.values())
        inventory.image_files = [path for path in inventory.image_files if path.name not in listed_masks]
        index, masks = pair_masks(inventory, params, mask_findings := [])
        masks |= {image: [mask] for image, mask in tables.masks.items()}
    findings += mask_findings
    images = index.paths
    table_labels = {label for entry in tables.labels if entry.is_confident for _, label in entry.values}
    findings += resolve_abbreviated_splits(images, table_labels, bool(masks), params)
    directories = read_directories(images, params.class_level)
    if not (directories.labels or masks or inventory.tables) and (label := find_single_class(images)):
        directories.labels = {image.name: label for image in images}
    labels = resolve_labels(images, tables.labels, directories, params, findings)
    labels.values = {
        name: label for name, label in labels.values.items() if label.lower() not in UNLABELED_NAMES
    }
    id_sources = collect_id_sources(images, labels.values, tables.groups, directories.ids, params, findings)
    splits = resolve_splits(images, tables.splits, params, findings)

    if params.labels_from != "none":
        findings += _grade_deferred_errors(
            tables.deferred_errors, len(labels.values) / len(images), bool(masks)
        )
    if not (masks or params.images or params.labels_from == "folders"):
        findings += check_unmarked_masks(images, has_labels=len(set(labels.values.values())) > 1)

    samples = [
        Sample(
            id=sample_id,
            image=image.name,
            mask=masks.get(image.name, [None])[0],
            more_masks=masks.get(image.name, [])[1:],
            label=labels.values.get(image.name),
            split=cast(Split | None, splits.values.get(image.name)),
            metadata=tables.metadata.get(image.name, {}),
        )
        for sample_id, image in zip(_make_sample_ids(images), images, strict=True)
    ]
    findings += _exclude_labels(samples, tables.excluded_labels, to_list(params.leave_out))
    findings += _check_missing_targets(samples)
    used = tables.used_tables | {name for sample in samples for name in (sample.image, *sample.masks)}
    findings += report_unused_files(files, inventory, used | _get_listed_files(findings))
    return samples, id_sources, [_summarize_layout(samples, labels, splits), *findings]


def _get_listed_files(findings: list[Finding]) -> set[str]:
    return {name for finding in findings for name in finding.files}


def _grade_deferred_errors(errors: list[Finding], labeled_fraction: float, has_masks: bool) -> list[Finding]:
    """An unusable table stops a study only if most images have no target without it."""
    if labeled_fraction < 0.5 and not has_masks:
        return errors
    relevant = [error for error in errors if labeled_fraction < 1 or error.kind != "ambiguous_labels"]
    return [replace(error, severity="warning") for error in relevant]


def _make_sample_ids(images: list[ParsedPath]) -> list[str]:
    """Return the shortest unique IDs that do not depend on the root directory of the data set."""
    stems = [image.stem for image in images]
    if len(set(stems)) == len(images):
        return stems
    paths = ["/".join((*image.directories, image.stem)) for image in images]
    counts = Counter(paths)
    return [
        path if counts[path] == 1 else "/".join((*image.directories, basename(image.name)))
        for path, image in zip(paths, images, strict=True)
    ]


def _exclude_labels(samples: list[Sample], unusable: set[str], configured: list[str]) -> Iterator[Finding]:
    """Set `left_out` for samples whose label is `unusable` or `configured` in `data.leave_out`."""
    labels = sorted({sample.label for sample in samples if sample.label})
    reasons = {
        normalize_label(name): f"label {name} marks it as unusable" for name in (*UNUSABLE_LABELS, *unusable)
    }
    for name in configured:
        reasons[normalize_label(name)] = f"label {name} is in data.leave_out"
        if labels and normalize_label(name) not in map(normalize_label, labels):
            yield create_error(
                "params", f"data.leave_out: no image has the label {name!r}. {suggest_choice(name, labels)}"
            )
    by_label = {label: reason for label in labels if (reason := reasons.get(normalize_label(label)))}
    for sample in samples:
        sample.left_out = by_label.get(sample.label or "")
    if names := [sample.image for sample in samples if sample.left_out]:
        message = f"{format_count(names, 'image')} excluded: {format_truncated_list(by_label.values())}."
        yield Finding("left_out", message, names, "note")


def _check_missing_targets(samples: list[Sample]) -> Iterator[Finding]:
    for target, kind, fix in (
        ("mask", "unpaired_image", "Add a mask to use them in segmentation."),
        ("label", "unlabelled_image", "Add a row or class directory to use them in classification."),
    ):
        names = [sample.image for sample in samples if getattr(sample, target) is None]
        if 0 < len(names) < len(samples):
            message = f"No {target} for {format_count(names, 'image')}: {format_truncated_list(names)}. {fix}"
            yield Finding(kind, message, names)


def _summarize_layout(samples: list[Sample], labels: ResolvedValues, splits: ResolvedValues) -> Finding:
    sentences = [f"{format_count(samples, 'image')}.", "No masks."]
    if masked := [sample for sample in samples if sample.mask]:
        sentences[1] = f"{format_count(masked, 'mask')}, such as {masked[0].mask} for {masked[0].image}."
    for noun, resolved in (("label", labels), ("supplied split", splits)):
        values, sources = sorted(set(resolved.values.values())), format_truncated_list(resolved.sources, 3)
        names = format_truncated_list(values, 10)
        sentences.append(
            f"{format_count(values, noun)} ({names}) from {sources}." if values else f"No {noun}s."
        )
    return Finding("layout", " ".join(sentences), severity="note")
