"""Measurement of training throughput, by running the training loop on noise images."""

import time
from collections.abc import Callable
from statistics import median

import numpy as np
from torch import nn

from medswarm.config.training import TrainingBudget, TrainingConfig
from medswarm.data.dataset import ArrayDataset
from medswarm.data.targets import TargetSpec
from medswarm.device.context import DeviceContext
from medswarm.study.budget.survey import Survey
from medswarm.training.data_modules import Batches, DataModule
from medswarm.training.trainer import Trainer
from medswarm.utils.hashing import compute_cache_key

TIMING_SECONDS, MIN_STEPS, MAX_STEPS = 1.0, 5, 50
ModelBuilder = Callable[[], nn.Module]


def create_noise_dataset(image_size: tuple[int, int], class_count: int) -> ArrayDataset:
    count = max(class_count, 16)
    images = np.random.default_rng(0).integers(256, size=(count, *image_size[::-1], 3), dtype=np.uint8)
    indices = np.arange(count)
    targets = {
        "segmentation": TargetSpec("binary_mask"),
        "classification": TargetSpec("multiclass", tuple(map(str, range(class_count)))),
    }
    return ArrayDataset(images, images[..., 0].copy(), indices, indices % class_count, targets, "noise")


class _TimedDataModule:
    """Records the start time of each step, stops after `TIMING_SECONDS`, and skips validation."""

    def __init__(self, data: DataModule) -> None:
        self.data, self.times = data, list[float]()
        self.task, self.data_hash, self.sampling_weights = data.task, data.data_hash, data.sampling_weights

    def iter_train_batches(
        self, config: TrainingConfig, device: DeviceContext, seed: int, start_step: int = 0
    ) -> Batches:
        for batch in self.data.iter_train_batches(config, device, seed):
            self.times.append(time.perf_counter())
            if len(self.times) > MIN_STEPS and self.times[-1] - self.times[1] > TIMING_SECONDS:
                return
            yield batch

    def iter_val_batches(self, device: DeviceContext) -> Batches:
        return iter(())


def create_timing_config(budget: TrainingBudget) -> TrainingConfig:
    hyperparameters = budget.model_dump(include={"batch", "optimizer", "settings"})
    return TrainingConfig(steps=MAX_STEPS, lr=1e-5, **hyperparameters)


def measure_seconds_per_image(
    build_model: ModelBuilder, data: DataModule, budget: TrainingBudget, device: DeviceContext
) -> float:
    # At MAX_STEPS the loop logs the loss after every step, which synchronizes the GPU.
    timed = _TimedDataModule(data)
    Trainer(create_timing_config(budget), device).fit(build_model, timed, seed=0)
    return median(np.diff(timed.times)) / budget.batch


class Profiler:
    """Provides a noise dataset shaped like `survey`, and caches the timings measured on it."""

    def __init__(self, survey: Survey, device: DeviceContext) -> None:
        self.device, self.timings = device, dict[str, float]()
        self.dataset = create_noise_dataset(survey.image_size, max(2, survey.class_count))

    def time_image(
        self, model_key: object, build_model: ModelBuilder, data: DataModule, budget: TrainingBudget
    ) -> float:
        """Return the training seconds per image of the model that `model_key` identifies."""
        key = compute_cache_key(model_key, budget.size, create_timing_config(budget))
        if key not in self.timings:
            self.timings[key] = measure_seconds_per_image(build_model, data, budget, self.device)
        return self.timings[key]
