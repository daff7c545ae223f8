import json

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from medswarm.data.sample import Sample
from medswarm.data.targets import TargetSpec
from medswarm.evaluation.cross_validation import FoldOutputs, evaluate_folds
from medswarm.evaluation.results import Estimate
from medswarm.evaluation.task_results import (
    ClassifierOutputs,
    SegmenterOutputs,
    evaluate_classifiers,
    evaluate_segmenters,
)
from medswarm.tasks.registry import create_task

LABEL_TASK = create_task(TargetSpec("multiclass"))
MASK_TASK = create_task(TargetSpec("binary_mask"))
COUNTS = {"a": 2, "b": 6}


def evaluate_cnn(samples, predictions, class_counts=COUNTS, class_order=None):
    return evaluate_classifiers(
        samples, ClassifierOutputs(LABEL_TASK, "cnn", {"cnn": predictions}, class_counts), 0, class_order
    )


def create_prediction(label):
    return {"label": label, "probabilities": {name: 0.9 if name == label else 0.1 for name in COUNTS}}


def test_baseline_predicts_majority_training_class():
    samples = [Sample(str(number), str(number), label=label) for number, label in enumerate([*"aaab", None])]
    predictions = dict(zip("01234", map(create_prediction, "aabba"), strict=True))
    result = evaluate_cnn(samples, predictions).to_json()
    assert (result["images"], result["accuracy"], result["commonest_class"]["accuracy"]) == (4, 0.75, 0.25)
    assert result["differences"]["cnn_minus_commonest_class"]["difference"] == pytest.approx(5 / 6 - 1 / 2)


def test_metrics_are_undefined_without_targets():
    samples = [Sample("0", "0")]
    labels = evaluate_cnn(samples, {"0": create_prediction("a")}).to_json()
    masks = evaluate_segmenters(
        samples, SegmenterOutputs(MASK_TASK, "unet", {"unet": {}, "otsu": {}}), seed=0
    ).to_json()
    assert (labels["images"], labels["balanced_accuracy"], masks["images"], masks["jaccard"]) == (
        0,
        None,
        0,
        None,
    )
    assert "NaN" not in json.dumps([labels, masks])


def test_class_absent_from_training_counts_as_errors():
    samples = [Sample(label, label, label=label) for label in ("a", "b", "new")]
    predictions = {"a": create_prediction("a"), "b": create_prediction("b"), "new": create_prediction("a")}
    result = evaluate_cnn(samples, predictions).selected.to_json(include_classes=True)
    assert result["confusion"] == [[1, 0, 0], [0, 1, 0], [1, 0, 0]]
    assert result["balanced_accuracy"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("classes", "order", "scale"),
    [
        (["0", "1", "10", "2"], None, list(map(str, range(11)))),
        (["Mild", "none", "severe"], ["none", "mild", "moderate", "severe"], ["none", "Mild", "-", "severe"]),
        (["mild", "none", "severe"], None, None),
        (["mild", "none", "severe"], ["none", "mild"], None),
        (["0", "1", "2"], [], None),
    ],
)
def test_quadratic_kappa_of_grades_matches_scikit_learn(classes, order, scale):
    generator = np.random.default_rng(0)
    targets = generator.choice(classes, 80)
    predicted = np.where(generator.random(80) < 0.5, targets, generator.choice(classes, 80))
    samples = [
        Sample(str(n), str(n), label=label, metadata={"DR grade": label}) for n, label in enumerate(targets)
    ]
    predictions = {
        str(n): {"label": label, "probabilities": {label: 1.0}} for n, label in enumerate(predicted)
    }
    result = evaluate_cnn(samples, predictions, dict.fromkeys(classes, 1), order).to_json()
    if scale is None:
        assert "quadratic_kappa" not in result
    else:
        expected = cohen_kappa_score(targets, predicted, labels=scale, weights="quadratic")
        low, high = result["intervals"]["quadratic_kappa"]
        assert result["quadratic_kappa"] == pytest.approx(expected) and low < expected < high
        assert result["commonest_class"]["quadratic_kappa"] == pytest.approx(0)


@pytest.mark.parametrize(
    ("directory", "get_metadata", "provenance", "expected"),
    [
        ("train", lambda label: {"label": label}, {"source": "pathmnist"}, False),
        ("stage_1_train", lambda label: {}, {}, False),
        ("train", lambda label: {"subtype": label, "grade": "1"}, {}, False),
        ("train", lambda label: {"subtype": label, "grade": "201"[int(label)]}, {}, False),
        ("train", lambda label: {"Retinopathy grade": label}, {}, True),
        ("train", lambda label: {"level": str(2 * int(label))}, {}, True),
        ("train", lambda label: {"label": label}, {"source": "retinamnist_64"}, True),
        ("train", lambda label: {"label": label}, {"data": {"label_column": "KL"}}, True),
        ("retinamnist/train", lambda label: {"label": label}, {"source": "local"}, True),
        ("DR_grading/test", lambda label: {}, {}, True),
    ],
)
def test_numbered_classes_get_kappa_only_with_evidence_of_order(
    directory, get_metadata, provenance, expected
):
    samples = [
        Sample(str(n), f"{directory}/{n}.png", label=label, metadata=get_metadata(label))
        for n, label in enumerate("012012")
    ]
    predictions = {sample.image: {"label": sample.label, "probabilities": {}} for sample in samples}
    outputs = ClassifierOutputs(
        LABEL_TASK, "cnn", {"cnn": predictions}, dict.fromkeys("012", 1), provenance=provenance
    )
    assert ("quadratic_kappa" in evaluate_classifiers(samples, outputs, 0).selected.overall) == expected


def test_test_set_and_folds_use_metrics_of_task():
    def add_metric(task):
        class ExtendedTask(type(task)):
            def compute_metrics(self, records, group_ids, seed):
                metrics = super().compute_metrics(records, group_ids, seed)
                metrics.overall["record_count"] = Estimate(len(records))
                return metrics

        return ExtendedTask(task.target)

    tasks = {"segmentation": add_metric(MASK_TASK), "classification": add_metric(LABEL_TASK)}
    samples = [Sample(label, label, "mask", label) for label in "ab"]
    labels = {label: create_prediction(label) for label in "ab"}
    scores = dict.fromkeys("ab", MASK_TASK.score_prediction(np.eye(4), np.eye(4)))
    segmenters = SegmenterOutputs(tasks["segmentation"], "unet", {"unet": scores})
    classifiers = ClassifierOutputs(tasks["classification"], "cnn", {"cnn": labels}, COUNTS)
    selected = {"segmentation": "unet", "classification": "cnn"}
    folds = [FoldOutputs([sample], {}, tasks, selected, scores, labels, ["a", "b"]) for sample in samples]
    results = [
        evaluate_segmenters(samples, segmenters, 0).selected,
        evaluate_classifiers(samples, classifiers, 0).selected,
        *evaluate_folds(folds, 0).pooled.values(),
    ]
    assert [metrics["record_count"].value for metrics in results] == [2] * 4
