"""Hooks that the Snakefile calls in Snakemake's main process, however that was started."""

import atexit
import os
import subprocess
import sys
from base64 import urlsafe_b64decode
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import mkdtemp
from typing import IO

from medswarm.jobs import paths
from medswarm.jobs.fork_server import SOCKET_VARIABLE
from medswarm.jobs.mlflow_uploader import UPLOADER_VARIABLE
from medswarm.jobs.snakemake_logging import LOG_STYLE_VARIABLE, configure_logging
from medswarm.utils.io import PARTIAL_PREFIX, remove_path
from medswarm.utils.locks import acquire_exclusive_lock, acquire_shared_lock, open_lock_file
from medswarm.utils.processes import get_child_environment

MAX_SOCKET_PATH_BYTES = 107


@cache  # also keeps the lock file open
def start_session() -> IO[str]:
    """Clean up after an interrupted run unless another run is active, and take a shared lock on the study."""
    lock_file = open_lock_file(paths.WORK_LOCK)
    if acquire_exclusive_lock(lock_file):
        _remove_incomplete_files()
    acquire_shared_lock(lock_file)
    if log_style := os.environ.pop(LOG_STYLE_VARIABLE, None):
        configure_logging(verbose=log_style == "verbose")
        if any(paths.SPOOL_DIRECTORY.glob("*")):
            _start_uploader()
    return lock_file


def prepare_jobs(can_fork: bool) -> None:
    """Start the helper processes. `can_fork` means that jobs run on this machine with this interpreter."""
    paths.DVC_CURRENT_MARKER.unlink(missing_ok=True)
    _start_uploader()
    if can_fork and sys.platform == "linux":  # macOS system libraries are not fork-safe
        directory = Path(mkdtemp(prefix="medswarm-"))
        atexit.register(remove_path, directory)
        if len(os.fsencode(socket_path := directory / "jobs")) <= MAX_SOCKET_PATH_BYTES:
            os.environ[SOCKET_VARIABLE] = str(socket_path)
            atexit.register(_start_module("medswarm.jobs.fork_server").kill)


def _remove_incomplete_files() -> None:
    # Snakemake checks these markers only before it expands checkpoints. It would keep an incomplete
    # output of any later job, with no record of the params that produced it.
    for marker in filter(Path.is_file, Path(".snakemake/incomplete").glob("*")):
        output = Path(os.fsdecode(urlsafe_b64decode(marker.name)))
        if output.parts[0] in ("results", "metrics.json"):
            remove_path(output)
            marker.unlink()
    pattern = f"{PARTIAL_PREFIX}*"
    nested_paths = [*Path("results").rglob(pattern), *paths.STATE_DIRECTORY.rglob(pattern)]
    for path in (*Path().glob(pattern), *nested_paths, paths.TEMPORARY_DIRECTORY, Path(".snakemake/locks")):
        remove_path(path)


@cache
def _start_uploader() -> None:
    if find_spec("mlflow"):  # it may be missing where conda supplies the libraries
        os.environ[UPLOADER_VARIABLE] = "1"
        atexit.register(_start_module("medswarm.jobs.mlflow_uploader").communicate)


def _start_module(module: str) -> subprocess.Popen:
    python_path = os.pathsep.join(filter(None, map(os.environ.get, ("MEDSWARM_SOURCE", "PYTHONPATH"))))
    environment = get_child_environment() | {"PYTHONPATH": python_path}
    return subprocess.Popen([sys.executable, "-P", "-m", module], stdin=subprocess.PIPE, env=environment)
