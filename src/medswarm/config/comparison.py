"""Schema of the `compare` section: the comparison of optimizers and schedules."""

import math
from itertools import product
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from medswarm.config import training
from medswarm.config.base import ANY_CASE, BaseConfig, Name
from medswarm.config.training import LearningRate, OptimizerKwargs, Patience

ComparisonProtocol = Annotated[Literal["tuned", "paper"], ANY_CASE]
Names = Annotated[list[Name], BeforeValidator(lambda names: names if isinstance(names, list) else [names])]
DEFAULT_STEPS = 200


class RunParams(BaseConfig):
    """Hyperparameters shared by all runs of the comparison."""

    size: training.Size = 64
    steps: training.Steps | None = Field(None, description="Steps per run; 200 if `epochs` is unset too.")
    epochs: float | None = Field(None, gt=0, le=10_000, description="Epochs per run, capped by `steps`.")
    batch: training.BatchSize = 16
    checks: training.Checks = 4
    pretrained: bool = Field(True, description="Use pretrained weights for the models that have them.")
    hidden: training.HiddenUnits = 0

    def count_steps(self, image_count: int) -> int:
        """Return the number of steps per run for a training set of `image_count` images."""
        epoch_steps = math.ceil((self.epochs or 0) * image_count / self.batch)
        return min(filter(None, (self.steps, epoch_steps)), default=DEFAULT_STEPS)


class SharedRunParams(RunParams):
    model: Names = Field(["resnet18.tv_in1k"], min_length=1, description="Model name, or a list of names.")


class PaperParams(BaseConfig):
    rates: dict[Name, LearningRate] = Field({}, description="Learning rate per optimizer; else its default.")
    patience: Patience = None


class ExperimentConfig(BaseConfig):
    """All inputs of one experiment, so that a change to another experiment does not rerun it."""

    model: str
    optimizer: str
    schedule: str
    protocol: ComparisonProtocol
    run: RunParams
    settings: OptimizerKwargs
    trials: int
    seeds: int
    lr: float | None = None
    patience: int | None = None


class CompareParams(BaseConfig):
    protocol: ComparisonProtocol = Field(
        "tuned", description="Tune each learning rate, or use the `paper` values."
    )
    optimizers: list[Name] = Field(["momentum", "adam"], description="Optimizers; `[]` skips the comparison.")
    schedules: list[Name] = Field(["constant", "cosine"], description="Schedules to run with each optimizer.")
    trials: int = Field(4, ge=1, le=30, description="Learning rates tried per experiment, under `tuned`.")
    seeds: int = Field(5, ge=1, le=1000, description="Number of runs per experiment, each with its own seed.")
    cell: SharedRunParams = Field(SharedRunParams(), description="Models and hyperparameters of all runs.")
    settings: dict[Name, OptimizerKwargs] = Field({}, description="Keyword arguments per optimizer.")
    paper: PaperParams = Field(PaperParams(), description="Fixed hyperparameters of the `paper` protocol.")
    target: float | None = Field(None, gt=0, le=1, description="Validation score for the time to target.")
    share: float = Field(0.04, gt=0, lt=1, description="Fraction of the training time under `--minutes`.")

    @property
    def experiments(self) -> dict[str, ExperimentConfig]:
        """The experiments, keyed by `<model>/<optimizer>-<schedule>`, which is also their relative path."""
        tuned = self.protocol == "tuned"
        return {
            f"{model}/{optimizer}-{schedule}": ExperimentConfig(
                model=model,
                optimizer=optimizer,
                schedule=schedule,
                protocol=self.protocol,
                run=RunParams(**self.cell.model_dump(exclude={"model"})),
                settings=self.settings.get(optimizer, {}),
                trials=self.trials if tuned else 0,
                seeds=self.seeds,
                lr=None if tuned else self.paper.rates.get(optimizer),
                patience=None if tuned else self.paper.patience,
            )
            for model, optimizer, schedule in product(self.cell.model, self.optimizers, self.schedules)
        }
