"""`medswarm predict`: write predictions.csv and masks for any number of images, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from medswarm.commands.input_files import Reader, open_inputs
from medswarm.config.training import ComputeParams
from medswarm.device.context import DeviceContext
from medswarm.errors import UserError
from medswarm.inference.overlays import draw_overlay
from medswarm.inference.predictor import Prediction, Predictor, PreprocessedImage, Probabilities
from medswarm.inference.serialization import load_model
from medswarm.inference.writers import (
    MASK_DIRECTORY,
    OVERLAY_DIRECTORY,
    PREDICTIONS_FILE,
    assign_mask_names,
    encode_mask,
    write_predictions,
)
from medswarm.utils.concurrency import map_in_order
from medswarm.utils.io import create_output_directory
from medswarm.utils.progress import track_progress

Row = dict[str, Any]  # `label` and `probabilities`, or `error`


def predict_files(
    model_path: Path,
    inputs: Sequence[Path],
    output_directory: Path,
    overlays: bool = False,
    fast: bool = False,
) -> str:
    """Predict the images in `inputs` into `output_directory`. Return a summary for the user."""
    with open_inputs(inputs) as input_files, create_output_directory(output_directory) as directory:
        predictor = load_for_command(model_path, fast)
        rows = write_prediction_files(directory, predictor, input_files.images, overlays)
    failed = [f"{name}: {row['error']}" for name, row in rows.items() if "error" in row]
    if len(failed) == len(rows):
        raise UserError(
            f"No image could be read; {output_directory / PREDICTIONS_FILE} has each cause. {failed[0]}"
        )
    summary = f"Predicted {len(rows) - len(failed):,} of {len(rows):,} images into {output_directory}."
    lines = [*input_files.notes, summary]
    if failed:
        lines.append(
            f"The error column of {PREDICTIONS_FILE} gives the cause for each unreadable image. {failed[0]}"
        )
    return "\n".join(lines)


def load_for_command(path: Path, fast: bool = False) -> Predictor:
    """Call `load_model` after changing process-wide settings, which a library call must not do."""
    predictor = load_model(path, DeviceContext.from_config(ComputeParams(threads=torch.get_num_threads())))
    predictor.fast = fast
    return predictor


def write_prediction_files(
    directory: Path,
    predictor: Predictor,
    images: Mapping[str, Reader],
    overlays: bool = False,
    observe: Callable[[str, Prediction], None] = lambda name, prediction: None,
) -> dict[str, Row]:
    """Write the predictions for `images` to `directory`. `observe` receives each on a worker thread."""
    rows: dict[str, Row] = {name: {} for name in images}
    file_names, threads = assign_mask_names(list(images)), torch.get_num_threads()
    pending_names: deque[str] = deque()  # submitted to the predictor, but not yet returned

    def preprocess_image(name: str) -> PreprocessedImage | None:
        try:
            return predictor.preprocessor.preprocess_image(images[name]())
        except UserError as error:
            rows[name] = {"error": str(error)}
            return None

    def iter_readable() -> Iterator[PreprocessedImage]:
        results = track_progress(map_in_order(preprocess_image, images, threads), "predict", len(images))
        for name, preprocessed in zip(images, results, strict=True):
            if preprocessed:
                pending_names.append(name)
                yield preprocessed

    def write_prediction(item: tuple[str, Probabilities]) -> None:
        name, prediction = item[0], predictor.decode_prediction(item[1])
        rows[name] = {"label": prediction.label, "probabilities": prediction.probabilities}
        if prediction.mask is not None:
            _write_file(directory / MASK_DIRECTORY / file_names[name], encode_mask(prediction.mask))
        if overlays:
            _write_file(
                directory / OVERLAY_DIRECTORY / file_names[name], draw_overlay(images[name](), prediction)
            )
        observe(name, prediction)

    probabilities = predictor.predict_probabilities(iter_readable())
    outputs = ((pending_names.popleft(), output) for output in probabilities)
    for _ in map_in_order(write_prediction, outputs, threads):
        pass
    card = predictor.card.classifier
    write_predictions(directory / PREDICTIONS_FILE, card.classes if card else [], rows)
    return rows


def _write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
