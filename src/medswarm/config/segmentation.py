"""Schema of the `segment` section."""

from typing import Annotated

from pydantic import Field

from medswarm.config.base import ANY_CASE, BaseConfig, Name
from medswarm.config.classification import Flips
from medswarm.config.training import LearningRate, Pretrained, Size, TrainingConfig


class SegmenterParams(TrainingConfig):
    flips: Annotated[Flips, ANY_CASE] = Field("all", description="Test-time flips to try on validation.")


class SearchedParams(SegmenterParams):
    size: Size = 64
    lr: LearningRate = Field(3e-3, description="Peak learning rate, unless the search selected one.")


class UnetParams(SegmenterParams):
    encoder: Name = Field("resnet18.tv_in1k", description="Name of the timm model used as the encoder.")
    pretrained: Pretrained = True
    depth: int = Field(5, ge=3, le=5, description="Number of 2x downsampling stages in the encoder.")


class SegmentParams(BaseConfig):
    searched: SearchedParams = Field(SearchedParams(), description="Training of the search's best model.")
    unet: UnetParams = Field(UnetParams(), description="Architecture and training of the U-Net.")
