"""The workflow and the package archive that a study holds, so that each commit reruns with its own code."""

import hashlib
import io
from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile, ZipInfo

from medswarm import __version__
from medswarm.errors import UserError
from medswarm.jobs.content_hashes import PACKAGE
from medswarm.study import versioning
from medswarm.study.versioning import ARCHIVE, SOURCE_TREE
from medswarm.utils.io import remove_path, write_text

# A wheel contains the checkout's workflow as `template`.
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parents[1]
WORKFLOW_PATHS = ("Snakefile", "workflow", "profiles")
CONFIG_PATHS = ("dvc.yaml", ".dvcignore", ".dvc/config", ".dvc/.gitignore")  # an upgrade never replaces them
CHECKSUM_FILE = Path("workflow/.shipped")  # hash of the workflow and the package as they were installed
UPDATING = "updating"  # the checksum during an upgrade, so that a partial one is not mistaken for an edit


def install_template(study: Path) -> list[Path]:
    """Write the workflow, the archive and the git and DVC configuration. Return their relative paths."""
    files = _build_workflow()
    config_files = {Path(name): (TEMPLATE / name).read_bytes() for name in CONFIG_PATHS}
    _write_files(study, files | config_files)
    write_text(study / CHECKSUM_FILE, _hash_files(files))
    versioning.replace_source_dependencies(study)
    versioning.restrict_gitignore(study)
    return [*files, *config_files, CHECKSUM_FILE]


def upgrade_study(study: Path) -> str | None:
    """Record the results of `study`, then upgrade it unless its code was edited. Return a message, if any."""
    if not (study / CHECKSUM_FILE).exists():
        return None  # the checkout, which runs its src/
    checksum, new_files = (study / CHECKSUM_FILE).read_text(), _build_workflow()
    if checksum == _hash_files(new_files):
        return None
    old_files = _read_files(study, *WORKFLOW_PATHS, SOURCE_TREE)
    if checksum not in (UPDATING, _hash_files(old_files)):
        return (
            f"This study runs its own code and is not upgraded to medswarm {__version__}, because its "
            "Snakefile, workflow/, profiles/ or src/ was edited. To upgrade, save and revert the edits."
        )
    if not (study / ".git").exists():
        return "This study runs its own code and is not upgraded: it has no .git to record its results in."
    other_paths = [CHECKSUM_FILE, *map(Path, CONFIG_PATHS)]
    try:
        if checksum != UPDATING:
            versioning.cache_existing_results(study)
        versioning.commit_files(study, [*old_files, *other_paths], "Record the study before an upgrade")
    except UserError as error:
        raise UserError(
            f"Cannot record the results of {study}, so it was not upgraded. `snakemake --cores all` runs it "
            f"with its own code. {error}"
        ) from error

    write_text(study / CHECKSUM_FILE, UPDATING)
    _write_files(study, new_files)
    for path in old_files.keys() - new_files.keys():
        (study / path).unlink()
    if (study / SOURCE_TREE).exists():  # release 0.3.0 and earlier
        versioning.restrict_gitignore(study)
        _remove_empty_source_directories(study)
    versioning.replace_source_dependencies(study)
    write_text(study / CHECKSUM_FILE, _hash_files(new_files))
    versioning.commit_files(study, [*new_files, *other_paths], f"Upgrade the study to medswarm {__version__}")
    return (
        f"Upgraded this study to medswarm {__version__}; changed stages will rerun. "
        "The previous git commit records its earlier code and results."
    )


def build_archive(package: Path) -> bytes:
    """Zip `package` with fixed order, times and modes. Compression would depend on the zlib version."""
    with ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path, content in sorted(_read_files(package, "").items()):
            if path.parts[0] != "template":
                archive.writestr(ZipInfo(f"medswarm/{path.as_posix()}"), content)
    return buffer.getvalue()


def _build_workflow() -> dict[Path, bytes]:
    return _read_files(TEMPLATE, *WORKFLOW_PATHS) | {ARCHIVE: build_archive(PACKAGE)}


def _read_files(root: Path, *names: str | Path) -> dict[Path, bytes]:
    """Return the files at or under `names` by path relative to `root`, except hidden files and bytecode."""
    return {
        path.relative_to(root): path.read_bytes()
        for name in names
        for path in (root / name, *(root / name).rglob("*"))
        if path.is_file() and not path.name.startswith(".") and path.suffix != ".pyc"
    }


def _write_files(study: Path, files: dict[Path, bytes]) -> None:
    for path, content in files.items():
        (study / path).parent.mkdir(parents=True, exist_ok=True)
        (study / path).write_bytes(content)


def _hash_files(files: dict[Path, bytes]) -> str:
    """Hash paths and contents. Existing studies store this value, so the format is fixed."""
    content = b"".join(path.as_posix().encode() + files[path] for path in sorted(files))
    return hashlib.sha256(content).hexdigest()[:16]


def _remove_empty_source_directories(study: Path) -> None:
    for directory, _, _ in (study / SOURCE_TREE).walk(top_down=False):
        remove_path(directory / "__pycache__")
        with suppress(OSError):  # it holds a hidden file of the user's
            directory.rmdir()
    with suppress(OSError):
        (study / SOURCE_TREE.parent).rmdir()
