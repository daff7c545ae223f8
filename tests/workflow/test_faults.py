"""An interrupted or failed run reports its cause, and the next run resumes it."""

import os
import runpy
import shutil
import subprocess
import time
from base64 import urlsafe_b64encode
from contextlib import suppress
from pathlib import Path
from random import Random
from types import SimpleNamespace

import psutil
import pytest

from medswarm.jobs import failures
from medswarm.jobs.failures import DISK_FULL_MESSAGE
from medswarm.jobs.paths import DVC_BACKUP_DIRECTORY, DVC_CURRENT_MARKER, WORK_LOCK
from medswarm.utils.io import PARTIAL_PREFIX
from medswarm.utils.locks import acquire_shared_lock, open_lock_file

kills = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/kills.py")))
LAST_LINES = {"job": "most likely for lack of memory", "snakemake": "was killed", "ctrl-c": "Stopped"}


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_interrupted_study_resumes_with_identical_results(create_tiny_study, finished_study, wait_until):
    study, random = create_tiny_study(), Random(0)
    log_path = study.directory.with_suffix(".log")
    for method in kills.KILL_METHODS:
        log_path.unlink(missing_ok=True)
        run, job_count = kills.start_run(study.directory), random.randint(1, 4)
        wait_until(lambda: log_path.read_text().count(" started ") > job_count or run.poll() is not None)  # noqa: B023
        time.sleep(random.random())
        descendants = psutil.Process(run.pid).children(recursive=True)
        assert kills.interrupt_run(run, method) and run.wait(), log_path.read_text()
        wait_until(lambda: all(map(has_exited, descendants)))  # noqa: B023
        assert LAST_LINES.get(method, "") in log_path.read_text().splitlines()[-1]
    assert kills.start_run(study.directory).wait() == 0, log_path.read_text()
    assert not kills.find_problems(study.directory, finished_study.directory)


def test_incomplete_outputs_are_deleted_and_rerun(study):
    """Simulate a kill between a job's last rename and Snakemake's record of its params."""
    (study / ".snakemake/incomplete").mkdir(exist_ok=True)
    for output in ("card.json", "segmenter.safetensors", "training.json"):
        key = urlsafe_b64encode(f"results/segment/unet/{output}".encode()).decode()
        (study / ".snakemake/metadata" / key).write_text('{"rule": "segm')
        (study / ".snakemake/incomplete" / key).write_text("{}")
    (partial_path := study / f"results/store/train/{PARTIAL_PREFIX}1.images.npy").touch()
    assert study.count_pending_jobs()["segment_unet"] == 1
    assert not partial_path.exists()


def test_second_run_leaves_active_run_untouched(study):
    (partial_path := study / f"results/{PARTIAL_PREFIX}1.report.html").touch()
    with open_lock_file(study / WORK_LOCK) as lock:
        acquire_shared_lock(lock)
        assert f"is being run by process {os.getpid()}" in study.run_command("medswarm", "run", status=2)
        assert not study.count_pending_jobs()
    assert partial_path.exists()


def test_one_of_two_simultaneous_runs_is_refused(study):
    (study / "metrics.json").unlink()
    runs = [kills.start_run(study.directory) for _ in range(2)]
    assert sorted(map(subprocess.Popen.wait, runs)) == [0, 2]


@pytest.mark.parametrize(
    ("code", "status", "last_line"),
    [("open('/dev/full', 'wb', 0).write(b'0')", 2, DISK_FULL_MESSAGE), ("1 / 0", 1, "ZeroDivisionError")],
)
def test_failed_job_is_reported_last_and_stays_pending(study, code, status, last_line):
    study.append_code("stages/evaluate_otsu.py", code)
    output = study.run_command("medswarm", "run", status=status)
    assert last_line in output.splitlines()[-1]
    assert output.count("Traceback") == (status == 1) and "rule test_otsu" not in output
    assert study.count_pending_jobs().keys() == {"test_otsu", "report"}


def test_import_error_is_not_reported_as_out_of_memory(study):
    study.append_code(
        "jobs/fork_server.py", "if 'MEDSWARM_FOLD' in os.environ: import missing_library"
    )  # in jobs
    (study / "metrics.json").unlink()
    output = study.run_command("medswarm", "run", status=1)
    assert "missing_library" in output and "'report' exited unexpectedly" in output.splitlines()[-1]


@pytest.mark.parametrize(("state", "expected"), [("TIMEOUT", "TIMEOUT"), ("OUT_OF_MEMORY", "lack of memory")])
def test_slurm_status_is_reported_as_failure_cause(tmp_path, monkeypatch, state, expected):
    monkeypatch.chdir(tmp_path)
    failures.save_crash("logs/audit.log", None, f"SLURM status is: '{state}'.")
    assert expected in failures.load_failures(tmp_path)[0].message


def test_truncated_dvc_files_are_restored(study):
    (study / DVC_CURRENT_MARKER).unlink()
    (study / DVC_BACKUP_DIRECTORY).mkdir()
    for name in ("dvc.lock", "data.dvc"):
        shutil.copy(study / name, study / DVC_BACKUP_DIRECTORY)
    for name in ("dvc.lock", "data.dvc", ".dvc/tmp/rwlock"):
        (study / name).write_text('{"trunc')
    assert "not yet versioned" not in study.run_command("medswarm", "run")
    assert "up to date" in study.run_command("dvc", "status")
    assert "DVC" not in study.run_command("medswarm", "run")
