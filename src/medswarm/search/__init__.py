"""Derivative-free search. Importing this package and its registry needs only the standard library."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name in ("minimize", "minimize_batches"):
        return getattr(import_module("medswarm.search.driver"), name)
    raise AttributeError(f"module 'medswarm.search' has no attribute {name!r}")
