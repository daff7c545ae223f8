"""The contract that the task of every target kind satisfies."""

import numpy as np
import pytest
import torch
from pydantic import TypeAdapter

from medswarm.data.dataset import ArrayDataset
from medswarm.data.sample import Sample
from medswarm.data.targets import TargetSpec, infer_targets
from medswarm.errors import UserError
from medswarm.tasks.registry import TASKS, create_task

LABELS = np.array([0, 0, 0, 1, 1, 2, -1])
MASKS = np.stack([np.tri(8, k=offset, dtype=np.uint8) * 255 for offset in range(-3, 4)])
DATASET = ArrayDataset(np.zeros((7, 8, 8, 3), np.uint8), MASKS, np.arange(6), LABELS, {}, "")
INDICES = np.arange(6)
# Per kind: class names, training targets, where correct logits are positive, and decoded predictions.
CASES = {
    "binary_mask": (("foreground",), MASKS[:6, None] / np.float32(255), MASKS[:6, None] > 0, MASKS[:6] > 0),
    "multiclass": (("a", "b", "c"), LABELS[:6], np.eye(3)[LABELS[:6]], LABELS[:6]),
}


@pytest.fixture(params=TASKS)
def task(request):
    return create_task(TargetSpec(request.param, CASES[request.param][0]))


def create_logits(task, scale):
    """Return logits [B, C, ...] that are correct for a positive `scale` and wrong for a negative one."""
    return scale * (2 * torch.tensor(CASES[task.target.kind][2]).float() - 1)


def create_batches(task, scale):
    targets = torch.from_numpy(task.read_targets(DATASET, INDICES))
    return list(zip(create_logits(task, scale)[:, None, None].split(4), targets.split(4), strict=True))


def test_only_multiclass_targets_pass_multiclass_guard(task):
    if task.target.kind == "multiclass":
        assert task.target.require_multiclass("Tree-CNN") is None
    else:
        with pytest.raises(UserError, match=f"Tree-CNN supports only multiclass.*{task.target.kind}"):
            task.target.require_multiclass("Tree-CNN")


@pytest.mark.parametrize("balance", [0, 1])
def test_strata_partition_the_annotated_samples_with_normalized_weights(task, balance):
    strata, weights = task.get_strata(DATASET), task.compute_sampling_weights(DATASET, balance)
    assert sorted(np.concatenate(strata)) == INDICES.tolist()
    assert weights == pytest.approx([1 / len(strata) if balance else len(stratum) / 6 for stratum in strata])


def test_loss_is_minimal_for_correct_logits(task):
    targets = torch.from_numpy(CASES[task.target.kind][1])
    correct, uncertain, wrong = (
        task.compute_loss(create_logits(task, scale), targets) for scale in (20, 0, -20)
    )
    assert correct.item() == pytest.approx(0, abs=1e-4) and correct < uncertain < wrong


def test_validation_score_ranks_correct_above_wrong_logits(task):
    weights = task.compute_sampling_weights(DATASET, 1)
    assert task.score_validation(create_batches(task, 5), weights) == 1
    assert task.score_validation(create_batches(task, -5), weights) == 0
    assert task.score_validation([], weights) is None


def test_fitted_postprocessing_survives_json_and_decodes_the_targets(task):
    weights = task.compute_sampling_weights(DATASET, 1)
    postprocessing, score = task.fit_postprocessing(create_batches(task, 5), weights, DATASET.class_counts)
    adapter = TypeAdapter(task.postprocessing_type)
    assert score == 1 and adapter.validate_json(adapter.dump_json(postprocessing)) == postprocessing

    logits = create_logits(task, 5)
    probabilities = task.compute_probabilities(logits[:, None, None], postprocessing).numpy()
    assert probabilities.shape == logits.shape and probabilities.shape[1] == task.output_channels
    assert (
        probabilities.ndim == 4
    ) == task.is_spatial and 0 <= probabilities.min() <= probabilities.max() <= 1
    decoded = [task.decode_predictions(row, postprocessing) for row in probabilities]
    assert np.array_equal(decoded, CASES[task.target.kind][3])


@pytest.mark.parametrize(("scale", "expected"), [(5, 1), (-5, 0)])
def test_metrics_include_primary_metric(task, scale, expected):
    postprocessing = task.create_postprocessing(*np.ones((2, task.output_channels)))
    probabilities = task.compute_probabilities(create_logits(task, scale)[:, None, None], postprocessing)
    records = [
        task.score_prediction(target, task.decode_predictions(row, postprocessing), row)
        for target, row in zip(CASES[task.target.kind][3], probabilities.numpy(), strict=True)
    ]
    metrics = task.compute_metrics(records, list("abcdef"), seed=0)
    assert metrics[task.primary_metric].value == expected and metrics.image_count == 6


def test_identical_members_and_flips_leave_probabilities_unchanged(task):
    weights, logits = task.compute_sampling_weights(DATASET, 1), create_logits(task, 1)[:, None, None]
    postprocessing = task.create_postprocessing(weights, np.ones(task.output_channels))
    merged = task.compute_probabilities(logits.expand(6, 2, 4, *logits.shape[3:]), postprocessing)
    assert merged.numpy() == pytest.approx(task.compute_balanced_probabilities(logits, weights), abs=1e-6)


def test_inferred_targets_need_annotations_in_both_splits():
    train, val = (
        [Sample("1", "1.png", "1-mask.png", "b"), Sample("2", "2.png", label="a")],
        [Sample("3", "3.png", label="a")],
    )
    assert infer_targets(train, val) == {"classification": TargetSpec("multiclass", ("a", "b"))}
    assert infer_targets(train[:1], train[:1]) == {"segmentation": TargetSpec("binary_mask")}
