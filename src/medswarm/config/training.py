"""Schemas of the training hyperparameters and of the `compute` section."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StrictBool, StrictInt

from medswarm.config.base import ANY_CASE, BaseConfig, Name

Size = Annotated[int, Field(ge=16, le=4096, description="Long side of the model input, in pixels.")]
Steps = Annotated[int, Field(ge=1, le=10_000_000, description="Number of optimizer steps.")]
BatchSize = Annotated[int, Field(ge=2, le=65_536, description="Batch size, in images per step.")]
LearningRate = Annotated[float, Field(gt=0, le=100, description="Peak learning rate.")]
Checks = Annotated[int, Field(ge=1, le=1000, description="Validation passes; the best weights are retained.")]
Patience = Annotated[int | None, Field(ge=1, description="Early stopping patience, in validation passes.")]
Pretrained = Annotated[bool, Field(description="Initialize the backbone with pretrained weights.")]
HiddenUnits = Annotated[int, Field(ge=0, le=65_536, description="Hidden units in the head; 0 for no layer.")]
# float precedes str because YAML parses 1e-5 as a string.
Keyword = Annotated[StrictBool | StrictInt | float | list[float] | str, Field(union_mode="left_to_right")]


def _reject_reserved_keywords(kwargs: dict[str, Keyword]) -> dict[str, Keyword]:
    if reserved := sorted(kwargs.keys() & {"name", "model", "network", "lr"}):
        raise ValueError(f"{reserved[0]} is a reserved keyword that medswarm sets. Remove it")
    return kwargs


OptimizerKwargs = Annotated[dict[str, Keyword], AfterValidator(_reject_reserved_keywords)]


class ComputeParams(BaseConfig):
    threads: int = Field(1, ge=1, le=256, description="CPU threads per training run. Results depend on it.")
    device: Annotated[Literal["auto", "cpu", "cuda"], ANY_CASE] = Field(
        "auto", description="Compute device; `auto` selects CUDA if it is available."
    )
    precision: Annotated[Literal["auto", "fp32", "bf16"], ANY_CASE] = Field(
        "auto", description="Floating-point precision; `auto` selects bf16 where it is faster."
    )


class TrainingBudget(BaseConfig):
    """The hyperparameters that determine the cost of a training run."""

    size: Size = 128
    steps: Steps = 1000
    batch: BatchSize = 16


class TrainingConfig(TrainingBudget):
    optimizer: Name = Field("adamw", description="Optimizer from `medswarm list optimizers`.")
    schedule: Name = Field("cosine", description="Learning rate schedule from `medswarm list schedules`.")
    lr: LearningRate = 1e-3
    backbone_lr: float = Field(1.0, gt=0, le=1, description="Backbone learning rate, as a fraction of `lr`.")
    warmup: float = Field(0.05, ge=0, lt=1, description="Fraction of the steps used for linear warmup.")
    checks: Checks = 1
    patience: Patience = None
    clip: float | None = Field(None, gt=0, description="Maximum gradient norm; unset disables clipping.")
    settings: OptimizerKwargs = Field({}, description="Optimizer keyword arguments, such as `weight_decay`.")
