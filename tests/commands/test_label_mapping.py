"""`medswarm evaluate` with a model that is always correct, so any accuracy below 1 is a misread label."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from medswarm.data.sources.synthetic import generate_dataset
from medswarm.utils.io import read_json, write_json

BLUE, RED = "drawn_blue", "drawn_red"
TARGETS = [BLUE, RED] * 8


@pytest.fixture
def evaluate(command, format_1_directory, tmp_path, monkeypatch):
    """Return a function that evaluates on a table of `columns`, and returns accuracy, count and output."""
    model, data = shutil.copytree(format_1_directory / "flat", tmp_path / "model"), tmp_path / "data"
    generate_dataset(data, len(TARGETS), seed=5)
    shutil.rmtree(data / "masks")
    images = sorted(path.name for path in data.glob("images/*"))
    predictions = {
        f"images/{image}": {"label": label, "probabilities": {label: 1.0}}
        for image, label in zip(images, TARGETS, strict=True)
    }
    monkeypatch.setattr("medswarm.commands.evaluate._predict_samples", lambda *_: (predictions, {}))
    monkeypatch.setattr("medswarm.commands.evaluate.render_evaluation_report", lambda *_: "")

    def run_evaluate(stored, columns, *overrides, status=0):
        card = read_json(model / "card.json")
        card["provenance"]["data"] = stored
        write_json(model / "card.json", card)
        pd.DataFrame({"image": images, **columns}).to_csv(data / "labels.csv", index=False)
        options = (f"--set=data.{override}" for override in overrides)
        output = command("evaluate", model, data, "--out", "out", *options, status=status)
        metrics = {} if status else read_json(Path("out/metrics.json"))["classification"]
        return metrics.get("accuracy"), metrics.get("images"), output

    return run_evaluate


NOISY = [RED, BLUE] * 2 + TARGETS[4:]  # 75% agree


@pytest.mark.parametrize(
    ("stored", "columns", "image_count"),
    [
        ({"label_column": "biopsy"}, {"label": NOISY, "biopsy": TARGETS}, 16),
        ({"rename_labels": {BLUE: RED, RED: BLUE}}, {"label": [RED, BLUE] * 8}, 16),
        ({"rename_labels": {"x": BLUE, BLUE: RED}}, {"label": ["x", BLUE] * 8}, 16),
        ({"rename_labels": {"x": BLUE, BLUE: RED}}, {"label": TARGETS}, 16),
        ({"leave_out": ["blurred", "absent"]}, {"label": ["Blurred"] * 4 + TARGETS[4:]}, 12),
        ({"rename_labels": {"0": "bad"}, "leave_out": "bad"}, {"label": ["bad"] * 2 + TARGETS[2:]}, 14),
        ({"label_column": "biopsy", "id_column": "scan", "group_column": "mrn"}, {"label": TARGETS}, 16),
        ({"labels_from": "folders", "class_level": 2, "label_pattern": "_(a|b)_"}, {"label": TARGETS}, 16),
        ({}, {"label": [label.upper() for label in TARGETS]}, 16),
    ],
    ids=["column", "swap", "chain", "prerenamed", "excluded", "both", "no column", "no directories", "case"],
)
def test_perfect_model_scores_one(evaluate, stored, columns, image_count):
    assert evaluate(stored, columns)[:2] == (1, image_count)


@pytest.mark.parametrize(
    ("stored", "columns", "override", "expected"),
    [
        ({"label_column": "biopsy"}, {"label": NOISY, "biopsy": TARGETS}, "label_column=label", 0.75),
        ({"rename_labels": {BLUE: RED, RED: BLUE}}, {"label": TARGETS}, "rename_labels={}", 1),
        (
            {"rename_labels": {"x": RED, "y": RED}},
            {"label": ["x", "y"] * 8},
            f"rename_labels={{x: {BLUE}}}",
            1,
        ),
        ({"leave_out": "x"}, {"label": ["x"] * 4 + TARGETS[4:]}, "leave_out=[]", 0.75),
    ],
)
def test_explicit_override_takes_precedence(evaluate, stored, columns, override, expected):
    assert evaluate(stored, columns, override)[:2] == (expected, 16)


def test_missing_stored_column_is_reported(evaluate):
    assert "data.label_column='biopsy'" in evaluate({"label_column": "biopsy"}, {"label": TARGETS})[2]


def test_missing_stored_column_with_two_candidates_is_an_error(evaluate):
    output = evaluate({"label_column": "biopsy"}, {"label": TARGETS, "diagnosis": NOISY}, status=2)[2]
    assert "label_column" in output and "diagnosis" in output
