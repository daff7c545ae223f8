"""Keywords in the names of directories, files and columns."""

import re
import unicodedata
from functools import lru_cache

from medswarm.data.sample import Split


def make_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


IMAGE_SUFFIXES = make_word_set(
    "jpg jpeg jpe jfif mpo jp2 j2k j2c jpc jpf jpx png apng bmp dib tif tiff btf tf8 webp gif pbm pgm ppm "
    "pnm pfm dcm dic dicom ima"
)
SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(make_word_set("train training trainset traindata trainval trn"), "train"),
    **dict.fromkeys(make_word_set("val valid validation validate validating valset dev tuning"), "val"),
    **dict.fromkeys(make_word_set("test testing testset testdata holdout heldout tst"), "test"),
}
# Alone, these may also be classes, such as tricuspid regurgitation and stenosis.
SPLIT_ABBREVIATIONS: dict[str, Split] = {"tr": "train", "ts": "test"}
EVAL_NAMES = (("eval",), ("evaluation",))
# These always denote a mask. The other MASK_WORDS may name a class, so they count only if the files pair up.
DEFINITE_MASK_WORDS = make_word_set(
    "mask masks segmentation segmentations segmentationclass groundtruth groundtruths gt"
)
MASK_WORDS = DEFINITE_MASK_WORDS | make_word_set(
    "seg segs segm segmented label labels lbl annotation annotations anno ann manual truth ground "
    "lesion roi target targets"
)
IMAGE_WORDS = make_word_set(
    "image images img imgs photo photos picture pictures pics scan scans slice slices frames input inputs "
    "original originals raw dermoscopic jpg jpeg png bmp tif tiff webp dicom dcm"
)
STOPWORDS = IMAGE_WORDS | make_word_set("data dataset set files folder part batch base fold task resized")
PATIENT_WORDS = make_word_set("patient subject participant person pid mrn")
GROUP_WORDS = PATIENT_WORDS | make_word_set("case study lesion group")
# A number after one of these denotes many patients.
COHORT_WORDS = make_word_set(
    "site center centre hospital clinic institution scanner device camera cohort batch part fold set dataset "
    "source class grade stage type label level year week day version v train test val"
)
_YEAR, _MONTH, _DAY = r"(?:19[89]|20[0-3])\d", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_MONTH_NAME = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = re.compile(
    rf"(?<!\d)(?:{_YEAR}[-_.]?{_MONTH}[-_.]?{_DAY}|{_DAY}[-_.]?{_DAY}[-_.]?{_YEAR}|"
    rf"{_DAY}[-_ ]?{_MONTH_NAME}[-_ ]?{_YEAR})(?!\d)",
    re.I,
)
YEAR = re.compile(rf"\D*{_YEAR}")
DATE_OR_MONTH = re.compile(rf"{DATE.pattern}|{_YEAR}[-_.]{_MONTH}|{_MONTH_NAME}[-_ ]?{_YEAR}", re.I)

_WORD = re.compile(r"\d+|[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*")


def strip_last_word(stem: str) -> str:
    return re.sub(r"[-_ .][^\W\d_]+$", "", stem)


@lru_cache(4096)
def split_words(text: str) -> tuple[str, ...]:
    """Split `text` into lowercase words and numbers, at punctuation and case changes."""
    return tuple(word.lower() for word in _WORD.findall(unicodedata.normalize("NFKC", text)))


@lru_cache(4096)
def parse_split(text: str, expects_split: bool = False) -> Split | None:
    """Return the split that `text` names: "train" for `train_val`, and None for `train_test_split`.

    An abbreviation counts in `imagesTr` or `tr_benign`, but in `TR` or `TR severe` only if `expects_split`.
    """
    words = split_words(text)
    others = set(words) - SPLIT_ABBREVIATIONS.keys()
    is_abbreviated = bool(others) and (others <= STOPWORDS | MASK_WORDS or not re.search("T[RS]", text))
    vocabulary = SPLIT_WORDS | SPLIT_ABBREVIATIONS if expects_split or is_abbreviated else SPLIT_WORDS
    splits = {vocabulary[word] for word in words if word in vocabulary}
    if not splits:
        return "test" if words in EVAL_NAMES else SPLIT_WORDS.get("".join(words))
    return "train" if splits == {"train", "val"} else splits.pop() if len(splits) == 1 else None


@lru_cache(4096)
def strip_stopwords(name: str, stopwords: frozenset[str] = STOPWORDS) -> str:
    """Remove split words, `stopwords` and their numbers: `benign_images_part_1` gives `benign`."""
    spans, follows_stopword, has_split = [], False, bool(parse_split(name))
    for match in _WORD.finditer(name):
        word = match[0].lower()
        is_stopword = word in stopwords or word in SPLIT_WORDS or (word in SPLIT_ABBREVIATIONS and has_split)
        if is_stopword or (follows_stopword and word.isdigit()):
            spans.append(match.span())
        follows_stopword = is_stopword
    if not spans:
        return "" if has_split else name
    for start, end in reversed(spans):
        name = name[:start] + name[end:]
    return re.sub(r"^\w\.\s", "", name).strip(" _-.()")  # a list marker, as in "a. Training Set"
