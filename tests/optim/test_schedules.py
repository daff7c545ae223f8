import pytest
import torch
from torch.optim import lr_scheduler

from medswarm.optim import SCHEDULES

# torch's schedulers, stepped once in each of 100 epochs.
REFERENCE_SCHEDULERS = {
    "constant": lambda sgd: lr_scheduler.ConstantLR(sgd, 1.0),
    "cyclic": lambda sgd: lr_scheduler.CyclicLR(sgd, 0.1, 1.0, step_size_up=4, cycle_momentum=False),
    "step": lambda sgd: lr_scheduler.StepLR(sgd, 10, 0.5),
    "exponential": lambda sgd: lr_scheduler.ExponentialLR(sgd, 0.96),
    "inverse_time": lambda sgd: lr_scheduler.MultiplicativeLR(sgd, lambda epoch: (9 + epoch) / (10 + epoch)),
    "cosine": lambda sgd: lr_scheduler.CosineAnnealingLR(sgd, 100),
}


@pytest.mark.parametrize("name", sorted(SCHEDULES.keys() - {"plateau"}))
def test_matches_torch_over_100_epochs(name):
    sgd = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
    scheduler = REFERENCE_SCHEDULERS[name](sgd)
    for epoch in range(101):
        assert SCHEDULES[name].compute_factor(epoch / 100) == pytest.approx(
            scheduler.get_last_lr()[0], abs=1e-9
        )
        sgd.step()
        scheduler.step()
