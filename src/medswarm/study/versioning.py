"""A study as a git and DVC repository."""

import logging
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from configobj import ConfigObj
from platformdirs import user_state_path
from ruamel.yaml import YAML

from medswarm.config.params import Params
from medswarm.data.sources.registry import SOURCES
from medswarm.errors import UserError
from medswarm.jobs.paths import DVC_BACKUP_DIRECTORY, DVC_CURRENT_MARKER
from medswarm.utils.hashing import compute_cache_key
from medswarm.utils.io import remove_path, write_atomically, write_text
from medswarm.utils.processes import build_child_command, get_child_environment

ARCHIVE = Path("workflow/medswarm.zip")  # common.smk extracts it
SOURCE_TREE = Path("src/medswarm")  # used instead by the checkout, and by studies of release 0.3.0
DVC_FILES = ("dvc.lock", "data.dvc")  # DVC rewrites them in place
VERSIONED_FILES = (".gitignore", "params.yaml", "metrics.json", *DVC_FILES)
_GIT_ALLOWLIST = (*VERSIONED_FILES, ".dvc", ".dvcignore", "dvc.yaml", "Snakefile", "profiles", "workflow")


def create_repository(study: Path, params: Params, paths: Iterable[Path]) -> None:
    """Add the raw data to DVC, and commit `paths`, since `dvc exp run` needs a first commit."""
    _run_command(study, "git", "init")
    link_cache(study)
    if not SOURCES[params.data.source].synthetic:
        with _edit_yaml(study / "dvc.yaml") as pipeline:
            del pipeline["stages"]["draw"]
            if params.data.path != "data":
                pipeline["stages"]["study"]["deps"].append("data")
        (study / "data").mkdir(exist_ok=True)
        _run_command(study, sys.executable, "-m", "dvc", "add", "data")
    commit_files(study, paths, "Start the study")


def commit_files(study: Path, paths: Iterable[Path], message: str) -> None:
    """Commit `paths`, VERSIONED_FILES and deletions of code, but no other file, even one that is staged."""
    names = [str(path) for path in (*paths, *map(Path, VERSIONED_FILES)) if (study / path).exists()]
    names += _list_tracked_files(study, "--deleted", "profiles", "workflow", str(SOURCE_TREE))
    git = ["git", "--literal-pathspecs"]
    _run_command(study, *git, "add", "--force", "--", *names)  # a global rule may ignore *.zip
    user = (_run_command(study, "git", "config", "--default=", f"user.{key}") for key in ("name", "email"))
    if not all(map(str.strip, user)):
        git += ["-c", "user.name=medswarm", "-c", "user.email=medswarm@localhost"]
    if _run_command(study, *git, "diff", "--cached", "--name-only", "--", *names):
        _run_command(study, *git, "commit", "--no-gpg-sign", "--only", "-m", message, "--", *names)


def restrict_gitignore(study: Path) -> None:
    """Make git ignore each top-level entry that is not part of the study and not already tracked."""
    path, names = study / ".gitignore", set(_GIT_ALLOWLIST)
    rules = path.read_text(encoding="utf-8") if path.exists() else "__pycache__/\n.partial-*\n"
    if "/*" in rules.splitlines():
        return
    if (study / ".git").exists():
        tracked_paths = map(Path, _list_tracked_files(study))
        names |= {tracked.parts[0] for tracked in tracked_paths if not tracked.is_relative_to(SOURCE_TREE)}
    exceptions = ["!/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", name) for name in sorted(names)]
    header = "# Patient data must stay out of git, so only these entries are tracked. Add yours as !/name."
    write_text(path, "\n".join([header, "/*", "!/*.dvc", *exceptions, "", rules]))


def replace_source_dependencies(study: Path) -> None:
    """Make the stages in dvc.yaml depend on the archive instead of the source tree, keeping other edits."""
    with _edit_yaml(study / "dvc.yaml") as pipeline:
        for stage in pipeline["stages"].values():
            dependencies = stage.get("do", stage).get("deps", [])
            for name in list(dependencies):
                is_source = Path(name) == SOURCE_TREE.parent or Path(name).is_relative_to(SOURCE_TREE)
                if is_source and str(ARCHIVE) not in dependencies:
                    dependencies.insert(dependencies.index(name), str(ARCHIVE))
                if is_source and not (study / name).exists():
                    dependencies.remove(name)


