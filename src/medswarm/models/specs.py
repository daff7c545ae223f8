"""The serializable specification of each architecture. This module does not import torch."""

from typing import Literal

from pydantic import Field

from medswarm.config.base import BaseConfig
from medswarm.config.search import LossName
from medswarm.config.segmentation import UnetParams

MIN_COHORT_SIZE = 5  # patients that every stored feature vector must average


class Conv(BaseConfig):
    filters: int
    kernel: int


class Down(BaseConfig):
    convs: tuple[Conv, Conv]
    pool: int
    dropout: float


class Up(BaseConfig):
    unpool: int
    convs: tuple[Conv, Conv]


class FcednSpec(BaseConfig):
    kind: Literal["fcedn"] = "fcedn"
    encoder: tuple[Down, ...]
    decoder: tuple[Up, ...]
    skips: bool = False
    residual: bool = False


class SmpSpec(BaseConfig):
    kind: Literal["smp"] = "smp"
    architecture: str
    encoder: str
    depth: int = 5  # of a U-Net


SegmenterSpec = FcednSpec | SmpSpec


class Candidate(BaseConfig):
    """A segmenter architecture and its training hyperparameters."""

    network: SegmenterSpec = Field(discriminator="kind")
    pretrained: bool = False
    loss: LossName = "bce_dice"
    lr: float | None = None  # set if the search space includes it


def create_unet_candidate(config: UnetParams) -> Candidate:
    network = SmpSpec(architecture="unet", encoder=config.encoder, depth=config.depth)
    return Candidate(network=network, pretrained=config.pretrained)


class CnnSpec(BaseConfig):
    backbone: str
    classes: int
    frozen: float = 0.0
    dropout: float = 0.0
    hidden: int = 0  # units of a dense layer before the output layer
    drop_path: float = 0.0
    views: int = 1  # crops per image, which share the backbone


class ClassifierSpec(BaseConfig):
    name: str  # "cnn", "tree" or a baseline head
    network: CnnSpec
    classes: list[str]
    members: int = 1
    branches: list[list[int]] | None = None  # the class indices under each child of a Tree-CNN's root
    shared: float = 1.0  # the fraction of backbone blocks that the tree's nodes do not copy
    support_count: int = 0  # the number of prototypes of a baseline head
    cohort_size: int | None = None  # the fewest patients in one prototype; None in formats 1 and 2

    @property
    def contains_patient_features(self) -> bool:
        """Return whether the weights include features of single patients, and so must not be shared."""
        if self.cohort_size is None:
            return self.name in ("knn", "kernel_elm", "svm")
        return self.cohort_size < MIN_COHORT_SIZE
