"""Batch iterators over images with masks, images with labels, and cached features."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from medswarm.data.dataset import ArrayDataset
from medswarm.data.samplers import iter_seeded_batches, subsample_indices
from medswarm.data.targets import TargetSpec
from medswarm.device.context import DeviceContext, split_batches
from medswarm.models.cnn import choose_input_shape, get_random_crop_shape
from medswarm.tasks.base import Task
from medswarm.tasks.registry import create_task
from medswarm.transforms.augmentation import (
    Shape,
    augment_batch,
    compute_input_shape,
    crop_randomly,
    to_multi_crop_tensor,
)

if TYPE_CHECKING:
    from medswarm.config.classification import CnnParams
    from medswarm.config.search import LossName
    from medswarm.config.training import TrainingConfig
    from medswarm.config.transforms import AugmentParams
    from medswarm.models.specs import Candidate

MAX_POSTPROCESSING_IMAGES = 1024  # for fitting the postprocessing of masks
Batches = Iterator[tuple[Tensor, Tensor]]  # inputs and targets, on the device


class DataModule(Protocol):
    @property
    def task(self) -> Task: ...

    @property
    def data_hash(self) -> str: ...

    @property
    def sampling_weights(self) -> np.ndarray: ...

    def iter_train_batches(
        self, config: TrainingConfig, device: DeviceContext, seed: int, start_step: int = 0
    ) -> Batches:
        """Yield the batches from `start_step` to `config.steps`. Each depends only on `seed` and its step."""

    def iter_val_batches(self, device: DeviceContext) -> Batches:
        """Yield the validation samples, without augmentation."""


def compute_data_hash(train: ArrayDataset, val: ArrayDataset) -> str:
    """Hash both splits. MLflow stores the value to find parent runs, so its format is fixed."""
    return sha256((train.digest + val.digest).encode()).hexdigest()[:16]


@dataclass
class ImageDataModule:
    train: ArrayDataset
    val: ArrayDataset
    policy: AugmentParams
    input_shape: Shape

    @property
    def task(self) -> Task:
        raise NotImplementedError

    @property
    def data_hash(self) -> str:
        return compute_data_hash(self.train, self.val)

    @property
    def sampling_weights(self) -> np.ndarray:
        return self.task.compute_sampling_weights(self.train, self.policy.balance)

    def iter_eval_batches(self, dataset: ArrayDataset, indices: np.ndarray, device: DeviceContext) -> Batches:
        """Yield inputs [B, 3 * crops, h, w] in 0..1 and stored targets of `indices`, unaugmented."""
        for batch in split_batches(indices):
            inputs = to_multi_crop_tensor(device.copy_to_device(dataset.images[batch]), self.input_shape)
            yield inputs, device.copy_to_device(self.task.read_targets(dataset, batch))

    def _sample_indices(
        self, config: TrainingConfig, seed: int, start_step: int
    ) -> Iterator[tuple[np.ndarray, int]]:
        strata, weights = self.task.get_strata(self.train), self.sampling_weights
        return iter_seeded_batches(strata, weights, config.steps, config.batch, seed, start_step)


@dataclass
class SegmentationDataModule(ImageDataModule):
    loss_name: LossName = "bce_dice"
    max_val_images: int | None = None

    @classmethod
    def from_candidate(
        cls,
        candidate: Candidate,
        train: ArrayDataset,
        val: ArrayDataset,
        policy: AugmentParams,
        size: int,
        max_val_images: int | None = None,
    ) -> Self:
        shape = compute_input_shape(train.image_size, size, 1 if candidate.network.kind == "fcedn" else 32)
        return cls(train, val, policy, shape, candidate.loss, max_val_images)

    @property
    def task(self) -> Task:
        return create_task(self.train.targets["segmentation"], loss_name=self.loss_name)

    def iter_train_batches(
        self, config: TrainingConfig, device: DeviceContext, seed: int, start_step: int = 0
    ) -> Batches:
        generator, read_count = torch.Generator(device.torch_device), config.steps * config.batch
        read_images = device.create_row_reader(self.train.images, read_count)
        read_masks = device.create_row_reader(self.train.masks, read_count)
        for indices, batch_seed in self._sample_indices(config, seed, start_step):
            generator.manual_seed(batch_seed)
            images, masks = read_images(indices), read_masks(indices)
            inputs, targets = augment_batch(images, masks, self.input_shape, self.policy, generator)
            assert targets is not None
            yield inputs, targets

    def iter_val_batches(self, device: DeviceContext) -> Batches:
        # The seed is fixed so that all search candidates are scored on the same images.
        indices = subsample_indices(self.val.mask_indices, self.max_val_images, seed=0)
        return self.iter_eval_batches(self.val, indices, device)


@dataclass
class ClassificationDataModule(ImageDataModule):
    random_crop_shape: Shape | None = None  # for training batches only

    @classmethod
    def from_config(
        cls, config: CnnParams, train: ArrayDataset, val: ArrayDataset, policy: AugmentParams
    ) -> Self:
        shape = choose_input_shape(config.model, train.image_size, config.size)
        return cls(train, val, policy, shape, get_random_crop_shape(config.model, shape, config.window))

    @property
    def task(self) -> Task:
        return create_task(self.train.targets["classification"])

    def iter_train_batches(
        self, config: TrainingConfig, device: DeviceContext, seed: int, start_step: int = 0
    ) -> Batches:
        task = self.task
        read_images = device.create_row_reader(self.train.images, config.steps * config.batch)
        for indices, batch_seed in self._sample_indices(config, seed, start_step):
            inputs = self.augment_images(read_images(indices), batch_seed)
            rng = np.random.default_rng(batch_seed)
            inputs = crop_randomly(inputs, self.random_crop_shape or self.input_shape, rng)
            yield inputs, device.copy_to_device(task.read_targets(self.train, indices))

    def iter_val_batches(self, device: DeviceContext) -> Batches:
        return self.iter_eval_batches(self.val, self.val.label_indices, device)

    def augment_images(self, images: Tensor, seed: int) -> Tensor:
        """Map uint8 `images` [B, H, W, 3 * crops] to augmented inputs [B, 3 * crops, h, w] in 0..1."""
        generator, crops = torch.Generator(images.device).manual_seed(seed), images.split(3, 3)
        return torch.cat(
            [augment_batch(crop, None, self.input_shape, self.policy, generator)[0] for crop in crops], 1
        )


@dataclass
class FeatureDataModule:
    """Cached backbone features for one Tree-CNN node. All included classes are sampled equally often."""

    features: np.ndarray
    labels: np.ndarray
    val_features: np.ndarray
    val_labels: np.ndarray
    class_targets: np.ndarray  # the node's output index for each class; -1 excludes the class
    data_hash: str

    @cached_property
    def task(self) -> Task:
        target = TargetSpec("multiclass", tuple(map(str, range(self.class_targets.max() + 1))))
        # Smoothing limits overfitting to a few hundred samples. Calibration restores the confidence.
        return create_task(target, label_smoothing=0.1)

    @property
    def sampling_weights(self) -> np.ndarray:
        return np.ones(self.task.output_channels)

    def iter_train_batches(
        self, config: TrainingConfig, device: DeviceContext, seed: int, start_step: int = 0
    ) -> Batches:
        strata = [np.flatnonzero(self.labels == label) for label in np.flatnonzero(self.class_targets >= 0)]
        weights, targets = [1 / len(strata)] * len(strata), self.class_targets[self.labels]
        for indices, _ in iter_seeded_batches(strata, weights, config.steps, config.batch, seed, start_step):
            yield device.copy_to_device(self.features[indices]), device.copy_to_device(targets[indices])

    def iter_val_batches(self, device: DeviceContext) -> Batches:
        targets = self.class_targets[self.val_labels]
        for indices in split_batches(np.flatnonzero(targets >= 0)):
            yield device.copy_to_device(self.val_features[indices]), device.copy_to_device(targets[indices])
