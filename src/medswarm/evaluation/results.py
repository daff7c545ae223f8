"""The result types that every target kind shares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, TypedDict

import numpy as np

from medswarm.data.sample import Sample

MaskScores = Mapping[str, Mapping[str, float | None]]  # records of `score_prediction`, by image path


class LabelPrediction(TypedDict):
    label: str
    probabilities: dict[str, float]


LabelPredictions = Mapping[str, LabelPrediction]  # by image path


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval [low, high]. Either is None where it is undefined."""

    value: float | None
    interval: list[float] | None = None


@dataclass(frozen=True)
class TaskMetrics:
    """The metrics of one model on one set of images. `metrics[name]` is `metrics.overall[name]`."""

    overall: dict[str, Estimate]
    image_count: int
    by_class: dict[str, "TaskMetrics"] = field(default_factory=dict)
    confusion: list[list[int]] = field(default_factory=list)  # [target][predicted], for single labels

    def __getitem__(self, metric: str) -> Estimate:
        return self.overall[metric]

    def to_json(self, include_classes: bool = False) -> dict[str, Any]:
        """Serialize as in metrics.json, which omits the classes to keep `dvc metrics diff` short."""
        content: dict[str, Any] = {name: estimate.value for name, estimate in self.overall.items()}
        content["images"] = self.image_count
        content["intervals"] = {name: estimate.interval for name, estimate in self.overall.items()}
        if include_classes and self.by_class:
            content["by_class"] = {name: metrics.to_json() for name, metrics in self.by_class.items()}
            content["confusion"] = self.confusion
        return content

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Deserialize the output of `to_json`."""
        overall = {name: Estimate(content[name], interval) for name, interval in content["intervals"].items()}
        by_class = {name: TaskMetrics.from_json(row) for name, row in content.get("by_class", {}).items()}
        return cls(overall, content["images"], by_class, content.get("confusion", []))


class TaskScorer(Protocol):
    """The methods of `tasks.base.Task` that evaluation calls. This package cannot import that one."""

    def with_classes(self, class_names: Sequence[str], grades: Sequence[float] | None) -> Self: ...
    def score_prediction(self, target: np.ndarray, predicted: np.ndarray, probabilities: Any) -> Any: ...
    def compute_metrics(self, records: Sequence[Any], group_ids: Sequence[str], seed: int) -> TaskMetrics: ...


@dataclass(frozen=True)
class PredictionSet:
    """The targets and predictions of one classifier on N labeled images."""

    class_names: list[str]
    targets: np.ndarray  # class indices [N]
    predicted: np.ndarray  # class indices [N]
    probabilities: np.ndarray  # [N, classes]
    group_ids: list[str]

    @classmethod
    def from_samples(cls, samples: list[Sample], predictions: LabelPredictions, classes: list[str]) -> Self:
        """Collect the labeled `samples`. Labels outside `classes` are appended to it, with probability 0."""
        samples = [sample for sample in samples if sample.label is not None]
        labels = [str(sample.label) for sample in samples]
        rows = [predictions[sample.image] for sample in samples]
        class_names = classes + sorted(set(labels) - set(classes))
        probabilities = [[row["probabilities"].get(name, 0.0) for name in class_names] for row in rows]
        return cls(
            class_names,
            np.array([class_names.index(label) for label in labels], dtype=int),
            np.array([class_names.index(row["label"]) for row in rows], dtype=int),
            np.reshape(probabilities, (len(rows), len(class_names))),
            get_group_ids(samples),
        )

    def compute_metrics(self, task: TaskScorer, seed: int, grades: list[float] | None = None) -> TaskMetrics:
        """Score these predictions with `task`. `grades` gives each class a position on an ordinal scale."""
        task = task.with_classes(self.class_names, grades)
        records = list(map(task.score_prediction, self.targets, self.predicted, self.probabilities))
        return task.compute_metrics(records, self.group_ids, seed)


def get_group_ids(samples: Sequence[Sample]) -> list[str]:
    """Return the resampling unit of each sample: its group, or the image itself if it has none."""
    return [f"group {sample.group}" if sample.group else f"image {sample.image}" for sample in samples]
