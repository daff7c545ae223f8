"""Whether classes are ordinal grades. Numbered classes can be nominal, so numbers alone are no evidence."""

from collections import defaultdict
from itertools import pairwise
from posixpath import dirname
from typing import Any

from medswarm.data.discovery.keywords import split_words
from medswarm.data.sample import Sample
from medswarm.utils.text import normalize_label, parse_number

GRADED_SOURCES = ("ddr", "idrid", "messidor", "retinamnist")
DIRECTORY_WORDS = {"grade", "grades", "grading", "severity", "retinamnist"}
COLUMN_WORDS = DIRECTORY_WORDS | {"level", "stage", "score", "rating", "kl", "isup", "gleason", "birads"}


def infer_class_order(
    class_names: list[str], samples: list[Sample], provenance: dict[str, Any]
) -> list[str] | None:
    """Return the integer scale that `class_names` are on, or None if nothing marks them as grades.

    The evidence is the source in the model card's `provenance`, or the name of the label column or of a
    directory of `samples`.
    """
    if not all(name.isdecimal() and len(name) <= 3 for name in class_names):
        return None
    labeled = [sample for sample in samples if sample.label in class_names]
    headings = [
        heading
        for heading in {key for sample in labeled for key in sample.metadata}
        if _orders_labels(heading, labeled)
    ]
    headings.append(str(provenance.get("data", {}).get("label_column", "")))
    directories = {dirname(sample.image) for sample in labeled}
    is_graded = (
        provenance.get("source", "").startswith(GRADED_SOURCES)
        or any(COLUMN_WORDS.intersection(split_words(heading)) for heading in headings)
        or all(DIRECTORY_WORDS.intersection(split_words(directory)) for directory in directories or [""])
    )
    return list(map(str, range(max(map(int, class_names)) + 1))) if is_graded else None


def get_grades(class_names: list[str], class_order: list[str] | None) -> list[float] | None:
    """Return the index of each of `class_names` in `class_order`, or None if any is absent."""
    indices = {normalize_label(name): float(index) for index, name in enumerate(class_order or [])}
    keys = list(map(normalize_label, class_names))
    return [indices[key] for key in keys] if indices.keys() >= set(keys) else None


def _orders_labels(heading: str, samples: list[Sample]) -> bool:
    """Check that the labels are the values of the column `heading`, up to merging adjacent values."""
    labels_by_value = defaultdict(set)
    for sample in samples:
        if (value := parse_number(sample.metadata.get(heading, ""))) is None:
            return False
        labels_by_value[value].add(int(sample.label or 0))
    ordered = [labels for _, labels in sorted(labels_by_value.items())]
    return all(len(labels) == 1 for labels in ordered) and all(min(a) <= min(b) for a, b in pairwise(ordered))
