"""Results of the optimizer comparison and the solver benchmark. Aliases are the keys of verdict.json."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import Field, PlainSerializer, PlainValidator, TypeAdapter

from medswarm.evaluation.results import Estimate
from medswarm.evaluation.significance import PairedTest

INTERVAL_METRICS = ("balanced_accuracy", "accuracy")
TARGET_DISTANCE = 1e-3  # for solvers, as a fraction of the initial distance to the optimum


@dataclass(frozen=True)
class SeedMetrics:
    """Test metrics averaged over seeds. Only `INTERVAL_METRICS` have intervals."""

    means: dict[str, Estimate]
    by_seed: list[float]  # balanced accuracy; empty without test images

    def to_json(self) -> dict[str, Any]:
        values = {name: estimate.value for name, estimate in self.means.items()}
        intervals = {name: self.means[name].interval for name in INTERVAL_METRICS if self.by_seed}
        return {**values, "intervals": intervals, "by_seed": self.by_seed}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        names = [name for name in content if name not in ("intervals", "by_seed")]
        return cls(
            {name: Estimate(content[name], content["intervals"].get(name)) for name in names},
            content["by_seed"],
        )


@dataclass(frozen=True)
class CostToTarget:
    """Medians over all runs, so they are None unless most runs reached the target score."""

    run_count: Annotated[int, Field(alias="runs")]  # that reached it
    steps: int | None
    gradient_evaluations: float | None
    seconds: float | None


@dataclass(frozen=True)
class ExperimentResult:
    """One optimizer and schedule on one model, over all seeds."""

    optimizer: str
    schedule: str
    steps: int
    lr: float
    pretrained: bool
    shape: list[int]
    trials: list[tuple[float, float | None]]  # learning rate, and validation score unless it diverged
    lr_at_edge: bool
    diverged_count: Annotated[int, Field(alias="diverged")]
    validation: float
    test: Annotated[SeedMetrics, PlainValidator(SeedMetrics.from_json), PlainSerializer(SeedMetrics.to_json)]
    gradient_evaluations: int
    seconds: float
    to_target: CostToTarget
    curves: dict[str, list[tuple[int, float, float, float]]]  # gradient evaluations, mean, min, max


@dataclass(frozen=True)
class ModelRanking:
    top_ranked: Annotated[str, Field(alias="leader")]  # on validation
    winner: str | None  # `top_ranked`, if it also beat every other experiment on test
    pairs: list[PairedTest]
    target: float  # validation score
    experiments: Annotated[dict[str, ExperimentResult], Field(alias="cells")]  # in validation order


@dataclass(frozen=True)
class ComparisonResult:
    protocol: str
    error_rate: float
    chance_level: Annotated[float, Field(alias="chance")]
    seed_count: Annotated[int, Field(alias="seeds")]
    test_image_count: Annotated[int, Field(alias="test_images")]
    test_group_count: Annotated[int, Field(alias="test_groups")]
    models: dict[str, ModelRanking]

    def to_json(self) -> dict[str, Any]:
        return TypeAdapter(type(self)).dump_python(self, mode="json", by_alias=True)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        return TypeAdapter(cls).validate_python(content)


@dataclass(frozen=True)
class SolverResult:
    """The costs are None if the solver never came within `TARGET_DISTANCE` of the optimum."""

    gradients_to_target: float | None
    seconds_to_target: float | None
    final_distance: float

    @classmethod
    def from_trace(cls, trace: dict[str, list[float]]) -> Self:
        """Summarize the `evaluations`, `seconds` and `distance` curves of one solver."""
        points = zip(trace["evaluations"], trace["seconds"], trace["distance"], strict=True)
        gradients, seconds = next(
            (point[:2] for point in points if point[2] <= TARGET_DISTANCE), (None, None)
        )
        return cls(gradients, seconds, trace["distance"][-1])
