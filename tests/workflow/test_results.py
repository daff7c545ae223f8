import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import pandas as pd
import psutil
import pytest
from mlflow import MlflowClient
from PIL import Image
from sklearn.metrics import accuracy_score, balanced_accuracy_score, jaccard_score

import medswarm
from medswarm.utils.io import read_json


def read_test_predictions(study):
    samples = pd.read_csv(study / "results/samples.csv")
    return samples[samples.split == "test"].merge(
        pd.read_csv(study / "results/test/predictions.csv"), on="image", suffixes=("", "_predicted")
    )


def read_saved_mask(study, image):
    return np.asarray(Image.open(study / "results/test/masks" / f"{(study / image).stem}.png"))


def test_metrics_can_be_recomputed_from_saved_predictions(finished_study):
    metrics, rows = read_json(finished_study / "metrics.json"), read_test_predictions(finished_study)
    assert len(rows) == metrics["classification"]["images"] > 5
    for name, compute_metric in (
        ("accuracy", accuracy_score),
        ("balanced_accuracy", balanced_accuracy_score),
    ):
        assert metrics["classification"][name] == pytest.approx(
            compute_metric(rows.label, rows.label_predicted)
        )
    jaccards = [
        jaccard_score(
            np.ravel(Image.open(finished_study / "data" / mask)) > 0,
            read_saved_mask(finished_study, image).ravel() > 0,
        )
        for image, mask in zip(rows.image, rows["mask"], strict=True)
    ]
    assert metrics["segmentation"]["jaccard"] == pytest.approx(np.mean(jaccards))
    assert metrics["segmentation"]["fcedn"]["jaccard"] > 0.4


def test_saved_model_reproduces_saved_predictions(finished_study):
    model, rows = medswarm.load(finished_study / "results/model"), read_test_predictions(finished_study)
    paths = [finished_study / "data" / image for image in rows.image]
    for row, actual in zip(rows.to_dict("records"), model.predict(paths), strict=True):
        assert actual.label == row["label_predicted"]
        assert actual.probabilities == pytest.approx(
            {name: row[f"p_{name}"] for name in actual.probabilities}, abs=1e-4
        )
        assert np.array_equal(actual.mask * 255, read_saved_mask(finished_study, row["image"]))
    [from_array] = model.predict(medswarm.read_image(paths[0]))
    assert from_array.mask.shape == read_saved_mask(finished_study, rows.image[0]).shape


@pytest.mark.parametrize(
    ("task", "component", "candidate_count"), [("segment", "segmenter", 2), ("classify", "classifier", 7)]
)
def test_model_with_best_validation_score_is_selected(finished_study, task, component, candidate_count):
    cards = (finished_study / "results" / task).glob("*/card.json")
    candidates = [read_json(path)[component] for path in cards if path.parent.name not in ("trained", "best")]
    selected = read_json(finished_study / "results/model/card.json")[component]
    assert len(candidates) == candidate_count and selected in candidates
    # A baseline head whose prototypes average fewer than five patients is not eligible.
    eligible = [candidate for candidate in candidates if (candidate.get("cohort_size") or 5) >= 5]
    assert selected["validation"] == max(candidate["validation"] for candidate in eligible)


def test_every_training_run_is_logged_under_its_stage(finished_study):
    client = MlflowClient(f"sqlite:///{finished_study / 'mlflow.db'}")
    runs = {run.info.run_id: run for run in client.search_runs(["1"])}
    child_runs = [run for run in runs.values() if "mlflow.parentRunId" in run.data.tags]
    run_names = {
        (runs[run.data.tags["mlflow.parentRunId"]].info.run_name, run.info.run_name) for run in child_runs
    }
    assert run_names >= {
        ("search", "sparrow 1"),
        ("search", "finalist 2"),
        ("segment", "fcedn"),
        ("segment", "unet"),
        ("classify", "cnn"),
        ("classify", "tree root"),
        ("compare", "adam cosine 0"),
    }
    assert {run.info.status for run in runs.values()} == {"FINISHED"}
    for run in child_runs:
        assert {"seed", "data_hash", "code_version", "device", "precision", "lr"} <= run.data.params.keys()
        assert all(run.data.metrics[key] > 0 for key in ("loss", "seconds", "peak_memory_mb"))


