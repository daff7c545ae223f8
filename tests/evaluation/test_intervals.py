"""The intervals of a complete evaluation, on samples that are small or lack variation."""

from pathlib import Path
from runpy import run_path

import numpy as np
import pytest
from scipy import stats

from medswarm.config.report import ReportParams
from medswarm.data.sample import Sample
from medswarm.data.targets import TargetSpec
from medswarm.evaluation.segmentation import score_mask
from medswarm.evaluation.summary import evaluate_test_set
from medswarm.evaluation.task_results import ClassifierOutputs, SegmenterOutputs
from medswarm.tasks.registry import create_task

LABEL_TASK = create_task(TargetSpec("multiclass"))
MASK_TASK = create_task(TargetSpec("binary_mask"))
BENCHMARK = run_path(str(Path(__file__).parents[2] / "benchmarks/interval_coverage.py"))
LABELS = "a" * 13 + "bbbccde"


@pytest.fixture(scope="module")
def perfect_summary():
    samples = [
        Sample(str(n), str(n), "mask", label, metadata={"site": "x"}) for n, label in enumerate(LABELS)
    ]
    labels = {
        sample.image: {"label": sample.label, "probabilities": {sample.label: 1.0}} for sample in samples
    }
    scores = dict.fromkeys(labels, score_mask(np.eye(4), np.eye(4)))
    validation = np.array([0, 1]), np.eye(5)[:2]
    return evaluate_test_set(
        samples,
        SegmenterOutputs(MASK_TASK, "unet", {"unet": scores, "fcedn": scores}),
        ClassifierOutputs(
            LABEL_TASK,
            "cnn",
            {"cnn": labels, "tree": labels},
            {c: LABELS.count(c) for c in "abcde"},
            validation,
        ),
        ReportParams(by="site", screens={"rare": ["d", "e"]}),
        0,
    )


def test_majority_baseline_interval_is_exact_with_singleton_classes(perfect_summary):
    baseline = perfect_summary.classification.models["commonest_class"]
    assert baseline["balanced_accuracy"].interval == [0.2, 0.2]
    assert baseline["auc"].interval == [0.5, 0.5]
    assert perfect_summary.screenings["rare"].baseline.metrics["sensitivity"].interval == [0, 0]
    low, high = baseline["accuracy"].interval
    assert low < 0.5 and high > 0.8


def test_difference_from_baseline_is_model_interval_shifted(perfect_summary):
    result = perfect_summary.classification
    expected = np.subtract(result.selected["balanced_accuracy"].interval, 0.2)
    assert result.get_difference("cnn", "commonest_class").interval == pytest.approx(expected)


def test_perfect_scores_have_nonzero_interval_width(perfect_summary):
    masks, labels = perfect_summary.segmentation, perfect_summary.classification
    all_metrics = [
        masks.selected,
        labels.selected,
        *labels.selected.by_class.values(),
        perfect_summary.screenings["rare"].model.metrics,
        perfect_summary.subgroups["site"]["x"].metrics,
    ]
    estimates = [estimate for metrics in all_metrics for estimate in metrics.overall.values()]
    for estimate in [*estimates, *masks.differences.values(), *labels.differences.values()]:
        low, high = estimate.interval
        assert low <= estimate.value <= high and high - low > 0.05
    jeffreys_low = stats.beta.ppf(0.025, 20.5, 0.5)
    assert labels.selected["accuracy"].interval == pytest.approx([jeffreys_low, 1], abs=0.02)


@pytest.mark.parametrize("signal", BENCHMARK["SIGNALS"].values())
def test_coverage_is_near_nominal_on_twenty_imbalanced_images(signal):
    results = BENCHMARK["Scenario"](*BENCHMARK["DESIGNS"]["imbalanced"], signal).measure_coverage(20, 60)
    assert min(coverage for coverage, _ in results.values()) >= 0.85
    assert results["Accuracy"][1] < 0.5
