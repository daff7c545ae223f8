"""Parsed paths, and lookup of the image that a mask or a table row refers to."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from medswarm.data.discovery import keywords
from medswarm.data.sample import Split
from medswarm.utils.text import normalize_integer, normalize_label

_STOPWORDS = keywords.STOPWORDS | keywords.MASK_WORDS
_LEADING_ZEROS = re.compile(r"(?<!\d)0+(?=\d)")
_PATIENT_PREFIX = re.compile(r"^(patient|subject|case|sub|pat|pt|p)[ -]?(?=\d)")


@dataclass(slots=True, eq=False)
class ParsedPath:
    name: str  # the full path inside the data set
    directories: tuple[str, ...]  # below the root that all images share
    stem: str
    suffix: str  # lowercase; empty unless it denotes an image format
    split: Split | None

    @classmethod
    def from_name(cls, name: str, root: Sequence[str] = ()) -> Self:
        """Parse the path `name`, omitting the leading directories that it shares with `root`."""
        *directories, file_name = name.replace("\\", "/").split("/")
        directories = directories[len(find_common_prefix([directories, root])) :]
        stem, dot, suffix = file_name.rpartition(".")
        if not dot or suffix.lower() not in keywords.IMAGE_SUFFIXES:
            stem, suffix = file_name, ""
        split = next(filter(None, map(keywords.parse_split, reversed(directories))), None)
        return cls(name, tuple(directories), stem, suffix.lower(), split)

    @property
    def directory_keys(self) -> list[str]:
        """Directory names without stopwords, innermost first: `benign_masks` gives `benign`."""
        keys = (keywords.strip_stopwords(directory, _STOPWORDS) for directory in reversed(self.directories))
        return [make_strict_key(key) for key in keys if key]

    def subtract_directories(self, other: Self) -> list[str]:
        """Return the directories of this path that `other` lacks."""
        return [directory for directory in self.directories if directory not in other.directories]


def find_common_prefix(paths: Sequence[Sequence[str]]) -> tuple[str, ...]:
    first, last = min(paths, key=tuple, default=()), max(paths, key=tuple, default=())
    length = next((i for i, pair in enumerate(zip(first, last, strict=False)) if pair[0] != pair[1]), None)
    return tuple(first[:length][: len(last)])


def make_strict_key(stem: str) -> str:
    """Return a lookup key for `stem` that ignores case, spacing and leading zeros."""
    return _LEADING_ZEROS.sub("", normalize_label(normalize_integer(stem)))


def make_loose_key(stem: str) -> str:
    """Return a lookup key for `stem` that also ignores stopwords and nnU-Net's first channel, `_0000`.

    `img_007` and `mask7` have equal keys, as do DRIVE's `21_training` and `21_manual1`.
    """
    words = keywords.split_words(re.sub(r"(?<=\d.manual)\d$|(?<=\d)_0000$", "", normalize_integer(stem)))
    words = tuple(word for word in words if word not in _STOPWORDS and word not in keywords.SPLIT_WORDS)
    return make_strict_key(" ".join(words))


class StemIndex:
    """Images by the key of their stem. Other features of the path resolve equal keys."""

    def __init__(self, images: Iterable[ParsedPath], make_key: Callable[[str], str]) -> None:
        self.make_key = make_key
        self.by_key: dict[str, list[ParsedPath]] = defaultdict(list)
        for image in images:
            self.by_key[make_key(image.stem)].append(image)
        self._by_feature: dict[tuple[str, object], set[ParsedPath]] = defaultdict(set)
        self._directory_keys: set[str] = set()
        for key, same_key_images in self.by_key.items():
            for image in same_key_images if len(same_key_images) > 1 else ():
                self._directory_keys.update(image.directory_keys)
                for feature in _list_features(image):
                    self._by_feature[key, feature].add(image)

    def find_matches(self, query: ParsedPath) -> list[ParsedPath]:
        """Return no image, the one that `query` refers to, or two of those that match it equally well."""
        key = self.make_key(query.stem)
        matches = self.by_key.get(key, [])
        if len(matches) > 1:
            best: set[ParsedPath] | None = None
            for feature in _list_features(query):
                if 0 < len(subset := self._by_feature.get((key, feature), set())) < len(matches):
                    best = subset if best is None else (best & subset or best)
            if best and len(best) <= 8:  # sorting a large set for each query would take quadratic time
                matches = sorted(best, key=lambda image: image.name)
        return [image for image in matches[:2] if not self._contradicts_query(image, query)]

    def _contradicts_query(self, image: ParsedPath, query: ParsedPath) -> bool:
        """If stems repeat, `test/1.png` must not substitute for a missing `train/1.png`."""
        if not self._by_feature:
            return False
        if query.split and image.split and query.split != image.split:
            return True
        return bool(self._directory_keys.intersection(query.directory_keys).difference(image.directory_keys))


def _list_features(path: ParsedPath) -> list[object]:
    """Return the features of `path`, the most specific first."""
    keys = path.directory_keys
    directories = [("directory", directory.casefold()) for directory in reversed(path.directories)]
    return [
        ("stem", path.stem),
        ("keys", *keys),
        *keys,
        ("split", path.split),
        *directories,
        ("suffix", path.suffix),
    ]


@dataclass
class ImageIndex:
    """Lazily built lookups over the images of a data set."""

    paths: list[ParsedPath]

    @cached_property
    def strict(self) -> StemIndex:
        return StemIndex(self.paths, make_strict_key)

    @cached_property
    def loose(self) -> StemIndex:
        return StemIndex(self.paths, make_loose_key)

    @cached_property
    def by_patient(self) -> dict[str, list[ParsedPath]]:
        """Images by each directory name and each stem prefix, because either may be a patient ID."""
        images = defaultdict(list)
        for image in self.paths:
            prefixes = [image.stem[: match.start()] for match in re.finditer(r"[-_ .]|$", image.stem)][:6]
            is_slice = image.stem.isdigit() and image.directory_keys  # as in P1/2.png
            keys = set(map(make_strict_key, (*image.directories, *([] if is_slice else prefixes))))
            for key in keys | {_PATIENT_PREFIX.sub("", key) for key in keys}:
                images[key].append(image)
        return images
