"""Exactly one class per image. Stored targets are class indices."""

from collections.abc import Sequence
from math import log
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from medswarm.data.dataset import ArrayDataset
from medswarm.data.samplers import compute_sampling_weights
from medswarm.evaluation.classification import compute_balanced_accuracy, compute_classification_metrics
from medswarm.evaluation.results import TaskMetrics
from medswarm.tasks.base import LogitBatches, Task
from medswarm.tasks.calibration import Calibration, compute_softmax

MIN_BF16_MARGIN = 1.0  # in logits


class MulticlassClassification(Task[Calibration]):
    postprocessing_type = Calibration
    primary_metric = "balanced_accuracy"
    is_spatial = False

    def get_strata(self, dataset: ArrayDataset) -> list[np.ndarray]:
        return [np.flatnonzero(dataset.labels == label) for label in range(self.output_channels)]

    def compute_sampling_weights(self, dataset: ArrayDataset, balance: float) -> np.ndarray:
        return compute_sampling_weights(dataset.class_counts, balance)

    def read_targets(self, dataset: ArrayDataset, indices: np.ndarray) -> np.ndarray:
        return dataset.labels[indices]

    def compute_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits, targets, label_smoothing=self.label_smoothing)

    def score_validation(self, batches: LogitBatches, sampling_weights: ArrayLike) -> float | None:
        pairs = [(_remove_prior(logits, sampling_weights), targets.cpu()) for logits, targets in batches]
        if not pairs:
            return None
        scores, labels = map(np.concatenate, zip(*pairs, strict=True))
        return compute_balanced_accuracy(labels, scores.argmax(1))

    def create_postprocessing(self, sampling_weights: ArrayLike, class_counts: ArrayLike) -> Calibration:
        return Calibration.from_priors(sampling_weights, class_counts)

    def fit_postprocessing(
        self, batches: LogitBatches, sampling_weights: ArrayLike, class_counts: ArrayLike
    ) -> tuple[Calibration, float]:
        pairs = [(_merge_logits(logits).cpu(), targets.cpu()) for logits, targets in batches]
        merged, labels = map(np.concatenate, zip(*pairs, strict=True))
        calibration = Calibration.fit(merged, labels, sampling_weights, class_counts)
        predicted = calibration.decode_labels(calibration.compute_probabilities(merged))
        return calibration, compute_balanced_accuracy(labels, predicted)

    def compute_probabilities(self, logits: Tensor, postprocessing: Calibration) -> Tensor:
        merged = _merge_logits(logits)
        if torch.compiler.is_exporting():  # the ONNX graph is float32; `Calibration` uses float64 NumPy
            shift = torch.tensor(postprocessing.logit_shift.tolist())
            return (merged / postprocessing.temperature + shift).softmax(1)
        return torch.from_numpy(postprocessing.compute_probabilities(merged.cpu().numpy()))

    def decode_predictions(self, probabilities: Any, postprocessing: Calibration) -> np.ndarray:
        return postprocessing.decode_labels(probabilities)

    def score_prediction(self, target: np.ndarray, predicted: np.ndarray, probabilities: Any = None) -> Any:
        return target, predicted, probabilities

    def compute_metrics(self, records: Sequence[Any], group_ids: Sequence[str], seed: int) -> TaskMetrics:
        targets, predicted, rows = (np.array([record[index] for record in records]) for index in range(3))
        probabilities = rows.reshape(len(records), self.output_channels)
        return compute_classification_metrics(
            targets, predicted, probabilities, self.target.class_names, group_ids, seed, self.grades
        )

    def compute_balanced_probabilities(self, logits: Tensor, sampling_weights: ArrayLike) -> np.ndarray:
        return compute_softmax(_remove_prior(logits, sampling_weights))

    def find_low_margin_indices(self, logits: Tensor, postprocessing: Calibration) -> list[int]:
        merged = _merge_logits(logits).cpu().numpy()
        labels = postprocessing.decode_labels(postprocessing.compute_probabilities(merged))
        lowered = postprocessing.compute_probabilities(
            merged - MIN_BF16_MARGIN * np.eye(merged.shape[1])[labels]
        )
        return np.flatnonzero(postprocessing.decode_labels(lowered) != labels).tolist()

    def get_export_outputs(self, probabilities: Tensor, postprocessing: Calibration) -> tuple[Tensor, ...]:
        return probabilities, (probabilities * torch.tensor(postprocessing.decision_weights)).argmax(1)


def compute_log_likelihoods(logits: Tensor, labels: Tensor) -> np.ndarray:
    """Return the log probability [B] of `labels` [B] under `logits` [B, 1, 1, C]."""
    from scipy.special import log_softmax  # the training loop imports this module without SciPy

    return log_softmax(logits[:, 0, 0].cpu().numpy(), 1)[np.arange(len(labels)), labels.cpu().numpy()]


def _remove_prior(logits: Tensor, sampling_weights: ArrayLike) -> np.ndarray:
    """Convert `logits` [B, 1, 1, C] to logits [B, C] under uniform class priors."""
    return logits[:, 0, 0].cpu().numpy() - np.log(np.asarray(sampling_weights))


def _merge_logits(logits: Tensor) -> Tensor:
    """Average logits over flips, then probabilities over members. Return log probabilities [B, C]."""
    members = [torch.stack(variants.unbind(1)).mean(0).log_softmax(1) for variants in logits.unbind(1)]
    return torch.stack(members).logsumexp(0) - log(len(members))