def test_report_is_self_contained_and_shows_metrics(finished_study):
    page, metrics = (
        (finished_study / "results/report.html").read_text(),
        read_json(finished_study / "metrics.json"),
    )
    assert f"<b>{metrics['segmentation']['jaccard']:.3f}</b>" in page
    assert f"<b>{metrics['classification']['balanced_accuracy']:.3f}</b>" in page
    urls = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(urls) > 10 and all(url.startswith(("data:", "#")) for url in urls)


def test_killed_run_resumes_on_one_core_with_identical_metrics(finished_study, create_tiny_study):
    study = create_tiny_study()
    command = [sys.executable, "-m", "medswarm", "run", study.directory, "--cores", "1"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as first:
        while not any(study.directory.glob(".snakemake/medswarm/journal/*/[!.]*.json")):
            assert first.poll() is None
            time.sleep(0.05)
        assert "is being run by process" in study.run_command("medswarm", "run", status=2)
        processes = [psutil.Process(first.pid), *psutil.Process(first.pid).children(recursive=True)]
        for process in processes:
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
    job_counts = study.count_jobs("medswarm", "run", "--cores", "1", "--verbose")
    assert "preprocess" not in job_counts and "report" in job_counts
    assert read_json(study / "metrics.json") == read_json(finished_study / "metrics.json")


def test_data_without_masks_skips_segmentation_and_escapes_class_names(create_tiny_study):
    def edit_data(data):
        shutil.rmtree(data / "masks")
        table = data / "labels.csv"
        table.write_text(table.read_text().replace("drawn_plain", "<script>$\\x$ plain"))

    study = create_tiny_study(edit=edit_data, overrides=["compare.optimizers=[]"])
    assert not {"search", "segment_unet", "compare_cell"} & study.count_jobs().keys()
    assert read_json(study / "metrics.json").keys() == {"synthetic", "classification"}
    page = (study / "results/report.html").read_text()
    assert "&lt;script&gt;" in page and "<script>" not in page


def test_crop_classifier_reproduces_test_predictions(study):
    study.set_params("classify.input=both", "classify.flips=horizontal", "classify.baselines=[knn]")
    assert "classify_views" in study.count_jobs()
    model, rows = medswarm.load(study / "results/model"), read_test_predictions(study)
    assert model.card.classifier.network.views == 2
    for row, actual in zip(
        rows.to_dict("records"), model.predict(study / "data" / image for image in rows.image), strict=True
    ):
        assert actual.probabilities == pytest.approx(
            {name: row[f"p_{name}"] for name in actual.probabilities}, abs=1e-4
        )
    study.run_command("medswarm", "export", ".", "--out", "onnx")


def test_data_without_labels_skips_classification(create_tiny_study):
    space = (
        "search.space={kind: smp, encoders: [resnet10t.c3_in1k], pretrained: false, architectures: [linknet]}"
    )
    overrides = [space, "search.candidates=2", "search.finalists=1", "segment.searched.steps=2"]
    study = create_tiny_study(edit=lambda data: (data / "labels.csv").unlink(), overrides=overrides)
    assert not {"classify_cnn", "compare_cell"} & study.count_jobs().keys()
    assert read_json(study / "metrics.json").keys() == {"synthetic", "segmentation"}
    assert read_json(study / "results/model/card.json")["classifier"] is None


def test_unreadable_data_exits_with_status_2_before_training(create_tiny_study):
    def edit_data(data):
        for image in sorted((data / "images").iterdir())[:10]:
            image.write_text("not an image")

    study = create_tiny_study(edit=edit_data)
    output = study.run_command("medswarm", "run", status=2)
    assert "medswarm: The data cannot be used" in output and "Traceback" not in output
    assert not (study / "results/store").exists()


def test_synthetic_data_follows_seed_and_stays_apart_from_user_files(create_tiny_study):
    study = create_tiny_study()
    study.set_params("data.source=demo", "data.drawn=20")
    assert study.count_jobs("snakemake", "--cores", "1", "fingerprint") == {"download": 1, "fingerprint": 1}
    first = (study / "results/audit/fingerprint").read_text()
    study.set_params("seed=1")
    study.count_jobs("snakemake", "--cores", "1", "fingerprint")
    assert (study / "results/audit/fingerprint").read_text() != first
    assert len(list((study / "data/demo/images").iterdir())) == 20
    study.set_params("data.source=local")
    assert "data/demo came from another data.source" in study.run_command("medswarm", "run", status=2)
