import json
import math
from dataclasses import asdict, dataclass, field
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from medswarm.config.search import FcednSpace, ModelLimits
from medswarm.config.training import ComputeParams, TrainingConfig
from medswarm.config.transforms import AugmentParams
from medswarm.data.samplers import sample_batches
from medswarm.device.context import DeviceContext
from medswarm.inference.inference_model import InferenceModel
from medswarm.models.cnn import Cnn
from medswarm.models.segmenter import build_segmenter
from medswarm.models.specs import CnnSpec
from medswarm.optim import OPTIMIZERS
from medswarm.search.spaces import decode_position
from medswarm.tasks.binary_segmentation import MaskPostprocessing
from medswarm.tasks.losses import MASK_LOSSES
from medswarm.training.data_modules import ClassificationDataModule, SegmentationDataModule
from medswarm.training.trainer import Trainer

INPUTS = torch.linspace(-1, 1, 24).view(8, 3)
TARGETS = INPUTS.sum(1, keepdim=True)
CANDIDATE = decode_position(FcednSpace(filters=(8, 8)), np.zeros(22), ModelLimits())
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@dataclass
class RegressionDataModule:
    scores: list = field(default_factory=lambda: [1.0])
    val_outputs: list = field(default_factory=list)
    primary_metric, is_spatial, data_hash, sampling_weights = "score", False, "data", None
    task = property(lambda self: self)  # the stub is its own task

    def iter_train_batches(self, config, device, seed, start_step=0):
        return iter([(INPUTS, TARGETS)] * (config.steps - start_step))

    def iter_val_batches(self, device):
        yield INPUTS, TARGETS

    def compute_loss(self, outputs, targets):
        return nn.functional.mse_loss(outputs, targets)

    def score_validation(self, batches, sampling_weights):
        self.val_outputs.append(next(batches)[0][:, 0, 0])
        return self.scores[len(self.val_outputs) - 1]


def test_trainer_matches_reference_torch_loop(device):
    model, _ = Trainer(TrainingConfig(steps=20, lr=0.05, warmup=0), device).fit(
        partial(nn.Linear, 3, 1), RegressionDataModule(), 3
    )
    torch.manual_seed(3)
    reference = nn.Linear(3, 1)
    optimizer = torch.optim.AdamW(reference.parameters(), 0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 20)
    for _ in range(20):
        optimizer.zero_grad()
        nn.functional.mse_loss(reference(INPUTS), TARGETS).backward()
        optimizer.step()
        schedule.step()
    torch.testing.assert_close(model.state_dict(), reference.state_dict())


def test_best_validated_weights_are_restored(device):
    data = RegressionDataModule([0.2, 0.9, 0.5])
    model, result = Trainer(TrainingConfig(steps=9, lr=0.1, checks=3), device).fit(
        partial(nn.Linear, 3, 1), data, 0
    )
    assert result.curves["val_score"] == [(3, 0.2), (6, 0.9), (9, 0.5)] and result.score == 0.9
    assert torch.equal(model(INPUTS), data.val_outputs[1]) and not torch.equal(
        model(INPUTS), data.val_outputs[2]
    )


def test_early_stopping_restores_best_weights(device):
    data = RegressionDataModule([0.2, 0.1, 0.9, 0.9, 0.5, 1.0])
    config = TrainingConfig(steps=12, lr=0.1, checks=6, patience=2)
    model, result = Trainer(config, device).fit(partial(nn.Linear, 3, 1), data, 0)
    assert result.steps_done == 10 and result.score == 0.9
    assert torch.equal(model(INPUTS), data.val_outputs[3])  # the later of the two that tie


def test_plateau_halves_lr_without_selecting_weights(device):
    scores = [0.1, 0.2, 0.2, 0.9, 0.3, 0.3, 0.95, 0.1, 0.96, 0.5]
    config = TrainingConfig(steps=10, lr=0.1, schedule="plateau", warmup=0)
    _, result = Trainer(config, device).fit(partial(nn.Linear, 3, 1), RegressionDataModule(scores), 0)
    assert [lr for _, lr in result.curves["lr"]] == [
        0.1 / 2**reduction_count for reduction_count in (0, 0, 0, 1, 1, 2, 3, 3, 4, 4)
    ]
    assert result.curves["val_score"] == [(10, 0.5)]


def test_step_applies_clipping_and_optimizer_kwargs(device):
    def run_one_step(**overrides):
        config = TrainingConfig(steps=1, optimizer="sgd", schedule="constant", **{"lr": 1} | overrides)
        return nn.utils.parameters_to_vector(
            Trainer(config, device).fit(partial(nn.Linear, 3, 1), RegressionDataModule(), 0)[0].parameters()
        )

    start = run_one_step(lr=1e-20)
    assert torch.dist(run_one_step(clip=0.01), start).item() == pytest.approx(0.01, rel=1e-3)
    torch.testing.assert_close(run_one_step(settings={"weight_decay": "5e-1"}), run_one_step() - start / 2)


