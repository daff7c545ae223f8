import shutil
import subprocess
import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

import medswarm
from medswarm.stages.log_model import log_selected_model
from medswarm.utils.io import read_json, write_json


def run_log_model(study, model):
    """Run the stage in a new process, since MLflow keeps its database open."""
    (study / ".snakemake/medswarm").mkdir(parents=True, exist_ok=True)
    code = (
        "from medswarm.stages.log_model import *; import sys;"
        "log_selected_model(Path(sys.argv[1]), '', Path('r.json'))"
    )
    result = subprocess.run([sys.executable, "-c", code, model], cwd=study, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return read_json(study / "r.json")["model_uri"], result.stderr


def test_logged_model_predicts_identically_after_study_moves(format_1_directory, tmp_path, monkeypatch):
    uri, stderr = run_log_model(tmp_path / "first", format_1_directory / "flat")
    assert uri, stderr
    moved = shutil.move(tmp_path / "first", tmp_path / "the 2nd's place")
    uri, stderr = run_log_model(moved, format_1_directory / "flat")
    assert uri and not (tmp_path / "first").exists(), stderr
    assert run_log_model(moved, format_1_directory / "flat")[0] == uri
    assert not [path for path in moved.rglob("*") if path.suffix in (".pkl", ".pth", ".pt")]

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{moved}/mlflow.db")
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow puts the model's copy of the source first
    logged, paths = mlflow.pyfunc.load_model(uri), sorted(map(str, (format_1_directory / "images").iterdir()))
    arrays, model = list(map(medswarm.read_image, paths)), medswarm.load(format_1_directory / "flat")
    for model_input, images in ((paths, paths), (pd.DataFrame({"path": paths}), paths), (arrays, arrays)):
        for row, expected in zip(
            logged.predict(model_input).to_dict("records"), model.predict(images), strict=True
        ):
            assert row.pop("label") == expected.label and np.array_equal(row.pop("mask"), expected.mask)
            assert row == pytest.approx({f"p_{name}": p for name, p in expected.probabilities.items()})


def test_corrupt_database_does_not_fail_study(format_1_directory, tmp_path):
    Path(tmp_path, "mlflow.db").write_text("not a database, and long enough to be read as a header " * 9)
    uri, stderr = run_log_model(tmp_path, format_1_directory / "flat")
    assert uri is None and "-R log_model" in stderr


def test_logged_model_has_no_image_hashes_or_install_paths(format_1_directory, tmp_path):
    model = shutil.copytree(format_1_directory / "flat", tmp_path / "model")
    write_json(model / "seen.json", {"hashes": ["ab" * 32]})
    (model / "patient_17.png").touch()
    uri, stderr = run_log_model(study := tmp_path / "study", model)
    assert uri, stderr
    [data_directory] = study.glob("mlruns/*/models/*/artifacts/data/model")
    expected = {"card.json", "classifier.safetensors", "segmenter.safetensors"}
    assert {path.name for path in data_directory.iterdir()} == expected
    artifacts = b"".join(path.read_bytes() for path in study.glob("mlruns/**/*") if path.is_file())
    assert bytes(tmp_path) not in artifacts and bytes(Path(medswarm.__file__).parent) not in artifacts
    client = mlflow.MlflowClient(f"sqlite:///{study}/mlflow.db")
    assert client.get_logged_model(uri.removeprefix("models:/")).tags.keys() == {"content"}


@pytest.mark.parametrize("name", ["knn", "svm"])
def test_classifier_with_training_features_is_not_logged(
    name, format_2_directory, tmp_path, monkeypatch, caplog
):
    monkeypatch.chdir(tmp_path)
    log_selected_model(format_2_directory / name, "", Path("model_uri_file.json"))
    assert read_json(Path("model_uri_file.json")) == {"model_uri": None}
    assert f"{name} classifier stores features of training images" in caplog.text
    assert not Path("mlruns").exists()
