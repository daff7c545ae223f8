"""The data, model and training config of one experiment, shared by the comparison and its time budget."""

from collections.abc import Callable
from functools import partial

from medswarm.config.comparison import ExperimentConfig
from medswarm.config.training import TrainingConfig
from medswarm.config.transforms import AugmentParams
from medswarm.data.dataset import ArrayDataset
from medswarm.models.cnn import Cnn, choose_input_shape
from medswarm.models.registry import get_model_info
from medswarm.models.specs import CnnSpec
from medswarm.optim import OPTIMIZERS
from medswarm.training.data_modules import ClassificationDataModule

WARMUP_FRACTION = 0.05


def create_data_module(
    experiment: ExperimentConfig, train: ArrayDataset, val: ArrayDataset, policy: AugmentParams
) -> ClassificationDataModule:
    shape = choose_input_shape(experiment.model, train.image_size, experiment.run.size)
    return ClassificationDataModule(train, val, policy, shape)


def is_pretrained(experiment: ExperimentConfig) -> bool:
    return experiment.run.pretrained and get_model_info(experiment.model).weights


def create_model_builder(
    experiment: ExperimentConfig, class_count: int, pretrained: bool
) -> Callable[[], Cnn]:
    spec = CnnSpec(backbone=experiment.model, classes=class_count, hidden=experiment.run.hidden)
    return partial(Cnn, spec, pretrained)


def get_step_divisor(experiment: ExperimentConfig) -> int:
    """Return the gradient evaluations per step under `tuned`, which equalizes their total, and else 1."""
    return OPTIMIZERS[experiment.optimizer].gradients_per_step if experiment.protocol == "tuned" else 1


def create_training_config(experiment: ExperimentConfig, image_count: int) -> TrainingConfig:
    """Create the config for `image_count` training images, at the fixed or initial learning rate."""
    return TrainingConfig(
        **experiment.run.model_dump(include={"size", "batch", "checks"}),
        **experiment.model_dump(include={"optimizer", "schedule", "settings", "patience"}),
        steps=max(1, experiment.run.count_steps(image_count) // get_step_divisor(experiment)),
        lr=experiment.lr or OPTIMIZERS[experiment.optimizer].lr,
        warmup=WARMUP_FRACTION if experiment.protocol == "tuned" else 0,
    )
