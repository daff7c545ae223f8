"""Shared and exclusive `flock` locks, which end with their process.

The Snakefile needs them, and filelock is not a dependency of Snakemake.
"""

import fcntl
import time
from pathlib import Path
from typing import IO

POLL_SECONDS = 0.1


def open_lock_file(path: Path) -> IO[str]:
    """Open or create `path`. Closing the file releases any lock on it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open("a+")


def acquire_exclusive_lock(lock_file: IO[str], timeout_seconds: float = 0) -> bool:
    """Lock `lock_file` exclusively. Return False if it is still locked after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(POLL_SECONDS)


def acquire_shared_lock(lock_file: IO[str]) -> None:
    """Block until `lock_file` has no exclusive lock, and take a shared one."""
    fcntl.flock(lock_file, fcntl.LOCK_SH)
