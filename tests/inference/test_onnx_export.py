"""Reproduces predictions from the export's metadata alone, with Pillow, OpenCV, SciPy and ONNX Runtime."""

import getpass
import re
import shutil
import sys
from math import ceil
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from scipy import ndimage

import medswarm
from medswarm.config.search import FcednSpace, ModelLimits
from medswarm.data.targets import TargetSpec
from medswarm.inference.inference_model import InferenceModel
from medswarm.inference.onnx_export import export_verified
from medswarm.models.baseline_heads import HEADS
from medswarm.models.classifier import Classifier
from medswarm.models.segmenter import build_segmenter
from medswarm.search.spaces import decode_position
from medswarm.tasks.calibration import Calibration
from medswarm.tasks.registry import create_task
from medswarm.transforms import filters
from medswarm.utils.io import read_json, write_json


def resize_array(array, width, height):
    shrunk = min(width, array.shape[1]), min(height, array.shape[0])
    return cv2.resize(cv2.resize(array, shrunk, interpolation=cv2.INTER_AREA), (width, height))


def preprocess_image(path, metadata):
    """Return the padded image, the region of its content, and the original size."""
    image, width, height = Image.open(path), metadata["frame"]["width"], metadata["frame"]["height"]
    size = image.size
    image.draft(None, [ceil(side * metadata["jpeg_long_side"] / max(size)) for side in size])
    content_width, content_height = (round(side * min(width / size[0], height / size[1])) for side in size)
    content = resize_array(np.asarray(image.convert("RGB")), content_width, content_height)
    for step in metadata["filters"]:
        content = getattr(filters, step["name"])(content, **step["settings"])
    left, top = (width - content_width) // 2, (height - content_height) // 2
    canvas, region = (
        np.zeros((height, width, 3), np.uint8),
        np.s_[top : top + content_height, left : left + content_width],
    )
    canvas[region] = content
    return canvas, region, size


def postprocess_mask(foreground, segmenter):
    mask = ndimage.binary_fill_holes(foreground > segmenter["threshold"])
    if segmenter["clean_up"] != "largest":
        return mask
    components, _ = ndimage.label(mask, np.ones((3, 3)))
    return components == np.bincount(components[mask]).argmax()


def crop_roi(canvas, foreground, metadata):
    size, crop = canvas.shape[1::-1], metadata["classifier"]["crop"]
    [box] = ndimage.find_objects(
        postprocess_mask(cv2.resize(foreground, size), metadata["segmenter"]).astype(int)
    )
    sides = list(zip(box, canvas.shape, strict=False))
    fraction = np.clip(crop["margin"] * max((s.stop - s.start) / side for s, side in sides), crop["least"], 1)
    window = []
    for span, side in sides:
        start = np.clip((span.start + span.stop - fraction * side) / 2, 0, (1 - fraction) * side)
        window.append(slice(round(start), round(start + fraction * side)))
    return cv2.resize(canvas[tuple(window)], size, interpolation=cv2.INTER_CUBIC)


def run_onnx(model, canvases):
    size = model["input"]["shape"][:1:-1]
    images = np.stack(
        [Image.fromarray(canvas).resize(size, Image.Resampling.BILINEAR) for canvas in canvases]
    )
    session = onnxruntime.InferenceSession(Path("out", model["file"]))
    return session.run(list(model["outputs"]), {"images": np.float32(images / 255).transpose(0, 3, 1, 2)})


