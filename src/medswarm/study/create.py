"""`medswarm init`: creating a study's params, workflow and data as a git and DVC repository."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from medswarm.config.data import to_list
from medswarm.config.params import Params
from medswarm.data.io.file_source import copy_into
from medswarm.data.sources.registry import SOURCES
from medswarm.errors import UserError, is_disk_full, iter_causes, suggest_choice
from medswarm.study.catalog import PRESETS
from medswarm.study.params import apply_overrides, validate_params
from medswarm.study.template import CONFIG_PATHS, WORKFLOW_PATHS, install_template
from medswarm.study.versioning import VERSIONED_FILES, create_repository, link_cache
from medswarm.utils.io import write_directory_atomically

_DIRECTORIES = ("data", "results", "logs", ".git", ".dvc", ".snakemake")
RESERVED_PATHS = (*VERSIONED_FILES, *_DIRECTORIES, *WORKFLOW_PATHS, *CONFIG_PATHS)


def create_study(
    directory: Path, data: Path | None, preset: str, minutes: float | None, overrides: list[str]
) -> None:
    """Create a study in `directory` from `preset` and `KEY=VALUE` overrides. No file is replaced.

    `data` is a directory or archive to copy in. `minutes` is a run time to fit the amount of work to.
    """
    if preset not in PRESETS:
        raise UserError(f"There is no preset {preset!r}. {suggest_choice(preset, PRESETS)}")
    if minutes is not None and not 0 < minutes < 1e6:
        raise UserError(f"--minutes is {minutes}. Set it to a positive run time, such as 20.")
    if not shutil.which("git"):
        raise UserError("A study is a git repository, but git was not found. Install it.")
    if directory.is_file():
        raise UserError(f"{directory} is a file. Name a new directory, and pass your data with --data.")
    if conflicts := [name for name in RESERVED_PATHS if (directory / name).exists()]:
        raise UserError(f"{directory} already contains {', '.join(conflicts)}. Name a new directory.")

    yaml = YAML()
    yaml.width = 120
    values = apply_overrides(yaml.load(PRESETS[preset]), ["data.source=local"] * bool(data) + overrides)
    params = validate_params(values)
    if params.data.source == "local" and params.data.path == "data" and not data:
        raise UserError(f"Preset {preset!r} has no data source. Pass a directory or archive with --data.")
    if data and (SOURCES[params.data.source].is_downloaded or params.data.path != "data"):
        raise UserError("--data copies your files into data/, so leave data.source and data.path unset.")
    if params.data.path != "data":
        values["data"]["path"] = str(Path(params.data.path).expanduser().resolve())

    is_new = not directory.exists()
    try:
        directory.mkdir(parents=True, exist_ok=True)  # a killed process then leaves no images outside it
        with write_directory_atomically(directory) as study:
            _import_data(study, data, params, values)
            if minutes:
                from medswarm.study.budget.planner import plan_time_budget

                fixed_keys = set(_iter_dotted_keys(apply_overrides({}, overrides)))
                apply_overrides(values, plan_time_budget(validate_params(values), minutes, study, fixed_keys))
            yaml.dump(values, study / "params.yaml")
            create_repository(study, params, install_template(study))
        link_cache(directory)
    except Exception as error:
        if is_disk_full(error):  # data readers report a failed write as unreadable data
            raise UserError(
                f"Cannot create the study in {directory}: the disk or quota is full "
                f"({[*iter_causes(error)][-1]}). Free some space, choose another directory, or set data.path "
                "instead of --data to use the files without copying them."
            ) from error
        if isinstance(error, OSError):
            raise UserError(f"Cannot write to {directory}: {error}. Choose another directory.") from error
        raise
    finally:
        if is_new and directory.is_dir() and not any(directory.iterdir()):
            directory.rmdir()


def _iter_dotted_keys(values: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in values.items():
        path = f"{prefix}{key}"
        yield from _iter_dotted_keys(value, f"{path}.") if isinstance(value, dict) else [path]


def _import_data(study: Path, data: Path | None, params: Params, values: dict[str, Any]) -> None:
    """Copy `data` into `study`, with any label tables and masks outside it, so that DVC versions them."""
    if data:
        copy_into(data.expanduser(), study / "data")
    data_root = (data or Path(params.data.path)).expanduser().resolve()
    for key in ("labels", "masks"):
        names = to_list(getattr(params.data, key))
        for index, name in enumerate(names):
            path = Path(name).expanduser().resolve()
            if not path.exists() or (not Path(name).is_absolute() and (data_root / name).exists()):
                continue
            if path.is_relative_to(data_root):
                names[index] = path.relative_to(data_root).as_posix()
            else:
                names[index] = f"data/{key}-{index + 1}"
                copy_into(path, study / names[index])
        if names:
            values["data"][key] = names
