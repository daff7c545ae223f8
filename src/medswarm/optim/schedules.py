"""Learning rate schedules, as multipliers of the peak learning rate.

The constants are the usual ones for 100 epochs, with one "epoch" defined as 1% of the run. With real epochs,
a short run would end before the schedules differ.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

_EPOCHS = 100


@dataclass(frozen=True)
class ScheduleSpec:
    summary: str
    compute_factor: Callable[[float], float]  # maps the progress t, from 0 to 1, to a multiplier from 0 to 1
    plateau_factor: float = 1.0  # additional multiplier per 10% of the run without a validation improvement


def _compute_cyclic_factor(progress: float) -> float:
    half_cycles = progress * _EPOCHS / 4
    return 1 - 0.9 * abs(half_cycles % 2 - 1)


def _compute_step_factor(progress: float) -> float:
    # The epsilon corrects a boundary that rounding leaves slightly too low, such as 0.3 - 0.1.
    return 0.5 ** math.floor(progress * _EPOCHS / 10 + 1e-9)


SCHEDULES: dict[str, ScheduleSpec] = {
    "constant": ScheduleSpec("Constant learning rate", lambda t: 1.0),
    "cyclic": ScheduleSpec("Triangular from 0.1 to 1, every 8% of the run", _compute_cyclic_factor),
    "step": ScheduleSpec("Halves after each 10% of the run", _compute_step_factor),
    "exponential": ScheduleSpec("Decays by 4% per 1% of the run", lambda t: 0.96 ** (t * _EPOCHS)),
    "inverse_time": ScheduleSpec("Decays as 1 / (1 + 10 x progress)", lambda t: 1 / (1 + 0.1 * t * _EPOCHS)),
    "cosine": ScheduleSpec("Cosine annealing to zero", lambda t: (1 + math.cos(math.pi * t)) / 2),
    "plateau": ScheduleSpec(
        "Halves after each 10% of the run without improvement", lambda t: 1.0, plateau_factor=0.5
    ),
}
