import socket

import pytest
from mlflow import MlflowClient

from medswarm.jobs.mlflow_uploader import MlflowUploader
from medswarm.jobs.paths import SPOOL_DIRECTORY, TRACKING_DATABASE
from medswarm.tracking.spool import RunSpool
from medswarm.training.history import TrainingResult


def spool_run(name, started):
    settings, curves = {"steps": 2, "data_hash": "abc"}, {"loss": [(1, 3.0), (2, 1.0)]}
    RunSpool(SPOOL_DIRECTORY, "search", "code").enqueue_run(
        name, TrainingResult(settings, "val", started, 0.5, curves=curves), {}
    )


@pytest.fixture
def tracking_uri(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{tmp_path / 'external.db'}")
    return uri


def read_loss_curves(uri):
    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name("medswarm").experiment_id])
    assert {run.info.status for run in runs} == {"FINISHED"}
    curves = [(run.info.run_name, client.get_metric_history(run.info.run_id, "loss")) for run in runs]
    return sorted((name, [(point.step, point.value) for point in curve]) for name, curve in curves)


def test_upload_is_idempotent_after_crash_and_replay(tracking_uri, monkeypatch):
    def interrupt_after(method):
        def call_and_interrupt(*arguments, **options):
            method(*arguments, **options)
            raise KeyboardInterrupt

        return call_and_interrupt

    spool_run("gwo 1", 1e9)
    for step in ("create_run", "set_terminated", "create_run", "log_batch"):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(MlflowClient, step, interrupt_after(getattr(MlflowClient, step)))
            MlflowUploader().upload_pending()
    for _ in range(2):
        MlflowUploader().upload_pending()
        assert read_loss_curves(tracking_uri) == [("gwo 1", [(1, 3), (2, 1)]), ("search", [])]
        spool_run("gwo 1", 1e9)
    assert not TRACKING_DATABASE.exists()


def test_unreachable_server_keeps_records_and_warns_once(tracking_uri, monkeypatch, capsys):
    uploader = MlflowUploader()
    with socket.socket() as closed_port, monkeypatch.context() as patch:
        closed_port.bind(("127.0.0.1", 0))  # held, but not listening
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{closed_port.getsockname()[1]}")
        for index in (1, 2):
            spool_run(f"gwo {index}", index * 1e9)
            uploader.upload_pending()
    [warning] = capsys.readouterr().err.splitlines()
    assert "Connection refused" in warning and "No result is lost" in warning
    uploader.upload_pending()
    assert [name for name, _ in read_loss_curves(tracking_uri)] == ["gwo 1", "gwo 2", "search"]
    assert not list(SPOOL_DIRECTORY.iterdir())
