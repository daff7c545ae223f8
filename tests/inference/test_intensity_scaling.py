import shutil

import numpy as np
import pytest

import medswarm
from medswarm.inference.model_card import ModelCard
from medswarm.inference.onnx_metadata import build_metadata, render_readme
from medswarm.inference.serialization import read_card, save_model
from medswarm.utils.io import read_json, write_json


def test_new_card_has_robust_scaling_and_released_cards_have_legacy_scaling(
    format_1_directory, format_2_directory
):
    cards = [read_card(directory / "tree") for directory in (format_1_directory, format_2_directory)]
    cards.append(ModelCard(preprocess=cards[0].preprocess, image_size=(8, 8)))
    assert [card.intensity_scaling for card in cards] == ["min_max_v1", "min_max_v1", "robust_v2"]


@pytest.mark.parametrize(("scaling", "keeps_contrast"), [("min_max_v1", False), ("robust_v2", True)])
def test_scaling_of_card_reaches_prediction_incremental_model_and_export(
    format_2_directory, tmp_path, scaling, keeps_contrast
):
    directory = shutil.copytree(format_2_directory / "tree", tmp_path / "model")
    if scaling == "robust_v2":
        write_json(
            directory / "card.json", read_json(directory / "card.json") | {"intensity_scaling": scaling}
        )
    original = medswarm.load(directory)
    updated = original.replace_classifier(original.card.classifier, original.models["classifier"])
    save_model(tmp_path / "updated", updated.card, **updated.models)
    values = np.tile(np.array([1000, 1255], "u2").repeat(64), (96, 1))
    values[0, 0] = 65535
    for predictor in (original, updated, medswarm.load(tmp_path / "updated")):
        pixels = predictor.preprocessor.preprocess_image(values)[0]
        assert (pixels[len(pixels) // 2, -1, 0] > 128) == keeps_contrast
    metadata = build_metadata(original.card)
    assert metadata["preprocess"]["intensity_scaling"] == scaling
    assert f'read_image(path, "{scaling}")' in render_readme(metadata)
