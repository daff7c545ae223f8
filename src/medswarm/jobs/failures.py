"""Causes of job failures, stored on disk so that `medswarm run` can print them last."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from medswarm.errors import UserError, is_disk_full, iter_causes
from medswarm.jobs.paths import FAILURE_DIRECTORY
from medswarm.utils.io import read_json, write_json

DISK_FULL_MESSAGE = "The study's disk or quota is full. Free some space, then resume with `medswarm run`."
_MEMORY_FIX = "Lower its batch or size in params.yaml, or run fewer jobs at once with --cores."
_KILLED_STATUSES = {-signal.SIGKILL, 128 + signal.SIGKILL}  # of a job, and of a forked job


class Failure(NamedTuple):
    message: str
    exit_status: int  # 2 if the user can fix it


def get_job_name(log_path: str) -> str:
    return log_path.removeprefix("logs/").removesuffix(".log").replace("/", " ")


def describe_error(error: BaseException, log_path: str) -> Failure:
    """Return the message and exit status for an `error` in the job that logs to `log_path`."""
    if is_disk_full(error):
        return Failure(DISK_FULL_MESSAGE, 2)
    if isinstance(error, UserError):
        return Failure(str(error), 2)
    job, error_type = get_job_name(log_path), type(error).__name__
    if "MemoryError" in error_type or "can't allocate memory" in str(error):
        return Failure(f"Job {job!r} ran out of memory. {_MEMORY_FIX}", 2)
    return Failure(f"Job {job!r} failed; {log_path} has the traceback. {error_type}: {error}", 1)


def save_failure(log_path: str, failure: Failure | None) -> None:
    """Replace the stored failure of the job that logs to `log_path`. None clears it."""
    path = _get_failure_path(log_path)
    path.unlink(missing_ok=True)
    if failure:
        with suppress(OSError):  # `medswarm run` detects a full disk itself
            write_json(path, failure)


def save_crash(log_path: str, error: BaseException | None, scheduler_message: str | None) -> None:
    """Store a failure for a job that exited without storing one, from what Snakemake or Slurm reported."""
    if _get_failure_path(log_path).exists():
        return
    job, statuses = get_job_name(log_path), {getattr(cause, "returncode", 0) for cause in iter_causes(error)}
    if statuses & _KILLED_STATUSES or "OUT_OF_MEMORY" in (scheduler_message or ""):
        message = f"Job {job!r} was killed, most likely for lack of memory. {_MEMORY_FIX}"
    else:
        message = f"Job {job!r} exited unexpectedly. {scheduler_message or 'Its output is above.'}"
    save_failure(log_path, Failure(message, 1))


def load_failures(study: Path) -> list[Failure]:
    return sorted({Failure(*read_json(path)) for path in (study / FAILURE_DIRECTORY).glob("[!.]*")})


def _get_failure_path(log_path: str) -> Path:
    return FAILURE_DIRECTORY / f"{get_job_name(log_path)}.json"
