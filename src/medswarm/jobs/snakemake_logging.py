"""Snakemake's terminal output under `medswarm run`: one line when a job starts, and one when it ends."""

import logging
import signal
import sys
import time
from datetime import timedelta
from typing import Any

from medswarm.errors import is_disk_full
from medswarm.jobs.failures import DISK_FULL_MESSAGE, get_job_name, save_crash

LOG_STYLE_VARIABLE = "MEDSWARM_STYLE"  # "concise" or "verbose", set by `medswarm run`
_SHOWN_INFO_PREFIXES = ("Nothing to be done", "Creating conda environment", "Report created", "Job ")
# `medswarm run` prints the cause of a failure itself, and a job with corrupted metadata reruns.
_REDUNDANT_MESSAGES = (
    "CalledProcessError",
    "Exiting because a job",
    "At least one job did not complete",
    "Ignore corrupted",
)


def configure_logging(verbose: bool) -> None:
    """Record crashed jobs, and shorten the output unless `verbose`. .snakemake/log still has every job."""
    signal.signal(signal.SIGINT, _interrupt_once)
    logger = logging.getLogger("snakemake.logging")
    logger.addFilter(_record_crash)
    if verbose:
        return
    logging.raiseExceptions = False  # the log may be on a full disk
    logger.addFilter(_filter_errors)
    for handler in logger.handlers:
        if handler.name == "DefaultStreamHandler":
            handler.addFilter(JobLogFilter())


class JobLogFilter(logging.Filter):
    """Prints one line per job event, and passes only warnings, errors and selected information."""

    def __init__(self) -> None:
        self.jobs: dict[int, tuple[str, float]] = {}  # name and start time by job ID

    def filter(self, record: Any) -> bool:
        event = getattr(record, "event", None)
        if event == "job_info" and record.log:
            self.jobs[record.jobid] = get_job_name(record.log[0]), time.monotonic()
            self._print_status("started", record.jobid)
        elif event == "job_finished" and record.job_id in self.jobs:
            duration = timedelta(seconds=round(time.monotonic() - self.jobs[record.job_id][1]))
            self._print_status("done", record.job_id, f" ({duration})")
        elif event == "job_error" and record.jobid in self.jobs:
            was_interrupted = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
            self._print_status("stopped" if was_interrupted else "FAILED", record.jobid)
            del self.jobs[record.jobid]
        is_shown_info = event is None and record.getMessage().startswith(_SHOWN_INFO_PREFIXES)
        return event != "job_error" and (record.levelno > logging.INFO or is_shown_info)

    def _print_status(self, status: str, job_id: int, suffix: str = "") -> None:
        clear_line = "\r\033[K" if sys.stderr.isatty() else ""  # it may hold a progress bar
        name, _ = self.jobs[job_id]
        print(f"{clear_line}{time.strftime('%H:%M:%S')} {status:8}{name}{suffix}", file=sys.stderr)


def _record_crash(record: Any) -> bool:
    if getattr(record, "event", None) == "job_error" and record.log:
        save_crash(record.log[0], sys.exception(), record.rule_msg)  # Snakemake logs inside its except block
    return True


def _filter_errors(record: logging.LogRecord) -> bool:
    if record.levelno < logging.WARNING:
        return True
    if is_disk_full(record.getMessage()):
        record.msg, record.args, record.exc_info = DISK_FULL_MESSAGE, (), None
    return not any(text in record.getMessage() for text in _REDUNDANT_MESSAGES)


def _interrupt_once(*_: object) -> None:
    """Ignore further SIGINTs: the terminal and `medswarm run` both send one, and canceling jobs is slow."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt
