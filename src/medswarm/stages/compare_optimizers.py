"""Run one experiment of the optimizer comparison: learning rate trials, then one run per seed."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel

from medswarm.comparison.experiment import (
    create_data_module,
    create_model_builder,
    create_training_config,
    is_pretrained,
)
from medswarm.comparison.lr_search import tune_learning_rate
from medswarm.config.comparison import ExperimentConfig
from medswarm.data.dataset import ArrayDataset
from medswarm.device.context import DeviceContext
from medswarm.inference.inference_model import InferenceModel
from medswarm.jobs.paths import TRIAL_CACHE_DIRECTORY
from medswarm.jobs.training_context import TrainingContext
from medswarm.models.cnn import Cnn
from medswarm.training.data_modules import ClassificationDataModule
from medswarm.training.history import TrainingResult
from medswarm.utils.hashing import compute_cache_key, derive_seed
from medswarm.utils.io import write_json, write_text


class RunResult(BaseModel):
    training: TrainingResult
    probabilities: list[list[float]] | None = None  # of the test images; None for a trial or a diverged run


def run_experiment(experiment: ExperimentConfig, context: TrainingContext, test: Path, results: Path) -> None:
    """Run `experiment`. All experiments share seeds, so initial weights, batches and augmentation match."""
    data, pretrained = create_data_module(experiment, *context.data), is_pretrained(experiment)
    build_model = create_model_builder(experiment, len(data.train.class_names), pretrained)
    default_config = create_training_config(experiment, len(data.train.label_indices))
    details = {"model": experiment.model, "hidden": experiment.run.hidden, "pretrained": pretrained}

    def load_or_train(name: str, lr: float, seed: int, test: ArrayDataset | None = None) -> RunResult:
        """Cache each finished run on disk, so that a restart or more seeds trains only the missing runs."""
        config = default_config.model_copy(update={"lr": lr})
        data_key = data.data_hash, data.policy, test and test.digest
        conditions = context.code, context.compute, context.device.name, details, data_key, config, seed
        path = TRIAL_CACHE_DIRECTORY / "compare" / f"{compute_cache_key(*conditions)}.json"
        if not path.exists():
            name = f"{experiment.optimizer} {experiment.schedule} {name}"
            model, training = context.fit_model("compare", name, build_model, data, config, seed, **details)
            result = RunResult(training=training)
            if test and training.score is not None:
                result.probabilities = _predict_probabilities(model, data, test, context.device)
            write_text(path, result.model_dump_json())
        return RunResult.model_validate_json(path.read_bytes())

    def run_trial(lr: float) -> TrainingResult:
        return load_or_train(f"trial {lr:.2g}", lr, derive_seed(context.seed, "compare trial")).training

    trials = tune_learning_rate(default_config.lr, experiment.trials, run_trial) if experiment.trials else {}
    lr, test_dataset = next(iter(trials), default_config.lr), ArrayDataset.from_directory(test.parent)
    run_results = [
        load_or_train(str(index), lr, derive_seed(context.seed, "compare", index), test_dataset)
        for index in range(experiment.seeds)
    ]
    write_json(
        results,
        {
            **experiment.model_dump(include={"model", "optimizer", "schedule"}),
            "steps": default_config.steps,
            "lr": lr,
            "pretrained": pretrained,
            "shape": data.input_shape,
            "trials": [asdict(training) for training in trials.values()],
            "runs": [result.model_dump() for result in run_results],
        },
    )


def _predict_probabilities(
    model: Cnn, data: ClassificationDataModule, test: ArrayDataset, device: DeviceContext
) -> list[list[float]] | None:
    """Return probabilities [N, C] under uniform class priors, or None if a logit is not finite."""
    if not len(test.images):
        return []
    batches = data.iter_eval_batches(test, np.arange(len(test.images)), device)
    with device.create_autocast():
        logits = torch.cat([logits for logits, _ in InferenceModel(model, data.task).iter_logits(batches)])
    if not logits.isfinite().all():
        return None
    return data.task.compute_balanced_probabilities(logits, data.sampling_weights).round(6).tolist()
