"""Checkpoints from which a training run resumes with bit-identical results."""

import logging
import os
import time
import zipfile
from hashlib import sha256
from pathlib import Path
from typing import Any

import torch

from medswarm.errors import UserError
from medswarm.training.training_run import TrainingRun
from medswarm.utils.io import write_atomically

log = logging.getLogger(__name__)
INTERVAL_VARIABLE, DEFAULT_INTERVAL_SECONDS = "MEDSWARM_CHECKPOINT_SECONDS", 30


class Checkpoint:
    """Create it before the first step of `run`. A file with another fingerprint is never resumed."""

    def __init__(self, path: Path, run: TrainingRun, seed: int) -> None:
        self.path, self.run, self.fingerprint = path, run, _compute_fingerprint(run, seed)
        self.interval_seconds, self.last_save_time = _read_interval_seconds(), time.monotonic()

    def resume_run(self) -> None:
        for temporary_path in self.path.parent.glob(f".*.{self.path.name}"):  # left by an interrupted write
            temporary_path.unlink()
        state = self._read_state() if self.path.exists() else {}
        if state.get("fingerprint") == self.fingerprint:
            self.run.load_state_dict(state)
            log.info("Resuming from step %d of %d.", self.run.result.steps_done, self.run.config.steps)
        self.run.record_elapsed_time(counted=False)

    def save_if_due(self) -> None:
        if time.monotonic() - self.last_save_time >= self.interval_seconds:
            self.save_state()

    def save_state(self) -> None:
        # A Python file object reports a full disk as an OSError; torch's own writer does not.
        with write_atomically(self.path) as temporary_path, temporary_path.open("wb") as file:
            torch.save({"fingerprint": self.fingerprint, **self.run.state_dict()}, file)
        self.run.record_elapsed_time(counted=False)
        self.last_save_time = time.monotonic()

    def _read_state(self) -> dict[str, Any]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                if name := archive.testzip():  # torch.load does not verify checksums
                    raise zipfile.BadZipFile(f"wrong checksum of {name}")
            return dict(torch.load(self.path, weights_only=True))
        except Exception as error:  # corruption raises many exception types
            log.warning("%s is corrupt (%s). Restarting the training run from step 0.", self.path, error)
            return {}


def _compute_fingerprint(run: TrainingRun, seed: int) -> str:
    """Hash the hyperparameters, the model's structure and initial weights, and the first batch."""
    trainable = [weight.requires_grad for weight in run.model.parameters()]
    digest = sha256(repr((run.result.settings, run.model, trainable)).encode())
    batch = next(run.data.iter_train_batches(run.config, run.device, seed))
    for tensor in (*run.model.state_dict().values(), *batch):
        digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _read_interval_seconds() -> float:
    text = os.environ.get(INTERVAL_VARIABLE) or DEFAULT_INTERVAL_SECONDS
    try:
        return float(text)
    except ValueError:
        raise UserError(f"{INTERVAL_VARIABLE} is {text!r}. Set it in seconds, or unset it.") from None
