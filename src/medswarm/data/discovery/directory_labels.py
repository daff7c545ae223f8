"""Classes, patients and splits from directory names."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from medswarm.config.data import DataParams
from medswarm.data.discovery.keywords import (
    EVAL_NAMES,
    SPLIT_ABBREVIATIONS,
    parse_split,
    split_words,
    strip_stopwords,
)
from medswarm.data.discovery.messages import create_error, format_config_hint
from medswarm.data.discovery.path_index import ParsedPath
from medswarm.data.sample import Finding
from medswarm.utils.text import format_truncated_list, normalize_label

ID_NAME = re.compile(
    r"(patient|subject|participant|case|study|series|lesion|video|vid|clip|seq|sequence|slide|sub|pat|pt|"
    r"p|id)[-_ ]?\d+|(patient|subject|participant)[-_ ]([a-z]|[a-z]{1,4}\d+)",
    re.I,
)
MAX_NUMBERED_CLASSES = 20


@dataclass
class DirectoryAnnotations:
    labels: dict[str, str] = field(default_factory=dict)  # by image
    ids: dict[str, list[str]] = field(default_factory=dict)  # numbered directories, outermost first
    label_error: Finding | None = None  # reported only if the labels come from the directories


def read_directories(images: list[ParsedPath], class_level: int | None) -> DirectoryAnnotations:
    """Find the directory levels that hold classes and patients. `class_level` (1 is outermost) overrides."""
    paths = _strip_paths({image.directories for image in images})
    depth = max(map(len, paths.values()), default=0)
    names = [{path[level] for path in paths.values() if len(path) > level} for level in range(depth)]
    varying_levels = [level for level in range(depth) if len(set(map(normalize_label, names[level]))) > 1]
    id_levels = [level for level in varying_levels if _are_ids(names[level])]
    class_levels = [level for level in varying_levels if level not in id_levels]

    result = DirectoryAnnotations()
    if class_level and class_level <= len(varying_levels):
        class_levels = [varying_levels[class_level - 1]]
        id_levels = [level for level in id_levels if level not in class_levels]
    elif class_level:
        message = (
            f"data.class_level is {class_level}, but directories differ at {len(varying_levels)} levels."
        )
        result.label_error = create_error("params", f"{message} Lower it.")
    elif len(class_levels) > 1 and all(len(path) > class_levels[1] for path in paths.values() if path):
        outer, inner = (format_truncated_list(sorted(names[level])) for level in class_levels[:2])
        hint = format_config_hint(*(("class_level", varying_levels.index(i) + 1) for i in class_levels[:2]))
        message = f"The classes could be the outer directories ({outer}) or the inner ones ({inner}). {hint}"
        result.label_error = create_error("ambiguous_labels", message)
    original_names = {name for path in paths for name in path}
    full_names = _restore_class_names(names[class_levels[0]], original_names) if class_levels else {}
    for image in images:
        path = paths[image.directories]
        if class_levels and len(path) > class_levels[0]:
            result.labels[image.name] = full_names.get(path[class_levels[0]], path[class_levels[0]])
        result.ids[image.name] = [path[level] for level in id_levels if level < len(path)]
    return result


def resolve_abbreviated_splits(
    images: list[ParsedPath], table_labels: set[str], has_masks: bool, params: DataParams
) -> Iterator[Finding]:
    """Set the split of `images` in directories named `tr` or `ts`, unless those are classes."""
    paths = {image.directories for image in images}
    parents = {
        path[:i] for path in paths for i, name in enumerate(path) if name.lower() in SPLIT_ABBREVIATIONS
    }
    names = {
        path[len(parent)]
        for path in paths
        for parent in [path[:i] for i in range(len(path))]
        if parent in parents
    }
    abbreviations = sorted(name for name in names if name.lower() in SPLIT_ABBREVIATIONS)
    if (
        not abbreviations
        or not all(parse_split(name, True) for name in names)
        or any(parse_split(name) for parent in parents for name in parent)
        or any(label.lower() in SPLIT_ABBREVIATIONS for label in table_labels)
    ):
        return
    stripped = _strip_paths(paths).values()
    others = {
        name for path in stripped for name in path if name not in abbreviations and not _are_ids({name})
    }
    has_other_target = bool(len(others) > 1 or table_labels or has_masks)
    is_split = params.split_from == "folders" or len(names) > len(abbreviations) or bool(table_labels)
    if not is_split and has_other_target:
        is_split = not abbreviations[0].isupper() or (len(others) > 1 and parents == {()})
        if not is_split and params.labels_from != "folders":
            hint = format_config_hint(("labels_from", "folders"), ("split_from", "folders"))
            message = f"The directories {' and '.join(abbreviations)} could be classes or splits. {hint}"
            yield create_error("ambiguous_labels", message)
    for image in images if is_split else ():
        for name in set(image.directories).intersection(abbreviations):
            image.split = SPLIT_ABBREVIATIONS[name.lower()]
            image.directories = tuple(image.split if other == name else other for other in image.directories)


def get_directory_splits(images: list[ParsedPath]) -> dict[str, str]:
    """Return the split of each image in a split directory. `eval` is the test split unless another one is."""
    splits: dict[str, str] = {image.name: image.split for image in images if image.split}
    test_images = [image for image in images if image.split == "test"]
    eval_splits = {
        image.name: "val"
        for image in test_images
        if any(split_words(name) in EVAL_NAMES for name in image.directories)
    }
    return (
        splits | eval_splits
        if len(eval_splits) < len(test_images) and "val" not in splits.values()
        else splits
    )


def find_single_class(images: list[ParsedPath]) -> str | None:
    """Return the name of the only directory in each split, as in a data set that adds one class."""
    name, *others = {image.name.rpartition("/")[0].rpartition("/")[2] for image in images}
    return (
        name
        if name and not others and strip_stopwords(name) == name and not ID_NAME.fullmatch(name)
        else None
    )


def _strip_paths(paths: set[tuple[str, ...]]) -> dict[tuple[str, ...], tuple[str, ...]]:
    """Map each of `paths` to its components without stopwords, such as "train" or "images"."""
    splits = defaultdict(set)
    for directory in {directory for path in paths for directory in path}:
        splits[normalize_label(strip_stopwords(directory))].add(parse_split(directory))

    def strip_directory(directory: str) -> str:
        name = strip_stopwords(directory)
        # `train_benign` names a class only if another split also has `benign`.
        return "" if parse_split(directory) and len(splits[normalize_label(name)]) < 2 else name

    return {path: tuple(dict.fromkeys(filter(None, map(strip_directory, path)))) for path in paths}


def _restore_class_names(classes: set[str], directories: set[str]) -> dict[str, str]:
    """A stopword that only some `classes` have is part of their name, as in `Base of tongue`."""
    if classes.isdisjoint(directories):
        return {}
    full_names = {strip_stopwords(name): name for name in sorted(directories) if not parse_split(name)}
    return {stripped: name for stripped, name in full_names.items() if stripped not in directories}


def _are_ids(names: set[str]) -> bool:
    if len(names) > MAX_NUMBERED_CLASSES and all(re.search(r"\d", name) for name in names):
        return True
    return all(ID_NAME.fullmatch(name) or re.search(r"\d{3}", name) for name in names)
