"""The result of a training run: hyperparameters, curves and resource usage."""

import resource
import sys
from dataclasses import dataclass, field
from typing import Any

import torch


@dataclass
class TrainingResult:
    settings: dict[str, Any]
    metric: str
    started: float
    score: float | None = None  # best validation score; None without validation
    diverged: bool = False
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    seconds: float = 0.0  # includes validation, unlike curves["seconds"]
    peak_memory_mb: float = 0.0
    peak_gpu_memory_mb: float = 0.0
    steps_done: int = 0
    gradient_evaluations: int = 0

    def add_points(self, points: dict[str, float]) -> None:
        """Append each value of `points` to the curve of that name, at the current step."""
        for curve, value in points.items():
            self.curves.setdefault(curve, []).append((self.steps_done, value))

    def record_peak_memory(self, device: torch.device) -> None:
        bytes_per_unit = 1 if sys.platform == "darwin" else 1024
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 2**20
        self.peak_memory_mb = max(self.peak_memory_mb, peak_mb)
        if device.type == "cuda":
            peak_mb = torch.cuda.max_memory_allocated(device) / 2**20
            self.peak_gpu_memory_mb = max(self.peak_gpu_memory_mb, peak_mb)
