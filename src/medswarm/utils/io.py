"""Atomic writes of files and directories, so that a crash never leaves a partial result."""

import csv
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from medswarm.errors import UserError

# Both prefixes hide a path, so that no command reads it as input.
PARTIAL_PREFIX = ".partial-"
_PARTIAL_DIRECTORY_PREFIX = ".medswarm-unfinished-"
# A spreadsheet evaluates a cell that matches as a formula. Numbers and a lone sign are safe.
_FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]*$)")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the suffix of `path`, and rename it to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{PARTIAL_PREFIX}{os.getpid()}.{path.name}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def write_directory_atomically(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory, whose entries become those of `directory` on success."""
    # An existing directory is filled, not replaced: it may be a mount point or a working directory.
    parent = directory if directory.is_dir() else directory.parent
    temporary_directory = parent / f"{_PARTIAL_DIRECTORY_PREFIX}{os.getpid()}"
    try:
        shutil.rmtree(temporary_directory, ignore_errors=True)  # left by a killed process with this PID
        temporary_directory.mkdir(parents=True)
        yield temporary_directory
        if parent == directory:
            for entry in sorted(temporary_directory.iterdir(), key=Path.is_file):
                entry.rename(directory / entry.name)
        else:
            temporary_directory.rename(directory)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


@contextmanager
def create_output_directory(directory: Path) -> Iterator[Path]:
    """Write the `--out` directory of a command atomically. Raise UserError unless it is new or empty."""
    try:
        _require_empty(directory)
        with write_directory_atomically(directory) as temporary_directory:
            yield temporary_directory
            _require_empty(directory)
    except OSError as error:
        raise UserError(f"Cannot write {directory} ({error}). Free some space or change --out.") from error


def _require_empty(directory: Path) -> None:
    is_empty = directory.is_dir() and all(
        entry.name.startswith(_PARTIAL_DIRECTORY_PREFIX) for entry in directory.iterdir()
    )
    if os.path.lexists(directory) and not is_empty:
        raise UserError(
            f"{directory} already exists, and nothing is overwritten. Set --out to a new or empty directory."
        )


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    """Write `value` to `path` atomically. Raise ValueError if it contains NaN or infinity."""
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table atomically. Text that a spreadsheet would evaluate gets a leading apostrophe."""
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        csv.writer(file).writerows(
            [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
            for row in (header, *rows)
        )


def remove_path(path: Path) -> None:
    """Delete the file or directory at `path`, if there is one."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
