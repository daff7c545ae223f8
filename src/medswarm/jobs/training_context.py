"""Provide training stages with datasets, the augmentation policy, checkpoints and run tracking."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from torch import nn

from medswarm.config.training import ComputeParams, TrainingConfig
from medswarm.config.transforms import AugmentParams
from medswarm.data.dataset import ArrayDataset
from medswarm.device.context import DeviceContext
from medswarm.errors import UserError
from medswarm.jobs.checkpoint_paths import get_checkpoint_path, schedule_checkpoint_removal
from medswarm.jobs.paths import SPOOL_DIRECTORY
from medswarm.tracking.spool import RunSpool
from medswarm.training.data_modules import DataModule
from medswarm.training.history import TrainingResult
from medswarm.training.trainer import Trainer
from medswarm.utils.hashing import derive_seed
from medswarm.utils.io import read_json


def open_datasets(train: Path, val: Path) -> tuple[ArrayDataset, ArrayDataset]:
    return ArrayDataset.from_directory(train.parent), ArrayDataset.from_directory(val.parent)


def read_policy(plan: Path) -> AugmentParams:
    return AugmentParams.model_validate(read_json(plan)["policy"])


def create_run_spool(stage: str, code: str) -> RunSpool:
    return RunSpool(SPOOL_DIRECTORY, stage, code)


class TrainingContext(BaseModel):
    """The arguments that all training stages share."""

    seed: int
    compute: ComputeParams
    train: Path
    val: Path
    plan: Path
    code: str

    @cached_property
    def device(self) -> DeviceContext:
        return DeviceContext.from_config(self.compute)

    @cached_property
    def data(self) -> tuple[ArrayDataset, ArrayDataset, AugmentParams]:
        return *open_datasets(self.train, self.val), read_policy(self.plan)

    def fit_model[Model: nn.Module](
        self,
        stage: str,
        name: str,
        build_model: Callable[[], Model],
        data: DataModule,
        config: TrainingConfig,
        seed: int | None = None,
        **details: Any,
    ) -> tuple[Model, TrainingResult]:
        """Train or resume a run, and log it with `details`. By default, `seed` derives from `name`."""
        seed = derive_seed(self.seed, name) if seed is None else seed
        data_key = self.train, self.val, read_json(self.plan)["policy"]
        checkpoint = get_checkpoint_path(
            self.code, self.compute, data_key, data.data_hash, stage, name, config, seed, details
        )
        model, result = Trainer(config, self.device, checkpoint, name).fit(build_model, data, seed)
        schedule_checkpoint_removal(checkpoint)
        create_run_spool(stage, self.code).enqueue_run(name, result, details)
        return model, result


def require_converged(result: TrainingResult, key: str) -> None:
    if result.score is None:
        raise UserError(f"{key} diverged: its loss is not finite. Lower {key}.lr.")
