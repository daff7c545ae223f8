"""From a directory of 2D medical images to a tuned segmenter, a classifier and a report."""

import os
from importlib import import_module
from typing import Any

__version__ = "0.4.0"

# Set before any library that reads them is imported.
os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    DVC_NO_ANALYTICS="1",
    ORT_DISABLE_TELEMETRY="1",
)

_FUNCTIONS = {
    "load": ("inference.serialization", "load_model"),
    "read_image": ("data.io.images", "read_image"),
    "read_mask": ("data.io.images", "read_mask"),
}
_PACKAGES = ("optim", "search")


def __getattr__(name: str) -> Any:
    """Import on first use: torch takes seconds, and the Snakefile must load without it."""
    if name in _FUNCTIONS:
        module_name, function_name = _FUNCTIONS[name]
        return getattr(import_module(f"medswarm.{module_name}"), function_name)
    if name in _PACKAGES:
        return import_module(f"medswarm.{name}")
    raise AttributeError(f"module 'medswarm' has no attribute {name!r}")
