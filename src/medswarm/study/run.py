"""`medswarm run`: running a study with Snakemake."""

import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryFile

import psutil

from medswarm.errors import UserError, is_disk_full
from medswarm.jobs.failures import DISK_FULL_MESSAGE, load_failures
from medswarm.jobs.paths import DVC_CURRENT_MARKER, FAILURE_DIRECTORY, LAUNCH_LOCK, WORK_LOCK
from medswarm.jobs.snakemake_logging import LOG_STYLE_VARIABLE
from medswarm.study.params import read_yaml, validate_study_params
from medswarm.study.template import upgrade_study
from medswarm.study.versioning import record_results
from medswarm.utils.io import remove_path
from medswarm.utils.locks import acquire_exclusive_lock, open_lock_file
from medswarm.utils.processes import build_child_command, get_child_environment, signal_descendants

DRY_RUN_OPTIONS = {"-n", "--dry-run", "--dryrun"}
INTERRUPT_SIGNALS = (signal.SIGINT, signal.SIGTERM)
LOCK_TIMEOUT_SECONDS = 2.0  # lets the processes of a run that was just killed exit
MIN_FREE_BYTES = 2**20
RESUME_HINT = "Resume with `medswarm run`."


def run_study(study: Path, options: list[str]) -> int:
    """Run Snakemake in `study` with `options`, which may override --cores. Return the exit status."""
    validate_study_params(read_yaml(study / "params.yaml"), study)
    handlers = {number: signal.signal(number, _forward_interrupt) for number in INTERRUPT_SIGNALS}
    try:
        with open_lock_file(study / LAUNCH_LOCK) as launch_lock:
            with open_lock_file(study / WORK_LOCK) as work_lock:
                is_idle = acquire_exclusive_lock(launch_lock)
                if not (is_idle and acquire_exclusive_lock(work_lock, LOCK_TIMEOUT_SECONDS)):
                    holder = _describe_lock_holder(study)
                    raise UserError(f"{study} is being run by {holder}. Wait for it to end, or stop it.")
                if DRY_RUN_OPTIONS.isdisjoint(options) and (message := upgrade_study(study)):
                    print(message, file=sys.stderr)
            return _run_snakemake(study, options)
    except KeyboardInterrupt:
        print(f"\nStopped. {RESUME_HINT}", file=sys.stderr)
        return 130
    except (OSError, UserError) as error:
        if is_disk_full(error):
            raise UserError(DISK_FULL_MESSAGE) from error
        if isinstance(error, UserError):
            raise
        raise UserError(f"Cannot run the study: {error}. Check that {study} is writable.") from error
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _run_snakemake(study: Path, options: list[str]) -> int:
    initial_params, environment = read_yaml(study / "params.yaml"), get_child_environment()
    remove_path(study / FAILURE_DIRECTORY)
    if DRY_RUN_OPTIONS.isdisjoint(options):
        environment[LOG_STYLE_VARIABLE] = "verbose" if "--verbose" in options else "concise"
    command = [*build_child_command("snakemake"), "--cores", "all", *options]
    with subprocess.Popen(command, cwd=study, env=environment) as snakemake:
        try:
            snakemake.wait()
        except KeyboardInterrupt:
            snakemake.wait()  # it has jobs to cancel
            raise
    if snakemake.returncode:
        return _report_failures(study, snakemake.returncode)
    # After a run with options, or an edit of the params, `dvc repro` could start the remaining jobs.
    if not options and initial_params == read_yaml(study / "params.yaml"):
        if not (study / DVC_CURRENT_MARKER).exists():
            print("Recording the results in DVC...", file=sys.stderr)
            try:
                record_results(study)
            except UserError as error:
                cause = DISK_FULL_MESSAGE if is_disk_full(error) else error
                print(f"The results are complete, but not yet versioned. {cause}", file=sys.stderr)
        print(f"The report is {study / 'results/report.html'}", file=sys.stderr)
    return 0


def _report_failures(study: Path, snakemake_status: int) -> int:
    """Print the causes of a failed run as its last lines, and return its exit status."""
    if snakemake_status < 0:
        print(f"medswarm: Snakemake was killed. {RESUME_HINT}", file=sys.stderr)
        return 128 - snakemake_status
    failures = load_failures(study)
    if not failures:  # raise OSError if the disk was too full to store them
        with TemporaryFile(dir=study) as probe:
            probe.write(bytes(MIN_FREE_BYTES))
    for failure in failures:
        print(f"medswarm: {failure.message}", file=sys.stderr)
    return min((failure.exit_status for failure in failures), default=snakemake_status)


def _describe_lock_holder(study: Path) -> str:
    lock_paths = {str((study / path).resolve()) for path in (LAUNCH_LOCK, WORK_LOCK)}
    for process in psutil.process_iter(["open_files"]):
        open_paths = {file.path for file in process.info["open_files"] or []}
        if process != psutil.Process() and lock_paths & open_paths:
            return f"process {process.pid}"
    return "another process"  # on another machine


def _forward_interrupt(*_: object) -> None:
    """Interrupt the jobs too, since only a terminal's Ctrl-C reaches them directly."""
    signal_descendants(signal.SIGINT)
    raise KeyboardInterrupt
