import json
from dataclasses import replace
from pathlib import Path
from runpy import run_path

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from medswarm.comparison.results import LabeledTestSet, rank_experiments
from medswarm.config.comparison import CompareParams
from medswarm.data.targets import TargetSpec
from medswarm.evaluation.experiments import ComparisonResult, ModelRanking
from medswarm.evaluation.significance import (
    ERROR_RATE,
    SeedMean,
    apply_holm_correction,
    compare_pairs,
    find_winner,
)
from medswarm.evaluation.summary import EvaluationSummary
from medswarm.report.page import PageRenderer
from medswarm.report.sections import comparison
from medswarm.report.text import describe_ranking
from medswarm.tasks.registry import create_task

BENCHMARK = run_path(str(Path(__file__).parents[2] / "benchmarks/verdict_errors.py"))
LABELS = np.arange(90) % 3
GROUPS = [str(number) for number in range(90)]
TASK = create_task(TargetSpec("multiclass", ("a", "b", "c")))
TEST_SET = LabeledTestSet(TASK, np.arange(90), LABELS, GROUPS)


def sample_correctness(accuracy, seed_count=5):
    return np.random.default_rng(round(100 * accuracy)).random((seed_count, 90)) < accuracy


def create_experiment(optimizer, scores, accuracy=0.8, seed_count=3):
    """Create an experiment record. Empty `scores` means that its runs diverged at once."""
    random = np.random.default_rng(len(optimizer))

    def create_run():
        predictions = np.where(random.random(90) < accuracy, LABELS, random.integers(3, size=90))
        curves = {"val": scores, "seconds": [0.5, 1.0], "gradient_evaluations": [20, 40]} if scores else {}
        training = {
            "score": max(scores, default=None),
            "diverged": not scores,
            "metric": "val",
            "curves": {name: list(zip([10, 20], values, strict=True)) for name, values in curves.items()},
            "seconds": 1.0,
            "steps_done": 20,
            "gradient_evaluations": 40,
        }
        return {"training": training, "probabilities": np.eye(3)[predictions].tolist() if scores else None}

    names = {"model": "net", "optimizer": optimizer, "schedule": "step"}
    return {
        **names,
        "lr": 0.1,
        "steps": 20,
        "pretrained": False,
        "shape": [32, 32],
        "trials": [],
        "runs": [create_run() for _ in range(seed_count)],
    }


def test_seed_variance_alone_matches_student_t_test():
    by_seed = np.array([0.1, 0.25, 0.05, 0.3, 0.12])
    image_count = np.arange(20_000)
    mean, student = (
        SeedMean.from_values(by_seed[:, None] + 0 * image_count, 0 * image_count, image_count),
        stats.ttest_1samp(by_seed, 0),
    )
    assert mean.compute_p_value() == pytest.approx(student.pvalue, rel=1e-3)
    assert mean.compute_interval(-1) == pytest.approx(list(student.confidence_interval()), rel=1e-3)


def test_group_variance_alone_matches_student_t_test_on_groups():
    by_group = np.random.default_rng(0).normal(100, 300, 12)
    groups = np.arange(12).repeat(50)
    mean = SeedMean.from_values(np.tile(by_group[groups], (5, 1)), 0 * groups, groups)
    assert mean.compute_p_value() == pytest.approx(stats.ttest_1samp(by_group, 0).pvalue, rel=1e-4)


def test_perfect_score_has_nonzero_interval_width():
    assert SeedMean.from_values(np.ones((5, 90)), LABELS, GROUPS).compute_interval() == pytest.approx(
        [1 - 3 / 90, 1], abs=1e-3
    )


def test_perfect_score_interval_counts_groups_not_images():
    groups = np.arange(90) // 9
    low, _ = SeedMean.from_values(np.ones((5, 90)), 0 * LABELS, groups).compute_interval()
    assert low == pytest.approx(1 - 3 / 10, abs=0.05)


def test_jackknife_keeps_class_that_has_one_group():
    labels = np.array([0] * 89 + [1])
    mean = SeedMean.from_values(np.tile(labels == 0, (3, 1)).astype(float), labels, GROUPS)
    perfect = SeedMean.from_values(np.ones((3, 90)), labels, GROUPS)
    assert mean.variances == pytest.approx(perfect.variances)


def test_holm_correction_matches_manual_calculation():
    assert apply_holm_correction([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx(
        [0.04, 0.09, 0.09, 0.025, 0.9]
    )


@pytest.mark.parametrize(
    "scenario", list(BENCHMARK["SCENARIOS"].values())[:3], ids=list(BENCHMARK["SCENARIOS"])[:3]
)
def test_false_positive_rate_is_at_most_nominal(scenario):
    study_count = 400
    false_positives = round(study_count * scenario.measure_rates(study_count)["difference"])
    assert false_positives <= stats.binom.ppf(0.99, study_count, ERROR_RATE)


def test_large_effect_is_detected_with_default_seed_count():
    assert replace(BENCHMARK["Scenario"](), effect_size=0.2).measure_rates(50)["power"] >= 0.9


@pytest.mark.parametrize(
    ("accuracies", "seed_count", "winner", "expected_text"),
    [
        ((0.95, 0.3), 5, "0", "the test confirmed it"),
        ((0.3, 0.95), 5, None, "did not confirm"),
        ((0.7, 0.71), 5, None, "no detectable difference from 1."),
        ((0.95, 0.94, 0.3), 5, None, "better than 2, with no detectable difference from 1."),
        ((0.95, 0.3), 2, None, "cannot tell"),
        ((0.95, 0.3), 1, None, "cannot tell"),
        ((0.95,), 5, None, "nothing to compare"),
    ],
)
def test_ranking_description_matches_test_results(accuracies, seed_count, winner, expected_text):
    ranking = {
        str(index): sample_correctness(accuracy, seed_count) for index, accuracy in enumerate(accuracies)
    }
    pairs = compare_pairs({"net": ranking}, LABELS, GROUPS)["net"]
    assert find_winner(pairs) == winner
    assert expected_text in describe_ranking(ModelRanking("0", find_winner(pairs), pairs, 0.5, {}))


def test_ranking_uses_validation_and_scores_diverged_runs_at_chance():
    experiments = [
        create_experiment("diverged", []),
        create_experiment("sgd", [0.4, 0.6], accuracy=1),
        create_experiment("adam", [0.9, 0.8], accuracy=0.5),
    ]
    results = rank_experiments("tuned", experiments, TEST_SET, target=0.6).to_json()["models"]["net"]["cells"]
    assert list(results) == ["adam (step)", "sgd (step)", "diverged (step)"]
    adam, sgd, diverged = results.values()
    assert (diverged["diverged"], diverged["test"]["balanced_accuracy"]) == (3, pytest.approx(1 / 3))
    assert sgd["to_target"] == {"runs": 3, "steps": 20, "gradient_evaluations": 40, "seconds": 1.0}
    assert (adam["to_target"]["steps"], diverged["to_target"]["steps"]) == (10, None)
    predictions = [np.argmax(run["probabilities"], 1) for run in experiments[2]["runs"]]
    for metric, reference in (("accuracy", metrics.accuracy_score), ("mcc", metrics.matthews_corrcoef)):
        assert adam["test"][metric] == pytest.approx(
            np.mean([reference(LABELS, predicted) for predicted in predictions])
        )


@pytest.mark.parametrize("image_count", [0, 1, 2, 90])
@pytest.mark.parametrize("seed_count", [1, 3])
def test_insufficient_data_is_reported_without_winner(image_count, seed_count, tmp_path):
    test_set = LabeledTestSet(TASK, np.arange(image_count), LABELS[:image_count], GROUPS[:image_count])
    result = rank_experiments(
        "paper", [create_experiment(name, [], seed_count=seed_count) for name in "ab"], test_set, None
    )
    assert ComparisonResult.from_json(json.loads(json.dumps(result.to_json(), allow_nan=False))) == result
    assert result.models["net"].winner is None
    if (image_count, seed_count) in ((0, 3), (90, 1)):
        section = comparison.build_section(result, CompareParams())
        assert "cannot tell" in PageRenderer(False, True, tmp_path).render_section(section)
        metrics_json = json.dumps(
            EvaluationSummary(None, None, {}, {}, [], [], comparison=result).to_json(False)
        )
        assert "gradient_evaluations" in metrics_json and "seconds" not in metrics_json


def test_difference_is_detected_with_few_large_groups():
    scenario = BENCHMARK["Scenario"](2, 20, group_count=12, images_per_group=50, seed_std=0, effect_size=0.2)
    assert scenario.measure_rates(30)["power"] > 0.5
