"""The schema of card.json: everything that prediction needs except the weights."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, ValidationInfo

from medswarm.config.base import BaseConfig
from medswarm.config.classification import ClassifierInput
from medswarm.config.transforms import AugmentParams, PreprocessParams
from medswarm.data.io.intensity import DEFAULT_SCALING, LEGACY_SCALING, IntensityScaling
from medswarm.data.targets import TargetSpec
from medswarm.models.specs import ClassifierSpec, SegmenterSpec
from medswarm.tasks.registry import TASKS
from medswarm.transforms.flips import Flips

# Field names whose documented key in card.json differs.
_JSON_KEYS = {"image_size": "frame", "postprocessing": "finish", "support_count": "examples"}


def _parse_postprocessing(value: Any, info: ValidationInfo) -> Any:
    """Validate `value` as the postprocessing type of the card's `target_kind`."""
    if (kind := info.data.get("target_kind")) not in TASKS:
        raise ValueError(f"target_kind is {kind!r}, but must be one of {', '.join(TASKS)}")
    # TypeAdapter accepts a config for a container of a dataclass, but not for the dataclass itself.
    adapter: TypeAdapter = TypeAdapter(list[TASKS[kind].postprocessing_type], config=BaseConfig.model_config)  # type: ignore
    return adapter.validate_python([value])[0]


Postprocessing = Annotated[Any, AfterValidator(_parse_postprocessing)]


class _Card(BaseConfig):
    model_config = ConfigDict(
        alias_generator=lambda name: _JSON_KEYS.get(name, name),
        validate_by_name=True,
        serialize_by_alias=True,
    )


class SegmenterCard(_Card):
    name: str
    network: SegmenterSpec = Field(discriminator="kind")
    shape: tuple[int, int]  # input height and width
    target_kind: str = "binary_mask"
    postprocessing: Postprocessing
    validation: float  # the task's primary metric

    @property
    def target(self) -> TargetSpec:
        return TargetSpec(self.target_kind)

    @property
    def flips(self) -> Flips:
        return self.postprocessing.flips


class ClassifierCard(ClassifierSpec, _Card):
    shape: tuple[int, int]  # input height and width
    target_kind: str = "multiclass"
    input: ClassifierInput = "whole"
    flips: Flips = "none"
    branch_names: list[str] | None = None
    augment: AugmentParams = AugmentParams()  # for `medswarm grow`
    calibration: Postprocessing
    validation: float  # the task's primary metric

    @property
    def target(self) -> TargetSpec:
        return TargetSpec(self.target_kind, tuple(self.classes))

    @property
    def postprocessing(self) -> Any:
        return self.calibration


class ModelCard(_Card):
    format: Literal[1, 2, 3] = 3
    preprocess: PreprocessParams
    image_size: tuple[int, int]  # width and height after preprocessing
    # Formats 1 and 2 predate this field.
    intensity_scaling: IntensityScaling = Field(
        default_factory=lambda fields: LEGACY_SCALING if fields["format"] < 3 else DEFAULT_SCALING
    )
    segmenter: SegmenterCard | None = None
    classifier: ClassifierCard | None = None
    provenance: dict[str, Any] = Field(default_factory=dict)

    @property
    def input_labels(self) -> list[str]:
        """Return the labels that the model knows: its classes, and those that its study renamed."""
        renamed = self.provenance.get("data", {}).get("rename_labels") or {}
        return [*(self.classifier.classes if self.classifier else []), *renamed]
