"""Schema of the `convex` section: the solver benchmark and the trajectories on the Booth function."""

from pydantic import Field

from medswarm.config.base import BaseConfig, Name
from medswarm.config.training import Pretrained, Size


class FeatureParams(BaseConfig):
    model: Name = Field("resnet18.tv_in1k", description="Frozen backbone that extracts the features.")
    pretrained: Pretrained = True
    size: Size = 64
    images: int = Field(4000, ge=2, description="Maximum number of training images.")
    components: int = Field(32, ge=1, description="Maximum number of principal components.")


class ConvexParams(BaseConfig):
    solvers: list[Name] = Field([], description="Solvers to benchmark, from `medswarm list solvers`.")
    budget: int = Field(200, ge=1, le=1_000_000, description="Budget per solver, in full gradients.")
    ridge: float = Field(1e-3, ge=1e-8, le=100, description="L2 penalty; a smaller one is harder to solve.")
    features: FeatureParams = Field(FeatureParams(), description="Inputs of the logistic regression.")
    booth: bool = Field(False, description="Plot the optimizers' trajectories on the Booth function.")
