"""Schema of the `classify` section."""

from typing import Annotated, Literal, get_args

from pydantic import Field, field_validator

from medswarm.config.base import ANY_CASE, BaseConfig, Name
from medswarm.config.training import BatchSize, HiddenUnits, LearningRate, Pretrained, Steps, TrainingConfig

Flips = Literal["none", "horizontal", "all"]
ClassifierInput = Literal["whole", "crop", "both"]
BaselineName = Literal["naive_bayes", "knn", "elm", "kernel_elm", "svm"]


class CnnParams(TrainingConfig):
    model: Name = Field("resnet18.tv_in1k", description="Any timm model, or one from `medswarm list models`.")
    pretrained: Pretrained = True
    frozen: float = Field(0.0, ge=0, le=1, description="Fraction of pretrained backbone blocks to freeze.")
    window: float = Field(1.0, ge=0.25, le=1, description="Random crop in training, as a fraction of a side.")
    hidden: HiddenUnits = 0
    dropout: float = Field(0.1, ge=0, lt=1, description="Dropout probability before the output layer.")
    drop_path: float = Field(0.0, ge=0, lt=1, description="Stochastic depth probability of the last block.")
    drop_hardest: float = Field(0.0, ge=0, le=0.5, description="Hardest fraction of each class to exclude.")
    members: int = Field(1, ge=1, le=32, description="Ensemble size: models trained from different seeds.")


class TreeParams(BaseConfig):
    images: int = Field(200, ge=1, description="Maximum number of training images per class.")
    steps: Steps = Field(300, description="Number of optimizer steps per node.")
    batch: BatchSize = 64
    lr: LearningRate = 1e-3
    shared: float = Field(1.0, ge=0, le=1, description="Fraction of backbone blocks that all nodes share.")
    alpha: float = Field(0.1, ge=0, le=1, description="Likelihood margin to add a class to the best child.")
    beta: float = Field(0.1, ge=0, le=1, description="Likelihood margin to merge the two best children.")
    max_children: int = Field(5, ge=2, description="Maximum number of classes in a branch.")
    groups: dict[str, list[str]] = Field({}, description="Class names under each child of the root node.")

    @field_validator("groups")
    @classmethod
    def _validate_groups(cls, groups: dict[str, list[str]]) -> dict[str, list[str]]:
        names = [name.casefold() for group in groups.values() for name in group]
        if groups and (len(groups) < 2 or not all(groups.values()) or len(set(names)) < len(names)):
            raise ValueError("specify two groups or more, none empty, with no class listed twice.")
        return groups


class ClassifyParams(BaseConfig):
    input: Annotated[ClassifierInput, ANY_CASE] = Field(
        "whole", description="Classify the full image, a crop around the predicted mask, or both."
    )
    flips: Annotated[Flips, ANY_CASE] = Field("none", description="Flips for test-time augmentation.")
    cnn: CnnParams = Field(CnnParams(), description="Architecture and training of the fine-tuned classifier.")
    tree: TreeParams = Field(TreeParams(), description="Tree-CNN, the classifier that can add classes later.")
    baselines: list[Annotated[BaselineName, ANY_CASE]] = Field(
        list(get_args(BaselineName)), description="Classical heads to fit on the backbone features."
    )
    drop_constant: bool = Field(True, description="Exclude near-constant features from the baselines.")