def test_learned_rates_are_recorded(device):
    config = TrainingConfig(steps=30, optimizer="hdqhadam", lr=0.01)
    curves = Trainer(config, device).fit(partial(nn.Linear, 3, 1), RegressionDataModule(), 0)[1].curves
    low, mean, high = (curves[f"learned_lr{end}"][-1][1] for end in ("_low", "", "_high"))
    assert curves["learned_lr"][0] == (1, pytest.approx(0.01)) and low < mean < high


def test_overflow_in_last_step_counts_as_divergence(device):
    config = TrainingConfig(steps=1, optimizer="sgd", lr=100, settings={"weight_decay": 1e38})
    _, result = Trainer(config, device).fit(partial(nn.Linear, 3, 1), RegressionDataModule(), 0)
    assert result.diverged and result.score is None


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_extreme_lr_does_not_raise(device, name):
    def build_model():
        return nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 4), nn.Linear(4, 1))

    data = RegressionDataModule()
    data.score_validation = lambda *_: 1.0
    _, result = Trainer(TrainingConfig(steps=40, optimizer=name, lr=100), device).fit(build_model, data, 0)
    assert result.diverged == (result.score is None) and json.dumps(asdict(result), allow_nan=False)


def test_divergence_is_recorded(device):
    config = TrainingConfig(steps=200, optimizer="sgd", lr=100)
    _, result = Trainer(config, device).fit(partial(nn.Linear, 3, 1), RegressionDataModule(), 0)
    assert result.diverged and result.score is None
    assert all(math.isfinite(loss) for _, loss in result.curves["loss"])


@pytest.mark.parametrize("device_name", DEVICES)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_segmenter_learns_deterministically(datasets, device_name, precision):
    device = DeviceContext.from_config(ComputeParams(device=device_name, precision=precision))
    data = SegmentationDataModule.from_candidate(CANDIDATE, *datasets, AugmentParams(), 32)
    build_model, config = (
        partial(build_segmenter, CANDIDATE.network),
        TrainingConfig(steps=50, batch=8, lr=0.02),
    )
    first, repeated, other = (Trainer(config, device).fit(build_model, data, seed)[1] for seed in (0, 0, 1))
    assert first.score > 0.7 and first.settings["precision"] == precision
    assert first.curves["loss"] == repeated.curves["loss"] != other.curves["loss"]


@pytest.mark.parametrize("device_name", DEVICES)
def test_classifier_learns_from_dataset_smaller_than_batch(datasets, device_name):
    device = DeviceContext.from_config(ComputeParams(device=device_name))
    data = ClassificationDataModule(*datasets, AugmentParams(), (32, 32))
    build_model = partial(Cnn, CnnSpec(backbone="test_resnet", classes=2))
    assert (
        Trainer(TrainingConfig(steps=30, batch=32, lr=0.01), device).fit(build_model, data, 0)[1].score == 1
    )


@pytest.mark.parametrize("name", MASK_LOSSES)
def test_mask_loss_is_minimal_at_target(name):
    targets = (torch.arange(64).view(1, 1, 8, 8) % 3 == 0).float()
    correct, uncertain, wrong = (
        MASK_LOSSES[name](scale * (2 * targets - 1), targets) for scale in (20, 0, -20)
    )
    assert correct == pytest.approx(0, abs=1e-4) and correct < uncertain < wrong


def test_batches_follow_sampling_weights_and_cover_strata_evenly():
    indices = np.concatenate(
        list(sample_batches([np.arange(3), np.arange(3, 103)], [0.25, 0.75], 500, 8, seed=0))
    )
    counts = np.bincount(indices)
    assert len(indices) == 4000 and counts[:3].sum() / 4000 == pytest.approx(0.25, abs=0.02)
    assert np.ptp(counts[:3]) <= 1 and np.ptp(counts[3:]) <= 1


class UnderconfidentModel(nn.Module):
    """Detects the squares, but with a probability of only 0.35."""

    def forward(self, images):
        return torch.where(images.amax(1, keepdim=True) > 0.5, 0.35, 0.01).logit()


def test_postprocessing_search_changes_only_what_improves_validation(datasets, device):
    data = SegmentationDataModule(*datasets, AugmentParams(), (24, 32))
    batches = InferenceModel(UnderconfidentModel(), data.task, "all").iter_logits(
        data.iter_val_batches(device)
    )
    assert data.task.fit_postprocessing(batches, [1], []) == (MaskPostprocessing(threshold=0.3), 1)
