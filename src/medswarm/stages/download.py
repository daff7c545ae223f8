"""Fetching the raw data into data/."""

from pathlib import Path

from medswarm.config.data import DataParams
from medswarm.data.sources.download import contains_files, fetch_dataset
from medswarm.data.sources.registry import SOURCES
from medswarm.utils.io import remove_path, write_text

# Marks a directory as safe to regenerate. Snakemake deletes `.fetched` before this job starts.
SYNTHETIC_MARKER = ".drawn"


def download_data(source: str, directory: Path, seed: int = 0, image_count: int = DataParams().drawn) -> None:
    """Download `source` into `directory` once, or regenerate `image_count` synthetic images from `seed`."""
    source_info = SOURCES[source]
    if source_info.synthetic and ((directory / SYNTHETIC_MARKER).exists() or not contains_files(directory)):
        write_text(directory / SYNTHETIC_MARKER, "")  # first, so that a crash leaves no unmarked files
        for entry in directory.glob("[!.]*"):
            remove_path(entry)
    if source_info.files and contains_files(directory):
        return  # the user may have corrected the earlier download
    fetch_dataset(DataParams(source=source, drawn=image_count), directory, seed)


def write_fingerprint(data_hash: str, fingerprint: Path) -> None:
    write_text(fingerprint, data_hash)
