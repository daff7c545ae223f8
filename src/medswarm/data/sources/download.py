"""Download or generate a study's dataset."""

import errno
import os
import shutil
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from medswarm import __version__
from medswarm.config.data import DataParams
from medswarm.data.sources.registry import SOURCES, DatasetSource, RemoteFile
from medswarm.errors import UserError, suggest_choice

RETRY_COUNT = 3
TIMEOUT_SECONDS = 60
# Dataverse and Zenodo are reported to answer the default User-Agent of requests with status 403.
HEADERS = {"User-Agent": f"medswarm/{__version__}"}


def fetch_dataset(params: DataParams, data_directory: Path, seed: int) -> None:
    """Fill `data_directory` from `params.source`. Archives stay packed; existing files are never modified."""
    if params.source not in SOURCES:
        raise UserError(
            f"data.source: {params.source!r} is unknown. {suggest_choice(params.source, SOURCES)}"
        )
    source = SOURCES[params.source]
    occupied = contains_files(data_directory)
    if not source.is_downloaded:
        if not occupied:
            raise UserError(_format_manual_instructions(params.source, source, data_directory))
        return
    if occupied:
        raise UserError(
            f"{data_directory} already contains files. Move them to fetch {params.source}, "
            "or set data.source to local to use them."
        )
    with _fill_directory(data_directory) as temporary_directory:
        if source.synthetic:
            from medswarm.data.sources.synthetic import generate_dataset

            generate_dataset(temporary_directory, count=params.drawn, seed=seed)
            return
        print(f"{params.source}: {source.summary}", file=sys.stderr)
        print(f"License: {source.license}\nPlease cite: {source.citation}", file=sys.stderr)
        for file in source.files:
            shutil.copyfile(_fetch_cached_file(params.source, source, file), temporary_directory / file.name)


def contains_files(data_directory: Path) -> bool:
    return data_directory.is_file() or any(
        not entry.name.startswith(".") for entry in data_directory.glob("*")
    )


def _format_manual_instructions(name: str, source: DatasetSource, data_directory: Path) -> str:
    if not source.manual_files:
        return f"There is no data in {data_directory}. Put your images there, or set data.path."
    return (
        f"{name} must be downloaded manually. Go to {source.homepage}, accept its terms ({source.license}), "
        f"and put {source.manual_files} in {data_directory}. Please cite {source.citation}."
    )


@contextmanager
def _fill_directory(data_directory: Path) -> Iterator[Path]:
    """Yield a temporary directory that replaces `data_directory` in one rename, keeping its hidden files.

    `write_directory_atomically` moves entries one by one, and a partial download would pass as complete.
    """
    data_directory = data_directory.resolve()
    temporary_directory = data_directory.with_name(f".{data_directory.name}.partial")
    shutil.rmtree(temporary_directory, ignore_errors=True)
    temporary_directory.mkdir(parents=True)
    try:
        yield temporary_directory
        if data_directory.exists():
            for hidden_path in data_directory.iterdir():
                hidden_path.rename(temporary_directory / hidden_path.name)
            data_directory.rmdir()
        temporary_directory.rename(data_directory)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def _fetch_cached_file(name: str, source: DatasetSource, file: RemoteFile) -> Path:
    import pooch

    cache = Path(os.environ.get("MEDSWARM_CACHE") or pooch.os_cache("medswarm")).expanduser() / name
    downloader = pooch.HTTPDownloader(
        progressbar=True, timeout=TIMEOUT_SECONDS, chunk_size=2**20, headers=HEADERS
    )

    def download_file(url: str, target: str, _cache: object) -> None:
        downloader(url, target, _cache)
        # Without a checksum, a sign-in page would be cached permanently.
        if file.name.endswith(".zip") and not zipfile.is_zipfile(target):
            raise ValueError("the server did not send a zip file")

    file_cache = pooch.create(
        cache,
        base_url="",
        registry={file.name: file.md5 and f"md5:{file.md5}"},
        urls={file.name: file.url},
        retry_if_failed=RETRY_COUNT,
    )
    try:
        return Path(file_cache.fetch(file.name, downloader=download_file))
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise UserError(
            f"{file.name} could not be downloaded from {file.url} ({error}). Try again later, "
            f"or get it from {source.homepage} and save it as {cache / file.name}."
        ) from error
