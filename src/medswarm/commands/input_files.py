"""Finding the images in the files, directories and archives passed to `predict`."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from medswarm.config.data import DataParams
from medswarm.data.discovery.file_inventory import TABLE_SUFFIXES, classify_files
from medswarm.data.discovery.mask_pairing import pair_masks
from medswarm.data.io.archives import is_system_file
from medswarm.data.io.file_source import FileSource, escape_name, open_file_source
from medswarm.data.sample import Finding
from medswarm.errors import UserError
from medswarm.inference.writers import MASK_DIRECTORY, OVERLAY_DIRECTORY, PREDICTIONS_FILE

Reader = Callable[[], bytes]
_PREDICTIONS_HEADER = re.compile(rb'image,label,("?p_|error)')
_NON_IMAGE_SUFFIXES = (*TABLE_SUFFIXES, "json", "md", "xml", "yaml", "yml", "pdf", "html")


@dataclass(frozen=True)
class InputFiles:
    images: dict[str, Reader]  # by path inside the input, prefixed by the input's path on a collision
    notes: list[str]  # about skipped files


@contextmanager
def open_inputs(paths: Sequence[Path]) -> Iterator[InputFiles]:
    """Open `paths` and list their images, excluding masks and the outputs of earlier predictions."""
    with ExitStack() as stack:
        entries: dict[str, tuple[str, str, Reader]] = {}
        notes: list[str] = []
        for path in paths:
            files = stack.enter_context(open_file_source(path))
            is_single_file = not path.is_dir() and files.names == [escape_name(path.name)]
            root = path.parent if is_single_file else path
            resolved, display_path = root.resolve(), escape_name(root.as_posix())
            for name in filter(_may_be_image, files.names) if is_single_file else _list_images(files, notes):
                # A file that is in several inputs is predicted once.
                entry = name, PurePosixPath(display_path, name).as_posix(), partial(files.read_bytes, name)
                entries.setdefault(os.fspath(resolved / name), entry)
        if not entries:
            raise UserError(
                f"No images were found in {', '.join(map(str, paths))}. Pass JPEG, PNG, BMP, TIFF, WebP or "
                "DICOM files, or directories or archives of them."
            )
        yield InputFiles(_assign_unique_names(list(entries.values())), notes)


def _may_be_image(name: str) -> bool:
    """Accept any explicitly named file, except those that only a shell pattern such as `*` would match."""
    return not is_system_file(name) and PurePosixPath(name).suffix[1:].lower() not in _NON_IMAGE_SUFFIXES


def _list_images(files: FileSource, notes: list[str]) -> list[str]:
    findings: list[Finding] = []
    inventory = classify_files(files, DataParams(), findings)
    output_directories = _find_output_directories(files)
    inventory.image_files = [
        path for path in inventory.image_files if not path.name.startswith(output_directories)
    ]
    masks = {mask for paired in pair_masks(inventory, DataParams(), [])[1].values() for mask in paired}
    notes += [finding.message for finding in findings]
    if masks:
        notes.append(f"Skipped {len(masks):,} mask files, such as {min(masks)}.")
    return [path.name for path in inventory.image_files if path.name not in masks]


def _find_output_directories(files: FileSource) -> tuple[str, ...]:
    tables = (name for name in files.names if PurePosixPath(name).name == PREDICTIONS_FILE)
    prefixes = [
        name.removesuffix(PREDICTIONS_FILE)
        for name in tables
        if _PREDICTIONS_HEADER.match(files.read_bytes(name, 32))
    ]
    return tuple(f"{prefix}{name}/" for prefix in prefixes for name in (MASK_DIRECTORY, OVERLAY_DIRECTORY))


def _assign_unique_names(entries: list[tuple[str, str, Reader]]) -> dict[str, Reader]:
    """Key each reader by its short name, or by its long name if the short one is ambiguous."""
    counts = Counter(short_name for short_name, _, _ in entries)
    counts.update(long_name for short_name, long_name, _ in entries if long_name != short_name)
    return {name if counts[name] == 1 else long_name: read for name, long_name, read in entries}
