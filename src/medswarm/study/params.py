"""Loading and validation of params.yaml. All errors are reported together, before any job starts."""

from collections.abc import Iterable, Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from medswarm.config.data import DataParams, to_list
from medswarm.config.params import Params, format_validation_error
from medswarm.config.search import SmpSpace
from medswarm.data.sources.registry import SOURCES
from medswarm.errors import UserError, suggest_choice
from medswarm.models.registry import get_model_info, list_models
from medswarm.optim import OPTIMIZERS, SCHEDULES
from medswarm.optim.convex import SOLVERS
from medswarm.search.registry import SEARCHERS


class _UniqueKeyLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Reject duplicate keys, of which PyYAML would silently use the last."""
        keys = set()
        for key, _ in node.value:
            if str(key.value) in keys:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            keys.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    """Read the YAML mapping at `path`. Raise `UserError` if the file is unreadable or is not a mapping."""
    try:
        with path.open("rb") as file:
            values = yaml.load(file, _UniqueKeyLoader)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Run `medswarm init` first.") from error
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML. Correct it, and indent with spaces:\n{error}") from error
    if not isinstance(values, dict):
        raise UserError(f"{path} has no `key: value` lines. Copy one from a new study (`medswarm init`).")
    return values


def apply_overrides(values: dict[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    """Apply `KEY=VALUE` overrides, with dotted keys and YAML values, to `values` in place and return it."""
    for override in overrides:
        key, separator, text = override.partition("=")
        if not separator:
            raise UserError(f"--set {override} has no value. Write it as KEY=VALUE, such as seed=1.")
        *section_names, leaf_key = key.strip().split(".")
        section = values
        for name in section_names:
            section = section.setdefault(name, {})
            if not isinstance(section, dict):
                raise UserError(f"--set {override}: {name} has no keys. Set {name} itself.")
        try:
            section[leaf_key] = yaml.load(text, _UniqueKeyLoader)
        except yaml.YAMLError as error:
            raise UserError(f"--set {override}: the value is not valid YAML. Put it in quotes.") from error
    return values


def validate_params(values: Mapping[str, Any]) -> Params:
    """Validate `values` against the schema and the registries. Raise one `UserError` with all errors."""
    try:
        params = Params.model_validate(values)
    except ValidationError as error:
        raise _combine_errors(map(format_validation_error, error.errors())) from None
    if messages := [*_check_registry_names(params), *_check_model_names(params)]:
        raise _combine_errors(messages)
    return params


def validate_study_params(values: Mapping[str, Any], study_directory: Path = Path()) -> Params:
    """Validate `values` as `validate_params` does, and check their data paths in `study_directory`."""
    params = validate_params(values)
    if messages := list(_check_data_paths(params.data, study_directory)):
        raise _combine_errors(messages)
    return params


def get_data_directory(params: Params) -> Path:
    """Return the dataset path. Each fetched source has its own directory, apart from the user's files."""
    return (
        Path("data", params.data.source)
        if SOURCES[params.data.source].is_downloaded
        else Path(params.data.path)
    )


def _combine_errors(messages: Iterable[str]) -> UserError:
    return UserError("\n- ".join(["params.yaml is invalid:", *messages]))


def _check_registry_names(params: Params) -> Iterator[str]:
    training_configs = {
        "segment.searched": params.segment.searched,
        "segment.unet": params.segment.unet,
        "classify.cnn": params.classify.cnn,
    }
    references: list[tuple[str, list[str], Any]] = [
        ("data.source", [params.data.source], SOURCES),
        ("search.searchers", params.search.searchers, SEARCHERS),
        ("compare.optimizers", params.compare.optimizers, OPTIMIZERS),
        ("compare.settings", list(params.compare.settings), OPTIMIZERS),
        ("compare.paper.rates", list(params.compare.paper.rates), OPTIMIZERS),
        ("compare.schedules", params.compare.schedules, SCHEDULES),
        ("convex.solvers", params.convex.solvers, SOLVERS),
        *((f"{key}.optimizer", [config.optimizer], OPTIMIZERS) for key, config in training_configs.items()),
        *((f"{key}.schedule", [config.schedule], SCHEDULES) for key, config in training_configs.items()),
    ]
    if isinstance(space := params.search.space, SmpSpace):
        references.append(("search.space.architectures", space.architectures, list_models("architecture")))
    for key, names, registry in references:
        for name in dict.fromkeys(names):
            if name not in registry:
                yield f"{key} cannot be {name!r}. {suggest_choice(name, registry)}"
            if names.count(name) > 1:
                yield f"{key} lists {name!r} twice. Remove the duplicate."


def _check_model_names(params: Params) -> Iterator[str]:
    cnn, space = params.classify.cnn, params.search.space
    references = {
        "segment.unet.encoder": [params.segment.unet.encoder],
        "classify.cnn.model": [cnn.model],
        "convex.features.model": [params.convex.features.model],
        "compare.cell.model": params.compare.cell.model,
        "search.space.encoders": space.encoders if isinstance(space, SmpSpace) else [],
    }
    for key, names in references.items():
        is_encoder = not key.endswith("model")
        valid_names = list_models("backbone") + ([] if is_encoder else list_models("classifier"))
        for name in (name for name in names if name not in valid_names):
            if is_encoder and get_model_info(name).kind == "classifier":
                yield f"{key} cannot be {name!r}: it is a classifier, not an encoder. Try {valid_names[0]}."
            elif not _is_timm_model(name):
                yield f"{key}: timm has no model {name!r}. {suggest_choice(name, valid_names)}"
    if cnn.pretrained and not get_model_info(cnn.model).weights:
        yield f"classify.cnn.model: {cnn.model} has no pretrained weights. Set `pretrained: false`."


def _is_timm_model(name: str) -> bool:
    # timm takes seconds to import, and under --use-conda it is installed only in the jobs' environment.
    if not find_spec("timm"):
        return True
    import timm

    return timm.is_model(name) and ("." not in name or name in timm.list_pretrained())


def _check_data_paths(data: DataParams, study: Path) -> Iterator[str]:
    if not SOURCES[data.source].is_downloaded:
        for marker in (study / data.path).glob("*/.fetched"):
            yield (
                f"data.path: {marker.parent} came from another data.source, and would be read with your "
                "files. Create a separate study for your data with `medswarm init DIR --data PATH`."
            )
    # DVC would miss a change to a file outside its dependencies, and report stale results as current.
    for key in ("labels", "masks"):
        for name in to_list(getattr(data, key)):
            path = (study / Path(name).expanduser()).resolve()
            if path.exists() and not any(map(path.is_relative_to, _list_dvc_dependencies(data.path, study))):
                yield f"data.{key}: DVC does not track {name}. Move it to {data.path} or add it to dvc.yaml."


def _list_dvc_dependencies(data_path: str, study: Path) -> list[Path]:
    stages = read_yaml(study / "dvc.yaml")["stages"].values()
    return [(study / path).resolve() for stage in stages for path in [data_path, *stage.get("deps", [])]]
