import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import accuracy_score, balanced_accuracy_score, jaccard_score

from medswarm.data.audit.training_overlap import TRAINING_HASHES_FILE, hash_images, write_training_hashes
from medswarm.data.io.file_source import open_file_source
from medswarm.data.sample import Sample
from medswarm.data.sources.synthetic import generate_dataset
from medswarm.utils.io import read_json, write_json


@pytest.fixture
def data(tmp_path):
    generate_dataset(tmp_path / "data", 20, seed=5)
    return tmp_path / "data"


@pytest.fixture
def model(format_1_directory, tmp_path):
    return shutil.copytree(format_1_directory / "flat", tmp_path / "model")


def map_labels(data, change):
    table = pd.read_csv(data / "labels.csv")
    table.assign(label=table.label.map(change)).to_csv(data / "labels.csv", index=False)


def read_results():
    rows = pd.read_csv("out/samples.csv").merge(pd.read_csv("out/predictions.csv"), on="image")
    return read_json(Path("out/metrics.json")), rows


def test_metrics_are_reported_with_and_without_training_images(command, model, data):
    with open_file_source(data) as files:
        trained = [Sample("", name) for name in files.match_names("images")[::3]]
        write_training_hashes(model / TRAINING_HASHES_FILE, hash_images(files, trained).values())
    map_labels(data, str.upper)
    assert "7 of these 20" in command("evaluate", model, data, "--out", "out")
    metrics, rows = read_results()
    assert list(rows[rows.in_training == 1].image) == [sample.image for sample in trained]
    assert metrics["images_in_training"] == 7 and "7 of these 20" in Path("out/report.html").read_text()
    for subset_metrics, subset in ((metrics, rows), (metrics["unseen"], rows[rows.in_training == 0])):
        for name, reference in (("accuracy", accuracy_score), ("balanced_accuracy", balanced_accuracy_score)):
            assert (
                0
                < subset_metrics["classification"][name]
                == pytest.approx(reference(subset.label_x, subset.label_y))
            )
        pairs = zip(subset["mask"], subset.id, strict=True)
        paths = [(data / target, f"out/masks/{name}.png") for target, name in pairs]
        jaccards = [jaccard_score(*(np.ravel(Image.open(path)) > 0 for path in pair)) for pair in paths]
        assert subset_metrics["segmentation"]["jaccard"] == pytest.approx(np.mean(jaccards))


def test_unknown_classes_count_as_errors_without_masks(command, model, data):
    card = read_json(model / "card.json")
    card["provenance"]["data"] = {"rename_labels": {"nevus": "drawn_plain"}}
    write_json(model / "card.json", card)
    shutil.rmtree(data / "masks")
    map_labels(data, lambda label: "Nevus" if label == "drawn_plain" else "<script>new")
    printed = command("evaluate", model, data, "--out", "out")
    assert "count as errors" in printed and "cannot be checked" in printed
    metrics, rows = read_results()
    assert "segmentation" not in metrics and metrics["images_in_training"] is None
    assert 0 < metrics["classification"]["accuracy"] == pytest.approx(np.mean(rows.label_x == rows.label_y))
    assert "<script>new" not in Path("out/report.html").read_text()


def test_labels_are_not_scored_if_all_are_unknown(command, model, data):
    map_labels(data, len)
    assert "labels are not scored" in command("evaluate", model, data, "--out", "out")
    assert read_results()[0].keys() & {"segmentation", "classification"} == {"segmentation"}
    shutil.rmtree(data / "masks")
    assert "rename_labels" in command("evaluate", model, data, "--out", "none", status=2)
    assert not Path("none").exists()


def test_audit_warnings_are_counted_by_kind(command, model, data):
    (data / "labels.csv").unlink()
    images = sorted(data.glob("images/*"))
    for original, copy in zip(images[:2], images[2:4], strict=True):
        shutil.copyfile(original, copy)
    printed = command("evaluate", model, data, "--out", "out")
    assert printed.count("copies") == 1 and "exact copies (4 files)" in printed
    assert "intervals are too narrow" in printed


@pytest.mark.parametrize(
    ("stored", "values", "options", "is_skipped"),
    [
        ({"foreground": [0]}, {"_mask": (255, 0)}, [], False),
        ({"foreground": [1]}, {"_mask": (2, 1)}, [], False),
        ({"mask_suffix": "_tumor"}, {"_tumor": (0, 255), "_organ": (255, 0)}, [], False),
        ({"foreground": [0]}, {"_mask": (0, 255)}, [], True),
        ({"foreground": [2]}, {"_mask": (0, 255)}, [], True),
        ({"mask_suffix": "_tumor"}, {"_mask": (0, 255)}, [], True),
        ({"foreground": [1]}, {"_mask": (1, 2)}, ["--set=data.foreground=[2]"], False),
    ],
    ids=["black", "class index", "suffix", "inverted", "absent value", "absent suffix", "override"],
)
def test_perfect_segmenter_scores_one(command, model, data, monkeypatch, stored, values, options, is_skipped):
    """`values` gives the background and foreground value of the mask files with each suffix."""
    monkeypatch.setattr("medswarm.commands.evaluate.render_evaluation_report", lambda *_: "")
    targets = {}
    for path in sorted(data.glob("masks/*")):
        stem = path.stem.removesuffix("_mask")
        targets[stem] = np.array(Image.open(path).convert("L")) > 0
        path.unlink()
        for suffix, pair in values.items():
            Image.fromarray(np.uint8(pair)[targets[stem].astype(int)]).save(path.with_stem(stem + suffix))

    def predict_targets(directory, predictor, images, observe):
        for image in images:
            observe(image, SimpleNamespace(mask=targets[Path(image).stem]))
        return {image: {"label": "drawn_plain", "probabilities": {}} for image in images}

    monkeypatch.setattr("medswarm.commands.evaluate.write_prediction_files", predict_targets)
    card = read_json(model / "card.json")
    card["provenance"]["data"] = stored
    write_json(model / "card.json", card)
    printed = command("evaluate", model, data, "--out", "out", *options)
    assert read_json(Path("out/metrics.json"))["segmentation"]["jaccard"] == 1
    assert ("does not fit this data set" in printed) == is_skipped
