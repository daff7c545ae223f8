"""Copying rendered figures and tables into directories that may also contain the user's own files."""

import shutil
from pathlib import Path

from medswarm.utils.hashing import hash_file
from medswarm.utils.io import read_json, write_atomically, write_json

MANIFEST_NAME = ".report-files.json"


def publish_files(source_directory: Path, results_directory: Path) -> None:
    """Copy the subdirectories of `source_directory`. Delete only unmodified files of the previous call."""
    manifest_path = results_directory / MANIFEST_NAME
    previous = read_json(manifest_path) if manifest_path.exists() else {}
    current = {
        path.relative_to(source_directory).as_posix(): hash_file(path)
        for path in sorted(source_directory.glob("*/[!.]*"))
    }
    for name in previous.keys() - current.keys():
        if (path := results_directory / name).is_file() and hash_file(path) == previous[name]:
            path.unlink()
    write_json(manifest_path, current)
    for name in current:
        with write_atomically(results_directory / name) as temporary_path:
            shutil.copyfile(source_directory / name, temporary_path)
