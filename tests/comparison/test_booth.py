import math

import numpy as np
import pytest

from medswarm.comparison import booth
from medswarm.optim import OPTIMIZERS


def compute_closed_form(compute_growth, steps):
    """Each step multiplies the error along an axis by `compute_growth` of that axis's curvature, 18 or 2."""
    step = np.arange(steps)[:, None]
    return [1, 3] + 8 * compute_growth(18) ** step * [1, 1] + 3 * compute_growth(2) ** step * [-1, 1]


def test_gradient_descent_follows_the_closed_form():
    trajectory = booth.trace_optimizer("sgd", 0.01, seed=0)
    np.testing.assert_allclose(
        trajectory.path, compute_closed_form(lambda c: 1 - 0.01 * c, len(trajectory.path)), atol=1e-4
    )
    assert (
        trajectory.steps == trajectory.gradients == math.ceil(math.log(0.05 / math.hypot(3, 3), 0.98)) == 220
    )


def test_runge_kutta_follows_its_closed_form():
    def compute_growth(curvature):
        return sum((-0.1 * curvature) ** power / math.factorial(power) for power in range(5))

    trajectory = booth.trace_optimizer("rk4", 0.1, seed=0)
    np.testing.assert_allclose(
        trajectory.path, compute_closed_form(compute_growth, len(trajectory.path)), atol=1e-4
    )
    assert trajectory.gradients == 4 * trajectory.steps


def test_tuning_finds_optimal_lr_for_gradient_descent():
    """The optimal learning rate is 2 / (18 + 2)."""
    assert booth.trace_tuned_optimizer("sgd", seed=0).lr == pytest.approx(0.1)


def test_diverging_trajectory_stops_without_converging():
    trajectory = booth.trace_optimizer("sgd", 0.12, seed=0)
    assert trajectory.steps is None
    assert len(trajectory.path) < 50


def test_convergence_requires_staying_within_tolerance():
    trajectory = booth.trace_optimizer("momentum", 0.1, seed=0)
    in_tolerance = [math.dist(point, booth.MINIMUM) <= booth.TOLERANCE for point in trajectory.path]
    assert in_tolerance.index(True) < trajectory.steps
    assert in_tolerance[trajectory.steps - 1 :] == [False] + [True] * (booth.CONVERGENCE_STEPS + 1)


@pytest.mark.parametrize("name", [name for name in OPTIMIZERS if name not in booth.INAPPLICABLE])
def test_applicable_optimizer_approaches_minimum(name):
    start = math.dist(booth.START, booth.MINIMUM)
    ends = (booth.trace_optimizer(name, lr, seed=0, max_steps=30).path[-1] for lr in (0.01, 1, 100))
    nearest = min(math.dist(end, booth.MINIMUM) for end in ends)
    if name == "gravity":  # it damps a gradient of 150 to one over its cube
        assert nearest == pytest.approx(start, abs=0.1)
    else:
        assert nearest < start - 1
