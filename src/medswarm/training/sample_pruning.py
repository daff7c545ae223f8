"""Removal of the training images with the highest loss. Supports multiclass targets only."""

from dataclasses import replace

import numpy as np
from torch import nn

from medswarm.device.context import DeviceContext
from medswarm.inference.inference_model import InferenceModel
from medswarm.tasks.multiclass_classification import compute_log_likelihoods
from medswarm.training.data_modules import ClassificationDataModule


def prune_hardest_samples(
    data: ClassificationDataModule, scoring_model: nn.Module, fraction: float, device: DeviceContext
) -> ClassificationDataModule:
    """Remove the same `fraction` of each class; a global cutoff would remove the rare classes."""
    train, indices, model = data.train, data.train.label_indices, InferenceModel(scoring_model, data.task)
    likelihoods, labels = np.zeros(len(train.labels)), train.labels.copy()
    with device.create_autocast():
        batches = model.iter_logits(data.iter_eval_batches(train, indices, device))
        likelihoods[indices] = np.concatenate([compute_log_likelihoods(*batch) for batch in batches])
    for stratum in data.task.get_strata(train):
        labels[stratum[np.argsort(likelihoods[stratum], kind="stable")[: int(fraction * len(stratum))]]] = -1
    return replace(data, train=replace(train, labels=labels, digest=f"{train.digest} less {fraction}"))
