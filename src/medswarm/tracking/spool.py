"""An on-disk queue of training runs for MLflow. The result files remain the source of truth."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from medswarm import __version__
from medswarm.training.history import TrainingResult
from medswarm.utils.io import write_json

SUMMARY_METRICS = ("seconds", "steps_done", "peak_memory_mb", "peak_gpu_memory_mb", "score")


@dataclass(frozen=True)
class RunSpool:
    """Queues the runs of one stage, so that a job neither imports MLflow nor waits for it."""

    directory: Path
    stage: str
    code_hash: str

    def enqueue_run(self, name: str, result: TrainingResult, details: Mapping[str, Any]) -> None:
        """Queue `result` as the run `name`, with `details` as additional parameters."""
        start_ms = int(result.started * 1000)
        end_ms = start_ms + int(result.seconds * 1000)
        metrics = [
            (key, value, end_ms, 0) for key in SUMMARY_METRICS if (value := getattr(result, key)) is not None
        ]
        for curve, points in result.curves.items():
            curve = "training_seconds" if curve == "seconds" else curve  # "seconds" is the total
            for step, value in points:
                time_ms = start_ms + (end_ms - start_ms) * step // result.settings["steps"]
                metrics.append((curve, value, time_ms, step))
        params = {**result.settings, **details, "code_version": f"{__version__}+{self.code_hash}"}
        fold = os.environ.get("MEDSWARM_FOLD")
        run = {
            "name": name,
            "stage": self.stage,
            "parent": f"{self.stage}, fold {fold}" if fold else self.stage,
            "start": start_ms,
            "end": end_ms,
            "status": "FAILED" if result.diverged else "FINISHED",
            "params": {key: str(value) for key, value in params.items()},
            # As text, since JSON has no infinity.
            "metrics": [(key, str(value), time_ms, step) for key, value, time_ms, step in metrics],
        }
        # A trial replayed from the cache gets the same file name, and so creates no second run.
        write_json(self.directory / f"{self.stage}-{result.started}-{result.seconds}.json", run)