def record_results(study: Path) -> None:
    """Put finished results into DVC's cache. Otherwise `dvc exp run` would discard and recompute them."""
    if (study / ".git").exists():
        with _protect_dvc_files(study):
            _run_command(study, *build_child_command("dvc"), "repro")
        (study / DVC_CURRENT_MARKER).touch()


def cache_existing_results(study: Path) -> None:
    """Put the results into DVC's cache and dvc.lock as they are, finished or not, without running a job."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo  # only the Python API can commit a stage that lacks an output

    if not (study / "results").exists():
        return
    logging.getLogger("dvc").setLevel(logging.ERROR)
    try:
        with _protect_dvc_files(study), chdir(study), Repo() as repository:
            status = repository.status()
            changed_stages = [
                name
                for name in ("data.dvc", "draw", "study")
                if any("changed outs" in change for change in status.get(name, []))
            ]
            for name in changed_stages:
                repository.commit(name, force=True, allow_missing=True)
            if changed_stages and Path("dvc.lock").exists():
                # The results may predate params.yaml. With no params in the lock, `dvc repro` asks Snakemake.
                with _edit_yaml(Path("dvc.lock")) as lock:
                    for name in lock["stages"].keys() & set(changed_stages):
                        lock["stages"][name].pop("params", None)
    except DvcException as error:
        raise UserError(f"DVC failed: {error}") from error
    (study / DVC_CURRENT_MARKER).unlink(missing_ok=True)


def link_cache(study: Path) -> None:
    """Give DVC a path to the study's cache that has no braces, as DVC 3.68 uses it as a format string."""
    cache, link_directory = study.resolve() / ".dvc/cache", user_state_path("medswarm") / "dvc-caches"
    config = ConfigObj(str(study / ".dvc/config.local"), encoding="utf-8")
    configured_cache = config.get("cache", {}).get("dir")
    if configured_cache and Path(configured_cache).parent != link_directory:
        return  # set by the user
    if re.search("[{}]", str(cache)):
        link = link_directory / compute_cache_key(str(cache))
        for directory in (cache, link_directory):
            directory.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(cache)
        config.merge({"cache": {"dir": str(link)}})
        config.write()
    elif configured_cache:  # the study was moved
        del config["cache"]["dir"]
        config.write()


@contextmanager
def _protect_dvc_files(study: Path) -> Iterator[None]:
    """Restore DVC_FILES if the context fails or was killed earlier: DVC cannot read a truncated one."""
    link_cache(study)
    _restore_dvc_files(study)
    for name in DVC_FILES:
        if (study / name).exists():
            write_text(study / DVC_BACKUP_DIRECTORY / name, (study / name).read_text(encoding="utf-8"))
    (study / DVC_BACKUP_DIRECTORY).mkdir(parents=True, exist_ok=True)
    try:
        yield
        remove_path(study / DVC_BACKUP_DIRECTORY)
    finally:
        _restore_dvc_files(study)


def _restore_dvc_files(study: Path) -> None:
    if (backup_directory := study / DVC_BACKUP_DIRECTORY).exists():
        for path in (study / "dvc.lock", study / ".dvc/tmp/rwlock", *study.glob(".dvc/cache/**/*.tmp")):
            remove_path(path)
        for name in DVC_FILES:
            with suppress(FileNotFoundError):
                (backup_directory / name).replace(study / name)
        remove_path(backup_directory)


@contextmanager
def _edit_yaml(path: Path) -> Iterator[Any]:
    """Yield the content of `path` to modify, and write it back with its comments and quotes."""
    yaml = YAML()
    yaml.indent(sequence=4, offset=2)
    yaml.preserve_quotes, yaml.width = True, 4096
    yield (document := yaml.load(path))
    with write_atomically(path) as temporary_path:
        yaml.dump(document, temporary_path)


def _list_tracked_files(study: Path, *arguments: str) -> list[str]:
    return _run_command(study, "git", "ls-files", "-z", *arguments).split("\0")[:-1]


def _run_command(study: Path, *command: str) -> str:
    # DVC stages call `snakemake`, which is next to this interpreter even if its environment is not active.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    environment = get_child_environment() | {"PATH": path}
    result = subprocess.run(command, cwd=study, env=environment, capture_output=True, errors="replace")
    if result.returncode:
        summary = " ".join(takewhile(lambda word: word != "--", command))
        raise UserError(f"`{summary}` failed:\n{result.stderr[-2000:]}")
    return result.stdout
