"""One foreground class per pixel. Stored targets are uint8 coverage masks [H, W]."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import cv2
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from medswarm.data.dataset import ArrayDataset
from medswarm.evaluation.results import TaskMetrics
from medswarm.evaluation.segmentation import compute_jaccard, compute_segmentation_metrics, score_mask
from medswarm.tasks.base import LogitBatches, Task
from medswarm.tasks.losses import MASK_LOSSES
from medswarm.transforms.flips import FLIP_AXES, Flips

Cleanup = Literal["none", "fill_holes", "largest"]
THRESHOLDS = (0.4, 0.6, 0.3, 0.7)
# In Jaccard, beyond the standard error of the paired gain. Flips multiply the inference time.
MIN_GAIN = {"flips": 0.001, "threshold": 0.0005, "clean_up": 0.0005}
# A cleanup is ruled out if it alters over 5% of the target masks, each by over 0.5% of its area.
MAX_ALTERED_MASK_FRACTION, MAX_ALTERED_AREA_FRACTION = 0.05, 0.005


@dataclass(frozen=True)
class MaskPostprocessing:
    """The field names are keys of card.json."""

    flips: Flips = "none"
    threshold: float = 0.5
    clean_up: Cleanup = "none"


class BinarySegmentation(Task[MaskPostprocessing]):
    postprocessing_type = MaskPostprocessing
    primary_metric = "jaccard"
    is_spatial = True

    def get_strata(self, dataset: ArrayDataset) -> list[np.ndarray]:
        return [dataset.mask_indices]

    def compute_sampling_weights(self, dataset: ArrayDataset, balance: float) -> np.ndarray:
        return np.ones(1)

    def read_targets(self, dataset: ArrayDataset, indices: np.ndarray) -> np.ndarray:
        return dataset.masks[indices]

    def compute_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return MASK_LOSSES[self.loss_name](logits, targets)

    def score_validation(self, batches: LogitBatches, sampling_weights: ArrayLike) -> float | None:
        """Score at the stored image size, so that models with different input sizes are comparable."""
        scores = []
        for logits, targets in batches:
            resized = functional.interpolate(logits[:, 0, 0], targets.shape[1:], mode="bilinear")
            scores.append(compute_jaccard(resized[:, 0] > 0, targets > 127))
        return torch.cat(scores).mean().item() if scores else None

    def create_postprocessing(
        self, sampling_weights: ArrayLike, class_counts: ArrayLike
    ) -> MaskPostprocessing:
        return MaskPostprocessing()

    def fit_postprocessing(
        self, batches: LogitBatches, sampling_weights: ArrayLike, class_counts: ArrayLike
    ) -> tuple[MaskPostprocessing, float]:
        """Choose the flips, the threshold and the cleanup greedily. Each change needs a significant gain."""
        samples: list[tuple[np.ndarray, np.ndarray]] = []
        for logits, targets in batches:
            samples += zip(_activate_variants(logits).cpu().numpy(), targets.cpu().numpy() > 127, strict=True)

        def compute_scores(candidate: MaskPostprocessing) -> np.ndarray:
            scores = []
            for variants, target in samples:
                mean = variants[: len(FLIP_AXES[candidate.flips])].mean(0)
                mask = self.decode_predictions([cv2.resize(mean, target.shape[::-1])], candidate)
                scores.append(compute_jaccard(mask, target))
            return np.array(scores)

        best = MaskPostprocessing()
        best_scores = compute_scores(best)
        target_masks = [target for _, target in samples if target.any()]
        options: dict[str, Any] = {
            "flips": [flips for flips, axes in FLIP_AXES.items() if len(axes) <= len(samples[0][0])],
            "threshold": THRESHOLDS,
            "clean_up": [name for name in get_args(Cleanup) if _preserves_targets(name, target_masks)],
        }
        for name, values in options.items():
            for value in values:
                if (candidate := replace(best, **{name: value})) == best:
                    continue
                scores = compute_scores(candidate)
                gains = scores - best_scores
                if len(gains) > 1 and gains.mean() - gains.std(ddof=1) / len(gains) ** 0.5 > MIN_GAIN[name]:
                    best, best_scores = candidate, scores
        return best, float(best_scores.mean())

    def compute_probabilities(self, logits: Tensor, postprocessing: MaskPostprocessing) -> Tensor:
        return _activate_variants(logits).mean(1, keepdim=True)

    def decode_predictions(self, probabilities: Any, postprocessing: MaskPostprocessing) -> np.ndarray:
        return _clean_mask(probabilities[0] > postprocessing.threshold, postprocessing.clean_up)

    def score_prediction(self, target: np.ndarray, predicted: np.ndarray, probabilities: Any = None) -> Any:
        return score_mask(predicted, target)

    def compute_metrics(self, records: Sequence[Any], group_ids: Sequence[str], seed: int) -> TaskMetrics:
        return compute_segmentation_metrics(records, group_ids, seed)


def _clean_mask(mask: np.ndarray, cleanup: Cleanup) -> np.ndarray:
    """Fill the holes of the bool `mask` [H, W]. "largest" also removes all components but one."""
    if cleanup == "none" or not mask.any():
        return mask
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if cleanup == "largest":
        contours = [max(contours, key=cv2.contourArea)]
    return cv2.drawContours(np.zeros(mask.shape, np.uint8), contours, -1, (1,), cv2.FILLED).view(bool)


def _preserves_targets(cleanup: Cleanup, masks: list[np.ndarray]) -> bool:
    """Return whether `cleanup` leaves the nonempty target `masks` [H, W] intact, up to annotation noise."""
    changes = np.array([(_clean_mask(mask, cleanup) != mask).sum() / mask.sum() for mask in masks])
    return bool((changes > MAX_ALTERED_AREA_FRACTION).sum() <= MAX_ALTERED_MASK_FRACTION * len(masks))


def _activate_variants(logits: Tensor) -> Tensor:
    """Convert logits [B, members, flips, 1, H, W] to probabilities [B, members * flips, H, W]."""
    return torch.cat([variant.contiguous().sigmoid() for variant in logits.flatten(1, 2).unbind(1)], 1)
