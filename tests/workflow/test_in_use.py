import pandas as pd

from medswarm.commands.evaluate import evaluate_model
from medswarm.commands.predict import predict_files
from medswarm.config.params import Params
from medswarm.utils.io import read_json


def read_masks(directory):
    return {path.name: path.read_bytes() for path in directory.glob("*.png")}


def test_predict_reproduces_study_test_outputs(finished_study, tmp_path):
    expected = pd.read_csv(finished_study / "results/test/predictions.csv")
    predict_files(
        finished_study.directory,
        [finished_study / "data" / image for image in expected.image],
        tmp_path / "out",
    )
    actual = pd.read_csv(tmp_path / "out/predictions.csv")
    pd.testing.assert_frame_equal(actual.drop(columns="image"), expected.drop(columns="image"), atol=1e-5)
    assert read_masks(tmp_path / "out/masks") == read_masks(finished_study / "results/test/masks") != {}


def test_evaluate_without_training_images_matches_study_metrics(finished_study, tmp_path):
    evaluate_model(finished_study.directory, finished_study / "data", tmp_path / "out", Params())
    actual, study = read_json(tmp_path / "out/metrics.json"), read_json(finished_study / "metrics.json")
    splits = pd.read_csv(finished_study / "results/samples.csv").split
    assert actual["images_in_training"] == splits.isin(["train", "val"]).sum()
    for task, metric in (("segmentation", "jaccard"), ("classification", "balanced_accuracy")):
        assert abs(actual["unseen"][task][metric] - study[task][metric]) < 1e-4
