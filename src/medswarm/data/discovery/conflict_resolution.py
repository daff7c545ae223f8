"""Resolving tables and directories into one label, group and split per image."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from posixpath import basename

from medswarm.config.data import DataParams
from medswarm.data.discovery.annotations import TABLE_NAME_RANKS, Annotation
from medswarm.data.discovery.directory_labels import DirectoryAnnotations, get_directory_splits
from medswarm.data.discovery.messages import create_error, format_config_hint
from medswarm.data.discovery.path_index import ParsedPath
from medswarm.data.sample import Finding
from medswarm.utils.text import format_count, format_truncated_list, normalize_label

type Normalizer = Callable[[str], str]


@dataclass
class ResolvedValues:
    values: dict[str, str] = field(default_factory=dict)  # by image
    sources: list[str] = field(default_factory=list)


def resolve_labels(
    images: list[ParsedPath],
    annotations: list[Annotation],
    directories: DirectoryAnnotations,
    params: DataParams,
    findings: list[Finding],
) -> ResolvedValues:
    """Return each image's label, from the tables' `annotations` or else from its path."""
    if params.labels_from == "none":
        return ResolvedValues()
    from_paths = match_pattern(images, params, "label_pattern", findings)
    from_paths = from_paths or ResolvedValues(directories.labels, ["the directories"])
    if params.labels_from == "folders" or params.label_pattern:
        annotations = []
    classes = {
        normalize_label(value) for entry in annotations if entry.is_confident for _, value in entry.values
    }
    classes.update(map(normalize_label, set(from_paths.values.values())))
    if classes and params.labels_from != "table":
        annotations = [
            entry
            for entry in annotations
            if entry.is_confident or classes.intersection(normalize_label(value) for _, value in entry.values)
        ]
    table_labels = [value for entry in annotations for _, value in entry.values]
    normalizer = make_normalizer([*table_labels, *from_paths.values.values()], params.rename_labels or {})
    from_paths.values = {name: normalizer(label) for name, label in from_paths.values.items()}
    from_tables = merge_annotations(annotations, normalizer, "label", findings)
    if not from_tables.values and params.labels_from != "table":
        if directories.label_error and not params.label_pattern:
            findings.append(directories.label_error)
        return from_paths
    _check_numeric_labels(annotations, normalizer, findings)
    if from_paths.values and not (params.labels_from or params.labels):
        _reconcile_labels(from_tables, from_paths, findings)
    return from_tables


def resolve_splits(
    images: list[ParsedPath], annotations: list[Annotation], params: DataParams, findings: list[Finding]
) -> ResolvedValues:
    """Return each image's supplied split, from the tables' `annotations` and the directories."""
    from_paths = ResolvedValues(get_directory_splits(images), ["the directories"])
    if params.split_from in ("none", "folders"):
        return from_paths if params.split_from == "folders" else ResolvedValues()
    if params.split_from == "table" or not from_paths.values:
        result = merge_annotations(annotations, str, "split", findings)
    else:
        # A table named train.csv does not override a directory named val.
        annotations = [entry for entry in annotations if entry.rank < min(TABLE_NAME_RANKS.values())]
        result = merge_annotations(annotations, str, "split", findings)
        # A table may move images between training and validation, but not into or out of the test split.
        pairs = {name: {split, from_paths.values.get(name, split)} for name, split in result.values.items()}
        if conflicts := [name for name, splits in pairs.items() if len(splits) > 1 and "test" in splits]:
            findings.append(_create_conflict_error("split", "split_from", conflicts, result, from_paths))
        validation = {name: "val" for name, split in from_paths.values.items() if split == "val"}
        result = ResolvedValues(
            from_paths.values | result.values | validation, from_paths.sources + result.sources
        )
    splits = set(result.values.values())
    is_constant = len(splits) == 1 and len(result.values) == len(images)
    return ResolvedValues() if is_constant or splits == {"train"} else result


def match_pattern(
    images: list[ParsedPath], params: DataParams, key: str, findings: list[Finding]
) -> ResolvedValues | None:
    """Apply the regex `data.<key>` to each image. Return None if the param is not set."""
    if not (pattern := getattr(params, key)):
        return None
    values = {}
    for image in images:
        # The file name is tried first, so that ^ has the same meaning in every directory.
        match = re.search(pattern, basename(image.name)) or re.search(pattern, image.name)
        if match and (value := match[match.re.groups > 0]):
            values[image.name] = value
    if not values:
        findings.append(
            create_error("params", f"data.{key} matches no image, such as {images[0].name}. Correct it.")
        )
    return ResolvedValues(values, [f"data.{key}"])


def make_normalizer(values: Iterable[str], renames: dict[str, str]) -> Normalizer:
    """Return a map from each of `values` to its most common spelling, or to its name in `renames`."""
    spellings = {normalize_label(old): new for old, new in renames.items()}
    return {
        value: spellings.setdefault(normalize_label(value), unicodedata.normalize("NFC", value))
        for value, _ in Counter(values).most_common()
    }.__getitem__


def merge_annotations(
    annotations: list[Annotation], normalizer: Normalizer, noun: str, findings: list[Finding]
) -> ResolvedValues:
    """Select each image's value of lowest rank. Different values of equal rank are an error about `noun`."""
    selected: dict[str, tuple[str, Annotation]] = {}
    conflicts: dict[str, tuple[str, Annotation]] = {}
    for annotation in sorted(annotations, key=lambda entry: entry.rank):
        for name, text in annotation.values:
            value, first = selected.setdefault(name, (normalizer(text), annotation))
            if value != normalizer(text) and first.rank == annotation.rank:
                conflicts.setdefault(name, (normalizer(text), annotation))
    if conflicts:
        name, (other_value, second) = next(iter(conflicts.items()))
        value, first = selected[name]
        hint = format_config_hint(("ignore", first.table), ("ignore", second.table))
        fix = "Correct the rows." if first.table == second.table else hint
        message = (
            f"Conflicting {noun}s for {format_count(conflicts, 'image')}: {name} is {value} in "
            f"{first.source} and {other_value} in {second.source}. {fix}"
        )
        findings.append(create_error(f"conflicting_{noun}s", message, conflicts))
    sources = dict.fromkeys(annotation.source for _, annotation in selected.values())
    return ResolvedValues({name: value for name, (value, _) in selected.items()}, list(sources))


