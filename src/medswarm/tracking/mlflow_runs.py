"""Uploading spooled training runs to MLflow. A record is deleted only when its run is complete."""

import logging
import os
import time
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, RunInfo

from medswarm.utils.io import read_json, write_atomically

EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}  # the UI opens on runs, not traces


def upload_runs(spool_directory: Path, database: Path, lock_path: Path) -> None:
    """Upload and delete the records in `spool_directory`, oldest first, while holding `lock_path`."""
    with FileLock(lock_path):
        client, experiment = connect_to_mlflow(database)
        for path in sorted(spool_directory.glob("[!.]*"), key=os.path.getmtime):
            path.touch()  # a record that MLflow rejects moves to the end of the queue
            _upload_run(client, experiment.experiment_id, path.stem, read_json(path))
            path.unlink()


def connect_to_mlflow(database: Path) -> tuple[MlflowClient, Experiment]:
    """Return a client of MLFLOW_TRACKING_URI, or else of the SQLite `database`, and the experiment."""
    # By default MLflow retries an unreachable server for minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    tracking_uri = os.environ.get("MLFLOW_TRACKING_URI")
    if not tracking_uri and not database.exists():
        with write_atomically(database) as temporary_path:  # MLflow cannot open a partly created database
            MlflowClient(f"sqlite:///{temporary_path}").search_experiments()
    client = MlflowClient(tracking_uri or f"sqlite:///{database}")
    return client, get_or_create_experiment(client, os.environ.get("MLFLOW_EXPERIMENT_NAME") or "medswarm")


def get_or_create_experiment(client: MlflowClient, name: str) -> Experiment:
    experiment = client.get_experiment_by_name(name)
    return experiment or client.get_experiment(client.create_experiment(name, tags=EXPERIMENT_TAGS))


def get_or_create_run(
    client: MlflowClient, experiment_id: str, name: str, tags: dict[str, str], start_ms: int | None = None
) -> RunInfo:
    """Return the run that the first of `tags` identifies, creating it if necessary."""
    key, value = next(iter(tags.items()))
    runs = client.search_runs([experiment_id], f"tags.{key} = '{value}'", max_results=1)
    return (runs[0] if runs else client.create_run(experiment_id, start_ms, tags, name)).info


def _upload_run(client: MlflowClient, experiment_id: str, record_id: str, record: dict[str, Any]) -> None:
    """Upload `record`. Every step is idempotent, so a retry completes a run that a crash left RUNNING."""
    # The jobs of a stage have one parent run for as long as the data is unchanged.
    parent_tags = {"parent_of": f"{record['parent']}-{record['params']['data_hash']}"}
    parent = get_or_create_run(client, experiment_id, record["parent"], parent_tags, record["start"])
    client.set_terminated(parent.run_id, "FINISHED", int(time.time() * 1000))
    tags = {"training": record_id, "mlflow.parentRunId": parent.run_id, "stage": record["stage"]}
    run = get_or_create_run(client, experiment_id, record["name"], tags, record["start"])
    if run.status == "RUNNING":
        metrics = [Metric(key, float(value), *position) for key, value, *position in record["metrics"]]
        client.log_batch(run.run_id, metrics, [Param(*item) for item in record["params"].items()])
        client.set_terminated(run.run_id, record["status"], record["end"])
