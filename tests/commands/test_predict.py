import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pydicom import Dataset
from pydicom.uid import ImplicitVRLittleEndian

import medswarm
from medswarm.device.context import DeviceContext
from medswarm.utils.io import read_json, write_json


def read_predictions(directory):
    with Path(directory, "predictions.csv").open(encoding="utf-8", newline="") as file:
        return {row["image"]: row for row in csv.DictReader(file)}


def list_names(directory):
    return sorted(path.name for path in Path(directory).iterdir())


@pytest.fixture
def image_directory(format_1_directory, tmp_path):
    return shutil.copytree(format_1_directory / "images", tmp_path / "images")


@pytest.fixture
def predict(command, format_1_directory):
    return lambda *arguments, **options: command(
        "predict", format_1_directory / "flat", *arguments, **options
    )


@pytest.mark.parametrize("archive_format", [None, "zip", "gztar"])
def test_unreadable_image_affects_only_its_row(
    predict, format_1_directory, image_directory, archive_format, monkeypatch
):
    monkeypatch.setattr("medswarm.inference.predictor.BATCH_SIZE", 3)
    (image_directory / "a.jpg").write_bytes((image_directory / "wide.jpg").read_bytes()[:900])
    (image_directory / "sq.png").touch()
    (image_directory / "labels.csv").write_text("image,label\n")
    (image_directory / "__MACOSX").mkdir()
    shutil.copy(image_directory / "wide.jpg", image_directory / "__MACOSX")
    source = (
        shutil.make_archive(image_directory, archive_format, image_directory)
        if archive_format
        else image_directory
    )
    assert "4 of 6" in predict(source, "--out", "out", "--overlays")
    rows, expected = read_predictions("out"), read_json(format_1_directory / "expected/flat/labels.json")
    assert {name for name, row in rows.items() if row["error"] and not row["label"]} == {"a.jpg", "sq.png"}
    assert (
        list_names("out/masks")
        == list_names("out/overlays")
        == ["small.png", "square.png", "tall.png", "wide.png"]
    )
    for name, reference in expected.items():
        assert rows[name]["label"] == reference["label"]
        for label, probability in reference["probabilities"].items():
            assert float(rows[name][f"p_{label}"]) == pytest.approx(probability, abs=1e-3)
        mask = np.asarray(Image.open(f"out/masks/{Path(name).stem}.png"))
        expected_mask = medswarm.read_mask(format_1_directory / f"expected/flat/{Path(name).stem}.png")
        assert np.mean(mask == expected_mask * 255) > 0.999


def test_inputs_with_same_name_get_distinct_outputs(predict, image_directory):
    for path, source in {"a/x.jpg": "wide.jpg", "b/x.jpg": "tall.jpg", "b/X.png": "small.png"}.items():
        Path(path).parent.mkdir(exist_ok=True)
        shutil.copy(image_directory / source, path)
    predict("a", "b", "a/x.jpg", "--out", "out")
    assert sorted(read_predictions("out")) == ["X.png", "a/x.jpg", "b/x.jpg"]
    sizes = {path.name: Image.open(path).size for path in Path("out/masks").iterdir()}
    assert sizes == {"a_x_jpg.png": (200, 150), "b_x_jpg.png": (96, 128), "X_png.png": (56, 42)}


def test_masks_and_previous_outputs_are_skipped(predict, image_directory):
    shutil.copy(image_directory / "small.png", image_directory / "small_mask.png")
    assert "small_mask.png" in predict(image_directory, "--out", image_directory / "first", "--overlays")
    predict(image_directory, "--out", image_directory / "second")
    assert (
        read_predictions(image_directory / "first") == read_predictions(image_directory / "second")
        and len(read_predictions(image_directory / "second")) == 4
    )


def test_special_characters_in_file_names_are_escaped(predict, image_directory):
    file_names = ["=1+1.jpg", '<b> "a", $(b).jpg', "\udce9t\udce9.jpg", "é" * 125 + ".jpg"]
    for name in file_names:
        shutil.copy(image_directory / "wide.jpg", name)
    Path("labels.csv").touch()
    predict(*file_names, "labels.csv", "--out", "out")
    assert list(read_predictions("out")) == ["'=1+1.jpg", file_names[1], "%E9t%E9.jpg", file_names[3]]
    assert len(list_names("out/masks")) == 4


def test_arrays_and_dicom_are_read_as_in_training(predict, image_directory):
    pixels = medswarm.read_image(image_directory / "small.png")
    np.savez("set.npz", test_images=pixels[None], test_labels=np.zeros((1, 1), int))
    dicom = Dataset()
    dicom.SOPClassUID, dicom.SOPInstanceUID = "1.2.840.10008.5.1.4.1.1.7", "1.2.3"
    dicom.set_pixel_data(pixels, "RGB", 8)
    dicom.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    Path("scans").mkdir()
    dicom.save_as("scans/IM1", enforce_file_format=True)
    predict(image_directory / "small.png", "set.npz", "scans", "--out", "out")
    probabilities = [float(row["p_drawn_plain"]) for row in read_predictions("out").values()]
    assert probabilities == pytest.approx([probabilities[0]] * 3, abs=1e-5)


@pytest.mark.parametrize(("missing", "expected_outputs"), [("segmenter", []), ("classifier", ["masks"])])
def test_model_with_one_component_writes_only_its_outputs(
    command, format_1_directory, image_directory, missing, expected_outputs
):
    card = shutil.copytree(format_1_directory / "flat", Path("model")) / "card.json"
    write_json(card, read_json(card) | {missing: None})
    command("predict", "model", image_directory, "--out", "out", "--overlays")
    assert list_names("out") == [*expected_outputs, "overlays", "predictions.csv"]
    assert bool(read_predictions("out")["wide.jpg"]["label"]) == (missing == "segmenter")


def test_bf16_recomputes_low_margin_predictions_in_float32(format_1_directory):
    predictor = medswarm.load(format_1_directory / "tree", DeviceContext(torch.device("cpu"), "bf16"))
    paths = sorted((format_1_directory / "images").iterdir())
    exact, predictor.fast = predictor.predict(paths), True
    is_recomputed = []
    for reference, prediction in zip(exact, predictor.predict(paths), strict=True):
        assert prediction.label == reference.label and np.mean(prediction.mask == reference.mask) > 0.99
        assert prediction.probabilities == pytest.approx(reference.probabilities, abs=0.1)
        is_recomputed.append(prediction.probabilities == pytest.approx(reference.probabilities, abs=1e-5))
    assert is_recomputed == [False, False, False, True]  # only the last is near a tie


def test_user_errors_are_reported_and_write_nothing(predict, command, image_directory):
    Path("empty").mkdir()
    assert "absent does not exist" in predict("absent", "--out", "out", status=2)
    assert "No images" in predict("empty", "--out", "out", status=2)
    assert "already exists" in predict(image_directory, "--out", image_directory, status=2)
    assert "card.json" in command("predict", "empty", image_directory, "--out", "out", status=2)
    assert list_names(".") == ["empty", "images"] and len(list_names(image_directory)) == 4
    Path("text.png").write_text("text")
    assert "No image could be read" in predict("text.png", "--out", "out", status=2)
