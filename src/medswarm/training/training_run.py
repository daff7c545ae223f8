"""The state of a training run, and its per-step logging, validation and early stopping."""

from __future__ import annotations

import math
import time
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from medswarm.device.context import DeviceContext
from medswarm.inference.inference_model import InferenceModel
from medswarm.optim import SCHEDULES
from medswarm.training.data_modules import DataModule
from medswarm.training.history import TrainingResult
from medswarm.training.train_step import TrainStep, clone_state_dict
from medswarm.utils.rng import get_rng_state, set_rng_state

if TYPE_CHECKING:
    from medswarm.config.training import TrainingConfig

CURVE_POINT_COUNT = 50
PLATEAU_VALIDATION_COUNT = 10


@dataclass
class TrainerState:
    losses: list[Tensor] = field(default_factory=list)  # since the last logged point
    best_weights: dict[str, Tensor] | None = None
    stale_validation_count: int = 0
    plateau_score: float = -math.inf  # best score at a plateau validation
    lr_reduction_count: int = 0
    training_seconds: float = 0.0
    finished: bool = False


class TrainingRun:
    def __init__(
        self, model: nn.Module, data: DataModule, config: TrainingConfig, device: DeviceContext, seed: int
    ) -> None:
        self.model, self.data, self.config, self.device = model, data, config, device
        self.train_step = TrainStep(
            model, data.task.compute_loss, data.iter_train_batches, config, device, seed
        )
        if device.torch_device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device.torch_device)
        hyperparameters = vars(config) | {
            "seed": seed,
            "data_hash": data.data_hash,
            "device": device.name,
            "threads": torch.get_num_threads(),
            "precision": "bf16" if device.uses_bf16 else "fp32",
            "parameters": count_parameters(model),
        }
        self.result = TrainingResult(hyperparameters, f"val_{data.task.primary_metric}", time.time())
        self.state, self.plateau_factor = TrainerState(), SCHEDULES[config.schedule].plateau_factor
        self.validation_steps = _space_steps(config.checks, config.steps)
        # These validations only control the learning rate. Selecting weights with them would give
        # the plateau schedule more candidates than the schedules it is compared with.
        self.plateau_steps = _space_steps(PLATEAU_VALIDATION_COUNT * (self.plateau_factor < 1), config.steps)
        self.scoring_steps = self.validation_steps | self.plateau_steps
        self.logging_steps = _space_steps(CURVE_POINT_COUNT, config.steps) | self.scoring_steps
        self.last_time = time.perf_counter()

    @property
    def stopped(self) -> bool:
        return self.result.diverged or self.state.stale_validation_count == self.config.patience

    def run_step(self, inputs: Tensor, targets: Tensor) -> None:
        result, config = self.result, self.config
        factor = compute_lr_factor(config, result.steps_done)
        factor *= self.plateau_factor**self.state.lr_reduction_count
        losses = self.train_step.step(inputs, targets, factor)
        self.state.losses.append(losses[0])
        result.gradient_evaluations += len(losses)
        result.steps_done += 1
        if result.steps_done in self.logging_steps:  # the only device synchronization
            self._log_step(config.lr * factor)
        self.state.training_seconds += self.record_elapsed_time()
        if not result.diverged and result.steps_done in self.scoring_steps:
            self._run_validation()
            self.record_elapsed_time()

    def finalize_training(self) -> None:
        if self.state.best_weights is not None:
            self.model.load_state_dict(self.state.best_weights)
        elif not self.result.diverged:
            self.train_step.set_eval_mode()
        self.state = TrainerState(finished=True)
        self.result.record_peak_memory(self.device.torch_device)
        self.record_elapsed_time()

    def record_elapsed_time(self, counted: bool = True) -> float:
        """Return the seconds since the previous call. Add them to `result.seconds` if `counted`."""
        previous_time, self.last_time = self.last_time, time.perf_counter()
        self.result.seconds += counted * (self.last_time - previous_time)
        return self.last_time - previous_time

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": self.model.state_dict(),
            "optimizer": None if self.state.finished else self.train_step.optimizer.state_dict(),
            "state": vars(self.state),
            "result": asdict(self.result),
            "rng_state": get_rng_state(self.device.torch_device),
        }

    def load_state_dict(self, checkpoint: dict[str, Any]) -> None:
        self.model.load_state_dict(checkpoint["weights"])
        self.result, self.state = TrainingResult(**checkpoint["result"]), TrainerState(**checkpoint["state"])
        if not self.state.finished:
            self.train_step.optimizer.load_state_dict(checkpoint["optimizer"])
        set_rng_state(self.device.torch_device, checkpoint["rng_state"])

    def _log_step(self, lr: float) -> None:
        loss, self.state.losses = torch.stack(self.state.losses).mean().item(), []
        points = {"loss": loss, "lr": lr, **self.train_step.summarize_learned_rates()}
        self.result.diverged = not all(map(math.isfinite, points.values()))
        if not self.result.diverged:
            self.result.add_points(points)

    def _run_validation(self) -> None:
        result, state, data = self.result, self.state, self.data
        if not all(weight.isfinite().all() for weight in self.model.parameters()):
            result.diverged = True
            return
        with self.train_step.use_eval_weights():
            with self.train_step.autocast:
                model = InferenceModel(self.model, data.task)
                batches = model.iter_logits(data.iter_val_batches(self.device))
                score = data.task.score_validation(batches, data.sampling_weights)
            if result.steps_done in self.validation_steps:
                self._record_validation(score)
        if result.steps_done in self.plateau_steps and score is not None:
            state.lr_reduction_count += int(score <= state.plateau_score)
            state.plateau_score = max(state.plateau_score, float(score))

    def _record_validation(self, score: float | None) -> None:
        result, state = self.result, self.state
        result.add_points(
            {"seconds": state.training_seconds, "gradient_evaluations": result.gradient_evaluations}
        )
        if score is None:
            return
        result.add_points({result.metric: float(score)})
        best_score = -math.inf if result.score is None else result.score
        state.stale_validation_count = 0 if score > best_score else state.stale_validation_count + 1
        if score >= best_score:
            result.score, state.best_weights = float(score), clone_state_dict(self.model)


def compute_lr_factor(config: TrainingConfig, step: int) -> float:
    warmup = min(1.0, (step + 1) / max(1.0, config.warmup * config.steps))
    return warmup * SCHEDULES[config.schedule].compute_factor(step / config.steps)


def count_parameters(model: nn.Module) -> int:
    return sum(weight.numel() for weight in model.parameters())


def _space_steps(count: int, steps: int) -> set[int]:
    """Return `count` evenly spaced step numbers, ending at `steps`."""
    return {math.ceil(steps * point / count) for point in range(1, count + 1)}
