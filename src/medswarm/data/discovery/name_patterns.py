"""Identity evidence in the structure of file names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from medswarm.data.discovery.keywords import COHORT_WORDS, DATE, DATE_OR_MONTH
from medswarm.data.discovery.path_index import ParsedPath, make_strict_key

_MIN_IDS = 5  # fewer values of an unnamed field are more likely sites or classes than patients
_MIN_WORD_IDS, _MAX_WORD_ID_SIZE = 10, 20  # IDs without digits: their count and mean image count
_VIEW_WORDS = "left|right|l|r|lt|rt|od|os|ou|le|re|cc|mlo|[lr]cc|[lr]mlo|ap|pa|frontal|lateral|lat"
_VIEW = re.compile(rf"(?:\b(?:{_VIEW_WORDS})|(?<=\d)(?:l|r|od|os|left|right))(?: ?eye)?\b")
_VISIT = re.compile(
    rf"{DATE.pattern}|(19|20)\d\d$|visit|session|ses\b|baseline|follow|year|month|week|day|t\d"
)
_DERIVED = re.compile(
    r"(?:\b|(?<=\d))(?:(?:\w{3,4} )?rf [0-9a-f]{16,}|(?:jpe?g|png|bmp|tiff?) [0-9a-f]{8}|"
    r"aug(?:mented|mentation)?|[hv]?flip(?:ped|h|v|lr|ud)?|mirror(?:ed)?|rot(?:ated?|ation)?|zoom(?:ed)?|"
    r"shift(?:ed)?|shear(?:ed)?|blur(?:red)?|nois[ey]|bright(?:ness)?|elastic|clahe|copy|orig(?:inal)?|"
    r"crop(?:ped)?|patch|tile|frame|slice)(?![a-z])"
)
_COPY_WORD = re.compile(r"(?!crop|patch|tile|frame|slice)")
_FIRST_NUMBER = re.compile(r"(?<!\d)0*[01]\D*$")
_CASE_ID = re.compile(r"\b(case|p) ?(\d+)")
_UNIT_ID = re.compile(
    r"\b(case|video|vid|clip|seq|sequence|slide|wsi|volume|vol|study|series|lesion|exam) ?\d+$"
)
_COHORT_ID = re.compile(rf"\b({'|'.join(sorted(COHORT_WORDS))}) ?\d+$")


@dataclass(slots=True, eq=False)
class _Name:
    path: ParsedPath
    label: str | None
    text: str  # the stem as lowercase fields between spaces, without a leading class or date
    class_prefix: str


def find_name_patterns(
    images: list[ParsedPath], labels: dict[str, str]
) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """Yield the description and (image, ID) pairs of each pattern that repeats an ID in file names."""
    names = _parse_names(images, labels)
    for description, ids in (
        ("the leading ID in file names", _find_leading_ids(names)),
        ("case numbers in file names", _find_case_ids(names)),
        ("file names that differ only in side or view", _find_view_ids(names)),
        ("file names of frames, patches or augmented copies", _find_derived_ids(names)),
    ):
        links = _qualify_ids(ids)
        if len({key for _, key in links}) < len(links):
            yield description, links
    if links := _find_equal_stems(images, labels):
        yield "equal file names in several formats or views", links


def _parse_names(images: list[ParsedPath], labels: dict[str, str]) -> list[_Name]:
    def join_fields(text: str) -> str:
        return " ".join(re.findall(r"[^\W_]+", text.casefold()))

    names = []
    for image in images:
        label = labels.get(image.name)
        text = join_fields(DATE.sub(lambda match: re.sub(r"\D", "", match[0]), image.stem))
        prefix = f"{join_fields(label or '')} "
        names.append(_Name(image, label, text, prefix if text.startswith(prefix) else ""))
    # A numeric label is a prefix only if that is systematic: `1_left` of grade 1 is patient 1.
    is_systematic = sum(bool(name.class_prefix) for name in names) >= 0.9 * len(names)
    for name in names:
        if name.class_prefix[:1].isdigit() and not is_systematic:
            name.class_prefix = ""
        name.text = name.text.removeprefix(name.class_prefix)
    return names


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _find_leading_ids(names: list[_Name]) -> dict[_Name, str]:
    """Find IDs as in `CNV-9000001-2` or `00000020_001`: the shortest prefix whose last field is no date or
    site, takes many values, and is followed by another field."""
    prefixes: dict[_Name, list[tuple[str, str]]] = {}  # candidates, each after its parent prefix
    siblings: dict[str, Counter[str]] = defaultdict(Counter)
    for name in names:
        fields = [field for field in name.text.split()[:-1] if not DATE.fullmatch(field)]
        prefixes[name] = []
        for index, field in enumerate(fields):
            parent, prefix = " ".join(fields[:index]), " ".join(fields[: index + 1])
            if not (_COHORT_ID.search(prefix) or DATE_OR_MONTH.fullmatch(prefix.replace(" ", "-"))):
                prefixes[name].append((parent, prefix))
                siblings[parent][field] += 1
    sizes = Counter(prefix for pairs in prefixes.values() for _, prefix in pairs)

    has_word_ids = {
        parent: len(fields) >= _MIN_WORD_IDS and fields.total() <= _MAX_WORD_ID_SIZE * len(fields)
        for parent, fields in siblings.items()
    }

    def is_id(parent: str, prefix: str) -> bool:
        if not _has_digit(prefix.removeprefix(parent)):
            return has_word_ids[parent]
        is_varied = len(siblings[parent]) >= _MIN_IDS or _MIN_IDS * sizes[prefix] <= len(names)
        return is_varied or bool(_UNIT_ID.search(prefix))

    ids = {}
    for name, pairs in prefixes.items():
        if key := next((prefix for parent, prefix in pairs if is_id(parent, prefix)), None):
            ids[name] = key
    # In `1_benign` and `1_malignant`, the number is a counter within the class that follows it.
    endings = {(name.text.removeprefix(key), name.label) for name, key in ids.items()}
    is_class_suffix = len(endings) == len(dict(endings)) == len({label for _, label in endings})
    if is_class_suffix and any(map(_FIRST_NUMBER.search, ids.values())):
        return {}
    counts = Counter(ids.values())
    repeated_count = sum(size for size in counts.values() if size > 1)
    is_plausible = len(counts) >= _MIN_IDS and 4 * len(ids) >= len(names) and 20 * repeated_count >= len(ids)
    return ids if is_plausible else {name: key for name, key in ids.items() if _UNIT_ID.search(key)}


def _find_case_ids(names: list[_Name]) -> dict[_Name, str]:
    """Find IDs anywhere in a name, as in `img0417_P12`. A few values may be stains, such as p53."""
    ids = {name: match[1] + match[2] for name in names if (match := _CASE_ID.search(name.text))}
    return ids if len(set(ids.values())) >= _MIN_IDS else {}


def _find_view_ids(names: list[_Name]) -> dict[_Name, str]:
    """Find IDs as in `10_left`, `OD_10` or `Image_01L`."""
    ids = {name: " ".join(_VIEW.sub("", name.text).split()) for name in names if _VIEW.search(name.text)}
    return {name: key for name, key in ids.items() if key}


def _find_derived_ids(names: list[_Name]) -> dict[_Name, str]:
    """Find the source image or video of names such as `scan1_flip`, `aug_scan1` or `clipA_frame12`."""
    ids, copies = {}, set()
    for name in names:
        if match := _DERIVED.search(name.text):
            prefix = " ".join(
                field for field in name.text[: match.start()].split() if not DATE.fullmatch(field)
            )
            is_copy = bool(_COPY_WORD.match(match[0]))
            if is_copy and not _has_digit(prefix) and not re.search(r"[0-9a-f]{8}", match[0]):
                # The marker precedes the name of the source, as in `aug1_scan7` or `flipped_7`.
                source = re.sub(r"^\d+ |^ ", "", name.text[match.end() :])
                prefix = source if not prefix and _has_digit(source) else prefix
            ids[name] = prefix
            copies.update([prefix] if is_copy else [])
    # Without a number, a prefix such as `axial` is an ID only if there are many of them.
    are_words_ids = len({key for key in ids.values() if not _has_digit(key)}) >= _MIN_IDS
    ids = {name: key for name, key in ids.items() if key and (_has_digit(key) or are_words_ids)}
    ids = {name: key for name, key in ids.items() if not _COHORT_ID.search(key)}
    keys = set(ids.values())
    ids |= {name: name.text for name in names if name.text in keys}
    # A copy has the label of its source, whereas the frames of one video may differ in theirs.
    return {name: f"{name.label} {key}" if name.label and key in copies else key for name, key in ids.items()}


def _qualify_ids(ids: dict[_Name, str]) -> list[tuple[str, str]]:
    """Return (image, ID) pairs. IDs include the split, class or directory if numbering restarts in each."""
    contexts = {
        name: (
            name.path.split or "",
            name.class_prefix.strip(),
            "/".join(
                key
                for key in reversed(name.path.directory_keys)
                if not (_VISIT.match(key) or _VIEW.fullmatch(key))
            ),
        )
        for name in ids
    }
    by_text = defaultdict(list)
    for name in ids:
        by_text[name.text].append(name)
    # Equal names in two contexts show a restart if they are the first ones, or if most names repeat.
    collisions = [names for names in by_text.values() if len(names) > 1]
    if 2 * sum(map(len, collisions)) <= len(ids):
        collisions = [names for names in collisions if _FIRST_NUMBER.search(ids[names[0]])]
    varying = [
        i for i in range(3) if any(len({contexts[name][i] for name in names}) > 1 for names in collisions)
    ]
    return [
        (name.path.name, "/".join(filter(None, [*(contexts[name][i] for i in varying), key])))
        for name, key in ids.items()
    ]


def _find_equal_stems(images: list[ParsedPath], labels: dict[str, str]) -> list[tuple[str, str]]:
    """Link `PNG/1.png` with `TIF/1.tif`, and `left/1.png` with `right/1.png`, if most images pair up so."""
    by_key = defaultdict(list)
    for image in images:
        label = make_strict_key(labels.get(image.name, ""))
        directories = [
            key for key in reversed(image.directory_keys) if key == label or not _VIEW.fullmatch(key)
        ]
        by_key["/".join(filter(None, [image.split, *directories, make_strict_key(image.stem)]))].append(image)
    links = [
        (image.name, key)
        for key, paths in by_key.items()
        if len({(path.suffix, *path.directory_keys) for path in paths}) > 1
        for image in paths
    ]
    return links if 2 * len(links) > len(images) else []
