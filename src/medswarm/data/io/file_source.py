"""One read interface over a directory, an archive or a single file."""

import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO

from medswarm.config.data import DataParams, to_list
from medswarm.data.io import archives
from medswarm.data.io.archives import TAR_SUFFIXES, ExtractionLimit, Opener, wrap_read_errors
from medswarm.errors import UserError

ARCHIVE_SUFFIXES = (".zip", ".npz", *TAR_SUFFIXES)
MAX_NESTING = 2  # archives inside an archive are opened; those inside them are not
EXTERNAL_PREFIX = "../"  # starts the name of a file outside the dataset
# Python decodes the non-UTF-8 bytes of a name to surrogates, which cannot be printed or saved.
_ESCAPES = {0xDC00 + byte: f"%{byte:X}" for byte in range(128, 256)}


def escape_name(name: str) -> str:
    return name.translate(_ESCAPES)


class FileSource:
    """The files of a dataset. `names` are sorted POSIX paths, and `read` is thread-safe."""

    def __init__(self, openers: dict[str, Opener], aliases: dict[str, str] | None = None) -> None:
        self._openers = {escape_name(name): opener for name, opener in openers.items()}
        self._aliases = aliases or {}
        self.names = sorted(self._openers)

    def read_bytes(self, name: str, size: int = -1) -> bytes:
        with wrap_read_errors(name), self._openers[name]() as file:
            return file.read(size)

    def match_names(self, pattern: str) -> list[str]:
        """Return the names under a file, directory or glob `pattern`, at the root or else at any depth."""
        pattern = self._aliases.get(pattern) or Path(pattern.replace("\\", "/")).as_posix()
        return (
            [name for name in self.names if pattern == "." or f"{name}/".startswith(f"{pattern}/")]
            or [name for name in self.names if f"/{pattern}/" in f"/{name}/"]
            or [name for name in self.names if fnmatchcase(f"/{name}/", f"*/{pattern}/*")]
        )


@contextmanager
def open_file_source(
    path: Path, extra_paths: Iterable[str] = (), keep_class_numbers: bool = False
) -> Iterator[FileSource]:
    """Open `path`, and mount those `extra_paths` that are outside it as `../<name>`.

    With `keep_class_numbers`, a MedMNIST file has numbers as labels instead of its class names.
    """
    with ExitStack() as stack:
        lister = _FileLister(stack, keep_class_numbers)
        openers = lister.list_path(path)
        aliases = {}
        for extra in extra_paths:
            extra_path = Path(extra).expanduser()
            if not extra_path.exists() or any(f"{name}/".startswith(f"{extra}/") for name in openers):
                continue
            resolved = extra_path.resolve()
            if resolved.is_relative_to(path.resolve()):
                aliases[extra] = _strip_archive_suffix(resolved.relative_to(path.resolve()).as_posix())
                continue
            mount = EXTERNAL_PREFIX + _strip_archive_suffix(resolved.name)
            if mount in aliases.values():
                mount = f"{EXTERNAL_PREFIX}{resolved.parent.name}/{extra_path.name}"
            aliases[extra] = mount
            if extra_path.is_dir() or extra_path.name.lower().endswith(ARCHIVE_SUFFIXES):
                openers |= {
                    f"{mount}/{name}": opener for name, opener in lister.list_path(extra_path).items()
                }
            else:
                openers[mount] = archives.create_file_opener(extra_path)
        yield FileSource(openers, aliases)


@contextmanager
def open_dataset(path: Path, params: DataParams, model_labels: Iterable[str] = ()) -> Iterator[FileSource]:
    """Open the dataset at `path`, with the tables and masks outside it that `params` lists.

    A MedMNIST file keeps its class numbers if `params` or `model_labels` refer to a class by number.
    """
    labels = [*(params.rename_labels or {}), *to_list(params.leave_out), *model_labels]
    uses_class_numbers = any(map(str.isdigit, labels))
    with open_file_source(
        path, [*to_list(params.labels), *to_list(params.masks)], uses_class_numbers
    ) as files:
        yield files


