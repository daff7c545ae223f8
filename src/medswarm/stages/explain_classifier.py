"""Render Grad-CAM for the CNN's most confident correct and incorrect test predictions."""

from itertools import zip_longest
from pathlib import Path

import cv2
import numpy as np
import torch

from medswarm.inference.gradcam import compute_grad_cam
from medswarm.inference.predictor import Predictor
from medswarm.transforms.augmentation import to_multi_crop_tensor
from medswarm.visualization.image_grid import save_image_grid

CASE_COUNT = 4  # of correct predictions, and of incorrect ones
DISPLAY_SIZE = 224


def select_cases(targets: dict[str, str], predictions: dict[str, dict]) -> list[dict]:
    """Select the most confident predictions, round-robin over classes from the rarest."""
    cases = [
        {"image": image, "truth": targets[image], "label": label, "probability": row["probabilities"][label]}
        for image, row in predictions.items()
        if image in targets and (label := row["label"])
    ]
    cases.sort(key=lambda case: -case["probability"])
    class_names = sorted(set(targets.values()), key=lambda name: (list(targets.values()).count(name), name))
    selected = []
    for is_correct in (True, False):
        by_class = [
            [case for case in cases if case["truth"] == name and (case["label"] == name) == is_correct]
            for name in class_names
        ]
        interleaved = [case for rank_cases in zip_longest(*by_class) for case in rank_cases if case]
        selected += interleaved[:CASE_COUNT]
    return selected


def save_grad_cam_grid(
    predictor: Predictor, sources: list[bytes], labels: list[str], output_path: Path
) -> None:
    """Save the images in `sources` above their Grad-CAM overlays for the classes in `labels`."""
    card, classifier = predictor.card.classifier, predictor.models["classifier"]
    assert card
    if not sources:  # no test image has a label
        return save_image_grid(output_path, [[np.full((1, 1, 3), 255, np.uint8)]])
    batches = predictor.iter_image_batches(sources)
    crops = torch.cat([predictor.crop_images(batch, card.input) for batch in batches])
    class_indices = predictor.device.copy_to_device(np.array([card.classes.index(label) for label in labels]))
    inputs = to_multi_crop_tensor(crops, card.shape)
    maps = compute_grad_cam(classifier.feature_extractors[0], classifier.heads[0], inputs, class_indices)

    size = [round(side * DISPLAY_SIZE / max(predictor.card.image_size)) for side in predictor.card.image_size]
    images = [cv2.resize(crop[..., :3], size) for crop in crops.cpu().numpy()]
    overlays = []
    for image, values in zip(images, maps.cpu().numpy(), strict=True):
        heatmap = cv2.applyColorMap(cv2.resize((values * 255).astype(np.uint8), size), cv2.COLORMAP_VIRIDIS)
        overlays.append(cv2.addWeighted(image, 0.45, heatmap[..., ::-1].copy(), 0.55, 0))
    save_image_grid(output_path, [images, overlays])
