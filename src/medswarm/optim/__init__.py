"""Optimizers and learning rate schedules. Importing this package needs only the standard library."""

from medswarm.optim.factory import create
from medswarm.optim.registry import OPTIMIZERS
from medswarm.optim.schedules import SCHEDULES

__all__ = ["OPTIMIZERS", "SCHEDULES", "create"]
