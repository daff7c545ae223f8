"""Saving and loading a model: safetensors weights and a JSON card."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn
from torch.overrides import TorchFunctionMode

from medswarm.device.context import DeviceContext
from medswarm.errors import UserError
from medswarm.inference.model_card import ClassifierCard, ModelCard
from medswarm.inference.predictor import Predictor
from medswarm.models.classifier import Classifier, build_classifier
from medswarm.models.cnn import FeatureExtractor
from medswarm.models.segmenter import build_segmenter
from medswarm.tasks.registry import create_task
from medswarm.utils.io import write_atomically, write_text

CURRENT_FORMAT = 3
# (format, component, pattern, replacement): converts a weight key of that format to the next format.
_KEY_MIGRATIONS = [
    (1, "classifier", r"^(?!head\.)", "trunks.0."),  # a single model becomes an ensemble of one
    (1, "classifier", r"^head\.", "heads.0."),
    (2, "classifier", r"^(trunks\.\d+)\.standardise\.", r"\1.normalize."),
    (2, "classifier", r"^trunks\.", "feature_extractors."),
    (2, "classifier", r"^(heads\.\d+)\.centres$", r"\1.class_means"),
    (2, "classifier", r"^(heads\.\d+)\.votes$", r"\1.support_labels"),
    (2, "classifier", r"^(heads\.\d+)\.examples$", r"\1.support_features"),
    (2, "segmenter", r"^standardise\.", "normalize."),
    (2, "segmenter", r"^network\.", "model."),
]
# The in-place operations of torch.nn.init and of timm's truncated normal.
_INITIALIZERS = {"kaiming_uniform_", "uniform_", "normal_", "erfinv_", "mul_", "add_", "clamp_"}


def save_model(directory: Path, card: ModelCard, **models: nn.Module) -> None:
    """Write card.json, and `<name>.safetensors` for each of `models`."""
    for name, model in models.items():
        with write_atomically(directory / f"{name}.safetensors") as temporary_path:
            temporary_path.write_bytes(
                save({key: value.contiguous() for key, value in model.state_dict().items()})
            )
    write_text(directory / "card.json", card.model_dump_json(indent=2) + "\n")


def find_model_directory(path: str | PathLike[str]) -> Path:
    """Resolve `path`: a model directory, its card.json, a study, or a study's results directory."""
    input_path = Path(path).expanduser()
    parents = [input_path.parent] if input_path.name == "card.json" else []
    for directory in (input_path, input_path / "results/model", input_path / "model", *parents):
        if (directory / "card.json").is_file():
            return directory
    if (input_path / "params.yaml").exists():
        raise UserError(f"The study {input_path} has no results/model yet. Finish it with `medswarm run`.")
    cause = "contains no card.json" if input_path.exists() else "does not exist"
    raise UserError(f"{input_path} {cause}. Pass a finished study or its results/model directory.")


def load_model(path: str | PathLike[str], device: DeviceContext | None = None) -> Predictor:
    """Load a model directory, or the model of a finished study. `device` defaults to a GPU, if present."""
    directory = find_model_directory(path)
    card, models = read_card(directory), dict[str, nn.Module]()
    with _SkipInitialization():
        if card.segmenter:
            output_channels = create_task(card.segmenter.target).output_channels
            models["segmenter"] = build_segmenter(card.segmenter.network, output_channels=output_channels)
        if card.classifier:
            models["classifier"] = build_classifier(card.classifier)
    for name, model in models.items():
        with _wrap_read_errors(directory):
            weights = load_file(directory / f"{name}.safetensors")
        model.load_state_dict(
            {migrate_weight_key(key, name, card.format): value for key, value in weights.items()}
        )
    device = device or DeviceContext(torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    return Predictor(card.model_copy(update={"format": CURRENT_FORMAT}), models, device)


def load_heads(directory: Path, extractors: Iterable[FeatureExtractor]) -> tuple[ClassifierCard, Classifier]:
    """Load heads.safetensors onto unsplit `extractors`, which several classifiers share."""
    card = read_card(directory).classifier
    assert card
    model = build_classifier(card, extractors)
    model.heads.load_state_dict(load_file(directory / "heads.safetensors"))
    return card, model


def read_card(directory: Path) -> ModelCard:
    """Read and validate card.json in `directory`."""
    with _wrap_read_errors(directory):
        return ModelCard.model_validate_json((directory / "card.json").read_bytes())


def migrate_weight_key(key: str, component: str, saved_format: int) -> str:
    """Convert a state dict `key` of `component` ("segmenter" or "classifier") to `CURRENT_FORMAT`."""
    for source_format, source_component, pattern, replacement in _KEY_MIGRATIONS:
        if source_format >= saved_format and source_component == component:
            key = re.sub(pattern, replacement, key)
    return key


@contextmanager
def _wrap_read_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, ValidationError) as error:
        raise UserError(
            f"{directory} is not a complete model in a format that this release reads: {error}\n"
            "Pass a study's results/model directory, or upgrade medswarm."
        ) from error


class _SkipInitialization(TorchFunctionMode):
    """Skips random initialization. Unlike the meta device, it keeps the buffers that a saved model omits."""

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensor = args[0] if args else kwargs.get("tensor")
        if isinstance(tensor, nn.Parameter) and func.__name__ in _INITIALIZERS:
            return tensor
        return func(*args, **kwargs)
