"""The interface between a target kind and the code that trains, validates and predicts."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from medswarm.data.dataset import ArrayDataset
from medswarm.data.targets import TargetSpec
from medswarm.evaluation.results import TaskMetrics

# Pairs of logits from `InferenceModel.compute_logits` and targets from `Task.read_targets`.
LogitBatches = Iterable[tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Task[Postprocessing](ABC):
    """All behavior that depends on `target.kind`.

    Logits are [B, C, ...] in `compute_loss`, and [B, members, flips, C, ...] in every other method.
    `Postprocessing` is the serializable result of `fit_postprocessing`.
    """

    target: TargetSpec
    loss_name: str = "bce_dice"  # for mask targets
    label_smoothing: float = 0.0  # for label targets
    grades: Sequence[float] | None = None  # for label targets: each class's position on an ordinal scale

    postprocessing_type: ClassVar[type]  # a dataclass; the model card stores an instance
    primary_metric: ClassVar[str]  # selects checkpoints and models; higher is better
    is_spatial: ClassVar[bool]  # whether logits end with the axes [H, W]

    @property
    def output_channels(self) -> int:
        return len(self.target.class_names)

    def with_classes(self, class_names: Sequence[str], grades: Sequence[float] | None) -> Self:
        """Return a copy that scores a test set of `class_names`, which may include untrained classes."""
        return replace(self, target=replace(self.target, class_names=tuple(class_names)), grades=grades)

    @abstractmethod
    def get_strata(self, dataset: ArrayDataset) -> list[np.ndarray]:
        """Return the sample indices of each sampling stratum. Samples without a target are in none."""

    @abstractmethod
    def compute_sampling_weights(self, dataset: ArrayDataset, balance: float) -> np.ndarray:
        """Return the sampling probability of each stratum: natural at `balance` 0, uniform at 1."""

    @abstractmethod
    def read_targets(self, dataset: ArrayDataset, indices: np.ndarray) -> np.ndarray:
        """Return the stored targets [len(indices), ...]."""

    @abstractmethod
    def compute_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return the scalar loss of `logits` [B, C, ...] for the `targets` of a training batch."""

    @abstractmethod
    def score_validation(self, batches: LogitBatches, sampling_weights: ArrayLike) -> float | None:
        """Return `primary_metric` for one member without flips or postprocessing; None without batches."""

    @abstractmethod
    def create_postprocessing(self, sampling_weights: ArrayLike, class_counts: ArrayLike) -> Postprocessing:
        """Return the postprocessing that applies before fitting."""

    @abstractmethod
    def fit_postprocessing(
        self, batches: LogitBatches, sampling_weights: ArrayLike, class_counts: ArrayLike
    ) -> tuple[Postprocessing, float]:
        """Fit the postprocessing on validation `batches`. Return it and the `primary_metric` it reaches."""

    @abstractmethod
    def compute_probabilities(self, logits: Tensor, postprocessing: Postprocessing) -> Tensor:
        """Merge the members and flips of `logits` into probabilities [B, C, ...]."""

    @abstractmethod
    def decode_predictions(self, probabilities: Any, postprocessing: Postprocessing) -> np.ndarray:
        """Convert one image's probabilities [C, H, W] to a mask [H, W], or [..., C] to encoded labels."""

    @abstractmethod
    def score_prediction(self, target: np.ndarray, predicted: np.ndarray, probabilities: Any = None) -> Any:
        """Reduce one image's `target`, `predicted` and, for labels, `probabilities` [C] to a record."""

    @abstractmethod
    def compute_metrics(self, records: Sequence[Any], group_ids: Sequence[str], seed: int) -> TaskMetrics:
        """Aggregate `records` from `score_prediction`, with intervals from a bootstrap over `group_ids`."""

    def compute_balanced_probabilities(self, logits: Tensor, sampling_weights: ArrayLike) -> np.ndarray:
        """Return uncalibrated probabilities [B, C, ...] under uniform class priors."""
        postprocessing = self.create_postprocessing(sampling_weights, np.ones(self.output_channels))
        return self.compute_probabilities(logits, postprocessing).cpu().numpy()

    def format_label(self, prediction: np.ndarray) -> str:
        """Return the `label` column's text for a label from `decode_predictions`."""
        return self.target.class_names[int(prediction)]

    def find_low_margin_indices(self, logits: Tensor, postprocessing: Postprocessing) -> list[int]:
        """Return the indices in the batch whose prediction bf16 rounding could have changed."""
        return []

    def get_export_outputs(self, probabilities: Tensor, postprocessing: Postprocessing) -> tuple[Tensor, ...]:
        """Return the outputs of the ONNX graph, starting with `probabilities` [B, C, ...]."""
        return (probabilities,)
