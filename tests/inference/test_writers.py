import csv

import numpy as np
import pytest
import torch
from scipy import ndimage

import medswarm
from medswarm.data.targets import TargetSpec
from medswarm.errors import UserError
from medswarm.inference.inference_model import InferenceModel
from medswarm.inference.writers import assign_mask_names, write_predictions
from medswarm.tasks.binary_segmentation import BinarySegmentation, MaskPostprocessing

TASK = BinarySegmentation(TargetSpec("binary_mask"))


def test_only_colliding_stems_get_longer_names():
    names = assign_mask_names(["a/x.jpg", "b/X.jpg", "a/y.png", "a_x_jpg.png"])
    assert names == {
        "a/x.jpg": "a_x_jpg_.png",
        "b/X.jpg": "b_X_jpg.png",
        "a/y.png": "y.png",
        "a_x_jpg.png": "a_x_jpg.png",
    }


def test_csv_escapes_formulas_but_not_numbers(tmp_path):
    prediction = {"label": "-1", "probabilities": {"-1": 0.75, "+": 0.25}}
    write_predictions(tmp_path / "p.csv", ["-1", "+"], {"=SUM(A1).png": prediction})
    assert list(csv.reader((tmp_path / "p.csv").read_text().splitlines())) == [
        ["image", "label", "p_-1", "p_+", "error"],
        ["'=SUM(A1).png", "-1", "0.75", "0.25", ""],
    ]


def test_spatial_flips_are_inverted():
    inputs = torch.randn(2, 1, 3, 5)
    model = InferenceModel(torch.nn.Identity(), TASK, "all")
    torch.testing.assert_close(model.compute_logits(inputs), inputs[:, None, None].expand(2, 1, 4, 1, 3, 5))
    torch.testing.assert_close(model(inputs)[0], inputs.sigmoid())


def test_cleanup_matches_scipy():
    probability = np.zeros((20, 30), np.float32)
    probability[2:14, 0:12], probability[6:9, 4:7], probability[16:19, 20:24] = 0.9, 0.3, 0.9
    filled = ndimage.binary_fill_holes(probability > 0.5)
    assert np.array_equal(
        TASK.decode_predictions([probability], MaskPostprocessing(clean_up="fill_holes")), filled
    )
    assert np.array_equal(
        TASK.decode_predictions([probability], MaskPostprocessing(clean_up="largest")),
        ndimage.label(filled)[0] == 1,
    )
    assert np.array_equal(
        TASK.decode_predictions([probability], MaskPostprocessing(threshold=0.2)), probability > 0.2
    )


def test_directory_without_model_raises_user_error(tmp_path):
    with pytest.raises(UserError, match="results/model"):
        medswarm.load(tmp_path)
