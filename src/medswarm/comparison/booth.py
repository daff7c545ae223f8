"""Optimizer trajectories on the Booth function, computed with the regular training step.

The function is a least-squares problem with two weights and two samples: x + 2y = 7 and 2x + y = 5.
"""

import math
from dataclasses import dataclass, field
from itertools import repeat

import torch
from torch import Tensor, nn

from medswarm.config.training import TrainingConfig
from medswarm.device.context import DeviceContext
from medswarm.training.data_modules import Batches
from medswarm.training.train_step import TrainStep

START, MINIMUM = (6.0, 14.0), (1.0, 3.0)
TOLERANCE, CONVERGENCE_STEPS = 0.05, 20  # converged means staying within the tolerance for this many steps
MAX_STEPS, MAX_DISTANCE = 500, 1e3
LEARNING_RATES = [10 ** (quarter / 4) for quarter in range(8, -13, -1)]  # large values stop earliest
INAPPLICABLE = {
    "fa": "It changes the gradients of hidden layers, and this model has none.",
    "dfa": "It changes the gradients of hidden layers, and this model has none.",
    "nd_adam": "It normalizes the weights of hidden units, and without them equals adam.",
}


def iter_booth_batches(config: TrainingConfig, device: DeviceContext, seed: int) -> Batches:
    batch = torch.tensor([[1.0, 2.0], [2.0, 1.0]]), torch.tensor([[7.0], [5.0]])
    return repeat(batch, config.steps)


def compute_booth_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets).square().sum()


@dataclass
class Trajectory:
    lr: float
    path: list[list[float]] = field(default_factory=lambda: [list(START)])
    steps: int | None = None  # until convergence; None without convergence
    gradients: int | None = None

    @property
    def sort_key(self) -> tuple[float, float]:
        return self.steps or math.inf, math.dist(self.path[-1], MINIMUM)


def trace_optimizer(optimizer: str, lr: float, seed: int, max_steps: int = MAX_STEPS) -> Trajectory:
    torch.manual_seed(seed)
    model, device = nn.Linear(2, 1, bias=False), DeviceContext(torch.device("cpu"))
    model.weight.data = torch.tensor([START])
    config = TrainingConfig(optimizer=optimizer, lr=lr, steps=max_steps + CONVERGENCE_STEPS)
    train_step = TrainStep(model, compute_booth_loss, iter_booth_batches, config, device, seed)
    trajectory, steps_in_tolerance, gradient_counts = Trajectory(lr), 0, [0]
    for inputs, targets in iter_booth_batches(config, device, seed):
        gradient_counts.append(gradient_counts[-1] + len(train_step.step(inputs, targets, 1.0)))
        with train_step.use_eval_weights():
            point = model.weight[0].tolist()
        if not (distance := math.dist(point, MINIMUM)) < MAX_DISTANCE:
            break
        trajectory.path.append(point)
        steps_in_tolerance = steps_in_tolerance + 1 if distance <= TOLERANCE else 0
        if steps_in_tolerance > CONVERGENCE_STEPS:
            trajectory.steps = len(trajectory.path) - steps_in_tolerance
            trajectory.gradients = gradient_counts[trajectory.steps]
            break
    return trajectory


def trace_tuned_optimizer(optimizer: str, seed: int) -> Trajectory:
    """Return the trajectory that converges first, or else ends nearest. Stop runs that cannot win early."""
    best = trace_optimizer(optimizer, LEARNING_RATES[0], seed)
    for lr in LEARNING_RATES[1:]:
        trajectory = trace_optimizer(optimizer, lr, seed, best.steps or MAX_STEPS)
        best = min(best, trajectory, key=lambda candidate: candidate.sort_key)
    return best
