"""`--minutes` with a mocked time per image that is proportional to the image area."""

import pytest

from medswarm.config.training import TrainingBudget
from medswarm.study.budget import cost_model, profiling
from medswarm.study.budget.allocation import TIME_WEIGHTS, Workload, allocate_steps
from medswarm.study.budget.planner import Plan
from medswarm.study.budget.survey import Survey
from medswarm.study.catalog import PRESETS
from medswarm.study.params import apply_overrides, read_yaml, validate_params


def estimate_seconds(workloads, steps):
    return {key: workload.estimate_seconds(steps[key]) for key, workload in workloads.items()}


@pytest.mark.parametrize("keys", [list(TIME_WEIGHTS), list(TIME_WEIGHTS)[1:]])
@pytest.mark.parametrize("fixed_keys", [set(), {"search.final.steps"}, {"segment.unet.steps"}])
def test_allocation_uses_total_time_within_wall_limit(keys, fixed_keys):
    workloads = {key: Workload(TrainingBudget(batch=8), 0.01 * size, 100) for size, key in enumerate(keys, 1)}
    steps = allocate_steps(workloads, 9000, 4500, fixed_keys)
    assert all(steps[key.removesuffix(".steps")] == TrainingBudget().steps for key in fixed_keys)
    assert sum(estimate_seconds(workloads, steps).values()) == pytest.approx(9000, rel=0.01)
    assert estimate_seconds(workloads, steps)[keys[0]] <= 4501


@pytest.fixture
def plan(monkeypatch):
    monkeypatch.setattr(
        profiling, "measure_seconds_per_image", lambda _, data, budget, device: 1.5e-6 * budget.size**2
    )

    def plan_for_seconds(wall_seconds, class_count, *overrides):
        values, fixed_keys = (
            apply_overrides(read_yaml(PRESETS["auto"]), overrides),
            {s.partition("=")[0] for s in overrides},
        )
        params, data = (
            validate_params(values),
            Survey((192, 144), True, class_count, 10_000, 1000, 1500, 0.002),
        )
        variants = cost_model.CostModel(
            params, data, profiling.Profiler(data, None), fixed_keys
        ).create_variants()
        study_plan = Plan(params, variants, 2 * wall_seconds, wall_seconds, fixed_keys)
        changes = [f"{key}={value}" for key, value in study_plan.solve_budget().items()]
        return validate_params(apply_overrides(values, changes)), sum(
            estimate_seconds(study_plan.workloads, study_plan.steps).values()
        )

    return plan_for_seconds


@pytest.mark.parametrize("class_count", [0, 7])
@pytest.mark.parametrize("wall_seconds", [200, 600, 2700])
def test_plan_matches_budget_for_large_dataset(plan, wall_seconds, class_count):
    assert plan(wall_seconds, class_count)[1] == pytest.approx(2 * wall_seconds, rel=0.02)


def test_only_short_budget_reduces_flips_and_image_size(plan):
    short, long = plan(200, 7)[0], plan(2700, 7)[0]
    assert short.segment.unet.flips == "horizontal" and short.classify.cnn.size < 192
    assert (long.segment.unet.flips, long.segment.unet.size, long.classify.cnn.size) == ("all", 128, 192)


def test_fixed_keys_are_unchanged(plan):
    params = plan(200, 7, "classify.cnn.size=192", "segment.unet.flips=all")[0]
    assert (params.classify.cnn.size, params.segment.unet.flips) == (192, "all")
