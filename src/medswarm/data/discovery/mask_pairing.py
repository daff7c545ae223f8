"""Distinguishing masks from images, and pairing them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from posixpath import basename, dirname

from medswarm.config.data import DataParams, to_list
from medswarm.data.discovery.file_inventory import Inventory
from medswarm.data.discovery.keywords import (
    DEFINITE_MASK_WORDS,
    IMAGE_WORDS,
    MASK_WORDS,
    split_words,
    strip_last_word,
    strip_stopwords,
)
from medswarm.data.discovery.messages import create_error, format_config_hint
from medswarm.data.discovery.path_index import ImageIndex, ParsedPath
from medswarm.data.sample import Finding
from medswarm.utils.text import format_count, format_truncated_list

_ANY_WORD, _DEFINITE_WORD = ("|".join(sorted(words)) for words in (MASK_WORDS, DEFINITE_MASK_WORDS))
# `x_mask`, `x-ground-truth`, `x1Mask`, `x_mask_2`; and `mask_x`, `mask1`
_MASK_SUFFIX = re.compile(rf"(.*?)((?:(?:^|[-_ .]+|(?<=\d))(?:{_ANY_WORD}))+)([-_ ]?\d)?", re.I)
_MASK_PREFIX = re.compile(rf"({_DEFINITE_WORD}|seg|label)(?:[-_ .]+|(?=\d))(.+)", re.I)
_ROLE = "observer|obs|rater|reader|expert|annotator|grader|radiologist|manual"
# `x_1stHO`, `x_rater2`, `x_expert_B_mask`
_OBSERVER = re.compile(
    rf"[-_ .](\d(?:st|nd|rd|th)[-_ ]?(?:ho|{_ROLE})|(?:{_ROLE})[-_ ]?(?:\d+|[a-h]))(?![^\W_])", re.I
)


@dataclass(slots=True)
class MaskCandidate:
    path: ParsedPath
    image_stem: str  # the expected stem of its image
    directory: str = ""  # the directory and the affix that mark it as a mask
    affix: str = ""
    observer: str = ""


type CandidatesByMarker = dict[tuple[str, str], list[MaskCandidate]]  # by directory and affix


def pair_masks(
    inventory: Inventory, params: DataParams, findings: list[Finding]
) -> tuple[ImageIndex, dict[str, list[str]]]:
    """Return the images of `inventory`, and the mask paths by image path. Append problems to `findings`."""

    def may_be_image(path: ParsedPath) -> bool:
        return not params.images or path.name in inventory.configured["images"]

    by_marker: CandidatesByMarker = defaultdict(list)
    paths = []
    for path in inventory.image_files:
        candidate = _parse_candidate(path, params.mask_suffix)
        in_masks = path.name in inventory.configured["masks"]
        has_suffix = candidate.affix == params.mask_suffix
        if (in_masks or not params.masks) and (has_suffix if params.mask_suffix else in_masks):
            by_marker["", ""].append(candidate)
        elif candidate.affix or (candidate.directory and path.name not in inventory.configured["images"]):
            by_marker[strip_stopwords(candidate.directory), candidate.affix].append(candidate)
        elif may_be_image(path):
            paths.append(path)
    if params.mask_suffix and ("", "") not in by_marker:
        message = f"data.mask_suffix: no file name ends in {params.mask_suffix}. Correct or remove it."
        findings.append(create_error("params", message))

    images = ImageIndex(paths or _pop_likely_images(by_marker))
    masks, rejected = [], []
    for marker, candidates in by_marker.items():
        is_definite = marker == ("", "") or _has_definite_word(" ".join(marker))
        if is_definite or 2 * sum(bool(_find_images(mask, images)) for mask in candidates) >= len(candidates):
            masks += candidates
        else:
            rejected += [candidate.path for candidate in candidates if may_be_image(candidate.path)]
    if rejected:
        images = ImageIndex(sorted(images.paths + rejected, key=lambda path: path.name))
    if params.masks or params.mask_suffix:
        masks = by_marker["", ""]
    return images, _assign_masks(masks, images, params, findings)


def _has_definite_word(text: str) -> bool:
    return not DEFINITE_MASK_WORDS.isdisjoint(split_words(text))


def _parse_candidate(path: ParsedPath, suffix: str | None) -> MaskCandidate:
    directory = ""
    for name in path.directories:  # the innermost directory that names images or masks decides
        if MASK_WORDS.intersection(split_words(name)) - {"lesion", "ground"} or "mask" in name.lower():
            directory = name
        elif IMAGE_WORDS.intersection(split_words(name)) and {"mask", "masks"}.isdisjoint(
            split_words(directory)
        ):
            directory = ""
    for text in (path.stem, basename(path.name)):
        if suffix and text.lower().endswith(suffix.lower()):
            return MaskCandidate(path, text[: -len(suffix)], directory, suffix)
    if match := _OBSERVER.search(path.stem):
        candidate = _parse_candidate(replace(path, stem=_OBSERVER.sub("", path.stem)), None)
        return replace(
            candidate, path=path, affix=candidate.affix or match[0].lower(), observer=match[1].lower()
        )
    if match := _MASK_SUFFIX.fullmatch(path.stem):
        stem = ParsedPath.from_name(match[1] or (match[3] or "").strip("-_ ")).stem  # also `x.jpg_mask.png`
        return MaskCandidate(path, stem, directory, match[2].lower())
    if match := _MASK_PREFIX.fullmatch(path.stem):
        return MaskCandidate(path, match[2], directory, match[1].lower())
    return MaskCandidate(path, ParsedPath.from_name(path.stem).stem if directory else path.stem, directory)


def _pop_likely_images(by_marker: CandidatesByMarker) -> list[ParsedPath]:
    """If every file has a mask word, some have it by chance: `a_lesion.jpg` with `a_lesion_mask.png`."""
    weak_affix = [marker for marker in by_marker if any(marker) and not _has_definite_word(marker[1])]
    weak_directory = [marker for marker in weak_affix if not _has_definite_word(marker[0])]
    return [candidate.path for marker in weak_directory or weak_affix for candidate in by_marker.pop(marker)]


def _find_images(mask: MaskCandidate, images: ImageIndex) -> list[ParsedPath]:
    for stem in (mask.image_stem, strip_last_word(mask.path.stem)):
        if matches := images.strict.find_matches(replace(mask.path, stem=stem, suffix="")):
            return matches
    return images.loose.find_matches(replace(mask.path, suffix=""))


def _assign_masks(
    masks: list[MaskCandidate], images: ImageIndex, params: DataParams, findings: list[Finding]
) -> dict[str, list[str]]:
    by_image: dict[ParsedPath, list[MaskCandidate]] = defaultdict(list)
    unpaired, ambiguous = [], {}
    for mask in masks:
        matches = _find_images(mask, images)
        if len(matches) == 1:
            by_image[matches[0]].append(mask)
        elif matches:
            ambiguous[mask.path.name] = matches
        else:
            unpaired.append(mask.path.name)

    pairs, conflicts, other_observers = {}, [], []
    for image, candidates in by_image.items():
        first, *others = sorted(
            candidates, key=lambda mask: (mask.image_stem != image.stem, len(mask.path.stem), mask.observer)
        )
        pairs[image.name] = [first.path.name]
        for other in others:
            is_sibling = dirname(other.path.name) == dirname(first.path.name)
            if first.observer and other.observer not in ("", first.observer):
                other_observers.append(other)
            elif other.affix != first.affix if is_sibling else len(to_list(params.masks)) < 2:
                conflicts.append((image, first, other))
            elif is_sibling and other.image_stem != first.image_stem:
                unpaired.append(other.path.name)
            else:
                pairs[image.name].append(other.path.name)
    if conflicts:
        image, first, other = conflicts[0]
        message = (
            f"Several masks match {format_count({conflict[0] for conflict in conflicts}, 'image')}: "
            f"{image.name} has {first.path.name} and {other.path.name}. "
            + format_config_hint(_make_mask_option(first, other), _make_mask_option(other, first))
            + " A list of two mask directories merges their masks."
        )
        findings.append(create_error("ambiguous_masks", message, [mask.path.name for *_, mask in conflicts]))
    if ambiguous:
        name, (image, other_image) = next(iter(ambiguous.items()))
        message = (
            f"Several images match {format_count(ambiguous, 'mask')}: {name} matches {image.name} and "
            f"{other_image.name}. Give masks the same subdirectories as their images, or remove one image."
        )
        findings.append(create_error("ambiguous_masks", message, ambiguous))
    if other_observers:
        mask = other_observers[0]
        message = (
            f"The first observer's masks are used, and {format_count(other_observers, 'mask')} by others, "
            f"such as {mask.path.name}, are not. To use those instead: "
            + format_config_hint(("mask_suffix", mask.path.stem.removeprefix(mask.image_stem)))
        )
        findings.append(
            Finding("unused_files", message, [mask.path.name for mask in other_observers], "note")
        )
    if extra := [name for names in pairs.values() for name in names[1:]]:
        message = (
            f"Merged {format_count(extra, 'additional mask')}: {format_truncated_list(extra)}. "
            "If they are other annotations of the same object, list them in `data.ignore`."
        )
        findings.append(Finding("extra_mask", message, extra))
    if unpaired and not params.images:
        message = f"No image for {format_count(unpaired, 'mask')}: {format_truncated_list(unpaired)}."
        findings.append(Finding("unpaired_mask", f"{message} Name each mask after its image.", unpaired))
    return pairs


def _make_mask_option(selected: MaskCandidate, other: MaskCandidate) -> tuple[str, str]:
    """Return the params key and value that select masks like `selected` and not like `other`."""
    directories = selected.path.subtract_directories(other.path)
    return ("masks", directories[-1]) if directories else ("mask_suffix", selected.affix)


def check_unmarked_masks(images: list[ParsedPath], has_labels: bool) -> Iterator[Finding]:
    """Report if about half of `images` are named after the other half, without any mask keyword."""
    by_directory: dict[tuple[str, str], ParsedPath] = {}
    by_split: dict[tuple[str | None, str], ParsedPath] = {}
    for path in sorted(
        images, key=lambda path: (not _names_images(path.directories[-1:]), path.suffix in ("png", "gif"))
    ):
        by_directory.setdefault((dirname(path.name), path.stem), path)
        by_split.setdefault((path.split, path.stem), path)

    pairs_by_option: dict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    for path in images:
        directory, base_stem = dirname(path.name), strip_last_word(path.stem)
        if (image := by_directory[directory, path.stem]) is not path:
            pairs_by_option["mask_suffix", f".{path.suffix}"].append((image.name, path.name))
        elif (image := by_directory.get((directory, base_stem), path)) is not path:
            pairs_by_option["mask_suffix", path.stem[len(base_stem) :]].append((image.name, path.name))
        elif (image := by_split[path.split, path.stem]) is not path:
            # Class directories often number their files alike, so equal stems alone are no evidence.
            own = path.subtract_directories(image)
            if own and _names_images(image.subtract_directories(path)) and not _names_images(own):
                pairs_by_option["masks", own[-1]].append((image.name, path.name))

    for (key, value), pairs in sorted(pairs_by_option.items(), key=lambda item: -len(item[1]))[:1]:
        if 3 * len(pairs) > len(images):
            pattern = value if key == "masks" else f"*{value}" + ("" if value.startswith(".") else ".*")
            message = (
                f"{len(pairs):,} files are named after others, as {pairs[0][1]} is after {pairs[0][0]}. "
                "They may be masks, duplicates or independent images. "
                + format_config_hint((key, value), ("ignore", pattern), ("images", "."))
            )
            is_error = key == "masks" or not has_labels
            yield Finding(
                "ambiguous_masks", message, [name for _, name in pairs], "error" if is_error else "warning"
            )


def _names_images(directories: Sequence[str]) -> bool:
    return any(IMAGE_WORDS.issuperset(split_words(directory)) for directory in directories)