@pytest.mark.parametrize(("kind", "input_mode"), [("flat", "whole"), ("tree", "crop")])
def test_exported_metadata_reproduces_predictions(command, format_1_directory, kind, input_mode):
    card = read_json(shutil.copytree(format_1_directory / kind, Path("model")) / "card.json")
    card["classifier"]["input"] = input_mode
    card["classifier"]["calibration"]["offsets"] = [0.3, 0, -0.4, 0.1, 0]
    card["segmenter"]["finish"]["flips"] = "horizontal" if kind == "flat" else "none"  # each takes seconds
    write_json(Path("model/card.json"), card)
    command("export", "model", "--out", "out")
    metadata, paths = read_json(Path("out/model.json")), sorted((format_1_directory / "images").iterdir())
    segmenter, classifier = metadata["segmenter"], metadata["classifier"]
    canvases, regions, sizes = zip(
        *(preprocess_image(path, metadata["preprocess"]) for path in paths), strict=True
    )
    [maps] = run_onnx(segmenter, canvases)
    crops = (crop_roi(canvas, pixels[0], metadata) for canvas, pixels in zip(canvases, maps, strict=True))
    probabilities, labels = run_onnx(classifier, crops if classifier["sees"] == "crop" else canvases)
    assert np.array_equal(labels, (probabilities * classifier["decision_weights"]).argmax(1))
    for row, expected in enumerate(medswarm.load("model").predict(paths)):
        assert classifier["classes"][labels[row]] == expected.label
        assert probabilities[row] == pytest.approx(list(expected.probabilities.values()), abs=1e-3)
        foreground = resize_array(
            resize_array(maps[row, 0], *canvases[row].shape[1::-1])[regions[row]], *sizes[row]
        )
        mask = postprocess_mask(foreground, segmenter)
        assert (mask & expected.mask).sum() / (mask | expected.mask).sum() > 0.998
    readme = Path("out/README.md").read_text()
    assert f"above {segmenter['threshold']}" in readme and all(
        name in readme for name in classifier["classes"]
    )


class CornerPixel(torch.nn.Module):
    def extract_features(self, images):
        return images[:, :, 0, 0]


def test_ensemble_of_all_baseline_heads_exports(tmp_path):
    torch.manual_seed(0)
    heads = [head(feature_count=3, class_count=4, support_count=20) for head in dict.fromkeys(HEADS.values())]
    for buffer in torch.nn.ModuleList(heads).buffers():
        buffer.uniform_(0.5, 1.5).mul_(min(1, 20 / len(buffer)))
    model = Classifier([CornerPixel() for _ in heads], heads)
    task = create_task(TargetSpec("multiclass", tuple("abcd")))
    inference_model = InferenceModel(
        model, task, "horizontal", Calibration([0.25] * 4, [0.5, 0.3, 0.2, 0], temperature=0.2)
    )
    assert (
        export_verified(inference_model, tmp_path / "heads.onnx", [3, 8, 8], ["probabilities", "label"])
        < 1e-4
    )


def test_fcedn_exports(tmp_path):
    torch.manual_seed(0)
    spec = decode_position(
        FcednSpace(filters=(4, 8)), np.random.default_rng(0).random(22), ModelLimits()
    ).network
    inference_model = InferenceModel(
        build_segmenter(spec), create_task(TargetSpec("binary_mask")), "horizontal"
    )
    assert export_verified(inference_model, tmp_path / "fcedn.onnx", [3, 15, 22], ["probabilities"]) < 1e-5


def test_export_contains_no_paths_or_per_image_data(command, format_2_directory, tmp_path):
    model_directory = shutil.copytree(format_2_directory / "naive_bayes", tmp_path / "model")
    card = read_json(model_directory / "card.json")
    card["provenance"]["data"] = {"ignore": [f"{tmp_path}/patient_17"]}
    card["segmenter"]["finish"]["flips"] = card["classifier"]["flips"] = "none"
    write_json(model_directory / "card.json", card)
    write_json(model_directory / "seen.json", {"hashes": ["patient_17"]})
    command("export", model_directory, "--out", "out")
    files = {path.name: path.read_bytes() for path in Path("out").iterdir()}
    assert sorted(files) == ["README.md", "classifier.onnx", "model.json", "segmenter.onnx"]
    private = [sys.prefix, Path(medswarm.__file__).parent, tmp_path, f"/{getpass.getuser()}/", "patient_17"]
    for content in files.values():
        assert not [text for text in private if str(text).encode() in content]
        assert not re.search(rb"/\w{2,}\.py\b|site-packages", content)


@pytest.mark.parametrize("name", ["knn", "svm"])
def test_format_2_model_with_patient_features_is_not_exported(command, format_2_directory, name):
    output = command("export", format_2_directory / name, "--out", "out", status=2)
    assert "features of individual patients" in output and "medswarm run" in output
    assert not any(Path().iterdir())


def forward_differently_when_exported(self, images):
    return (images + 0.01 * torch.compiler.is_exporting(),)


def test_mismatching_graph_is_not_written(command, format_1_directory, monkeypatch):
    monkeypatch.setattr(InferenceModel, "forward", forward_differently_when_exported)
    assert "differ by 0.01" in command("export", format_1_directory / "flat", "--out", "out", status=2)
    assert not any(Path().iterdir())
