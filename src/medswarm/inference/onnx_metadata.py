"""The preprocessing and postprocessing that an exported model needs: model.json and README.md."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from medswarm.inference.model_card import ModelCard
from medswarm.inference.roi_crop import MARGIN, MIN_CROP_FRACTION
from medswarm.transforms.preprocessing import Preprocessor


def build_metadata(card: ModelCard) -> dict[str, Any]:
    """Return the content of model.json for `card`."""
    preprocess, (width, height) = card.preprocess, card.image_size
    metadata: dict[str, Any] = {
        "format": 1,
        "preprocess": {
            "intensity_scaling": card.intensity_scaling,
            "jpeg_long_side": Preprocessor(preprocess, card.image_size).min_decoded_side,
            "fundus_crop": preprocess.crop and preprocess.crop.model_dump(),
            "resize": preprocess.resize,
            "frame": {"width": width, "height": height},
            "filters": [
                {"name": step.name, "settings": step.model_dump()}
                for step in preprocess.steps
                if step is not preprocess.crop
            ],
        },
        "segmenter": None,
        "classifier": None,
        "provenance": card.provenance,
    }
    if segmenter := card.segmenter:
        metadata["segmenter"] = {
            "file": "segmenter.onnx",
            "input": _describe_input(3, segmenter.shape),
            "outputs": {"probabilities": ["batch", 1, *segmenter.shape]},
            "flips_in_graph": segmenter.postprocessing.flips,
            "threshold": segmenter.postprocessing.threshold,
            "clean_up": segmenter.postprocessing.clean_up,
        }
    if classifier := card.classifier:
        metadata["classifier"] = {
            "file": "classifier.onnx",
            "input": _describe_input(6 if classifier.input == "both" else 3, classifier.shape),
            "sees": classifier.input,
            "crop": None if classifier.input == "whole" else {"margin": MARGIN, "least": MIN_CROP_FRACTION},
            "flips_in_graph": classifier.flips,
            "outputs": {"probabilities": ["batch", len(classifier.classes)], "label": ["batch"]},
            "classes": classifier.classes,
            "decision_weights": classifier.calibration.decision_weights,
        }
    return metadata


def _describe_input(channel_count: int, shape: tuple[int, int]) -> dict[str, Any]:
    return {"name": "images", "type": "float32", "range": [0, 1], "shape": ["batch", channel_count, *shape]}


def render_readme(metadata: dict[str, Any]) -> str:
    """Render the instructions for `metadata` from `build_metadata`."""
    templates = Environment(
        loader=PackageLoader("medswarm.inference", ""),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("onnx_metadata.md.j2").render(metadata)
