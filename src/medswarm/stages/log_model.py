"""Logging the selected model to MLflow."""

import logging
from pathlib import Path

from filelock import FileLock

from medswarm.jobs.paths import TRACKING_DATABASE, TRACKING_LOCK
from medswarm.tracking.mlflow_model import TrainingFeaturesError, log_model
from medswarm.utils.io import write_json

logger = logging.getLogger(__name__)


def log_selected_model(model: Path, code: str, model_uri_file: Path) -> None:
    """Log the directory `model`, and write its URI to `model_uri_file`, or null if it was not logged."""
    model_uri = None
    try:
        with FileLock(TRACKING_LOCK):
            model_uri = log_model(TRACKING_DATABASE, model, code)
    except TrainingFeaturesError as error:
        logger.warning("%s", error)
    except Exception as error:  # no tracking failure may stop the study
        logger.warning("Cannot log %s to MLflow (%s). Retry with: medswarm run -R log_model", model, error)
    write_json(model_uri_file, {"model_uri": model_uri})