def _check_numeric_labels(
    annotations: list[Annotation], normalizer: Normalizer, findings: list[Finding]
) -> None:
    """Names in the training table and numbers in the test table would silently double the classes."""
    classes = {
        entry.source: sorted({normalizer(value) for _, value in entry.values})
        for entry in annotations
        if entry.values and not entry.rank
    }
    numeric = [source for source, names in classes.items() if all(map(str.isdigit, names))]
    textual = [source for source, names in classes.items() if not any(map(str.isdigit, names))]
    if numeric and textual:
        numbers, names = classes[numeric[0]], classes[textual[0]]
        message = (
            f"Labels are numbers ({format_truncated_list(numbers)}) in {numeric[0]} and names "
            f"({format_truncated_list(names)}) in {textual[0]}. Map the numbers to the names. "
            + format_config_hint(("rename_labels", dict(zip(numbers, names, strict=False))))
        )
        findings.append(create_error("ambiguous_labels", message))


def _reconcile_labels(
    from_tables: ResolvedValues, from_paths: ResolvedValues, findings: list[Finding]
) -> None:
    """Directories that match the table's classes must agree with it, and label the images it lacks."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for name in from_tables.values.keys() & from_paths.values.keys():
        counts[from_paths.values[name]][from_tables.values[name]] += 1
    classes, directories = set(from_tables.values.values()), sorted(set(from_paths.values.values()))
    class_of = {directory: labels.most_common(1)[0][0] for directory, labels in counts.items()}
    if classes.intersection(directories):
        class_of = {directory: directory for directory in directories}
    elif (
        sorted(class_of.values()) != sorted(classes)
        or len(class_of) < len(directories)
        or any(max(labels.values()) < 0.8 * labels.total() for labels in counts.values())
    ):
        message = (
            f"Labels come from {from_tables.sources[0]}; the directories "
            f"({format_truncated_list(directories)}) are not read as classes. "
            + format_config_hint(("labels_from", "table"), ("labels_from", "folders"))
        )
        findings.append(Finding("ambiguous_labels", message))
        return
    implied = {name: class_of[directory] for name, directory in from_paths.values.items()}
    if conflicts := [name for name, label in from_tables.values.items() if implied.get(name, label) != label]:
        findings.append(_create_conflict_error("label", "labels_from", conflicts, from_tables, from_paths))
    if implied.keys() - from_tables.values.keys():
        from_tables.values = implied | from_tables.values
        from_tables.sources += from_paths.sources


def _create_conflict_error(
    noun: str, key: str, names: list[str], from_tables: ResolvedValues, from_paths: ResolvedValues
) -> Finding:
    message = (
        f"Table and directory disagree on the {noun} of {format_count(names, 'image')}: {names[0]} is "
        f"{from_tables.values[names[0]]} in {format_truncated_list(from_tables.sources, 2)} and "
        f"{from_paths.values[names[0]]} by its directory. "
        + format_config_hint((key, "table"), (key, "folders"))
    )
    return create_error(f"conflicting_{noun}s", message, names)