def copy_into(path: Path, output_directory: Path) -> None:
    """Copy a directory or file, or extract an archive but not its nested archives. Writes raise OSError."""
    container_type = _get_container_type(path)
    output_directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        members: Iterable[tuple[str, Opener]] = [(path.name, archives.create_file_opener(path))]
        if container_type == "directory":
            members = archives.list_directory_files(path).items()
        elif container_type == "tar":
            members = archives.iter_tar_members(_open_file(path, stack), path, ExtractionLimit(path))
        elif container_type == "zip":
            members = archives.list_zip_members(_open_file(path, stack), path, ExtractionLimit(path)).items()
        for name, opener in members:
            source, target = path / name if container_type == "directory" else path, output_directory / name
            if target.exists() and source.exists() and target.samefile(source):
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)  # it may be a link to one of the user's files
            with target.open("wb") as file:
                file.writelines(archives.iter_chunks(opener, source))


class _FileLister:
    """Lists files, with archives mounted as directories. `stack` owns the files that it opens."""

    def __init__(self, stack: ExitStack, keep_class_numbers: bool) -> None:
        self._stack, self._keep_class_numbers = stack, keep_class_numbers

    def list_path(self, path: Path) -> dict[str, Opener]:
        container_type = _get_container_type(path)
        if container_type == "file":
            return {path.name: archives.create_file_opener(path)}
        if container_type != "directory":
            return self._list_archive(
                _open_file(path, self._stack), path, container_type, ExtractionLimit(path)
            )
        openers = archives.list_directory_files(path)
        for name in _select_archives(openers):
            del openers[name]
            openers = _mount_archive(name, self.list_path(path / name), openers) | openers
        return openers

    def _list_archive(
        self, file: IO[bytes], path: Path, container_type: str, limit: ExtractionLimit, depth: int = 1
    ) -> dict[str, Opener]:
        if container_type == "tar":
            openers = archives.list_tar_members(file, path, limit, self._stack)
        else:
            openers = archives.list_zip_members(file, path, limit)
        if container_type == "npz":
            from medswarm.data.io.npz import list_npz_files

            return list_npz_files(path, openers, self._stack, self._keep_class_numbers)
        for name in _select_archives(openers) if depth < MAX_NESTING else []:
            nested = archives.copy_to_temporary_file(openers.pop(name), path / name, self._stack)
            members = self._list_archive(nested, path / name, _get_type_by_suffix(name), limit, depth + 1)
            openers = _mount_archive(name, members, openers) | openers
        return openers


def _open_file(path: Path, stack: ExitStack) -> IO[bytes]:
    with wrap_read_errors(path):
        return stack.enter_context(path.open("rb"))


def _get_container_type(path: Path) -> str:
    if not path.exists():
        raise UserError(f"{path} does not exist. Pass the directory or archive that contains the images.")
    if path.is_dir():
        return "directory"
    if path.suffix.lower() in (".rar", ".7z"):
        raise UserError(
            f"{path}: only zip and tar archives are supported. Extract it and pass the directory."
        )
    if not path.suffix and zipfile.is_zipfile(path):
        return "zip"
    return (
        "tar" if path.suffix.lower() == ".gz" and tarfile.is_tarfile(path) else _get_type_by_suffix(path.name)
    )


def _get_type_by_suffix(name: str) -> str:
    name = name.lower()
    return "tar" if name.endswith(TAR_SUFFIXES) else name[-3:] if name.endswith(ARCHIVE_SUFFIXES) else "file"


def _select_archives(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if name.lower().endswith(ARCHIVE_SUFFIXES))


def _mount_archive(
    archive_name: str, members: dict[str, Opener], existing: dict[str, Opener]
) -> dict[str, Opener]:
    """Return `members` under a directory named after the archive, or nothing if it is already extracted."""
    directory = _strip_archive_suffix(archive_name)
    parent = directory[: directory.rfind("/") + 1]
    for prefix in (parent, f"{directory}/"):
        if 2 * sum(prefix + name in existing for name in members) > len(members):
            return {}
    has_own_root = all((parent + name).startswith(f"{directory}/") for name in members)
    return {(parent if has_own_root else f"{directory}/") + name: opener for name, opener in members.items()}


def _strip_archive_suffix(name: str) -> str:
    return next((name[: -len(suffix)] for suffix in ARCHIVE_SUFFIXES if name.lower().endswith(suffix)), name)
