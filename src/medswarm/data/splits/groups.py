"""Groups: the connected components of all identity evidence. No group may span two splits."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import count

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from medswarm.data.sample import Finding, Sample
from medswarm.utils.text import format_count, normalize_label

_MIN_SAMPLES = 10  # the distribution of IDs in a smaller data set is no reason to reject them
_OUTLIER_RATIO = 5  # of the sizes of the two most common IDs
_MERGES_MOST = "it would merge most of the images"


class IdKind(IntEnum):
    """The kind of a source of IDs. Sources are applied in this order, the most reliable first."""

    CONFIGURED = 0  # chosen in params, and never rejected
    PATIENT = 1
    UNIT = 2  # a lesion, a case or a video
    GENERIC = 3  # a `study` or a `group`, which may also be a cohort
    INFERRED = 4  # from the structure of file names
    IDENTICAL = 5  # equal pixels; never rejected
    SIMILAR = 6


_MIN_ID_COUNTS = {IdKind.GENERIC: 5, IdKind.INFERRED: 3}


@dataclass(frozen=True)
class IdSource:
    """Identity evidence from one source. Its IDs are compared only with each other."""

    description: str  # shown to the user, so it contains no ID
    kind: IdKind
    links: list[tuple[str, str]]  # image path and ID; an image may have several IDs
    is_private: bool = False  # the IDs must reach no output
    rejection: str = ""  # why the source is not used


def merge_groups(samples: list[Sample], sources: list[IdSource]) -> list[IdSource]:
    """Set each sample's `group` to its connected component under the plausible `sources`.

    Return the non-empty sources, each with its `rejection` or with the links that were used.
    """
    indices = {sample.image: index for index, sample in enumerate(samples)}
    labels = {sample.image: sample.label for sample in samples}
    components = np.arange(len(samples))
    patients: dict[str, int] = {}
    results = []
    for source in sorted((source for source in sources if source.links), key=lambda source: source.kind):
        is_checked = len(samples) >= _MIN_SAMPLES and source.kind not in (IdKind.CONFIGURED, IdKind.IDENTICAL)
        if is_checked and not source.rejection:
            source = _validate_source(source, labels, patients)
        if not source.rejection:
            merged = _merge_components(components, indices, source.links)
            largest_id = max(_count_images(source).values())
            limit = max(len(samples) / 2, int(np.bincount(components).max()), largest_id)
            if is_checked and np.bincount(merged).max() > limit:
                source = replace(source, rejection=_MERGES_MOST)
            else:
                components = merged
            if source.kind <= IdKind.PATIENT and not source.rejection:
                patients = {name: int(components[indices[name]]) for name in [*patients, *dict(source.links)]}
        results.append(source)
    _name_groups(samples, dict(zip(indices, components.tolist(), strict=True)), results)
    return results


def _count_images(source: IdSource) -> Counter[str]:
    return Counter(identifier for _, identifier in dict.fromkeys(source.links))


def _validate_source(source: IdSource, labels: dict[str, str | None], patients: dict[str, int]) -> IdSource:
    """Reject `source` if its IDs do not identify individuals, or drop one ID that most images have."""
    sizes = _count_images(source)
    (top_id, top_size), (_, second_size), *_ = [*sizes.most_common(2), ("", 0)]
    is_dominant = 2 * top_size > len(labels)
    if is_dominant and second_size and top_size > _OUTLIER_RATIO * second_size:
        links = [link for link in source.links if link[1] != top_id]
        description = f"{source.description}, except one value that {top_size:,} images have"
        return _validate_source(replace(source, description=description, links=links), labels, patients)
    if is_dominant and (source.kind > IdKind.PATIENT or not second_size):
        return replace(source, rejection=_MERGES_MOST)
    if source.kind == IdKind.SIMILAR:
        return source

    pairs = {(identifier, label) for name, identifier in source.links if (label := labels[name])}
    classes = {label for _, label in pairs}
    if source.kind == IdKind.PATIENT and not source.is_private:  # there may be one patient per class
        is_class = all(normalize_label(identifier) == normalize_label(label) for identifier, label in pairs)
    else:
        class_size = sum(label in classes for label in labels.values())
        is_class = len(pairs) == len(sizes) == len(classes) and 2 * sizes.total() > class_size
    if pairs and is_class:
        return replace(source, rejection="its values are the classes")
    if len(sizes) < _MIN_ID_COUNTS.get(source.kind, 0) and 2 * sizes.total() > len(labels):
        return replace(source, rejection="it has too few values to identify patients")

    patients_by_id = defaultdict(set)
    for name, identifier in source.links:
        if name in patients:
            patients_by_id[identifier].add(patients[name])
    max_patients = 1 if source.kind == IdKind.INFERRED else 2  # one person may have been registered twice
    shared_count = sum(sizes[key] for key, members in patients_by_id.items() if len(members) > max_patients)
    if source.kind > IdKind.PATIENT and 2 * shared_count > sizes.total():
        return replace(source, rejection="different patients share its values")
    return source


def _merge_components(
    components: np.ndarray, indices: dict[str, int], links: list[tuple[str, str]]
) -> np.ndarray:
    """Return `components`, one number per image, after connecting the images that share an ID in `links`."""
    first_image: dict[str, str] = {}
    pairs = [(indices[name], indices[first_image.setdefault(key, name)]) for name, key in links]
    edges = components[np.array(pairs)]
    graph = coo_array((np.ones(len(edges), bool), tuple(edges.T)), shape=(len(components),) * 2)
    return connected_components(graph, directed=False)[1][components]


def _name_groups(samples: list[Sample], components: dict[str, int], sources: list[IdSource]) -> None:
    """Name each component after its most reliable ID, or else by a serial number in path order.

    A serial number is not computed from a private ID, so trying IDs cannot reverse it.
    """
    private_ids = {key for source in sources if source.is_private for _, key in source.links}
    public_ids: dict[int, str] = {}
    prefixes: dict[int, str] = {}
    for source in (source for source in sources if not source.rejection):
        for name, key in sorted(source.links, key=lambda link: link[1]):
            if source.kind >= IdKind.IDENTICAL:
                prefixes.setdefault(components[name], "copies")
            elif key in private_ids:  # a table may repeat a DICOM ID
                prefixes[components[name]] = "patient"
            else:
                public_ids.setdefault(components[name], key)

    used_names = {*public_ids.values(), *private_ids}
    serials = defaultdict[str, Iterator[int]](lambda: count(1))
    assigned: set[str] = set()
    names: dict[int, str] = {}
    for sample in sorted(samples, key=lambda sample: sample.image):
        component = components[sample.image]
        if component not in names and (component in public_ids or component in prefixes):
            name = "" if prefixes.get(component) == "patient" else public_ids.get(component, "")
            if not name or name in assigned:  # patient 7 and lesion 7 are different groups
                prefix = name or prefixes[component]
                candidates = (f"{prefix}-{serial:04}" for serial in serials[prefix])
                name = next(candidate for candidate in candidates if candidate not in used_names)
            names[component] = name
            assigned.add(name)
        sample.group = names.get(component)


def report_groups(samples: list[Sample], sources: list[IdSource]) -> Iterator[Finding]:
    """Report which `sources`, as `merge_groups` returns them, were used, and which `samples` have no ID."""
    accepted = [source for source in sources if not source.rejection]
    # A pattern in a few file names finds copies, but says nothing about the patients of the data set.
    identified = {
        name
        for source in accepted
        if source.kind < IdKind.INFERRED
        or (source.kind == IdKind.INFERRED and 2 * len(source.links) > len(samples))
        for name, _ in source.links
    }
    identified_groups = {sample.group for sample in samples if sample.image in identified}
    names = [sample.image for sample in samples if sample.group not in identified_groups]
    risk = "One patient may be in both training and test, which inflates the metrics."
    fix = "Add a patient column to the label table, or set `data.group_column` or `data.group_pattern`."
    if len(names) == len(samples) > 0:
        yield Finding("no_groups", f"There are no patient or lesion IDs to group images by. {risk} {fix}")
    elif names:
        yield Finding("missing_groups", f"These images have no patient or lesion ID. {risk} {fix}", names)

    used = [
        f"{source.description} ({format_count(dict(source.links), 'image')} in "
        f"{format_count(_count_images(source), 'group')})"
        for source in accepted
    ]
    sentences = [f"Images are grouped by: {'; '.join(used)}."] if used else []
    sentences += [
        f"Not used: {source.description}, because {source.rejection}."
        for source in sources
        if source.rejection
    ]
    if sentences:
        yield Finding("groups", " ".join(sentences), severity="note")


def group_samples(samples: list[Sample]) -> list[list[Sample]]:
    """Return the groups of `samples`, ordered by first path. A sample with no group forms its own."""
    groups: dict[tuple[str | None, str], list[Sample]] = {}
    for sample in sorted(samples, key=lambda sample: sample.image):
        groups.setdefault((sample.group, sample.image if sample.group is None else ""), []).append(sample)
    return list(groups.values())
