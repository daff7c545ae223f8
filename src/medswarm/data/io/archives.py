"""Safe listing of directories, zip files and tar files. Nothing is extracted to a named file."""

import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, cast

from medswarm.errors import UserError

Opener = Callable[[], IO[bytes]]

GIB = 2**30
MIN_EXTRACTION_LIMIT = GIB
MAX_COMPRESSION_RATIO = 100  # applies to archives that exceed MIN_EXTRACTION_LIMIT when extracted
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
_SYSTEM_FILE_NAMES = ("__MACOSX", "__pycache__", "$RECYCLE.BIN", "@eaDir", "Thumbs.db", "desktop.ini")
_ENCRYPTED_FLAG, _UTF8_FLAG = 0x1, 0x800
# zipfile raises RuntimeError for a password and for an unsupported compression method.
_READ_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
)


class ExtractionLimit:
    """The number of bytes that one archive and its nested archives may still expand to."""

    def __init__(self, archive_path: Path) -> None:
        self.archive_path = archive_path
        self.max_bytes = max(MIN_EXTRACTION_LIMIT, MAX_COMPRESSION_RATIO * archive_path.stat().st_size)
        self.reserved_bytes = 0

    def reserve_bytes(self, byte_count: int) -> None:
        self.reserved_bytes += byte_count
        if self.reserved_bytes > self.max_bytes:
            raise UserError(
                f"{self.archive_path} expands to more than {self.max_bytes / GIB:.1f} GiB, the limit for an "
                "archive of its size. If you trust it, extract it and pass the directory."
            )


class _FileRegion(io.RawIOBase):
    """A read-only byte range of `file`. It has its own position, so that threads can share `file`."""

    def __init__(self, file: IO[bytes], offset: int, size: int) -> None:
        self._file, self._offset, self._size, self._position = file, offset, size, 0

    def read(self, size: int = -1) -> bytes:
        remaining = max(0, self._size - self._position)
        size = remaining if size < 0 else min(size, remaining)
        content = os.pread(self._file.fileno(), size, self._offset + self._position)
        self._position += len(content)
        return content


@contextmanager
def wrap_read_errors(name: object) -> Iterator[None]:
    """Report errors as damage to the input `name`. Never wrap a write: a full disk is no such damage."""
    try:
        yield
    except _READ_ERRORS as error:
        raise UserError(
            f"{name} cannot be read or extracted ({error}). Copy it again, or extract it manually."
        ) from error


def iter_chunks(opener: Opener, name: object) -> Iterator[bytes]:
    """Yield the content of the input `name`. Errors of the consumer's writes are not wrapped."""
    with wrap_read_errors(name), opener() as source:
        yield from iter(partial(source.read, 2**20), b"")


def copy_to_temporary_file(opener: Opener, name: object, stack: ExitStack) -> IO[bytes]:
    """Copy the input `name` to an unlinked file, which the kernel frees even if the process is killed."""
    file = stack.enter_context(TemporaryFile())  # noqa: SIM115
    file.writelines(iter_chunks(opener, name))
    file.seek(0)
    return file


def create_file_opener(path: str | Path) -> Opener:
    return lambda: Path(path).open("rb")


def is_system_file(name: str) -> bool:
    return name.startswith((".", "~$")) or name in _SYSTEM_FILE_NAMES  # ~$ starts Excel's lock files


def list_directory_files(
    directory: Path, prefix: str = "", ancestors: tuple[Path, ...] = ()
) -> dict[str, Opener]:
    """List files recursively. Symlinks are common on clusters, so they are followed, except in cycles."""
    resolved = directory.resolve()
    if resolved in ancestors:
        return {}
    openers: dict[str, Opener] = {}
    with wrap_read_errors(directory), os.scandir(directory) as entries:
        for entry in entries:
            if is_system_file(entry.name):
                continue
            if entry.is_dir():
                openers |= list_directory_files(Path(entry), f"{prefix}{entry.name}/", (*ancestors, resolved))
            elif entry.is_file() or entry.is_symlink():  # a broken symlink is reported when it is read
                openers[prefix + entry.name] = create_file_opener(entry.path)
    return openers


def list_zip_members(file: IO[bytes], path: Path, limit: ExtractionLimit) -> dict[str, Opener]:
    """List the zip archive in `file`, which threads can then read in place. `path` names it in errors."""
    with wrap_read_errors(path):
        archive = zipfile.ZipFile(file)
        names = "\n".join(
            info.orig_filename for info in archive.infolist() if not info.flag_bits & _UTF8_FLAG
        )
        if (
            not names.isascii()
        ):  # without the flag, macOS and Linux write UTF-8, and Windows its DOS code page
            from charset_normalizer import from_bytes

            match = from_bytes(names.encode("cp437"), cp_isolation=["utf_8", "cp437"], threshold=1).best()
            archive = zipfile.ZipFile(file, metadata_encoding=match.encoding if match else None)
    members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
    if any(member.flag_bits & _ENCRYPTED_FLAG for member in members):
        raise UserError(f"{path} is protected by a password. Extract it and pass the directory.")
    limit.reserve_bytes(sum(member.file_size for member in members))
    return {
        name: partial(archive.open, member)
        for member in members
        if (name := _normalize_member_name(member.filename, path))
    }


def iter_tar_members(file: IO[bytes], path: Path, limit: ExtractionLimit) -> Iterator[tuple[str, Opener]]:
    """Yield the regular files and hard links of the tar archive in `file`. Read each before the next."""
    with wrap_read_errors(path), tarfile.open(fileobj=file) as archive:
        sizes: dict[str, int] = {}
        for member in archive:
            name = _normalize_member_name(member.name, path)
            if name and (member.isfile() or (member.islnk() and member.linkname in sizes)):
                sizes[member.name] = sizes[member.linkname] if member.islnk() else member.size
                limit.reserve_bytes(sizes[member.name])
                yield name, cast(Opener, partial(archive.extractfile, member))


def list_tar_members(
    file: IO[bytes], path: Path, limit: ExtractionLimit, stack: ExitStack
) -> dict[str, Opener]:
    """List a tar archive. It has no random access, so its members are copied into one unlinked file."""
    spool = stack.enter_context(TemporaryFile())  # noqa: SIM115
    openers = {}
    for name, opener in iter_tar_members(file, path, limit):
        offset = spool.tell()
        spool.writelines(iter_chunks(opener, path))
        openers[name] = cast(Opener, partial(_FileRegion, spool, offset, spool.tell() - offset))
    spool.flush()
    return openers


def _normalize_member_name(stored_name: str, archive_path: Path) -> str | None:
    """Return the relative POSIX name of an archive member, or None for a system file."""
    parts = [part for part in stored_name.replace("\\", "/").split("/") if part not in ("", ".")]
    if ".." in parts or (parts and parts[0].endswith(":")):
        raise UserError(
            f"{archive_path} contains {stored_name!r}, which points outside the archive's root. "
            "Create the archive again from inside the dataset's directory."
        )
    return None if not parts or any(map(is_system_file, parts)) else "/".join(parts)
