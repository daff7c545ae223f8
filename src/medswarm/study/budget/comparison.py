"""Scaling of the comparison to its fraction of `--minutes`.

Very short runs are uninformative, so the image size is reduced first, then steps, then trials and seeds.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from medswarm.comparison.experiment import (
    create_data_module,
    create_model_builder,
    create_training_config,
    get_step_divisor,
)
from medswarm.config.comparison import CompareParams, ExperimentConfig
from medswarm.config.params import Params
from medswarm.evaluation.significance import MIN_SEEDS
from medswarm.models.registry import get_model_info
from medswarm.study.budget import constants
from medswarm.study.budget.profiling import Profiler
from medswarm.study.budget.survey import Survey

REDUCED_BATCH_SIZE = 16
TARGET_STEPS, MIN_USEFUL_STEPS = 400, 80  # above the first, try larger images; below the second, drop runs
REDUCED_TRIAL_COUNT, MIN_IMAGE_SIZE = 3, 32
MAX_VALIDATION_FRACTION = 0.15  # of the total time


@dataclass(frozen=True)
class ComparisonPlan:
    compare: CompareParams
    steps: int
    seconds: float
    affordable_steps: float  # within the time budget

    def get_changes(self, original: CompareParams) -> dict[str, object]:
        before = _flatten_params(original)
        return {key: value for key, value in _flatten_params(self.compare).items() if value != before[key]}

    def __str__(self) -> str:
        run, experiments = self.compare.cell, self.compare.experiments.values()
        run_count = sum(experiment.trials + experiment.seeds for experiment in experiments)
        text = (
            f"The comparison: {run_count} runs of {' and '.join(run.model)}, each of {self.steps} steps "
            f"of {run.batch} images at {run.size} pixels. Seeds: {self.compare.seeds}."
        )
        advice = "Compare fewer experiments, or increase --minutes."
        if self.affordable_steps < self.steps:
            return f"{text} This exceeds compare.share of the time. {advice}"
        if self.steps < MIN_USEFUL_STEPS:
            return f"{text} Such short runs may learn little. {advice}"
        return text


def plan_comparison(
    params: Params, data: Survey, profiler: Profiler, seconds: float, fixed_keys: set[str]
) -> ComparisonPlan:
    planner = _ComparisonPlanner(params, data, profiler, seconds, fixed_keys)
    smallest, *larger = planner.iter_scales()
    best = planner.create_plan(smallest)
    if best.affordable_steps < min(MIN_USEFUL_STEPS, planner.get_max_steps(smallest)):
        fewer = {"trials": min(smallest.trials, REDUCED_TRIAL_COUNT), "seeds": min(smallest.seeds, MIN_SEEDS)}
        best = planner.create_plan(fewer_runs := planner.update_unfixed(smallest, "compare", **fewer))
        if best.affordable_steps < best.steps:
            size = min(smallest.cell.size, MIN_IMAGE_SIZE)
            return planner.create_plan(planner.update_run(fewer_runs, size=size, checks=1))
        return best
    # Ascending order avoids timing a size that exceeds the budget of a slow machine.
    for scale in larger:
        plan = planner.create_plan(scale)
        target = plan.steps if planner.has_fixed_steps else min(TARGET_STEPS, planner.get_max_steps(scale))
        if plan.affordable_steps < target:
            break
        best = plan
    return best


@dataclass
class _ComparisonPlanner:
    params: Params
    data: Survey
    profiler: Profiler
    seconds: float
    fixed_keys: set[str]

    @property
    def has_fixed_steps(self) -> bool:
        return bool({"compare.cell.steps", "compare.cell.epochs"} & self.fixed_keys)

    def update_unfixed[Section: BaseModel](self, section: Section, key: str, **values: Any) -> Section:
        changes = {name: value for name, value in values.items() if f"{key}.{name}" not in self.fixed_keys}
        return section.model_copy(update=changes)

    def update_run(self, compare: CompareParams, **values: Any) -> CompareParams:
        run = self.update_unfixed(compare.cell, "compare.cell", **values)
        return compare.model_copy(update={"cell": run})

    def iter_scales(self) -> Iterator[CompareParams]:
        """Yield the comparison params at increasing image sizes."""
        full = self.params.compare
        models = list(dict.fromkeys(get_model_info(model).reduced or model for model in full.cell.model))
        batch_size = min(full.cell.batch, REDUCED_BATCH_SIZE)
        for size in constants.REDUCED_SIZES:
            if size < full.cell.size:
                yield self.update_run(full, size=size, batch=batch_size, model=models)
        yield full

    def get_max_steps(self, compare: CompareParams) -> int:
        """Return the step limit: the user's setting, or else the configured epochs."""
        unbounded = compare.cell.model_copy(update={"steps": 10_000_000})
        return (compare.cell if self.has_fixed_steps else unbounded).count_steps(self.data.train_count)

    def create_plan(self, compare: CompareParams) -> ComparisonPlan:
        data, experiments = self.data, compare.experiments.values()
        seconds_per_step = seconds_per_validation = 0.0
        fixed_seconds = (len(experiments) + 1) * constants.JOB_START_SECONDS
        fixed_seconds += data.test_count * data.seconds_per_image
        timings = [(experiment, self.time_experiment(experiment)) for experiment in experiments]
        for experiment, seconds in timings:
            run_count = experiment.trials + experiment.seeds
            fastest = min(timing for other, timing in timings if other.model == experiment.model)
            inference_seconds, batch_size = constants.VALIDATION_COST * fastest, experiment.run.batch
            seconds_per_step += run_count * batch_size * seconds / get_step_divisor(experiment)
            # The extra batch accounts for copying the weights.
            seconds_per_validation += run_count * (data.val_count + batch_size) * inference_seconds
            fixed_seconds += run_count * constants.RUN_START_SECONDS
            fixed_seconds += experiment.seeds * data.test_count * inference_seconds

        steps = self.get_max_steps(compare)
        validation_seconds = MAX_VALIDATION_FRACTION * (self.seconds - fixed_seconds)
        max_validations = max(2, int(min(validation_seconds / seconds_per_validation, steps)))
        compare = self.update_run(compare, checks=min(compare.cell.checks, max_validations))
        fixed_seconds += compare.cell.checks * seconds_per_validation
        affordable_steps = (self.seconds - fixed_seconds) / seconds_per_step
        if not self.has_fixed_steps:
            steps = min(steps, max(constants.MIN_STEPS, int(affordable_steps)))
            compare = self.update_run(compare, steps=steps)
        return ComparisonPlan(compare, steps, fixed_seconds + steps * seconds_per_step, affordable_steps)

    def time_experiment(self, experiment: ExperimentConfig) -> float:
        noise = self.profiler.dataset
        data = create_data_module(experiment, noise, noise, self.params.augment.classify)
        build_model = create_model_builder(experiment, self.data.class_count, False)
        config = create_training_config(experiment, self.data.train_count)
        return self.profiler.time_image(experiment.model, build_model, data, config)


def _flatten_params(compare: CompareParams) -> dict[str, object]:
    run = {f"compare.cell.{key}": value for key, value in compare.cell}
    return {"compare.trials": compare.trials, "compare.seeds": compare.seeds, **run}
