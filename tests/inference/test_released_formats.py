import pytest

import medswarm
from medswarm.config.data import DataParams
from medswarm.data.audit.training_overlap import find_training_images
from medswarm.data.io.file_source import open_dataset
from medswarm.data.sample import Sample
from medswarm.errors import UserError
from medswarm.inference.serialization import CURRENT_FORMAT, migrate_weight_key, save_model
from medswarm.study.params import read_yaml, validate_params
from medswarm.utils.io import read_json, write_json


def assert_predictions_match(directory, model_name):
    expected = read_json(directory / "expected" / model_name / "labels.json")
    paths = [directory / "images" / name for name in expected]
    for path, prediction in zip(paths, medswarm.load(directory / model_name).predict(paths), strict=True):
        assert prediction.label == expected[path.name]["label"]
        assert prediction.probabilities == pytest.approx(expected[path.name]["probabilities"], abs=1e-3)
        mask = medswarm.read_mask(directory / "expected" / model_name / f"{path.stem}.png")
        assert (prediction.mask & mask).sum() / (prediction.mask | mask).sum() > 0.995


def assert_params_load(directory, expected_count):
    paths = list((directory / "params").iterdir())
    assert len(paths) == expected_count
    for values in map(read_yaml, paths):
        assert validate_params(values).preprocess.size == values["preprocess"]["size"]


@pytest.mark.parametrize("model_name", ["flat", "tree"])
def test_format_1_model_reproduces_predictions(format_1_directory, model_name):
    assert_predictions_match(format_1_directory, model_name)


@pytest.mark.parametrize("model_name", ["tree", "svm", "knn", "naive_bayes"])
def test_format_2_model_reproduces_predictions(format_2_directory, model_name):
    assert_predictions_match(format_2_directory, model_name)


@pytest.mark.parametrize(
    ("saved_format", "component", "key", "expected"),
    [
        (1, "classifier", "head.1.bias", "heads.0.1.bias"),
        (1, "classifier", "standardise.std", "feature_extractors.0.normalize.std"),
        (2, "classifier", "trunks.1.backbone.head.bias", "feature_extractors.1.backbone.head.bias"),
        (2, "classifier", "heads.1.votes", "heads.1.support_labels"),
        (2, "segmenter", "network.encoder.network.bias", "model.encoder.network.bias"),
        (3, "classifier", "heads.0.1.bias", "heads.0.1.bias"),
    ],
)
def test_weight_keys_migrate_to_current_format(saved_format, component, key, expected):
    assert migrate_weight_key(key, component, saved_format) == expected


def test_resaved_model_keeps_card_keys_and_predictions(format_2_directory, tmp_path):
    original, paths = (
        medswarm.load(format_2_directory / "knn"),
        list((format_2_directory / "images").iterdir()),
    )
    save_model(tmp_path, original.card, **original.models)
    expected = read_json(format_2_directory / "knn/card.json") | {"format": CURRENT_FORMAT}
    expected["intensity_scaling"] = "min_max_v1"
    expected["segmenter"]["target_kind"], expected["classifier"]["target_kind"] = "binary_mask", "multiclass"
    expected["classifier"]["cohort_size"] = None
    assert read_json(tmp_path / "card.json") == expected
    assert medswarm.load(tmp_path).card.classifier.contains_patient_features
    for before, after in zip(original.predict(paths), medswarm.load(tmp_path).predict(paths), strict=True):
        assert before.probabilities == after.probabilities and (before.mask == after.mask).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"target_kind": "polygon"}, "must be one of binary_mask"), ({"finish": {"radius": 1}}, "radius")],
)
def test_card_with_unknown_target_or_postprocessing_is_rejected(
    format_2_directory, tmp_path, changes, message
):
    card = read_json(format_2_directory / "tree/card.json")
    write_json(tmp_path / "card.json", card | {"segmenter": card["segmenter"] | changes})
    with pytest.raises(UserError, match=message):
        medswarm.load(tmp_path)


def test_params_of_release_0_1_load(format_1_directory):
    assert_params_load(format_1_directory, expected_count=3)


def test_params_of_release_0_3_load(format_2_directory):
    assert_params_load(format_2_directory, expected_count=9)


@pytest.mark.parametrize(("name", "expected_count"), [("training_images", 3), ("images", 0)])
def test_format_1_training_hashes_match_only_training_images(format_2_directory, name, expected_count):
    samples = [Sample(path.stem, path.name) for path in (format_2_directory / name).iterdir()]
    with open_dataset(format_2_directory / name, DataParams()) as files:
        assert len(find_training_images(format_2_directory / "tree", files, samples)) == expected_count
