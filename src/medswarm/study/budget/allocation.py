"""Allocation of time to two concurrent job groups: the longest training run, and all the others."""

from dataclasses import dataclass, field

from medswarm.config.training import TrainingBudget
from medswarm.study.budget.constants import JOB_START_SECONDS, MIN_STEPS

# Relative time within the second group. The first key that a study has forms the first group.
TIME_WEIGHTS = {
    "classify.cnn": 1.0,
    "segment.unet": 0.64,
    "segment.searched": 0.2,
    "search.trial": 0.11,
    "search.final": 0.05,
}
MAX_FIRST_GROUP_FRACTION = 0.55  # of the total time


@dataclass(frozen=True)
class Workload:
    """The cost of one kind of training run."""

    budget: TrainingBudget
    seconds_per_image: float
    inference_cost: float  # inference per run, in equivalent training images
    run_count: int = 1
    startup_seconds: float = 2 * JOB_START_SECONDS  # per run, including its test job
    changes: dict[str, object] = field(default_factory=dict)  # params changes that this cost assumes

    @property
    def fixed_seconds(self) -> float:
        return self.run_count * (self.startup_seconds + self.inference_cost * self.seconds_per_image)

    @property
    def seconds_per_step(self) -> float:
        return self.run_count * self.budget.batch * self.seconds_per_image

    def estimate_seconds(self, steps: int) -> float:
        return self.fixed_seconds + steps * self.seconds_per_step


def allocate_steps(
    workloads: dict[str, Workload], seconds: float, wall_seconds: float, fixed_keys: set[str]
) -> dict[str, int]:
    """Return the steps per workload for `seconds` in total and at most `wall_seconds` per job."""
    first, *rest = (key for key in TIME_WEIGHTS if key in workloads)
    fixed_steps = {key: workloads[key].budget.steps for key in workloads if f"{key}.steps" in fixed_keys}

    def estimate_group(group: list[str], default_steps: int) -> float:
        return sum(workloads[key].estimate_seconds(fixed_steps.get(key, default_steps)) for key in group)

    def allocate_group(group: list[str], seconds: float) -> dict[str, int]:
        steps = {key: fixed_steps[key] for key in group if key in fixed_steps}
        weights = {key: TIME_WEIGHTS[key] for key in group if key not in fixed_steps}
        for key, weight in weights.items():
            allocated_seconds = (seconds - estimate_group(group, 0)) * weight / sum(weights.values())
            steps[key] = max(MIN_STEPS, round(allocated_seconds / workloads[key].seconds_per_step))
        return steps

    limit = MAX_FIRST_GROUP_FRACTION * seconds if set(rest) - set(fixed_steps) else seconds
    steps = allocate_group([first], min(wall_seconds, seconds - estimate_group(rest, MIN_STEPS), limit))
    return steps | allocate_group(rest, seconds - workloads[first].estimate_seconds(steps[first]))
