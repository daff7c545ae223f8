"""Interruption and resumption of the training loop."""

import math
import os
from dataclasses import dataclass
from functools import partial

import pytest
import torch
from pytorch_optimizer import ScheduleFreeAdamW
from torch import nn

from medswarm.config.training import TrainingConfig
from medswarm.jobs.checkpoint_paths import (
    CHECKPOINT_DIRECTORY,
    get_checkpoint_path,
    remove_finished_checkpoints,
    schedule_checkpoint_removal,
)
from medswarm.optim import OPTIMIZERS
from medswarm.training.checkpoint import INTERVAL_VARIABLE, Checkpoint
from medswarm.training.trainer import Trainer

IMAGES = torch.randn(32, 3, 5, 5, generator=torch.Generator().manual_seed(0))
LABELS = (IMAGES.mean((1, 2, 3)) > 0).long()
CONFIG = TrainingConfig(steps=12, checks=3, lr=0.01)


@dataclass
class StubDataModule:
    interrupt_after: float = math.inf
    steps: int = 0
    primary_metric, is_spatial, data_hash, sampling_weights = "score", False, "data", None
    task = property(lambda self: self)  # the stub is its own task

    def iter_train_batches(self, config, device, seed, start_step=0):
        for step in range(start_step, config.steps):
            if self.steps >= self.interrupt_after:
                raise KeyboardInterrupt
            yield IMAGES[step % 2 :: 2], LABELS[step % 2 :: 2]

    def compute_loss(self, outputs, targets):
        self.steps += 1
        return nn.functional.cross_entropy(outputs, targets)

    def iter_val_batches(self, device):
        yield IMAGES, LABELS

    def score_validation(self, batches, sampling_weights):
        logits, labels = next(batches)
        return -nn.functional.cross_entropy(logits[:, 0, 0], labels).item()


def build_model(dropout=0.2):
    extractor = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(*extractor, nn.Linear(36, 6), nn.Tanh(), nn.Dropout(dropout), nn.Linear(6, 2))


def summarize_run(model, result):
    weights = {key: value.tolist() for key, value in model.state_dict().items()}
    curves = {name: points for name, points in result.curves.items() if name != "seconds"}
    return weights, curves, result.score, result.steps_done, result.gradient_evaluations, torch.rand(1).item()


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv(INTERVAL_VARIABLE, "0")
    return tmp_path / "state.pt"


def interrupt_training(path, device, config=CONFIG, after=7):
    with pytest.raises(KeyboardInterrupt):
        Trainer(config, device, path).fit(build_model, StubDataModule(after), 0)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_resumed_run_is_identical_and_counts_gradients(name, device, path, monkeypatch):
    monkeypatch.setattr(
        Checkpoint, "save_if_due", lambda self: self.run.result.steps_done == 7 and self.save_state()
    )
    spec, data = OPTIMIZERS[name], StubDataModule()
    config = TrainingConfig(steps=12, checks=3, optimizer=name, lr=spec.lr, schedule="plateau")
    model, result = Trainer(config, device).fit(build_model, StubDataModule(), 0)
    uninterrupted = summarize_run(model, result)
    assert result.curves["gradient_evaluations"] == [
        (step, step * spec.gradients_per_step) for step in (4, 8, 12)
    ]
    interrupt_training(path, device, config, after=9 * spec.gradients_per_step)
    assert summarize_run(*Trainer(config, device, path).fit(build_model, data, 0)) == uninterrupted
    assert data.steps == 5 * spec.gradients_per_step


def test_resume_restores_best_weights_plateau_state_and_pending_losses(device, path):
    config = TrainingConfig(steps=150, checks=15, patience=7, schedule="plateau", lr=0.01)

    def create_data(interrupt_after=math.inf):
        worsening = StubDataModule(interrupt_after)
        worsening.score_validation = lambda *arguments: -StubDataModule().score_validation(*arguments)
        return worsening

    model, result = Trainer(config, device).fit(build_model, create_data(), 0)
    uninterrupted = summarize_run(model, result)
    assert result.steps_done == 80 and result.curves["lr"][-1][1] < 0.002
    with pytest.raises(KeyboardInterrupt):
        Trainer(config, device, path).fit(build_model, create_data(47), 0)
    assert summarize_run(*Trainer(config, device, path).fit(build_model, create_data(), 0)) == uninterrupted


def test_finished_run_is_not_repeated(device, path):
    first = summarize_run(*Trainer(CONFIG, device, path).fit(build_model, StubDataModule(), 0))
    assert (
        summarize_run(*Trainer(CONFIG, device, path).fit(build_model, StubDataModule(interrupt_after=1), 0))
        == first
    )


@pytest.mark.parametrize("change", ["config", "seed", "model", "truncated", "bit flip"])
def test_stale_or_corrupt_checkpoint_is_not_resumed(change, device, path):
    interrupt_training(path, device)
    saved = bytearray(path.read_bytes())
    if change == "bit flip":
        saved[saved.index(torch.load(path)["weights"]["7.weight"].numpy().tobytes())] ^= 1
    path.write_bytes(saved[:500] if change == "truncated" else saved)
    config, data = CONFIG.model_copy(update={"clip": 9} if change == "config" else {}), StubDataModule()
    model = partial(build_model, 0.3) if change == "model" else build_model
    Trainer(config, device, path).fit(model, data, int(change == "seed"))
    assert data.steps == 12


def test_schedule_free_returns_averaged_weights_regardless_of_validation_count(device):
    config = TrainingConfig(steps=12, optimizer="schedule_free", schedule="constant", warmup=0, lr=0.02)
    model, validated_once = Trainer(config, device).fit(build_model, StubDataModule(), 0)
    _, validated_often = Trainer(config.model_copy(update={"checks": 4}), device).fit(
        build_model, StubDataModule(), 0
    )
    assert validated_often.curves["loss"] == validated_once.curves["loss"]

    torch.manual_seed(0)
    reference, data = device.prepare_model(build_model()), StubDataModule()
    optimizer = ScheduleFreeAdamW(reference.parameters(), 0.02)
    for images, labels in data.iter_train_batches(config, device, 0):
        optimizer.zero_grad()
        data.compute_loss(reference(images), labels).backward()
        optimizer.step()
    optimizer.eval()
    torch.optim.swa_utils.update_bn(
        data.iter_train_batches(config.model_copy(update={"steps": 20}), device, 0), reference
    )
    torch.testing.assert_close(model.state_dict(), reference.state_dict())


def test_finished_checkpoint_is_kept_until_job_completes(path):
    path.touch()
    schedule_checkpoint_removal(path)
    assert path.exists()
    remove_finished_checkpoints()
    assert not path.exists()


def test_abandoned_checkpoints_are_cleared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CHECKPOINT_DIRECTORY.mkdir(parents=True)
    current, recent, abandoned = (get_checkpoint_path(lr) for lr in (1, 2, 3))
    for file in (current, recent, abandoned):
        file.touch()
    for file in (current, abandoned):
        os.utime(file, (0, 0))
    get_checkpoint_path(1)
    assert set(current.parent.iterdir()) == {current, recent}
