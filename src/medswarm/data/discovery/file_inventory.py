"""Classifying the files of a data set as images, tables or neither."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from posixpath import basename, splitext

from medswarm.config.data import DataParams, to_list
from medswarm.data.discovery.keywords import IMAGE_SUFFIXES
from medswarm.data.discovery.known_datasets import AUXILIARY_FILES, OTHER_TASK_DIRECTORIES
from medswarm.data.discovery.messages import create_error
from medswarm.data.discovery.path_index import ParsedPath, find_common_prefix
from medswarm.data.io.file_source import EXTERNAL_PREFIX, FileSource
from medswarm.data.sample import Finding
from medswarm.errors import UserError
from medswarm.utils.text import format_count, format_truncated_list

TABLE_SUFFIXES = ("csv", "tsv", "tab", "txt", "xlsx", "xlsm", "xls")
_UNSUPPORTED = re.compile(
    r"\.(nii|nii\.gz|mh[ad]|nrrd|svs|ndpi|mrxs|czi|nd2|dng|heic|heif|avif|jxl|jls|npy|h5|mat|rar|7z|ods|numbers)$",
    re.I,
)
_DOCUMENT = re.compile(r"read_?me|licen[cs]e|attribution|citation|change_?log|^notes?\b|submission", re.I)
_IMAGE_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|II[*+]\0|MM\0[*+]|\0{3}\x0cjP  |\xff\x4f\xff\x51|"
    rb"GIF8[79]a|RIFF.{4}WEBP|BM.{4}\0{4}",
    re.S,
)


@dataclass
class Inventory:
    root: tuple[str, ...]  # the common leading directories, which differ between an archive and its extract
    image_files: list[ParsedPath]  # images and masks
    tables: list[str]
    configured: dict[str, set[str]]  # the files that `data.images`, `data.labels` and `data.masks` select
    skipped: dict[str, str]  # the reason, by file


def classify_files(files: FileSource, params: DataParams, findings: list[Finding]) -> Inventory:
    """Classify `files` by name, or by content if there is no extension. Append problems to `findings`."""
    configured = {key: _resolve_param(files, params, key, findings) for key in ("images", "labels", "masks")}
    skipped = {
        name: "auxiliary files of a published data set"
        for name in files.names
        if AUXILIARY_FILES.search(name)
    }
    for main_task, other_tasks in OTHER_TASK_DIRECTORIES.items():
        if not params.images and any(f"{main_task}/" in name for name in files.names):
            reason = f"part of another task than {main_task}; `data.images` selects them"
            skipped |= {name: reason for task in other_tasks for name in files.names if f"{task}/" in name}
    skipped |= {
        name: "matched by `data.ignore`"
        for pattern in to_list(params.ignore)
        for name in files.match_names(pattern)
    }
    names = [name for name in files.names if name not in skipped]

    images = dict.fromkeys(name for name in names if _is_image(files, name))
    root = find_common_prefix(
        [name.split("/")[:-1] for name in images if not name.startswith(EXTERNAL_PREFIX)]
    )
    paths = [ParsedPath.from_name(name, root) for name in images]
    stems = {path.stem for path in paths}
    tables = [
        name
        for name in names
        if name not in images and (_is_table(name, stems) or configured["labels"] == {name})
    ]
    if configured["labels"] and configured["labels"].isdisjoint(tables):
        message = f"data.labels: {params.labels} contains no table. Specify a CSV, TSV, text or Excel file."
        findings.append(create_error("params", message))
    if unsupported := [name for name in names if _UNSUPPORTED.search(name)]:
        message = (
            f"Cannot read {format_count(unsupported, 'file')}: {format_truncated_list(unsupported)}. "
            "Save images as 2D PNG, TIFF or DICOM, tables as CSV, and archives as zip."
        )
        findings.append(Finding("unsupported", message, unsupported))
    return Inventory(root, paths, tables, configured, skipped)


def report_unused_files(files: FileSource, inventory: Inventory, accounted: set[str]) -> Iterator[Finding]:
    """List every file that is not in `accounted`, in one finding per reason."""
    reasons = dict.fromkeys(files.names, "not an image or a label table in a supported format")
    reasons |= dict.fromkeys(inventory.tables, "tables or notes that refer to no image")
    not_selected = "not selected by `data.images`, `data.masks` or `data.mask_suffix`"
    reasons |= {path.name: not_selected for path in inventory.image_files} | inventory.skipped
    by_reason = defaultdict(list)
    for name, reason in reasons.items():
        if name not in accounted:
            by_reason[reason].append(name)
    for reason, names in by_reason.items():
        yield Finding("unused_files", f"Skipped {format_count(names, 'file')}: {reason}.", names, "note")


def _resolve_param(files: FileSource, params: DataParams, key: str, findings: list[Finding]) -> set[str]:
    names = set()
    for pattern in to_list(getattr(params, key)):
        if not (matches := files.match_names(pattern)):
            message = f"data.{key}: no file matches {pattern}. Specify a path inside the data set"
            findings.append(create_error("params", message + ("." if key == "images" else " or on disk.")))
        names.update(matches)
    return names


def _get_suffix(name: str) -> str:
    suffix = splitext(name)[1][1:].lower()
    return "" if suffix.isdigit() or len(suffix) > 7 else suffix  # scanners name files by a dotted UID


def _is_image(files: FileSource, name: str) -> bool:
    suffix = _get_suffix(name)
    if suffix in IMAGE_SUFFIXES or suffix in (*TABLE_SUFFIXES, "json", "xml", "bak"):
        return suffix in IMAGE_SUFFIXES
    try:
        header = files.read_bytes(name, 132)
    except UserError:  # such as a broken link, whose name does not suggest an image
        return False
    # DICOM files have arbitrary extensions, whereas a TIFF named .svs or .dng is a different format.
    is_dicom = header[128:] == b"DICM" and basename(name).upper() != "DICOMDIR"
    return is_dicom or (not suffix and bool(_IMAGE_SIGNATURE.match(header)))


def _is_table(name: str, image_stems: set[str]) -> bool:
    stem, suffix = splitext(basename(name))[0], _get_suffix(name)
    if _DOCUMENT.search(stem) or stem in image_stems:  # the second holds one image's caption or boxes
        return False
    return suffix in TABLE_SUFFIXES or (not suffix and bool(re.search("metadata|label", stem, re.I)))
