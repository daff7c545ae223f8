"""Features of frozen backbones, computed once so that heads train quickly."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from medswarm.device.context import DeviceContext, split_batches
from medswarm.inference.inference_model import InferenceModel
from medswarm.models.classifier import Classifier
from medswarm.models.cnn import FeatureExtractor
from medswarm.tasks.base import Task
from medswarm.training.data_modules import ClassificationDataModule, FeatureDataModule
from medswarm.transforms.flips import Flips
from medswarm.utils.hashing import derive_seed

MAX_REPEATS = 4  # per image of the largest class


@dataclass(frozen=True)
class FeatureCache:
    task: Task
    flips: Flips
    features: np.ndarray  # [members, images, ...] of augmented training images, with interleaved classes
    labels: np.ndarray
    val_features: np.ndarray  # [images, members, flips, ...]
    val_labels: np.ndarray
    data_hash: str
    groups: np.ndarray | None = None  # the patient index of each of `labels`

    @classmethod
    @torch.no_grad()
    def from_images(
        cls,
        extractors: Sequence[FeatureExtractor],
        flips: Flips,
        data: ClassificationDataModule,
        max_per_class: int,
        device: DeviceContext,
        seed: int,
    ) -> Self:
        """Extract equally many features per class, repeating rare images with new augmentations."""
        train, task, rng = data.train, data.task, np.random.default_rng(seed)
        count_per_class = min(max_per_class, MAX_REPEATS * train.class_counts.max())
        indices = np.stack(
            [np.resize(rng.permutation(stratum), count_per_class) for stratum in task.get_strata(train)], 1
        ).ravel()
        train_batches, model = [], InferenceModel(Classifier(extractors, []), task, flips)
        with device.create_autocast():
            for batch_index, batch in enumerate(split_batches(indices)):
                inputs = data.augment_images(
                    device.copy_to_device(train.images[batch]), derive_seed(seed, "examples", batch_index)
                )
                member_features = torch.stack(
                    [extractor.extract_features(inputs) for extractor in extractors]
                )
                train_batches.append(member_features.float().cpu())
            val_batches = [
                model.extract_features(inputs).float().cpu() for inputs, _ in data.iter_val_batches(device)
            ]
        train_arrays = np.concatenate(train_batches, 1), train.labels[indices]
        val_arrays = torch.cat(val_batches).numpy(), data.val.labels[data.val.label_indices]
        groups = indices if train.groups is None else train.groups[indices]
        return cls(task, flips, *train_arrays, *val_arrays, f"{data.data_hash}-{count_per_class}", groups)

    def select_member(self, member: int) -> FeatureDataModule:
        """Return the features of one ensemble member, with one target per class."""
        val_arrays = self.val_features[:, member, 0], self.val_labels
        return FeatureDataModule(
            self.features[member], self.labels, *val_arrays, np.unique(self.labels), self.data_hash
        )

    @torch.no_grad()
    def fit_postprocessing(
        self,
        classifier: Classifier,
        sampling_weights: ArrayLike,
        class_counts: ArrayLike,
        device: DeviceContext,
    ) -> tuple[Any, float, np.ndarray]:
        """Return the postprocessing of `classifier`, its validation score, and its probabilities [N, C]."""
        model = InferenceModel(classifier, self.task, self.flips)
        batches = [
            (
                model.apply_heads(device.copy_to_device(self.val_features[indices])),
                torch.from_numpy(self.val_labels[indices]),
            )
            for indices in split_batches(np.arange(len(self.val_labels)))
        ]
        model.postprocessing, score = self.task.fit_postprocessing(batches, sampling_weights, class_counts)
        probabilities = torch.cat([model.compute_probabilities(logits) for logits, _ in batches])
        return model.postprocessing, score, probabilities.cpu().numpy()
