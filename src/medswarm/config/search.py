"""Schema of the `search` section and its search spaces."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_validator

from medswarm.config.base import ANY_CASE, BaseConfig, Name, normalize_name
from medswarm.config.training import LearningRate, Pretrained, Size, Steps, TrainingBudget

LossName = Annotated[Literal["bce_dice", "bce", "dice", "focal"], ANY_CASE]


def _validate_bounds[Bound: (int, float)](bounds: tuple[Bound, Bound]) -> tuple[Bound, Bound]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"specify the lower bound first: [{bounds[1]}, {bounds[0]}].")
    return bounds


type Range[Bound: (int, float)] = Annotated[tuple[Bound, Bound], AfterValidator(_validate_bounds)]
FilterCount = Annotated[int, Field(ge=1, le=2048)]
WindowSize = Annotated[int, Field(ge=1, le=9)]
Probability = Annotated[float, Field(ge=0, lt=1)]
ValImageCount = Annotated[int, Field(ge=1, description="Maximum number of validation images per score.")]


class FcednSpace(BaseConfig):
    """The 22 hyperparameters of the paper's FCEDN."""

    kind: Literal["fcedn"] = Field("fcedn", description="Selects the paper's FCEDN, with 22 hyperparameters.")
    filters: Range[FilterCount] = Field((20, 200), description="Range of the filter count per layer.")
    kernel: Range[WindowSize] = Field((3, 5), description="Range of the kernel size, in pixels.")
    pool: Range[WindowSize] = Field((3, 5), description="Range of the pooling window, in pixels.")
    dropout: Range[Probability] = Field((0.2, 0.4), description="Range of the dropout probability.")


class WideFcednSpace(BaseConfig):
    """Symmetric FCEDNs of variable depth, with optional skip and residual connections."""

    kind: Literal["fcedn_wide"] = Field(description="Selects symmetric FCEDNs of variable depth.")
    depth: Range[Annotated[int, Field(ge=1, le=6)]] = Field((2, 5), description="Range of the stage count.")
    filters: Range[FilterCount] = Field((16, 128), description="Range of the filter count per layer.")
    filter_step: int = Field(16, ge=1, description="Step between filter counts; multiples of 16 run fastest.")
    kernel: Range[WindowSize] = Field((3, 5), description="Range of the kernel size, in pixels.")
    pool: Range[WindowSize] = Field((2, 3), description="Range of the pooling window, in pixels.")
    dropout: Range[Probability] = Field((0.0, 0.3), description="Range of the dropout probability.")
    skips: list[bool] = Field([False, True], min_length=1, description="Choices for skip connections.")
    residual: list[bool] = Field([False, True], min_length=1, description="Choices for residual connections.")


class SmpSpace(BaseConfig):
    """Models of segmentation-models-pytorch, with their learning rate and loss."""

    kind: Literal["smp"] = Field(description="Selects the models of segmentation-models-pytorch.")
    architectures: list[Name] = Field(["unet", "fpn", "linknet"], min_length=1, description="Decoder names.")
    encoders: list[Name] = Field(
        ["resnet18.tv_in1k", "mobilenetv3_large_100.ra_in1k"], min_length=1, description="timm model choices."
    )
    pretrained: Pretrained = True
    lr: Range[Annotated[float, Field(gt=0, le=1)]] = Field((2e-4, 5e-3), description="Learning rate range.")
    losses: list[LossName] = Field(
        ["bce_dice", "bce", "dice", "focal"], min_length=1, description="Loss choices."
    )


SearchSpace = FcednSpace | WideFcednSpace | SmpSpace


class TrialConfig(TrainingBudget):
    size: Size = 32
    steps: Steps = 100
    lr: LearningRate = 3e-3
    val_images: ValImageCount = 256


class RetrainConfig(TrialConfig):
    size: Size = 64
    steps: Steps = 300
    val_images: ValImageCount = 1024


class ModelLimits(BaseConfig):
    parameters: int | None = Field(None, ge=1, description="Maximum parameter count.")
    flops_per_pixel: int | None = Field(None, ge=1, description="Maximum forward FLOPs per input pixel.")


class SearchParams(BaseConfig):
    searchers: list[Name] = Field(["gwo", "random"], min_length=1, description="Search algorithms to run.")
    candidates: int = Field(30, ge=1, le=100_000, description="Number of trials per search algorithm.")
    population: int = Field(5, ge=5, le=1000, description="Population size of each search algorithm.")
    space: SearchSpace = Field(FcednSpace(), discriminator="kind", description="Search space, by `kind`.")
    cap: ModelLimits = Field(ModelLimits(), description="Limits on the size of a candidate model.")
    trial: TrialConfig = Field(TrialConfig(), description="Training and scoring of each trial.")
    finalists: int = Field(3, ge=1, le=1000, description="Number of top trials to retrain.")
    final: RetrainConfig = Field(RetrainConfig(), description="Retraining and scoring of the top trials.")

    @field_validator("space", mode="before")
    @classmethod
    def _set_default_kind(cls, space: Any) -> Any:
        if isinstance(space, dict):
            return space | {"kind": normalize_name(space.get("kind", "fcedn"))}
        return space
