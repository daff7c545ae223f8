"""The sensitivity of each class on held-out images, before and after adding classes."""

from typing import Any

import numpy as np
import torch

from medswarm.device.context import split_batches
from medswarm.evaluation.bootstrap import difference_to_json, estimate_difference
from medswarm.evaluation.classification import create_balanced_accuracy_statistic
from medswarm.incremental.data import IncrementalData
from medswarm.inference.predictor import Predictor
from medswarm.transforms.augmentation import to_multi_crop_tensor
from medswarm.utils.hashing import derive_seed


@torch.no_grad()
def score_growth(data: IncrementalData, old: Predictor, new: Predictor, seed: int) -> dict[str, Any]:
    """Compare the classifiers on the test split. They share their feature extractors."""
    test, device = data.datasets["test"], new.device
    old_card, card = old.card.classifier, new.card.classifier
    assert old_card and card
    models = [predictor.inference_models["classifier"] for predictor in (old, new)]
    targets, predictions = test.labels, np.zeros((2, len(test.labels)), np.int64)
    for indices in split_batches(test.label_indices):
        inputs = to_multi_crop_tensor(device.copy_to_device(test.images[indices]), card.shape)
        with device.create_autocast():
            features = models[1].extract_features(inputs)
        for model, labels in zip(models, predictions, strict=True):
            probabilities = model.compute_probabilities(model.apply_heads(features.float())).cpu().numpy()
            labels[indices] = model.task.decode_predictions(probabilities, model.postprocessing)
    before, after = predictions
    old_class_count = len(old_card.classes)

    def compute_sensitivity(predicted: np.ndarray, label: int) -> float | None:
        return float(np.mean(predicted[targets == label] == label)) if label in targets else None

    classes = {
        name: {
            "new": label >= old_class_count,
            "test_images": int(np.sum(targets == label)),
            "before": compute_sensitivity(before, label) if label < old_class_count else None,
            "after": compute_sensitivity(after, label),
        }
        for label, name in enumerate(card.classes)
    }
    change = None
    if (is_old := targets < old_class_count).any():
        scores = [create_balanced_accuracy_statistic(targets[is_old], row[is_old]) for row in predictions]
        groups = np.array(data.test_group_ids)[is_old].tolist()
        difference = estimate_difference(scores[1], scores[0], groups, derive_seed(seed, "bootstrap"))
        change = difference_to_json(difference)
    tree = [[card.classes[label] for label in labels] for labels in card.branches or []]
    old_tree = [[card.classes[label] for label in labels] for labels in old_card.branches or []]
    return {
        "classes": classes,
        "old_classes_change": change,
        "tree": tree,
        "untouched": [branch for branch in tree if len(branch) > 1 and branch in old_tree],
        "notes": data.notes,
    }


def format_growth(growth: dict[str, Any]) -> str:
    """Format the result of `score_growth` for the terminal."""
    width = max(5, *map(len, growth["classes"]))
    lines = ["Sensitivity on held-out images:", f"{'class':{width}}  images  before   after"]
    for name, row in growth["classes"].items():
        before, after = ("-" if row[key] is None else f"{row[key]:.3f}" for key in ("before", "after"))
        suffix = "  new" if row["new"] else ""
        lines.append(f"{name:{width}}  {row['test_images']:6}  {before:>6}  {after:>6}{suffix}")
    if change := growth["old_classes_change"]:
        bounds = change["interval"]
        interval = f" (95% interval {bounds[0]:+.3f} to {bounds[1]:+.3f})" if bounds else ""
        lines.append(f"The old classes' mean changed by {change['difference']:+.3f}{interval}.")
    lines.append("The tree: " + " | ".join(", ".join(labels) for labels in growth["tree"]))
    return "\n".join([*lines, *growth["notes"]])
