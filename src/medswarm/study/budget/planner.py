"""Conversion of `--minutes` into step and trial counts, from timings of this machine."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from snakemake.utils import available_cpu_count

from medswarm.config.params import Params
from medswarm.device.context import DeviceContext
from medswarm.study.budget import constants
from medswarm.study.budget.allocation import Workload, allocate_steps
from medswarm.study.budget.comparison import plan_comparison
from medswarm.study.budget.cost_model import CostModel, count_trials
from medswarm.study.budget.profiling import Profiler
from medswarm.study.budget.survey import survey_dataset

STEPS_PER_MEMBER, MAX_MEMBERS = 900, 3  # longer fine-tuning overfits, so extra time adds members
MAX_THREADS = 8
# A workload is reduced until it gets these steps, and they take MIN_TRAINING_FRACTION of its time.
TARGET_STEPS = {"classify.cnn": 100, "segment.unet": 500, "segment.searched": 400}
MIN_TRAINING_FRACTION = 0.6


def plan_time_budget(
    params: Params, minutes: float, study_directory: Path, fixed_keys: set[str]
) -> list[str]:
    """Return `KEY=VALUE` overrides that make the study take about `minutes`, keeping `fixed_keys`."""
    print("Timing this machine...", file=sys.stderr)
    data, cores, compute = survey_dataset(params, study_directory), available_cpu_count(), params.compute
    group_count = 2 if data.has_masks else 1  # without masks, one training run dominates
    experiment_count = len(params.compare.experiments) if data.class_count > 1 else 0
    job_count = min(group_count + experiment_count, round(group_count / (1 - params.compare.share)))
    if "compute.threads" not in fixed_keys:
        compute = compute.model_copy(update={"threads": min(MAX_THREADS, max(1, cores // job_count))})
    profiler = Profiler(data, DeviceContext.from_config(compute))
    read_seconds = constants.READS_PER_IMAGE * data.image_count * data.seconds_per_image / cores
    wall_seconds = minutes * 60 - constants.SERIAL_SECONDS - read_seconds
    seconds = wall_seconds * min(job_count, max(1, cores // compute.threads))
    seconds -= constants.SOLVER_GRADIENT_SECONDS * params.convex.budget * len(params.convex.solvers)
    seconds -= constants.BOOTH_SECONDS * params.convex.booth

    overrides: dict[str, object] = {"compute.threads": compute.threads}
    if experiment_count:
        comparison_plan = plan_comparison(params, data, profiler, seconds * params.compare.share, fixed_keys)
        print(comparison_plan, file=sys.stderr)
        overrides |= comparison_plan.get_changes(params.compare)
        seconds -= comparison_plan.seconds
    seconds /= 1 + (params.split.folds or 0)  # each fold repeats the study
    seconds -= data.has_masks * (len(params.search.searchers) + 1) * constants.JOB_START_SECONDS
    seconds -= data.has_masks * constants.MASK_TEST_COUNT * data.test_count * data.seconds_per_image
    variants = CostModel(params, data, profiler, fixed_keys).create_variants()
    plan = Plan(params, variants, seconds, wall_seconds, fixed_keys)
    return [f"{key}={count}" for key, count in (overrides | plan.solve_budget()).items()]


@dataclass
class Plan:
    params: Params
    variants: dict[str, Iterator[Workload]]
    seconds: float
    wall_seconds: float
    fixed_keys: set[str]
    workloads: dict[str, Workload] = field(default_factory=dict)
    overrides: dict[str, object] = field(default_factory=dict)

    @property
    def steps(self) -> dict[str, int]:
        return allocate_steps(self.workloads, self.seconds, self.wall_seconds, self.fixed_keys)

    def solve_budget(self) -> dict[str, object]:
        self.workloads = {key: next(variants) for key, variants in self.variants.items()}
        self._update_counts()
        # Reduce one workload at a time, because each reduction frees time for the others.
        while any(self._reduce_cost(key) for key in reversed(TARGET_STEPS) if key in self.workloads):
            self._update_counts()
        for key, workload in self.workloads.items():
            self.overrides |= {f"{key}.{name}": value for name, value in workload.changes.items()}
        return self.overrides | {f"{key}.steps": steps for key, steps in self.steps.items()}

    def _reduce_cost(self, key: str) -> bool:
        """Switch `key` to its next cheaper variant. Return False if that is unnecessary or impossible."""
        workload, steps = self.workloads[key], self.steps[key]
        training_fraction = steps * workload.seconds_per_step / workload.estimate_seconds(steps)
        is_sufficient = steps >= TARGET_STEPS[key] and training_fraction >= MIN_TRAINING_FRACTION
        is_fixed = f"{key}.steps" in self.fixed_keys
        if is_sufficient or is_fixed or not (cheaper := next(self.variants[key], None)):
            return False
        self.workloads[key] = replace(cheaper, run_count=workload.run_count)
        return True

    def _update_counts(self) -> None:
        """Set the trial count and ensemble size that the time allows."""
        params, workloads = self.params, self.workloads
        if "search.trial" in workloads and "search.candidates" not in self.fixed_keys:
            # Extra time increases the trial count and the trial length by the same factor.
            search, trial = params.search, workloads["search.trial"]
            configured_steps = search.trial.steps * count_trials(params, search.candidates)
            growth = math.sqrt(self.steps["search.trial"] * trial.run_count / configured_steps)
            candidates = max(2 * search.population, round(search.candidates * growth))
            self.overrides["search.candidates"] = candidates
            workloads["search.trial"] = replace(trial, run_count=count_trials(params, candidates))
        is_fixed = {"classify.cnn.members", "classify.cnn.steps"} & self.fixed_keys
        if "classify.cnn" in workloads and params.classify.cnn.pretrained and not is_fixed:
            steps = self.steps["classify.cnn"] * workloads["classify.cnn"].run_count
            members = min(MAX_MEMBERS, max(1, steps // STEPS_PER_MEMBER))
            self.overrides["classify.cnn.members"] = members
            workloads["classify.cnn"] = replace(workloads["classify.cnn"], run_count=members)
