"""Collecting identity evidence from tables, directories and file names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from medswarm.config.data import DataParams
from medswarm.data.discovery.annotations import Annotation
from medswarm.data.discovery.conflict_resolution import make_normalizer, match_pattern, merge_annotations
from medswarm.data.discovery.keywords import COHORT_WORDS, DATE, DATE_OR_MONTH, YEAR, split_words
from medswarm.data.discovery.name_patterns import find_name_patterns
from medswarm.data.discovery.path_index import ParsedPath, make_strict_key
from medswarm.data.sample import Finding
from medswarm.data.splits.groups import IdKind, IdSource
from medswarm.utils.text import format_truncated_list, is_placeholder_id

_MAX_YEARS = 9  # more numbers such as 2001 are more likely patients
# A site that precedes the patient is part of the ID, because sites number their own. pT1 is a stage.
_PATIENT_ID = re.compile(
    r"(?:(?:site|center|centre|hospital|clinic)[-_ ]?[^\W_]+[-_ /])?(?<![a-z])(?-i:(?!pT))"
    r"(?:(?:patient|subject|participant|person|subj|sub|pat|pt|pid)[-_ ]?(?:id|no|nr)?[-_ ]?\d+|"
    r"(?:patient|subject|participant)[-_ ](?:[a-z]{1,4}\d+|[a-z](?![a-z])))",
    re.I,
)


def collect_id_sources(
    images: list[ParsedPath],
    labels: dict[str, str],
    columns: dict[str, list[Annotation]],
    id_directories: dict[str, list[str]],
    params: DataParams,
    findings: list[Finding],
) -> list[IdSource]:
    """Return all identity evidence for `images`, or only what `data.group_pattern` or `group_column` selects.

    `columns` are by namespace. `labels` and `id_directories` (outermost first) are by image path.
    """
    if configured := match_pattern(images, params, "group_pattern", findings):
        return [IdSource("data.group_pattern", IdKind.CONFIGURED, list(configured.values.items()))]
    sources = [_merge_columns(annotations, findings) for annotations in columns.values()]
    if params.group_column:
        return sources
    sources += _find_patient_sources(images)
    sources += _find_directory_sources(id_directories)
    patterns = find_name_patterns(images, labels)
    return sources + [_create_source(description, IdKind.INFERRED, links) for description, links in patterns]


def _create_source(description: str, kind: IdKind, links: list[tuple[str, str]]) -> IdSource:
    ids, rejection = {key for _, key in links}, ""
    are_years = len(ids) <= _MAX_YEARS and all(map(YEAR.fullmatch, ids))
    if kind > IdKind.PATIENT and (are_years or all(map(DATE_OR_MONTH.fullmatch, ids))):
        rejection = "its values are dates"
    elif kind > IdKind.PATIENT and all(map(_names_cohort, ids)):
        rejection = "its values are sites or cohorts"
    return IdSource(description, kind, links, rejection=rejection)


def _names_cohort(text: str) -> bool:
    words = split_words(text)
    return len(words) == 2 and "/" not in text and not COHORT_WORDS.isdisjoint(words)


def _merge_columns(annotations: list[Annotation], findings: list[Finding]) -> IdSource:
    """Merge the columns of one namespace, such as `patient_id` in train.csv and `Patient ID` in test.csv."""
    normalizer = make_normalizer((value for entry in annotations for _, value in entry.values), {})
    counts = Counter(normalizer(value) for entry in annotations for _, value in entry.values)
    placeholders = _find_placeholders(counts)
    for entry in annotations:
        entry.values = [
            (name, value) for name, value in entry.values if normalizer(value) not in placeholders
        ]
    kind = IdKind(min(entry.rank for entry in annotations))
    if kind <= IdKind.PATIENT:  # an image may show several lesions, but only one patient
        merge_annotations(annotations, normalizer, "group", findings)
    links = [(name, normalizer(value)) for entry in annotations for name, value in entry.values]
    return _create_source(format_truncated_list([entry.source for entry in annotations], 3), kind, links)


def _find_placeholders(counts: Counter[str]) -> set[str]:
    """Return the IDs that identify nobody. `counts` is the number of images with each ID."""
    placeholders = set(filter(is_placeholder_id, counts))
    sentinels = {key for key in counts if re.fullmatch("0+|9{3,}", key)}
    max_count = max((counts[key] for key in counts.keys() - placeholders - sentinels), default=0)
    has_one = any(key.lstrip("0") == "1" for key in counts)
    # 0 is a patient if the numbering continues with 1, and 999 is one, unless they are unusually common.
    real_ids = {key for key in sentinels if counts[key] < 2 * max_count and (has_one or key[0] == "9")}
    return (placeholders | sentinels) - real_ids


def _find_patient_sources(images: list[ParsedPath]) -> Iterator[IdSource]:
    """Find IDs such as `patient12` or `sub-01` at any position in directory names and file names."""
    for noun, texts in (
        ("directory", ["/".join(image.directories) for image in images]),
        ("file", [image.stem for image in images]),
    ):
        ids = {
            image.name: match[0]
            for image, text in zip(images, texts, strict=True)
            if (match := _PATIENT_ID.search(text))
        }
        keys = {text: make_strict_key(" ".join(split_words(text))) for text in set(ids.values())}
        spellings: dict[str, str] = {}
        links = [(name, spellings.setdefault(keys[text], text)) for name, text in ids.items()]
        if len(spellings) < len(links):
            yield IdSource(f"patient IDs in {noun} names", IdKind.PATIENT, links)


def _find_directory_sources(id_directories: dict[str, list[str]]) -> Iterator[IdSource]:
    """Yield one source per level of numbered directories, outside any directory that names a patient."""
    by_level = defaultdict(list)
    for name, directories in id_directories.items():
        parents: list[str] = []
        for level, directory in enumerate(directories):
            if _PATIENT_ID.search(directory):
                break
            if DATE_OR_MONTH.fullmatch(directory) or YEAR.fullmatch(directory) or _names_cohort(directory):
                by_level[level].append((name, directory))
                continue
            # `4821_20210110` is a visit of 4821, and an inner `series1` is unique only within its parent.
            without_date = DATE.sub("", directory).strip("-_ .")
            parents.append(without_date if re.search(r"\d{3}", without_date) else directory)
            by_level[level].append((name, "/".join(parents)))
    for level, links in by_level.items():
        if len({key for _, key in links}) < len(links):  # one directory per image identifies nobody
            suffix = f" at level {level + 1}" if len(by_level) > 1 else ""
            yield _create_source(f"numbered directories{suffix}", IdKind.UNIT, links)
