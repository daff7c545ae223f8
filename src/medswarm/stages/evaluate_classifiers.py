"""Predict the raw test images with every classifier, and time each one."""

import time
from collections.abc import Iterator
from pathlib import Path

import torch

from medswarm.config.data import DataParams
from medswarm.config.training import ComputeParams
from medswarm.data.io.file_source import open_dataset
from medswarm.data.sample import read_samples
from medswarm.device.context import DeviceContext
from medswarm.inference.predictor import Predictor, Probabilities
from medswarm.inference.serialization import load_heads, load_model
from medswarm.stages.explain_classifier import save_grad_cam_grid, select_cases
from medswarm.utils.io import write_json
from medswarm.utils.progress import track_progress


def evaluate_classifiers(
    data_directory: Path,
    data: DataParams,
    compute: ComputeParams,
    samples: Path,
    trained: Path,
    segmenter: list[Path],
    candidates: list[Path],
    predictions: Path,
    timing: Path,
    cases: Path,
    grad_cam_grid: Path,
) -> None:
    device, test = DeviceContext.from_config(compute), read_samples(samples, "test")
    base_predictor = load_model(trained.parent, device)
    for path in segmenter:  # empty unless the classifiers take ROI crops
        roi_predictor = load_model(path.parent, device)
        card = base_predictor.card.model_copy(update={"segmenter": roi_predictor.card.segmenter})
        base_predictor = Predictor(card, base_predictor.models | roi_predictor.models, device)
    extractors = base_predictor.models["classifier"].feature_extractors
    heads = [load_heads(path.parent, extractors) for path in candidates]
    predictors = {card.name: base_predictor.replace_classifier(card, model) for card, model in heads}

    with open_dataset(data_directory, data) as files:
        images = [sample.image for sample in test]
        test_sources = map(files.read_bytes, track_progress(images, "test", len(images)))
        rows, seconds = _predict_with_shared_features(predictors, test_sources)
        predictions_by_model = {name: dict(zip(images, rows[name], strict=True)) for name in rows}
        target_labels = {sample.image: sample.label for sample in test if sample.label is not None}
        selected_cases = select_cases(target_labels, predictions_by_model["cnn"])
        sources = [files.read_bytes(case["image"]) for case in selected_cases]
    save_grad_cam_grid(predictors["cnn"], sources, [case["label"] for case in selected_cases], grad_cam_grid)
    write_json(cases, selected_cases)
    write_json(predictions, predictions_by_model)
    write_json(timing, {name: 1000 * total / len(images) for name, total in seconds.items()})


@torch.no_grad()
def _predict_with_shared_features(
    predictors: dict[str, Predictor], sources: Iterator[bytes]
) -> tuple[dict[str, list], dict[str, float]]:
    """Run each distinct backbone once per image. Its time counts in full for each of its classifiers."""
    rows: dict[str, list] = {name: [] for name in predictors}
    seconds = dict.fromkeys(predictors, 0.0)
    for images in predictors["cnn"].iter_image_batches(sources):
        inputs, cache = predictors["cnn"].create_classifier_inputs(images), {}
        for name, predictor in predictors.items():
            card, model = predictor.card.classifier, predictor.inference_models["classifier"]
            assert card
            if card.shared not in cache:
                start_time = time.perf_counter()
                cache[card.shared] = model.extract_features(inputs).cpu(), time.perf_counter() - start_time
            features, backbone_seconds = cache[card.shared]
            start_time = time.perf_counter()
            probabilities = model.compute_probabilities(model.apply_heads(features.to(inputs.device)))
            for row in probabilities.cpu().numpy():
                prediction = predictor.decode_prediction(Probabilities(row))
                rows[name].append({"label": prediction.label, "probabilities": prediction.probabilities})
            seconds[name] += backbone_seconds + time.perf_counter() - start_time
    return rows, seconds
