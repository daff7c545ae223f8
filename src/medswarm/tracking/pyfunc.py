"""The loader module that `mlflow.pyfunc.load_model` calls."""

from typing import Any

import numpy as np
import pandas as pd

from medswarm.errors import UserError
from medswarm.inference.predictor import Prediction
from medswarm.inference.serialization import load_model


class _PyfuncModel:
    def __init__(self, model_directory: str) -> None:
        self.predictor = load_model(model_directory)

    def predict(self, images: Any) -> pd.DataFrame:
        """Return one row per path or array, with `label`, `p_<class>` and `mask` where they apply."""
        if isinstance(images, pd.DataFrame):
            if "image" not in images and images.shape[1] != 1:
                raise UserError("The DataFrame has several columns. Name the column of images `image`.")
            images = images["image"] if "image" in images else images.iloc[:, 0]
        index = images.index if isinstance(images, pd.Series) else None
        return pd.DataFrame(map(_create_row, self.predictor.predict(images)), index)


def _create_row(prediction: Prediction) -> dict[str, str | float | np.ndarray]:
    probabilities = {f"p_{name}": value for name, value in (prediction.probabilities or {}).items()}
    row = {"label": prediction.label, **probabilities, "mask": prediction.mask}
    return {column: value for column, value in row.items() if value is not None}


_load_pyfunc = _PyfuncModel  # MLflow calls this name with the model directory
