"""Paths in a study that are not the input or output of any rule."""

from pathlib import Path

# Snakemake deletes a job's outputs before it runs, so the state that a job resumes from is stored here.
STATE_DIRECTORY = Path(".snakemake/medswarm")
TRIAL_CACHE_DIRECTORY = STATE_DIRECTORY / "journal"
TEMPORARY_DIRECTORY = STATE_DIRECTORY / "scratch"  # TMPDIR of jobs; the next run deletes it
FAILURE_DIRECTORY = STATE_DIRECTORY / "failures"  # one file per failed job of the last run
SPOOL_DIRECTORY = STATE_DIRECTORY / "outbox"  # training runs not yet uploaded to MLflow
DVC_BACKUP_DIRECTORY = STATE_DIRECTORY / "before-dvc"  # exists while DVC rewrites its files
DVC_CURRENT_MARKER = STATE_DIRECTORY / "recorded"  # DVC has the results, and no job has run since
CODE_HASH_CACHE = STATE_DIRECTORY / "modules.json"
DATA_HASH_CACHE = STATE_DIRECTORY / "hashes.json"
LAUNCH_LOCK = STATE_DIRECTORY / "launch.lock"  # held by `medswarm run`
WORK_LOCK = STATE_DIRECTORY / "work.lock"  # shared by Snakemake and its jobs
TRACKING_LOCK = STATE_DIRECTORY / "mlflow.lock"
TRACKING_DATABASE = Path("mlflow.db")
