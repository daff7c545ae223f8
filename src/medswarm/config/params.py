"""Root schema of params.yaml, and the messages for its validation errors."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, Field
from pydantic_core import ErrorDetails

from medswarm.config.base import ANY_CASE, BaseConfig
from medswarm.config.classification import ClassifyParams
from medswarm.config.comparison import CompareParams
from medswarm.config.convex import ConvexParams
from medswarm.config.data import DataParams, SplitParams
from medswarm.config.report import ReportParams
from medswarm.config.search import SearchParams
from medswarm.config.segmentation import SegmentParams
from medswarm.config.training import ComputeParams
from medswarm.config.transforms import AugmentParams, PreprocessParams
from medswarm.errors import suggest_choice

TaskName = Annotated[Literal["segment", "classify"], ANY_CASE]


class AugmentPolicies(BaseConfig):
    segment: AugmentParams = Field(AugmentParams(), description="Augmentation policy of the segmenters.")
    classify: AugmentParams = Field(AugmentParams(), description="Augmentation policy of the classifiers.")


class Params(BaseConfig):
    format: int = Field(1, ge=1, le=1, description="Format version of this file.")
    seed: int = Field(0, ge=0, description="Root seed of all random number generators.")
    tasks: list[TaskName] = Field(
        ["segment", "classify"], min_length=1, description="Tasks to run, if the data has their targets."
    )
    data: DataParams = Field(DataParams(), description="Location and layout of the dataset.")
    split: SplitParams = Field(SplitParams(), description="Data splits, leakage checks and cross-validation.")
    preprocess: PreprocessParams = Field(PreprocessParams(), description="Image size and filters.")
    augment: AugmentPolicies = Field(AugmentPolicies(), description="Training augmentation per task.")
    search: SearchParams = Field(SearchParams(), description="Architecture search for a segmenter.")
    segment: SegmentParams = Field(SegmentParams(), description="Training of the segmenters.")
    classify: ClassifyParams = Field(ClassifyParams(), description="Training of the classifiers.")
    compare: CompareParams = Field(CompareParams(), description="Comparison of optimizers and schedules.")
    convex: ConvexParams = Field(ConvexParams(), description="Solver benchmark on a convex problem.")
    report: ReportParams = Field(ReportParams(), description="Contents of the report.")
    compute: ComputeParams = Field(ComputeParams(), description="Threads, device and precision.")


def format_validation_error(details: ErrorDetails) -> str:
    """Format one pydantic error of `Params` with the dotted key, the value and the closest valid choice."""
    section, key = _resolve_location(details["loc"])
    value, context = details["input"], details.get("ctx", {})
    match details["type"]:
        case "extra_forbidden":
            return f"{key} is not a known key. {suggest_choice(details['loc'][-1], section.model_fields)}"
        case "literal_error" | "union_tag_invalid":
            expected = context.get("expected") or context["expected_tags"]
            choices = [choice.strip(" '") for choice in expected.replace(" or ", ",").split(",")]
            value = context.get("tag", value)
            return f"{key} cannot be {value!r}. {suggest_choice(value, choices)}"
        case "model_type" | "model_attributes_type":
            return f"{key} is {value!r}, but must be a mapping of indented `key: value` lines."
    return f"{key} cannot be {value!r}: {details['msg'].removeprefix('Value error, ').rstrip('.')}."


def _resolve_location(location: tuple[int | str, ...]) -> tuple[type[BaseModel], str]:
    """Return the innermost section that contains an error `location`, and its dotted key."""
    section: type[BaseModel] = Params
    sections_by_tag: dict[Any, type[BaseModel]] = {}
    keys = []
    for key in location[:-1]:
        if key in sections_by_tag:  # pydantic inserts the tag of a discriminated union into the location
            section = sections_by_tag[key]
            continue
        keys.append(str(key))
        annotation = section.model_fields[key].annotation if key in section.model_fields else None
        models: list[Any] = [
            member for member in get_args(annotation) or [annotation] if hasattr(member, "model_fields")
        ]
        if len(models) == 1:
            section = models[0]
        else:
            sections_by_tag = {get_args(model.model_fields["kind"].annotation)[0]: model for model in models}
    return section, ".".join([*keys, str(location[-1])])
