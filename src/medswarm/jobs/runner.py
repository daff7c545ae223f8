"""Calling a stage function as a job, with its log, its lock and its failure report."""

import json
import logging
import os
import sys
import tempfile
from collections.abc import Callable
from importlib import import_module
from inspect import signature
from typing import Any

import cv2
from pydantic import validate_call

from medswarm.jobs.checkpoint_paths import remove_finished_checkpoints
from medswarm.jobs.failures import describe_error, save_failure
from medswarm.jobs.mlflow_uploader import UPLOADER_VARIABLE, MlflowUploader
from medswarm.jobs.paths import TEMPORARY_DIRECTORY, WORK_LOCK
from medswarm.utils.locks import acquire_shared_lock, open_lock_file

logger = logging.getLogger("medswarm")


def run_job(call_json: str, files_json: str, log_path: str) -> int:
    """Run the stage that common.smk describes in `call_json` and `files_json`. Return the exit status."""
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    cv2.setNumThreads(1)  # jobs parallelize over images, and OpenCV's idle threads would spin
    logging.raiseExceptions = False  # the log may be on a full disk
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(logging.StreamHandler())
    try:
        with open_lock_file(WORK_LOCK) as lock_file:
            acquire_shared_lock(lock_file)
            save_failure(log_path, None)  # from an earlier attempt
            logger.addHandler(logging.FileHandler(log_path, "w", "utf-8", errors="replace"))
            TEMPORARY_DIRECTORY.mkdir(exist_ok=True)
            tempfile.tempdir = os.environ["TMPDIR"] = str(TEMPORARY_DIRECTORY.resolve())
            call = json.loads(call_json)
            module, function_name = call["stage"].split(".")
            stage = getattr(import_module(f"medswarm.stages.{module}"), function_name)
            optional_values = json.loads(files_json) | {"code": call["code"]}
            validate_call(stage)(**bind_arguments(stage, call["arguments"], optional_values))
            if UPLOADER_VARIABLE not in os.environ:
                MlflowUploader().upload_pending()
    except Exception as error:
        failure = describe_error(error, log_path)
        save_failure(log_path, failure)
        logger.error("%s", failure.message, exc_info=failure.exit_status == 1)
        return failure.exit_status
    remove_finished_checkpoints()
    sys.stdout.flush()
    return 0


def bind_arguments(stage: Callable, arguments: dict[str, Any], optional_values: dict[str, Any]) -> dict:
    """Match values to the parameters of `stage` by name. Raise TypeError if one of `arguments` is unused.

    `optional_values` may be unused, as some files only order the jobs. An unmatched parameter that is a
    pydantic model, such as TrainingContext, is built from the values if they cover all its fields.
    """
    values, bound, unused = optional_values | arguments, {}, set(arguments)
    for name, parameter in signature(stage).parameters.items():
        if name in values:
            bound[name] = values[name]
            unused.discard(name)
        elif (fields := getattr(parameter.annotation, "model_fields", {})) and fields.keys() <= values.keys():
            bound[name] = {field: values[field] for field in fields}
            unused -= fields.keys()
    if unused:
        raise TypeError(f"Stage {stage.__name__} has no parameter for {sorted(unused)}. Correct its rule.")
    return bound
