"""The training loop."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import nn

from medswarm.device.context import DeviceContext
from medswarm.device.gpu_locks import lock_gpu
from medswarm.training.checkpoint import Checkpoint
from medswarm.training.data_modules import DataModule
from medswarm.training.history import TrainingResult
from medswarm.training.training_run import TrainingRun
from medswarm.utils.progress import track_progress

if TYPE_CHECKING:
    from medswarm.config.training import TrainingConfig

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trainer:
    config: TrainingConfig
    device: DeviceContext
    checkpoint_path: Path | None = None  # resumed if present; holds the result until the caller deletes it
    progress_label: str | None = None

    def fit[Model: nn.Module](
        self, build_model: Callable[[], Model], data: DataModule, seed: int
    ) -> tuple[Model, TrainingResult]:
        """Build and train a model on `data.task`. Return it in eval mode, with its best weights."""
        fallbacks = {False: "an exclusive GPU lock", True: "activations offloaded to the CPU"}
        for exclusive, fallback in fallbacks.items():
            try:
                with lock_gpu(self.device.torch_device, exclusive):
                    return self._run_loop(build_model, data, seed, self.device)
            except torch.OutOfMemoryError:
                log.warning("The GPU ran out of memory. Resuming with %s.", fallback)
        with lock_gpu(self.device.torch_device, True):
            return self._run_loop(build_model, data, seed, replace(self.device, offload_to_cpu=True))

    def _run_loop[Model: nn.Module](
        self, build_model: Callable[[], Model], data: DataModule, seed: int, device: DeviceContext
    ) -> tuple[Model, TrainingResult]:
        torch.manual_seed(seed)
        model = build_model()
        device.prepare_model(model).train()
        run = TrainingRun(model, data, self.config, device, seed)
        checkpoint = Checkpoint(self.checkpoint_path, run, seed) if self.checkpoint_path else None
        if checkpoint:
            checkpoint.resume_run()
        if run.state.finished:
            return model.eval(), run.result

        start_step = run.result.steps_done
        batches = data.iter_train_batches(self.config, device, seed, start_step)
        for inputs, targets in track_progress(batches, self.progress_label, self.config.steps - start_step):
            run.run_step(inputs, targets)
            if run.stopped:
                break
            if checkpoint:
                checkpoint.save_if_due()
        run.finalize_training()
        if checkpoint:
            checkpoint.save_state()
        return model.eval(), run.result
