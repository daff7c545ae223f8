"""Location and retention of training checkpoints."""

import time
from contextlib import suppress
from pathlib import Path

from medswarm.jobs.paths import STATE_DIRECTORY
from medswarm.utils.hashing import compute_cache_key

CHECKPOINT_DIRECTORY = STATE_DIRECTORY / "checkpoints"
RETENTION_SECONDS = 7 * 24 * 3600
_finished_checkpoints: list[Path] = []


def get_checkpoint_path(*conditions: object) -> Path:
    """Return the checkpoint path for `conditions`, and delete other checkpoints older than a week."""
    path = CHECKPOINT_DIRECTORY.resolve() / f"{compute_cache_key(*conditions)}.pt"
    for other_path in set(path.parent.glob("*")) - {path}:
        with suppress(FileNotFoundError):  # another job may be renaming it
            if time.time() - other_path.stat().st_mtime > RETENTION_SECONDS:
                other_path.unlink()
    return path


def schedule_checkpoint_removal(path: Path) -> None:
    """Delete `path` when the job succeeds. Until then, a restarted job skips this training run."""
    _finished_checkpoints.append(path)


def remove_finished_checkpoints() -> None:
    while _finished_checkpoints:
        _finished_checkpoints.pop().unlink(missing_ok=True)
