"""Run variants in interleaved rounds, and format their measurements."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def run_interleaved(variants: dict[str, Callable[[], Any]], round_count: int) -> dict[str, np.ndarray]:
    """Return each variant's result per round. Variants alternate, so background load affects all equally."""
    results = [[variant() for variant in variants.values()] for _ in range(round_count)]
    return dict(zip(variants, map(np.array, zip(*results, strict=True)), strict=True))


def format_range(values: ArrayLike, unit: str = "x", digits: int = 2) -> str:
    median, low, high = (f"{reduce(values):.{digits}f}" for reduce in (np.median, np.min, np.max))
    return f"{median}{unit} ({low} to {high})" if np.size(values) > 1 else f"{median}{unit}"


def create_isolated_executor() -> ProcessPoolExecutor:
    """Return a one-process executor, so that medswarm's allocator settings do not affect a baseline."""
    return ProcessPoolExecutor(1, get_context("spawn"))
