import pytest

from medswarm.study.budget import comparison, profiling
from medswarm.study.budget.survey import Survey
from medswarm.study.catalog import PRESETS
from medswarm.study.params import apply_overrides, read_yaml, validate_params

DATA = Survey((32, 32), False, 3, image_count=310, val_count=40, test_count=60, seconds_per_image=0.001)


@pytest.fixture
def plan_params(monkeypatch):
    """Mock a time per image proportional to its area. Return the params as they would be written."""
    monkeypatch.setattr(
        profiling, "measure_seconds_per_image", lambda _, data, config, device: 3e-7 * config.size**2
    )

    def plan_for_seconds(seconds, *overrides):
        values = apply_overrides(read_yaml(PRESETS["xray-schedules"]), overrides)
        params, fixed_keys = validate_params(values), {override.partition("=")[0] for override in overrides}
        result = comparison.plan_comparison(params, DATA, profiling.Profiler(DATA, None), seconds, fixed_keys)
        changes = [f"{key}={value}" for key, value in result.get_changes(params.compare).items()]
        return validate_params(apply_overrides(values, changes)).compare, result

    return plan_for_seconds


def test_short_budget_reduces_image_size_before_steps(plan_params):
    compare, result = plan_params(1600)
    assert (compare.cell.model, compare.cell.size, compare.seeds) == (["xray_cnn_small"], 64, 5)
    training = 16 * 9 * compare.cell.count_steps(DATA.train_count) * compare.cell.batch * 3e-7 * 64**2
    assert 0.7 * 1600 < training < result.seconds <= 1600


def test_longer_budget_increases_image_size_up_to_preset(plan_params):
    assert 64 < plan_params(8000)[0].cell.size < 255
    cell = plan_params(1e7)[0].cell
    assert (cell.model, cell.size, cell.batch, cell.checks) == (["xray_cnn"], 255, 64, 100)
    assert cell.count_steps(DATA.train_count) == 329  # 100 epochs


def test_insufficient_budget_reduces_seeds_and_warns(plan_params):
    compare, result = plan_params(60)
    assert (compare.seeds, compare.trials) == (3, 3) and "exceeds compare.share" in str(result)


def test_fixed_keys_are_unchanged(plan_params):
    compare, _ = plan_params(60, "compare.seeds=7", "compare.cell.epochs=2", "compare.cell.size=128")
    assert (compare.seeds, compare.cell.size, compare.cell.steps) == (7, 128, None)
